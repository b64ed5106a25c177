"""Turns the notes of native/wrappers/waits into links: who held a lock or signalled, what blocked."""

from dataclasses import dataclass, field

import numpy as np

from timeloom.formats.base.arrays import FOREVER, Ints, joined
from timeloom.formats.base.c_enums import enums
from timeloom.formats.model import NONE, LinkKind, Notice
from timeloom.formats.spool.blocks import BadBlock
from timeloom.formats.spool.libraries.holders import Allowance, Holds
from timeloom.formats.spool.notes import Context
from timeloom.formats.store.schema import Links

UNEXPLAINED = Notice(
    "unexplained_waits", "Waits whose holder or signaller was not seen are blamed on no thread: {count}."
)
CROWDED = Notice(
    "crowded_waits",
    "Waits that outlasted many short turns point to only some of the holders, by their shares: {count}."
    " The time lost is exact, and each holder's sum is close.",
)

_AT_ONCE = 20_000  # In ns. No sleeping thread could have woken and taken the lock.
_MOST_ROWS = 1 << 16
_MOST_NAMED = 8  # Waits that never ended.
_COLUMNS = 8

_C = enums("wrappers/waits/waits.h", NOTES_OF_WAITS=0)
Note, Sort, Outcome = _C.enum("note", "NOTE_"), _C.enum("sort", "FOR_"), _C.enum("outcome")

_Act = tuple[int, int]  # A time and a thread.


@dataclass(slots=True)
class _Wait:
    thread: int
    since: int  # The start of what is not yet a link.
    sort: int
    region: int
    holder: int  # The tid of the first, or 0.
    acts: list[_Act] = field(default_factory=list)  # The first broadcast.


@dataclass(slots=True)
class _Awaited:
    """A lock, condition or semaphore, while some thread waits for it."""

    tag: int
    waits: dict[int, _Wait] = field(default_factory=dict)
    holds: Holds = field(default_factory=Holds)
    signals: list[_Act] = field(default_factory=list)  # Those that have woken nobody yet.


def _without_repeats(notes: Ints) -> Ints:
    """A thread that lets go of a lock and at once has it again has held it all the while."""
    notes = notes[:, np.lexsort(notes[[0, 4, 3]])]
    one, following = notes[:, :-1], notes[:, 1:]
    again = (one[2] == Note.RELEASE) & (one[5] == 0) & (one[[1, 3, 4]] == following[[1, 3, 4]]).all(axis=0)
    retaken = again & (following[2] == Note.TAKEN) & (following[0] - one[0] < _AT_ONCE)
    repeated = again & (following[2] == Note.RELEASE) & (following[5] == 0)
    return notes[:, ~(np.append(retaken | repeated, False) | np.append(False, retaken))]


class Reader:
    """Replays the notes of each lock in time order, and holds only what concerns open waits."""

    def __init__(self, context: Context) -> None:
        self._context, self._builder = context, context.builder
        self._pending: list[Ints] = []  # Rows of time, thread, kind, process, address and three values.
        self._awaited: dict[tuple[int, int], _Awaited] = {}
        self._tags: dict[tuple[int, int], int] = {}
        self._rows: list[tuple[int, ...]] = []
        self._allowance = Allowance()
        self._settled = 0

    def add(self, thread: int, kinds: Ints, times: Ints, values: Ints) -> None:
        waits, blocked = kinds == Note.WAIT, kinds == Note.BLOCKED
        if (kinds > Note.TAKEN).any() or not np.isin(values[1, waits], list(Sort)).all():
            raise BadBlock
        if blocked.any():
            self._add_blocked(thread, times[blocked], values[:4, blocked])
        if not blocked.all():
            process = self._context.processes.owner(thread).serial
            threads, processes = np.full_like(times, thread), np.full_like(times, process)
            # A note is late if its thread was preempted while writing it, and so before it acted.
            notes = np.array([times.clip(self._settled), threads, kinds, processes, *values[:4]])
            notes[6, waits] = self._context.regions(values[2, waits])
            self._pending.append(notes[:, ~blocked])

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
        key = process, address
        awaited = self._awaited.get(key)
        if kind == Note.WAIT:
            if not awaited:
                tag = NONE if values[0] == Sort.THREAD else self._tags.setdefault(key, len(self._tags))
                awaited = self._awaited[key] = _Awaited(tag)
            awaited.waits[thread] = _Wait(thread, time, values[0], values[1], values[2])
        elif not awaited:
            return
        elif kind == Note.RELEASE:
            awaited.holds.release(thread, time, by_reader=bool(values[0]))
            self._allowance.add_turn()
        elif kind == Note.TAKEN:
            awaited.holds.take(thread, time)
        elif kind == Note.SIGNAL and values[0]:
            for woken in awaited.waits.values():
                woken.acts = woken.acts or [(time, thread)]
        elif kind == Note.SIGNAL:
            if len(awaited.signals) < len(awaited.waits):
                awaited.signals.append((time, thread))
        elif wait := awaited.waits.pop(thread, None):
            self._end(awaited, wait, time, values[0], values[1])
            if not awaited.waits:
                del self._awaited[key]

    def _end(self, awaited: _Awaited, wait: _Wait, end: int, outcome: int, last_holder: int) -> None:
        succeeded = outcome == Outcome.SUCCEEDED
        if wait.sort == Sort.SIGNAL:
            if succeeded:
                self._blame_signaller(awaited, wait, end)
            oldest = min((other.since for other in awaited.waits.values()), default=FOREVER)
            awaited.signals = [signal for signal in awaited.signals if signal[0] >= oldest]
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

    def _blame_signaller(self, awaited: _Awaited, wait: _Wait, end: int) -> None:
        """The first broadcast, or the first signal that no waiter which returned earlier has taken."""
        signals = [signal for signal in awaited.signals if signal[0] >= wait.since]
        cause = min(signals + wait.acts, default=(end, NONE))
        if cause in signals:
            awaited.signals.remove(cause)
        self._link(LinkKind.SIGNAL, cause, wait, end, awaited.tag)

    def _blame_holders(self, awaited: _Awaited, wait: _Wait, end: int, held: _Act | None = None) -> None:
        """While the lock was free between two holders, the wait points to its own thread."""
        parts = awaited.holds.parts(wait.since, wait.thread, wait.sort == Sort.READING, held)
        kept = self._allowance.fitted(parts, wait.since, wait.thread, len(self._builder.threads))
        if len(kept) < len(parts):
            self._builder.note(CROWDED)
        for until, holder in kept.tolist():
            self._link(LinkKind.LOCK, (until, holder), wait, end, awaited.tag)
            wait.since = until

    def _link(self, kind: LinkKind, cause: _Act, wait: _Wait, end: int, tag: int) -> None:
        start, source = cause
        if source == NONE:
            self._builder.note(UNEXPLAINED)
            return
        self._rows.append((kind, source, start, wait.thread, end, wait.since, wait.region, NONE, tag, NONE))
        if len(self._rows) == _MOST_ROWS:
            self._flush()

    def _thread_of(self, tid: int, wait: _Wait, time: int) -> int:
        """A thread that has logged nothing is new to the trace, and is added if its process is certain."""
        certain = wait.sort != Sort.SHARED_MUTEX
        return self._context.processes.known_to(wait.thread, tid, time, certain) if tid else NONE

    def _flush(self) -> None:
        if self._rows:
            self._builder.add_links(Links.of_rows(self._rows))
            self._rows.clear()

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
        self._flush()
        if stuck:
            named = "; ".join(stuck[:_MOST_NAMED] + ["..."] * (len(stuck) > _MOST_NAMED))
            text = f"Threads that still waited for a lock when their log ended: {{count}} ({named})."
            self._builder.note(Notice("unfinished_waits", text), len(stuck))
