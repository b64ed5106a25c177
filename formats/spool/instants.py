"""Marks, counters' values and notes, which travel among a thread's events as recorder/native/arena.h says."""

import numpy as np

from timeloom.formats.base.arrays import Ints, no_rows
from timeloom.formats.base.c_enums import enums
from timeloom.formats.build.builder import Builder
from timeloom.formats.model import KIND_BITS, Counter
from timeloom.formats.perf.processes import ProcessTable
from timeloom.formats.spool.blocks import BadBlock
from timeloom.formats.spool.kernels import INSTANT
from timeloom.formats.spool.notes import Notes

_C = enums("arena.h")


class Instants:
    """Those of one thread. `names` gives the region and name of each manual definition."""

    def __init__(
        self,
        builder: Builder,
        processes: ProcessTable,
        thread: int,
        names: dict[int, tuple[int, str]],
        notes: Notes,
    ) -> None:
        self._builder, self._thread, self._names, self._notes = builder, thread, names, notes
        self._processes = processes
        self._begun = no_rows(2)  # The first words of an instant that the next block completes.

    def take_from(self, times: Ints, codes: Ints) -> tuple[Ints, Ints]:
        """Feed the instants among these events to the builder, and return the enters and leaves."""
        chosen = codes & INSTANT == INSTANT
        if not chosen.any():
            return times, codes
        words = np.concatenate([self._begun, [times[chosen], codes[chosen] >> KIND_BITS]], axis=1)
        plain, end = self._notes.take_from(self._thread, words[0], words[1])
        instants = words[:, :end][:, plain]
        whole = instants.shape[1] // _C.INSTANT_WORDS * _C.INSTANT_WORDS
        self._begun = np.hstack([instants[:, whole:], words[:, end:]])
        if whole:
            self._feed(
                instants[0, : whole : _C.INSTANT_WORDS], *instants[1, :whole].reshape(-1, _C.INSTANT_WORDS).T
            )
        return times[~chosen], codes[~chosen]

    def _feed(self, times: Ints, definitions: Ints, low: Ints, middle: Ints, high: Ints) -> None:
        if not self._names.keys() >= set(definitions.tolist()):
            raise BadBlock
        builder, marks = self._builder, high & 1 == 0
        builder.add_marks(
            self._thread, times[marks], [self._names[n][0] for n in definitions[marks].tolist()]
        )
        values = (low | middle << _C.PIECE_BITS | high >> 1 << 2 * _C.PIECE_BITS).view(np.float64)
        for number in set(definitions[~marks].tolist()):
            own = ~marks & (definitions == number)
            counter = builder.counter(Counter(self._names[number][1]))
            builder.add_readings(self._processes.main_thread(self._thread), counter, times[own], values[own])
