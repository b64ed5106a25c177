"""A pprof profile's strings, functions and locations, as the stacks of regions that they stand for."""

import re
from collections.abc import Iterable
from typing import Any

from timeloom.formats.build.builder import Builder
from timeloom.formats.foreign.reading.limits import check_depth
from timeloom.formats.foreign.reading.regions import FIXED_BY_NAME, region_named
from timeloom.formats.foreign.reading.source import Source
from timeloom.formats.model import NONE, UNKNOWN_INDEX, Location, Notice, Region

DANGLING = Notice(
    "dangling_references", "References to names or locations that the file lacks: {count}.", missing=True
)
UNNAMED = Notice("unnamed_locations", "Locations with no function are shown by their address: {count}.")
PRUNED = Notice("dropped_frames", "Stacks were shortened as the file's drop_frames asks: {count}.")
NOT_PRUNED = Notice("kept_frames", "The file's drop_frames pattern is too intricate, and was not applied.")

_PARAMETERS = re.compile(r"(?<!operator)\((?!anonymous namespace\))")
_LONGEST_PATTERN = 20_000
_RELOCATED = 2**31  # An executable with a fixed address lies below this, and its addresses stand as they are.


def _harmless(pattern: str) -> re.Pattern[str] | None:
    """Python's matcher backtracks, so an alternative may have few choices and one repeated character."""
    if len(pattern) > _LONGEST_PATTERN:
        return None
    depth = choices = repeats = 0
    for token in re.findall(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]?|\)[*+]|\(\?[^:]|.", pattern, re.DOTALL):
        if token in (")*", ")+", "{") or token.startswith("(?") or (token[0] == "\\" and token[1:].isdigit()):
            return None
        depth += (token == "(") - (token == ")")
        choices, repeats = choices + (token in "?|"), repeats + (token in "*+")
        if token == "|" and not depth:
            choices = repeats = 0
        if choices > 6 or repeats > 1 or depth > 6 or token.startswith("[["):
            return None
    try:
        return re.compile(pattern)
    except re.error:
        return None


class Frames:
    def __init__(self, profile: Any, source: Source, builder: Builder) -> None:
        self._source, self._builder = source, builder
        texts: Iterable[bytes] = profile.string_table
        self._strings = [text.decode(errors="replace").replace("\0", "") for text in texts]
        self._mappings = {mapping.id: mapping for mapping in profile.mapping}
        self._functions = {function.id: function for function in profile.function}
        self._locations = {location.id: location for location in profile.location}
        self._resolved: dict[int, tuple[list[int], int]] = {}
        self._regions: dict[tuple[int, str], int] = {}
        self._dropped: set[int] = set()
        self._drop = self._keep = None
        if drop := self.text(profile.drop_frames):
            self._keep = _harmless(self.text(profile.keep_frames))
            self._drop = self._keep and _harmless(drop)
            builder.note(NOT_PRUNED, not self._drop)

    def text(self, index: int) -> str:
        if 0 <= index < len(self._strings):
            return self._strings[index]
        self._builder.note(DANGLING)
        return ""

    def stack(self, locations: Iterable[int]) -> tuple[list[int], int]:
        """The regions, root first, of locations that are leaf first; and the leaf's place."""
        regions: list[int] = []
        place = NONE
        for number in reversed(list(locations)):
            if number not in self._resolved:
                self._resolved[number] = self._resolve(number)
            frames, place = self._resolved[number]
            regions += frames
            check_depth(self._source, len(regions))
        if self._dropped:
            # As in pprof, a match goes with all that it called, unless only matches lie above it.
            for depth in range(1, len(regions)):
                if regions[depth] in self._dropped and regions[depth - 1] not in self._dropped:
                    self._builder.note(PRUNED)
                    return regions[:depth], NONE
        return regions or [UNKNOWN_INDEX], place

    def _resolve(self, number: int) -> tuple[list[int], int]:
        if number not in self._locations:
            self._builder.note(DANGLING)
            return [UNKNOWN_INDEX], NONE
        location, module = self._locations[number], ""
        address = location.address
        if (mapping := self._mappings.get(location.mapping_id)) is not None:
            module = self.text(mapping.filename)
            if _RELOCATED <= mapping.memory_start <= address < 2**63:
                address += mapping.file_offset - mapping.memory_start
        lines = list(location.line)  # Inlined frames, innermost first.
        regions = [self._region(line.function_id, module) for line in reversed(lines)] or [NONE]
        if NONE in regions:
            self._builder.note(UNNAMED)
            unnamed = self._builder.region(Region(f"{address:#x}", module=module))
            regions = [unnamed if region == NONE else region for region in regions]
        line = lines[0].line if lines and 0 < lines[0].line < 2**31 else 0
        function = self._functions.get(lines[0].function_id) if lines else None
        place = Location(address, "" if function is None else self.text(function.filename), line)
        return regions, self._builder.location(place) if address or line else NONE

    def _region(self, number: int, module: str) -> int:
        if (number, module) not in self._regions:
            self._regions[number, module] = self._new_region(number, module)
        return self._regions[number, module]

    def _new_region(self, number: int, module: str) -> int:
        if (function := self._functions.get(number)) is None:
            self._builder.note(DANGLING, number != 0)
            return NONE
        symbol, file = self.text(function.system_name), self.text(function.filename)
        if not (name := self.text(function.name) or symbol):
            return NONE
        if name in FIXED_BY_NAME and not (module or file):
            return self._builder.region(FIXED_BY_NAME[name])
        if (mangled := region_named(name)).symbol:
            name, symbol = mangled.name, mangled.symbol
        line = function.start_line if 0 < function.start_line < 2**31 else 0
        region = self._builder.region(Region(name, "" if symbol == name else symbol, module, file, line))
        if self._drop and self._keep:
            plain = _PARAMETERS.split(name.removeprefix("."), 1)[0]
            if self._drop.fullmatch(plain) and not self._keep.fullmatch(plain):
                self._dropped.add(region)
        return region
