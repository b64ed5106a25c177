"""The forecasts for one run: as it would be recorded, with everything logged, and with a proposed filter."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from timeloom.analysis.forecast.density import Densities
from timeloom.analysis.forecast.forecast import Choices, Forecast, Forecaster, Scale
from timeloom.analysis.forecast.larger import MOST_CALLS, Larger
from timeloom.analysis.forecast.proposal import MARGIN, Targets, propose
from timeloom.analysis.forecast.visits import Visits, has_heap
from timeloom.formats.base.arrays import FOREVER, Flags, Ints
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.text import shell_words
from timeloom.formats.base.units import format_size, format_time
from timeloom.formats.filters import Filter
from timeloom.formats.model import Region, RegionKind, TrackKind
from timeloom.formats.profiles.totals import totals
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import RegionSums


@dataclass(frozen=True)
class Question:
    """`rules` and `throttle` are as for `record`. With targets, or if one is wanted, a filter is proposed."""

    rules: Filter = field(default_factory=Filter)
    throttle: bool = True
    scale: Scale = field(default_factory=Scale)
    targets: Targets = field(default_factory=Targets)
    wants_filter: bool = False
    at: float | None = None  # The size that is asked about, given runs of other sizes.


@dataclass(frozen=True)
class Hooks:
    """What a rebuild with the filter would do to the compiler's hooks."""

    flags: list[str]  # For gcc.
    removed: Flags  # For each region.
    unreachable: list[str]  # The functions that are left out, but keep their hooks.
    idle: list[Region]  # The functions that did not run, and that gcc drops with the proposal.


def _unpredicted(trace: Trace, visits: Visits, costs: Mapping[str, float], scale: Scale) -> Iterator[str]:
    wrapped = {visits.types[at] for at in np.flatnonzero(visits.of_kind(RegionKind.LIBRARY) * visits.calls)}
    if 2 * visits.calls[visits.of_kind(RegionKind.LIBRARY)].sum() > visits.calls.sum():
        yield "A wrapped call is charged the time of a logged one, without its wrapper's own work."
    if wrapped & {"PTHREAD", "IO"}:
        yield "Only the calls that had to wait are logged, so their number varies from run to run."
    if "MPI" in wrapped and scale.ranks:
        yield (
            "Each rank is taken to have a CPU, and to make the MPI calls of those seen. More ranks often "
            "mean more calls, which --sizes finds from runs on two numbers of ranks."
        )
    if has_heap(trace):
        yield "The time that --heap adds cannot be predicted: it is part of the run's own length here."
    if visits.probed.any() and "uprobe" not in costs:
        yield "The added time leaves out probed calls: measuring their cost needs uprobes, and so root."
    if status := trace.run.exit_status:
        yield f"The program failed with status {status}, so a good run may be quite different."
    if not visits.timed:
        yield f"{trace.path} has no times, so nothing is predicted to be throttled or proposed for a filter."
    for source in ("native", "patched", "python"):
        if source not in costs and visits.calls[visits.logged_by(source)].any():
            yield f"The added time leaves out {source} calls: their cost could not be measured."


class Estimate:
    """With a proposal, `filtered` and `rebuilt` are under that filter."""

    def __init__(
        self,
        trace: Trace,
        visits: Visits,
        question: Question,
        costs: Mapping[str, float],
        spooled: int | None,
        larger: Larger | None = None,
    ) -> None:
        """`spooled` is given for a run made just now: the bytes that its events took.

        With `larger`, the trace is the nearest of the runs that it comes from.
        """
        scale, rules, self.at = question.scale, question.rules, question.at
        if larger:
            visits, scale = larger.likely, replace(scale, ranks=scale.ranks or larger.ranks)
        if float(visits.calls.sum()) * scale.length * (scale.ranks or 1) > MOST_CALLS:
            raise TimeloomError("--scale gives more calls than can be counted. Choose a smaller one.")
        self.subject = shell_words(trace.run.command) or str(trace.path)
        self.visits, self._targets, self._densities = visits, question.targets, Densities(trace, spooled)
        self.measured = self._densities.measured  # Whether the bytes come from this program's own events.
        # A cap makes every function look throttled.
        capped = any(notice.name == "logging-stopped" for notice in trace.notices)
        seen = trace.throttled & (self.measured and not capped) & ~(larger.outgrown if larger else np.False_)
        sums = totals(
            trace,
            RegionSums,
            trace.apart_from_tasks(Selection().tracks(trace, TrackKind.REGIONS)),
            0,
            FOREVER,
        )
        logged = (np.bincount(sums.region, sums.calls, seen.size) * trace.steps_per_call).astype(np.int64)
        self.forecaster = Forecaster(visits, costs, scale, seen, logged)
        self._bounds = (
            [Forecaster(each, costs, scale, seen, logged) for each in (larger.least, larger.most)]
            if larger
            else []
        )
        called = list(zip(visits.regions, (visits.calls > 0).tolist(), strict=True))
        self._choices = choices = Choices(
            dropped=np.array([ran and rules.excludes(region) for region, ran in called]),
            throttle=question.throttle,
            exempt=np.array([ran and rules.insists_on(region) for region, ran in called]),
        )
        self.everything = self._forecast(
            replace(choices, dropped=np.zeros_like(choices.dropped), throttle=False)
        )
        self.recorded = self._forecast(choices)
        self.filtered: Forecast | None = None
        self.rebuilt: Forecast | None = None
        self.hooks: Hooks | None = None
        self._caveats = [
            notice.sentence(count)
            for notice, count in trace.notices.items()
            if notice.missing and (spooled is None or notice.name != "logging-stopped")
        ]
        self._caveats += [*rules.warnings(), *_unpredicted(trace, visits, costs, question.scale)]
        if not self.measured:
            self._caveats.append(
                f"{trace.path} has no events to measure compression on, so the bytes are modelled and may "
                "be off by a factor of two. `timeloom estimate -- COMMAND` measures them."
            )

    def _forecast(self, choices: Choices) -> Forecast:
        return self.forecaster.forecast(choices, self._densities.without(choices.dropped))

    def propose(self, companions: Callable[[int], Ints]) -> None:
        """A rebuild removes a function's hooks only with those of its `companions`."""
        dropped = propose(self.forecaster, self._choices, self._targets, self._densities.without, companions)
        self.filtered = self._forecast(replace(self._choices, dropped=dropped))

    def rebuild(self, hooks: Hooks) -> None:
        self.hooks = hooks
        self.rebuilt = self._forecast(
            replace(self._choices, dropped=self.final.dropped, unhooked=hooks.removed)
        )

    @property
    def final(self) -> Forecast:
        return self.filtered or self.recorded

    @property
    def bounds(self) -> tuple[Forecast, Forecast] | None:
        """`final` if all grows as slowly as the runs allow, and if it grows as fast."""
        if not self._bounds:
            return None
        choices = replace(self._choices, dropped=self.final.dropped)
        density = self._densities.without(choices.dropped)
        return self._bounds[0].forecast(choices, density), self._bounds[1].forecast(
            replace(choices, cautious=True), density
        )

    @property
    def order(self) -> list[int]:
        """The regions that were called, most often first."""
        calls = self.visits.calls
        return [region for region in np.argsort(-calls, kind="stable").tolist() if calls[region]]

    @property
    def proposed(self) -> list[Region]:
        new = self.final.dropped & ~self.recorded.dropped
        return [self.visits.regions[region] for region in self.order if new[region]]

    @property
    def targets_met(self) -> bool | None:
        return not any(self._targets.excess(self.rebuilt or self.final)) if self._targets else None

    @property
    def warnings(self) -> list[str]:
        return [*self._caveats, *self._target_warnings()]

    def _target_warnings(self) -> Iterator[str]:
        best, targets = self.rebuilt or self.final, self._targets
        too_large, too_slow = targets.excess(best)
        if too_large:
            yield (
                f"The budget cannot be met: without its cheap, frequent functions the trace still takes "
                f"{format_size(best.file_bytes)}. Raise it, or record with --summarize or with fewer samples."
            )
        if too_slow:
            yield (
                f"The overhead target cannot be met: without its cheap, frequent functions the run may take "
                f"{format_time(best.added_range[1])} longer. Raise it, or pass --no-instrument to record."
            )
        elif targets.excess(self.final)[1]:
            yield "The overhead target is met only once the program is rebuilt with the filter."
        if self.targets_met and any(targets.excess(best, MARGIN)):
            yield "The target is met with little to spare, so the recording may still miss it."
