"""For each of several changes, the share of each segment's time that it would save."""

from collections.abc import Mapping, Sequence

import numpy as np

from timeloom.analysis.critical.calls import logged_stretches
from timeloom.analysis.critical.graph import Graph, Kind
from timeloom.analysis.critical.names import Names
from timeloom.analysis.critical.replay import WHOLE, Shares
from timeloom.analysis.critical.sampled import Sampled
from timeloom.analysis.critical.throttled import Throttled
from timeloom.formats.base.arrays import FOREVER, Ints
from timeloom.formats.base.jit import kernel
from timeloom.formats.model import KIND_BITS, LEAVE, NONE
from timeloom.formats.profiles.ledger import Reals
from timeloom.formats.query.trace import Trace
from timeloom.formats.query.trees import repeats

Change = Mapping[int, float]  # By name, the share of its time that it would lose.


@kernel
def _close(
    saved: Shares, segment: int, length: int, now: int, rates: Reals, sums: Reals, since: Ints
) -> None:
    for change in range(rates.size):
        total = sums[change] + (now - since[change]) * rates[change]
        if total > 0:
            saved[change, segment] = min(WHOLE, saved[change, segment] + total * WHOLE / length + 0.5)
        sums[change], since[change] = 0, now


@kernel
def _save(
    now: int, last: int, shift: int, opened: Ints, times: Ints, codes: Ints, keys: Ints, names: Ints,
    changes: Ints, cuts: Reals, rows: Ints, partial: Reals, open_calls: Ints, saved: Shares,
) -> None:  # fmt: skip
    """Each name is cut in one of the `changes` at most, and only its outermost call counts.

    A name's row of `partial` has what each change saves of its own time, in the counted calls that it holds.
    """
    count, depth, event = saved.shape[0], 0, -opened.size
    stack, before = np.empty(opened.size + codes.size + 1, np.int64), np.empty(opened.size + codes.size + 1)
    rates, sums, since = np.zeros(count), np.zeros(count), np.zeros(count, np.int64)
    segment, row = int(np.searchsorted(keys, now, "right")) - 1, NONE
    stop = min(last, keys[segment + 1])
    while now < last or depth:
        at = now if event < 0 else times[event] + shift if event < codes.size else FOREVER
        until = max(now, min(at, stop))
        if row != NONE:
            for change in range(count):
                sums[change] += (until - now) * partial[row, change] * (1 - rates[change])
        if now < last and at >= stop:
            _close(saved, segment, keys[segment + 1] - keys[segment], stop, rates, sums, since)
            now, segment = stop, segment + 1
            stop = min(last, keys[min(segment + 1, keys.size - 1)])
            continue
        now = until
        code = LEAVE if now >= last else opened[event] << KIND_BITS if event < 0 else codes[event]
        event += 1
        if code & LEAVE and not depth:
            continue
        depth += 1 - (code & LEAVE)
        name = stack[depth] if code & LEAVE else names[code >> KIND_BITS]
        own = changes[name]
        if own != NONE:
            sums[own] += (now - since[own]) * rates[own]
            since[own] = now
            if code & LEAVE:
                rates[own] = before[depth]
            else:
                before[depth] = rates[own]
                rates[own] += (1 - rates[own]) * cuts[name] * (open_calls[name] == 0)
            open_calls[name] += 1 - 2 * (code & LEAVE)
        stack[depth] = name
        depth -= code & LEAVE
        row = rows[stack[depth]] if depth else NONE


def _in_calls(
    trace: Trace, graph: Graph, names: Names, throttled: Throttled, changes: Sequence[Change], saved: Shares
) -> None:
    size = len(names.texts)
    owners, cuts, rows = np.full(size, NONE), np.zeros(size), np.full(size, NONE)
    for place, change in enumerate(changes):
        for name in filter(names.logged.__getitem__, change):
            owners[name], cuts[name] = place, change[name]
    moves = [move for move in throttled.moves if cuts[move[1]].any()]
    sources = sorted({source for source, _, _ in moves})
    rows[sources], partial = np.arange(len(sources)), np.zeros((len(sources), len(changes)))
    for source, chain, share in moves:
        partial[rows[source]] += [share * (1 - np.prod([1 - c.get(n, 0) for n in chain])) for c in changes]
    open_calls = np.zeros(size, np.int64)
    for _, first, last, shift, opened, times, codes in (
        logged_stretches(trace, graph.axis) if cuts.any() else ()
    ):
        if first < last:
            _save(
                first, last, shift, opened, times, codes, graph.keys, names.of_region, owners, cuts, rows,
                partial, open_calls, saved,
            )  # fmt: skip


def _in_samples(trace: Trace, graph: Graph, names: Names, sampled: Sampled, cuts: Change) -> Reals:
    tree, kept = trace.stacks, np.ones(len(names.texts))
    kept[list(cuts)] -= list(cuts.values())
    called = names.of_region[tree.region]
    left = np.append(np.where(repeats(tree.parent, called), 1, kept[called]), 1)
    for level in tree.levels():
        left[level] *= left[tree.parent[level]]
    turns = sampled.keys[:-1]
    segments = np.searchsorted(graph.keys, turns, "right") - 1
    follows = np.append(False, segments[1:] == segments[:-1])[: segments.size]
    before = np.where(follows, np.roll(sampled.later, 1), sampled.stacks[segments])
    rest = (graph.keys[segments + 1] - turns) / (graph.keys[segments + 1] - graph.keys[segments])
    shares: Reals = left[sampled.stacks]
    np.add.at(shares, segments, rest * (left[sampled.later] - left[before]))
    return shares


def savings(
    trace: Trace,
    graph: Graph,
    names: Names,
    sampled: Sampled,
    throttled: Throttled,
    changes: Sequence[Change],
) -> Shares:
    """A row for each change. No name may be in two of them."""
    saved = np.zeros((len(changes), graph.keys.size), np.uint16)
    _in_calls(trace, graph, names, throttled, changes, saved)
    for change, row in zip(changes, saved, strict=True):
        unlogged = {name: cut for name, cut in change.items() if not names.logged[name]}
        if not unlogged:
            continue
        left = 1 - row / WHOLE
        if functions := {name: cut for name, cut in unlogged.items() if names.is_function(name)}:
            left *= _in_samples(trace, graph, names, sampled, functions)
        of_threads = np.array([1 - unlogged.get(name, 0) for name in names.processes.tolist()])
        left *= np.where(graph.kinds == Kind.UNBORN, 1, graph.of_threads(of_threads))
        row[:] = np.rint((1 - left).clip(0, 1) * WHOLE)
    return saved
