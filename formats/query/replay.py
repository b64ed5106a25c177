"""Interning call paths, and replaying events into totals. Building and querying share these kernels.

The last row of every array that a path or region indexes is spare: NONE (-1) selects it, so that time
outside all calls needs no branch.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from timeloom.formats.base.arrays import FOREVER, Ints
from timeloom.formats.base.jit import kernel
from timeloom.formats.model import ENTER, KIND_BITS, KIND_MASK, LEAVE, MORE_PATHS_INDEX, NONE, UNFINISHED
from timeloom.formats.query.trees import Tree, repeats
from timeloom.formats.store.schema import DRAWN_DEPTH, DrawnCalls, PathSums, RegionSums, Returns

Small = NDArray[np.int32]

# Recursion is what makes paths explode, so it runs out first and leaves some for the rest of the program.
RECURSIVE_PATHS = 200_000
ALL_PATHS = 1_000_000
PATH_DEPTH = 1024

_NO_MOMENTS = np.empty(0, np.int64)

_PARENT, _REGION, _DEPTH, _RECENT = range(4)  # Of a tree's node. The child seen last saves most hashing.
_CALLS, _EXCLUSIVE, _SEEN, _INCLUSIVE, _CALLEES, _LONGEST, _OPEN, _SINCE = range(8)  # Of the sums.
REGION, PATH, START, FRAME = range(4)  # Of an open call.


@kernel
def _slot(nodes: Small, slots: Small, parent: int, region: int) -> int:
    """Where this child is in the hash table, or belongs."""
    mask = slots.size - 1
    slot = (((parent * 0x1F3D5B79 + region) * 0x2545F4914F6CDD1D) >> 29) & mask
    while slots[slot] != NONE:
        if nodes[slots[slot], _PARENT] == parent and nodes[slots[slot], _REGION] == region:
            break
        slot = (slot + 1) & mask
    return int(slot)


@kernel
def _child(nodes: Small, slots: Small, size: Ints, parent: int, region: int, limit: int) -> int:
    """The child's index. A new child is added while the tree has fewer than `limit` nodes."""
    slot = _slot(nodes, slots, parent, region)
    if slots[slot] == NONE and size[0] < limit:
        node = size[0]
        size[0] += 1
        nodes[node, _PARENT] = parent
        nodes[node, _REGION] = region
        nodes[node, _DEPTH] = nodes[parent, _DEPTH] + 1
        slots[slot] = node
    return np.int64(slots[slot])  # type: ignore[return-value]


@kernel
def _rehash(nodes: Small, slots: Small, count: int) -> None:
    for node in range(count):
        slots[_slot(nodes, slots, np.int64(nodes[node, _PARENT]), np.int64(nodes[node, _REGION]))] = node  # type: ignore[arg-type]


@kernel
def _intern(nodes: Small, slots: Small, size: Ints, regions: Ints, offsets: Ints, found: Ints) -> None:
    for stack in range(found.size):
        found[stack] = NONE
        for frame in range(offsets[stack], offsets[stack + 1]):
            found[stack] = _child(nodes, slots, size, found[stack], regions[frame], nodes.shape[0])


@kernel
def _is_on_path(nodes: Small, path: int, region: int) -> bool:
    while path != NONE and nodes[path, _REGION] != region:
        path = nodes[path, _PARENT]
    return path != NONE


class PathTable:
    """A tree that grows: each distinct path gets one index."""

    def __init__(self, stored: Tree | None = None) -> None:
        self.size = np.array([len(stored) if stored else 0])
        self.nodes: Small = np.empty((len(self), 4), np.int32)
        if stored:
            self.nodes[:] = np.array([stored.parent, stored.region, stored.depth, np.full(len(self), NONE)]).T
        self.reserve(1)

    def __len__(self) -> int:
        return int(self.size[0])

    def reserve(self, more: int) -> None:
        if len(self) + more >= len(self.nodes):
            capacity = 1 << (len(self) + more).bit_length()
            nodes = np.full((capacity, 4), NONE, np.int32)
            nodes[: len(self)] = self.nodes[: len(self)]
            self.nodes = nodes
            self.slots: Small = np.full(2 * capacity, NONE, np.int32)
            if len(self):
                _rehash(self.nodes, self.slots, len(self))

    def intern(self, regions: Ints, offsets: Ints) -> Ints:
        """The index of each path `regions[offsets[i]:offsets[i + 1]]`; NONE for an empty one."""
        found = np.empty(offsets.size - 1, np.int64)
        step = 256  # Most frames are known, so space for all of them at once would be wasted.
        for first in range(0, found.size, step):
            bounds = offsets[first : first + step + 1]
            self.reserve(int(bounds[-1] - bounds[0]))
            _intern(self.nodes, self.slots, self.size, regions, bounds, found[first : first + step])
        return found

    def capped_child(self, parent: int, region: int) -> int:
        self.reserve(2)
        recursive = _is_on_path(self.nodes, parent, region)
        return _capped_child(self.nodes, self.slots, self.size, parent, region, recursive, True)

    def columns(self) -> tuple[Small, Small, Small]:
        """Views of parent, region and depth."""
        return self.nodes[:, _PARENT], self.nodes[:, _REGION], self.nodes[:, _DEPTH]

    @property
    def regions(self) -> Small:
        return self.nodes[:, _REGION]

    def part(self, nodes: Ints) -> tuple[Tree, Ints]:
        """As `Tree.part`, with no copy of the whole. Its `recursive` means nothing."""
        parent, region, depth = (column[: len(self)] for column in self.columns())
        return Tree(parent, region, depth, depth).part(nodes)  # type: ignore[arg-type]

    def tree(self) -> Tree:
        parent, region, depth = (column[: len(self)].astype(np.int64) for column in self.columns())
        return Tree(parent, region, depth, repeats(parent, region).astype(np.int64))


@kernel
def _capped_child(
    nodes: Small, slots: Small, size: Ints, parent: int, region: int, recursive: bool, grow: bool
) -> int:
    """The child, or past the limits, the one that stands for all further paths."""
    if nodes[parent, _REGION] == MORE_PATHS_INDEX:
        return parent
    limit = RECURSIVE_PATHS if recursive else ALL_PATHS
    if not grow or nodes[parent, _DEPTH] + 1 >= PATH_DEPTH:
        limit = 0
    child = _child(nodes, slots, size, parent, region, limit)
    if child == NONE:
        child = _child(nodes, slots, size, parent, np.int64(MORE_PATHS_INDEX), len(nodes) if grow else 0)  # type: ignore[arg-type]
    return child


def _collect(sums: Ints, seen: Ints, columns: Ints) -> Ints:
    """The rows that were touched, which are cleared for the next replay."""
    rows = np.empty((1 + columns.size, seen.size), np.int64)
    rows[0] = seen
    rows[1:] = sums.take(seen, axis=0).T[columns]
    sums[seen] = 0
    return rows


@kernel
def _replay(
    times: Ints, codes: Ints, bounds: Ints, stack: Ints, depth: int, shift: int,
    nodes: Small, slots: Small, size: Ints, with_paths: bool, grow: bool,
    regions: Ints, paths: Ints, seen: Ints, calls: Ints, closed: Ints, last_bucket: Ints, asked: Ints,
) -> tuple[int, int, int, int, int, int, int, int]:  # fmt: skip
    begin, finish, low, high = bounds[0], bounds[1], bounds[2], bounds[3]
    seen_regions = seen_paths = drawn = frames_closed = unmatched = unlogged = 0
    deepest = depth
    region = path = last_bucket[0]  # NONE. For a constant, numba would compile the callees once more.
    now = min(max(begin, low), high)
    for level in range(depth):
        region, path = stack[level, REGION], stack[level, PATH] if with_paths else NONE
        if not regions[region, _SEEN]:
            regions[region, _SEEN] = 1
            seen[0, seen_regions] = region
            seen_regions += 1
        regions[region, _OPEN] += 1
        regions[region, _SINCE] = now
    paths[NONE, _SEEN] = 1
    if not paths[path, _SEEN]:
        paths[path, _SEEN] = 1
        seen[1, seen_paths] = path
        seen_paths += 1

    answered, next_asked = 0, asked[0, 0]
    for event in range(times.size):
        time = times[event]
        while next_asked < time:
            asked[1, answered], asked[2, answered] = path, region
            answered += 1
            next_asked = asked[0, answered]
        clipped = min(max(time, low), high)
        regions[region, _EXCLUSIVE] += clipped - now
        paths[path, _EXCLUSIVE] += clipped - now
        now = clipped
        kind = codes[event] & KIND_MASK
        unlogged += kind >> 1
        if not kind & LEAVE:
            counted = (kind == ENTER) & (low <= time) & (time < high)
            regions[region, _CALLEES] += counted
            region = codes[event] >> KIND_BITS
            if with_paths:
                child = np.int64(nodes[path, _RECENT])
                if nodes[child, _REGION] != region:
                    child = _capped_child(nodes, slots, size, path, region, regions[region, _OPEN] > 0, grow)  # type: ignore[assignment]
                    nodes[path, _RECENT] = child
                path = child
            if not regions[region, _OPEN]:
                regions[region, _SINCE] = now
                if not regions[region, _SEEN]:
                    regions[region, _SEEN] = 1
                    seen[0, seen_regions] = region
                    seen_regions += 1
            regions[region, _OPEN] += 1
            regions[region, _CALLS] += counted
            paths[path, _CALLS] += counted
            stack[depth, REGION], stack[depth, PATH] = region, path
            stack[depth, START], stack[depth, FRAME] = time, NONE
            depth += 1
            deepest = max(deepest, depth)
        elif depth:
            depth -= 1
            start = stack[depth, START]
            regions[region, _OPEN] -= 1
            if not regions[region, _OPEN]:
                regions[region, _INCLUSIVE] += now - regions[region, _SINCE]
            regions[region, _LONGEST] = max(regions[region, _LONGEST], time - start)
            if stack[depth, FRAME] != NONE:
                closed[0, frames_closed], closed[1, frames_closed] = stack[depth, FRAME], time
                closed[2, frames_closed] = kind == UNFINISHED
                closed[3, frames_closed] = codes[event] >> KIND_BITS & KIND_MASK
                frames_closed += 1
            if depth < DRAWN_DEPTH and last_bucket[depth] != time >> shift and time >= low and start < high:
                last_bucket[depth] = time >> shift
                calls[0, drawn], calls[1, drawn], calls[2, drawn] = time, time - start, depth
                calls[3, drawn], calls[4, drawn] = region, kind == UNFINISHED
                drawn += 1
            region = stack[depth - 1, REGION] if depth else NONE
            path = stack[depth - 1, PATH] if depth and with_paths else NONE
        else:
            unmatched += 1
        if not paths[path, _SEEN]:
            paths[path, _SEEN] = 1
            seen[1, seen_paths] = path
            seen_paths += 1

    clipped = min(max(finish, low), high)
    regions[region, _EXCLUSIVE] += clipped - now
    paths[path, _EXCLUSIVE] += clipped - now
    for index in range(seen_regions):
        if regions[seen[0, index], _OPEN]:
            regions[seen[0, index], _INCLUSIVE] += clipped - regions[seen[0, index], _SINCE]
    return depth, deepest, seen_regions, seen_paths, drawn, frames_closed, unmatched, unlogged


@dataclass(frozen=True)
class Replayed:
    """What a block of events adds up to."""

    regions: RegionSums
    paths: PathSums
    calls: DrawnCalls
    stack: Ints  # The calls still open, one to a row, root first.
    closed: Returns  # Each call of the first stack that ended.
    deepest: int
    unmatched: int  # Leaves with no call open.
    unlogged: int  # Events of the kinds INHERIT and UNFINISHED.
    found: Ints  # For each moment that was asked about, the innermost call's path and region.


class Replayer:
    """Replays blocks one at a time, reusing its sums. Without a table it sums no paths."""

    _REGION_COLUMNS = np.array([_CALLS, _EXCLUSIVE, _INCLUSIVE, _CALLEES, _LONGEST])
    _PATH_COLUMNS = np.array([_CALLS, _EXCLUSIVE])

    def __init__(self, table: PathTable | None, grow: bool = False) -> None:
        self._with_paths = table is not None
        self._table = PathTable() if table is None else table
        self._grow = grow
        self._regions = self._paths = np.zeros((0, 0), np.int64)

    def replay(
        self,
        times: Ints,
        codes: Ints,
        stack: Ints,
        region_count: int,
        span: tuple[int, int],
        window: tuple[int, int] = (0, FOREVER),
        shift: int = 62,
        moments: Ints = _NO_MOMENTS,
    ) -> Replayed:
        """Sum what lies in `window`, of a block that covers `span` and begins with `stack` open.

        Of the calls that end in one bucket of `1 << shift` ns at one depth, the first is kept for drawing.
        That keeps every call that is longer than a bucket, and lets no stretch of thin calls vanish.
        `moments` are in order, and come before the last event.
        """
        table, depth, most = self._table, len(stack), len(stack) + times.size + 1
        if self._grow:
            table.reserve(times.size)
        if len(self._regions) <= region_count:
            self._regions = np.zeros((2 * region_count + 1, 8), np.int64)
        if len(self._paths) != len(table.nodes):
            self._paths = np.zeros((len(table.nodes), 3), np.int64)
        calls_open = np.empty((most, 4), np.int64)
        calls_open[:depth] = stack
        seen, calls = np.empty((2, most), np.int64), np.empty((5, times.size), np.int64)
        closed, asked = np.empty((4, depth), np.int64), np.full((3, moments.size + 1), NONE)
        asked[0, :-1], asked[0, -1] = moments, FOREVER
        depth, deepest, regions, paths, drawn, frames, unmatched, unlogged = _replay(
            times, codes, np.array([*span, *window]), calls_open, depth, shift,
            table.nodes, table.slots, table.size, self._with_paths, self._grow,
            self._regions, self._paths, seen, calls, closed, np.full(DRAWN_DEPTH, NONE), asked,
        )  # fmt: skip
        return Replayed(
            regions=RegionSums(_collect(self._regions, seen[0, :regions], self._REGION_COLUMNS)),
            paths=PathSums(_collect(self._paths, seen[1, :paths], self._PATH_COLUMNS)),
            calls=DrawnCalls(calls[:, :drawn].copy()),
            stack=calls_open[:depth].copy(),
            closed=Returns(closed[:, :frames].copy()),
            deepest=deepest,
            unmatched=unmatched,
            unlogged=unlogged,
            found=asked[1:, :-1],
        )
