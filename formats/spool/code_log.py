"""The spool's names of generated code. Importing this loads no array library.

The file begins with the time of the recorder's last look, which is rewritten. Then come records, each with
its size, its CRC-32 and compressed JSON. Times are the recorder's CLOCK_MONOTONIC.
"""

import json
import os
import struct
import time
import zlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from timeloom.formats.model import Notice
from timeloom.formats.symbols.perf_maps import Code

if TYPE_CHECKING:
    from timeloom.formats.symbols.code_names import CodeTable

_LOOK, _HEAD = struct.Struct("<q"), struct.Struct("<II")
_ENDED = (1 << 63) - 1
_LARGEST_TEXT = 1 << 28
_PAUSE_SECONDS, _PATIENCE_NS = 0.005, 1_000_000_000

UNWRITTEN = Notice("code-names-unwritten", "Names of generated functions that found no space: {count}.")
DAMAGED = Notice(
    "code-names-damaged",
    "The spool's names of generated code are damaged or cut off, so some are missing.",
    missing=True,
)


class CodeWriter:
    def __init__(self, path: Path, limit: int | None) -> None:
        self._descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        self._size, self._limit = _LOOK.size, 1 << 62 if limit is None else limit
        self.unwritten = 0
        self.looked(0)

    def looked(self, began: int) -> None:
        """All that could be known at this time has been written."""
        with suppress(OSError):
            os.pwrite(self._descriptor, _LOOK.pack(began), 0)

    def add(self, pid: int, since: int, codes: Sequence[Code]) -> None:
        """`since` tells apart the processes of one id. Nothing follows a record that did not fit."""
        data = zlib.compress(json.dumps([pid, since, codes]).encode(), 1)
        record = _HEAD.pack(len(data), zlib.crc32(data)) + data
        with suppress(OSError):
            if self._size + len(record) <= self._limit:
                if os.pwrite(self._descriptor, record, self._size) == len(record):
                    self._size += len(record)
                    return
                os.ftruncate(self._descriptor, self._size)
        self._limit = 0
        self.unwritten += len(codes)

    def close(self) -> None:
        self.looked(_ENDED)
        with suppress(OSError):
            os.close(self._descriptor)


class CodeLog:
    """Reads the file while it grows, or afterwards. `origin` is the recorder's clock at time 0."""

    def __init__(self, path: Path, origin: int) -> None:
        self._path, self._origin = path, origin
        self._tables: dict[int, list[CodeTable]] = {}
        self._offset, self._looked = _LOOK.size, 0
        self._stuck_at: int | None = None  # The look after which we have waited in vain.
        self.whole = True  # Whether the last reading came to the end of the file.

    def tables(self, pid: int) -> "list[CodeTable]":
        return self._tables.get(pid, [])

    def catch_up(self, pids: Iterable[int], until: int) -> None:
        """The recorder learns of a process from the samples as we do, so it may be a moment behind."""
        wanted, now = set(pids), time.monotonic_ns()
        while self.read() and self._looked != self._stuck_at:
            if self._looked >= (until + self._origin if wanted <= self._tables.keys() else now):
                return
            if time.monotonic_ns() - now > _PATIENCE_NS:
                self._stuck_at = self._looked
            time.sleep(_PAUSE_SECONDS)

    def read(self) -> bool:
        """Takes in what is new. False if there is no such file."""
        import msgspec

        try:
            with self._path.open("rb") as file:
                (self._looked,) = _LOOK.unpack(file.read(_LOOK.size).ljust(_LOOK.size, b"\0"))
                end = file.seek(0, os.SEEK_END)
                file.seek(self._offset)
                with suppress(ValueError, RecursionError, struct.error, zlib.error, msgspec.ValidationError):
                    while self._offset < end:
                        size, checksum = _HEAD.unpack(file.read(_HEAD.size))
                        if zlib.crc32(data := file.read(min(size, end))) != checksum:
                            break
                        fields = json.loads(zlib.decompressobj().decompress(data, _LARGEST_TEXT))
                        self._add(*msgspec.convert(fields, tuple[int, int, list[Code]]))
                        self._offset += _HEAD.size + size
                self.whole = self._offset >= end
        except FileNotFoundError:
            return False
        return True

    def _add(self, pid: int, since: int, codes: list[Code]) -> None:
        from timeloom.formats.symbols.code_names import CodeTable  # A recorder need not wait for it.

        if not all(code.is_sound and 0 <= (code.time or 0) < 1 << 62 for code in codes) or since >> 62:
            raise ValueError
        tables = self._tables.setdefault(pid, [])
        if not tables or tables[-1].since < since - self._origin:
            tables.append(CodeTable(since - self._origin))
        tables[-1].add(codes, self._origin)
