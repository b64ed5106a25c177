import random
from collections import defaultdict, deque

import pytest

from timeloom.formats.combine.matching import (
    INCOMPLETE,
    SKEWED,
    UNRECEIVED,
    UNSENT,
    match_collectives,
    match_messages,
)
from timeloom.formats.model import NONE
from timeloom.formats.store.schema import Ends, Members, Role


@pytest.mark.parametrize("count", [0, 1, 500])
def test_messages_match_as_they_would_in_a_queue_for_each_channel(count):
    chance = random.Random(count)

    def ends():
        channels = ([chance.randrange(2) for _ in range(4)] for _ in range(count))
        return [(*key, chance.randrange(50), 0, time, NONE, NONE, 8) for time, key in enumerate(channels)]

    sends, receives = ends(), ends()
    queues, expected = defaultdict(deque), []
    for row in sorted(sends, key=lambda row: row[4]):
        queues[row[:4]].append(row[6])
    for row in sorted(receives, key=lambda row: row[4]):
        if queues[row[:4]]:
            expected.append((queues[row[:4]].popleft(), row[6]))

    links, notices = match_messages(Ends.of_rows(sends), Ends.of_rows(receives))
    assert sorted(zip(links.start, links.end, strict=True)) == sorted(expected)
    left = count - len(expected)
    assert notices == {UNRECEIVED: left, UNSENT: left, SKEWED: sum(end < start for start, end in expected)}


def collective(*members, size=3):
    """Members are (role, arrival, end), by process."""
    rows = [(0, p, size, 0, role, p, at, at, end, NONE) for p, (role, at, end) in enumerate(members)]
    links, notices = match_collectives(Members.of_rows(rows))
    found = zip(links.source, links.start, links.target, links.waiting, links.end, strict=True)
    return sorted(found), {notice: count for notice, count in notices.items() if count}


def test_a_barrier_links_the_last_to_arrive_to_the_others():
    found = collective((Role.NEEDS_ALL, 1, 11), (Role.NEEDS_ALL, 9, 10), (Role.NEEDS_ALL, 4, 12))
    assert found == ([(1, 9, 0, 1, 11), (1, 9, 2, 4, 12)], {})


def test_a_broadcast_waits_for_its_root_and_not_for_a_later_member():
    found = collective((Role.MAY_WAIT, 1, 20), (Role.ROOT, 5, 6), (Role.MAY_WAIT, 9, 10))
    assert found == ([(1, 5, 0, 1, 20)], {})


def test_only_the_root_of_a_reduction_waits():
    found = collective((Role.MAY_WAIT, 1, 20), (Role.GIVES, 2, 15), (Role.GIVES, 9, 10))
    assert found == ([(2, 9, 0, 1, 20)], {})


def test_leaving_a_barrier_before_another_arrives_shows_that_clocks_disagree():
    assert collective((Role.NEEDS_ALL, 1, 2), (Role.NEEDS_ALL, 9, 10), size=2) == ([], {SKEWED: 1})


def test_an_operation_that_lacks_a_member_is_counted_and_not_drawn():
    assert collective((Role.NEEDS_ALL, 1, 11), (Role.NEEDS_ALL, 9, 10)) == ([], {INCOMPLETE: 1})
