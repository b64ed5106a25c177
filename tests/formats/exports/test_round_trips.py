"""What an export keeps for timeloom's own reader: namesakes, and what the trace does not know."""

import json
import sys

import pytest
from support import PROGRAMS, timeloom, timeloom_json

from timeloom.formats.build.builder import Builder
from timeloom.formats.exporting import export
from timeloom.formats.model import KIND_BITS, LEAVE, Metric, Notice, Region
from timeloom.formats.opening import open_any
from timeloom.formats.profiles.profile import profile
from timeloom.formats.query.selection import Selection

NAMES = ["o.json", "o.speedscope.json", "o.pprof", "o.pstats", "o.xml", "o.callgrind"]
REGIONS = [
    Region("main"),
    Region("f", file="a.c", line=3),
    Region("f", file="a.c", line=9),
    Region("f", file="b.c", line=3),
    Region("f", module="/lib/x.so"),
    Region("f", module="/lib/y.so"),
    Region("f", module="/lib/x.so", file="a.h", line=1),
    Region("f", module="/lib/y.so", file="a.h", line=1),
    Region("A::A()", "_ZN1AC1Ev", "/lib/x.so"),
    Region("A::A()", "_ZN1AC2Ev", "/lib/x.so"),
    Region("prime'2"),
]


def nested_calls(path, *notices):
    """Each calls the next, so merged namesakes would pass for a recursion."""
    with Builder(path) as builder:
        codes = [builder.region(region) << KIND_BITS for region in REGIONS] + [LEAVE] * len(REGIONS)
        builder.add_events(builder.thread("host", 1, 1), [n * n for n in range(len(codes))], codes)
        for notice in notices:
            builder.note(notice)
    return open_any(path)


@pytest.mark.parametrize("name", [*NAMES, "o.otf2"])
def test_namesakes_keep_their_name_and_their_own_figures(tmp_path, name):
    def figures(trace):
        rows = profile(trace).rows
        return sorted(
            (r.name, r.exclusive, *(() if name == "o.xml" else (r.calls, r.inclusive))) for r in rows
        )

    with nested_calls(tmp_path / "t.h5") as trace:
        export(trace, Selection(), tmp_path / name)
        with open_any(tmp_path / name) as copy:
            assert figures(copy) == figures(trace) and copy.complete


def test_collapsed_stacks_say_that_they_merge_namesakes(tmp_path):
    with nested_calls(tmp_path / "t.h5") as trace:
        assert "cannot be told apart: 9." in " ".join(export(trace, Selection(), tmp_path / "o.folded"))


def test_a_recording_with_two_lambdas_does_not_differ_from_its_callgrind_export(tmp_path):
    trace, copy = tmp_path / "t.h5", tmp_path / "t.callgrind"
    timeloom("record", "--no-sample", "-o", trace, "--", sys.executable, PROGRAMS / "namesakes.py")
    timeloom("convert", trace, "-o", copy)
    rows = timeloom_json("profile", copy)["rows"]
    assert [row["name"] for row in rows if "namesakes" in (row["file"] or "")].count("<lambda>") == 2
    changes = {row["name"]: row["change"] for row in timeloom_json("diff", trace, copy)["rows"]}
    assert not any(change for name, change in changes.items() if "lambda" in name), json.dumps(changes)


@pytest.mark.parametrize("name", NAMES)
def test_an_incomplete_trace_comes_back_incomplete(tmp_path, name):
    with nested_calls(tmp_path / "t.h5", Notice("lost", "Lost.", missing=True)) as trace:
        export(trace, Selection(), tmp_path / name)
    with open_any(tmp_path / name) as copy:
        assert not copy.complete


def test_sampled_cycles_do_not_come_back_from_pstats_as_exact_time(tmp_path):
    with Builder(tmp_path / "t.h5") as builder:
        builder.drop_timeline()
        metric = builder.metric(Metric("cycles", "count", "sampled", "functions", 10))
        builder.add_function_totals(builder.thread("", 0, 0), metric, [builder.region(Region("f"))], [25])
    with open_any(tmp_path / "t.h5") as trace:
        export(trace, Selection(), tmp_path / "o.pstats")
        with open_any(tmp_path / "o.pstats") as copy:
            assert copy.metrics == trace.metrics and profile(copy).total == 2.5
