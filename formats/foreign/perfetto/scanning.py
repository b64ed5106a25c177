"""Splitting a file into packets. A kernel picks out their plain fields, and most events have no others."""

import zlib
from collections import Counter, deque
from collections.abc import Iterator
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import zstandard
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from timeloom.formats.base.arrays import Ints
from timeloom.formats.base.compression import expansion_limit
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.jit import kernel
from timeloom.formats.foreign.perfetto import messages, notices
from timeloom.formats.foreign.perfetto.messages import classes, field_numbers
from timeloom.formats.foreign.perfetto.packing import ABSENT, Bytes
from timeloom.formats.foreign.reading.notices import CUT_SHORT
from timeloom.formats.foreign.reading.source import Source
from timeloom.formats.model import Notice

LARGEST_PACKET = 1 << 28  # As in Perfetto.

# A packet's row. A field that is no integer leaves its number, and what the packet lacks is ABSENT.
START, END, DAMAGED, IGNORED, SEQUENCE, TIME, CLOCK, FLAGS, OWN, MACHINE, STATEFUL, PAYLOAD = range(12)
TYPE, NAME_IID, TRACK, INTEGER, REAL, DELTA_US, ABSOLUTE_US, FLOWS, LEGACY, EXTRA, OTHER = range(12, 23)
# Each of these has the start of its bytes, and the next column their end. ARGUMENTS spans several fields.
EVENT, NAME, COMPRESSED, ARGUMENTS, _WIDTH = range(23, 33, 2)

_PACKET_COLUMNS = {
    SEQUENCE: "sequence", TIME: "timestamp", CLOCK: "timestamp_clock_id", FLAGS: "sequence_flags", OWN: "own",
    MACHINE: "machine_id", STATEFUL: "interned_data defaults state_cleared previous_dropped",
    EVENT: "track_event", COMPRESSED: "compressed_packets zstd_packets",
}  # fmt: skip
_EVENT_COLUMNS = {
    TYPE: "type", NAME_IID: "name_iid", TRACK: "track_uuid", INTEGER: "counter_value",
    REAL: "double_counter_value", DELTA_US: "timestamp_delta_us", ABSOLUTE_US: "timestamp_absolute_us",
    FLOWS: "flow_ids flow_ids_old terminating_flow_ids terminating_flow_ids_old", LEGACY: "legacy_event",
    EXTRA: "extra_counter_values extra_double_counter_values thread_time_delta_us thread_time_absolute_us",
    IGNORED: "category_iids categories extra_counter_track_uuids extra_double_counter_track_uuids",
    NAME: "name",
    ARGUMENTS: "debug_annotations task_execution log_message source_location source_location_iid",
}  # fmt: skip

_VARINT, _FIXED64, _BYTES, _FIXED32 = 0, 1, 2, 5
_WHOLE, _SHORT, _BROKEN, _HUGE = range(4)  # How a scan ends.
_PIECE, _ROWS = 1 << 22, 1 << 16
_SUSPECT_RATIO = 100


@cache
def _columns(message: str) -> NDArray[np.uint8]:
    """By a field's key. The last eight are for all later keys."""
    table = np.full((messages.OWN + 8, 8), IGNORED if message == "TracePacket" else OTHER, np.uint8)
    if message == "TracePacket":
        table[:, _BYTES] = PAYLOAD
    for column, fields in (_PACKET_COLUMNS if message == "TracePacket" else _EVENT_COLUMNS).items():
        wires = slice(_BYTES, _BYTES + 1) if column in (EVENT, NAME, COMPRESSED) else slice(None)
        table[field_numbers(message, fields), wires] = column
    return table.ravel()


@kernel
def _varint(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """The value and what follows it, which is beyond `end` if it does not end in time."""
    value = shift = 0
    while at < end and shift < 70:
        byte = int(np.int64(data[at]))
        value |= (byte & 127) << shift
        at, shift = at + 1, shift + 7
        if byte < 128:
            return value, at
    return 0, end + 1


@kernel
def _fields(data: Bytes, at: int, end: int, columns: NDArray[np.uint8], rows: Ints, row: int) -> bool:
    """Whether they are well formed."""
    while at < end:
        first = at
        key, at = _varint(data, at, end)
        wire, value, start = key & 7, 0, at
        if wire == _FIXED64 and at + 8 <= end:
            for place in range(8):
                value |= int(np.int64(data[at + place])) << 8 * place
        if wire in (_FIXED64, _FIXED32):
            at += 8 if wire == _FIXED64 else 4
        elif wire in (_VARINT, _BYTES):
            value, at = _varint(data, at, end)
        else:
            return False
        if wire == _BYTES:
            if not 0 <= value <= end - at:
                return False
            start, at, value = at, at + value, key >> 3
        if key < 8 or at > end:
            return False
        column = columns[key if key < columns.size else columns.size - 8 + wire]
        if column == ARGUMENTS:
            value = first if rows[row, column] == ABSENT else rows[row, column]
        elif column >= EVENT:
            value = start
        rows[row, column] = 0 if value == ABSENT and column == REAL else value  # Those are the bits of -0.
        if column >= EVENT:
            rows[row, column + 1] = at
    return True


@kernel
def _scan(
    data: Bytes, at: int, of_packet: NDArray[np.uint8], of_event: NDArray[np.uint8], rows: Ints
) -> tuple[int, int, int]:
    """How many rows it filled, where it stopped, and why."""
    count = 0
    while at < data.size and count < len(rows):
        size, start = _varint(data, at + 1, data.size)
        if data[at] != 1 << 3 | _BYTES or (start > data.size and at + 11 <= data.size):
            return count, at, _BROKEN
        if not 0 <= size <= LARGEST_PACKET:
            return count, at, _HUGE
        if start + size > data.size:
            return count, at, _SHORT
        at = start + size
        if size:
            for column in range(_WIDTH):
                rows[count, column] = ABSENT
            good = _fields(data, start, at, of_packet, rows, count)
            if good and rows[count, EVENT] != ABSENT:
                good = _fields(data, rows[count, EVENT], rows[count, EVENT + 1], of_event, rows, count)
            rows[count, START], rows[count, END], rows[count, DAMAGED] = start, at, not good
            count += 1
    return count, at, _WHOLE


class Batch(NamedTuple):
    """Packets in the order of the file."""

    data: bytes
    rows: Ints

    def packets(self, chosen: Ints) -> Iterator[tuple[int, Any]]:
        """Each row, and its TracePacket or None."""
        for row, (start, end) in zip(chosen.tolist(), self.rows[chosen, : END + 1].tolist(), strict=True):
            yield row, parsed(classes().TracePacket, self.data[start:end])


def parsed(message: Any, data: bytes) -> Any:
    """None unless it is well formed."""
    try:
        return message.FromString(data)
    except DecodeError:
        return None


class Packets:
    """Each iteration reads the file anew, and leaves in `faults` what was wrong with it."""

    def __init__(self, source: Source, dry: bool = False) -> None:
        """If `dry`, compressed packets are only measured."""
        self._source, self._dry, self._checked, self._inflated = source, dry, dry, 0
        self.faults = Counter[Notice]()

    def __iter__(self) -> Iterator[Batch]:
        self.faults, self._inflated = Counter(), 0
        with self._source.open() as stream:
            yield from self._batches(iter(partial(stream.read, _PIECE), b""), 0)

    def _check_size(self) -> None:
        """Decompressing alone reaches the limit far sooner than reading does."""
        self._checked = True
        deque(Packets(self._source, dry=True), 0)

    def _inflate(self, data: bytes) -> Iterator[bytes]:
        size, limit = 0, expansion_limit(self._source.stored_size)
        try:
            for piece in _decompressed(data):
                size, self._inflated = size + len(piece), self._inflated + len(piece)
                if self._inflated > limit:
                    raise TimeloomError(
                        f"{self._source.path} has packets that expand to over {limit:,} bytes, which is the "
                        "limit for a file of its size. If it is genuine, run `traceconv decompress_packets`."
                    )
                if not self._checked and self._inflated > max(
                    _PIECE, _SUSPECT_RATIO * self._source.stored_size
                ):
                    self._check_size()
                yield piece
        except (zlib.error, zstandard.ZstdError):
            self.faults[notices.UNREADABLE] += 1

    def _batches(self, pieces: Iterator[bytes], depth: int) -> Iterator[Batch]:
        data, at, why = b"", 0, _WHOLE
        # What is left over at least doubles, so that a large packet is not copied again and again.
        while more := _at_least(pieces, len(data) - at):
            data, at, why = data[at:] + more, 0, _WHOLE
            while why == _WHOLE and at < len(data):
                rows = np.empty((min(_ROWS, len(data) // 3 + 1), _WIDTH), np.int64)
                columns = _columns("TracePacket"), _columns("TrackEvent")
                count, at, why = _scan(np.frombuffer(data, np.uint8), at, *columns, rows)
                yield from self._unpacked(Batch(data, rows[:count]), depth)
            if why == _HUGE:
                raise TimeloomError(
                    f"{self._source.path} has a packet of over {LARGEST_PACKET:,} bytes, which is the limit. "
                    "It may be damaged."
                )
            if why == _BROKEN:
                break
        if why != _WHOLE:
            self.faults[notices.UNREADABLE if depth else notices.BROKEN if why == _BROKEN else CUT_SHORT] += 1

    def _unpacked(self, batch: Batch, depth: int) -> Iterator[Batch]:
        data, rows = batch
        for column, notice in ((DAMAGED, notices.UNREADABLE), (MACHINE, notices.OTHER_MACHINES)):
            if (unwanted := rows[:, column] > 0).any():
                self.faults[notice] += int(unwanted.sum())
                rows = rows[~unwanted]
        first = 0
        for row in [*np.flatnonzero(rows[:, COMPRESSED] != ABSENT).tolist(), len(rows)]:
            if first < row:
                yield Batch(data, rows[first:row])
            first = row + 1
            if row == len(rows):
                return
            pieces = self._inflate(data[rows[row, COMPRESSED] : rows[row, COMPRESSED + 1]])
            if self._dry:
                deque(pieces, 0)
            elif depth:
                self.faults[notices.UNREADABLE] += 1  # Perfetto compresses only once.
            else:
                yield from self._batches(pieces, depth + 1)


def _at_least(pieces: Iterator[bytes], size: int) -> bytes:
    """Fewer bytes only at their end."""
    taken = []
    for piece in pieces:
        taken.append(piece)
        if (size := size - len(piece)) < 0:
            break
    return b"".join(taken)


def _decompressed(data: bytes) -> Iterator[bytes]:
    """In pieces of a bounded size."""
    if data.startswith(zstandard.FRAME_HEADER):
        yield from zstandard.ZstdDecompressor().read_to_iter(data, write_size=_PIECE)
        return
    decoder = zlib.decompressobj()
    while not decoder.eof:
        if not (piece := decoder.decompress(data, _PIECE)) and not decoder.eof:
            raise zlib.error("cut short")
        yield piece
        data = decoder.unconsumed_tail


def grouped(keys: Ints) -> list[tuple[int, Ints]]:
    """Each key and its positions, in the order in which the keys first occur."""
    if not keys.size or (keys == keys[0]).all():
        return [(key, np.arange(keys.size)) for key in keys[:1].tolist()]
    order = np.argsort(keys, kind="stable")
    groups = np.split(order, np.flatnonzero(keys[order[1:]] != keys[order[:-1]]) + 1)
    return [(int(keys[group[0]]), group) for group in sorted(groups, key=lambda group: group[0])]
