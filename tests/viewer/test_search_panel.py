"""Selecting, searching and the address, in Chromium. `visit` holds each tab to an empty console."""

import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qs, urlsplit

import numpy as np
import pytest
from browser import Viewer, chromium, visit  # noqa: F401
from drawn import HOSTILE, MS, TEMPLATE, add_calls, named_thread, write_woven
from playwright.sync_api import expect
from support import timeloom, timeloom_json

from timeloom.formats.build.builder import Builder
from timeloom.formats.model import ENTER, KIND_BITS, LEAVE, Region
from timeloom.formats.query.trace import Trace
from timeloom.viewer.app.channel import SerialQueue
from timeloom.viewer.app.search import step

pytestmark = pytest.mark.long

# ruff: noqa: F811


@pytest.fixture(scope="module")
def woven_path(tmp_path_factory):
    return write_woven(tmp_path_factory.mktemp("finding") / "woven.h5")


@pytest.fixture(scope="module")
def woven(woven_path):
    with Viewer(woven_path) as viewer:
        yield viewer


def address(tab):
    tab.settle()
    tab.page.evaluate("new Promise((done) => setTimeout(done, 200))")  # Queued behind the page's own timer.
    return {
        name: text
        for name, (text,) in parse_qs(urlsplit(tab.page.evaluate("location.href")).fragment).items()
    }


def window(tab):
    fields = address(tab)
    return (int(fields["from"]), int(fields["until"])) if "from" in fields else None


def press(tab, *keys):
    for key in keys:
        tab.page.keyboard.press(key)
    tab.settle()


def drag(tab, start, end, y):
    tab.page.mouse.move(tab.point(start)[0], y)
    tab.page.mouse.down()
    tab.page.mouse.move(tab.point(end)[0], y, steps=4)
    tab.page.mouse.up()
    tab.settle()


def search(tab, text):
    tab.page.fill("#search", text)
    tab.settle()
    return tab.page.text_content("#search-status")


def details(tab):
    drawer = tab.page.locator("#details")
    expect(drawer).to_be_visible()
    tab.settle()
    facts = zip(*(drawer.locator(tag).all_text_contents() for tag in ("dt", "dd")), strict=True)
    return {
        "name": drawer.locator(".name").text_content(),
        "basis": drawer.locator(".basis").text_content(),
        "stack": drawer.locator("li .text").all_text_contents(),
        **dict(facts),
    }


def marked(tab, canvas):
    """The stretches of a canvas that are painted on, as fractions of its width."""
    script = """(canvas) => {
        const {width, height} = canvas, copy = new OffscreenCanvas(width, height).getContext("2d")
        copy.drawImage(canvas, 0, 0)
        const columns = Array(width).fill(0)
        copy.getImageData(0, 0, width, height).data.forEach((value, i) => {
            if (i % 4 === 3 && value) columns[(i >> 2) % width] = 1
        })
        return columns
    }"""
    columns = tab.page.locator(canvas).evaluate(script)
    return (np.flatnonzero(np.diff([0, *columns, 0])) / len(columns)).tolist()


def near(*fractions):
    return pytest.approx(list(fractions), abs=0.008)


def test_a_dragged_range_is_measured_and_profiled_as_the_command_would(visit, woven, woven_path):
    tab = visit(woven.url)
    drag(tab, 0.6, 0.2, tab.page.locator("#ruler").bounding_box()["y"] + 10)
    start, end = tab.window()
    assert (start, end) == pytest.approx((20 * MS, 60 * MS), abs=MS / 4)
    assert tab.page.text_content("#fit-range") == f"{(end - start) / MS:.2f} ms"
    assert window(tab) is None
    for metric in ["time", "cpu-clock"]:
        options = "--metric", metric, "--from", f"{start}ns", "--until", f"{end}ns"
        rows = timeloom_json("profile", woven_path, *options)["rows"]
        for field in ["exclusive", "inclusive"]:
            shown = {name: cells[f"{metric}.{field}"] for name, cells in tab.table().items()}
            costly = {row["name"]: row[field] for row in rows if row["exclusive"]}
            assert costly and costly.items() <= shown.items()

    press(tab, "f")
    assert window(tab) == pytest.approx((18 * MS, 62 * MS), abs=MS / 2)
    assert tab.window() == (start, end)
    press(tab, "Escape")
    assert tab.window() == window(tab)


def test_shift_and_drag_selects_in_the_chart_and_an_edge_can_be_moved(visit, woven):
    tab = visit(woven.url)
    tab.page.keyboard.down("Shift")
    drag(tab, 0.1, 0.3, tab.point(0)[1])
    tab.page.keyboard.up("Shift")
    assert tab.window() == pytest.approx((10 * MS, 30 * MS), abs=MS / 4)
    assert marked(tab, "#overlay") == near(0.1, 0.3)
    drag(tab, 0.3, 0.8, tab.page.locator("#ruler").bounding_box()["y"] + 10)
    assert tab.window() == pytest.approx((10 * MS, 80 * MS), abs=MS / 4)
    tab.page.click("#clear-range")
    tab.settle()
    assert tab.window() is None
    expect(tab.page.locator("#details")).to_be_hidden()


def test_a_click_gives_a_calls_details_and_a_stack_to_climb(visit, woven):
    tab = visit(woven.url)
    tab.page.mouse.click(*tab.point(0.5, 1))
    shown = details(tab)
    assert (shown["name"], shown["basis"], shown["stack"]) == (TEMPLATE, "exact", [TEMPLATE, "main"])
    assert (shown["Start"], shown["Duration"]) == ("40.00 ms", "30.00 ms")
    press(tab, "f")
    assert window(tab) == (38_500_000, 71_500_000)

    tab.page.locator("#details li", has_text="main").click()
    shown = details(tab)
    assert (shown["Own time"], shown["Most in"]) == ("45.00 ms (45%)", f"30.00 ms (30%) {TEMPLATE}")
    press(tab, "0")
    tab.page.mouse.click(*tab.point(0.85, 1))
    assert (details(tab)["name"], details(tab)["Duration"]) == ("tiny", "500 ns")
    press(tab, "Escape")
    expect(tab.page.locator("#details")).to_be_hidden()


def test_a_sampled_slice_gives_its_whole_run_and_its_sampled_stack(visit, woven):
    tab = visit(woven.url)
    tab.show(50 * MS + 100, 50 * MS + 200)  # Between two samples.
    tab.page.mouse.click(*tab.point(0.5, 3))
    shown = details(tab)
    assert (shown["basis"], shown["Samples"], shown["Seen for"]) == ("sampled", "30", "≈ 30 ms")
    assert shown["stack"] == ["memcpy", "grow", TEMPLATE, "main", "_start"]
    expect(tab.page.locator("#details h3")).to_contain_text("Sampled stack")
    for name, basis in [("grow", "sampled"), (TEMPLATE, "exact")]:
        tab.page.locator("#details li", has_text=name).click()
        assert (details(tab)["name"], details(tab)["basis"]) == (name, basis)


def test_flying_is_animated_unless_motion_is_to_be_reduced(visit, woven):
    tab = visit(woven.url)
    script = """() => {
        dispatchEvent(new KeyboardEvent("keydown", {key: "0"}))
        return document.querySelector("[data-moving]") !== null
    }"""
    for motion, animated in [("no-preference", True), ("reduce", False)]:
        tab.page.emulate_media(reduced_motion=motion)
        tab.show(MS, 2 * MS)
        assert tab.page.evaluate(script) == animated
        assert window(tab) is None


def test_search_marks_calls_and_samples_and_steps_round_them(visit, woven):
    tab = visit(woven.url)
    assert search(tab, "no such name") == "no match"
    expect(tab.page.locator("#next-match")).to_be_disabled()
    assert search(tab, "Y") == "3 functions"  # early, memcpy and tiny.
    assert marked(tab, "#overlay")[-2:] == near(0.8, 0.9)

    assert search(tab, "LATE") == "1 function"
    edges = marked(tab, "#search-strip")
    assert [edges[0], edges[-1]] == near(0.605, 0.995)

    assert search(tab, "<") == "2 functions"
    assert marked(tab, "#overlay") == near(0.1, 0.3, 0.4, 0.7)
    for key, name in [("Enter", HOSTILE), ("Enter", TEMPLATE), ("Enter", HOSTILE), ("Shift+Enter", TEMPLATE)]:
        press(tab, key)
        assert details(tab)["name"] == name
    assert window(tab) == (25 * MS, 85 * MS)
    expect(tab.page.locator("#search-status")).to_contain_text("wrapped")
    tab.page.click("#previous-match")
    assert details(tab)["name"] == HOSTILE


def test_steps_visit_each_run_of_samples_once(woven_path):
    with Trace(woven_path) as trace:
        for backwards, expected in [(False, [0, 60, 0]), (True, [60, 0, 60])]:
            cursor, starts = [100 * MS * backwards, -1, 0], []
            for _ in expected:
                answer = step(trace, {"what": "run", "cursor": cursor, "backwards": backwards})
                cursor = answer["cursor"]
                starts.append(answer["call"]["start"] // MS)
            assert starts == expected


def test_marks_are_found_one_by_one_and_can_be_clicked(visit, tmp_path):
    with Builder(tmp_path / "marks.h5") as builder:
        thread = named_thread(builder, 1, 1, "app")
        add_calls(builder, thread, [("main", 0, 100 * MS, [("save", 20 * MS, 30 * MS, [])])])
        builder.add_marks(thread, [25 * MS, 75 * MS, 75 * MS + 1], [builder.region(Region("commit"))] * 3)
    with Viewer(tmp_path / "marks.h5") as viewer:
        tab = visit(viewer.url)
        row = tab.page.locator(".label.series").bounding_box()
        tab.page.mouse.click(tab.point(0.25)[0], row["y"] + row["height"] / 2)
        assert details(tab)["stack"] == ["commit", "save", "main"]
        press(tab, "Escape")
        assert search(tab, "commit") == "1 function"
        assert marked(tab, "#overlay") == near(0.25, 0.25, 0.75, 0.75)
        for time in [25 * MS, 75 * MS, 75 * MS + 1, 25 * MS]:
            press(tab, "Enter")
            assert address(tab)["call"].split(",")[3] == str(time)


def test_a_highlighted_function_is_marked_too(visit, woven):
    tab = visit(woven.url)
    tab.page.locator("tbody tr", has_text="tiny").click()
    tab.settle()
    assert marked(tab, "#overlay") == near(0.8, 0.9)
    assert marked(tab, "#highlight-strip") == near(0.8, 0.9)
    tab.page.click("#next-match")
    assert details(tab)["Start"].startswith("80.000")


def test_one_thin_call_among_a_million_is_marked_and_reached(visit, tmp_path):
    with Builder(tmp_path / "hay.h5") as builder:
        times = np.arange(2_000_000) * 50
        codes = np.tile([builder.region(Region("hay")) << KIND_BITS | ENTER, LEAVE], 1_000_000)
        codes[2 * 654_321] = builder.region(Region("needle")) << KIND_BITS | ENTER
        builder.add_events(named_thread(builder, 1, 1, "barn"), times, codes)
    with Viewer(tmp_path / "hay.h5") as viewer:
        tab = visit(viewer.url)
        press(tab, "/")
        tab.page.keyboard.type("needle")
        tab.settle()
        assert marked(tab, "#overlay") == near(0.654, 0.654)
        assert marked(tab, "#search-strip") == near(0.654, 0.654)
        press(tab, "Enter")
        assert window(tab) == (65_432_075, 65_432_175)
        assert (details(tab)["name"], tab.hover(0.5)["name"]) == ("needle", "needle")


def test_among_many_threads_the_overview_says_its_bound_and_steps_reach_them_all(visit, tmp_path):
    with Builder(tmp_path / "many.h5") as builder:
        for tid in range(1, 601):
            call = (f"job-{tid}.", tid * 1000, tid * 1000 + 900, [])
            add_calls(builder, named_thread(builder, 1, tid, f"worker-{tid}"), [call])
    with Viewer(tmp_path / "many.h5") as viewer:
        tab = visit(viewer.url)
        assert search(tab, "job") == "600 functions"
        expect(tab.page.locator("#search-bound")).to_contain_text("256 of the 600 threads")
        tab.page.locator(".label.process").click()
        search(tab, "job-432.")
        expect(tab.page.locator("#search-bound")).to_be_hidden()
        press(tab, "Enter")
        expect(tab.page.locator(".label.row", has_text="worker-432")).to_be_in_viewport()
        assert int(address(tab)["scroll"]) > 5000
        other = visit(tab.page.url)
        expect(other.page.locator(".label.row", has_text="worker-432")).to_be_in_viewport()


def test_slow_searches_leave_a_worker_for_the_timeline():
    release, done = threading.Event(), threading.Event()
    with ThreadPoolExecutor(2) as workers:
        serial = SerialQueue(workers.submit)
        for job in [release.wait, release.wait, done.set]:
            serial.submit(job)
        try:
            assert not workers.submit(done.is_set).result(timeout=60)
        finally:
            release.set()
        assert done.wait(timeout=60)


def test_typing_in_a_box_triggers_no_shortcut(visit, woven):
    tab = visit(woven.url)
    tab.show(10 * MS, 20 * MS)
    press(tab, "Control+f")
    tab.page.keyboard.type("wasd f0?/")
    assert tab.page.input_value("#search") == "wasd f0?/"
    tab.page.locator("#filter").press_sequentially("w0/?")
    assert tab.page.input_value("#filter") == "w0/?"
    assert window(tab) == (10 * MS, 20 * MS)
    tab.page.focus("#search")
    press(tab, "Escape", "?")
    assert tab.page.input_value("#search") == ""
    for word in ["Fold", "Pin", "Filter", "Compact", "Measure", "next match"]:
        expect(tab.page.locator("#help:visible")).to_contain_text(word)


def test_the_address_holds_the_whole_view_and_each_tab_its_own(visit, woven):
    tab, plain = visit(woven.url), visit(woven.url)
    tab.show(5 * MS, 45 * MS)
    drag(tab, 0.2, 0.6, tab.page.locator("#ruler").bounding_box()["y"] + 10)
    tab.page.locator(".label.row .title", has_text=HOSTILE).click()
    tab.settle()
    tab.page.locator("tbody tr", has_text=HOSTILE).click()
    tab.page.select_option("#metric select", label="cpu-clock (sampled)")
    search(tab, HOSTILE)
    tab.page.mouse.click(*tab.point(0.3, 1))
    assert details(tab)["name"] == HOSTILE
    fields = address(tab)
    assert set(fields) == {"from", "until", "metric", "select", "threads", "highlight", "search", "call"}

    copy = visit(tab.page.url)
    assert (copy.window(), copy.table(), details(copy)) == (tab.window(), tab.table(), details(tab))
    assert copy.page.input_value("#search") == HOSTILE
    assert marked(copy, "#highlight-strip") == near(0.1, 0.3)
    assert address(copy) == fields
    assert copy.page.locator("img[onerror]").count() == 0
    assert (address(plain), plain.window(), plain.page.input_value("#search")) == ({}, None, "")


@pytest.mark.parametrize(
    "fields",
    [
        "from=x&until=-1e999&select=9,3&threads=99,1e9&highlight=9999&call=9,9,9&scroll=up&metric=no&search=%",
        "call=0,999,5,1,9999999999999999,0&select=0,9999999999999999",
        "call=1,7,0,5,5,1",
    ],
)
def test_a_mangled_address_does_no_harm(visit, woven, fields):
    tab = visit(f"{woven.url}#{fields}")
    assert "main" in tab.table()
    expect(tab.page.locator("#failure")).to_be_hidden()


def test_a_profile_with_no_time_axis_opens_on_its_panels(visit, tmp_path):
    (tmp_path / "stacks.folded").write_text("main;work 7\nmain;rest 3\n")
    with Viewer(tmp_path / "stacks.folded") as viewer:
        tab = visit(f"{viewer.url}#from=1&until=2&select=1,2")
        assert set(tab.table()) == {"main", "work", "rest"}
        assert tab.page.locator("aside").bounding_box()["width"] == 1440
        for part in ["#timeline", "#range", "#search", "#failure"]:
            expect(tab.page.locator(part)).to_be_hidden()


def test_a_recording_shows_its_throttled_functions_and_a_calls_source(visit, build, tmp_path):
    source = tmp_path / "busy.c"
    source.write_text(
        "volatile int n;\nvoid tick(void) { n++; }\n"
        "int main(void) { for (int i = 0; i < 3000000; i++) tick(); }\n"
    )
    timeloom("record", "-o", tmp_path / "busy.h5", "--", build(source, "-g", "-finstrument-functions"))
    with Viewer(tmp_path / "busy.h5") as viewer:
        tab = visit(viewer.url)
        expect(tab.page.locator("#notice")).to_be_hidden()
        expect(tab.page.locator("tbody tr", has_text="tick").first).to_contain_text("†")
        search(tab, "main")
        for _ in range(20):  # Samples may show the loader's functions of that name first.
            press(tab, "Enter")
            if (shown := details(tab))["basis"] == "exact":
                break
        assert shown["Source"] == f"{source}:3"
        assert shown["Running"]


@pytest.mark.parametrize("size", [(900, 700), (1280, 720), (2560, 1300)])
def test_the_page_holds_at_any_size_with_the_details_open(visit, woven, size):
    tab = visit(woven.url)
    tab.page.set_viewport_size({"width": size[0], "height": size[1]})
    search(tab, "vector")
    press(tab, "Enter")
    for part in ["#search", "#next-match", "#show-help", "#details", "#chart", "aside"]:
        expect(tab.page.locator(part)).to_be_in_viewport(ratio=0.99)
    drawer, panels = (tab.page.locator(part).bounding_box() for part in ["#details", "aside"])
    beside = drawer["x"] + drawer["width"] <= panels["x"] + 1
    assert beside or drawer["y"] + drawer["height"] <= panels["y"] + 1
    assert tab.page.locator("#chart").bounding_box()["height"] >= 100
