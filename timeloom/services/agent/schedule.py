"""Sampling for so long in each period."""

import random
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from timeloom.formats.base.errors import TimeloomError
from timeloom.services.agent.processes import Running, processes
from timeloom.services.agent.work import SHORTEST_SECONDS, Agent
from timeloom.web.errors import Refused

_LEAST_SHARE_SECONDS = 10
_BUSY_SECONDS = 0.5

Turns = dict[tuple[int, int], float]  # When each process was last sampled, by its pid and start.


@dataclass(frozen=True, slots=True)
class Schedule:
    seconds: float  # For all processes together.
    period: float
    patterns: Sequence[str]

    def __post_init__(self) -> None:
        if not SHORTEST_SECONDS <= self.seconds <= self.period:
            raise TimeloomError(
                f"--sample must be from {SHORTEST_SECONDS:g}s up to --every. Try --sample 2min --every 1h."
            )

    def moments(self, start: float) -> Iterator[float]:
        """At once, and then anywhere in each period: a fixed place would always meet the same hourly task."""
        yield start
        while True:
            start += self.period
            yield start + random.uniform(0, self.period - self.seconds)

    def shares(self, running: Sequence[Running], turns: Turns) -> list[tuple[Running, float]]:
        """Whom to sample in one period, and for how long. If there are too many, they take turns."""
        named = [process for process in running if any(map(process.is_named, self.patterns))]
        named.sort(key=lambda process: turns.get((process.pid, process.started), 0))
        chosen = named[: max(1, int(self.seconds // _LEAST_SHARE_SECONDS))]
        return [(process, self.seconds / len(chosen)) for process in chosen]


def _sample(agent: Agent, process: Running, seconds: float) -> None:
    while not agent.closing.is_set():
        try:
            agent.start(process, seconds, "schedule").taken.wait()
            return
        except Refused:
            agent.closing.wait(_BUSY_SECONDS)


def follow(schedule: Schedule, agent: Agent) -> None:
    """Until the agent closes. Periods that pass while it is busy are not made up for."""
    turns: Turns = {}
    found = True
    for moment in schedule.moments(time.monotonic()):
        if moment + schedule.period < time.monotonic():
            continue
        if agent.closing.wait(max(0, moment - time.monotonic())):
            return
        running = processes(agent.owner)
        turns = {key: turns[key] for each in running if (key := (each.pid, each.started)) in turns}
        shares = schedule.shares(running, turns)
        if found and not shares:
            agent.say(f"no process is named {' or '.join(schedule.patterns)}; looking again in each period")
        found = bool(shares)
        for process, seconds in shares:
            turns[process.pid, process.started] = time.monotonic()
            _sample(agent, process, seconds)
