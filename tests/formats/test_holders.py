"""Blame for a wait goes to those who held the lock, by how long they did."""

import random
from collections import Counter
from itertools import pairwise

from contention import link, write_links

from timeloom.analysis.parallel.waits import waits
from timeloom.formats.model import LinkKind
from timeloom.formats.query.trace import Trace
from timeloom.formats.spool.libraries.holders import Allowance, Holds

WAITER = 0


def blame(parts, since=0):
    sums = Counter()
    for (begin, _), (end, thread) in pairwise([(since, None), *parts.tolist()]):
        assert begin <= end
        sums[thread] += end - begin
    return sums


def test_a_late_taker_is_blamed_only_while_it_holds_the_lock():
    holds = Holds()
    holds.release(1, 10, False)
    holds.take(2, 50)
    holds.release(2, 51, False)
    assert blame(holds.parts(0, WAITER, False, None)) == {1: 10, WAITER: 40, 2: 1}


def test_a_late_reader_that_lets_go_first_does_not_take_the_blame_of_an_early_one():
    holds = Holds()
    holds.take(2, 90)
    holds.release(2, 94, True)
    holds.release(1, 100, True)
    assert blame(holds.parts(0, WAITER, False, None)) == {1: 98, 2: 2}
    assert not len(holds.parts(0, WAITER, True, None))


def test_readers_share_each_instant_equally():
    chance = random.Random(1)
    for _ in range(100):
        spans = [sorted(chance.sample(range(60), 2)) for _ in range(chance.randrange(1, 7))]
        holds, expected = Holds(), Counter()
        for thread, (start, end) in sorted(enumerate(spans, 1), key=lambda each: each[1][1]):
            holds.take(thread, start * 60)
            holds.release(thread, end * 60, True)
        for instant in range(10, max(end for _, end in spans)):
            inside = [n for n, (start, end) in enumerate(spans, 1) if start <= instant < end] or [WAITER]
            expected.update(dict.fromkeys(inside, 60 // len(inside)))
        assert blame(holds.parts(600, WAITER, False, None), 600) == expected


def test_a_long_queue_has_few_links_and_each_holder_its_own_sum():
    threads, turns, now = 100, 10_000, 0
    holds, allowance, since = Holds(), Allowance(), dict.fromkeys(range(threads), 0)
    exact, kept, links = Counter(), Counter(), 0
    for turn in range(turns):
        thread = turn % threads
        parts = holds.parts(since[thread], thread, False, None)
        fitted = allowance.fitted(parts, since[thread], thread, threads)
        exact.update(blame(parts, since[thread]))
        kept.update(blame(fitted, since[thread]))
        links += len(fitted)
        since[thread] = now = now + (50_000 if turn == 7000 else 100 * (1 + thread % 3))
        holds.release(thread, now, False)
        holds.forget_before(min(since.values()))
        allowance.add_turn()
    assert links < 9 * turns and kept.total() == exact.total()
    assert all(abs(kept[thread] / exact[thread] - 1) < 0.03 for thread in exact)


def test_a_wait_with_several_holders_counts_once(tmp_path):
    parts = [(1, 5, 10), (WAITER, 10, 50), (2, 50, 51)]
    rows = [link(LinkKind.LOCK, holder, until, WAITER, 52, since) for holder, since, until in parts]
    with Trace(write_links(tmp_path / "run.h5", rows)) as trace:
        result = waits(trace)
    assert [(kind.lost, kind.waits) for kind in result.kinds] == [(46, 1)]
    assert [cause.lost for cause in result.causes] == [5, 1]
