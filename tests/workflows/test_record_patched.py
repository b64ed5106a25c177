"""`record --probe` from the command line: what it chooses, says and costs."""

import json
import platform
import shutil

import pytest
from support import missing, printed, require, rows_by_name, run, timeloom, timeloom_json

from timeloom.formats.profiles.profile import ESTIMATED_PATHS

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="--probe reads only x86-64 code")

PLAIN = "-O2", "-fno-optimize-sibling-calls"


@pytest.fixture
def recorded(tmp_path):
    def record(*arguments):
        timeloom("record", "-o", tmp_path / "run.h5", *arguments)
        return tmp_path / "run.h5"

    return record


def rows_of(trace, *options):
    return rows_by_name(timeloom_json("profile", trace, "--metric", "time", *options))


def test_an_ordinary_user_gets_exact_calls_and_a_second_run_reuses_the_analysis(ordinary_user, build):
    program, plans = build("probed.c", "-O2"), ordinary_user.folder / ".cache" / "timeloom" / "plans"
    kept = []
    for name in ("first.h5", "second.h5"):
        ordinary_user.timeloom("record", "--probe", "*", "-o", name, "--", program, "family")
        assert rows_of(ordinary_user.folder / name)["leaf"]["calls"] == 2800
        kept.append({file.name: file.stat().st_ino for file in plans.iterdir()})
    assert kept[0] == kept[1] != {}
    info = printed("info", ordinary_user.folder / "second.h5")
    assert "Functions of probed that are patched: " in info
    assert "where it jumps into the middle of an instruction: 1, such as overlapping." in info
    assert "where the kernel may restart a part of it: 1, such as restartable." in info
    assert timeloom_json("info", ordinary_user.folder / "second.h5")["complete"]


def test_a_rebuilt_program_is_analysed_anew(build, tmp_path):
    for level in ("-O0", "-O2"):
        shutil.copy(build("probed.c", level, "-Wl,--build-id=none"), tmp_path / "app")
        timeloom("record", "--probe", "leaf", "-o", f"run{level}.h5", "./app", cwd=tmp_path)
        assert rows_of(tmp_path / f"run{level}.h5")["leaf"]["calls"] == 100


def test_an_excluded_function_is_not_patched(recorded, build):
    trace = recorded("--probe", "*", "--exclude", "leaf", build("probed.c", *PLAIN))
    assert rows_of(trace)["work"]["calls"] == 1 and "leaf" not in rows_of(trace)
    assert timeloom_json("info", trace)["settings"]["filter"] == "1 function left out"


def test_a_throttled_function_has_an_exact_count_and_its_paths_are_labelled(recorded, build):
    trace = recorded("--probe", "*", build("fib.c", *PLAIN), 30)
    row = rows_of(trace)["fib"]
    assert row["calls"] == 2_692_537 and row["throttled"]
    assert timeloom_json("profile", trace)["warnings"] == []
    assert timeloom_json("profile", trace, "--by", "path")["warnings"] == [ESTIMATED_PATHS]
    assert f"≈ {ESTIMATED_PATHS}" in printed("profile", trace, "--format", "tree")


@pytest.mark.parametrize("option", ["--no-throttle", "--include=fib", "--summarize"])
def test_throttling_can_be_avoided_and_then_paths_are_exact(recorded, build, option):
    paths = timeloom_json(
        "profile", recorded("--probe=fib", option, build("fib.c", *PLAIN), 26), "--by", "path"
    )
    counts = {len(row["path"]): row["calls"] for row in paths["rows"] if row["name"] == "fib"}
    assert [counts[depth] for depth in range(1, 14)] == [2**depth for depth in range(13)]
    assert sum(counts.values()) == 392_835 and paths["warnings"] == []


@pytest.mark.alone
def test_a_throttled_function_keeps_its_time(build, tmp_path):
    trace = tmp_path / "run.h5"
    words = timeloom("record", "--probe", "*", "-o", trace, build("hot_leaf.c", *PLAIN)).stdout.split()
    rows = rows_of(trace)
    assert rows["hot"]["calls"] == 6_000_000 and rows["hot"]["throttled"]
    assert rows["hot"]["exclusive"] / 1e9 == pytest.approx(float(words[1]), rel=0.15)
    assert rows["rare"]["exclusive"] / 1e9 == pytest.approx(float(words[4]), rel=0.05)


@pytest.mark.alone
def test_a_throttled_functions_slow_call_is_kept(recorded, build):
    calls = timeloom_json("calls", recorded("--probe", "put", build("rare_slow.c", *PLAIN)), "put")
    assert calls["calls"] + calls["throttled_calls"] == 1_000_000 and calls["throttled_calls"]
    assert 295e6 < calls["slowest"][0]["duration"] < 400e6


def test_samples_in_stubs_have_true_stacks(recorded, build):
    trace = recorded("--probe", "fib", "-F", 4999, "-e", "cpu-clock:u", build("fib.c", *PLAIN), 38)
    rows = timeloom_json("profile", trace, "--metric", "cpu-clock:u", "--by", "path")["rows"]
    below_main = sum(row["exclusive"] for row in rows if "main" in row["path"] or "[timeloom]" in row["path"])
    assert below_main > 0.9 * sum(row["exclusive"] for row in rows)
    assert not [row for row in rows if "fib" in row["path"] and "[truncated]" in row["path"]]
    assert not [row for row in rows if "memfd" in (row["module"] or "") or row["name"] == "[anonymous]"]


def test_a_library_of_python_is_patched_below_pythons_calls(recorded, tmp_path):
    script = tmp_path / "rows.py"
    script.write_text(
        "import sqlite3\ndef ask(db): db.execute('select 1').fetchall()\n"
        "db = sqlite3.connect(':memory:')\nfor _ in range(50): ask(db)\n"
    )
    trace = recorded("--probe", "libsqlite3:*", "--", require("/usr/bin/python3"), script)
    rows = timeloom_json("profile", trace, "--metric", "time", "--by", "path")["rows"]
    assert [row["calls"] for row in rows if row["path"][-2:] == ["ask", "sqlite3_step"]] == [100]


def test_a_library_that_never_loads_is_reported(recorded, build):
    trace = recorded("--probe", "main", "--probe", "libnone:*", build("fib.c", *PLAIN), 5)
    assert "No library was loaded that --probe libnone:* names" in printed("info", trace)


def test_what_moves_its_stacks_is_refused_before_it_runs(build, tmp_path):
    for program, cause in ((require("go"), "Go program"), (build("fib.c", "-fsplit-stack"), "split stacks")):
        done = timeloom("record", "--probe", "*", "--", program, "version", status=None, cwd=tmp_path)
        assert done.returncode and cause in done.stderr and not done.stdout


def test_an_unknown_function_is_refused_before_it_runs(build, tmp_path):
    done = timeloom("record", "--probe", "fob", build("fib.c", *PLAIN), 5, status=None, cwd=tmp_path)
    assert done.returncode and "Did you mean fib" in done.stderr and not done.stdout


def test_estimate_predicts_the_events_of_a_patched_run(recorded, build):
    command = "--probe", "*", "--", build("probed.c", *PLAIN), "family"
    predicted = json.loads(timeloom("estimate", "--format", "json", *command).stdout)
    assert rows_by_name(predicted)["leaf"]["calls"] == 2800 and predicted["added_time"] > 0
    assert predicted["events"] == pytest.approx(timeloom_json("info", recorded(*command))["events"], rel=0.02)


def test_a_program_of_debian_gives_the_same_output(tmp_path):
    command = require("xz"), "-c", "-T2", "--block-size=100000", require("zstd")
    done = timeloom("record", "--probe=*", "--probe=liblzma:*", "--", *command, cwd=tmp_path, text=False)
    assert done.stdout == run(*command, text=False).stdout
    assert rows_of(next(tmp_path.glob("*.h5")))["lzma_code"]["calls"] > 1


def test_an_ordinary_user_gets_arguments_with_no_other_option(ordinary_user, build):
    program = build("captured.c", "-O2", "-pthread")
    ordinary_user.timeloom("record", "--args", "tail", "-o", "run.h5", "--", program, "kinds")
    calls = timeloom_json("calls", ordinary_user.folder / "run.h5", "tail")
    assert [call["args"] for call in calls["slowest"]] == [{"n": 4}] and calls["warnings"] == []


def test_arguments_that_need_debug_information_are_missed_aloud(build, tmp_path):
    done = timeloom("record", "--args", "fib", build("fib.c", *PLAIN, "-g0"), 5, cwd=tmp_path)
    assert "no debug information: fib. Build it with -g" in done.stderr


def test_a_function_of_a_program_that_a_script_starts_needs_its_file_and_a_warning_says_so(build, tmp_path):
    program = build("fib.c", *PLAIN, "-finstrument-functions")
    command = "--", "sh", "-c", f"{program} 1"
    assert f"--args '{program}:fib'." in timeloom("record", "--args", "fib", *command, cwd=tmp_path).stderr
    done = timeloom("record", "-o", "run.h5", "--args", f"{program}:fib", *command, cwd=tmp_path)
    assert "--args" not in done.stderr
    assert timeloom_json("calls", tmp_path / "run.h5", "fib")["slowest"][0]["args"] == {"n": 1, "return": 1}


def test_a_pattern_that_names_a_library_is_not_taken_for_idle(recorded, build):
    trace = recorded(
        "--args", "captured:lea?", "--exclude", "*", build("captured.c", "-O2", "-pthread"), "hot", 3
    )
    calls = timeloom_json("calls", trace, "leaf")
    assert sorted(call["args"]["n"] for call in calls["slowest"]) == [0, 1, 2]
    assert "--args" not in " ".join(calls["warnings"])


@pytest.mark.long
def test_the_arguments_of_debians_libc_come_from_its_debug_package(recorded, build):
    trace = recorded("--args", "libc:atol", build("captured.c", "-O0", "-pthread"), "hot", 0)
    if "no debug information" in printed("info", trace):
        missing("libc6-dbg")
    assert timeloom_json("calls", trace, "atol")["slowest"][0]["args"] == {"nptr": "0"}
