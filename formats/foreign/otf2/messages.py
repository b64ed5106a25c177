"""An OTF2 archive's MPI records and barriers, with ranks turned into processes, on their way to matching."""

from collections.abc import Mapping
from functools import cache

import numpy as np

from timeloom.formats.base.arrays import Ints, joined
from timeloom.formats.build.builder import Builder
from timeloom.formats.combine.matching import match_collectives, match_messages, turns_of
from timeloom.formats.foreign.otf2.conventions import AMONG_ALL, FROM_ROOT, TO_ROOT, WAIT_FIELDS
from timeloom.formats.foreign.otf2.definitions import Definitions
from timeloom.formats.model import NONE, LinkKind
from timeloom.formats.perf.records import groups
from timeloom.formats.store.schema import Collectives, Ends, Links, Members, Role

# The width of each table that `events.Batch` lists, and which of its columns are regions.
TABLES = {
    "sends": (6, ()), "completions": (4, (1,)), "cancelled": (1, ()), "receives": (9, (6,)),
    "collectives": (10, (6, 9)), "barriers": (4, (1,)), "waits": (9, (5,)),
}  # fmt: skip


class Messages:
    """Tables have the columns that `events.Batch` lists, with the builder's regions."""

    def __init__(self, definitions: Definitions) -> None:
        self._communicator = cache(definitions.communicator)
        self._sends: list[Ints] = []
        self._receives: list[Ints] = []
        self._members: list[Ints] = []
        self._parts: list[Ints] = []
        self._waits: list[Ints] = []
        self._told = definitions.tells_waits

    def _peers(self, process: int, communicators: Ints, ranks: Ints) -> tuple[Ints, Ints, Ints]:
        """For each row: the rank's process or NONE, the communicator's size, and its number of groups."""
        peers, sizes, sides = np.full((3, ranks.size), NONE)
        for rows in groups(communicators):
            if communicator := self._communicator(int(communicators[rows[0]])):
                parties = communicator.groups or ([process],)
                # In an intercommunicator, ranks are those of the other group.
                group = parties[-1] if len(parties) == 1 or process in parties[0] else parties[0]
                peers[rows] = np.array([*group, NONE])[np.minimum(ranks[rows], len(group))]
                sizes[rows], sides[rows] = communicator.size, len(parties)
        return peers, sizes, sides

    def add(self, thread: int, process: int, tables: dict[str, Ints]) -> None:
        """All the rows of one location."""

        def rows(*columns: Ints | int) -> Ints:
            return np.array(np.broadcast_arrays(*columns), np.int64)

        sends, receives, collectives = (
            tables[name][:, np.argsort(tables[name][0])] for name in ("sends", "receives", "collectives")
        )
        turn, time, rank, where, tag, size = sends[:, ~np.isin(sends[0], tables["cancelled"])]
        region, waiting, end = done = np.full((3, turn.size), NONE)
        _, ours, theirs = np.intersect1d(turn, tables["completions"][0], return_indices=True)
        done[:, ours] = tables["completions"][1:, theirs]
        waiting = np.where(waiting == NONE, NONE, np.maximum(waiting, time))
        peer = self._peers(process, where, rank)[0]
        self._sends.append(rows(where, process, peer, tag, time, thread, time, waiting, region, size, end))

        _, posted, rank, where, tag, size, region, waiting, end = receives
        peer, turn = self._peers(process, where, rank)[0], np.maximum.accumulate(posted)
        self._receives.append(
            rows(where, peer, process, tag, turn, thread, end, waiting, region, size, posted)
        )

        team, region, waiting, end = tables["barriers"]
        size = self._peers(process, team, 0 * team)[1]
        members = rows(team, thread, size, NONE, Role.NEEDS_ALL, thread, waiting, waiting, end, region)
        self._members.append(members[:, size > 1])
        self._waits.append(np.vstack([tables["waits"], np.full(tables["waits"].shape[1], thread)]))

        _, arrival, operation, where, root, given, region, waiting, end, starter = collectives
        root, size, sides = self._peers(process, where, root)
        is_root = root == process
        role = np.select(
            [sides != 1, *(np.isin(operation, kinds) for kinds in (AMONG_ALL, FROM_ROOT, TO_ROOT))],
            [
                Role.MAY_WAIT,
                Role.NEEDS_ALL,
                np.where(is_root, Role.ROOT, Role.MAY_WAIT),
                np.where(is_root, Role.MAY_WAIT, Role.GIVES),
            ],
            Role.MAY_WAIT,
        )
        members = rows(where, process, size, operation, role, thread, arrival, waiting, end, region)
        self._members.append(members[:, size != 1])
        self._parts.append(rows(where, process, role, thread, arrival, end, starter, given))

    def _told_waits(self, threads: Mapping[int, int]) -> Links:
        end, kind, source, start, *rest, target = joined(self._waits, 10)
        source = np.array([threads.get(location, NONE) for location in source.tolist()], np.int64)
        told = dict(zip(WAIT_FIELDS[2:], rest, strict=True))
        links = Links.of(kind=kind, source=source, start=start, target=target, end=end, **told)
        return links.where((source != NONE) & (start != NONE))

    def link(self, builder: Builder, threads: Mapping[int, int]) -> None:
        """`threads` are by location."""
        sends, receives = (Ends(joined(table, len(Ends.numbers))) for table in (self._sends, self._receives))
        members = Members(joined(self._members, len(Members.numbers)))
        for links, notices in (match_messages(sends, receives), match_collectives(members)):
            builder.add_links(links.where(links.kind == LinkKind.MESSAGE) if self._told else links)
            for notice, count in notices.items():
                builder.note(notice, count)
        builder.add_links(self._told_waits(threads))
        parts = Collectives(joined(self._parts, len(Collectives.numbers)))  # With each process for its turn.
        builder.add_operations(parts.changed(turn=turns_of(parts.start, parts.communicator, parts.turn)))
