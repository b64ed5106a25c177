"""A made-up machine that runs made-up programs, and writes the trace that a recorder would.

A program is a list of steps:
  ("work", ns)  ("sleep", ns)  ("call", name, program)  ("lock", number, program)  ("barrier", number, size)
  ("spawn", name, program)  ("join", name)  ("send", channel)  ("receive", channel)
"""

import heapq
from collections import defaultdict, deque
from itertools import count

from synthetic import add_events

from timeloom.formats.build.builder import Builder
from timeloom.formats.model import NONE, LinkKind, Need, State
from timeloom.formats.store.schema import Dependencies, Holds, Links

MS = 1_000_000
QUANTUM = MS // 10


def call(name, ms, *more):
    return ("call", name, [("work", int(ms * MS)), *more])


class Machine:
    def __init__(self, program, faster=(), cores=None):
        self.faster, self.cores = dict(faster), cores
        self.now, self._order, self._due, self._queue, self._busy = 0, count(), [], deque(), 0
        self.events, self.states, self.links, self.needs, self.holds = [], [], [], [], []
        self._steps, self._named, self._ended, self._joiners = [], {}, {}, defaultdict(list)
        self._locks, self._barriers, self._sent, self._receivers = (defaultdict(deque) for _ in range(4))
        self._released = {}
        self._start(program)
        while self._due:
            self.now, _, action = heapq.heappop(self._due)
            action()
        self.length = self._ended[0]

    def _at(self, time, action):
        heapq.heappush(self._due, (time, next(self._order), action))

    def _start(self, program):
        thread = len(self._steps)
        self.events.append([]), self.states.append([])
        self._steps.append(self._life(thread, program))
        self._wake(thread)
        return thread

    def _set(self, thread, state):
        self.states[thread].append((self.now, state))

    def _wake(self, thread):
        self._at(self.now, lambda: next(self._steps[thread], None))

    def _block(self, thread):
        self._set(thread, State.BLOCKED)
        yield
        self._set(thread, State.RUNNING)

    def _work(self, thread, left):
        while left:
            if self._busy == self.cores:
                self._set(thread, State.PREEMPTED)
                self._queue.append(thread)
                yield
            else:
                self._busy += 1
            self._set(thread, State.RUNNING)
            turn = min(left, QUANTUM) if self.cores else left
            self._at(self.now + turn, lambda: next(self._steps[thread], None))
            yield
            left -= turn
            if self._queue:
                self._wake(self._queue.popleft())
            else:
                self._busy -= 1

    def _life(self, thread, program):
        self._set(thread, State.RUNNING)
        yield from self._work(thread, 1000)
        yield from self._run(thread, program, frozenset())
        self._set(thread, NONE)
        self._ended[thread] = self.now
        for joiner in self._joiners.pop(thread, ()):
            self._wake(joiner)

    def _scaled(self, time, within):
        for name in within:
            time *= 1 - self.faster.get(name, 0)
        return round(time)

    def _run(self, thread, program, within):
        for verb, *words in program:
            since = self.now
            if verb == "work":
                yield from self._work(thread, self._scaled(words[0], within))
            elif verb == "sleep":
                self._at(since + self._scaled(words[0], within), lambda: self._wake(thread))
                yield from self._block(thread)
                self.links.append(
                    (LinkKind.BLOCKED, thread, self.now, thread, self.now, since, NONE, NONE, NONE)
                )
            elif verb == "call":
                self.events[thread].append((since, words[0]))
                yield from self._run(thread, words[1], within | {words[0]})
                self.events[thread].append((self.now, None))
            elif verb == "spawn":
                self._named[words[0]] = child = self._start(words[1])
                self.needs.append((Need.START, thread, since, child, since, since))
            elif verb == "join":
                if (child := self._named[words[0]]) not in self._ended:
                    self._joiners[child].append(thread)
                    yield from self._block(thread)
                self.needs.append((Need.END, child, self._ended[child], thread, self.now, since))
            else:
                yield from getattr(self, f"_{verb}")(thread, within, *words)
            yield from self._work(thread, self._scaled(64, within))  # No two steps are at one instant.

    def _lock(self, thread, within, number, program):
        since, queue = self.now, self._locks[number]
        queue.append(thread)
        if queue[0] != thread:
            yield from self._block(thread)
            self.links.append(
                (LinkKind.LOCK, *self._released[number], thread, self.now, since, NONE, NONE, number)
            )
        taken = self.now
        yield from self._work(thread, self._scaled(64, within))
        yield from self._run(thread, program, within)
        self.holds.append((thread, taken, self.now, number, 0))
        self._released[number] = queue.popleft(), self.now
        if queue:
            self._wake(queue[0])

    def _barrier(self, thread, _, number, size):
        waiting = self._barriers[number]
        if len(waiting) < size - 1:
            waiting.append((thread, self.now))
            yield from self._block(thread)
            return
        while waiting:
            other, since = waiting.popleft()
            self.links.append(
                (LinkKind.COLLECTIVE, thread, self.now, other, self.now + 1, since, NONE, NONE, NONE)
            )
            self._wake(other)

    def _send(self, thread, _, channel):
        self._sent[channel].append((thread, self.now))
        if self._receivers[channel]:
            self._wake(self._receivers[channel].popleft())
        yield from ()

    def _receive(self, thread, _, channel):
        since = self.now
        if not self._sent[channel]:
            self._receivers[channel].append(thread)
            yield from self._block(thread)
        source = self._sent[channel].popleft()
        self.links.append((LinkKind.MESSAGE, *source, thread, self.now, since, NONE, 8, channel))

    def write(self, path, told=True):
        """Unless `told`, it has only what a recording without --locks and --io has."""
        with Builder(path) as builder:
            builder.run.logged, builder.run.cpus = True, self.cores
            builder.run.logs_locks = builder.run.logs_io = told
            for tid, (events, states) in enumerate(zip(self.events, self.states, strict=True), 1):
                thread = builder.thread("host", 1, tid)
                add_events(builder, thread, events)
                builder.add_states(thread, *zip(*states, strict=True))
            builder.threads[0].process.exit_status = 0
            builder.add_orderings(Dependencies.of_rows(self.needs))
            if told:
                builder.add_links(Links.of_rows(self.links))
                builder.add_orderings(Holds.of_rows(self.holds))
        return path


def side_by_side(*programs):
    names = [object() for _ in programs]
    return [*(("spawn", n, p) for n, p in zip(names, programs, strict=True)), *(("join", n) for n in names)]
