"""One function's calls, for people."""

from collections.abc import Iterator

from timeloom.analysis.calls.calls import Call, Calls, costliest_callee
from timeloom.formats.base.names import printable, short_name
from timeloom.formats.base.units import counted, format_time
from timeloom.viewer.reports.columns import UNKNOWN, Column, aligned, figures

_STATES = ("running", "blocked", "preempted", "suspended")


def _most_time_in(call: Call) -> str:
    callee = costliest_callee(call)
    name, time = (short_name(callee.name), callee.inclusive) if callee else ("itself", call.exclusive)
    about = "about " * bool(call.child and call.child.basis != "exact")
    return f"{name}, {about}{format_time(time)}" + (" (never returned)" if call.unfinished else "")


def calls_lines(result: Calls) -> Iterator[str]:
    logged = f", of which {result.calls:,} are logged" * bool(result.throttled_calls)
    logged = logged if result.steps is None else f", with {counted(result.steps, 'logged step')}"
    yield printable(
        f"{result.name}: {counted(result.calls + result.throttled_calls, 'call')}{logged} ({result.basis})"
    )
    if result.calls or result.steps:
        yield ""
        ranks = ("p50", "p90", "p99", "max")
        yield from aligned([Column(rank, figures([getattr(result, rank)], "ns")) for rank in ranks])
    if not (slowest := result.slowest):
        return
    columns = [
        Column("duration", figures((call.duration for call in slowest), "ns")),
        Column("start", figures((call.start for call in slowest), "ns")),
        Column("pid", [str(call.pid) for call in slowest]),
        Column("tid", [UNKNOWN if call.tid is None else str(call.tid) for call in slowest]),
    ]
    if any(call.running is not None for call in slowest):
        known = [each for each in _STATES[:-1] if any(getattr(call, each) is not None for call in slowest)]
        states = known + ["suspended"] * any(call.suspended for call in slowest)
        columns += [Column(state, figures((getattr(c, state) for c in slowest), "ns")) for state in states]
        mostly = [
            max(_STATES, key=lambda s: getattr(c, s) or 0) if c.running is not None else "-" for c in slowest
        ]
        columns.append(Column("mostly", mostly, left=True))
    yield from ("", "the slowest:")
    yield from aligned([*columns, Column("most time in", list(map(_most_time_in, slowest)), left=True)])
