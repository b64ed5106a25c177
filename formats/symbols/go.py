"""Names, lines and inlined calls from the table that Go's runtime keeps, which stripping leaves in place.

These are the layouts since Go 1.18, on 64-bit little-endian machines. recorder/native/unwind/go.c reads the
sizes of frames from the same table.
"""

import re
import struct
from bisect import bisect_right
from contextlib import suppress
from typing import BinaryIO, NamedTuple

import numpy as np

from timeloom.formats.symbols.elf import Elf, SourceFrame, Symbol

_MAGIC = re.compile(rb"[\xf0\xf1]\xff\xff\xff\0\0[\x01\x02\x04]\x08")
_HEADER = struct.Struct("<B5xBxQ16x5Q")
_HOMES = ".gopclntab", ".data.rel.ro.gopclntab", ".data.rel.ro"  # A C linker merges it into the last.
_INLINE_INDEX, _INLINE_TREE = 2, 3  # Among a function's tables of values, and among its other data.
_TEXT = 22  # A word of the runtime's record of the module.
_DEEPEST = 200
_DAMAGED = (OSError, ValueError, IndexError, OverflowError, struct.error)


class _Layout(NamedTuple):
    function: struct.Struct  # Entry, name, files, lines, count of tables, unit, and count of other data.
    call: struct.Struct  # An inlined call's name, and the place of an instruction of its caller.
    other_data: int  # A word of the record of the module.


_LAYOUTS = {
    0xF0: _Layout(struct.Struct("<II12x4I3xB"), struct.Struct("<12xII"), 38),
    0xF1: _Layout(struct.Struct("<II12x4I7xB"), struct.Struct("<4xII4x"), 40),
}


class _Memory:
    """The file as the loader would lay it out."""

    def __init__(self, elf: Elf, file: BinaryIO) -> None:
        self._elf, self._file, self._size = elf, file, file.seek(0, 2)
        self.sections = {section.name: section for section in elf.sections if section.stored}

    def from_(self, address: int) -> bytes:
        """To the end of the section."""
        ends = [each.end for each in self.sections.values() if each.start <= address < each.end]
        for offset, size, start in self._elf.segments:
            if ends and start <= address < start + size:
                self._file.seek(offset + address - start)
                return self._file.read(min(ends[0] - address, self._size))
        return b""

    def of(self, *names: str) -> tuple[int, bytes]:
        """The address and contents of the first of these sections that is there."""
        section = next((self.sections[name] for name in names if name in self.sections), None)
        return (section.start, self.from_(section.start)) if section else (0, b"")

    def module_record(self, header: int, names: int) -> list[int]:
        """Its words. It begins with these two pointers, which some linkers leave to relocations."""
        start, data = self.of(".go.module", ".noptrdata")
        words = np.frombuffer(data, "<u8", len(data) // 8).copy()
        _, table = self.of(".rela.dyn", ".rela")
        slots, _, values = np.frombuffer(table, "<u8", len(table) // 24 * 3).reshape(-1, 3).T
        places = (slots - np.uint64(start)) // np.uint64(8)
        words[places[places < len(words)]] = values[places < len(words)]
        at = int(np.flatnonzero((words[:-1] == header) & (words[1:] == names))[0])
        return list(words[at : at + 64].tolist())


class GoTable:
    def __init__(self, memory: _Memory, address: int, data: bytes) -> None:
        self._data = data
        version, self._quantum, count, self._names, self._units, self._files, self._values, index = (
            _HEADER.unpack_from(data)
        )
        self._layout = _LAYOUTS[version]
        record = memory.module_record(address, address + self._names)
        self._text, self._other = record[_TEXT], memory.from_(record[self._layout.other_data])
        pairs = np.frombuffer(data, "<u4", 2 * count + 1, index).tolist()
        self._starts: list[int] = [self._text + offset for offset in pairs[::2]]  # And the end of the last.
        self._records: list[int] = [index + offset for offset in pairs[1::2]]
        self._runs: dict[int, tuple[list[int], list[int]]] = {}
        self.names = set(data[self._names : self._units].decode(errors="replace").split("\0"))
        names = (self._name(self._number(at + 4)) for at in self._records)
        self.symbols = [
            Symbol(start, end, name, "")
            for start, end, name in zip(self._starts, self._starts[1:], names, strict=False)
            if name and start < end < 1 << 63
        ]

    def at(self, address: int) -> list[SourceFrame]:
        """The function at an address, then those inlined into it. Empty where the code is not Go's."""
        index = bisect_right(self._starts, address) - 1
        with suppress(*_DAMAGED):
            if 0 <= index < len(self._records):
                return self._frames(self._records[index], address - self._starts[index])
        return []

    def _frames(self, record: int, offset: int) -> list[SourceFrame]:
        function, call = self._layout.function, self._layout.call
        _, own_name, files, lines, tables, unit, others = function.unpack_from(self._data, record)
        rest = record + function.size
        inlined = self._number(rest + 4 * _INLINE_INDEX) if tables > _INLINE_INDEX else 0
        frames: list[SourceFrame] = []
        for _ in range(_DEEPEST):
            file, line = self._value(files, offset), self._value(lines, offset)
            if file < 0 or not 0 <= line < 1 << 31:
                break
            path = self._string(self._files + self._number(self._units + 4 * (unit + file)))
            if others <= _INLINE_TREE or (node := self._value(inlined, offset)) < 0:
                return [SourceFrame(self._name(own_name), path, line), *reversed(frames)]
            tree = self._number(rest + 4 * (tables + _INLINE_TREE))
            name, offset = call.unpack_from(self._other, tree + node * call.size)
            frames.append(SourceFrame(self._name(name), path, line))
        return []

    def _number(self, at: int) -> int:
        return int(struct.unpack_from("<I", self._data, at)[0])

    def _string(self, at: int) -> str:
        return self._data[at : self._data.index(b"\0", at)].decode(errors="replace")

    def _name(self, offset: int) -> str:
        at = self._names + offset
        if at >= self._units or (offset and self._data[at - 1]):
            raise ValueError("no name starts there")
        return self._string(at)

    def _varint(self, at: int) -> tuple[int, int]:
        value = 0
        for shift in range(0, 35, 7):
            value |= (self._data[at] & 127) << shift
            at += 1
            if self._data[at - 1] < 128:
                return value, at
        raise ValueError("a number is too long")

    def _value(self, table: int, offset: int) -> int:
        """What a table gives for a place in its function, or -1. It has changes of value, and their reach."""
        if table not in self._runs:
            ends, values, at = [0], [-1], self._values + table
            while table:
                change, at = self._varint(at)
                if not change and len(ends) > 1:
                    break
                reach, at = self._varint(at)
                values.append(values[-1] + (-(change & 1) ^ change >> 1))
                ends.append(ends[-1] + reach * self._quantum)
            self._runs[table] = ends, [*values, -1]
        ends, values = self._runs[table]
        return values[bisect_right(ends, offset)]


def read_go_table(elf: Elf) -> GoTable | None:
    if not elf.path or not any(section.name == ".go.buildinfo" for section in elf.sections):
        return None
    with suppress(*_DAMAGED), elf.path.open("rb") as file:
        memory = _Memory(elf, file)
        start, data = memory.of(*_HOMES)
        for match in _MAGIC.finditer(data):
            with suppress(*_DAMAGED):
                return GoTable(memory, start + match.start(), data[match.start() :])
    return None
