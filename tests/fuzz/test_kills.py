"""SIGKILL at any moment of a recording. `pytest -s` shows the phase that each kill met.

A moment is a landmark and a random delay after it. Speed decides which phase that falls in, and every phase
must pass, so the checks go by what was left and never by what was aimed at.
"""

import fcntl
import itertools
import os
import select
import signal
import subprocess
import time
from contextlib import suppress

import pytest
from fuzzing import cases
from support import TIMELOOM, run

from timeloom.commands import recover
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.profiles.profile import Selection, profile
from timeloom.formats.query.trace import Trace
from timeloom.formats.spool.folder import Spool

pytestmark = pytest.mark.long

CALLS = {"main": 1, "worker": 3, "round_of": 900, "step": 900_000}
PATIENCE = 600  # Seconds, after which something hangs.

# When each has been passed, and the longest delay after it. The default run takes the first four.
LANDMARKS = [
    (lambda spool, said: "started" in said, 0.1),
    (lambda spool, said: "status" in said, 0.5),
    (lambda spool, said: spool.folder.exists(), 0.01),
    (lambda spool, said: spool.trace.exists(), 0.005),
    (lambda spool, said: True, 0.4),
    (lambda spool, said: spool.header.exists(), 0.005),
    (lambda spool, said: "started" in said, 0.03),
    (lambda spool, said: "result" in said, 0.01),
    (lambda spool, said: any(spool.folder.glob(".trace.h5.*")), 0.3),
    (lambda spool, said: spool.folder.with_suffix("").exists(), 0.02),
]
KILLS = list(zip(cases("kills", 4), itertools.cycle(LANDMARKS)))


def processes_of(session, but):
    """Descriptors of the living. The leader is not yet reaped, so nothing else can have its session's id."""
    found = {}
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with suppress(OSError):
            if pid not in but and os.getsid(pid) == session:
                descriptor = os.pidfd_open(pid)
                if select.select([descriptor], [], [], 0)[0]:
                    os.close(descriptor)
                else:
                    found[pid] = descriptor
    return found


def end_session(session, kill):
    """Wait for all that the recorder started. An idle follower could starve, so it is hurried or killed."""
    seen = set()
    while found := processes_of(session, but=seen):
        for pid, descriptor in found.items():
            with suppress(ProcessLookupError), open(descriptor, "rb", buffering=0):
                starved = False
                try:
                    os.sched_setscheduler(pid, os.sched_getscheduler(0), os.sched_param(0))
                except PermissionError:
                    starved = True
                if kill or starved:
                    signal.pidfd_send_signal(descriptor, signal.SIGKILL)
                assert starved or select.select([descriptor], [], [], PATIENCE)[0], f"{pid} lives on"
        seen |= found.keys()


def record_and_kill(command, spool, landmark, delay, alone):
    """Returns what the program said."""
    output = spool.folder.with_name("said")
    with output.open("w") as said:
        streams = {"stdin": subprocess.DEVNULL, "stdout": said, "stderr": subprocess.DEVNULL}
        recorder = subprocess.Popen(command, start_new_session=True, **streams)
    ended = os.WEXITED | os.WNOWAIT
    try:
        deadline = time.monotonic() + PATIENCE
        while not os.waitid(os.P_PID, recorder.pid, ended | os.WNOHANG):
            assert time.monotonic() < deadline, "the recorder hangs"
            with suppress(FileNotFoundError):
                if landmark(spool, output.read_text()):
                    break
            time.sleep(0.002)
        time.sleep(delay)
        os.kill(recorder.pid, signal.SIGKILL)
        os.waitid(os.P_PID, recorder.pid, ended)
        end_session(recorder.pid, kill=not alone)
    finally:
        os.kill(recorder.pid, signal.SIGKILL)
        end_session(recorder.pid, kill=True)
        status = recorder.wait()
    assert status in (0, -signal.SIGKILL)
    return output.read_text()


def check_figures(path, whole, longest):
    with Trace(path) as trace:
        calls = {}
        for metric in trace.metrics:
            rows = profile(trace, Selection(metric.name)).rows
            assert all(0 <= row.exclusive <= row.inclusive for row in rows)
            if metric.name == "time":
                assert all(row.inclusive <= trace.duration * CALLS["worker"] for row in rows)
                calls = {row.name: row.calls for row in rows if row.name in CALLS or row.calls}
        assert 0 <= trace.duration <= longest
        assert all(0 <= count <= CALLS[name] for name, count in calls.items()), calls
        names = {notice.name for notice in trace.notices}
        assert "events-damaged" not in names
        if whole:
            assert (calls, trace.run.exit_status) == (CALLS, 0)
            assert not names & {"interrupted", "events-cut-off", "samples-cut-off"}
        else:
            assert "interrupted" in names and not trace.complete
        return calls


def check_remains(spool, said, began):
    """Returns the phase in which the recorder died."""
    path = spool.folder.with_suffix("")
    assert {each.name for each in path.parent.iterdir()} <= {"said", path.name, spool.folder.name}
    if path.exists():
        check_figures(path, True, time.monotonic_ns() - began)
        return "trace renamed, spool still there" if spool.folder.exists() else "all done"
    if not spool.folder.exists():
        assert not said
        return "nothing left yet"
    descriptor = os.open(spool.folder, os.O_RDONLY)
    fcntl.flock(descriptor, fcntl.LOCK_EX)  # A killed fork of the recorder holds it until it is gone.
    os.close(descriptor)
    if not spool.header.exists():
        assert not said
        with pytest.raises(TimeloomError, match="nothing to recover"):
            recover.command.main([str(spool.folder)], standalone_mode=False)
        return "folder made, program not started"
    finished, built = spool.read_header().finished, spool.trace.exists()
    recover.command.main([str(spool.folder)], standalone_mode=False)
    calls = check_figures(path, finished, time.monotonic_ns() - began)
    if finished:
        return "trace built, not renamed" if built else "spool whole, trace being built"
    return "all calls spooled" if calls == CALLS else "some calls spooled" if calls else "no call spooled"


@pytest.fixture(scope="module")
def program(build):
    """A command that also says how the program ended, and what it says when it is left alone."""
    binary = build("survivor.c", "-O2", "-finstrument-functions", "-pthread")
    command = ["sh", "-c", '"$0"; echo status $?', binary]
    return command, run(*command).stdout


@pytest.mark.parametrize(("case", "moment"), KILLS, ids=[label for (label, _), _ in KILLS])
def test_a_killed_recorder_harms_no_program_and_leaves_a_true_trace(program, tmp_path, case, moment):
    (_, chance), (landmark, longest), (command, expected) = case, moment, program
    spool, alone = Spool.beside(tmp_path / "run.h5"), chance.random() < 0.6
    options = chance.choice([[], ["--no-throttle"], ["--no-throttle"], ["--summarize"]])
    command = [TIMELOOM, "record", *options, "-o", tmp_path / "run.h5", "--", *command]
    began = time.monotonic_ns()

    said = record_and_kill(command, spool, landmark, chance.uniform(0, longest), alone)

    if alone:
        assert said in ("", expected)
    print(f"\nphase: {check_remains(spool, said, began)}; {'alone' if alone else 'with all the others'}")
