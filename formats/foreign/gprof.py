"""gprof's report: the flat profile, the call graph, or both in either order."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cache

from timeloom.formats.base.errors import DamagedError
from timeloom.formats.build.builder import Builder
from timeloom.formats.foreign.reading.notices import CUT_SHORT, SKIPPED_LINES, UNENDED
from timeloom.formats.foreign.reading.regions import region_named
from timeloom.formats.foreign.reading.source import Source
from timeloom.formats.model import NONE, TIME, Location, Metric, Notice

ESTIMATED = Notice(
    "gprof_inclusive",
    "Inclusive times are gprof's estimates: it shares a function's time among its callers by call count.",
)
SHARED_OUT = Notice(
    ESTIMATED.name, f"{ESTIMATED.text} What each caller really spent in it is not in the file.", missing=True
)
FLAT_ONLY = Notice(
    "gprof_flat_only",
    "With no call graph, inclusive times are unknown, and a function's calls to itself are not counted.",
    missing=True,
)
PARTIAL = Notice(
    "gprof_partial", "The flat profile's rows fall short of 100%, so functions are missing.", missing=True
)
ROUNDED_AWAY = Notice(
    "gprof_rounded", "gprof rounds each row to 0.01, and the rows do not add up to its cumulative figure."
)
MORE_REPORTS = Notice(
    "more_reports", "Reports that follow the first are added to it, each as a thread: {count}."
)

# Headings are translated, and differ among vendors. Rows are known by their shape.
_FIGURE = r"[0-9]{1,12}[.,][0-9]{1,6}"
_COUNT = r"[0-9]{1,18}"
_FLAT_HEADING = re.compile(
    r"%\s+cumulative\s+self\b.*|%\s*time\s+cumsecs\s.*|(?:\S+\s+){4}\w{1,2}/\w+\s+\w{1,2}/\w+\s+\S+"
)
_GRAPH_HEADING = re.compile(r"(?i:index)\s+%\s*\S+\s+\S+\s+\S+\s+\S+\s+\S+.*")
_FLAT_ROW = re.compile(
    rf"({_FIGURE})\s+({_FIGURE})\s+({_FIGURE})\s+(?:({_COUNT})\s+(?:{_FIGURE}\s+){{0,2}})?([^\s0-9].*)"
)
_PRIMARY = re.compile(
    rf"\[[0-9]+\]?\s+(?:{_FIGURE}|-?nan)\s+({_FIGURE})\s+({_FIGURE})\s+"
    rf"(?:({_COUNT})(?:\+({_COUNT}))?\s+)?(\S.*) [\[(][0-9]+[\])]"
)
_ARC = re.compile(rf"(?:{_FIGURE}\s+{_FIGURE}\s+)?({_COUNT})(?:[/+]{_COUNT})?\s+(\S.*) [\[(][0-9]+[\])]")
_RULE = re.compile("-{20,}")
_SUFFIXES = re.compile(r"( <cycle [0-9]+>)?( \[[0-9]+\]| \([0-9]+\))?$")
_WHOLE_CYCLE = re.compile(r"<\w+ [0-9]+ [^<>]+>")
_PLACE = re.compile(r" \(([^()]+):([0-9]{1,9})(?: @ ([0-9a-f]{1,16}))?\)$")
_SAMPLE = re.compile(r"Each sample counts as (\S+) (.+)\.")
_SCALE = 100  # For a histogram of something other than seconds, whose figures have two decimals.


def recognises(source: Source) -> bool:
    lines = [line.strip() for line in source.first_lines]
    if any(map(_FLAT_HEADING.fullmatch, lines)) and (
        any(map(_FLAT_ROW.fullmatch, lines)) or "Flat profile:" in lines
    ):
        return True
    return any(map(_PRIMARY.fullmatch, lines))


def _figure(text: str) -> Decimal:
    return Decimal(text.replace(",", "."))


def _bare(name: str) -> tuple[str, bool]:
    """A name without its index and its cycle, and whether it had a cycle."""
    suffixes = _SUFFIXES.search(name)
    assert suffixes
    return name[: suffixes.start()].rstrip(), bool(suffixes[1])


@dataclass(frozen=True, slots=True)
class _Row:
    name: str
    own: Decimal
    calls: int | None
    inclusive: Decimal | None = None


@dataclass(slots=True)
class _Report:
    flat: list[_Row] = field(default_factory=list)
    graph: list[_Row] = field(default_factory=list)
    # An arc is listed twice, unless the entry of one end was left out. Both are by caller and callee.
    from_callers: Counter[tuple[str, str]] = field(default_factory=Counter)
    to_callees: Counter[tuple[str, str]] = field(default_factory=Counter)
    percent: Decimal = Decimal(0)
    cumulative: Decimal = Decimal(0)


class _Parser:
    def __init__(self, builder: Builder) -> None:
        self.reports = [_Report()]
        self.dimension = "seconds"
        self._builder = builder
        self._in_flat = False
        self._callers: list[tuple[str, int]] = []  # Of the entry whose own line is still to come.
        self._entry: str | None = None

    @property
    def within_entry(self) -> bool:
        return self._entry is not None or bool(self._callers)

    def take(self, line: str) -> None:
        report = self.reports[-1]
        if not line:
            return
        if row := _FLAT_ROW.fullmatch(line):
            self._in_flat = True
            report.percent += _figure(row[1])
            report.cumulative = max(report.cumulative, _figure(row[2]))
            report.flat.append(_Row(_bare(row[5])[0], _figure(row[3]), int(row[4]) if row[4] else None))
        elif primary := _PRIMARY.fullmatch(line):
            self._primary(primary)
        elif arc := _ARC.fullmatch(line):
            if self._entry is None:
                self._callers.append((_bare(arc[2])[0], int(arc[1])))
            elif not _WHOLE_CYCLE.fullmatch(self._entry):
                report.to_callees[self._entry, _bare(arc[2])[0]] += int(arc[1])
        elif _RULE.fullmatch(line):
            self._entry, self._callers = None, []
        elif sample := _SAMPLE.fullmatch(line):
            self.dimension = sample[2]
            self._builder.run.settings["sampling period"] = f"{sample[1]} {sample[2]}"
        elif _FLAT_HEADING.fullmatch(line):
            self._begin_table(again=bool(report.flat))
        elif _GRAPH_HEADING.fullmatch(line):
            self._begin_table(again=bool(report.graph))
        elif self._in_flat and line[0].isdigit():
            self._builder.note(SKIPPED_LINES)
        else:
            self._in_flat = False
            # Prose and the index of names are expected between the tables, but not within an entry.
            figures = re.match(rf"(\[[0-9]+\]\s+)?{_FIGURE}(\s|$)", line)
            self._builder.note(SKIPPED_LINES, bool(figures) or (self.within_entry and line[0] != "<"))

    def _begin_table(self, again: bool) -> None:
        self._entry, self._callers, self._in_flat = None, [], False
        if again:
            self.reports.append(_Report())

    def _primary(self, primary: re.Match[str]) -> None:
        report, (name, in_cycle) = self.reports[-1], _bare(primary[5])
        callers, self._callers, self._entry, self._in_flat = self._callers, [], name, False
        if _WHOLE_CYCLE.fullmatch(name):
            return
        for caller, count in callers:
            report.from_callers[caller, name] += count
        # Some versions count only the calls from outside a cycle on its members' own lines.
        calls = max(int(primary[3] or 0) + int(primary[4] or 0), sum(count for _, count in callers))
        own = _figure(primary[1])
        # A member's children leave out the rest of its cycle.
        inclusive = None if in_cycle else own + _figure(primary[2])
        report.graph.append(_Row(name, own, calls if primary[3] or callers else None, inclusive))


def _calls(rows: list[_Row]) -> int:
    known = [row.calls for row in rows if row.calls is not None]
    return sum(known) if known else NONE


def _add(report: _Report, builder: Builder, metric: int, scale: int) -> None:
    @cache
    def place(name: str) -> tuple[int, int]:
        """The region and, where `gprof -l` made a row of each line, the location."""
        file, line, location = "", 0, NONE
        if found := _PLACE.search(name):
            name = name[: found.start()]
            if found[3]:
                location = builder.location(Location(int(found[3], 16), found[1], int(found[2])))
            else:
                file, line = found[1], int(found[2])
        return builder.region(region_named(name, file=file, line=line)), location

    def by_region(rows: list[_Row]) -> defaultdict[int, list[_Row]]:
        grouped = defaultdict(list)
        for row in rows:
            grouped[place(row.name)[0]].append(row)
        return grouped

    thread = builder.thread("", 0, len(builder.threads))
    flat, graph = by_region(report.flat), by_region(report.graph)
    regions = list(flat | graph)
    costs = [(place(row.name), round(row.own * scale)) for r in regions for row in flat[r] or graph[r]]
    exclusive: Counter[int] = Counter()
    for (region, _), cost in costs:
        exclusive[region] += cost
    by_line = any(location != NONE for (_, location), _ in costs)

    def inclusive(region: int) -> int:
        """Namesakes and the lines of one function may call each other, so their figures cannot be added."""
        entries = graph[region]
        if by_line or len(entries) != 1 or len(flat[region]) > 1 or entries[0].inclusive is None:
            return NONE
        return max(exclusive[region], round(entries[0].inclusive * scale))

    estimates = [inclusive(region) for region in regions]
    builder.add_function_totals(
        thread,
        metric,
        regions,
        [exclusive[region] for region in regions],
        calls=[max(_calls(graph[region]), _calls(flat[region])) for region in regions],
        inclusive=estimates if report.graph else None,
    )
    if by_line:
        owners, locations = zip(*(where for where, _ in costs), strict=True)
        builder.add_place_totals(thread, metric, owners, locations, [cost for _, cost in costs])
    shared = False
    # A count of 0 marks a call that `gprof -c` found in the code and that never happened.
    if arcs := {ends: count for ends, count in {**report.to_callees, **report.from_callers}.items() if count}:
        callers, callees = ([place(ends[side])[0] for ends in arcs] for side in (0, 1))
        builder.add_arcs(thread, metric, callers, callees, calls=list(arcs.values()))
        costly = {
            region for region, cost in zip(regions, estimates, strict=True) if cost or exclusive[region]
        }
        called = Counter(
            callee for caller, callee in set(zip(callers, callees, strict=True)) if caller != callee
        )
        shared = any(called[region] > 1 for region in costly)
    estimated = any(estimate != NONE for estimate in estimates)
    builder.note(SHARED_OUT if shared else ESTIMATED, estimated)


def _note_gaps(report: _Report, builder: Builder) -> None:
    builder.note(FLAT_ONLY, not report.graph)
    listed = sum(row.own for row in report.flat)
    timed = sum(bool(row.own) for row in report.flat)
    if listed and report.percent < 99 - Decimal("0.05") * timed:
        builder.note(PARTIAL)
    elif abs(listed - report.cumulative) > max(Decimal("0.02"), report.cumulative / 100):
        builder.note(ROUNDED_AWAY)


def read(source: Source, builder: Builder) -> None:
    builder.drop_timeline()
    parser = _Parser(builder)
    for line in source.lines():
        parser.take(line.strip())
    builder.note(CUT_SHORT if parser.within_entry else UNENDED, parser.within_entry or source.unended)
    reports = [report for report in parser.reports if report.flat or report.graph]
    if not reports:
        raise DamagedError(
            f"{source.path} is a gprof report with no function in it. Build with -pg, and run again."
        )
    builder.note(MORE_REPORTS, len(reports) - 1)
    if parser.dimension == "seconds":
        metric, scale = Metric(TIME, "ns", "sampled", "functions"), 10**9
    else:
        metric, scale = Metric(parser.dimension, "count", "sampled", "functions", _SCALE), _SCALE
    for report in reports:
        _add(report, builder, builder.metric(metric), scale)
        _note_gaps(report, builder)
