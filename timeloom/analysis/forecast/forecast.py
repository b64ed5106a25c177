"""The size and the added time of a recording that has not been made yet."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from timeloom.analysis.forecast.density import Density
from timeloom.analysis.forecast.otf2_sizes import otf2_bytes_per_visit, own_record_bytes
from timeloom.analysis.forecast.visits import Reals, Visits, cost_of_each
from timeloom.formats.base.arrays import Flags, Ints
from timeloom.formats.model import RegionKind
from timeloom.formats.spool.uprobe_file import HIT_BYTES

# As in the probe.
STRETCH_CALLS = 1000
TINY_ALLOWANCE = 100_000
THROTTLE_NS = 1000


@dataclass(frozen=True)
class Scale:
    """How many times as long the run is, and how many processes it has if not as many as were seen."""

    length: float = 1
    ranks: int | None = None


@dataclass(frozen=True)
class Choices:
    """How a recording is made. The flags are for each region."""

    dropped: Flags
    throttle: bool
    exempt: Flags
    unhooked: Flags | None = None  # After a rebuild: which functions lose their hooks if they are dropped.
    cautious: bool = False  # Whether a function that is only just tiny is taken to escape throttling.


@dataclass(frozen=True)
class Forecast:
    """The arrays are for each region. Sizes are bytes, and times are ns."""

    dropped: Flags
    throttled: Flags
    calls: Ints
    logged: Ints  # With those that are counted, and then logged after all.
    late: int  # How many those are. Their enters do not count as events.
    region_bytes: Reals
    region_time: Reals  # Summed over the threads.
    region_otf2_bytes: Ints
    file_bytes: int
    temporary_bytes: int
    process_bytes: int  # The events of the largest process.
    process_otf2_bytes: int
    added_time: int
    added_range: tuple[int, int]  # The least and the most that it may be.
    duration: float  # Of the same binary, run without timeloom.

    @property
    def events(self) -> int:
        return 2 * int(self.logged.sum()) - self.late

    @property
    def otf2_bytes(self) -> int:
        return int(self.region_otf2_bytes.sum())


class Forecaster:
    """`seen` says for each region whether a run was seen to throttle it, and `logged` what it logged."""

    def __init__(
        self, visits: Visits, costs: Mapping[str, float], scale: Scale, seen: Flags, logged: Ints
    ) -> None:
        self.visits, self.scale, self._seen, self._seen_logged = visits, scale, seen, logged
        self.width = scale.ranks / visits.processes if scale.ranks else 1
        self.calls: Ints = np.round(visits.calls * scale.length * self.width).astype(np.int64)
        # The share of a run that goes to taking samples. The run that was seen had it too.
        self._sampling = min(1, visits.samples_per_ns * costs.get("sample", 0))
        self.duration = visits.duration * (1 - self._sampling) * scale.length
        self._hooks = costs.get("native hooks", 0)
        self._own = visits.exclusive / np.maximum(visits.calls, 1)
        self._logged_cost, self._counted_cost, self._excluded_cost = (
            cost_of_each(visits.sources, costs, way) for way in ("", " counted", " excluded")
        )
        self._hooked, self._patched = visits.hooked, visits.logged_by("patched")
        self._first_cost = cost_of_each(visits.sources, costs, " first") * (visits.calls > 0)
        self._wrapped = visits.of_kind(RegionKind.LIBRARY)
        self._functions = (
            visits.of_kind(RegionKind.NATIVE, RegionKind.PYTHON) & ~visits.probed | self._wrapped
        )
        own = [
            own_record_bytes(region.name) if kind in ("MPI", "OMP") else 0
            for region, kind in zip(visits.regions, visits.types, strict=True)
        ]
        self._otf2: Ints = otf2_bytes_per_visit(visits.defined) + np.array(own, np.int64)

    def _logged(self, choices: Choices) -> Ints:
        if not choices.throttle:
            return self.calls * ~choices.dropped
        # By the time that a function is judged, its tiny callees are mostly throttled themselves.
        inclusive = self.visits.each + self._logged_cost / 2 + self.visits.below * self._counted_cost
        tiny = inclusive < (THROTTLE_NS / 2 if choices.cautious else THROTTLE_NS)
        tiny = (tiny | self._seen) & self._functions & ~choices.exempt & ~choices.dropped
        # Each tiny function logs a stretch. They share what is left of the allowance as they share the calls.
        copies = max(1, self.width)
        first = np.minimum(self.calls, STRETCH_CALLS * copies)
        rest = (self.calls - first) * tiny
        left = max(0, TINY_ALLOWANCE * copies - first[rest > 0].sum())
        most = np.where(tiny, first + rest * min(1, left / max(1, rest.sum())), self.calls)
        if self._seen.any() and not (choices.dropped | choices.exempt).any() and self.scale.length >= 1:
            # Which function proves tiny first depends on their order, which only that run can tell.
            like_seen = np.minimum(self.calls, self._seen_logged * copies)
            most = np.where(self._seen & self._functions, like_seen, np.maximum(most, like_seen))
        logged: Ints = np.rint(most).astype(np.int64) * ~choices.dropped
        return logged

    def forecast(self, choices: Choices, density: Density) -> Forecast:
        visits, length = self.visits, self.scale.length
        logged, kept = self._logged(choices), ~choices.dropped
        throttled = kept & (logged < self.calls)
        late = np.minimum(self.calls - logged, np.rint(density.late * length * self.width).astype(np.int64))
        logged = logged + (late := late * throttled)
        share = logged / np.maximum(self.calls, 1)
        gone = choices.dropped & (False if choices.unhooked is None else choices.unhooked)
        cost = np.where(
            kept, share * self._logged_cost + (1 - share) * self._counted_cost, self._excluded_cost
        )
        hooked = self._hooked & (kept | ~self._patched)
        costs = [(cost + hooked * extra).clip(0) * ~gone for extra in visits.extra]
        # Nothing measured these calls, which may find the probe cold.
        if gone.any() or not any(visits.extra):
            costs[2] = np.maximum(costs[2], (self._logged_cost + hooked * visits.extra[2]) * ~gone)
        duration = self.duration
        if gone.any():  # The program gets faster too, though its other functions keep their time.
            saved = visits.wall_time(np.where(gone, self._hooks, 0.0))
            rest = visits.wall_time(np.where(gone, 0.0, self._own))
            duration = max(duration - saved * length, min(duration, rest * length))
        filtering = (choices.dropped & ~self._patched).any() and not gone.any()
        once = float(self._first_cost @ ~gone) + visits.filter_wait * filtering
        times = (visits.wall_time(each) * length + once for each in costs)
        least, added, most = (round(time + (duration + time) * self._sampling) for time in times)
        lasts = (duration + added) * self.width
        ranks = visits.processes * self.width
        per_call = share * (2 * density.per_event + visits.longer_bits / 8)
        per_call += self._wrapped * density.linked(visits.processes, ranks)
        region_bytes = self.calls.astype(float) * per_call
        per_ns = density.sampled_per_ns + density.counted_per_ns * bool(throttled.any())
        size = density.fixed + region_bytes.sum() + lasts * per_ns
        size += density.per_process * max(0, ranks - visits.processes)
        spooled = np.where(visits.probed, HIT_BYTES, density.spooled_per_event)
        notes = float(self.calls @ self._wrapped) * density.noted_per_call
        spool = 2 * float(logged @ spooled) + notes + lasts * density.spooled_per_ns
        otf2 = self._otf2 * kept
        return Forecast(
            dropped=choices.dropped,
            throttled=throttled,
            calls=self.calls,
            logged=logged,
            late=int(late.sum()),
            region_bytes=region_bytes,
            region_time=costs[1] * self.calls.astype(float),
            region_otf2_bytes=self.calls * otf2,
            file_bytes=round(size),
            temporary_bytes=round(size + spool),
            process_bytes=round(visits.busiest(per_call, visits.process) * length),
            process_otf2_bytes=round(visits.busiest(otf2.astype(float), visits.process) * length),
            added_time=added,
            added_range=(least, most),
            duration=duration,
        )
