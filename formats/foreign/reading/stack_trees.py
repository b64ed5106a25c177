"""Stacks that a file gives as a tree, in which each node has a parent and a frame."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from timeloom.formats.base.arrays import Ints
from timeloom.formats.build.builder import Builder
from timeloom.formats.foreign.reading.limits import DEEPEST, check_depth, check_frames
from timeloom.formats.foreign.reading.source import Source
from timeloom.formats.model import NONE, UNKNOWN_INDEX, Notice

NO_STACK = Notice(
    "unknown_stacks", "Samples whose stack is not in the file count as [unknown]: {count}.", True
)

_BATCH = 2_000_000  # Frames.

# From a frame, and whether it is the innermost: its regions, the outermost first, and its location or NONE.
Describe = Callable[[int, bool], tuple[Sequence[int], int]]


def _depths(parents: Ints) -> Ints:
    """Each node's frames. In a circle, or beyond the limit, a number that is too great."""
    above, depths = np.append(parents, NONE), np.append(np.ones_like(parents), 0)
    for _ in range(DEEPEST.bit_length()):
        if (above == NONE).all():
            break
        depths, above = depths + depths[above], above[above]
    return depths[:-1]


class StackTree:
    """Only the frames that are sampled are described. A parent that is no node stands for none."""

    def __init__(
        self, source: Source, builder: Builder, parents: Ints, frames: Ints, describe: Describe
    ) -> None:
        self._source, self._builder, self._frames, self._describe = source, builder, frames, cache(describe)
        self._parents = np.where((parents >= 0) & (parents < parents.size), parents, NONE)
        self._depths = _depths(self._parents)
        self._known = np.full((2, parents.size + 1), NONE)  # Each node's stack and location.
        self._known[0, NONE] = builder.stacks([UNKNOWN_INDEX], [0, 1])[0]
        self._samples = self._sampled_frames = 0

    def _add(self, nodes: Ints) -> None:
        ends = np.cumsum(self._depths[nodes])
        keys, at, level = np.empty(ends[-1], np.int64), ends - 1, nodes
        while level.size:
            keys[at], level = 2 * self._frames[level], self._parents[level]
            at, level = at[level != NONE] - 1, level[level != NONE]
        keys[ends - 1] += 1
        distinct, places = np.unique(keys, return_inverse=True)
        regions, locations = zip(
            *(self._describe(k >> 1, bool(k & 1)) for k in distinct.tolist()), strict=True
        )
        sizes = np.array(list(map(len, regions)))
        counts, flat = sizes[places], np.array([region for own in regions for region in own], np.int64)
        before = np.append(0, np.cumsum(counts))
        chosen = np.arange(before[-1]) + ((np.cumsum(sizes) - sizes)[places] - before[:-1]).repeat(counts)
        self._known[0, nodes] = self._builder.stacks(flat[chosen], before[np.append(0, ends)])
        self._known[1, nodes] = np.array(locations)[places[ends - 1]]

    def sampled(self, nodes: Ints) -> Ints:
        """The stack and the location of each sample, as the builder takes them."""
        nodes = np.where((nodes >= 0) & (nodes < self._parents.size), nodes, NONE)
        depths = self._depths[nodes[nodes != NONE]]
        self._builder.note(NO_STACK, nodes.size - depths.size)
        self._samples, self._sampled_frames = (
            self._samples + nodes.size,
            self._sampled_frames + int(depths.sum()),
        )
        check_depth(self._source, int(depths.max(initial=0)))
        check_frames(self._source, self._sampled_frames, self._samples)
        new = np.unique(nodes[self._known[0, nodes] == NONE])
        for batch in np.split(new, np.flatnonzero(np.diff(np.cumsum(self._depths[new]) // _BATCH)) + 1):
            if batch.size:
                self._add(batch)
        found: Ints = self._known[:, nodes]
        return found
