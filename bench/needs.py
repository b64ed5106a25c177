"""What it costs fine-grained programs that their dependencies are recorded."""

from collections.abc import Iterator

from bench.measure import PROGRAMS, Bench, Result, medians


def _compare(bench: Bench, what: str, options: list[str], *command: object) -> Result:
    loop = medians(
        7,
        plain=lambda: bench.run(*command).loop,
        recorded=lambda: bench.record(*options, "--", *command).loop,
    )
    return Result(what, loop["recorded"], "s", ("unrecorded", loop["plain"]))


def measure(bench: Bench) -> Iterator[Result]:
    for compiler in "gcc", "clang":
        tasks = bench.build("tasks", compiler, PROGRAMS / "omp_needs.c", "-fopenmp")
        yield _compare(bench, f"100,000 empty OpenMP tasks, {compiler}", [], tasks, "", "fine")
    piped = bench.build("piped", "gcc", PROGRAMS / "piped.c", "-w")
    yield _compare(bench, "200,000 writes of 8 bytes to a pipe, with --io", ["--io"], piped, "", "flood")
