"""Opens a plan's events on a process, and drains them to a file while it runs."""

import contextlib
import errno
import fcntl
import os
import resource
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from timeloom.formats.base.errors import RecordError
from timeloom.formats.model import Notice
from timeloom.formats.perf import abi
from timeloom.formats.perf.abi import pack_record
from timeloom.formats.perf.checksums import CHECKSUM, unwritten_batch, with_checksums
from timeloom.formats.run import EventCount
from timeloom.formats.symbols.kernel import boot_id
from timeloom.recorder.sampling import native
from timeloom.recorder.sampling.counts import Counters, Opened, event_id
from timeloom.recorder.sampling.plan import Plan, SamplingUnavailable, unavailable
from timeloom.recorder.sampling.rings import DUMMY, all_cpus, home_of, lockable, locked_bytes, ring_sizes

SET_OUTPUT = 0x2405
_SWITCH_SHARE = 8  # Under a limit, switches get no more than this part of it.
_IDS_IN_A_RECORD = 4096

# A record's size has 16 bits, and it holds more than the stack copy.
LARGEST_STACK, _SMALLEST_STACK = 63 << 10, 8 << 10
_RING_SECONDS = 0.1  # How long the drain thread may be kept waiting, where memory allows.
# Stack copies shrink so that a ring holds so many: a cut stack is better than a lost sample.
_SAMPLES_AT_LEAST = 32


class Buffer(NamedTuple):
    """One CPU's sizes."""

    ring: int
    stack: int


def buffer_sizes(plan: Plan, cpus: list[int], home: set[int]) -> Iterator[dict[int, Buffer]]:
    """By CPU, best first. Other users of perf events may leave only enough memory for the later ones."""
    rate = plan.frequency * sum(map(plan.triggers, range(len(plan.events))))
    if plan.period:
        rate = 10**9 // plan.period if plan.events[0].is_clock else 4 * rate
    wanted = max(1 << 20, int(rate * _RING_SECONDS * (LARGEST_STACK if plan.unwinds else 1024)))
    *better, least = ring_sizes(wanted, cpus, home, plan.sharers)
    limit = lockable(len(cpus), plan.sharers)
    for sizes in [*(each for each in better if limit is None or locked_bytes(each) <= limit), least]:
        yield {
            cpu: Buffer(ring, min(LARGEST_STACK, max(_SMALLEST_STACK, ring // _SAMPLES_AT_LEAST)))
            for cpu, ring in sizes.items()
        }


def allow_files(count: int) -> None:
    """The program has forked by now, so it keeps its own limit."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < count + 512:
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(soft + count, hard), hard))


class Sampler:
    """Samples `pid` and all that it starts, from its next exec. `output` must not exist.

    `arena` is the descriptor of the probe's memory, which does not count as the program's.
    `commands` is that of a CommandLog. Once it has stopped, it has its `counts` and `notices`.
    """

    _per_thread = True  # Whether events follow threads and are inherited. If not, they stay on their CPUs.
    _counts_us = False  # Whether they count the recorder's own threads too.

    def __init__(self, plan: Plan, pid: int, output: Path, arena: int = -1, commands: int = -1) -> None:
        self._plan, self._arena, self._commands = plan, arena, commands
        self._pid, self._path = pid, output
        self._folder = contextlib.ExitStack()
        self._fds: list[int] = []
        self.counts: dict[str, EventCount] = {}
        self.notices: list[Notice] = []
        self._cpus = all_cpus()
        self._opened: list[Opened] = []  # By sampled event.
        self._counters = Counters(plan, self._cpus, self._per_thread, self._open)
        self._drain: native.Drain | None = None
        try:
            self._output = os.open(output, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        except OSError as error:
            raise RecordError(f"cannot write {output}: {error.strerror}. Record to another folder.") from None
        try:
            self._start()
        except BaseException:
            if self._drain:
                self._drain.stop()
            self._close_events()
            os.close(self._output)
            output.unlink(missing_ok=True)
            raise

    def stop(self) -> None:
        """Drains the rest. Processes that live on are let go."""
        drain, self._drain = self._drain, None
        if drain is None:
            return
        if any(unwritten := drain.stop()):
            # Overwriting takes no new space. If it fails too, the missing end record still tells of a loss.
            with contextlib.suppress(OSError):
                os.pwrite(self._output, unwritten_batch(*unwritten), abi.PIPE_HEADER_SIZE)
        if self._plan.grouped and not unwritten[0]:
            with contextlib.suppress(OSError):
                self._write_totals()
        with contextlib.suppress(OSError, IndexError, struct.error):  # A pinned event may read as empty.
            self.notices = self._counters.notices()
            self.counts = self._read_counts()
        self._close_events()
        os.close(self._output)

    def _read_counts(self) -> dict[str, EventCount]:
        return self._counters.read(self._opened)

    def _write_totals(self) -> None:
        """What each counter reached, so that a reader can tell how much of it no sample saw."""
        end = pack_record(abi.Record.END, bytes(8))
        offset = os.lseek(self._output, 0, os.SEEK_CUR)
        if os.pread(self._output, 8, offset - len(end)) != end[:8]:
            return  # The file is cut short, perhaps in the middle of a record.
        # A reading has a count and two times, then a value and an id for each event.
        readings = (os.read(leader, 4096)[24:] for leader in self._opened[0].values())
        totals = (pack_record(abi.Record.TOTALS, reading) for reading in readings)
        os.write(self._output, with_checksums(totals, offset))

    def _home(self) -> set[int]:
        return home_of([self._pid], self._plan.sharers)

    def _start(self) -> None:
        allow_files(len(self._cpus) * (len(self._plan.events) + len(self._plan.counted) + 2))
        for buffers in buffer_sizes(self._plan, self._cpus, self._home()):
            try:
                if self._try(buffers):
                    return
            except OSError as error:
                raise self._refusal(error) from None
            self._close_events()
        raise SamplingUnavailable(
            "cannot sample: no locked memory is left for the kernel's buffers. "
            "Raise `ulimit -l` or kernel.perf_event_mlock_kb, or pass --no-sample."
        )

    def _refusal(self, error: OSError) -> SamplingUnavailable:
        return unavailable(error)

    def _open(self, attributes: abi.Attributes, pid: int, cpu: int, leader: int = -1, flags: int = 0) -> int:
        self._fds.append(native.open_event(attributes, pid, cpu, leader, flags))
        return self._fds[-1]

    def _map(self, rings: dict[int, int], buffers: dict[int, Buffer]) -> native.Drain | None:
        """Both are by CPU. None where the rings are too large to lock."""
        try:
            fields = self._plan.attributes(0, DUMMY).sample_type
            sizes = [(fd, buffers[cpu].ring, cpu) for cpu, fd in rings.items()]
            self._drain = native.Drain(self._output, fields, sizes, self._arena, self._commands)
        except OSError as error:
            if error.errno not in (errno.EPERM, errno.ENOMEM):
                raise
        return self._drain

    def _try(self, buffers: dict[int, Buffer]) -> bool:
        """False where the rings are too large to lock."""
        plan, pid = self._plan, self._pid
        opened: list[Opened] = [{} for _ in plan.events]
        rings = {}
        for cpu, buffer in buffers.items():
            # Where the first event is not to be had, mappings and threads must still be followed.
            first = plan.events[0].on(cpu)
            attributes = plan.attributes(0, first or DUMMY, buffer.stack)
            rings[cpu] = self._open(
                attributes.changed(watermark=1, wakeup_watermark=buffer.ring // 4), pid, cpu
            )
            if first:
                opened[0][pid, cpu] = rings[cpu]
            for index, event in enumerate(plan.events[1:], 1):
                if base := event.on(cpu):
                    attributes = plan.attributes(index, base, buffer.stack)
                    opened[index][pid, cpu] = self._open(
                        attributes, pid, cpu, -1 if plan.triggers(index) else rings[cpu]
                    )

        self._opened = opened
        if not (drain := self._map(rings, buffers)):
            return False
        for index in filter(plan.triggers, range(1, len(opened))):
            for (_, cpu), fd in opened[index].items():
                fcntl.ioctl(fd, SET_OUTPUT, rings[cpu])
        self._counters.open(pid, 0, list(buffers), at_exec=True)
        self._write_header(buffers)
        self._begin(drain)
        return True

    def _begin(
        self, drain: native.Drain, sources: Sequence[tuple[int, int]] = (), known: bytes = b""
    ) -> None:
        """The last two are as `Drain.start` takes them."""
        if self._plan.python_stacks:
            triggers = [
                (fd, cpu, event_id(fd), self._plan.interval(index) if self._counts_us else 0)
                for index, fds in enumerate(self._opened)
                if self._plan.triggers(index)
                for (_, cpu), fd in fds.items()
            ]
            drain.read_python(triggers)
        keeping = self._plan.keeping
        kept = keeping and keeping.native(self._path, self._plan.spool_limit, self._folder)
        drain.start(*self._space(), self._watches(), sources, known, kept)

    def _space(self) -> tuple[int, int]:
        """What the drain may write between the header and the totals, and how much of it for switches."""
        space = 2**63
        if self._plan.spool_limit is not None and not self._plan.keeping:
            totals = len(self._opened[0]) * (CHECKSUM.size + 8 + 16 * len(self._plan.events))
            space = max(0, self._plan.spool_limit - os.lseek(self._output, 0, os.SEEK_CUR) - totals)
        return space, space // _SWITCH_SHARE if self._plan.needs_switches else 0

    def _watches(self) -> list[native.Watch]:
        """The events that may have to take turns on a counter. A group takes its turns as one."""
        events = self._plan.events
        shared = [index for index, event in enumerate(events) if not event.is_software]
        if self._plan.grouped:
            shared = [0] if shared else []
        return [
            (timer.fd, index, *timer[1:])
            for index in shared
            for timer in self._counters.timers(self._opened[index])
        ]

    def _write_header(self, buffers: dict[int, Buffer]) -> None:
        stack_size = max(buffer.stack for buffer in buffers.values())
        start = abi.MAGIC + struct.pack("Q", abi.PIPE_HEADER_SIZE) + unwritten_batch(0, 0)
        parts = []
        if self._plan.kernel_stacks:
            parts.append(pack_record(abi.Record.BOOT, boot_id().encode()))
        for index, (event, fds) in enumerate(zip(self._plan.events, self._opened, strict=True)):
            attributes = self._plan.attributes(index, event.variants[0].attributes, stack_size)
            fields = attributes.sample_type & ~int(abi.Field.REGS_USER | abi.Field.STACK_USER)
            written = attributes.changed(sample_type=fields | abi.Field.CALLCHAIN)
            ids, step = struct.pack(f"{len(fds)}Q", *map(event_id, fds.values())), 8 * _IDS_IN_A_RECORD
            name = struct.pack("Q", abi.UPDATE_NAME) + ids[:8] + event.name.encode(errors="replace") + b"\0"
            parts += [
                pack_record(abi.Record.ATTRIBUTES, bytes(written) + ids[:step]),
                *(pack_record(abi.Record.IDS, ids[at : at + step]) for at in range(step, len(ids), step)),
                pack_record(abi.Record.EVENT_UPDATE, name),
            ]
        header = start + with_checksums(parts, len(start))
        try:
            whole = os.write(self._output, header) == len(header)
        except OSError:
            whole = False
        if not whole:
            raise RecordError("cannot write the samples: the disk is full. Record to another folder.")

    def _close_events(self) -> None:
        self._folder.close()
        while self._fds:
            os.close(self._fds.pop())
