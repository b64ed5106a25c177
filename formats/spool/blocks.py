"""The framing of a spool's `events` file, as in recorder/native/drain/blocks.h."""

import os
import struct
from typing import BinaryIO

import numpy as np

from timeloom.formats.base.c_enums import enums
from timeloom.formats.spool.kernels import find_blocks

HEADER = struct.Struct("=QII")  # checksum, kind, size
CLOCK = struct.Struct("=qqq")  # ticks, ns, settled
BEGIN = struct.Struct("=qqII")  # stream, ticks, pid, tid
BEGIN_IDS = struct.Struct("=qq")  # After that, from version 2: the thread's first stream, and its own tid
PROCESS = struct.Struct("=qqIIIII4x")  # sequence, ticks, event, pid, parent, own pid, status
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
    """Reads a file a piece at a time. `offset` is where the next block begins."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self.offset = file, 0
        self.data = b""
        self.rows: list[list[int]] = []  # As `find_blocks` has them, for `data`. The next block is the last.

    def fill(self) -> bool:
        """Whether the file holds all of the next block. If so, `rows` has it."""
        if not self.rows:
            self.data = os.pread(self._file.fileno(), _PIECE, self.offset)
            if len(self.data) >= HEADER.size and len(self.data) < (
                size := HEADER.size + HEADER.unpack_from(self.data)[2]
            ):
                self.data = os.pread(
                    self._file.fileno(), min(size, HEADER.size + _C.MOST_BODY_BYTES), self.offset
                )
            words = np.frombuffer(self.data, np.uint64, len(self.data) // 8)
            found = np.zeros((words.size // 2, 6), np.int64)
            count, bad = find_blocks(words, _C.MOST_BODY_BYTES, found)
            if bad and not count:
                raise BadBlock
            self.rows = found[:count][::-1].tolist()
        return bool(self.rows)
