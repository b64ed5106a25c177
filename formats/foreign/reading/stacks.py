"""Stacks and their figures, handed to the builder in batches."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate, chain

from timeloom.formats.build.builder import Builder
from timeloom.formats.model import NONE

_BATCH = 200_000  # Frames.


def flattened(stacks: Sequence[Sequence[int]]) -> tuple[list[int], list[int]]:
    """Regions and offsets, as the builder takes them."""
    return list(chain.from_iterable(stacks)), list(accumulate(map(len, stacks), initial=0))


class StackTotals:
    """For a profile with no timeline. `flush` it after the last."""

    def __init__(self, builder: Builder) -> None:
        self._builder, self._held = builder, 0
        self._rows = defaultdict[tuple[int, int], list[tuple[Sequence[int], int, int, int]]](list)

    def add(
        self, thread: int, metric: int, stack: Sequence[int], samples: int, value: int, place: int = NONE
    ) -> None:
        """`stack` is root first, and is kept."""
        self._rows[thread, metric].append((stack, samples, value, place))
        self._held += len(stack)
        if self._held > _BATCH:
            self.flush()

    def _write(
        self, thread: int, metric: int, stacks: Sequence[Sequence[int]], *columns: Sequence[int]
    ) -> None:
        self._builder.add_stack_totals(thread, metric, flattened(stacks), *columns)

    def flush(self) -> None:
        for track, rows in self._rows.items():
            self._write(*track, *zip(*rows, strict=True))
        self._rows.clear()
        self._held = 0
