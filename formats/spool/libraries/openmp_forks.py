"""Where OpenMP's teams were forked, and by whom. See native/wrappers/openmp/forks.c."""

import numpy as np

from timeloom.formats.base.arrays import Ints
from timeloom.formats.base.c_enums import enums
from timeloom.formats.model import NONE, TRUNCATED_INDEX
from timeloom.formats.spool.blocks import BadBlock
from timeloom.formats.spool.notes import Context

Note = enums("wrappers/openmp/openmp.h", NOTES_OF_OPENMP=0).enum("note", "NOTE_")


class Forks:
    def __init__(self, context: Context) -> None:
        self._context, self._builder = context, context.builder
        self._frames: dict[tuple[int, int], list[int]] = {}  # Regions, by thread and the probe's number.
        self._stacks: dict[tuple[int, int], int] = {}  # Likewise, the builder's.

    def add(self, thread: int, kinds: Ints, times: Ints, values: Ints) -> None:
        context, first = self._context, 0
        for row in np.flatnonzero(kinds != Note.FORKED).tolist():
            self._forked(thread, times[first:row], values[:, first:row])
            first, time, (number, second, third) = row + 1, int(times[row]), values[:3, row].tolist()
            if kinds[row] == Note.JOINED:
                if not 0 < number < 1 << 31:
                    raise BadBlock
                if (forker := context.processes.known_to(thread, number, time, True)) != NONE:
                    self._builder.join_team(thread, time, forker, second)
                continue
            self._stacks.pop((thread, number), None)
            if kinds[row] == Note.NEW_STACK:
                self._frames[thread, number] = [TRUNCATED_INDEX] * bool(second)
            elif (thread, number) in self._frames:
                self._frames[thread, number] += map(self._builder.region, context.frames(second, third)[0])
        self._forked(thread, times[first:], values[:, first:])

    def _stack(self, key: tuple[int, int]) -> int:
        if key not in self._stacks:
            frames = self._frames.get(key, [])
            self._stacks[key] = int(self._builder.stacks(frames, [0, len(frames)])[0])
        return self._stacks[key]

    def _forked(self, thread: int, times: Ints, values: Ints) -> None:
        if times.size:
            numbers, places = np.unique(values[0], return_inverse=True)
            stacks = np.array([self._stack((thread, number)) for number in numbers.tolist()])[places]
            self._builder.add_forks(thread, times, stacks, values[1])
