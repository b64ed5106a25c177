"""The steps of asyncio's tasks, what made each ready, and what it needed without waiting."""

import socket
import subprocess
import sys
from http.client import HTTPConnection
from types import SimpleNamespace

import numpy as np
import pytest
from probing import THROTTLED, logged
from pythons import TRACE, WITH_TIMELOOM, python
from support import PROGRAMS, TIMELOOM, long, run, timeloom

import timeloom as api
from timeloom.formats.model import NONE, Need
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import Dependencies, TaskSteps

CAUSES = PROGRAMS / "async_causes.py"
MS = 1_000_000


@pytest.fixture(params=["3.11", "3.14", *long("3.12", "3.13", "3.14t")])
def interpreter(request):
    return python(request.param)


def rows_of(table):
    names = [column.name for column in table.numbers]
    return [SimpleNamespace(**dict(zip(names, row, strict=True))) for row in table.matrix.T.tolist()]


class Steps:
    """A step goes by the name of a mark in it."""

    def __init__(self, path):
        with Trace(path) as trace:
            self.table = table = trace.store.read(TaskSteps)
            self.all, self.needs = rows_of(table), rows_of(trace.store.read(Dependencies))
        with api.open(path) as trace:
            marks = trace.sql("select name, utid, ts from thread_or_process_slice where category = 'mark'")
            self.marks = {row["name"]: (row["utid"], row["ts"]) for row in marks.rows}
        assert (table.suspended <= table.ready).all() and (table.ready <= table.start).all()
        for thread in set(table.thread):
            own = table.where(table.thread == thread)
            own = own.where(np.argsort(own.start))
            assert (own.start <= own.end).all() and (own.end[:-1] <= own.start[1:]).all()
            assert np.isin(own.suspended[own.suspended != NONE], own.end).all()
        assert all(
            need.start <= need.end == need.waiting for need in self.needs if need.source == need.target
        )

    def __getitem__(self, name):
        (step,) = (step for step in self.all if self.holds(step, *self.marks[name]))
        return step

    @staticmethod
    def holds(step, thread, time):
        return step.thread == thread and step.start <= time <= step.end

    def names_at(self, thread, time):
        steps = [step for step in self.all if self.holds(step, thread, time)]
        return [name for name, mark in self.marks.items() if any(self.holds(step, *mark) for step in steps)]

    def needed(self, kind):
        """The pairs of a source's name and its target's, on the loop's thread."""
        return {
            (source, target)
            for need in self.needs
            if need.kind == kind
            for source in self.names_at(need.source, need.start)
            for target in self.names_at(need.target, need.end) or ["unnamed"]
        }


def steps_of(folder, interpreter, case, **options):
    logged(folder, *WITH_TIMELOOM, interpreter, CAUSES, case, **options)
    return Steps(folder / TRACE)


def check_wakers(steps):
    for name in "future", "event", "queue", "lock", "chain", "creation", "end":
        woken, (thread, time) = steps[f"{name} woken"], steps.marks[f"{name} wakes"]
        assert woken.waker == thread and time <= woken.ready <= steps[f"{name} wakes"].end, name
    assert (steps["creation woken"].suspended, steps["creation woken"].lane) == (NONE, NONE)


def test_a_step_is_ready_within_the_step_that_woke_it(tmp_path, interpreter):
    steps = steps_of(tmp_path, interpreter, "wakers")
    check_wakers(steps)
    by_end = {step.end: step for step in steps.all}
    later = [step for step in steps.all if step.suspended != NONE]
    assert all(step.lane == by_end[step.suspended].lane != NONE for step in later)
    assert steps["future woken"].lane != steps["future wakes"].lane


def test_steps_are_known_when_asyncio_is_filtered_out(tmp_path):
    command = *WITH_TIMELOOM, sys.executable, CAUSES, "wakers"
    excluded = [f"--exclude={owner}.*" for owner in ("Handle", "BaseEventLoop", "Queue")]
    timeloom("record", "-o", tmp_path / "t.h5", *excluded, "--", *command)
    with api.open(tmp_path / "t.h5") as trace:
        assert not [row for row in trace.profile().rows if row.name == "Handle._run" and row.calls]
    check_wakers(Steps(tmp_path / "t.h5"))


def test_a_timer_is_ready_at_its_deadline_though_the_loop_is_busy(tmp_path, interpreter):
    steps = steps_of(tmp_path, interpreter, "timers")
    before, after = steps["before"], steps["after"]
    assert (after.waker, after.suspended) == (NONE, before.end)
    assert steps.marks["before"][1] + 19 * MS < after.ready < steps.marks["hog"][1] < after.start
    assert steps["timed out"].waker == NONE and steps["timed out"].ready > after.start + 9 * MS
    assert (steps["yielded"].waker, steps["yielded"].ready) == (after.thread, steps["timed out"].end)


def test_another_thread_is_a_waker_but_data_on_a_socket_has_none(tmp_path, interpreter):
    steps = steps_of(tmp_path, interpreter, "outside")
    for cause, woken in ("job", "job done"), ("call", "called"):
        thread, time = steps.marks[cause]
        assert steps[woken].waker == thread != steps[woken].thread and steps[woken].ready >= time
    for turn in "12":
        read = steps[f"read {turn}"]
        assert read.waker == NONE and read.ready >= steps.marks[f"send {turn}"][1]


def test_a_task_needs_the_children_that_it_awaited_and_no_others(tmp_path, interpreter):
    steps = steps_of(tmp_path, interpreter, "ends")
    resumed = "gather", "nested", "wait", "group", "done gather"
    firsts = {(f"{name} first", name) for name in (*resumed, "early group", "await", "early gather")}
    lasts = {(f"{name} last", name) for name in ("nested", "early gather", "done gather")}
    assert firsts | lasts <= steps.needed(Need.END)
    assert {source for source, _ in steps.needed(Need.END)} == {source for source, _ in firsts | lasts}
    ends = {(need.start, need.end) for need in steps.needs if need.kind == Need.END}
    for name in resumed[:4]:
        assert (steps[f"{name} first"].end, steps[name].start) in ends


def test_a_job_needs_its_submitter_and_a_gather_needs_each_job(tmp_path, interpreter):
    steps = steps_of(tmp_path, interpreter, "jobs")
    worker, time = steps.marks["first"]
    assert any(
        (need.kind, need.target) == (Need.START, worker)
        and steps.holds(steps["submitted"], need.source, need.start)
        and need.end <= time
        for need in steps.needs
    )
    (ended,) = (need for need in steps.needs if need.kind == Need.END and need.end == steps["both"].start)
    assert ended.source == worker and time <= ended.start < steps["both"].ready


@pytest.mark.parametrize("ending", ["pool.shutdown()", "pass"])
def test_an_idle_worker_ends_because_its_pool_shuts_down(tmp_path, interpreter, ending):
    program = f"""if True:
        from concurrent.futures import ThreadPoolExecutor
        from timeloom import mark
        pool = ThreadPoolExecutor()
        pool.submit(mark, "job").result()
        mark("last")
        {ending}
    """
    logged(tmp_path, *WITH_TIMELOOM, interpreter, "-c", program)
    steps = Steps(tmp_path / TRACE)
    (main, time), (worker, _) = steps.marks["last"], steps.marks["job"]
    (told,) = (
        need
        for need in steps.needs
        if (need.kind, need.target, need.waiting) == (Need.SIGNAL, worker, need.end) and need.start > time
    )
    assert told.source == main


def test_an_item_needs_its_put_and_a_join_needs_each_worker(tmp_path, interpreter):
    steps = steps_of(tmp_path, interpreter, "queues")
    assert steps.needed(Need.SIGNAL) == {("put a", "got a"), ("put b", "got b")}
    assert steps.needed(Need.END) == {("got b", "joined")}
    assert steps.holds(steps["got a"], steps["joined"].waker, steps["joined"].ready)


def test_an_eager_tasks_first_step_is_part_of_its_creators(tmp_path):
    steps = steps_of(tmp_path, python("3.13"), "eager")
    assert steps["at once"] == steps["creator"]
    assert (steps["later"].suspended, steps["later"].waker) == (steps["creator"].end, NONE)
    assert NONE != steps["later"].lane != steps["creator"].lane == steps["both"].lane
    assert ("at once", "both") in steps.needed(Need.END)


def test_loops_in_turn_and_on_threads_have_every_step_though_throttled(tmp_path, interpreter):
    table = steps_of(tmp_path, interpreter, "loops", policy=THROTTLED).table
    # In each of five runs: 500 tasks of two steps, their parent's 501, and two tasks that shut the loop down.
    assert len(table) == 5 * (1000 + 501 + 2)
    assert np.count_nonzero(table.suspended == NONE) == 5 * (500 + 1 + 2)
    assert (table.waker == table.thread).all() and len(set(table.thread)) == 4


def test_a_recording_that_stops_within_a_step_does_not_keep_its_task(tmp_path):
    program = """if True:
        import asyncio, gc, timeloom, weakref
        async def main():
            with timeloom.recording("t.h5"):
                await asyncio.sleep(0.001)
                timeloom.mark("slept")
            return weakref.ref(asyncio.current_task())
        task = asyncio.run(main())
        gc.collect()
        assert task() is None
    """
    run(sys.executable, "-c", program, cwd=tmp_path)
    assert Steps(tmp_path / "t.h5")["slept"].waker == NONE


def test_a_servers_requests_are_made_ready_by_its_sockets(tmp_path):
    (tmp_path / "service.py").write_text(
        "import asyncio, timeloom\n"
        "async def app(scope, receive, send):\n"
        "    timeloom.mark(f'asked {scope[\"path\"]}')\n"
        "    await asyncio.sleep(0.005)\n"
        "    timeloom.mark(f'answered {scope[\"path\"]}')\n"
        "    await send({'type': 'http.response.start', 'status': 204})\n"
        "    await send({'type': 'http.response.body'})\n"
    )
    with socket.create_server(("127.0.0.1", 0)) as listener:
        options = (
            "--fd",
            str(listener.fileno()),
            "--loop",
            "asyncio",
            "--lifespan",
            "off",
            "--log-level",
            "error",
        )
        command = [
            TIMELOOM,
            "record",
            "-o",
            "t.h5",
            "--",
            sys.executable,
            "-m",
            "uvicorn",
            "service:app",
            *options,
        ]
        with subprocess.Popen(command, cwd=tmp_path, pass_fds=[listener.fileno()]) as recorder:
            try:
                connection = HTTPConnection("127.0.0.1", listener.getsockname()[1], timeout=60)
                for number in range(20):
                    connection.request("GET", f"/{number}")
                    assert connection.getresponse().read() == b""
                connection.close()
            finally:
                recorder.terminate()
    steps = Steps(tmp_path / "t.h5")
    for number in range(1, 20):
        asked, answered = steps[f"asked /{number}"], steps[f"answered /{number}"]
        assert (asked.waker, asked.suspended) == (NONE, NONE)
        assert asked.ready >= steps[f"answered /{number - 1}"].end
        assert (answered.waker, answered.suspended, answered.lane) == (NONE, asked.end, asked.lane)
        assert answered.ready > asked.start + 4 * MS
