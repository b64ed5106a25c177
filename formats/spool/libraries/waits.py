"""Turns the notes of native/wrappers/waits into links: who held a lock or signalled, what blocked."""

import re
from functools import lru_cache

import numpy as np

from timeloom.formats.base.arrays import FOREVER, Ints, joined
from timeloom.formats.base.c_enums import enums
from timeloom.formats.model import NONE, LinkKind, Need, Notice
from timeloom.formats.spool.blocks import BadBlock
from timeloom.formats.spool.libraries.holders import Allowance
from timeloom.formats.spool.libraries.queues import Queues
from timeloom.formats.spool.libraries.waiters import Awaited, Signal, Wait
from timeloom.formats.spool.notes import Context
from timeloom.formats.store.schema import Dependencies, Holds, Links

UNEXPLAINED = Notice(
    "unexplained_waits", "Waits whose holder or signaller was not seen are blamed on no thread: {count}."
)
CROWDED = Notice(
    "crowded_waits",
    "Waits that outlasted many short turns point to only some of the holders, by their shares: {count}."
    " The time lost is exact, and each holder's sum is close.",
)

_AT_ONCE = 20_000  # In ns. No sleeping thread could have woken and taken the lock.
_AT_ONCE_AGAIN = 100_000  # In ns. A thread that waits again so soon has only checked a flag or the clock.
_MOST_ROWS = 1 << 16
_MOST_NAMED = 8  # Waits that never ended.
_COLUMNS = 8
_RUST_LOCK = re.compile(r"\b(Mutex|RwLock)>?::(lock|read|write)_contended\b")

_C = enums("wrappers/waits/waits.h", NOTES_OF_WAITS=0)
Note, Sort, Outcome = _C.enum("note", "NOTE_"), _C.enum("sort", "FOR_"), _C.enum("outcome")
_FUTEXES = frozenset((Sort.FUTEX, Sort.FUTEX_LOCK))
_LINK_KINDS = {Sort.SIGNAL: LinkKind.SIGNAL, Sort.FUTEX: LinkKind.SIGNAL, Sort.FUTEX_LOCK: LinkKind.LOCK}

_Act = tuple[int, int]  # A time and a thread.


def _act(signal: Signal | None, end: int) -> _Act:
    return (signal.time, signal.thread) if signal else (end, NONE)


def _without_repeats(notes: Ints) -> Ints:
    """A thread that lets go of a lock and at once has it again has held it all the while."""
    notes = notes[:, np.lexsort(notes[[0, 4, 3]])]
    one, following = notes[:, :-1], notes[:, 1:]
    again = (one[2] == Note.RELEASE) & (one[5] == 0) & (one[6] == 0)
    again &= (one[[1, 3, 4]] == following[[1, 3, 4]]).all(axis=0)
    retaken = again & (following[2] == Note.TAKEN) & (following[0] - one[0] < _AT_ONCE)
    repeated = again & (following[2] == Note.RELEASE) & (following[5] == 0)
    notes = notes[:, ~(np.append(retaken | repeated, False) | np.append(False, retaken))]
    return notes[:, np.argsort(notes[0], kind="stable")]


class Reader:
    """Replays the notes of each lock in time order, and holds only what concerns open waits."""

    def __init__(self, context: Context) -> None:
        self._context, self._builder = context, context.builder
        self._pending: list[Ints] = []  # Rows of time, thread, kind, process, address and three values.
        self._awaited: dict[tuple[int, int], Awaited] = {}
        self._tags: dict[tuple[int, int], int] = {}
        self._rows: list[tuple[int, ...]] = []
        self._holds: list[tuple[int, ...]] = []  # Those whose start only a wait shows.
        self._moved: dict[tuple[int, int], int] = {}  # By thread and first futex: where a requeue put it.
        self._timeouts: dict[int, tuple[Wait, int]] = {}  # By thread: the first in a row, and the last end.
        self._needs: list[tuple[int, ...]] = []
        self._requeues: dict[int, Signal] = {}  # Each thread's last.
        self._queues = Queues(context.builder)
        self._is_lock = lru_cache(1 << 12)(self._is_in_a_lock)
        self._allowance = Allowance()
        self._settled = 0

    def add(self, thread: int, kinds: Ints, times: Ints, values: Ints) -> None:
        waits, blocked = kinds == Note.WAIT, kinds == Note.BLOCKED
        if (kinds > max(Note)).any() or not np.isin(values[1, waits], list(Sort)).all():
            raise BadBlock
        if blocked.any():
            self._add_blocked(thread, times[blocked], values[:4, blocked])
        if blocked.all():
            return
        process = self._context.processes.owner(thread).serial
        threads, processes = np.full_like(times, thread), np.full_like(times, process)
        # A note is late if its thread was preempted while writing it, and so before it acted.
        notes = np.array([times.clip(self._settled), threads, kinds, processes, *values[:4]])
        notes[6, waits] = self._context.regions(values[2, waits])
        if (placed := np.flatnonzero(waits & (values[4] != 0))).size:
            locks = list(map(self._is_lock, *values[4:6, placed].tolist()))
            notes[5, placed[locks]] = Sort.FUTEX_LOCK
        if (long := (kinds == Note.RELEASE) & (values[3] != 0)).any():
            self._add_holds(thread, process, notes[0, long], values[:4, long])
        puts, takes = kinds == Note.PUT, kinds == Note.GOT
        if puts.any() or takes.any():
            self._queues.add(thread, process, times[puts], values[:2, puts], times[takes], values[:4, takes])
        self._pending.append(notes[:, ~(blocked | puts | takes)])

    def _is_in_a_lock(self, module: int, address: int) -> bool:
        return any(_RUST_LOCK.search(region.name) for region in self._context.frames(module, address)[0])

    def _tag(self, process: int, address: int) -> int:
        return self._tags.setdefault((process, address), len(self._tags))

    def _add_holds(self, thread: int, process: int, ends: Ints, values: Ints) -> None:
        addresses, places = np.unique(values[0], return_inverse=True)
        tags = np.array([self._tag(process, address) for address in addresses.tolist()])
        starts = np.minimum(self._context.times(values[3]), ends).clip(0)
        self._builder.add_orderings(
            Holds.of(thread=thread, start=starts, end=ends, lock=tags[places], shared=values[1] != 0)
        )

    def _add_blocked(self, thread: int, ends: Ints, values: Ints) -> None:
        codes, ticks, moved, descriptors = values
        self._builder.add_links(
            Links.of(
                kind=LinkKind.BLOCKED,
                source=thread,
                start=ends,
                target=thread,
                end=ends,
                waiting=np.minimum(self._context.times(ticks), ends),
                region=self._context.regions(codes),
                bytes=moved.clip(NONE),
                tag=descriptors.clip(NONE),
            )
        )

    def settle(self, time: int) -> None:
        self._settled = max(self._settled, time)
        self._queues.settle(time)
        notes = joined(self._pending, _COLUMNS)
        due = notes[0] < time
        self._pending = [notes[:, ~due]]
        if not due.any():
            return
        notes = _without_repeats(notes[:, due])
        for first in range(0, notes.shape[1], _MOST_ROWS):
            for note in notes[:, first : first + _MOST_ROWS].T.tolist():
                self._replay(*note)
        self._flush()

    def _replay(self, time: int, thread: int, kind: int, process: int, address: int, *values: int) -> None:
        if kind == Note.WAITED and self._moved:
            address = self._moved.pop((thread, address), address)
        awaited = self._awaited.get((process, address))
        if kind == Note.WAIT:
            begun = Wait(thread, time, address, values[0], values[1], values[2])
            if begun.sort in _FUTEXES:
                begun.holder, begun.bits = 0, begun.holder
            self._begin(process, address, begun)
        elif kind == Note.MOVED_NOBODY:
            self._move_back(thread, process, address, values[0])
        elif not awaited:
            if kind == Note.REQUEUE:
                self._requeues.pop(thread, None)
        elif kind == Note.RELEASE:
            self._release(awaited, thread, time, bool(values[0]), untimed=bool(values[1]))
        elif kind == Note.TAKEN:
            awaited.holds.take(thread, time)
        elif kind == Note.SIGNAL:
            awaited.signal(Signal(time, thread), FOREVER if values[0] else 1)
        elif kind == Note.WAKE:
            awaited.wakes[thread] = Signal(time, thread, values[1])
            awaited.signal(awaited.wakes[thread], values[0])
        elif kind == Note.WOKE_NOBODY:
            awaited.take_back(thread)
        elif kind == Note.REQUEUE:
            self._requeue(awaited, Signal(time, thread), process, address, *values)
        elif wait := awaited.waits.pop(thread, None):
            self._end(awaited, wait, time, values[0], values[1])
        if awaited and not awaited.waits:
            del self._awaited[process, address]

    def _begin(self, process: int, address: int, wait: Wait) -> None:
        if (process, address) not in self._awaited:
            tag = NONE if wait.sort == Sort.THREAD else self._tag(process, address)
            self._awaited[process, address] = Awaited(tag, wait.since)
        self._awaited[process, address].waits[wait.thread] = wait

    def _release(self, awaited: Awaited, thread: int, time: int, shared: bool, untimed: bool) -> None:
        """A hold that the program did not time is known from when the waiting began."""
        start = max(awaited.since, awaited.holds.release(thread, time, shared))
        if untimed and time - start >= _C.LONG_HOLD_NS:
            self._holds.append((thread, start, time, awaited.tag, shared))
        self._allowance.add_turn()

    def _requeue(self, awaited: Awaited, wake: Signal, process: int, address: int, *values: int) -> None:
        """The kernel goes by the order of arrival."""
        woken, moved, other = values
        asleep = [wait for wait in awaited.waits.values() if not wait.broadcast][len(awaited.signals) :]
        awaited.wakes[wake.thread] = wake
        for wait in asleep[:woken]:
            wait.broadcast = wake
        for wait in asleep[woken : woken + moved] if other != address else ():
            wait.moved_by = wake
            self._move(process, awaited.waits.pop(wait.thread), other)
        self._requeues[wake.thread] = wake

    def _move(self, process: int, wait: Wait, address: int) -> None:
        self._moved[wait.thread, wait.address] = address
        self._begin(process, address, wait)

    def _move_back(self, thread: int, process: int, address: int, other: int) -> None:
        wake = self._requeues.pop(thread, None)
        if (process, address) in self._awaited:
            self._awaited[process, address].take_back(thread)
        if wake and address != other and (moved := self._awaited.get((process, other))):
            for wait in [wait for wait in moved.waits.values() if wait.moved_by is wake]:
                self._move(process, moved.waits.pop(wait.thread), address)
            if not moved.waits:
                del self._awaited[process, other]

    def _end(self, awaited: Awaited, wait: Wait, end: int, outcome: int, last_holder: int) -> None:
        succeeded = outcome == Outcome.SUCCEEDED
        if wait.sort in _LINK_KINDS:
            self._end_for_signal(awaited, wait, end, outcome)
        elif wait.sort == Sort.BARRIER:
            if succeeded and (last := _act(awaited.last_to_arrive(wait), end))[1] != wait.thread:
                self._link(LinkKind.COLLECTIVE, last, wait, end, awaited.tag)
        elif wait.sort == Sort.THREAD:
            if succeeded:
                self._link(LinkKind.SIGNAL, (end, self._thread_of(wait.holder, wait, end)), wait, end, NONE)
        elif outcome != Outcome.REFUSED:
            released = awaited.holds.last_release > wait.since
            held = None
            if not (succeeded and released):  # No release ended the wait, but the lock says who held it.
                holder = self._thread_of(last_holder or (0 if released else wait.holder), wait, end)
                if holder == NONE:
                    self._builder.note(UNEXPLAINED)
                else:
                    held = end, holder
            self._blame_holders(awaited, wait, end, held)
            if not (held or (succeeded and released)):  # The time is lost all the same.
                self._link(LinkKind.LOCK, (end, wait.thread), wait, end, awaited.tag)
            if succeeded:
                awaited.holds.take(wait.thread, end)
            awaited.holds.forget_before(next(iter(awaited.waits.values()), wait).since)

    def _end_for_signal(self, awaited: Awaited, wait: Wait, end: int, outcome: int) -> None:
        """The slices of a wait that times out and begins again are sleeps, but an earlier signal would have
        cut them short. A dependency says so."""
        earlier, timed_out = self._timeouts.pop(wait.thread, (wait, wait.since))
        if earlier.address != wait.address or wait.since - timed_out > _AT_ONCE_AGAIN:
            earlier = wait
        if outcome == Outcome.SUCCEEDED:
            start, source = _act(awaited.signaller(wait), end)
            self._link(_LINK_KINDS[wait.sort], (start, source), wait, end, awaited.tag)
            if earlier is not wait and source != NONE:
                self._needs.append((Need.SIGNAL, source, start, wait.thread, end, earlier.since))
        elif outcome == Outcome.TIMED_OUT:
            self._link(LinkKind.BLOCKED, (end, wait.thread), wait, end, NONE)
            self._timeouts[wait.thread] = earlier, end
        if awaited.signals:
            oldest = min((other.since for other in awaited.waits.values()), default=FOREVER)
            awaited.signals = [signal for signal in awaited.signals if signal.time >= oldest]

    def _blame_holders(self, awaited: Awaited, wait: Wait, end: int, held: _Act | None = None) -> None:
        """While the lock was free between two holders, the wait points to its own thread."""
        parts = awaited.holds.parts(wait.since, wait.thread, wait.sort == Sort.READING, held)
        kept = self._allowance.fitted(parts, wait.since, wait.thread, len(self._builder.threads))
        if len(kept) < len(parts):
            self._builder.note(CROWDED)
        for until, holder in kept.tolist():
            self._link(LinkKind.LOCK, (until, holder), wait, end, awaited.tag)
            wait.since = until

    def _link(self, kind: LinkKind, cause: _Act, wait: Wait, end: int, tag: int) -> None:
        start, source = cause
        if source == NONE:
            self._builder.note(UNEXPLAINED)
            return
        self._rows.append((kind, source, start, wait.thread, end, wait.since, wait.region, NONE, tag, NONE))
        if len(self._rows) == _MOST_ROWS:
            self._flush()

    def _thread_of(self, tid: int, wait: Wait, time: int) -> int:
        """A thread that has logged nothing is new to the trace, and is added if its process is certain."""
        certain = wait.sort != Sort.SHARED_MUTEX
        return self._context.processes.known_to(wait.thread, tid, time, certain) if tid else NONE

    def _flush(self) -> None:
        if self._rows:
            self._builder.add_links(Links.of_rows(self._rows))
            self._rows.clear()
        if self._holds:
            self._builder.add_orderings(Holds.of_rows(self._holds))
            self._holds.clear()
        if self._needs:
            self._builder.add_orderings(Dependencies.of_rows(self._needs))
            self._needs.clear()

    def finish(self) -> None:
        self.settle(FOREVER)
        stuck = []
        for awaited in self._awaited.values():
            for wait in awaited.waits.values():
                if wait.sort < Sort.SIGNAL:
                    released = awaited.holds.last_release
                    held = f" that thread {wait.holder} held" if wait.holder and released < wait.since else ""
                    stuck.append(f"thread {self._builder.threads[wait.thread].tid} for a lock{held}")
                    self._blame_holders(awaited, wait, released)
                elif wait.sort == Sort.FUTEX_LOCK:
                    stuck.append(f"thread {self._builder.threads[wait.thread].tid} for a lock")
        self._flush()
        if stuck:
            named = "; ".join(stuck[:_MOST_NAMED] + ["..."] * (len(stuck) > _MOST_NAMED))
            text = f"Threads that still waited for a lock when their log ended: {{count}} ({named})."
            self._builder.note(Notice("unfinished_waits", text), len(stuck))
