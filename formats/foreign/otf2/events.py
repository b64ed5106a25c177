"""Turning one location's records into rows. This runs in the worker, with the library calling each method.

Rows hold times in ns and the archive's own references.
"""

import ctypes
import math
import struct
from array import array
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partialmethod
from typing import Any

from timeloom.formats.foreign.otf2.arguments import arguments_in
from timeloom.formats.foreign.otf2.conventions import WAIT_FIELDS
from timeloom.formats.foreign.otf2.definitions import SINCE_LAST, UNTIL_NEXT, Definitions, Quantity
from timeloom.formats.foreign.otf2.library import function, number
from timeloom.formats.model import INHERIT, KIND_BITS, LEAVE, NONE, UNFINISHED, LinkKind, Notice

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
    "MpiCollectiveBegin": ("begin_collective", ""),
    "MpiCollectiveEnd": ("collective", "bIIQQ"),
    "NonBlockingCollectiveRequest": ("begin_collective", "Q"),
    "NonBlockingCollectiveComplete": ("collective", "bIIQQQ"),
    "MeasurementOnOff": ("switch", "b"),
    "ProgramBegin": ("program", "IIA"),
    "ProgramEnd": ("exit", "q"),
    "ThreadTeamBegin": ("join_team", "I"),
    "ThreadTeamEnd": ("leave_team", ""),
    "ParameterInt": ("parameter", "Iq"),
}
# These only show that the thread was alive.
_SIGNS_OF_LIFE = (
    *("BufferFlush", "MpiRequestTest", "CommCreate", "CommDestroy", "OmpFork", "OmpJoin"),
    *(f"Thread{step}" for step in ("Fork", "Join", "Create", "Begin", "Wait", "End")),
)
HANDLERS |= dict.fromkeys(_SIGNS_OF_LIFE, ("alive", ""))

_LATEST = 2**61
_OFF = 2


@dataclass
class Batch:
    """Each table's rows, end to end. A `turn` numbers a location's MPI operations as they were started.

    events: time, code. samples: time, context, weight or NONE. growth: time, value.
    readings: time, a float's bits. cancelled: turn.
    sends: turn, time, peer, communicator, tag, bytes. completions: turn, region, waiting, end.
    receives: turn, posted, peer, communicator, tag, bytes, region, waiting, end.
    collectives: turn, arrival, operation, communicator, root, bytes, region, waiting, end, starting region.
    barriers: team, region, waiting, end. waits: end, kind, and conventions.WAIT_FIELDS.
    """

    tables: dict[tuple[str, Any], bytes]  # By name, and the generator or Quantity if there is one.
    span: tuple[int, int]
    settled: int
    notices: Counter[Notice]
    command: list[str]
    exit_status: int | None
    arguments: dict[int, str]  # JSON objects, by the row of their event.


class Decoder:
    """A method takes the location, the ticks, three values of no use here, and then the record's fields."""

    def __init__(self, definitions: Definitions, origin: int, unwound: bool) -> None:
        """In an `unwound` archive, the frames of a calling context stay open until the next one."""
        self._definitions, self._unwound = definitions, unwound
        self._barriers = definitions.barriers
        self._frames = lru_cache(maxsize=1 << 14)(definitions.frames)
        self._origin = origin
        self._rate: int = definitions.clocks[0][0]
        self._quantities: dict[int, list[Quantity]] = {}
        self.restart()

    def restart(self) -> None:
        self._events: list[int] = []
        self._arguments: dict[int, str] = {}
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
        self._starters: dict[int | None, int] = {}  # The calls that posted them.
        self._sending: dict[int, int] = {}
        self._blocking: list[int] = []  # The turns of the sends that end with the open call.
        self._told: tuple[int, int] | None = None  # The region and start of the next receive's wait.
        self._teams: list[int] = []
        self._entered: list[int] = []  # In an unwound archive, the depths of the calls that had an enter.
        self._status: int | None = None
        self._probed: dict[tuple[str, int], tuple[int, ...]] = {}

    def take(self) -> Batch:
        self._tables["events", None] = self._events
        tables = {key: array("q", rows).tobytes() for key, rows in self._tables.items() if rows}
        settled = self._earlier[0] if self._steps else self._now
        batch = Batch(
            tables,
            (self._first, self._now),
            settled,
            self._notices,
            self._command,
            self._status,
            self._arguments,
        )
        self._events, self._tables, self._notices, self._arguments = [], defaultdict(list), Counter(), {}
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

    def _keep_arguments(self, attributes: int) -> None:
        """Of the event that comes next."""
        if attributes and (text := arguments_in(self._definitions, attributes)):
            self._arguments[len(self._events) // 2] = text

    def enter(self, _l: int, ticks: int, _n: int, _u: int, attributes: int, region: int) -> int:
        time = self._step(ticks)
        self._open.append((region, time))
        if self._definitions.arguments:
            self._keep_arguments(attributes)
        self._events += time, region << KIND_BITS
        self._last = time, ticks, len(self._open)
        return 0

    def leave(self, _l: int, ticks: int, _n: int, _u: int, attributes: int, region: int) -> int:
        time, opened = self._step(ticks), self._open
        if self._blocking:
            for turn in self._blocking:
                self._tables["completions", None] += turn, *self._call(), time
            self._blocking = []
        if region in self._barriers and self._teams:  # It has waited since it came, or ran its last task.
            self._tables["barriers", None] += self._teams[-1], region, self._earlier[0], time
        if (opened and opened[-1][0] == region) or self._unwind(time, region):
            opened.pop()
            if self._definitions.arguments:
                self._keep_arguments(attributes)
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

    def _move_to(self, time: int, frames: Sequence[int]) -> None:
        """Open these frames, unless that would end a call that has yet to leave. They count as no calls."""
        opened, shared = self._open, 0
        while shared < min(len(opened), len(frames)) and opened[shared][0] == frames[shared]:
            shared += 1
        if self._unwound and shared >= (self._entered[-1] if self._entered else 0):
            self._events += (time, LEAVE) * (len(opened) - shared)
            opened[shared:] = [(region, time) for region in frames[shared:]]
            for region in frames[shared:]:
                self._events += time, region << KIND_BITS | INHERIT

    def enter_context(self, _l: int, ticks: int, _n: int, _u: int, _a: int, context: int) -> int:
        *callers, region = self._frames(context)
        self._move_to(max(self._at(ticks), self._floor), callers)
        self._entered.append(len(self._open) + 1)
        return self.enter(0, ticks, 0, 0, 0, region)

    def leave_context(self, _l: int, ticks: int, _n: int, _u: int, _a: int, context: int) -> int:
        if self._entered:
            kept = [region for region, _ in self._open[: self._entered[-1]]]
            self._move_to(max(self._at(ticks), self._floor), kept)
            self._entered.pop()
        return self.leave(0, ticks, 0, 0, 0, self._frames(context)[-1])

    def sample(self, _l: int, ticks: int, _n: int, _u: int, attributes: int, *fields: int) -> int:
        context, _, generator = fields
        if self._unwound and context in self._definitions.contexts:
            self._move_to(time := self._step(ticks), self._frames(context))
            self._last = time, ticks, len(self._open)
        weight = _attribute(attributes, len(WAIT_FIELDS)) if self._definitions.tells_waits else NONE
        self._tables["samples", generator] += self._at(ticks), context, weight
        return 0

    def finish(self) -> None:
        """Frames that were only unwound end with their location."""
        if self._unwound and not self._entered:
            self._move_to(max(self._now, self._floor), ())

    def metric(self, location: int, ticks: int, *fields: Any) -> int:
        metric, count, types, cells = fields[3:]
        time = self._at(ticks)
        if metric not in self._quantities:
            self._quantities[metric] = self._definitions.quantities(metric)
        quantities = self._quantities[metric]
        if len(quantities) != count:
            self._notices[BAD_READINGS] += count
            return 0
        values = [number(types[place], cells[place]) for place in range(count)]
        before = self._readings.get(metric)
        self._readings[metric] = values, ticks, self._steps
        for place, quantity in enumerate(quantities):
            bits = struct.unpack("q", struct.pack("d", values[place] * quantity.factor))
            self._tables["readings", quantity] += time, *bits
            if before and quantity.metric and not self._definitions.is_metric(location):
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
        """The MPI call that is open and since when it waits, or NONE."""
        if not self._open or (region := self._open[-1][0]) not in self._definitions.waits:
            return NONE, NONE
        return region, NONE if region in self._definitions.polls else self._open[-1][1]

    def _start(self, ticks: int) -> tuple[int, int]:
        self._turn += 1
        return self._turn, self._at(ticks)

    def send(self, _l: int, ticks: int, *fields: int) -> int:
        turn, time = self._start(ticks)
        self._tables["sends", None] += turn, time, *fields[3:7]
        if fields[7:]:
            self._sending[fields[7]] = turn
        elif self._call()[0] != NONE:
            self._blocking.append(turn)
        return 0

    def sent(self, _l: int, ticks: int, *fields: int) -> int:
        if fields[3] in self._sending:
            self._tables["completions", None] += self._sending.pop(fields[3]), *self._call(), self._at(ticks)
        return self.alive(0, ticks)

    def cancel(self, _l: int, ticks: int, *fields: int) -> int:
        self._posted.pop(fields[3], None)
        if fields[3] in self._sending:
            self._tables["cancelled", None].append(self._sending.pop(fields[3]))
        return self.alive(0, ticks)

    def post(self, _l: int, ticks: int, _n: int, _u: int, _a: int, request: int | None = None) -> int:
        self._posted[request] = self._start(ticks)
        return 0

    def begin_collective(
        self, _l: int, ticks: int, _n: int, _u: int, _a: int, request: int | None = None
    ) -> int:
        self._starters[request] = self._call()[0]
        return self.post(0, ticks, 0, 0, 0, request)

    def receive(self, _l: int, ticks: int, *fields: int) -> int:
        if fields[7:] and fields[7] in self._posted:
            return self._arrive(ticks, *self._posted.pop(fields[7]), *fields[3:7])
        (turn, time), entered = self._start(ticks), self._call()[1]
        return self._arrive(ticks, turn, time if entered == NONE else entered, *fields[3:7])

    def _arrive(self, ticks: int, *row: int) -> int:
        self._tables["receives", None] += *row, *(self._told or self._call()), self._at(ticks)
        self._told = None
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
        operation = *fields[3:6], fields[6] % 2**63, region, waiting, self._at(ticks)
        self._tables["collectives", None] += turn, arrival, *operation, self._starters.pop(request, region)
        return 0

    def join_team(self, _l: int, ticks: int, *fields: int) -> int:
        self._teams.append(fields[3])
        return self.alive(0, ticks)

    def leave_team(self, _l: int, ticks: int, *_: int) -> int:
        del self._teams[-1:]
        return self.alive(0, ticks)

    def parameter(self, _l: int, ticks: int, _n: int, _u: int, attributes: int, which: int, kind: int) -> int:
        if which or not self._definitions.tells_waits or not 0 <= kind < len(LinkKind):
            return self.other(0, ticks)
        told = {name: _attribute(attributes, place) for place, name in enumerate(WAIT_FIELDS)}
        for name in ("start", "waiting"):
            told[name] = told[name] if told[name] == NONE else min(max(0, told[name] - self._origin), _LATEST)
        if kind == LinkKind.MESSAGE:
            self._told = told["region"], told["waiting"]
        else:
            self._tables["waits", None] += self._at(ticks), kind, *told.values()
        return 0

    def exit(self, _l: int, ticks: int, *fields: int) -> int:
        self._status = fields[3] if 0 <= fields[3] < 1 << 31 else None
        return self.alive(0, ticks)

    def switch(self, _l: int, ticks: int, *fields: int) -> int:
        self._notices[PAUSED] += fields[3] == _OFF
        return self.alive(0, ticks)

    def program(self, _l: int, ticks: int, *fields: Any) -> int:
        name, count, arguments = fields[3:]
        self._command = [self._definitions.text(word) for word in (name, *arguments[:count])]
        self._command *= any(self._command)
        return self.alive(0, ticks)

    def alive(self, _l: int, ticks: int, *_: int) -> int:
        self._at(ticks)
        return 0

    def other(self, _l: int, ticks: int, *_: int) -> int:
        self._notices[UNSUPPORTED] += 1
        return self.alive(0, ticks)


def _attribute(attributes: int, reference: int) -> int:
    """NONE if the record lacks it."""
    if not attributes or not function("AttributeList_TestAttributeByID", "pI", "b")(attributes, reference):
        return NONE
    value = ctypes.c_int64(NONE)
    function("AttributeList_GetInt64", "pIp")(attributes, reference, ctypes.byref(value))
    return value.value
