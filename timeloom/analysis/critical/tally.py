"""One pass over all calls and samples, for each name's time on the path and for the path's steps."""

from dataclasses import dataclass

import numpy as np

from timeloom.analysis.critical.calls import all_stretches
from timeloom.analysis.critical.graph import Graph, Kind, Kinds, Nodes
from timeloom.analysis.critical.names import BLOCKED, CODE, OUTSIDE, OWN, UNBORN, UNSAMPLED, WAIT, Names
from timeloom.analysis.critical.sampled import Sampled
from timeloom.analysis.critical.steps import StepList
from timeloom.formats.base.arrays import FOREVER, Flags, Ints
from timeloom.formats.base.jit import kernel
from timeloom.formats.model import KIND_BITS, LEAVE, NONE, TrackKind
from timeloom.formats.profiles.folding import folded_nodes
from timeloom.formats.profiles.sampled_time import innermost
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.formats.query.trees import repeats

# The columns of the table of names. The first three are time on the path. ALL_RAN is a part of TOTAL.
RAN, PREEMPTED, SLEPT, INCLUSIVE, TOTAL, BY_SAMPLES, ALL_RAN, _OPEN, _SINCE, _COLUMNS = range(10)
# Those of the stack: the call's name, the nearest of the user's, and its traits with any caller's CODE.
_NAME, _USER, _TRAITS = range(3)


@kernel
def _tally(
    now: int, last: int, shift: int, opened: Ints, times: Ints, codes: Ints, fallback: int, label: int,
    keys: Ints, kinds: Kinds, on_path: Flags, stacks: Nodes, turns: Ints, later: Ints, leaves: Ints,
    names: Ints, traits: Ints, table: Ints, by_stack: Ints, runs: Ints,
) -> int:  # fmt: skip
    """`fallback` names work outside all calls that has no sample. `label`, unless NONE, names it instead.

    Work counts to the innermost function. Time off the CPU counts to the nearest of the user's own.
    `by_stack` gets each sampled stack's time on the path where calls named it, and where the stack did.
    Returns how many `runs` of the path it has listed.
    """
    stack, depth, clock, count = np.empty((opened.size + codes.size + 1, 3), np.int64), 0, 0, 0
    stack[0, _NAME], stack[0, _USER], stack[0, _TRAITS] = NONE, NONE, 0
    segment, turn = int(np.searchsorted(keys, now, "right")) - 1, np.searchsorted(turns, now, "right")
    node = later[turn - 1] if turn and turns[turn - 1] > keys[segment] else stacks[segment]
    event, stop = -opened.size, min(last, keys[segment + 1], turns[turn])
    kind, on = kinds[segment], on_path[segment]
    while now < last or depth:
        at = now if event < 0 else times[event] + shift if event < codes.size else FOREVER
        until = min(at, stop)
        if until > now and (on or kind < Kind.UNBORN or kind == Kind.GUESSED):
            name, own, by_samples = stack[depth, _NAME], stack[depth, _TRAITS], False
            if kind == Kind.UNBORN:
                name = UNBORN
            elif not own & CODE and label != NONE:
                name = label
            elif kind >= Kind.WAKING:
                name = stack[depth, _USER] if stack[depth, _USER] != NONE else name if depth else BLOCKED
            elif not own & (CODE | WAIT):
                by_samples = node != NONE and leaves[node] != NONE
                name = leaves[node] if by_samples else name if depth else fallback
            table[name, TOTAL] += until - now
            table[name, ALL_RAN] += (until - now) * (kind == Kind.RUNNING and not by_samples)
            if on:
                table[name, RAN if kind == Kind.RUNNING else PREEMPTED + (kind > Kind.WAKING)] += until - now
                by_stack[int(by_samples), node] += until - now
                if by_samples:
                    table[name, BY_SAMPLES] += until - now
                else:
                    clock += until - now
                runs[count, 0], runs[count, 1], runs[count, 2], count = now, until, name, count + 1
        now = max(now, until)
        if now < last and at >= stop:
            if stop == turns[turn]:
                node, turn = later[turn], turn + 1
            if stop == keys[segment + 1]:
                segment += 1
                node, kind, on = stacks[segment], kinds[segment], on_path[segment]
            stop = min(last, keys[min(segment + 1, keys.size - 1)], turns[turn])
            continue
        code = LEAVE if now >= last else opened[event] << KIND_BITS if event < 0 else codes[event]
        event += 1
        if not code & LEAVE:
            name, own, depth = names[code >> KIND_BITS], traits[code >> KIND_BITS], depth + 1
            stack[depth, _NAME], stack[depth, _TRAITS] = name, own | stack[depth - 1, _TRAITS] & CODE
            stack[depth, _USER] = name if own & OWN else stack[depth - 1, _USER]
            if not table[name, _OPEN]:
                table[name, _SINCE] = clock
            table[name, _OPEN] += 1
        elif depth:
            name, depth = stack[depth, _NAME], depth - 1
            table[name, _OPEN] -= 1
            if not table[name, _OPEN]:
                table[name, INCLUSIVE] += clock - table[name, _SINCE]
    return count


@dataclass(frozen=True)
class Tally:
    table: Ints  # For each name, the columns from RAN to ALL_RAN.
    steps: Ints  # Rows of first key, last key and name, in the order of keys.


def _leaves(trace: Trace, names: Names) -> Ints:
    """For each sampled stack, the name that it counts to, as in a profile. NONE if it is in a logged call."""
    if (metric := trace.cpu_metric) is None:
        return np.empty(0, np.int64)
    tree = trace.stacks
    kept = innermost(tree, ~folded_nodes(trace, Selection(metric.name), tree))
    in_calls = innermost(tree, (trace.logged & (names.traits & CODE != 0))[tree.region]) != NONE
    return np.where(in_calls, NONE, names.of_region[tree.region[kept]])


def tally(trace: Trace, graph: Graph, on_path: Flags, sampled: Sampled, names: Names) -> Tally:
    table = np.zeros((len(names.texts), _COLUMNS), np.int64)
    leaves, tracks = _leaves(trace, names), trace.track_rows
    by_stack, visits = (
        np.zeros((2, leaves.size + 1), np.int64),
        np.count_nonzero(on_path[1:] & ~on_path[:-1]) + 1,
    )
    steps = StepList(graph.length(on_path), int(visits), len(names.texts))
    logs = np.bincount(tracks.thread[tracks.kind == TrackKind.REGIONS], minlength=trace.thread_count) > 0
    fallbacks = np.where(logs | (trace.cpu_metric is None), OUTSIDE, UNSAMPLED).tolist()
    labels = np.where(names.by_process, names.processes, NONE).tolist()
    traits = names.traits * (not names.only_processes)
    for thread, first, last, shift, opened, times, codes in all_stretches(trace, graph.axis):
        if first < last:
            changes = sum(
                int(np.ptp(keys.searchsorted([first, last]))) for keys in (graph.keys, sampled.keys)
            )
            runs = np.empty((codes.size + changes + 1, 3), np.int64)
            count = _tally(
                first, last, shift, opened, times, codes, fallbacks[thread], labels[thread], graph.keys,
                graph.kinds, on_path, sampled.stacks, sampled.keys, sampled.later, leaves, names.of_region,
                traits, table, by_stack, runs,
            )  # fmt: skip
            steps.add(runs[:count])
    if (used := np.flatnonzero(by_stack[:, :NONE].any(axis=0))).size:
        tree, places = trace.stacks.part(used)
        own, called = np.zeros((2, len(tree)), np.int64), names.of_region[tree.region]
        own[:, places] = by_stack[:, used]
        by_calls, by_samples = tree.subtree_sums(own)
        outermost = ~repeats(tree.parent, called)
        np.add.at(
            table[:, INCLUSIVE], called[outermost], (by_samples + by_calls * ~names.logged[called])[outermost]
        )
    return Tally(table[:, :_OPEN].T, steps.finish())
