import os
import shutil
import signal
import subprocess
import threading
import time
from contextlib import contextmanager

import pytest
from sampling import Summary, decode, plan_for
from support import TIMELOOM, lacking, timeloom, timeloom_json

from timeloom.analysis.calls.states import time_in_states
from timeloom.formats.model import State
from timeloom.formats.query.trace import Trace
from timeloom.recorder.sampling.attached import AttachedSampler, attached_attributes
from timeloom.recorder.sampling.pmus import kernel_setting
from timeloom.recorder.sampling.targets import AllCpus, Process, cgroup_mounts
from timeloom.workflows.record.attach import attach
from timeloom.workflows.record.options import RecordOptions

PAGES = 5000  # What a late thread or child touches.


@pytest.fixture
def service(build):
    plan_for()
    return build("service.c", "-O2", "-pthread")


@contextmanager
def serving(*command):
    """The program must then end as it does when nothing has attached to it."""
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        assert int(process.stdout.readline()) == process.pid
        yield process
        process.stdin.close()
        assert process.wait() == 7


def ask(process, letter):
    process.stdin.write(letter)
    assert process.stdout.readline() == letter + b"\n"


@contextmanager
def recorder(*arguments):
    command = [TIMELOOM, "record", *map(str, arguments)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert "Ctrl-C stops" in process.stderr.readline()
            yield process
            said = process.communicate(timeout=300)[1]
            assert process.returncode == 0, said
        finally:
            process.kill()


def assert_shows_the_service(path):
    with Trace(path) as trace:
        names = [thread.name for thread in trace.threads]
        assert {"service", "busy one", "sleeper"} <= set(names)
        assert time_in_states(trace, names.index("sleeper"), 0, trace.duration)[State.RUNNING] == 0
        assert time_in_states(trace, names.index("busy one"), trace.duration // 4, trace.duration)[
            State.RUNNING
        ]
        assert "resident memory" in [counter.name for counter in trace.counters]
        assert trace.complete
    assert ["start_thread", "busy", "spin_us"] in [stack[-3:] for stack in Summary(path).stacks("spin_us")]


def test_attaching_samples_old_and_new_threads_and_children_until_ctrl_c(service, tmp_path):
    with serving(service) as process:
        with recorder("--pid", process.pid, "-o", tmp_path / "t.h5") as recording:
            ask(process, b"t")
            ask(process, b"c")
            recording.send_signal(signal.SIGINT)
        ask(process, b"t")
    assert_shows_the_service(tmp_path / "t.h5")
    trace = Summary(tmp_path / "t.h5")
    assert trace.rows()["late_thread"].inclusive_samples > 5 < trace.rows()["late_child"].inclusive_samples
    assert (trace.run.command, trace.run.exit_status, len(trace.threads)) == ([str(service)], None, 5)


def test_children_that_were_there_before_are_sampled_too(service, tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["sh", "-c", '("$0"; true); true', service], **pipes) as shell:
        shell.stdout.readline()
        timeloom("record", "--pid", shell.pid, "--duration", "400ms", "-o", tmp_path / "t.h5")
    assert_shows_the_service(tmp_path / "t.h5")


def test_an_ordinary_user_attaches_for_a_duration(service, ordinary_user):
    if kernel_setting("perf_event_paranoid") > 2:
        lacking("kernel.perf_event_paranoid forbids ordinary users to sample")
    with serving(*ordinary_user.prefix, service) as process:
        ordinary_user.timeloom("record", "--pid", process.pid, "--duration", "400ms")
        ask(process, b"t")
    (path,) = ordinary_user.folder.glob("service-*.h5")
    assert_shows_the_service(path)
    assert Summary(path).duration >= 400e6


def test_the_recording_ends_with_the_process(service, tmp_path):
    with serving(service) as process, recorder("--pid", process.pid, "-o", tmp_path / "t.h5"):
        ask(process, b"t")
        process.stdin.close()
    assert "late_thread" in Summary(tmp_path / "t.h5").rows()


@pytest.mark.parametrize("events", ["page-faults:u", "page-faults:u,minor-faults:u"])
def test_a_thread_with_two_sets_of_events_is_counted_once(service, tmp_path, events):
    class Twice(Process):
        """As if every thread had started while the recorder attached."""

        def handles(self):
            class Again(int):
                __hash__ = object.__hash__

            for tid, flags in super().handles():
                yield from ((tid, flags), (Again(tid), flags))

    plan = plan_for(events)
    if "," in events and not plan.grouped:
        lacking("this kernel does not read inherited groups")
    plan.period = 50
    with serving(service) as process:
        sampler = AttachedSampler(plan, Twice(process.pid), tmp_path / "samples")
        ask(process, b"t")
        ask(process, b"c")
        sampler.stop()
    trace = decode(tmp_path / "samples", sampler.began)
    for event in events.split(","):
        for name in ("late_thread", "late_child"):
            assert trace.rows(event)[name].inclusive == pytest.approx(PAGES, rel=0.1)


def test_threads_that_start_while_attaching_are_found(tmp_path):
    plan_for()
    script = (
        "import os, sys, threading\n"
        "print(os.getpid(), flush=True)\n"
        "sys.stdin.read(1)\n"
        "threading.Thread(target=threading.Event().wait, daemon=True).start()\n"
        "print('t', flush=True)\n"
        "sys.stdin.read()\n"
        "sys.exit(7)"
    )
    with serving(TIMELOOM.with_name("python"), "-c", script) as process:
        handles = Process(process.pid).handles()
        assert next(handles) == (process.pid, 0)
        ask(process, b"t")
        assert len(list(handles)) == 1


def test_a_program_that_was_replaced_on_disk_gets_no_wrong_names(service, build, tmp_path):
    with serving(shutil.copy(service, tmp_path / "app")) as process:
        os.replace(shutil.copy(build("rivals.c", "-O2", "-pthread"), tmp_path / "new"), tmp_path / "app")
        timeloom("record", "--pid", process.pid, "--duration", "200ms", "-o", tmp_path / "t.h5")
    profile = timeloom_json("profile", tmp_path / "t.h5")
    assert profile["rows"][0]["name"].startswith("app+0x")
    assert any("has changed since it ran" in warning for warning in profile["warnings"])


def test_a_caller_is_told_when_it_is_ready_and_stops_it_through_a_descriptor(service, tmp_path):
    stop, stopper = os.pipe()
    addresses = []

    def ready(address):
        addresses.append(address)
        ask(process, b"t")
        os.close(stopper)

    with serving(service) as process:
        options = RecordOptions(pid=process.pid, output=tmp_path / "t.h5")
        recording = attach(options, log_calls=True, ready=ready, stop=stop)
    os.close(stop)
    assert addresses[0].startswith(f"/proc/{os.getpid()}/fd/")
    assert "late_thread" in Summary(recording.path).rows()


def test_a_command_runs_on_after_the_duration(build, tmp_path):
    program = build("rivals.c", "-O2", "-pthread", "-finstrument-functions")
    script = 'sleep 1; "$0" spin; exit 3'
    done = timeloom(
        "record", "-o", tmp_path / "t.h5", "--duration", "200ms", "--", "sh", "-c", script, program, status=3
    )
    assert len(done.stdout.splitlines()) == 2
    assert "the program ran on" in done.stderr
    info = timeloom_json("info", tmp_path / "t.h5")
    assert (info["events"], info["exit_status"]) == (0, 3)
    assert "rivals" not in [thread["name"] for thread in info["threads"]]


def test_a_command_that_ends_within_the_duration_is_recorded_as_usual(tmp_path):
    done = timeloom("record", "-o", tmp_path / "t.h5", "--duration", "3600s", "--", "false", status=1)
    assert "ran on" not in done.stderr


@pytest.fixture
def cgroup():
    try:
        folder = cgroup_mounts()[0] / f"timeloom-test-{os.getpid()}"
        folder.mkdir()
    except (IndexError, OSError):
        lacking("this user may not make a cgroup")
    yield folder
    for _ in range(500):
        if not (folder / "cgroup.procs").read_text():
            break
        time.sleep(0.01)
    folder.rmdir()


def in_cgroup(folder, *command):
    return "sh", "-c", 'echo $$ > "$0/cgroup.procs" && exec "$@"', folder, *command


def test_a_cgroup_is_sampled_until_it_is_empty_and_nothing_else_is(service, cgroup, tmp_path):
    with (
        serving(service) as outsider,
        serving(*in_cgroup(cgroup, service)) as first,
        recorder("--cgroup", f"/{cgroup.name}", "-o", tmp_path / "t.h5"),
    ):
        with serving(*in_cgroup(cgroup, service)) as second:
            ask(second, b"t")
        ask(first, b"c")
        first.stdin.close()
    trace = Summary(tmp_path / "t.h5")
    pids = {thread.pid for thread in trace.threads}
    assert {first.pid, second.pid} <= pids and outsider.pid not in pids
    assert {"busy", "late_thread", "late_child"} <= set(trace.rows())
    with Trace(trace.path) as opened:
        for index, thread in enumerate(opened.threads):
            if thread.name == "sleeper":
                states = time_in_states(opened, index, thread.start, thread.end)
                assert states[State.BLOCKED] > 10 * states[State.RUNNING]


def test_a_process_that_is_moved_into_the_cgroup_has_its_names(service, cgroup, tmp_path):
    with serving(service) as process, recorder("--cgroup", cgroup, "-o", tmp_path / "t.h5") as recording:
        (cgroup / "cgroup.procs").write_text(str(process.pid))
        ask(process, b"t")
        recording.send_signal(signal.SIGINT)
    stacks = Summary(tmp_path / "t.h5").stacks("spin_us")
    assert ["start_thread", "busy", "spin_us"] in [stack[-3:] for stack in stacks]


def test_a_command_sets_how_long_a_cgroup_is_sampled(build, cgroup, tmp_path):
    command = in_cgroup(cgroup, build("rivals.c", "-O2", "-pthread", "-finstrument-functions"), "spin")
    timeloom("record", "--cgroup", cgroup, "-o", tmp_path / "t.h5", "--", *command)
    calls = timeloom_json("calls", tmp_path / "t.h5", "spin")["slowest"]
    assert [call["running"] > 190e6 for call in calls] == [True, True]


def test_all_cpus_asks_for_events_that_stay_on_a_cpu_and_skip_idle_time():
    assert list(AllCpus().handles()) == [(-1, 0)]
    tracker, clock = attached_attributes(plan_for(), AllCpus(), 0, 8192).values()
    assert (tracker.context_switch, tracker.task, tracker.mmap2, tracker.comm, tracker.disabled) == (
        1,
        1,
        1,
        1,
        0,
    )
    assert (clock.context_switch, clock.task, clock.disabled, clock.exclude_idle) == (0, 0, 1, 1)
    assert not any((tracker.inherit, clock.inherit, tracker.enable_on_exec, clock.enable_on_exec))
    assert tracker.sample_type == clock.sample_type


def test_an_ordinary_user_is_told_that_a_process_or_a_cgroup_is_not_theirs(service, cgroup, ordinary_user):
    if os.getuid() or kernel_setting("perf_event_paranoid") not in (1, 2):
        lacking("this needs a second user, who may sample only their own processes")
    with serving(service) as process:
        for target, remedy in ((("--pid", process.pid), "its owner"), (("--cgroup", cgroup), "as root")):
            said = ordinary_user.timeloom("record", *target, "--duration", "10ms", status=125).stderr
            assert "no permission" in said and remedy in said
    assert not list(ordinary_user.folder.glob("*.h5*"))


def test_what_is_not_a_running_process_is_refused(tmp_path):
    with subprocess.Popen(["true"]) as ended:
        os.waitid(os.P_PID, ended.pid, os.WEXITED | os.WNOWAIT)
        assert "has ended" in timeloom("record", "--pid", ended.pid, status=2, cwd=tmp_path).stderr
    assert "there is no process" in timeloom("record", "--pid", 1 << 30, status=2, cwd=tmp_path).stderr
    done = threading.Event()
    (thread := threading.Thread(target=done.wait, daemon=True)).start()
    said = timeloom("record", "--pid", thread.native_id, status=2, cwd=tmp_path).stderr
    done.set()
    assert f"Pass --pid {os.getpid()}" in said


@pytest.mark.parametrize(
    "arguments, remedy",
    [
        ("--pid 1073741824 -- true", "drop the command"),
        ("--pid 1073741824 --cgroup nowhere", "only one"),
        ("--pid 1073741824 --no-sample", "Drop --no-sample"),
        ("--pid 1073741824 --pin 0", "only to a command"),
        ("--cgroup no-such-job", "cgroup"),
        ("--duration 0s -- true", "no time"),
        ("--pin 3-1 -- true", "no list of CPUs"),
        ("--pin 0,9999 -- touch ran", "cannot run on CPU"),
    ],
)
def test_bad_options_are_refused_before_anything_runs(tmp_path, arguments, remedy):
    assert remedy in timeloom("record", *arguments.split(), status=2, cwd=tmp_path).stderr
    assert not list(tmp_path.iterdir())
