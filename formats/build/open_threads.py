"""The threads that may get more rows, and when each one's blocks are written."""

from collections.abc import Callable

from timeloom.formats.base.arrays import FOREVER
from timeloom.formats.build.counts import SpanTrack
from timeloom.formats.build.threads import ThreadTracks
from timeloom.formats.build.tracks import Shared
from timeloom.formats.store.schema import SAMPLE_BLOCK

_MOST_WAITING = 4_000_000  # Rows, over all threads. Beyond it short blocks are written.


class OpenThreads:
    """`off_cpu` makes a thread's track of that kind."""

    def __init__(self, shared: Shared, off_cpu: Callable[[int], SpanTrack]) -> None:
        self._shared, self._teams, self._off_cpu = shared, shared.teams, off_cpu
        self.tracks: dict[int, ThreadTracks] = {}
        self.settled = FOREVER
        self.added = 0  # Rows since the backlogs were last counted.
        self._due: set[int] = set()

    def of(self, thread: int) -> ThreadTracks:
        if thread not in self.tracks:
            self.tracks[thread] = ThreadTracks(self._shared, thread, lambda: self._off_cpu(thread))
        return self.tracks[thread]

    def grew(self, thread: int, rows: int) -> None:
        self.added += rows
        if self.tracks[thread].due:
            self._due.add(thread)
        if self.settled == FOREVER:
            self.advance()

    def weave_teams(self, time: int) -> None:
        """This comes before any member writes a block. One that forks and is no worker has to be first."""
        teams = self._teams
        for thread in sorted(teams.forks.keys() & self.tracks, key=lambda n: (n in teams.workers, n)):
            self.tracks[thread].weave_forks(time)
        for thread in teams.workers.keys() & self.tracks:
            self.tracks[thread].weave_before(time)
        teams.forget_before(time)

    def advance(self) -> None:
        crowded = self.added > _MOST_WAITING // 2
        if self._teams.forks and (self._due or crowded or self._teams.waiting > SAMPLE_BLOCK):
            self.weave_teams(self.settled)
        for thread in self._due:
            self.tracks[thread].advance(self.settled)
        self._due = {thread for thread in self._due if self.tracks[thread].due}
        if crowded:
            self.added = 0
            waiting = sum(tracks.waiting for tracks in self.tracks.values())
            for tracks in sorted(self.tracks.values(), key=lambda tracks: -tracks.waiting):
                if waiting <= _MOST_WAITING // 2:
                    break
                waiting -= tracks.waiting
                tracks.advance(self.settled, everything=True)

    def end(self, thread: int, time: int) -> int:
        """Returns how many of its calls never returned."""
        teams = self._teams
        if thread in teams.forks or thread in teams.workers:
            self.weave_teams(self.settled)
        unfinished = self.tracks[thread].finish(time) if thread in self.tracks else 0
        for table in (self.tracks, teams.forks, teams.workers):
            table.pop(thread, None)
        self._due.discard(thread)
        return unfinished
