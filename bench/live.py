"""How far the viewer's page is behind a recording in progress, by the recorded program's own clock."""

import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from playwright.sync_api import Page

from bench.measure import PROGRAMS, ROOT, Bench, Result
from timeloom.formats.spool.places import spool_of

sys.path.append(str(ROOT / "tests"))
from browser import Viewer, launched

MEASURED_SECONDS = 6  # At the end of the run, when the trace is longest.
TARGET_SECONDS = 3

_BEATS_SHOWN = """() => {
    const keys = [...document.querySelectorAll("th[data-key]")].map((heading) => heading.dataset.key)
    const row = document.querySelector("tbody td.name[title^=beat]")?.parentElement
    return Number(row?.cells[keys.indexOf("time.calls")].dataset.value ?? 0)
}"""


def _lags(bench: Bench, page: Page, program: Path, seconds: int, calls: int) -> list[float]:
    """At each look, the age of the latest call of `beat` that the page's profile counts."""
    bench.remove("run.h5")
    clock, looks = bench.folder / "clock", []
    record = "timeloom", "record", "-o", "run.h5", "--no-throttle", "--", program, seconds, calls
    with clock.open("w") as out, bench.start(*record, stdout=out, stderr=subprocess.DEVNULL) as recorder:
        while recorder.poll() is None and not spool_of(bench.folder / "run.h5").header.exists():
            time.sleep(0.05)
        with Viewer(bench.folder / "run.h5") as viewer:
            page.goto(viewer.url)
            while recorder.poll() is None:
                looks.append((page.evaluate(_BEATS_SHOWN), time.monotonic()))
                time.sleep(0.1)
    beats = [float(line) for line in clock.read_text().split()]
    last = beats[-1]
    return [now - beats[max(shown - 1, 0)] for shown, now in looks if last - MEASURED_SECONDS <= now <= last]


def measure(bench: Bench) -> Iterator[Result]:
    program = bench.build("beating", "gcc", PROGRAMS / "beating.c", "-finstrument-functions")
    with launched() as browser:
        for what, seconds, calls in ("nearly idle", 14, 0), ("120 million events in 30 s", 30, 20_000):
            page = browser.new_page(viewport={"width": 1440, "height": 900})
            lags = _lags(bench, page, program, seconds, calls)
            page.close()
            yield Result(f"{what}: median lag", statistics.median(lags), "s")
            yield Result(f"{what}: worst lag", max(lags), "s", at_most=TARGET_SECONDS)
