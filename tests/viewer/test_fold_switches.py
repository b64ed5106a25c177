"""The switches that fold recursion and the kernel, and that sum by package, in Chromium."""

import re

import pytest
from browser import Viewer, chromium, visit  # noqa: F401
from playwright.sync_api import expect
from synthetic import add_samples

from timeloom.formats.build.builder import Builder
from timeloom.formats.model import Metric, Region, RegionKind

pytestmark = pytest.mark.long

# ruff: noqa: F811


@pytest.fixture(scope="module")
def viewer(tmp_path_factory):
    path, fault = tmp_path_factory.mktemp("folds") / "t.h5", Region("fault", module="[kernel]")
    stacks = [(10, "aba"), (60, "abac"), (30, [*"abac", fault])]
    with Builder(path) as builder:
        metric = builder.metric(Metric("cycles", "count", "sampled"))
        samples = [(1000 * at, *each) for at, each in enumerate(stacks)]
        thread = builder.thread("host", 1, 1)
        add_samples(builder, thread, metric, samples, module="shop.cart", kind=RegionKind.PYTHON)
    with Viewer(path, "--base", path) as served:
        yield served


def press(tab, name, role="button"):
    tab.page.get_by_role(role, name=name, exact=True).click()
    tab.settle()


def tree(tab):
    script = """(rows) => rows.map(({dataset, cells}) =>
        [+dataset.depth, cells[0].textContent.replace(/[^a-z↻]/g, ""), +cells[1].dataset.value])"""
    return tab.page.locator("tr[data-depth]").evaluate_all(script)


def reload(tab, fields):
    expect(tab.page).to_have_url(re.compile("".join(f"(?=.*{each})" for each in fields)))
    tab.page.reload()
    tab.settle()


def test_the_tree_starts_folded_and_the_address_keeps_both_switches(visit, viewer):
    tab = visit(viewer.url)
    press(tab, "Tree", "tab")
    assert tree(tab) == [[0, "a", 100], [1, "b", 100], [2, "c", 90], [3, "fault", 30], [2, "a↻", 10]]
    press(tab, "Bottom-up")
    assert tree(tab)[:3] == [[0, "c", 60], [1, "a", 60], [2, "b", 60]] and tree(tab)[3][0] == 0
    press(tab, "Fold kernel")
    assert tree(tab)[0] == [0, "c", 90]
    press(tab, "Fold recursion")
    reload(tab, ["fold-tree=0", "fold-kernel=1"])
    assert tree(tab) == [[0, "a", 100], [1, "b", 100], [2, "a", 100], [3, "c", 90]]
    expect(tab.page.get_by_role("button", name="Fold kernel")).to_have_attribute("aria-pressed", "true")
    press(tab, "Profile", "tab")
    assert {name: row["cycles.exclusive"] for name, row in tab.table().items()} == {"c": 90, "a": 10, "b": 0}


@pytest.mark.parametrize("title", ["Flame", "Changes"])
def test_a_flame_graph_folds_when_asked(visit, viewer, title):
    def levels():
        return len(
            set(tab.page.locator(".box:visible").evaluate_all("(all) => all.map((box) => box.style.top)"))
        )

    tab = visit(viewer.url)
    press(tab, title, "tab")
    assert levels() == 6
    press(tab, "Fold recursion")
    assert levels() == 5
    press(tab, "Fold kernel")
    reload(tab, [f"fold-{title.lower()}=1", "fold-kernel=1"])
    assert levels() == 4


def test_changes_can_be_summed_by_package(visit, viewer):
    tab = visit(viewer.url)
    press(tab, "Changes", "tab")
    press(tab, "Packages")
    assert {name: row["new"] for name, row in tab.table().items()} == {"shop": 70, "[kernel]": 30}


def test_the_profile_is_summed_by_package_and_a_click_lists_one_s_functions(visit, viewer):
    def figures():
        tab.settle()
        return {name: (row["cycles.exclusive"], row["cycles.inclusive"]) for name, row in tab.table().items()}

    tab = visit(viewer.url)
    press(tab, "Profile", "tab")
    tab.page.get_by_label("What a row stands for").select_option("module")
    assert figures() == {"shop.cart": (70, 100), "[kernel]": (30, 30)}
    tab.page.get_by_label("What a row stands for").select_option("package")
    tab.page.get_by_role("searchbox", name="Filter by name").fill("sho")
    assert figures() == {"shop": (70, 100)}
    tab.page.get_by_role("cell", name="shop").click()
    assert figures() == {"c": (60, 90), "a": (10, 100), "b": (0, 100)}
    tab.page.get_by_role("searchbox", name="Filter by name").fill("c")
    assert list(figures()) == ["c"]
    press(tab, "← shop")
    press(tab, "Package")
    assert list(figures()) == ["[kernel]", "shop"]
    press(tab, "Fold kernel")
    assert figures() == {"shop": (100, 100)}
    with tab.page.expect_download() as download:
        press(tab, "CSV")
    assert download.value.path().read_text().splitlines()[1].startswith("shop,")
