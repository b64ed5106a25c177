"""`record --locks` sees the futexes of Rust, C++ and any other caller of libc's `syscall`."""

import pytest
from pythons import python
from support import long, run, timeloom
from waiting import links_in, part, waited

from timeloom.formats.model import LinkKind


@pytest.fixture
def scene(build, tmp_path):
    return lambda name, parts="locks": waited(tmp_path, parts, build("futexes.c", "-pthread"), name)


def test_every_kind_of_wake_points_to_its_thread(scene):
    ran = scene("wakes")
    expected = dict.fromkeys(["one", "two", "even", "left", "right", "taken", "front"], "main")
    expected |= dict.fromkeys(["odd", "passed_over", "moved", "unmoved"], "other")
    assert {part(link.target): part(link.source) for link in ran.links} == expected
    assert all(link.kind == LinkKind.SIGNAL and link.waiting < link.start < link.end for link in ran.links)
    assert ran.flat == {"futex": 11} and not ran.warnings


def test_a_futex_that_fails_keeps_its_error_and_only_a_timeout_is_a_sleep(scene):
    ran = scene("failures")
    (link,) = ran.links
    assert link.kind == LinkKind.BLOCKED and link.end - link.waiting >= 4_900_000 and not ran.warnings


@pytest.mark.parametrize("parts", ["locks", "io"])
def test_other_system_calls_pass_through_even_one_that_changes_its_stack(scene, build, parts):
    run(build("futexes.c", "-pthread"), "others")
    assert "futex" not in scene("others", parts).flat


def test_without_the_option_no_futex_is_logged(scene):
    assert "futex" not in scene("wakes", "io").flat


def first_waits(links):
    """Of each thread that main woke."""
    woken = (link for link in reversed(links) if part(link.source) == "main" != part(link.target))
    return {part(link.target): (link.kind, link.region) for link in woken}


def test_the_waits_of_rust_are_seen_and_its_locks_are_told_apart(build, tmp_path):
    timeloom("record", "--locks", "-o", tmp_path / "run.h5", "--", build("waits.rs", "-O", compiler="rustc"))
    links = links_in(tmp_path / "run.h5")
    found = first_waits(links)
    locks = [found.pop(name) for name in ("mutex", "reader", "writer")]
    assert found == dict.fromkeys(["condvar", "channel", "park", "barrier"], (LinkKind.SIGNAL, "futex"))
    # An older library waits in a function that all its callers share.
    shared = "::futex::futex_wait" in run("nm", "-C", build("waits.rs", "-O", compiler="rustc")).stdout
    assert locks == [(LinkKind.SIGNAL if shared else LinkKind.LOCK, "futex")] * 3
    assert (links[-1].kind, links[-1].region) == (LinkKind.BLOCKED, "futex")


def test_the_waits_of_cpp_20_are_seen(build, tmp_path):
    ran = waited(tmp_path, "locks", build("atomic_waits.cpp", "-std=c++20", "-O1", "-pthread"))
    futexes = "atomic", "flag", "latch", "barrier", "semaphore", "future", "static"
    expected = dict.fromkeys(futexes, (LinkKind.SIGNAL, "futex"))
    assert first_waits(ran.links) == expected | {"once": (LinkKind.SIGNAL, "pthread_once")}
    assert ran.flat["pthread_once"] == 2 and ran.complete and not ran.warnings


PYTHON = """
import concurrent.futures as futures, queue, threading, time

def once_asleep(tid, wake):
    # Waits for the GIL have a timeout, and these have none.
    while len(call := open(f"/proc/self/task/{tid}/syscall").read().split()) < 5 or call[4] != "0x0":
        time.sleep(0.001)
    print(tid, threading.get_native_id())
    wake()

def scene(wait, wake):
    thread = threading.Thread(target=wait)
    thread.start()
    once_asleep(thread.native_id, wake)
    thread.join()

lock, items = threading.Lock(), queue.Queue()
lock.acquire()
scene(lock.acquire, lock.release)
scene(items.get, lambda: items.put(1))
with futures.ThreadPoolExecutor(1) as pool:
    future = pool.submit(items.get)
    scene(future.result, lambda: items.put(1))
    print(pool.submit(threading.get_native_id).result())
"""


@pytest.mark.parametrize("version", ["3.11", "3.13", *long("3.12", "3.14", "3.14t")])
def test_a_python_thread_that_waits_points_to_its_waker(version, tmp_path):
    ran = waited(tmp_path, "locks", python(version), "-c", PYTHON)
    locking, main, getting, _, expecting, _, worker = map(int, ran.output.split())
    woken = (link for link in ran.links if link.kind == LinkKind.SIGNAL and link.region.startswith("sem_"))
    pairs = {(link.target.tid, link.source.tid) for link in woken}
    assert pairs >= {(locking, main), (getting, main), (expecting, worker)}
