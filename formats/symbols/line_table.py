"""A unit's line table with its discriminators, which symbolic drops. Damage raises one of `DAMAGED`."""

import struct
from typing import NamedTuple

import numpy as np

from timeloom.formats.base.jit import kernel
from timeloom.formats.symbols.units import Bytes, Ints

_EXTENDED, _COPY, _ADVANCE_PC, _ADVANCE_LINE, _CONST_ADD_PC, _FIXED_ADVANCE_PC = 0, 1, 2, 3, 8, 9
_END_SEQUENCE, _SET_ADDRESS, _SET_DISCRIMINATOR = 1, 2, 4


class Sequence(NamedTuple):
    """Rows for one stretch of code. Each holds until the next one's address, and the last is the end."""

    addresses: Ints
    lines: Ints
    discriminators: Ints


@kernel
def _operand(program: Bytes, at: int, size: int, signed: bool) -> tuple[int, int]:
    """Of a fixed size, or with -1 as LEB128; and where it ends."""
    value = shift = 0
    while at < len(program) and (size < 0 or shift < 8 * size):
        byte = int(np.int64(program[at]))
        at += 1
        if shift < 64:
            value |= (byte & 127 if size < 0 else byte) << shift
        shift += 7 if size < 0 else 8
        if size < 0 and byte < 128:
            if signed and byte & 64 and shift < 64:
                value -= 1 << shift
            break
    return value, at


@kernel
def _run(program: Bytes, operands: Bytes, step: int, line_base: int, line_range: int, rows: Ints) -> int:
    """Fills rows of address, line, discriminator and whether a sequence ends. Returns how many, or -1."""
    first_special = len(operands) + 1
    at = count = address = discriminator = 0
    line = 1
    while at < len(program):
        opcode = int(np.int64(program[at]))
        at += 1
        ends = False
        if opcode >= first_special:
            address += (opcode - first_special) // line_range * step
            line += line_base + (opcode - first_special) % line_range
        elif opcode == _EXTENDED:
            size, at = _operand(program, at, -1, False)
            if not 0 < size <= len(program) - at:
                return -1
            ends = program[at] == _END_SEQUENCE
            if program[at] == _SET_ADDRESS:
                address, _ = _operand(program, at + 1, size - 1, False)
            elif program[at] == _SET_DISCRIMINATOR:
                discriminator, _ = _operand(program, at + 1, -1, False)
            at += size
        elif opcode == _ADVANCE_PC:
            amount, at = _operand(program, at, -1, False)
            address += amount * step
        elif opcode == _ADVANCE_LINE:
            amount, at = _operand(program, at, -1, True)
            line += amount
        elif opcode == _CONST_ADD_PC:
            address += (255 - first_special) // line_range * step
        elif opcode == _FIXED_ADVANCE_PC:
            amount, at = _operand(program, at, 2, False)
            address += amount
        else:
            for _ in range(operands[opcode - 1]):
                _, at = _operand(program, at, -1, False)
        if ends or opcode == _COPY or opcode >= first_special:
            row = rows[:, count]
            row[0], row[1], row[2], row[3] = address, line, discriminator, ends
            count, discriminator = count + 1, 0
        if ends:
            address, line = 0, 1
    return count


def sequences(section: bytes, at: int) -> list[Sequence]:
    """Those of the table that begins here in .debug_line."""
    length, version = struct.unpack_from("<IH", section, at)
    end, at = at + 4 + length, at + (8 if version == 5 else 6)
    header, step = struct.unpack_from("<IB", section, at)
    start, at = at + 4 + header, at + (7 if version >= 4 else 6)
    line_base, line_range, first_special = struct.unpack_from("<bBB", section, at)
    if not (2 <= version <= 5 and line_range and first_special and start <= end <= len(section)):
        raise ValueError("a line table of an unknown kind")
    operands = np.frombuffer(section, np.uint8, first_special - 1, at + 3)
    program = np.frombuffer(section, np.uint8, end - start, start)
    rows = np.empty((4, program.size), np.int64)  # A row takes at least a byte.
    if (count := _run(program, operands, step, line_base, line_range, rows)) < 0:
        raise ValueError("a line table cannot be read")
    ends = np.flatnonzero(rows[3, :count]) + 1
    return [Sequence(*part) for part in np.split(rows[:3, :count], ends, axis=1)[:-1]]
