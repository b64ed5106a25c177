"""The critical path of a real build, and the time and memory for that of a large trace."""

import shutil
from collections.abc import Iterator

from bench.measure import ROOT, Bench, Result, medians

TURNS = 1_050_000  # A few find that their turn has come, and do not wait.


def _build(bench: Bench) -> Iterator[Result]:
    """Lua's own makefile, from the source package of lupa."""
    shutil.copytree(bench.source_package("lupa", "2.4") / "third-party" / "lua54", bench.folder / "lua")
    bench.record("--", "make", "-j2", "-C", "lua", "MYCFLAGS=-DLUA_USE_POSIX", "MYLIBS=", "lua")
    result, make = bench.json("critical-path", "run.h5"), bench.json("info", "run.h5")["processes"][0]
    length, steps = make["end"] - make["start"], sum(step["duration"] for step in result["steps"])
    yield Result("make -j2 of Lua, the sum of the steps", steps / 1e9, "s", ("make", length / 1e9), at_most=1)
    compilers = [row for row in result["rows"] if row["name"].startswith("cc1 ")]
    named, leaders = sum(row["on_path"] for row in compilers), ", ".join(row["name"] for row in compilers[:3])
    yield Result(f"its path in compilers of named files, led by {leaders}", 100 * named / length, "%")
    yield Result("its path that is unexplained", 100 * result["unexplained"] / length, "%", at_most=5)


def _large(bench: Bench) -> Iterator[Result]:
    program = bench.build(
        "handoffs", "gcc", ROOT / "bench" / "handoffs.c", "-finstrument-functions", "-pthread"
    )
    bench.record("--no-throttle", "--locks", "--", program, TURNS)
    info = bench.json("info", "run.h5")
    size = f"{info['events']:,} events and {info['links']:,} waits"
    for title, options in (
        ("the path and the ranking", []),
        ("the path and one what-if", ["--what-if", "sort=50%"]),
        ("the path, the ranking and every step as JSON", ["--format", "json"]),
    ):
        command = "timeloom", "critical-path", "run.h5", *options
        seconds = medians(3, ours=lambda command=command: bench.run(*command).seconds)["ours"]
        yield Result(f"{size}: {title}", seconds, "s", at_most=10)
        yield Result("its peak memory", bench.peak_memory(*command) / 1e6, "MB", at_most=1000)


def measure(bench: Bench) -> Iterator[Result]:
    yield from _build(bench)
    yield from _large(bench)
