"""Turning one thread's sorted slices, or its beginnings and ends, into balanced enters and leaves.

A slice is a row of thread, start, negated end and tag, so that parents sort before their children.
A beginning or an end (an edge) is a row of thread, time and tag. A tag is `order << ORDER_SHIFT | code`: the
order breaks ties, and the code is an event's. In a slice's code, LEAVE is set if it has no end.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from timeloom.formats.base.arrays import FOREVER, Ints
from timeloom.formats.base.jit import kernel
from timeloom.formats.model import INHERIT, KIND_BITS, KIND_MASK, LEAVE, UNFINISHED

ORDER_SHIFT = 28
CODE_MASK = (1 << ORDER_SHIFT) - 1
UNNAMED = 0  # The region of an end that has no name.
MOST_CARRIED = 32  # Slices that go on past the end of one slice around them.

_BATCH = 1 << 17

# The state of both kernels. The rest are counts of repairs.
DEPTH, ENTERED, STRAYS, RENAMED, SWAPPED, ENDLESS, SPLIT, SHORTENED, LATE, ROBBED = range(STATE_SIZE := 10)
# Of each region's slices: how many are open, were ended with their parent, or by an end of another name.
_OPEN, _CUT, _TAKEN = range(3)


def _with_room(stack: Ints, rows: int) -> Ints:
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
            out[0, count], out[1, count] = time, tag & CODE_MASK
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
        out[0, count], out[1, count] = time, tag & KIND_MASK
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
        room, regions = state[DEPTH] + len(edges), int((edges[:, 2] & CODE_MASK).max(initial=0)) >> KIND_BITS
        stack, out = _with_room(stack, room), np.empty((2, 2 * room), np.int64)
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
        slices[count, 3] = stack[depth, 1] | (tags[event] == UNFINISHED)
        count += 1
    return depth, count


def _with_late_ends(unfinished: Ints, ends: list[list[int]]) -> Ints:
    """An end is its time, its code, and how many slices were cut before it. It takes its region's last."""
    cut: dict[int, list[int]] = defaultdict(list)
    seen = 0
    for time, code, before in ends:
        for row in range(seen, before):
            cut[int(unfinished[row, 3] & CODE_MASK) >> KIND_BITS].append(row)
        seen = before
        late = cut[code >> KIND_BITS].pop()
        unfinished[late, 2] = -time
        unfinished[late, 3] &= ~LEAVE
    return unfinished


def as_slices(thread: int, batches: Iterable[Ints]) -> Iterator[Ints]:
    """From what `paired` gives."""
    stack, depth, cuts = np.empty((0, 2), np.int64), 0, 0
    unfinished, late_ends = [np.empty((0, 4), np.int64)], []
    for events in batches:
        late = (events[1] & LEAVE != 0) & (events[1] > KIND_MASK)
        before = cuts + np.cumsum(events[1] == UNFINISHED)
        late_ends += np.vstack([events[:, late], before[late]]).T.tolist()
        cuts = before[-1]
        times, tags = np.ascontiguousarray(events[:, ~late])
        stack, slices = _with_room(stack, depth + times.size), np.full((times.size, 4), thread)
        depth, count = _close(times, tags, stack, depth, slices)
        endless = slices[:count, 3] & LEAVE != 0
        unfinished.append(slices[:count][endless])
        yield slices[:count][~endless]
    yield _with_late_ends(np.concatenate(unfinished), late_ends)


@kernel
def _nest(slices: Ints, last: int, stack: Ints, state: Ints, out: Ints) -> tuple[int, int]:
    """Returns how many slices were taken and how many events made. It stops when `out` may not suffice.

    `stack` has when each open slice must be left, when it ends, its code, and whether it has been split.
    """
    depth, count = state[DEPTH], 0
    for row in range(len(slices)):
        start, end, code = slices[row, 1], min(-slices[row, 2], last), slices[row, 3] & CODE_MASK
        while True:
            if count + depth + MOST_CARRIED >= out.shape[1]:
                state[DEPTH] = depth
                return row, count
            if not depth or stack[depth - 1, 0] > start:
                break
            time, top, carried = stack[depth - 1, 0], depth, 0
            while depth and stack[depth - 1, 0] == time:
                depth -= 1
                out[0, count], out[1, count] = time, UNFINISHED if stack[depth, 2] & LEAVE else LEAVE
                count += 1
            for old in range(depth, top):
                if stack[old, 1] == time or stack[old, 2] & LEAVE:
                    continue
                if carried == MOST_CARRIED:
                    state[SHORTENED] += 1
                    continue
                state[SPLIT] += 1 - stack[old, 3]
                stack[depth, 1], stack[depth, 2], stack[depth, 3] = stack[old, 1], stack[old, 2], 1
                stack[depth, 0] = min(stack[depth, 1], stack[depth - 1, 0]) if depth else stack[depth, 1]
                out[0, count], out[1, count] = time, stack[depth, 2] | INHERIT
                count, depth, carried = count + 1, depth + 1, carried + 1
        if start < FOREVER:
            stack[depth, 0] = min(end, stack[depth - 1, 0]) if depth else end
            stack[depth, 1], stack[depth, 2], stack[depth, 3] = end, code, 0
            out[0, count], out[1, count] = start, code & ~LEAVE
            state[ENDLESS] += code & LEAVE
            count, depth = count + 1, depth + 1
    state[DEPTH] = depth
    return len(slices), count


def nested(batches: Iterable[Ints], end: int, state: Ints) -> Iterator[Ints]:
    """Times and codes. A slice with no end lasts as long as the one around it, or else until `end`."""
    stack = np.empty((0, 4), np.int64)

    def events(slices: Ints) -> Iterator[Ints]:
        nonlocal stack
        while len(slices):
            room = state[DEPTH] + min(len(slices), _BATCH)
            stack, out = _with_room(stack, room), np.empty((2, 2 * (room + MOST_CARRIED)), np.int64)
            taken, count = _nest(slices[:_BATCH], end, stack, state, out)
            slices = slices[taken:]
            if count:
                yield out[:, :count]

    for batch in batches:
        yield from events(batch)
    if state[DEPTH]:
        yield from events(np.array([[0, FOREVER, -FOREVER, 0]]))  # Starts after all have ended.
