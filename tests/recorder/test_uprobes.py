"""`record --probe` where it cannot patch: with --no-instrument or --pid, and in a static program."""

import os
import platform
import shutil
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from support import TIMELOOM, lacking, require, run

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.filters import Filter
from timeloom.formats.model import ENTER, INHERIT, KIND_BITS, LEAVE, TIME
from timeloom.formats.profiles.profile import profile
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.formats.spool.places import spool_of
from timeloom.formats.spool.reader import build_trace
from timeloom.formats.spool.uprobe_kernels import nest
from timeloom.recorder.patching.binaries import Program
from timeloom.recorder.uprobes.choice import choose
from timeloom.recorder.uprobes.definition import tracefs
from timeloom.workflows.record.attach import attach
from timeloom.workflows.record.command import RecordOptions, record

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="--probe reads only x86-64 code")


@pytest.fixture
def kernel():
    try:
        return tracefs()
    except TimeloomError as error:
        lacking(str(error))


def calls_and_notices(path):
    with Trace(path) as trace:
        rows = profile(trace, Selection(TIME), by="path").rows
        paths = {" ".join(row.path): row.calls for row in rows if not row.name.startswith("[")}
        return paths, {notice.name: count for notice, count in trace.notices.items()}


def probed(folder, command, *probes, **options):
    options = {"sample": False, "instrument": False} | options
    recording = record(RecordOptions(list(map(str, command)), folder / "t.h5", probes=probes, **options))
    assert recording.exit_status == 0
    return calls_and_notices(recording.path)


def test_tail_calls_loops_switches_and_recursion_in_a_static_program_are_exact(kernel, build, tmp_path):
    names = ("leaf", "tail", "through", "descend", "branch", "count_*", "maybe", "nothing", "overlap*")
    paths, notices = probed(
        tmp_path, [build("probed.c", "-O2", "-static"), "shapes"], *names, instrument=True
    )
    assert paths == {
        "tail": 1,
        "through": 1,
        "leaf": 103,
        "count_down": 1,
        "count_again": 3,
        "maybe": 2,
        "maybe nothing": 1,
        **{" ".join(["descend"] * depth): 1 for depth in range(1, 5)},
        "branch": 6,
        "branch descend": 6,
    }
    assert set(notices) == {"probed-calls", "not-probed:overlapping"}


def test_threads_and_children_of_a_stripped_program_are_followed(kernel, build, tmp_path):
    program = shutil.copy(build("probed.c", "-O2", "-rdynamic", "-s"), tmp_path / "two words")
    paths, notices = probed(tmp_path, [program, "family"], "work", "leaf", "libc:fork", sample=True)
    assert paths == {"work": 28, "work leaf": 2800, "fork": 8}
    assert "lost-probe-hits" not in notices


@pytest.mark.parametrize("mode", ["throw", "longjmp"])
def test_a_call_that_is_thrown_or_jumped_out_of_ends_there(kernel, build, tmp_path, mode):
    paths, notices = probed(tmp_path, [build("exits.cpp", "-O2"), mode], "outer", "inner()", "_Z5afterv")
    assert paths == {"outer()": 1, "outer() inner()": 1, "after()": 1}
    assert set(notices) == {"probed-calls"}


def test_probed_calls_nest_with_those_of_hooks_and_none_is_logged_twice(kernel, build, tmp_path):
    flags = "-O1", "-finstrument-functions", "-finstrument-functions-exclude-function-list=work"
    flags += ("-fno-asynchronous-unwind-tables",)  # So it cannot be patched.
    paths, notices = probed(tmp_path, [build("probed.c", *flags)], "work", "leaf", instrument=True)
    assert paths == {"main": 1, "main work": 1, "main work leaf": 100}
    assert notices["probed-hooks"] == 1


def test_calls_that_overlap_are_cut_and_counted_once():
    one, two = 5 << KIND_BITS, 6 << KIND_BITS
    events = np.array([[1, 2, 3, 4], [one | ENTER, two | ENTER, LEAVE, LEAVE], [0, 1, 0, 1]])
    times, codes, causes, depth = nest(events, np.empty((2, 4), np.int64), 0)
    assert (times.tolist(), causes.tolist(), depth) == ([1, 2, 3, 3, 3, 4], [0, 1, -1, 2, -1, 3], 0)
    assert codes.tolist() == [one, two, LEAVE, LEAVE, two | INHERIT, LEAVE]


def test_only_the_attached_process_is_probed(kernel, build, tmp_path):
    program = build("probed.c", "-O2")
    with subprocess.Popen([program, "wait"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()

        def ready(_):
            run(program)
            process.stdin.close()

        options = RecordOptions(output=tmp_path / "t.h5", pid=process.pid, probes=["leaf"], sample=False)
        assert calls_and_notices(attach(options, ready=ready).path)[0] == {"leaf": 200}
    assert process.returncode == 0


def test_hits_beyond_the_size_limit_are_counted(kernel, build, tmp_path):
    command = [build("probed.c", "-O2", "-static"), "family"]
    paths, notices = probed(tmp_path, command, "leaf", "work", max_size=1_000_000, instrument=True)
    assert 0 < notices["lost-probe-hits"] <= 2 * 2828
    # The limit has space for about 3,100 hits, however few rounds they come in.
    assert 1400 < sum(paths.values()) < 2828


def test_a_killed_recorder_leaves_a_spool_and_nothing_in_the_kernel(kernel, build, tmp_path):
    script = f"{build('probed.c', '-O2')}; echo ran; read _"
    word = f"{build('probed.c', '-O2')}:leaf"
    command = [TIMELOOM, "record", "-o", "t.h5", "--no-instrument", "--probe", word, "--"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    deadline = time.monotonic() + 120
    with subprocess.Popen([*command, "sh", "-c", script], cwd=tmp_path, **pipes) as recorder:
        recorder.stdout.readline()
        children = Path(f"/proc/{recorder.pid}/task/{recorder.pid}/children").read_text().split()
        words = [Path(f"/proc/{child}/cmdline").read_bytes().split(b"\0") for child in children]
        event = kernel / "events" / os.fsdecode(next(own[-2] for own in words if b"timeloom-uprobes" in own))
        assert event.exists()
        spool = spool_of(tmp_path / "t.h5")
        while spool.uprobes.stat().st_size < 200 * 88 + 1000 and time.monotonic() < deadline:
            time.sleep(0.05)
        recorder.kill()
    while event.exists() and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not event.exists()
    build_trace(spool, tmp_path / "t.h5")
    spool.remove()
    paths, notices = calls_and_notices(tmp_path / "t.h5")
    assert 0 < paths["leaf"] <= 100 and "probes-cut-off" in notices


@pytest.mark.parametrize(
    ("word", "answer"),
    [
        ("desend", "no function 'desend'. Did you mean descend"),
        ("fork", "LIBRARY:fork"),
        ("libnone:fork", "no library 'libnone'"),
        ("libc:strlen", "picks one of several"),
        ("overlapping", "middle of an instruction"),
        ("libc.so.6:*", "at most 256"),
        (f"{__file__}:main", "no readable executable"),
    ],
)
def test_what_cannot_be_probed_is_refused(build, word, answer):
    with pytest.raises(TimeloomError, match=answer):
        choose([word], Program(str(build("probed.c", "-O2")), None), Filter(), False)


def test_a_go_program_is_refused():
    with pytest.raises(TimeloomError, match="Go program"):
        choose(["main.main"], Program(require("go"), None), Filter(), False)


def test_an_ordinary_user_is_told_the_remedy(ordinary_user, build):
    if os.getuid():
        lacking("this user may have been given uprobes")
    done = ordinary_user.timeloom(
        "record", "--probe", "main", "--", build("fib.c", "-static"), 5, status=None
    )
    assert done.returncode and not done.stdout
    assert "cannot patch a static program" in done.stderr and "root" in done.stderr
