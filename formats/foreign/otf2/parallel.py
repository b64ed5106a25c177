"""An export's messages, collective operations, OpenMP teams and waits."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from timeloom.formats.base.arrays import Ints
from timeloom.formats.combine.matching import row_hash
from timeloom.formats.foreign.otf2 import conventions
from timeloom.formats.foreign.otf2 import library as otf2
from timeloom.formats.foreign.otf2.records import ArchiveWriter, Kind
from timeloom.formats.foreign.otf2.streams import Streams
from timeloom.formats.model import NONE, LinkKind, TrackKind
from timeloom.formats.perf.records import groups
from timeloom.formats.query import occurrences
from timeloom.formats.query.links import collectives_within, link_batches
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import Collectives, Links, Role

MOST_UNUSED = 4096  # Ranks or communicators that are defined only so that the others keep their numbers.


class Communicators:
    """One paradigm's. A member is a place among its `locations`."""

    def __init__(self, archive: ArchiveWriter, paradigm: int, locations: Sequence[int]) -> None:
        self._archive, self._paradigm, self._locations = archive, paradigm, locations
        self._groups: dict[tuple[int, ...], int] = {}

    def _group(self, kind: int, members: Sequence[int]) -> int:
        return self._archive.define("Group", "IbbIIL", "", kind, self._paradigm, 0, len(members), members)

    def define(self, name: str, members: Sequence[int]) -> int:
        if not self._groups:
            self._group(otf2.COMM_LOCATIONS, self._locations)
        if tuple(members) not in self._groups:
            self._groups[tuple(members)] = self._group(otf2.COMM_GROUP, members)
        return self._archive.define("Comm", "IIII", name, self._groups[tuple(members)], otf2.UNDEFINED, 0)


class Parallel:
    """`locations` are those of the threads that are written."""

    def __init__(
        self, trace: Trace, selection: Selection, locations: Mapping[int, int], streams: Streams
    ) -> None:
        self._trace, self._selection, self._streams = trace, selection, streams
        self._threads = list(locations)
        self._locations = np.zeros(trace.thread_count, np.int64)
        self._locations[self._threads] = list(locations.values())
        links = Links.joined(list(link_batches(trace, selection.window, self._threads)))
        self._messages = links.where(links.kind == LinkKind.MESSAGE)
        self._waits = links.where((links.kind != LinkKind.MESSAGE) & (links.kind != LinkKind.FLOW))
        self._parts = collectives_within(trace, selection.window, self._threads)
        self.lost = Counter(flows=len(links) - len(self._messages) - len(self._waits))
        self.lost["sizes"] = int(np.count_nonzero(self._messages.bytes == NONE))

    @property
    def talking(self) -> set[int]:
        """The threads that need a rank."""
        ends = self._messages.source, self._messages.target, self._parts.thread
        return set(np.unique(np.concatenate(ends)).tolist())

    def write_waits(self, archive: ArchiveWriter) -> None:
        archive.define("Parameter", "Ib", conventions.WAIT, otf2.INT64_PARAMETER)
        self._streams.add(self._waits.target, self._waits.end, *self._told(self._waits), after=False)

    def _told(self, links: Links) -> tuple[Ints, ...]:
        fields = (getattr(links, name) for name in conventions.WAIT_FIELDS[1:])
        return np.full(len(links), Kind.WAIT), links.kind, self._locations[links.source], *fields

    def write_mpi(self, world: Communicators, size: int, ranks: Ints) -> None:
        """A message's communicator has all the ranks, as a trace does not say who its members were."""
        numbers = self._messages.communicator
        if numbers.min(initial=0) < 0 or numbers.max(initial=0) > MOST_UNUSED:
            numbers = np.unique(numbers, return_inverse=True)[1]
        for number in range(int(numbers.max(initial=0)) + 1):  # Definitions are numbered without gaps.
            world.define(f"Comm {number}", range(size))
        self._write_messages(self._messages.changed(communicator=numbers), ranks)
        for rows in groups(self._parts.communicator):
            parts = self._parts.where(rows)
            members, places = np.unique(ranks[parts.thread], return_inverse=True)
            name = "MPI_COMM_WORLD" if members.size == size else f"{members.size} ranks from {members[0]}"
            self._write_collectives(parts, world.define(name, members.tolist()), places, rows)

    def _write_messages(self, links: Links, ranks: Ints) -> None:
        channel = np.array([ranks[links.source], ranks[links.target], links.communicator, links.tag])
        order = np.lexsort((links.end, links.start, *channel))
        links, channel = links.where(order), channel[:, order]
        add, (start, end), requests = self._streams.add, self._selection.window, np.arange(len(links))
        sender, receiver, *about = *channel, links.bytes.clip(0)

        apart = links.completed > links.start
        kinds = np.where(apart, Kind.ISEND, Kind.SEND)
        add(links.source, links.start, kinds, receiver, *about, 2 * requests, after=True)
        completed = links.completed.clip(max=end)[apart]
        add(links.source[apart], completed, Kind.ISEND_COMPLETE, 2 * requests[apart], after=False)

        # Readers match in the order of posting, so a message that was overtaken is posted before the other.
        posted = np.where(links.posted == NONE, links.end, links.posted.clip(start, links.end))
        for times in np.split(posted, np.flatnonzero(np.diff(channel).any(axis=0)) + 1):
            times[::-1] = np.minimum.accumulate(times[::-1])
        apart = posted < links.end
        known = apart & (posted == links.posted)
        add(links.target[known], posted[known], Kind.POST, 2 * requests[known] + 1, after=True)
        # For each message, in this order: a posting that had to be made up, its wait, and its arrival.
        table = np.zeros((3, 3 + len(conventions.WAIT_FIELDS), len(links)), np.int64)
        table[0, :3] = posted, np.full(len(links), Kind.POST), 2 * requests + 1
        table[1] = links.end, *self._told(links)
        table[2, :7] = links.end, np.where(apart, Kind.IRECV, Kind.RECEIVE), sender, *about, 2 * requests + 1
        waited = (links.waiting != NONE) & (links.waiting < links.start)
        wanted = np.array([apart & ~known, waited, np.ones_like(waited)]).T
        add(links.target.repeat(wanted.sum(axis=1)), *table.transpose(1, 2, 0)[:, wanted], after=False)

    def _write_collectives(self, parts: Collectives, communicator: int, places: Ints, requests: Ints) -> None:
        """`places` are the ranks within the communicator. Readers count, so only whole operations do."""
        _, turns, present = np.unique(parts.turn, return_inverse=True, return_counts=True)
        whole = present[turns] == places.max() + 1
        self.lost["collectives"] += np.unique(turns[~whole]).size
        regions, where = np.unique(parts.region, return_inverse=True)
        names = ("" if region == NONE else self._trace.regions[region].name for region in regions.tolist())
        operations, blocks = np.array(list(map(conventions.collective, names)))[where].T
        leads = (parts.role == Role.ROOT) | np.isin(operations, conventions.TO_ROOT) & (
            parts.role != Role.GIVES
        )
        roots = np.full(present.size, otf2.UNDEFINED)
        roots[turns[leads]] = places[leads]
        requests = requests + 2 * len(self._messages)
        begins = (
            parts.thread,
            parts.start,
            np.where(blocks, Kind.COLLECTIVE_BEGIN, Kind.ICOLLECTIVE),
            requests,
        )
        self._streams.add(*(column[whole] for column in begins), after=True)
        kinds = np.where(blocks, Kind.COLLECTIVE_END, Kind.ICOLLECTIVE_COMPLETE)
        about = operations, 0 * kinds + communicator, roots[turns], parts.bytes.clip(0), 0 * kinds, requests
        ends = parts.thread, np.maximum(parts.end, parts.start + 1), kinds, *about
        self._streams.add(*(column[whole] for column in ends), after=False)

    def _shares(self) -> Ints:
        """Rows of start, end, region and thread, for the calls of parallel regions that lie in the window."""
        trace, window, dropped = self._trace, self._selection.window, self._selection.dropped
        wanted = np.array([region.is_parallel for region in trace.regions])
        wanted &= True if dropped is None else ~dropped
        calls = occurrences.all_calls(trace, self._selection.tracks(trace, TrackKind.REGIONS), wanted, window)
        ends = calls[occurrences.END]
        calls = calls[:, (calls[occurrences.START] < ends) & (ends < window[1])]
        columns = calls[[occurrences.START, occurrences.END, occurrences.CALLED]]
        return np.vstack([columns, trace.track_rows.thread[calls[occurrences.TRACK]]])

    def write_teams(self, archive: ArchiveWriter) -> None:
        """A team is the calls of one region that overlap in a process. Its primary thread leaves last."""
        shares = self._shares()
        processes = self._trace.thread_processes[shares[3]]
        threads, places = np.unique(shares[3], return_inverse=True)
        openmp = Communicators(archive, otf2.OPENMP_PARADIGM, self._locations[threads].tolist())
        known: dict[tuple[int, ...], int] = {}
        teams, sizes = np.zeros((2, places.size), np.int64)  # The size is only the primary's.
        for rows in groups(row_hash(processes, shares[2])):
            rows = rows[np.argsort(shares[0, rows], kind="stable")]
            ended = np.maximum.accumulate(shares[1, rows])[:-1] <= shares[0, rows[1:]]
            for team in np.split(rows, np.flatnonzero(ended) + 1):
                primary = team[shares[1, team].argmax()]
                members = tuple(dict.fromkeys([int(places[primary]), *sorted(places[team].tolist())]))
                if members not in known:
                    known[members] = openmp.define(f"Team {len(known)}", members)
                teams[team], sizes[primary] = known[members], len(members)
        (start, end, _, thread), forks, add = shares, sizes > 0, self._streams.add
        add(thread[forks], start[forks], Kind.FORK, otf2.OPENMP_PARADIGM, sizes[forks], after=False)
        add(thread, start, Kind.TEAM_BEGIN, teams, after=False)
        add(thread, end, Kind.TEAM_END, teams, after=True)
        add(thread[forks], end[forks], Kind.JOIN, otf2.OPENMP_PARADIGM, after=True)
