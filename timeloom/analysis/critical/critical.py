"""The questions that can be asked of one run's path."""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import numpy as np

from timeloom.analysis.activity import who
from timeloom.analysis.critical import tally
from timeloom.analysis.critical.cores import own_costs
from timeloom.analysis.critical.graph import Graph, Kind
from timeloom.analysis.critical.names import FIXED, OUTSIDE, Names
from timeloom.analysis.critical.needs import Why
from timeloom.analysis.critical.ranking import NOTABLE, candidates
from timeloom.analysis.critical.replay import WHOLE, Replay, Shares
from timeloom.analysis.critical.results import CriticalPath, Gain, Row, Steps
from timeloom.analysis.critical.sampled import sampled
from timeloom.analysis.critical.savings import Change, savings
from timeloom.analysis.critical.scope import Scope, scope_of
from timeloom.analysis.critical.throttled import Throttled
from timeloom.formats.base.arrays import Flags, Ints
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.names import short_name, some
from timeloom.formats.base.units import format_time
from timeloom.formats.model import BASES, NONE
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace

HALVED = 0.5
ASSUMPTIONS = (
    "This assumes that each thread keeps its work and its order, that all else takes as long as it did, that"
    " threads share the cores evenly, and that locks serve in turn."
)

_WORTH_SAYING = 0.02  # Of the duration.
_MOST_REPLAYS = 4  # At once. Each has its own copy of the graph's state.


class Analysis:
    """The path of a scope. What-if is worked out only when it is asked for."""

    def __init__(self, trace: Trace, scope: Scope, by: str | None = None) -> None:
        self._trace, self.scope, self._names = trace, scope, Names(trace, by)
        self.duration = scope.window[1] - scope.start
        self._graph = graph = Graph(trace, scope.window, scope.threads, scope.ends)
        self._on_path, self._hops = graph.path()
        self._sampled = sampled(trace, graph, self._on_path)
        self._tally = tally.tally(trace, graph, self._on_path, self._sampled, self._names)
        self._throttled = Throttled(trace, scope.window, self._names)

    @cached_property
    def steps(self) -> Steps:
        graph, (firsts, lasts, names) = self._graph, self._tally.steps
        threads = graph.axis.threads(firsts)
        starts, hops = firsts - graph.axis.shifts[threads], np.sort(self._hops)
        places = np.searchsorted(graph.keys[hops], firsts)
        arrived = np.append(graph.keys[hops], NONE)[places] == firsts
        causes = np.where(arrived, np.append(graph.whys[hops], NONE)[places], NONE)
        rows = np.array([starts, lasts - firsts, threads, names, causes])[:, np.argsort(starts)]
        people = {thread: who(self._trace, thread) for thread in np.unique(threads).tolist()}
        return Steps(rows, self._names.texts, people, [*(why.name.lower() for why in Why), None])

    @cached_property
    def _table(self) -> Ints:
        """As the tally's, with throttled calls and the probe given their time."""
        names, table, graph = self._names, self._tally.table.copy(), self._graph
        moved = table[tally.RAN] - table[tally.BY_SAMPLES].clip(None, table[tally.RAN])
        ran, below = self._throttled.shared_out(moved)
        table[tally.RAN] += ran - moved
        table[tally.TOTAL] += self._throttled.shared_out(table[tally.ALL_RAN])[0] - table[tally.ALL_RAN]
        table[tally.INCLUSIVE] += below
        firsts, lasts, _ = self._tally.steps
        np.add.at(table[tally.INCLUSIVE], names.processes[graph.axis.threads(firsts)], lasts - firsts)
        on_path = table[: tally.INCLUSIVE].sum(axis=0)
        np.maximum(
            table[tally.INCLUSIVE : tally.BY_SAMPLES], on_path, out=table[tally.INCLUSIVE : tally.BY_SAMPLES]
        )
        return table

    def _row(self, name: int) -> Row:
        names = self._names
        ran, preempted, slept, inclusive, total, by_samples, _ = self._table[:, name].tolist()
        exact = not by_samples and (names.logged[name] or not names.is_function(name))
        basis = "estimated" if self._throttled.estimated[name] else "exact" if exact else "sampled"
        return Row(names.texts[name], ran + preempted + slept, inclusive, slept, preempted, total, basis)

    @cached_property
    def rows(self) -> list[Row]:
        """The names with time on the path, by that time, and then the notable others."""
        on_path, total = self._table[: tally.INCLUSIVE].sum(axis=0), self._table[tally.TOTAL]
        places, least = np.arange(total.size), NOTABLE * self.duration
        calls = (self._names.logged | self._names.advisable) & (self._table[tally.INCLUSIVE] >= least)
        shown = (on_path > 0) | calls | (places >= len(FIXED)) & (total >= least)
        order = np.lexsort((-total, -on_path))
        return list(map(self._row, order[shown[order]].tolist()))

    @cached_property
    def unexplained(self) -> int:
        """The path's time in waits whose cause is unknown."""
        graph = self._graph
        unknown = self._on_path & (graph.kinds >= Kind.BLOCKED)
        idle = int(self._table[tally.RAN, OUTSIDE]) * (
            not self._trace.is_recording and not graph.scheduled.any()
        )
        return graph.length(unknown) + idle

    @cached_property
    def _replay(self) -> tuple[int | None, Replay]:
        cores, costs = own_costs(self._graph, self._trace.run.cpus)
        return cores, Replay(self._graph, cores, costs)

    def _lengths(self, replay: Replay, saved: Shares, idle: Flags) -> list[int]:
        """The segments that are `idle` take no time. A replay is a little off the run, so each is scaled as
        one with no change would have to be."""
        unchanged = idle * np.uint16(WHOLE)
        with ThreadPoolExecutor(min(_MOST_REPLAYS, len(os.sched_getaffinity(0)))) as workers:
            base, *lengths = workers.map(
                lambda row: replay.length(np.maximum(row, unchanged)), [unchanged, *saved]
            )
        return [min(self.duration, round(self.duration * length / (base or 1))) for length in lengths]

    def _missing_options(self) -> str:
        run = self._trace.run
        options = [] if run.imported else [*["--locks"] * (not run.logs_locks), *["--io"] * (not run.logs_io)]
        return " ".join(options)

    def _gains(self, changes: Mapping[str, Change], faster: float) -> list[Gain]:
        replay = self._replay[1]  # First, as making it takes much memory for a moment.
        saved = savings(
            self._trace, self._graph, self._names, self._sampled, self._throttled, [*changes.values()]
        )
        unknown = (self._graph.kinds == Kind.BLOCKED) & ~self._on_path
        lengths = least = self._lengths(replay, saved, np.zeros_like(unknown))
        if not (self._trace.run.imported or self._trace.run.logs_locks) and unknown.any():
            least = self._lengths(replay, saved, unknown)
        gains = []
        for name, length, soonest in zip(changes, lengths, least, strict=True):
            in_doubt = length - soonest > _WORTH_SAYING * self.duration
            most = self.duration - soonest if in_doubt else None
            gains.append(Gain(name, faster, self.duration - length, length, most))
        return gains

    def gains(self, faster: float = HALVED) -> list[Gain]:
        """The largest first."""
        names = candidates(self._trace, self._names, self._table, self.duration)
        gains = (
            self._gains({self._names.texts[name]: {name: faster} for name in names}, faster) if names else []
        )
        return sorted(gains, key=lambda gain: -gain.gain)

    def doubt(self, gains: Sequence[Gain]) -> list[str]:
        """A warning, if any of them could be much larger."""
        more = [
            f"{short_name(gain.name)[:100]} could gain {format_time(gain.at_most)}"
            for gain in gains
            if gain.at_most
        ]
        text = (
            "Threads off the path were blocked for no known reason, and are taken to sleep just as long. If"
            f" they were waiting for other threads, {some(more, 3)}."
            f" Record with {self._missing_options()} to tell."
        )
        return [text] if more else []

    def warnings(self) -> list[str]:
        found, run = self._trace.warnings, self._trace.run
        if not run.imported and not self._graph.scheduled.any():
            found.append(
                "The trace has no thread states, so a wait that was not logged looks like work. Record"
                " without --no-sample."
            )
        if self.scope.cut:
            found.append("The trace ends before the program does. For one request's path, use --call.")
        if self.unexplained > _WORTH_SAYING * self.duration:
            options = self._missing_options()
            remedy = "The file does not say." if run.imported else "It is no call that timeloom can log."
            found.append(
                f"For {self.unexplained / self.duration:.0%} of the path ({format_time(self.unexplained)}),"
                " what its thread waited for is unknown, so the path stays on that thread. "
                + (f"Record with {options} to follow it." if options else remedy)
            )
        return found

    def result(self, what_if: Mapping[str, float] | None = None, faster: float = HALVED) -> CriticalPath:
        """Without `what_if`, the gains are ranked for `faster`."""
        for share in (*(what_if or {}).values(), faster):
            if not 0 <= share <= 1:
                raise TimeloomError(f"a function cannot take {share:.0%} less time. Give from 0% to 100%.")
        if what_if:
            change = {name: share for word, share in what_if.items() for name in self._names.meant_by(word)}
            tried = self._gains({"this change": change}, 0)
        else:
            tried = self.gains(faster)
        predicted, gains = (tried[0].predicted, []) if what_if else (None, tried)
        notable = (row.basis for row in self.rows if row.on_path >= NOTABLE * self.duration)
        basis = "estimated" if what_if else max(notable, key=BASES.index, default="exact")
        return CriticalPath(
            self.scope.start, self.duration, predicted, basis, self.scope.call, dict(what_if or {}),
            self._replay[0] if tried else None, self.unexplained, self.warnings() + self.doubt(tried),
            self.rows, gains, self.steps,
        )  # fmt: skip


def critical_path(
    trace: Trace,
    selection: Selection | None = None,
    what_if: Mapping[str, float] | None = None,
    call: str | None = None,
    by: str | None = None,
    faster: float = HALVED,
) -> CriticalPath:
    """Of the selection, or of the slowest `call` in it."""
    return Analysis(trace, scope_of(trace, selection or Selection(), call), by).result(what_if, faster)
