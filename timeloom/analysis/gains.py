"""A critical path's gains as advice: each beside its name's times, and with the reasons to doubt them."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from timeloom.analysis.critical.results import Gain, Row
from timeloom.formats.base.names import short_name
from timeloom.formats.model import TrackKind
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import Dependencies, Links, TaskSteps

if TYPE_CHECKING:  # A run with one thread has no use for its kernels.
    from timeloom.analysis.critical.critical import Analysis

_MUCH = 0.1  # Of the duration, for what is unexplained.
_NO_WAITS = "The trace does not say how its threads waited for each other, so the path stays on the last one."


@dataclass(frozen=True)
class Ranking:
    duration: int
    basis: str  # Of the times on the path. Gains are always estimated.
    cores: int | None
    unexplained: int
    gains: list[tuple[Gain, Row]]  # The largest first.
    largest: Row | None  # By its own time on all threads.
    gaps: list[str]  # What the path could not follow, and which option would tell.
    blind: bool  # Whether waits may have been taken for work, or the trace's end for the program's.
    doubts: dict[str, str]  # For the best gain and the path's longest name: why it could be much larger.

    @property
    def astray(self) -> bool:
        """Whether the gaps are so wide that the gains say little."""
        return self.blind or self.unexplained > _MUCH * self.duration

    @property
    def mostly_unknown(self) -> bool:
        return self.blind or 2 * self.unexplained >= self.duration

    @property
    def cautions(self) -> list[str]:
        doubts = (
            f"The gain of {short_name(name)[:100]} is in doubt. {why}" for name, why in self.doubts.items()
        )
        return [*self.gaps, *doubts]


def may_branch(trace: Trace) -> bool:
    """Whether it has a path that can be less than all of the run: with one thread and no tasks, it is not."""
    return trace.has_timeline and trace.thread_count > 1 and trace.has_true_starts


def wait_records(trace: Trace) -> int:
    """How many changes of state and waits a path is built from. Its memory follows them."""
    tracks = trace.track_rows
    states = int(tracks.count[tracks.kind == TrackKind.STATES].sum())
    return states + sum(trace.store.size(table) for table in (Links, Dependencies, TaskSteps))


def regions_by_name(trace: Trace) -> dict[str, int]:
    """The path takes functions that share a name for one. A logged one stands for them."""
    return {trace.regions[index].name: index for index in np.argsort(trace.logged, kind="stable").tolist()}


def ranking(trace: Trace, analysis: "Analysis", faster: float) -> Ranking:
    result = analysis.result(faster=faster)
    rows = {row.name: row for row in reversed(result.rows)}
    gains = [(gain, rows[gain.name]) for gain in result.gains]
    named = (row for row in result.rows if not row.name.startswith("["))
    unlinked = not wait_records(trace)
    gaps = [_NO_WAITS] if unlinked else [text for text in analysis.warnings() if text not in trace.warnings]
    blind = (
        unlinked
        or analysis.scope.cut
        or not (trace.run.imported or TrackKind.STATES in trace.track_rows.kind)
    )
    found = Ranking(
        result.duration, result.basis, result.cores, result.unexplained, gains,
        max(named, key=lambda row: row.total, default=None), gaps, blind, {},
    )  # fmt: skip
    if not gains or found.astray:
        return found
    leading = gains[0][0], max(gains, key=lambda each: each[1].on_path)[0]
    return replace(found, doubts={gain.name: text for gain in leading for text in analysis.doubt([gain])})
