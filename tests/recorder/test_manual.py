import pytest
from probing import logged
from support import PROGRAMS, require, rows_by_name, run, timeloom, timeloom_json

from timeloom.formats.model import TrackKind
from timeloom.formats.query.slices import call_slices, counter_levels
from timeloom.formats.query.trace import Trace
from timeloom.recorder.instrument.compilers import INCLUDE

STRICT = ("-O2", "-pthread", f"-I{INCLUDE}", "-Wall", "-Wextra", "-Wshadow", "-pedantic", "-Werror")


@pytest.mark.parametrize("compiler", ["gcc", "clang", "g++", "gcc -no-pie -fno-pie"])
def test_regions_nest_in_a_program_that_is_not_instrumented(build, tmp_path, compiler):
    name, *flags = compiler.split()
    calls, output = logged(tmp_path, build("annotated.c", *STRICT, *flags, compiler=name), "nested")
    assert calls.tree == dict.fromkeys(
        ["phase 0", "phase 0/solving", "phase 0/solving/the rest", "phase 1", "phase 1/solving"], 3
    )
    assert (output, calls.warnings) == ("done\n", "")


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_regions_and_instrumented_calls_share_one_tree(build, tmp_path, compiler, level):
    program = build("annotated.c", *STRICT, level, "-finstrument-functions", compiler=compiler)
    calls, _ = logged(tmp_path, program, "nested")
    assert (
        calls.tree["main/phase 0/solve/solving/the rest/leaf"]
        == calls.tree["main/phase 1/solve/solving"]
        == 3
    )
    assert (len(calls.tree), calls.warnings) == (9, "")


@pytest.mark.parametrize("flags", [(), ("-static",), ("-DTIMELOOM_DISABLE",)])
def test_an_annotated_program_runs_normally_without_timeloom(build, flags):
    assert run(build("annotated.c", *STRICT, *flags), "instants").stdout == "done\n"


def test_a_region_left_in_the_wrong_place_is_mended_and_counted(build, tmp_path):
    calls, _ = logged(tmp_path, build("annotated.c", *STRICT, "-finstrument-functions"), "mistakes")
    assert calls.tree == dict.fromkeys(["main", "main/forget", "main/forget/forgotten", "main/leaf"], 1)
    assert "end with it: 1." in calls.warnings and "were ignored: 1." in calls.warnings


def test_marks_and_counters_arrive_whole_from_every_thread(build, tmp_path):
    calls, _ = logged(tmp_path, build("annotated.c", *STRICT), "instants")
    assert (calls.events, calls.warnings) == (0, "")
    with Trace(next(tmp_path.glob("*/*.h5"))) as trace:
        (marks,) = [index for index, track in enumerate(trace.tracks) if track.kind == TrackKind.MARKS]
        names = [trace.regions[r].name for r in call_slices(trace, marks, 0, 2**60, 1).region]
        assert names == ["start", "naïve end"]
        counters = {
            trace.counters[track.metric].name: (track.count, counter_levels(trace, index, 0, 2**60, 1))
            for index, track in enumerate(trace.tracks)
            if track.kind == TrackKind.COUNTER
        }
    assert counters["level"][1].last.tolist() == [-0.1, 1e300]
    count, queue = counters["queue"]
    assert (count, queue.low.min(), queue.high.max()) == (60000, 0, 59999)


def test_instrument_finds_the_header_and_samples_fall_inside_a_region(tmp_path):
    timeloom("instrument", require("gcc"), "-O2", "-g", PROGRAMS / "annotated.c", "-o", tmp_path / "app")
    timeloom("record", "-e", "cpu-clock", "-o", "run.h5", "--", "./app", cwd=tmp_path)
    assert rows_by_name(timeloom_json("profile", tmp_path / "run.h5"))["waiting"]["inclusive"] >= 10**8
    sampled = rows_by_name(timeloom_json("profile", tmp_path / "run.h5", "--metric", "cpu-clock"))
    assert sampled["waiting"]["inclusive_samples"] >= 0.9 * sampled["main"]["inclusive_samples"] > 0
