"""The runs that a viewer compares, and what has been worked out about them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

from timeloom.analysis.diff.changes import Diff, compare, measure, stable_name
from timeloom.analysis.diff.paired_paths import PairedPaths, paired_paths
from timeloom.analysis.diff.runs import shared_metrics, usual_metric
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.model import Metric
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace


def _listed(runs: Sequence[Trace]) -> str:
    metrics = shared_metrics(runs).values()
    return ", ".join(f"{m.name} ({m.unit})" if m.unit else m.name for m in metrics) or "none"


@dataclass(frozen=True)
class Side:
    runs: tuple[Trace, ...]

    @property
    def name(self) -> str:
        first = self.runs[0].path
        if len(self.runs) == 1:
            return first.name
        if any(run.path.parent != first.parent for run in self.runs):
            return f"{first.name} and {len(self.runs) - 1} more"
        return f"{first.absolute().parent.name}/ ({len(self.runs)} runs)"


class Comparison:
    """Of whole runs. The first new run is the one that the rest of the viewer shows."""

    def __init__(self, base: Sequence[Trace], new: Sequence[Trace]) -> None:
        self.base, self.new = Side(tuple(base)), Side(tuple(new))
        self.trace = new[0]
        self._shared = shared_metrics([*new, *base])
        if not self._shared:
            raise TimeloomError(
                f"the runs have no metric in common. {self.new.name} has: {_listed(new)}. "
                f"{self.base.name} has: {_listed(base)}. Measure both in the same way."
            )
        self.usual_metric = usual_metric(base[0], new[0], self._shared)
        self.diff = lru_cache(8)(self._diff)
        self.paths = lru_cache(2)(self._paths)

    def metric(self, name: str | None) -> Metric:
        name = name or self.usual_metric
        if name not in self._shared:
            side = self.base if name in shared_metrics(self.new.runs) else self.new
            raise TimeloomError(
                f"{name} cannot be compared, because {side.name} lacks it or has it in another unit. "
                f"Choose a metric of both: {', '.join(self._shared)}."
            )
        return self._shared[name]

    def without_stacks(self, metric: str) -> Trace | None:
        runs = (*self.new.runs, *self.base.runs)
        return next((run for run in runs if not Selection(metric).chosen_metric(run).has_stacks), None)

    @cached_property
    def regions(self) -> dict[str, int]:
        """The shown trace's regions by stable name. Of several clones, the first stands for all."""
        numbered = reversed(list(enumerate(self.trace.regions)))
        return {stable_name(region.name): index for index, region in numbered}

    def _diff(self, metric: str, by: str, unfold: bool = False) -> Diff:
        base, new = (
            [measure(run, Selection(metric, unfold=unfold), by) for run in s.runs]
            for s in (self.base, self.new)
        )
        return compare(base, new)

    def _paths(self, metric: str, unfold: bool) -> PairedPaths:
        return paired_paths(self.base.runs, self.new.runs, Selection(metric, unfold=unfold))
