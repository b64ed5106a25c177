"""What a file's unwind tables say: where each piece of code lies, and where exceptions land in it."""

import ctypes
import io
import os
from bisect import bisect_right
from functools import partial
from typing import Self

import numpy as np
from elftools.common.construct_utils import ULEB128

from timeloom.formats.base.libraries import library
from timeloom.recorder.patching.binaries import Binary
from timeloom.recorder.patching.exits import Unprobeable

_OMITTED, _ULEB, _FOUR_BYTES = 0xFF, 0x01, (0x03, 0x0B)


class Frames:
    """A piece is a function, or a part that the compiler split off one. It is known by its start."""

    def __init__(self, binary: Binary) -> None:
        self._binary, self._native, rows = binary, ctypes.CDLL(str(library("sampler"))), ctypes.c_uint64()
        self._native.tables_open.restype, self._native.tables_frameless.restype = (
            ctypes.c_void_p,
            ctypes.c_bool,
        )
        self._tables = ctypes.c_void_p(self._native.tables_open(os.fsencode(binary.path), ctypes.byref(rows)))
        extents = np.zeros((rows.value, 3), np.uint64)
        if rows.value:
            self._native.tables_extents(self._tables, ctypes.c_void_p(extents.ctypes.data))
        code = [
            each
            for each in binary.elf.sections
            if each.executable and not each.name.startswith((".plt", ".iplt"))
        ]
        pieces = [row for row in extents.tolist() if any(s.start <= row[0] < row[1] <= s.end for s in code)]
        self.ends = {start: end for start, end, _ in pieces}
        self.starts = sorted(self.ends)
        self._handlers = {start: table for start, _, table in pieces if table}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._native.tables_close(self._tables)

    def piece_at(self, address: int) -> int | None:
        index = bisect_right(self.starts, address) - 1
        return self.starts[index] if index >= 0 and address < self.ends[self.starts[index]] else None

    def frameless(self, address: int) -> bool:
        """Whether the return address is on top of the stack there."""
        return bool(self._native.tables_frameless(self._tables, ctypes.c_uint64(address)))

    def landing_pads(self, piece: int) -> set[int]:
        if piece not in self._handlers:
            return set()
        table = io.BytesIO(self._binary.data)
        table.seek(self._binary.offset(self._handlers[piece]))
        number = partial(ULEB128("").parse_stream, table)
        own_base, types = table.read(2)
        if types != _OMITTED:
            number()
        encoding = table.read(1)[0]
        if own_base != _OMITTED or encoding not in (_ULEB, *_FOUR_BYTES):
            raise Unprobeable("its table of exception handlers has an unusual form")
        field = number if encoding == _ULEB else lambda: int.from_bytes(table.read(4), "little")
        pads, end = set(), number() + table.tell()
        while table.tell() < end:
            _, _, pad, _ = field(), field(), field(), number()
            pads.add(piece + pad)
        return pads - {piece}
