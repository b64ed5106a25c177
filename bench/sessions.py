"""Merging and profiling the sessions of 100 and of 1,000 ranks."""

import subprocess
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from bench.measure import Bench, Result
from timeloom.formats.base.arrays import FOREVER
from timeloom.formats.build.builder import Builder
from timeloom.formats.combine.matching import SKEWED
from timeloom.formats.model import KIND_BITS, LEAVE, NONE, LinkKind, Region
from timeloom.formats.query.links import link_batches
from timeloom.formats.query.trace import Trace
from timeloom.formats.run import Run
from timeloom.formats.store.schema import Loose, Members, Receives, Role, Sends

_STEPS = 200
_RANKS_A_HOST = 10
_STEP = ("MPI_Sendrecv", None, "compute", None, "MPI_Allreduce", None)
_WITHIN_STEP = np.array([0, 40_000, 50_000, 800_000, 810_000, 900_000])  # ns
_JITTER = 10_000


def _session(folder: Path, ranks: int) -> Path:
    """A ring with a reduction in each step, on hosts whose wall clocks are up to a second out."""
    folder.mkdir()
    random, turn = np.random.default_rng(0), np.arange(_STEPS)
    wrong = random.integers(0, 10**9, ranks // _RANKS_A_HOST + 1).tolist()
    for rank in range(ranks):
        host = f"node{rank // _RANKS_A_HOST}"
        times = 10**6 * turn[:, None] + _WITHIN_STEP + random.integers(0, _JITTER, (_STEPS, len(_STEP)))
        sent, received, _, _, arrived, left = times.T
        with Builder(folder / f"{host}-rank{rank}-0.h5") as builder:
            started = 18 * 10**17 + wrong[rank // _RANKS_A_HOST]
            builder.run = Run(["ring"], host, started=started, in_session=True, job="1", boot=host, origin=0)
            builder.run.rank, builder.run.ranks = rank, ranks
            builder.threads[builder.thread(host, rank + 1, rank + 1)].process.rank = rank
            codes = [builder.region(Region(call)) << KIND_BITS if call else LEAVE for call in _STEP]
            builder.add_events(0, times.ravel(), np.tile(codes, _STEPS))
            ends: dict[type[Loose], tuple[object, ...]] = {
                Sends: (0, rank, (rank + 1) % ranks, 0, turn, 0, sent, NONE, NONE, 8),
                Receives: (0, (rank - 1) % ranks, rank, 0, turn, 0, received, sent, NONE, 8),
                Members: (0, rank, ranks, turn, Role.NEEDS_ALL, 0, arrived, arrived, left, NONE),
            }
            for table, columns in ends.items():
                builder.add_loose_ends(table(np.array(np.broadcast_arrays(*map(np.asarray, columns)))))
    return folder


def _cost(bench: Bench, *command: object) -> tuple[float, int]:
    """Seconds, and the peak resident bytes of the process, without any workers."""
    started = time.perf_counter()
    process = bench.start("timeloom", *command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    peak = 0
    while process.poll() is None:
        with suppress(OSError, IndexError):
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak = max(peak, 1024 * int(status.split("VmHWM:")[1].split()[0]))
        time.sleep(0.02)
    if process.returncode:
        raise RuntimeError(f"{command} ended with {process.returncode}")
    return time.perf_counter() - started, peak


def measure(bench: Bench, ranks: int = 1000) -> Iterator[Result]:
    sizes = ranks // 10, ranks
    folders = [_session(bench.folder / str(size), size) for size in sizes]
    commands = {"merging": ("convert", "-o", "all.h5", "--force"), "profiling": ("profile",)}
    warm = _session(bench.folder / "warm", 2)
    for name, command in commands.items():
        _cost(bench, *command, warm)  # Compiles the kernels.
        (quick, less), (slow, more) = (_cost(bench, *command, folder) for folder in folders)
        for size, seconds, memory in zip(sizes, (quick, slow), (less, more), strict=True):
            yield Result(f"{name} {size:,} ranks", seconds, "s")
            yield Result(f"memory for {name} {size:,} ranks", memory / 1e6, "MB")
        yield Result(f"time for {name} ten times the ranks", slow / quick, "×", at_most=10)
        yield Result(f"memory for {name} ten times the ranks", more / less, "×", at_most=1.5)
    with Trace(bench.folder / "all.h5") as trace:
        early = sum(count for notice, count in trace.notices.items() if notice.name == SKEWED.name)
        messages = sum(
            int(np.count_nonzero(links.kind == LinkKind.MESSAGE))
            for links in link_batches(trace, (0, FOREVER))
        )
    yield Result("messages lost or gained", abs(messages - ranks * _STEPS), "", at_most=0)
    yield Result("messages that arrive before they are sent", early, "", at_most=0)
