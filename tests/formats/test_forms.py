"""Profiles that know less than a recording does. What they do not know must show as unknown everywhere."""

import json
from dataclasses import replace

import numpy as np
import pytest
from support import timeloom_json
from synthetic import add_events, add_samples

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.build.builder import Builder
from timeloom.formats.combine.copying import copy_trace
from timeloom.formats.model import NONE, Location, Metric, Region
from timeloom.formats.profiles.arcs import arcs
from timeloom.formats.profiles.profile import profile
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.viewer.app.channel import respond
from timeloom.viewer.app.queries import Queries
from timeloom.viewer.reports.gprof import gprof
from timeloom.viewer.reports.request import Request
from timeloom.viewer.reports.table import table


@pytest.fixture(scope="module")
def flat(tmp_path_factory):
    """main calls solve, which is in a cycle and so has no known inclusive cost."""
    path = tmp_path_factory.mktemp("forms") / "flat.h5"
    with Builder(path) as builder:
        builder.drop_timeline()
        builder.run.imported = "a test"
        main, solve = (builder.region(Region(name, module="app", file="a.c")) for name in ("main", "solve"))
        cost = builder.metric(Metric("Ir", "count", "exact", "functions"))
        size = builder.metric(Metric("size", "bytes/event", "exact", "functions", scale=1000))
        largest = builder.metric(Metric("largest", "bytes", "exact", "maxima"))
        for tid in (1, 2):
            thread = builder.thread("", 1, tid)
            builder.add_function_totals(thread, cost, [main, solve], [10, 90], [NONE, 7], [100, NONE])
            builder.add_arcs(thread, cost, [main], [solve], calls=[7], inclusive=[90])
            builder.add_place_totals(thread, cost, [solve], [builder.location(Location(0, "a.c", 12))], [60])
            builder.add_function_totals(thread, size, [main], [1250])
            builder.add_function_totals(thread, largest, [main, solve], [8, 100 * tid])
    with Trace(path) as trace:
        yield trace


def figures(trace, selection=None, by="function"):
    return {r.name: (r.calls, r.exclusive, r.inclusive) for r in profile(trace, selection, by).rows}


def without(trace, name):
    return Selection(dropped=np.array([region.name == name for region in trace.regions]))


def ask(trace, panel, **question):
    return json.loads(respond(Queries(trace).channels[f"panel.{panel}"], json.dumps(question))[0])


def test_an_unknown_figure_stays_unknown_when_threads_are_summed(flat):
    assert figures(flat) == {"solve": (14, 180, None), "main": (None, 20, 200)}
    assert profile(flat).total_samples is None
    assert figures(flat, by="module") == {"app": (None, 200, None)}
    assert figures(flat, by="thread") == {"thread 1": (None, 100, 100), "thread 2": (None, 100, 100)}


def test_lines_add_up_to_the_total_even_where_some_cost_has_none(flat):
    rows = profile(flat, by="line").rows
    assert [(r.name, r.line, r.exclusive) for r in rows] == [
        ("solve", 12, 120),
        ("solve", None, 60),
        ("main", None, 20),
    ]


def test_paths_are_refused_and_not_made_up(flat):
    with pytest.raises(TimeloomError, match="no call stacks for Ir"):
        profile(flat, by="path")
    assert "no call stacks" in ask(flat, "tree")["error"]
    assert "no call stacks" in ask(flat, "flame")["error"]


def test_a_filter_cannot_hand_cost_to_callers_and_says_so(flat):
    selection = without(flat, "solve")
    assert figures(flat, selection) == {"[filtered]": (None, 180, None), "main": (None, 20, 200)}
    assert "With no stacks" in profile(flat, selection).warnings[0]


def test_fractions_survive(flat):
    assert profile(flat, Selection("size")).total == 2.5
    assert next(table(Request(flat, Selection("size")))).startswith("2.50 bytes/event of size")
    assert ask(flat, "flat", metric="size")["rows"][0]["cells"][0]["text"] == "2.50"


def test_maxima_are_never_summed(flat):
    result = profile(flat, Selection("largest"))
    assert (result.total, [row.exclusive for row in result.rows]) == (200, [200, 8])
    with pytest.raises(TimeloomError, match="is a maximum"):
        profile(flat, Selection("largest"), by="module")


def test_callers_come_from_the_files_own_arcs(flat):
    (row,) = ask(flat, "callers")["sections"][0]["rows"]
    assert (row["label"], [cell and cell["value"] for cell in row["cells"]]) == ("main", [180, None, 14])
    assert "does not say who called whom" in ask(flat, "callers", metric="size")["empty"]
    assert any(line.split() == ["-", "-", "14/14", "solve", "[2]"] for line in gprof(Request(flat)))


def test_the_flat_and_source_panels_show_no_figure_that_is_unknown(flat):
    cells = {
        row["label"]: [cell and cell["value"] for cell in row["cells"]] for row in ask(flat, "flat")["rows"]
    }
    assert cells == {"solve": [180, None, 14], "main": [20, 200, None]}
    (line,) = ask(flat, "source")["files"][0]["rows"]
    assert (line["line"], line["samples"], line["cell"]["value"]) == (12, None, 120)


def test_a_copy_keeps_functions_arcs_and_lines(flat, tmp_path):
    with Builder(tmp_path / "copy.h5") as builder:
        copy_trace(flat, Selection(), builder)
    with Trace(tmp_path / "copy.h5") as copy:
        for selection in (Selection(metric.name) for metric in flat.metrics):
            assert profile(copy, selection).rows == profile(flat, selection).rows
        assert profile(copy, by="line").rows == profile(flat, by="line").rows
        assert arcs(copy, Selection()).inclusive.tolist() == [180]


def test_call_counts_with_no_times_give_an_estimate_of_size_alone(flat):
    estimate = timeloom_json("estimate", flat.path)
    assert estimate["events"] == 28
    assert [(row["name"], row["exclusive"]) for row in estimate["rows"]] == [("solve", None)]


def test_weights_have_no_samples_and_borrow_the_calls_of_time(tmp_path):
    with Builder(tmp_path / "t.h5") as builder:
        builder.settle(0)
        thread, misses = (
            builder.thread("", 1, 1),
            builder.metric(Metric("misses", "count", "exact", "weights")),
        )
        add_events(builder, thread, [(0, "a"), (10, "b"), (20, None), (30, "b"), (40, None), (50, None)])
        add_samples(builder, thread, misses, [(0, 5, []), (10, 7, []), (30, 1, [])])
    with Trace(tmp_path / "t.h5") as trace:
        selection = Selection("misses")
        assert figures(trace, selection) == {"b": (2, 8, 8), "a": (1, 5, 13)}
        assert figures(trace, replace(selection, start=25))["b"] == (1, 1, 1)
        assert (profile(trace, selection).total_samples, trace.samples) == (None, 0)
