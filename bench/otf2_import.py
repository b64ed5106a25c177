"""Importing an OTF2 archive, beside otf2-print, and at ten times the size."""

import subprocess
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from bench.measure import Bench, Result, medians
from timeloom.formats.build.builder import Builder
from timeloom.formats.exporting import export
from timeloom.formats.model import KIND_BITS, LEAVE, NONE, LinkKind, Region
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import Links

_RANKS = 4
_STEP = ("step", "compute", None, "compute", None, "MPI_Sendrecv", None, None)
_RECORDS_A_STEP = len(_STEP) + 2


def _archive(bench: Bench, name: str, records: int) -> Path:
    """Ranks in a ring, which each send one message in each step."""
    steps = records // (_RANKS * _RECORDS_A_STEP)
    with Builder(bench.folder / f"{name}.h5") as builder:
        codes = [builder.region(Region(call)) << KIND_BITS if call else LEAVE for call in _STEP]
        times = np.cumsum(np.random.default_rng(0).integers(10, 2000, steps * len(_STEP)))
        for rank in range(_RANKS):
            builder.threads[builder.thread("host", rank, rank)].process.rank = rank
            builder.add_events(rank, times, np.tile(codes, steps))
        sent, received = times[5 :: len(_STEP)], times[6 :: len(_STEP)]
        for rank in range(_RANKS):
            ends = rank, sent, (rank + 1) % _RANKS, received
            builder.add_links(
                Links(np.array(np.broadcast_arrays(LinkKind.MESSAGE, *ends, sent, NONE, 8, 0, 0, NONE, NONE)))
            )
    with Trace(bench.folder / f"{name}.h5") as trace:
        export(trace, Selection(), bench.folder / f"{name}.otf2")
    return bench.folder / f"{name}.otf2"


def measure(bench: Bench, records: int = 4_000_000, rounds: int = 3) -> Iterator[Result]:
    small, large = _archive(bench, "small", records // 10), _archive(bench, "large", records)

    def command(anchor: Path) -> tuple[object, ...]:
        return "timeloom", "convert", anchor, "-o", "imported.h5", "--force"

    bench.run(*command(small))  # Compiles the kernels.
    seconds = medians(
        rounds,
        small=lambda: bench.run(*command(small)).seconds,
        large=lambda: bench.run(*command(large)).seconds,
        peer=lambda: bench.run("otf2-print", large, stdout=subprocess.DEVNULL).seconds,
    )
    yield Result(f"import of {records:,} records", seconds["large"], "s", ("otf2-print", seconds["peer"]))
    yield Result("time at ten times the size", seconds["large"] / seconds["small"], "×", at_most=10)
    less, more = (bench.peak_memory(*command(anchor)) for anchor in (small, large))
    yield Result(f"memory for {records:,} records", more / 1e6, "MB")
    yield Result("memory at ten times the size", more / less, "×", at_most=10)
