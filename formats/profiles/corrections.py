"""Where native calls are dense, samples say better than the timer whose time it was.

A CPU runs ahead while it waits for memory, so a hook can read the timer, or the clock, before the work in
front of it is done. An interrupt lands where the CPU waits, and tells what hooks cost this very program.
"""

import numpy as np

from timeloom.formats.base.arrays import Flags
from timeloom.formats.model import NONE, PROBE_INDEX, RegionKind
from timeloom.formats.profiles.ledger import Ledger, Reals, ratio
from timeloom.formats.profiles.sampled_time import cpu_samples, innermost
from timeloom.formats.profiles.totals import by_thread
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import StackSums

READ_AHEAD_NS = 100  # About one access to main memory.
_NO_CHANCE = 5  # So many samples are not all missing by chance.


def _has_lines(trace: Trace) -> Flags:
    return trace.remembered("has lines", None, lambda: np.array([r.line > 0 for r in trace.regions]))


def corrections(trace: Trace, selection: Selection, ledger: Ledger, work: Reals, doubt: Reals) -> Reals:
    """For each line, what to add to its `work`, which may be off by about `doubt`. A thread's add up to 0.

    A line moves towards its samples by as much as they are the surer of the two.
    """
    if not doubt.any() or not (sampled := cpu_samples(trace, selection)):
        return 0 * work
    threads, sums = by_thread(trace, StackSums, sampled[0])
    samples, values = sums.samples, sums.value
    if not samples.any():
        return 0 * work
    tree, nodes = trace.stacks.part(sums.stack)
    owning = trace.logged[tree.region] | (tree.region == PROBE_INDEX)
    owners = np.append(tree.region, NONE)[innermost(tree, owning)][nodes]
    seen = ledger.sums(np.array([threads, owners])[:, owners != NONE], values[owners != NONE] * sampled[1])
    period = values.sum() * sampled[1] / samples.sum()

    # With no debug information, the samples of an inlined function look like its caller's.
    native, lined = trace.kinds[ledger.keys] == RegionKind.NATIVE, _has_lines(trace)[ledger.keys]
    hidden = native & ~lined & (seen == 0) & (work > _NO_CHANCE * period) & (doubt > 0)
    trusted = native & (lined | ~np.isin(ledger.threads, ledger.threads[hidden]))
    size = np.maximum(seen, work)
    variance = np.minimum(doubt, size) ** 2
    surer = ratio(variance, variance + size * period) * trusted
    changes = np.where(ledger.keys == PROBE_INDEX, 1, surer) * (seen - work)

    # What the samples lack, such as time in the kernel, stays where it is.
    gains, losses = (
        np.bincount(ledger.threads, each.clip(0))[ledger.threads] for each in (changes, -changes)
    )
    moved: Reals = changes * ratio(np.minimum(gains, losses), np.where(changes > 0, gains, losses))
    return moved
