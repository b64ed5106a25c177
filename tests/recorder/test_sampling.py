import errno
import json
import os
import sys
import time
from dataclasses import replace

import pytest
from sampling import Summary, decode, plan_for, sample, sampling
from support import ROOT, lacking, require, rows_by_name, run, timeloom

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.parts import Part
from timeloom.formats.build.builder import Builder
from timeloom.formats.perf.feed import SampleFeed
from timeloom.formats.perf.processes import ProcessTable
from timeloom.formats.symbols.resolver import Symbols
from timeloom.recorder.sampling import plan as planning
from timeloom.recorder.sampling import sampler as sampler_module
from timeloom.recorder.sampling.rings import all_cpus
from timeloom.recorder.sampling.sampler import Buffer, Sampler

FAULTS = 20_000  # In touch_pages.


@pytest.fixture
def program(build):
    return build("awkward_stacks.c", "-O2", "-fomit-frame-pointer", "-pthread")


def hardware_plan(events):
    try:
        return plan_for(events)
    except TimeloomError as error:
        lacking(f"no hardware counters: {error}")


def assert_callers_split_ten_to_ninety(run_timeloom, build, folder):
    plan_for()
    run_timeloom("record", "-o", folder / "lie.h5", "--", build("gprof_lie.c", "-O2"))
    profile = json.loads(run_timeloom("profile", folder / "lie.h5", "--format", "json").stdout)
    rows = rows_by_name(profile)
    light, heavy = rows["light"]["inclusive"], rows["heavy"]["inclusive"]
    assert light / (light + heavy) == pytest.approx(0.10, abs=0.03)
    assert light + heavy > 0.9 * profile["total"]
    return profile


def test_callers_get_their_true_shares_by_sampling_alone(build, tmp_path):
    assert_callers_split_ten_to_ninety(timeloom, build, tmp_path)


def test_an_ordinary_user_gets_the_same_and_is_told_what_is_unseen(build, ordinary_user):
    paranoid = planning.kernel_setting("perf_event_paranoid")
    if paranoid > 2:
        lacking("kernel.perf_event_paranoid forbids ordinary users to sample")
    profile = assert_callers_split_ten_to_ninety(ordinary_user.timeloom, build, ordinary_user.folder)
    assert planning.KERNEL_UNSEEN.text not in profile["warnings"]
    (trace,) = ordinary_user.folder.glob("*.h5")
    assert (planning.KERNEL_UNSEEN.text in ordinary_user.timeloom("info", trace).stdout) == (paranoid == 2)


def test_the_default_is_cycles_or_else_the_clock_with_a_notice():
    plan = plan_for("")
    fell_back = planning.NO_COUNTERS in plan.notices
    assert [event.name for event in plan.events] == ["cpu-clock" if fell_back else "cycles"]
    if fell_back:
        with pytest.raises(TimeloomError, match="this machine cannot"):
            plan_for("cycles")


def test_threads_have_their_names_and_lifetimes(program, tmp_path):
    main, worker = sorted(sample(tmp_path, program, "thread").threads, key=lambda thread: thread.start)
    assert (main.name, worker.name) == ("awkward_stacks", "burner")
    assert main.pid == main.tid == worker.pid != worker.tid
    assert main.start < worker.start
    assert worker.end - worker.start > 149e6


def grouped_plan(events, frequency=None):
    plan = plan_for(events, frequency)
    if not plan.grouped:
        lacking("this kernel does not read inherited groups")
    return plan


def changing_cpus():
    """A command that uses one second of CPU time, 5 ms on each of the first two CPUs in turn."""
    cpus = all_cpus()[:2]
    if len(cpus) < 2 or not set(cpus) <= os.sched_getaffinity(0):
        lacking("this needs the first two CPUs")
    script = (
        "import os, time\n"
        "for turn in range(201):\n"
        f"    os.sched_setaffinity(0, [{cpus}[turn % 2]])\n"
        "    while time.thread_time() < turn * 0.005: pass"
    )
    return sys.executable, "-S", "-c", script


def test_readings_from_different_cpus_add_up(tmp_path):
    trace = sample(tmp_path, *changing_cpus(), plan=grouped_plan("cpu-clock,task-clock"))
    # The kernel's clock also counts time that a hypervisor takes away, so it can only be ahead.
    assert 0.95e9 < trace.profile("task-clock").total < 1.7e9
    assert not any("No sample came" in warning for warning in trace.warnings)


def test_counts_that_no_sample_read_are_reported(program, tmp_path):
    trace = sample(tmp_path, program, "nothing", plan=grouped_plan("cpu-clock:u,page-faults:u", frequency=1))
    assert any("No sample came to read 100% of page-faults:u" in warning for warning in trace.warnings)


def test_further_events_are_read_at_each_sample(program, tmp_path):
    plan = grouped_plan("cpu-clock:u,page-faults:u,task-clock:u")
    one_cpu = require("taskset"), "-c", str(min(os.sched_getaffinity(0)))
    trace = sample(tmp_path, *one_cpu, "sh", "-c", '"$0" faults & "$0" faults; wait', program, plan=plan)
    units = {metric.name: (metric.unit, metric.basis) for metric in trace.metrics}
    assert units == {
        "cpu-clock:u": ("ns", "sampled"),
        "page-faults:u": ("count", "sampled"),
        "task-clock:u": ("ns", "sampled"),
    }
    faults = trace.rows("page-faults:u")
    assert faults["touch_pages"].inclusive == pytest.approx(2 * FAULTS, rel=0.2)
    assert faults["main"].inclusive == pytest.approx(2 * FAULTS, rel=0.02)
    assert trace.profile("task-clock:u").total_samples == trace.profile("cpu-clock:u").total_samples


def test_where_groups_are_refused_each_event_samples_alone(program, tmp_path, monkeypatch):
    monkeypatch.setattr(planning, "can_group", lambda plan: False)
    plan = plan_for("cpu-clock:u,page-faults:u")
    assert "events-apart" in [notice.name for notice in plan.notices]
    trace = sample(tmp_path, program, "faults", plan=plan)
    assert trace.rows("page-faults:u")["touch_pages"].inclusive == pytest.approx(FAULTS, rel=0.25)
    assert trace.rows("cpu-clock:u")["burn"].inclusive_samples > 50


def test_a_fixed_period_samples_every_so_many_events(program, tmp_path):
    trace = sample(tmp_path, program, "faults", plan=plan_for("page-faults:u", period=100))
    row = trace.rows()["touch_pages"]
    assert row.exclusive == 100 * row.exclusive_samples
    assert row.exclusive_samples == pytest.approx(FAULTS / 100, abs=len(all_cpus()) + 1)


def test_kernel_time_hangs_below_the_code_that_caused_it(program, tmp_path):
    plan = plan_for("cpu-clock")
    if planning.KERNEL_UNSEEN in plan.notices:
        lacking("this user may not sample the kernel")
    stacks = sample(tmp_path, program, "faults", plan=replace(plan, kernel_stacks=False)).stacks("[kernel]")
    assert any(stack[-3:] == ["main", "touch_pages", "[kernel]"] for stack in stacks)


def test_the_kernels_frame_pointer_chains_serve_where_nothing_unwinds(build, tmp_path):
    program = build("awkward_stacks.c", "-O0", "-pthread")
    trace = sample(tmp_path, program, "recursion", "2", plan=replace(plan_for(), unwinds=False))
    assert ["main", *["recurse"] * 3, "burn"] in [stack[-5:] for stack in trace.stacks("burn")]


class WatchingSampler(Sampler):
    """Takes the clock for a hardware event, whose counter is lost while the program is off `cpus`."""

    cpus = slice(None)

    def _try(self, buffers):
        return super()._try(dict(list(buffers.items())[self.cpus]))

    def _watches(self):
        return [(fd, 0, *flags) for fd, *flags in self._counters.timers(self._opened[0], by_presence=False)]


def test_an_event_that_always_counts_is_not_scaled(program, tmp_path):
    script = '"$0" libc & "$0" thread & "$0" child; wait'
    trace = sample(tmp_path, "sh", "-c", script, program, sampler=WatchingSampler)
    assert trace.profile().basis == "sampled"
    assert not any("scaled" in warning for warning in trace.warnings)


def test_an_event_that_counts_half_the_time_is_scaled_and_marked(tmp_path):
    class HalfSampler(WatchingSampler):
        cpus = slice(1)

    command = require("taskset"), "-c", str(all_cpus()[0]), *changing_cpus()
    trace = sample(tmp_path, *command, plan=plan_for("task-clock"), sampler=HalfSampler)
    profile = trace.profile()
    assert profile.basis == "estimated"
    assert profile.total / (profile.total_samples * 1e9 / 997) == pytest.approx(2, rel=0.2)
    assert any("scaled estimates" in warning for warning in trace.warnings)


def test_samples_that_overflow_a_ring_are_counted(program, tmp_path, monkeypatch):
    monkeypatch.setattr(
        sampler_module,
        "buffer_sizes",
        lambda plan, cpus, home: [dict.fromkeys(cpus, Buffer(64 << 10, 63 << 10))],
    )
    trace = sample(tmp_path, program, "faults", plan=plan_for("page-faults:u", period=1))
    (warning,) = [warning for warning in trace.warnings if "Samples lost" in warning]
    lost = int(warning.split("at least ")[1].split(".")[0].replace(",", ""))
    assert lost + trace.samples == pytest.approx(FAULTS, rel=0.1)
    assert not trace.complete


def test_a_full_disk_stops_the_writing_and_counts_the_rest(program, tmp_path):
    plan_for()
    script = (
        "import pathlib, resource, sys, sampling\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (6000, 6000))\n"
        "plan = sampling.plan_for('page-faults:u', period=100)\n"
        "plan.events.pop(); plan.adds_clock = False\n"
        "with sampling.sampling(plan, pathlib.Path(sys.argv[1]), sys.argv[2], 'faults'): pass"
    )
    run(sys.executable, "-c", script, tmp_path / "samples", program, cwd=ROOT / "tests")
    trace = decode(tmp_path / "samples")
    (warning,) = [warning for warning in trace.warnings if "Samples dropped" in warning]
    assert trace.samples > 0
    assert trace.samples + int(warning.split(": ")[1][:-1]) == pytest.approx(FAULTS / 100, rel=0.1)
    assert not trace.complete


def test_samples_stay_within_their_limit_and_the_rest_are_counted(program, tmp_path):
    plan = plan_for("page-faults:u", period=100)
    plan = replace(plan, events=plan.events[:1], adds_clock=False, spool_limit=6000)
    trace = sample(tmp_path, program, "faults", plan=plan)
    (warning,) = [warning for warning in trace.warnings if "Samples dropped" in warning]
    assert 5000 < (tmp_path / "samples").stat().st_size <= 6000
    assert trace.samples + int(warning.split(": ")[1][:-1]) == pytest.approx(FAULTS / 100, rel=0.1)


def test_a_follower_advances_while_the_program_sleeps_and_misses_nothing(program, tmp_path):
    origin, samples, promised = time.monotonic_ns(), tmp_path / "samples", [0]
    script = '"$0" libc; while [ ! -e "$1" ]; do sleep 0.3; done'
    with Builder(tmp_path / "live.h5") as builder:
        feed = SampleFeed([Part(samples)], builder, Symbols(builder), ProcessTable(builder, "here"), origin)
        assert feed.advance() is None
        with sampling(plan_for(), samples, "sh", "-c", script, program, tmp_path / "done"):
            while len(promised) < 6 and time.monotonic_ns() - origin < 60e9:
                if (settled := feed.advance()) is not None:
                    assert promised[-1] <= settled < time.monotonic_ns() - origin
                    promised.append(settled)
                time.sleep(0.02)
            (tmp_path / "done").touch()
        feed.finish()
    live, afterwards = Summary(tmp_path / "live.h5"), decode(samples, origin)
    assert len(promised) == 6
    assert live.complete
    assert live.rows()["burn"].inclusive == afterwards.rows()["burn"].inclusive


def test_a_file_cut_anywhere_gives_the_samples_before_the_cut(program, tmp_path):
    whole = sample(tmp_path, program, "libc")
    data, counts = (tmp_path / "samples").read_bytes(), []
    for size in [0, 5, 20, 100, len(data) // 3 + 1, 2 * len(data) // 3, len(data) - 1]:
        (cut := tmp_path / "cut").write_bytes(data[:size])
        trace = decode(cut)
        assert not trace.complete
        counts.append(trace.samples)
    assert counts[3] == 0 < counts[4] < counts[5] < counts[6] == whole.samples


def test_the_file_holds_no_stack_memory(program, tmp_path):
    trace = sample(tmp_path, "env", "PASSWORD=open-sesame", program, "libc")
    data = (tmp_path / "samples").read_bytes()
    assert b"open-sesame" not in data
    assert len(data) < 8000 + 300 * trace.samples


@pytest.mark.parametrize(
    "paranoid, number, remedy",
    [
        (3, errno.EACCES, "perf_event_paranoid=2"),
        (2, errno.EPERM, "seccomp"),
        (None, errno.ENOSYS, "CONFIG_"),
    ],
)
def test_forbidden_sampling_names_the_setting_and_the_fix(monkeypatch, paranoid, number, remedy):
    def refuse(*arguments):
        raise OSError(number, "refused")

    monkeypatch.setattr(planning.native, "open_event", refuse)
    monkeypatch.setattr(planning, "kernel_setting", {"perf_event_paranoid": paranoid}.get)
    with pytest.raises(planning.SamplingUnavailable, match=f"{remedy}.*--no-sample"):
        planning.plan_sampling([], None, None)


@pytest.mark.parametrize(
    "frequency, period, remedy", [(99, 99, "only one"), (0, None, "positive"), (None, 5, "at least 10000")]
)
def test_a_bad_rate_is_refused(frequency, period, remedy):
    with pytest.raises(TimeloomError, match=remedy):
        plan_for(frequency=frequency, period=period)


def test_a_rate_above_the_kernels_limit_is_lowered_with_a_notice():
    plan = plan_for(frequency=10**9)
    assert plan.frequency == planning.kernel_setting("perf_event_max_sample_rate")
    assert "rate-limited" in [notice.name for notice in plan.notices]


def test_real_counters_give_the_instructions_of_a_known_loop(build, tmp_path):
    plan = hardware_plan("cycles:u,instructions:u,branches:u")
    trace = sample(tmp_path, build("gprof_lie.c", "-O2"), plan=plan)
    turns = 100 * (500_000 + 4_500_000)
    assert trace.rows("branches:u")["work"].exclusive == pytest.approx(turns, rel=0.1)
    assert 2 * turns < trace.rows("instructions:u")["work"].exclusive < 8 * turns
    cycles = trace.rows("cycles:u")
    assert cycles["light"].inclusive / cycles["main"].inclusive == pytest.approx(0.10, abs=0.03)


def test_real_counters_that_must_take_turns_are_scaled(build, tmp_path):
    # Repeating a modifier changes an event's name and nothing else.
    names = [f"branches:{'u' * count}" for count in range(1, 25)]
    trace = sample(tmp_path, build("gprof_lie.c", "-O2"), plan=hardware_plan(",".join(names)))
    assert trace.profile(names[-1]).basis == "estimated"
    totals = [trace.profile(name).total for name in names]
    assert sum(totals) / len(names) == pytest.approx(100 * (500_000 + 4_500_000), rel=0.3)
