"""Whatever the page shows leads somewhere, by pointer and by keyboard."""

import re

import pytest
from browser import Viewer, chromium, small, texts  # noqa: F401
from drawn import MS, write_cluster, write_woven
from playwright.sync_api import expect
from sampling import plan_for
from support import PROGRAMS, timeloom

pytestmark = pytest.mark.long

# ruff: noqa: F811


@pytest.fixture(scope="module")
def woven(tmp_path_factory):
    with Viewer(write_woven(tmp_path_factory.mktemp("following") / "woven.h5")) as viewer:
        yield viewer


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Viewer(write_cluster(tmp_path_factory.mktemp("following") / "cluster.h5")) as viewer:
        yield viewer


def recorded(program, folder, *options, arguments=()):
    plan_for()
    timeloom("record", "-o", folder / "run.h5", *options, "--", program, *arguments)
    return folder / "run.h5"


def click(tab, target):
    (tab.page.locator(target).first if isinstance(target, str) else target).click()
    tab.settle()


def press(tab, *keys):
    for key in keys:
        tab.page.keyboard.press(key)
        tab.settle()


def selected(tab):
    return tab.page.locator("#details-name .name").text_content()


def test_held_by_leads_to_the_holder_in_a_plain_build(small, build, tmp_path):
    with Viewer(recorded(build("locks.c", "-O2", "-pthread"), tmp_path, "--locks")) as viewer:
        tab = small(f"{viewer.url}#panel=waits")
        click(tab, "[data-list=longest] tr")
        link = tab.page.locator("#links button", has_text="Held by").first
        holder = re.search(r"Held by (\w+ \d+)", link.text_content())[1]
        link.focus()
        press(tab, "Enter")
        # By its sample, if it has one from then; or else by its lane and the time for which it was awaited.
        assert holder in tab.page.locator("#threads, #details dd").all_text_contents()
        assert tab.page.evaluate("document.activeElement.closest('#details') !== null")
        tab.page.close()


def test_a_bar_of_imbalance_leads_to_its_thread_and_names_the_cause(small, build, tmp_path):
    graph = build("graph.cpp", "-O2", "-fopenmp")
    with Viewer(recorded(graph, tmp_path, arguments=[12000])) as viewer:
        tab = small(f"{viewer.url}#panel=imbalance&metric=cpu-clock")
        assert re.search("has_edge|triangles", tab.page.locator("#panels .subject").text_content())
        bar = tab.page.locator(".shares > div").last
        tid = re.search(r"\d+$", bar.locator(".who").text_content())[0]
        click(tab, bar)
        assert texts(tab, ".label.chosen .detail") == [tid]
        expect(tab.page.get_by_role("tab", name="Profile")).to_have_attribute("aria-selected", "true")
        tab.page.close()


def test_the_work_of_inlined_helpers_is_on_the_lines_that_call_them(small, build, tmp_path):
    with Viewer(recorded(build("inlined.cpp", "-O2"), tmp_path), "--source-root", PROGRAMS) as viewer:
        tab = small(viewer.url)
        click(tab, tab.page.locator("td.name", has_text="simulate").first)
        click(tab, tab.page.get_by_role("tab", name="Source"))
        costed = {line.strip() for line in texts(tab, ".listing tr[style] .code")}
        assert {"mix(count);", "hidden(count);"} <= costed
        tab.page.close()


def test_counters_are_found_and_lead_to_their_peaks(small, cluster):
    tab = small(cluster.url)
    tab.page.fill("#filter", "cache-mi")
    assert texts(tab, ".label:is(.row, .series) .title") == ["cache-misses"]
    click(tab, tab.page.get_by_label("Go to its peak"))
    assert tab.window()[0] >= 47 * MS  # The rate is four times as high in the second half.
    tab.page.fill("#filter", "sampled")
    tab.page.fill("#search", "memory")
    expect(tab.page.locator("#found-counters")).to_have_text("1 counter")
    tab.page.press("#search", "Enter")
    expect(tab.page.locator("#range")).to_have_attribute("title", re.compile(r"--from 4\d{7}ns"))
    tab.settle()
    assert sum(tab.window()) / 2 == pytest.approx(50 * MS, abs=MS // 100)


def test_a_heap_trace_opens_on_the_heap_which_a_zoom_leaves_whole(small, build, tmp_path):
    with Viewer(
        recorded(build("graph.cpp", "-O2", "-fopenmp"), tmp_path, "--heap", arguments=[3000])
    ) as viewer:
        tab = small(viewer.url)
        whole = tab.table()
        assert any(figures["heap-peak.exclusive"] for figures in whole.values())
        click(tab, "#zoom-in")
        assert tab.table() == whole
        for name in tab.page.get_by_role("tab").all_text_contents():
            click(tab, tab.page.get_by_role("tab", name=name))
            assert not tab.page.locator("#panels [role=alert]").count(), name
        tab.page.close()


def test_the_demos_source_needs_no_option(small, tmp_path):
    plan_for()
    timeloom("demo", "--no-view", "-o", tmp_path / "demo.h5")
    with Viewer(tmp_path / "demo.h5") as viewer:
        tab = small(f"{viewer.url}#panel=source")
        assert any(";" in line for line in texts(tab, ".listing .code"))
        tab.page.close()


def test_a_drag_in_the_top_strip_draws_a_window_and_moves_a_narrow_one(small, woven):
    tab = small(woven.url)
    strip = tab.page.locator("#strip").bounding_box()

    def drag(start, end):
        tab.page.mouse.move(strip["x"] + start * strip["width"], strip["y"] + 40)
        tab.page.mouse.down()
        tab.page.mouse.move(strip["x"] + end * strip["width"], strip["y"] + 40, steps=3)
        tab.page.mouse.up()
        tab.settle()
        return [time / MS for time in tab.window()]

    assert drag(0.2, 0.4) == pytest.approx([20, 40], abs=0.3)
    assert drag(0.4, 0.6) == pytest.approx([20, 60], abs=0.3)
    tab.show(50 * MS, 51 * MS)
    assert drag(0.5, 0.8) == pytest.approx([80, 81], abs=0.3)


def test_a_double_click_on_a_thin_call_shows_it_and_a_search_goes_on_from_it(small, woven):
    tab = small(woven.url)
    tab.page.mouse.dblclick(*tab.point(0.85, 1))
    expect(tab.page).to_have_url(re.compile("call="))
    tab.settle()
    expect(tab.page).to_have_url(re.compile(r"call=0,1,\d+,\d+000,\d+500,"))
    start = int(re.search(r"call=0,1,\d+,(\d+)", tab.page.url)[1])
    assert tab.window()[0] < start < start + 500 < tab.window()[1]
    tab.page.click("#zoom-all")
    tab.page.fill("#search", "tiny")
    tab.settle()
    tab.page.press("#search", "Enter")
    expect(tab.page.locator("#search-status")).to_have_text(f"{(start - 80 * MS) // 1000 + 2:,} of 10,000")
    tab.page.fill("#search", "run")  # It was sampled, in two runs.
    tab.settle()
    tab.page.press("#search", "Enter")
    expect(tab.page.locator("#search-status")).to_have_text(re.compile("^1 of 2"))


def test_the_keyboard_selects_slices_ranges_threads_and_rows(small, woven):
    tab = small(woven.url)
    tab.page.focus("#compact")
    press(tab, "Tab")
    assert tab.page.evaluate("getComputedStyle(document.getElementById('scroller')).outlineStyle") == "solid"
    press(tab, "ArrowRight")
    assert selected(tab) == "main"
    press(tab, "ArrowDown", "ArrowLeft", "ArrowRight", "m", "t")
    assert (selected(tab), tab.window()) == ("vector<int>", (40 * MS, 70 * MS))
    assert texts(tab, ".label.chosen .detail") == ["7"]
    press(tab, "Shift+ArrowRight", "Control+Shift+ArrowLeft")
    assert tab.window() == (35 * MS, 75 * MS)
    press(tab, "ArrowDown", "ArrowDown", "ArrowDown")
    assert selected(tab) == "run"
    tab.page.locator(".label.row").last.focus()
    press(tab, "Enter")
    assert texts(tab, ".label.chosen .detail") == ["8"]
    press(tab, "Escape", "Escape", "Escape")
    tab.page.locator("tbody tr[data-action]").first.focus()
    press(tab, "ArrowDown", "Enter", "+")  # The table is made anew.
    second = tab.page.locator("tbody tr[aria-selected=true]")
    expect(second).to_be_focused()
