"""The flat profile, and the cost by module, package and component."""

from collections.abc import Iterator, Sequence

from timeloom.analysis.findings import clipped, hot_functions
from timeloom.formats.model import Region
from timeloom.formats.profiles.profile import Line, Ranked, ranked
from timeloom.formats.profiles.ranking import Part
from timeloom.formats.query.selection import Selection, module_name
from timeloom.formats.query.trace import Trace
from timeloom.viewer.reports.html import blocks
from timeloom.viewer.reports.html.blocks import Cell, Heading, Note, Section, Table, figure, share
from timeloom.viewer.reports.request import (
    SAMPLED_ROWS,
    THROTTLED,
    Request,
    line_columns,
    place_of,
    throttling_note,
)

MOST_ROWS = 25
_MOST_GROUPS = 15
NO_COST = "This input holds no cost."
THROTTLING = Note(*throttling_note(True))


def heading(trace: Trace, selection: Selection, found: Ranked) -> Heading:
    result = found.profile
    summed = Request(trace, selection).heading(result, found.ranking).replace(f" ({result.basis})", "", 1)
    summed = (
        summed.replace(f"{result.total_samples or 0:,} of samples in ", "", 1)
        if result.metric == "samples"
        else summed
    )
    return Heading(clipped(summed, 300), result.basis)


def _table(trace: Trace, found: Ranked, lines: list[Line], summable: bool) -> Table:
    """A column that the metric cannot fill is left out."""
    result, rows, whole = found.profile, [line.row for line in lines], found.whole
    names = [blocks.text(row.name) for row in rows]
    if result.by == "function":
        regions = [Region(row.name, kind=trace.regions[row.region].kind) for row in rows]
        marks = [THROTTLED * line.row.throttled + clipped(place_of(line)) for line in lines]
        names = list(map(blocks.function, regions, marks))
    columns: dict[str, list[Cell]] = {result.by.capitalize(): names}
    if result.by == "function" and any(row.module for row in rows):
        columns["Module"] = [Cell(clipped(module_name(row.module or ""), 32), "faint") for row in rows]
    columns[found.title(lines[0].part).capitalize()] = [
        figure(line.cost, result.unit, whole) for line in lines
    ]
    if summable:
        columns["Share"] = [share(line.cost, whole) for line in lines]
    for name, (values, unit) in line_columns(result, lines).items():
        bar = whole if name == "inclusive" else 0
        columns[name.capitalize()] = [
            Cell("") if value is None else figure(value, unit, bar) for value in values
        ]
    if any(row.basis != result.basis for row in rows):
        columns["Basis"] = [Cell(row.basis, "faint") for row in rows]
    return Table(list(columns), list(zip(*columns.values(), strict=True)))


def _tables(trace: Trace, found: Ranked, summable: bool = True) -> Iterator[blocks.Block]:
    for part in Part:
        if lines := [line for line in found.lines if line.part == part]:
            yield _table(trace, found, lines, summable)
    by = found.profile.by
    command = "profile" if by == "function" else f"profile --by {by}"
    yield from blocks.left_out(len(found.lines), found.ranking.key.size, f"smaller {by}", command)


def flat(trace: Trace, profiles: Sequence[tuple[Selection, Ranked]]) -> Section:
    """The first profile is the one that the findings speak of."""
    section = Section("profile", "Functions", absent="" if profiles else NO_COST)
    for selection, found in profiles:
        form = selection.chosen_metric(trace).form
        section.findings += [] if section.blocks else hot_functions(found, form)
        section.blocks += [heading(trace, selection, found), *_tables(trace, found, form != "maxima")]
    lines = [line for _, found in profiles for line in found.lines]
    section.blocks += [THROTTLING] * any(line.row.throttled for line in lines)
    section.blocks += [Note(SAMPLED_ROWS)] * any(line.within for line in lines)
    if profiles:
        section.blocks.append(
            Note("A function's own cost is its work and its waiting. Inclusive cost adds its callees'.")
        )
    return section


def grouped(trace: Trace, selections: Sequence[Selection], by: str) -> Section:
    section = Section(f"{by}s", f"{by.capitalize()}s", absent=NO_COST)
    for selection in selections:
        if selection.chosen_metric(trace).form == "maxima":
            section.absent = f"This metric is a maximum, so it cannot be summed by {by}."
            continue
        result = (found := ranked(trace, selection, by, top=_MOST_GROUPS)).profile
        if by == "module" and not any(row.module for row in result.rows):
            section.absent = "This input does not say which executable or library each function is in."
            continue
        section.blocks += [Heading(clipped(result.metric), result.basis), *_tables(trace, found)]
    if section.blocks:
        section.absent = ""
    return section
