"""Turning one location's records into rows. This runs in the worker, with the library calling each method.

Rows hold times in ns and the archive's own references.
"""

import math
import struct
from array import array
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import partialmethod
from typing import Any

from timeloom.formats.foreign.otf2.definitions import SINCE_LAST, UNTIL_NEXT, Definitions, Quantity
from timeloom.formats.foreign.otf2.library import DOUBLE, INT64
from timeloom.formats.model import KIND_BITS, LEAVE, NONE, UNFINISHED, Notice

OVERLAPPING = Notice(
    "overlapping_calls", "Calls that were still open when their caller left were ended there: {count}."
)
STRAY = Notice("stray_leaves", "Leaves of regions that were not open were left out: {count}.", missing=True)
SPREAD = Notice(
    "spread_events", "Events at one time were moved 1 ns apart, to keep their counters apart: {count}."
)
BACKWARDS = Notice("reordered_records", "Records whose clock ran backwards were moved later: {count}.")
COARSE = Notice(
    "coarse_counters",
    "Counter readings that span several calls were charged to the last: {count}.",
    missing=True,
)
BAD_READINGS = Notice(
    "bad_counter_steps",
    "Counter readings that are undefined, out of range or below the one before were left out: {count}.",
    missing=True,
)
PAUSED = Notice("measurement_off", "Times that the measurement was switched off: {count}.", missing=True)
UNSUPPORTED = Notice(
    "other_records",
    "Records of one-sided transfers, I/O, locks, tasks, parameters and unknown kinds were left out, "
    "though the calls around them are kept: {count}.",
    missing=True,
)

# By record: the method that takes it, and its leading fields.
HANDLERS = {
    "Enter": ("enter", "I"),
    "Leave": ("leave", "I"),
    "CallingContextEnter": ("enter_context", "I"),
    "CallingContextLeave": ("leave_context", "I"),
    "CallingContextSample": ("sample", "III"),
    "Metric": ("metric", "IbBL"),
    "MpiSend": ("send", "IIiq"),
    "MpiIsend": ("send", "IIiqQ"),
    "MpiIsendComplete": ("sent", "Q"),
    "MpiRequestCancelled": ("cancel", "Q"),
    "MpiIrecvRequest": ("post", "Q"),
    "MpiRecv": ("receive", "IIiq"),
    "MpiIrecv": ("receive", "IIiqQ"),
    "MpiProbe": ("probe", "IIiq"),
    "MpiMrecv": ("receive_probed", "qq"),
    "MpiImrecvRequest": ("post_probed", "qQ"),
    "MpiImrecv": ("complete_probed", "Qq"),
    "MpiCollectiveBegin": ("post", ""),
    "MpiCollectiveEnd": ("collective", "bIIQQ"),
    "NonBlockingCollectiveRequest": ("post", "Q"),
    "NonBlockingCollectiveComplete": ("collective", "bIIQQQ"),
    "MeasurementOnOff": ("switch", "b"),
    "ProgramBegin": ("program", "IIA"),
}
# These only show that the thread was alive.
_SIGNS_OF_LIFE = (
    *("ProgramEnd", "BufferFlush", "MpiRequestTest", "CommCreate", "CommDestroy", "OmpFork", "OmpJoin"),
    *(f"Thread{step}" for step in ("Fork", "Join", "TeamBegin", "TeamEnd", "Create", "Begin", "Wait", "End")),
)
HANDLERS |= dict.fromkeys(_SIGNS_OF_LIFE, ("alive", ""))

_LATEST = 2**61
_OFF = 2


@dataclass
class Batch:
    """Each table's rows, end to end. A `turn` numbers a location's MPI operations as they were started.

    events: time, code. samples: time, context. growth: time, value. readings: time, a float's bits.
    sends: turn, time, peer, communicator, tag, bytes, region. cancelled: turn.
    receives: turn, posted, peer, communicator, tag, bytes, region, waiting, end.
    collectives: turn, arrival, operation, communicator, root, waiting, end, region.
    """

    tables: dict[tuple[str, Any], bytes]  # By name, and the generator or Quantity if there is one.
    span: tuple[int, int]
    settled: int
    notices: Counter[Notice]
    command: list[str]


class Decoder:
    """A method takes the location, the ticks, three values of no use here, and then the record's fields."""

    def __init__(self, definitions: Definitions, origin: int) -> None:
        self._definitions = definitions
        self._origin = origin
        self._rate: int = definitions.clocks[0][0]
        self._quantities: dict[int, list[Quantity]] = {}
        self.restart()

    def restart(self) -> None:
        self._events: list[int] = []
        self._tables: dict[tuple[str, Any], list[int]] = defaultdict(list)
        self._notices: Counter[Notice] = Counter()
        self._command: list[str] = []
        self._open: list[tuple[int, int]] = []  # Region and start.
        self._cut: Counter[int] = Counter()  # Calls that were ended early, whose leaves are still to come.
        self._first = self._ticks = NONE
        self._now = self._floor = self._steps = self._turn = 0
        # The time, ticks and depth after the last enter or leave, and after the one before.
        self._last = self._earlier = (0, NONE, 0)
        self._readings: dict[int, tuple[list[float], int, int]] = {}  # Values, ticks and steps.
        self._posted: dict[int | None, tuple[int, int]] = {}  # Turn and time, by request.
        self._sending: dict[int, int] = {}
        self._probed: dict[tuple[str, int], tuple[int, ...]] = {}

    def take(self) -> Batch:
        self._tables["events", None] = self._events
        tables = {key: array("q", rows).tobytes() for key, rows in self._tables.items() if rows}
        settled = self._earlier[0] if self._steps else self._now
        batch = Batch(tables, (self._first, self._now), settled, self._notices, self._command)
        self._events, self._tables, self._notices = [], defaultdict(list), Counter()
        return batch

    def _at(self, ticks: int) -> int:
        """The time, which never runs backwards."""
        time = (ticks - self._origin) * 1_000_000_000 // self._rate
        if time > self._now:
            if time > _LATEST:
                raise OverflowError
            self._now = time
        elif ticks < self._ticks:
            self._notices[BACKWARDS] += 1
            return self._now
        if self._first == NONE:
            self._first = self._now
        self._ticks = ticks
        return self._now

    def _step(self, ticks: int) -> int:
        """The time of an enter or leave. It must follow any growth that was charged to the calls before."""
        if self._at(ticks) < self._floor:
            self._now = self._floor
            self._notices[SPREAD] += 1
        self._steps += 1
        self._earlier = self._last
        return self._now

    def enter(self, _l: int, ticks: int, _n: int, _u: int, _a: int, region: int) -> int:
        time = self._step(ticks)
        self._open.append((region, time))
        self._events += time, region << KIND_BITS
        self._last = time, ticks, len(self._open)
        return 0

    def leave(self, _l: int, ticks: int, _n: int, _u: int, _a: int, region: int) -> int:
        time, opened = self._step(ticks), self._open
        if (opened and opened[-1][0] == region) or self._unwind(time, region):
            opened.pop()
            self._events += time, LEAVE
        self._last = time, ticks, len(opened)
        return 0

    def _unwind(self, time: int, region: int) -> bool:
        """End the calls inside the region. Returns whether it is open."""
        if self._cut[region]:
            self._cut[region] -= 1
            return False
        if all(region != known for known, _ in reversed(self._open)):
            self._notices[STRAY] += 1
            return False
        while self._open[-1][0] != region:
            self._cut[self._open.pop()[0]] += 1
            self._events += time, UNFINISHED
            self._notices[OVERLAPPING] += 1
        return True

    def enter_context(self, _l: int, ticks: int, _n: int, _u: int, _a: int, context: int) -> int:
        return self.enter(0, ticks, 0, 0, 0, self._definitions.contexts[context][0])

    def leave_context(self, _l: int, ticks: int, _n: int, _u: int, _a: int, context: int) -> int:
        return self.leave(0, ticks, 0, 0, 0, self._definitions.contexts[context][0])

    def sample(self, _l: int, ticks: int, *fields: int) -> int:
        context, _, generator = fields[3:]
        self._tables["samples", generator] += self._at(ticks), context
        return 0

    def metric(self, location: int, ticks: int, *fields: Any) -> int:
        metric, count, types, cells = fields[3:]
        time = self._at(ticks)
        if metric not in self._quantities:
            self._quantities[metric] = self._definitions.quantities(metric)
        quantities = self._quantities[metric]
        if len(quantities) != count:
            self._notices[BAD_READINGS] += count
            return 0
        values = [_value(types[place], cells[place]) for place in range(count)]
        before = self._readings.get(metric)
        self._readings[metric] = values, ticks, self._steps
        for place, quantity in enumerate(quantities):
            if not quantity.metric or self._definitions.is_metric(location):
                bits = struct.unpack("q", struct.pack("d", values[place] * quantity.factor))
                self._tables["readings", quantity] += time, *bits
            elif before:
                self._charge(quantity, before[0][place], values[place], ticks, *before[1:])
        return 0

    def _charge(self, quantity: Quantity, old: float, new: float, ticks: int, since: int, steps: int) -> None:
        """Give a counter's growth to the calls that were open while it grew."""
        if quantity.mode in (SINCE_LAST, UNTIL_NEXT):
            old, new = 0, new if quantity.mode == SINCE_LAST else old
        old, new = old * quantity.factor, new * quantity.factor
        if not (math.isfinite(new - old) and 0 <= new - old < 2**56):
            self._notices[BAD_READINGS] += 1
            return
        # Most tools write a reading just before its enter or leave, but some write it just after.
        follows = self._last[1] == ticks != since and self._steps > steps
        time, _, depth = self._earlier if follows else self._last
        if depth and (growth := round(new) - round(old)):
            self._tables["growth", quantity] += time, growth
            self._floor = time + 1
            self._notices[COARSE] += self._steps - steps > 1

    def _call(self) -> tuple[int, int]:
        """The MPI call that is open and its start, or NONE twice."""
        return self._open[-1] if self._open and self._open[-1][0] in self._definitions.waits else (NONE, NONE)

    def _start(self, ticks: int) -> tuple[int, int]:
        self._turn += 1
        return self._turn, self._at(ticks)

    def send(self, _l: int, ticks: int, *fields: int) -> int:
        self._tables["sends", None] += *self._start(ticks), *fields[3:7], self._call()[0]
        for request in fields[7:]:
            self._sending[request] = self._turn
        return 0

    def sent(self, _l: int, ticks: int, *fields: int) -> int:
        self._sending.pop(fields[3], None)
        return self.alive(0, ticks)

    def cancel(self, _l: int, ticks: int, *fields: int) -> int:
        self._posted.pop(fields[3], None)
        if fields[3] in self._sending:
            self._tables["cancelled", None].append(self._sending.pop(fields[3]))
        return self.alive(0, ticks)

    def post(self, _l: int, ticks: int, _n: int, _u: int, _a: int, request: int | None = None) -> int:
        self._posted[request] = self._start(ticks)
        return 0

    def receive(self, _l: int, ticks: int, *fields: int) -> int:
        known = fields[7:] and fields[7] in self._posted
        return self._arrive(
            ticks, *(self._posted.pop(fields[7]) if known else self._start(ticks)), *fields[3:7]
        )

    def _arrive(self, ticks: int, *row: int) -> int:
        self._tables["receives", None] += *row, *self._call(), self._at(ticks)
        return 0

    def probe(self, _l: int, ticks: int, *fields: int) -> int:
        """A matching probe takes its message out of the queue. A plain one has no message."""
        if fields[6] != NONE:
            self._probed["message", fields[6]] = *self._start(ticks), *fields[3:6]
        return self.alive(0, ticks)

    def post_probed(self, _l: int, ticks: int, *fields: int) -> int:
        if probed := self._probed.pop(("message", fields[3]), None):
            self._probed["request", fields[4]] = probed
        return self.alive(0, ticks)

    def receive_probed(self, _l: int, ticks: int, *fields: int, by: str = "message") -> int:
        probed = self._probed.pop((by, fields[3]), None)
        return self._arrive(ticks, *probed, fields[4]) if probed else self.other(0, ticks)

    complete_probed = partialmethod(receive_probed, by="request")

    def collective(self, _l: int, ticks: int, *fields: int) -> int:
        request = fields[8] if fields[8:] else None
        turn, arrival = self._posted.pop(request) if request in self._posted else self._start(ticks)
        region, entered = self._call()
        waiting = arrival if request is None else entered
        self._tables["collectives", None] += turn, arrival, *fields[3:6], waiting, self._at(ticks), region
        return 0

    def switch(self, _l: int, ticks: int, *fields: int) -> int:
        self._notices[PAUSED] += fields[3] == _OFF
        return self.alive(0, ticks)

    def program(self, _l: int, ticks: int, *fields: Any) -> int:
        name, count, arguments = fields[3:]
        self._command = [self._definitions.text(word) for word in (name, *arguments[:count])]
        return self.alive(0, ticks)

    def alive(self, _l: int, ticks: int, *_: int) -> int:
        self._at(ticks)
        return 0

    def other(self, _l: int, ticks: int, *_: int) -> int:
        self._notices[UNSUPPORTED] += 1
        return self.alive(0, ticks)


def _value(kind: int, cell: int) -> float:
    if kind == DOUBLE:
        return float(struct.unpack("d", struct.pack("Q", cell))[0])
    return cell - 2**64 if kind == INT64 and cell >> 63 else cell
