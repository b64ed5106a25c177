"""An OTF2 archive's MPI records, with ranks turned into processes, on their way to being matched."""

from functools import cache

import numpy as np

from timeloom.formats.base.arrays import Ints, joined
from timeloom.formats.build.builder import Builder
from timeloom.formats.combine.matching import match_collectives, match_messages
from timeloom.formats.foreign.otf2.definitions import Definitions
from timeloom.formats.model import NONE
from timeloom.formats.perf.records import groups
from timeloom.formats.store.schema import Ends, Members, Role

_FROM_ROOT = (1, 4, 5)  # Broadcast and the scatters.
_TO_ROOT = (2, 3, 12)  # The gathers and reduce.
_AMONG_ALL = (0, 6, 8, 11, 16)  # Barrier, allgather, alltoall, allreduce and reduce-scatter in blocks.


class Messages:
    """Tables have the columns that `events.Batch` lists, with the builder's regions."""

    def __init__(self, definitions: Definitions) -> None:
        self._communicator = cache(definitions.communicator)
        self._sends: list[Ints] = []
        self._receives: list[Ints] = []
        self._members: list[Ints] = []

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
        _, time, rank, where, tag, size, region = sends[:, ~np.isin(sends[0], tables["cancelled"])]
        peer = self._peers(process, where, rank)[0]
        self._sends.append(rows(where, process, peer, tag, time, thread, time, NONE, region, size))

        _, posted, rank, where, tag, size, region, waiting, end = receives
        peer = self._peers(process, where, rank)[0]
        self._receives.append(rows(where, peer, process, tag, posted, thread, end, waiting, region, size))

        _, arrival, operation, where, root, waiting, end, region = collectives
        root, size, sides = self._peers(process, where, root)
        is_root = root == process
        role = np.select(
            [sides != 1, *(np.isin(operation, kinds) for kinds in (_AMONG_ALL, _FROM_ROOT, _TO_ROOT))],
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

    def link(self, builder: Builder) -> None:
        for links, notices in (
            match_messages(Ends(joined(self._sends, 10)), Ends(joined(self._receives, 10))),
            match_collectives(Members(joined(self._members, 10))),
        ):
            builder.add_links(links)
            for notice, count in notices.items():
                builder.note(notice, count)
