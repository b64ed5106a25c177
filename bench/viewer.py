"""The viewer in Chromium, on a recording of 10^9 events beside one of 10^6, and on awkward shapes."""

import random
import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bench.measure import PROGRAMS, ROOT, Bench, Result, memory

sys.path.append(str(ROOT / "tests"))
from browser import Viewer, launched

OPENINGS = 3
MOVES = 60

# Does something, and gives the ms until the timeline has painted the server's answer to it.
_TIMED = """async ([action, value]) => {
    const timeline = document.getElementById("timeline"), started = performance.now()
    if (action === "scroll") {
        const scroller = document.getElementById("scroller")
        scroller.scrollTop = value * (scroller.scrollHeight - scroller.clientHeight)
        scroller.dispatchEvent(new Event("scroll"))
    } else {
        history.replaceState(null, "", value)
        dispatchEvent(new Event("hashchange"))
    }
    if (timeline.ariaBusy === "true") await new Promise((done) => {
        const watcher = new MutationObserver(() => {
            if (timeline.ariaBusy === "false") done(watcher.disconnect())
        })
        watcher.observe(timeline, {attributes: true})
    })
    return performance.now() - started
}"""
_UNTIL = """([selector, present]) => new Promise(function look(done) {
    !!document.querySelector(selector) === present ? done() : setTimeout(look, 4, done)
})"""
_PAINTED = "#timeline[aria-busy=false]", True
_SETTLED = "[aria-busy=true]", False


def _windows(duration: int) -> list[tuple[int, int]]:
    """Random places, at widths spread evenly in the logarithm from 1 µs to the whole trace."""
    chance = random.Random(1)
    widths = [int(1000 * (duration / 1000) ** ((step + 0.5) / MOVES)) for step in range(MOVES)]
    chance.shuffle(widths)
    return [(start := chance.randrange(duration - width), start + width) for width in widths]


def _timed(page: Any, actions: list[tuple[str, object]]) -> list[float]:
    times = []
    for action in actions:
        times.append(page.evaluate(_TIMED, action))
        page.evaluate(_UNTIL, _SETTLED)
    return times


def _profile_times(path: Path, windows: list[tuple[int, int]]) -> list[float]:
    from timeloom.formats.profiles.profile import Selection, profile
    from timeloom.formats.query.trace import Trace

    times = []
    with Trace(path) as trace:
        for start, end in [windows[-1], *windows]:
            started = time.perf_counter()
            profile(trace, Selection(start=start, end=end))
            times.append(1000 * (time.perf_counter() - started))
    return times[1:]  # The first loads the kernels.


def _figures(bench: Bench, browser: Any, name: str) -> dict[str, float]:
    path, openings = bench.folder / name, []
    windows = _windows(bench.json("info", path)["duration"])
    for opening in range(OPENINGS):
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        started = time.perf_counter()
        with Viewer(path) as viewer:
            page.goto(viewer.url)
            page.evaluate(_UNTIL, _PAINTED)
            openings.append(1000 * (time.perf_counter() - started))
            if opening == OPENINGS - 1:
                page.evaluate(_UNTIL, _SETTLED)
                scrolls = _timed(page, [("scroll", random.Random(n).random()) for n in range(MOVES)])
                zooms = _timed(page, [("zoom", f"#from={start}&until={end}") for start, end in windows])
                held = memory(viewer.process.pid) / 1e6
            page.close()
    return {
        "open to first paint": statistics.median(openings),
        "zoom to paint, median": statistics.median(zooms),
        "zoom to paint, 95th percentile": statistics.quantiles(zooms, n=20)[-1],
        "exact window profile, median": statistics.median(_profile_times(path, windows)),
        "scroll to paint, median": statistics.median(scrolls),
        "memory": held,
    }


def _record(bench: Bench, name: str, *command: object) -> str:
    bench.run("timeloom", "record", "--no-throttle", "-o", name, "--", *command)
    info = bench.json("info", name)
    return f"{info['events']:,} events in {len(info['threads']):,} thread{'s' * (len(info['threads']) > 1)}"


def measure(bench: Bench) -> Iterator[Result]:
    flags = ("-finstrument-functions", "-pthread")
    fib, tangle, family = (
        bench.build(n, "gcc", PROGRAMS / f"{n}.c", *flags) for n in ("fib", "tangle", "family")
    )
    baseline = _record(bench, "small.h5", fib, 27)
    others = {
        "large.h5": _record(bench, "large.h5", fib, 41),
        "paths.h5": _record(bench, "paths.h5", tangle, 10_000_000) + ", nearly every call a new path",
        "threads.h5": _record(bench, "threads.h5", family, "many-threads", 50),
    }
    with launched() as browser:
        small = _figures(bench, browser, "small.h5")
        for name, shape in others.items():
            figures = _figures(bench, browser, name)
            yield Result(f"{shape}: the server's memory", figures.pop("memory"), "MB", at_most=1000)
            scroll = figures.pop("scroll to paint, median")
            for what, figure in figures.items():
                bound = None if name == "threads.h5" and "profile" in what else 2
                yield Result(f"  {what}", figure, "ms", (baseline, small[what]), at_most=bound)
            if name == "threads.h5":
                zoom = "a zoom of the small trace", small["zoom to paint, median"]
                yield Result("  scroll to paint, median", scroll, "ms", zoom, at_most=2)
