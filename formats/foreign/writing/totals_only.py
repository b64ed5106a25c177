"""What the formats that hold totals and no timeline have in common."""

from collections.abc import Iterable

from timeloom.formats.foreign.writing.stacks import series_in
from timeloom.formats.model import MORE_PATHS_INDEX, Metric
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.formats.query.trees import Tree

CAPPED = "The trace has too many call paths to keep apart, so the cost of some is under [more paths]."


def chosen_metrics(trace: Trace, selection: Selection) -> list[Metric]:
    """The one that was asked for, or else all, with the default first."""
    first = selection.chosen_metric(trace)
    known = [metric for metric in trace.metrics if not metric.whole_run or selection.is_whole(trace)]
    return [first, *(metric for metric in known if metric != first and selection.metric is None)]


def is_capped(tree: Tree) -> bool:
    return bool((tree.region == MORE_PATHS_INDEX).any())


def totals_losses(trace: Trace, selection: Selection, metrics: Iterable[Metric], name: str) -> list[str]:
    """`name` is the format's."""
    losses = []
    if trace.has_timeline:
        lost = ["the timeline", *series_in(trace, selection)]
        if selection.metric is None and not selection.is_whole(trace):
            lost += [metric.name for metric in trace.metrics if metric.whole_run]
        losses.append(f"{name} holds totals only. Left out: {', '.join(lost)}.")
    for metric in metrics:
        if metric.form == "maxima":
            losses.append(f"The figures of {metric.name} are maxima, and other tools will add them up.")
    if not trace.complete:
        losses.append(f"The trace is incomplete, and {name} cannot say so to other tools.")
    return losses


def scale_losses(metrics: Iterable[Metric]) -> list[str]:
    return [
        f"The format has no fractions, so {metric.name} is written times {metric.scale:,}."
        for metric in metrics
        if metric.scale != 1
    ]


def stackless_losses(trace: Trace, selection: Selection) -> list[str]:
    """For a format that holds only a timeline."""
    names = [m.name for m in trace.metrics if not m.has_stacks and selection.metric in (None, m.name)]
    return [f"These metrics have no times, so they are left out: {', '.join(names)}."] if names else []
