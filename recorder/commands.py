"""Masks the command lines that the drain and the sampler find, on their way to the spool."""

import fcntl
import itertools
import mmap
import os
import struct
import threading
import time
from collections import deque
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Self

from timeloom.formats.base.c_enums import enums
from timeloom.formats.base.masking import masked_command
from timeloom.formats.model import Notice
from timeloom.formats.spool.checked_json import with_checksum
from timeloom.recorder.flight import UNLIMITED

_HEADER = struct.Struct("=qqIIq")  # struct command_header in native/processes.h.
_PAUSE_SECONDS = 0.25
_GRACE_SECONDS, _LOOKS, _LINES_A_PROCESS = 2, 8, 8

UNWRITTEN = Notice("commands-unwritten", "Command lines of processes that found no space: {count}.")


@lru_cache(maxsize=256)
def _masked_words(text: bytes) -> list[str]:
    """Half a word could hold a secret that cannot be recognised, so a long command is cut between words."""
    if len(text) < enums("processes.h").MOST_COMMAND_BYTES:
        return masked_command(os.fsdecode(text.removesuffix(b"\0")).split("\0"))
    return [*masked_command(os.fsdecode(text).split("\0")[:-1]), "..."]


class _Recent:
    """The last few lines of each process that lives, or did within some seconds."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._due, self._numbers = seconds, 0.0, itertools.count()
        self._lines: dict[int, deque[tuple[int, bytes]]] = {}
        self._gone: dict[int, float] = {}  # By pid, since when.
        self._changed = False

    def add(self, pid: int, line: bytes) -> None:
        lines = self._lines.setdefault(pid, deque(maxlen=_LINES_A_PROCESS))
        self._changed |= len(lines) == _LINES_A_PROCESS
        lines.append((next(self._numbers), line))
        self._gone.pop(pid, None)

    def remaining(self, limit: int | None) -> bytes | None:
        """All lines, if it is time to drop some. Past a `limit`, those of the ended go until half is free."""
        if (now := time.monotonic()) < self._due and limit is None:
            return None
        self._due = now + self._seconds / _LOOKS
        self._gone |= {pid: now for pid in self._lines if pid not in self._gone and not _lives(pid)}
        size = sum(len(line) for lines in self._lines.values() for _, line in lines)
        for pid, since in list(self._gone.items()):
            if since > now - self._seconds and (limit is None or size <= limit // 2):
                break
            size -= sum(len(line) for _, line in self._lines.pop(pid))
            del self._gone[pid]
            self._changed = True
        if not self._changed or size > (limit or size):
            return None
        self._changed = False
        return b"".join(line for _, line in sorted(itertools.chain(*self._lines.values())))


def _lives(pid: int) -> bool:
    try:
        os.getpgid(pid)
    except ProcessLookupError:
        return False
    return True


class CommandLog:
    """A thread that copies from `descriptor`, a file in memory, for as long as the `with` block lasts.

    For a flight recorder, which keeps the `last` ns, it drops the commands of processes that are long gone.
    """

    def __init__(self, output: Path, limit: int | None, last: int = 0) -> None:
        self._output, self._limit = output, UNLIMITED if limit is None else limit
        self._space = self._limit
        self._recent = _Recent(last / 1e9 + _GRACE_SECONDS) if last else None
        self._position = self.unwritten = 0
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name="timeloom-commands", daemon=True)

    def __enter__(self) -> Self:
        self._file = self._output.open("xb", buffering=0)
        self.descriptor = os.memfd_create("timeloom-commands")
        fcntl.fcntl(self.descriptor, fcntl.F_SETFL, os.O_APPEND)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join()
        self._copy()
        os.close(self.descriptor)
        with suppress(OSError):
            self._file.close()

    def _run(self) -> None:
        while not self._stop.wait(_PAUSE_SECONDS):
            self._copy()
            if (
                self._recent
                and (lines := self._recent.remaining(self._limit if self._space <= 0 else None)) is not None
            ):
                self._replace(lines)

    def _replace(self, lines: bytes) -> None:
        following = self._output.with_name(f"{self._output.name}.next")
        with suppress(OSError):
            following.write_bytes(lines)
            file = following.open("ab", buffering=0)
            self._file, file = file, self._file
            file.close()
            following.replace(self._output)
            self._space, self.unwritten = self._limit - len(lines), 0

    def _copy(self) -> None:
        if (end := os.fstat(self.descriptor).st_size) == self._position:
            return
        with mmap.mmap(self.descriptor, end) as memory:
            while (start := self._position + _HEADER.size) <= end:
                *origin, size = _HEADER.unpack_from(memory, self._position)
                if start + size > end:
                    break
                self._position = start + size
                self._write(origin, memory[start : self._position])
            if done := self._position // mmap.PAGESIZE * mmap.PAGESIZE:
                with suppress(OSError):  # It only gives memory back.
                    memory.madvise(mmap.MADV_REMOVE, 0, done)

    def _write(self, origin: list[int], text: bytes) -> None:
        """Nothing follows a line that did not fit."""
        if self._space > 0 or self._recent:
            line = with_checksum({"origin": origin, "words": _masked_words(text)}) + b"\n"
            if self._recent:
                self._recent.add(origin[2], line)
            self._space -= len(line)
            with suppress(OSError):
                if self._space >= 0 and self._file.write(line) == len(line):
                    return
        self._space = 0
        self.unwritten += 1
