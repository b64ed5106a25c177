"""Throttling, filters, summaries and the cap on disk, as a user asks for them."""

import subprocess
import sys
from contextlib import suppress

import pytest
from support import PROGRAMS, TIMELOOM, rows_by_name, timeloom, timeloom_json

from timeloom.formats.spool.places import spool_of

FLAGS = ("-O2", "-finstrument-functions")
FIB_CALLS = {27: 635_621, 33: 11_405_773}


def recorded(folder, *words):
    done = timeloom("record", "--force", "-o", folder / "run.h5", *words)
    return done, timeloom_json("profile", folder / "run.h5"), timeloom_json("info", folder / "run.h5")


def test_a_tiny_hot_function_is_throttled_by_default_and_still_counted_and_sampled(build, tmp_path):
    done, result, info = recorded(tmp_path, "-e", "cpu-clock", "--", build("fib.c", *FLAGS), 33)
    fib = rows_by_name(result)["fib"]
    assert (fib["calls"], fib["throttled"], info["complete"]) == (FIB_CALLS[33], True, True)
    assert 200_000 <= info["events"] < 300_000
    assert "fib †" in done.stderr and result["overhead"] > 0
    assert rows_by_name(timeloom_json("profile", tmp_path / "run.h5", "--metric", "cpu-clock"))["fib"][
        "inclusive"
    ]


@pytest.mark.parametrize("option", [["--no-throttle"], ["--include", "fib"]])
def test_an_exempt_function_is_logged_whole_and_the_probes_cost_is_pointed_out(build, tmp_path, option):
    _, result, info = recorded(tmp_path, *option, "--", build("fib.c", *FLAGS), 27)
    assert (info["events"], rows_by_name(result)["fib"]["throttled"]) == (2 * FIB_CALLS[27] + 2, False)
    assert result["overhead"] > FIB_CALLS[27]


def test_a_filter_file_applies_by_name_and_by_file_while_recording(build, tmp_path):
    rules = "SCOREP_REGION_NAMES_BEGIN\r\n\r\nEXCLUDE step() outer* nonesuch\r\nSCOREP_REGION_NAMES_END\r\n"
    (tmp_path / "rules").write_text(rules, "utf-8-sig")
    program = build("exits.cpp", *FLAGS)
    done, _, info = recorded(tmp_path, "--filter", tmp_path / "rules", "--", program)
    paths = timeloom_json("profile", tmp_path / "run.h5", "--by", "path")["rows"]
    called = sorted(row["path"] for row in paths if row["calls"])
    assert called == [["main"], ["main", "after()"], ["main", "inner()"]]
    assert info["events"] == 6 and "match no function: nonesuch" in " ".join(info["warnings"])
    assert "warning" not in done.stderr

    (tmp_path / "rules").write_text("SCOREP_FILE_NAMES_BEGIN EXCLUDE */exits.cpp")
    _, result, _ = recorded(tmp_path, "--filter", tmp_path / "rules", "--include", "after", "--", program)
    assert set(rows_by_name(result)) == {"after()", "[timeloom]", "[unlogged]"}


def test_a_filter_applies_to_python_in_every_thread_and_child(tmp_path):
    _, result, _ = recorded(tmp_path, "--exclude", "fib", "--", sys.executable, PROGRAMS / "calls.py", 15)
    rows = rows_by_name(result)
    assert "fib" not in rows and rows["run_pair"]["calls"] == 2


def test_a_summary_has_exact_counts_in_a_small_file(build, tmp_path):
    _, result, info = recorded(tmp_path, "--summarize", "--", build("fib.c", *FLAGS), 33)
    fib = rows_by_name(result)["fib"]
    assert (fib["calls"], fib["throttled"], info["events"], info["timeline"]) == (
        FIB_CALLS[33],
        False,
        0,
        False,
    )
    assert fib["inclusive"] == fib["exclusive"] > 0.9 * rows_by_name(result)["main"]["inclusive"]
    assert info["samples"] > 0 and (tmp_path / "run.h5").stat().st_size < 100_000


def on_disk(folder):
    sizes = {}
    with suppress(FileNotFoundError):
        for path in [*folder.glob("*"), *spool_of(folder / "run.h5").folder.glob("*")]:
            status = path.stat()
            sizes[status.st_ino] = max(status.st_size, 512 * status.st_blocks)
    return sum(sizes.values())


@pytest.mark.parametrize("rate", [997, 20_000])
def test_the_cap_on_disk_holds_at_every_moment_and_counting_goes_on(build, tmp_path, rate):
    options = ["--no-throttle", "--max-size", "1MB", "-F", str(rate), "-o", tmp_path / "run.h5"]
    command = [TIMELOOM, "record", *options, "--", build("fib.c", *FLAGS), "33"]
    peak = 0
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None:
            peak = max(peak, on_disk(tmp_path))
        assert process.returncode == 0 and "fib(33)" in process.stdout.read()
    assert 200_000 < peak <= 1_000_000
    result, info = timeloom_json("profile", tmp_path / "run.h5"), timeloom_json("info", tmp_path / "run.h5")
    assert rows_by_name(result)["fib"]["calls"] == FIB_CALLS[33]
    assert 0 < info["events"] < FIB_CALLS[33] and not info["complete"]
    assert any("Logging stopped" in warning for warning in info["warnings"])


@pytest.mark.parametrize("summary", [False, True])
def test_thread_switches_do_not_crowd_out_the_samples(build, tmp_path, summary):
    options = ["--max-size", "2MB", "-e", "cpu-clock", "-F", 200, *["--summarize"] * summary]
    _, result, info = recorded(tmp_path, *options, "--", build("switching.c", *FLAGS, "-pthread"))
    warnings = " ".join(info["warnings"])
    assert "Samples dropped" not in warnings and "kernel buffer" not in warnings
    assert ("switches dropped" in warnings, info["complete"]) == (not summary, summary)
    sampled = timeloom_json("profile", tmp_path / "run.h5", "--metric", "cpu-clock")
    assert rows_by_name(sampled)["afterwards"]["inclusive"] > 100_000_000
    assert rows_by_name(result)["afterwards"]["calls"] == 1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--max-size", "10kB"], "at least 1.00 MB"),
        (["--max-size", "big"], "not a size"),
        (["--filter", "nonesuch"], "cannot read the filter"),
        (["--filter", PROGRAMS / "spin.h"], "spin.h, line 1"),
        (["--exclude", "f", "--no-instrument"], "only samples"),
    ],
)
def test_a_bad_limit_is_refused_before_the_program_runs(tmp_path, options, cause):
    assert cause in timeloom("record", *options, "--", "touch", "ran", cwd=tmp_path, status=2).stderr
    assert not list(tmp_path.iterdir())
