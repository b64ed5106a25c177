"""Marks, counters' values and notes, which travel among a thread's events as recorder/native/arena.h says."""

import numpy as np

from timeloom.formats.base.arrays import Flags, Ints, no_rows
from timeloom.formats.base.c_enums import enums
from timeloom.formats.build.builder import Builder
from timeloom.formats.model import KIND_BITS, Counter
from timeloom.formats.perf.processes import ProcessTable
from timeloom.formats.spool.arguments import OF_MARK, Arguments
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
        self._arguments = Arguments(builder)

    @property
    def await_leaves(self) -> bool:
        """Whether events must pass through here even if they have no instants."""
        return self._arguments.await_leaves

    def take_from(self, times: Ints, codes: Ints, depth: int) -> tuple[Ints, Ints, Ints | None]:
        """Feed the instants among these events to the builder. Returns the rest, with their arguments."""
        chosen = codes & INSTANT == INSTANT
        carried = self._begun.shape[1]
        words = np.concatenate([self._begun, [times[chosen], codes[chosen] >> KIND_BITS]], axis=1)
        plain, end, kinds, values, places = self._notes.take_from(self._thread, words[0], words[1])
        instants = words[:, :end][:, plain]
        whole = instants.shape[1] // _C.INSTANT_WORDS * _C.INSTANT_WORDS
        self._begun = np.hstack([instants[:, whole:], words[:, end:]])
        if (marked := kinds >= OF_MARK).any() or whole:
            rows = instants[1, :whole].reshape(-1, _C.INSTANT_WORDS).T
            marks, starts = rows[-1] & 1 == 0, np.flatnonzero(plain)[: whole : _C.INSTANT_WORDS]
            strings = self._arguments.of_marks(
                rows[0, marks],
                kinds[marked],
                values[:, marked],
                np.searchsorted(starts[marks], places[marked]),
            )
            self._feed(instants[0, : whole : _C.INSTANT_WORDS], marks, strings, *rows)
        times, codes, strings = times[~chosen], codes[~chosen], None
        if not marked.all() or self.await_leaves:
            before = np.append(np.zeros(carried, np.int64), np.cumsum(~chosen)[chosen])[places[~marked]]
            strings = self._arguments.of_events(codes, depth, kinds[~marked], values[:, ~marked], before)
        return times, codes, strings

    def _feed(
        self,
        times: Ints,
        marks: Flags,
        strings: Ints | None,
        definitions: Ints,
        low: Ints,
        middle: Ints,
        high: Ints,
    ) -> None:
        if not self._names.keys() >= set(definitions.tolist()):
            raise BadBlock
        builder, regions = self._builder, [self._names[n][0] for n in definitions[marks].tolist()]
        builder.add_marks(self._thread, times[marks], regions, strings)
        values = (low | middle << _C.PIECE_BITS | high >> 1 << 2 * _C.PIECE_BITS).view(np.float64)
        for number in set(definitions[~marks].tolist()):
            own = ~marks & (definitions == number)
            counter = builder.counter(Counter(self._names[number][1]))
            builder.add_readings(self._processes.main_thread(self._thread), counter, times[own], values[own])
