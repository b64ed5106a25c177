"""`record --locks`: who waited for whom, and that locks behave as they do without it."""

import signal
import sys
from collections import Counter
from itertools import pairwise

import pytest
from support import PROGRAMS, require, run, timeloom
from waiting import links_in, part, rows_in, waited

from timeloom.analysis.parallel.waits import waits
from timeloom.formats.model import LinkKind
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import Holds


@pytest.fixture
def scene(build, tmp_path):
    return lambda name, **options: waited(tmp_path, "locks", build("waits.c", "-pthread"), name, **options)


def blame(ran):
    return [(part(link.target), link.region, part(link.source)) for link in ran.links]


def test_every_kind_of_wait_points_to_the_thread_that_ended_it(scene):
    ran = scene("every")
    variants = ("", "timed", "clock")
    locks = [f"pthread_mutex_{variant}lock" for variant in variants] + ["mtx_lock", "mtx_timedlock"]
    locks += [f"pthread_rwlock_{variant}{side}lock" for side in ("rd", "wr") for variant in variants]
    signals = [f"pthread_cond_{variant}wait" for variant in variants] + ["cnd_wait", "cnd_timedwait"]
    signals += [f"sem_{variant}wait" for variant in variants]
    assert ran.flat == dict.fromkeys(locks + signals, 1)
    expected = [(LinkKind.LOCK, name) for name in locks] + [(LinkKind.SIGNAL, name) for name in signals]
    assert [(link.kind, link.region) for link in ran.links] == expected
    assert all(part(link.source) == "main" != part(link.target) for link in ran.links)
    assert all(link.waiting < link.start < link.end for link in ran.links)
    assert sorted(Counter(link.tag for link in ran.links).values()) == [3, 5, 5, 6]
    assert ran.complete and not ran.warnings


def test_an_uncontended_lock_logs_nothing(scene):
    ran = scene("uncontended")
    assert (ran.events, ran.links, ran.flat) == (0, [], {})


def test_a_wait_is_shared_out_among_its_holders(scene):
    ran = scene("holders")
    assert blame(ran) == [("main", "pthread_rwlock_wrlock", holder) for holder in ("first", "second")]
    first, second = ran.links
    assert first.waiting < first.start == second.waiting < second.start < second.end == first.end


def test_each_type_of_mutex_gives_the_same_results_as_without_wrappers(scene, build):
    run(build("waits.c", "-pthread"), "kinds")
    ran = scene("kinds")
    *earlier, (waiter, _, _) = blame(ran)
    timed_out = ("impatient", "pthread_mutex_timedlock", "main")
    assert earlier == [timed_out, *[("lock_waiter", "pthread_mutex_lock", "main")] * 3]
    assert waiter == "main" != part(ran.links[-1].source)  # The holder died, and so never let go.


def test_a_shared_mutex_points_to_the_other_process(scene):
    (link,) = scene("processes").links
    assert link.source.pid != link.target.pid
    assert (link.source.name, link.target.name) == ("waits", "lock_waiter")


def test_a_cancelled_wait_is_closed_and_takes_no_later_signal(scene):
    ran = scene("cancellation")
    assert ran.tree == {"pthread_cond_wait": 2} and not ran.warnings
    assert blame(ran) == [("cond_waiter", "pthread_cond_wait", "main")]


def test_a_join_points_to_the_thread_that_ended(scene):
    (link,) = scene("join").links
    assert (link.kind, link.region) == (LinkKind.SIGNAL, "pthread_join")
    assert part(link.target) == "main" != part(link.source)


def test_a_barrier_points_to_the_last_to_arrive(scene):
    ran = scene("barriers")
    assert ran.flat == {"pthread_barrier_wait": 6} and not ran.warnings
    assert blame(ran) == [("arriving", "pthread_barrier_wait", "main")] * 4
    assert {link.kind for link in ran.links} == {LinkKind.COLLECTIVE}
    assert list(Counter(link.start for link in ran.links).values()) == [2, 2]


def test_a_wait_for_a_signal_that_times_out_is_a_sleep(scene):
    ran = scene("timeouts")
    assert blame(ran) == [("main", f"{kind}_timedwait", "main") for kind in ("pthread_cond", "cnd", "sem")]
    assert all(link.kind == LinkKind.BLOCKED and link.waiting < link.start == link.end for link in ran.links)
    with Trace(ran.path) as trace:
        assert [(kind.kind, kind.waits) for kind in waits(trace).kinds] == [("sleep", 3)]


def test_every_long_hold_is_kept_once_its_lock_has_been_waited_for(scene):
    ran = scene("holds")
    for_mutex, sleep, for_rwlock = ran.links
    holds = [hold for hold in rows_in(ran.path, Holds) if part(hold.thread) == "main"]
    mutex, writer, reader = (for_mutex.tag, 0), (for_rwlock.tag, 0), (for_rwlock.tag, 1)
    assert [(hold.lock, hold.shared) for hold in holds] == [*[mutex] * 5, writer, reader, writer, mutex]
    assert all(hold.end - hold.start >= 1_000_000 for hold in holds)
    assert min(holds[n].end - holds[n].start for n in (6, 8)) >= 2_000_000  # Those that were taken twice.
    assert all(one.end <= following.start for one, following in pairwise(holds))
    assert (holds[0].end, holds[5].end) == (for_mutex.start, for_rwlock.start)
    assert holds[3].end <= sleep.waiting and sleep.end <= holds[4].start


def test_short_holds_are_left_out_and_do_not_hide_the_long_ones_of_another_lock(scene):
    holds = [hold for hold in rows_in(scene("mixed").path, Holds) if part(hold.thread) == "main"]
    assert sum(hold.shared for hold in holds) == 20
    assert all(hold.end - hold.start > 4500 for hold in holds)


def test_the_holds_of_a_contended_mutex_never_overlap(scene):
    holds = rows_in(scene("crowd").path, Holds)
    assert holds and all(one.end <= following.start for one, following in pairwise(holds))


def test_both_versions_of_a_condition_reach_their_own_function(scene):
    assert scene("versions").flat == {"pthread_cond_timedwait": 1}


def test_a_deadlock_shows_as_open_calls_and_names_the_holders(scene):
    ran = scene("deadlock", status=-signal.SIGKILL)
    one, other = (thread.tid for thread in ran.threads[:2])
    assert ran.flat == {"pthread_mutex_lock": 2}
    assert "marked unfinished: 2" in ran.warnings
    assert f"thread {one} for a lock that thread {other} held" in ran.warnings
    assert f"thread {other} for a lock that thread {one} held" in ran.warnings


def test_under_heavy_contention_no_instant_is_blamed_twice(scene):
    ran = scene("crowd")
    reached = {}
    for link in sorted(ran.links, key=lambda link: (link.waiting, link.start)):
        assert reached.get(link.target.tid, 0) <= link.waiting <= link.start <= link.end
        reached[link.target.tid] = link.start
    assert len(reached) == 8 and ran.complete


def test_links_follow_the_turns_however_long_the_queue(build, tmp_path):
    ran = waited(tmp_path, "locks", build("lock_queue.c", "-pthread"), 200, 4000)
    assert 1000 < len(ran.links) < 15 * 4000 and ran.complete


@pytest.mark.alone
def test_a_thread_that_takes_a_lock_late_is_not_blamed_for_the_time_before(build, tmp_path):
    blamed = Counter()
    for link in waited(tmp_path, "locks", build("late_taker.c", "-pthread")).links:
        blamed[part(link.source)] += (link.start - link.waiting) * (link.kind == LinkKind.LOCK)
    assert blamed["main"] > 0.9 * blamed.total() > 0


def test_cpp_types_are_seen_in_a_program_whose_allocator_locks(build, tmp_path):
    ran = waited(tmp_path, "locks", build("waits.cpp", "-std=c++17", "-pthread"))
    assert ran.flat["pthread_cond_clockwait"] == 1
    for region in ("pthread_mutex_clocklock", "pthread_rwlock_clockrdlock"):
        assert [part(link.source) for link in ran.links if link.region == region] == ["main"]


def victims_of_the_flush(links):
    """The flush is the one sleep that a worker has more than the others, and comes in its 110th request."""
    sleeps = [link for link in links if link.region == "usleep"]
    counts = Counter(link.target.tid for link in sleeps)
    assert sorted(counts.values()) == [200, 200, 200, 201]
    flush = [link for link in sleeps if counts[link.target.tid] == 201][109]
    assert flush.end - flush.waiting > 79_000_000
    locks = [link for link in links if link.kind == LinkKind.LOCK]
    during = [link for link in locks if link.waiting < flush.end and link.start > flush.waiting]
    assert all(link.source == flush.target and link.start > flush.end for link in during)
    return len({link.target.tid for link in during})


@pytest.mark.alone
def test_three_requests_wait_for_the_thread_in_flush_cache_with_no_rebuild(build, tmp_path):
    program, trace = build("locks.c", "-O2", "-pthread", "-DGATHER"), tmp_path / "run.h5"
    timeloom("record", "--locks", "--io", "-o", trace, "--", program)
    assert victims_of_the_flush(links_in(trace)) == 3
    with Trace(trace) as opened:
        assert any("50 µs or more" in remark for remark in opened.remarks)
        modules = {region.name: region.module for region in opened.regions if "libc" not in region.module}
        assert (modules["pthread_mutex_lock"], modules["usleep"]) == ("pthread", "I/O")


@pytest.mark.alone
def test_three_requests_wait_for_the_thread_in_flush_cache_when_instrumented(build, tmp_path):
    ran = waited(
        tmp_path, "locks,io", build("locks.c", "-O2", "-pthread", "-DGATHER", "-finstrument-functions")
    )
    assert victims_of_the_flush(ran.links) == 3
    assert ran.tree["worker/handle_request/update_table/flush_cache/usleep"] == 1
    assert ran.tree["worker/handle_request/update_table/pthread_mutex_lock"] >= 3


POOLS = """
import concurrent.futures as futures, threading, time
held = threading.Lock()
held.acquire()
held.acquire(timeout=0.01)
time.sleep(0.01)
for pool in futures.ProcessPoolExecutor, futures.ThreadPoolExecutor:
    with pool(2) as workers:
        print(sum(workers.map(abs, range(100))))
"""


def test_bash_a_compiler_and_python_run_unharmed(tmp_path):
    script = '"$1" -O1 "$2" -o fib && test -x fib && "$3" -c "$4" | sort | while read -r n; do echo $n; done'
    arguments = require("gcc"), PROGRAMS / "fib.c", sys.executable, POOLS
    ran = waited(tmp_path, "locks,io", "bash", "-ec", script, "bash", *arguments)
    assert ran.output == "4950\n4950\n"
    assert LinkKind.BLOCKED in {link.kind for link in ran.links}
