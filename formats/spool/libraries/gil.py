"""Who let go of the GIL for each thread that waited, from the notes of recorder/native/python/gil.c."""

import numpy as np

from timeloom.formats.base.arrays import FOREVER, Ints
from timeloom.formats.model import NONE, Need
from timeloom.formats.spool.blocks import BadBlock
from timeloom.formats.spool.notes import Context
from timeloom.formats.store.schema import Dependencies


class Reader:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._waiting: list[Dependencies] = []  # Their sources are tids, as those threads may be read later.

    def add(self, thread: int, kinds: Ints, times: Ints, values: Ints) -> None:
        if kinds.any():
            raise BadBlock
        start = self._context.times(values[1]).clip(0, times)
        since = self._context.times(values[2]).clip(0, start)
        self._waiting.append(
            Dependencies.of(
                kind=Need.SIGNAL, source=values[0], start=start, target=thread, end=times, waiting=since
            )
        )

    def settle(self, time: int) -> None:
        if not self._waiting:
            return
        rows = Dependencies.joined(self._waiting)
        later, rows = rows.where(rows.end >= time), rows.where(rows.end < time)
        self._waiting = [later] if len(later) else []
        pairs = np.array([rows.target, rows.source])
        pairs, firsts, places = np.unique(pairs, axis=1, return_index=True, return_inverse=True)
        known_to = self._context.processes.known_to
        sources = [
            known_to(thread, tid, start, False)
            for thread, tid, start in zip(*pairs.tolist(), rows.start[firsts].tolist(), strict=True)
        ]
        rows = rows.changed(source=np.array(sources, np.int64)[places.ravel()])
        self._context.builder.add_orderings(rows.where((rows.source != NONE) & (rows.source != rows.target)))

    def finish(self) -> None:
        self.settle(FOREVER)
