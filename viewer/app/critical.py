"""Questions about the critical path. The browser's halves are static/path.js and static/views/gains.js."""

import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Generic, TypeVar

import numpy as np

from timeloom.analysis.critical.results import Steps
from timeloom.analysis.gains import Ranking, ranking
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.names import short_name
from timeloom.formats.base.units import counted, format_time
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.viewer.app.channel import Answer, Question
from timeloom.viewer.app.panels import gains
from timeloom.viewer.timeline.path import SHADES, Visits
from timeloom.viewer.timeline.raster import Window

if TYPE_CHECKING:
    from timeloom.analysis.critical.critical import Analysis

_Value = TypeVar("_Value")

_PATIENCE = 0.1  # Seconds for which a question holds a worker while another works its answer out.
_KEPT_CALLS, _KEPT_RANKINGS = 2, 8
_WORKING: Answer = {"working": True}  # The browser asks again.
_GROWING: Answer = {"empty": "The critical path is shown once the recording has finished."}


class _Kept(Generic[_Value]):
    """The latest few values. One thread makes them, so that any number of tabs leave workers to spare."""

    def __init__(self, most: int) -> None:
        self._most, self._lock = most, threading.Lock()
        self._values: dict[Hashable, _Value] = {}

    def get(self, key: Hashable, make: Callable[[], _Value]) -> _Value | None:
        """None while another thread is making one."""
        if (value := self._values.get(key)) is not None or not self._lock.acquire(timeout=_PATIENCE):
            return value
        try:
            if key not in self._values:
                self._values = dict([*self._values.items(), (key, make())][-self._most :])
            return self._values[key]
        finally:
            self._lock.release()


@dataclass(frozen=True)
class _Path:
    analysis: "Analysis"
    steps: Steps
    visits: Visits
    summary: str
    rankings: _Kept[Ranking] = field(default_factory=lambda: _Kept(_KEPT_RANKINGS))


def _follow(trace: Trace, call: tuple[int, ...]) -> _Path:
    """`call` is a thread, a region, a start and an end; or empty, for the run."""
    from timeloom.analysis.critical.critical import Analysis  # Most sessions never need its kernels.
    from timeloom.analysis.critical.scope import call_scope, scope_of

    scope, subject = scope_of(trace, Selection()), "The run"
    if call:
        thread, region, start, end = call
        known = 0 <= thread < trace.thread_count and 0 <= region < len(trace.regions)
        if known:
            start, end = np.clip([start, end], *trace.lifetimes[:, thread]).tolist()
        if not known or start >= end:
            raise TimeloomError("The trace has no such call. Click one, and ask for its path again.")
        name = trace.regions[region].name
        scope, subject = call_scope(trace, thread, start, end, name), short_name(name)[:80]
    analysis = Analysis(trace, scope)
    visits = Visits(analysis.steps.rows, trace.thread_count)
    threads = np.unique(visits.threads)
    lanes = int(trace.task_lanes[threads].sum())
    summary = f"{subject}: {format_time(analysis.duration)} through {counted(threads.size - lanes, 'thread')}"
    summary += f" and {counted(lanes, 'lane')}" * bool(lanes)
    if (share := analysis.unexplained / max(analysis.duration, 1)) >= 0.01:
        summary += f", {share:.0%} unexplained"
    return _Path(analysis, analysis.steps, visits, summary)


class Paths:
    """Those of one trace. Each is worked out when a tab first asks for it, and then serves all tabs.

    A trace that is `growing` has none: each of its editions would have to be followed from the end anew.
    """

    def __init__(self, trace: Trace, growing: bool) -> None:
        self._trace, self._growing = trace, growing
        self._of_run, self._of_calls = _Kept[_Path](1), _Kept[_Path](_KEPT_CALLS)

    def _path(self, named: Question | None) -> _Path | None:
        call = tuple(int(named[key]) for key in ("thread", "region", "start", "end")) if named else ()
        return (self._of_calls if call else self._of_run).get(call, lambda: _follow(self._trace, call))

    def on_screen(self, window: Window, question: Question) -> Answer:
        """`lanes` lists the threads of each line on screen."""
        if self._growing:
            return _GROWING
        if (path := self._path(question.get("call"))) is None:
            return _WORKING
        visits = path.visits
        lit = visits.lit(window, question["lanes"])
        hops = [
            {
                "source": visits.threads[hop - 1],
                "start": visits.ends[hop - 1],
                "target": visits.threads[hop],
                "end": visits.starts[hop],
                "guessed": path.steps[int(visits.steps[hop])].after == "guess",
            }
            for hop in lit.hops.tolist()
        ]
        return {
            "summary": path.summary,
            "full": SHADES,
            "shades": [row if row.any() else None for row in lit.shades],
            "elsewhere": lit.elsewhere + 1,
            "hops": hops,
            "hop_count": lit.hop_count,
        }

    def panel(self, question: Question) -> Answer:
        """Options: the `call`, and the share by which a function is made `faster`."""
        if self._growing:
            return _GROWING
        options = question.get("options", {})
        faster = float(options.get("faster", 0.5))
        if (path := self._path(options.get("call"))) is None:
            return _WORKING
        analysis = path.analysis
        if (ranked := path.rankings.get(faster, lambda: ranking(self._trace, analysis, faster))) is None:
            return _WORKING
        return {"summary": path.summary, **gains.shown(self._trace, ranked, path.steps)}
