"""What the report says to make faster, for runs of a made-up machine."""

import json
import subprocess
import sys

import pytest
from support import timeloom
from toy_machine import MS, Machine, call, side_by_side

from timeloom.viewer.reports.html import critical
from timeloom.workflows.report import write_report

POLL = [("call", "poll_disk", [("sleep", 35 * MS)])]
TWO_PATHS = 10 * [
    call("prepare", 20),
    *side_by_side(POLL, POLL, [call("checksum", 30)], [call("decode", 40)]),
]


@pytest.fixture
def report(tmp_path):
    """Gives the findings and the page."""

    def write(program, told=True, gains=True):
        path = Machine(program).write(tmp_path / "run.h5", told)
        return write_report(path, tmp_path / "out.html", gains=gains), (tmp_path / "out.html").read_text()

    return write


def test_the_first_finding_says_what_to_make_faster_and_what_not(tmp_path):
    path = Machine(TWO_PATHS).write(tmp_path / "run.h5")
    first, second, *_ = timeloom("report", path, "-o", tmp_path / "out.html").stdout.splitlines()
    assert second.startswith("This assumes") and first == (
        "Make prepare faster: if it took half the time, the run would take about 500.0 ms instead of"
        " 600.0 ms, a gain of 17%. Next comes decode (8%). poll_disk has the most time, 700.0 ms on all"
        " threads, but halving it would gain nothing. (estimated)"
    )
    section = (
        (tmp_path / "out.html").read_text().partition('<section id="critical"')[2].partition("</section")[0]
    )
    assert all(words in section for words in ("checksum", "550.0 ms", "estimated", "This assumes"))


def test_the_function_that_does_the_work_is_named_and_not_its_caller(report):
    stage = ("call", "stage", [call("parse", 30), call("check", 10)])
    findings, _ = report([call("load", 10), *side_by_side([stage], [call("other", 5)])])
    assert findings[0].startswith("Make parse faster") and "stage" not in findings[0]


def test_threads_that_each_hold_the_run_up_give_no_advice(report):
    findings, _ = report(side_by_side([call("left", 40)], [call("right", 39.8)]))
    assert findings[0].startswith("No single function holds the run up")


def test_a_path_that_is_mostly_unexplained_gives_the_option_and_no_advice(report):
    findings, _ = report(side_by_side([call("first", 10), *POLL], [call("second", 5)]), told=False)
    assert findings[0].startswith("This trace cannot tell for sure") and "For 78% of the path" in findings[0]
    assert findings[0].endswith("Record with --locks --io to follow it. (estimated)")


def test_a_gain_that_hangs_on_unexplained_waits_is_said_to_be_in_doubt(report):
    findings, page = report(side_by_side(POLL, [call("decode", 40)]), told=False)
    assert findings[0].startswith("This trace cannot tell for sure") and "Make" not in findings[0]
    assert "decode could gain 20.00 ms. Record with --locks --io" in findings[0]
    assert "The gain of decode is in doubt" in page


def test_a_trace_that_is_too_large_is_left_to_the_command(report, monkeypatch):
    monkeypatch.setattr(critical, "MOST_WAITS", 10)
    findings, page = report(TWO_PATHS)
    assert "Run timeloom critical-path on it" in page and "faster" not in " ".join(findings)


@pytest.mark.parametrize(("program", "options"), [([call("alone", 5)], "gains=True"), (TWO_PATHS, "")])
def test_one_thread_s_report_and_a_suite_s_do_not_even_load_the_analysis(tmp_path, program, options):
    Machine(program).write(tmp_path / "run.h5")
    script = (
        "import sys; from pathlib import Path; from timeloom.workflows.report import write_report;"
        f"write_report(Path('run.h5'), Path('out.html'), {options}); print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).split()
    assert "timeloom.analysis.gains" in modules and "timeloom.analysis.critical.graph" not in modules
    assert 'id="critical"' not in (tmp_path / "out.html").read_text()


def test_an_imported_file_that_explains_little_of_its_path_does_not_open_with_it(tmp_path):
    slices = [(1, 0, 10), (2, 20, 10), (2, 990, 10)]
    events = [{"ph": "X", "name": "work", "pid": 1, "tid": t, "ts": ts, "dur": dur} for t, ts, dur in slices]
    flow = {"name": "post", "cat": "c", "id": 1, "pid": 1}
    events += [flow | {"ph": "s", "tid": 1, "ts": 5}, flow | {"ph": "f", "bp": "e", "tid": 2, "ts": 20}]
    (tmp_path / "run.json").write_text(json.dumps(events))
    findings = write_report(tmp_path / "run.json", tmp_path / "out.html", gains=True)
    assert (
        "faster" not in " ".join(findings) and "The file does not say" in (tmp_path / "out.html").read_text()
    )
