"""What a trace holds, where it comes from, and what it lacks."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from timeloom.analysis.activity import lane_kind, thread_label, who
from timeloom.formats.base.names import printable
from timeloom.formats.base.text import shell_words
from timeloom.formats.base.units import counted, format_size, format_time
from timeloom.formats.model import TrackKind
from timeloom.formats.query.trace import Trace
from timeloom.viewer.reports.columns import Column, aligned, figures
from timeloom.viewer.reports.counts import count_lines, counts_of
from timeloom.viewer.reports.processes import exit_status, place_columns, process_records, process_tree

_MOST_THREADS = 20
_OF_A_THREAD = "host", "pid", "tid", "name", "rank", "start", "end"


def _clocks(trace: Trace) -> dict[str, Any] | None:
    """Of a merged trace. `error` is in ns, or None if it is unknown, and `remark` then says why."""
    if (run := trace.run).clocks is None:
        return None
    return {
        "count": run.clocks,
        "alignment": run.clock_alignment,
        "error": run.clock_error,
        "remark": run.clock_remark or None,
    }


def info_record(trace: Trace) -> dict[str, Any]:
    notices = Counter[str]()
    for notice, count in trace.notices.items():
        notices[notice.name] += count
    run, places = trace.run, {process: place for place, process in enumerate(trace.processes)}
    return {
        "format_version": trace.store.version,
        "duration": trace.duration,
        "events": trace.events,
        "samples": trace.samples,
        "counted_calls": trace.counted_calls,
        "links": trace.links,
        "timeline": trace.has_timeline,
        "complete": trace.complete,
        "exit_status": run.exit_status,
        "command": run.command,
        "host": run.host or None,
        "system": run.system or None,
        "started": run.started,
        "settings": run.described(),
        "clocks": _clocks(trace),
        "metrics": [{"name": m.name, "unit": m.unit, "basis": m.basis} for m in trace.metrics],
        "counters": [asdict(counter) for counter in trace.counters],
        "counts": [asdict(count) for count in counts_of(trace)],
        "processes": process_records(trace.processes),
        "threads": [
            {key: getattr(thread, key) for key in _OF_A_THREAD}
            | {"process": places[thread.process], "lane": lane_kind(thread)}
            for thread in trace.threads
        ],
        "modules": [{"path": path, "build_id": build_id or None} for path, build_id in run.build_ids.items()],
        "notices": dict(notices),
        "warnings": trace.remarks,
    }


def contents(trace: Trace) -> str:
    lanes, processes = sum(bool(thread.lane) for thread in trace.threads), len(trace.processes)
    threads = counted(len(trace.threads) - lanes, "thread") + f" and {counted(lanes, 'lane')}" * bool(lanes)
    threads += f" in {processes:,} processes" * (processes > 1)
    calls = counted(trace.events, "event") if trace.has_timeline else "totals"
    if trace.counted_calls:
        calls += f", {counted(trace.counted_calls, 'throttled call')}"
    if trace.links:
        calls += f", {counted(trace.links, 'link')}"
    if not trace.samples and trace.run.imported:
        held = "totals" if trace.metrics and all(metric.whole_run for metric in trace.metrics) else "stacks"
        return f"{calls if trace.events or not trace.has_timeline else held} of {threads}"
    return f"{calls} and {counted(trace.samples, 'sample')} of {threads}"


def _threads(trace: Trace) -> Iterator[str]:
    events, samples = Counter[int](), Counter[int]()
    for track in trace.tracks:
        if track.kind == TrackKind.REGIONS:
            events[track.thread] += track.count
        elif (
            track.kind in (TrackKind.SAMPLES, TrackKind.FUNCTIONS)
            and trace.metrics[track.metric].form != "weights"
        ):
            samples[track.thread] = max(samples[track.thread], track.count)
    listed = (index for index, repeats in enumerate(trace.task_lanes.tolist()) if not repeats)
    busiest = sorted(listed, key=lambda index: (-samples[index], -events[index]))
    shown = sorted(busiest[:_MOST_THREADS], key=lambda index: trace.threads[index].start)
    threads = [trace.threads[index] for index in shown]
    yield from aligned(
        [
            *place_columns([thread.process for thread in threads], trace.processes),
            Column("tid", [f"{lane_kind(t)} lane" if t.lane else str(t.tid) for t in threads]),
            Column("from", [format_time(thread.start) for thread in threads]),
            Column("until", [format_time(thread.end) for thread in threads]),
            Column("events", figures(events[index] for index in shown)),
            Column("samples", figures(samples[index] for index in shown)),
            Column("name", [thread_label(who(trace, index)) for index in shown], left=True),
        ]
    )
    if len(busiest) > len(shown):
        yield f"... and {counted(len(busiest) - len(shown), 'quieter thread')}; --format json lists all"


def info_lines(trace: Trace) -> Iterator[str]:
    run = trace.run
    started = run.started and datetime.fromtimestamp(run.started / 1e9, UTC).astimezone()
    imported = trace.path != trace.store.path
    stored = "" if imported else f", {format_size(trace.store.bytes)}, format {trace.store.version}"
    facts = {
        "file": f"{trace.path}{stored}",
        "command": shell_words(run.command),
        "exit status": exit_status(run.exit_status),
        "host": run.host,
        "system": run.system,
        "started": started.strftime("%Y-%m-%d %H:%M:%S %Z") if started else "",
        "duration": format_time(trace.duration) if trace.duration or trace.has_timeline else "",
        "holds": contents(trace),
        "metrics": ", ".join(f"{metric.name} ({metric.basis})" for metric in trace.metrics) or "none",
        "counters": ", ".join(counter.name for counter in trace.counters),
        **run.described(),
        "complete": "yes" if trace.complete else "no: see the notices",
    }
    if (error := run.clock_error) is not None:
        facts["clock error"] = f"at most {format_time(error)}" if error else "none"
    width = max(map(len, facts))
    yield from (printable(f"{name:{width}}  {value}") for name, value in facts.items() if value)
    if run.counts:
        yield from ("", *count_lines(trace))
    if len(trace.processes) > 1:
        yield from ("", *process_tree(trace.processes))
    if trace.threads:
        yield from ("", *_threads(trace))
    if trace.remarks:
        yield from ("", "notices", *(printable(f"  {text}") for text in trace.remarks))
