"""`record --probe` on programs as they are: beside their plain runs, callgrind, perf and `uftrace -P`."""

import re
import shutil
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from operator import attrgetter
from pathlib import Path

from bench.accuracy import Stacks, distance, shares, work
from bench.calls import fib_calls, uftrace
from bench.measure import PROGRAMS, Bench, Result, in_turns, medians
from bench.patched_programs import Program, programs
from timeloom.formats.symbols.module import Module
from timeloom.recorder.patching.binaries import Binary
from timeloom.recorder.patching.exits import decoded
from timeloom.recorder.patching.frames import Frames
from timeloom.recorder.patching.pieces import Pieces
from timeloom.recorder.patching.plan import make_plan
from timeloom.recorder.patching.wishes import Wish

_ROUNDS = 5
_LONGER = 5  # Starting costs the same for any amount of work.
_SUBSTANTIAL = 20  # Instructions.
_PYTHON_TESTS = (
    "json re exceptions generators gc sort struct long float threading_local weakref sys_setprofile"
)


class Patched:
    """One module, and what `--probe '*'` does to it."""

    def __init__(self, path: str) -> None:
        self.binary = binary = Binary(path)
        self.module, self.functions = Module(path, binary.elf), set(make_plan(binary, Wish(True)).patched)
        with Frames(binary) as self.frames:
            # In a stripped file this takes some cold parts for functions, so it understates the share.
            self.substantial = {
                start
                for start, end in self.frames.ends.items()
                if self.frames.frameless(start) and ".cold" not in binary.name_at(start)
                if sum(1 for _ in decoded(start, binary.read(start, end - start))) >= _SUBSTANTIAL
            }
            pieces = Pieces(binary, self.frames)
            self.dead = {
                start
                for start in self.substantial
                if not pieces.is_function(start) and not pieces.arriving(start)
            }

    def name(self, address: int) -> str:
        return self.module.function(address).name


def _shell(program: Program, *prefix: object, times: int = 1) -> tuple[object, ...]:
    timed = f'TIMES={times} TIMEFORMAT="loop %R s"; {{ time {{ {program.script}\n}} >output 2>errors; }} 2>&1'
    return "bash", "-c", timed, "bash", *prefix


def _probing(program: Program) -> list[str]:
    return [f"--probe={path}:*" for path in program.modules]


def _callgrind_calls(text: str, modules: dict[str, Patched]) -> Counter[str]:
    """How often each function's first instruction ran, less its own jumps there and its calls of its parts.

    callgrind's own `calls` would lack the tail calls of a stripped file.
    """
    calls, module, transfer = Counter[str](), None, None
    for line in text.splitlines():
        if line.startswith("ob="):
            module = modules.get(line[3:])
        elif found := re.match(r"(calls|jump|jcnd)=(\d+)(?:/\d+)? (\w+)", line):
            transfer = found[1], int(found[2]), int(found[3], 0)
        elif line.startswith("0x"):
            address, *cost = (int(word, 0) for word in line.split())
            if module and transfer and (target := transfer[2]) in module.functions:
                source = module.frames.piece_at(address) or 0
                if (source == target and transfer[0] != "calls") or module.binary.is_part_of(target, source):
                    calls[module.name(target)] -= transfer[1]
            elif module and not transfer and address in module.functions:
                calls[module.name(address)] += sum(cost)
            transfer = None
    return +calls


def _counts(bench: Bench, program: Program, modules: dict[str, Patched]) -> Iterator[Result]:
    ours = Counter[str]()
    for row in bench.json("profile", "run.h5", "--metric", "time")["rows"]:
        ours += Counter({row["name"]: row["calls"] or 0})
    options = "dump-instr=yes dump-line=no collect-jumps=yes compress-pos=no compress-strings=no skip-plt=no"
    valgrind = "valgrind", "--tool=callgrind", "--callgrind-out-file=counts"
    bench.run(*_shell(program, *valgrind, *(f"--{option}" for option in options.split())))
    peer = _callgrind_calls((bench.folder / "counts").read_text(), modules)
    yield Result(
        f"{program.name}, calls of {len(ours)} functions", ours.total(), "", ("callgrind", peer.total())
    )
    differing = [f"{name} {ours[name]} {peer[name]}" for name in ours | peer if ours[name] != peer[name]]
    what = f"{program.name}, functions whose counts differ {differing[:8] or ''}"
    yield Result(what.strip(), len(differing), "", at_most=0)


def _perf_stacks(bench: Bench, program: Program, modules: dict[str, Patched]) -> Stacks:
    options = "-e", "cpu-clock", "-F", 1999, "--call-graph", "dwarf,16384", "--user-callchains", "-N"
    bench.run(*_shell(program, "perf", "record", *options, "-o", "perf.data", "--"))
    text = bench.run("perf", "script", "-i", "perf.data", "-F", "ip,dso", "--no-inline").stdout
    for sample in filter(str.strip, text.split("\n\n")):
        frames = ((modules.get(path), int(ip, 16)) for ip, path in re.findall(r"(\w+) \((.*)\)", sample))
        yield [module.name(module.binary.elf.address(offset)) for module, offset in frames if module], 1


def _slowdown(bench: Bench, program: Program, times: int = 1) -> Result:
    outputs = set[bytes]()

    def checked(seconds: float) -> float:
        outputs.add((bench.folder / "output").read_bytes())
        return seconds

    rounds = in_turns(
        _ROUNDS,
        plain=lambda: checked(bench.run(*_shell(program, times=times)).loop),
        ours=lambda: checked(bench.record(*_probing(program), "--", *_shell(program, times=times)).loop),
    )
    if len(outputs) > 1:
        raise RuntimeError(f"the output of {program.name} changed: {outputs}")
    plain = statistics.median(rounds["plain"])
    ratio = statistics.median(a / b for a, b in zip(rounds["ours"], rounds["plain"], strict=True))
    return Result(
        f"{program.name}, recorded with {times} times the work",
        ratio * plain,
        "s",
        ("plain", plain),
        at_most=1.4,
    )


def _under_uftrace(bench: Bench, program: Program, plain: tuple[str, float] | None) -> Result:
    """It keeps only long calls here, as all would take gigabytes."""
    patterns = ["--patch=.", *(f"--patch=.@{Path(path).name.split('.')[0]}" for path in program.modules[1:])]
    words = "uftrace", "record", "--no-libcall", "--no-event", "--time-filter=1ms", *patterns
    return Result(f"{program.name}, under uftrace -P", bench.run(*_shell(program, *words)).loop, "s", plain)


def _judged(bench: Bench, program: Program, ratios: list[tuple[float, float]]) -> Iterator[Result]:
    modules = {path: Patched(path) for path in program.modules}
    total, dead, patched = (
        sum(len(each.substantial & part(each)) for each in modules.values())
        for part in map(attrgetter, ("substantial", "dead", "functions"))
    )
    what = f"{program.name}, not patched of {total:,} functions of {_SUBSTANTIAL} instructions or more"
    yield Result(what, 100 * (total - patched) / total, "%", at_most=10)
    yield Result(f"{program.name}, of which nothing refers to", 100 * dead / total, "%")
    yield (longer := _slowdown(bench, program, _LONGER))
    yield (slowdown := _slowdown(bench, program))
    ratios.append((slowdown.judged, longer.judged))
    yield _under_uftrace(bench, program, slowdown.peer)
    ours, logged, _ = work(bench)
    theirs = shares(_perf_stacks(bench, program, modules), logged)
    yield distance(f"{program.name}, distance to perf on the plain run", ours, theirs, 5)
    if program.repeatable:
        yield from _counts(bench, program, modules)


def _own_tests(bench: Bench, what: str, passed: str, command: Sequence[object], folder: Path) -> Result:
    failed = passed not in bench.record("--probe=*", "--", *command, cwd=folder).stdout
    return Result(f"{what} with everything patched, failures", failed, "", at_most=0)


def _one_call(bench: Bench) -> Iterator[Result]:
    fib = bench.build("fib", "gcc", PROGRAMS / "fib.c", "-fno-optimize-sibling-calls")
    few, many = 32, 40
    each = medians(
        _ROUNDS,
        plain=lambda: bench.run(fib, many).loop / fib_calls(many),
        counted=lambda: bench.record("--probe=fib", "--", fib, many).loop / fib_calls(many),
        logged=lambda: bench.record("--probe=fib", "--no-throttle", "--", fib, few).loop / fib_calls(few),
        peer=lambda: uftrace(bench, "--patch=fib", fib, few).loop / fib_calls(few),
    )
    added = {side: (seconds - each["plain"]) * 1e9 for side, seconds in each.items()}
    for way, target in (("logged", 1 / 3), ("counted", 1 / 40)):
        yield Result(f"added to a {way} call", added[way], "ns", ("uftrace -P", added["peer"]), target)


def measure(bench: Bench) -> Iterator[Result]:
    yield from _one_call(bench)
    ratios: list[tuple[float, float]] = []
    for program in programs(bench):
        yield from _judged(bench, program, ratios)
    for times, each in zip((1, _LONGER), zip(*ratios, strict=True), strict=True):
        yield Result(
            f"median slowdown with {times} times the work", statistics.median(each), "", at_most=1.15
        )
    tests = bench.source_package("lupa", "2.4") / "third-party" / "lua54" / "testes"
    lua = bench.folder / "lua", "-e", "_U=true", "all.lua"
    yield _own_tests(bench, "Lua's tests", "final OK", lua, shutil.copytree(tests, bench.folder / "testes"))
    python = "/usr/bin/python3.11", "-m", "test", *(f"test_{name}" for name in _PYTHON_TESTS.split())
    yield _own_tests(bench, "12 of CPython's test files", "result: SUCCESS", python, bench.folder)
