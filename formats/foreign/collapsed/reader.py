"""Collapsed stacks, as flame graph tools write them: `main;solve;step 17`."""

import re
from collections.abc import Iterator
from decimal import Decimal
from functools import cache

from timeloom.formats.base.errors import DamagedError
from timeloom.formats.build.builder import Builder
from timeloom.formats.foreign.reading.figures import scale_for
from timeloom.formats.foreign.reading.limits import check_depth
from timeloom.formats.foreign.reading.notices import HEADING_LINES, ROUNDED, SKIPPED_LINES, UNENDED
from timeloom.formats.foreign.reading.regions import region_named
from timeloom.formats.foreign.reading.source import Source
from timeloom.formats.foreign.reading.stacks import StackTotals
from timeloom.formats.model import UNKNOWN, Metric, Notice, Region

DIFFERENTIAL = Notice(
    "differential",
    "Each line has two counts, as difffolded.pl writes them. The second is the metric `samples`, "
    "and the first is `samples before`.",
)
NOT_SAMPLES = Notice(
    "weights_not_samples",
    "The counts are so large that they are likely to be cycles, times or bytes. The file names no unit, and "
    "the number of samples is unknown.",
)

_COUNT = re.compile(r"[0-9]{1,40}(\.[0-9]{0,40})?([eE][-+]?[0-9]{1,2})?")
_ANNOTATIONS = {"_[k]": "[kernel]", "_[j]": "", "_[i]": "", "_[w]": ""}  # And the module that each implies.
_MOST_SAMPLES = 10_000_000  # Hours of sampling. Periods, ns or bytes soon add up to more.
_VERY_DEEP = 1000


def _parsed(line: str) -> tuple[str, str] | None:
    """The count follows the last blank. Names may hold blanks, and one may be nothing else."""
    line = line.rstrip()
    cut = max(line.rfind(" "), line.rfind("\t"))
    return (line[:cut], line[cut + 1 :]) if cut > 0 and _COUNT.fullmatch(line, cut + 1) else None


def _is_remark(line: str) -> bool:
    return not line.strip() or line.startswith("# ") or line == "#"


def _is_code(name: str) -> bool:
    return " " not in name or "::" in name or name.endswith(")")


def recognises(source: Source) -> bool:
    """Any text that ends in numbers could pass, so it must all fit, or have real stacks in it."""
    lines = [_parsed(line) for line in source.first_lines if not _is_remark(line)]
    stacks = [line[0] for line in lines if line]
    if any(";" in stack for stack in stacks):
        return len(stacks) >= len(lines) / 2
    if len(lines) == 1 and b"\n" not in source.head and source.head.count(b";") > _VERY_DEEP:
        return True  # The first stack is longer than the head, so its count is out of sight.
    named = not {".folded", ".collapsed"}.isdisjoint(source.path.suffixes)
    return 0 < len(stacks) == len(lines) and (named or all(map(_is_code, stacks)))


def _stacks(source: Source, builder: Builder, two_counts: bool) -> Iterator[tuple[str, ...]]:
    """Each stack and its counts, the last one first."""
    # A title can end in a number too, but it has blanks and is followed by real stacks.
    nested = any(";" in line for line in source.first_lines)
    begun = False
    parsed: tuple[str, ...] | None = None
    for line in source.lines():
        if _is_remark(line):
            continue
        parsed = _parsed(line)
        if parsed and two_counts:
            rest = _parsed(parsed[0])
            parsed = rest and (rest[0], parsed[1], rest[1])
        if not parsed:
            builder.note(SKIPPED_LINES if begun or ";" in line else HEADING_LINES)
        elif not begun and nested and ";" not in line and parsed[0].count(" ") > 1 and "(" not in line:
            builder.note(HEADING_LINES)
        else:
            begun = True
            yield parsed
    builder.note(UNENDED, source.unended and bool(parsed))


def _region(frame: str) -> Region:
    name, module = (frame[:-4], _ANNOTATIONS[frame[-4:]]) if frame[-4:] in _ANNOTATIONS else (frame, "")
    return UNKNOWN if name in ("", UNKNOWN.name) and not module else region_named(name, module)


def _survey(source: Source) -> tuple[bool, int]:
    """Whether every stack has two counts, and the scale at which the counts are whole."""
    nested = single = False
    fractions: list[set[Decimal]] = [set(), set()]  # Of the last figure, and of one before it.
    for line in source.lines():
        if not _is_remark(line) and (last := _parsed(line)):
            before = _parsed(last[0])
            nested, single = nested or ";" in line, single or (";" in line and not before)
            for found, parsed in zip(fractions, (last, before), strict=True):
                if parsed and not parsed[1].isdigit():
                    found.add(Decimal(parsed[1]))
    two_counts = nested and not single
    return two_counts, scale_for(fractions[0] | fractions[1] if two_counts else fractions[0])


def read(source: Source, builder: Builder) -> None:
    two_counts, scale = _survey(source)
    builder.note(DIFFERENTIAL, two_counts)
    builder.drop_timeline()
    thread = builder.thread("", 0, 0)
    metrics = [
        builder.metric(Metric(name, "count", "sampled", "samples", scale))
        for name in ("samples", "samples before")[: 1 + two_counts]
    ]
    sums = [0] * len(metrics)
    region = cache(lambda frame: builder.region(_region(frame)))
    totals, found = StackTotals(builder), False
    for stack, *counts in _stacks(source, builder, two_counts):
        check_depth(source, stack.count(";") + 1)
        regions = list(map(region, stack.split(";")))
        for metric, count in zip(metrics, counts, strict=True):
            value = round(exact := (int(count) if count.isdigit() else Decimal(count)) * scale)
            builder.note(ROUNDED, value != exact)
            sums[metric] += value
            totals.add(thread, metric, regions, value, value)
        found = True
    if not found:
        raise DamagedError(f"{source.path} has no line with a stack and a count. Check what wrote it.")
    totals.flush()
    builder.note(NOT_SAMPLES, scale == 1 and max(sums) > _MOST_SAMPLES)
    for known in builder.metrics if scale > 1 or max(sums) > _MOST_SAMPLES else ():
        known.form = "weights"
