"""Pairing sends with receives, and the members of collective operations, by MPI's rules of order.

Rows with equal times must come in the order in which they happened.
"""

import numpy as np

from timeloom.formats.base.arrays import Flags, Ints
from timeloom.formats.model import NONE, LinkKind, Notice
from timeloom.formats.store.schema import Ends, Links, Members, Role

UNRECEIVED = Notice("unmatched_sends", "Sends with no matching receive are not drawn: {count}.")
UNSENT = Notice("unmatched_receives", "Receives with no matching send are not drawn: {count}.")
INCOMPLETE = Notice(
    "unmatched_collectives", "Collective operations whose members do not all agree are not drawn: {count}."
)
SKEWED = Notice(
    "skewed_clocks",
    "The ranks' clocks disagree, so times cannot be compared between them. "
    "Messages and collective operations that seem to end before they begin: {count}.",
)


def row_hash(*columns: Ints) -> Ints:
    """64 bits for each row."""
    key = np.zeros(columns[0].size, np.uint64)
    for column in columns:
        key = (key ^ column.astype(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
        key ^= key >> np.uint64(32)
    return key.view(np.int64)


def _changes(*keys: Ints) -> Flags:
    """Which of the sorted rows begin a run of equal keys."""
    first = np.zeros(keys[0].size, np.bool_)
    first[:1] = True
    for key in keys:
        first[1:] |= key[1:] != key[:-1]
    return first


def turns_of(times: Ints, *keys: Ints) -> Ints:
    """For each row, how many rows with its keys came before it."""
    order = np.lexsort((times, *keys))
    places = np.arange(times.size)
    turns = np.empty_like(places)
    turns[order] = places - np.maximum.accumulate(places * _changes(*(key[order] for key in keys)))
    return turns


def pair_ends(sends: Ends, receives: Ends) -> tuple[Ints, Ints]:
    """The nth send of a communicator, sender, receiver and tag goes to the nth receive that was posted.

    Returns the rows of the sends, and those of their receives.
    """
    sides = []
    for ends in (sends, receives):
        channel = ends.communicator, ends.sender, ends.receiver, ends.tag
        sides.append(np.array([turns_of(ends.posted, *channel), *channel]))
    keys = np.hstack(sides)
    order = np.lexsort(keys)  # It is stable, so a send comes right before its receive.
    second = np.flatnonzero(~_changes(*keys[:, order]))
    return order[second - 1], order[second] - sends.time.size


def message_links(sends: Ends, receives: Ends, sent: Ints, got: Ints) -> Links:
    """One for each message, and then one for each sender that its receiver kept waiting."""
    sends, receives = sends.where(sent), receives.where(got)
    posted_earlier = (receives.waiting == NONE) | (receives.other < receives.waiting)
    messages = Links.of(
        kind=LinkKind.MESSAGE,
        source=sends.thread,
        start=sends.time,
        target=receives.thread,
        end=receives.time,
        waiting=receives.waiting,
        region=receives.region,
        bytes=np.where(sends.bytes == NONE, receives.bytes, sends.bytes),
        tag=sends.tag,
        communicator=sends.communicator,
        posted=np.where(posted_earlier, receives.other, NONE),
        completed=np.where(sends.waiting == sends.time, NONE, sends.other),
    )

    def holds_up(times: Ints) -> Flags:
        found: Flags = (sends.waiting != NONE) & (sends.waiting < times) & (times < sends.other)
        return found

    # Most MPIs move a large message only while its receiver is inside them, so posting it is not enough.
    ready = np.maximum(*(np.where(holds_up(t), t, NONE) for t in (receives.other, receives.waiting)))
    late, sends = messages.where(ready != NONE), sends.where(ready != NONE)
    ends = {"source": late.target, "start": ready[ready != NONE], "target": late.source, "end": sends.other}
    late = late.changed(kind=LinkKind.READY, waiting=sends.waiting, region=sends.region, **ends)
    return Links.joined([messages, late.changed(posted=NONE, completed=NONE)])


def match_messages(sends: Ends, receives: Ends) -> tuple[Links, dict[Notice, int]]:
    sent, got = pair_ends(sends, receives)
    seen = receives.time[got] != NONE
    links, matched = message_links(sends, receives, sent[seen], got[seen]), int(np.count_nonzero(seen))
    return links, {
        UNRECEIVED: sends.time.size - matched,
        UNSENT: int(np.count_nonzero(receives.time != NONE)) - matched,
        SKEWED: int(np.count_nonzero(links.end < links.start)),
    }


def match_collectives(members: Members) -> tuple[Links, dict[Notice, int]]:
    """A link from the last to arrive, or a broadcast's root, to each member that was waiting for it then.

    All members of a communicator start its collective operations in the same order.
    """
    turns = turns_of(members.arrival, members.communicator, members.process)
    # The member that was waited for comes last in each operation.
    order = np.lexsort((members.arrival, members.role == Role.ROOT, turns, members.communicator))
    first = _changes(members.communicator[order], turns[order])
    operation = np.cumsum(first) - 1
    sizes = np.bincount(operation)
    awaited = order[np.cumsum(sizes) - 1][operation]

    odd = (members.size[order] != sizes[operation]) | (members.operation[order] != members.operation[awaited])
    broken = np.bincount(operation[odd], minlength=sizes.size) > 0
    others = ~broken[operation] & (order != awaited) & (members.role[order] != Role.GIVES)
    start, waiting = members.arrival[awaited], members.waiting[order]
    early = members.end[order] < start
    skewed = np.unique(operation[others & early & (members.role[order] == Role.NEEDS_ALL)])

    waited = others & ~early & (waiting != NONE) & (waiting < start)
    source, target = awaited[waited], order[waited]
    links = Links.of(
        kind=LinkKind.COLLECTIVE,
        source=members.thread[source],
        start=members.arrival[source],
        target=members.thread[target],
        end=members.end[target],
        waiting=members.waiting[target],
        region=members.region[target],
        communicator=members.communicator[target],
    )
    return links, {INCOMPLETE: int(broken.sum()), SKEWED: skewed.size}
