"""What an OTF2 archive defines. Definitions may come in any order, or twice."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from timeloom.formats.base.text import encoding_of
from timeloom.formats.foreign.otf2.conventions import ARGUMENT, JSON_ARGUMENT, WAIT
from timeloom.formats.foreign.otf2.library import (
    ASYNCHRONOUS,
    BARRIER_ROLES,
    COMM_GROUP,
    COMM_LOCATIONS,
    COMM_SELF,
    DOUBLE,
    METRIC_LOCATION,
    MPI_PARADIGM,
    OPENMP_PARADIGM,
    UNDEFINED,
)
from timeloom.formats.foreign.reading.limits import DEEPEST
from timeloom.formats.model import NONE, TIME, Metric

# The leading fields of each record that is read. An array follows its length.
SIGNATURES = {
    "ClockProperties": "QQQQ",  # Ticks per second, offset, length, wall clock.
    "String": "Is",
    "SystemTreeNode": "IIII",  # Name, class, parent.
    "SystemTreeNodeDomain": "Ib",
    "LocationGroup": "IIbII",  # Name, type, node, creator.
    "Location": "QIbQI",  # Name, type, events, group.
    "Region": "IIIIbbIII",  # Name, symbol, description, role, paradigm, flags, file, line.
    "Group": "IIbbIIL",  # Name, type, paradigm, flags, members.
    "Comm": "III",  # Name, group.
    "InterComm": "IIII",  # Name, both groups.
    "MetricMember": "IIIbbbbqI",  # Name, description, source, mode, type, base, exponent, unit.
    "MetricClass": "IbAb",  # Members, occurrence.
    "MetricInstance": "II",  # Class.
    "CallingContext": "IIII",  # Region, place, parent.
    "InterruptGenerator": "IIbbqQ",  # Name, mode, base, exponent, period.
    "LocationGroupProperty": "IIbq",  # Name, type, value.
    "Parameter": "II",
    "Attribute": "III",  # Name, description.
}

TIMING = 0xF0  # The part of a mode that says what stretch a value is of.
SINCE_START, AT_POINT, SINCE_LAST, UNTIL_NEXT = 0x00, 0x10, 0x20, 0x30  # The modes that accumulate.
_POLLS = re.compile(r"p?mpi_(test|im?probe)", re.IGNORECASE)
_SHARED_MEMORY = 1
_GLOBAL_MEMBERS = 1
_UNITS = {"#": "", "count": "", "b": "bytes", "byte": "bytes", "bytes": "bytes"}
_NANOSECONDS = {"s": 10**9, "sec": 10**9, "seconds": 10**9, "ms": 10**6, "us": 1000, "usec": 1000, "ns": 1}


@dataclass(frozen=True)
class Quantity:
    """A member of a metric. It is a counter track, and with `metric` its growth also goes to regions."""

    reference: int
    name: str
    unit: str
    mode: int
    factor: float  # From the values in records to those that are stored.
    metric: Metric | None = field(hash=False)


@dataclass(frozen=True)
class Communicator:
    """The process of each rank, for one group or both of an intercommunicator. Without any, it is SELF."""

    groups: tuple[list[int], ...]
    size: int


def _power(base: int, exponent: int) -> float:
    return (10 if base else 2) ** max(-60, min(60, exponent))  # type: ignore[no-any-return]


class Definitions:
    """A process is known by the reference of its location group."""

    def __init__(self, records: dict[str, list[tuple[Any, ...]]]) -> None:
        self._tables = {kind: {row[0]: row[1:] for row in rows} for kind, rows in records.items()}
        self.clocks = records["ClockProperties"]
        self.locations = self._tables["Location"]
        self.regions = self._tables["Region"]
        self.contexts = self._tables["CallingContext"]
        self.samples = bool(self.contexts and records["InterruptGenerator"])
        self._hosts = {node for node, domain in records["SystemTreeNodeDomain"] if domain == _SHARED_MEMORY}
        # eztrace gives the list of all ranks the same reference as the group of MPI_COMM_WORLD.
        self._worlds = {row[3]: row[6] for row in records["Group"] if row[2] == COMM_LOCATIONS}
        self._groups = {row[0]: row for row in sorted(records["Group"], key=lambda row: row[2] == COMM_GROUP)}
        world = self._worlds.get(MPI_PARADIGM, [])
        self.ranks = {self.process(location): rank for rank, location in enumerate(world)}
        self.threads: dict[int, list[int]] = defaultdict(list)  # Each process's locations, main one first.
        for location in sorted(self.locations, key=lambda location: (self.locations[location][1], location)):
            self.threads[self.process(location)].append(location)
        self.waits = {
            reference
            for reference, row in self.regions.items()
            if row[4] == MPI_PARADIGM or self.text(row[0]).lower().startswith(("mpi_", "pmpi_"))
        }
        self.polls = {each for each in self.waits if _POLLS.match(self.text(self.regions[each][0]))}
        self.properties = {
            (group, self.text(name)): value for group, name, _, value in records["LocationGroupProperty"]
        }
        # An export of ours says what each wait was, also where its call was throttled.
        self.tells_waits = any(self.text(name) == WAIT for _, name in records["Parameter"][:1])
        self.arguments = {  # The attributes that are such: the name, and whether the value is JSON.
            reference: (self.text(name), self.text(description) == JSON_ARGUMENT)
            for reference, name, description in records["Attribute"]
            if self.text(description) in (ARGUMENT, JSON_ARGUMENT)
        }
        self.barriers = {
            reference
            for reference, row in self.regions.items()
            if row[3] in BARRIER_ROLES and row[4] == OPENMP_PARADIGM and not self.tells_waits
        }

    def text(self, reference: int) -> str:
        return decode(self._tables["String"].get(reference, (b"",))[0])

    def process(self, location: int) -> int:
        """An accelerator's streams belong to the process that made them."""
        if location not in self.locations:
            return NONE
        group = self.locations[location][3]
        _, kind, _, creator = self._tables["LocationGroup"].get(group, (0, 0, 0, UNDEFINED))
        return int(group if creator == UNDEFINED or kind == 1 else creator)

    def group(self, process: int) -> tuple[str, int]:
        """Its name, and the process that made it or UNDEFINED."""
        name, _, _, creator = self._tables["LocationGroup"].get(process, (UNDEFINED,) * 4)
        return self.text(name), creator

    def is_metric(self, location: int) -> bool:
        return bool(self.locations[location][1] == METRIC_LOCATION)

    def name(self, location: int) -> str:
        return self.text(self.locations[location][0])

    def host(self, process: int) -> str:
        nodes, chain = self._tables["SystemTreeNode"], {}
        node = self._tables["LocationGroup"].get(process, (0, 0, UNDEFINED))[2]
        while node in nodes and node not in chain:
            name, kind, parent = nodes[node]
            if node in self._hosts or self.text(kind) == "node":
                return self.text(name)
            chain[node] = "" if name == kind else self.text(name)  # eztrace has the program for both.
            node = parent
        return next(iter(chain.values()), "")

    def frames(self, context: int) -> list[int]:
        """The regions of a calling context, outermost first. Empty if it is not defined."""
        frames: dict[int, int] = {}
        while context in self.contexts and context not in frames and len(frames) < DEEPEST:
            frames[context], _, context = self.contexts[context]
        return list(frames.values())[::-1]

    def communicator(self, reference: int) -> Communicator | None:
        row = self._tables["Comm"].get(reference) or self._tables["InterComm"].get(reference)
        if not row or any(group not in self._groups for group in row[1:]):
            return None
        groups, size = [], 0
        for _, _, kind, paradigm, flags, _, members in map(self._groups.__getitem__, row[1:]):
            if kind == COMM_SELF:
                return Communicator((), 1)
            size += len(members)
            if kind == COMM_GROUP:
                world = self._worlds.get(paradigm, [])
                listed = [world[member] if member < len(world) else NONE for member in members]
                members = world if flags & _GLOBAL_MEMBERS else listed
            groups.append([self.process(location) for location in members])
        return Communicator(tuple(groups), size)

    def quantities(self, metric: int) -> list[Quantity]:
        """In the order of the values in the metric's records. Empty if it is not wholly defined."""
        (metric,) = self._tables["MetricInstance"].get(metric, (metric,))
        _, members, occurrence = self._tables["MetricClass"].get(metric, (0, [], 0))
        if any(member not in self._tables["MetricMember"] for member in members):
            return []
        return [self._quantity(member, occurrence != ASYNCHRONOUS) for member in members]

    def _quantity(self, member: int, synchronous: bool) -> Quantity:
        name, _, _, mode, kind, base, exponent, unit = self._tables["MetricMember"][member]
        name, unit, factor = self.text(name) or f"metric {member}", self.text(unit), _power(base, exponent)
        unit = _UNITS.get(unit.lower(), unit)
        if not synchronous or mode not in (SINCE_START, AT_POINT, SINCE_LAST, UNTIL_NEXT):
            return Quantity(member, name, unit, mode, factor, None)
        scale = 1
        if unit in _NANOSECONDS:
            unit, factor = "ns", factor * _NANOSECONDS[unit]
        elif kind == DOUBLE or factor < 1:
            scale = 1000
        name = f"{name} counter" if name == TIME else name
        metric = Metric(name, unit or "count", "exact", "weights", scale)
        return Quantity(member, name, unit, mode, factor * scale, metric)

    def sampling(self, generator: int) -> tuple[Metric, int]:
        """The metric of an interrupt's samples, and what each is worth."""
        if generator not in self._tables["InterruptGenerator"]:
            return Metric("samples", "count", "sampled"), 1
        name, counts, base, exponent, period = self._tables["InterruptGenerator"][generator]
        name = self.text(name) if self.text(name) not in ("", TIME) else "sampled time"
        worth = round(period * _power(base, exponent) * (1 if counts else 10**9))
        return Metric(name, "count" if counts else "ns", "sampled"), min(worth, 2**48)


def decode(text: bytes | None) -> str:
    """OTF2 names no encoding."""
    return (text or b"").decode(*encoding_of(b""))
