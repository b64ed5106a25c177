"""The runs that a viewer compares, and what has been worked out about them."""

from collections.abc import Sequence
from functools import cached_property, lru_cache, partial

from timeloom.analysis.diff.changes import Diff, compare
from timeloom.analysis.diff.matching import comparable_metric, matched
from timeloom.analysis.diff.paired_paths import paired_paths
from timeloom.analysis.diff.runs import measure
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace


def _name(runs: Sequence[Trace]) -> str:
    first = runs[0].path
    if len(runs) == 1:
        return first.name
    if any(run.path.parent != first.parent for run in runs):
        return f"{first.name} and {len(runs) - 1} more"
    return f"{first.absolute().parent.name}/ ({len(runs)} runs)"


class Comparison:
    """Of whole runs. The first new run is the one that the rest of the viewer shows."""

    def __init__(self, base: Sequence[Trace], new: Sequence[Trace]) -> None:
        self.base, self.new, self.trace = base, new, new[0]
        self.base_name, self.new_name = _name(base), _name(new)
        self.usual_metric = comparable_metric(base, new).name
        self.diff = lru_cache(8)(self._diff)
        self.paths = lru_cache(2)(partial(paired_paths, base, new))

    def without_stacks(self, selection: Selection) -> Trace | None:
        return next(
            (run for run in (*self.new, *self.base) if not selection.chosen_metric(run).has_stacks), None
        )

    @cached_property
    def regions(self) -> dict[str, int]:
        """The shown trace's regions by stable name. Of several clones, the first stands for all."""
        return {name: region for region, name in matched(self.trace, Selection())[1].items()}

    def _diff(self, selection: Selection, by: str) -> Diff:
        base, new = ([measure(run, selection, by) for run in side] for side in (self.base, self.new))
        return compare(base, new)
