"""Turning one thread's sorted slices, or its beginnings and ends, into balanced enters and leaves.

A slice is a row of thread, start, negated end and tag, so that parents sort before their children.
A beginning or an end (an edge) is a row of thread, time and tag. A tag is `order << ORDER_SHIFT | code`: the
order breaks ties and finds the arguments, and the code is an event's. In a slice's code, LEAVE is set if it
has no end.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import chain

import numpy as np

from timeloom.formats.base.arrays import FOREVER, Flags, Ints
from timeloom.formats.base.jit import kernel
from timeloom.formats.model import KIND_BITS, KIND_MASK, LEAVE, UNFINISHED

ORDER_SHIFT = 28
CODE_MASK = (1 << ORDER_SHIFT) - 1
UNNAMED = 0  # The region of an end that has no name.
OUTLASTING, WITHIN = 1, 2  # Why a slice is moved to a lane.

_BATCH = 1 << 17

# The state of both kernels, and then counts of repairs.
DEPTH, ENTERED, MOVING, MOVED_END = range(4)
STRAYS, RENAMED, SWAPPED, ENDLESS, MOVED, LATE, ROBBED = range(4, STATE_SIZE := 11)
# Of each region's slices: how many are open, were ended with their parent, or by an end of another name.
_OPEN, _CUT, _TAKEN = range(3)


def _grown(stack: Ints, rows: int) -> Ints:
    return stack if len(stack) >= rows else np.resize(stack, (2 * rows, stack.shape[1]))


@kernel
def _region(tag: int) -> int:
    return (tag & CODE_MASK) >> KIND_BITS


@kernel
def _enter(held: Ints, out: Ints, count: int) -> int:
    for row in range(len(held)):
        out[0, count + row], out[1, count + row] = held[row, 0], held[row, 1]
    return count + len(held)


@kernel
def _pair(edges: Ints, stack: Ints, names: Ints, state: Ints, by_name: bool, out: Ints) -> int:
    """`stack` has times and tags. Beginnings wait while an end at their time may yet precede them."""
    depth, entered, count = state[DEPTH], state[ENTERED], 0
    for row in range(len(edges)):
        time, tag = edges[row, 1], edges[row, 2]
        region = _region(tag)
        if entered < depth and stack[depth - 1, 0] < time:
            count = _enter(stack[entered:depth], out, count)
            entered = depth
        if not tag & LEAVE:
            stack[depth, 0], stack[depth, 1] = time, tag
            names[region, _OPEN] += 1
            depth += 1
            continue
        matches = depth > 0 and (region == UNNAMED or region == _region(stack[depth - 1, 1]))
        if not matches and 0 < entered < depth and region == _region(stack[entered - 1, 1]):
            for held in range(entered, depth):
                stack[held - 1, 0], stack[held - 1, 1] = stack[held, 0], stack[held, 1]
            state[SWAPPED] += 1
        elif matches or names[region, _OPEN]:
            count = _enter(stack[entered:depth], out, count)
            if matches:
                region = _region(stack[depth - 1, 1])
            while _region(stack[depth - 1, 1]) != region:
                inner = _region(stack[depth - 1, 1])
                out[0, count], out[1, count] = time, UNFINISHED
                names[inner, _OPEN] -= 1
                names[inner, _CUT] += 1
                state[ENDLESS] += 1
                count, depth = count + 1, depth - 1
            entered = depth
        elif names[region, _CUT]:
            out[0, count], out[1, count] = time, tag
            names[region, _CUT] -= 1
            state[ENDLESS] -= 1
            state[LATE] += 1
            count += 1
            continue
        else:
            state[ROBBED] += names[region, _TAKEN] > 0
            if by_name or not depth:
                state[STRAYS] += 1
                continue
            count = _enter(stack[entered:depth], out, count)
            entered = depth
            region = _region(stack[depth - 1, 1])
            names[region, _TAKEN] += 1
            state[RENAMED] += 1
        out[0, count], out[1, count] = time, tag & (~CODE_MASK | KIND_MASK)
        names[region, _OPEN] -= 1
        count, depth, entered = count + 1, depth - 1, entered - 1
    state[DEPTH], state[ENTERED] = depth, entered
    return count


def paired(batches: Iterable[Ints], end: int, by_name: bool, state: Ints) -> Iterator[Ints]:
    """Times and tags. An end closes the innermost slice of its name, and leaves those inside it unfinished.

    If the end of one of those comes after all, it is LATE: a leave that has its region, for `as_slices`.
    Any other end closes the innermost slice, or with `by_name` is left out.
    """
    stack, names = np.empty((0, 2), np.int64), np.zeros((1, 3), np.int64)
    for edges in batches:
        deepest, regions = (
            state[DEPTH] + len(edges),
            int((edges[:, 2] & CODE_MASK).max(initial=0)) >> KIND_BITS,
        )
        stack, out = _grown(stack, deepest), np.empty((2, 2 * deepest), np.int64)
        if regions >= len(names):
            known, names = names, np.zeros((2 * regions, 3), np.int64)
            names[: len(known)] = known
        if count := _pair(edges, stack, names, state, by_name, out):
            yield out[:, :count]
    if depth := state[DEPTH]:
        state[ENDLESS] += depth
        yield np.hstack([stack[state[ENTERED] : depth].T, np.tile([[end], [UNFINISHED]], depth)])


@kernel
def _close(times: Ints, tags: Ints, stack: Ints, depth: int, slices: Ints) -> tuple[int, int]:
    count = 0
    for event in range(times.size):
        if not tags[event] & LEAVE:
            stack[depth, 0], stack[depth, 1] = times[event], tags[event]
            depth += 1
            continue
        depth -= 1
        slices[count, 1], slices[count, 2] = stack[depth, 0], -times[event]
        slices[count, 3] = stack[depth, 1] | (tags[event] & KIND_MASK == UNFINISHED)
        slices[count, 4] = tags[event]
        count += 1
    return depth, count


def _with_late_ends(unfinished: Ints, ends: list[list[int]]) -> Ints:
    """An end is its time, its tag, and how many slices were cut before it. It takes its region's last."""
    cut: dict[int, list[int]] = defaultdict(list)
    seen = 0
    for time, tag, before in ends:
        for row in range(seen, before):
            cut[int(unfinished[row, 3] & CODE_MASK) >> KIND_BITS].append(row)
        seen = before
        late = cut[(tag & CODE_MASK) >> KIND_BITS].pop()
        unfinished[late, 2], unfinished[late, 4] = -time, tag
        unfinished[late, 3] &= ~LEAVE
    return unfinished


def as_slices(thread: int, batches: Iterable[Ints]) -> Iterator[Ints]:
    """From what `paired` gives. A further column has the tag of each slice's end."""
    stack, depth, cuts = np.empty((0, 2), np.int64), 0, 0
    unfinished, late_ends = [np.empty((0, 5), np.int64)], []
    for events in batches:
        codes = events[1] & CODE_MASK
        late = (codes & LEAVE != 0) & (codes > KIND_MASK)
        before = cuts + np.cumsum(codes == UNFINISHED)
        late_ends += np.vstack([events[:, late], before[late]]).T.tolist()
        cuts = before[-1]
        times, tags = np.ascontiguousarray(events[:, ~late])
        stack, slices = _grown(stack, depth + times.size), np.full((times.size, 5), thread)
        depth, count = _close(times, tags, stack, depth, slices)
        endless = slices[:count, 3] & LEAVE != 0
        unfinished.append(slices[:count][endless])
        yield slices[:count][~endless]
    yield _with_late_ends(np.concatenate(unfinished), late_ends)


@kernel
def _nest(slices: Ints, last: int, stack: Ints, state: Ints, out: Ints, moved: Ints) -> int:
    """`stack` has the end and the tag of each open slice. Returns how many events were made.

    A slice that outlasts the one around it is `moved`, and takes along all that follow within it.
    """
    depth, moving, moved_end, count = state[DEPTH], state[MOVING] > 0, state[MOVED_END], 0
    for row in range(len(slices)):
        start, end, tag = slices[row, 1], min(-slices[row, 2], last), slices[row, 3]
        if moving and start < moved_end and (end <= moved_end or tag & LEAVE):
            moved[row] = WITHIN
            continue
        while depth and stack[depth - 1, 0] <= start:
            depth -= 1
            kind = UNFINISHED if stack[depth, 1] & LEAVE else LEAVE
            out[0, count], out[1, count] = stack[depth, 0], stack[depth, 1] & ~CODE_MASK | kind
            count += 1
        moving = depth > 0 and end > stack[depth - 1, 0] and not tag & LEAVE
        if moving:
            moved[row], moved_end = OUTLASTING, end
            state[MOVED] += 1
        elif start < FOREVER:
            stack[depth, 0], stack[depth, 1] = min(end, stack[depth - 1, 0]) if depth else end, tag
            out[0, count], out[1, count] = start, tag & ~LEAVE
            state[ENDLESS] += tag & LEAVE
            count, depth = count + 1, depth + 1
    state[DEPTH], state[MOVING], state[MOVED_END] = depth, moving, moved_end
    return count


def nested(
    batches: Iterable[Ints], end: int, state: Ints, move: Callable[[Ints, Flags], None]
) -> Iterator[Ints]:
    """Times and tags. A slice with no end lasts as long as the one around it, or else until `end`.

    `move` gets the slices that do not nest here, and which of them begin a family.
    """
    stack, after_all = np.empty((0, 2), np.int64), np.array([[0, FOREVER, -FOREVER, 0]])
    for batch in chain(batches, [after_all]):
        for slices in np.split(batch, range(_BATCH, len(batch), _BATCH)):
            deepest, moved = state[DEPTH] + len(slices), np.zeros(len(slices), np.int64)
            stack, out = _grown(stack, deepest), np.empty((2, 2 * deepest), np.int64)
            count = _nest(slices, end, stack, state, out, moved)
            if (rows := np.flatnonzero(moved)).size:
                move(slices[rows], moved[rows] == OUTLASTING)
            if count:
                yield out[:, :count]
