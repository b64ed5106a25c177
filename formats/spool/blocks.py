"""The framing of a spool's `events` file, as in recorder/native/drain/blocks.h."""

import os
import struct
from enum import IntEnum
from typing import BinaryIO

import numpy as np

from timeloom.formats.spool.kernels import checksum

HEADER = struct.Struct("=QII")  # checksum, kind, size
CLOCK = struct.Struct("=qqq")  # ticks, ns, settled
BEGIN = struct.Struct("=qqII")  # stream, ticks, pid, tid
EVENTS = struct.Struct("=qqq")  # stream, ticks, count
END = struct.Struct("=qqq16s")  # stream, ticks, ending, name
TREE = struct.Struct("=qqqqIII4x")  # stream, start, end, since, current, new nodes, rows
STOPPED = struct.Struct("=q")  # ticks

ENDED_IN_ORDER = 0

_MOST_BODY_BYTES = 1 << 20


class Kind(IntEnum):
    CLOCK = 1
    DEFINITIONS = 2
    BEGIN = 3
    EVENTS = 4
    END = 5
    COUNTS = 6
    CLOSE = 7
    TREE = 8
    SPILLED = 9
    STOPPED = 10
    TRANSFERS = 11


class BadBlock(Exception):
    """A block fails its checksum, or contradicts earlier ones."""


def read_block(file: BinaryIO, offset: int) -> tuple[int, memoryview] | None:
    """The kind and body of the block at `offset`, or None if the file does not yet hold all of it."""
    header = os.pread(file.fileno(), HEADER.size, offset)
    if len(header) < HEADER.size:
        return None
    expected, kind, size = HEADER.unpack(header)
    if size % 8 or size > _MOST_BODY_BYTES:
        raise BadBlock
    block = os.pread(file.fileno(), HEADER.size + size, offset)
    if len(block) < HEADER.size + size:
        return None
    if int(checksum(np.frombuffer(block, np.uint64, offset=8))) != expected:
        raise BadBlock
    return kind, memoryview(block)[HEADER.size :]
