"""Inlined functions and those of system headers, whose samples count to the user's function above them.

Which of several such functions a sample lands in depends on the CPU, and none is the user's to mend.
"""

import re
from dataclasses import replace

import numpy as np

from timeloom.formats.base.arrays import Flags, Ints
from timeloom.formats.model import NONE, PROBE, Location, Region, RegionKind
from timeloom.formats.profiles.sampled_time import innermost
from timeloom.formats.profiles.totals import totals
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.formats.query.trees import Tree
from timeloom.formats.store.schema import PlaceSums

_INSTALLED = re.compile(r"^/(usr/(local/)?)?lib(64)?/|^/nix/store/|/((site|dist)-packages|lib-dynload)/")
_CONDA_SOURCE = re.compile(r"/src/conda/|/conda-bld/|/feedstock_root/")


def has_own_lines(region: Region) -> bool:
    """Whether, below Python, it keeps its cost: as Python does, and native code that the user has built."""
    if region.kind == RegionKind.PYTHON:
        return bool(region.file)
    if region.kind not in (RegionKind.NATIVE, RegionKind.INLINED) or not region.line:
        return region == PROBE
    return not (_INSTALLED.search(region.module) or _CONDA_SOURCE.search(region.file))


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


def _is_python_line(place: Location, region: Region) -> bool:
    """A sample whose Python frames are not known has the place of the interpreter's instruction."""
    return place.file == region.file or place.file.endswith(".py")


def _without_python(rows: PlaceSums, locations: list[Location]) -> tuple[PlaceSums, list[Location]]:
    """An instruction is one place, whichever Python line led to it."""
    plain: dict[Location, int] = {}
    moved = []
    for place in locations:
        if place.user and place.user.region.kind == RegionKind.PYTHON:
            place = replace(place, user=None)
        moved.append(NONE if place == Location(0) else plain.setdefault(place, len(plain)))
    return rows.changed(location=np.array([*moved, NONE])[rows.location]), list(plain)


def folded_places(
    trace: Trace, selection: Selection, regions: Ints, costs: Ints, keep_python: bool = False
) -> tuple[PlaceSums, list[Location]]:
    """The sums with folded code at the user's lines; and the locations.

    `costs` are those of `regions` once folded. A function's lines never get more: a manual region
    may lie between it and the folded function, a trace of format 1 does not know the user's line, and a
    Python function hands samples to its throttled callees. With `keep_python`, a location still says which
    Python line led to it.
    """
    rows, locations = totals(trace, PlaceSums, selection.tracks(trace), *selection.window), trace.locations
    if trace.run.python_stacks and not keep_python:
        rows, locations = _without_python(rows, locations)
    python = trace.kinds[rows.region] == RegionKind.PYTHON
    folded = foldable(trace, selection)[rows.region]
    if not (folded | python).any():
        return rows, locations
    locations, indices = list(locations), {region: index for index, region in enumerate(trace.regions)}
    for row in np.flatnonzero((folded | python) & (rows.location != NONE)).tolist():
        user = (place := locations[rows.location[row]]).user
        if user and user.region.kind == RegionKind.PYTHON:
            continue
        if python[row]:
            if not _is_python_line(place, trace.regions[rows.region[row]]):
                rows.location[row] = NONE
        elif user:
            rows.region[row], rows.location[row] = indices[user.region], len(locations)
            locations.append(Location(place.address, user.file, user.line))
    keys, size = selection.row_keys(trace)[rows.region], len(trace.regions)
    fits = np.bincount(keys, rows.value, size) <= np.bincount(regions, costs, size)
    return rows.where(~(folded | python) | fits[keys]), locations
