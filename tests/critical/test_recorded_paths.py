"""Paths of real recordings. Times are judged against the program's own, and only with room to spare."""

import re
import sys

import pytest
from sampling import plan_for
from support import PROGRAMS, require, timeloom, timeloom_json

pytestmark = pytest.mark.alone

MAKEFILE = """
app: long.o a.o b.o c.o
\tsleep 0.11
long.o:
\tsleep 0.7
a.o:
\tsleep 0.21
b.o:
\tsleep 0.12
c.o:
\tsleep 0.13
"""


class Recorded:
    def __init__(self, folder, *command):
        plan_for()
        self.trace = folder / "run.h5"
        output = timeloom("record", "-o", self.trace, *command, cwd=folder).stdout
        self.loop = 1e9 * float(found[1]) if (found := re.search(r"loop ([0-9.]+) s", output)) else None
        self.path = timeloom_json("critical-path", self.trace)
        self.rows = {row["name"]: row for row in self.path["rows"]}
        assert sum(step["duration"] for step in self.path["steps"]) == self.path["duration"]

    def on_path(self, name):
        return self.rows[name]["inclusive"] / self.loop if name in self.rows else 0

    def gain(self, name):
        result = timeloom_json("critical-path", self.trace, "--what-if", f"{name}=50%")
        return (result["duration"] - result["predicted"]) / (self.loop or 1e9)

    @property
    def causes(self):
        return {step["after"] for step in self.path["steps"]}


def about(share):
    return pytest.approx(share, abs=0.07)


@pytest.mark.parametrize("options", [[], ["--locks", "--io"]])
def test_threads_that_start_and_end_need_no_option(tmp_path, build, options):
    program = build("two_paths.c", "-O2", "-pthread", "-finstrument-functions")
    run = Recorded(tmp_path, *options, "--", program)
    assert run.path["rows"][0]["name"] == "decode" and {"start", "end"} <= run.causes
    assert run.on_path("prepare") == about(0.2) and run.rows["poll_disk"]["total"] > 1.05e9
    assert run.gain("prepare") == about(0.1) and run.gain("poll_disk") == about(0)
    assert run.gain("decode") < 0.2


@pytest.mark.parametrize("flags", [[], ["-finstrument-functions"]], ids=["sampled", "logged"])
def test_a_lock_limits_what_faster_work_outside_it_gains(tmp_path, build, flags):
    run = Recorded(tmp_path, "--locks", "--", build("contended_lock.c", "-O2", "-pthread", *flags), "-", 1000)
    assert run.path["rows"][0]["name"] == "inside" and "lock" in run.causes
    assert run.gain("outside") < 0.12 and run.gain("inside") > 0.3


def test_without_the_option_a_wait_for_a_lock_is_owned_up_to(tmp_path, build):
    run = Recorded(tmp_path, "--", build("contended_lock.c", "-O2", "-pthread"), "-", 1000)
    assert run.path["unexplained"] > 0.1 * run.loop
    assert any("Record with --locks" in warning for warning in run.path["warnings"])


def test_openmp_workers_wait_for_forks_and_barriers(tmp_path, build):
    run = Recorded(tmp_path, "--", build("uneven_team.c", "-O2", "-fopenmp", "-finstrument-functions"))
    assert {"start", "barrier"} <= run.causes and run.on_path("heavy") > 2 * run.on_path("light")
    assert run.gain("serial") == about(run.on_path("serial") / 2) and run.gain("tail_short") == about(0)


def test_the_path_goes_through_mpirun_to_the_slow_rank(tmp_path, build, mpi_for_anyone):
    program = build("uneven_ring.c", "-O2", "-finstrument-functions", compiler="mpicc.openmpi")
    run = Recorded(tmp_path, "--", require("mpirun.openmpi"), "-np", 2, program)
    assert run.on_path("compute") > 2 * run.on_path("assist")
    assert run.gain("write_out") == about(run.on_path("write_out") / 2) and run.gain("write_out") > 0.04


def test_a_tasks_timer_and_its_work_are_on_the_path_and_a_forgotten_tasks_are_not(tmp_path):
    run = Recorded(tmp_path, "--", sys.executable, PROGRAMS / "async_orders.py", "-", "fan_out")
    assert "task" in run.causes and run.rows["fetch"]["blocked"] > 0.05e9
    assert run.gain("audit") < 0.02 and run.gain("combine") == about(run.on_path("combine") / 2)
    assert 0.03 < run.gain("parse_big") < run.on_path("parse_big") / 2  # Another task's timer then leads.


def test_an_executors_idle_worker_holds_nothing_up(tmp_path):
    run = Recorded(tmp_path, "--", sys.executable, PROGRAMS / "async_orders.py", "-", "executor")
    assert run.gain("combine") == about(run.on_path("combine") / 2) and run.gain("compress") > 0.1


def test_a_build_is_held_up_by_named_jobs_and_fills_its_slots_anew(tmp_path):
    (tmp_path / "Makefile").write_text(MAKEFILE)
    run = Recorded(tmp_path, "--", require("make"), "-j2")
    assert [step["name"] for step in run.path["steps"] if step["duration"] > 0.1e9] == [
        "sleep 0.7",
        "sleep 0.11",
    ]
    make = timeloom_json("info", run.trace)["processes"][0]
    assert run.path["duration"] == pytest.approx(make["end"] - make["start"], rel=0.01)
    # The long job then ends at 0.35 s, and the last short one, begun at 0.33 s, at 0.46 s.
    assert run.gain("sleep 0.7") == pytest.approx(0.24, abs=0.04) and run.gain("sleep 0.21") < 0.02


def test_a_pipeline_is_as_slow_as_its_writer(tmp_path):
    script = "(sleep 0.3; echo done) | (cat; sleep 0.1)"
    run = Recorded(tmp_path, "--io", "--", "sh", "-c", script)
    assert [step["name"] for step in run.path["steps"] if step["duration"] > 0.05e9] == [
        "sleep 0.3",
        "sleep 0.1",
    ]
    assert "pipe" in run.causes
