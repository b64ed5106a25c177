"""What threads needed of each other in OpenMP and through pipes. See native/probe/needs.h."""

import numpy as np

from timeloom.formats.base.arrays import Ints
from timeloom.formats.model import NONE, Need
from timeloom.formats.perf.records import groups
from timeloom.formats.spool.blocks import BadBlock
from timeloom.formats.spool.notes import Context
from timeloom.formats.store.schema import Dependencies


class Reader:
    """Each note is a whole dependency, so nothing is held and no earlier note is needed."""

    def __init__(self, context: Context) -> None:
        self._context = context

    def add(self, thread: int, kinds: Ints, times: Ints, values: Ints) -> None:
        context, (tids, given, idle) = self._context, values[:3]
        if kinds.max() >= len(Need) or not 0 < tids.min() <= tids.max() < 1 << 31:
            raise BadBlock
        starts = np.minimum(context.times(given), times)
        sources = np.empty_like(tids)
        for rows in groups(tids):
            sources[rows] = context.processes.known_to(
                thread, int(tids[rows[0]]), int(starts[rows[-1]]), True
            )
        needs = Dependencies.of(
            kind=kinds,
            source=sources,
            start=starts.clip(0),
            target=thread,
            end=times,
            waiting=np.where(idle == 0, times, context.times(idle).clip(0, times)),
        )
        context.builder.add_orderings(needs.where((sources != NONE) & (sources != thread)))

    def settle(self, time: int) -> None:
        pass

    def finish(self) -> None:
        pass
