"""Writing packets: single ones through protobuf, and runs of like ones through a kernel."""

from collections.abc import Mapping, Sequence
from typing import IO, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from timeloom.formats.base.arrays import Ints
from timeloom.formats.base.jit import kernel
from timeloom.formats.foreign.perfetto.messages import CLEARED, NEEDS_STATE, OWN, field_number, serialized

Bytes = NDArray[np.uint8]

ABSENT = -(2**63)  # In a column, leaves the field out.
_MOST_FRAMING = 64  # Bytes of a packet's keys, lengths and time.
_MOST_A_FIELD = 13
_PACKET, _TIME = 1 << 3 | 2, 8 << 3  # Keys.


class Tails(NamedTuple):
    """Serialized fields that end the messages. Row i has `data[starts[i]:ends[i]]`."""

    data: Bytes
    starts: Ints
    ends: Ints

    @classmethod
    def of(cls, texts: Sequence[bytes], chosen: Ints) -> "Tails":
        bounds = np.cumsum([0, *map(len, texts)])
        return cls(as_array(b"".join(texts)), bounds[chosen], bounds[chosen + 1])


def as_array(data: bytes) -> Bytes:
    return np.frombuffer(bytearray(data), np.uint8)


@kernel
def _size(value: int) -> int:
    """Of a varint."""
    size = 1
    while value >= 128:
        value >>= 7
        size += 1
    return 10 if value < 0 else size


@kernel
def _put(out: Bytes, at: int, value: int) -> int:
    while value >= 128 or value < 0:
        out[at] = value & 127 | 128
        value = value >> 7 & (1 << 57) - 1
        at += 1
    out[at] = value
    return at + 1


@kernel
def _field_size(key: int, value: int) -> int:
    return 0 if value == ABSENT else _size(key) + _size(value)


@kernel
def _put_field(out: Bytes, at: int, key: int, value: int) -> int:
    return at if value == ABSENT else _put(out, _put(out, at, key), value)


@kernel
def _copy(out: Bytes, at: int, data: Bytes, start: int, end: int) -> int:
    for place in range(end - start):
        out[at + place] = data[start + place]
    return at + end - start


@kernel
def _pack(
    times: Ints, head: Bytes, shared: Bytes, keys: Ints, columns: Ints, tails: Tails, out: Bytes
) -> int:
    """A packet is its time, the last column, `head`, which ends with its message's key, and that message."""
    at, (data, starts, ends), last = 0, tails, keys.size - 1
    for row in range(times.size):
        inner = shared.size + ends[row] - starts[row]
        for column in range(last):
            inner += _field_size(keys[column], columns[column, row])
        outer = _field_size(_TIME, times[row]) + _field_size(keys[last], columns[last, row]) + head.size
        at = _put_field(out, at, _PACKET, outer + _size(inner) + inner)
        at = _put_field(out, _put_field(out, at, _TIME, times[row]), keys[last], columns[last, row])
        at = _copy(out, _put(out, _copy(out, at, head, 0, head.size), inner), shared, 0, shared.size)
        for column in range(last):
            at = _put_field(out, at, keys[column], columns[column, row])
        at = _copy(out, at, data, starts[row], ends[row])
    return at


class PacketSequence:
    """Packets that share interned data."""

    def __init__(self, file: IO[bytes], number: int, **first: object) -> None:
        self._file, self._number = file, number
        self.add(sequence_flags=CLEARED, **first)

    def add(self, **fields: object) -> None:
        self._file.write(serialized("Trace", packet=[{"sequence": self._number, **fields}]))

    def add_run(
        self,
        field: str,
        message: str,
        times: Ints,
        shared: Mapping[str, object],
        columns: Mapping[str, ArrayLike],
        tails: Tails | None = None,
        own: ArrayLike = ABSENT,
    ) -> None:
        """For each time a packet with a `message` in its `field`. `columns` are fields that are integers.

        `own` is a field of the packet, as Perfetto counts an unknown field of an event as an error.
        """
        # An empty message is serialized as its key and a length of one byte.
        head = serialized("TracePacket", sequence=self._number, sequence_flags=NEEDS_STATE)
        head += serialized("TracePacket", **{field: {}})[:-1]
        same, table = serialized(message, **shared), np.empty((len(columns) + 1, times.size), np.int64)
        for row, column in zip(table, [*columns.values(), own], strict=True):
            row[:] = column
        keys = np.array([*(field_number(message, name) for name in columns), OWN]) << 3
        tails = tails or Tails(as_array(b""), *np.zeros((2, times.size), np.int64))
        most = _MOST_FRAMING + len(same) + _MOST_A_FIELD * keys.size
        out = np.empty(most * times.size + int((tails.ends - tails.starts).sum()), np.uint8)
        size = _pack(np.array(times), as_array(head), as_array(same), keys, table, tails, out)
        self._file.write(out[:size].data)
