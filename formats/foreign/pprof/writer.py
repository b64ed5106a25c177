"""A gzipped pprof profile, with a sample for each call path of each thread."""

import gzip
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from timeloom.formats.base.arrays import Ints
from timeloom.formats.foreign.pprof.messages import profile_class
from timeloom.formats.foreign.reading.notices import INCOMPLETE_NOTE
from timeloom.formats.foreign.writing.metric_notes import metric_note
from timeloom.formats.foreign.writing.tasks import chosen_threads, instances
from timeloom.formats.foreign.writing.totals_only import (
    CAPPED,
    chosen_metrics,
    is_capped,
    scale_losses,
    totals_losses,
)
from timeloom.formats.model import NONE, Metric, Thread
from timeloom.formats.profiles.costs import function_costs, path_costs
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace

_BATCH = 100_000  # Frames.


class _Strings(dict[str, int]):
    def __missing__(self, text: str) -> int:
        return self.setdefault(text, len(self))


def _counted(trace: Trace, selection: Selection, metric: Metric) -> str | None:
    """What goes beside the metric's values, where that is known."""
    if metric.has_stacks:
        return None if metric.form == "weights" else metric.form
    return None if None in function_costs(trace, selection).figures("calls", metric) else "calls"


def _samples(trace: Trace, selection: Selection, losses: list[str]) -> Iterator[tuple[list[int], int, int]]:
    """The regions, leaf first, the value, and the calls or samples."""
    counts: Ints | None
    if selection.chosen_metric(trace).has_stacks:
        tree, costs = path_costs(trace, selection)
        parents, regions = tree.parent.tolist(), tree.region.tolist()
        counts = costs.exclusive_samples if costs.calls is None else costs.calls
        losses += [CAPPED] * is_capped(tree)
    else:
        costs = function_costs(trace, selection)
        parents, regions, counts = [NONE] * costs.keys.size, costs.keys.tolist(), costs.calls
    counts = np.zeros_like(costs.keys) if counts is None else counts.clip(0)
    for node, (value, count) in enumerate(zip(costs.exclusive.tolist(), counts.tolist(), strict=True)):
        if value or count:
            stack = []
            while node != NONE:
                stack.append(regions[node])
                node = parents[node]
            yield stack, value, count


def _labels(thread: Thread, instance: tuple[int, int], strings: _Strings) -> list[dict[str, int]]:
    """All are text, because pprof drops a number that is 0."""
    texts = {"host": thread.host, "pid": thread.pid, "process": thread.process.label, "tid": thread.tid}
    texts |= {"thread": thread.name, "rank": "" if thread.rank is None else str(thread.rank)}
    texts |= {"lane": thread.lane.kind.name.lower() if thread.lane else ""}
    texts |= zip(("process_instance", "thread_instance"), instance, strict=True)
    return [{"key": strings[key], "str": strings[str(text)]} for key, text in texts.items() if text]


def _define(tables: Any, trace: Trace, used: set[int], strings: _Strings) -> None:
    """Each region is one function at one location. Mappings say that nothing is left to symbolise."""
    mappings: dict[str, int] = {}
    for index in sorted(used):
        region, number = trace.regions[index], index + 1
        if region.module not in mappings:
            mappings[region.module] = len(mappings) + 1
            tables.mapping.add(
                id=len(mappings),
                filename=strings[region.module],
                build_id=strings[trace.run.build_ids.get(region.module, "")],
                has_functions=True,
                has_filenames=True,
                has_line_numbers=True,
            )
        tables.function.add(
            id=number,
            name=strings[region.name],
            system_name=strings[region.symbol],
            filename=strings[region.file],
            start_line=region.line,
        )
        tables.location.add(id=number, mapping_id=mappings[region.module], line=[{"function_id": number}])


def write(trace: Trace, selection: Selection, path: Path) -> list[str]:
    metrics, strings, tables = chosen_metrics(trace, selection), _Strings({"": 0}), profile_class()()
    losses = totals_losses(trace, selection, metrics, "pprof") + scale_losses(metrics)
    columns, names = [], {metric.name for metric in metrics}
    for metric in metrics:
        chosen = replace(selection, metric=metric.name if trace.metrics else None)
        column, counts = len(tables.sample_type), None
        unit = "nanoseconds" if metric.unit == "ns" else metric.unit
        unit = unit if metric.scale == 1 else f"1/{metric.scale} {unit}"
        tables.sample_type.add(type=strings[metric.name], unit=strings[unit])
        if counted := _counted(trace, chosen, metric):
            while counted in names:
                counted += f"_of_{metric.name}"
            names.add(counted)
            counts = column + 1
            tables.sample_type.add(type=strings[counted], unit=strings["count"])
        tables.comment.append(strings[metric_note(metric, column, counts)])
        columns.append((chosen, column, counts))
        if not metric.has_stacks:
            losses.append(
                f"The trace has no stacks for {metric.name}, so each function is a stack of one frame, "
                f"and {'' if counted else 'call counts, '}callers and inclusive figures are left out."
            )

    if not trace.complete:
        tables.comment.append(strings[INCOMPLETE_NOTE])

    used: set[int] = set()
    types, nth = len(tables.sample_type), instances(trace)
    # Messages that follow one another are read as one, so samples can be written as they come.
    with path.open("wb") as file, gzip.GzipFile("", "wb", 6, file, mtime=0) as packed:
        batch, held = profile_class()(sample_type=tables.sample_type), 0
        tables.ClearField("sample_type")
        for chosen, column, counts in columns:
            having = set(trace.track_rows.thread[chosen.tracks(trace)].tolist())
            for thread in filter(having.__contains__, chosen_threads(trace, selection)):
                labels = _labels(trace.threads[thread], nth[thread], strings)
                for stack, value, count in _samples(trace, replace(chosen, threads=[thread]), losses):
                    values = [0] * types
                    values[column] = value
                    if counts is not None:
                        values[counts] = count
                    batch.sample.add(location_id=[region + 1 for region in stack], value=values, label=labels)
                    used.update(stack)
                    held += len(stack)
                    if held > _BATCH:
                        packed.write(batch.SerializeToString())
                        batch, held = profile_class()(), 0
        packed.write(batch.SerializeToString())
        _define(tables, trace, used, strings)
        tables.default_sample_type = strings[metrics[0].name]
        start, end = selection.window
        if trace.run.started is not None:
            tables.time_nanos = trace.run.started + start
        tables.duration_nanos = max(0, min(end, trace.duration) - start)
        tables.string_table.extend(text.encode(errors="replace") for text in strings)
        packed.write(tables.SerializeToString())
    if trace.locations:
        losses.append("Costs are written by function, without their lines and addresses.")
    return list(dict.fromkeys(losses))
