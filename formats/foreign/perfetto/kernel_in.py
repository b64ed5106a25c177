"""What the kernel traced: switches between threads, and the slices that atrace prints."""

import re
from collections import defaultdict
from typing import Any

import numpy as np

from timeloom.formats.base.arrays import Ints
from timeloom.formats.foreign.chrome.nesting import UNNAMED
from timeloom.formats.foreign.perfetto import messages, notices
from timeloom.formats.foreign.perfetto.clocks import Clocks
from timeloom.formats.foreign.perfetto.messages import BEGIN, BOOTTIME, END, INSTANT, text_of
from timeloom.formats.foreign.perfetto.packing import ABSENT
from timeloom.formats.foreign.perfetto.rows import Events, Rows, is_time
from timeloom.formats.model import NONE, Counter, State

_CLONE_THREAD = 0x10000
_ASLEEP, _DEAD = 0xFF, 0x30  # Bits of a switch's prev_state.
_RAW_CLOCK, _MONOTONIC_RAW = 4, 5  # As a bundle names it, and as a snapshot does.
_STATES = {
    messages.RUNNING: State.RUNNING,
    **dict.fromkeys((messages.CREATED, messages.RUNNABLE), State.PREEMPTED),
    **dict.fromkeys((messages.SLEEPING, messages.UNINTERRUPTIBLE, messages.STOPPED), State.BLOCKED),
}
_LINE = re.compile(r"([BECSFINGH])(?:\|(\d{0,9})(?:\|(.*))?)?", re.DOTALL | re.ASCII)
_READING = re.compile(r"([^|]+)\|(-?\d{1,30}(?:\.\d*)?)(?:\||$)", re.ASCII)


class KernelReader:
    def __init__(self, rows: Rows, clocks: Clocks) -> None:
        self._rows, self._tracks, self._clocks = rows, rows.tracks, clocks
        self._running: dict[int, int] = {}  # By CPU, the id of a thread, or 0.
        self._latest = NONE  # The time of any CPU's last switch.
        self._asleep: set[int] = set()
        self._states: list[tuple[int, int, int]] = []  # Thread, time and State.

    def _times(self, bundle: Any, times: list[int] | Ints) -> Ints:
        moments = np.array(times, np.int64)
        if bundle.ftrace_clock == _RAW_CLOCK:
            return self._clocks.converted(_MONOTONIC_RAW, moments)
        if bundle.ftrace_clock:
            moments = moments - bundle.ftrace_timestamp + bundle.boot_timestamp
        return self._clocks.converted(BOOTTIME, moments)

    def _add_switches(self, times: Ints, before: Ints, why: Ints, after: Ints) -> None:
        """At one time, a thread leaves one CPU before it takes another. Task 0 is idleness."""
        self._latest = max(self._latest, int(times[is_time(times)].max(initial=NONE)))
        left = np.where(why & _ASLEEP == 0, State.PREEMPTED, np.where(why & _DEAD, NONE, State.BLOCKED))
        for order, (tids, states) in enumerate(((before, left), (after, np.full(times.size, State.RUNNING)))):
            real = tids != 0
            threads = np.array(list(map(self._tracks.task, tids[real].tolist())), np.int64)
            self._rows.add_states(threads, times[real], states[real], np.full(threads.size, order))

    def _add_compact(self, bundle: Any) -> None:
        """It names only the thread that comes next."""
        compact = bundle.compact_sched
        columns = compact.switch_timestamp, compact.switch_prev_state, compact.switch_next_pid
        if len(set(map(len, columns))) > 1:
            self._rows.builder.note(notices.UNREADABLE)
        elif columns[0]:
            deltas, why, after = (np.array(column[:], np.int64) for column in columns)
            before = np.append(self._running.get(bundle.cpu, 0), after[:-1])
            self._running[bundle.cpu] = int(after[-1])
            self._add_switches(self._times(bundle, np.cumsum(deltas)), before, why, after)
            for tid, name in dict(zip(after.tolist(), compact.switch_next_comm_index, strict=False)).items():
                if tid and name < len(compact.intern_table):
                    self._tracks.name(self._tracks.task(tid), compact.intern_table[name])

    def _printed(self, tid: int, phase: str, pid: int, rest: str) -> tuple[int, int, int, int] | None:
        """The group, type, thread and region of one of atrace's lines; or None if it is none."""
        fields, named = rest.split("|"), self._rows.named
        if phase in "BEI":
            kind = {"B": BEGIN, "E": END, "I": INSTANT}[phase]
            return ABSENT, kind, self._tracks.task(tid, pid), UNNAMED if phase == "E" else named(rest)
        if len(fields) < 2 or not pid:
            return None
        if phase == "N":
            return ABSENT, INSTANT, self._tracks.task(tid), named(fields[1])
        # The rest is a name and a cookie, which for G and H follow the name of a track.
        group = hash((pid, phase in "GH", fields[0], fields[-1])) | 1
        region = UNNAMED if phase in "FH" else named(fields[phase == "G"])
        return group, BEGIN if phase in "SG" else END, self._tracks.main_thread(pid), region

    def _add_prints(self, bundle: Any, prints: list[Any]) -> None:
        events: list[tuple[int, ...]] = []
        readings: dict[tuple[int, str], list[tuple[int, float]]] = defaultdict(list)
        times = self._times(bundle, [event.timestamp for event in prints]).tolist()
        for event, time in zip(prints, times, strict=True):
            line = _LINE.fullmatch(text_of(event.print.buf).rstrip("\n"))
            phase, pid, rest = (line[1], int(line[2] or 0), line[3] or "") if line else ("", 0, "")
            if phase == "C" and (reading := _READING.match(rest)):
                readings[pid, reading[1]].append((time, float(reading[2])))
            elif phase not in "C" and (found := self._printed(event.pid, phase, pid, rest)):
                events.append((found[0], time, *found[1:]))
            else:
                self._rows.builder.note(notices.KERNEL_EVENTS)
        for (pid, name), series in readings.items():
            self._rows.add_readings(self._tracks.main_thread(pid), Counter(name), *zip(*series, strict=True))
        table = np.array(events, np.int64).reshape(-1, 5)
        table = np.insert(table, 2, self._rows.new_orders(len(table)), axis=1)
        self._rows.cookies.add(table[table[:, 0] != ABSENT])
        self._add_events(table[table[:, 0] == ABSENT])

    def _add_events(self, table: Ints) -> None:
        groups, times, orders, types, threads, regions = table.T
        none = np.zeros_like(types)
        self._rows.add_events(Events(types, threads, groups, times, none, orders, regions, none), {})

    def add_bundle(self, bundle: Any) -> None:
        tracks, prints, switches, others = self._tracks, [], [], 0
        if bundle.lost_events:
            self._rows.builder.note(notices.DROPPED)
            self._running.pop(bundle.cpu, None)
        for event in bundle.event:
            if event.HasField("print"):
                prints.append(event)
            elif event.HasField("sched_switch"):
                switch = event.sched_switch
                switches.append((event.timestamp, switch.prev_pid, switch.prev_state, switch.next_pid))
                for tid, name in ((switch.prev_pid, switch.prev_comm), (switch.next_pid, switch.next_comm)):
                    tracks.name(tracks.task(tid), name)
            elif event.HasField("task_newtask"):
                new, parent = event.task_newtask, tracks.pid_of(tracks.task(event.pid))
                pid = parent if new.clone_flags & _CLONE_THREAD else new.pid
                tracks.name(tracks.task(new.pid, int(pid)), new.comm)
            elif event.HasField("task_rename"):
                tracks.name(tracks.task(event.task_rename.pid or event.pid), event.task_rename.newcomm)
            else:
                others += 1
        self._rows.builder.note(notices.KERNEL_EVENTS, others)
        self._add_prints(bundle, prints)
        self._add_compact(bundle)
        if switches:
            times, *columns = np.array(switches).T
            self._running[bundle.cpu] = switches[-1][-1]
            self._add_switches(self._times(bundle, times), *columns)

    def add_state(self, event: Any, time: int) -> None:
        """Of any kernel. A thread that loses its CPU and is given no state has none that is known."""
        state, tid, running = _STATES.get(event.state, NONE), event.tid, self._running.get(event.cpu, 0)
        if state == State.RUNNING or running == tid:
            self._running[event.cpu] = tid if state == State.RUNNING else 0
        if state == State.RUNNING and running not in (0, tid):
            self._states.append((self._tracks.task(running), time, NONE))
        if not tid:
            return
        self._tracks.name(thread := self._tracks.task(tid), event.comm)
        # A thread that wakes counts as blocked until it runs. In an export, it was preempted.
        if state != State.PREEMPTED or tid not in self._asleep or self._tracks.exported:
            (self._asleep.add if state == State.BLOCKED else self._asleep.discard)(tid)
            self._states.append((thread, time, state))

    def flush(self) -> None:
        threads, times, states = np.array(self._states, np.int64).reshape(-1, 3).T
        self._rows.add_states(threads, times, states, self._rows.new_orders(times.size))
        self._states = []

    def finish(self) -> None:
        """An async slice of atrace that begins again while it is open goes on from its first beginning."""
        before = np.array([ABSENT, END])
        for table in self._rows.cookies.batches():
            pairs = np.vstack([before, table[:, [0, 3]]])
            again, before = (pairs[1:] == pairs[:-1]).all(axis=1) & (table[:, 3] == BEGIN), pairs[-1]
            self._add_events(table[~again])
        if self._latest != NONE:
            threads = np.array([self._tracks.task(tid) for tid in self._running.values() if tid], np.int64)
            self._rows.threads.saw(threads, *np.full((2, threads.size), self._latest))
