"""Whether the default profile is true on programs that we did not write, and whether `estimate` is."""

import json
import re
import statistics
import subprocess
import sysconfig
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from bench.measure import DOWNLOADS, PROGRAMS, Bench, Result, in_turns
from bench.python import interpreter
from bench.real_programs import build_lua
from timeloom.formats.base.names import plain_name

OURS, OUTSIDE = "[timeloom]", "[unlogged]"
PACKAGES = "markdown-it-py==3.0.0", "py-spy==0.4.1"
RENDER = """
import sys
from markdown_it import MarkdownIt
print(len(MarkdownIt("commonmark").enable("table").render(open(sys.argv[1]).read())))
"""
_ROUNDS = 5

Shares = dict[str, float]
Stacks = Iterable[tuple[Sequence[str], float]]  # The innermost function first, and a weight.


@dataclass(frozen=True)
class Program:
    """`build` is given a file name and a compiler's first words. A Python program has none."""

    name: str
    arguments: Sequence[object]
    build: Callable[..., Path] | None = None
    compiler: str = "gcc"


def _bare(name: str) -> str:
    """Tools spell scopes and templates in their own ways, so a function goes by its last identifier."""
    name, count = "<module>" if name.startswith("import ") else plain_name(name), 1
    while count:
        name, count = re.subn(r"(?<=\w)<[^<>]*>|\[abi:\w+\]|\.(cold|part|isra|constprop).*", "", name)
    return name if "+0x" in name else re.split(r"::|\.", name)[-1].rpartition(" ")[2]


def shares(stacks: Stacks, logged: Collection[str]) -> Shares:
    """In points. Code that is not logged counts to its caller."""
    sums = Counter[str]()
    for names, weight in stacks:
        sums[next((name for name in map(_bare, names) if name in logged), OUTSIDE)] += round(weight)
    return {name: 100 * weight / sums.total() for name, weight in sums.items()}


def distance(what: str, ours: Shares, theirs: Shares, at_most: float | None = None) -> Result:
    gaps = {name: abs(ours.get(name, 0) - theirs.get(name, 0)) for name in ours | theirs}
    worst = max(gaps, key=gaps.__getitem__)
    figures = f"{worst} has {ours.get(worst, 0):.1f} against {theirs.get(worst, 0):.1f}"
    return Result(f"{what} ({figures})", gaps[worst], "points", at_most=at_most)


def _perf_stacks(bench: Bench, *command: object) -> Stacks:
    """Those of the quickest of three runs, since a virtual machine's page faults can swamp one."""
    options = "-e", "cpu-clock", "-F", 1999, "--call-graph", "dwarf", "--no-buildid-cache"
    files = [f"perf-{run}.data" for run in range(3)]
    for file in files:
        bench.run("perf", "record", *options, "-o", file, "--", *command)
    text = bench.run("perf", "script", "-i", min(files, key=bench.size), "-F", "ip,sym", "--inline").stdout
    frame = re.compile(r"^\s*[0-9a-f]+ (.*?)(?: \(inlined\))?$", re.MULTILINE)
    return [(frame.findall(sample), 1) for sample in text.split("\n\n") if sample.strip()]


def _py_spy_stacks(bench: Bench, *command: object) -> Stacks:
    options = "--rate", 499, "--nonblocking", "--format", "raw", "--output", "stacks"
    bench.start(
        DOWNLOADS / "accuracy" / "bin" / "py-spy",
        "record",
        *options,
        "--",
        *command,
        stdout=subprocess.DEVNULL,
    ).wait()
    lines = (line.rpartition(" ") for line in (bench.folder / "stacks").read_text().splitlines())
    return [([f.partition(" (")[0] for f in stack.split(";")[::-1]], int(n)) for stack, _, n in lines]


def work(bench: Bench) -> tuple[Shares, set[str], float]:
    """For the last recording: the shares of its work, its logged functions, and our own share of all."""
    profile = bench.json("profile", "run.h5", "--metric", "time")
    rows = [row for row in profile["rows"] if row["name"] != OURS]
    logged = {_bare(row["name"]) for row in rows if row["calls"]}
    parts = shares((([row["name"]], row["exclusive"] - row["waiting"]) for row in rows), logged)
    return parts, logged, 100 * profile["overhead"] / profile["total"]


def _profile(bench: Bench, what: str, peer: str, plain: Stacks) -> Iterator[Result]:
    ours, logged, overhead = work(bench)
    paths = bench.json("profile", "run.h5", "--metric", "cpu-clock", "--by", "path", "--unfold")["rows"]
    sampled = ((row["path"][::-1], row["exclusive"]) for row in paths if OURS not in row["path"])
    yield Result(f"{what}, share of {OURS}", overhead, "%")
    yield distance(f"{what}, distance to the run's samples", ours, shares(sampled, logged), 5)
    yield distance(f"{what}, distance to {peer} on the plain build", ours, shares(plain, logged))


def _added_time(
    bench: Bench,
    what: str,
    command: Sequence[object],
    options: Sequence[object],
    predict: Callable[[], float],
) -> Iterator[Result]:
    timed = "bash", "-c", 'TIMEFORMAT="loop %R s"; { time "$@" >/dev/null 2>&1; } 2>&1', "bash", *command
    rounds = in_turns(
        _ROUNDS,
        predicted=predict,
        bare=lambda: bench.run(*timed).loop,
        recorded=lambda: bench.record(*options, "--", *timed).loop,
    )
    predicted, bare = (statistics.median(rounds[side]) for side in ("predicted", "bare"))
    added = statistics.median(r - b for r, b in zip(rounds["recorded"], rounds["bare"], strict=True))
    yield Result(f"{what}, added to {bare:.2f} s, predicted", predicted, "s", ("recorded", added))
    yield Result(f"{what}, error of the added time", 100 * abs(predicted / added - 1), "%", at_most=25)


def _judged(bench: Bench, program: Program) -> Iterator[Result]:
    name, arguments, peer = program.name, program.arguments, "perf" if program.build else "py-spy"
    if program.build:
        plain = _perf_stacks(bench, program.build("plain", program.compiler), *arguments)
        command = program.build("hooked", "timeloom", "instrument", program.compiler), *arguments
    else:
        plain, command = _py_spy_stacks(bench, *arguments), tuple(arguments)

    def estimate(key: str, *options: object) -> Callable[[], float]:
        words = "timeloom", "estimate", "--format", "json", *options, "--", *command
        return lambda: json.loads(bench.run(*words).stdout)[key] / 1e9

    estimate("added_time", "--max-overhead", "10%", "--force", "--write-filter", "filter")()
    filtered = "--filter", "filter"
    ways = {name: (command, (), estimate("added_time"))}
    ways[f"{name}, filtered"] = command, filtered, estimate("added_time", *filtered)
    if program.build:
        rebuilt = program.build("rebuilt", "timeloom", "instrument", *filtered, program.compiler)
        ways[f"{name}, rebuilt"] = (rebuilt, *arguments), (), estimate("added_time_rebuilt", *filtered)
    bench.record("--no-sample", "--", *command)
    ours, logged, _ = work(bench)
    yield distance(
        f"{name}, with no samples, distance to {peer} on the plain build", ours, shares(plain, logged)
    )
    for what, (words, options, predict) in ways.items():
        bench.record(*options, "--", *words)
        yield from _profile(bench, what, peer, plain)
        yield from _added_time(bench, what, words, options, predict)


def _programs(bench: Bench) -> Iterator[Program]:
    library = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    (bench.folder / "text").write_bytes(b"".join(file.read_bytes() for file in library))
    yield Program("Lua", [PROGRAMS / "mixed.lua"], lambda *words: build_lua(bench, *words))

    brotli = bench.source_package("Brotli", "1.1.0") / "c"
    files = [f"-I{brotli}/include", *sorted(brotli.glob("[cdet]*/*.c")), "-lm"]
    yield Program("Brotli", ["-q", 9, "-f", "text"], lambda name, *words: bench.build(name, *words, *files))

    (bench.folder / "short").write_bytes((bench.folder / "text").read_bytes()[:400_000])
    sources = ["-std=c++17", "-pthread", *sorted(bench.source_package("fasttext", "0.9.3").glob("src/*.cc"))]
    training = [
        "cbow",
        "-input",
        "short",
        "-output",
        "model",
        "-thread",
        "1",
        "-epoch",
        "2",
        "-dim",
        "32",
        "-bucket",
        "50000",
        "-verbose",
        "0",
    ]
    yield Program("fastText", training, lambda name, *words: bench.build(name, *words, *sources), "g++")

    python = interpreter(bench, "3.13", "accuracy", PACKAGES)
    (bench.folder / "render.py").write_text(RENDER)
    yield Program("markdown-it-py", [python, "render.py", "text"])


def measure(bench: Bench) -> Iterator[Result]:
    for program in _programs(bench):
        yield from _judged(bench, program)
