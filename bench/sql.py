"""A group-by over many slices, and a small trace from launch to output beside Perfetto's engine."""

import importlib
import shutil
import sys
import time
from collections.abc import Iterator

from bench.calls import fib_calls
from bench.measure import PROGRAMS, ROOT, Bench, Missing, Result, medians

QUERY = "select name, count(*) as n, sum(dur) as total, max(dur) as longest from slice group by name"
_OURS = "timeloom", "query", "run.h5"


def _rows(bench: Bench) -> list[tuple[object, ...]]:
    return sorted(tuple(row.values()) for row in bench.json(*_OURS[1:], QUERY)["rows"])


def _small(bench: Bench) -> Iterator[Result]:
    """The export is made beforehand, and its time is not counted."""
    if not shutil.which("node"):
        raise Missing("node is not installed")
    sys.path.append(str(ROOT / "tests"))
    ask, ours = importlib.import_module("perfetto_engine").ask, _rows(bench)
    bench.run("timeloom", "convert", "run.h5", "--to", "perfetto", "-o", "run.pftrace")

    def perfetto() -> float:
        started = time.perf_counter()
        (rows,) = ask(bench.folder / "run.pftrace", QUERY)
        assert sorted(rows) == ours, (rows, ours)
        return time.perf_counter() - started

    seconds = medians(5, ours=lambda: bench.run(*_OURS, QUERY).seconds, peer=perfetto)
    peer = "Perfetto's engine in node", seconds["peer"]
    yield Result("10^6 slices, launch to a group-by's output", seconds["ours"], "s", peer, at_most=1)


def measure(bench: Bench) -> Iterator[Result]:
    fib = bench.build("fib", "gcc", PROGRAMS / "fib.c", "-finstrument-functions")
    bench.record("--no-throttle", "--", fib, 38)
    slices = fib_calls(38) + 1
    found = sum(row["n"] for row in bench.json(*_OURS[1:], QUERY)["rows"])
    yield Result(f"{slices:,} slices, missing or surplus", abs(found - slices), "", at_most=0)
    seconds = medians(3, ours=lambda: bench.run(*_OURS, QUERY).seconds)["ours"]
    yield Result(
        "a group-by over them, launch to output, per slice", seconds / slices * 1e9, "ns", at_most=50
    )
    yield Result("its peak memory", bench.peak_memory(*_OURS, QUERY) / 1e6, "MB", at_most=1000)
    few, many = (
        bench.peak_memory(*_OURS, f"select * from slice limit {rows}", "--format", "csv") / 1e6
        for rows in (4_000_000, 16_000_000)
    )
    yield Result("peak memory, 16 million rows as CSV", many, "MB", ("4 million", few), at_most=1.2)

    bench.record("--no-throttle", "--", fib, 28)
    yield from _small(bench)
