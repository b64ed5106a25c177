"""Turns the places and stacks that recorder/native/wrappers/heap describes into stacks of regions."""

import struct
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from timeloom.formats.base.arrays import Ints
from timeloom.formats.build.builder import Builder
from timeloom.formats.model import (
    MORE_PATHS_INDEX,
    NONE,
    PROBE,
    PROBE_INDEX,
    TRUNCATED_INDEX,
    UNKNOWN_INDEX,
    WRAPPER,
    Region,
    RegionKind,
    Site,
)
from timeloom.formats.perf.python_code import Code, below_python
from timeloom.formats.profiles.folding import has_own_lines
from timeloom.formats.spool.libraries.heap_blocks import HEAP
from timeloom.formats.symbols.module import Frames, user_site

# Code that allocates on its caller's behalf.
_ALLOCATORS = ("operator new(", "operator new[](", "reallocarray", "__libc_reallocarray")


def _allocates(region: Region) -> bool:
    return region.name.startswith(_ALLOCATORS) or region.name in ("operator new", "operator new []")


class PythonPlaces:
    """Those of one process."""

    def __init__(self) -> None:
        self.places: dict[int, tuple[int, int]] = {}  # The code and the instruction.
        self._records: dict[int, bytearray] = {}
        self._codes: dict[int, Code] = {}

    def add_piece(self, code: int, position: int, piece: bytes) -> None:
        if len(record := self._records.setdefault(code, bytearray())) == 8 * position:
            record += piece

    def frames(self, place: int) -> Frames | None:
        """None for any other place, and for code of which a killed process described only a part."""
        if place not in self.places:
            return None
        code, instruction = self.places[place]
        if code not in self._codes:
            try:
                self._codes[code] = Code.parse(bytes(self._records.pop(code, b"")))[1]
            except (ValueError, struct.error):
                return None
        return self._codes[code].frames(instruction)


class Stacks:
    """One tree of regions for the whole run. Stacks that differ only in their call sites share a node."""

    def __init__(self, builder: Builder, frames: Callable[[int, int], Frames]) -> None:
        self._builder, self._frames = builder, frames
        self._nodes: dict[tuple[int, int], int] = {}  # By parent and region.
        self._places: dict[tuple[int, int], tuple[list[int], Frames | None]] = {}
        self._allocators: set[int] = set()

    def _child(self, parent: int, region: int) -> int:
        return self._nodes.setdefault((parent, region), len(self._nodes))

    def _place(self, place: tuple[int, int] | None) -> tuple[list[int], Frames | None]:
        """The indices of its regions, outermost first, and its frames."""
        if place is None:
            return [UNKNOWN_INDEX], None
        if place not in self._places:
            regions, location = self._frames(*place)
            if regions[0] in (WRAPPER, PROBE):
                self._places[place] = [PROBE_INDEX], None
            else:
                indices = list(map(self._builder.region, regions))
                self._allocators.update(i for i, r in zip(indices, regions, strict=True) if _allocates(r))
                self._places[place] = indices, (regions, location)
        return self._places[place]

    def resolve(
        self,
        wanted: list[int],
        stacks: dict[int, tuple[int, int]],
        places: dict[int, tuple[int, int]],
        python: PythonPlaces,
    ) -> Ints:
        """The node and location of each of a process's stacks. A killed one may have described only some."""
        roots = {HEAP.TRUNCATED_ROOT: TRUNCATED_INDEX, HEAP.TABLE_FULL: MORE_PATHS_INDEX}
        # For each stack: the node that its callees hang from, the node and location of its own blocks, and
        # the line at which the user's function is, which below Python may be Python's.
        known: dict[int, tuple[int, int, int, Site | None]] = {
            number: (n := self._child(NONE, region), n, NONE, None) for number, region in roots.items()
        }
        known[HEAP.ROOT] = NONE, self._child(NONE, UNKNOWN_INDEX), NONE, None
        for stack in wanted:
            chain = []
            while stack not in known:
                known[stack] = known[HEAP.TRUNCATED_ROOT]  # Which also ends a loop in damaged notes.
                if stack in stacks:
                    chain.append(stack)
                    stack = stacks[stack][0]
            node, leaf, location, user = known[stack]
            for stack in reversed(chain):
                if frames := python.frames(stacks[stack][1]):
                    regions, self._builder.run.python_stacks = [self._builder.region(frames[0][0])], True
                else:
                    regions, frames = self._place(places.get(stacks[stack][1]))
                here = NONE
                if (
                    frames
                    and user
                    and user.region.kind == RegionKind.PYTHON
                    and not has_own_lines(frames[0][0])
                ):
                    here = self._builder.location(below_python(frames[1], user))
                elif frames:
                    own = user_site(frames)
                    here = self._builder.location(frames[1] if own else replace(frames[1], user=user))
                    user = own or user
                for region in regions:
                    if region == PROBE_INDEX:  # Our frames show only where they themselves allocate.
                        leaf, location = self._child(node, region), NONE
                        continue
                    node = self._child(node, region)
                    if region not in self._allocators:
                        leaf, location = node, here if region == regions[-1] else NONE
                known[stack] = node, leaf, location, user
        return np.array([known[stack][1:3] for stack in wanted], np.int64).reshape(-1, 2).T

    def tree(self) -> Ints:
        """Each node's parent and region."""
        return np.array(list(self._nodes), np.int64).reshape(-1, 2).T


def flattened(tree: Ints, nodes: Ints) -> tuple[Ints, Ints]:
    """Regions, root first, and offsets, as the builder takes stacks."""
    levels = []
    while (nodes != NONE).any():
        levels.append(np.where(nodes == NONE, NONE, tree[1, nodes]))
        nodes = np.where(nodes == NONE, NONE, tree[0, nodes])
    table = np.array(levels[::-1]).T
    return table[table != NONE], np.append(0, np.cumsum((table != NONE).sum(axis=1)))
