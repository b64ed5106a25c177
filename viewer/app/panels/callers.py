"""Who calls one function, and what it calls."""

from dataclasses import replace
from typing import Any

import numpy as np

from timeloom.analysis.branches import paths_of
from timeloom.formats.base.arrays import Flags, Ints
from timeloom.formats.model import FIXED_REGIONS, NONE
from timeloom.formats.profiles.arcs import arcs
from timeloom.formats.profiles.costs import Costs, function_costs
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.viewer.app.panels.figures import (
    Scale,
    companion,
    function,
    has_stacks,
    largest,
    showing,
    subject,
)
from timeloom.viewer.timeline.labels import COLOURS

PAGE = 50
_ROOT = {"region": None, "label": "[no caller]", "colour": COLOURS, "hint": "[no caller]", "tag": None}
_RECURSION = "Under recursion, time counts once, for the outermost call. Inner calls show 0."


def suits(trace: Trace) -> bool:
    return has_stacks(trace) or any(arcs(trace, Selection(metric.name)) for metric in trace.metrics)


def query(trace: Trace, selection: Selection, options: dict[str, Any]) -> dict[str, Any]:
    """Options: `region` and `limit`."""
    selection = showing(trace, selection, options)
    costs, notes = function_costs(trace, selection), []
    ranked = costs.keys[largest(costs, "work")]
    region, answer = subject(trace, options, ranked[np.argsort(ranked < len(FIXED_REGIONS), kind="stable")])
    if region is None:
        return answer
    if region not in costs.keys:
        other = companion(trace, selection)
        if other is None or region not in (costs := function_costs(trace, other)).keys:
            return {**answer, "empty": "This function does not occur in this range and these threads."}
        notes.append(f"{selection.chosen_metric(trace).name} did not see it here, so this is {other.metric}.")
        selection = other
    scale = Scale.of(trace, selection, costs)
    paths = paths_of(trace, selection) if scale.metric.has_stacks else None
    graph = paths.arcs if paths else arcs(trace, selection)
    if graph is None:
        return {**answer, "empty": "This profile does not say who called whom."}
    if graph.inclusive is not None:  # A file may give it for arcs, and not for functions.
        scale = replace(scale, known=scale.known | {"inclusive"})
    fields, limit = scale.fields("inclusive"), int(options.get("limit", PAGE))

    def section(title: str, named: Ints, called: Ints, figures: Costs) -> dict[str, Any]:
        rough = scale.estimated_calls(trace, by_path=figures is not own)
        rows = [
            {
                **(_ROOT if named[at] == NONE else function(trace, int(named[at]))),
                "cells": [scale.cell(figures, at, field, rough[called[at]]) for field in fields],
            }
            for at in largest(figures, "inclusive")[:limit].tolist()
        ]
        return {"title": title, "rows": rows, "count": named.size}

    def of_arcs(title: str, chosen: Flags, named: Ints) -> dict[str, Any]:
        exclusive = np.full(named.size, NONE) if graph.exclusive is None else graph.exclusive
        estimated = (
            None if costs.estimated is None else np.isin(graph.callee, costs.keys[costs.estimated > 0]) * 1
        )
        figures = Costs(named, exclusive, graph.inclusive, graph.calls, estimated=estimated).where(chosen)
        return section(title, figures.keys, graph.callee[chosen], figures)

    own = costs.where(costs.keys == region)
    if paths:
        tree, nodes = paths.tree, np.flatnonzero(paths.tree.recursive)
        if (tree.region[nodes] == region).any() or (tree.region[tree.parent[nodes]] == region).any():
            notes.append(_RECURSION)
    sections = [
        of_arcs("Called by", graph.callee == region, graph.caller),
        section("This function", own.keys, own.keys, own),
        of_arcs("Calls", graph.caller == region, graph.callee),
    ]
    return {**answer, "groups": [scale.heading(fields)], "sections": sections, "notes": notes}
