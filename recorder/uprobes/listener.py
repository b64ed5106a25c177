"""Opens the probes on one process and what it starts, and copies their hits to the spool."""

import errno
import fcntl
import mmap
import os
import select
import sys
import threading
import time
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from timeloom.formats.model import Notice
from timeloom.formats.perf.abi import Attributes, Field
from timeloom.formats.spool.uprobe_file import MORE, ROUND, Table, earliest, pack_round
from timeloom.recorder.machine import kernel_now, ranks_on_host
from timeloom.recorder.sampling.counts import event_id
from timeloom.recorder.sampling.native import open_event
from timeloom.recorder.sampling.plan import ENABLE
from timeloom.recorder.sampling.rings import DUMMY, all_cpus, ring_sizes
from timeloom.recorder.sampling.sampler import SET_OUTPUT, allow_files
from timeloom.recorder.sampling.targets import Process
from timeloom.recorder.uprobes.choice import Choice
from timeloom.recorder.uprobes.definition import defined

_TRACEPOINT, _RAW, _DISABLE = 2, 1 << 10, 0x2401
_HEAD, _TAIL = 128, 129  # Words of a ring's first page.
_RING = 32 << 20
_POLL_MS = 50
_PUBLISH_DELAY_NS = 50_000_000  # The kernel stamps a record before it publishes it.
_OLD_KERNEL = Notice(
    "probes-may-lapse",
    "Before Linux 6.12, a process can lose its uprobes when a related one ends, so calls may be missing from"
    " a program with several processes or short-lived threads.",
    missing=True,
)


class _Ring:
    def __init__(self, fd: int, size: int) -> None:
        self.fd, self._size = fd, size
        self._memory = mmap.mmap(fd, mmap.PAGESIZE + size)
        self._words = memoryview(self._memory).cast("Q")

    def take(self) -> bytes:
        """x86 keeps these loads and stores in order."""
        head, tail = self._words[_HEAD], self._words[_TAIL]
        first = tail % self._size
        records = self._memory[mmap.PAGESIZE + first : mmap.PAGESIZE + min(self._size, first + head - tail)]
        records += self._memory[mmap.PAGESIZE : mmap.PAGESIZE + head - tail - len(records)]
        self._words[_TAIL] = head
        return records

    def close(self) -> None:
        self._words.release()
        self._memory.close()


class Listener:
    """Listens while it is open: to a running process, or to a new one from its next exec.

    `space` is the most that `output` may take.
    """

    def __init__(
        self, choice: Choice, process: Process | int, output: Path, space: int | None = None
    ) -> None:
        self._choice, self._process, self._path = choice, process, output
        self._space = sys.maxsize if space is None else space - ROUND.size
        self._events: list[int] = []
        self._ids: dict[int, list[int]] = {}  # By thread.
        self._rings: dict[int, _Ring] = {}
        self._stopping = threading.Event()
        self.notices: list[tuple[Notice, int]] = []

    def __enter__(self) -> Self:
        with ExitStack() as undo:
            tracepoint, self.janitor = undo.enter_context(defined(self._choice.points))
            self._output = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
            undo.callback(os.close, self._output)
            self._map(undo)
            if isinstance(self._process, Process):
                self._open(tracepoint, (tid for tid, _ in self._process.handles()), False, undo)
            else:
                self._open(tracepoint, [self._process], True, undo)
            sites = [point.site for point in self._choice.points.values()]
            table = Table(self._choice.functions, sites, list(self._ids.values()))
            self._space -= os.write(self._output, table.line())
            thread = threading.Thread(target=self._drain, name="uprobes")
            thread.start()
            undo.callback(thread.join)
            undo.callback(self._stopping.set)
            self._undo = undo.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._undo.close()

    def begin(self) -> None:
        """For a running process. The second time reaches a thread that was starting during the first."""
        for fd in 2 * self._events:
            fcntl.ioctl(fd, ENABLE)

    def _map(self, undo: ExitStack) -> None:
        """The rings hang on events of our own, because any thread of the program may end."""
        cpus = all_cpus()
        allow_files(2 * len(cpus))
        owner = DUMMY.changed(disabled=1, use_clockid=1, clockid=time.CLOCK_MONOTONIC)
        for cpu, size in next(ring_sizes(_RING, cpus, set(cpus), ranks_on_host(os.environ))).items():
            fd = open_event(owner.changed(watermark=1, wakeup_watermark=size // 8), 0, cpu)
            undo.callback(os.close, fd)
            self._rings[cpu] = _Ring(fd, size)
            undo.callback(self._rings[cpu].close)

    def _open(self, tracepoint: int, threads: Iterable[int], at_exec: bool, undo: ExitStack) -> None:
        # The kernel keeps a probe in a process while an event names one of its threads. It also swaps
        # inherited events between threads, unless their samples read a count.
        fields = Field.TID | Field.TIME | Field.ID | _RAW
        attributes = Attributes(type=_TRACEPOINT, config=tracepoint, sample_period=1, inherit=1).changed(
            sample_type=fields | Field.READ, disabled=1, enable_on_exec=at_exec, task=1, comm=1, comm_exec=1,
            sample_id_all=1, use_clockid=1, clockid=time.CLOCK_MONOTONIC,
        )  # fmt: skip
        for tid in threads:
            allow_files(len(self._events) + 3 * len(self._rings))
            for cpu, ring in self._rings.items():
                with suppress(ProcessLookupError):
                    try:
                        fd = open_event(attributes, tid, cpu)
                    except OSError as error:
                        if error.errno != errno.EINVAL or not attributes.sample_type & Field.READ:
                            raise
                        # The period takes the count's place, so that records keep their layout.
                        attributes = attributes.changed(sample_type=fields | Field.PERIOD)
                        self.notices.append((_OLD_KERNEL, 1))
                        fd = open_event(attributes, tid, cpu)
                    undo.callback(os.close, fd)
                    self._events.append(fd)
                    self._ids.setdefault(tid, []).append(event_id(fd))
                    fcntl.ioctl(fd, SET_OUTPUT, ring.fd)

    def _write_round(self, settled: int) -> None:
        records = b"".join(ring.take() for ring in self._rings.values())
        if self._space < ROUND.size:
            self._space = 0
            return
        self._space -= ROUND.size
        if len(records) > self._space:
            records, settled = earliest(records, self._space), 0
            self._space = 0  # Nothing may follow a gap.
        else:
            self._space -= len(records)
        end = os.lseek(self._output, 0, os.SEEK_CUR)
        data = pack_round(end, settled, MORE, records)
        with suppress(OSError):
            if os.write(self._output, data) == len(data):
                return
        self._space = 0
        with suppress(OSError):
            os.ftruncate(self._output, os.lseek(self._output, end, os.SEEK_SET))

    def _drain(self) -> None:
        poller = select.poll()
        for ring in self._rings.values():
            poller.register(ring.fd, select.POLLIN)
        while not self._stopping.is_set():
            poller.poll(_POLL_MS)
            self._write_round(kernel_now() - _PUBLISH_DELAY_NS)
        for fd in self._events:
            fcntl.ioctl(fd, _DISABLE)
        hits = sum(memoryview(os.read(fd, 8)).cast("q")[0] for fd in self._events)
        self._write_round(end := kernel_now())
        with suppress(OSError):
            offset = os.lseek(self._output, 0, os.SEEK_CUR)
            os.write(self._output, pack_round(offset, end if self._space else 0, hits))
