"""The framing of a spool's `events` file, as in recorder/native/drain/blocks.h."""

import os
import struct
from typing import BinaryIO

import numpy as np

from timeloom.formats.base.c_enums import enums
from timeloom.formats.spool.kernels import checksum

HEADER = struct.Struct("=QII")  # checksum, kind, size
CLOCK = struct.Struct("=qqq")  # ticks, ns, settled
BEGIN = struct.Struct("=qqII")  # stream, ticks, pid, tid
BEGIN_IDS = struct.Struct("=qq")  # After that, from version 2: the thread's first stream, and its own tid
PROCESS = struct.Struct("=qqIIIII4x")  # sequence, ticks, event, pid, parent, own pid, status
EVENTS = struct.Struct("=qqq")  # stream, ticks, count
END = struct.Struct("=qqq16s")  # stream, ticks, ending, name
TREE = struct.Struct("=qqqqIII4x")  # stream, start, end, since, current, new nodes, rows
STOPPED = struct.Struct("=q")  # ticks

_C = enums("drain/blocks.h")
Kind, Ending = _C.enum("block_kind", "BLOCK_"), _C.enum("ending")


class BadBlock(Exception):
    """A block fails its checksum, or contradicts earlier ones."""


def read_block(file: BinaryIO, offset: int) -> tuple[int, memoryview] | None:
    """The kind and body of the block at `offset`, or None if the file does not yet hold all of it."""
    header = os.pread(file.fileno(), HEADER.size, offset)
    if len(header) < HEADER.size:
        return None
    expected, kind, size = HEADER.unpack(header)
    if size % 8 or size > _C.MOST_BODY_BYTES:
        raise BadBlock
    block = os.pread(file.fileno(), HEADER.size + size, offset)
    if len(block) < HEADER.size + size:
        return None
    if int(checksum(np.frombuffer(block, np.uint64, offset=8))) != expected:
        raise BadBlock
    return kind, memoryview(block)[HEADER.size :]
