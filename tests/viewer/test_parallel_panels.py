"""The panels of parallel runs in Chromium."""

import re

import pytest
from browser import Viewer, chromium, visit  # noqa: F401
from contention import write_ranks
from drawn import HOSTILE, MS
from playwright.sync_api import expect
from synthetic import write_trace

from timeloom.formats.query.trace import Trace
from timeloom.viewer.app.panels import PANELS

pytestmark = pytest.mark.long

# ruff: noqa: F811


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    with Viewer(write_ranks(tmp_path_factory.mktemp("parallel") / "ranks.h5")) as viewer:
        yield viewer


def numbers(tab, name):
    script = f"(all) => all.map((each) => Number(each.dataset.{name}))"
    return tab.page.locator(f"#panels [data-{name}]").evaluate_all(script)


def click(tab, selector, **named):
    tab.page.locator(selector, **named).first.click()
    tab.settle()


def test_the_bars_follow_the_region_and_the_range(visit, ranks):
    tab = visit(ranks.url + "#panel=imbalance")
    assert numbers(tab, "work") == [10 * MS, 20 * MS, 30 * MS, 40 * MS]
    expect(tab.page.locator("#panels .subject")).to_contain_text(HOSTILE)
    assert tab.page.locator("img[onerror]").count() == 0
    click(tab, "#panels tbody tr", has_text="main")
    assert numbers(tab, "work") == [12 * MS, 22 * MS, 32 * MS, 42 * MS]
    tab = visit(f"{ranks.url}#panel=imbalance&from={5 * MS}&until={25 * MS}")
    assert numbers(tab, "work") == [5 * MS, 15 * MS, 20 * MS, 20 * MS]


def test_a_click_on_a_wait_goes_to_the_call_that_waited(visit, ranks):
    tab = visit(ranks.url + "#panel=waits")
    assert numbers(tab, "start") == [10 * MS, 20 * MS, 30 * MS]
    expect(tab.page.locator("[data-list=longest] tr").first).to_contain_text(f"for rank 3: {HOSTILE}")
    assert tab.page.locator("img[onerror]").count() == 0
    click(tab, f"#panels [data-start='{30 * MS}']")
    start, end = tab.window()
    assert 0 < start <= 30 * MS < 40 * MS <= end


def test_the_matrix_has_a_cell_for_each_pair_and_all_tabs_fit(visit, ranks):
    tab = visit(ranks.url + "#panel=messages")
    assert numbers(tab, "bytes") == [1000, 2000, 3000, 4000]
    expect(tab.page.locator("[data-cell='3 0']")).to_have_text("4.00 kB")
    click(tab, "#panels [data-measure=messages]")
    expect(tab.page.locator("[data-cell='3 0']")).to_have_text("1")
    tab.page.evaluate("document.querySelector('aside').style.setProperty('--aside', '300px')")
    assert tab.page.locator("#tabs").evaluate("(tabs) => tabs.scrollWidth <= tabs.clientWidth")


def test_a_trace_gets_only_the_tabs_for_which_it_has_data(tmp_path):
    events = [(0, "main"), (9, None)]
    for threads, expected in (1, []), (2, ["imbalance"]):
        with Trace(write_trace(tmp_path / f"{threads}.h5", *[events] * threads)) as trace:
            assert [n for n in ("imbalance", "waits", "messages") if PANELS[n].suits(trace)] == expected


def test_the_breakdown_has_a_bar_for_each_rank_and_the_timeline_takes_its_colours(visit, ranks):
    tab = visit(ranks.url + "#panel=breakdown")
    expect(tab.page.locator("#panels .shares .who")).to_have_text([f"rank {rank}" for rank in range(4)])
    expect(tab.page.locator("[data-list=efficiencies] tr").first).to_contain_text("Load balance")
    by_function = tab.colour(0.7, level=1)
    tab.page.keyboard.press("k")
    tab.settle()
    expect(tab.page).to_have_url(re.compile("colour=kind"))
    swatch = tab.page.locator("footer .key", has_text="MPI").locator("i")
    red, green, blue, _ = by_kind = tab.colour(0.7, level=1)
    expect(swatch).to_have_css("background-color", f"rgb({red}, {green}, {blue})")
    assert by_kind != by_function
