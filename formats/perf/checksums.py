"""The checksums of a spool's sample file. Importing this loads no array library.

After the pipe's header come batches of records. Each begins with a record with the size and CRC-32 of
the rest. The CRC starts from the batch's offset, so that a batch is valid only in its own place. The first
batch holds the counts of what could not be written, and is the only one that is ever overwritten.
"""

import struct
import zlib
from collections.abc import Iterable

from timeloom.formats.base.parts import Cursor, Part
from timeloom.formats.perf.abi import PIPE_HEADER_SIZE, SAMPLER, Record, pack_record

CHECKSUM = struct.Struct("=8sII")  # The record's header, the size and the CRC.
_MARK = pack_record(Record.CHECKSUM, bytes(8))[:8]
_COUNTS = struct.Struct("=QQ")


def with_checksums(batches: Iterable[bytes], offset: int) -> bytes:
    """As they are to be written at `offset`."""
    data = bytearray()
    for batch in batches:
        data += CHECKSUM.pack(_MARK, len(batch), zlib.crc32(batch, (offset + len(data)) & 0xFFFFFFFF)) + batch
    return bytes(data)


def unwritten_batch(samples: int, switches: int) -> bytes:
    """Its place is at PIPE_HEADER_SIZE."""
    return with_checksums([pack_record(Record.UNWRITTEN, _COUNTS.pack(samples, switches))], PIPE_HEADER_SIZE)


_AFTER_COUNTS = PIPE_HEADER_SIZE + len(unwritten_batch(0, 0))


class CheckedFile:
    """Gives the records of files that may be growing, as far as they are intact."""

    def __init__(self, parts: list[Part]) -> None:
        self.first, self._place = parts[0], Cursor(parts, _AFTER_COUNTS)
        self._damaged = False

    def take(self, wanted: int) -> bytes:
        """The next whole batches. They come to less than `wanted` bytes only if there are no more."""
        taken, place = bytearray(), self._place
        while len(taken) < wanted and not self._damaged:
            data, at = memoryview(place.read(wanted - len(taken) + SAMPLER.STREAM_BUFFER)), 0
            while (batch := self._batch(data[at:], place.position + at)) is not None:
                taken += batch
                at += CHECKSUM.size + len(batch)
            place.position += at
            if not at and (place.is_last or self._damaged):
                break
            self._damaged |= not (at or place.move_on())
        return bytes(taken)

    def _batch(self, data: memoryview, offset: int) -> memoryview | None:
        if len(data) < CHECKSUM.size:
            return None
        mark, size, crc = CHECKSUM.unpack_from(data)
        if mark == _MARK and CHECKSUM.size + size <= SAMPLER.STREAM_BUFFER:
            if len(batch := data[CHECKSUM.size : CHECKSUM.size + size]) < size:
                return None
            if zlib.crc32(batch, offset & 0xFFFFFFFF) == crc:
                return batch
        self._damaged = True
        return None

    def tail(self) -> bytes:
        """Once all is taken: the start of a batch that a kill or a full disk cut short. It is unchecked."""
        data = self._place.read(SAMPLER.STREAM_BUFFER, CHECKSUM.size)
        self._damaged |= _MARK in data  # Nothing is written after a cut.
        return b"" if self._damaged else data

    def losses(self) -> tuple[int, int, int]:
        """The samples and the switches that were not written, and the bytes left out because of damage."""
        left_out = max(1, self._place.size() - self._place.offset) if self._damaged else 0
        data = self.first.read(PIPE_HEADER_SIZE, size := _AFTER_COUNTS - PIPE_HEADER_SIZE)
        if len(data) < size:
            return 0, 0, left_out
        samples, switches = _COUNTS.unpack(data[-_COUNTS.size :])
        if data != unwritten_batch(samples, switches) or max(samples, switches) >= 1 << 62:
            return 0, 0, left_out + size
        return samples, switches, left_out
