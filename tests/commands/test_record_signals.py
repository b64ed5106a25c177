"""A signal that is sent to the recorder reaches the program, once."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from probing import calls_in
from support import TIMELOOM, timeloom

# A SIGCONT and a signal that suspends undo each other.
APART = {signal.SIGKILL, signal.SIGSTOP, signal.SIGCHLD, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}
EVERY = sorted(signal.valid_signals() - APART)
LAST = signal.SIGRTMAX


@contextmanager
def recorder_of(folder, *words):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [TIMELOOM, "record", *map(str, words)]
    with subprocess.Popen(command, cwd=folder, text=True, process_group=0, **pipes) as recorder:
        try:
            yield recorder
        finally:
            if recorder.poll() is None:
                os.killpg(recorder.pid, signal.SIGKILL)


def logged_so_far(recorder):
    """Signals are passed on in order, so one more shows that all before it have come."""
    recorder.send_signal(LAST)
    return [tuple(map(int, line.split())) for line in iter(recorder.stdout.readline, f"{LAST} 0\n")]


def state_of(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_sigusr1_reaches_the_program_and_the_trace_is_whole(build, tmp_path):
    program = build("sigusr1_to_recorder.c", "-finstrument-functions")
    with recorder_of(tmp_path, "-o", "run.h5", program) as recorder:
        wait_until((tmp_path / "ready").exists)
        recorder.send_signal(signal.SIGUSR1)
        assert (recorder.communicate()[0], recorder.returncode) == ("usr1\nend\n", 0)
    assert calls_in(tmp_path / "run.h5").flat["tick"] == 150


@pytest.mark.parametrize("way", [["-o", "run.h5"], ["--repeat", 2, "-o", "runs"], ["--session-dir", "job"]])
def test_every_signal_comes_once_whether_the_recorder_or_its_group_got_it(build, tmp_path, way):
    with recorder_of(tmp_path, *way, "--", build("signal_log.c")) as recorder:
        recorder.stdout.readline()
        for send in os.kill, os.killpg:
            for number in EVERY[:-1]:
                send(recorder.pid, number)
            assert sorted(number for number, _ in logged_so_far(recorder)) == EVERY[:-1]
        queued = [(signal.SIGRTMIN, value << 32) for value in range(200)]
        for number, value in queued:
            ctypes.CDLL(None).sigqueue(recorder.pid, number, ctypes.c_void_p(value))
        assert logged_so_far(recorder) == queued
        recorder.stdin.close()
        while recorder.poll() is None:  # None of these may cost the trace or the status.
            recorder.send_signal(signal.SIGUSR1)
            time.sleep(0.005)
        assert recorder.returncode == 7
    assert len([path for path in tmp_path.rglob("*.h5*") if path.is_file()]) == 1


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_job_is_suspended_and_resumed_as_a_whole(tmp_path, send):
    with recorder_of(tmp_path, "--no-sample", "sh", "-c", "echo $$; exec cat") as recorder:
        program = int(recorder.stdout.readline())
        send(recorder.pid, signal.SIGTSTP)
        assert os.WSTOPSIG(os.waitpid(recorder.pid, os.WUNTRACED)[1]) == signal.SIGTSTP
        assert state_of(program) == "T"
        send(recorder.pid, signal.SIGCONT)
        assert (recorder.communicate("on\n", timeout=60)[0], recorder.returncode) == ("on\n", 0)


def test_a_signal_for_the_programs_parent_does_not_come_back(tmp_path):
    timeloom("record", "sh", "-c", "kill -USR1 $PPID; sleep 0.3", cwd=tmp_path)


def test_attaching_outlives_a_signal_and_leaves_the_process_alone(tmp_path):
    with (
        subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as target,
        recorder_of(tmp_path, "-o", "run.h5", "--pid", target.pid) as recorder,
    ):
        assert "recording" in recorder.stderr.readline()
        for number in signal.SIGUSR1, signal.SIGRTMIN, signal.SIGQUIT:
            recorder.send_signal(number)
        assert recorder.wait() == 0
        target.communicate(b"\n")
    assert target.returncode == 0 and (tmp_path / "run.h5").exists()


def test_a_stopped_follower_is_given_up(tmp_path):
    def followers():
        for pid in Path(f"/proc/{recorder.pid}/task/{recorder.pid}/children").read_text().split():
            with suppress(OSError):
                if "record.follower" in Path(f"/proc/{pid}/cmdline").read_text():
                    yield int(pid)

    with recorder_of(tmp_path, "-o", "run.h5", "cat") as recorder:
        wait_until(lambda: any(followers()))
        os.kill(next(followers()), signal.SIGSTOP)
        recorder.communicate(timeout=120)
    assert recorder.returncode == 0 and calls_in(tmp_path / "run.h5").complete
