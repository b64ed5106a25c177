"""The timeline's rows in Chromium. `visit` also holds each tab to an empty console and to its own server."""

import re

import pytest
from browser import Viewer, chromium, texts, visit  # noqa: F401
from drawn import HOSTILE, MS, add_calls, add_samples, named_thread, write_cluster
from playwright.sync_api import expect

from timeloom.formats.build.builder import Builder
from timeloom.formats.model import ENTER, KIND_BITS, LEAVE, NONE, Region, RegionKind, State
from timeloom.formats.query.trace import Trace
from timeloom.viewer.timeline.rows.flame import FlameRows

pytestmark = pytest.mark.long

# ruff: noqa: F811

ALL = [100, 101, 102, 200, 300, 400]
COUNTERS = ["memory", "written", HOSTILE]  # The program's own.


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Viewer(write_cluster(tmp_path_factory.mktemp("rows") / "cluster.h5")) as viewer:
        yield viewer


def tids(tab):
    return [int(text) for text in texts(tab, ".label.row .detail")]


def label(tab, kind, text):
    return tab.page.locator(f".label.{kind}", has_text=text)


def reload(tab, field):
    expect(tab.page).to_have_url(re.compile(field))
    tab.page.reload()
    tab.settle()


def test_threads_are_grouped_by_host_and_process_and_folds_survive_a_reload(visit, cluster):
    tab = visit(cluster.url)
    assert texts(tab, ".label.host .title") == ["node-a", "node-b"]
    assert texts(tab, ".label.process .detail")[0] == "rank 0 · pid 100 · node-a · 3 threads"
    assert tids(tab) == ALL
    label(tab, "host", "node-b").click()
    label(tab, "process", "rank 1").locator(".fold").click()
    label(tab, "row", "100").locator(".fold").click()
    reload(tab, "folded=h1,p1,t0")
    assert tids(tab) == [100, 101, 102]
    assert texts(tab, ".label.series") == COUNTERS
    assert tab.hover(0.5)["name"] == "main"
    assert label(tab, "row", "100").bounding_box()["height"] < 2 * 18 + 9


def test_the_filter_takes_names_tids_pids_ranks_and_hosts(visit, cluster):
    tab = visit(cluster.url)
    for text, expected in [
        ("SAMP", [102]),
        ("101", [101]),
        ("100", [100, 101, 102]),
        ("tid 100", [100]),
        ("rank 1-2", [200, 300]),
        ("node-b", [300, 400]),
        ("pid 400, <img", [101, 400]),
        ("(was", []),
        ("", ALL),
    ]:
        tab.page.fill("#filter", text)
        assert tids(tab) == expected, text
    tab.page.locator("#filter").press_sequentially("was")
    assert tab.window() is None  # W, A and S are letters here.
    reload(tab, "filter=was")
    assert texts(tab, ".label") == ["No thread or counter matches the filter"]
    expect(tab.page.locator("#filter")).to_have_value("was")
    tab.page.fill("#filter", "rank 3")
    assert tids(tab) == [400]
    assert tab.hover(0.5, 1)["name"] == "step-3"


def test_what_is_pinned_comes_first_whatever_the_filter(visit, cluster):
    tab = visit(cluster.url)
    label(tab, "row", "400").locator(".pin").click()
    label(tab, "process", "rank 2").locator(".pin").click()
    assert tids(tab) == [400, 300, 100, 101, 102, 200]
    assert tab.hover(0.5, 1)["name"] == "step-3"
    tab.page.fill("#filter", "sampled")
    reload(tab, "filter=sampled")
    assert tids(tab) == [400, 300, 102]
    label(tab, "row", "400").locator(".pin").click()
    assert tids(tab) == [300, 102]


def test_states_differ_in_shape_and_give_their_times(visit, cluster):
    tab = visit(cluster.url)
    blocked = {"name": "blocked", "Start": "20.00 ms", "Duration": "20.00 ms", "Basis": "exact"}
    assert tab.hover(0.3, -1) == blocked
    assert [tab.hover(across, -1)["name"] for across in (0.13, 0.53)] == ["running", "preempted"]
    assert tab.hover(0.73, -1) is None
    flurry = tab.hover(0.85, -1)
    assert flurry["name"] == "switching"
    running, asleep = (float(flurry[state].removesuffix(" µs")) for state in ("Running", "Blocked"))
    assert asleep / running == pytest.approx(9, rel=0.05)
    assert tab.hover(0.5, -1, row=1)["Duration"] == "100.0 ms"  # A thread with states alone.

    def shape(across):
        """How many pixels of a column are painted, and in how many colours."""
        column = [tuple(tab.colour(across, -1 + down / 18)) for down in range(-6, 4)]
        painted = [colour for colour in column if colour[3]]
        return len(painted), len(set(painted))

    assert [shape(across) for across in (0.13, 0.33, 0.53, 0.85)] == [(7, 1), (1, 1), (7, 2), (3, 1)]
    assert {"running", "blocked", "preempted", "switching", "mark"} <= set(texts(tab, ".key:visible"))


def test_marks_give_their_names_and_say_when_a_pixel_has_more(visit, cluster):
    tab = visit(cluster.url)
    assert tab.hover(0.25, row=3, among="series") == {
        "name": HOSTILE,
        "Mark at": "25.00 ms",
        "Basis": "exact",
    }
    assert tab.page.locator("img[onerror]").count() == 0
    assert tab.hover(0.5, row=3, among="series") is None
    assert tab.hover(0.75, row=3, among="series")["name"] == "tick"
    expect(tab.page.locator("#tooltip")).to_contain_text("3 marks")


def test_counters_unfold_without_the_flat_ones_and_give_values_with_units(visit, cluster):
    tab = visit(cluster.url)
    assert texts(tab, ".label.series .title") == [*COUNTERS, "marks"]
    tab.page.get_by_text("Show 1 counter").click()
    reload(tab, "counters=p0")
    assert texts(tab, ".label.series .title") == [*COUNTERS, "marks", "cache-misses"]
    assert "counter" in texts(tab, ".key:visible")

    def at(across, row):
        return tab.hover(across, row=row, among="series")

    assert at(0.3, 0)["Value"] == "2 MB"
    assert [at(across, 1)["Rate"] for across in (0.3, 0.7)] == ["3 MB/s", "0 B/s"]
    assert at(0.05, 2) is None
    assert [at(across, 2)["Value"] for across in (0.3, 0.9)] == ["-3", "1,234,567"]
    assert at(0.3, 2)["name"] == HOSTILE
    assert tab.page.locator("img[onerror]").count() == 0
    assert [at(across, 4)["Rate"] for across in (0.3, 0.7)] == ["1 M/s", "4 M/s"]
    assert at(0.3, 4)["Basis"] == "sampled"
    width = tab.page.locator("#chart").bounding_box()["width"]
    assert "2 MB to 9 MB" in [at(0.5 + x / width, 0).get("In this pixel") for x in range(-2, 3)]

    label(tab, "series", "written").locator(".pin").click()
    tab.page.get_by_text("Hide 1 counter").click()
    assert texts(tab, ".label.series .title") == ["rank 0 · written", "memory", HOSTILE, "marks"]


def test_compact_mode_gives_each_thread_one_thin_row_of_its_innermost_function(visit, cluster):
    tab = visit(cluster.url)
    tab.page.click("#compact")
    reload(tab, "mode=compact")
    assert tids(tab) == ALL
    assert texts(tab, ".label.row .title")[-1] == "rank 3 · solver"
    assert {each.bounding_box()["height"] for each in tab.page.locator(".label.row").all()} == {14}
    assert [tab.hover(0.3, -1, row=row)["name"] for row in range(4)] == [
        "step-0",
        "blocked",
        "leaf",
        "step-1",
    ]
    assert tab.hover(0.3, -1).items() >= {"Duration": "40.00 ms", "State here": "blocked"}.items()
    assert tab.hover(0.7, -1)["name"] == "main"
    tab.page.click("#compact")
    assert texts(tab, ".label.series .title") == [*COUNTERS, "marks"]


def test_revealing_a_level_undoes_all_that_hides_it(visit, cluster):
    tab = visit(cluster.url + "#folded=h1,p3,t3,junk,t999&filter=sampled&mode=compact&pinned=c9999")
    assert tids(tab) == [102]
    tab.page.evaluate("location.hash += '&search=step-3'")
    tab.settle()
    tab.page.locator("#search").press("Enter")
    expect(label(tab, "row", "400")).to_be_visible()
    assert tids(tab) == ALL
    assert tab.hover(0.5, 1, row=-1)["name"] == "step-3"


def test_a_throttled_function_says_so(visit, tmp_path):
    with Builder(tmp_path / "hot.h5") as builder:
        thread = named_thread(builder, 1, 1, "app")
        add_calls(builder, thread, [("main", 0, 100 * MS, [("hot", 0, 50 * MS, [])])])
        main, hot = (builder.region(Region(name)) for name in ("main", "hot"))
        path = builder.path(builder.path(NONE, main), hot)
        builder.add_counts(thread, (50 * MS, 100 * MS), [path], [hot], [main], [1000])
    with Viewer(tmp_path / "hot.h5") as viewer:
        tab = visit(viewer.url)
        for level, name in enumerate(["main", "hot"]):
            assert tab.hover(0.3, level)["name"] == name
            assert ("Throttled" in tab.page.locator("#tooltip").text_content()) == (name == "hot")


def test_ten_thousand_threads_with_states_filter_and_scroll_in_compact_mode(visit, tmp_path):
    with Builder(tmp_path / "many.h5") as builder:
        for tid in range(10_000):
            builder.add_states(
                named_thread(builder, 0, tid, f"worker-{tid}"), [0, MS], [State(tid % 3), NONE]
            )
    with Viewer(tmp_path / "many.h5") as viewer:
        tab = visit(viewer.url + "#mode=compact")
        tab.page.evaluate("document.getElementById('scroller').scrollTop = 1e9")
        shown = texts(tab, ".label.row .title")
        assert shown[-1] == "worker-9999" and len(shown) < 70
        assert tab.hover(0.5, -1, row=-2)["name"] == "preempted"
        tab.page.fill("#filter", "worker-777")
        assert texts(tab, ".label.row") == [f"worker-{tid}" for tid in (777, *range(7770, 7780))]


def test_a_process_shows_its_own_name_and_idle_threads_stay_low(visit, tmp_path):
    with Builder(tmp_path / "imported.h5") as builder:
        builder.settle(0)
        builder.process("host", 5).name = "Renderer"
        idle, busy = named_thread(builder, 5, 5, "idle"), named_thread(builder, 5, 10**9, "busy")
        add_samples(builder, idle, [(MS, [f"frame-{level}" for level in range(40)])])
        add_samples(builder, busy, [(time * MS, ["run"]) for time in range(100)])
    with Viewer(tmp_path / "imported.h5") as viewer:
        tab = visit(viewer.url)
        assert texts(tab, ".label.process .title") == ["Renderer"]
        assert texts(tab, ".label.row .detail") == ["1000000000", "5"]
        assert texts(tab, ".deeper:visible") == ["Show all 40 levels"]
        tab.page.close()


def test_a_thread_with_only_wrapped_calls_has_space_for_its_samples(tmp_path):
    with Builder(tmp_path / "wrapped.h5") as builder:
        builder.settle(0)
        for tid, kind in enumerate((RegionKind.LIBRARY, RegionKind.NATIVE)):
            thread, region = builder.thread("host", 1, tid), builder.region(Region("send", kind=kind))
            builder.add_events(thread, [0, MS], [region << KIND_BITS | ENTER, LEAVE])
            add_samples(builder, thread, [(2 * MS, [f"frame-{level}" for level in range(20)])])
    with Trace(tmp_path / "wrapped.h5") as trace:
        assert {row.thread: row.usual for row in FlameRows(trace).rows()} == {0: 7, 1: 4}
