"""OProfile's `opreport` as text: by image, by symbol (-l), by address (-d) or as a call graph (-c)."""

import re
from collections import defaultdict
from dataclasses import dataclass, field

from timeloom.formats.base.errors import DamagedError
from timeloom.formats.build.builder import Builder
from timeloom.formats.foreign.opreport.totals import TIMER, Event, Totals, define, function, told_apart
from timeloom.formats.foreign.reading.figures import FIGURE, whole
from timeloom.formats.foreign.reading.notices import HEADING_LINES, SKIPPED_LINES, UNENDED
from timeloom.formats.foreign.reading.source import Source
from timeloom.formats.model import Location, Notice

PARTIAL = Notice(
    "opreport_partial",
    "By its own percentages the report lacks {count}% of the samples: it has a threshold, or is cut short.",
    missing=True,
)
REPEATED = Notice(
    "opreport_repeats", "Further tables of an event that another table gives were left out: {count}."
)

_IMAGE_TITLES = re.compile(r"\s*(?:samples\|\s*%\|\s*)+")
_TITLE = re.compile(
    r"vma|cum\. samples|samples|cum\. %|diff %|%-age|%|linenr info|image name|app name|symbol name"
)
_NUMBERS = {
    "vma": r"([0-9a-fA-F]{1,16})",
    "samples": r"([0-9]{1,18})",
    "%": f"({FIGURE})",
    "cum. samples": r"([0-9]+)",
    "cum. %": r"(\S+)",
    "diff %": r"(\S+)",
}
_WIDTHS = {"linenr info": 28, "image name": 25, "app name": 25}  # Longer values push the rest aside.
_WORD = re.compile(r"\(no location information\)|\S+(?: \((?:tgid:[^)]*|deleted)\))*")
_WORDS = re.compile(r"\S+(?: \S+)*  +")
_COUNTED = re.compile(r"\b[Cc]ounted (\S+) events")
_PREAMBLE = re.compile(
    r"CPU: |Cpu |Counted |Counter \d|Profiling through|Samples (on|matching) |Processes with |Profiled with "
)
_TASK = re.compile(r"Processes with a thread (group )?ID of (\S+)")
_LONGEST_PREAMBLE = 10_000  # Lines.


def _titles(line: str) -> list[str] | None:
    """The columns, if this is the row of titles. A table by image has no `symbol name`."""
    if "samples" not in line:
        return None
    if _IMAGE_TITLES.fullmatch(line):
        return ["samples", "%"] * line.count("samples")
    titles = [title.removesuffix("-age") for title in _TITLE.findall(line)]
    fits = "samples" in titles and "symbol name" in titles and not _TITLE.sub("", line).strip()
    return titles if fits else None


def recognises(source: Source) -> bool:
    return any(map(_titles, source.first_lines))


def _events(preamble: str, columns: int) -> list[Event]:
    """Columns are either events, or the CPUs or threads of one event. Mail may have wrapped the lines."""
    events = []
    parts = _COUNTED.split(preamble)
    for name, rest in zip(parts[1::2], parts[2::2], strict=True):
        mask = re.search(r"unit mask of (0x\w+)", rest)
        period = re.search(r"(?:^|\)) ?count ([0-9]+)", rest)
        events.append(Event(name, max(1, whole(period[1])) if period else 1, mask[1] if mask else ""))
    if not events and "timer interrupt" in preamble:
        events = [TIMER]
    if len(events) == columns:
        return told_apart(events)
    if len(events) == 1 and re.search("Samples on CPU|Processes with|unit mask of .* unit mask of", preamble):
        return events * columns
    return [Event(f"samples {n + 1}" if n else "samples") for n in range(columns)]


def _threads(preamble: str, columns: int) -> list[tuple[int, int]]:
    tasks = _TASK.findall(preamble)
    if len(tasks) != columns:
        return [(0, 0)] * columns
    return [(whole(task) if group else 0, whole(task)) for group, task in tasks]


@dataclass(slots=True)
class _Row:
    counts: list[int]
    percentage: float
    address: int
    rest: str  # Place, image, application and symbol.
    details: list["_Row"] = field(default_factory=list)


class _Table:
    def __init__(self, titles: list[str], line: str, preamble: str) -> None:
        self.titles, self.by_symbol = titles, "symbol name" in titles
        self.events = _events(preamble, titles.count("samples"))
        self.threads = _threads(preamble, titles.count("samples"))
        self.rows: list[_Row] = []
        self.arcs: list[tuple[_Row, _Row, list[int]]] = []
        self._numbers = [title for title in titles if title in _NUMBERS]
        self._pattern = re.compile(r"\s*" + r"\s+".join(_NUMBERS[t] for t in self._numbers) + r"(?:\s+|$)")
        self._margin = len(line) - len(line.lstrip()) if self.by_symbol else line.index("|")
        self._is_graph = False
        self._callers: list[_Row] = []
        self._subject: _Row | None = None

    def is_nested(self, titles_line: str) -> bool:
        """Whether these are the titles of an application's images."""
        return not self.by_symbol and titles_line.find("|") > self._margin

    def _row(self, line: str) -> _Row | None:
        if not (found := self._pattern.match(line)):
            return None
        cells = list(zip(self._numbers, found.groups(), strict=True))
        counts = [int(cell) for title, cell in cells if title == "samples"]
        percentage = next((float(cell) for title, cell in cells if title == "%"), 100.0)
        address = next((int(cell, 16) for title, cell in cells if title == "vma"), 0)
        return _Row(counts, percentage, address, line[found.end() :].rstrip())

    def take(self, line: str) -> bool:
        """Whether the line belongs to the table."""
        stripped = line.strip()
        if len(stripped) > 9 and not stripped.strip("-"):
            self._is_graph |= self.by_symbol and not self.rows
            if self._is_graph:
                self._callers, self._subject = [], None
            return True
        if not (row := self._row(line)):
            return False
        indent = len(line) - len(line.lstrip())
        if self.by_symbol:
            indented = indent > self._margin
        else:  # Its numbers are aligned to the right.
            indented = indent + len(stripped.split(None, 1)[0]) > self._margin + 3
        if not indented:
            if not row.rest:
                return False
            self.rows.append(row)
            self.arcs += [(caller, row, caller.counts) for caller in self._callers]
            self._callers, self._subject = [], row
        elif self._is_graph:
            if not self._subject:
                self._callers.append(row)
            elif not row.rest.endswith(" [self]"):
                self.arcs.append((self._subject, row, row.counts))
        elif self._subject and (not self.by_symbol or "vma" in self.titles):
            self._subject.details.append(row)
        else:
            return False
        return True

    def _cells(self, rest: str) -> dict[str, str]:
        cells = {}
        for title in self.titles:
            if title in _WIDTHS:
                found = _WORDS.match(rest)
                if not found or found.end() != _WIDTHS[title]:
                    found = _WORD.match(rest)
                end = found.end() if found else 0
                cells[title], rest = rest[:end].rstrip(), rest[end:].lstrip()
        return cells | {"symbol name": rest}

    def region(self, builder: Builder, row: _Row) -> int:
        if not self.by_symbol:
            return function(builder, row.rest, row.rest)
        cells = self._cells(row.rest)
        image = cells.get("image name") or cells.get("app name", "")
        return function(
            builder, cells["symbol name"] or "[unknown]", image, *_place(cells.get("linenr info", ""))
        )


def _place(text: str) -> tuple[str, int]:
    found = re.match(r"(.+?):([0-9]{1,9})(?:\s|$)", text)
    return (found[1], int(found[2])) if found else ("", 0)


def _tables(source: Source, builder: Builder) -> list[_Table]:
    tables: list[_Table] = []
    preamble: list[str] = []
    for line in source.lines():
        line = line.expandtabs() if "\t" in line[:20] else line
        stripped = line.strip()
        if not stripped or (stripped.endswith("|") and not _IMAGE_TITLES.fullmatch(line)):
            continue  # With `|`, the names of the events once more, shortened.
        if titles := _titles(line):
            if preamble or not tables or not tables[-1].is_nested(line):
                tables.append(_Table(titles, line, " ".join(preamble)))
                if not preamble and len(tables) > 1 and len(tables[-2].events) == len(tables[-1].events):
                    tables[-1].events = tables[-2].events
            preamble = []
        elif _PREAMBLE.match(stripped):
            if stripped.startswith("CPU: "):
                preamble, builder.run.system = [], stripped.removeprefix("CPU: ")
            if len(preamble) < _LONGEST_PREAMBLE:
                preamble.append(stripped)
        elif (
            preamble and _COUNTED.search(preamble[-1]) and not re.search(r"count [0-9]+$", preamble[-1][-30:])
        ):
            preamble[-1] = f"{preamble[-1][:2000]} {stripped}"
        elif not tables:
            builder.note(HEADING_LINES)
        elif not tables[-1].take(line):
            builder.note(SKIPPED_LINES)
    builder.note(UNENDED, source.unended)
    return tables


def _add(builder: Builder, table: _Table, columns: list[int]) -> None:
    totals: dict[tuple[tuple[int, int], Event], Totals] = defaultdict(Totals)
    parts = {column: totals[table.threads[column], table.events[column]] for column in columns}
    for row in table.rows:
        region = table.region(builder, row)
        if table.by_symbol:
            places = [builder.location(Location(d.address, *_place(d.rest))) for d in row.details]
        else:
            places = [table.region(builder, image) for image in row.details]
        for column, part in parts.items():
            shares = [(place, d.counts[column]) for place, d in zip(places, row.details, strict=True)]
            if table.by_symbol:
                part.add(builder, region, row.counts[column], [share for share in shares if share[1]])
                continue
            for image, share in shares:
                part.add(builder, image, share)
            if (rest := row.counts[column] - sum(share for _, share in shares)) > 0:
                part.add(builder, region, rest)
    for caller, callee, counts in table.arcs:
        ends = table.region(builder, caller), table.region(builder, callee)
        for column, part in parts.items():
            if counts[column]:
                part.arcs[*ends, (caller.rest, callee.rest, column)] = counts[column]
    for (ids, event), part in totals.items():
        part.write(builder, builder.thread("", *ids), event)
    if any(row.counts[0] for row in table.rows):
        builder.note(PARTIAL, round(max(0, 100 - sum(row.percentage for row in table.rows))))


def read(source: Source, builder: Builder) -> None:
    builder.drop_timeline()
    tables = [table for table in _tables(source, builder) if table.rows]
    if not tables:
        raise DamagedError(f"{source.path} has opreport's titles but no rows. Run `opreport -l` again.")
    # A listing by symbol and a summary by image describe the same samples.
    for table in sorted(tables, key=lambda table: not table.by_symbol):
        known = {metric.name for metric in builder.metrics}
        columns = [column for column, event in enumerate(table.events) if event.name not in known]
        builder.note(REPEATED, len(columns) < len(table.events))
        for column in columns:
            define(builder, table.events[column])
        if columns:
            _add(builder, table, columns)
