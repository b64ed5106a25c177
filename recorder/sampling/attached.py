"""Opens a plan's events on what is already running. Nothing is stopped, signalled or loaded into it."""

import errno
import fcntl
import os
import time
from contextlib import suppress
from pathlib import Path

from timeloom.formats.base.errors import RecordError
from timeloom.formats.perf.abi import Attributes
from timeloom.formats.run import EventCount
from timeloom.recorder.machine import kernel_now
from timeloom.recorder.sampling.counts import Opened, event_id
from timeloom.recorder.sampling.plan import ENABLE, Plan, SamplingUnavailable
from timeloom.recorder.sampling.rings import DUMMY, home_of
from timeloom.recorder.sampling.sampler import SET_OUTPUT, Buffer, Sampler, allow_files
from timeloom.recorder.sampling.snapshot import snapshot, threads_of
from timeloom.recorder.sampling.targets import AllCpus, Target, refusal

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
    return found


class AttachedSampler(Sampler):
    """Samples a target from `began`, on CLOCK_MONOTONIC, until it is stopped."""

    def __init__(self, plan: Plan, target: Target, output: Path, arena: int = -1, commands: int = -1) -> None:
        self._target, self._per_thread = target, target.per_thread
        self._counts_us = isinstance(target, AllCpus)
        self._first_threads: set[int] = set()
        self.began = 0
        super().__init__(plan, 0, output, arena, commands)

    def _refusal(self, error: OSError) -> SamplingUnavailable:
        return refusal(self._target, error)

    def _home(self) -> set[int]:
        if not self._per_thread:
            return set(self._cpus)
        self._first_threads = {tid for pid in self._target.processes() for tid in threads_of(pid)}
        return home_of(self._first_threads, self._plan.sharers)

    def _read_counts(self) -> dict[str, EventCount]:
        """A thread that started during the attaching may have two of each event: its own and its parent's."""
        doubtful = self._per_thread and {tid for tid, _ in self._opened[0]} - self._first_threads
        return {} if doubtful else super()._read_counts()

    def _try(self, buffers: dict[int, Buffer]) -> bool:
        plan, target, cpus = self._plan, self._target, list(buffers)
        # The rings hang on events of our own, because any thread of the target may end.
        owner = DUMMY.changed(disabled=1, use_clockid=1, clockid=time.CLOCK_MONOTONIC, watermark=1)
        rings = {
            cpu: self._open(owner.changed(wakeup_watermark=buffer.ring // 4), 0, cpu)
            for cpu, buffer in buffers.items()
        }
        if not (drain := self._map(rings, buffers)):
            return False

        before = kernel_now()
        wanted = {cpu: attached_attributes(plan, target, cpu, buffers[cpu].stack) for cpu in cpus}
        opened: dict[int, Opened] = {index: {} for index in range(-1, len(plan.events))}
        for handle, flags in target.handles():
            allow_files(len(self._fds) + len(self._cpus) * (len(opened) + len(plan.counted) + 1))
            for cpu in cpus:
                for index, fd in self._open_on(handle, flags, cpu, wanted[cpu], rings[cpu]).items():
                    opened[index][handle, cpu] = fd
            with suppress(ProcessLookupError):
                self._counters.open(handle, flags, cpus, at_exec=False)
        if not opened[0]:
            raise RecordError(f"{target.name} ended before it could be sampled. Name one that still runs.")

        self._opened = events = [opened[index] for index in range(len(plan.events))]
        self._write_header(buffers)
        slots = {cpu: place * len(opened) + 1 for place, cpu in enumerate(cpus)}
        sources = [
            (event_id(fd), slots[cpu] + index)
            for index, fds in opened.items()
            for (_, cpu), fd in fds.items()
            if target.per_thread
        ]
        self._begin(drain, sources, snapshot(target.processes(), before))
        self.began = time.monotonic_ns()
        leaders = [fds for index, fds in enumerate(events) if plan.triggers(index)]
        # The second time reaches a thread that was copying a stopped event during the first.
        for fds in 2 * [*leaders, *self._counters.opened]:
            for fd in fds.values():
                fcntl.ioctl(fd, ENABLE)
        return True

    def _open_on(
        self, handle: int, flags: int, cpu: int, wanted: dict[int, Attributes], ring: int
    ) -> dict[int, int]:
        """Descriptors by event. Empty for a thread that has ended, and for a CPU that is offline."""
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
                if error.errno in (errno.ESRCH, errno.ENODEV):
                    return {}
                # A group fails while the kernel has lent its leader to a new thread, and a thread that is
                # ending can refuse in other ways.
                if not (attempts := attempts - 1):
                    raise
