import mmap
import os
import re
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from sampling import decode, plan_for, sample, sampling
from support import TIMELOOM, lacking, require, run, timeloom, timeloom_json

from timeloom.analysis.calls.states import time_in_states
from timeloom.formats.model import STATE_REGIONS, State, TrackKind
from timeloom.formats.perf.states import GAPS
from timeloom.formats.query.slices import call_slices, counter_levels
from timeloom.formats.query.trace import Trace
from timeloom.formats.spool.places import spool_of
from timeloom.formats.symbols import kernel
from timeloom.recorder.sampling import sampler as sampler_module
from timeloom.recorder.sampling.pmus import kernel_setting

MIB = 1 << 20
A_CPU = min(os.sched_getaffinity(0))


@pytest.fixture
def rivals(build):
    plan_for()
    return build("rivals.c", "-O2", "-pthread", "-finstrument-functions")


def stretches(trace, tid, state):
    (track,) = [
        index
        for index, track in enumerate(trace.tracks)
        if track.kind == TrackKind.STATES and trace.threads[track.thread].tid == tid
    ]
    found = call_slices(trace, track, 0, trace.duration + 1, 1)
    return sum(trace.regions[region] == STATE_REGIONS[state] for region in found.region.tolist())


def counters(path):
    """By process, oldest first, and then by name."""
    with Trace(path) as trace:
        found = {}
        for index, track in enumerate(trace.tracks):
            if track.kind == TrackKind.COUNTER:
                levels = counter_levels(trace, index, 0, trace.duration + 1, 1)
                found.setdefault(track.thread, {})[trace.counters[track.metric].name] = levels.last
        return [found[thread] for thread in sorted(found, key=lambda thread: trace.threads[thread].start)]


@pytest.mark.alone
def test_the_requests_that_waited_for_a_lock_come_first_and_were_blocked(build, tmp_path):
    plan_for()
    timeloom(
        "record", "-o", tmp_path / "t.h5", "--", build("locks.c", "-O2", "-pthread", "-finstrument-functions")
    )
    (holder,) = timeloom_json("calls", tmp_path / "t.h5", "flush_cache")["slowest"]
    slowest = timeloom_json("calls", tmp_path / "t.h5", "handle_request", "--slowest", 800)["slowest"]
    assert holder["blocked"] >= 79e6
    for call in slowest:
        assert call["running"] + call["blocked"] + call["preempted"] == call["duration"]
    # On a busy machine a request can also be slow for want of a CPU.
    held = [call for call in slowest if call["duration"] - call["preempted"] > 50e6]
    assert holder["tid"] in [call["tid"] for call in held]
    assert len(held) >= 2
    assert all(call["blocked"] > 30e6 for call in held)
    assert all(call["preempted"] > 0 for call in slowest[: len(held)] if call not in held)
    table = timeloom("calls", tmp_path / "t.h5", "handle_request").stdout
    assert re.search(r"blocked +update_table", table)


@pytest.mark.alone
def test_two_spinners_pinned_to_one_cpu_preempt_each_other(rivals, ordinary_user):
    if kernel_setting("perf_event_paranoid") > 2:
        lacking("kernel.perf_event_paranoid forbids ordinary users to sample")
    path = ordinary_user.folder / "t.h5"
    output = ordinary_user.timeloom("record", "-o", path, "--pin", A_CPU, "--", rivals, "spin").stdout
    own = {tid: times for tid, *times in (map(int, line.split()) for line in output.splitlines())}
    calls = timeloom_json("calls", path, "spin")["slowest"]
    assert len(calls) == 2
    for call in calls:
        wall, cpu = own[call["tid"]]
        # Time that a hypervisor takes away is running time, but no CPU time.
        assert 0.95 * cpu < call["running"] < 1.4 * cpu
        assert call["running"] + call["preempted"] == pytest.approx(wall, rel=0.1)
        assert call["preempted"] > 0.5 * cpu
    with Trace(path) as trace:
        assert trace.run.settings["pinned to CPUs"] == str(A_CPU)


@pytest.mark.alone
def test_every_sleep_of_a_talkative_program_is_there_from_start_to_exit(rivals, tmp_path):
    output = timeloom("record", "-o", tmp_path / "t.h5", "--", rivals, "talk", 20_000).stdout
    with Trace(tmp_path / "t.h5") as trace:
        assert trace.complete
        for tid, sleeps in (map(int, line.split()) for line in output.splitlines()):
            assert sleeps > 1000
            assert stretches(trace, tid, State.BLOCKED) == pytest.approx(sleeps, rel=0.002, abs=5)
            (index,) = [index for index, thread in enumerate(trace.threads) if thread.tid == tid]
            thread = trace.threads[index]
            assert time_in_states(trace, index, thread.start, thread.end)


def starved_sampler(*arguments):
    """Its thread inherits the program's CPU and the lowest priority, and so falls behind."""

    def start():
        os.sched_setaffinity(0, {A_CPU})
        os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
        return sampler_module.Sampler(*arguments)

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(start).result()


def test_switches_lost_to_a_full_ring_are_counted_and_leave_states_unknown(rivals, tmp_path, monkeypatch):
    monkeypatch.setattr(
        sampler_module,
        "buffer_sizes",
        lambda plan, cpus, home: [dict.fromkeys(cpus, sampler_module.Buffer(mmap.PAGESIZE, 512))],
    )
    pinned = require("taskset"), "-c", str(A_CPU)
    trace = sample(tmp_path, *pinned, rivals, "talk", "50000", sampler=starved_sampler)
    assert not trace.complete
    assert GAPS in trace.notices
    assert any("thread switches: at least" in warning for warning in trace.warnings)
    with Trace(trace.path) as opened:
        # One whose later records were all lost ends before the first gap.
        index, thread = max(enumerate(opened.threads), key=lambda each: each[1].end - each[1].start)
        assert time_in_states(opened, index, thread.start, thread.end) is None


def test_states_end_where_a_cut_file_does(rivals, tmp_path):
    origin = time.monotonic_ns()
    with sampling(plan_for(), tmp_path / "samples", rivals, "spin"):
        pass
    whole, data = decode(tmp_path / "samples", origin), (tmp_path / "samples").read_bytes()
    (tmp_path / "cut").write_bytes(data[: len(data) // 2])
    with Trace(decode(tmp_path / "cut", origin).path) as trace:
        assert time_in_states(trace, 0, trace.threads[0].start, trace.duration // 2)[State.BLOCKED] > 0
        assert time_in_states(trace, 0, trace.threads[0].start, whole.duration) is None


def test_counters_follow_what_each_process_touches_reads_and_writes(build, tmp_path):
    plan_for()
    timeloom("record", "-o", tmp_path / "t.h5", "--", build("appetite.c", "-O2"))
    parent, child = counters(tmp_path / "t.h5")
    assert parent["resident memory"].max() == pytest.approx(66 * MIB, abs=3 * MIB)
    assert parent["resident memory"][0] < 5 * MIB > parent["resident memory"][-1]
    assert child["resident memory"].max() == pytest.approx(17 * MIB, abs=2 * MIB)
    assert parent["page faults"][-1] - parent["page faults"][0] == pytest.approx(
        64 * MIB / mmap.PAGESIZE, abs=500
    )
    assert parent["bytes written"][-1] == pytest.approx(8 * MIB, abs=100)
    assert parent["bytes read"][-1] == pytest.approx(4 * MIB, abs=100_000)
    assert child["bytes written"][-1] == 0


def test_recover_has_the_states_and_counters_of_a_killed_recorder(tmp_path):
    plan_for()
    command = TIMELOOM, "record", "-o", tmp_path / "t.h5", "--", "sh", "-c", "echo; read go"
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as recorder:
        recorder.stdout.readline()
        samples = spool_of(tmp_path / "t.h5").samples
        for _ in range(3):
            size = samples.stat().st_size
            while samples.stat().st_size == size and recorder.poll() is None:
                time.sleep(0.02)
        recorder.send_signal(signal.SIGKILL)
    timeloom("recover", tmp_path / "t.h5.spool")
    assert counters(tmp_path / "t.h5")[0]["resident memory"].max() > 100_000
    with Trace(tmp_path / "t.h5") as trace:
        assert stretches(trace, trace.threads[0].tid, State.BLOCKED) >= 1


def test_kernel_frames_have_names_until_the_machine_restarts(build, tmp_path, monkeypatch):
    plan = plan_for("cpu-clock")
    if not plan.kernel_stacks:
        lacking("this user may not read the kernel's symbols")
    program = build("awkward_stacks.c", "-O2", "-fomit-frame-pointer", "-pthread")
    trace = sample(tmp_path, program, "faults", plan=plan)
    assert trace.rows()["handle_mm_fault"].module == "[kernel]"
    paths = [row.path for row in trace.profile(by="path").rows if row.path[-1] == "handle_mm_fault"]
    assert any("touch_pages" in path for path in paths)

    monkeypatch.setattr(kernel, "boot_id", lambda: "another")
    trace = decode(tmp_path / "samples")
    assert any(stack[-2:] == ["touch_pages", "[kernel]"] for stack in trace.stacks("[kernel]"))
    assert any("until the machine restarts" in remark for remark in trace.remarks)


def test_frame_pointer_chains_hold_kernel_and_user_frames(build, tmp_path):
    plan = replace(plan_for("cpu-clock"), unwinds=False)
    if not plan.kernel_stacks:
        lacking("this user may not read the kernel's symbols")
    trace = sample(tmp_path, build("awkward_stacks.c", "-O0", "-pthread"), "faults", plan=plan)
    paths = [row.path for row in trace.profile(by="path").rows]
    assert any(path[-1] == "handle_mm_fault" and "touch_pages" in path for path in paths)


def test_recording_as_on_another_architecture_gives_calls_stacks_and_states(build, tmp_path):
    plan_for()
    program = build("rivals.c", "-O0", "-pthread", "-finstrument-functions")
    forced = os.environ | {"TIMELOOM_CLOCK": "monotonic", "TIMELOOM_STACKS": "frame-pointers"}
    timeloom("record", "-o", tmp_path / "t.h5", "-e", "cpu-clock:u", "--", program, "spin", env=forced)
    with Trace(tmp_path / "t.h5") as trace:
        settings = trace.run.settings
        assert (settings["stacks"], settings["event clock"]) == ("frame pointers", "CLOCK_MONOTONIC")
    options = "--metric", "cpu-clock:u", "--by", "path", "--unfold"
    rows = timeloom_json("profile", tmp_path / "t.h5", *options)["rows"]
    assert max(rows, key=lambda row: row["exclusive"])["path"][-3:] == ["start_thread", "spin", "spin_us"]
    calls = timeloom_json("calls", tmp_path / "t.h5", "spin")["slowest"]
    assert [call["running"] > 190e6 for call in calls] == [True, True]


def test_no_aslr_gives_the_same_addresses_in_every_run(tmp_path):
    if run(require("setarch"), "-R", "true", status=None).returncode:
        lacking("a security policy forbids turning off address randomisation")
    command = "--no-aslr", "--", "grep", "stack", "/proc/self/maps"
    stacks = {timeloom("record", "-o", tmp_path / f"{i}.h5", *command).stdout for i in range(2)}
    assert len(stacks) == 1
    with Trace(tmp_path / "0.h5") as trace:
        assert trace.run.settings["address randomisation"] == "off"


def test_running_time_that_no_sample_saw_is_reported(rivals, tmp_path):
    def warnings(name, frequency):
        (folder := tmp_path / name).mkdir()
        trace = sample(folder, rivals, "spin", plan=plan_for(frequency=frequency))
        return [warning for warning in trace.warnings if "too brief" in warning]

    assert warnings("rare", 1)[0].startswith("100% of the running time")
    assert not warnings("usual", None)
