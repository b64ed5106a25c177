"""The probe's definitions, as in recorder/native/arena.h. Importing this loads no array library."""

import os
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from timeloom.formats.base.c_enums import enums
from timeloom.formats.base.parts import Part
from timeloom.formats.model import Region, RegionKind

if TYPE_CHECKING:
    from timeloom.formats.symbols.resolver import Symbols

HEAD = struct.Struct("=IIIIQ")  # id, size, kind, module, address
BLOCK_HEADER = struct.Struct("=QII")  # checksum, kind, size
_C = enums("arena.h")
Defined = _C.enum("definition_kind", "DEFINE_")

_NAMED_KINDS = {Defined.PYTHON: RegionKind.PYTHON, Defined.MANUAL: RegionKind.MANUAL}


@dataclass(frozen=True, slots=True)
class Definition:
    """Something that has an id. For Python's functions and manual regions, `address` is a line."""

    id: int
    kind: int
    texts: tuple[str, ...]
    module: tuple[str, str] | None  # Its path and build id.
    address: int

    def region(self, symbols: "Symbols", quickly: bool = False) -> Region:
        name, module, file = self.texts[:3]
        if self.kind in _NAMED_KINDS:
            return Region(name, "", module, file, self.address, _NAMED_KINDS[self.kind])
        if self.kind == Defined.FUNCTION:  # Code outside any module is a JIT's.
            return (
                symbols.function(*self.module, self.address) if self.module else Region(f"{self.address:#x}")
            )
        if not self.module:
            return Region(name, module=module, kind=RegionKind.LIBRARY)
        place, file, line = symbols.module(*self.module).source_place(self.address, quickly)
        return Region(f"{name} @{place}", "", module, file, line, RegionKind.LIBRARY)


def definition_parser(modules: dict[int, tuple[str, str]] | None = None) -> Callable[[bytes], Definition]:
    """Takes whole records in order. A module is remembered for those that name it."""
    modules = {} if modules is None else modules

    def parse(record: bytes) -> Definition:
        number, _, kind, module, address = HEAD.unpack_from(record)
        texts = (*map(os.fsdecode, record[HEAD.size :].split(b"\0")), "", "")
        if kind == Defined.MODULE:
            modules[number] = texts[0], texts[1]
        return Definition(number, kind, texts, modules.get(module), address)

    return parse


def whole_records(log: bytes) -> Iterator[bytes]:
    """Up to one that is cut off. Raises ValueError at one that no probe writes."""
    start = 0
    while len(log) - start >= HEAD.size:
        number, size, kind, _, address = HEAD.unpack_from(log, start)
        if size < HEAD.size or number >= _C.MAX_DEFINITIONS:
            raise ValueError
        if not min(Defined) <= kind <= max(Defined) or address >= 1 << 63:
            raise ValueError
        if start + size > len(log):
            return
        yield log[start : start + size]
        start += size


class DefinitionFile:
    """For a flight recorder, those in its own `events`, which has little else."""

    def __init__(self, path: Path) -> None:
        self._file, self._offset, self._log = Part(path), 0, b""
        self._parse = definition_parser()
        self._known: dict[int, Definition] = {}

    def _read_on(self) -> None:
        while len(head := self._file.read(self._offset, BLOCK_HEADER.size)) == BLOCK_HEADER.size:
            _, kind, size = BLOCK_HEADER.unpack(head)
            if len(body := self._file.read(self._offset + len(head), size)) < size:
                return
            self._offset += len(head) + size
            self._log += body * (kind == enums("drain/blocks.h").BLOCK_DEFINITIONS)
            with suppress(ValueError):
                records = list(whole_records(self._log))
                self._known |= {each.id: each for each in map(self._parse, records)}
                self._log = self._log[sum(map(len, records)) :]

    def get(self, number: int) -> Definition | None:
        if number not in self._known:
            self._read_on()
        return self._known.get(number)

    def numbers(self) -> list[int]:
        self._read_on()
        return list(self._known)
