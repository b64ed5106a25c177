"""The values that wrappers put among a thread's events, as recorder/native/probe/wrapping.h says."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from timeloom.formats.base.arrays import Flags, Ints
from timeloom.formats.base.c_enums import enums
from timeloom.formats.build.builder import Builder
from timeloom.formats.model import NONE, UNKNOWN, Location, Notice
from timeloom.formats.perf.processes import ProcessTable
from timeloom.formats.spool import arguments
from timeloom.formats.spool.blocks import BadBlock
from timeloom.formats.spool.kernels import read_notes
from timeloom.formats.symbols.module import Frames

_C, _WRAPPING = enums("arena.h"), enums("probe/wrapping.h")
# By their first kind of note, the modules of formats/spool/libraries. Each has a class Reader,
# except that arguments go with the events, marks and tasks that they belong to.
_LIBRARIES = {first: first.name.lower() for first in _WRAPPING.enum("first_note", "NOTES_OF_")}
_NEED_THE_PAST = {
    first: Notice(
        f"last-without-{name.lower()}",
        f"The start of the run was dropped, so {name}'s calls are here, but not {lacking}.",
        missing=True,
    )
    for first, name, lacking in (
        (_WRAPPING.NOTES_OF_MPI, "MPI", "its messages and who waited for whom"),
        (_WRAPPING.NOTES_OF_OPENMP, "OpenMP", "who waited for whom, nor the callers of its workers' samples"),
    )
}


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


class Taken(NamedTuple):
    plain: Flags  # Which words belong to no note.
    end: int  # Where a note or an argument begins that is not yet whole.
    # The notes of calls' and marks' arguments. A place is that of the last note of its argument.
    kinds: Ints
    values: Ints
    places: Ints


class Notes:
    """Hands each note to its library's reader, which is loaded when it is first needed."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._readers: dict[int, Reader] = {}
        self.lacks_past = False  # Whether a flight recorder has dropped the first notes.

    def _reader(self, library: int) -> Reader:
        if library not in _LIBRARIES:
            raise BadBlock
        if library not in self._readers:
            module = importlib.import_module(f"timeloom.formats.spool.libraries.{_LIBRARIES[library]}")
            self._readers[library] = module.Reader(self._context)
        return self._readers[library]

    def take_from(self, thread: int, times: Ints, words: Ints) -> Taken:
        heads = np.flatnonzero(words >= _C.NOTE_FLAG)
        values = np.empty((_WRAPPING.MOST_NOTE_VALUES, heads.size), np.int64)
        plain = np.ones(words.size, np.bool_)
        count, end = read_notes(np.ascontiguousarray(words), heads, values, plain)
        if count < 0:
            raise BadBlock
        whole = int(heads[count]) if count < heads.size else words.size
        heads, values = heads[:count], values[:, :count]
        kinds = words[heads] % _WRAPPING.NOTES_EACH
        libraries = words[heads] % (1 << _C.NOTE_KIND_BITS) - kinds
        if (kinds[libraries == _WRAPPING.NOTES_OF_TASKS] >= arguments.TASK_ARGUMENT).any():
            raise BadBlock
        mine = places = np.flatnonzero(libraries == _WRAPPING.NOTES_OF_ARGUMENTS)
        if mine.size:
            starts = kinds[mine], values[:2, mine]
            lasts, short = arguments.last_notes(*starts), arguments.unfinished(*starts)
            if short and mine[-short] == heads.size - short and end == whole:
                whole = int(heads[-short])
            libraries[mine] = NONE
            mine, places = mine[lasts != NONE], heads[mine[lasts[lasts != NONE]]]
            of_tasks = kinds[mine] >= arguments.TASK_ARGUMENT
            libraries[mine[of_tasks]] = _WRAPPING.NOTES_OF_TASKS
            mine, places = mine[~of_tasks], places[~of_tasks]
        for library in np.unique(libraries[libraries != NONE]).tolist():
            own = libraries == library
            if self.lacks_past and library in _NEED_THE_PAST:
                self._context.builder.note(_NEED_THE_PAST[library])
                continue
            self._reader(library).add(thread, kinds[own], times[heads[own]], values[:, own])
        return Taken(plain[:whole], whole, kinds[mine], values[:, mine], places)

    def settle(self, time: int) -> None:
        for reader in self._readers.values():
            reader.settle(time)

    def finish(self) -> None:
        for reader in self._readers.values():
            reader.finish()
