"""The entries of a file's DWARF as a tree, each decoded when it is needed. Damage raises one of `DAMAGED`."""

import struct
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from enum import IntEnum
from functools import cache, cached_property, lru_cache

import numpy as np

from timeloom.formats.symbols.sections import DAMAGED, Sections
from timeloom.formats.symbols.units import (
    BLOCK_FORMS,
    Attribute,
    Entries,
    Form,
    Unit,
    Value,
    units,
)

_INDEXED_ADDRESSES = 0x1B, 0x29, 0x2A, 0x2B, 0x2C, 0x1F01
_INDEXED_STRINGS = 0x1A, 0x25, 0x26, 0x27, 0x28, 0x1F02
_NEAR_REFERENCES = range(0x11, 0x16)
_TYPE_UNIT, _LONGEST_CHAIN, _ALL_ONES = 2, 16, (1 << 64) - 1
# The kinds of item in a list of locations. Ranges have no default, so their later kinds are one less.
(
    _END,
    _BASE_INDEX,
    _INDEX_INDEX,
    _INDEX_LENGTH,
    _OFFSETS,
    _DEFAULT,
    _BASE,
    _START_END,
    _START_LENGTH,
    _VIEWS,
) = range(10)


class Tag(IntEnum):
    ARRAY = 0x01
    CLASS = 0x02
    ENUMERATION = 0x04
    PARAMETER = 0x05
    LEXICAL_BLOCK = 0x0B
    MEMBER = 0x0D
    POINTER = 0x0F
    REFERENCE = 0x10
    STRUCTURE = 0x13
    SUBROUTINE = 0x15
    TYPEDEF = 0x16
    UNION = 0x17
    INHERITANCE = 0x1C
    INLINED = 0x1D
    POINTER_TO_MEMBER = 0x1F
    SUBRANGE = 0x21
    BASE = 0x24
    CONST = 0x26
    ENUMERATOR = 0x28
    SUBPROGRAM = 0x2E
    VOLATILE = 0x35
    RESTRICT = 0x37
    UNSPECIFIED = 0x3B
    RVALUE_REFERENCE = 0x42
    ATOMIC = 0x47
    PARAMETER_PACK = 0x4108


class Cursor:
    def __init__(self, data: bytes, at: int = 0) -> None:
        self.data, self.at = data, at

    def take(self, size: int) -> bytes:
        if not 0 <= self.at <= len(self.data) - size:
            raise ValueError("DWARF ends too soon")
        self.at += size
        return self.data[self.at - size : self.at]

    def fixed(self, size: int, signed: bool = False) -> int:
        return int.from_bytes(self.take(size), "little", signed=signed)

    def leb128(self, signed: bool = False) -> int:
        value = 0
        for shift in range(0, 133, 7):
            value |= ((byte := self.fixed(1)) & 127) << shift
            if byte < 128:
                return value - (128 << shift if signed and byte & 64 else 0)
        raise ValueError("a number has no end")


class Dwarf:
    """`image` is an ELF file that has all of it."""

    def __init__(self, image: bytes) -> None:
        self.section = cache(Sections(image).__getitem__)
        self.entries = Entries(self.section("debug_info"), self.section("debug_abbrev"))
        self._units = list(units(self.entries.info))
        self._starts = [unit.start for unit in self._units]
        self.outline = lru_cache(maxsize=32)(self.entries.outline)
        self.root = cache(lambda unit: Entry(self, unit, 0))

    def at(self, offset: int) -> "Entry":
        unit = self._units[bisect_right(self._starts, offset) - 1]
        offsets = self.outline(unit).offsets
        if offsets[index := int(offsets.searchsorted(offset))] != offset:
            raise ValueError("a reference leads to no entry")
        return Entry(self, unit, index)

    @cached_property
    def by_signature(self) -> dict[int, int]:
        """The offsets of the types that have units of their own."""
        info, found = self.entries.info, {}
        for unit in self._units:
            if unit.version == 5 and info[unit.start + 6] == _TYPE_UNIT:
                signature, offset = struct.unpack_from("<qI", info, unit.start + 12)
                found[signature] = unit.start + offset
        return found

    def functions(self) -> Iterator["Entry"]:
        """Those that have code. A damaged unit has none."""
        for unit in self._units:
            with suppress(*DAMAGED):
                outline = self.outline(unit)
                for index in np.flatnonzero(
                    (outline.tags == Tag.SUBPROGRAM) & (outline.has_code > 0)
                ).tolist():
                    yield Entry(self, unit, index)


class Entry:
    def __init__(self, dwarf: Dwarf, unit: Unit, index: int) -> None:
        self._dwarf, self.unit, self._index = dwarf, unit, index
        outline = dwarf.outline(unit)
        self.offset, self.tag = int(outline.offsets[index]), int(outline.tags[index])

    @cached_property
    def values(self) -> dict[int, Value]:
        return self._dwarf.entries.entry(self.unit, self.offset)

    @property
    def root(self) -> "Entry":
        return self._dwarf.root(self.unit)

    def unit_has(self, *tags: Tag) -> bool:
        return bool(np.isin(self._dwarf.outline(self.unit).tags, tags).any())

    def children(self, *tags: Tag) -> Iterator["Entry"]:
        outline, index = self._dwarf.outline(self.unit), self._index + 1
        while index < outline.ends[self._index]:
            if outline.tags[index] in tags:
                yield Entry(self._dwarf, self.unit, index)
            index = int(outline.ends[index])

    def lineage(self, *links: Attribute) -> Iterator["Entry"]:
        """Itself, the entry that one of these attributes leads to, and so on."""
        entry: Entry | None = self
        for _ in range(_LONGEST_CHAIN):
            if entry is None:
                return
            yield entry
            entry = next(filter(None, map(entry.target, links)), None)
        raise ValueError("entries refer to each other in a circle")

    def owner(self, name: Attribute) -> "Entry":
        """The entry that has an attribute on behalf of this one, or else itself."""
        lineage = self.lineage(Attribute.ABSTRACT_ORIGIN, Attribute.SPECIFICATION)
        return next((entry for entry in lineage if name in entry.values), self)

    def target(self, name: Attribute) -> "Entry | None":
        if (value := self.values.get(name)) is None:
            return None
        if value.form == Form.REF_SIG8:
            return self._dwarf.at(self._dwarf.by_signature[value.number])
        if value.form != Form.REF_ADDR and value.form not in _NEAR_REFERENCES:
            raise ValueError("a reference leads to another file")
        return self._dwarf.at(value.number + (0 if value.form == Form.REF_ADDR else self.unit.start))

    def block(self, name: Attribute) -> bytes | None:
        if (value := self.values.get(name)) is None or value.form not in BLOCK_FORMS:
            return None
        return self._dwarf.entries.info[value.end - value.number : value.end]

    def number(self, name: Attribute, default: int = 0) -> int:
        """A constant or a flag. Only a form that says so is signed."""
        if (value := self.values.get(name)) is None:
            return default
        if value.form in BLOCK_FORMS or value.form in _NEAR_REFERENCES:
            raise ValueError("a number is computed while the program runs")
        if value.form == Form.SDATA:
            return Cursor(self._dwarf.entries.info, value.start).leb128(signed=True)
        if value.form == Form.IMPLICIT:
            return Cursor(self._dwarf.entries.table, value.form_at + 1).leb128(signed=True)
        return 1 if value.form == Form.FLAG_PRESENT else value.number & _ALL_ONES

    def text(self, name: Attribute) -> str:
        if (value := self.values.get(name)) is None:
            return ""
        section, at = "debug_line_str" if value.form == Form.LINE_STRP else "debug_str", value.number
        if value.form == Form.STRING:
            section, at = "debug_info", value.start
        elif value.form in _INDEXED_STRINGS:
            at = self._indexed("debug_str_offsets", Attribute.STR_OFFSETS_BASE, at, 4)
        elif value.form not in (Form.STRP, Form.LINE_STRP):
            raise ValueError("a name lies in another file")
        strings = self._dwarf.section(section)
        return strings[at : strings.index(0, at)].decode(errors="replace")

    def _indexed(self, section: str, base: Attribute, index: int, size: int) -> int:
        return Cursor(self._dwarf.section(section), self.root.number(base) + index * size).fixed(size)

    def _address(self, index: int) -> int:
        return self._indexed("debug_addr", Attribute.ADDR_BASE, index, 8)

    def _place(self, name: Attribute, base: int = 0) -> int:
        """An address. One that is given as a plain number counts from `base`."""
        if (value := self.values.get(name)) is None:
            return base
        if value.form in _INDEXED_ADDRESSES:
            return self._address(value.number)
        return value.number if value.form == Form.ADDRESS else base + self.number(name)

    @property
    def _low(self) -> int:
        return self._place(Attribute.LOW_PC)

    def ranges(self) -> list[tuple[int, int]]:
        """The start and the end of each stretch of its code."""
        if Attribute.RANGES not in self.values:
            return [(low := self._low, self._place(Attribute.HIGH_PC, low))]
        return [(start, end) for start, end, _ in self.listed(Attribute.RANGES)]

    def starts(self) -> list[int]:
        return [start for start, _ in self.ranges()]

    def listed(self, name: Attribute) -> Iterator[tuple[int, int, bytes]]:
        """The start, the end and any expression of each item in a list of ranges or of locations."""
        value, located = self.values[name], name != Attribute.RANGES
        base = Attribute.LOCLISTS_BASE if located else Attribute.RNGLISTS_BASE
        section, at = "debug_loclists" if located else "debug_rnglists", value.number
        if self.unit.version < 5 and located and base in self.root.values:
            return self._split_items(Cursor(self._dwarf.section(section), self.root.number(base) + at))
        if self.unit.version < 5:
            return self._pairs(
                Cursor(self._dwarf.section("debug_loc" if located else "debug_ranges"), at), located
            )
        if value.form in (Form.LOCLISTX, Form.RNGLISTX):
            at = self.root.number(base) + self._indexed(section, base, at, 4)
        return self._items(Cursor(self._dwarf.section(section), at), located)

    def view(self, item: int) -> int:
        """How many steps that need no code gcc counts before an item of its location list begins."""
        if (value := self.values.get(Attribute.GNU_LOCVIEWS)) is None:
            return 0
        is_split = Attribute.LOCLISTS_BASE in self.root.values
        section = "debug_loclists" if is_split or self.unit.version == 5 else "debug_loc"
        data = Cursor(self._dwarf.section(section), self.root.number(Attribute.LOCLISTS_BASE) + value.number)
        return [data.leb128() for _ in range(2 * item + 1)][-1]

    def _pairs(self, data: Cursor, located: bool) -> Iterator[tuple[int, int, bytes]]:
        base = self.root._low
        while (pair := (data.fixed(8), data.fixed(8))) != (0, 0):
            if pair[0] == _ALL_ONES:
                base = pair[1]
            else:
                yield base + pair[0], base + pair[1], data.take(data.fixed(2)) if located else b""

    def _split_items(self, data: Cursor) -> Iterator[tuple[int, int, bytes]]:
        """As a .dwo file had them before DWARF 5."""
        while kind := data.fixed(1):
            if kind not in (_INDEX_INDEX, _INDEX_LENGTH):
                raise ValueError("a list has an item of an unknown kind")
            start = self._address(data.leb128())
            end = start + data.fixed(4) if kind == _INDEX_LENGTH else self._address(data.leb128())
            yield start, end, data.take(data.fixed(2))

    def _items(self, data: Cursor, located: bool) -> Iterator[tuple[int, int, bytes]]:
        base = self.root._low
        while kind := data.fixed(1):
            kind += not located and kind >= _DEFAULT
            if kind in (_BASE, _BASE_INDEX):
                base = data.fixed(8) if kind == _BASE else self._address(data.leb128())
                continue
            if kind in (_OFFSETS, _VIEWS):
                start, end = base + data.leb128(), base + data.leb128()
            elif kind in (_INDEX_INDEX, _INDEX_LENGTH):
                start, second = self._address(data.leb128()), data.leb128()
                end = start + second if kind == _INDEX_LENGTH else self._address(second)
            elif kind in (_START_END, _START_LENGTH):
                start = data.fixed(8)
                end = start + data.leb128() if kind == _START_LENGTH else data.fixed(8)
            else:
                raise ValueError("a list has an item of an unknown kind")
            if kind != _VIEWS:
                yield start, end, data.take(data.leb128()) if located else b""
