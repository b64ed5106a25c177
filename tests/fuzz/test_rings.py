"""Far more threads than cores, which come and go under a rain of signals. Each one's counts must be exact."""

import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from types import SimpleNamespace

import probing
import pytest
from fuzzing import cases
from probing import COUNTED, LOGGED, SUMMARIZED, THROTTLED, spooling
from support import run

from timeloom.formats.profiles.profile import Selection, profile
from timeloom.formats.query.trace import Trace
from timeloom.formats.spool.reader import build_trace
from timeloom.formats.spool.segments import segments_of
from timeloom.recorder.drain import Drain
from timeloom.recorder.flight import Keeping

FUNCTIONS = "leaf", "descend", "handler", "tick"


@pytest.fixture
def crowd(build):
    return build("crowd.c", "-O2", "-pthread", "-finstrument-functions")


def counted_by_program(output):
    rows = [line.split() for line in output.splitlines() if line != "full"]
    return {name: {f: int(n) for f, n in zip(FUNCTIONS, row, strict=True) if int(n)} for name, *row in rows}


def check(spool, output, threads, case):
    """Returns the names of the trace's notices."""
    build_trace(spool, spool.trace)
    with Trace(spool.trace) as trace:
        counted = {
            thread.name: {
                row.name: row.calls
                for row in profile(trace, Selection("time", threads=(index,))).rows
                if row.calls
            }
            for index, thread in enumerate(trace.threads)
        }
        starter = {"crowd": {}} if trace.has_timeline else {}  # It logs nothing.
        assert counted == counted_by_program(output) | starter, case
        assert len(trace.threads) == threads + len(starter) and trace.complete, case
        assert any("handler" in calls for calls in counted.values()), case
        notices = {notice.name for notice in trace.notices}
    shutil.rmtree(spool.folder)
    return notices


@pytest.mark.parametrize(
    "policy", [LOGGED, THROTTLED, COUNTED, SUMMARIZED], ids=["logged", "throttled", "counted", "summarized"]
)
def test_threads_that_come_and_go_have_the_counts_that_they_made(crowd, tmp_path, policy):
    for case, chance in cases(f"crowd {policy}", 1):
        chains = chance.choice([40, 60, 120])
        with spooling(tmp_path, policy) as (spool, environment):
            output = run(crowd, chance.randrange(2**30), chains, 120 // chains, 3, env=environment).stdout
        check(spool, output, 123, case)


def test_threads_whose_rings_fill_and_wrap_have_the_counts_that_they_made(crowd, tmp_path, monkeypatch):
    for case, chance in cases("full rings", 1):
        # A pipe that nobody reads yet is a disk that has stalled.
        reading, writing = os.pipe()
        disk = SimpleNamespace(open=lambda *mode, fd=writing, **options: open(fd, "wb", **options))  # noqa: SIM115
        monkeypatch.setattr(probing, "Drain", lambda _, *rest, disk=disk: Drain(disk, *rest))
        with (
            open(reading, "rb") as pipe,
            ThreadPoolExecutor(1) as pool,
            spooling(tmp_path) as (spool, environment),
            ExitStack() as running,
        ):
            try:
                command = [crowd, *map(str, [chance.randrange(2**30), 30, 3, 6]), "fill"]
                program = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)
                running.enter_context(program)
                program.stdout.readline()
            finally:
                events = pool.submit(pipe.read)
            output = program.stdout.read()
        assert program.returncode == 0, case
        spool.events.write_bytes(events.result())
        assert check(spool, output, 96, case) == {"stalled-us"}, case


def _paths_from(spool, segment, moment):
    """The calls and the time of each thread's paths after a moment, as the segments from one on give them."""
    origin = spool.read_header().origin
    for older in segments_of(spool.events):
        if older.number < segment.number:
            older.path.unlink()
    build_trace(spool, spool.trace, force=True)
    with Trace(spool.trace) as trace:
        assert trace.complete
        selection = Selection("time", moment - max(origin, segment.start), as_logged=True)
        return {
            (thread.tid, tuple(row.path)): (row.calls, row.inclusive)
            for index, thread in enumerate(trace.threads)
            for row in profile(trace, replace(selection, threads=(index,)), "path").rows
        }


def test_a_segments_past_stands_for_all_the_segments_before_it(crowd, tmp_path):
    for case, chance in cases("segments", 1):
        keeping = Keeping(hour := 3600 * 10**9)
        with spooling(tmp_path, replace(LOGGED, keeping=keeping, spool_limit=1 << 20)) as (
            spool,
            environment,
        ):
            run(crowd, chance.randrange(2**30), 6, 5, 3, env=environment)
        spool.write_header(replace(spool.read_header(), last=hour))
        first, *_, recent, following, _ = segments_of(spool.events)
        expected = _paths_from(spool, first, following.start)
        assert expected and _paths_from(spool, recent, following.start) == expected, case
        shutil.rmtree(spool.folder)
