"""Reads the objects that a compiler in a process, such as numba's, has announced through GDB's JIT interface.

Only for 64 bits, little end first. numpy and pyelftools are not loaded while a program runs.
"""

import mmap
import os
import re
import struct
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from timeloom.formats.symbols.perf_maps import Code
from timeloom.formats.symbols.runtime_names import LOOP_OF, PARALLEL_LOOP, numba_name

_DESCRIPTOR = b"__jit_debug_descriptor\0"
# The first mapping of each file that may have a compiler in it.
_COMPILER = re.compile(
    rb"^(\w+)-\w+ \S+ 0+ (\S+ \d+) +(/.*/[^/\n]*(?i:llvm|julia|jit)[^/\n]*)$", re.MULTILINE
)
_SECTION, _SYMBOL = struct.Struct("<4xIQQQQII16x"), struct.Struct("<IBxHQQ")
_RELOCATION, _ENTRY = struct.Struct("<Q4xI8x"), struct.Struct("<Q8xQQ")
_SYMBOLS, _RELOCATIONS, _DYNAMIC_SYMBOLS = 2, 4, 11
_FUNCTION, _EXECUTABLE, _RELOCATABLE, _SHARED = 2, 4, 1, 3
_LARGEST_OBJECT = 256 << 20
_MALFORMED = (struct.error, IndexError, ValueError, OverflowError)


class _Section(NamedTuple):
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int

    def of(self, data: bytes | mmap.mmap) -> bytes:
        return data[self.offset : self.offset + self.size]


def _sections(data: bytes | mmap.mmap) -> list[_Section]:
    if data[:6] != b"\x7fELF\x02\x01":
        return []
    offset, count = struct.unpack_from("<40xQ12xH", data)
    return [_Section(*_SECTION.unpack_from(data, offset + i * _SECTION.size)) for i in range(count)]


def _descriptor_in(path: str) -> tuple[int, bool] | None:
    """Its address, and whether that counts from the file's start. LLVM has too many symbols to read all."""
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        sections = _sections(data)
        for table in (section for section in sections if section.kind in (_SYMBOLS, _DYNAMIC_SYMBOLS)):
            strings = sections[table.link]
            if (name := data.find(_DESCRIPTOR, strings.offset, strings.offset + strings.size)) < 0:
                continue
            wanted, at = struct.pack("<I", name - strings.offset), table.offset - 1
            while (at := data.find(wanted, at + 1, table.offset + table.size)) >= 0:
                _, _, section, address, _ = _SYMBOL.unpack_from(data, at)
                if section and not (at - table.offset) % _SYMBOL.size:
                    return address, data[16] == _SHARED
    return None


def object_code(data: bytes) -> tuple[list[Code], list[tuple[str, str]]]:
    """The functions of a loaded object, and the pairs of one and a parallel loop that it refers to."""
    try:
        return _object_code(data)
    except _MALFORMED:
        return [], []


def _object_code(data: bytes) -> tuple[list[Code], list[tuple[str, str]]]:
    sections = _sections(data)
    if not (table := next((section for section in sections if section.kind == _SYMBOLS), None)):
        return [], []
    strings, names = sections[table.link].of(data), []
    in_section: defaultdict[int, list[Code]] = defaultdict(list)
    for name, info, section, start, size in _SYMBOL.iter_unpack(table.of(data)):
        names.append(strings[name : strings.find(b"\0", name)].decode(errors="replace"))
        if info & 15 == _FUNCTION and section < len(sections) and sections[section].flags & _EXECUTABLE:
            base = sections[section].address if data[16] == _RELOCATABLE else 0
            in_section[section].append(Code(base + start, size, names[-1]))
    loops, references = {index for index, name in enumerate(names) if PARALLEL_LOOP in name}, []
    for each in (section for section in sections if loops and section.kind == _RELOCATIONS):
        for offset, symbol in _RELOCATION.iter_unpack(each.of(data)):
            if symbol in loops:
                at = sections[each.info].address + offset
                users = (code for code in in_section[each.info] if 0 <= at - code.start < code.size)
                references += [(code.name, names[symbol]) for code in users]
    return [code for codes in in_section.values() for code in codes if code.is_sound], references


class ParallelLoops:
    """numba names a loop by a number, and loads it before the function that it was taken from."""

    def __init__(self) -> None:
        self._owners: dict[tuple[str, int], str] = {}
        self._waiting: defaultdict[tuple[str, int], list[Code]] = defaultdict(list)

    def named(self, codes: list[Code], references: list[tuple[str, str]]) -> Iterator[Code]:
        """Those of one object, with any earlier loops whose function is now known."""
        users: defaultdict[tuple[str, int], list[tuple[bool, int, str]]] = defaultdict(list)
        for symbol, target in references:
            if PARALLEL_LOOP not in symbol and (user := numba_name(symbol)) and (loop := numba_name(target)):
                # It may be inlined into callers. Its own function is the last that was begun before it.
                users[loop[1:]].append((user.serial > loop.serial, -user.serial, symbol))
        for key, candidates in users.items():
            self._owners.setdefault(key, LOOP_OF + min(candidates)[2])
        due = set(users)
        for code in codes:
            if PARALLEL_LOOP in code.name and (loop := numba_name(code.name)):
                self._waiting[loop[1:]].append(code)
                due.add(loop[1:])
            else:
                yield code
        for key in due & self._owners.keys():
            yield from (code._replace(name=self._owners[key]) for code in self._waiting.pop(key, ()))


class JitObjects:
    """Those of one process. `descriptors` is shared by all, so that a library is searched once."""

    def __init__(self, pid: int, descriptors: dict[bytes, tuple[int, bool] | None]) -> None:
        self._pid, self._descriptors = pid, descriptors
        self._addresses: list[int] = []
        self._known: set[tuple[int, int, int]] = set()
        self._loops = ParallelLoops()

    def find_compilers(self, maps: bytes) -> None:
        self._addresses = []
        for start, file, path in _COMPILER.findall(maps):
            if file not in self._descriptors:
                self._descriptors[file] = None
                with suppress(OSError, *_MALFORMED):
                    self._descriptors[file] = _descriptor_in(f"/proc/{self._pid}/root{os.fsdecode(path)}")
            if found := self._descriptors[file]:
                self._addresses.append(found[0] + found[1] * int(start, 16))

    def new(self) -> Iterator[Code]:
        for data in reversed(self._new_objects() if self._addresses else []):
            yield from self._loops.named(*object_code(data))

    def _new_objects(self) -> list[bytes]:
        """The newest first, as the lists have them."""
        objects = []
        with suppress(OSError, *_MALFORMED), open(f"/proc/{self._pid}/mem", "rb", buffering=0) as memory:
            for address in self._addresses:
                (entry,) = struct.unpack("<Q", os.pread(memory.fileno(), 8, address + 16))
                while entry:
                    following, start, size = _ENTRY.unpack(os.pread(memory.fileno(), _ENTRY.size, entry))
                    if (entry, start, size) in self._known:
                        break
                    self._known.add((entry, start, size))
                    if size <= _LARGEST_OBJECT:
                        objects.append(os.pread(memory.fileno(), size, start))
                    entry = following
        return objects
