"""Copies the names of generated code into the spool while the processes that have it are recorded."""

import os
import struct
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING, Self

from timeloom.formats.model import Notice
from timeloom.formats.perf.abi import Record
from timeloom.formats.spool.code_log import UNWRITTEN, CodeWriter
from timeloom.formats.spool.commands import Commands
from timeloom.formats.spool.folder import Spool
from timeloom.formats.spool.segments import segments_of
from timeloom.formats.symbols.perf_maps import DUMP_NAME, NO_FILE
from timeloom.recorder.machine import clock_offset, proc_is_ours

if TYPE_CHECKING:
    from timeloom.recorder.runtimes.generating import Generating

_PAUSE, _IDLE_PAUSE, _LONGEST_PAUSE = 0.02, 0.05, 0.5  # Seconds.
_IDLE_PER_BUSY, _HEAD_START = 50, 0.5  # A fiftieth of a CPU, after so many seconds of it.
_PIECE, _CODES_A_RECORD = 1 << 20, 256
_MAPPING = struct.Struct("<I2xHi60x")  # The type, size and pid of an MMAP2 record. Its path follows.
_LONGEST_MAPPING, _TIME_FROM_END = 8192, 24
_SIGNS = (*(path.encode() for path in NO_FILE), b"/jit-")
_STUBS = "/memfd:timeloom-"
_MOST_REFUSALS = 3


def mappings(data: bytes) -> list[tuple[int, int, str]]:
    """The time, pid and path of each mapping of generated code or of a jitdump file in a piece of samples.

    Searching for the paths is far quicker than walking through the records.
    """
    found = set()
    for sign in _SIGNS:
        at = -1
        while (at := data.find(sign, at + 1)) >= 0:
            # The byte before a path is the last of its flags, which is zero.
            path = data.rfind(b"\0", max(0, at - _LONGEST_MAPPING), at) + 1
            if (start := path - _MAPPING.size) < 0:
                continue
            kind, size, pid = _MAPPING.unpack_from(data, start)
            if kind == Record.MMAP2 and _MAPPING.size + _TIME_FROM_END < size <= len(data) - start:
                text = os.fsdecode(data[path : start + size].partition(b"\0")[0])
                if (text.startswith(NO_FILE) and not text.startswith(_STUBS)) or DUMP_NAME.search(text):
                    found.add((struct.unpack_from("<q", data, start + size - _TIME_FROM_END)[0], pid, text))
    return sorted(found)


class Watcher:
    """A thread that follows the spool's samples for as long as the `with` block lasts.

    `switches` are what we have added to the program's environment. With `only_its`, all recorded processes
    descend from that program.
    """

    def __init__(self, spool: Spool, limit: int | None, switches: Mapping[str, str], only_its: bool) -> None:
        self._spool, self._limit, self._switches, self._only_its = spool, limit, switches, only_its
        self.notices: list[tuple[Notice, int]] = []
        self._began, self._clock_offset = time.time_ns(), clock_offset()
        self._samples: int | None = None
        self._segment, self._searched, self._has_met = -1, 0, False
        self._living: dict[int, Generating] = {}
        self._gone: dict[int, int] = {}  # When we saw the last process of each id end.
        self._ended: list[Generating] = []  # Those that may have left a file.
        self._refusals: set[Notice] = set()
        self._descriptors: dict[bytes, tuple[int, bool] | None] = {}
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name="timeloom-code", daemon=True)

    def __enter__(self) -> Self:
        self._log = CodeWriter(self._spool.code, self._limit)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join()
        try:
            self._look()
        finally:
            self._log.close()
            for process in list(self._living.values()):
                self._end(process)
            if self._samples is not None:
                os.close(self._samples)
        self._tidy()
        refusals = sorted(self._refusals, key=lambda notice: notice.text)[:_MOST_REFUSALS]
        self.notices = [(notice, 1) for notice in refusals]
        if self._log.unwritten:
            self.notices.append((UNWRITTEN, self._log.unwritten))

    def _run(self) -> None:
        pause, began = _IDLE_PAUSE, time.monotonic()
        while not self._stop.wait(pause):
            self._look()
            rested = began + _IDLE_PER_BUSY * (time.thread_time() - _HEAD_START) - time.monotonic()
            pause = min(_LONGEST_PAUSE, max(_PAUSE if self._living else _IDLE_PAUSE, rested))

    def _new_mappings(self) -> Iterator[tuple[int, int, str]]:
        """A flight recorder's segments are listed first, so that each is whole if another follows it."""
        with suppress(OSError):
            if not (segments := segments_of(self._spool.samples)):
                if self._samples is None:
                    self._samples = os.open(self._spool.samples, os.O_RDONLY)
                yield from self._search(self._samples)
            for number, _, past, path in segments:
                if number < self._segment:
                    continue
                with suppress(FileNotFoundError), path.open("rb", buffering=0) as file:
                    if number > self._segment:
                        self._segment, self._searched = number, past if number == self._segment + 1 else 0
                    yield from self._search(file.fileno())

    def _search(self, samples: int) -> Iterator[tuple[int, int, str]]:
        """Pieces overlap, as a record may lie across two."""
        size = os.fstat(samples).st_size
        while self._searched < size:
            start = max(0, self._searched - _LONGEST_MAPPING)
            before = os.pread(samples, self._searched - start, start)
            if not (new := os.pread(samples, _PIECE, self._searched)):
                return
            self._searched += len(new)
            known = set(mappings(before))
            yield from (each for each in mappings(before + new) if each not in known)

    def _look(self) -> None:
        now = time.monotonic_ns()
        for mapped, pid, path in self._new_mappings():
            if pid not in self._living and mapped + self._clock_offset < self._gone.get(pid, 0):
                continue  # Its last records have come after we saw it end.
            process = self._living.get(pid) or self._meet(pid, mapped + self._clock_offset)
            process.is_stale = self._has_met = True
            if DUMP_NAME.search(path):
                process.add_dump(path)
        for process in list(self._living.values()):
            alive = process.is_alive()  # Asked first, as Java writes its map at the very end.
            codes = process.new(now, alive)
            while some := list(islice(codes, _CODES_A_RECORD)):
                self._log.add(process.pid, process.since, some)
            if not alive:
                self._end(process)
        if self._has_met:
            self._log.looked(now)

    def _meet(self, pid: int, since: int) -> "Generating":
        # Most programs generate no code, and need not wait for these imports.
        from timeloom.recorder.runtimes.generating import Generating
        from timeloom.recorder.runtimes.jit_objects import JitObjects

        objects = JitObjects(pid, self._descriptors) if proc_is_ours() else None
        self._living[pid] = Generating(pid, since, self._began, objects)
        self._log.add(pid, since, [])
        return self._living[pid]

    def _end(self, process: "Generating") -> None:
        del self._living[process.pid]
        self._gone[process.pid] = time.monotonic_ns()
        process.release(tidy=bool(self._switches))
        self._refusals |= process.refusals
        if self._switches and process.has_map:
            self._ended.append(process)

    def _tidy(self) -> None:
        if self._ended:
            found = Commands(self._spool.commands).new(growing=False)
            commands = {each.pid: each.words for each in found if not each.sequence}
            for process in self._ended:
                process.tidy(self._switches if self._only_its else {}, commands.get(process.pid))
