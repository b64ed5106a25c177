"""What it costs the program to start a thread or a process while it is recorded."""

import re
from collections.abc import Iterator

from bench.measure import PROGRAMS, Bench, Ran, Result, medians

THREADS, PROCESSES = 10_000, 2000
LOOP = f"for i in $(seq {PROCESSES}); do /bin/true; done; times"


def _shell_cpu(ran: Ran) -> float:
    """Of the shell and its children, as `times` prints it."""
    return sum(
        60 * int(minutes) + float(rest) for minutes, rest in re.findall(r"(\d+)m([\d.]+)s", ran.stdout)
    )


def measure(bench: Bench) -> Iterator[Result]:
    threads = bench.build("threads", "gcc", PROGRAMS / "live_threads.c", "-finstrument-functions", "-pthread")
    cpu = medians(
        7,
        threads=lambda: bench.run(threads, THREADS).loop,
        recorded_threads=lambda: bench.record("--", threads, THREADS).loop,
        processes=lambda: _shell_cpu(bench.run("sh", "-c", LOOP)),
        recorded_processes=lambda: _shell_cpu(bench.record("--", "sh", "-c", LOOP)),
        sampled_processes=lambda: _shell_cpu(bench.record("--no-instrument", "--", "sh", "-c", LOOP)),
    )
    plain = "unrecorded", cpu["processes"]
    yield Result(
        f"CPU of {THREADS:,} live threads", cpu["recorded_threads"], "s", ("unrecorded", cpu["threads"]), 2
    )
    yield Result(f"CPU of {PROCESSES:,} short processes", cpu["recorded_processes"], "s", plain, 1.25)
    yield Result("the same with --no-instrument", cpu["sampled_processes"], "s", plain)
