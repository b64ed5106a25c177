"""Confidence intervals for the change between two sides. docs/diff.md explains the method.

Figures come as a matrix with a column for each run. Its first row is the total, and the others are its parts.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

RISK = 0.05  # That any interval of one comparison misses the true change.
DRIFT = 0.10  # How much a machine's speed may differ between two batches of runs, however steady each looks.
COMMON_DRIFT = 0.30  # The same, where most large rows move together and no count of calls explains it.
_LAYOUT = 0.02  # What a rebuild does to the speed of unchanged code. No number of runs averages it out.
_UNEVEN = 0.25  # Of a drift: not all code feels it alike.
_REFERENCE_SHARE = 0.01
_REFERENCES = 25
_FEW_SAMPLES = 10


@dataclass(frozen=True)
class Intervals:
    low: Floats
    high: Floats
    common: float = 0  # A shift of all rows that was put down to the machine, as a share.


def _t_tails(angle: float, freedom: int) -> float:
    """P(|T| > sqrt(freedom) * tan(angle)), by the finite series that a whole number of degrees has."""
    odd, cosine = freedom % 2, math.cos(angle)
    series, term = 0.0, cosine if odd else 1.0
    for k in range(1 + odd, freedom, 2):
        series += term
        term *= cosine**2 * k / (k + 1)
    series *= math.sin(angle)
    return 1 - ((angle + series) * 2 / math.pi if odd else series)


@cache
def critical_value(risk: float, freedom: int | None = None) -> float:
    """The two-sided quantile of Student's t, or with no `freedom` of the normal distribution."""
    if freedom is None:
        return -NormalDist().inv_cdf(risk / 2)
    low, high = 0.0, math.pi / 2
    for _ in range(60):
        middle = (low + high) / 2
        low, high = (middle, high) if _t_tails(middle, freedom) > risk else (low, middle)
    return math.sqrt(freedom) * math.tan(high)


def _critical_values(risks: Floats, freedom: int | None = None) -> Floats:
    distinct, places = np.unique(risks, return_inverse=True)
    return np.array([critical_value(risk, freedom) for risk in distinct.tolist()])[places]


def _risks(sizes: Floats) -> Floats:
    """Weighted Bonferroni: half for the total, and the rest by size, so small rows cannot blind us."""
    parts = np.abs(sizes[1:])
    weights = 0.9 * parts / (parts.sum() or 1) + 0.1 / max(1, parts.size)
    steps = 2 ** (np.floor(4 * np.log2(weights)) / 4)  # Rounded down, so that few quantiles are needed.
    risks: Floats = np.append(1.0, steps) * RISK / 2
    return risks


def _cut(runs: int) -> int:
    return runs // 5


def typical(runs: Floats) -> Floats:
    """Each row's mean without its highest and lowest fifth."""
    count = runs.shape[1]
    middle = np.sort(runs, axis=1)[:, _cut(count) : count - _cut(count)]
    means: Floats = middle[:, 0] + (middle - middle[:, :1]).mean(axis=1)  # Equal runs give their own figure.
    return means


def _margins(base: Floats, new: Floats, risks: Floats) -> tuple[Floats, Floats]:
    """The margin of a difference of trimmed means with pooled variance (Yuen's test), and a run's spread."""
    squares, kept = np.zeros(len(base)), []
    for runs in (np.sort(base, axis=1), np.sort(new, axis=1)):
        cut = _cut(runs.shape[1])
        winsorised = np.clip(runs, runs[:, [cut]], runs[:, [-1 - cut]]) - runs[:, [cut]]
        squares += winsorised.var(axis=1) * runs.shape[1]
        kept.append(runs.shape[1] - 2 * cut)
    freedom = sum(kept) - 2
    spread = np.sqrt(squares / freedom)
    return _critical_values(risks, freedom) * spread * math.sqrt(1 / kept[0] + 1 / kept[1]), spread


def sampling_intervals(base: Floats, new: Floats, variance: Floats) -> Intervals:
    """For one run a side, whose samples come as a Poisson process. `variance` is that of both."""
    margin = _critical_values(_risks(base + new)) * np.sqrt(variance)
    return Intervals(new - base - margin, new - base + margin)


def _references(base: Floats, new: Floats) -> list[int]:
    """The large rows that every run has. Together they show how fast the machine was."""
    share = np.minimum(*(typical(runs) / (typical(runs[:1])[0] or 1) for runs in (base, new)))
    share[0] = 0
    share[(np.hstack([base, new]) <= 0).any(axis=1)] = 0
    return [row for row in np.argsort(-share)[:_REFERENCES].tolist() if share[row] >= _REFERENCE_SHARE]


def _against(base: Floats, new: Floats, references: list[int], rows: list[int], risks: Floats) -> Intervals:
    """Intervals of `rows`, with each run's speed divided out.

    The references' own shift may be the machine's or the code's, so the intervals allow for both.
    """
    centres = typical(base[references]), typical(new[references])
    steady = [
        runs[rows] / np.median(runs[references] / centre[:, None], axis=0)
        for runs, centre in zip((base, new), centres, strict=True)
    ]
    shifts = np.sort(centres[1] / centres[0] - 1)
    least, most = min(0, shifts[(shifts.size - 1) // 2]), max(0, shifts[shifts.size // 2])
    before, after = typical(base[rows]), typical(new[rows])
    changes = after - before, typical(steady[1]) - typical(steady[0])
    margin, _ = _margins(steady[0], steady[1], risks[rows])
    margin = np.hypot(margin, before * (_LAYOUT + _UNEVEN * (most - least)))
    return Intervals(
        np.minimum(*changes) - most * before - margin, np.maximum(*changes) - least * before + margin
    )


def _common_shift(before: Floats, after: Floats, references: list[int], recounted: Collection[int]) -> float:
    if len(references) < 2 or any(row in recounted for row in references):
        return 0
    shifts = np.sort(after[references] / before[references] - 1)
    shift = float(np.clip(0, shifts[(shifts.size - 1) // 2], shifts[shifts.size // 2]))
    return shift if abs(shift) <= COMMON_DRIFT else 0


def run_intervals(
    base: Floats,
    new: Floats,
    *,
    timed: bool = True,
    alternated: bool = False,
    worth: Floats | float = 0,
    recounted: Collection[int] = (),
) -> Intervals:
    """For three runs or more in all.

    `timed` figures depend on the machine's speed, which drifts between sides that were not `alternated`.
    `worth` is the value of one sample, or tick, of each row.
    `recounted` are the rows whose number of calls is known to differ.
    """
    before, after = typical(base), typical(new)
    change, risks = after - before, _risks(before + after) / (2 if timed else 1)
    margin, spread = _margins(base, new, risks)
    references = _references(base, new) if timed else []
    drift = common = 0.0
    if timed and not alternated:
        common = _common_shift(before, after, references, recounted)
        unsteady = 4 * spread[0] / (before[0] + after[0] or 1)  # Twice the total's relative spread.
        drift = max(DRIFT, unsteady, abs(common) * (1 + _UNEVEN))
    margin = np.hypot(margin, before * (drift or _LAYOUT * timed))
    low, high = change - margin, change + margin

    # A second interval for each row, from the others. Each has half of the risk, so both hold at once.
    groups = [([other for other in references if other != row], [row]) for row in references]
    rest = sorted(set(range(0 if len(references) >= 3 else 1, len(base))).difference(references))
    for others, rows in (*groups, (references, rest)):
        if others and rows:
            second = _against(base, new, others, rows, risks)
            low[rows], high[rows] = np.maximum(low[rows], second.low), np.minimum(high[rows], second.high)

    # Runs with a handful of samples can agree exactly by chance.
    variance = sum(
        worth * np.minimum(np.abs(centre), _FEW_SAMPLES * worth) / runs.shape[1]
        for centre, runs in ((before, base), (after, new))
    )
    least = _critical_values(risks) * np.sqrt(variance)
    return Intervals(np.minimum(low, change - least), np.maximum(high, change + least), common)
