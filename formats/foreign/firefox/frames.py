"""What the frames of a profile's stacks stand for. Bare addresses are named from this machine's files."""

import re
from bisect import bisect_right
from collections.abc import Sequence

import numpy as np

from timeloom.formats.build.builder import Builder
from timeloom.formats.foreign.firefox.layout import Library, Table, Tables, item
from timeloom.formats.foreign.reading.regions import region_named
from timeloom.formats.foreign.reading.source import Source
from timeloom.formats.foreign.reading.stack_trees import StackTree
from timeloom.formats.model import NONE, UNKNOWN, Location, Region
from timeloom.formats.symbols.resolver import Symbols

_Frames = tuple[Sequence[Region], Location | None]

_ROOT = "(root)"
_ADDRESS = re.compile(r"0x[0-9a-fA-F]{1,16}")
# Gecko writes `f (in libxul.so) + 12`, `f (https://a/b.js:3:4)[5]` or `https://a/b.js:3:4`.
_NATIVE = re.compile(r"([^()]*)\)(?: \+ \d+| \(.*\))?")
_SCRIPT = re.compile(r":(\d{1,9})(?::\d{1,9})?(\)?)(?:\[\d+\])?$")


def _line(value: object) -> int:
    return value if isinstance(value, int) and 0 < value < 2**31 else 0


def _named_in_text(text: str) -> Region:
    name, within, rest = text.rpartition(" (in ")
    if within and (native := _NATIVE.fullmatch(rest)):
        return region_named(name, native[1])
    if script := _SCRIPT.search(text):
        name, bracket, file = text[: script.start()].rpartition(" (")
        if bool(bracket) == bool(script[2]) and (bracket or "/" in file) and " " not in file * (not bracket):
            return Region(name or "(anonymous)", file=file, line=int(script[1]))
    return region_named(text)


class Frames:
    """Of one thread, or of all that share their tables."""

    def __init__(
        self, builder: Builder, symbols: Symbols, tables: Tables, shared: Tables, libraries: list[Library]
    ) -> None:
        self._builder, self._symbols, self._tables, self._libraries = builder, symbols, tables, libraries
        self._strings = tables.string_array or tables.string_table or shared.string_array or []
        frames, functions = Table(tables.frame_table), Table(tables.func_table)
        self._frames = {key: frames.values(key) for key in ("location", "func", "line", "address", "lib")}
        keys = "name", "resource", "fileName", "source", "lineNumber"
        self._functions = {key: functions.values(key) for key in keys}
        self._resources = Table(tables.resource_table).values("lib")
        self._sources = Table(shared.sources).values("filename")
        self._mapped = sorted((each for each in libraries if each.end), key=lambda each: each.start or 0)

    def _at(self, library: Library, address: int) -> _Frames:
        """The address counts from where the library's first byte is loaded."""
        module = self._symbols.module(library.path or library.name or UNKNOWN.name, library.code_id or "")
        segments = module.elf.segments if module.elf else ()
        return module.frames_at(address + min((at - offset for offset, _, at in segments), default=0))

    def _of_gecko(self, text: str, line: int, innermost: bool) -> _Frames:
        if not _ADDRESS.fullmatch(text):
            region = _named_in_text(text)
            return [region], Location(0, region.file, line) if line and region.file else None
        address = int(text, 16) - (not innermost)  # A caller's frame has the address after its call.
        library = item(
            self._mapped, bisect_right(self._mapped, address, key=lambda each: each.start or 0) - 1
        )
        if library and address < (library.end or 0) and 0 <= (offset := library.offset or 0) < 2**62:
            return self._at(library, (address - (library.start or 0)) % 2**62 + offset)
        return [UNKNOWN], None

    def _processed(self, frame: int, line: int) -> _Frames:
        index = item(self._frames["func"], frame)
        name, resource, file, source, first = (item(column, index) for column in self._functions.values())
        name, file = (
            item(self._strings, name),
            item(self._strings, item(self._sources, source) if file is None else file),
        )
        number = item(self._frames["lib"], frame) if self._frames["lib"] else item(self._resources, resource)
        library, address = item(self._libraries, number), item(self._frames["address"], frame)
        address = address if isinstance(address, int) and 0 <= address < 2**62 else NONE
        if name is None or _ADDRESS.fullmatch(name):
            return self._at(library, address) if library and address != NONE else ([UNKNOWN], None)
        module = (library.path or library.name or "") if library else ""
        place = Location(max(0, address), file or "", line) if line or address != NONE else None
        return [region_named(name or "(anonymous)", module, file or "", _line(first))], place

    def _describe(self, frame: int, innermost: bool) -> tuple[list[int], int]:
        line = _line(item(self._frames["line"], frame))
        if (text := item(self._strings, item(self._frames["location"], frame))) is not None:
            regions, place = self._of_gecko(text, line, innermost)
        else:
            regions, place = self._processed(frame, line)
        if regions[0].name == _ROOT and not innermost:
            return [], NONE
        location = self._builder.location(place) if place and innermost else NONE
        return list(map(self._builder.region, regions)), location

    def tree(self, source: Source) -> StackTree:
        stacks = Table(self._tables.stack_table)
        frames = stacks.indices("frame")
        if stacks.values("prefixOffset"):
            offsets = stacks.indices("prefixOffset", frames.size)
            parents = np.where(offsets > 0, np.arange(frames.size) - offsets, NONE)
        else:
            parents = stacks.indices("prefix", frames.size)
        return StackTree(source, self._builder, parents, frames, self._describe)
