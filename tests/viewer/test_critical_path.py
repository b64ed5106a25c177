"""The critical path on the timeline and in its panel, for runs of a made-up machine."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from browser import Viewer, chromium, rows, visit  # noqa: F401
from drawn import HOSTILE, add_calls
from playwright.sync_api import expect
from toy_machine import MS, Machine, call, side_by_side

from timeloom.analysis.critical import critical
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.build.builder import Builder
from timeloom.formats.model import NONE, Need
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import Dependencies
from timeloom.viewer.app.channel import pack
from timeloom.viewer.app.live import Live, Progress
from timeloom.viewer.app.queries import Queries
from timeloom.viewer.timeline.path import SHADES, Visits
from timeloom.viewer.timeline.raster import Window

# ruff: noqa: F811

# 100 ms. The path is prepare until 20 ms, decode on the second thread until 80 ms, and then finish.
FORK = [
    call("prepare", 20),
    *side_by_side([call("decode", 60)], [call(HOSTILE, 50)], [("call", "poll", [("sleep", 45 * MS)])]),
    call("finish", 20),
]
WHOLE = {"start": 0, "end": 100 * MS, "width": 100, "lanes": [[0], [1], [2]]}
JOBS = 200
PIXELS = """([x, y, width, height]) => {
    const overlay = document.getElementById("overlay"), box = overlay.getBoundingClientRect()
    const copy = new OffscreenCanvas(width, height).getContext("2d")
    copy.drawImage(overlay, Math.round(box.x - x), Math.round(box.y - y))
    const ink = getComputedStyle(overlay).getPropertyValue("--path")
    return [ink, [...copy.getImageData(0, 0, width, height).data]]
}"""


@pytest.fixture(scope="module")
def fork(tmp_path_factory):
    return Machine(FORK).write(tmp_path_factory.mktemp("path") / "fork.h5")


@pytest.fixture(scope="module")
def viewer(fork):
    with Viewer(fork) as running:
        yield running


@pytest.fixture
def analyses(monkeypatch):
    """The scopes that have been analysed."""
    scopes, real = [], critical.Analysis
    monkeypatch.setattr(critical, "Analysis", lambda trace, scope: scopes.append(scope) or real(trace, scope))
    return scopes


def random_steps(chance, count, threads):
    durations = np.array([chance.choice([1, 3, 50, 900]) for _ in range(count)])
    return np.array(
        [durations.cumsum() - durations, durations, [chance.randrange(threads) for _ in durations]]
    )


@pytest.mark.parametrize("seed", range(20))
def test_each_pixel_is_as_bright_as_the_path_s_share_of_it(seed):
    chance = random.Random(seed)
    steps = random_steps(chance, chance.randint(1, 60), 5)
    lanes = [chance.sample(range(4), chance.randint(0, 2)) for _ in range(chance.randint(0, 4))]
    start, step, width = chance.randrange(steps[1].sum()), chance.choice([1, 4, 64]), 400
    lit = Visits(steps, 5).lit(Window(start, start + step * width, width), lanes)

    at = np.append(steps[2].repeat(steps[1]), np.full(step * width, NONE))[start:][: step * width]
    pixels, listed = at.reshape(width, step), [thread for lane in lanes for thread in lane]
    for lane, shades in zip(lanes, lit.shades, strict=True):
        shares = np.isin(pixels, lane).mean(axis=1)
        assert shades.tolist() == [max(round(SHADES * share), 1) if share else 0 for share in shares]
    for pixel, thread in zip(pixels.tolist(), lit.elsewhere.tolist(), strict=True):
        assert thread in (set(pixel) - {NONE, *listed} or {NONE})


def test_a_million_steps_give_an_answer_of_the_screen_s_size_that_keeps_a_long_visit_s_hops():
    durations = np.where(np.arange(10**6) == 400_001, 10**7, 100)
    visits = Visits(np.array([durations.cumsum() - durations, durations, np.arange(10**6) % 2]), 2)
    lit = visits.lit(Window(0, int(durations.sum()), 1000), [[0], [1]])
    assert lit.hop_count == 10**6 - 1 and 20 < lit.hops.size < 100
    assert {400_001, 400_002} <= set(lit.hops.tolist())
    assert lit.shades[:, 100].tolist() == [SHADES // 2] * 2 and lit.shades[:, 400].tolist() == [0, SHADES]
    assert visits.lit(Window(1050, 1350, 1000), [[0], [1]]).hops.tolist() == [11, 12, 13]
    assert visits.lit(Window(1050, 1350, 1000), [[0, 1]]).hop_count == 0


def test_the_path_is_worked_out_when_first_asked_for_and_only_once(fork, analyses):
    with Trace(fork) as trace:
        queries = Queries(trace)
        for channel, question in [("outline", {}), *queries.warm_up_questions()]:
            queries.channels[channel](question)
        assert not analyses
        answer = queries.channels["path"](WHOLE)
        for faster in (0.5, 0.1):
            pack(queries.channels["panel.gains"]({"options": {"faster": faster}}))
        queries.channels["path"](WHOLE | {"end": MS})
    assert len(analyses) == 1
    main, decoding, other = answer["shades"]
    assert np.flatnonzero(decoding == SHADES).tolist() == list(range(20, 80)) and other is None
    assert np.flatnonzero(main == SHADES).tolist() == [*range(20), *range(80, 100)]
    hops = [(hop["source"], hop["target"], round(hop["end"] / MS)) for hop in answer["hops"]]
    assert hops == [(0, 1, 20), (1, 0, 80)]


def test_others_who_ask_meanwhile_are_told_to_come_back_and_hold_no_worker(fork, monkeypatch):
    begun, allowed, real = threading.Event(), threading.Event(), critical.Analysis
    monkeypatch.setattr(critical, "Analysis", lambda *given: (begun.set(), allowed.wait(), real(*given))[-1])
    with Trace(fork) as trace, ThreadPoolExecutor(1) as worker:
        channels = Queries(trace).channels
        first = worker.submit(channels["path"], WHOLE)
        begun.wait()
        meanwhile = channels["path"](WHOLE), channels["panel.gains"]({})
        allowed.set()
        assert meanwhile == ({"working": True},) * 2
        assert first.result()["summary"] == channels["panel.gains"]({})["summary"]


@pytest.mark.parametrize("wrong", [{"thread": 9}, {"thread": -1}, {"region": 99}, {"start": 10**12}])
def test_an_address_that_names_no_call_gets_a_sentence(fork, wrong):
    named = {"thread": 1, "region": 0, "start": 30 * MS, "end": 10**13} | wrong
    with Trace(fork) as trace, pytest.raises(TimeloomError, match="no such call"):
        Queries(trace).channels["path"](WHOLE | {"call": named})


def test_a_recording_in_progress_has_its_path_once_it_has_finished(fork, analyses):
    live = Live(Trace(fork), 50 * MS, (), lambda: Progress("live"))

    def answers():
        edition = live.hold_latest()
        found = [edition.queries.channels[name](WHOLE) for name in ("path", "panel.gains")]
        edition.release()
        return found

    assert all("once the recording has finished" in each["empty"] for each in answers()) and not analyses
    live.publish(Trace(fork), None)
    assert {each["summary"] for each in answers()} == {"The run: 100.0 ms through 2 threads"}
    live.close()


def overlay(tab, x, y, width=1, height=1):
    """For each pixel there, whether it has the path's colour, and how opaque it is."""
    tab.settle()
    ink, data = tab.page.evaluate(PIXELS, [x, y, width, height])
    pixels = np.reshape(data, (height, width, 4))
    return (np.abs(pixels[..., :3] - list(bytes.fromhex(ink[1:]))) < 9).all(axis=2), pixels[..., 3]


def bright(tab, row, places=(0.1, 0.5, 0.9), level=0):
    return [not overlay(tab, *tab.point(across, level, row))[1].any() for across in places]


def inked(tab, across, selector, width=1):
    """Whether the path's line crosses a label's row there."""
    box = tab.page.locator(selector).bounding_box()
    return overlay(tab, tab.point(across)[0], round(box["y"]), width, round(box["height"]))[0].any()


@pytest.mark.long
@pytest.mark.parametrize("theme", ["light", "dark"])
def test_a_key_lights_the_path_at_any_zoom_and_the_address_keeps_it(viewer, visit, theme):
    tab = visit(viewer.url)
    tab.page.emulate_media(color_scheme=theme)
    assert bright(tab, 2) == [True] * 3
    tab.page.keyboard.press("c")
    expect(tab.page.locator("#path-status")).to_have_text("The run: 100.0 ms through 2 threads")
    assert [bright(tab, row) for row in range(3)] == [[True, False, True], [False, True, False], [False] * 3]
    x, y = tab.point(0.2, 0, 0)
    assert overlay(tab, x - 3, y, 7)[0].any()  # The hop, on its way down.

    tab.page.wait_for_url("**/*path=1*")
    again = visit(f"{tab.page.url}&from={80 * MS - 4000}&until={80 * MS + 6000}")
    expect(again.page.locator("#light-path")).to_have_attribute("aria-pressed", "true")
    assert [bright(again, row, (0.2, 0.8)) for row in range(2)] == [[False, True], [True, False]]
    again.page.click("#light-path")
    assert bright(again, 2) == [True] * 3
    expect(again.page.locator("#path-status")).to_be_hidden()


@pytest.mark.long
def test_a_folded_heading_a_thin_row_and_an_edge_stand_in_for_a_thread(viewer, visit):
    folded = visit(f"{viewer.url}#path=1&folded=p0")
    box = folded.page.locator("#chart").bounding_box()
    line = overlay(folded, round(box["x"]) + 9, round(box["y"]), round(box["width"]) - 18, 26)[0]
    assert line.any(axis=0).all()

    thin = visit(f"{viewer.url}#path=1&mode=compact")
    assert [bright(thin, row, level=-1) for row in range(2)] == [[True, False, True], [False, True, False]]

    filtered = visit(f"{viewer.url}#path=1&filter=tid+1")
    box = filtered.page.locator("#chart").bounding_box()
    bottom = round(box["y"] + box["height"]) - 2
    dashed = [overlay(filtered, filtered.point(across)[0], bottom, 16)[0].mean() for across in (0.1, 0.5)]
    assert dashed == [0, 0.5]


@pytest.mark.long
def test_a_selected_call_has_a_path_and_gains_of_its_own(viewer, visit):
    tab = visit(f"{viewer.url}#panel=gains")
    tab.page.mouse.click(*tab.point(0.5, 0, 2))
    tab.page.click("#path-of-call")
    expect(tab.page.locator("#path-status")).to_contain_text(": 50.00 ms through 1 thread")
    tab.page.click("#close-details")
    assert [bright(tab, row) for row in range(3)] == [[False] * 3, [False] * 3, [False, True, False]]
    assert rows(tab.page, ".body > table:first-of-type")[0][1:3] == ["25.00 ms"] * 2

    tab.page.wait_for_url("**/*path=2,*")
    again = visit(tab.page.url)
    assert bright(again, 2) == [False, True, False]
    again.page.get_by_role("button", name="Whole run").click()
    assert bright(again, 1) == [False, True, False]
    expect(again.page.locator("#panels h3").first).to_have_text("The run: 100.0 ms through 2 threads")


@pytest.mark.long
def test_the_panel_ranks_the_gains_and_its_rows_lead_to_the_timeline(viewer, visit):
    tab = visit(f"{viewer.url}#panel=gains")
    panel = tab.page.locator("[data-panel=gains]")

    def gains():
        tab.settle()
        return {name: figures for name, *figures in rows(tab.page, ".body > table:first-of-type")}

    assert gains()["decode"] == ["10.00 ms", "90.00 ms", "60.00 ms", "60.00 ms", "60.00 ms"]
    assert gains()["poll"] == ["0 ns", "100.0 ms", "0 ns", "0 ns", "45.00 ms"]
    for words in ("estimated", critical.ASSUMPTIONS, "Unexplained waits: 0 ns"):
        expect(panel).to_contain_text(words)
    panel.get_by_role("button", name="90%").click()
    assert [gains()[name][0] for name in ("prepare", "decode")] == ["18.00 ms", "10.00 ms"]

    row = panel.locator("tr[data-region]", has_text="decode")
    row.click()
    expect(row).to_have_attribute("aria-selected", "true")
    tab.page.wait_for_url(f"**/*highlight={row.get_attribute('data-region')}*")
    row.click()
    panel.locator("[data-list=longest] tr", has_text="finish").click()
    expect(tab.page.locator("#light-path")).to_have_attribute("aria-pressed", "true")
    assert bright(tab, 1, (0.1, 0.5)) == [True, False]


@pytest.mark.long
def test_the_panel_says_how_much_is_unexplained_and_which_option_would_tell(tmp_path, visit):
    program = side_by_side([call("a", 10), ("call", "wait", [("sleep", 30 * MS)])], [call("b", 5)])
    with Viewer(Machine(program).write(tmp_path / "run.h5", told=False)) as running:
        tab = visit(f"{running.url}#panel=gains&path=1")
        expect(tab.page.locator("#panels .note")).to_contain_text("Record with --locks --io")
        expect(tab.page.locator("#path-status")).to_contain_text("75% unexplained")


def write_build(path):
    """A process starts two jobs at a time and waits for both. The second takes 9 ms of each 10."""
    with Builder(path) as builder:
        make, needs = builder.thread("host", 1, 1), []
        add_calls(builder, make, [("build", 0, JOBS * 5 * MS, [])])
        for job in range(JOBS):
            thread, start = builder.thread("host", job + 2, job + 2), job // 2 * 10 * MS + MS // 2 + job % 2
            end = start + (9 if job % 2 else 8) * MS
            add_calls(builder, thread, [("compile", start, end, [])])
            waiting = start + 8 * MS if job % 2 else start + 2
            needs += [
                (Need.START, make, start, thread, start, start),
                (Need.END, thread, end, make, end, waiting),
            ]
        builder.add_orderings(Dependencies.of_rows(needs))
    return path


@pytest.mark.long
def test_a_build_s_path_runs_through_its_packed_processes_and_rows_out_of_sight(tmp_path, visit):
    with Viewer(write_build(tmp_path / "build.h5")) as running:
        tab = visit(f"{running.url}#path=1&from={500 * MS}&until={510 * MS}")
        box, x = tab.page.locator(".label.pack").bounding_box(), tab.point(0.5)[0]
        boxes = [overlay(tab, x, round(box["y"]) + 10 + 18 * line)[1].any() for line in range(2)]
        assert boxes == [True, False] and inked(tab, 0.5, ".label.pack")

        for scroll, edge in ((0, "bottom"), (10**6, "top")):
            tab = visit(f"{running.url}#path=1&from={500 * MS}&until={510 * MS}&opened=h0&scroll={scroll}")
            box = tab.page.locator("#chart").bounding_box()
            edges = {"top": round(box["y"]) + 1, "bottom": round(box["y"] + box["height"]) - 2}
            assert [name for name, y in edges.items() if overlay(tab, x, y, 16)[0].any()] == [edge]


@pytest.mark.long
def test_a_run_of_one_thread_has_neither_the_switch_nor_the_panel(tmp_path, visit):
    with Viewer(Machine([call("alone", 5)]).write(tmp_path / "run.h5")) as running:
        tab = visit(running.url)
        tab.page.keyboard.press("c")
        tab.settle()
        assert not tab.page.locator("#light-path:visible, #path-status:visible, [data-panel=gains]").count()
