"""What the packets of one sequence share: interned data, defaults and clocks."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from timeloom.formats.base.arrays import Ints
from timeloom.formats.foreign.perfetto.clocks import SequenceClock, sequence_clocks
from timeloom.formats.foreign.perfetto.messages import CLEARED, classes, text_of

_NO_DEFAULTS = classes().Defaults()


class Interned:
    """Between two clearings. An id keeps its first meaning, so it can be looked up after later packets."""

    def __init__(self) -> None:
        self._tables: dict[str, dict[int, Any]] = defaultdict(dict)
        self.regions: dict[int, int] = {}  # These three are what was made of ids.
        self.frames: dict[int, tuple[list[int], int]] = {}
        self.stacks: dict[int, tuple[int, bool]] = {}
        self.totals: dict[int, float] = defaultdict(float)  # Of incremental counters.

    def add(self, data: Any) -> None:
        for kind, entries in data.ListFields():
            for entry in entries:
                self._tables[kind.name].setdefault(entry.iid, entry)

    def get(self, kind: str, iid: int) -> Any:
        return self._tables[kind].get(iid)

    def text(self, kind: str, iid: int) -> str:
        entry = self.get(kind, iid)
        return "" if entry is None else text_of(entry.text)


@dataclass
class Writer:
    """The thread that writes a sequence, and the latest of the times that it gives in µs."""

    pid: int
    tid: int
    latest: int

    def after(self, deltas: Ints) -> Ints:
        """The next times, in ns."""
        times: Ints = np.cumsum(deltas) + self.latest
        self.latest = int(times[-1])
        return 1000 * times


@dataclass(frozen=True, eq=False)
class Context:
    """The state of a sequence for a stretch of its packets."""

    valid: bool
    interned: Interned = field(default_factory=Interned)
    defaults: Any = field(default_factory=lambda: _NO_DEFAULTS)
    clocks: dict[int, SequenceClock] = field(default_factory=dict)
    writer: Writer | None = None


class Sequences:
    def __init__(self, sharing: bool) -> None:
        """With `sharing`, those that have no state have one context, as some programs begin one a packet."""
        self._sharing = sharing
        self._blank = {valid: Context(valid) for valid in (False, True)}
        self._contexts: dict[int, Context] = {}
        self.drops = 0

    def __getitem__(self, sequence: int) -> Context:
        return self._contexts.get(sequence, self._blank[False])

    def follow(self, packet: Any) -> Context:
        """The context of this packet, and of those after it."""
        context, changes = self[packet.sequence], {}
        self.drops += bool(packet.previous_dropped and packet.sequence in self._contexts)
        if packet.state_cleared or packet.sequence_flags & CLEARED:
            context = (
                Context(True, clocks=context.clocks)
                if context.clocks or not self._sharing
                else self._blank[True]
            )
        elif packet.previous_dropped and context.valid:
            context = replace(context, valid=False)
        if packet.HasField("defaults"):
            changes["defaults"] = packet.defaults
        if clocks := sequence_clocks(packet.clock_snapshot):
            changes["clocks"] = context.clocks | clocks
        for thread in (packet.thread_descriptor, packet.track_descriptor.thread):
            if thread.HasField("tid"):
                changes["writer"] = Writer(thread.pid, thread.tid, thread.reference_timestamp_us)
        interns = packet.HasField("interned_data")
        if context.interned in (self._blank[False].interned, self._blank[True].interned) and (
            changes or interns
        ):
            changes["interned"] = Interned()
        self._contexts[packet.sequence] = context = replace(context, **changes) if changes else context
        if interns:
            context.interned.add(packet.interned_data)
        return context
