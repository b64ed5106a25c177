"""Reads the files in which a runtime names the code that it generates: perf's maps, and jitdump.

Importing this loads no array library.
"""

import os
import re
import stat
import struct
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import NamedTuple

Line = tuple[int, str, int]  # The offset from which it holds, a file and a line.

# How the kernel's names for memory that is in no file begin.
NO_FILE = ("//anon", "/dev/zero", "/anon_hugepage", "/memfd:", "/SYSV", "[anon", "[heap]", "[stack")
DUMP_NAME = re.compile(r"/jit-\d+\.dump$")
LAST_ADDRESS = 1 << 60

_PIECE = 1 << 20
_LONGEST_NAME = 4096
_REMEMBERED = 256  # Bytes before the place reached, which tell whether the file has been written anew.
_MAP_LINE = re.compile(
    rb"^(?:0x)?([0-9a-fA-F]{1,16}) +(?:0x)?([0-9a-fA-F]{1,16}) +(\S[^\r\n]*)", re.MULTILINE
)
_DUMP_HEADER, _DUMP_MAGIC = struct.Struct("<I4xI20xQ"), 0x4A695444
_OWN_CLOCK = 1  # The header's flag for times that are the processor's ticks.
_RECORD, _LOADED, _MOVED = struct.Struct("<IIQ"), struct.Struct("<16x3Q"), struct.Struct("<24x3Q")
_LOAD, _MOVE, _DEBUG_INFO = range(3)


class Code(NamedTuple):
    """A generated function."""

    start: int
    size: int
    name: str
    time: int | None = None  # CLOCK_MONOTONIC from which it may have been there, if that is known.
    lines: tuple[Line, ...] = ()

    @property
    def is_sound(self) -> bool:
        return 0 <= self.start < self.start + self.size <= LAST_ADDRESS


class Untrusted(Exception):
    """Its text says why, and follows the file's name in a sentence."""


@contextmanager
def owned_file(path: str, owners: Collection[int], folder: int | None = None) -> Iterator[int]:
    """Its descriptor. Anyone can put a file into /tmp, so it must be a plain one of one of `owners`."""
    seen = os.stat(path, dir_fd=folder, follow_symlinks=False)
    if not stat.S_ISREG(seen.st_mode):
        raise Untrusted("is not a plain file")
    if seen.st_uid not in owners:
        raise Untrusted(f"belongs to user {seen.st_uid}, who is not known to own the process")
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    except PermissionError:
        raise Untrusted("may not be read by this user") from None
    try:
        if (opened := os.fstat(descriptor)).st_uid != seen.st_uid or not os.path.samestat(seen, opened):
            raise FileNotFoundError(path)
        yield descriptor
    finally:
        os.close(descriptor)


def _text(data: bytes) -> str:
    return data[:_LONGEST_NAME].decode(errors="replace")


class GrowingFile:
    """Remembers how far a file has been read. A runtime may also write it again from its start."""

    def __init__(self) -> None:
        self._offset, self._before = 0, b""

    def new(self, descriptor: int) -> Iterator[Code]:
        """What has come since the last call."""
        if os.pread(descriptor, len(self._before), self._offset - len(self._before)) != self._before:
            self._offset = 0
        try:
            yield from (
                code for code in self._read(descriptor, os.fstat(descriptor).st_size) if code.is_sound
            )
        finally:
            count = min(self._offset, _REMEMBERED)
            self._before = os.pread(descriptor, count, self._offset - count).ljust(count)

    def _read(self, descriptor: int, size: int) -> Iterator[Code]:
        raise NotImplementedError


class MapFile(GrowingFile):
    """Each line has a start, a size and a name."""

    def _read(self, descriptor: int, size: int) -> Iterator[Code]:
        while self._offset < size:
            data = os.pread(descriptor, _PIECE, self._offset)
            if not (whole := data.rfind(b"\n") + 1):
                return
            self._offset += whole
            for start, length, name in _MAP_LINE.findall(data, 0, whole):
                yield Code(int(start, 16), int(length, 16), _text(name))


def _lines(body: bytes) -> tuple[int, tuple[Line, ...]]:
    """The address of the code that a record of debug information is about, and its lines."""
    start, count = struct.unpack_from("<QQ", body)
    lines: list[Line] = []
    at, file = 16, ""
    while len(lines) < count and (end := body.find(b"\0", at + 16)) >= 0:
        address, line = struct.unpack_from("<QI", body, at)
        file = file if body[at + 16 : end] == b"\xff" else _text(body[at + 16 : end])
        lines.append((address - start, file, line))
        at = end + 1
    return start, tuple(sorted(line for line in lines if abs(line[0]) < LAST_ADDRESS))


class DumpFile(GrowingFile):
    """jitdump, which also has times and may have lines."""

    def __init__(self) -> None:
        super().__init__()
        self._timed = False
        self._lines: tuple[int, tuple[Line, ...]] = 0, ()  # They come just before their code.
        self._by_index: dict[int, Code] = {}

    def _read(self, descriptor: int, size: int) -> Iterator[Code]:
        if not self._offset:
            header = os.pread(descriptor, _DUMP_HEADER.size, 0).ljust(_DUMP_HEADER.size, b"\0")
            magic, length, flags = _DUMP_HEADER.unpack(header)
            if magic != _DUMP_MAGIC or not _DUMP_HEADER.size <= length <= size:
                return
            self._offset, self._timed = length, not flags & _OWN_CLOCK
        while len(head := os.pread(descriptor, _RECORD.size, self._offset)) == _RECORD.size:
            kind, length, time = _RECORD.unpack(head)
            if length < _RECORD.size or self._offset + length > size:
                return
            wanted = _PIECE if kind == _DEBUG_INFO else _LOADED.size + _LONGEST_NAME
            body = os.pread(descriptor, min(length - _RECORD.size, wanted), self._offset + _RECORD.size)
            self._offset += length
            if code := self._code(kind, body):
                yield code._replace(time=time if self._timed and time < 1 << 62 else None)

    def _code(self, kind: int, body: bytes) -> Code | None:
        if kind == _DEBUG_INFO and len(body) >= 16:
            self._lines = _lines(body)
        elif kind == _LOAD and len(body) > _LOADED.size:
            start, size, index = _LOADED.unpack_from(body)
            (described, lines), self._lines = self._lines, (0, ())
            name = _text(body[_LOADED.size :].partition(b"\0")[0])
            self._by_index[index] = Code(start, size, name)
            return Code(start, size, name, None, lines if described == start else ())
        elif kind == _MOVE and len(body) >= _MOVED.size:
            start, size, index = _MOVED.unpack_from(body)
            if index in self._by_index:
                return Code(start, size, self._by_index[index].name)
        return None
