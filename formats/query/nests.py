"""All the calls that a block touches, and which of them made which."""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from timeloom.formats.base.arrays import Ints
from timeloom.formats.base.jit import kernel
from timeloom.formats.model import NONE
from timeloom.formats.query.occurrences import (
    CALLED,
    CUT_SHORT,
    DEPTH,
    END,
    ENTERED,
    MATCH_COLUMNS,
    START,
    STEP,
    entered_calls,
)
from timeloom.formats.query.trace import Trace
from timeloom.formats.query.trees import Tree, graft


@kernel
def _find_parents(depths: Ints, latest: Ints, parents: Ints) -> None:
    for call in range(depths.size):
        parents[call] = latest[depths[call] - 1] if depths[call] else NONE
        latest[depths[call]] = call


@kernel
def _climb(times: Ints, rows: Ints, ends: Ints, parents: Ints) -> None:
    """From the last call to begin by each time, up to the first that has not ended by then."""
    for at in range(times.size):
        while rows[at] != NONE and ends[rows[at]] <= times[at]:
            rows[at] = parents[rows[at]]


class PathIndex:
    """Numbers call paths as they are met. Unlike a trace's own paths, these have no limit."""

    def __init__(self) -> None:
        self._numbers: dict[tuple[int, int], int] = {}
        self._edges: list[tuple[int, int]] = []

    def child(self, parent: int, region: int) -> int:
        if (parent, region) not in self._numbers:
            self._numbers[parent, region] = len(self._edges)
            self._edges.append((parent, region))
        return self._numbers[parent, region]

    def regions_of(self, path: int) -> tuple[int, ...]:
        """Root first."""
        regions = []
        while path != NONE:
            path, region = self._edges[path]
            regions.append(region)
        return tuple(reversed(regions))

    def joined(self, above: int, below: int) -> int:
        for region in self.regions_of(below):
            above = self.child(above, region)
        return above


class Nest:
    """`calls` is a list of matches in the order of their enters. The first `opened` began in earlier blocks.

    `parents` has the place of each one's caller, or NONE.
    """

    def __init__(self, trace: Trace, block: int) -> None:
        self._regions, index = len(trace.regions), trace.index
        chosen = index.open_frames(block)
        frames, returns = index.frames[0].where(chosen), index.frames[1].where(chosen)
        earlier = np.full((MATCH_COLUMNS, chosen.size), NONE)
        earlier[[START, END, CALLED, CUT_SHORT]] = (
            frames.start,
            returns.end,
            frames.region,
            returns.unfinished,
        )
        earlier[DEPTH], earlier[STEP] = np.arange(chosen.size), returns.step * trace.knows_steps
        self.opened = chosen.size
        self.calls = np.hstack([earlier, entered_calls(trace, block, np.ones(self._regions, np.bool_))])
        self.parents = np.empty(self.calls.shape[1], np.int64)
        _find_parents(np.ascontiguousarray(self.calls[DEPTH]), np.empty_like(self.parents), self.parents)

    def places(self, matches: Ints) -> Ints:
        """Of matches that begin in this block."""
        places: Ints = np.searchsorted(self.calls[ENTERED], matches[ENTERED])
        return places

    def around(self, times: Ints, side: Literal["left", "right"] = "left") -> Ints:
        """For each time, the place of the innermost call that began before it and ends after it, or NONE.

        With the `side` right, it may also begin at that time.
        """
        places: Ints = np.searchsorted(self.calls[START], times, side) - 1
        _climb(np.ascontiguousarray(times), places, self.calls[END], self.parents)
        return places

    def paths(self, places: Ints, known: PathIndex) -> Ints:
        """The path of the call at each place, and NONE for NONE."""
        depths = self.calls[DEPTH]
        tree, nodes = Tree(self.parents, self.calls[CALLED], depths, depths).part(places)
        if not len(tree):
            return nodes
        tree, merged = tree.regrouped(tree.region)
        found: Ints = graft(tree.edges(), np.arange(self._regions), known.child)[
            np.append(merged, NONE)[nodes]
        ]
        return found


def grouped(keys: Ints) -> Iterator[tuple[int, Ints]]:
    """Each key, in order, and the places at which it occurs."""
    order = np.argsort(keys, kind="stable")
    found, firsts = np.unique(keys[order], return_index=True)
    return zip(found.tolist(), np.split(order, firsts[1:]), strict=False)


def paths_at(trace: Trace, track: int, times: Ints, known: PathIndex) -> Ints:
    """For each time, the path of the innermost call that began before it and ends after it, or NONE."""
    paths = np.full(times.size, NONE)
    for blocks in trace.index.tiers(track)[:1]:
        for place, chosen in grouped(np.searchsorted(trace.index.start[blocks], times) - 1):
            if place != NONE:
                nest = Nest(trace, int(blocks[place]))
                paths[chosen] = nest.paths(nest.around(times[chosen]), known)
    return paths


def blocks_touching(trace: Trace, track: int, starts: Ints, ends: Ints) -> Iterator[tuple[int, Ints]]:
    """In order, each block that touches one of the windows, and the places of those that do."""
    if not starts.size:
        return
    index, order = trace.index, np.argsort(starts, kind="stable")
    reach, sorted_starts = np.maximum.accumulate(ends[order]), starts[order]
    for block in index.blocks(track, (int(sorted_starts[0]), int(reach[-1]) + 1)):
        first, last = index.start[block], index.end[block]
        near = order[np.searchsorted(reach, first) : np.searchsorted(sorted_starts, last, "right")]
        if (near := near[ends[near] >= first]).size:
            yield block, near
