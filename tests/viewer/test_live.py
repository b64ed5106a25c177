"""The viewer on a recording in progress. The tests pace the program through a pipe."""

import asyncio
import os
import re
import subprocess
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest
from browser import PATIENCE, Viewer, chromium, visit  # noqa: F401
from drawn import write_woven
from playwright.sync_api import expect
from support import TIMELOOM, rows_by_name, timeloom, timeloom_json

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.build.builder import Builder
from timeloom.formats.model import KIND_BITS, LEAVE, Region
from timeloom.formats.profiles.profile import Selection, profile
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import Events
from timeloom.viewer.app.live import Live, Progress
from timeloom.viewer.app.server import serving
from timeloom.workflows.live.recording import in_progress
from timeloom.workflows.live.showing import following

pytestmark = pytest.mark.long

# ruff: noqa: F811

MOVE = """([from, until]) => {
    const fields = new URLSearchParams(location.hash.slice(1))
    fields.set("from", from)
    fields.set("until", until)
    history.replaceState(null, "", `#${fields}`)
    dispatchEvent(new Event("hashchange"))
}"""


class Paced:
    def __init__(self, process):
        self.process = process

    def do(self, *steps):
        for step in steps:
            self.process.stdin.write(f"{step}\n")
            self.process.stdin.flush()
            assert self.process.stdout.readline() == "done\n"

    def end(self):
        _, stderr = self.process.communicate(timeout=PATIENCE / 1000)
        assert self.process.returncode == 0, stderr


@pytest.fixture
def recording(build):
    @contextmanager
    def start(path, *options):
        program = build("paced.c", "-O2", "-finstrument-functions", "-pthread")
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [TIMELOOM, "record", "-o", path, *options, "--", program]
        with subprocess.Popen(command, text=True, **pipes) as process:
            yield Paced(process)

    return start


def eventually(find):
    deadline = time.monotonic() + 2 * PATIENCE / 1000
    while not (found := find()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def calls(trace):
    return {row.name: row.calls for row in profile(trace, Selection(metric="time")).rows}


def edition_with(live, name, count):
    def find():
        edition = live.hold_latest()
        trace = edition.queries.trace
        if trace.events and calls(trace).get(name) == count:
            return edition
        edition.release()

    return eventually(find)


def test_the_page_follows_a_recording_keeps_the_users_view_and_ends_on_the_trace(visit, recording, tmp_path):
    path = tmp_path / "run.h5"
    with recording(path) as program:
        program.do("first")
        with Viewer(path) as viewer:
            tab = visit(viewer.url)
            page = tab.page
            page.evaluate("window.neverReloaded = true")
            expect(page.locator("#live")).to_have_text(re.compile(r"Live · .* behind"))
            eventually(lambda: "first" in tab.table())
            assert "second" not in tab.table()

            program.do("second", "worker")
            eventually(lambda: {"second", "in_worker"} <= set(tab.table()))
            fold = page.locator(".label.row", has_text="paced").locator(".fold")
            fold.click()
            expect(page.locator(".label.row", has_text="worker")).to_be_visible()
            expect(page.locator("#follow")).to_have_text("Following")
            assert tab.window() is None
            assert not re.search("returned|end early|cut off|died", page.locator("#notice").text_content())

            page.evaluate("document.getElementById('notice').style.display = 'none'")  # It moves the rows.
            eventually(lambda: page.mouse.click(*tab.point(0.5)) or page.locator("#details").is_visible())
            expect(page.locator("#details")).to_contain_text("has not returned yet")
            page.evaluate("document.querySelector('tbody td.name[title^=second]').click()")
            page.mouse.wheel(0, -500)
            expect(page.locator("#follow")).to_have_text("Follow")
            tab.settle()
            window = eventually(tab.window)
            expect(page).to_have_url(re.compile("(?=.*folded=)(?=.*highlight=)(?=.*call=)"))

            # The program is idle, and its time goes on.
            facts = page.locator("#facts")
            expect(facts).not_to_have_text(facts.text_content())
            expect(facts).not_to_have_text(facts.text_content())
            assert tab.window() == window

            page.locator("#follow").click()
            eventually(lambda: tab.window() != window)
            followed = tab.window()
            eventually(lambda: tab.window()[0] > followed[0])
            assert followed[1] - followed[0] == pytest.approx(window[1] - window[0], abs=2)
            page.evaluate(MOVE, window)

            program.do("second")
            program.end()
            expect(page.locator("#live")).to_have_text("Finished")
            tab.settle()
            assert tab.window() == window
            expect(fold).to_have_attribute("aria-expanded", "false")
            expect(page.locator("#details-name .name")).to_have_text("main")
            expect(page.locator("#details")).not_to_contain_text("returned")

            page.locator("#zoom-all").click()
            tab.settle()
            expect(page.locator("tbody tr[aria-selected=true] .text")).to_have_text("second")
            shown, rows = tab.table(), rows_by_name(timeloom_json("profile", path, "--metric", "time"))
            assert rows["second"]["calls"] == 2
            for name, row in rows.items():
                assert shown[name]["time.work"] + shown[name]["time.waiting"] == row["exclusive"]
                for field in ("calls", "inclusive"):
                    assert shown[name][f"time.{field}"] == row[field]
            assert page.evaluate("window.neverReloaded")
            page.close()
    assert viewer.process.returncode == 0
    assert os.listdir(tmp_path) == ["run.h5"]


def test_a_zoom_and_a_reload_keep_following_and_the_keyboard_keeps_its_place(visit, recording, tmp_path):
    with recording(tmp_path / "run.h5") as program:
        program.do("first")
        with Viewer(tmp_path / "run.h5") as viewer:
            tab = visit(viewer.url)
            page = tab.page
            expect(page.locator("#follow")).to_have_text("Following")
            page.click("#zoom-in")
            expect(page).to_have_url(re.compile("follow=1"))
            page.reload()
            tab.settle()
            window = eventually(tab.window)
            page.locator(".label.row").first.focus()
            program.do("worker")
            expect(page.locator(".label.row")).to_have_count(2)
            eventually(lambda: tab.window()[0] > window[0])
            expect(page.locator(".label.row", has_text="paced")).to_be_focused()
            expect(page.locator("#follow")).to_have_text("Following")
            program.end()
            page.close()


def test_a_view_notices_that_its_file_is_recorded_anew_or_replaced(visit, recording, tmp_path):
    path = write_woven(tmp_path / "run.h5")
    with Viewer(path) as viewer:
        untouched, used = visit(viewer.url), visit(viewer.url)
        used.page.click("#zoom-in")
        with recording(path, "--force") as program:
            program.do("first")
            expect(untouched.page.locator("#live")).to_contain_text("Live")
            expect(used.page.locator("#replaced")).to_contain_text("run.h5 is being recorded anew")
            assert "vector<int>" in used.table()
            program.end()
        expect(untouched.page.locator("#live")).to_have_text("Finished")
        used.page.get_by_role("button", name="Show the new run").click()
        expect(used.page.locator("#command")).to_have_text("paced")
        expect(untouched.page.locator("#replaced")).to_be_hidden()
        write_woven(tmp_path / "other.h5").replace(path)
        expect(untouched.page.locator("#command")).to_contain_text("app")
        for tab in (untouched, used):
            tab.page.close()
            tab.console.clear()  # Bokeh may report the connection that a reload has closed.


def test_snapshots_stay_true_and_a_dead_recorder_leads_to_recover(recording, tmp_path, monkeypatch):
    path, spool = tmp_path / "run.h5", tmp_path / "run.h5.spool"
    monkeypatch.chdir(tmp_path)
    assert in_progress(None) is None and in_progress(path) is None
    path.write_text("an earlier trace")
    with recording(path, "--force", "--no-throttle", "--no-sample") as program:
        program.do("many")
        assert in_progress(None).output.name == in_progress(spool).output.name == "run.h5"
        with following(in_progress(path)) as live:
            early = edition_with(live, "tiny", 100_000)
            program.do("many", "many")
            late = edition_with(live, "tiny", 300_000)
            for edition, count in (early, 100_000), (late, 300_000):
                trace = edition.queries.trace
                codes = trace.store.read(Events).code  # From the file, which has grown since.
                tiny = [region.name for region in trace.regions].index("tiny")
                assert (codes == tiny << KIND_BITS).sum() == count
                assert trace.complete and not [text for text in trace.warnings if "returned" in text]
                edition.release()
            assert live.progress().stage == "live"

            program.process.kill()
            eventually(lambda: live.progress().stage == "stopped")
            assert f"timeloom recover {spool}" in live.progress().problem
            with pytest.raises(TimeloomError, match=r"interrupted recording.*timeloom recover"):
                in_progress(spool)

            timeloom("recover", spool, "--force")
            eventually(lambda: live.progress().stage == "finished")
            recovered = edition_with(live, "tiny", 300_000)
            assert not recovered.queries.trace.complete
            recovered.release()
    assert in_progress(path) is None


def write_calls(path, names):
    """A thread for each name, which calls the function of that name. Indices follow the order given."""
    with Builder(path) as builder:
        for name in names:
            thread, code = builder.thread("node", 1, ord(name[0])), builder.region(Region(name)) << KIND_BITS
            builder.threads[thread].name = f"{name} thread"
            builder.add_events(thread, [0, 1_000_000], [code, code | LEAVE])
    return Trace(path)


@contextmanager
def served(live):
    url, done = Future(), threading.Event()

    async def serve():
        async with serving(live) as address:
            url.set_result(address)
            await asyncio.to_thread(done.wait)

    with closing(live), ThreadPoolExecutor(1) as pool:
        pool.submit(asyncio.run, serve())
        try:
            yield url.result(PATIENCE / 1000)
        finally:
            done.set()


def test_a_page_that_opens_on_nothing_fills_and_its_choices_outlast_new_indices(visit, tmp_path):
    live = Live(write_calls(tmp_path / "0.h5", []), 0, (), lambda: Progress("live", 7 * 10**9))
    with served(live) as url:
        tab = visit(url)
        page = tab.page
        expect(page.locator("#live[data-stage=late]")).to_have_text("Live · 7.0 s behind")
        live.publish(write_calls(tmp_path / "1.h5", ["alpha", "beta"]), 0)
        eventually(lambda: set(tab.table()) == {"alpha", "beta"})
        tab.settle()
        page.mouse.click(*tab.point(0.5, row=1))
        expect(page.locator("#details-name .name")).to_have_text("beta")
        page.locator("#highlight-call").click()
        beta = page.locator(".label.row", has_text="beta")
        beta.locator(".title").click()
        beta.locator(".fold").click()
        page.get_by_role("tab", name="Tree").click()

        live.publish(write_calls(tmp_path / "2.h5", ["beta", "gamma", "alpha"]), None)
        expect(page.locator("#live")).to_have_text("Finished")
        tab.settle()
        expect(page.locator(".label.row")).to_have_count(3)
        expect(page.locator(".label.chosen .title")).to_have_text("beta thread")
        expect(page.locator(".label.row:has(.fold[aria-expanded=false]) .title")).to_have_text("beta thread")
        expect(page.locator("[data-panel=tree] tr[aria-selected=true] .text")).to_have_text("beta")
        expect(page.locator("#details-name .name")).to_have_text("beta")
        expect(page.locator("#failure")).to_be_hidden()
        page.close()
