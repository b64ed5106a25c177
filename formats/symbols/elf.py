"""The parts of an ELF file that name its code. pyelftools reads the headers, and numpy the long tables."""

import io
import os
import struct
from bisect import bisect_right
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, Literal, NamedTuple

import numpy as np
from elftools.common.exceptions import ELFError
from elftools.construct import ConstructError
from elftools.elf.elffile import ELFFile

RESOLVER = ".resolver"  # The suffix of the code that picks one of a function's versions.

_SYMBOL_64 = [("name", "u4"), ("info", "u1"), ("other", "u1"), ("in", "u2"), ("value", "u8"), ("size", "u8")]
_SYMBOL_32 = [("name", "u4"), ("value", "u4"), ("size", "u4"), ("info", "u1"), ("other", "u1"), ("in", "u2")]
_RELOCATION = np.dtype([("slot", "<u8"), ("type", "<u4"), ("symbol", "<u4"), ("addend", "<u8")])
_NO_TYPE, _FUNCTION, _FILE, _INDIRECT_FUNCTION = 0, 2, 4, 10
_WRITABLE, _LOADED, _EXECUTABLE, _COMPRESSED = 1, 2, 4, 0x800
_MOST_GROWTH, _SMALL_SECTION = 100, 256 << 20  # Real DWARF unpacks to about five times its size.
_GLOBAL_DATA = 6  # A relocation that puts a symbol's address in a slot.
_UNREADABLE = (OSError, ELFError, ConstructError, ValueError, IndexError, OverflowError, struct.error)


class Symbol(NamedTuple):
    """A stretch of code with a name."""

    start: int
    end: int
    name: str
    unit: str  # The source file of a static function; empty for one that the whole module sees.
    exported: bool = False
    sized: bool = True  # Otherwise `end` is a guess.
    indirect: bool = False  # Whether its code only picks the function that calls are to reach.
    is_global: bool = False  # Whether other object files could refer to it, as far as the file still tells.


class SourceFrame(NamedTuple):
    """A function, and the line at which it is."""

    symbol: str
    file: str
    line: int


class Supplement(NamedTuple):
    """The file in which dwz put the DWARF that several files share."""

    path: str  # Empty in that file itself.
    identity: str  # Its build id, or since DWARF 5 a checksum.


class Section(NamedTuple):
    """One that is loaded."""

    name: str
    start: int
    end: int
    executable: bool
    writable: bool
    stored: bool  # Otherwise it is zeros.


@dataclass(slots=True)
class Elf:
    """One file's tables, read at once, so that a rebuild cannot change them under us."""

    build_id: str
    segments: list[tuple[int, int, int]]  # File offset, size and address; executable ones first.
    symbols: list[Symbol]
    stubs: list[Symbol]
    unwind_table: bytes  # .eh_frame_hdr
    unwind_table_address: int
    has_dwarf: bool
    debug_link: tuple[str, int] | None  # A file name and its CRC-32.
    sections: list[Section]
    path: Path | None = None
    machine: str = ""  # As pyelftools names it.
    wrappers: range = range(0)  # In the probe, the addresses that recorder/native/probe/layout.ld sets apart.
    overstates_size: bool = False  # Whether a compressed section claims more bytes than it can hold.
    supplement: Supplement | None = None
    may_be_split: bool = False  # Whether some of its DWARF may be in .dwo files.
    imports: dict[int, str] = field(default_factory=dict)  # By the slot through which `-fno-plt` calls each.

    def address(self, offset: int) -> int:
        """The address, as the symbol table counts them, of a position in the file."""
        for start, size, address in self.segments:
            if start <= offset < start + size:
                return offset - start + address
        return offset

    def function_starts(self) -> list[int]:
        """Where the unwind tables say that functions begin, in order. Stripping keeps these."""
        if self.unwind_table[:4] != b"\x01\x1b\x03\x3b":  # The one encoding that linkers write.
            return []
        pairs = np.frombuffer(self.unwind_table[12 : 12 + (len(self.unwind_table) - 12) // 8 * 8], "<i4")
        count = int.from_bytes(self.unwind_table[8:12], "little")
        return sorted(start + self.unwind_table_address for start in pairs[: 2 * count : 2].tolist())


def read_elf(source: Path | bytes) -> Elf | None:
    """None where the file is missing, unreadable or damaged."""
    try:
        if isinstance(source, bytes):
            return _Reader(io.BytesIO(source)).read(None)
        if not source.is_file():  # Opening a device or a pipe could block.
            return None
        with source.open("rb") as stream:
            return _Reader(stream).read(source)
    except _UNREADABLE:
        return None


class TableRow(NamedTuple):
    """A row of .symtab that the file itself defines."""

    name: str
    kind: Literal["file", "function", "other"]
    is_local: bool
    start: int
    size: int


def read_symbol_table(path: Path) -> tuple[list[TableRow], set[str]]:
    """The rows in their own order, data too; and the names of all the file's sections."""
    try:
        with path.open("rb") as stream:
            reader = _Reader(stream)
            return reader.table_rows(), set(reader.sections)
    except _UNREADABLE:
        return [], set()


def most_unpacked(size: int) -> int:
    """The most that a compressed section of this size is believed to hold."""
    return max(_SMALL_SECTION, _MOST_GROWTH * size)


def _text(strings: bytes, start: int) -> str:
    return strings[start : strings.find(b"\0", start)].decode(errors="replace")


def _outside(labels: list[Symbol], functions: list[Symbol]) -> list[Symbol]:
    """A label within a function must not split it."""
    bounds = sorted((function.start, function.end) for function in functions)
    before = (bisect_right(bounds, (label.start, 1 << 64)) for label in labels)
    return [
        label for label, i in zip(labels, before, strict=True) if not i or bounds[i - 1][1] <= label.start
    ]


class _Reader:
    def __init__(self, stream: BinaryIO) -> None:
        self.stream = stream
        self.size = stream.seek(0, io.SEEK_END)
        self.file = ELFFile(stream)
        self.order: Literal["<", ">"] = "<" if self.file.little_endian else ">"
        self.headers = self._headers("e_shoff", "e_shentsize", self.file.num_sections(), "Elf_Shdr")
        self.names = self._data(self.headers[self.file.get_shstrndx()]) if self.headers else b""
        self.sections = {_text(self.names, header.sh_name): header for header in self.headers}

    def _headers(self, offset: str, size: str, count: int, layout: str) -> list[Any]:
        # pyelftools' own iterators also parse each hash table, which takes longer than all the rest.
        step = self.file[size]
        table = self._bytes(self.file[offset], step * count)
        parse = getattr(self.file.structs, layout).parse
        return [parse(table[i * step : (i + 1) * step]) for i in range(count)]

    def _bytes(self, offset: int, size: int) -> bytes:
        self.stream.seek(offset)
        return self.stream.read(min(size, self.size))

    def _data(self, header: Any) -> bytes:
        if header is None or header.sh_type == "SHT_NOBITS":
            return b""
        return self._bytes(header.sh_offset, header.sh_size)

    def read(self, path: Path | None) -> Elf:
        segments = self._headers("e_phoff", "e_phentsize", self.file.num_segments(), "Elf_Phdr")
        loads = sorted((s for s in segments if s.p_type == "PT_LOAD"), key=lambda s: not s.p_flags & 1)
        table = next((s for s in segments if s.p_type == "PT_GNU_EH_FRAME"), None)
        notes = [self._data(self.sections.get(".note.gnu.build-id"))]
        notes += [self._bytes(s.p_offset, s.p_filesz) for s in segments if s.p_type == "PT_NOTE"]
        link = self._data(self.sections.get(".gnu_debuglink"))
        wrappers = self.sections.get(".wrappers")
        symbols = (self._symbols(".symtab") or self._packed_symbols()) + self._symbols(".dynsym")
        return Elf(
            build_id=next(filter(None, map(self._build_id, notes)), ""),
            segments=[(s.p_offset, s.p_filesz, s.p_vaddr) for s in loads],
            symbols=symbols,
            stubs=self._stubs(symbols),
            unwind_table=self._bytes(table.p_offset, table.p_filesz) if table else b"",
            unwind_table_address=table.p_vaddr if table else 0,
            has_dwarf=".debug_info" in self.sections or ".zdebug_info" in self.sections,
            debug_link=(_text(link, 0), struct.unpack(self.order + "I", link[-4:])[0]) if link else None,
            sections=[
                Section(
                    _text(self.names, each.sh_name),
                    each.sh_addr,
                    each.sh_addr + each.sh_size,
                    bool(each.sh_flags & _EXECUTABLE),
                    bool(each.sh_flags & _WRITABLE),
                    each.sh_type != "SHT_NOBITS",
                )
                for each in self.headers
                if each.sh_flags & _LOADED
            ],
            path=path,
            machine=str(self.file["e_machine"]),
            wrappers=range(wrappers.sh_addr, wrappers.sh_addr + wrappers.sh_size) if wrappers else range(0),
            overstates_size=any(map(self._overstates_size, self.headers)),
            supplement=self._supplement(),
            may_be_split=".debug_addr" in self.sections or ".zdebug_addr" in self.sections,
            imports=self._imports(),
        )

    def _imports(self) -> dict[int, str]:
        if self.file["e_machine"] != "EM_X86_64" or self.file.elfclass != 64:
            return {}
        rows, strings = self._table(".dynsym")
        bound = (row for row in self._relocations(".rela.dyn") if row[1] == _GLOBAL_DATA)
        return {slot: _text(strings, int(rows["name"][symbol])) for slot, _, symbol, _ in bound}

    def _supplement(self) -> Supplement | None:
        old, new = (self._data(self.sections.get(name)) for name in (".gnu_debugaltlink", ".debug_sup"))
        path, _, identity = (old or new[3:]).partition(b"\0")
        return Supplement(os.fsdecode(path), identity[0 if old else 1 :].hex()) if identity else None

    def _packed_symbols(self) -> list[Symbol]:
        """Fedora and RHEL keep those of a stripped file in a small, compressed ELF file within it."""
        if not (packed := self._data(self.sections.get(".gnu_debugdata"))):
            return []
        with suppress(ImportError):  # Some Pythons are built without it.
            import lzma

            with suppress(lzma.LZMAError, *_UNREADABLE):
                limit = most_unpacked(len(packed))
                image = lzma.LZMADecompressor(memlimit=limit).decompress(packed, limit)
                return _Reader(io.BytesIO(image))._symbols(".symtab")
        return []

    def _overstates_size(self, header: Any) -> bool:
        if not header.sh_flags & _COMPRESSED and not _text(self.names, header.sh_name).startswith(".z"):
            return False
        start = self._bytes(header.sh_offset, 16).ljust(16, b"\0")
        layout = self.order + ("8xQ" if self.file.elfclass == 64 else "4xI")
        (size,) = struct.unpack_from(">4xQ" if start.startswith(b"ZLIB") else layout, start)
        return bool(size > most_unpacked(min(header.sh_size, self.size)))

    def _build_id(self, notes: bytes) -> str:
        at = 0
        while at + 12 <= len(notes):
            name_size, size, kind = struct.unpack_from(self.order + "III", notes, at)
            body = at + 12 + (name_size + 3 & ~3)
            if kind == 3 and notes[at + 12 : body] == b"GNU\0":
                return notes[body : body + size].hex()
            at = body + (size + 3 & ~3)
        return ""

    def _table(self, section: str) -> tuple[Any, bytes]:
        header = self.sections.get(section)
        layout = np.dtype(_SYMBOL_64 if self.file.elfclass == 64 else _SYMBOL_32).newbyteorder(self.order)
        data = self._data(header)
        rows = np.frombuffer(data, layout, len(data) // layout.itemsize)
        return rows, self._data(self.headers[header.sh_link]) if header and data else b""

    def table_rows(self) -> list[TableRow]:
        rows, strings = self._table(".symtab")
        kinds: dict[int, Literal["file", "function"]] = {_FILE: "file", _FUNCTION: "function"}
        return [
            TableRow(_text(strings, at), kinds.get(info & 15, "other"), not info >> 4, start, size)
            for at, info, index, start, size in rows[["name", "info", "in", "value", "size"]].tolist()
            if index
        ]

    def _symbols(self, section: str) -> list[Symbol]:
        rows, strings = self._table(section)
        rows = rows[np.isin(rows["info"] & 15, (_NO_TYPE, _FUNCTION, _FILE, _INDIRECT_FUNCTION))]
        code_ends = {i: h.sh_addr + h.sh_size for i, h in enumerate(self.headers) if h.sh_flags & _EXECUTABLE}
        thumb_bit = int(self.file["e_machine"] == "EM_ARM")
        symbols: list[Symbol] = []
        labels: list[Symbol] = []
        unit = ""
        for at, info, index, start, size in rows[["name", "info", "in", "value", "size"]].tolist():
            if info & 15 == _FILE:
                unit = _text(strings, at)
            elif index in code_ends:
                start &= ~thumb_bit
                # Assembly often gives no size. A full table has the next symbol to end it; .dynsym does not.
                end = start + size if size else code_ends[index] if section == ".symtab" else start + 1
                name = _text(strings, at).partition("@")[0]
                if name and start < end and not name.startswith(("$", ".L")):
                    traits = section == ".dynsym", size > 0, info & 15 == _INDIRECT_FUNCTION, info >> 4 > 0
                    symbol = Symbol(start, end, name, "" if info >> 4 else unit, *traits)
                    (symbols if size else labels).append(symbol)
        return symbols + _outside(labels, symbols)

    def _relocations(self, section: str) -> list[tuple[int, int, int, int]]:
        data = self._data(self.sections.get(section))
        return list(np.frombuffer(data, _RELOCATION, len(data) // _RELOCATION.itemsize).tolist())

    def _stubs(self, symbols: list[Symbol]) -> list[Symbol]:
        """PLT entries, named after what they jump to."""
        machine = self.file["e_machine"]
        if machine not in ("EM_X86_64", "EM_AARCH64") or self.file.elfclass != 64 or self.order != "<":
            return []
        rows, strings = self._table(".dynsym")
        # A stub that is given an address goes through the resolver there, which is not what it reaches.
        ranked = sorted(symbols, key=lambda symbol: (symbol.name.endswith(RESOLVER), symbol.indirect))
        by_start = {symbol.start: symbol for symbol in ranked}

        def stub(start: int, size: int, symbol: int, addend: int) -> Symbol:
            if not symbol and (picker := by_start.get(addend)):
                return Symbol(start, start + size, f"{picker.name.removesuffix(RESOLVER)}@plt", picker.unit)
            target = _text(strings, int(rows["name"][symbol])) if symbol else hex(addend)
            return Symbol(start, start + size, f"{target}@plt", "")

        relocations = self._relocations(".rela.plt")
        if machine == "EM_AARCH64":
            plt = self.sections.get(".plt")
            if plt is None or plt.sh_size != 32 + 16 * len(relocations):
                return []
            return [stub(plt.sh_addr + 32 + 16 * i, 16, r[2], r[3]) for i, r in enumerate(relocations)]
        bound_early = [r for r in self._relocations(".rela.dyn") if r[2]]
        targets = {slot: (symbol, addend) for slot, _, symbol, addend in relocations + bound_early}
        stubs = []
        for name in (".plt", ".plt.sec", ".plt.got"):
            code = self._data(header := self.sections.get(name))
            if header is None:
                continue
            size = 8 if name == ".plt.got" and not code.startswith(b"\xf3\x0f") else 16
            for at in range(0, len(code), size):
                jump = code.find(b"\xff\x25", at, at + size - 4)  # jmp *slot(%rip)
                distance = int.from_bytes(code[jump + 2 : jump + 6], "little", signed=True)
                if jump >= 0 and (target := targets.get(header.sh_addr + jump + 6 + distance)):
                    stubs.append(stub(header.sh_addr + at, size, *target))
        return stubs
