"""A selection as weighted stacks of one metric, for the formats that hold nothing else."""

from collections.abc import Iterator

import numpy as np

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.model import Metric, TrackKind
from timeloom.formats.profiles.costs import function_costs, path_costs
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace

_SERIES = {TrackKind.STATES: "thread states", TrackKind.MARKS: "marks", TrackKind.COUNTER: "counters"}


def weighted_stacks(trace: Trace, selection: Selection) -> Iterator[tuple[list[int], int]]:
    """Regions, root first, and the stored exclusive figure of each path that has one."""
    if not selection.chosen_metric(trace).has_stacks:
        costs = function_costs(trace, selection)
        for row in np.flatnonzero(costs.exclusive):
            yield [int(costs.keys[row])], int(costs.exclusive[row])
        return
    tree, costs = path_costs(trace, selection)
    for node in np.flatnonzero(costs.exclusive).tolist():
        yield tree.regions_of(node), int(costs.exclusive[node])


def figure_text(metric: Metric, stored: int) -> str:
    """With no exponent, which flame graph tools do not read."""
    return str(stored) if metric.scale == 1 else np.format_float_positional(stored / metric.scale, trim="-")


def nothing_to_write(trace: Trace, metric: Metric) -> TimeloomError:
    return TimeloomError(
        f"the chosen part of {trace.path} has no {metric.name}. Choose another metric, window or thread."
    )


def series_in(trace: Trace, selection: Selection) -> list[str]:
    return [name for kind, name in _SERIES.items() if selection.tracks(trace, kind).size]


def no_place_for(
    trace: Trace, selection: Selection, metrics: list[Metric], negative: int, lacking: dict[str, bool]
) -> list[str]:
    """`negative` figures were left out, and `lacking` says what else the format has no place for."""
    maxima = (metric.name for metric in metrics if metric.form == "maxima")
    sentences = [f"The figures of {name} are maxima, so sums of them mean nothing." for name in maxima]
    if negative:
        sentences.append(f"Negative figures were left out: {negative:,}.")
    lost = [name for name, lacks in lacking.items() if lacks] + series_in(trace, selection)
    lost += ["links between threads"] * bool(trace.links)
    return sentences + [f"The format has no place for: {', '.join(lost)}."] * bool(lost)


def losses(trace: Trace, selection: Selection, negative: int, lacking: dict[str, bool]) -> list[str]:
    """As `no_place_for`, of a format that holds the stacks of one metric."""
    metric, sentences = selection.chosen_metric(trace), []
    if others := [other.name for other in trace.metrics if other.name != metric.name]:
        sentences.append(f"The file holds {metric.name} alone. Pass --metric for: {', '.join(others)}.")
    if not metric.has_stacks:
        sentences.append(f"{metric.name} has no stacks, so each function is a stack of one frame.")
    return sentences + no_place_for(trace, selection, [metric], negative, lacking)
