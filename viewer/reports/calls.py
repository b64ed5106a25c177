"""One function's calls, for people."""

from collections.abc import Iterable, Iterator

from timeloom.analysis.calls.calls import Call, Calls
from timeloom.formats.base.names import printable, short_name
from timeloom.formats.base.units import counted, format_time
from timeloom.formats.model import Region
from timeloom.viewer.reports.columns import Column, aligned, figures

_STATES = ("running", "blocked", "preempted")
_NAMED = 3


def _culprit(call: Call) -> str:
    name, time = "itself", call.exclusive
    if call.child and call.child.inclusive > time:
        name, time = short_name(call.child.name), call.child.inclusive
    about = "about " * bool(call.child and call.child.basis != "exact")
    return f"{name}, {about}{format_time(time)}" + (" (never returned)" if call.unfinished else "")


def namesakes(regions: Iterable[Region], name: str) -> list[str]:
    """A warning, if the figures pool several functions."""
    places = sorted({f"{r.file}:{r.line}" for r in regions if r.name == name and r.file and r.line})
    if len(places) < 2:
        return []
    listed = ", ".join(places[:_NAMED]) + (" and others" if len(places) > _NAMED else "")
    return [f"{len(places):,} functions are named {name}, and their calls are taken together: {listed}."]


def calls_lines(result: Calls) -> Iterator[str]:
    logged = f", of which {result.calls:,} are logged" * bool(result.throttled_calls)
    yield printable(
        f"{result.name}: {counted(result.calls + result.throttled_calls, 'call')}{logged} ({result.basis})"
    )
    if result.calls:
        yield ""
        ranks = ("p50", "p90", "p99", "max")
        yield from aligned([Column(rank, figures([getattr(result, rank)], "ns")) for rank in ranks])
    if not (slowest := result.slowest):
        return
    columns = [
        Column("duration", figures((call.duration for call in slowest), "ns")),
        Column("start", figures((call.start for call in slowest), "ns")),
        Column("pid", [str(call.pid) for call in slowest]),
        Column("tid", [str(call.tid) for call in slowest]),
    ]
    if any(call.running is not None for call in slowest):
        columns += [Column(state, figures((getattr(c, state) for c in slowest), "ns")) for state in _STATES]
        mostly = [
            max(_STATES, key=lambda s: getattr(c, s) or 0) if c.running is not None else "-" for c in slowest
        ]
        columns.append(Column("mostly", mostly, left=True))
    yield from ("", "the slowest:")
    yield from aligned([*columns, Column("most time in", list(map(_culprit, slowest)), left=True)])
