"""One pass over all calls and samples, for each name's time on the path and for the path's steps."""

from dataclasses import dataclass

import numpy as np

from timeloom.analysis.critical.calls import all_stretches
from timeloom.analysis.critical.graph import Graph, Kind, Kinds, Nodes
from timeloom.analysis.critical.names import BLOCKED, CODE, OUTSIDE, OWN, UNBORN, UNSAMPLED, WAIT, Names
from timeloom.analysis.critical.sampled import Sampled
from timeloom.formats.base.arrays import FOREVER, Flags, Ints
from timeloom.formats.base.jit import kernel
from timeloom.formats.model import KIND_BITS, LEAVE, NONE, TrackKind
from timeloom.formats.profiles.folding import folded_nodes
from timeloom.formats.profiles.sampled_time import innermost
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.formats.query.trees import repeats

# The columns of the table of names. The first three are time on the path.
RAN, PREEMPTED, SLEPT, INCLUSIVE, TOTAL, BY_SAMPLES, _OPEN, _SINCE, _SHARE, _STAMP, _COLUMNS = range(11)
# Those of the stack: the call's name, the nearest of the user's, and its traits with any caller's CODE.
_NAME, _USER, _TRAITS = range(3)
# What the steps carry from block to block. A run has one name, and a mixture is a series of brief runs.
_COUNT, _RUN, _RUN_START, _RUN_END, _MIXED_START, _LEADER = range(6)
_STEPS = 1000  # A run that has this part of the path is a step of its own.


@kernel
def _emit(state: Ints, steps: Ints, start: int, end: int, name: int) -> None:
    count = state[_COUNT]
    if count and steps[count - 1, 1] == start and steps[count - 1, 2] == name:
        steps[count - 1, 1] = end
    else:
        steps[count, 0], steps[count, 1], steps[count, 2], state[_COUNT] = start, end, name, count + 1


@kernel
def _end_run(state: Ints, table: Ints, steps: Ints, grain: int, leaves: bool) -> None:
    """A mixture takes the name that had most of it. `leaves` says that the path goes elsewhere now."""
    name, start, end = state[_RUN], state[_RUN_START], state[_RUN_END]
    if name == NONE:
        return
    if end - start < grain:
        if state[_LEADER] == NONE:
            state[_MIXED_START], state[_LEADER] = start, name
        if table[name, _STAMP] != state[_MIXED_START]:
            table[name, _STAMP], table[name, _SHARE] = state[_MIXED_START], 0
        table[name, _SHARE] += end - start
        if table[name, _SHARE] > table[state[_LEADER], _SHARE]:
            state[_LEADER] = name
        if not leaves:
            return
    if state[_LEADER] != NONE:
        _emit(state, steps, state[_MIXED_START], end if end - start < grain else start, state[_LEADER])
        state[_LEADER] = NONE
    if end - start >= grain:
        _emit(state, steps, start, end, name)
    state[_RUN] = NONE


@kernel
def _tally(
    now: int, last: int, shift: int, opened: Ints, times: Ints, codes: Ints, fallback: int, label: int,
    keys: Ints, kinds: Kinds, on_path: Flags, stacks: Nodes, turns: Ints, later: Ints, leaves: Ints,
    names: Ints, traits: Ints, table: Ints, by_stack: Ints, state: Ints, steps: Ints, grain: int,
) -> None:  # fmt: skip
    """`fallback` names work outside all calls that has no sample. `label`, unless NONE, names it instead.

    Work counts to the innermost function. Time off the CPU counts to the nearest of the user's own.
    """
    stack, depth, clock = np.empty((opened.size + codes.size + 1, 3), np.int64), 0, 0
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
            if on:
                table[name, RAN if kind == Kind.RUNNING else PREEMPTED + (kind > Kind.WAKING)] += until - now
                if by_samples:
                    by_stack[node] += until - now
                    table[name, BY_SAMPLES] += until - now
                else:
                    clock += until - now
                if name != state[_RUN] or now != state[_RUN_END]:
                    _end_run(state, table, steps, grain, now != state[_RUN_END])
                    state[_RUN], state[_RUN_START] = name, now
                state[_RUN_END] = until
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


@dataclass(frozen=True)
class Tally:
    table: Ints  # For each name, the columns from RAN to BY_SAMPLES.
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
    table[:, _STAMP] = NONE
    leaves, tracks = _leaves(trace, names), trace.track_rows
    by_stack, state = np.zeros(leaves.size, np.int64), np.array([0, NONE, 0, 0, 0, NONE])
    grain = int(np.diff(graph.keys)[on_path[:-1]].sum()) // _STEPS + 1
    visits = np.count_nonzero(on_path[1:] & ~on_path[:-1]) + 1
    steps = np.empty((visits + 2 * _STEPS, 3), np.int64)
    logs = np.bincount(tracks.thread[tracks.kind == TrackKind.REGIONS], minlength=trace.thread_count) > 0
    fallbacks = np.where(logs | (trace.cpu_metric is None), OUTSIDE, UNSAMPLED).tolist()
    labels = np.where(names.by_process, names.processes, NONE).tolist()
    traits = names.traits * (not names.only_processes)
    for thread, first, last, shift, opened, times, codes in all_stretches(trace, graph.axis):
        if first < last:
            _tally(
                first, last, shift, opened, times, codes, fallbacks[thread], labels[thread], graph.keys,
                graph.kinds, on_path, sampled.stacks, sampled.keys, sampled.later, leaves, names.of_region,
                traits, table, by_stack, state, steps, grain,
            )  # fmt: skip
    _end_run(state, table, steps, grain, True)
    if by_stack.any():
        tree, places = trace.stacks.part(used := np.flatnonzero(by_stack))
        own, called = np.zeros((1, len(tree)), np.int64), names.of_region[tree.region]
        own[0, places] = by_stack[used]
        outermost = ~repeats(tree.parent, called)
        np.add.at(table[:, INCLUSIVE], called[outermost], tree.subtree_sums(own)[0, outermost])
    return Tally(table[:, :_OPEN].T, steps[: state[_COUNT]].T)
