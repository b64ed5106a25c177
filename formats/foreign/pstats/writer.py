"""The statistics that Python's pstats module loads, and with it snakeviz and gprof2dot."""

import marshal
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

from timeloom.formats.base.arrays import Ints, sum_by_key
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.foreign.pstats.reader import NO_FILE, NOTES
from timeloom.formats.foreign.reading.notices import INCOMPLETE_NOTE
from timeloom.formats.foreign.writing.metric_notes import metric_note
from timeloom.formats.foreign.writing.tasks import chosen_threads
from timeloom.formats.foreign.writing.totals_only import chosen_metrics, is_capped, totals_losses
from timeloom.formats.model import NONE
from timeloom.formats.profiles.arcs import Arcs, arcs, path_arcs
from timeloom.formats.profiles.costs import function_costs, path_costs
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace

Key = tuple[str, int, str]

_VERSION = 2  # Every Python loads it.


class _Keys(dict[int, Key]):
    """By region. Functions that differ only in what pstats has no field for get files that differ."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._taken: set[Key] = set()

    def __missing__(self, index: int) -> Key:
        region = self._trace.regions[index]
        key = region.file or region.module or NO_FILE, region.line, region.name
        if key in self._taken:
            key = f"{key[0]} #{index}", key[1], key[2]
        self._taken.add(key)
        return self.setdefault(index, key)


def _rows(*columns: Ints | None) -> list[list[int]]:
    """What is unknown is zero."""
    return list(np.array(np.broadcast_arrays(*(0 if each is None else each for each in columns))).T.tolist())


def _zeroed(column: Ints | None) -> Ints | None:
    return None if column is None else np.where(column == NONE, 0, column)


def _arcs(
    trace: Trace, selection: Selection, losses: list[str]
) -> tuple[Arcs | None, dict[tuple[int, int], int]]:
    """And the recursive calls among those of each callee and caller."""
    if not selection.chosen_metric(trace).has_stacks:
        return arcs(trace, selection), {}
    tree, costs = path_costs(trace, selection)
    if len(tree):
        losses.append("Call paths are reduced to pairs of caller and callee.")
    if is_capped(tree):
        losses.append("The trace has too many call paths to keep apart, so some callers are missing.")
    if costs.calls is None:
        return path_arcs(tree, costs), {}
    callers = np.append(tree.region, NONE)[tree.parent]
    rows = sum_by_key(np.array([tree.region, callers, costs.calls])[:, tree.recursive != 0], keys=2)
    return path_arcs(tree, costs), {(callee, caller): calls for callee, caller, calls in rows.T.tolist()}


def write(trace: Trace, selection: Selection, path: Path) -> list[str]:
    metric, *others = chosen_metrics(trace, selection)
    costs = function_costs(trace, selection)
    if not costs.keys.size:
        raise TimeloomError("the selection is empty, and pstats cannot load an empty file. Select more.")
    losses = totals_losses(trace, selection, [metric], "pstats")
    found, recursive = _arcs(trace, selection, losses)
    keys, second = _Keys(trace), metric.scale * 1e9

    callers: defaultdict[int, dict[Key, tuple[int, int, float, float]]] = defaultdict(dict)
    nested: Counter[int] = Counter()
    if found is not None:
        figures = map(_zeroed, (found.calls, found.exclusive, found.inclusive))
        for callee, caller, calls, own, whole in _rows(found.callee, found.caller, *figures):
            nested[callee] += (inner := recursive.get((callee, caller), 0))
            if caller != NONE:
                callers[callee][keys[caller]] = calls, calls - inner, own / second, whole / second
    inclusive = costs.inclusive if metric.has_stacks else _zeroed(costs.inclusive)
    stats = {
        keys[region]: (calls - nested[region], calls, own / second, whole / second, callers[region])
        for region, calls, own, whole in _rows(costs.keys, _zeroed(costs.calls), costs.exclusive, inclusive)
    }
    for index, key in keys.items():
        stats.setdefault(key, (0, 0, 0.0, 0.0, callers[index]))  # pstats looks up every caller.
    notes = [metric_note(metric, 0), *[INCOMPLETE_NOTE] * (not trace.complete)]
    path.write_bytes(marshal.dumps(stats, _VERSION) + NOTES + "\n".join(notes).encode())

    if others:
        losses.append(f"pstats holds one metric. Left out: {', '.join(other.name for other in others)}.")
    if metric.unit != "ns":
        losses.append(f"pstats knows only time, so each unit of {metric.name} is written as 1 ns.")
    if (threads := len(chosen_threads(trace, selection))) > 1:
        losses.append(f"The {threads:,} threads are summed.")
    if None in costs.figures("calls", metric):
        losses.append("pstats needs call counts, so those that are unknown are written as 0.")
    elif not metric.has_stacks:
        losses.append("Which calls were recursive is unknown, so all are written as primitive.")
    if None in costs.figures("inclusive", metric):
        losses.append("pstats needs inclusive figures, so those that are unknown are written as 0.")
    if found is not None and (found.exclusive is None or found.inclusive is None):
        losses.append("Times by caller that the trace lacks are written as 0.")
    return losses
