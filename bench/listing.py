"""Listing a million calls, beside Python's json module merely parsing the listing."""

import sys
from collections.abc import Iterator

from bench.imports import write_trace
from bench.measure import Bench, Result, medians


def measure(bench: Bench, size: int = 10**8) -> Iterator[Result]:
    write_trace(bench.folder / "trace.json", "one thread, children first", size)
    bench.run("timeloom", "convert", "trace.json", "-o", "trace.h5")
    listing = ("timeloom", "calls", "trace.h5", "*", "--all", "--format")
    text = bench.run(*listing, "json").stdout
    (bench.folder / "calls.json").write_text(text)
    parse = (sys.executable, "-c", "import json; json.load(open('calls.json'))")
    times = medians(
        3,
        json=lambda: bench.run(*listing, "json").seconds,
        csv=lambda: bench.run(*listing, "csv").seconds,
        peer=lambda: bench.run(*parse).seconds,
    )
    each = {side: 1e6 * seconds / (text.count("\n") - 2) for side, seconds in times.items()}
    for style, limit in ("json", 2), ("csv", 4):
        yield Result(f"a row of {style}", each[style], "µs", ("json.load", each["peer"]), at_most=limit)
