"""The files that a program's code comes from, and the functions in them by name."""

import os
import re
import shutil
import struct
import subprocess
from bisect import bisect_right
from collections import defaultdict
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from timeloom.formats.base import fortran
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.names import plain_name
from timeloom.formats.symbols.debug import separate_debug_file
from timeloom.formats.symbols.elf import Section, Symbol, read_elf
from timeloom.formats.symbols.module import demangle

_X86_64 = re.compile(rb"\x7fELF\x02\x01.{12}\x3e\x00", re.DOTALL)
_EXECUTABLE_TYPE = 2
_TEXT_RELOCATIONS, _FLAGS, _FLAG_TEXT_RELOCATIONS = 22, 30, 4
_SPLIT_OFF = re.compile(r"\.(cold|part)\b")
_ABI_TAG = re.compile(r"\[abi:\w+\]")  # As on a function that returns a std::string.
_CLONE = re.compile(r"\.(cold|part|isra|constprop|lto_priv|localalias|llvm|__uniq|specialized)\b.*")


class Binary:
    """An executable or a library."""

    # Why a function gets no probe, of either kind.
    HOOKED = "it logs itself through its hooks"
    PICKS = "it only picks one of several implementations when the program starts"

    def __init__(self, path: str) -> None:
        self.path = path
        if not (elf := read_elf(Path(path))):
            raise TimeloomError(
                f"{path} is no readable executable or library. Name the one that has the function, as in"
                " --probe ./app:main."
            )
        self.elf, self.data = elf, Path(path).read_bytes()
        self.is_x86_64 = bool(_X86_64.match(self.data))
        self.is_fixed = self.data[16] == _EXECUTABLE_TYPE  # Whether its addresses are the same in every run.
        self.is_libc = bool(re.match(r"libc[.-]", os.path.basename(path)))
        # These tell the kernel the addresses of rseq's critical sections.
        self.restartable = [section for section in elf.sections if section.name == "__rseq_cs"]

    @cached_property
    def symbols(self) -> list[Symbol]:
        debug = None if self.elf.has_dwarf else separate_debug_file(self.elf)
        return self.elf.symbols + (debug.symbols if debug else [])

    @cached_property
    def _starts(self) -> list[int]:
        return sorted({symbol.start for symbol in self.symbols})

    @cached_property
    def _families(self) -> dict[str, list[Symbol]]:
        """Each function with its clones and parts."""
        families = defaultdict(list)
        for symbol in self.symbols:
            families[_CLONE.sub("", symbol.name)].append(symbol)
        return families

    @cached_property
    def spellings(self) -> dict[str, list[str]]:
        """For each way to type a name, the linker's names that it stands for."""
        found, has_fortran = defaultdict(list), fortran.is_in(s.name for s in self.symbols + self.elf.stubs)
        for name in self._families:
            full = demangle(fortran.procedure_name(name) if has_fortran else name)
            for spelling in {name, full, plain_name(full), _ABI_TAG.sub("", plain_name(full))}:
                found[spelling].append(name)
        return found

    @property
    def is_go(self) -> bool:
        return b"\xff Go buildinf:" in self.data and b".gopclntab\0" in self.data

    @property
    def has_text_relocations(self) -> bool:
        dynamic = b"".join(self.bytes_of(each) for each in self.elf.sections if each.name == ".dynamic")
        tags = dict(struct.iter_unpack("<qq", dynamic[: len(dynamic) // 16 * 16]))
        return _TEXT_RELOCATIONS in tags or bool(tags.get(_FLAGS, 0) & _FLAG_TEXT_RELOCATIONS)

    @cached_property
    def names(self) -> dict[int, str]:
        return {symbol.start: symbol.name for symbol in self.symbols}

    @cached_property
    def symbols_at(self) -> dict[int, list[Symbol]]:
        found = defaultdict(list)
        for symbol in self.symbols:
            found[symbol.start].append(symbol)
        return found

    def stubs_named(self, *names: str) -> set[int]:
        """And the slots through which code may call these functions with no stub."""
        stubs = {stub.start for stub in self.elf.stubs if stub.name.removesuffix("@plt") in names}
        return stubs | {slot for slot, name in self.elf.imports.items() if name in names}

    @cached_property
    def hooks(self) -> set[int]:
        """What a function calls if it logs itself."""
        return self.stubs_named("__cyg_profile_func_enter")

    def name_at(self, start: int) -> str:
        return (
            demangle(self.names[start])
            if start in self.names
            else f"{os.path.basename(self.path)}+{start:#x}"
        )

    def is_part_of(self, part: int, function: int) -> bool:
        """Whether the compiler split the one off the other. The source has no call between them."""
        name, whole = self.names.get(part, ""), self.names.get(function, "")
        return ".part" in name and ".part" not in whole and _CLONE.sub("", name) == _CLONE.sub("", whole)

    def with_parts(self, function: Symbol) -> list[int]:
        """Its start, and those of the parts that the compiler made functions of."""
        family = self._families[_CLONE.sub("", function.name)]
        parts = (
            s for s in family if ".part" in s.name and ".cold" not in s.name and function.unit in ("", s.unit)
        )
        return [function.start, *(part.start for part in parts)]

    def bytes_of(self, section: Section) -> bytes:
        return self.read(section.start, section.end - section.start) if section.stored else b""

    def read(self, address: int, size: int) -> bytes:
        """As much of it as the file has."""
        for offset, length, start in self.elf.segments:
            if start <= address < start + length:
                return self.data[address - start + offset : min(address - start + size, length) + offset]
        return b""

    def find(self, text: str) -> tuple[list[Symbol], bool]:
        """The functions that a name or a pattern stands for, and whether it was a pattern."""
        names = self.spellings.get(text, [])
        if is_pattern := not names:
            matching = (group for spelling, group in self.spellings.items() if fnmatchcase(spelling, text))
            names = sorted({name for group in matching for name in group})
        found: dict[int, Symbol] = {}
        for name in names:
            family = [symbol for symbol in self._families[name] if ".cold" not in symbol.name]
            for symbol in [symbol for symbol in family if not _SPLIT_OFF.search(symbol.name)] or family:
                found.setdefault(symbol.start, symbol)
        return list(found.values()), is_pattern

    def offset(self, address: int) -> int:
        for offset, size, start in self.elf.segments:
            if start <= address < start + size:
                return address - start + offset
        raise TimeloomError(f"{self.path} is damaged: a function lies outside its code. Build it again.")

    def _code(self, symbol: Symbol) -> bytes:
        end = symbol.end
        if not symbol.sized and (after := bisect_right(self._starts, symbol.start)) < len(self._starts):
            end = min(end, self._starts[after])
        return self.data[(first := self.offset(symbol.start)) : first + end - symbol.start]

    def parts(self, function: Symbol) -> dict[int, bytes]:
        """Its code by address, with the parts that the compiler split off it."""
        family = self._families[_CLONE.sub("", function.name)]
        parts = [s for s in family if _SPLIT_OFF.search(s.name) and function.unit in ("", s.unit)]
        return {symbol.start: self._code(symbol) for symbol in (*parts, function)}


def _listed(*command: str) -> dict[str, str]:
    """The `NAME => PATH` lines of one of the loader's tools. The loader itself has only a path."""
    with suppress(OSError, subprocess.TimeoutExpired):
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=30, check=False)
        lines = re.findall(r"^\s*(?:(\S+) .*?=> )?(/.*?)(?: \(0x\w+\))?$", os.fsdecode(done.stdout), re.M)
        return {name or os.path.basename(path): path for name, path in reversed(lines)}
    return {}


def library_pattern(name: str) -> re.Pattern[str]:
    """A file name, with or without its `lib` and its endings."""
    return re.compile(rf"(lib)?{re.escape(name)}(\.(cpython-[\w-]+|abi3)|-[0-9a-f]{{8}})?(\.so)?(\.[0-9]+)*")


class Program:
    """The executable of a command, or of a running process, and its libraries."""

    def __init__(self, command: str | None, pid: int | None) -> None:
        self._pid = pid
        if command is None:
            self.executable = self._theirs(os.readlink(link := f"/proc/{pid}/exe"), link)
        else:
            self.executable = os.path.realpath(shutil.which(command) or command)

    @staticmethod
    def _theirs(path: str, link: str) -> str:
        """A process's file may have been replaced since, or lie in a container."""
        return path if os.path.exists(path) and os.path.samefile(path, link) else link

    @cached_property
    def libraries(self) -> dict[str, str]:
        """Paths by file name. Those that it has loaded, or will load at its start."""
        if self._pid is None:
            listed = _listed("ldd", self.executable)
            return {name: os.path.realpath(path) for name, path in listed.items()}
        found = {}
        with suppress(OSError):
            for line in os.fsdecode(Path(f"/proc/{self._pid}/maps").read_bytes()).splitlines():
                span, access, _, _, _, *path = line.split(maxsplit=5)
                start, end = (int(address, 16) for address in span.split("-"))
                link = f"/proc/{self._pid}/map_files/{start:x}-{end:x}"
                if "x" in access and path and path[0].startswith("/") and os.path.exists(link):
                    found[os.path.basename(path[0])] = self._theirs(path[0], link)
        return found

    def library(self, name: str) -> str | None:
        """`name` is a path, or as for `library_pattern`."""
        if "/" in name:
            return os.path.realpath(name)
        pattern = library_pattern(name)
        own = {os.path.basename(self.executable): self.executable} | self.libraries
        for file, path in own.items():
            if pattern.fullmatch(file):
                return path
        for file, path in _listed("/sbin/ldconfig", "-p").items():
            if pattern.fullmatch(file):
                return os.path.realpath(path)
        return None
