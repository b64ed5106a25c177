"""Waits at OpenMP's barriers, as links from the last thread to arrive. See native/wrappers/openmp."""

import numpy as np

from timeloom.formats.base.arrays import Flags, Ints
from timeloom.formats.model import LinkKind, Notice
from timeloom.formats.spool.blocks import BadBlock
from timeloom.formats.spool.libraries.openmp_forks import Forks, Note
from timeloom.formats.spool.notes import Context
from timeloom.formats.store.schema import Links

# The first three notes tell of a stretch that a thread spent idle in a barrier. It ended as the thread left,
# or paused to run a task; or the thread has only arrived, and will not report the end.
_PROCESS, _TEAM, _BARRIER, _THREAD, _SINCE, _END, _KIND, _SIZE, _REGION = range(9)

_SHORTEST_PAUSE_NS = 10_000  # Less is the cost of fetching the next task.
_BATCH = 4096
_NEVER = np.iinfo(np.int64).max

OTHER_TOOL = Notice(
    "openmp-other-tool",
    "The program has an OMPT tool of its own, and LLVM's OpenMP runtime takes only one, so its OpenMP regions"
    " were not logged. To log them, run it without that tool and without OMP_TOOL_LIBRARIES.",
    missing=True,
)
UNLOGGED = Notice(
    "openmp-unlogged",
    "{count} OpenMP regions or tasks were not logged, because they were nested more than 8 deep, or past"
    " 1,024 task constructs or threads in a team.",
    missing=True,
)
UNMATCHED = Notice(
    "openmp-unmatched",
    "{count} OpenMP barriers were not seen on every thread of their team, so the waits at them are blamed on"
    " no thread. That happens when a region is cancelled, or the program or its logging ends inside one.",
)


def _starts(keys: Ints) -> Flags:
    """Where a run of equal columns begins."""
    return np.append(True, (keys[:, 1:] != keys[:, :-1]).any(axis=0))


class Reader:
    def __init__(self, context: Context) -> None:
        self._context, self._forks = context, Forks(context)
        self._stretches: list[Ints] = []
        self._held = 0
        self._due = _BATCH

    def add(self, thread: int, kinds: Ints, times: Ints, values: Ints) -> None:
        context, waits = self._context, kinds <= Note.ARRIVED
        team, barrier, size, code, ticks = values[:5, waits]
        if (kinds >= len(Note)).any() or (size < 2).any():
            raise BadBlock
        if (forks := kinds >= Note.NEW_STACK).any():
            self._forks.add(thread, kinds[forks], times[forks], values[:, forks])
        context.builder.note(OTHER_TOOL, int(np.count_nonzero(kinds == Note.OTHER_TOOL)))
        context.builder.note(UNLOGGED, int(np.count_nonzero(kinds == Note.UNLOGGED)))
        kind, end = kinds[waits], times[waits]
        since = np.minimum(context.times(ticks), end)
        process = context.processes.owner(thread).serial
        columns = np.broadcast_arrays(
            process, team, barrier, thread, since, end, kind, size, context.regions(code)
        )
        kept = (kind != Note.PAUSED) | (end - since >= _SHORTEST_PAUSE_NS)
        self._stretches.append(np.array(columns, np.int64)[:, kept])
        self._held += int(np.count_nonzero(kept))

    def settle(self, time: int) -> None:
        if self._held >= self._due:
            self._link(time)

    def finish(self) -> None:
        self._link(_NEVER)
        if self._held:
            unmatched = _starts(self._stretches[0][:_THREAD])
            self._context.builder.note(UNMATCHED, int(np.count_nonzero(unmatched)))

    def _link(self, settled: int) -> None:
        """Turn the barriers that are over into links, and keep the rest."""
        if not self._held:
            return
        rows = np.hstack(self._stretches)
        rows = rows[:, np.lexsort(rows[_END::-1])]
        latest = np.roll(_starts(rows[:_SINCE]), -1)
        kept = latest | (rows[_KIND] != Note.ARRIVED)
        rows, arrivals = rows[:, kept], (latest & (rows[_KIND] != Note.PAUSED))[kept]

        starts = _starts(rows[:_THREAD])
        first, group = np.flatnonzero(starts), np.cumsum(starts) - 1
        # Once any thread has left, no other can pause or arrive again.
        released = np.minimum.reduceat(np.where(rows[_KIND] == Note.LEFT, rows[_END], _NEVER), first)
        over = (released < settled) & (
            np.add.reduceat(arrivals.astype(np.int64), first) == rows[_SIZE, first]
        )
        last = np.lexsort((rows[_SINCE], group))[np.append(first[1:], group.size) - 1][group]

        source, start = rows[_THREAD, last], rows[_SINCE, last]
        end = np.where(rows[_KIND] == Note.ARRIVED, released[group], rows[_END])
        links = Links.of(
            kind=LinkKind.COLLECTIVE,
            source=source,
            start=np.minimum(start, end),
            target=rows[_THREAD],
            end=end,
            waiting=rows[_SINCE],
            region=rows[_REGION],
        )
        self._context.builder.add_links(links.where(over[group] & (source != rows[_THREAD])))

        self._stretches = [rows[:, ~over[group]]]
        self._held = self._stretches[0].shape[1]
        self._due = 2 * self._held + _BATCH
