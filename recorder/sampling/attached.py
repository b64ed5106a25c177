"""Opens a plan's events on what is already running. Nothing is stopped, signalled or loaded into it."""

import errno
import fcntl
import os
import time
from pathlib import Path

from timeloom.formats.base.errors import RecordError
from timeloom.formats.perf.abi import Attributes
from timeloom.recorder.machine import kernel_now
from timeloom.recorder.sampling.plan import ENABLE, Plan, SamplingUnavailable
from timeloom.recorder.sampling.sampler import DUMMY, SET_OUTPUT, Opened, Sampler, allow_files, event_id
from timeloom.recorder.sampling.snapshot import snapshot
from timeloom.recorder.sampling.targets import Target, refusal

_ATTEMPTS = 5


def attached_attributes(plan: Plan, target: Target, cpu: int, stack_size: int) -> dict[int, Attributes]:
    """By event. Under -1 is one that takes no samples, and reports switches, tasks and mappings at once.

    The others start later, so that no sample waits in a ring while the snapshot is taken.
    """
    kept = {"enable_on_exec": 0, "inherit": target.per_thread}
    found = {-1: plan.attributes(0, DUMMY, stack_size).changed(disabled=0, **kept)}
    for index, event in enumerate(plan.events):
        if base := event.on(cpu):
            # Counters have no common way to leave out an idle CPU, on which they hardly count.
            base = base.changed(exclude_idle=1) if event.is_software and not target.per_thread else base
            found[index] = plan.attributes(index, base, stack_size, tracks=False).changed(**kept)
        elif plan.grouped and not index:
            break
    return found


class AttachedSampler(Sampler):
    """Samples a target from `began`, on CLOCK_MONOTONIC, until it is stopped."""

    def __init__(self, plan: Plan, target: Target, output: Path, arena: int = -1, commands: int = -1) -> None:
        self._target = target
        self.began = 0
        super().__init__(plan, 0, output, arena, commands)

    def _refusal(self, error: OSError) -> SamplingUnavailable:
        return refusal(self._target, error)

    def _try(self, cpus: list[int], ring_size: int, stack_size: int) -> bool:
        plan, target = self._plan, self._target
        # The rings hang on events of our own, because any thread of the target may end.
        owner = DUMMY.changed(disabled=1, use_clockid=1, clockid=time.CLOCK_MONOTONIC)
        owner = owner.changed(watermark=1, wakeup_watermark=ring_size // 4)
        rings = {cpu: self._open(owner, 0, cpu) for cpu in cpus}
        if not (drain := self._map(list(rings.values()), ring_size)):
            return False

        before = kernel_now()
        wanted = {cpu: attached_attributes(plan, target, cpu, stack_size) for cpu in cpus}
        opened: dict[int, Opened] = {index: {} for index in range(-1, len(plan.events))}
        for handle, flags in target.handles():
            allow_files(len(self._fds) + len(cpus) * len(opened))
            for cpu in cpus:
                for index, fd in self._open_on(handle, flags, cpu, wanted[cpu], rings[cpu]).items():
                    opened[index][handle, cpu] = fd
        if not opened[0]:
            raise RecordError(f"{target.name} ended before it could be sampled. Name one that still runs.")

        events = [opened[index] for index in range(len(plan.events))]
        self._leaders = list(opened[0].values())
        self._write_header(events, stack_size)
        slots = {cpu: place * len(opened) + 1 for place, cpu in enumerate(cpus)}
        sources = [
            (event_id(fd), slots[cpu] + index)
            for index, fds in opened.items()
            for (_, cpu), fd in fds.items()
            if target.per_thread
        ]
        watches = self._watches(events, cpus)
        if not target.per_thread:  # Each CPU's event is then enabled by itself.
            watches = [(fd, index, True) for fd, index, _ in watches]
        drain.start(*self._space(), watches, sources, snapshot(target.processes(), before))
        self.began = time.monotonic_ns()
        # The second time reaches a thread that was copying a stopped event during the first.
        for fds in 2 * [fds for index, fds in enumerate(events) if plan.triggers(index)]:
            for fd in fds.values():
                fcntl.ioctl(fd, ENABLE)
        return True

    def _open_on(
        self, handle: int, flags: int, cpu: int, wanted: dict[int, Attributes], ring: int
    ) -> dict[int, int]:
        """Descriptors by event. Empty for a thread that has ended."""
        attempts, kept = _ATTEMPTS, len(self._fds)
        while True:
            fds: dict[int, int] = {}
            try:
                for index, attributes in wanted.items():
                    leader = -1 if index < 0 or self._plan.triggers(index) else fds[0]
                    fds[index] = self._open(attributes, handle, cpu, leader, flags)
                    if leader < 0:
                        fcntl.ioctl(fds[index], SET_OUTPUT, ring)
                return fds
            except OSError as error:
                while len(self._fds) > kept:
                    os.close(self._fds.pop())
                if error.errno == errno.ESRCH:
                    return {}
                # A group fails while the kernel has lent its leader to a new thread, and a thread that is
                # ending can refuse in other ways.
                if not (attempts := attempts - 1):
                    raise
