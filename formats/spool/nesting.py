"""Makes one series of calls for each thread from two: the probe's, and those of uprobes."""

from dataclasses import dataclass, field

import numpy as np

from timeloom.formats.base.arrays import Ints
from timeloom.formats.build.builder import Builder
from timeloom.formats.model import NONE
from timeloom.formats.spool.uprobe_kernels import nest

_PROBE, _UPROBES = range(2)


@dataclass(slots=True)
class _Thread:
    opened: Ints = field(default_factory=lambda: np.empty((2, 0), np.int64))
    latest: list[int] = field(default_factory=lambda: [0, 0])  # The time of each source's last event.


class Nesting:
    """Holds events until both sources have passed their time."""

    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._threads: dict[int, _Thread] = {}
        self._waiting: dict[int, list[Ints]] = {}

    def _add(self, source: int, thread: int, times: Ints, codes: Ints, strings: Ints | None) -> None:
        if times.size:
            latest = self._threads.setdefault(thread, _Thread()).latest
            times = np.maximum.accumulate(times.clip(latest[source]))  # Sorting must keep a source's order.
            latest[source] = int(times[-1])
            strings = np.full(times.size, NONE) if strings is None else strings
            events = np.array([times, codes, np.full(times.size, source), strings])
            self._waiting.setdefault(thread, []).append(events)

    def add_logged(self, thread: int, times: Ints, codes: Ints, arguments: Ints | None = None) -> None:
        self._add(_PROBE, thread, times, codes, arguments)

    def add_probed(self, thread: int, times: Ints, codes: Ints) -> None:
        self._add(_UPROBES, thread, times, codes, None)

    def settle(self, time: int) -> None:
        """Pass on all that came before this time."""
        for index, pieces in list(self._waiting.items()):
            if all(piece[0, 0] >= time for piece in pieces):
                continue
            cuts = [(piece, int(np.searchsorted(piece[0], time))) for piece in pieces]
            events = np.hstack([piece[:, :cut] for piece, cut in cuts])
            self._waiting[index] = [piece[:, cut:] for piece, cut in cuts if cut < piece.shape[1]]
            if not self._waiting[index]:
                del self._waiting[index]
            thread = self._threads[index]
            opened = np.hstack([thread.opened, np.empty_like(events[:2])])
            events = events.take(np.argsort(events[0], kind="stable"), axis=1)
            times, codes, causes, depth = nest(events, opened, thread.opened.shape[1])
            thread.opened = opened[:, :depth].copy()
            self._builder.add_events(index, times, codes, arguments=np.append(events[3], NONE)[causes])
