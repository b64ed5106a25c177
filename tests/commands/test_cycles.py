"""The everyday analyses where cycles trigger the samples. With mock_pmu.c, any machine counts them."""

import json
import os

import numpy as np
import pytest
from sampling import plan_for
from support import rows_by_name, timeloom, timeloom_json

import timeloom as api
from timeloom.analysis.forecast.visits import read_visits
from timeloom.formats.perf.cpu_time import pace
from timeloom.formats.query.trace import Trace
from timeloom.viewer.timeline.raster import Window
from timeloom.viewer.timeline.tracks import ThreadTracks

MS = 10**6
EVENTS = ["cycles", "cpu-clock"]


@pytest.fixture(scope="module")
def counting(build):
    plan_for()
    return os.environ | {"LD_PRELOAD": str(build("mock_pmu.c", "-shared", "-fPIC"))}


@pytest.fixture(scope="module")
def traces(build, counting, tmp_path_factory):
    folder, program = tmp_path_factory.mktemp("cycles"), build("uneven_threads.c", "-O2", "-pthread")
    timeloom("record", "-o", folder / "cycles.h5", "--", program, env=counting)
    timeloom("record", "-e", "cpu-clock", "-o", folder / "cpu-clock.h5", "--", program)
    return {event: folder / f"{event}.h5" for event in EVENTS}


def test_cycles_are_the_default_and_bring_cpu_time(traces):
    assert [metric["name"] for metric in timeloom_json("info", traces["cycles"])["metrics"]] == EVENTS
    by_cycles, by_time = (timeloom_json("profile", traces["cycles"], "--metric", event) for event in EVENTS)
    assert (
        by_cycles["total_samples"]
        == by_time["total_samples"]
        == timeloom_json("info", traces["cycles"])["samples"]
    )
    assert rows_by_name(by_time)["crunch"]["inclusive"] == pytest.approx(1100 * MS, rel=0.1)


@pytest.mark.parametrize("event", EVENTS)
def test_samples_are_exported_with_the_length_of_their_work(traces, tmp_path, event):
    timeloom("convert", traces[event], "--to", "chrome", "-o", tmp_path / "out.json")
    opened, total = {}, 0
    for each in json.loads((tmp_path / "out.json").read_text())["traceEvents"]:
        if each["ph"] == "B":
            opened.setdefault(each["tid"], []).append(each)
        elif each["ph"] == "E" and (begun := opened[each["tid"]].pop())["name"] == "blip":
            total += each["ts"] - begun["ts"]
    assert total == pytest.approx(40_000, rel=0.5)


@pytest.mark.parametrize("event", EVENTS)
def test_uneven_work_is_found_and_given_in_time(traces, tmp_path, event):
    assert "crunch is spread unevenly" in timeloom("report", traces[event], "-o", tmp_path / "r.html").stdout
    result = timeloom_json("imbalance", traces[event])
    assert (result["unit"], result["rows"][0]["name"]) == ("ns", "crunch")
    assert result["rows"][0]["max"] == pytest.approx(900 * MS, rel=0.1)


@pytest.mark.parametrize("order", [EVENTS, EVENTS[::-1]], ids=" to ".join)
def test_a_machine_with_counters_compares_with_one_that_has_none(traces, order):
    diff = api.diff(*(traces[event] for event in order))
    assert (diff.metric, diff.total.significant) == ("cpu-clock", False)


@pytest.mark.alone
def test_a_throttled_function_has_its_time_and_estimate_its_parallelism(build, counting, tmp_path):
    program = build("hot.c", "-O2", "-finstrument-functions", "-pthread", compiler="gcc")
    timeloom("record", "-o", tmp_path / "t.h5", "--", program, "threads", 1, 1, 30_000_000, env=counting)
    rows = rows_by_name(timeloom_json("profile", tmp_path / "t.h5"))
    sampled = rows_by_name(timeloom_json("profile", tmp_path / "t.h5", "--metric", "cpu-clock"))
    assert rows["[timeloom]"]["exclusive"] == pytest.approx(sampled["[timeloom]"]["exclusive"], rel=0.2)
    with Trace(tmp_path / "t.h5") as trace:  # Two threads are alive, and one of them sleeps.
        assert read_visits(trace, cpus=8).parallelism < 1.2


def test_the_pace_of_cycles_leaves_out_the_kernel_and_a_new_threads_first_samples():
    for seed in range(50):
        chance = np.random.default_rng(seed)
        cycles = np.append([1, 1, 9, 300, 8000], chance.integers(2_000_000, 4_000_000, 5))
        ran = np.rint(cycles / 3).astype(np.int64) + 2000 * (cycles < 10_000)
        ran[chance.integers(5, 10)] += 50 * MS
        assert pace(ran, cycles) == pytest.approx(1 / 3, rel=1e-3), seed
    assert pace(np.zeros(3, np.int64), cycles[:3]) == 0


def test_a_thread_that_mostly_sleeps_is_not_drawn_as_busy(corpus):
    """This recording is of an idle machine, and has no thread states."""
    with api.open(corpus / "perf-data" / "piped.hw_and_sw-3.4.data") as opened:
        trace, window = opened._trace, Window(0, opened._trace.duration, 1000)
        for thread in range(len(trace.threads)):
            if drawn := ThreadTracks(trace).samples(thread, window, "cycles"):
                assert (drawn[2] - drawn[1]).sum() < window.width / 4
