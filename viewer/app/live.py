"""Questions about a trace that grows. The browser's half is static/live.js.

Each state of the trace is an edition, with indices of its own. A tab moves on to the latest when it asks to,
and each of its questions says which edition it means.
"""

import copy
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
from bokeh.document import Document

from timeloom.formats.model import NONE
from timeloom.formats.query.trace import Trace
from timeloom.viewer.app.channel import Answer, Question
from timeloom.viewer.app.queries import Queries, metric_choices


@dataclass(frozen=True)
class Progress:
    stage: Literal["live", "ending", "stopped", "finished"]
    now: int | None = None  # On the trace's clock.
    problem: str = ""


def _identities(trace: Trace) -> list[tuple[str, str]]:
    """For each thread, names of its process and of itself that hold in every edition."""
    uses = Counter[str]()

    def numbered(name: str) -> str:
        uses[name] += 1  # Several may have one pid or tid.
        return f"{name} #{uses[name]}"

    names = {process: numbered(f"{process.host} {process.pid}") for process in trace.processes}
    return [(names[t.process], numbered(f"{names[t.process]} {t.tid or t.name}")) for t in trace.threads]


class _Edition:
    """Its trace is closed when the last user lets go."""

    def __init__(self, number: int, queries: Queries, reached: int | None) -> None:
        self.number, self.queries = number, queries
        self.reached = reached  # The time up to which nothing is lacking, or None for the finished trace.
        self._users = 1
        self._lock = threading.Lock()

    def hold(self) -> "_Edition":
        with self._lock:
            self._users += 1
        return self

    def release(self) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self.queries.trace.close()

    def outline(self) -> Answer:
        queries = self.queries
        return {
            **queries.outline({}),
            **queries.channels["survey"]({}),
            "edition": self.number,
            "metrics": metric_choices(queries.trace),
            "usual_metric": queries.usual_metric,
            "identities": _identities(queries.trace),
        }


def _moved_regions(old: Trace, new: Trace) -> object:
    """The new index of each old region, or None if all are the same."""
    if new.regions[: len(old.regions)] == old.regions:
        return None
    places = {region: index for index, region in enumerate(new.regions)}
    return np.array([places.get(region, NONE) for region in old.regions], np.int32)


class _Tab:
    """Holds its present edition and the one before, about which questions may still be on their way."""

    def __init__(self, live: "Live") -> None:
        self._live = live
        self._lock = threading.Lock()
        self.editions = [live.hold_latest()]

    def _answer(self, query: Callable[[_Edition], Answer], question: Question) -> Answer:
        with self._lock:
            if not self.editions:
                return {"error": "This page's connection has ended. Reload it."}
            meant = (each for each in self.editions if each.number == question.get("edition"))
            edition = next(meant, self.editions[0]).hold()
        try:
            return query(edition)
        finally:
            edition.release()

    def ask(self, channel: str, question: Question) -> Answer:
        return self._answer(lambda edition: edition.queries.channels[channel](question), question)

    def outline(self, question: Question) -> Answer:
        return self._answer(_Edition.outline, question)

    def news(self, question: Question) -> Answer:
        return self._answer(self._move_on, question)

    def _move_on(self, shown: _Edition) -> Answer:
        progress, latest = self._live.progress(), self._live.hold_latest()
        try:
            stage = "finished" if latest.reached is None else progress.stage
            answer: Answer = {"stage": stage, "problem": progress.problem}
            if progress.now is not None and latest.reached is not None:
                answer["behind"] = max(0, progress.now - latest.reached)
            if latest is not shown:
                answer["outline"] = latest.outline()
                answer["regions"] = _moved_regions(shown.queries.trace, latest.queries.trace)
                self._keep([shown, latest])
            return answer
        finally:
            latest.release()

    def _keep(self, editions: list[_Edition]) -> None:
        with self._lock:
            if self.editions:
                earlier, self.editions = self.editions, [each.hold() for each in editions]
                for each in earlier:
                    each.release()

    def close(self) -> None:
        self._keep([])


class Live(Queries):
    """Closes the traces that it is given. Asked directly, it answers about the first."""

    def __init__(
        self,
        trace: Trace,
        reached: int | None,
        source_roots: Sequence[Path],
        progress: Callable[[], Progress],
    ) -> None:
        super().__init__(trace, source_roots, growing=reached is not None)
        self.progress = progress
        self._lock = threading.Lock()
        self._first = _Edition(0, Queries(trace, source_roots, growing=reached is not None), reached)
        self._latest = self._first.hold()
        self._tabs: set[_Tab] = set()

    def publish(self, trace: Trace, reached: int | None) -> None:
        """`reached` is the time up to which it lacks nothing, or None if it is the finished trace."""
        queries = Queries(trace, self._source_roots, growing=reached is not None)
        with self._lock:
            earlier, self._latest = self._latest, _Edition(self._latest.number + 1, queries, reached)
        earlier.release()

    def hold_latest(self) -> _Edition:
        with self._lock:
            return self._latest.hold()

    def for_tab(self, document: Document) -> Queries:
        tab = _Tab(self)
        self._tabs.add(tab)

        def leave(_: object) -> None:
            self._tabs.discard(tab)
            tab.close()

        document.on_session_destroyed(leave)
        queries = copy.copy(tab.editions[0].queries)
        queries.channels = {name: partial(tab.ask, name) for name in queries.channels}
        queries.channels |= {"outline": tab.outline, "live": tab.news}
        return queries

    def close(self) -> None:
        """Once nothing is asked or published any more."""
        for tab in list(self._tabs):
            tab.close()
        self._latest.release()
        self._first.release()
