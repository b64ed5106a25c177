"""The team server's pages in Chromium."""

import pytest
from browser import chromium, follow, rows, visit  # noqa: F401
from playwright.sync_api import expect
from team import Server, write_run

from timeloom.services.catalogue.entries import read_entry
from timeloom.services.catalogue.store import Catalogue
from timeloom.services.team.run_pages import PAGE

pytestmark = pytest.mark.long

MARKUP = "<img src=x onerror=alert(1)> \"&'"
COSTS = {"1.9": 3000, "1.10": 6000, "1.10.1": 4000}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Runs 1 to 3 are versions of `parser`, 4 is all markup, and a page's worth is from many hosts."""
    top = tmp_path_factory.mktemp("pages")
    with Server(top / "runs", "--viewers", 1) as server:
        for version, cost in COSTS.items():
            server.put(
                write_run(top / f"{version}.h5", cost).read_bytes(), workload="parser", version=version
            )
        body = write_run(top / "markup.h5", name=MARKUP).read_bytes()
        server.put(body, MARKUP, workload=MARKUP, version=MARKUP, **{"<b>": MARKUP})
        entry, catalogue = (
            read_entry(write_run(top / "node.h5", 1000, "step")),
            Catalogue(top / "runs/catalogue.sqlite"),
        )
        for node in range(PAGE):
            catalogue.enter(entry, top / "node.h5", {"workload": "solver", "host": f"node{node}"})
        yield server


def search(page, text, button="Search"):
    page.locator("[name=q]").fill(text)
    follow(page, "button", button)


def test_runs_are_paged_searched_and_summed(server, visit):  # noqa: F811
    page = visit(server.url).page
    first = [row[2] for row in rows(page)]
    follow(page, "button", "Older")
    assert len(first) == PAGE
    assert sorted(map(int, first + [row[2] for row in rows(page)])) == list(range(1, PAGE + 5))
    search(page, "PARS version=1.10")
    assert [row[2] for row in rows(page)] == ["2"]
    search(page, "workload=solver", "Sum their profiles")
    assert sorted(rows(page)) == [[name, "50.00 µs", "50.0%", whole, "50", "50"] for name, whole in
                                  (("main", "100.0 µs"), ("step", "50.00 µs"))]  # fmt: skip


def test_a_function_is_plotted_across_versions_and_two_are_compared(server, visit):  # noqa: F811
    page = visit(f"{server.root}/runs/1?token={server.token}").page
    follow(page, "link", "parse")
    assert [(row[0], row[2], row[5]) for row in rows(page)] == [
        ("1.9", "3.000 µs", "\N{EN DASH}"),
        ("1.10", "6.000 µs", "+100.0%"),
        ("1.10.1", "4.000 µs", "-33.3%"),
    ]
    low, high, middle = (float(dot.get_attribute("cy")) for dot in page.locator(".plot circle").all())
    assert low - high == pytest.approx(3 * (low - middle), abs=0.5)
    assert high < low
    follow(page, "link", "Runs")
    page.get_by_label("Run 1 as base").check()
    page.get_by_label("Run 2 as new").check()
    follow(page, "button", "Compare the ticked runs")
    assert rows(page, "#changes")[0][:4] == ["parse", "3.000 µs", "6.000 µs", "+3.000 µs"]
    follow(page, "link", "Open in the viewer")
    expect(page.locator("#base-name")).to_have_text("against parser 1.9 (run 1)")
    expect(page.locator("#panels")).to_contain_text("+3.000 µs")


def test_a_viewer_beyond_the_limit_breaks_no_other(server, visit):  # noqa: F811
    first = visit(f"{server.root}/view/3/?token={server.token}")
    assert server.ask("/view/2/").status == 200  # As a page that is still loading.
    assert visit(f"{server.root}/view/1/").table()["parse"]["time.exclusive"] == 3000
    assert server.ask("/view/2/bokeh/js/bokeh.min.js").status == 200
    first.show(500, 1500)
    assert first.table()["parse"]["time.exclusive"] == 1000
    follow(first.page, "link", "← Run")
    expect(first.page.locator("h1")).to_have_text("Run 3: parser 1.10.1")


def test_ticks_outlast_paging_and_searching_and_an_error_keeps_the_form(server, visit):  # noqa: F811
    tab = visit(server.url)
    page = tab.page
    assert server.token not in page.url
    search(page, "version=1.9")
    page.get_by_label("Run 1 as base").check()
    search(page, "")
    follow(page, "button", "Older")
    search(page, "version=1.10")
    page.get_by_label("Run 2 as new").check()
    follow(page, "button", "Compare the ticked runs")
    assert rows(page, "#changes")[0][:3] == ["parse", "3.000 µs", "6.000 µs"]
    for query, words in (("new=2&metric=absent", "parser 1.9 (run 1) has time"), ("new=5", "node.h5 there")):
        page.goto(f"{server.root}/compare?base=1&{query}")
        expect(page.locator(".error")).to_contain_text(words)
        assert page.get_by_label("Base runs").input_value() == "1"
        assert str(server.folder.parent) not in page.content()
    tab.console.clear()  # The browser reports the status.


def test_names_and_labels_stay_text(server, visit):  # noqa: F811
    page = visit(server.url).page
    for route in (
        "/?q=onerror",
        "/runs/4",
        "/fleet?q=onerror",
        "/history?q=onerror",
        "/compare?base=1&new=4",
    ):
        page.goto(server.root + route)
        expect(page.locator("main")).to_contain_text(MARKUP)
        assert page.locator("img").count() == 0
    follow(page, "link", MARKUP)
    assert [row[2] for row in rows(page)] == ["4"]
