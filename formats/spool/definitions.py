"""The probe's definitions, as in recorder/native/arena.h. Importing this loads no array library."""

import os
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from timeloom.formats.base.c_enums import enums
from timeloom.formats.model import Region, RegionKind

if TYPE_CHECKING:
    from timeloom.formats.symbols.resolver import Symbols

HEAD = struct.Struct("=IIIIQ")  # id, size, kind, module, address
Defined = enums("arena.h").enum("definition_kind", "DEFINE_")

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
