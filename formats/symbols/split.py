"""Puts the units that `-gsplit-dwarf` left in .dwo files or a .dwp package back into their module.

symbolic reads one file. The module has a skeleton of each unit, with its line table and its addresses. The
unit gets a new root that says what its skeleton said, and takes the skeleton's place.
"""

import os
import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np

from timeloom.formats.symbols.sections import DAMAGED, Sections
from timeloom.formats.symbols.units import Attribute, Entries, Form, Unit, Value, add_to, leb128, units

# Of a package.
_COLUMNS = {
    1: "debug_info",
    3: "debug_abbrev",
    5: "debug_loclists",
    6: "debug_str_offsets",
    8: "debug_rnglists",
}
_GROWING = (*_COLUMNS.values(), "debug_str")
_COMPILE_UNIT_WITH_CHILDREN = b"\x11\x01"
_OFFSETS_HEADER, _LISTS_HEADER = 8, 12


class _Source:
    """A .dwo file or a package. One that cannot be read holds no unit."""

    def __init__(self, path: Path) -> None:
        self.sections: dict[str, bytes] = {}
        self.strings_at: int | None = None  # Where its strings have been put.
        self._spans: dict[int, dict[str, slice]] | None = None
        with suppress(OSError, *DAMAGED):
            if path.is_file():
                file = Sections(path.read_bytes())
                self._spans = _package_index(index) if (index := file["debug_cu_index"]) else None
                self.sections = {name: file[name] for name in _GROWING}
                self.sections["debug_loclists"] += file["debug_loc"]  # Its name before DWARF 5.

    def parts(self, split_id: int) -> dict[str, bytes]:
        """The sections in which a unit would be, or its share of them."""
        if self._spans is None or not self.sections:
            return {name: self.sections.get(name, b"") for name in _COLUMNS.values()}
        spans = self._spans.get(split_id, {})
        return {name: self.sections[name][spans.get(name, slice(0))] for name in _COLUMNS.values()}


def _package_index(index: bytes) -> dict[int, dict[str, slice]]:
    version, width, count, slots = struct.unpack_from("<H2xIII", index)
    ids, rows = np.frombuffer(index, "<i8", slots, 16), np.frombuffer(index, "<u4", slots, 16 + 8 * slots)
    table = np.frombuffer(index, "<u4", width * (1 + 2 * count), 16 + 12 * slots).reshape(-1, width).tolist()
    names = [_COLUMNS.get(column) if version == 5 or column != 8 else None for column in table[0]]
    return {
        split_id: {
            name: slice(start, start + size)
            for name, start, size in zip(names, table[row], table[count + row], strict=True)
            if name
        }
        for split_id, row in zip(ids.tolist(), rows.tolist(), strict=True)
        if row
    }


def _split_id(unit: Unit, root: dict[int, Value]) -> int | None:
    return root[Attribute.GNU_DWO_ID].number if Attribute.GNU_DWO_ID in root else unit.split_id


def _number(root: dict[int, Value], *names: Attribute) -> int:
    return next((root[name].number for name in names if name in root), 0)


def _offset(name: Attribute, value: int) -> tuple[int, int, bytes]:
    return name, Form.SEC_OFFSET, struct.pack("<I", value)


def _copied(entries: Entries, root: dict[int, Value], *names: Attribute) -> Iterator[tuple[int, int, bytes]]:
    for name in names:
        if value := root.get(name):
            yield name, value.form, entries.info[value.start : value.end]


class Joiner:
    """`homes` are the paths of the module and of its debug file."""

    def __init__(self, own: Sections, homes: list[Path]) -> None:
        self.missing: list[str] = []
        self._own, self._homes = own, homes
        self._out = {name: bytearray(own[name]) for name in _GROWING}
        self._skeletons = Entries(bytes(self._out["debug_info"]), bytes(self._out["debug_abbrev"]))
        self._line_strings = own["debug_line_str"]

    def joined(self) -> bytes:
        for unit in units(self._skeletons.info):
            root = self._skeletons.root(unit)
            name = root.get(Attribute.DWO_NAME) or root.get(Attribute.GNU_DWO_NAME)
            if name and (split_id := _split_id(unit, root)) is not None:
                folder = self._text(root, root[Attribute.COMP_DIR]) if Attribute.COMP_DIR in root else b""
                file = Path(os.fsdecode(self._text(root, name)))
                path = Path(os.fsdecode(folder)) / file
                if any(self._take(source, split_id, root, folder) for source in self._sources(path, file)):
                    self._out["debug_info"][unit.root : unit.end] = bytes(unit.end - unit.root)
                else:
                    self.missing.append(str(path))
        return self._own.replaced(self._out)

    @cached_property
    def _packages(self) -> list[_Source]:
        return [_Source(Path(f"{home}.dwp")) for home in self._homes]

    def _sources(self, path: Path, file: Path) -> Iterator[_Source]:
        yield from self._packages
        beside = [home.parent / name for home in self._homes for name in (file, file.name)]
        yield from map(_Source, dict.fromkeys([path, *beside]))

    def _text(self, root: dict[int, Value], value: Value) -> bytes:
        if value.form == Form.STRING:
            return self._skeletons.info[value.start : value.end - 1]
        strings, at = (
            self._line_strings if value.form == Form.LINE_STRP else self._out["debug_str"],
            value.number,
        )
        if value.form not in (Form.STRP, Form.LINE_STRP):
            base = _number(root, Attribute.STR_OFFSETS_BASE)
            (at,) = struct.unpack_from("<I", self._out["debug_str_offsets"], base + 4 * at)
        return bytes(strings[at : strings.index(0, at)])

    def _take(self, source: _Source, split_id: int, skeleton: dict[int, Value], folder: bytes) -> bool:
        with suppress(*DAMAGED):
            parts = source.parts(split_id)
            entries = Entries(parts["debug_info"], parts["debug_abbrev"])
            for unit in units(entries.info):
                if _split_id(unit, root := entries.root(unit)) == split_id:
                    attributes = [
                        (Attribute.COMP_DIR, Form.STRING, folder + b"\0"),
                        (
                            Attribute.LANGUAGE,
                            Form.DATA2,
                            struct.pack("<H", _number(root, Attribute.LANGUAGE)),
                        ),
                        *_copied(entries, root, Attribute.PRODUCER),
                        *self._from_skeleton(skeleton),
                        *self._add_tables(source, parts, unit, skeleton),
                    ]
                    self._add_unit(entries, unit, attributes, _number(skeleton, Attribute.GNU_RANGES_BASE))
                    return True
        return False

    def _from_skeleton(self, skeleton: dict[int, Value]) -> Iterator[tuple[int, int, bytes]]:
        yield _offset(Attribute.ADDR_BASE, _number(skeleton, Attribute.ADDR_BASE, Attribute.GNU_ADDR_BASE))
        # Of the root's ranges, symbolic asks only whether there are any.
        yield from _copied(self._skeletons, skeleton, Attribute.STMT_LIST, Attribute.LOW_PC, Attribute.RANGES)

    def _add_tables(
        self, source: _Source, parts: dict[str, bytes], unit: Unit, skeleton: dict[int, Value]
    ) -> Iterator[tuple[int, int, bytes]]:
        """Its strings, ranges and locations. Gives the attributes that say where they now are."""
        strings, offsets, ranges = (self._out[f"debug_{n}"] for n in ("str", "str_offsets", "rnglists"))
        if source.strings_at is None:
            source.strings_at = len(strings)
            strings += source.sections["debug_str"]
        yield _offset(Attribute.STR_OFFSETS_BASE, len(offsets) + _OFFSETS_HEADER * (unit.version == 5))
        offsets += (np.frombuffer(parts["debug_str_offsets"], "<u4") + np.uint32(source.strings_at)).tobytes()
        own = parts["debug_rnglists"]
        base = len(ranges) + _LISTS_HEADER if own else _number(skeleton, Attribute.RNGLISTS_BASE)
        yield _offset(Attribute.RNGLISTS_BASE, base)
        ranges += own
        locations = self._out["debug_loclists"]
        yield _offset(Attribute.LOCLISTS_BASE, len(locations) + _LISTS_HEADER * (unit.version == 5))
        locations += parts["debug_loclists"]

    def _add_unit(
        self, entries: Entries, unit: Unit, attributes: list[tuple[int, int, bytes]], ranges_base: int
    ) -> None:
        info, table = self._out["debug_info"], self._out["debug_abbrev"]
        children = max(value.end for value in entries.root(unit).values())
        names, forms, _, starts, _, _ = (columns := entries.offsets(unit))[:, columns[3] >= children]
        if np.any(forms == Form.REF_ADDR):
            raise ValueError("it refers to other units, which have moved")
        head = struct.pack("<HBBI", 5, 1, 8, len(table))
        head = head if unit.version == 5 else struct.pack("<HIB", unit.version, len(table), 8)
        code = leb128(entries.unused_code(unit))
        head += code + b"".join(data for _, _, data in attributes)
        body = bytearray(entries.info[children : unit.end] or b"\0")
        add_to(body, starts[forms == Form.REF4] - children, 4 + len(head) - (children - unit.start))
        add_to(body, starts[names == Attribute.RANGES] - children, ranges_base)
        info += struct.pack("<I", len(head) + len(body)) + head + body
        listed = b"".join(leb128(name) + leb128(form) for name, form, _ in attributes)
        table += code + _COMPILE_UNIT_WITH_CHILDREN + listed + b"\0\0" + entries.table[unit.table :]
