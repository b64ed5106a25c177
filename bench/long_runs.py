"""Whether a long run costs by its events: a pool that is mostly idle, and a script that polls."""

import resource
from collections.abc import Callable, Iterator
from functools import partial

from bench.measure import PROGRAMS, Bench, Result, medians

THREADS, CALLS, BURST_US, SPREAD_US = 200, 200, 50, 50_000
FEW, MANY = 5000, 20_000


def _cpu(run: Callable[[], object]) -> float:
    """Of all that a function starts and waits for."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    run()
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def measure(bench: Bench) -> Iterator[Result]:
    pool = bench.build("pool", "gcc", PROGRAMS / "idle_pool.c", "-finstrument-functions", "-pthread")

    def cost(nap: int, *options: str) -> float:
        """What recording adds to the program's own CPU time."""
        command = pool, THREADS, CALLS, nap
        return _cpu(lambda: bench.record(*options, "--", *command)) - _cpu(lambda: bench.run(*command))

    for options in ((), ("--io",)):
        cpu = medians(3, burst=partial(cost, BURST_US, *options), spread=partial(cost, SPREAD_US, *options))
        title = " ".join(["CPU to record a pool's calls spread over 10 s", *options])
        yield Result(title, cpu["spread"], "s", ("in a burst", cpu["burst"]), 1.5)

    def peak(processes: int) -> int:
        loop = f"for i in $(seq {processes}); do /bin/true; done"
        return bench.peak_memory("timeloom", "record", "--force", "-o", "loop.h5", "--", "sh", "-c", loop)

    few, many = peak(FEW), peak(MANY)
    yield Result(f"memory over {MANY:,} short processes", many, "bytes", (f"over {FEW:,}", few), 1.15)
