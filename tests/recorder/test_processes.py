"""Each process has its parent, command line, lifetime and exit status, and is more than its id."""

import subprocess
import sys
import time

import pytest
from probing import spooling
from support import TIMELOOM, lacking, require, run, timeloom, timeloom_json

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.profiles.profile import Selection, profile
from timeloom.formats.query.links import link_batches
from timeloom.formats.query.trace import Trace
from timeloom.formats.spool.places import spool_of
from timeloom.formats.spool.reader import build_trace

HOOKS = "-finstrument-functions"
OWN_IDS = "unshare", "--pid", "--fork", "--mount-proc", TIMELOOM
WAYS = pytest.mark.parametrize("options", [[], ["--no-sample"]], ids=["sampled", "logged"])


def recorded(path, *command, options=(), status=0, **more):
    timeloom("record", "-o", path / "run.h5", *options, "--", *command, status=status, **more)
    return Trace(path / "run.h5")


def work_of(trace, thread, metric):
    rows = profile(trace, Selection(metric=metric, threads=[thread])).rows
    return {row.name: row.calls for row in rows if row.calls or row.exclusive_samples}


def sampled_metric(trace):
    return next(metric.name for metric in trace.metrics if metric.basis == "sampled")


@pytest.fixture
def unshare():
    if run(require("unshare"), "--pid", "--fork", "--mount-proc", "true", status=None).returncode:
        lacking("pid namespaces need root")


@WAYS
def test_a_build_knows_each_compilers_file_parent_and_status(tmp_path, options):
    (tmp_path / "good.c").write_text("int good;")
    (tmp_path / "bad.c").write_text("not C")
    command = require("make"), "-k", "-j2", "CC=gcc", "good.o", "bad.o"
    with recorded(tmp_path, *command, options=options, status=2, cwd=tmp_path) as trace:
        compilers = {p.label: p for p in trace.processes if p.name == "cc1"}
    assert {label: p.exit_status for label, p in compilers.items()} == {"cc1 good.c": 0, "cc1 bad.c": 1}
    for compiler in compilers.values():
        driver, make = compiler.parent, compiler.parent.parent
        assert (driver.command[0], make.command, make.exit_status) == ("gcc", list(command), 2)
        assert make.start < driver.start < compiler.start < compiler.end < driver.end < make.end


@WAYS
def test_every_way_to_end_and_to_wait_gives_the_status_and_changes_nothing(tmp_path, build, options):
    program = build("waiters.c")
    done = timeloom("record", "-o", tmp_path / "run.h5", *options, "--", program, status=3)
    assert done.stdout == run(program, status=3).stdout
    with Trace(tmp_path / "run.h5") as trace:
        top, *children = sorted(trace.processes, key=lambda process: process.start)
    assert [p.exit_status for p in (top, *children)] == [3, 137, 143, 138, 140, 142, 5, 127, 9]
    assert {child.parent for child in children} == {top}
    assert (children[0].command, children[-1].command) == ([str(program)], ["sh", "-c", "exit 9"])


@WAYS
def test_a_process_has_its_last_command_and_a_fork_the_one_of_that_time(tmp_path, options):
    script = "(exit 4); exec env true last"
    with recorded(tmp_path, "sh", "-c", script, options=options) as trace:
        found = {p.exit_status: p.command for p in trace.processes}
    assert found == {4: ["sh", "-c", script], 0: ["true", "last"]}


def test_a_static_program_has_its_command_from_proc_or_none(tmp_path, build):
    program = str(build("beating.c", "-static"))
    for options, command in ([], [program, "1", "0"]), (["--no-sample", "--force"], []):
        with recorded(tmp_path, "sh", "-c", '"$0" 1 0; true', program, options=options) as trace:
            (child,) = (process for process in trace.processes if process.parent)
        assert (child.command, child.exit_status) == (command, 0)


def test_an_attached_process_has_its_command_and_its_parents_id(tmp_path):
    with subprocess.Popen(["sh", "-c", "sleep 60 & echo $!; wait"], stdout=subprocess.PIPE) as shell:
        pid = int(shell.stdout.readline())
        try:
            timeloom("record", "--pid", pid, "--duration", "300ms", "-o", tmp_path / "run.h5")
        finally:
            run("kill", pid)
    with Trace(tmp_path / "run.h5") as trace:
        (process,) = trace.processes
    assert (process.command, process.ppid, process.exit_status) == (["sleep", "60"], shell.pid, None)


def test_a_childs_secret_is_in_no_file_of_the_spool(tmp_path):
    script = 'sh -c "read line" sh --password="$SECRET"; true'
    command = (
        "env",
        "SECRET=fake-pw-1",
        TIMELOOM,
        "record",
        "-o",
        tmp_path / "run.h5",
        "--",
        "sh",
        "-c",
        script,
    )
    with subprocess.Popen(command, stdin=subprocess.PIPE) as recorder:
        while recorder.poll() is None:
            spool = spool_of(tmp_path / "run.h5")
            if spool.commands.exists() and b'"--password=HIDDEN"' in spool.commands.read_bytes():
                break
            time.sleep(0.05)
        assert not any(b"fake-pw" in path.read_bytes() for path in spool.files if path.exists())
    with Trace(tmp_path / "run.h5") as trace:
        assert trace.processes[1].command == ["sh", "-c", "read line", "sh", "--password=HIDDEN"]


def test_a_very_long_command_is_cut_between_words(tmp_path):
    with spooling(tmp_path) as (spool, environment):
        run("sh", "-c", "env true $(seq 10000 20000); true", env=environment)
    build_trace(spool, spool.trace)
    with Trace(spool.trace) as trace:
        (command,) = (p.command for p in trace.processes if p.name == "true")
    assert command == ["true", *map(str, range(10000, 12665)), "..."]


@WAYS
def test_processes_in_pid_namespaces_stay_apart(tmp_path, build, unshare, options):
    script = 'unshare --pid --fork "$0" & unshare --pid --fork "$0"; wait'
    program = build("pid_namespace.c", HOOKS, "-pthread")
    with recorded(tmp_path, "sh", "-c", script, program, options=[*options, "--locks"]) as trace:
        apps = [p for p in trace.processes if p.name == program.name and p.parent.name == "unshare"]
        assert [app.exit_status for app in apps] == [7, 7] and apps[0].pid != apps[1].pid
        assert [p.exit_status for p in trace.processes if p.parent in apps] == [134, 134]
        links = {
            pair for b in link_batches(trace, (0, 1 << 62)) for pair in zip(b.source, b.target, strict=True)
        }
        for app in apps:
            main, worker = (i for i, thread in enumerate(trace.threads) if thread.process is app)
            assert work_of(trace, main, "time")["light"] == work_of(trace, worker, "time")["heavy"] == 10
            assert options or "heavy" in work_of(trace, worker, sampled_metric(trace))
            assert (worker, main) in links
        assert all(trace.threads[one].process is trace.threads[other].process for one, other in links)


@pytest.mark.parametrize("kind", ["thread", "process"])
@pytest.mark.parametrize(
    "options", [[], ["--no-sample"], ["--no-instrument"]], ids=["both", "logged", "sampled"]
)
def test_two_that_had_one_id_stay_apart(tmp_path, build, unshare, kind, options):
    program = build("reused_ids.c", HOOKS, "-pthread")
    done = timeloom("record", "-o", tmp_path / "run.h5", *options, "--", program, kind, command=OWN_IDS)
    with Trace(tmp_path / "run.h5") as trace:
        threads = {thread.name: i for i, thread in enumerate(trace.threads) if thread.tid == int(done.stdout)}
        assert list(threads) == ["first", "second"]
        metrics = [] if "--no-instrument" in options else ["time"]
        for metric in metrics + ([] if "--no-sample" in options else [sampled_metric(trace)]):
            found = [work_of(trace, thread, metric).keys() & {"early", "late"} for thread in threads.values()]
            assert found == [{"early"}, {"late"}]
        first, second = (trace.threads[thread] for thread in threads.values())
    assert first.end < second.start and (first.process is second.process) == (kind == "thread")
    if kind == "process" and metrics:
        assert (first.process.exit_status, second.process.exit_status) == (1, 2)


def test_perf_data_gives_parents_and_lifetimes(tmp_path, build):
    command = "sh", "-c", '"$0"; "$0"; true', build("pid_namespace.c", "-pthread")
    run(require("perf"), "record", "-e", "cpu-clock:u", "-o", tmp_path / "perf.data", "--", *command)
    timeloom("convert", tmp_path / "perf.data", "-o", tmp_path / "run.h5")
    with Trace(tmp_path / "run.h5") as trace:
        one, two = (p for p in trace.processes if p.parent and p.parent.name == "sh")
    assert one.parent is two.parent and one.start < one.end < two.start < two.end < one.parent.end
    assert (one.command, one.exit_status) == ([], None)


def test_two_threads_that_had_one_id_keep_their_own_probed_calls(tmp_path, build, unshare):
    from timeloom.recorder.uprobes.definition import tracefs  # Capstone cannot load under .ci/sanitize.

    try:
        tracefs()
    except TimeloomError as error:
        lacking(str(error))
    options = "--no-sample", "--no-instrument", "--probe", "early", "--probe", "late"
    program = build("reused_ids.c", "-pthread")
    done = timeloom("record", "-o", tmp_path / "run.h5", *options, "--", program, "thread", command=OWN_IDS)
    with Trace(tmp_path / "run.h5") as trace:
        threads = {thread.name: i for i, thread in enumerate(trace.threads) if thread.tid == int(done.stdout)}
        found = {name: work_of(trace, thread, "time") for name, thread in threads.items()}
    assert found == {"first": {"early": 1}, "second": {"late": 1}}


@WAYS
def test_processes_that_ended_long_before_the_run_keep_all_that_is_known_of_them(tmp_path, options):
    # The first child is reaped only after it has been let go of.
    script = "import os, subprocess as s, time; p = s.Popen(['sh', '-c', 'kill -9 $$'])"
    script += "; [s.run(['sh', '-c', f'exit {n}']) for n in range(20)]; time.sleep(1.5); p.wait()"
    timeloom("record", *options, "-o", tmp_path / "t.h5", "--", sys.executable, "-I", "-S", "-c", script)
    first, *children = timeloom_json("info", tmp_path / "t.h5")["processes"]
    expected = [(["sh", "-c", "kill -9 $$"], 137), *((["sh", "-c", f"exit {n}"], n) for n in range(20))]
    assert sorted((each["command"], each["exit_status"]) for each in children) == sorted(expected)
    assert {(each["ppid"], each["name"]) for each in children} == {(first["pid"], "sh")}
