"""Hanging the samples of OpenMP's workers from the stack at which their team was forked.

A thread forks one team after another at each level of nesting. A worker serves one such thread and level at a
time, so its sample belongs to the latest fork there.
"""

from bisect import bisect_right

import numpy as np

from timeloom.formats.base.arrays import FOREVER, Ints, joined
from timeloom.formats.build import roles
from timeloom.formats.build.backlog import Backlog
from timeloom.formats.build.regions import RegionTable
from timeloom.formats.model import NONE, PROBE_INDEX, WRAPPER
from timeloom.formats.query.replay import PathTable

_Source = tuple[int, int]  # A thread and a level.


class Teams:
    """Stacks are indices of `unwound`."""

    def __init__(self, regions: RegionTable, unwound: PathTable) -> None:
        self._regions, self._unwound = regions, unwound
        self.forks: dict[int, Backlog] = {}  # By thread, those not yet woven: time, stack and level.
        self.workers: dict[int, list[tuple[int, _Source]]] = {}  # Whom each has served, since when.
        self._woven: dict[_Source, Ints] = {}  # Rows of time and stack.
        self._hung: dict[tuple[int, int, bool], int] = {}

    @property
    def waiting(self) -> int:
        return sum(backlog.size for backlog in self.forks.values())

    def add_woven(self, thread: int, times: Ints, stacks: Ints, levels: Ints) -> None:
        for level in np.unique(levels).tolist():
            earlier = [self._woven[thread, level]] if (thread, level) in self._woven else []
            self._woven[thread, level] = joined([*earlier, np.array([times, stacks])[:, levels == level]], 2)

    def forget_before(self, time: int) -> None:
        """No earlier sample is left to hang."""
        self._woven = {source: rows[:, -1:].copy() for source, rows in self._woven.items()}
        for served in self.workers.values():
            del served[: max(0, bisect_right(served, time, key=lambda each: each[0]) - 1)]

    def _frames(self, stack: int) -> list[int]:
        parents, regions, _ = self._unwound.columns()
        frames = []
        while stack != NONE:
            frames.append(int(regions[stack]))
            stack = int(parents[stack])
        return frames[::-1]

    def _hang(self, fork: int, stack: int, logged: bool) -> int:
        """Only a worker with a call open, or below one of our frames, is in its team and not idle."""
        frames, role = self._frames(stack), self._regions.all_roles()
        ours = next((at for at, region in enumerate(frames) if role[region] == roles.WRAPPER), None)
        if fork == NONE or (ours is None and not logged):
            return stack
        if ours is None:
            ours = next((at for at, region in enumerate(frames) if role[region] == roles.RUNTIME), 0)
        above = self._frames(fork)
        while above and (role[above[-1]] == roles.RUNTIME or above[-1] == PROBE_INDEX):
            above.pop()
        # Weaving puts the parallel region in the place of our frame.
        if frames and role[frames[ours]] != roles.WRAPPER:
            above.append(self._regions.index(WRAPPER))
        whole = np.array([*above, *frames[ours:]], np.int64)
        return int(self._unwound.intern(whole, np.array([0, whole.size]))[0])

    def hung(self, thread: int, times: Ints, stacks: Ints, logged: Ints) -> Ints:
        """A worker's stacks at these times, under those of its teams. `logged` counts its open calls."""
        served, forks = self.workers[thread], np.full(times.size, NONE)
        edges = np.searchsorted(times, [*(since for since, _ in served), FOREVER]).tolist()
        for (_, source), first, last in zip(served, edges, edges[1:], strict=False):
            if first < last and source in self._woven:
                since, woven = self._woven[source]
                forks[first:last] = np.append(NONE, woven)[np.searchsorted(since, times[first:last], "right")]
        keys, places = np.unique(np.array([forks, stacks, logged > 0]), axis=1, return_inverse=True)
        for key in map(tuple, keys.T.tolist()):
            if key not in self._hung:
                self._hung[key] = self._hang(*key)
        found: Ints = np.array([self._hung[key] for key in map(tuple, keys.T.tolist())])[places.ravel()]
        return found
