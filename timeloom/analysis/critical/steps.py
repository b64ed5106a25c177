"""From the path's runs, each of which has one name, to steps that are few enough to read."""

import numpy as np

from timeloom.formats.base.arrays import Ints
from timeloom.formats.base.jit import kernel
from timeloom.formats.model import NONE

_STEPS = 1000  # A run that has this part of the path is a step of its own.


@kernel
def _gather(runs: Ints, grain: int, state: Ints, shares: Ints, steps: Ints) -> None:
    """Brief runs that follow each other are one step, with the name that had most of it.

    A run is taken only when the next is known not to continue it. `shares` has each name's step and its time
    there. Runs and steps are rows of first key, last key and name.
    """
    count, start, end, name, mixing = state[0], state[1], state[2], state[3], state[4]
    for row in range(len(runs)):
        if runs[row, 0] == end and runs[row, 2] == name:
            end = runs[row, 1]
            continue
        if name != NONE:
            brief = end - start < grain
            if not (brief and mixing and steps[count - 1, 1] == start):
                steps[count, 0], steps[count, 2], count = start, name, count + 1
            steps[count - 1, 1], mixing = end, brief
            shares[name, 1] = shares[name, 1] * (shares[name, 0] == count) + end - start
            shares[name, 0] = count
            if shares[name, 1] > shares[steps[count - 1, 2], 1]:
                steps[count - 1, 2] = name
        start, end, name = runs[row, 0], runs[row, 1], runs[row, 2]
    state[0], state[1], state[2], state[3], state[4] = count, start, end, name, mixing


class StepList:
    """The path is `length` long, and comes to a thread so many times as `visits`."""

    def __init__(self, length: int, visits: int, names: int) -> None:
        self._grain, self._state = length // _STEPS + 1, np.array([0, NONE, NONE, NONE, 0])
        self._shares = np.zeros((names, 2), np.int64)
        self._steps = np.empty((visits + 2 * _STEPS, 3), np.int64)

    def add(self, runs: Ints) -> None:
        _gather(runs, self._grain, self._state, self._shares, self._steps)

    def finish(self) -> Ints:
        """Rows of first key, last key and name. Neighbours of one name are one step."""
        self.add(np.full((1, 3), NONE))
        firsts, lasts, names = self._steps[: self._state[0]].T
        begins = np.append(True, (firsts[1:] != lasts[:-1]) | (names[1:] != names[:-1]))[: names.size]
        return np.array([firsts[begins], lasts[np.roll(begins, -1)], names[begins]])
