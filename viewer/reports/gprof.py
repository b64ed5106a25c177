"""A flat profile and a call graph in gprof's layout, which its readers and scripts know."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from timeloom.formats.base.arrays import Ints
from timeloom.formats.base.names import printable
from timeloom.formats.model import NONE
from timeloom.formats.profiles.arcs import Arcs, arcs
from timeloom.formats.profiles.profile import ESTIMATED_PATHS, Profile, Row
from timeloom.viewer.reports.columns import UNKNOWN
from timeloom.viewer.reports.request import THROTTLED, Request, throttling_note

_RULE = "-" * 47


def _amount(value: float | None, unit: str) -> str:
    if value is None:
        return UNKNOWN
    return f"{value / 1e9:.2f}" if unit == "ns" else f"{value:.0f}"


def _flat(result: Profile, rows: list[Row]) -> Iterator[str]:
    unit, scale, per_call = result.unit, 1.0, "/call"
    if unit == "ns":
        longest = max([(row.inclusive or 0) / row.calls for row in rows if row.calls], default=0)
        steps = ((1e9, "s/call"), (1e6, "ms/call"), (1e3, "us/call"))
        scale, per_call = next((step for step in steps if longest >= step[0]), (1.0, "ns/call"))
    amounts = "seconds" if unit == "ns" else unit
    yield "  %   cumulative   self              self     total"
    yield f" time {amounts:>9} {amounts:>9}    calls {per_call:>8} {per_call:>8}  name"
    cumulative = 0.0
    for row in rows:
        cumulative += row.exclusive
        calls = ""
        if row.calls:
            whole = UNKNOWN if row.inclusive is None else f"{row.inclusive / row.calls / scale:.2f}"
            calls = f"{row.calls:8} {row.exclusive / row.calls / scale:8.2f} {whole:>8}"
        yield (
            f"{100 * row.exclusive / (result.total or 1):6.2f} {_amount(cumulative, unit):>9} "
            f"{_amount(row.exclusive, unit):>8} {calls:26}  {printable(row.name)}{THROTTLED * row.throttled}"
        )


def _known(column: Ints | None, arc: int) -> int | None:
    return None if column is None or column[arc] == NONE else int(column[arc])


def _graph(request: Request, graph: Arcs, rows: list[Row]) -> Iterator[str]:
    everything = replace(request, module=None).profile()
    ranked = sorted(everything.rows, key=lambda row: -(row.inclusive or 0))
    entries = {row.region: (number, row) for number, row in enumerate(ranked, 1)}
    callers, callees, recursive = defaultdict(list), defaultdict(list), defaultdict(int)
    for arc, (caller, callee) in enumerate(zip(graph.caller.tolist(), graph.callee.tolist(), strict=True)):
        callers[callee].append((arc, caller))
        callees[caller].append((arc, callee))
        if caller == callee:
            recursive[callee] = _known(graph.calls, arc) or 0

    def name(region: int) -> str:
        number = f" [{entries[region][0]}]" if region in entries else ""
        return printable(request.selection.regions(request.trace)[region].name) + number

    def costs(exclusive: float | None, inclusive: float | None) -> str:
        below = None if exclusive is None or inclusive is None else inclusive - exclusive
        return f"{_amount(exclusive, everything.unit):>7} {_amount(below, everything.unit):>7}"

    def weight(pair: tuple[int, int]) -> int:
        return _known(graph.inclusive, pair[0]) or 0

    def arc_line(arc: int, other: int) -> str:
        callee = int(graph.callee[arc])
        if other == NONE:
            return " " * 49 + "<spontaneous>"
        if graph.caller[arc] == callee:
            return f"{'':28} {recursive[callee] or '':>7}{'':8}     {name(other)}"
        called = " " * 15
        if (calls := _known(graph.calls, arc)) is not None and callee in entries:
            called = f"{calls:7}/{(entries[callee][1].calls or 0) - recursive[callee]:<7}"
        own = costs(_known(graph.exclusive, arc), _known(graph.inclusive, arc))
        return f"{'':12} {own} {called}     {name(other)}"

    yield "index % time    self  children    called     name"
    for number, row in sorted(entries[row.region] for row in rows):
        for arc, caller in sorted(callers[row.region], key=weight):
            yield arc_line(arc, caller)
        again = recursive[row.region]
        called = "" if row.calls is None else f"{row.calls - again:7}" + (f"+{again}" if again else "")
        share = UNKNOWN if row.inclusive is None else f"{100 * row.inclusive / (everything.total or 1):.1f}"
        own = costs(row.exclusive, row.inclusive)
        yield f"{f'[{number}]':6} {share:>5} {own} {called:15} {name(row.region)}"
        for arc, callee in sorted(callees[row.region], key=lambda pair: -weight(pair)):
            yield arc_line(arc, callee)
        yield _RULE


def gprof(request: Request) -> Iterator[str]:
    request = replace(request, selection=request.parted_selection(), sort="exclusive")
    result = request.profile(top=request.top)
    yield from ("Flat profile:", "", printable(request.heading(result)))
    yield from _flat(result, result.rows)
    yield from throttling_note(any(row.throttled for row in result.rows))
    if (graph := arcs(request.trace, request.selection)) is not None:
        yield from ("\f", "\t\t\tCall graph", "", "")
        yield from _graph(request, graph, result.rows)
        yield from [ESTIMATED_PATHS] * bool(graph.calls is not None and request.trace.paths_estimated.any())
    yield "\f"
