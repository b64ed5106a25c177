"""`view --base`: the comparison's figures on known runs, and its panel in Chromium."""

import json

import pytest
from browser import Viewer, chromium, visit  # noqa: F401
from drawn import HOSTILE, MS, add_calls, add_samples, named_thread
from playwright.sync_api import expect

import timeloom
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.build.builder import Builder
from timeloom.formats.opening import open_any
from timeloom.viewer.app.channel import respond
from timeloom.viewer.app.queries import Queries
from timeloom.workflows.diff import diff_paths

# ruff: noqa: F811

BASE = {"solve.isra.0": 20, "load": 30, "steady": 10, "gone": 10}
NEW = {"solve": 60, "load": 15, "steady": 10, HOSTILE: 5}


def write_run(path, costs, sampled=False):
    """`main` calls each function once, for its cost in ms."""
    with Builder(path) as builder:
        builder.settle(0)
        thread, calls, now = named_thread(builder, 7, 7, "app"), [], 0
        for name, cost in costs.items():
            calls.append((name, now, now := now + cost * MS, []))
        add_calls(builder, thread, [("main", 0, now, calls)])
        if sampled:
            add_samples(builder, thread, [(MS, ["main", "solve"])])
    return path


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("changes")
    write_run(folder / "base.h5", BASE)
    write_run(folder / "new.h5", NEW, sampled=True)
    for side, costs in ("bases", BASE), ("news", NEW):
        (folder / side).mkdir()
        for run in range(3):
            write_run(folder / side / f"{run}.h5", costs | {"steady": 9 + run})
    return folder


def ask(queries, panel="changes", metric=None, **options):
    question = json.dumps({"metric": metric, "options": options})
    return json.loads(respond(queries.channels[f"panel.{panel}"], question)[0])


@pytest.fixture
def queries(runs):
    with open_any(runs / "new.h5") as new, open_any(runs / "base.h5") as base:
        yield Queries(new, base=[base])


def boxes(answer):
    return {box["name"]: (round(box["width"], 6), box["step"]) for box in answer["flame"]["boxes"]}


def names(answer):
    return [row["hint"] for row in answer["table"]["rows"]]


def test_boxes_are_as_wide_as_the_new_run_and_graded_by_their_change(queries):
    widths = {"all": 90, "main": 90, "solve": 60, "load": 15, "steady": 10, HOSTILE: 5}
    steps = {"all": 2, "main": 2, "solve": 3, "load": -3, "steady": 0, HOSTILE: 4}
    assert boxes(ask(queries)) == {name: (round(widths[name] / 90, 6), steps[name]) for name in widths}


def test_the_widths_of_the_base_show_what_vanished(queries):
    answer = ask(queries, widths="base")
    assert boxes(answer)["gone"] == (round(10 / 70, 6), -4)
    assert HOSTILE not in boxes(answer)
    assert answer["flame"]["vanished"] == "10.00 ms"


def test_the_table_sorts_and_filters_and_claims_no_significance_from_one_run(queries):
    answer = ask(queries)
    assert names(answer)[:4] == ["solve", "load", "gone", HOSTILE]
    assert "significant" not in [column["key"] for column in answer["table"]["columns"]]
    assert answer["totals"]["verdict"] == "noise unknown"
    assert names(ask(queries, sort="relative", ascending=True))[:4] == ["gone", "load", "steady", "solve"]
    assert names(ask(queries, status="vanished")) == ["gone"]
    assert names(ask(queries, filter="SOL")) == ["solve"]
    assert ask(queries, by="module")["table"]["by"] == "module"


def test_a_metric_that_the_base_lacks_is_named(queries):
    error = ask(queries, metric="cpu-clock")["error"]
    assert "do not both have the metric 'cpu-clock'" in error and "base.h5 has time (ns);" in error


def test_runs_with_no_metric_in_common_are_refused(runs, tmp_path):
    (tmp_path / "old.folded").write_text("main;solve 3\nmain;load 4\n")
    with timeloom.open(runs / "base.h5") as trace, pytest.raises(TimeloomError, match="h5 has time"):
        trace.show(base=tmp_path / "old.folded")


@pytest.mark.parametrize("name", ["edmsize/miniaod.txt", "opreport/percival-symbols.txt"])
def test_a_profile_with_no_stacks_has_a_table_and_only_the_columns_that_it_knows(corpus, name):
    with open_any(corpus / name) as trace:
        queries = Queries(trace, base=[trace])
        answer, flat, tree = ask(queries), ask(queries, "flat"), ask(queries, "tree")
    assert "no call stacks" in answer["flame"]["empty"]
    assert {row["change"] for row in answer["table"]["rows"]} == {0}
    assert {column["title"] for group in flat["groups"] for column in group["columns"]} == {"Exclusive"}
    assert tree["error"].startswith(f"{trace.path.name} has no call stacks")


def test_the_viewer_opens_on_the_changes_of_whole_runs(runs, visit):
    diff = diff_paths(runs / "bases", runs / "news")
    with Viewer(runs / "news", "--base", runs / "bases") as viewer:
        tab = visit(viewer.url)
        page = tab.page
        panel = page.locator("[data-panel=changes]")
        expect(panel.locator(".noise")).to_have_text(diff.noise.replace("`", ""))
        shown = tab.table()
        assert {name: (row["change"], row["significant"]) for name, row in shown.items()} == {
            row.name: (row.change, row.significant) for row in diff.rows
        }
        panel.locator(".box[data-name=solve]").hover()
        expect(panel.locator(".reading")).to_contain_text("base 20.00 ms → new 60.00 ms")

        tab.show(0, 5 * MS)
        expect(page.locator("#range")).to_contain_text("Whole runs")
        assert tab.table() == shown

        panel.locator("[data-focus='widths.base']").click()
        expect(panel.locator(".box[data-name=gone]")).to_be_visible()
        panel.locator("input").click()
        for letter in "so":  # Each answer rebuilds the panel, and the box must keep the focus.
            page.keyboard.type(letter)
            tab.settle()
        assert list(tab.table()) == ["solve"]
        panel.locator("input").clear()
        panel.locator("[data-focus='status.new']").click()
        expect(panel.locator("tbody .text")).to_have_text([HOSTILE])

        page.locator("#tabs button", has_text="Profile").click()
        tab.settle()
        assert tab.window() == (0, 5 * MS)

        origin = "async (region) => (await import('./app/origin.js')).origin(region)"
        assert page.evaluate(origin, {"module": "I/O"}) == [["Module", "I/O"]]
        assert page.evaluate(origin, {"file": "MPI", "line": 0}) == [["Module", "MPI"]]
        whole = {"file": "a.c", "line": 3, "module": "/bin/app"}
        assert page.evaluate(origin, whole) == [["Source", "a.c:3"], ["Module", "app"]]
        page.close()
