"""Counts events over the whole run, beside the samples, as `perf stat` does."""

import errno
import fcntl
import os
import struct
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.model import Notice
from timeloom.formats.perf.abi import Attributes, Reading
from timeloom.formats.perf.multiplexing import TOLERANCE
from timeloom.formats.run import EventCount
from timeloom.recorder.sampling.events import Event, parse_event
from timeloom.recorder.sampling.plan import Plan, fit, fit_together, kernel_is_visible
from timeloom.recorder.sampling.rings import DUMMY

Opened = dict[tuple[int, int], int]  # One event's descriptors, by what it was opened on and by CPU.

_GET_ID = 0x80002407 | struct.calcsize("P") << 16
_IN_THE_KERNEL = "context-switches", "cpu-migrations"
# In the order in which they get the counters that sampling leaves free.
_BESIDE_CYCLES = ("instructions",), ("branches", "branch-misses"), ("cache-references", "cache-misses")


class Timer(NamedTuple):
    """Which of a descriptor's times add to that for which an event was due to count, and to that it did."""

    fd: int
    enabled_is_due: bool = False
    running_is_due: bool = False
    running_is_counted: bool = False


def event_id(fd: int) -> int:
    found: int = struct.unpack("Q", fcntl.ioctl(fd, _GET_ID, bytes(8)))[0]
    return found


def _coverage(timers: Iterable[Timer]) -> float:
    """The share of its time for which an event counted."""
    due = counted = 0
    for timer in timers:
        _, enabled, running = struct.unpack_from("3Q", os.read(timer.fd, 4096))
        due += enabled * timer.enabled_is_due + running * timer.running_is_due
        counted += running * timer.running_is_counted
    return counted / due if due - counted > TOLERANCE * due else 1.0


def _value(fd: int) -> int:
    """Of an event that is alone, or in a group, whose reading has a value and an id for each member."""
    words = memoryview(os.read(fd, 4096)).cast("Q").tolist()
    return dict(zip(words[4::2], words[3::2], strict=True))[event_id(fd)] if words[3:] else words[0]


def _count_name(event: Event) -> str:
    """It says so where the kernel is left out. A clock runs on there all the same."""
    base = event.variants[0].attributes
    if not base.exclude_kernel or base.is_clock or set(event.modifiers) & set("uh"):
        return event.name
    return event.name + ("u" if event.modifiers or event.name.endswith("/") else ":u")


def _fitted(names: Sequence[str], kernel_visible: bool) -> list[Event]:
    """All or none."""
    with suppress(TimeloomError):
        return [fit(parse_event(name), kernel_visible) for name in names]
    return []


def plan_counts(plan: Plan, chosen: bool) -> list[Event]:
    """The events to count besides those that are sampled. If the user has `chosen` those, no more of the
    hardware's counters are taken. Nor are any that would have to take turns with the samples'."""
    visible = kernel_is_visible()
    names = ["task-clock", *(_IN_THE_KERNEL if visible else ()), "page-faults"]
    sampled = {_count_name(event) for event in plan.events if not event.is_clock}
    software = [event for name in names for event in _fitted([name], visible)]
    hardware: list[Event] = []
    for group in () if chosen or plan.events[0].is_software else _BESIDE_CYCLES:
        if (more := _fitted(group, visible)) and fit_together([plan.events[0], *hardware, *more]):
            hardware += more
    return [event for event in software + hardware if _count_name(event) not in sampled]


class Counters:
    """A plan's events that take no samples. `opener` is perf_event_open, and owns what it opens."""

    def __init__(
        self,
        plan: Plan,
        cpus: list[int],
        per_thread: bool,
        opener: Callable[[Attributes, int, int, int, int], int],
    ) -> None:
        self._plan, self._cpus, self._per_thread, self._opener = plan, cpus, per_thread, opener
        # A whole CPU's clock runs while it is idle.
        self._counted: dict[int, Opened] = {
            index: {} for index, event in enumerate(plan.counted) if per_thread or not event.is_clock
        }
        # Where a sampled event is not on every CPU: events that run for as long as a thread is on theirs.
        self._presence: Opened = {}
        self._everywhere = all(event.on(cpu) for event in plan.events for cpu in cpus)

    @property
    def opened(self) -> list[Opened]:
        return [self._presence, *self._counted.values()]

    def open(self, handle: int, flags: int, sampled_cpus: list[int], at_exec: bool) -> None:
        def counter(base: Attributes, cpu: int) -> int:
            times = Reading.TIME_ENABLED | Reading.TIME_RUNNING
            fields = {"disabled": 1, "inherit": self._per_thread, "enable_on_exec": at_exec}
            return self._opener(base.changed(read_format=times, **fields), handle, cpu, -1, flags)

        whole = self._everywhere and sampled_cpus == self._cpus
        for cpu in () if whole or not self._per_thread else sampled_cpus:
            self._presence[handle, cpu] = counter(DUMMY, cpu)
        for index, fds in list(self._counted.items()):
            event = self._plan.counted[index]
            if self._per_thread and len(event.variants) == 1:
                bases = {-1: event.variants[0].attributes}
            else:
                bases = {cpu: base for cpu in self._cpus if (base := event.on(cpu))}
            try:
                fds.update(((handle, cpu), counter(base, cpu)) for cpu, base in bases.items())
            except OSError as error:
                if error.errno != errno.ESRCH:
                    del self._counted[index]

    def timers(self, fds: Opened, by_presence: bool = True) -> list[Timer]:
        """A thread's event is enabled while it runs anywhere, and running while it counts on its one CPU.

        Time on a CPU that lacks the event is not time lost to sharing.
        """
        presence = [fd for key, fd in self._presence.items() if key in fds and by_presence]
        first = min((cpu for _, cpu in fds), default=0)
        found = [
            Timer(fd, not presence and (cpu == first or not self._per_thread), running_is_counted=True)
            for (_, cpu), fd in fds.items()
        ]
        return found + [Timer(fd, running_is_due=True) for fd in presence]

    def notices(self) -> list[Notice]:
        """Of time on CPUs that have no ring."""
        if len({cpu for _, cpu in self._presence}) in (0, len(self._cpus)):
            return []
        missed = 1 - _coverage(self.timers(self._presence, by_presence=False))
        text = (
            f"Samples leave out {missed:.0%} of the running time, spent on CPUs that the program moved to."
            " No locked memory was left for those: raise `ulimit -l`."
        )
        return [Notice("cpus-unsampled", text, missing=True)] * bool(missed)

    def read(self, sampled: Sequence[Opened]) -> dict[str, EventCount]:
        """The software's first. `sampled` has the descriptors of the plan's other events."""
        plan, counts, strayed = self._plan, {}, self.notices()
        events = [(plan.counted[index], fds, False) for index, fds in self._counted.items()]
        software = sum(event.is_software for event, *_ in events)
        events[software:software] = [
            (event, fds, True)
            for event, fds in zip(plan.events, sampled, strict=True)
            if not (event.is_clock or strayed)
        ]
        for event, fds, is_sampled in events:
            shares = not event.is_software or (is_sampled and plan.grouped)
            share = _coverage(self.timers(fds, is_sampled)) if shares else 1.0
            value = sum(map(_value, fds.values()))
            counts[_count_name(event)] = EventCount(round(value / share) if share else 0, share)
        return counts
