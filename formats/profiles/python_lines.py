"""By line, what libraries and the kernel do for a Python function counts to its line that called them."""

from dataclasses import replace

import numpy as np

from timeloom.formats.base.arrays import Flags
from timeloom.formats.model import NONE, Location, RegionKind
from timeloom.formats.profiles.costs import Costs, function_costs, path_costs
from timeloom.formats.profiles.folding import folded_nodes, folded_places, has_own_lines
from timeloom.formats.profiles.kernel import folded_kernel
from timeloom.formats.profiles.sampled_time import innermost
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import PlaceSums


def _own_lines(trace: Trace) -> Flags:
    return trace.remembered("own lines", None, lambda: np.array(list(map(has_own_lines, trace.regions))))


def _costs_before_moving(trace: Trace, selection: Selection) -> Costs:
    """Each function's, where code that goes to a Python line is not first folded into its native caller."""
    tree, costs = path_costs(trace, replace(selection, unfold=True, fold_kernel=False))
    owners = innermost(tree, _own_lines(trace)[tree.region])
    for_python = (owners != NONE) & (trace.kinds[tree.region[owners]] == RegionKind.PYTHON)
    folded = folded_nodes(trace, selection, tree) | folded_kernel(trace, selection, tree)
    return costs.grouped(tree.region[innermost(tree, for_python | ~folded)])


def placed_costs(
    trace: Trace, selection: Selection, python_lines: bool
) -> tuple[Costs, PlaceSums, list[Location]]:
    """The exclusive costs of the regions, the parts of those that have a place, and the places."""
    wanted = python_lines and not selection.unfold and selection.chosen_metric(trace).form == "samples"
    if not (wanted and trace.run.python_stacks):
        whole = function_costs(trace, selection)
        return whole, *folded_places(trace, selection, whole.keys, whole.exclusive)
    whole = _costs_before_moving(trace, selection)
    rows, places = folded_places(trace, selection, whole.keys, whole.exclusive, keep_python=True)
    indices = {region: index for index, region in enumerate(trace.regions)}
    sites = [
        place.user if place.user and place.user.region.kind == RegionKind.PYTHON else None for place in places
    ]
    targets = np.array([*(indices[site.region] if site else NONE for site in sites), NONE])[rows.location]
    moving = (targets != NONE) & (~_own_lines(trace) | (trace.kinds == RegionKind.PYTHON))[rows.region]
    if selection.dropped is not None:
        moving &= ~selection.dropped[targets] & ~selection.dropped[rows.region]

    keys, moved = selection.row_keys(trace), rows.where(moving)
    regions = np.concatenate([whole.keys, keys[moved.region], keys[targets[moving]]])
    assert whole.exclusive_samples is not None
    whole = Costs(
        regions,
        np.concatenate([whole.exclusive, -moved.value, moved.value]),
        exclusive_samples=np.concatenate([whole.exclusive_samples, -moved.samples, moved.samples]),
    )
    rows = rows.changed(
        region=np.where(moving, targets, rows.region), location=rows.location + moving * len(places)
    )
    lines = [Location(0, site.file, site.line) if site else Location(0) for site in sites]
    return whole.grouped(regions), rows, [*places, *lines]
