"""Follows processes and threads through the records that lie between the samples."""

import struct
from collections import defaultdict

from timeloom.formats.build.builder import Builder
from timeloom.formats.model import State
from timeloom.formats.perf import abi
from timeloom.formats.perf.abi import Record
from timeloom.formats.perf.layout import text_of
from timeloom.formats.perf.processes import ProcessTable, ThreadEntry
from timeloom.formats.perf.records import damaged
from timeloom.formats.perf.spaces import ANONYMOUS, History, Mapping
from timeloom.formats.symbols.module import STUBS
from timeloom.formats.symbols.perf_maps import DUMP_NAME, NO_FILE

KINDS = (Record.MMAP, Record.MMAP2, Record.COMM, Record.FORK, Record.EXIT)

# Signs of a thread's state, numbered on from State.
SAMPLED, BORN, EXECED, ENDED = range(len(State), len(State) + 4)


class Tasks:
    """With `all_threads`, a thread is in the trace even if no sample fell on it.

    `origin` is the perf time of trace time 0.
    """

    def __init__(self, builder: Builder, processes: ProcessTable, origin: int, all_threads: bool) -> None:
        self.processes = processes
        self.histories: defaultdict[int, History] = defaultdict(History)
        self.build_ids: dict[str, str] = {}  # By path, for mappings that carry none.
        self.jit_dumps: dict[int, str] = {}  # By pid. A runtime maps its file so that perf sees the path.
        self._builder, self.origin = builder, origin
        self._all_threads = all_threads
        self._living: defaultdict[int, set[int]] = defaultdict(set)
        self._touched: set[int] = set()
        self._turns: list[tuple[int, int, int]] = []

    def follow(self, kind: int, misc: int, body: bytes, time: int) -> None:
        """Takes records in time order."""
        try:
            if kind in (Record.MMAP, Record.MMAP2):
                self._map(kind, misc, body, time)
                return
            handle = (
                self._rename if kind == Record.COMM else self._fork if kind == Record.FORK else self._exit
            )
            thread = handle(misc, body, time)
        except struct.error:
            raise damaged("a record is shorter than its fields") from None
        thread.owner.followed = True
        self._touched.add(thread.owner.pid)
        if kind != Record.EXIT:
            self._living[thread.owner.pid].add(thread.tid)
        if self._all_threads:
            self._builder.saw(self.processes.index(thread), max(time, 0))

    def _if_known(self, time: int) -> int | None:
        """Records have no time if perf made them up for running processes, or was told to leave it out."""
        return time if time + self.origin > 0 else None

    def _rename(self, misc: int, body: bytes, time: int) -> ThreadEntry:
        pid, tid = struct.unpack_from("<ii", body)
        process = self.processes.process(pid, time)
        thread = process.thread(tid, time)
        thread.name = text_of(body[8:])
        if misc & abi.MISC_COMM_EXEC:
            self.histories[pid].begin(time)
            process.run(time)
            for other in self._living.pop(pid, set()) - {tid}:  # The caller's old number is one.
                self._turn(pid, other, time, ENDED)
                process.thread(other, time).exited = True
            self._turn(pid, tid, time, EXECED)
            thread.exited, process.exited, process.end, thread.ended = False, False, None, None
        return thread

    def _fork(self, misc: int, body: bytes, time: int) -> ThreadEntry:
        pid, parent_pid, tid, parent_tid = struct.unpack_from("<iiii", body)
        process, parent = (self.processes.process(number, time) for number in (pid, parent_pid))
        if pid != parent_pid:
            process = self.processes.process(pid, time, new=process.exited)
            if parent_pid > 0:
                parent.adopt(process)
            # perf marks the forks that it makes up for running processes as it does an exec.
            if not misc & abi.MISC_COMM_EXEC:
                self.histories[pid].begin(time, self.histories[parent_pid].spaces[-1])
                process.start = self._if_known(time)
        thread = process.thread(tid, time, new=process.thread(tid, time).exited)
        creator = parent.thread(parent_tid, time)
        thread.name = creator.name
        if self._all_threads and not misc & abi.MISC_COMM_EXEC and time >= 0 and parent_pid > 0:
            self.processes.on_birth(creator, thread, time)
        self._turn(pid, tid, time, BORN)
        return thread

    def _exit(self, _: int, body: bytes, time: int) -> ThreadEntry:
        pid, tid = struct.unpack_from("<i4xi4x", body)
        process = self.processes.process(pid, time)
        thread = process.thread(tid, time)
        thread.exited, thread.ended = True, time
        self._turn(pid, tid, time, ENDED)
        self._living[pid].discard(tid)
        self.processes.on_exit(time, thread)
        if process.main_thread.exited and not self._living[pid]:
            process.exited, process.end = True, self._if_known(time)
        return thread

    def _turn(self, pid: int, tid: int, time: int, sign: int) -> None:
        if self._all_threads:
            self._turns.append((tid << 32 | pid, time, sign))

    def take_turns(self) -> list[tuple[int, int, int]]:
        """The forks, execs and exits since the last call: `tid << 32 | pid`, time and sign."""
        turns, self._turns = self._turns, []
        return turns

    def forget_past(self, counts_hold: bool) -> None:
        """For when all samples so far are resolved. After lost records, no process is taken for dead."""
        for pid in self._touched:
            if counts_hold and not self._living[pid]:
                self.histories.pop(pid, None)
                del self._living[pid]
            else:
                self.histories[pid].forget_past()
        self._touched.clear()

    def _map(self, kind: int, misc: int, body: bytes, time: int) -> None:
        if misc & abi.MISC_MODE != abi.MISC_USER or misc & abi.MISC_MMAP_DATA:
            return
        pid, _, start, size, offset = struct.unpack_from("<iiQQQ", body)
        path = text_of(body[32 if kind == Record.MMAP else 64 :])
        build_id = self.build_ids.get(path, "")
        if kind == Record.MMAP2 and misc & abi.MISC_BUILD_ID:
            length, padded = struct.unpack_from("<B3x20s", body, 32)
            build_id = padded[:length].hex()
        if DUMP_NAME.search(path):
            self.jit_dumps[pid] = path
        if not path or (path.startswith(NO_FILE) and not path.startswith(STUBS)):
            path, offset = ANONYMOUS, start
        elif path.startswith("["):
            offset = 0
        elif not build_id:
            build_id = f"+{max(time, 0)}"  # As formats/symbols/copies.py describes.
        if size:
            self.histories[pid].map(time, Mapping(start, start + size, offset, path, build_id))
            self._touched.add(pid)
