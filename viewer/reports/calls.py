"""The calls of a function, for people and for scripts."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from itertools import chain
from typing import Any

import msgspec

from timeloom.analysis.calls.calls import Calls, costliest_callee
from timeloom.analysis.calls.listing import Call
from timeloom.analysis.calls.trees import Branch
from timeloom.formats.base.names import display_name, printable, short_name
from timeloom.formats.base.units import counted, format_time
from timeloom.formats.model import NONE
from timeloom.formats.profiles.spreadsheet import csv_line
from timeloom.viewer.reports.columns import UNKNOWN, Column, aligned, figures, indented, shares

_STATES = ("running", "blocked", "preempted", "suspended")
_WIDEST_VALUE = 80
_LEAST_SAMPLED = 0.01  # Of a call's time. A tree leaves out sampled frames with less.
_TIMES = ("start", "wall_clock", "duration", "exclusive", *_STATES)
_CSV = ("name", *_TIMES, "unfinished", "host", "pid", "tid", "path")
_ENCODER = msgspec.json.Encoder()


def _most_time_in(call: Call) -> str:
    callee = costliest_callee(call)
    name, time = (short_name(callee.name), callee.inclusive) if callee else ("itself", call.exclusive)
    about = "about " * bool(call.child and call.child.basis != "exact")
    return f"{name}, {about}{format_time(time)}" + (" (never returned)" if call.unfinished else "")


def _arguments(args: dict[str, Any]) -> str:
    values = (_ENCODER.encode(value).decode() for value in args.values())
    cut = (value if len(value) <= _WIDEST_VALUE else value[: _WIDEST_VALUE - 1] + "…" for value in values)
    return " ".join(f"{name}={value}" for name, value in zip(args, cut, strict=True))


def _heading(result: Calls) -> str:
    logged = f", of which {result.calls:,} are logged" * bool(result.throttled_calls)
    logged = logged if result.steps is None else f", with {counted(result.steps, 'logged step')}"
    under = "" if result.under is None else f" under {result.under}"
    longer = "" if result.longer_than is None else f" longer than {format_time(result.longer_than)}"
    calls = counted(result.calls + result.throttled_calls, "call")
    return printable(f"{result.name}{under}: {calls}{longer}{logged} ({result.basis})")


def _columns(result: Calls, calls: Sequence[Call], wall_clock: bool) -> list[Column]:
    columns = [Column("duration", figures((call.duration for call in calls), "ns"))]
    if wall_clock and calls[0].wall_clock:
        columns.append(Column("wall clock", [call.wall_clock or UNKNOWN for call in calls], left=True))
    else:
        columns.append(Column("start", figures((call.start for call in calls), "ns")))
    columns += [
        Column("pid", [str(call.pid) for call in calls]),
        Column("tid", [UNKNOWN if call.tid is None else str(call.tid) for call in calls]),
    ]
    if any(call.name != result.name for call in calls):
        columns.append(Column("function", [display_name(call.name) for call in calls], left=True))
    if any(call.running is not None for call in calls):
        known = [each for each in _STATES[:-1] if any(getattr(call, each) is not None for call in calls)]
        states = known + ["suspended"] * any(call.suspended for call in calls)
        columns += [Column(state, figures((getattr(c, state) for c in calls), "ns")) for state in states]
        mostly = [
            max(_STATES, key=lambda s: getattr(c, s) or 0) if c.running is not None else "-" for c in calls
        ]
        columns.append(Column("mostly", mostly, left=True))
    columns.append(Column("most time in", list(map(_most_time_in, calls)), left=True))
    if any(call.args for call in calls):
        columns.append(Column("arguments", [_arguments(call.args) for call in calls], left=True))
    return columns


def _tree_lines(call: Call, tree: Sequence[Branch]) -> Iterator[str]:
    when = f", {call.wall_clock}" if call.wall_clock else ""
    yield from (
        "",
        printable(f"{' > '.join(map(short_name, call.path))}, at {format_time(call.start)}{when}:"),
    )
    parents: dict[int, int] = {}
    rows: list[tuple[int, int | None, int | None, str, str]] = []
    latest = {-1: NONE}  # By depth.
    for branch in tree:
        if branch.basis == "sampled" and branch.inclusive < _LEAST_SAMPLED * call.duration:
            continue
        parents[len(rows)], latest[branch.depth] = latest[branch.depth - 1], len(rows)
        name, rough = display_name(branch.name), branch.basis != "exact"
        if branch.basis == "sampled":
            calls, name = "", f"{name} ({counted(branch.samples or 0, 'sample')})"
        else:
            calls, name = f"{'≈' * rough}{branch.calls:,}", name + " (counted)" * rough
        alone = branch.calls == 1 and not rough
        name += f"  {_arguments(branch.longest[0].args)}" if alone and branch.longest else ""
        rows.append((branch.inclusive, branch.exclusive, branch.start, calls, name))
        for single in () if alone else branch.longest:
            parents[len(rows)] = latest[branch.depth]
            rows.append((single.duration, None, single.start, "", f"one with {_arguments(single.args)}"))
    lines = indented(parents)
    inclusive, exclusive, starts, counts, names = zip(*(rows[row] for row in lines), strict=True)
    yield from aligned(
        [
            Column("inclusive", figures(inclusive, "ns")),
            Column("share", shares(inclusive, call.duration)),
            Column("exclusive", ["" if time is None else format_time(time) for time in exclusive]),
            Column("first at", ["" if at is None else f"+{format_time(at - call.start)}" for at in starts]),
            Column("calls", counts),
            Column("function", list(map(str.__add__, lines.values(), names)), left=True),
        ]
    )


def calls_lines(
    result: Calls, trees: Sequence[Sequence[Branch]] = (), wall_clock: bool = False
) -> Iterator[str]:
    yield _heading(result)
    if result.calls or result.steps:
        yield ""
        ranks = ("p50", "p90", "p99", "max")
        yield from aligned([Column(rank, figures([getattr(result, rank)], "ns")) for rank in ranks])
    if not (calls := result.slowest):
        return
    yield from ("", "the slowest:")
    yield from aligned(_columns(result, calls, wall_clock))
    if result.longer_than is not None and (more := result.calls - len(calls)) > 0:
        yield f"{more:,} more are not shown. --all lists them."
    for call, tree in zip(calls, trees, strict=False):
        yield from _tree_lines(call, tree)


def calls_json(result: Calls, calls: Iterable[Call], trees: Sequence[Sequence[Branch]] = ()) -> Iterator[str]:
    """One object, with each call on a line of its own, so that a million need no second copy."""
    facts = {key: value for key, value in asdict(result).items() if key != "slowest"}
    yield json.dumps(facts)[:-1] + ', "slowest": ['
    records: Iterable[object] = calls
    if trees:
        records = (asdict(call) | {"tree": tree} for call, tree in zip(calls, trees, strict=True))
    held = ""
    for record in records:
        if held:
            yield held + ","
        held = _ENCODER.encode(record).decode()
        if not held.isascii():  # An escape survives any encoding of the output.
            held = json.dumps(msgspec.to_builtins(record))
    yield from chain([held] if held else [], ["]}"])


def calls_csv(calls: Iterable[Call]) -> Iterator[str]:
    yield csv_line([*_CSV, "child", "child_inclusive", "child_basis", "args"])
    for call in calls:
        child = (call.child.name, call.child.inclusive, call.child.basis) if call.child else (None,) * 3
        yield csv_line(
            [*(getattr(call, column) for column in _CSV), *child, _ENCODER.encode(call.args).decode()]
        )
