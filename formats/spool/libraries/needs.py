"""What threads needed of each other in OpenMP and through pipes. See native/probe/needs.h."""

import numpy as np

from timeloom.formats.base.arrays import Ints
from timeloom.formats.model import NONE, Need
from timeloom.formats.perf.processes import latest
from timeloom.formats.perf.records import groups
from timeloom.formats.spool.blocks import BadBlock
from timeloom.formats.spool.notes import Context
from timeloom.formats.store.schema import Dependencies


class Reader:
    """Each note is a whole dependency, so nothing is held and no earlier note is needed."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._namesakes: dict[tuple[int | None, int | None], list[int]] = {}  # Threads, by pid and tid.
        self._listed = 0

    def _thread_of(self, task: int, time: int) -> int:
        """Bytes can lie in a pipe until long after their writer's id has been forgotten."""
        threads = self._context.builder.threads
        for index in range(self._listed, len(threads)):
            self._namesakes.setdefault((threads[index].pid, threads[index].tid), []).append(index)
        self._listed = len(threads)
        pid, tid = divmod(task, 1 << 32)
        living = latest(self._context.processes.by_pid.get(pid, []), time)
        if not (living and tid in living.threads and (living.start or 0) <= time):
            for index in reversed(self._namesakes.get((pid, tid), ())):
                if threads[index].start <= time:
                    return index
        return self._context.processes.thread(pid, tid, time)

    def add(self, thread: int, kinds: Ints, times: Ints, values: Ints) -> None:
        context, (tids, given, idle, pids, ends) = self._context, values[:5]
        ids = values[[0, 3]]
        if kinds.max() >= len(Need) or not 0 <= ids.min() <= ids.max() < 1 << 31 or not tids.all():
            raise BadBlock
        if (early := kinds == Need.DATA).any():
            times = np.where(early, context.times(ends).clip(0), times)
        starts, tasks = np.minimum(context.times(given), times), pids << 32 | tids
        sources = np.empty_like(tids)
        for rows in groups(tasks):
            task, time = int(tasks[rows[0]]), int(starts[rows[-1]])
            sources[rows] = (
                self._thread_of(task, time)
                if task >> 32
                else context.processes.known_to(thread, task, time, True)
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
