"""The events of a perf stream, and where their records keep each field."""

import ctypes
import os
import struct
from dataclasses import dataclass

import numpy as np

from timeloom.formats.perf import abi
from timeloom.formats.perf.abi import Attributes, EventType, Field, Reading, Record
from timeloom.formats.perf.records import Ints, Records, damaged, spans

# The one-word fields, in the order in which a sample begins and in which any other record ends.
_HEAD = "IDENTIFIER IP TID TIME ADDR ID STREAM_ID CPU PERIOD"
_TRAILER = "TID TIME ID STREAM_ID CPU IDENTIFIER"

_RAW, _BRANCH_STACK = Field(1 << 10), Field(1 << 11)
_BRANCH_INDEX, _BRANCH_COUNTERS = 1 << 17, 1 << 19  # In `branch_sample_type`.

_PERIOD_LIMIT = 1 << 56  # Two years of a clock. Sums of such periods would overflow.


def text_of(data: bytes) -> str:
    """Decoded as a file's name, so that one that is not UTF-8 can still be opened."""
    return os.fsdecode(data.partition(b"\0")[0])


def _usual_name(attributes: Attributes) -> str:
    tables = {EventType.HARDWARE: abi.HARDWARE_NAMES, EventType.SOFTWARE: abi.SOFTWARE_NAMES}
    names = tables.get(attributes.type, ())
    if attributes.config < len(names):
        return str(names[attributes.config][0])
    return f"{'r' if attributes.type == EventType.RAW else f'type{attributes.type}-'}{attributes.config:x}"


@dataclass(frozen=True, slots=True)
class Readings:
    """Running totals of counters, several for each sample."""

    sample: Ints
    id: Ints
    value: Ints


class Layout:
    """One event's."""

    def __init__(self, attributes: bytes) -> None:
        size = ctypes.sizeof(Attributes)
        self.attributes = Attributes.from_buffer_copy(attributes[:size].ljust(size, b"\0"))
        self.name = _usual_name(self.attributes)
        self.head = [Field[name] for name in _HEAD.split() if self.has(Field[name])]
        trailer = [Field[name] for name in _TRAILER.split() if self.has(Field[name])]
        self.trailer = trailer if self.attributes.sample_id_all else []

    def has(self, field: Field) -> bool:
        return bool(self.attributes.sample_type & field)

    def column(self, samples: Records, field: Field, default: int = 0) -> Ints:
        if field in self.head:
            return samples.word(1 + self.head.index(field))
        return np.full(len(samples), default, np.int64)

    def trailing(self, records: Records, field: Field) -> Ints:
        if field in self.trailer:
            return records.words_at(records.ends - 8 * (len(self.trailer) - self.trailer.index(field)))
        return np.zeros(len(records), np.int64)

    def periods(self, samples: Records) -> Ints:
        fixed = 1 if self.attributes.freq else min(self.attributes.sample_period, (1 << 63) - 1)
        periods = self.column(samples, Field.PERIOD, fixed)
        if np.any((periods < 0) | (periods >= _PERIOD_LIMIT)):
            raise damaged("a sample's period is too long to be true")
        return periods

    def variable_parts(self, samples: Records) -> tuple[Readings | None, Ints, Ints]:
        """The counters read, and the position and length of each call chain."""
        at, ends = samples.offsets + 8 * (1 + len(self.head)), samples.ends
        readings, lengths = None, np.zeros(len(samples), np.int64)

        def counts(words_each: int) -> Ints:
            found = samples.words_at(at)
            if np.any((found < 0) | (found > (ends - at - 8) // (8 * words_each))):
                raise damaged("a sample is shorter than its fields")
            return found

        if self.has(Field.READ):
            form = self.attributes.read_format
            times = (form & (Reading.TIME_ENABLED | Reading.TIME_RUNNING)).bit_count()
            each = 1 + (form & (Reading.ID | Reading.LOST)).bit_count()
            if form & Reading.GROUP:
                count = counts(each)
                values, to_id = spans(at + 8 * (1 + times), count, 8 * each), 8
                at = at + 8 * (1 + times + each * count)
            else:
                count, values, to_id = lengths + 1, at, 8 * (1 + times)
                at = at + 8 * (times + each)
            if form & Reading.ID:
                sample = np.repeat(np.arange(len(samples)), count)
                readings = Readings(sample, samples.words_at(values + to_id), samples.words_at(values))
        if self.has(Field.CALLCHAIN):
            lengths = counts(1)
        if np.any(at > ends):
            raise damaged("a sample is shorter than its fields")
        return readings, at + 8, lengths

    @property
    def copies_stacks(self) -> bool:
        return self.has(Field.REGS_USER) and self.has(Field.STACK_USER)

    def stack_copies(self, samples: Records, chains: Ints, lengths: Ints) -> tuple[Ints, Ints, Ints]:
        """Where each sample's registers are, after their ABI's word; and its stack's position and size."""
        ends, branch_type = samples.ends, self.attributes.branch_sample_type

        def checked(found: Ints, most: Ints) -> Ints:
            if np.any((found < 0) | (found > most)):
                raise damaged("a sample is shorter than its fields")
            return found

        at = chains + 8 * lengths if self.has(Field.CALLCHAIN) else chains - 8
        if self.has(_RAW):
            at = at + 4 + (samples.words_at(at) & 0xFFFFFFFF)
        if self.has(_BRANCH_STACK):
            each = 32 if branch_type & _BRANCH_COUNTERS else 24
            at = (
                at
                + (16 if branch_type & _BRANCH_INDEX else 8)
                + each * checked(samples.words_at(at), ends - at)
            )
        registers = at
        at = at + 8 + 8 * self.attributes.sample_regs_user.bit_count() * (samples.words_at(at) != 0)
        reserved = checked(samples.words_at(at), ends - at - 8)
        # The kernel says after the copy how much of it is filled.
        last = checked(at + (8 + reserved) * (reserved > 0), ends - 8)
        return registers, at + 8, np.clip(samples.words_at(last), 0, reserved)


class Layouts:
    """All the events, and which of them a record belongs to."""

    def __init__(self) -> None:
        self.all: list[Layout] = []
        self._by_id: dict[int, int] = {}

    def add(self, attributes: bytes, ids: bytes) -> None:
        self.all.append(Layout(attributes))
        self._add_ids(ids)

    def _add_ids(self, ids: bytes) -> None:
        self._by_id |= dict.fromkeys(np.frombuffer(ids, "<i8", len(ids) // 8).tolist(), len(self.all) - 1)

    def learn(self, records: Records) -> None:
        """From the records that stand for a file's header in a pipe."""
        for kind, _, body in records.of_type(Record.ATTRIBUTES, Record.IDS, Record.EVENT_UPDATE).each():
            if kind == Record.IDS:
                self._add_ids(body)
                continue
            if len(body) < 16:
                raise damaged("an event's description is cut short")
            if kind == Record.ATTRIBUTES:
                size = struct.unpack_from("<I", body, 4)[0] or 64
                self.add(body[:size], body[size:])
            else:
                update, event_id = struct.unpack_from("<Qq", body)
                if update == abi.UPDATE_NAME and event_id in self._by_id:
                    self.all[self._by_id[event_id]].name = text_of(body[16:])

    def of_ids(self, ids: Ints) -> Ints:
        """Indices into `all`, or -1. perf gives id 0 to the records that it makes up."""
        distinct, inverse = np.unique(ids, return_inverse=True)
        found = [self._by_id.get(event_id, -1 if event_id else 0) for event_id in distinct.tolist()]
        return np.array(found, np.int64)[inverse]

    def of_samples(self, samples: Records) -> Ints:
        first = self.all[0]
        if len(self.all) == 1:
            return np.zeros(len(samples), np.int64)
        return self.of_ids(
            first.column(samples, Field.IDENTIFIER if first.has(Field.IDENTIFIER) else Field.ID)
        )

    def sample_times(self, samples: Records) -> Ints:
        owners, times = self.of_samples(samples), np.zeros(len(samples), np.int64)
        for index, layout in enumerate(self.all):
            times[owners == index] = layout.column(samples[owners == index], Field.TIME)
        return times

    def other_times(self, records: Records) -> Ints:
        first = self.all[0]
        if Field.IDENTIFIER not in first.trailer:  # Then all events have the same trailer.
            return first.trailing(records, Field.TIME)
        owners = np.maximum(self.of_ids(first.trailing(records, Field.IDENTIFIER)), 0)
        times = np.zeros(len(records), np.int64)
        for index, layout in enumerate(self.all):
            times[owners == index] = layout.trailing(records[owners == index], Field.TIME)
        return times
