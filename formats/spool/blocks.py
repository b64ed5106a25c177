"""The framing of a spool's `events` file, as in recorder/native/drain/blocks.h."""

import struct

import numpy as np

from timeloom.formats.base.c_enums import enums
from timeloom.formats.base.parts import Cursor, Part
from timeloom.formats.spool.definitions import BLOCK_HEADER
from timeloom.formats.spool.kernels import find_blocks

HEADER = BLOCK_HEADER
CLOCK = struct.Struct("=qqq")  # ticks, ns, settled
BEGIN = struct.Struct("=qqII")  # stream, ticks, pid, tid
BEGIN_IDS = struct.Struct("=qq")  # After that, from version 2: the thread's first stream, and its own tid
SHORT_PROCESS = struct.Struct("=qqIIIII4x")  # sequence, ticks, event, pid, parent, own pid, status
PROCESS = struct.Struct(SHORT_PROCESS.format + "qq")  # After those: tid, since
EVENTS = struct.Struct("=qqq")  # stream, ticks, count
END = struct.Struct("=qqq16s")  # stream, ticks, ending, name
NAME = struct.Struct(f"=q{enums('arena.h').GIVEN_NAME_BYTES}s")  # stream, name
TREE = struct.Struct("=qqqqIII4x")  # stream, start, end, since, current, new nodes, rows
STOPPED = struct.Struct("=q")  # ticks

_PIECE = 1 << 18
_C = enums("drain/blocks.h")
Kind, Ending = _C.enum("block_kind", "BLOCK_"), _C.enum("ending")


class BadBlock(Exception):
    """A block fails its checksum, or contradicts earlier ones."""


class Blocks:
    """Reads files a piece at a time. `place` is where the next block begins."""

    def __init__(self, parts: list[Part]) -> None:
        self.place = Cursor(parts)
        self.data = b""
        self.rows: list[list[int]] = []  # As `find_blocks` has them, for `data`. The next block is the last.

    def fill(self) -> bool:
        """Whether all of the next block is there. If so, `rows` has it."""
        while not self.rows:
            self.data = self.place.read(_PIECE)
            if len(self.data) >= HEADER.size and len(self.data) < (
                size := HEADER.size + HEADER.unpack_from(self.data)[2]
            ):
                self.data = self.place.read(min(size, HEADER.size + _C.MOST_BODY_BYTES))
            words = np.frombuffer(self.data, np.uint64, len(self.data) // 8)
            found = np.zeros((words.size // 2, 6), np.int64)
            count, bad = find_blocks(words, _C.MOST_BODY_BYTES, found)
            if bad and not count:
                raise BadBlock
            self.rows = found[:count][::-1].tolist()
            if self.rows or self.place.is_last:
                break
            if not self.place.move_on():
                raise BadBlock
        return bool(self.rows)
