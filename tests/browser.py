"""Real viewers and a real Chromium for tests. Import the fixtures `chromium` and `visit` to use them."""

import os
import shutil
import signal
import subprocess
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright
from support import TIMELOOM, require

PATIENCE = 60_000  # ms. A first run compiles kernels, perhaps on a busy machine.
expect.set_options(timeout=PATIENCE)

_OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE 127.0.0.2",
]


class Viewer:
    """A `timeloom view` process."""

    def __init__(self, *arguments):
        command = [TIMELOOM, "view", "--no-browser", *map(str, arguments)]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        self.url = self.process.stdout.readline().strip()
        assert self.url, self.process.communicate()
        self.port = urlsplit(self.url).port
        self.stdout = self.stderr = None

    def stop(self):
        """Press Ctrl-C, and keep the rest of the output."""
        if self.stderr is None:
            self.process.send_signal(signal.SIGINT)
            try:
                self.stdout, self.stderr = self.process.communicate(timeout=PATIENCE / 1000)
            finally:
                self.process.kill()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
        assert "Traceback" not in self.stderr, self.stderr


class Tab:
    """A page of the viewer. It notes all that reaches its console and every address that it asks for."""

    def __init__(self, context, url):
        self.page = page = context.new_page()
        self.host = urlsplit(url).netloc
        self.console, self.requests = [], []
        page.on("console", lambda message: self.console.append(message.text))
        page.on("pageerror", lambda error: self.console.append(str(error)))
        page.on("request", lambda request: self.requests.append(request.url))
        page.on("websocket", lambda socket: self.requests.append(socket.url))
        page.goto(url)
        self.settle()

    def settle(self):
        """Wait until nothing moves and every question is answered and shown."""
        frames = "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"
        self.page.evaluate(frames)
        busy = self.page.locator("[aria-busy=true]:visible, [data-moving]")
        expect(busy).to_have_count(0, timeout=PATIENCE)

    def window(self):
        """The (start, end) that the panel says its figures are of, or None for the whole trace."""
        words = self.page.locator("#range").get_attribute("title").split()
        return tuple(int(word.removesuffix("ns")) for word in words[1::2]) or None

    def show(self, start, end):
        # The address lags behind a movement, so it may hold this window already and fire no event itself.
        script = "(hash) => { history.replaceState(null, '', hash); dispatchEvent(new Event('hashchange')) }"
        self.page.evaluate(script, f"#from={start}&until={end}")
        self.settle()

    def point(self, across, level=0, row=0, among="row"):
        """Where a level of the `row`th row on screen is, at a fraction of the timeline's width.

        Level -1 is a thread's states, or all of a compact row. Marks and curves are `among="series"`.
        """
        chart = self.page.locator("#chart").bounding_box()
        script = "(labels) => labels.map((label) => label.getBoundingClientRect().y + +label.dataset.head)"
        tops = sorted(self.page.locator(f".label.{among}").evaluate_all(script))
        return round(chart["x"] + chart["width"] * across), tops[row] + 18 * level + 8

    def hover(self, *place, **named):
        """The tooltip there as a dict, with the region under "name"; None where there is none."""
        self.page.mouse.move(*self.point(*place, **named))
        self.settle()
        tooltip = self.page.locator("#tooltip")
        if not tooltip.is_visible():
            return None
        facts = zip(*(tooltip.locator(tag).all_text_contents() for tag in ("dt", "dd")), strict=True)
        return {"name": tooltip.locator(".name").text_content(), **dict(facts)}

    def colour(self, *place, **named):
        """The timeline's [red, green, blue, alpha] there."""
        script = """([x, y]) => {
            const chart = document.getElementById("chart"), box = chart.getBoundingClientRect()
            const copy = new OffscreenCanvas(1, 1).getContext("2d")
            copy.drawImage(chart, Math.round(box.x - x), Math.round(box.y - y))
            return [...copy.getImageData(0, 0, 1, 1).data]
        }"""
        return self.page.evaluate(script, self.point(*place, **named))

    def table(self):
        """The profile's lines in order, as {name: {"metric.field": figure or None}}."""
        script = """() => {
            const headings = [...document.querySelectorAll("th[data-key]:not(.name)")]
            const keys = headings.map((th) => th.dataset.key)
            const figure = (cell) => "value" in cell.dataset ? Number(cell.dataset.value) : null
            const rows = [...document.querySelectorAll("tbody tr:not(.section)")]
            return rows.map(({cells: [name, ...cells]}) => [
                name.title.split("\\n")[0],
                Object.fromEntries(keys.map((key, i) => [key, figure(cells[i])]))])
        }"""
        return dict(self.page.evaluate(script))

    def check(self):
        assert self.console == [], self.console
        fetched = [url for url in self.requests if not url.startswith("data:")]
        assert {urlsplit(url).netloc for url in fetched} == {self.host}


def texts(tab, selector):
    """From the top of the screen down."""
    tab.settle()
    script = "(all) => all.map((each) => [each.getBoundingClientRect().y, each.textContent])"
    return [text for _, text in sorted(tab.page.locator(selector).evaluate_all(script))]


def rows(page, table="table"):
    script = "(rows) => rows.map((row) => [...row.cells].map((cell) => cell.textContent.trim()))"
    page.wait_for_load_state()
    return page.locator(f"{table} tbody tr").evaluate_all(script)


def follow(page, role, name):
    with page.expect_navigation():
        page.get_by_role(role, name=name, exact=True).first.click()


@contextmanager
def launched():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            # The whole browser works too, but spends as long again on windows that nobody sees.
            executable_path=shutil.which("chromium-headless-shell") or require("chromium"),
            args=_OFFLINE,
            ignore_default_args=["--hide-scrollbars"],
            chromium_sandbox=os.getuid() != 0,
        )
        yield browser
        browser.close()


@pytest.fixture(scope="module")
def chromium():
    with launched() as browser:
        yield browser


def _tabs(chromium, width, height):
    context = chromium.new_context(viewport={"width": width, "height": height})
    context.set_default_timeout(PATIENCE)
    tabs = []

    def open_tab(url):
        tabs.append(Tab(context, url))
        return tabs[-1]

    yield open_tab
    context.close()
    for tab in tabs:
        tab.check()


@pytest.fixture
def visit(chromium):
    """Opens tabs that share cookies. Each must end with an empty console, having asked its server alone."""
    yield from _tabs(chromium, 1440, 900)


@pytest.fixture
def small(chromium):
    """The same on a small laptop."""
    yield from _tabs(chromium, 1280, 720)
