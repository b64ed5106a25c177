"""Feeds calls from a spool's `uprobes` file, which may be growing, cut off or damaged."""

import heapq
import os
from dataclasses import dataclass, field
from typing import BinaryIO

import numpy as np

from timeloom.formats.base.arrays import FOREVER, Flags, Ints
from timeloom.formats.build.builder import NEVER_RETURNED, Builder
from timeloom.formats.model import NONE, Notice
from timeloom.formats.perf.abi import MISC_COMM_EXEC, Record
from timeloom.formats.perf.processes import ProcessTable, ThreadEntry
from timeloom.formats.perf.tasks import Tasks
from timeloom.formats.spool import uprobe_kernels as kernels
from timeloom.formats.spool.folder import LONGEST_RUN
from timeloom.formats.spool.nesting import Nesting
from timeloom.formats.spool.uprobe_file import HIT_BYTES, MORE, ROUND, Table, round_checksum
from timeloom.formats.spool.uprobe_kernels import ENDED, SITE, TASK, TIME
from timeloom.formats.symbols.resolver import Symbols

COST = Notice(
    "probed-calls",
    "Calls logged through uprobes: {count}. Each made the run microseconds longer, which is part of its own"
    " time and of its caller's.",
)
NEVER_HIT = Notice(
    "probes-idle", "No probed function was called. The compiler may have inlined it wherever it is used."
)
LOST = Notice(
    "lost-probe-hits",
    "Hits of uprobes were lost to a full buffer, a full disk or --max-size, so calls are missing or merged:"
    " {count}.",
    missing=True,
)
CUT_OFF = Notice(
    "probes-cut-off", "The record of the uprobes is cut off or damaged, so later calls are missing.", True
)
UNSEEN_ENDS = Notice(
    "unseen-returns",
    "Probed calls that were not seen to return end at their thread's next probe, which may be late: {count}.",
)

# The words of a hit, after its header: task, time, event, count, and then the tracepoint's own fields.
# Those begin in the middle of a word: a header, the address, the site, the stack pointer and the witness.
_EVENT, _FIELDS = 3, 5


@dataclass(slots=True)
class _Thread:
    index: int
    state: Ints = field(default_factory=lambda: np.zeros(5, np.int64))
    opened: Ints = field(default_factory=lambda: np.empty(0, np.int64))


class UprobeFeed:
    """The counterpart of EventFeed for uprobes. Unless the run was `sampled`, it follows forks and exits."""

    def __init__(
        self,
        file: BinaryIO,
        nesting: Nesting,
        builder: Builder,
        symbols: Symbols,
        processes: ProcessTable,
        origin: int,
        sampled: bool,
    ) -> None:
        self._file, self._nesting, self._builder = file, nesting, builder
        self._processes, self._origin = processes, origin
        self._tasks = None if sampled else Tasks(builder, processes, origin, all_threads=False)
        table = Table.parse(line := file.readline())
        self._offset, self._over = len(line), table is None
        table = table or Table([], [], [])
        regions = [*(builder.region(symbols.function(*function)) for function in table.functions), NONE]
        rows = [(regions[s.enters], s.exit, s.condition, s.low, s.high) for s in table.sites]
        self._sites = np.array(rows, np.int64).reshape(-1, 5)
        sets = table.events if len(table.events) > 1 else []
        self._owners = {event: owner for owner, events in enumerate(sets) for event in events}
        self._heard: dict[int, int | None] = {}
        self._threads: dict[ThreadEntry, _Thread] = {}
        self._task_records: list[tuple[int, int, int, bytes]] = []  # A heap of time, kind, misc and body.
        self._waiting = np.empty((0, 6), np.int64)
        self._settled = self._seen = self._reported_lost = 0
        self._hits: int | None = None  # As the kernel counted them. Only a whole file says.

    def advance(self) -> int | None:
        """Feed one round. Returns the time before which all is fed, or None if there is nothing new."""
        descriptor = self._file.fileno()
        if self._over or len(head := os.pread(descriptor, ROUND.size, self._offset)) < ROUND.size:
            return None
        checksum, size, settled, hits = ROUND.unpack(head)
        if size % 8 or not 0 <= size <= os.fstat(descriptor).st_size - self._offset - ROUND.size:
            return None
        body = os.pread(descriptor, size, self._offset + ROUND.size)
        intact = checksum == round_checksum(self._offset, settled, hits, body)
        self._offset += ROUND.size + size
        valid = intact and hits >= MORE and settled - self._origin < LONGEST_RUN
        if not (valid and self._read(np.frombuffer(body, np.int64, len(body) // 8).copy())):
            self._over = True
            return None
        if hits != MORE:
            self._hits, self._over = hits, True
        self._settled = max(self._settled, settled - self._origin)
        known = self._settled if self._tasks else min(self._settled, self._processes.catch_up(self._settled))
        self._feed(known)
        return known

    def _read(self, words: Ints) -> bool:
        bounds = kernels.record_starts(words)
        starts, sizes = bounds[:-1], np.diff(bounds)
        sampled = words[starts] & 0xFFFFFFFF == Record.SAMPLE
        if bounds[-1] != words.size or (sizes[sampled] * 8 != HIT_BYTES).any():
            return False
        at = starts[sampled]
        straddling = words.view(np.uint8)[4 : words.nbytes - 4].view(np.int64)
        address, site, stack, witness = (straddling[at + _FIELDS + word] for word in range(1, 5))
        if ((site < 0) | (site >= len(self._sites))).any():
            return False
        # A hit has its time in its third word, and any other record in its last but one.
        times = words[np.where(sampled, starts + 2, bounds[1:] - 2)]
        if ((times < 0) | (times >= self._origin + LONGEST_RUN)).any():
            return False
        self._seen += at.size
        hits = np.column_stack([words[at + 2] - self._origin, words[at + 1], site, stack, witness, address])
        others = zip(starts[~sampled].tolist(), sizes[~sampled].tolist(), strict=True)
        ends = [end for start, size in others if (end := self._read_other(words[start : start + size]))]
        hits = hits[self._originals(words[at + 1], words[at + _EVENT])]
        self._waiting = np.vstack([self._waiting, hits, np.array(ends, np.int64).reshape(-1, 6)])
        return True

    def _originals(self, tasks: Ints, events: Ints) -> Flags:
        """A thread that starts while we attach can both inherit events and be given some: one set counts."""
        if not self._owners:
            return np.ones(tasks.size, np.bool_)
        pairs, which = np.unique(np.array([tasks, events]), axis=1, return_inverse=True)
        owners = [(task, self._owners.get(event)) for task, event in pairs.T.tolist()]
        kept: Flags = np.array([self._heard.setdefault(task, owner) == owner for task, owner in owners], bool)
        return kept[which.ravel()]

    def _read_other(self, record: Ints) -> list[int] | None:
        """The row that ends a thread's calls, if this record does."""
        header = int(record[0])
        kind, misc = header & 0xFFFFFFFF, header >> 32
        task, time = int(record[-3]), int(record[-2]) - self._origin
        if kind == Record.LOST:
            self._reported_lost = min(self._reported_lost + max(0, int(record[2])), FOREVER)
        elif self._tasks and kind in (Record.COMM, Record.FORK, Record.EXIT) and record.size > _FIELDS:
            heapq.heappush(self._task_records, (time, kind, misc, record[1:].tobytes()))
        ends = kind == Record.EXIT or (kind == Record.COMM and misc & MISC_COMM_EXEC)
        return [time, task, ENDED, 0, 0, 0] if ends else None

    def _feed(self, before: int) -> None:
        while self._tasks and self._task_records and self._task_records[0][0] < before:
            time, kind, misc, body = heapq.heappop(self._task_records)
            self._tasks.follow(kind, misc, body, time)
        due = self._waiting[:, TIME] < before
        hits, self._waiting = self._waiting[due], self._waiting[~due]
        hits = hits[np.argsort(hits[:, TIME], kind="stable")]
        for thread, rows in self._processes.split(hits[:, TASK], hits[:, TIME]):
            own = hits[rows]
            if thread not in self._threads:
                if not (self._sites[own[own[:, SITE] != ENDED, SITE], 0] >= 0).any():
                    continue
                self._threads[thread] = _Thread(self._processes.index(thread))
            self._pair(self._threads[thread], own)

    def _pair(self, thread: _Thread, hits: Ints) -> None:
        opened = np.append(thread.opened, np.empty(len(hits), np.int64))
        events = np.empty((2, opened.size + len(hits)), np.int64)
        count = kernels.pair(hits, self._sites, opened, thread.state, events)
        thread.opened = opened[: thread.state[kernels.DEPTH]].copy()
        self._nesting.add_probed(thread.index, events[0, :count], events[1, :count])

    def cut(self) -> None:
        """As for the other feeds. There is nothing to do, since `finish` reads no more."""

    def finish(self) -> None:
        """Feed the rest, and note what was lost."""
        end = int(self._waiting[:, TIME].max(initial=self._settled))
        if not self._tasks:
            self._processes.catch_up(end)
        self._feed(FOREVER)
        totals, note = np.zeros(5, np.int64), self._builder.note
        for thread in self._threads.values():
            self._pair(thread, np.array([[end, 0, ENDED, 0, 0, 0]]))
            totals += thread.state
        lost = self._reported_lost if self._hits is None else max(0, self._hits - self._seen)
        note(COST, totals[kernels.CALLS])
        note(UNSEEN_ENDS, totals[kernels.UNSEEN_ENDS])
        note(NEVER_RETURNED, totals[kernels.UNFINISHED_CALLS])
        note(LOST, lost)
        note(CUT_OFF, self._hits is None)
        note(NEVER_HIT, self._hits is not None and not lost and not totals[kernels.CALLS])
