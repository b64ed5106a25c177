"""Reads the notes of recorder/native/wrappers/mpi: which process is which rank, and what its calls meant."""

import numpy as np

from timeloom.formats.base.arrays import FOREVER, Ints, joined
from timeloom.formats.base.c_enums import enums
from timeloom.formats.model import COLLECTIVE_BYTES, NONE, Notice
from timeloom.formats.spool.blocks import BadBlock
from timeloom.formats.spool.libraries.mpi_jobs import Jobs
from timeloom.formats.spool.libraries.mpi_matcher import ANY, UNDER_WAY, Matcher
from timeloom.formats.spool.notes import Context
from timeloom.formats.store.schema import Collectives, Role

UNKNOWN_MPI = Notice(
    "unknown_mpi",
    "This MPI is neither Open MPI nor of MPICH's family, so its calls are timed but its ranks and messages "
    "are unknown. Processes that used it: {count}.",
    missing=True,
)
UNFOLLOWED = Notice(
    "unfollowed_mpi",
    "Some MPI operations failed or are of a kind that is not followed, so messages may be missing or "
    "wrongly paired: {count}.",
    missing=True,
)

BATCH = 100_000  # Notes that are matched together.

Note = enums("wrappers/mpi/mpi_wrappers.h", NOTES_OF_MPI=0).enum("note")


def _pair(values: Ints) -> tuple[Ints, Ints]:
    return values << 32 >> 32, values >> 32


def _rows(*columns: Ints | int) -> Ints:
    return np.array(np.broadcast_arrays(*columns), np.int64)


class Reader:
    def __init__(self, context: Context) -> None:
        self._context, self._builder = context, context.builder
        self._jobs = Jobs(context.builder)
        self._matcher = Matcher(context.builder, self._jobs)
        self._waiting: list[Ints] = []  # With the rows that `_match` names.
        self._count, self._due = 0, BATCH
        self._unknown = self._unfollowed = 0
        self._collective_bytes: dict[int, float] = {}  # By main thread.

    def add(self, thread: int, kinds: Ints, times: Ints, values: Ints) -> None:
        if kinds.max() >= len(Note):
            raise BadBlock
        self._unknown += int(np.count_nonzero(kinds == Note.UNKNOWN_MPI))
        self._unfollowed += int(np.count_nonzero(kinds == Note.UNFOLLOWED))
        for time, job, rank, size in np.vstack([times, values[:3]])[:, kinds == Note.JOINED].T.tolist():
            if job < 0 or not 0 <= rank < size < 1 << 31:
                raise BadBlock
            self._context.processes.hold(thread)  # Its process gets a counter, as late as the very end.
            self._jobs.join(time, thread, job, rank, size)
        kept = (kinds != Note.JOINED) & (kinds != Note.UNKNOWN_MPI) & (kinds != Note.UNFOLLOWED)
        kinds, times, values = kinds[kept], times[kept], values[:, kept]
        member = kinds == Note.TOOK_PART
        size, role = _pair(values[1, member])
        if (
            (values[[0, 2, 3]] < 0).any()
            or (values[5, member] < 0).any()
            or (size < 1).any()
            or ((role < 0) | (role >= len(Role))).any()
        ):
            raise BadBlock
        began = np.minimum(self._context.times(values[3]), times)
        waited = np.where(member, values[6], values[5])
        waiting = np.where(waited > 0, self._context.times(waited), np.where(waited == 0, began, NONE))
        regions = map(self._context.regions, _pair(values[4]))
        self._waiting.append(_rows(kinds, thread, times, began, waiting, *regions, *values[[0, 1, 2, 3, 5]]))
        self._count += kinds.size

    def settle(self, time: int) -> None:
        if self._count >= self._due:
            self._match(time)

    def _match(self, time: int) -> None:
        self._jobs.settle(time)
        notes = joined(self._waiting, 12)
        ready = notes[2] < time
        self._waiting, notes = [notes[:, ~ready]], notes[:, ready]
        job, rank = self._jobs.places(notes[1])
        self._unfollowed += int(np.count_nonzero(job == NONE))
        kind, thread, noted, began, waiting, region, starter, comm, pair, size, posted, turn = notes
        kind = np.where(job == NONE, Note.UNFOLLOWED, kind)
        comm, (peer, tag) = self._jobs.communicators(job, comm), _pair(pair)

        waiting, ended = np.where(region == NONE, NONE, waiting), np.where(region == NONE, NONE, noted)
        ended[kind == Note.OFFERED] = UNDER_WAY
        sends = _rows(comm, rank, peer, tag, posted, thread, began, waiting, region, size, ended, job)
        receives = _rows(comm, peer, rank, tag, posted, thread, noted, waiting, region, size, began, job)
        members = _rows(comm, rank, peer, turn, tag, thread, began, waiting, noted, region, job)
        abandoned, took_part = kind == Note.ABANDONED, kind == Note.TOOK_PART
        vague = abandoned & ((peer == ANY) | (tag == ANY))
        self._unfollowed += int(np.count_nonzero(vague))
        self._count_bytes(*_rows(thread, noted, size)[:, took_part & (size > 0)])
        self._matcher.add_posts(
            receives[:, kind == Note.POSTED],
            ended=receives[:, abandoned | (kind == Note.COMPLETED) | (kind == Note.WITHDRAWN)],
        )
        self._matcher.add_unseen(receives[:, abandoned & ~vague])
        self._matcher.add(
            sends[:, (kind == Note.SENT) | (kind == Note.OFFERED)],
            receives[:, (kind == Note.RECEIVED) | (kind == Note.COMPLETED)],
            members[:, took_part & (peer > 1)],
        )
        self._matcher.complete_sends(sends[:, kind == Note.DELIVERED])
        parts = Collectives(_rows(comm, turn, tag, thread, began, noted, starter, size)[:, took_part])
        self._builder.add_operations(parts)
        self._unfollowed += self._matcher.match(time)
        self._count = self._waiting[0].shape[1]
        self._due = max(BATCH, 2 * self._count, self._matcher.held)  # So that the work stays linear.

    def _count_bytes(self, threads: Ints, times: Ints, sizes: Ints) -> None:
        builder = self._builder
        distinct, places = np.unique(threads, return_inverse=True)
        mains = list(map(self._context.processes.main_thread, distinct.tolist()))
        owners = np.array(mains, np.int64)[places]
        order = np.lexsort((times, owners))
        found, firsts = np.unique(owners[order], return_index=True)
        for main, rows in zip(found.tolist(), np.split(order, firsts)[1:], strict=True):
            counter = builder.counter(COLLECTIVE_BYTES)
            if main not in self._collective_bytes:
                builder.add_readings(main, counter, [self._jobs.joined_at(main)], [0])
            totals = self._collective_bytes.get(main, 0) + np.cumsum(sizes[rows], dtype=np.float64)
            builder.add_readings(main, counter, times[rows], totals)
            self._collective_bytes[main] = float(totals[-1])

    def finish(self) -> None:
        self._match(FOREVER)
        self._jobs.give_ranks()
        self._builder.note(UNKNOWN_MPI, self._unknown)
        self._builder.note(UNFOLLOWED, 0 if self._unknown else self._unfollowed)
