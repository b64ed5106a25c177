"""Functions and their figures, as every panel sends them to views/parts.js."""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from timeloom.analysis.activity import who
from timeloom.formats.base.arrays import Flags, Ints
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.units import counted, format_value
from timeloom.formats.model import NONE, TIME, Basis, Metric, async_time
from timeloom.formats.profiles.costs import Costs
from timeloom.formats.profiles.folding import foldable
from timeloom.formats.profiles.kernel import kernel_regions
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.viewer.reports.request import NESTED, NESTING, THROTTLING
from timeloom.viewer.timeline.labels import label

_CHOICES = 50
LONGEST_NAME = 2000
_THROTTLED = "†", THROTTLING
_HINTS = {
    "exclusive": "In the function itself",
    "work": "In the function itself, and not waiting",
    "waiting": "In the function itself, while blocked, preempted or waiting for other threads",
    "inclusive": "In the function and all that it calls",
    "calls": "How often it was called",
}


def function(trace: Trace, index: int) -> dict[str, Any]:
    region = trace.regions[index]
    short, colour = label(region)
    source = f"{region.file}:{region.line}" if region.file and region.line else region.file
    return {
        "region": index,
        "label": short[:LONGEST_NAME],
        "colour": colour,
        "hint": "\n".join(filter(None, (region.name[:LONGEST_NAME], source, region.module))),
        "tag": _THROTTLED if trace.throttled[index] else None,
    }


def nested(row: dict[str, Any]) -> dict[str, Any]:
    """A function's row or box, marked as that of its inner calls where recursion is folded."""
    return row | {"nested": (NESTED.strip(), NESTING)}


def subject(trace: Trace, options: dict[str, Any], ranked: Ints) -> tuple[int | None, dict[str, Any]]:
    """The function that a panel is about: the option `region`, or else the first of `ranked`."""
    choices, region = ranked[:_CHOICES].tolist(), options.get("region")
    if not (isinstance(region, int) and 0 <= region < len(trace.regions)):
        if not choices:
            return None, {"empty": "Nothing was recorded here."}
        region = choices[0]
    return region, {
        "subject": function(trace, region),
        "choices": [
            (each, label(trace.regions[each])[0][:120]) for each in dict.fromkeys([*choices, region])
        ],
    }


def companion(trace: Trace, selection: Selection) -> Selection | None:
    """The same in a metric of the other sort: a sampled one for `time`, or `time` for a sampled one."""
    timed = selection.chosen_metric(trace).name == TIME
    known = (m for m in trace.metrics if not (m.whole_run if trace.has_timeline else m.of_heap))
    others = (m for m in known if (m.name == TIME) != timed and m != async_time())
    return next((replace(selection, metric=m.name) for m in others), None)


def threads_by_name(trace: Trace, by: str) -> dict[str, list[int]]:
    """The threads that a bar stands for, by what it is called."""

    def named() -> dict[str, list[int]]:
        found = defaultdict[str, list[int]](list)
        for index in range(len(trace.threads)):
            found[str(who(trace, index, process=by != "thread"))].append(index)
        return found

    return trace.remembered(f"threads by the name of a {by}", None, named)


def has_stacks(trace: Trace) -> bool:
    return any(metric.has_stacks for metric in trace.metrics)


def require_stacks(trace: Trace, metric: Metric) -> None:
    if not metric.has_stacks:
        raise TimeloomError(
            f"{trace.path.name} has no call stacks for {metric.name}, so its call paths are unknown. "
            "The Profile panel has what is known."
        )


def showing(trace: Trace, selection: Selection, options: dict[str, Any]) -> Selection:
    """Unfolded if the option `region` is a function that folds, as one picked on the timeline may."""
    region = options.get("region")
    if not (isinstance(region, int) and 0 <= region < len(trace.regions)):
        return selection
    folds = any(foldable(trace, Selection(metric.name))[region] for metric in trace.metrics)
    fold_kernel = selection.fold_kernel and region not in kernel_regions(trace)
    return replace(selection, unfold=selection.unfold or folds, fold_kernel=fold_kernel)


@dataclass(frozen=True)
class Scale:
    """What figures are measured against: a selection's metric and its total."""

    metric: Metric
    total: int
    samples: int | None
    whole: bool
    known: frozenset[str]  # The fields that have a figure for some function.
    basis: Basis

    @classmethod
    def of(cls, trace: Trace, selection: Selection, costs: Costs) -> "Scale":
        samples = None if costs.exclusive_samples is None else int(costs.exclusive_samples.sum())
        metric = selection.chosen_metric(trace)
        known = {"exclusive"}
        for field, column in ("inclusive", costs.inclusive), ("calls", costs.calls):
            if column is not None and (metric.has_stacks or (column != NONE).any()):
                known.add(field)
        return cls(
            metric,
            costs.total(metric),
            samples,
            selection.is_whole(trace),
            frozenset(known),
            costs.basis(metric),
        )

    def fields(self, first: str = "exclusive") -> list[str]:
        return [
            each for each in dict.fromkeys([first, "exclusive", "inclusive", "calls"]) if each in self.known
        ]

    def _text(self, value: int) -> str:
        return format_value(self.metric.figure(value), self.metric.unit)

    def heading(self, fields: list[str]) -> dict[str, Any]:
        name = self.metric.name
        hint = f"Total: {self._text(self.total)}"
        return {
            "title": name,
            "basis": self.basis,
            "counts": f"{self.metric.counts.capitalize()}s",
            "hint": hint
            if self.samples is None
            else f"{hint} in {counted(self.samples, self.metric.counts)}",
            "columns": [{"key": f"{name}.{f}", "title": f.capitalize(), "hint": _HINTS[f]} for f in fields],
        }

    def amount(self, value: int, samples: int | None = None, basis: Basis | None = None) -> dict[str, Any]:
        """`basis` is that of this figure, if it may differ from the metric's."""
        share, basis = value / self.total if self.total else 0, basis or self.metric.basis
        hint = f"{share:.1%} of {self.metric.name}, {basis}"
        if samples is not None:
            hint += f", {counted(samples, self.metric.counts)}"
        return {
            "value": value,
            "text": "≈" * (basis != self.metric.basis) + self._text(value),
            "share": share,
            "hint": hint,
        }

    def estimated_calls(self, trace: Trace, by_path: bool) -> Flags:
        """For each region, whether a count of its calls is an estimate."""
        return (trace.paths_estimated & by_path) if self.whole else trace.throttled

    def cell(self, costs: Costs, place: int, field: str, rough: bool = False) -> dict[str, Any] | None:
        """None where the figure is unknown. `rough` is whether the calls are an estimate."""
        column = getattr(costs, field)
        if column is None or (column[place] == NONE and (field == "calls" or not self.metric.has_stacks)):
            return None
        value = int(column[place])
        if field != "calls":
            samples = getattr(costs, f"{field}_samples", None)
            return self.amount(
                value, None if samples is None else int(samples[place]), costs.basis(self.metric, place)
            )
        if rough:
            return {"value": value, "text": f"≈{value:,}", "hint": "Estimated: the function is throttled"}
        return {"value": value, "text": f"{value:,}"}


def largest(costs: Costs, field: str) -> Ints:
    """Places in `costs`, from the largest figure down."""
    columns = [costs.exclusive if c is None else c for c in (costs.inclusive, getattr(costs, field))]
    return np.lexsort([-column for column in columns])
