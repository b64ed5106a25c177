"""CMSSW's `edmEventSize -v`: the bytes per event of each branch of a file."""

import re
from decimal import Decimal

from timeloom.formats.base.errors import DamagedError
from timeloom.formats.build.builder import Builder
from timeloom.formats.foreign.reading.figures import figure, is_fraction, scale_for
from timeloom.formats.foreign.reading.notices import HEADING_LINES, ROUNDED, SKIPPED_LINES, UNENDED
from timeloom.formats.foreign.reading.source import Source
from timeloom.formats.model import Metric, Region, RegionKind

_FILE = re.compile(r"\s*File (\S.*) Events ([0-9]+)\s*")
_TITLES = re.compile(r"\s*Branch Name\s*\|\s*Average Uncompressed Size")
_BRANCH = re.compile(r"\S+(?: \(\S+\))?")  # In full, or shortened to `label:instance (type)`.
_FULL_NAME = re.compile(r"[^\s_]+_[^\s_]*_[^\s_]*_[^\s_]+\.")

_Row = tuple[str, Decimal, Decimal]


def _row(line: str) -> _Row | None:
    words = line.strip().rsplit(None, 2)
    if len(words) < 3 or not _BRANCH.fullmatch(words[0]):
        return None
    uncompressed, compressed = figure(words[1]), figure(words[2])
    return None if uncompressed is None or compressed is None else (words[0], compressed, uncompressed)


def recognises(source: Source) -> bool:
    """Old versions print no titles, but the names of branches are unmistakable."""
    lines = source.first_lines
    if any(map(_TITLES.match, lines)):
        return True
    below = (lines[index + 1] for index, line in enumerate(lines[:-1]) if _FILE.fullmatch(line))
    first = _row(lines[0]) if lines else None
    return any(map(_row, below)) or bool(first and _FULL_NAME.fullmatch(first[0]))


def _tables(source: Source, builder: Builder) -> list[tuple[str, list[_Row]]]:
    """The rows of each file that is listed."""
    titled = any(_FILE.fullmatch(line) or _TITLES.match(line) for line in source.first_lines)
    tables: list[tuple[str, list[_Row]]] = [] if titled else [("", [])]
    for line in source.lines():
        if file := _FILE.fullmatch(line):
            tables.append((f"{file[1]}, {file[2]} events", []))
        elif _TITLES.match(line):
            if not tables or tables[-1][1]:
                tables.append(("", []))
        elif tables and (row := _row(line)):
            tables[-1][1].append(row)
        elif line.strip():
            builder.note(SKIPPED_LINES if tables else HEADING_LINES)
    builder.note(UNENDED, source.unended)
    return [table for table in tables if table[1]]


def read(source: Source, builder: Builder) -> None:
    builder.drop_timeline()
    tables = _tables(source, builder)
    if not tables:
        raise DamagedError(f"{source.path} lists no branch. Run `edmEventSize -v FILE` again.")
    thread = builder.thread("", 0, 0)
    for number, (file, rows) in enumerate(tables, 1):
        suffix = f" {number}" if number > 1 else ""  # Averages over different files do not add up.
        if file:
            builder.run.settings[f"file{suffix}"] = file
        names, *columns = zip(*rows, strict=True)
        regions = [builder.region(Region(name, kind=RegionKind.MANUAL)) for name in names]
        for name, sizes in zip(("compressed size", "uncompressed size"), columns, strict=True):
            scale = scale_for(sizes)
            metric = builder.metric(Metric(name + suffix, "bytes/event", "exact", "functions", scale))
            builder.note(ROUNDED, sum(is_fraction(size * scale) for size in sizes))
            builder.add_function_totals(thread, metric, regions, [round(size * scale) for size in sizes])
