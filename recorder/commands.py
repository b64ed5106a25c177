"""Masks the command lines that the drain and the sampler find, on their way to the spool."""

import fcntl
import mmap
import os
import struct
import threading
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Self

from timeloom.formats.base.c_enums import enums
from timeloom.formats.base.masking import masked_command
from timeloom.formats.model import Notice
from timeloom.formats.spool.checked_json import with_checksum

_HEADER = struct.Struct("=qqIIq")  # struct command_header in native/processes.h.
_PAUSE_SECONDS = 0.25

UNWRITTEN = Notice("commands-unwritten", "Command lines of processes that found no space: {count}.")


@lru_cache(maxsize=256)
def _masked_words(text: bytes) -> list[str]:
    """Half a word could hold a secret that cannot be recognised, so a long command is cut between words."""
    if len(text) < enums("processes.h").MOST_COMMAND_BYTES:
        return masked_command(os.fsdecode(text.removesuffix(b"\0")).split("\0"))
    return [*masked_command(os.fsdecode(text).split("\0")[:-1]), "..."]


class CommandLog:
    """A thread that copies from `descriptor`, a file in memory, for as long as the `with` block lasts."""

    def __init__(self, output: Path, limit: int | None) -> None:
        self._output, self._space = output, 1 << 62 if limit is None else limit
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
        if self._space > 0:
            line = with_checksum({"origin": origin, "words": _masked_words(text)}) + b"\n"
            self._space -= len(line)
            with suppress(OSError):
                if self._space >= 0 and self._file.write(line) == len(line):
                    return
        self._space = 0
        self.unwritten += 1
