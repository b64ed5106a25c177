"""A builder for figures that cannot be trusted. Each may fit in 64 bits where a sum would wrap around."""

from collections import defaultdict
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from timeloom.formats.build.builder import Builder
from timeloom.formats.model import NONE

_LARGEST = 9e18  # Far enough below 2**63 that rounding does not matter.


class CheckedBuilder(Builder):
    """Raises OverflowError before any sum that a profile or a graph makes could overflow."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._sizes: defaultdict[tuple[int | None, str], float] = defaultdict(float)

    @property
    def is_empty(self) -> bool:
        return not self._tracks

    def _grow(self, metric: int | None, column: str, size: float) -> None:
        self._sizes[metric, column] += size
        if self._sizes[metric, column] > _LARGEST:
            raise OverflowError

    def _count(
        self, metric: int | None, owners: ArrayLike | None = None, **columns: ArrayLike | None
    ) -> None:
        """With `owners`, the figures of two regions overlap, and so are never added."""
        for name, column in columns.items():
            if column is not None:
                sizes = np.abs(np.asarray(column, np.float64))
                sums = sizes.sum() if owners is None else np.bincount(np.asarray(owners, np.int64), sizes)
                self._grow(metric, name, float(np.max(sums, initial=0)))

    def saw(self, thread: int, time: int) -> None:
        """The calls of a thread take no longer than it lives."""
        seen = self.threads[thread]
        before = seen.end - seen.start
        super().saw(thread, time)
        self._grow(NONE, "lifetimes", seen.end - seen.start - before)

    def add_samples(
        self,
        thread: int,
        metric: int,
        times: ArrayLike,
        values: ArrayLike,
        stacks: ArrayLike,
        locations: ArrayLike,
    ) -> None:
        self._count(metric, exclusive=values)
        super().add_samples(thread, metric, times, values, stacks, locations)

    def add_call_totals(
        self,
        thread: int,
        paths: ArrayLike,
        regions: ArrayLike,
        calls: ArrayLike,
        exclusive: ArrayLike,
        metric: int | None = None,
    ) -> None:
        self._count(metric, calls=calls, exclusive=exclusive)
        super().add_call_totals(thread, paths, regions, calls, exclusive, metric)

    def add_stack_totals(
        self,
        thread: int,
        metric: int,
        stacks: tuple[ArrayLike, ArrayLike],
        samples: ArrayLike,
        values: ArrayLike,
        locations: ArrayLike | None = None,
    ) -> None:
        self._count(metric, samples=samples, exclusive=values)
        super().add_stack_totals(thread, metric, stacks, samples, values, locations)

    def add_function_totals(
        self,
        thread: int,
        metric: int,
        regions: ArrayLike,
        exclusive: ArrayLike,
        calls: ArrayLike | None = None,
        inclusive: ArrayLike | None = None,
        samples: ArrayLike | None = None,
    ) -> None:
        self._count(metric, exclusive=exclusive, calls=calls, samples=samples)
        self._count(metric, regions, inclusive=inclusive)
        super().add_function_totals(thread, metric, regions, exclusive, calls, inclusive, samples)

    def add_arcs(
        self,
        thread: int,
        metric: int,
        callers: ArrayLike,
        callees: ArrayLike,
        calls: ArrayLike | None = None,
        exclusive: ArrayLike | None = None,
        inclusive: ArrayLike | None = None,
    ) -> None:
        self._count(metric, callees, arc_calls=calls, arc_exclusive=exclusive, arc_inclusive=inclusive)
        super().add_arcs(thread, metric, callers, callees, calls, exclusive, inclusive)

    def add_place_totals(
        self,
        thread: int,
        metric: int,
        regions: ArrayLike,
        locations: ArrayLike,
        values: ArrayLike,
        samples: ArrayLike | None = None,
    ) -> None:
        self._count(metric, place_values=values, place_samples=samples)
        super().add_place_totals(thread, metric, regions, locations, values, samples)
