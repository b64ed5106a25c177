"""Matching MPI operations batch by batch, holding only those whose partners have yet to come.

Tables have the columns of Ends or Members, and then the job.
"""

import numpy as np

from timeloom.formats.base.arrays import FOREVER, Flags, Ints, no_rows
from timeloom.formats.build.builder import Builder
from timeloom.formats.combine import matching
from timeloom.formats.model import NONE
from timeloom.formats.spool.libraries.mpi_jobs import Jobs
from timeloom.formats.store.schema import Ends, Links, Members, Receives, Sends

ANY = -1  # A receive's wildcard, for its sender or its tag.
UNDER_WAY = FOREVER  # In place of the time at which a send completed.

_JOB = -1
_TIME = 6  # NONE for a receive that takes a message unseen.


def _key(*columns: Ints | int) -> Ints:
    """One 64-bit hash for each row."""
    key: Ints = np.zeros(np.broadcast(*columns).size, np.int64)
    for column in columns:
        key ^= key >> 29
        key *= 0x2545F4914F6CDD1D
        key += column
    return key


def _ends(table: Ints) -> Ends:
    return Ends(table[:_JOB])


class Matcher:
    def __init__(self, builder: Builder, jobs: Jobs) -> None:
        self._builder, self._jobs = builder, jobs
        self._sends = self._receives = self._posts = no_rows(len(Ends.numbers) + 1)
        self._members = no_rows(len(Members.numbers) + 1)
        self._small_ids: dict[int, int] = {}

    @property
    def held(self) -> int:
        return sum(table.shape[1] for table in (self._sends, self._receives, self._members, self._posts))

    def add(self, sends: Ints, receives: Ints, members: Ints) -> None:
        self._sends = np.hstack([self._sends, sends])
        self._receives = np.hstack([self._receives, receives])
        self._members = np.hstack([self._members, members])

    def add_posts(self, begun: Ints, ended: Ints) -> None:
        """Non-blocking receives."""
        posts = np.hstack([self._posts, begun])
        keys = [_key(ends.communicator, ends.receiver, ends.posted) for ends in map(_ends, (posts, ended))]
        self._posts = posts[:, ~np.isin(keys[0], keys[1])]

    def complete_sends(self, table: Ints) -> None:
        """Ends sends that were UNDER_WAY. Of one that another thread completes, the wait is not kept."""
        sends, done = _ends(self._sends), _ends(table)
        held = np.flatnonzero(sends.other == UNDER_WAY)
        keys = [_key(ends.communicator, ends.sender, ends.posted) for ends in (sends.where(held), done)]
        _, ours, theirs = np.intersect1d(keys[0], keys[1], return_indices=True)
        rows, done = held[ours], done.where(theirs)
        for name in ("waiting", "region", "other"):
            getattr(sends, name)[rows] = np.where(
                done.thread == sends.thread[rows], getattr(done, name), NONE
            )

    def add_unseen(self, receives: Ints) -> None:
        """Receives that use up a send, and give no link."""
        receives[_TIME] = NONE
        self._receives = np.hstack([self._receives, receives])

    def match(self, time: int) -> int:
        """All before `time` has been added. Returns how many messages could not be paired for certain."""
        doubtful = 0
        if time == FOREVER:
            posts = _ends(self._posts)
            vague = (posts.sender == ANY) | (posts.tag == ANY)
            self.add_unseen(self._posts[:, ~vague])
            self._posts = self._posts[:, vague]
            doubtful = int(np.count_nonzero(self._overtaking()))
            self._posts = self._posts[:, :0]
            sends = _ends(self._sends)
            sends.other[sends.other == UNDER_WAY] = NONE
        self._match_messages(time)
        self._match_collectives(time)
        return doubtful

    def _overtaking(self) -> Flags:
        """Receives whose turn is unknown, as one that was posted earlier and is still open could share it."""
        posts, done = _ends(self._posts), _ends(self._receives)
        found = np.zeros(done.time.size, np.bool_)
        if posts.time.size:
            keys = _key(posts.communicator, posts.receiver, posts.sender, posts.tag)
            order = np.lexsort((posts.posted, keys))
            keys, posted = keys[order], posts.posted[order]
            for sender in (done.sender, ANY):
                for tag in (done.tag, ANY):
                    wanted = _key(done.communicator, done.receiver, sender, tag)
                    first = np.searchsorted(keys, wanted).clip(max=keys.size - 1)
                    found |= (keys[first] == wanted) & (posted[first] < done.posted)
        return found

    def _match_messages(self, time: int) -> None:
        builder, early = self._builder, self._overtaking()
        sends, receives = self._sends, self._receives[:, ~early]
        sent, got = matching.pair_ends(_ends(sends), _ends(receives))
        over = _ends(sends).other[sent] != UNDER_WAY  # Pairs that stay are found again, whatever else goes.
        sent, got = sent[over], got[over]
        seen = receives[_TIME, got] != NONE
        links = matching.message_links(_ends(sends), _ends(receives), sent[seen], got[seen])
        builder.note(matching.SKEWED, int(np.count_nonzero(links.end < links.start)))
        builder.note(matching.UNRECEIVED, int(np.count_nonzero(~seen)))
        self._add_links(links)

        sends, receives = np.delete(sends, sent, axis=1), np.delete(receives, got, axis=1)
        outgoing = self._jobs.elsewhere(sends[_JOB], _ends(sends).receiver, time)
        outgoing &= _ends(sends).other != UNDER_WAY
        incoming = self._jobs.elsewhere(receives[_JOB], _ends(receives).sender, time)
        builder.add_operations(Sends(sends[:_JOB, outgoing]))
        builder.add_operations(Receives(receives[:_JOB, incoming]))
        self._sends = sends[:, ~outgoing]
        self._receives = np.hstack([receives[:, ~incoming], self._receives[:, early]])
        if time == FOREVER:
            builder.note(matching.UNRECEIVED, self._sends.shape[1])
            builder.note(matching.UNSENT, int(np.count_nonzero(self._receives[_TIME] != NONE)))

    def _match_collectives(self, time: int) -> None:
        members = Members(self._members[:_JOB])
        keys = _key(members.communicator, members.operation)
        _, operation, present = np.unique(keys, return_inverse=True, return_counts=True)
        whole = present[operation] >= members.size
        links, notices = matching.match_collectives(members.where(whole))
        self._add_links(links)
        for notice, count in notices.items():
            self._builder.note(notice, count)
        loose = ~whole & self._jobs.reach_elsewhere(self._members[_JOB], members.size, time)
        self._builder.add_operations(members.where(loose))
        self._members = self._members[:, ~whole & ~loose]
        if time == FOREVER:
            self._builder.note(matching.INCOMPLETE, np.unique(operation[~whole & ~loose]).size)

    def _add_links(self, links: Links) -> None:
        """Communicators are numbered from 0, roughly in the order of their first use."""
        links = links.where(np.argsort(links.start))
        ids, firsts, where = np.unique(links.communicator, return_index=True, return_inverse=True)
        for communicator in ids[np.argsort(firsts)].tolist():
            self._small_ids.setdefault(communicator, len(self._small_ids))
        small = np.array([self._small_ids[communicator] for communicator in ids.tolist()], np.int64)
        self._builder.add_links(links.changed(communicator=small[where]))
