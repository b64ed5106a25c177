"""Scales events that had to take turns on the hardware's counters."""

import struct
from collections.abc import Iterator, Sequence

from timeloom.formats.model import Notice

TOLERANCE = 0.01  # The times are read one CPU after another, so they never add up exactly.


class Shares:
    """For how much of the program's running time each event counted."""

    def __init__(self) -> None:
        self.latest: dict[int, float] = {}  # Factors by event, for those that need one.
        self._totals: dict[int, tuple[int, int]] = {}
        self._scaled_until: dict[int, tuple[int, int]] = {}
        self._shared: set[int] = set()

    def next_round(self, times: bytes) -> dict[int, float]:
        """The factors for the round that ends, given each event's total enabled and running time."""
        self.latest = {}
        for event, (enabled, running) in enumerate(struct.iter_unpack("<QQ", times[: len(times) // 16 * 16])):
            self._totals[event] = enabled, running
            if enabled - running > TOLERANCE * enabled:
                self._shared.add(event)
            enabled_before, running_before = self._scaled_until.get(event, (0, 0))
            # A round in which the event never ran has no samples to scale, so it joins the next.
            if running > running_before:
                self._scaled_until[event] = enabled, running
                if event in self._shared:
                    self.latest[event] = max(1.0, (enabled - enabled_before) / (running - running_before))
        return self.latest

    def notices(self, names: Sequence[str]) -> Iterator[Notice]:
        for event, name in enumerate(names):
            if event not in self._shared:
                continue
            enabled, running = self._totals[event]
            if running:
                share = running / max(enabled, running)
                text = (
                    f"{name} had a counter for {share:.0%} of the time, so its figures are scaled estimates."
                )
            else:
                text = f"{name} never got a counter. Record fewer events, or stop other profilers."
            yield Notice(f"multiplexed:{name}", text, missing=not running)
