"""What `record --locks` adds to a lock that nobody else wants."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path

from bench.measure import PROGRAMS, Bench, Result, medians

ROUNDS = 30_000_000


def _compare(bench: Bench, program: Path, lock: str, company: str) -> Result:
    command = program, ROUNDS, lock, company
    loops = medians(
        5,
        bare=lambda: bench.run(*command).loop,
        ours=lambda: bench.record("--locks", "--no-sample", "--", *command).loop,
    )
    ours, bare = (loops[side] / ROUNDS * 1e9 for side in ("ours", "bare"))
    return Result(f"uncontended {lock}, {company}: lock and unlock", ours, "ns", ("bare", bare), at_most=2)


def measure(bench: Bench) -> Iterator[Result]:
    program = bench.build("uncontended", "gcc", PROGRAMS / "uncontended.c", "-pthread")
    # glibc leaves out a mutex's atomic instructions until the process starts a thread.
    yield _compare(bench, program, "mutex", "alone")
    for lock, company in product(("mutex", "rwlock"), ("threaded", "watched")):
        yield _compare(bench, program, lock, company)
