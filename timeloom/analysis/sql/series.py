"""The tables of samples, counters, thread states and flows, and those of totals."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from timeloom.analysis.sql.definitions import counter_track_id, counter_tracks, utid_column
from timeloom.analysis.sql.slices import described, ids_around
from timeloom.analysis.sql.tables import Column, Fields, Lookup, Number, Objects, Scope, Table, Wanted, filled
from timeloom.analysis.sql.tables import listing as listed
from timeloom.formats.base.arrays import Ints
from timeloom.formats.model import NONE, STATE_REGIONS, LinkKind, Metric, TrackKind
from timeloom.formats.profiles.profile import profile
from timeloom.formats.profiles.totals import totals_by_track
from timeloom.formats.query.links import link_block, link_blocks
from timeloom.formats.query.occurrences import entered_calls
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import LINK_BLOCK, Readings, Samples, StackSums, Timed

_STATES = dict(zip(STATE_REGIONS, ("Running", "S", "R"), strict=True))
_SEVERAL_METRICS = (
    "perf_sample has a row for each sample of each metric, so one moment may count several times. "
    "Choose a metric, as in `where metric = '{}'`."
)


def _numbered(
    trace: Trace, table: type[Timed], track: int, window: tuple[int, int]
) -> Iterator[tuple[Ints, Any]]:
    """The rows in the window, after their places in the stored table."""
    for block in trace.index.blocks(track, window):
        rows = trace.index.block(table, block)
        first, last = np.searchsorted(rows.time, window)
        yield trace.index.nodes.first[block] + np.arange(first, last), rows.where(slice(first, last))


def _stack_fields(trace: Trace, stacks: Ints, wanted: Wanted) -> dict[str, Any]:
    @cache
    def text(stack: int) -> str:
        return " > ".join(trace.regions[region].name for region in trace.stacks.regions_of(stack))

    found = {"stack": stacks, "region": trace.stacks.region[stacks]}
    return found | (
        {"text": np.array(list(map(text, stacks.tolist())), object)} if "text" in wanted.fields else {}
    )


def _samples(scope: Scope, wanted: Wanted) -> Iterator[Fields]:
    trace, tracks = scope.trace, scope.tracks(TrackKind.SAMPLES, wanted)
    timed = np.array([not metric.whole_run for metric in trace.metrics], np.bool_)
    tracks = tracks[(timed & wanted.flags("metric", timed.size))[trace.track_rows.metric[tracks]]]
    if "metric" not in wanted.fields and (metrics := np.unique(trace.track_rows.metric[tracks])).size > 1:
        scope.warn(_SEVERAL_METRICS.format(trace.metrics[metrics[0]].name))
    for index in tracks.tolist():
        track = trace.tracks[index]
        for ids, rows in _numbered(trace, Samples, index, wanted.range("ts", scope.selection.window)):
            yield {
                "id": ids, "ts": rows.time, "thread": filled(ids.size, track.thread),
                "metric": filled(ids.size, track.metric), "location": rows.location,
                "value": _figures(trace.metrics[track.metric], rows.value), "unknown": filled(ids.size, NONE),
            } | _stack_fields(trace, rows.stack, wanted)  # fmt: skip


def _figures(metric: Metric, stored: Ints) -> Any:
    return stored if metric.scale == 1 else stored / metric.scale


def _stack_totals(scope: Scope, wanted: Wanted) -> Iterator[Fields]:
    trace, selection = scope.trace, scope.selection
    for index in selection.tracks(trace, TrackKind.SAMPLES).tolist():
        track = trace.tracks[index]
        metric = trace.metrics[track.metric]
        fits = wanted.flags("thread", trace.thread_count)[track.thread]
        if fits and wanted.flags("metric", len(trace.metrics))[track.metric] and _is_known(scope, metric):
            rows = totals_by_track(trace, StackSums, np.array([index]), *selection.window)[1].summed()
            rows = rows.where(rows.filled)
            yield {
                "thread": filled(len(rows), track.thread), "metric": filled(len(rows), track.metric),
                "samples": filled(len(rows), NONE) if metric.form == "weights" else rows.samples,
                "value": _figures(metric, rows.value),
            } | _stack_fields(trace, rows.stack, wanted)  # fmt: skip


def _is_known(scope: Scope, metric: Metric) -> bool:
    if unknown := metric.whole_run and not scope.selection.is_whole(scope.trace):
        scope.warn(f"{metric.name} is known only for the whole run, so it is left out of a window.")
    return not unknown


def _profile_rows(scope: Scope) -> Iterator[tuple[Any, ...]]:
    for metric in filter(partial(_is_known, scope), scope.trace.metrics):
        result = profile(scope.trace, replace(scope.selection, metric=metric.name))
        for warning in result.warnings:
            scope.warn(warning)
        for row in result.rows:
            yield (
                metric.name, metric.unit, row.name, row.module or None, row.file or None, row.line or None,
                row.calls, row.exclusive, row.inclusive, row.exclusive_samples, row.inclusive_samples,
                row.throttled, row.basis,
            )  # fmt: skip


def _readings(scope: Scope, wanted: Wanted) -> Iterator[Fields]:
    trace = scope.trace
    allowed = wanted.flags("track", len(trace.track_rows))
    for track in filter(allowed.__getitem__, counter_tracks(scope)):
        for ids, rows in _numbered(trace, Readings, track, wanted.range("ts", scope.selection.window)):
            yield {"id": ids, "ts": rows.time, "track": filled(ids.size, track), "value": rows.reading}


def _states(scope: Scope, wanted: Wanted) -> Iterator[Fields]:
    """Unlike a call, a state is cut to the window, so that a thread's states add up to it."""
    trace, (start, end) = scope.trace, scope.selection.window
    regions, asked = wanted.flags("region", len(trace.regions)), wanted.range("ts", (start, end))
    for track in scope.tracks(TrackKind.STATES, wanted).tolist():
        blocks = trace.index.blocks(track, asked)
        if blocks and (frames := trace.index.open_frames(blocks[0])).size and asked[0] == start:
            began = int(trace.index.frames[0].start[frames[0]])
            blocks = sorted({*trace.index.blocks(track, (began, began + 1)), *blocks})
        for block in blocks:
            rows = described(
                trace, block, entered_calls(trace, block, regions), ("id", "ts", "dur", "region")
            )
            starts, ends = rows["ts"].clip(start), (rows["ts"] + rows["dur"]).clip(None, end)
            rows |= {"ts": starts, "dur": ends - starts, "unknown": filled(starts.size, NONE)}
            rows["thread"] = filled(starts.size, trace.tracks[track].thread)
            yield {name: values[ends > starts] for name, values in rows.items()}


def _flows(scope: Scope, wanted: Wanted) -> Iterator[Fields]:
    """The links between two moments of the selection. A thread's wait for I/O joins nothing."""
    trace, threads, (start, end) = scope.trace, scope.selection.threads, scope.selection.window
    for block in link_blocks(trace, (start, end)):
        links = link_block(trace, block)
        rows = {
            "id": block * LINK_BLOCK + np.arange(len(links)), "kind": links.kind, "bytes": links.bytes,
            "source": links.source, "start": links.start, "target": links.target, "end": links.end,
        }  # fmt: skip
        kept = (np.minimum(links.start, links.end) >= start) & (links.latest < end)
        kept &= links.kind != LinkKind.BLOCKED
        if threads is not None:
            kept &= np.isin(links.source, threads) & np.isin(links.target, threads)
        rows = {name: values[kept] for name, values in rows.items()}
        for name, thread, time in (("out", "source", "start"), ("in", "target", "end")):
            if name in wanted.fields:
                rows[name] = ids_around(trace, rows[thread], rows[time])
        yield rows


def series_tables(scope: Scope) -> dict[str, Table]:
    trace = scope.trace
    figure: Any = "int" if all(metric.scale == 1 for metric in trace.metrics) else "real"
    cpu = Number("unknown", nullable=True)

    def of_location(kind: Any, name: str) -> Lookup:
        return Lookup("location", kind, lambda: (getattr(each, name) or None for each in trace.locations))

    of_stacks: dict[str, Column] = {
        "utid": utid_column(trace),
        "callsite_id": Number("stack"),
        "metric": Lookup("metric", "text", lambda: (metric.name for metric in trace.metrics)),
        "value": Number("value", figure),
        "function": Lookup("region", "text", lambda: (region.name for region in trace.regions)),
        "stack": Objects("text", "text"),
    }
    of_samples: dict[str, Column] = {"id": Number("id"), "ts": Number("ts"), **of_stacks, "cpu": cpu}
    of_samples["perf_session_id"] = Lookup("metric", "int", lambda: range(len(trace.metrics)))
    of_samples |= {"sampled_file": of_location("text", "file"), "sampled_line": of_location("int", "line")}
    of_readings: dict[str, Column] = {
        "id": Number("id"),
        "ts": Number("ts"),
        "track_id": Lookup(
            "track", "int", lambda: (counter_track_id(trace, n) for n in range(len(trace.tracks)))
        ),
        "value": Number("value", "real"),
    }
    of_states: dict[str, Column] = {
        "id": Number("id"),
        "ts": Number("ts"),
        "dur": Number("dur"),
        "cpu": cpu,
        "utid": utid_column(trace),
        "state": Lookup("region", "text", lambda: map(_STATES.get, trace.regions)),
    }
    of_flows: dict[str, Column] = {
        "id": Number("id"),
        "slice_out": Number("out", nullable=True),
        "slice_in": Number("in", nullable=True),
        "kind": Lookup("kind", "text", lambda: (kind.name.lower() for kind in LinkKind)),
        "ts_out": Number("start"),
        "ts_in": Number("end"),
        "utid_out": utid_column(trace, "source"),
        "utid_in": utid_column(trace, "target"),
        "bytes": Number("bytes", nullable=True),
    }
    samples = partial(scope.count, TrackKind.SAMPLES)
    return {
        "perf_sample": Table(of_samples, partial(_samples, scope), samples),
        "stack_total": Table(
            of_stacks | {"samples": Number("samples", nullable=True)}, partial(_stack_totals, scope), samples
        ),
        "counter": Table(of_readings, partial(_readings, scope), partial(scope.count, TrackKind.COUNTER)),
        "thread_state": Table(of_states, partial(_states, scope), partial(scope.count, TrackKind.STATES)),
        "flow": Table(of_flows, partial(_flows, scope), lambda: trace.links),
        "profile": listed(
            lambda: _profile_rows(scope),
            metric="text", unit="text", name="text", module="text", file="text", line="int", calls="int",
            exclusive=figure, inclusive=figure, exclusive_samples="int", inclusive_samples="int",
            throttled="flag", basis="text",
        ),
    }  # fmt: skip
