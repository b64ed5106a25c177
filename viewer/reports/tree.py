"""A profile as an indented call tree."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from timeloom.analysis.branches import Paths, heaviest
from timeloom.formats.base.names import printable
from timeloom.formats.model import PROBE, PROBE_INDEX, UNLOGGED
from timeloom.formats.profiles.costs import path_costs
from timeloom.formats.profiles.profile import ESTIMATED_PATHS
from timeloom.formats.query.selection import regions_in_module
from timeloom.viewer.reports.columns import Column, aligned, figures, indented, shares
from timeloom.viewer.reports.request import (
    FOLDED_RECURSION,
    NESTED,
    THROTTLED,
    Request,
    left_out,
    nesting_note,
    throttling_note,
)
from timeloom.viewer.reports.table import told_apart

_DEFAULT_ROWS = 100


def tree(request: Request) -> Iterator[str]:
    """With a module, the tree leads to that module's functions, and holds only their cost."""
    trace, selection = request.trace, request.parted_selection().for_tree()
    whole = Paths(*path_costs(trace, selection))
    paths, costs = whole.shown(selection).tree, whole.shown(selection).costs
    folded = bool(selection.fold_recursion and whole.tree.recursive.any())
    wanted = regions_in_module(trace, request.module)[paths.region] if request.module else True
    exclusive = costs.exclusive * wanted
    inclusive, leads = paths.subtree_sums(np.array([exclusive, np.ones_like(exclusive) * wanted]))
    order = heaviest(paths, inclusive, leads > 0)
    shown = order[: request.most_rows(_DEFAULT_ROWS)]
    shown = shown[np.argsort(paths.region[shown] == PROBE_INDEX, kind="stable")]

    summary = replace(request, by="function").profile(top=1)
    yield printable(request.heading(summary))
    if not shown.size:
        return
    yield ""
    lines = indented({node: int(paths.parent[node]) for node in shown.tolist()})
    nodes = list(lines)
    columns = [
        Column("inclusive", figures(inclusive[nodes].tolist(), summary.unit)),
        Column("share", shares(inclusive[nodes].tolist(), summary.total)),
        Column("exclusive", figures(exclusive[nodes].tolist(), summary.unit)),
    ]
    regions = paths.region[nodes].tolist()
    estimated = trace.paths_estimated[regions] & (costs.calls is not None)
    if costs.calls is not None:
        counts = zip(estimated.tolist(), figures(costs.calls[nodes].tolist()), strict=True)
        cells = zip(regions, ("≈" * rough + text for rough, text in counts), strict=True)
        columns.append(
            Column("calls", [text * (trace.regions[r] not in (PROBE, UNLOGGED)) for r, text in cells])
        )
    known, throttled = selection.regions(trace), selection.throttled(trace)
    names = told_apart([known[r] for r in regions], regions)
    nested = (paths.recursive[nodes] != 0) & folded
    marks = zip(names, throttled[regions].tolist(), nested.tolist(), strict=True)
    names = [name + THROTTLED * rough + NESTED * inner for name, rough, inner in marks]
    yield from aligned(
        [*columns, Column("function", list(map(str.__add__, lines.values(), names)), left=True)]
    )
    yield from left_out(shown.size, order.size)
    yield from throttling_note(bool(throttled[regions].any()))
    yield from [f"≈ {ESTIMATED_PATHS}"] * bool(estimated.any())
    yield from nesting_note(bool(nested.any()))
    yield from [f"{FOLDED_RECURSION} --no-fold-recursion shows them."] * folded
