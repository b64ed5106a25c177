"""Decodes the units of DWARF: the tree of their entries, and each one's values. Damage raises."""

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
    SDATA = 0x0D
    STRP = 0x0E
    REF_ADDR = 0x10
    REF4 = 0x13
    SEC_OFFSET = 0x17
    FLAG_PRESENT = 0x19
    REF_SUP4 = 0x1C
    STRP_SUP = 0x1D
    LINE_STRP = 0x1F
    REF_SIG8 = 0x20
    IMPLICIT = 0x21
    LOCLISTX = 0x22
    RNGLISTX = 0x23
    REF_ALT = 0x1F20
    STRP_ALT = 0x1F21


class Attribute(IntEnum):
    LOCATION = 0x02
    NAME = 0x03
    BYTE_SIZE = 0x0B
    BIT_OFFSET = 0x0C
    BIT_SIZE = 0x0D
    STMT_LIST = 0x10
    LOW_PC = 0x11
    HIGH_PC = 0x12
    LANGUAGE = 0x13
    COMP_DIR = 0x1B
    CONST_VALUE = 0x1C
    PRODUCER = 0x25
    PROTOTYPED = 0x27
    UPPER_BOUND = 0x2F
    ABSTRACT_ORIGIN = 0x31
    ARTIFICIAL = 0x34
    CALLING_CONVENTION = 0x36
    COUNT = 0x37
    DATA_MEMBER_LOCATION = 0x38
    DECL_LINE = 0x3B
    DECLARATION = 0x3C
    ENCODING = 0x3E
    EXTERNAL = 0x3F
    FRAME_BASE = 0x40
    SPECIFICATION = 0x47
    TYPE = 0x49
    VIRTUALITY = 0x4C
    RANGES = 0x55
    CALL_LINE = 0x59
    SIGNATURE = 0x69
    DATA_BIT_OFFSET = 0x6B
    LINKAGE_NAME = 0x6E
    STR_OFFSETS_BASE = 0x72
    ADDR_BASE = 0x73
    RNGLISTS_BASE = 0x74
    DWO_NAME = 0x76
    CALL_ALL_CALLS = 0x7A
    ALIGNMENT = 0x88
    DELETED = 0x8A
    DEFAULTED = 0x8B
    LOCLISTS_BASE = 0x8C
    MIPS_LINKAGE_NAME = 0x2007
    GNU_VECTOR = 0x2107
    GNU_ALL_CALL_SITES = 0x2117
    GNU_DWO_NAME = 0x2130
    GNU_DWO_ID = 0x2131
    GNU_RANGES_BASE = 0x2132
    GNU_ADDR_BASE = 0x2133
    GNU_DISCRIMINATOR = 0x2136
    GNU_LOCVIEWS = 0x2137


_UNKNOWN, _NUMBER, _TEXT, _BLOCK, _BLOCK_1, _BLOCK_2, _BLOCK_4 = range(-1, -8, -1)
_IMPLICIT, _MOST_CODES, _ENTRY_ROOM, _USUAL_ENTRY_BYTES = int(Form.IMPLICIT), 1 << 16, 256, 6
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
BLOCK_FORMS = {form for size, forms in _FORMS_BY_SIZE.items() if size <= _BLOCK for form in forms}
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
def _index(table: Bytes, at: int, places: Ints, tags: Ints) -> int:
    """Notes where the attributes of each abbreviation are listed, and its tag. Returns the highest code."""
    highest = 0
    while True:
        code, at = _number(table, at, -1)
        if not 0 < code < len(places):
            return highest
        tags[code], at = _number(table, at, -1)
        at += 1
        places[code], highest = at, max(highest, code)
        form = 1
        while form:
            _, at = _number(table, at, -1)
            form, at = _number(table, at, -1)
            if form == _IMPLICIT:
                _, at = _number(table, at, -1)


@kernel
def _value(unit: Bytes, at: int, table: Bytes, listed: int, form: int, sizes: Ints) -> tuple[int, int, int]:
    """A number or a block's length; where it ends, or -1; and where the next attribute is listed."""
    size, value = sizes[form] if 0 < form < len(sizes) else _UNKNOWN, 0
    if size == _UNKNOWN or at + size > len(unit):
        return 0, -1, listed
    if form == _IMPLICIT:
        value, listed = _number(table, listed, -1)
    elif size == _TEXT:
        while at < len(unit) and unit[at]:
            at += 1
        at += 1
    elif size <= _BLOCK:
        value, at = _number(unit, at, -1 if size == _BLOCK else 1 << _BLOCK_1 - size)
        at = at + value if 0 <= value <= len(unit) - at else -1
    else:
        value, at = _number(unit, at, size)
    return value, at, listed


@kernel
def _walk(unit: Bytes, at: int, table: Bytes, places: Ints, sizes: Ints, one: bool, rows: Ints) -> int:
    """Lists one entry's attributes, or else all that have four bytes. Returns how many, or -1."""
    count = 0
    while at < len(unit):
        code, at = _number(unit, at, -1)
        if not code and not one:
            continue
        if not 0 < code < len(places) or not places[code]:
            return -1
        listed = places[code]
        while True:
            name, form_at = _number(table, listed, -1)
            form, listed = _number(table, form_at, -1)
            if not form:
                break
            start = at
            value, at, listed = _value(unit, at, table, listed, form, sizes)
            if at < 0 or count == len(rows):
                return -1
            if one or sizes[form] == 4:
                row = rows[count]
                row[0], row[1], row[2], row[3], row[4], row[5] = name, form, value, start, at, form_at
                count += 1
        if one:
            break
    return count


@kernel
def _outline(unit: Bytes, at: int, table: Bytes, places: Ints, tags: Ints, sizes: Ints, rows: Ints) -> int:
    """Fills the rows of an Outline. Returns how many entries there are, or -1."""
    count, parent = 0, -1
    while at < len(unit):
        start = at
        code, at = _number(unit, at, -1)
        if not code:
            if parent >= 0:
                rows[2, parent], parent = count, rows[3, parent]
            continue
        if not 0 < code < len(places) or not 0 < places[code] <= len(table):
            return -1
        listed, has_code = places[code], 0
        while True:
            name, listed = _number(table, listed, -1)
            form, listed = _number(table, listed, -1)
            if not form:
                break
            _, at, listed = _value(unit, at, table, listed, form, sizes)
            if at < 0:
                return -1
            if name == Attribute.LOW_PC or name == Attribute.RANGES:
                has_code = 1
        if count < rows.shape[1]:
            row = rows[:, count]
            row[0], row[1], row[2], row[3], row[4] = start, tags[code], count + 1, parent, has_code
            parent = count if table[places[code] - 1] else parent
        count += 1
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


class Outline(NamedTuple):
    """The tree of a unit's entries, each of which is known by its place in these."""

    offsets: Ints
    tags: Ints
    ends: Ints  # The first entry that is not below it.
    parents: Ints
    has_code: Ints


class Entries:
    """`info` holds units, and `table` their abbreviations."""

    def __init__(self, info: bytes, table: bytes) -> None:
        self.info, self.table = info, table
        self._codes: dict[int, Ints] = {}

    def _arrays(self, unit: Unit) -> tuple[Bytes, Bytes, Ints, Ints]:
        """The data up to its end, the table, and the place and the tag of each of its abbreviations."""
        info, table = np.frombuffer(self.info, np.uint8, unit.end), np.frombuffer(self.table, np.uint8)
        if unit.table not in self._codes:
            codes = np.zeros((2, min(len(table), _MOST_CODES) + 2), np.int64)
            self._codes[unit.table] = codes[:, : _index(table, unit.table, codes[0], codes[1]) + 1].copy()
        return info, table, self._codes[unit.table][0], self._codes[unit.table][1]

    def unused_code(self, unit: Unit) -> int:
        """One that none of its abbreviations has."""
        return len(self._arrays(unit)[2])

    def _rows(self, unit: Unit, at: int, one: bool) -> Ints:
        info, table, places, _ = self._arrays(unit)
        rows = np.empty((_ENTRY_ROOM if one else (unit.end - at) // 4 + 1, len(Value._fields)), np.int64)
        count = _walk(info, at, table, places, _SIZES, one, rows)
        if count < 0:
            raise ValueError("an entry cannot be read")
        return rows[:count]

    def entry(self, unit: Unit, at: int) -> dict[int, Value]:
        return {row[0]: Value(*row) for row in self._rows(unit, at, True).tolist()}

    def root(self, unit: Unit) -> dict[int, Value]:
        return self.entry(unit, unit.root)

    def offsets(self, unit: Unit) -> Ints:
        """The columns of all its values that have four bytes."""
        return self._rows(unit, unit.root, False).T

    def outline(self, unit: Unit) -> Outline:
        info, table, places, tags = self._arrays(unit)
        count = (unit.end - unit.root) // _USUAL_ENTRY_BYTES
        while True:
            rows = np.empty((len(Outline._fields), count), np.int64)
            if (count := _outline(info, unit.root, table, places, tags, _SIZES, rows)) < 0:
                raise ValueError("an entry cannot be read")
            if count <= rows.shape[1]:
                return Outline(*rows[:, :count])


def add_to(data: bytearray, places: Ints, amount: int) -> None:
    """To the four-byte number at each of these places."""
    numbers: NDArray[np.uint32] = np.ndarray((max(len(data) - 3, 0),), "<u4", data, strides=(1,))
    numbers[places] += np.uint32(amount % (1 << 32))


def leb128(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + leb128(number >> 7)
