"""The values that wrappers put among a thread's events, as recorder/native/probe/wrapping.h says."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from timeloom.formats.base.arrays import Flags, Ints
from timeloom.formats.base.c_enums import enums
from timeloom.formats.build.builder import Builder
from timeloom.formats.model import UNKNOWN, Location
from timeloom.formats.perf.processes import ProcessTable
from timeloom.formats.spool.blocks import BadBlock
from timeloom.formats.symbols.module import Frames

_C, _WRAPPING = enums("arena.h"), enums("probe/wrapping.h")
# By their first kind of note, the modules of formats/spool/libraries. Each has a class Reader.
_LIBRARIES = {first: first.name.lower() for first in _WRAPPING.enum("first_note", "NOTES_OF_")}


@dataclass(frozen=True)
class Context:
    """Where a reader's findings go, and what the probe's numbers mean."""

    builder: Builder
    processes: ProcessTable
    times: Callable[[Ints], Ints]  # From the probe's ticks.
    regions: Callable[[Ints], Ints]  # From its codes. A code of 0 gives NONE.
    frames: Callable[[int, int], Frames] = lambda _, address: ((UNKNOWN,), Location(address))  # By module id.
    stopped: Callable[[], bool] = lambda: False  # Whether logging has stopped at the size limit.


class Reader(Protocol):
    def add(self, thread: int, kinds: Ints, times: Ints, values: Ints) -> None:
        """A thread's next notes, in order. `values` has eight rows, with 0 for those that a note lacks."""

    def settle(self, time: int) -> None:
        """All notes before this time have been added, whatever their thread."""

    def finish(self) -> None: ...


class Notes:
    """Hands each note to its library's reader, which is loaded when it is first needed."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._readers: dict[int, Reader] = {}

    def _reader(self, library: int) -> Reader:
        if library not in _LIBRARIES:
            raise BadBlock
        if library not in self._readers:
            module = importlib.import_module(f"timeloom.formats.spool.libraries.{_LIBRARIES[library]}")
            self._readers[library] = module.Reader(self._context)
        return self._readers[library]

    def take_from(self, thread: int, times: Ints, words: Ints) -> tuple[Flags, int]:
        """Returns which words belong to no note, and where a note that is not yet whole begins."""
        heads = np.flatnonzero(words >= _C.NOTE_FLAG)
        sizes = words[heads] >> _C.NOTE_KIND_BITS + 2 * np.arange(_WRAPPING.MOST_NOTE_VALUES)[:, None] & 3
        ends = heads + (sizes.sum(axis=0) + 2 & -2)
        if (ends[:-1] > heads[1:]).any():
            raise BadBlock
        whole = words.size
        if heads.size and ends[-1] > whole:
            whole, heads, sizes, ends = int(heads[-1]), heads[:-1], sizes[:, :-1], ends[:-1]
        steps = np.bincount(heads, minlength=whole + 1) - np.bincount(ends, minlength=whole + 1)
        firsts = heads + 1 + np.cumsum(sizes, axis=0) - sizes
        values = np.zeros((_WRAPPING.MOST_NOTE_VALUES, heads.size), np.int64)
        for piece in range(_C.NOTE_PIECES):
            present = sizes > piece
            values[present] |= words[firsts[present] + piece] << piece * _C.NOTE_PIECE_BITS
        kinds = words[heads] % _WRAPPING.NOTES_EACH
        libraries = words[heads] % (1 << _C.NOTE_KIND_BITS) - kinds
        for library in np.unique(libraries).tolist():
            own = libraries == library
            self._reader(library).add(thread, kinds[own], times[heads[own]], values[:, own])
        return np.cumsum(steps[:whole]) == 0, whole

    def settle(self, time: int) -> None:
        for reader in self._readers.values():
            reader.settle(time)

    def finish(self) -> None:
        for reader in self._readers.values():
            reader.finish()
