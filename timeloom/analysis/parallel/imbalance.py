"""How unevenly each region's work is spread over threads or ranks."""

import difflib
import re
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from timeloom.analysis.activity import Who, who
from timeloom.analysis.parallel.work import work
from timeloom.formats.base.arrays import Ints, first_of_each, sum_by_key
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.names import plain_name, short_name
from timeloom.formats.model import FIXED_REGIONS, MORE_PATHS_INDEX, NONE, TIME, UNLOGGED, logged_time
from timeloom.formats.profiles.waiting import waiting_regions
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace

_ACCOUNTS_FOR = 0.9  # Of a saving.
_OUTERMOST = re.compile(r"_start|__libc_start_\w+|main|MAIN__|(__GI_)?_*clone3?|start_thread|<module>")


@dataclass(slots=True)
class Spread:
    """One region's work. `saving` is the maximum less the mean."""

    name: str
    members: int
    min: float
    mean: float
    max: float
    saving: float
    most: Who


@dataclass(slots=True)
class Share:
    """One thread's or rank's part in a region."""

    who: Who
    work: float
    waiting: float


@dataclass(slots=True)
class Imbalance:
    """`shares` are those of the region that was asked for."""

    metric: str
    unit: str
    basis: str
    by: str
    row_count: int  # Before `top`.
    warnings: list[str]
    rows: list[Spread] = field(repr=False)
    shares: list[Share] = field(repr=False)


class Workload:
    """The work of every member, a thread or a rank, in every region of a selection."""

    def __init__(
        self, trace: Trace, selection: Selection, by: str | None = None, most_blocks: int | None = None
    ) -> None:
        self._trace, self._selection = trace, selection
        self._metric = metric = selection.chosen_metric(trace)
        if by not in (None, "thread", "rank"):
            raise TimeloomError(f"cannot compare by {by!r}. Choose thread or rank.")
        if metric.form == "maxima":
            raise TimeloomError(f"{metric.name} is a maximum, so it is no measure of work. Choose another.")
        ranks = np.array([NONE if t.rank is None else t.rank for t in trace.threads], np.int64)
        chosen = np.arange(ranks.size) if selection.threads is None else np.array(selection.threads, np.int64)
        chosen = chosen[np.isin(chosen, np.flatnonzero(ranks != NONE))]
        self._ranked = chosen[np.unique(ranks[chosen], return_index=True)[1]]  # A thread of each rank.
        if by == "rank" and not self._ranked.size:
            raise TimeloomError(f"no thread here belongs to an MPI rank of {trace.path}. Compare by thread.")
        self.by = by or ("rank" if self._ranked.size > 1 else "thread")
        rows, self._estimated = work(trace, selection, most_blocks)
        self._capped = bool((rows[1] == MORE_PATHS_INDEX).any())
        ours = [index for index, region in enumerate(trace.regions) if region == UNLOGGED]
        rows = rows[:, (rows[1] >= len(FIXED_REGIONS)) & ~np.isin(rows[1], ours)]
        rows = rows[:, np.lexsort((rows[0], -rows[2]))]
        if self.by == "rank":  # A rank is done when its busiest thread is.
            rows = rows[:, ranks[rows[0]] != NONE]
            rows[0] = self._ranked[np.searchsorted(ranks[self._ranked], ranks[rows[0]])]
            rows = rows[:, first_of_each(rows[0] << 32 | rows[1])]
        self._rows = rows  # Member, region, work and waiting, the most work first.

    def _who(self, member: int) -> Who:
        return who(self._trace, member, process=self.by == "rank")

    @cached_property
    def _spreads(self) -> Ints:
        """Rows of region, members, sum, minimum, maximum and who has it, the largest saving first."""
        members, regions, amounts, _ = self._rows
        found, counts, sums = sum_by_key(np.array([regions, np.ones_like(regions), amounts]))
        most = np.unique(regions, return_index=True)[1]
        least = amounts[::-1][np.unique(regions[::-1], return_index=True)[1]]
        if self.by == "rank":
            least, counts = least * (counts == self._ranked.size), np.full_like(counts, self._ranked.size)
        rows = np.array([found, counts, sums, least, amounts[most], members[most]])
        rows = rows[:, np.lexsort((rows[4], rows[2] / rows[1] - rows[4]))]
        # What every stack begins with is no cause, so it yields to any region with most of its saving.
        savings = rows[4] - rows[2] / rows[1]
        outer = np.array(
            [bool(_OUTERMOST.fullmatch(self._trace.regions[n].name)) for n in rows[0].tolist()], bool
        )
        causes = ~outer & (savings > savings[:1] / 2)
        rows = rows[:, np.argsort(~causes, kind="stable")]
        # A caller is as uneven as its callee, so of those that account for the top saving, the deepest leads.
        savings = rows[4] - rows[2] / rows[1]
        # So does one with nearly all its work: a thread that barely touches the caller inflates that saving.
        holds_work = (rows[2] >= _ACCOUNTS_FOR * rows[2, :1]) & (rows[2] <= rows[2, :1])
        holds_work &= rows[4] >= _ACCOUNTS_FOR * rows[4, :1]
        accounts = (savings >= _ACCOUNTS_FOR * savings[:1]) | holds_work & (rows[1] > 1)
        alike = np.flatnonzero(accounts & (rows[5] == rows[5, :1]))
        rows[:, alike] = rows[:, alike[np.lexsort((rows[4, alike], -self._depths()[rows[0, alike]]))]]
        return rows

    @cached_property
    def _places(self) -> dict[int, int]:
        return {region: place for place, region in enumerate(self._spreads[0].tolist())}

    def _depths(self) -> Ints:
        """For each region, how far from the root it occurs at most."""
        tree = self._trace.paths if self._metric.form == "calls" else self._trace.stacks
        depths = np.zeros(len(self._trace.regions), np.int64)
        np.maximum.at(depths, tree.region, tree.depth)
        return depths

    def named(self, name: str) -> int:
        """The one region that a user means."""
        regions = {n: self._trace.regions[n].name for n in np.unique(self._rows[1]).tolist()}
        name = next(
            (text for n, text in regions.items() if self._trace.regions[n].symbol == name != ""), name
        )
        for spell in (str, plain_name, short_name, lambda text: text.partition(" @")[0]):
            found = [index for index, text in regions.items() if spell(text) == name]
            found = found or [index for index, text in regions.items() if spell(text).endswith(f"::{name}")]
            names = sorted({regions[index] for index in found})
            if len(names) > 1:
                raise TimeloomError(f"{name!r} could mean several regions. Name one: {'; '.join(names[:8])}.")
            if found:
                return int(self._rows[1, np.isin(self._rows[1], found).argmax()])
        near = difflib.get_close_matches(name, set(map(plain_name, regions.values())))
        remedy = f"Did you mean {' or '.join(near)}?" if near else "`timeloom imbalance` lists the regions."
        raise TimeloomError(f"no work in {self._metric.name} was done in {name!r} here. {remedy}")

    def shares(self, region: int) -> list[Share]:
        rows = self._rows[:, self._rows[1] == region]
        figures = {member: (amount, idle) for member, _, amount, idle in rows.T.tolist()}
        members = self._ranked.tolist() if self.by == "rank" else sorted(figures)
        shares = [Share(self._who(m), *map(self._metric.figure, figures.get(m, (0, 0)))) for m in members]
        return sorted(shares, key=lambda s: (s.who.rank or 0, s.who.host, s.who.pid, s.who.tid or 0))

    def regions(self) -> list[int]:
        """Those that several members share, the largest saving first."""
        regions, members, _, _, most, _ = self._spreads
        shared: list[int] = regions[(members > 1) & (most > 0)].tolist()
        return shared

    def busiest(self, region: int) -> int:
        """The index of a thread."""
        return int(self._spreads[-1, self._places[region]])

    def spread(self, region: int) -> Spread:
        _, count, *figures, member = self._spreads[:, self._places[region]].tolist()
        (total, least, most), name = map(self._metric.figure, figures), self._trace.regions[region].name
        return Spread(name, count, least, total / count, most, most - total / count, self._who(member))

    def result(self, top: int | None = None, region: int | None = None) -> Imbalance:
        """The regions that several members share, or else that one region."""
        trace, metric, regions = self._trace, self._metric, self.regions() if region is None else [region]
        warnings = trace.warnings
        if not metric.has_stacks:
            warnings.append(f"{metric.name} has no stacks, so each figure leaves out the function's callees.")
        if self._capped:
            warnings.append("The work under [more paths] is missing from the regions that did it.")
        basis = "estimated" if self._estimated else metric.basis
        rows, shares = list(map(self.spread, regions[:top])), [] if region is None else self.shares(region)
        return Imbalance(metric.name, metric.unit, basis, self.by, len(regions), warnings, rows, shares)


def absence(by: str, metric: str) -> str:
    """Why there are no regions to compare."""
    return (
        f"No region has work in {metric} on several {by}s here. Choose another metric, or record a program "
        "that runs several threads or MPI ranks."
    )


def usual_metric(trace: Trace) -> str | None:
    """`time` wherever work was logged, as in OpenMP's regions; or else the metric of CPU time."""
    if (
        logged_time() in trace.metrics
        and (trace.logged & ~waiting_regions(trace))[len(FIXED_REGIONS) :].any()
    ):
        return TIME
    first = trace.default_metric
    return (
        trace.cpu_metric.name
        if trace.cpu_metric and first and first.form == "samples" and first.follows_time
        else None
    )


def imbalance(
    trace: Trace,
    selection: Selection | None = None,
    by: str | None = None,
    region: str | None = None,
    top: int | None = None,
) -> Imbalance:
    selection = selection or Selection()
    workload = Workload(trace, replace(selection, metric=selection.metric or usual_metric(trace)), by)
    return workload.result(top, None if region is None else workload.named(region))
