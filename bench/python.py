"""The cost of logging every call of calls.py, beside viztracer; and a real package's counts."""

import os
import pstats
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from bench.calls import fib_calls
from bench.measure import DOWNLOADS, PROGRAMS, ROOT, Bench, Missing, Ran, Result, medians
from tests.generators import generator_lines

VIZTRACER = "viztracer==1.1.1"
PACKAGE = "more_itertools", "10.8.0"
FIB, FIB_WITH_ARGUMENTS = 28, 25
STEPS = 100_000
_STEPS = f"""import asyncio, time
async def task():
    for _ in range({STEPS} // 10): await asyncio.sleep(0)
async def main(): await asyncio.gather(*(task() for _ in range(10)))
start = time.perf_counter()
asyncio.run(main())
print(f"loop {{time.perf_counter() - start:.4f}} s")
"""


def interpreter(bench: Bench, version: str, name: str = "", packages: Sequence[str] = (VIZTRACER,)) -> Path:
    """The Python of a venv that has these packages and not timeloom."""
    venv = DOWNLOADS / (name or f"viztracer-{version}")
    if not (venv / "installed").exists():
        candidates = [
            ROOT / "build" / "pythons" / version / "bin" / f"python{version}",
            *Path.home().glob(f".pyenv/versions/{version}.*/bin/python{version}"),
            *(Path(folder, f"python{version}") for folder in os.get_exec_path() if "shims" not in folder),
        ]
        if not (found := next(filter(Path.exists, candidates), None)):
            raise Missing(f"Python {version} is not installed")
        bench.run(found, "-m", "venv", venv)
        bench.run(venv / "bin" / "python", "-m", "pip", "install", *packages)
        (venv / "installed").touch()
    return venv / "bin" / "python"


def viztracer(bench: Bench, python: Path, *arguments: object, more: Sequence[str] = ()) -> Ran:
    """With room for every call, and without its logging of C functions, so that it does the same job."""
    bench.remove("result.json")
    options = ["--quiet", "--tracer_entries", 4_000_000, "--ignore_c_function", *more]
    return bench.run(python, "-m", "viztracer", *options, "--", *arguments)


def overhead(bench: Bench, version: str) -> Iterator[Result]:
    python, judged = interpreter(bench, version), version != "3.11"
    short = (PROGRAMS / "calls.py", FIB, "serial")
    long = (bench.folder / "three_million.py",)
    long[0].write_text("def call(): pass\nfor _ in range(3_000_000): call()\n")
    bench.record("--no-throttle", "--", python, *short)  # Compiles the kernels if they are not cached yet.

    loops = medians(
        5,
        bare=lambda: bench.run(python, *short).loop,
        ours=lambda: bench.record("--no-throttle", "--", python, *short).loop,
        peer=lambda: viztracer(bench, python, *short).loop,
    )
    ours, peer = ((loops[side] - loops["bare"]) / fib_calls(FIB) * 1e9 for side in ("ours", "peer"))
    yield Result(f"{version}, time added per call", ours, "ns", ("viztracer", peer), 0.4 if judged else None)

    whole = medians(
        3,
        ours=lambda: bench.record("--no-throttle", "--", python, *long).seconds,
        peer=lambda: viztracer(bench, python, *long).seconds,
    )
    what = f"{version}, 3 million calls, launch to saved trace"
    yield Result(what, whole["ours"], "s", ("viztracer", whole["peer"]), 0.2 if judged else None)
    sizes = [bench.size(name) / 1e6 for name in ("run.h5", "result.json")]
    yield Result(f"{version}, 3 million calls, file", sizes[0], "MB", ("viztracer", sizes[1]))
    bench.remove("result.json")


def with_arguments(bench: Bench, version: str) -> Iterator[Result]:
    """Both log each call's argument and its result."""
    python, short = interpreter(bench, version), (PROGRAMS / "calls.py", FIB_WITH_ARGUMENTS, "serial")
    loops = medians(
        5,
        bare=lambda: bench.run(python, *short).loop,
        ours=lambda: bench.record("--args", "fib", "--", python, *short).loop,
        peer=lambda: viztracer(bench, python, *short, more=["--log_func_args", "--log_func_retval"]).loop,
    )
    bench.remove("result.json")
    if "n" not in bench.json("calls", "run.h5", "fib", "--slowest", 1)["slowest"][0]["args"]:
        raise RuntimeError("the calls of fib have no arguments")
    calls = fib_calls(FIB_WITH_ARGUMENTS)
    ours, peer = ((loops[side] - loops["bare"]) / calls * 1e9 for side in ("ours", "peer"))
    yield Result(f"{version}, time added per call with arguments", ours, "ns", ("viztracer", peer), 0.5)


def task_steps(bench: Bench, version: str) -> Iterator[Result]:
    """Both log every call of the loop. Only ours also notes why each step was ready."""
    python, program = interpreter(bench, version), bench.folder / "steps.py"
    program.write_text(_STEPS)
    loops = medians(
        5,
        bare=lambda: bench.run(python, program).loop,
        ours=lambda: bench.record("--no-throttle", "--", python, program).loop,
        peer=lambda: viztracer(bench, python, program).loop,
    )
    bench.remove("result.json")
    ours, peer = ((loops[side] - loops["bare"]) / STEPS * 1e9 for side in ("ours", "peer"))
    yield Result(f"{version}, time added per step of an asyncio task", ours, "ns", ("viztracer", peer), 1)


def sampling(bench: Bench) -> Iterator[Result]:
    """Both take 997 samples a second, with lines."""
    command, spy = (
        (interpreter(bench, "3.13"), PROGRAMS / "calls.py", 34, "serial"),
        Path(sys.executable).with_name("py-spy"),
    )
    loops = medians(
        5,
        bare=lambda: bench.run(*command).loop,
        ours=lambda: bench.record("--no-instrument", "--", *command).loop,
        native=lambda: bench.record("--no-instrument", "--no-python-stacks", "--", *command).loop,
        peer=lambda: bench.run(spy, "record", "-r", 997, "-f", "raw", "-o", "spy.txt", "--", *command).loop,
    )
    slowdown = {side: seconds / loops["bare"] for side, seconds in loops.items()}
    yield Result("3.13, sampled, slowdown", slowdown["ours"], "x", ("py-spy", slowdown["peer"]))
    yield Result("3.13, sampled without Python's stacks, slowdown", slowdown["native"], "x")


def real_package(bench: Bench, version: str) -> Iterator[Result]:
    """A test that fails under `record` ends the run with its exit status."""
    python, source = interpreter(bench, version), bench.source_package(*PACKAGE)
    bare = bench.run(python, "-m", "unittest", cwd=source).seconds
    recorded = bench.record("--no-throttle", "--", python, "-m", "unittest", cwd=source).seconds
    yield Result(f"{version}, all tests of {PACKAGE[0]} pass", recorded, "s", ("unrecorded", bare))

    # These classes use neither threads nor random numbers.
    classes = ("Chunked", "Peekable", "Windowed", "Bucket", "Spy", "SplitAt", "NumericRange")
    part = ("-m", "unittest", *(f"tests.test_more.{name}Tests" for name in classes))
    bench.run(python, "-m", "cProfile", "-o", bench.folder / "stats", *part, cwd=source)
    bench.record("--no-throttle", "--", python, *part, cwd=source)
    expected: Counter[tuple[str, int]] = Counter()
    counted: Counter[tuple[str, int]] = Counter()
    for (file, line, _), (_, calls, *_) in vars(pstats.Stats(str(bench.folder / "stats")))["stats"].items():
        expected[file, line] += calls
    for row in bench.json("profile", "run.h5", "--metric", "time")["rows"]:
        counted[row["file"] or "", row["line"]] += row["calls"] or 0
    functions = [key for key in expected | counted if key[0].startswith(str(source / PACKAGE[0]))]
    # cProfile counts each resumption of a generator.
    functions = [(file, line) for file, line in functions if line not in generator_lines(Path(file))]
    if not functions:
        raise RuntimeError(f"the tests called nothing in {source}")
    differing = sum(expected[key] != counted[key] for key in functions)
    yield Result(
        f"{version}, of {len(functions)} functions, counts unlike cProfile's", differing, "", at_most=0
    )


def measure(bench: Bench) -> Iterator[Result]:
    for version in ("3.13", "3.12", "3.11"):
        yield from overhead(bench, version)
    yield from with_arguments(bench, "3.13")
    yield from task_steps(bench, "3.13")
    yield from sampling(bench)
    yield from real_package(bench, "3.13")
