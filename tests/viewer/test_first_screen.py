"""What the page shows unasked at 1280 by 720, and whether its names can be told apart."""

import re
import sys

import pytest
from browser import Viewer, chromium, small, texts  # noqa: F401
from drawn import MS, add_calls, add_samples, named_thread
from playwright.sync_api import expect
from sampling import plan_for
from support import PROGRAMS, require, timeloom

from timeloom.formats.build.builder import Builder
from timeloom.formats.model import Counter
from timeloom.formats.query.trace import Trace
from timeloom.viewer.timeline.overview import THREADS, activity

pytestmark = pytest.mark.long

# ruff: noqa: F811

# The letters of an element that are neither clipped nor under an ellipsis.
READABLE = """(all) => all.map((root) => {
    const texts = document.createTreeWalker(root, NodeFilter.SHOW_TEXT), range = new Range()
    let seen = ""
    while (texts.nextNode()) [...texts.currentNode.data].forEach((letter, at) => {
        range.setStart(texts.currentNode, at)
        range.setEnd(texts.currentNode, at + 1)
        const {x, y, width, height} = range.getBoundingClientRect()
        const there = document.elementFromPoint(x + width / 2, y + height / 2)
        if (texts.currentNode.parentElement.contains(there)) seen += letter
    })
    return seen
})"""


def nested(names, start, end):
    return [(names[0], start, end, nested(names[1:], start, end))] if names else []


def test_a_build_is_packed_and_a_click_opens_a_process(small, tmp_path):
    plan_for()
    for number in range(12):
        (tmp_path / f"unit{number}.c").write_text(
            f"#include <stdio.h>\nint f{number}(void) {{ return 1; }}\n"
        )
    units = [f"unit{number}.o" for number in range(12)]
    timeloom("record", "-o", "run.h5", "--", require("make"), "-j2", *units, cwd=tmp_path)
    with Viewer(tmp_path / "run.h5") as viewer:
        tab = small(viewer.url)
        assert texts(tab, ".label.packed .title") == ["36 short processes"]
        pointed = (tab.hover(at / 160, among="pack") for at in range(160))
        assert len({found["name"] for found in pointed if found}) >= 6
        at = next(at / 40 for at in range(20, 40) if tab.hover(at / 40, among="pack"))
        pid = re.search(r"pid \d+", tab.hover(at, among="pack")["name"])[0]
        tab.page.mouse.click(*tab.point(at, among="pack"))
        after = tab.page.locator(".label.pack + .label.process")
        expect(after).to_contain_text(pid)
        tab.page.fill("#filter", "cc1 unit7.c")
        assert texts(tab, ".label.process .title") == ["cc1 unit7.c"]
        tab.page.close()


def test_busy_lanes_come_first_and_take_the_height_that_the_window_needs(small, tmp_path):
    trunk = [f"start-{level}" for level in range(10)]
    with Builder(tmp_path / "run.h5") as builder:
        builder.settle(0)
        add_calls(builder, named_thread(builder, 1, 1, "arbiter"), [("sleep", 0, 100 * MS, [])])
        imports = nested([f"import-{level}" for level in range(30)], 0, 30 * MS)
        add_calls(builder, main := named_thread(builder, 2, 2, "main"), [("module", 0, 100 * MS, imports)])
        add_samples(builder, main, [(time * MS, ["module"]) for time in range(30)])
        for tid in range(3, 6):
            stacks = [(time * MS, [*trunk, f"job-{time // 10}"]) for time in range(30, 100)]
            add_samples(builder, named_thread(builder, 2, tid, f"worker-{tid}"), stacks)
    with Viewer(tmp_path / "run.h5") as viewer:
        tab = small(viewer.url)
        assert texts(tab, ".label.row .title")[:4] == ["main", "worker-3", "worker-4", "worker-5"]
        lanes = tab.page.locator(".label.row")
        levels = int(lanes.nth(3).bounding_box()["height"]) // 18
        assert tab.hover(0.55, levels - 1, row=3)["name"] == "job-5"
        tall = lanes.first.bounding_box()["height"]
        tab.show(50 * MS, 100 * MS)
        assert lanes.first.bounding_box()["height"] < 2 * 18 < tall
        tab.show(0, 20 * MS)
        assert lanes.first.bounding_box()["height"] > 3 * tall
        tab.page.fill("#filter", "arbiter 1")
        assert texts(tab, ".label.row .title") == ["arbiter"]
        tab.page.close()


@pytest.mark.parametrize("alone", [0, 151, 299])
def test_the_top_strip_shows_one_thread_of_many_that_runs_on_alone(tmp_path, alone):
    assert 2 * THREADS < 300
    with Builder(tmp_path / "run.h5") as builder:
        for tid in range(300):
            times = [*range(80 if tid == alone else 20), 99]
            add_samples(builder, named_thread(builder, 1, tid, "worker"), [(t * MS, ["run"]) for t in times])
    with Trace(tmp_path / "run.h5") as trace:
        shape = activity(trace, 100)
    assert shape[2:18].min() > 0.9 and shape[22:78].min() > 0.1


def test_a_function_keeps_its_own_name_and_counters_and_lanes_differ(small, tmp_path):
    names = [
        "engine::storage::CompressedGraph::has_edge(int, int) const",
        "Graph::has_vertex(int, int) const",
        "engine::storage::Matrix<…>::operator()(…)",
        "engine::scheduling::Scheduler::run()::{lambda()#1}::operator()() const",
    ]
    counters = [f"A2coretemp:::hwmon{unit}:{kind}_input" for unit in (4, 5) for kind in ("freq1", "freq2")]
    with Builder(tmp_path / "run.h5") as builder:
        builder.settle(0)
        thread = named_thread(builder, 7, 7, "stream 7")
        add_calls(builder, thread, [(name, n * MS, (n + 1) * MS, []) for n, name in enumerate(names)])
        add_samples(builder, thread, [(MS // 2, names[:1])])
        add_calls(builder, named_thread(builder, 7, 2**32, "OMP thread 1"), nested(["work"], 0, MS))
        builder.threads[thread].process.rank = 3
        for name in counters:
            builder.add_readings(thread, builder.counter(Counter(name)), [0, MS], [1, 2])
    with Viewer(tmp_path / "run.h5") as viewer:
        tab = small(viewer.url)
        shown = tab.page.locator("td.name .text").evaluate_all(READABLE)
        for own in ("has_edge", "has_vertex", "operator()"):
            assert sum(own in text for text in shown) == 1 + (own == "operator()"), shown
        assert not any(text.endswith("has_edge(int, int) const") for text in shown)
        assert tab.page.locator(".label.curve .title").evaluate_all(READABLE) == counters
        assert texts(tab, ".label.row .detail") == ["rank 3", "rank 3"]
        tab.page.locator(".label.row").last.click()
        expect(tab.page.locator("#threads")).to_have_text("rank 3 · OMP thread 1")
        tab.page.fill("#filter", "rank 3 · OMP thread 1")
        assert texts(tab, ".label.row .title") == ["OMP thread 1"]
        tab.page.click("#all-threads")
        tab.page.get_by_label("Filter by name").fill("has_edge(…) const")
        assert len(texts(tab, "td.name .text")) == 1
        tab.page.close()


def test_many_tasks_are_thin_lines_on_the_first_screen_and_the_slowest_opens_its_lane(small, tmp_path):
    timeloom("record", "-o", tmp_path / "t.h5", "--", sys.executable, PROGRAMS / "async_latency.py")
    with Viewer(tmp_path / "t.h5") as viewer:
        page = (tab := small(viewer.url)).page
        expect(page.locator(".label.packed")).to_contain_text("24 of 101 lanes")
        expect(page.locator(".label.thin").nth(5)).to_be_in_viewport()
        page.get_by_role("tab", name="Durations").click()
        tab.settle()
        page.locator("table.slowest tbody tr").first.click()
        expect(page.locator("#details-body")).to_contain_text("Suspended")
        expect(page.locator(".label.row:not(.thin)", has_text="tasks 39")).to_be_in_viewport()
        tab.check()
