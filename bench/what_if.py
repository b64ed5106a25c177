"""Predicted gains, against really halving each function and running the program with no recorder."""

import os
import statistics
import sys
from collections.abc import Iterator
from functools import partial

from bench.measure import PROGRAMS, Bench, Result, medians

ROUNDS = 3
_WAITS = ["--locks", "--io"]
_ENVIRONMENT = os.environ | {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
_SLEEPERS = "poll_disk", "watch"  # They get no samples.
_MPI = ["mpirun.openmpi", "--oversubscribe", "-np", "2"]

# The source, its arguments after the halved function, the options to record with, and the functions to halve.
CASES = [
    ("two_paths.c", [], [], "prepare decode checksum poll_disk"),
    ("two_paths.c", [], _WAITS, "prepare decode checksum poll_disk"),
    ("slow_consumer.c", [], _WAITS, "produce consume summarize"),
    ("contended_lock.c", [3000], _WAITS, "outside inside watch"),
    ("contended_lock.c", [1000], _WAITS, "outside inside watch"),
    ("more_than_cores.c", [], [], "first longest"),
    ("uneven_team.c", [], [], "serial heavy light tail_short tail_long"),
    ("omp_needs.c", [], [], "serial long_task short_task"),
    ("two_children.c", [], [], "plan compile document"),
    ("piped.c", [], _WAITS, "produce consume"),
    ("uneven_ring.c", [], [], "compute assist write_out"),
    ("async_orders.py", ["fan_out"], [], "prepare parse_big parse_medium parse_small audit combine"),
    ("async_orders.py", ["workers"], [], "produce handle report"),
    ("async_orders.py", ["executor"], [], "prepare compress upload combine"),
]


def _programs(bench: Bench, source: str) -> Iterator[tuple[str, list[object]]]:
    """How its functions are seen, and the command."""
    if source.endswith(".py"):
        yield "logged", [sys.executable, PROGRAMS / source]
        return
    compiler, launch = ("mpicc.openmpi", _MPI) if "ring" in source else ("gcc", [])
    flags = [
        PROGRAMS / source,
        "-pthread",
        "-w",
        *["-fopenmp"] * ("omp.h" in (PROGRAMS / source).read_text()),
    ]
    yield "logged", [*launch, bench.build("logged", "timeloom", "instrument", compiler, *flags)]
    yield "sampled", [*launch, bench.build("plain", compiler, *flags)]


def _errors(
    bench: Bench, command: list[object], arguments: list[object], options: list[str], names: list[str]
) -> dict[str, tuple[float, float]]:
    """For each function, the predicted gain and the real one, in points of the unchanged time."""

    def seconds(name: str) -> float:
        return bench.run(*command, name, *arguments, env=_ENVIRONMENT).loop

    real = medians(ROUNDS, **{name: partial(seconds, name) for name in ["none", *names]})
    predicted: dict[str, list[float]] = {name: [] for name in names}
    for _ in range(ROUNDS):
        loop = bench.record(*options, "--", *command, "none", *arguments, env=_ENVIRONMENT).loop
        for name, gains in predicted.items():
            result = bench.json("critical-path", "run.h5", "--what-if", f"{name}=50%")
            gains.append((result["duration"] - result["predicted"]) / 1e9 / loop)
    return {n: (100 * statistics.median(predicted[n]), 100 * (1 - real[n] / real["none"])) for n in names}


def measure(bench: Bench) -> Iterator[Result]:
    for source, arguments, options, names in CASES:
        for seen, command in _programs(bench, source):
            halved = [name for name in names.split() if seen == "logged" or name not in _SLEEPERS]
            gains = _errors(bench, command, arguments, options, halved)
            pairs = ", ".join(f"{name} {ours:.1f}/{real:.1f}" for name, (ours, real) in gains.items())
            title = " ".join(map(str, [source, *arguments, *options]))
            worst = max(abs(ours - real) for ours, real in gains.values())
            yield Result(
                f"{title}, {seen}, predicted/real: {pairs}; the worst error", worst, "points", at_most=5
            )
