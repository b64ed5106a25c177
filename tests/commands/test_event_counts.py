"""A whole run's counts of events, and the ratios of events."""

import os
import re

import pytest
from drawn import named_thread
from sampling import plan_for
from support import printed, require, run, timeloom, timeloom_json

from timeloom.analysis.ratios import pairs, with_ratios
from timeloom.formats.build.builder import Builder
from timeloom.formats.model import NONE, Metric, Region
from timeloom.formats.run import EventCount


def counts(path):
    return {count["name"]: count for count in timeloom_json("info", path)["counts"]}


@pytest.fixture(scope="module")
def faulting(build, tmp_path_factory):
    plan_for()
    program, path = build("awkward_stacks.c", "-O2", "-pthread"), tmp_path_factory.mktemp("counts") / "run.h5"
    command = "sh", "-c", '"$0" faults & "$0" faults; wait', program
    return path, command, timeloom("record", "-o", path, "--", *command).stderr


def test_the_counts_of_a_program_and_its_children_are_those_of_perf_stat(faulting):
    path, command, summary = faulting
    (faults,) = [count for name, count in counts(path).items() if name.startswith("page-faults")]
    told = run(require("perf"), "stat", "-x,", "-e", faults["name"], *command).stderr
    assert faults["value"] == pytest.approx(int(told.split(",")[0]), rel=0.01)
    clock = counts(path)["task-clock"]
    assert clock["ratio"] == pytest.approx(clock["value"] / timeloom_json("info", path)["duration"])
    assert faults["ratio"] == pytest.approx(faults["value"] / clock["value"] * 1e9)
    for text in (summary, printed("info", path)):
        assert re.search(rf" {faults['value']:,} +{faults['name']} +[\d,]+ +per second\n", text)


def test_a_merger_adds_the_counts_and_a_window_has_none(faulting, tmp_path):
    path, command, _ = faulting
    timeloom("record", "-o", tmp_path / "other.h5", "--", *command)
    timeloom("convert", path, tmp_path / "other.h5", "-o", tmp_path / "both.h5")
    values = [
        counts(each)["task-clock"]["value"] for each in (path, tmp_path / "other.h5", tmp_path / "both.h5")
    ]
    assert values[0] + values[1] == values[2]
    timeloom("convert", path, "--from", "20ms", "-o", tmp_path / "cut.h5")
    assert not counts(tmp_path / "cut.h5")


@pytest.mark.parametrize(
    "events, hardware", [((), 6), (("-e", "cycles,branches"), 2), (("-e", "cpu-clock"), 0)]
)
def test_free_counters_are_taken_only_by_default(build, tmp_path, events, hardware):
    plan_for()
    counting = os.environ | {"LD_PRELOAD": str(build("mock_pmu.c", "-shared", "-fPIC"))}
    timeloom("record", *events, "-o", tmp_path / "t.h5", "--", "true", env=counting)
    names = [name for name in counts(tmp_path / "t.h5") if re.match("cycles|instr|branch|cache", name)]
    assert len(names) == hardware


def test_each_count_has_the_ratio_that_perf_stat_gives_it():
    values = {"task-clock": 2 * 10**9, "cycles": 6 * 10**9, "instructions": 9 * 10**9, "branches": 800}
    values |= {"branch-misses": 20, "LLC-loads": 50, "LLC-load-misses": 5, "cache-misses": 8}
    found = {name: EventCount(value) for name, value in values.items()} | {
        "cache-references": EventCount(0, 0)
    }
    assert [(each.ratio, each.ratio_name) for each in with_ratios(found, 10**9)] == [
        (2, "CPUs utilized"), (3, "GHz"), (1.5, "instructions per cycle"), (400, "per second"),
        (0.025, "of all branches"), (25, "per second"), (0.1, "of all LLC-loads"),
        (4, "per second"), (None, None),
    ]  # fmt: skip


@pytest.mark.parametrize(
    "cycles, instructions, paired",
    [
        ("cpu-cycles:ppp", "instructions", True),
        ("cpu_core/cycles/u", "cpu_core/instructions:u/", True),
        ("armv8/cpu_cycles/", "armv8/inst_retired/", True),
        ("cycles", "instructions:u", False),
        ("cpu_core/cycles/", "cpu_atom/instructions/", False),
    ],
)
def test_a_ratio_is_of_the_same_cores_and_privilege(cycles, instructions, paired):
    assert [pair[:2] for pair in pairs([cycles, instructions])] == [(instructions, cycles)] * paired


@pytest.mark.parametrize("apart, shown", [(True, ["2.00", "-", "-"]), (False, ["2.00", "2.00", "-"])])
def test_a_row_has_an_ipc_only_if_its_samples_can_carry_one(tmp_path, apart, shown):
    with Builder(tmp_path / "t.h5") as builder:
        builder.run.sampled_apart, thread = apart, named_thread(builder, 1, 1, "main")
        for name, value in ("cycles", 1000), ("instructions", 2000):
            metric, time = builder.metric(Metric(name, "count", "sampled")), 0
            for samples in (300, 50, 1):
                stack = builder.stacks([builder.region(Region(f"f{samples}"))], [0, 1])[0]
                times = list(range(time, time := time + samples))
                builder.add_samples(
                    thread, metric, times, [value] * samples, [stack] * samples, [NONE] * samples
                )
    assert re.findall(r"(\S+)  f\d+\n", printed("profile", tmp_path / "t.h5")) == shown
