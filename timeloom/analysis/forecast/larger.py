"""The calls of a run that has not been made, from runs of other sizes."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from timeloom.analysis.forecast.forecast import THROTTLE_NS
from timeloom.analysis.forecast.growth import counts_at, factors_at, linear_at
from timeloom.analysis.forecast.visits import Reals, Visits
from timeloom.formats.base.arrays import Flags, Ints
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.model import NONE, Region
from timeloom.formats.profiles.ledger import ratio
from timeloom.formats.query.selection import module_name

MOST_CALLS = 1e17  # Their OTF2 bytes must fit 63 bits.
_ONCE = ("MPI_Init", "MPI_Init_thread", "MPI_Finalize")


@dataclass(frozen=True)
class Larger:
    """Each of the three has the nearest run's regions and processes. `ranks` is None if it has as many."""

    least: Visits
    likely: Visits
    most: Visits
    ranks: int | None
    outgrown: Flags  # The regions that may be tiny no longer, though the nearest run throttled them.


def _identity(region: Region) -> Hashable:
    """Sizes may be compiled in, and each run may then have an executable of another name."""
    return region.name, module_name(region.file)


def _aligned(keys: Sequence[Sequence[Hashable]], figures: Sequence[Reals | Ints]) -> Reals:
    """A row for each run, with a column for each key of the last. Namesakes grow together."""
    places: dict[Hashable, int] = {}
    columns = [np.array([places.setdefault(key, len(places)) for key in each], np.int64) for each in keys]
    sums = np.array([np.bincount(at, own, len(places)) for at, own in zip(columns, figures, strict=True)])
    found: Reals = sums[:, columns[-1]] * ratio(figures[-1], sums[-1, columns[-1]])
    return np.where(figures[-1] > 0, found, 0)


def _calls(runs: Sequence[Visits], sizes: Reals, at: float) -> Reals:
    """By path where that is known: a function's callers may each grow in a way of their own."""
    names = [list(map(_identity, run.regions)) for run in runs]
    flat = counts_at(sizes, _aligned(names, [run.calls for run in runs]), at)
    known: dict[Hashable, int] = {}
    keys = []
    for run, own in zip(runs, names, strict=True):
        if run.paths is None:
            return flat
        keys.append(found := list[int]())
        for parent, region in run.paths[0].edges():
            found.append(
                known.setdefault((NONE if parent == NONE else found[parent], own[region]), len(known))
            )
    paths = [run.paths for run in runs if run.paths]
    (tree, calls), nearest = paths[-1], runs[-1].calls
    table = _aligned(keys, [calls for _, calls in paths])
    grown = np.array([np.bincount(tree.region, row, nearest.size) for row in counts_at(sizes, table, at)])
    # Not where paths were capped or guessed, or where those of a recursion are new at each size.
    traced = [np.bincount(tree.region, row, nearest.size) for row in table]
    whole = np.isclose(traced, _aligned(names, [run.calls for run in runs])).all(axis=0)
    whole &= np.bincount(tree.region, (calls > 0) & (table == 0).any(axis=0), nearest.size) == 0
    return np.where(whole & (flat[0] != flat[2]), grown, flat)


def larger(runs: Sequence[Visits], sizes: Sequence[float], at: float) -> Larger:
    """The last run is the nearest in size, and the one before it the next."""
    known, nearest = np.array(sizes, float), runs[-1]
    names = [list(map(_identity, run.regions)) for run in runs]
    processes = np.array([[run.processes] for run in runs], float)
    ranks = max(1, round(counts_at(known, processes, at)[1, 0]))
    calls = _calls(runs, known, at)
    if calls[2].sum() > MOST_CALLS:
        raise TimeloomError("--at gives more calls than can be counted. Choose a smaller size.")
    multiplies = np.where(nearest.calls > 0, ratio(calls[1], nearest.calls), ranks / nearest.processes)
    calls *= nearest.processes / ranks  # From here on, figures are of as many processes as the nearest has.
    seen = _aligned(names, [run.calls for run in runs])
    below = counts_at(known, ratio(_aligned(names, [run.below * run.calls for run in runs]), seen), at)[1]

    # Work grows in the number of calls, or else in their length. One sum shows by how much, with least noise.
    spent = [np.array([run.exclusive, 0 * run.exclusive]) if run.spent is None else run.spent for run in runs]
    work, waiting = (_aligned(names, [each[row] for each in spent]) for row in range(2))
    growing = np.array([region.name not in _ONCE for region in nearest.regions])
    own = multiplies * nearest.processes / ranks  # In one process.
    lengthens = growing & (np.abs(np.log(own.clip(1e-9))) <= abs(np.log(at / known[-1])) / 2)
    alike = np.where(
        seen[-1] > 0, ratio(np.broadcast_to(seen[-1], seen.shape), seen), nearest.processes / processes
    )
    factors = factors_at(known, (work * alike) @ lengthens, at)
    longer = np.where(lengthens, factors[:, None], 1)
    waits = factors_at(known, (waiting * alike) @ lengthens, at).clip(max=max(factors[1], at / known[-1]))
    longer_waits = np.where(lengthens, waits[1], 1)
    gained = (longer * own - 1) @ work[-1] + (longer_waits * own - 1) * growing @ waiting[-1]
    durations = (nearest.duration + gained / nearest.side_by_side).clip(0)
    each = ratio(_aligned(names, [np.nan_to_num(run.each, posinf=0) * run.calls for run in runs]), seen)
    slower = np.where(each[-1] > 0, ratio(linear_at(known, each, at), each[-1]), 1)
    slower = np.where(lengthens & (factors[1] < 1), factors[1], np.where(lengthens, slower, 1))
    exclusive = own * (work[-1] * longer[1] + waiting[-1] * longer_waits) * (nearest.calls > 0)

    def grown(row: int) -> Visits:
        by_thread, factors = nearest.by_thread.copy(), ratio(calls[row], nearest.calls)
        by_thread[2] = np.rint(by_thread[2] * factors[by_thread[1]])
        return replace(
            nearest,
            calls=np.rint(calls[row]).astype(np.int64),
            exclusive=exclusive,
            below=below,
            longer_bits=np.log2(slower.clip(1)),
            each=nearest.each * slower,
            by_thread=by_thread,
            duration=float(durations[row]),
        )

    outgrown = (slower > 1) & (nearest.each * slower >= THROTTLE_NS)
    return Larger(grown(0), grown(1), grown(2), ranks if ranks != nearest.processes else None, outgrown)
