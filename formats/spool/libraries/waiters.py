"""The threads that wait at one address, and which signal ends whose wait."""

from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from timeloom.formats.spool.libraries.holders import Holds

ALL_BITS = 0xFFFFFFFF


class Signal(NamedTuple):
    time: int
    thread: int
    bits: int = ALL_BITS  # It can end only a wait that has one of these.


@dataclass(slots=True)
class Wait:
    thread: int
    since: int  # The start of what is not yet a link.
    address: int
    sort: int
    region: int
    holder: int  # The tid of the first, or 0. For a barrier, its size.
    bits: int = ALL_BITS
    broadcast: Signal | None = None  # The first that reached it.
    moved_by: Signal | None = None  # The last requeue.

    def hears(self, signal: Signal) -> bool:
        return signal.time >= self.since and bool(signal.bits & self.bits)


@dataclass(slots=True)
class Awaited:
    """A lock, condition, semaphore, barrier or futex, while some thread waits for it."""

    tag: int
    since: int
    waits: dict[int, Wait] = field(default_factory=dict)
    holds: Holds = field(default_factory=Holds)
    signals: list[Signal] = field(default_factory=list)  # Those that have woken nobody yet.
    wakes: dict[int, Signal] = field(default_factory=dict)  # Of a futex: each thread's last.

    def signal(self, signal: Signal, most: int) -> None:
        if most > 1 and most >= len(self.waits):
            for wait in self.waits.values():
                wait.broadcast = wait.broadcast or (signal if wait.hears(signal) else None)
        else:
            self.signals += [signal] * min(most, len(self.waits) - len(self.signals))

    def take_back(self, thread: int) -> None:
        if wake := self.wakes.pop(thread, None):
            self.signals = [signal for signal in self.signals if signal is not wake]
            for wait in self.waits.values():
                wait.broadcast = None if wait.broadcast is wake else wait.broadcast

    def signaller(self, wait: Wait) -> Signal | None:
        """The first broadcast, or the first signal that no waiter which returned earlier has taken."""
        signal = next(filter(wait.hears, self.signals), None)
        if not signal or (wait.broadcast and wait.broadcast < signal):
            return wait.broadcast
        self.signals.remove(signal)
        return signal

    def last_to_arrive(self, wait: Wait) -> Signal | None:
        """The first of a round to leave a barrier settles it for all. Some may be in another process."""
        if not wait.broadcast:
            others = (other for other in self.waits.values() if not other.broadcast)
            members = [wait, *islice(others, max(0, wait.holder - 1))]
            if len(members) == wait.holder:
                last = max(Signal(member.since, member.thread) for member in members)
                for member in members:
                    member.broadcast = last
        return wait.broadcast
