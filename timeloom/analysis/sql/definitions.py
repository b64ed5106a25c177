"""The tables of what a trace defines: processes, threads, tracks, and the frames of its stacks.

A thread's or a lane's row is both its `utid` and the id of its track of slices. Counters' tracks follow.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from timeloom.analysis.sql.tables import Column, Lookup, Number, Scope, Table, Type, listing
from timeloom.formats.model import NONE, Thread, TrackKind
from timeloom.formats.query.trace import Trace


def _known(time: int) -> int | None:
    return None if time == NONE else time


def _utid(trace: Trace, index: int) -> int | None:
    """A lane's slices count to the thread that ran them, if there is one."""
    thread = trace.threads[index]
    return thread.owner if thread.lane else index


def utid_column(trace: Trace, field: str = "thread") -> Lookup:
    return Lookup(field, "int", lambda: (_utid(trace, index) for index in range(trace.thread_count)))


def thread_columns(trace: Trace) -> dict[str, Column]:
    """Of the field `thread`."""

    def of_runner(kind: Type, value: Callable[[Thread], Any]) -> Lookup:
        utids = (_utid(trace, index) for index in range(trace.thread_count))
        return Lookup("thread", kind, lambda: (None if n is None else value(trace.threads[n]) for n in utids))

    return {
        "track_name": Lookup("thread", "text", lambda: (_track_name(thread) for thread in trace.threads)),
        "utid": utid_column(trace),
        "tid": of_runner("int", lambda thread: thread.tid),
        "thread_name": of_runner("text", lambda thread: thread.name or None),
        "is_main_thread": of_runner("int", lambda thread: int(thread.tid == thread.pid)),
        "upid": Lookup("thread", "int", lambda: trace.thread_processes.tolist()),
        "pid": Lookup("thread", "int", lambda: (thread.pid for thread in trace.threads)),
        "process_name": Lookup(
            "thread", "text", lambda: (each.process.name or None for each in trace.threads)
        ),
    }


def _track_name(thread: Thread) -> str | None:
    return thread.name or f"{thread.lane.kind.name.lower()} lane" if thread.lane else None


def counter_track_id(trace: Trace, track: int) -> int:
    return trace.thread_count + track


def _chosen(scope: Scope) -> list[tuple[int, Thread]]:
    indices = scope.selection.threads
    return [(n, scope.trace.threads[n]) for n in indices or range(scope.trace.thread_count)]


def counter_tracks(scope: Scope) -> list[int]:
    """A counter is its process's, so any chosen thread of that has it."""
    trace = scope.trace
    processes = trace.thread_processes[[index for index, _ in _chosen(scope)]]
    own = np.isin(trace.thread_processes[trace.track_rows.thread], processes)
    tracks: list[int] = np.flatnonzero(own & (trace.track_rows.kind == TrackKind.COUNTER)).tolist()
    return tracks


def _threads(scope: Scope) -> Iterator[tuple[Any, ...]]:
    for index, thread in _chosen(scope):
        if not thread.lane:
            life, upid = (_known(thread.start), _known(thread.end)), int(scope.trace.thread_processes[index])
            yield index, index, thread.tid, thread.name or None, *life, upid, int(thread.tid == thread.pid), 0


def _processes(scope: Scope) -> Iterator[tuple[Any, ...]]:
    upids = {process: upid for upid, process in enumerate(scope.trace.processes)}
    chosen = {thread.process for _, thread in _chosen(scope)}
    for each, upid in upids.items():
        if scope.selection.threads is None or each in chosen:
            parent = upids[each.parent] if each.parent else None
            yield (
                upid, upid, each.pid, each.name or None, _known(each.start), _known(each.end), parent,
                " ".join(each.command) or None, each.host or None, each.rank, each.exit_status,
            )  # fmt: skip


def _tracks(scope: Scope) -> Iterator[tuple[Any, ...]]:
    trace = scope.trace
    for index, thread in _chosen(scope):
        kind = f"{thread.lane.kind.name.lower()}_lane" if thread.lane else "thread_execution"
        upid = int(trace.thread_processes[index])
        yield index, _track_name(thread), kind, thread.owner, _utid(trace, index), upid, None, None
    for index in counter_tracks(scope):
        track = trace.tracks[index]
        counter, upid = trace.counters[track.metric], int(trace.thread_processes[track.thread])
        facts = counter.unit or None, counter.cumulative
        yield counter_track_id(trace, index), counter.name, "counter", None, None, upid, *facts


def _modules(trace: Trace) -> dict[str, int]:
    return {module: n for n, module in enumerate(dict.fromkeys(region.module for region in trace.regions))}


def _frames(trace: Trace) -> Iterator[tuple[Any, ...]]:
    modules = _modules(trace)
    for index in np.unique(trace.stacks.region).tolist():
        region = trace.regions[index]
        yield index, region.name, modules[region.module], region.file or None, region.line or None


def _callsites(trace: Trace) -> Table:
    def scan(_: object) -> list[dict[str, Any]]:
        tree = trace.stacks
        return [
            {"id": np.arange(len(tree)), "depth": tree.depth, "parent": tree.parent, "frame": tree.region}
        ]

    columns = {
        "id": Number("id"),
        "depth": Number("depth"),
        "parent_id": Number("parent", nullable=True),
        "frame_id": Number("frame"),
    }
    return Table(columns, scan, lambda: len(trace.stacks))


def definition_tables(scope: Scope) -> dict[str, Table]:
    trace, (start, end) = scope.trace, scope.selection.window
    return {
        "trace_bounds": listing(lambda: [(start, min(end, trace.duration))], start_ts="int", end_ts="int"),
        "thread": listing(
            lambda: _threads(scope),
            id="int", utid="int", tid="int", name="text", start_ts="int", end_ts="int", upid="int",
            is_main_thread="int", is_idle="int",
        ),
        "process": listing(
            lambda: _processes(scope),
            id="int", upid="int", pid="int", name="text", start_ts="int", end_ts="int", parent_upid="int",
            cmdline="text", host="text", rank="int", exit_status="int",
        ),
        "_track": listing(
            lambda: _tracks(scope),
            id="int", name="text", type="text", parent_id="int", utid="int", upid="int", unit="text",
            cumulative="flag",
        ),
        "stack_profile_callsite": _callsites(trace),
        "stack_profile_frame": listing(
            lambda: _frames(trace),
            id="int", name="text", mapping="int", source_file="text", line_number="int"
        ),
        "stack_profile_mapping": listing(
            lambda: ((n, name, trace.run.build_ids.get(name)) for name, n in _modules(trace).items()),
            id="int", name="text", build_id="text",
        ),
    }  # fmt: skip
