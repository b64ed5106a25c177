"""Which links become arrows, and what Chromium shows of them."""

import re

import numpy as np
import pytest
from browser import Viewer, chromium, visit  # noqa: F401
from drawn import HOSTILE, MS, add_calls, named_thread
from playwright.sync_api import expect
from tables import table_of

from timeloom.formats.build.builder import Builder
from timeloom.formats.model import NONE, LinkKind, Region
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import Links
from timeloom.viewer.app.queries import Queries
from timeloom.viewer.timeline import arrows as choosing
from timeloom.viewer.timeline.arrows import READ_BLOCKS, arrows, links_of_call, lost
from timeloom.viewer.timeline.raster import Window

pytestmark = pytest.mark.long

# ruff: noqa: F811

MANY, COSTLY = 400_000, 123_456
ROWS = {0: 0, 1: 1, 2: 2}
PAINTED = """() => {
    const overlay = document.getElementById("overlay"), {width, height} = overlay
    const copy = new OffscreenCanvas(width, height).getContext("2d")
    copy.drawImage(overlay, 0, 0)
    return copy.getImageData(0, 0, width, height).data.some(Boolean)
}"""


@pytest.fixture(scope="module")
def crowded(tmp_path_factory):
    """A ring of three threads, with a message each microsecond. One was waited for far longer."""
    path, index = tmp_path_factory.mktemp("arrows") / "crowded.h5", np.arange(MANY)
    start, nothing = index * 1000 + 100, np.full(MANY, NONE)
    waiting = start - np.where(index == COSTLY, 50 * MS, 10)
    ends = index % 3, start, (index + 1) % 3, start + 500
    with Builder(path) as builder:
        for tid in range(3):
            builder.thread("host", 1, tid)
        builder.add_links(table_of(Links, 0 * index, *ends, waiting, nothing, nothing, index, nothing))
    with Trace(path) as trace:
        yield trace


@pytest.fixture(scope="module")
def talk(tmp_path_factory):
    """100 ms of two ranks, with a link of each kind."""
    path = tmp_path_factory.mktemp("arrows") / "talk.h5"
    with Builder(path) as builder:
        builder.settle(0)
        sender, receiver = named_thread(builder, 7, 7, HOSTILE), named_thread(builder, 8, 8, "receiver")
        builder.threads[sender].process.rank, builder.threads[receiver].process.rank = 0, 1
        sends = [("pack", 20 * MS, 30 * MS, []), ("send", 30 * MS, 35 * MS, [])]
        add_calls(builder, sender, [("main", 0, 100 * MS, sends)])
        receives = [("receive", 10 * MS, 40 * MS, []), ("read", 40 * MS, 50 * MS, [])]
        add_calls(builder, receiver, [("main", 0, 100 * MS, receives)])
        name, read = builder.region(Region(HOSTILE)), builder.region(Region("read"))
        rows = [
            (LinkKind.MESSAGE, sender, 30 * MS, receiver, 40 * MS, 10 * MS, name, 4096, 9, 0),
            (LinkKind.BLOCKED, receiver, 50 * MS, receiver, 50 * MS, 40 * MS, read, 512, 3, NONE),
            (LinkKind.FLOW, sender, 60 * MS, sender, 65 * MS, *[NONE] * 5),
            (LinkKind.COLLECTIVE, sender, 70 * MS, receiver, 71 * MS, *[NONE] * 5),
            (LinkKind.LOCK, receiver, 80 * MS, sender, 81 * MS, *[NONE] * 5),
            (LinkKind.SIGNAL, receiver, 91 * MS, sender, 90 * MS, *[NONE] * 5),
        ]
        builder.add_links(Links.of_rows(rows))
    return path


@pytest.fixture(scope="module")
def viewer(talk):
    with Viewer(talk) as running:
        yield running


def test_a_wide_window_reads_few_blocks_and_keeps_the_costliest_wait(crowded, monkeypatch):
    read, real = [], choosing.link_block
    monkeypatch.setattr(choosing, "link_block", lambda trace, block: read.append(block) or real(trace, block))
    chosen = arrows(crowded, Window(0, crowded.duration, 1200), ROWS)
    assert len(read) == READ_BLOCKS < len(crowded.link_index)
    assert (chosen.all_read, chosen.total) == (False, pytest.approx(MANY, rel=0.02))
    assert (chosen.links.tag[0], lost(chosen.links)[0]) == (COSTLY, 50 * MS)
    assert len(chosen.links) <= 200
    assert np.histogram(chosen.links.end, 10, (0, crowded.duration))[0].all()


def test_a_narrow_window_has_every_arrow_with_an_end_on_screen(crowded):
    window = Window(10_300, 16_300, 1200)
    assert sorted(arrows(crowded, window, ROWS).links.tag) == list(range(10, 17))
    assert sorted(arrows(crowded, window, {0: 0}).links.tag) == [11, 12, 14, 15]
    assert arrows(crowded, window, dict.fromkeys(range(3), 0)).total == 0
    assert arrows(crowded, Window(10_300, 10_310, 1200), ROWS).links.tag.tolist() == [10]


def test_where_calls_meet_a_message_leaves_the_later_and_reaches_the_earlier(talk):
    with Trace(talk) as trace:
        kinds = [
            links_of_call(trace, thread, start * MS, end * MS, 9).links.kind.tolist()
            for thread, start, end in [(0, 20, 30), (0, 30, 35), (1, 10, 40), (1, 40, 50)]
        ]
        question = {"start": 0, "end": 50 * MS, "width": 500, "rows": [[0], [1]], "tall": [0, 1]}
        (arrow,) = Queries(trace).arrows(question)["links"]
    assert kinds == [[], [LinkKind.MESSAGE], [LinkKind.MESSAGE], [LinkKind.BLOCKED]]
    assert (arrow["source_level"], arrow["target_level"]) == (1, 1)


def tooltip_between(tab, one, other):
    """Near the end, since a heading lies across the middle."""
    tab.page.mouse.move(*(0.1 * start + 0.9 * end for start, end in zip(one, other, strict=True)))
    tab.settle()
    return tab.page.locator("#tooltip").locator(".name, dd").all_text_contents()


def test_an_arrow_joins_its_two_calls_and_tells_its_figures(visit, viewer):
    tab = visit(viewer.url)
    button = tab.page.locator("#arrows")
    expect(button).to_have_text("Arrows: 5")
    kinds = ["message", "flow", "collective", "lock", "signal"]
    expect(tab.page.locator(".key.arrow:visible")).to_have_text(kinds)
    told = [f"message · {HOSTILE}", f"rank 0 · {HOSTILE} 7", "rank 1 · receiver 8"]
    told += ["30.0 ms", "10.00 ms", "20.00 ms", "4,096", "9", "0", "exact"]
    assert tooltip_between(tab, tab.point(0.3, 1, 0), tab.point(0.4, 1, 1)) == told

    tab.page.locator("#compact").click()
    tab.settle()
    assert tooltip_between(tab, tab.point(0.3, -0.8, 0), tab.point(0.4, -0.8, 1)) == told
    tab.show(34 * MS, 36 * MS)
    expect(button).to_have_text("Arrows: 1")
    assert tab.page.evaluate(PAINTED)


def test_a_click_on_an_arrow_selects_the_call_that_it_reaches(visit, viewer):
    tab = visit(viewer.url)
    one, other = tab.point(0.3, 1, 0), tab.point(0.4, 1, 1)
    tab.page.mouse.click(*(0.95 * start + 0.05 * end for start, end in zip(one, other, strict=True)))
    expect(tab.page.locator("#details-name .name")).to_have_text("receive")
    expect(tab.page.locator("#links")).to_contain_text("4,096 bytes")


def test_arrows_outlast_folding_and_filtering_and_their_toggle_a_reload(visit, viewer):
    tab = visit(viewer.url)
    button = tab.page.locator("#arrows")
    tab.page.locator("#filter").fill("receiver")
    expect(button).to_have_text("Arrows: 4")
    tab.page.locator(".label.process").click()
    tab.settle()
    assert (button.text_content(), tab.page.evaluate(PAINTED)) == ("Arrows: 4", True)
    tab.page.keyboard.press("l")
    expect(tab.page).to_have_url(re.compile("arrows=off"))
    tab.page.reload()
    expect(button).to_have_text("Arrows: off")
    assert not tab.page.evaluate(PAINTED)
    button.click()
    expect(button).to_have_text("Arrows: 4")


def test_a_calls_details_list_its_links_and_lead_to_the_other_end(visit, viewer):
    tab = visit(viewer.url)
    lines = tab.page.locator("#links li span")
    tab.page.mouse.click(*tab.point(0.45, 1, 1))
    expect(lines).to_have_text(["read · 512 bytes · descriptor 3", "lost 10.00 ms"])
    tab.page.mouse.click(*tab.point(0.2, 1, 1))
    expect(lines).to_have_text([f"From rank 0 · {HOSTILE} 7 · 4,096 bytes · tag 9", "lost 20.00 ms"])
    tab.page.locator("#links button").click()
    expect(tab.page.locator("#details-name .name")).to_have_text("send")
    expect(lines).to_have_text(["To rank 1 · receiver 8 · 4,096 bytes · tag 9", "cost it 20.00 ms"])
    tab.settle()
