"""Inlined functions and those of system headers, whose samples count to the user's function above them.

Which of several such functions a sample lands in depends on the CPU, and none is the user's to mend.
"""

import numpy as np

from timeloom.formats.base.arrays import Flags, Ints
from timeloom.formats.model import NONE, Location, RegionKind
from timeloom.formats.profiles.sampled_time import innermost
from timeloom.formats.profiles.totals import totals
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.formats.query.trees import Tree
from timeloom.formats.store.schema import PlaceSums


def _in_headers(trace: Trace) -> Flags:
    return trace.remembered("headers", None, lambda: np.array([r.in_system_header for r in trace.regions]))


def foldable(trace: Trace, selection: Selection) -> Flags:
    """For each region. One that is logged, or that a rule renames, is wanted as a row."""
    found: Flags = (_in_headers(trace) | (trace.kinds == RegionKind.INLINED)) & ~trace.logged
    if selection.renaming is not None:
        found &= np.array(
            [own == shown for own, shown in zip(trace.regions, selection.renaming.regions, strict=True)]
        )
    return found & (not selection.unfold and selection.chosen_metric(trace).form == "samples")


def folded_nodes(trace: Trace, selection: Selection, tree: Tree) -> Flags:
    """As `Region.folds_into` says, unless the stack is cut off before the user's function."""
    headers = _in_headers(trace)
    callers = np.append(tree.region, NONE)[tree.parent]
    folded: Flags = foldable(trace, selection)[tree.region] & (headers[tree.region] | ~headers[callers])
    if not folded.any():
        return folded
    users = innermost(tree, ~folded)
    folded &= (users != NONE) & (trace.kinds[tree.region[users]] != RegionKind.ARTIFICIAL)
    return folded


def folded_places(
    trace: Trace, selection: Selection, regions: Ints, costs: Ints
) -> tuple[PlaceSums, list[Location]]:
    """The sums with folded code at the user's lines; and the locations.

    `costs` are those of `regions` once folded. A function's lines never get more: a manual region
    may lie between it and the folded function, a trace of format 1 does not know the user's line, and a
    Python function hands samples to its throttled callees.
    """
    rows = totals(trace, PlaceSums, selection.tracks(trace), *selection.window)
    python = trace.kinds[rows.region] == RegionKind.PYTHON
    folded = foldable(trace, selection)[rows.region]
    if not (folded | python).any():
        return rows, trace.locations
    locations, indices = list(trace.locations), {region: index for index, region in enumerate(trace.regions)}
    for row in np.flatnonzero(folded & (rows.location != NONE)).tolist():
        if user := (place := locations[rows.location[row]]).user:
            rows.region[row], rows.location[row] = indices[user.region], len(locations)
            locations.append(Location(place.address, user.file, user.line))
    keys, size = selection.row_keys(trace)[rows.region], len(trace.regions)
    fits = np.bincount(keys, rows.value, size) <= np.bincount(regions, costs, size)
    return rows.where(~(folded | python) | fits[keys]), locations
