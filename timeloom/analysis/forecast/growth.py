"""How a figure that was seen at several sizes goes on at another. docs/estimate.md gives the rules.

Figures have a row for each size, and the last row is the one that is nearest to the size wanted.
"""

from collections.abc import Callable

import numpy as np

from timeloom.analysis.forecast.visits import Reals

_POWERS = (0, 1, 2, 3, 1 / 2, 3 / 2, 1 / 3, 2 / 3, 4 / 3)
_SHAPES: list[Callable[[Reals], Reals]] = [
    *(lambda n, power=power: n**power for power in _POWERS),
    lambda n: n - 1,  # Neighbours in a row,
    lambda n: n * (n - 1),  # all pairs,
    lambda n: n * np.log2(n),  # and trees.
]
_EXACT = 0.002  # Counts repeat exactly, so a shape that misses one by more is not theirs.
_NEARLY = 0.25  # An exponent so little below a whole one is taken for that, on top of a constant.
_STEEPEST = 4
_NOISE, _NOISE_NS = 0.1, 10e6  # By how much a sum of times is taken to vary from run to run: by both.


def _exponents(sizes: Reals, figures: Reals) -> Reals:
    """Between the two nearest sizes. A figure that is new in the nearest grows in proportion."""
    both = (figures[-2:] > 0).all(axis=0)
    ratios = np.divide(figures[-1], figures[-2], out=np.ones(both.size), where=both)
    found: Reals = np.where(both, np.log(ratios) / np.log(sizes[-1] / sizes[-2]), 1).clip(-1, _STEEPEST)
    return found


def _with_constant(sizes: Reals, figures: Reals, at: float, powers: Reals | float) -> Reals:
    """By a + b * size**power through the two nearest."""
    further = ((at / sizes[-1]) ** powers - 1) / (1 - (sizes[-2] / sizes[-1]) ** powers)
    found: Reals = (figures[-1] + (figures[-1] - figures[-2]) * further).clip(0)
    return found


def counts_at(sizes: Reals, counts: Reals, at: float) -> Reals:
    """Rows of the least, the likeliest and the most."""
    exponents = _exponents(sizes, counts)
    steady = counts[-1] * (at / sizes[-1]) ** exponents
    whole = np.ceil(exponents).clip(1)
    above, below = (_with_constant(sizes, counts, at, power.clip(1 / 3)) for power in (whole, whole - 1))
    likely = np.where(whole - exponents <= _NEARLY, above, steady)
    least, most = np.minimum(steady, np.minimum(above, below)), np.maximum(steady, np.maximum(above, below))
    certain = np.zeros(likely.size, np.bool_)

    def accept(fits: Reals, predicted: Reals) -> None:
        """The first shape that fits is the likeliest, and the range holds all that do."""
        exact = (np.abs(fits - counts) <= _EXACT * counts).all(axis=0)
        first = exact & ~certain
        least[first] = likely[first] = most[first] = predicted[first]
        least[exact], most[exact] = np.minimum(least, predicted)[exact], np.maximum(most, predicted)[exact]
        certain[exact] = True

    for shape in _SHAPES:
        if (seen := shape(np.append(sizes, at)))[-2] > 0 and seen.min() >= 0:
            accept(np.outer(seen[:-1] / seen[-2], counts[-1]), counts[-1] * seen[-1] / seen[-2])
    for power in _POWERS[1:] if sizes.size > 2 else ():  # A third size can bear a constant out.
        fits = [_with_constant(sizes, counts, size, power) for size in sizes]
        accept(np.array(fits), _with_constant(sizes, counts, at, power))
    return np.where(counts[-1] > 0, np.array([least, likely, most]), 0)


def linear_at(sizes: Reals, times: Reals, at: float) -> Reals:
    """With a fixed part, but none below 0. What seems to shrink as the size grows is taken to stay."""
    exponents = _exponents(sizes, times)
    linear = np.where(exponents < 1, _with_constant(sizes, times, at, 1), times[-1] * at / sizes[-1])
    return np.where(exponents > 0, linear, times[-1])


def factors_at(sizes: Reals, times: Reals, at: float) -> Reals:
    """How many times as large one sum of times gets: the least, the likeliest and the most.

    Two short runs hardly show an exponent, so the lowest whole one that their noise allows is taken.
    """
    if not times[-2:].all():
        return np.ones(3)
    (seen,), step = _exponents(sizes, times[:, None]), at / sizes[-1]
    doubt = np.log1p(_NOISE + _NOISE_NS / times[-2:].min()) / abs(np.log(sizes[-1] / sizes[-2]))

    def factor(exponent: float) -> float:
        if not 0 < exponent < 1:
            return float(step**exponent)
        sums = np.array([[(sizes[-2] / sizes[-1]) ** exponent], [1]])
        return float(linear_at(sizes, sums, at)[0])

    whole = np.ceil(seen - doubt) if seen > 1 else -1 if seen < -doubt else 0
    likely = seen if 0 < seen <= 1 or abs(whole - seen) > doubt else max(whole, 1) if seen > 1 else whole
    bounds = factor(max(seen - doubt, min(likely, 0))), factor(min(seen + doubt, np.ceil(likely) or 1))
    return np.array([min(*bounds, factor(likely)), factor(likely), max(*bounds, factor(likely))])
