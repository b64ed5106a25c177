"""Importing Chrome JSON of 1 GB, and of a tenth of that, beside Python's json module merely parsing it.

Then writing and reading Perfetto's protobuf, beside Perfetto's engine loading the same file.
"""

import os
import shutil
import sys
from collections.abc import Iterator
from functools import partial
from itertools import count
from pathlib import Path

from bench.measure import ROOT, Bench, Missing, Result, medians

_NAMES = [f"solver::stage_{number}" for number in range(200)]


def _ts(time: int) -> str:
    return f"{time // 1000}.{time % 1000:03}"


def _calls(start: int, depth: int, seed: int) -> Iterator[tuple[int, int | None, str]]:
    """A binary tree of calls. Each comes as its start, and again as its start and end."""
    length, name = 1009 * 3**depth, _NAMES[seed % len(_NAMES)]
    yield start, None, name
    for child in range(2 if depth else 0):
        yield from _calls(start + 7 + child * length // 2, depth - 1, 2 * seed + child)
    yield start, start + length, name


def _children_first(start: int, tree: int) -> Iterator[str]:
    """As clang and VizTracer write, and the worst case for memory: all must be sorted as one."""
    for begin, end, name in _calls(start, 6, tree % 16):
        if end is not None:
            times = f'"ts":{_ts(begin)},"dur":{_ts(end - begin)}'
            yield f'{{"pid":4100,"tid":4100,"ph":"X","cat":"app",{times},"name":"{name}"}},\n'


def _begin_and_end(start: int, tree: int) -> Iterator[str]:
    for begin, end, name in _calls(start, 6, tree % 16):
        what = f'"ph":"B","ts":{_ts(begin)}' if end is None else f'"ph":"E","ts":{_ts(end)}'
        yield f'{{"pid":4100,"tid":{4100 + tree % 8},"cat":"app",{what},"name":"{name}","args":{{}}}},\n'


SHAPES = {"one thread, children first": _children_first, "8 threads, begin and end": _begin_and_end}


def write_trace(path: Path, shape: str, size: int) -> int:
    """Returns the time within its calls, in ns."""
    with path.open("w") as file:
        size -= file.write('{"traceEvents":[\n')
        for tree in count(1):
            size -= file.write("".join(SHAPES[shape](10**13 + tree * 10**6, tree)))
            if size <= 0:
                break
        file.write('{"ph":"M","pid":4100,"name":"process_name","args":{"name":"solver"}}]}\n')
    return tree * 1009 * 3**6


def _shape(bench: Bench, shape: str, size: int) -> Iterator[Result]:
    convert = ("timeloom", "convert", "--force", "trace.json", "-o", "trace.h5")
    parse = (sys.executable, "-c", "import json; json.load(open('trace.json'))")
    figures = []
    for part in (size // 10, size):
        total = write_trace(bench.folder / "trace.json", shape, part)
        bench.run(*convert)  # Compiles the kernels if they are not cached yet.
        what = f"{shape}, {part / 1e6:,.0f} MB"
        wrong = abs(bench.json("profile", "trace.h5")["total"] - total)
        yield Result(f"{what}, error of the total", wrong, "ns", at_most=0)
        peak = bench.peak_memory(*convert) / 1e6
        yield Result(f"{what}, peak memory", peak, "MB", at_most=600)
        times = medians(3, ours=lambda: bench.run(*convert).seconds, json=lambda: bench.run(*parse).seconds)
        limit = 1 if part == size else None
        yield Result(f"{what}, time", times["ours"], "s", ("json.load", times["json"]), at_most=limit)
        figures.append((times["ours"], peak))
    for what, unit, small, large in zip(("time", "memory"), ("s", "MB"), *figures, strict=True):
        yield Result(f"{shape}, {what} at ten times the size", large, unit, ("a tenth", small), at_most=10)


def _perfetto(bench: Bench, size: int) -> Iterator[Result]:
    """Of the calls that Chrome JSON of this size holds."""
    if not shutil.which("node"):
        raise Missing("node is not installed")
    total = write_trace(bench.folder / "trace.json", "8 threads, begin and end", size)
    bench.run("timeloom", "convert", "--force", "trace.json", "-o", "trace.h5")
    commands = {
        "export": ("timeloom", "convert", "--force", "trace.h5", "-o", "trace.pftrace"),
        "import": ("timeloom", "convert", "--force", "trace.pftrace", "-o", "back.h5"),
    }
    query = "select sum(dur) as total from slice where depth = 0"
    script = f"from perfetto_engine import ask; assert ask('trace.pftrace', {query!r}) == [[({total},)]]"
    load = partial(
        bench.run, sys.executable, "-c", script, env=os.environ | {"PYTHONPATH": str(ROOT / "tests")}
    )
    for command in commands.values():
        bench.run(*command)  # Compiles the kernels if they are not cached yet.
    what = f"Perfetto's protobuf, {(bench.folder / 'trace.pftrace').stat().st_size / 1e6:,.0f} MB"
    wrong = abs(bench.json("profile", "back.h5")["total"] - total)
    yield Result(f"{what}, error of the total", wrong, "ns", at_most=0)
    times = medians(
        3,
        writing=lambda: bench.run(*commands["export"]).seconds,
        reading=lambda: bench.run(*commands["import"]).seconds,
        peer=lambda: load().seconds,
    )
    peer = "Perfetto's engine in node", times["peer"]
    yield Result(f"{what}, export", times["writing"], "s", peer, at_most=0.5)
    yield Result(f"{what}, import", times["reading"], "s", peer, at_most=1)
    for name, command in commands.items():
        yield Result(
            f"{what}, peak memory of the {name}", bench.peak_memory(*command) / 1e6, "MB", at_most=600
        )


def measure(bench: Bench, size: int = 10**9) -> Iterator[Result]:
    for shape in SHAPES:
        yield from _shape(bench, shape, size)
    yield from _perfetto(bench, size)
