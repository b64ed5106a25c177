"""Session folders whose true times are known: ranks in a ring, on hosts whose clocks are wrong."""

import numpy as np
from tables import table_of

from timeloom.formats.build.builder import Builder
from timeloom.formats.model import KIND_BITS, LEAVE, NONE, Region, RegionKind
from timeloom.formats.run import Run
from timeloom.formats.store.schema import Members, Receives, Role, Sends

EPOCH = 1_800_000_000 * 10**9
STEP = 10_000_000
LATENCY = 20_000  # The least. The most is twice that.


def true_times(ranks, steps, seed=0):
    """For each rank and step: when it sends, has received, reaches the barrier, and leaves it."""
    random = np.random.default_rng(seed)
    sent = STEP * np.arange(1, steps + 1) + random.integers(0, LATENCY, (ranks, steps))
    received = np.maximum(
        sent + 1, np.roll(sent, 1, axis=0) + random.integers(LATENCY, 2 * LATENCY, sent.shape)
    )
    arrived = received + random.integers(1000, STEP // 4, sent.shape)
    left = arrived.max(axis=0) + random.integers(LATENCY, 2 * LATENCY, sent.shape)
    return np.array([sent, received, arrived, left])


def write_rank(
    folder, rank, times, host="a", wrong=0, clock=lambda t: t, job="7", began=0, name="x", pid=None, note=None
):
    """`wrong` is the error of the host's wall clock, and `clock` gives its time for a true one."""
    ranks, steps = times.shape[1:]
    lead = 1000 * rank  # Ranks start one after another.
    sent, received, arrived, left = own = clock(times[:, rank]) - lead
    facts = {"in_session": True, "rank": rank, "ranks": ranks, "job": job or ""}
    facts |= {"boot": f"boot of {host}", "origin": 10**12 + began + lead}
    path = folder / f"{host}-rank{rank}-{name}.h5"
    with Builder(path) as builder:
        builder.run = Run(["ring"], host, "", EPOCH + began + wrong + lead, 0, **facts)
        thread = builder.thread(host, pid or 100 + rank, pid or 100 + rank)
        builder.threads[thread].process.rank = rank
        swap, wait = (builder.region(Region(call, kind=RegionKind.LIBRARY)) for call in ("swap", "barrier"))
        codes = np.tile([swap << KIND_BITS, LEAVE, wait << KIND_BITS, LEAVE], steps)
        builder.add_events(thread, own.T.ravel(), codes)
        turn, before, after = np.arange(steps), (rank - 1) % ranks, (rank + 1) % ranks
        for table, columns in {
            Sends: (5, rank, after, 0, turn, thread, sent, NONE, NONE, 8 + turn),
            Receives: (5, before, rank, 0, turn, thread, received, sent, swap, 8 + turn),
            Members: (5, rank, ranks, turn, Role.NEEDS_ALL, thread, arrived, arrived, left, wait),
        }.items():
            builder.add_operations(table_of(table, *columns))
        if note:
            builder.note(*note)
    return path
