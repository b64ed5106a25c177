"""Finds the values in a unit of DWARF that point elsewhere, so that units can be moved. Damage raises."""

import struct
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from timeloom.formats.base.jit import kernel

Bytes = NDArray[np.uint8]
Ints = NDArray[np.int64]


class Form(IntEnum):
    ADDRESS = 0x01
    DATA2 = 0x05
    STRING = 0x08
    STRP = 0x0E
    REF_ADDR = 0x10
    REF4 = 0x13
    SEC_OFFSET = 0x17
    REF_SUP4 = 0x1C
    STRP_SUP = 0x1D
    LINE_STRP = 0x1F
    REF_ALT = 0x1F20
    STRP_ALT = 0x1F21


class Attribute(IntEnum):
    LOCATION = 0x02
    STMT_LIST = 0x10
    LOW_PC = 0x11
    LANGUAGE = 0x13
    COMP_DIR = 0x1B
    RANGES = 0x55
    STR_OFFSETS_BASE = 0x72
    ADDR_BASE = 0x73
    RNGLISTS_BASE = 0x74
    DWO_NAME = 0x76
    GNU_DWO_NAME = 0x2130
    GNU_DWO_ID = 0x2131
    GNU_RANGES_BASE = 0x2132
    GNU_ADDR_BASE = 0x2133


_UNKNOWN, _NUMBER, _TEXT, _BLOCK, _BLOCK_1, _BLOCK_2, _BLOCK_4 = range(-1, -8, -1)
_IMPLICIT, _MOST_CODES, _ROOT_ROOM = 0x21, 1 << 16, 256
_FORMS_BY_SIZE = {
    0: (0x19, _IMPLICIT),
    1: (0x0B, 0x0C, 0x11, 0x25, 0x29),
    2: (0x05, 0x12, 0x26, 0x2A),
    3: (0x27, 0x2B),
    4: (0x06, 0x0E, 0x10, 0x13, 0x17, 0x1C, 0x1D, 0x1F, 0x28, 0x2C, 0x1F20, 0x1F21),
    8: (0x01, 0x07, 0x14, 0x20, 0x24),
    16: (0x1E,),
    _NUMBER: (0x0D, 0x0F, 0x15, 0x1A, 0x1B, 0x22, 0x23, 0x1F01, 0x1F02),
    _TEXT: (0x08,),
    _BLOCK: (0x09, 0x18),
    _BLOCK_1: (0x0A,),
    _BLOCK_2: (0x03,),
    _BLOCK_4: (0x04,),
}
_SIZES = np.full(Form.STRP_ALT + 1, _UNKNOWN, np.int64)
for _size, _forms in _FORMS_BY_SIZE.items():
    _SIZES[list(_forms)] = _size


@kernel
def _number(data: Bytes, at: int, size: int) -> tuple[int, int]:
    """Of a fixed size, or else LEB128; and where it ends. Past the end of the data, it is 0."""
    value = shift = 0
    while at < len(data) and (size < 0 or shift < 8 * size):
        byte = int(np.int64(data[at]))
        at += 1
        if shift < 64:
            value |= (byte & 127 if size < 0 else byte) << shift
        shift += 7 if size < 0 else 8
        if size < 0 and byte < 128:
            break
    return value, at


@kernel
def _index(table: Bytes, at: int, places: Ints) -> int:
    """Notes where the attributes of each abbreviation are listed. Returns the highest code."""
    highest = 0
    while True:
        code, at = _number(table, at, -1)
        if not 0 < code < len(places):
            return highest
        _, at = _number(table, at, -1)
        at += 1
        places[code], highest = at, max(highest, code)
        form = 1
        while form:
            _, at = _number(table, at, -1)
            form, at = _number(table, at, -1)
            if form == _IMPLICIT:
                _, at = _number(table, at, -1)


@kernel
def _walk(unit: Bytes, at: int, table: Bytes, places: Ints, sizes: Ints, root: bool, rows: Ints) -> int:
    """Lists the root's attributes, or else all that have four bytes. Returns how many, or -1."""
    count = 0
    while at < len(unit):
        code, at = _number(unit, at, -1)
        if not code and not root:
            continue
        if not 0 < code < len(places) or not places[code]:
            return -1
        listed = places[code]
        while True:
            name, form_at = _number(table, listed, -1)
            form, listed = _number(table, form_at, -1)
            if not form:
                break
            size = sizes[form] if 0 < form < len(sizes) else _UNKNOWN
            start, value = at, 0
            if size == _UNKNOWN or count == len(rows) or at + size > len(unit):
                return -1
            if form == _IMPLICIT:
                value, listed = _number(table, listed, -1)
            elif size == _TEXT:
                while at < len(unit) and unit[at]:
                    at += 1
                at += 1
            elif size <= _BLOCK:
                length, at = _number(unit, at, -1 if size == _BLOCK else 1 << _BLOCK_1 - size)
                if not 0 <= length <= len(unit) - at:
                    return -1
                at += length
            else:
                value, at = _number(unit, at, size)
            if root or size == 4:
                row = rows[count]
                row[0], row[1], row[2], row[3], row[4], row[5] = name, form, value, start, at, form_at
                count += 1
        if root:
            break
    return count


class Unit(NamedTuple):
    start: int
    root: int  # Where its entries begin.
    end: int
    version: int
    table: int  # Where its abbreviations are.
    split_id: int | None  # In the header since DWARF 5.


def units(info: bytes | bytearray) -> Iterator[Unit]:
    """Those of 32-bit DWARF for 64-bit code. Any other raises."""
    start = 0
    while start < len(info):
        length, version = struct.unpack_from("<IH", info, start)
        root, end, split_id = start + 11, start + 4 + length, None
        if version == 5:
            kind, width, table = struct.unpack_from("<BBI", info, start + 6)
            root = start + {1: 12, 3: 12, 4: 20, 5: 20, 2: 24, 6: 24}[kind]
            split_id = struct.unpack_from("<q", info, start + 12)[0] if kind in (4, 5) else None
        else:
            table, width = struct.unpack_from("<IB", info, start + 6)
        if not (2 <= version <= 5 and width == 8 and root <= end <= len(info)):
            raise ValueError("a unit of an unknown kind")
        yield Unit(start, root, end, version, table, split_id)
        start = end


class Value(NamedTuple):
    """An attribute of an entry. `Entries.offsets` has a column for each field."""

    name: int
    form: int
    number: int
    start: int
    end: int
    form_at: int  # In the abbreviations.


class Entries:
    """`info` holds units, and `table` their abbreviations."""

    def __init__(self, info: bytes, table: bytes) -> None:
        self.info, self.table = info, table
        self._places: dict[int, Ints] = {}

    def _rows(self, unit: Unit, root: bool) -> Ints:
        info, table = np.frombuffer(self.info, np.uint8, unit.end), np.frombuffer(self.table, np.uint8)
        if unit.table not in self._places:
            places = np.zeros(min(len(table), _MOST_CODES) + 1, np.int64)
            self._places[unit.table] = places[: _index(table, unit.table, places) + 1].copy()
        rows = np.empty(
            (_ROOT_ROOM if root else (unit.end - unit.root) // 4 + 1, len(Value._fields)), np.int64
        )
        count = _walk(info, unit.root, table, self._places[unit.table], _SIZES, root, rows)
        if count < 0:
            raise ValueError("an entry cannot be read")
        return rows[:count]

    def root(self, unit: Unit) -> dict[int, Value]:
        return {row[0]: Value(*row) for row in self._rows(unit, True).tolist()}

    def offsets(self, unit: Unit) -> Ints:
        """The columns of all its values that have four bytes."""
        return self._rows(unit, False).T


def add_to(data: bytearray, places: Ints, amount: int) -> None:
    """To the four-byte number at each of these places."""
    numbers: NDArray[np.uint32] = np.ndarray((max(len(data) - 3, 0),), "<u4", data, strides=(1,))
    numbers[places] += np.uint32(amount % (1 << 32))


def leb128(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + leb128(number >> 7)
