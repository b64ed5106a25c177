"""Bringing together the loose ends of many traces, a part at a time."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np

from timeloom.formats.base.arrays import Ints
from timeloom.formats.base.spill import BATCH, Spill
from timeloom.formats.build.builder import Builder
from timeloom.formats.combine import matching
from timeloom.formats.combine.clocks import Clocks
from timeloom.formats.combine.matching import row_hash
from timeloom.formats.model import NONE, LinkKind
from timeloom.formats.store.schema import LOOSE, Ends, Links, Loose, Members, Receives, Role, Sends

_Loose = TypeVar("_Loose", Ends, Members)

_JOB = -1  # Spilled rows have one more column.
_PART = 2 * BATCH  # Rows that are matched together.


def _apart(table: type[_Loose], rows: Ints) -> _Loose:
    """With communicators that differ between jobs."""
    ends = table(rows[:_JOB])
    return ends.changed(communicator=row_hash(ends.communicator, rows[_JOB]))


def _channel(ends: Ends) -> tuple[Ints, ...]:
    return ends.communicator, ends.sender, ends.receiver, ends.tag


def _partners(table: type[Loose], rows: Ints) -> Ints:
    """A number that the rows of one message, or of one operation, have in common."""
    ends = table(rows[:_JOB])
    return (
        row_hash(*_channel(ends), ends.posted)
        if isinstance(ends, Ends)
        else row_hash(ends.communicator, ends.operation)
    )


def _operations(members: Members) -> tuple[Ints, Ints]:
    """For each member, a number for its operation, and how many members of that are present."""
    keys = row_hash(members.communicator, members.operation)
    _, operation, present = np.unique(keys, return_inverse=True, return_counts=True)
    return operation, present[operation]


class Pairing:
    """Rows are dealt into parts by their channel and turn, or their operation, so that partners meet."""

    def __init__(self, scratch: Path) -> None:
        self._tables = {table: Spill(scratch, len(table.numbers) + 1) for table in LOOSE}

    def add(self, rows: Loose, job: int) -> None:
        """All of one trace's table at once. `posted` becomes the turn, which no change of order upsets."""
        if isinstance(rows, Ends) and rows:
            rows.posted[:] = matching.turns_of(rows.posted, *_channel(rows))
        for first in range(0, len(rows), BATCH):
            batch = rows.where(slice(first, first + BATCH))
            self._tables[type(rows)].add(np.vstack([batch.matrix, np.full(len(batch), job)]))

    def _parts(self, *tables: type[Loose]) -> Iterator[list[Ints]]:
        count = 1 + sum(self._tables[table].size for table in tables) // _PART
        dealt = [
            self._tables[table].dealt(count, lambda rows: _partners(tables[0], rows) % count)
            for table in tables
        ]
        for parts in zip(*dealt, strict=True):
            yield [part.whole() for part in parts]
            for part in parts:
                part.discard()

    def messages(self) -> Iterator[tuple[Links, int, Ints, Ints]]:
        """Links, the sends whose receive was unseen, and the sends and receives that found no partner."""
        for send_rows, receive_rows in self._parts(Sends, Receives):
            sends, receives = _apart(Ends, send_rows), _apart(Ends, receive_rows)
            sent, got = matching.pair_ends(sends, receives)
            timed = sends.time[sent] != NONE
            seen = timed & (receives.time[got] != NONE)
            links = matching.message_links(sends, receives, sent[seen], got[seen])
            unseen = int(np.count_nonzero(timed & ~seen))
            yield links, unseen, np.delete(send_rows, sent, axis=1), np.delete(receive_rows, got, axis=1)

    def collectives(self) -> Iterator[Ints]:
        for (rows,) in self._parts(Members):
            if rows.size:
                yield rows


class Precedences:
    """What must come before what, from a pairing that has clocks for threads, and those clocks' times."""

    def __init__(self, pairing: Pairing, scratch: Path) -> None:
        self._messages = Spill(scratch, 4)
        self._collectives: list[Spill] = []
        for links, *_ in pairing.messages():
            rows = np.array([links.source, links.start, links.target, links.end])
            self._messages.add(rows[:, (links.source != links.target) & (links.kind == LinkKind.MESSAGE)])
        for rows in pairing.collectives():
            members = _apart(Members, rows)
            operation, _ = _operations(members)
            waits = members.role == Role.NEEDS_ALL
            self._collectives.append(Spill(scratch, 5))
            self._collectives[-1].add(
                np.array([operation, members.thread, members.arrival, members.end, waits])
            )

    def __call__(self, clocks: Clocks) -> Iterator[Ints]:
        """Rows of a clock and its time, and another clock and a time of that which cannot be earlier.

        Of a collective's pairs, only the tightest under `clocks` are given: from the last to arrive,
        and to the first to leave. They hold even where some members were not recorded.
        """
        yield from self._messages.batches()
        for part in self._collectives:
            operation, clock, arrival, end, waits = part.whole()
            givers, takers = np.arange(operation.size), np.flatnonzero(waits)
            last, first = np.full((2, operation.max() + 1), NONE)
            for chosen, rows, times in (
                (last, givers, -clocks.common(clock[givers], arrival[givers])),
                (first, takers, clocks.common(clock[takers], end[takers])),
            ):
                ordered = rows[np.argsort(times)]
                found, places = np.unique(operation[ordered], return_index=True)
                chosen[found] = ordered[places]
            before = np.append(last[operation[takers]], givers)
            after = np.append(takers, first[operation[givers]])
            real = (before != NONE) & (after != NONE) & (clock[before] != clock[after])
            before, after = before[real], after[real]
            yield np.array([clock[before], arrival[before], clock[after], end[after]])


class Linker:
    """Adds the links of a merged trace, roughly in time order, with communicators numbered from 0."""

    def __init__(self, builder: Builder, scratch: Path) -> None:
        self._builder = builder
        self._links = Spill(scratch, len(Links.numbers))
        self._communicators: dict[tuple[int, int], int] = {}

    def add(self, links: Links, trace: int = NONE) -> None:
        """Each trace has numbered the communicators of its own links."""
        ids, where = np.unique(links.communicator, return_inverse=True)
        known = self._communicators
        small = [
            NONE if each == NONE else known.setdefault((trace, each), len(known)) for each in ids.tolist()
        ]
        self._links.add(links.changed(communicator=np.array(small, np.int64)[where]).matrix)

    def _join_messages(self, pairing: Pairing, present: Ints) -> None:
        builder = self._builder
        for links, unseen, sends, receives in pairing.messages():
            self.add(links)
            builder.note(matching.SKEWED, int(np.count_nonzero(links.end < links.start)))
            builder.note(matching.UNRECEIVED, unseen)
            for table, rows, peers, notice in (
                (Sends, sends, Ends(sends).receiver, matching.UNRECEIVED),
                (Receives, receives, Ends(receives).sender, matching.UNSENT),
            ):
                here = np.isin(rows[_JOB] << 32 | peers, present)
                builder.note(notice, int(np.count_nonzero(here & (Ends(rows).time != NONE))))
                self._keep(table, rows[:, ~here])

    def _keep(self, table: type[Loose], rows: Ints) -> None:
        """The ids of the first job stay as they are, so that its other ranks can be merged in later."""
        ends = table(rows[:_JOB])
        ends.communicator[:] ^= rows[_JOB] << 32
        self._builder.add_operations(ends)

    def join(self, pairing: Pairing, ranks: Sequence[set[int]], sizes: Sequence[int | None]) -> None:
        """For each job, the ranks that are here and its size. Ends that involve other ranks stay loose."""
        present = [job << 32 | rank for job, here in enumerate(ranks) for rank in here]
        self._join_messages(pairing, np.array(present, np.int64))
        entire = np.array([len(here) == size for here, size in zip(ranks, sizes, strict=True)])
        for rows in pairing.collectives():
            members = _apart(Members, rows)
            operation, count = _operations(members)
            whole = count >= members.size
            links, notices = matching.match_collectives(_apart(Members, rows[:, whole]))
            self.add(links)
            lost = ~whole & entire[rows[_JOB]]
            notices[matching.INCOMPLETE] += np.unique(operation[lost]).size
            for notice, times in notices.items():
                self._builder.note(notice, times)
            self._keep(Members, rows[:, ~whole & ~lost])

    def finish(self) -> None:
        count = 1 + self._links.size // BATCH
        width = 1 + max([0, *(thread.end for thread in self._builder.threads)]) // count
        for part in self._links.dealt(count, lambda rows: (Links(rows).end // width).clip(0, count - 1)):
            for rows in part.batches():
                self._builder.add_links(Links(rows))
