"""Works out what the scheduler was doing with each thread, from switches, forks, exits and samples."""

import numpy as np

from timeloom.formats.base.jit import kernel
from timeloom.formats.build.builder import Builder
from timeloom.formats.model import NONE, Notice, State
from timeloom.formats.perf.abi import SAMPLER, Record
from timeloom.formats.perf.records import Ints, Records, groups, spans
from timeloom.formats.perf.tasks import BORN, ENDED, EXECED, SAMPLED, Tasks

_RUNNING, _PREEMPTED = int(State.RUNNING), int(State.PREEMPTED)
_GONE, _UNCHANGED = -2, -3
_ENDLESS = 1 << SAMPLER.ENDLESS_BITS  # The end of a gap after which no switch was written.
_UNSAMPLED_WORTH_SAYING, _LEAST_UNSAMPLED_NS = 0.1, 20_000_000

GAPS = Notice(
    "states-unknown",
    "Times that a full kernel buffer may have lost switches, so that thread states are unknown for a while: "
    "{count}.",
    missing=True,
)


@kernel
def _follow(threads: Ints, times: Ints, signs: Ints, gap_end: int, known: Ints, found: Ints) -> None:
    """A sign is a State that a switch reports, or one of the others that tasks.py lists.

    `known` has each thread's state, since when, and its running time until then. `found` gets each sign's
    change of state, and its thread's running time.
    """
    current, since, ran, changes = known[0], known[1], known[2], found[0]
    for i in range(len(signs)):
        sign, before = signs[i], current[threads[i]]
        if before == _RUNNING:
            ran[threads[i]] += max(0, times[i] - since[threads[i]])
        since[threads[i]], found[1, i] = times[i], ran[threads[i]]
        state = sign
        if sign == ENDED:
            state = _GONE
        elif sign == BORN:
            state = _PREEMPTED
        elif sign == EXECED:
            state = _RUNNING
        elif before == _GONE:  # Events on a whole CPU see a thread's last steps, after its exit record.
            state = _GONE
        elif sign == SAMPLED:  # A sample can fall just after the switch that took its thread off the CPU.
            state = _RUNNING if before == NONE else before
        if times[i] < gap_end and state != _GONE:
            state = NONE
        current[threads[i]] = state
        changes[i] = _UNCHANGED if max(state, NONE) == max(before, NONE) else max(state, NONE)


def _switches(records: Records) -> Ints:
    batches = records.of_type(Record.SWITCHES)
    at = spans(batches.offsets + 8, (batches.ends - batches.offsets) // 16, 16)
    stamps = batches.words_at(at + 8)
    signs = np.minimum(stamps & (1 << SAMPLER.STATE_BITS) - 1, _PREEMPTED)
    return np.array([batches.words_at(at), stamps >> SAMPLER.STATE_BITS, signs])


class States:
    """`origin` is the perf time of trace time 0."""

    def __init__(self, builder: Builder, tasks: Tasks, origin: int) -> None:
        self._builder = builder
        self._tasks = tasks
        self._origin = origin
        self._known = np.empty((4, 0), np.int64)  # As `_follow` has it, and whether it was sampled.
        self._clocks: dict[
            int, list[Ints]
        ] = {}  # By thread: rows of time and running time, of the last records.
        self._gap_end = self._latest = -(1 << 62)

    def add(self, records: Records, sampled_tasks: Ints, sample_times: Ints) -> None:
        """For records that the tasks have followed already. A task is `tid << 32 | pid`."""
        samples = np.array([sampled_tasks, sample_times, np.full(len(sample_times), SAMPLED)])
        rows = np.hstack((_switches(records), samples))
        rows[1] -= self._origin
        rows = np.hstack((np.array(self._tasks.take_turns(), np.int64).reshape(-1, 3).T, rows))
        rows = rows[:, rows[0] >> 32 > 0]  # The idle task has no number, nor has one that is being reaped.
        tasks, times, signs = np.ascontiguousarray(rows[:, np.argsort(rows[1], kind="stable")])

        threads = self._tasks.processes.threads(tasks, times)
        if (known := len(self._builder.threads)) > self._known.shape[1]:
            self._known = np.hstack([self._known, np.tile([[NONE], [0], [0], [0]], known)])
        self._clocks.clear()

        gaps, first = records.of_type(Record.GAP), 0
        for start, end in (np.array([gaps.word(1), gaps.word(2)]).T - self._origin).tolist():
            last = max(first, int(np.searchsorted(times, start)))
            self._add(threads[first:last], times[first:last], signs[first:last])
            self.end(start)
            # One from the kernel's time 0 hides what a flight recorder has dropped.
            is_loss = start > max(self._gap_end, -self._origin) and end + self._origin < _ENDLESS
            self._builder.note(GAPS, int(is_loss))
            first, self._gap_end = last, end
        self._add(threads[first:], times[first:], signs[first:])

    def end(self, time: int) -> None:
        """Every thread's state holds until this time, and is unknown from then on."""
        self._latest = max(self._latest, time, 0)
        current, since, ran, _ = self._known
        for thread in np.flatnonzero(current > NONE).tolist():
            self._builder.add_states(thread, [self._latest], [NONE])
            ran[thread] += (self._latest - since[thread]) * (current[thread] == _RUNNING)
            current[thread] = NONE

    def running_times(self, thread: int, times: Ints) -> Ints:
        """For how long a thread had run at each of these times, which lie within the last records."""
        known = np.hstack(self._clocks.get(thread) or [np.zeros((2, 1), np.int64)])
        ran: Ints = np.rint(np.interp(times, known[0], known[1])).astype(np.int64)
        return ran

    @property
    def reach_the_end(self) -> bool:
        """Whether switches were written for the whole run."""
        return self._gap_end + self._origin < _ENDLESS

    @property
    def running_time(self) -> int:
        return int(self._known[2].sum())

    def note_unsampled(self) -> bool:
        """After the end, where samples follow time. A new thread runs a whole period before its first."""
        unsampled = self.running_time - int(self._known[2] @ self._known[3])
        if unsampled > max(_LEAST_UNSAMPLED_NS, _UNSAMPLED_WORTH_SAYING * self.running_time):
            share = unsampled / self.running_time
            text = f"{share:.0%} of the running time was in threads too brief to get a sample. Raise -F."
            self._builder.note(Notice("threads-unsampled", text))
            return True
        return False

    def _add(self, threads: Ints, times: Ints, signs: Ints) -> None:
        if not len(times):
            return
        changes, ran = found = np.empty((2, signs.size), np.int64)
        self._known[3, threads[signs == SAMPLED]] = 1
        _follow(threads, times, signs, self._gap_end, self._known, found)
        ordered = np.maximum(times, max(self._latest, 0))
        self._latest = int(ordered[-1])
        for rows in groups(threads):
            thread, changed = int(threads[rows[0]]), rows[changes[rows] != _UNCHANGED]
            self._clocks.setdefault(thread, []).append(np.array([times[rows], ran[rows]]))
            if changed.size:
                self._builder.add_states(thread, ordered[changed], changes[changed])
