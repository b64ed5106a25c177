"""What the probe and /proc say of processes, as recorder/native/processes.h describes."""

from collections import deque
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from timeloom.formats.base.arrays import FOREVER
from timeloom.formats.base.c_enums import enums
from timeloom.formats.build.builder import Builder
from timeloom.formats.model import NONE, Process
from timeloom.formats.perf.processes import ProcessEntry, ProcessTable, Program, ThreadEntry, latest
from timeloom.formats.spool.blocks import BadBlock
from timeloom.formats.spool.commands import Command, Commands
from timeloom.formats.spool.folder import Header
from timeloom.formats.spool.lives import Call, Lives

_GRACE_NS = 500_000_000  # After an exit, for a thread's last samples and the probe's records.
_PATIENCE_NS = 10_000_000_000  # For a command line.
_C = enums("processes.h")
Event = _C.enum("process_event", "PROCESS_")


class Report(NamedTuple):
    """A `process_record`."""

    sequence: int
    time: int
    event: int
    pid: int
    parent: int
    own: int
    status: int
    tid: int = 0
    since: int | None = None


@dataclass(slots=True)
class _Reported:
    """What a process has said of itself, and its parent of it."""

    parent: int
    executing: Program | None = None
    exiting: tuple[int, int] | None = None  # The time and the status.
    reaped: bool = False
    sequences: tuple[int, ...] = ()  # Of its programs.


class Processes(ProcessTable):
    """Where the kernel's records are at hand, they say which process is which. Else these rules do."""

    def __init__(self, builder: Builder, header: Header, commands: Path) -> None:
        super().__init__(builder, header.run.host)
        self._origin, self._commands = header.kernel_origin, Commands(commands)
        self._early: list[Command] = []  # At most one.
        self._sequence = 0  # The highest so far.
        self._exits: deque[tuple[int, ThreadEntry]] = deque()  # With when to look at each again.
        # By pid, those that were ended before their parent waited, each with its last thread.
        self._unreaped: dict[int, tuple[Process, ThreadEntry]] = {}
        self._lives = Lives(builder, self)
        self.on_birth = self._lives.start
        self.on_exit = lambda time, thread: self._exits.append((time + _GRACE_NS, thread))
        self._reported: dict[ProcessEntry, _Reported] = {}
        self._nested_children: dict[tuple[ProcessEntry | None, int], ProcessEntry] = {}  # By parent, own pid.
        self._programs: dict[int, Program] = {}  # By the sequence number of their command.
        self._first_streams: dict[ThreadEntry, int] = {}

    def add(self, report: Report) -> None:
        """Takes the probe's records in the order of their sequence."""
        sequence, time, event, pid, parent, own, status, tid, since = report
        if event > max(Event) or max(pid, parent, own, tid) >= 1 << 31 or status > 255 or tid < 0:
            raise BadBlock
        self._sequence = max(self._sequence, sequence)
        entry = self.process(pid, time)
        if event >= Event.JOINED:
            return self._follow_thread(entry, report)
        if event in (Event.FORKED, Event.STARTED, Event.FOUND):
            entry = self._begin(entry, time, event, pid, parent, own)
            if entry.parent and (call := self._call(entry.parent, report)):
                self._lives.start(call.thread, entry.main_thread, call.since)
            self._lives.shown(entry, own, time)
        self.include(entry)
        reported = self._reported.setdefault(entry, _Reported(parent))
        if event == Event.EXEC_FAILED:
            entry.programs = [program for program in entry.programs if program is not reported.executing]
        reported.executing, reported.exiting = None, (time, status) if event == Event.EXITING else None
        if event in (Event.STARTED, Event.EXECUTING, Event.COMMAND):
            self._programs[sequence] = program = entry.run(time)
            reported.sequences += (sequence,)
            reported.executing = program if event == Event.EXECUTING else None
            if event == Event.EXECUTING and since is not None:
                self._lives.executes_after_vfork(entry, time)
        elif event in (Event.REAPED, Event.RAN_SHELL):
            self._reap(entry, report)
        elif event == Event.SPAWNED and (call := self._call(entry, report)):
            child = self._child(entry, own, time)
            is_new = child and child.start is not None and child.start >= call.since
            self._lives.spawned(call, own, child if is_new else None)
        elif event == Event.EXITING:
            self._lives.exits(self._own_thread(entry, tid, time) or entry.main_thread, time)
            self._note_exit(entry, time)

    def _own_thread(self, entry: ProcessEntry, tid: int, time: int) -> ThreadEntry | None:
        """The thread that a process knows by `tid`."""
        if entry.own_tids is not None:
            return entry.own_tids.get(tid)
        if tid == entry.pid:
            return entry.main_thread
        return entry.thread(tid, time) if tid in entry.threads or (tid and not entry.followed) else None

    def _call(self, entry: ProcessEntry, report: Report) -> Call | None:
        if report.since is None or not (thread := self._own_thread(entry, report.tid, report.since)):
            return None
        return Call(thread, report.since, report.time)

    def _reap(self, entry: ProcessEntry, report: Report) -> None:
        call, last = self._call(entry, report), None
        if report.event == Event.RAN_SHELL:
            child = self._lives.shell_of(call) if call else None
        else:
            child = self._child(entry, report.own, report.time)
            self._nested_children.pop((entry, report.own), None)
        if child:
            child.exit_status, last = report.status, self._lives.last_thread(child)
            self._reported.setdefault(child, _Reported(report.pid)).reaped = True
            self._note_exit(child, report.time)
        elif report.own in self._unreaped and entry.own_tids is None:
            process, last = self._unreaped.pop(report.own)
            process.exit_status = report.status
        if call and last:
            self._lives.collected(call, last)

    def _follow_thread(self, entry: ProcessEntry, report: Report) -> None:
        call, time = self._call(entry, report), report.time
        if report.event == Event.THREAD_BEGAN:
            tid = report.parent
            thread = entry.thread(tid, time, new=tid in entry.threads and not entry.followed)
            if entry.own_tids is not None:
                entry.own_tids[report.own] = thread
            if call:
                self._lives.start(call.thread, thread, call.since)
        elif report.event == Event.THREAD_ENDED:
            if ended := self._own_thread(entry, report.tid, time):
                ended.ended = time
        elif call and entry.own_tids is None:
            self._lives.joined(call, report.own)
        elif call and (joined := self._own_thread(entry, report.own, time)):
            self._lives.collected(call, joined)

    def _note_exit(self, entry: ProcessEntry, time: int) -> None:
        if not entry.followed:
            self.on_exit(time, entry.main_thread)

    def _begin(
        self, entry: ProcessEntry, time: int, event: int, pid: int, parent: int, own: int
    ) -> ProcessEntry:
        before = self._reported.get(entry)
        if before and not (entry.followed and (entry.end is None or entry.end >= time)):
            ended = before.exiting or before.reaped or entry.end is not None
            if event == Event.FORKED or ended or (before.parent != parent and not before.executing):
                entry = self.process(pid, time, new=True)
        if entry not in self._reported and not entry.followed and event != Event.FOUND:
            entry.start = time
        if parent:
            self.process(parent, time).adopt(entry)
        if pid & _C.SERIAL_PID:
            entry.pid = own
        if pid != own:
            entry.own_tids = {own: entry.main_thread}
            self._nested_children[entry.parent, own] = entry
        return entry

    def _child(self, parent: ProcessEntry, pid: int, time: int) -> ProcessEntry | None:
        """None if it left no record, and so an entry with its id is that of an earlier process."""
        if parent.own_tids is not None:
            return self._nested_children.get((parent, pid))
        child = latest(self.by_pid.get(pid, []), time)
        return child if child and child.exit_status is None else None

    def stream_thread(self, pid: int, tid: int, time: int, first_stream: int = 0, own_tid: int = 0) -> int:
        """The thread of a stream that begins."""
        entry = self.process(pid, time)
        thread = entry.main_thread if tid == pid else entry.thread(tid, time)
        if tid != pid and self._first_streams.setdefault(thread, first_stream) != first_stream:
            thread = entry.thread(tid, time, new=True)
            self._first_streams[thread] = first_stream
        if entry.own_tids is not None:
            entry.own_tids[own_tid] = thread
        return self.index(thread)

    def _read_commands(self, settled: int) -> None:
        """Up to the first whose process has not been read of yet."""
        for command in chain(self._early.copy(), self._commands.new(growing=settled < FOREVER)):
            self._early.clear()
            if not self._name(command, settled):
                self._early.append(command)
                return

    def _name(self, command: Command, settled: int) -> bool:
        """Returns whether it is dealt with. One whose record was lost is given up at a later record."""
        sequence, time, pid, parent, words = command
        time -= self._origin
        if settled < FOREVER and (sequence > self._sequence if sequence else time >= settled):
            return False
        if sequence in self._programs:
            self._programs.pop(sequence).command = words
        elif not sequence and (entry := latest(self.by_pid.get(pid, []), time)):
            if program := latest(entry.programs, time):
                program.command = program.command or words
            else:
                entry.first_command = words
            if parent:
                self.process(parent, time).adopt(entry)
        return True

    def _settle_end(self, entry: ProcessEntry) -> None:
        if (reported := self._reported.get(entry)) and reported.exiting:
            entry.end = reported.exiting[0] if entry.end is None else entry.end
            entry.exit_status = entry.exit_status if reported.reaped else reported.exiting[1]

    def _is_quiet(self, thread: ThreadEntry, time: int) -> bool:
        seen = thread.index != NONE and self._builder.threads[thread.index].end > time - _GRACE_NS
        return not (thread.holds or seen)

    def retire(self, time: int) -> None:
        """Ends the threads and processes that exited well before this time, so that memory stays level."""
        self._lives.settle(time)
        if self._exits and self._exits[0][0] < time:
            self._read_commands(time)
        while self._exits and self._exits[0][0] < time:
            thread = self._exits.popleft()[1]
            entry, reported = thread.owner, self._reported.get(thread.owner)
            ended = entry.exited if entry.followed else reported and (reported.exiting or reported.reaped)
            if entry not in self._entries or not (ended or thread.exited):
                continue
            # The first process is described last, as is one whose parent may be left out of the trace.
            whole = ended and entry.process and entry.parent and entry.parent.process
            if not whole and (thread.tid == entry.pid or self._by_index.get(thread.index) is not thread):
                continue
            nameless = whole and any(
                not each.command and each.since > time - _PATIENCE_NS for each in entry.programs[-1:]
            )
            if nameless or not all(
                self._is_quiet(each, time) for each in (chain(*entry.threads.values()) if whole else [thread])
            ):
                self.on_exit(time, thread)
            elif whole:
                self._retire_process(entry)
            else:
                self._first_streams.pop(thread, None)
                self._lives.retire_thread(thread)
                self._end_thread(thread)

    def _retire_process(self, entry: ProcessEntry) -> None:
        self._settle_end(entry)
        reported = self._reported.pop(entry, _Reported(0))
        for sequence in reported.sequences:
            self._programs.pop(sequence, None)
        if entry.process and not reported.reaped:
            self._unreaped[entry.pid] = entry.process, (last := self._lives.last_thread(entry))
            if self._builder.timeline:
                self.index(last)  # While its process is still known.
        self._lives.retire_process(entry)
        for thread in chain(*entry.threads.values()):
            self._first_streams.pop(thread, None)
        self._end_process(entry)

    def describe(self, header: Header) -> None:
        """Once all sources are read."""
        self._read_commands(FOREVER)
        self._lives.finish()
        for entry in self._reported:
            self._settle_end(entry)
        for launched in self.by_pid.get(header.pid, [])[:1] if header.pid else ():
            for first in launched.programs[:1]:
                launched.start, first.command = first.since, first.command or header.run.command
            if header.run.exit_status is not None:
                launched.exit_status = header.run.exit_status
        self.finish()
