"""Enters and leaves that a tool drew from samples. They show which stack was seen when, and no calls."""

from timeloom.formats.base.arrays import Ints
from timeloom.formats.build.builder import Builder
from timeloom.formats.model import KIND_BITS, LEAVE, NONE, Notice

DRAWN_FROM_SAMPLES = Notice(
    "calls_unknown",
    "The tool that wrote this file draws its slices from samples, or may do so. Calls are unknown.",
)

_MOST_FRAMES = 200_000  # That wait for the builder.
_FEWEST_PIECES = 1000


class Stretches:
    """Each stretch of a thread with one stack becomes a weight, at the stretch's last instant.

    A window counts a weight wholly or not at all. So given the `span` of a timeline, stretches are cut at
    round times, which are at most a thousandth of it apart.
    """

    def __init__(self, builder: Builder, thread: int, metric: int, span: int | None) -> None:
        self._builder, self._thread, self._metric = builder, thread, metric
        self._grain = None if span is None else 10 ** (len(str(span // _FEWEST_PIECES)) - 1)
        self._stack: list[int] = []
        self._now = 0
        self._frames: list[int] = []
        self._offsets = [0]
        self._pieces: list[tuple[int, int, int]] = []  # The stack's place in `_offsets`, start and end.

    def add(self, times: Ints, codes: Ints) -> None:
        """Events in time order, as for `Builder.add_events`."""
        for time, code in zip(times.tolist(), codes.tolist(), strict=True):
            if self._stack and time > self._now:
                self._hold(self._now, time)
            self._now = time
            if code & LEAVE:
                self._stack.pop()
            else:
                self._stack.append(code >> KIND_BITS)
        self._flush()
        for time in (*times[:1], *times[-1:]) if self._grain else ():
            self._builder.saw(self._thread, time)

    def _hold(self, start: int, end: int) -> None:
        grain, stack = self._grain, len(self._offsets) - 1
        cuts = range(start - start % grain + grain, end, grain) if grain else ()
        self._pieces += [(stack, *piece) for piece in zip((start, *cuts), (*cuts, end), strict=True)]
        self._frames += self._stack
        self._offsets.append(len(self._frames))
        if len(self._frames) > _MOST_FRAMES:
            self._flush()

    def _flush(self) -> None:
        if not self._pieces:
            return
        builder, stacks, count = self._builder, (self._frames, self._offsets), len(self._pieces)
        weights = [end - start for _, start, end in self._pieces]
        if self._grain:
            indices = builder.stacks(*stacks)[[stack for stack, _, _ in self._pieces]]
            times = [end - 1 for _, _, end in self._pieces]
            builder.add_samples(self._thread, self._metric, times, weights, indices, [NONE] * count)
        else:
            builder.add_stack_totals(self._thread, self._metric, stacks, [1] * count, weights)
        self._frames, self._offsets, self._pieces = [], [0], []
