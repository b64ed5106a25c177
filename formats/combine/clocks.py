"""Putting several clocks on one timeline, so that nothing arrives before it was sent.

A precedence says that one clock's time t is no later than another's time u. Its slack is u - t on the common
timeline. There may be billions, so each round fits the tightest of those seen so far, with a linear program,
and then looks through them all for tighter ones. Clock 0 is never changed.
"""

import heapq
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from timeloom.formats.base.arrays import FOREVER, Ints, no_rows

Reals = NDArray[np.float64]

MOST_DRIFT = 1000  # Parts in a million. NTP slews a clock by at most half of this.

_ROUNDS = 40
_STRETCHES = 4  # Of the run. The tightest precedences of each are kept, as drift shows only between them.
_UNIT = 1000  # The ns in a unit of the linear program, so that a drift in ppm multiplies seconds.
_LARGEST = (
    1e7  # Units. Clocks that are further apart are first brought near, as the solver would lose digits.
)
_ENDLESS = 1e6  # Units. Precedences that allow such a margin go only one way.


@dataclass(frozen=True)
class Clocks:
    """Clock k's time t is `offsets[k] + t * (1 + drifts[k])` on the common timeline."""

    offsets: Ints
    drifts: Reals

    def common(self, clock: Ints | int, times: Ints) -> Ints:
        common: Ints = times + self.offsets[clock]
        if self.drifts.any():
            common += np.rint(times * self.drifts[clock]).astype(np.int64)
        return common

    def slack(self, rows: Ints) -> Ints:
        return self.common(rows[2], rows[3]) - self.common(rows[0], rows[1])


# Gives batches of precedences: rows of a clock, t, another clock and u.
Evidence = Callable[[Clocks], Iterable[Ints]]


@dataclass(frozen=True)
class Alignment:
    clocks: Clocks
    errors: list[int | None]  # How far each may be from clock 0, or None if nothing bounds that.
    earliest: int  # By how much the worst arrival still precedes its sending; 0 if none does.


def _least_of_each(keys: Ints, values: Ints) -> Ints:
    order = np.lexsort((values, keys))
    return np.compress(np.diff(keys[order], prepend=-1) != 0, order)


def _stretch(rows: Ints, spans: Ints) -> Ints:
    first, last = spans[:, rows[0]]
    stretch: Ints = ((rows[1] - first) // (1 + (last - first) // _STRETCHES)).clip(0, _STRETCHES - 1)
    return stretch


def _spans(evidence: Evidence, clocks: Clocks) -> Ints:
    """For each clock, the first and the last of its times in a precedence."""
    spans = np.array([[FOREVER], [0]]).repeat(clocks.offsets.size, axis=1)
    for rows in evidence(clocks):
        np.minimum.at(spans[0], rows[[0, 2]].ravel(), rows[[1, 3]].ravel())
        np.maximum.at(spans[1], rows[[0, 2]].ravel(), rows[[1, 3]].ravel())
    return spans


def _tightest(evidence: Evidence, clocks: Clocks, spans: Ints) -> Ints:
    """For each clock and stretch, the tightest precedence that leaves it and the tightest that reaches it."""
    kept = no_rows(4)
    for batch in evidence(clocks):
        rows = np.hstack([kept, batch])
        slack, stretch = clocks.slack(rows), _stretch(rows, spans)
        kept = rows[
            :, np.union1d(*(_least_of_each(rows[end] * _STRETCHES + stretch, slack) for end in (0, 2)))
        ]
    return kept


def _minimise(costs: Reals, bounds: Reals, columns: Ints, factors: Reals, floors: Reals) -> Reals | None:
    """The cheapest x within `bounds` for which `sum(factors[i] * x[columns[i]]) >= floors[i]` for each i."""
    import highspy

    solver = highspy.Highs()  # type: ignore[no-untyped-call, unused-ignore]
    solver.setOptionValue("output_flag", False)
    solver.setOptionValue("threads", 1)
    solver.addVars(costs.size, *np.ascontiguousarray(bounds))
    solver.changeColsCost(costs.size, np.arange(costs.size, dtype=np.int32), costs)
    starts = np.arange(0, columns.size, columns.shape[1], dtype=np.int32)
    indices = columns.astype(np.int32).ravel()
    solver.addRows(
        floors.size, floors, np.full(floors.size, np.inf), indices.size, starts, indices, factors.ravel()
    )
    solver.run()
    solved = solver.getModelStatus() == highspy.HighsModelStatus.kOptimal
    return np.array(solver.getSolution().col_value) if solved else None


def _fit(rows: Ints, clocks: Clocks, drift: bool) -> tuple[Clocks, float] | None:
    """The clocks under which the least slack, the margin, is greatest; and of those, the least changed.

    The unknowns are each clock's change of offset and of drift, each as a rise and a fall so that their size
    can be minimised; the margin; and how far each precedence may fall short.
    """
    count, size, slack = clocks.offsets.size, rows.shape[1], clocks.slack(rows)
    unit = max(_UNIT, -slack.min() / _LARGEST)
    rough = unit > _UNIT
    source, sent, target, arrived = rows
    rises = np.array([target, source, count + target, count + source])
    slopes = np.array([np.ones(size), -np.ones(size), arrived / 1e6 / unit, -sent / 1e6 / unit])
    margin, shortfalls = 4 * count, 4 * count + 1 + np.arange(size)
    columns = np.vstack([rises, rises + 2 * count, np.full(size, margin), shortfalls]).T
    factors = np.vstack([slopes, -slopes, -np.ones(size), np.ones(size)]).T
    floors = np.maximum(-slack / unit, -1e3 * _LARGEST)

    bounds = np.zeros((2, margin + 1 + size))
    allowed = bounds[1, :margin].reshape(2, 2, count)
    allowed[:, 0, 1:] = np.inf
    if drift and not rough:
        allowed[:, 1, 1:] = (MOST_DRIFT - np.outer([1e6, -1e6], clocks.drifts[1:])).clip(0)
    bounds[:, margin] = -np.inf, 0 if rough else _ENDLESS
    costs = np.zeros(margin + 1 + size)
    costs[margin] = -1
    if (widest := _minimise(costs, bounds, columns, factors, floors)) is None:
        return None

    best = min(widest[margin], 1) if widest[margin] >= _ENDLESS * 0.999 else widest[margin]
    bounds[:, margin] = max(0, best - 1e-4)
    bounds[1, shortfalls] = -best + 1e-4 if best < 0 else 0
    # A drift costs more than the offset that it amounts to, and a shortfall more than either.
    weight = 1 + 4 * rows[[1, 3]].max() / 1e6 / unit
    costs[:margin] = np.tile(np.repeat([1, weight], count), 2)
    costs[margin], costs[shortfalls] = 0, 100 * count
    nearest = _minimise(costs, bounds, columns, factors, floors)
    rise, fall = (widest if nearest is None else nearest)[:margin].reshape(2, 2, count)
    offsets, drifts = rise - fall
    moved = Clocks(clocks.offsets + np.rint(offsets * unit).astype(np.int64), clocks.drifts + drifts / 1e6)
    return moved, np.inf if rough else best * unit


def _refined(
    evidence: Evidence, clocks: Clocks, spans: Ints, rows: Ints, drift: bool
) -> tuple[Clocks, Ints, int]:
    """Returns the best clocks that were found, the precedences that were fitted, and the least slack."""
    best = clocks, int(clocks.slack(_tightest(evidence, clocks, spans)).min())
    for _ in range(_ROUNDS):
        if (fitted := _fit(rows, clocks, drift)) is None:
            break
        clocks, margin = fitted
        tightest = _tightest(evidence, clocks, spans)
        slack = clocks.slack(tightest)
        if slack.min() >= best[1]:
            best = clocks, int(slack.min())
        rows = np.unique(np.hstack([rows, tightest[:, slack < margin]]), axis=1)
        if slack.min() >= min(0.8 * margin, 1.01 * margin - 3 * (margin < 0)) or (margin < 0 and not drift):
            break
    return best[0], rows, best[1]


def _distances(count: int, sources: Ints, targets: Ints, lengths: Ints) -> list[int | None]:
    """From clock 0, by Dijkstra's method."""
    order = np.argsort(sources)
    edges = np.searchsorted(sources[order], np.arange(count + 1))
    found: list[int | None] = [None] * count
    heap = [(0, 0)]
    while heap:
        distance, clock = heapq.heappop(heap)
        if found[clock] is None:
            found[clock] = distance
            ways = order[edges[clock] : edges[clock + 1]]
            for target, length in zip(targets[ways].tolist(), lengths[ways].tolist(), strict=True):
                if found[target] is None:
                    heapq.heappush(heap, (distance + length, target))
    return found


def _errors(evidence: Evidence, clocks: Clocks, spans: Ints) -> list[int | None]:
    """A clock cannot be ahead of another by more than the slack of a precedence from that one to it.

    Clocks drift, so the slack that counts is the larger of the least in the first stretch and in the last.
    """
    count, kept = clocks.offsets.size, no_rows(2)
    for rows in evidence(clocks):
        keys = (rows[0] * count + rows[2]) * _STRETCHES + _stretch(rows, spans)
        kept = np.hstack([kept, [keys, clocks.slack(rows)]])
        kept = kept[:, _least_of_each(kept[0], kept[1])]
    pairs, firsts, counts = np.unique(kept[0] // _STRETCHES, return_index=True, return_counts=True)
    lengths = np.maximum(kept[1, firsts], kept[1, firsts + counts - 1])
    sources, targets = np.divmod(pairs, count)
    ahead, behind = _distances(count, sources, targets, lengths), _distances(count, targets, sources, lengths)
    return [None if a is None or b is None else max(a, b) for a, b in zip(ahead, behind, strict=True)]


def align(wall: Clocks, evidence: Evidence) -> Alignment:
    """`wall` stands if it is consistent. If not, offsets are corrected; and if that is not enough, drift."""
    spans = _spans(evidence, wall)
    clocks, rows = wall, _tightest(evidence, wall, spans)
    least = int(wall.slack(rows).min(initial=0))
    for drift in (False, True):
        if least < 0:
            clocks, rows, least = _refined(evidence, clocks, spans, rows, drift)
    if least < 0:
        return Alignment(clocks, [0, *[None] * (wall.offsets.size - 1)], -least)
    return Alignment(clocks, _errors(evidence, clocks, spans), 0)
