"""`record --locks` ties each item that was taken without a wait to the moment when it was put."""

import random
import sys
from itertools import pairwise

import numpy as np
import pytest
from support import long
from waiting import rows_in, waited

from timeloom.formats.base.arrays import FOREVER
from timeloom.formats.model import LinkKind, Need, TrackKind
from timeloom.formats.query import occurrences
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.formats.spool.libraries.queues import dependencies, needed_signals
from timeloom.formats.store.schema import Dependencies


def signals_in(path):
    return [row for row in rows_in(path, Dependencies) if row.kind == Need.SIGNAL]


def starts_of(trace, name):
    wanted = np.array([region.name == name for region in trace.regions])
    calls = occurrences.all_calls(trace, Selection().tracks(trace, TrackKind.REGIONS), wanted, (0, FOREVER))
    return np.sort(calls[occurrences.START])


@pytest.mark.parametrize("style", ["conditions", "semaphores", *long("one_condition", "tallied")])
def test_a_slow_consumer_needs_each_item_to_have_been_put(build, tmp_path, style):
    program = build("slow_consumer.c", "-pthread", "-finstrument-functions")
    ran = waited(tmp_path, "locks", program, "produce", style, 100)
    with Trace(ran.path) as trace:
        puts, takes = starts_of(trace, "put"), starts_of(trace, "take")
    waits = [link for link in ran.links if link.region in ("pthread_cond_wait", "sem_wait")]
    needs = [row for row in signals_in(ran.path) + waits if row.target.tid == row.target.pid]
    pairs = {(np.searchsorted(puts, row.start), np.searchsorted(takes, row.end)) for row in needs}
    assert pairs == {(item, item) for item in range(1, 101)}
    assert all(row.start <= row.waiting == row.end for row in signals_in(ran.path))


def test_a_lock_that_is_made_of_a_semaphore_or_a_condition_fixes_no_order(build, tmp_path):
    assert not signals_in(waited(tmp_path, "locks", build("waits.c", "-pthread"), "homemade").path)


THREADS = """
import threading, time
def naps():
    for _ in range(100):
        sum(range(40_000)), time.sleep(0.0005)
threads = [threading.Thread(target=naps) for _ in range(2)]
for thread in threads:
    thread.start()
sum(n for n in range(2_000_000))
"""


def test_the_gil_is_no_queue(tmp_path):
    ran = waited(tmp_path, "locks", sys.executable, "-c", THREADS)
    assert any(link.region == "pthread_cond_timedwait" for link in ran.links)
    assert not [row for row in signals_in(ran.path) if row.waiting == row.end]


def test_a_wait_in_slices_needs_its_signal_from_the_first(build, tmp_path):
    ran = waited(tmp_path, "locks", build("impatient.c", "-pthread"))
    slices = [link for link in ran.links if link.region == "pthread_cond_timedwait"]
    assert len(slices) > 1 and {link.kind for link in slices[:-1]} == {LinkKind.BLOCKED}
    # A thread that is held up between two slices begins anew.
    breaks = [later for one, later in pairwise(slices) if later.waiting - one.end > 100_000]
    first, last = [slices[0], *breaks][-1], slices[-1]
    expected = [(last.source.tid, last.start, last.end, first.waiting)]
    found = [(row.source.tid, row.start, row.end, row.waiting) for row in signals_in(ran.path)]
    assert found == expected * (first is not last and last.kind == LinkKind.SIGNAL)


def test_a_take_needs_the_last_noted_put_up_to_its_own():
    chance = random.Random(1)
    for _ in range(50):
        puts, takes, expected = [], [], set()
        for watch in range(3):
            each, base, items = chance.randint(1, 3), chance.randrange(9), chance.randint(8, 30)
            noted = [item for item in range(1, items + 1) if chance.random() < 0.5]
            puts += [(item, 0, 7, watch, base + item) for item in noted]
            ends = {}
            for take in range(1, each * items + 1):
                takes.append((100 + take, 1 + watch, 7, watch, base, items, take))
                ends.setdefault(max((n for n in noted if (n - 1) * each < take), default=0), 100 + take)
            expected |= {(start, 1 + watch, end) for start, end in ends.items() if start}
        chance.shuffle(puts), chance.shuffle(takes)
        rows = dependencies(np.array(puts).T, needed_signals(np.array(takes).T))
        assert sorted(zip(rows.start, rows.target, rows.end, strict=True)) == sorted(expected)


def test_a_take_that_found_the_queue_empty_needs_nothing():
    puts, takes = np.array([[1, 0, 7, 0, 1]]).T, np.array([[5, 1, 7, 0, 0, 1, 2]]).T
    assert not len(dependencies(puts, needed_signals(takes)))
