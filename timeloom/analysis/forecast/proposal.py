"""Choosing the functions to leave out."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from timeloom.analysis.forecast.density import Density
from timeloom.analysis.forecast.forecast import THROTTLE_NS, Choices, Forecast, Forecaster
from timeloom.analysis.forecast.visits import Visits
from timeloom.formats.base.arrays import Flags, Ints
from timeloom.formats.model import RegionKind

MARGIN = 0.8  # Of a target, since predictions are off by a little.
# A dearer class is touched only when all of the cheaper ones are not enough. What lies beyond is never.
_CLASSES_NS = (1e3, 1e4, 1e5, 1e6)
_FREQUENT = 100  # Calls, in one process.
_WORTHWHILE = 0.01  # Of all calls, for a filter with no target. scorep-score draws the same line.
_MOST_PRUNED = 200
_REMEASURED = 3


@dataclass(frozen=True)
class Targets:
    size: int | None = None  # Of the file, in bytes.
    overhead: float | None = None  # The added time, as a share of the run's own.

    def __bool__(self) -> bool:
        return self.size is not None or self.overhead is not None

    def excess(self, forecast: Forecast, margin: float = 1) -> tuple[bool, bool]:
        """Whether it is too large, and whether it may be too slow."""
        return (
            self.size is not None and forecast.file_bytes > self.size * margin,
            self.overhead is not None
            and forecast.added_range[1] > self.overhead * forecast.duration * margin,
        )


def _dispensable(visits: Visits, choices: Choices) -> Flags:
    """Long calls are the outline of a run, so they stay. So do manual regions."""
    own = visits.of_kind(RegionKind.NATIVE, RegionKind.PYTHON) & np.isin(visits.types, ("USR", "COM"))
    found: Flags = own & (visits.each < _CLASSES_NS[-1]) & ~choices.exempt
    return found


def _eligible(forecaster: Forecaster, choices: Choices) -> Flags:
    """Leaving out a rare function gains nothing."""
    visits = forecaster.visits
    frequent = forecaster.calls >= _FREQUENT * visits.processes * forecaster.width
    # A longer run is not known to call `main` more often.
    frequent &= visits.calls > len(visits.process)
    eligible = frequent & _dispensable(visits, choices)
    # A filter knows functions by name, so one that must stay protects its namesakes.
    staying = (visits.calls > 0) & ~eligible & ~choices.dropped
    names = {visits.regions[region].name for region in np.flatnonzero(staying)}
    free: Flags = eligible & ~choices.dropped & np.array([r.name not in names for r in visits.regions])
    return free


def _with_namesakes(visits: Visits, choices: Choices, dropped: Flags) -> Flags:
    names = {visits.regions[region].name for region in np.flatnonzero(dropped & ~choices.dropped)}
    named: Flags = np.array([region.name in names for region in visits.regions])
    return dropped | named & (visits.calls > 0)


def _without(choices: Choices, regions: Ints) -> Choices:
    dropped = choices.dropped.copy()
    dropped[regions] = True
    return replace(choices, dropped=dropped)


def _fewest(forecaster: Forecaster, choices: Choices, density: Density, targets: Targets) -> Ints:
    visits = forecaster.visits

    def forecast(regions: Ints) -> Forecast:
        return forecaster.forecast(_without(choices, regions), density)

    candidates = np.flatnonzero(_eligible(forecaster, choices))
    before, least = forecast(candidates[:0]), forecast(candidates)
    too_large, too_slow = targets.excess(before, MARGIN)
    gain = too_large * before.region_bytes / before.file_bytes
    gain += too_slow * before.region_time / max(1, before.region_time.sum())
    classes = np.searchsorted(_CLASSES_NS, visits.each) + len(_CLASSES_NS) * (np.array(visits.types) == "COM")
    order = candidates[np.lexsort((-gain[candidates], classes[candidates]))]

    # Where a target is out of reach, the last hundredth is not worth a function.
    size = targets.size is not None and max(targets.size * MARGIN, least.file_bytes * 1.01)
    time = targets.overhead is not None and targets.overhead * least.duration * MARGIN
    time = time is not False and max(time, least.added_range[1] * 1.01)

    def fits(regions: Ints) -> bool:
        result = forecast(regions)
        return (size is False or result.file_bytes <= size) and (
            time is False or result.added_range[1] <= time
        )

    chosen = order[: bisect_left(range(order.size), True, key=lambda count: fits(order[:count]))]
    # A dear function may have made cheap ones needless. The least useful are taken back first.
    chosen = chosen[np.argsort(gain[chosen], kind="stable")]
    chosen = chosen[max(0, bisect_left(range(chosen.size), True, key=lambda n: not fits(chosen[n:])) - 1) :]
    for region in chosen[:_MOST_PRUNED].tolist():
        if fits(rest := chosen[chosen != region]):
            chosen = rest
    return chosen


def _for_targets(
    forecaster: Forecaster, choices: Choices, targets: Targets, density_of: Callable[[Flags], Density]
) -> Flags:
    """A filtered trace has a smaller fixed part, so the first filter that fits may leave out too much."""
    density, fitting = density_of(choices.dropped), list[Flags]()
    for _ in range(_REMEASURED):
        trial = _without(choices, _fewest(forecaster, choices, density, targets))
        again = density_of(trial.dropped)
        if not any(targets.excess(forecaster.forecast(trial, again), MARGIN)):
            fitting.append(trial.dropped)
        measured = again.per_event * ~trial.dropped  # That trace says nothing of the regions that it lacks.
        density = replace(again, per_event=np.maximum(measured, density.per_event))
    return min(fitting, key=np.count_nonzero, default=trial.dropped)


def propose(
    forecaster: Forecaster,
    choices: Choices,
    targets: Targets,
    density_of: Callable[[Flags], Density],
    companions: Callable[[int], Ints],
) -> Flags:
    """The regions to drop, with those that `choices` drop already.

    `density_of` measures under a filter. A rebuild removes a function's hooks only with its `companions`.
    """
    visits, eligible = forecaster.visits, _eligible(forecaster, choices)
    may_go, unhooked = _dispensable(visits, choices) | choices.dropped, np.zeros_like(eligible)
    groups = {region: companions(region) for region in np.flatnonzero(eligible | choices.dropped).tolist()}
    unhooked[[region for region, group in groups.items() if group.size and may_go[group].all()]] = True
    if targets:
        cautious = replace(choices, unhooked=unhooked, cautious=True)
        dropped = _for_targets(forecaster, cautious, targets, density_of)
    else:
        hot = visits.calls >= _WORTHWHILE * visits.calls[~choices.dropped].sum()
        tiny = (visits.each < THROTTLE_NS) & (np.array(visits.types) == "USR")
        dropped = choices.dropped | eligible & hot & tiny
    if targets.size is None or targets.overhead is not None:  # A budget alone needs no rebuild.
        for region in np.flatnonzero(dropped & unhooked & ~choices.dropped).tolist():
            dropped[groups[region]] = True
    return _with_namesakes(visits, choices, dropped)
