"""The call tree and the flame graph: the heaviest call paths, as a table and as a picture."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from timeloom.analysis.branches import Paths, heaviest, paths_of
from timeloom.analysis.findings import clipped
from timeloom.formats.base.arrays import Flags
from timeloom.formats.base.units import format_value
from timeloom.formats.model import NONE, Metric, Region
from timeloom.formats.profiles.profile import ESTIMATED_PATHS
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.viewer.flame_layout import NARROWEST, flame_layout
from timeloom.viewer.reports.columns import indented
from timeloom.viewer.reports.html import blocks
from timeloom.viewer.reports.html.blocks import Box, Chart, Heading, Note, Section, Table, figure, share
from timeloom.viewer.reports.html.profiles import NO_COST, THROTTLING
from timeloom.viewer.reports.request import FOLDED_RECURSION, NESTED, THROTTLED, nesting_note
from timeloom.viewer.timeline.labels import label

_MOST_ROWS = 40
_MOST_BOXES = 600
_DEEPEST = 72
_DEEPEST_INDENT = 30
_PASSED_ON = 0.995  # A function that hands this share to one callee adds nothing to the tree.


def _tree_rows(paths: Paths) -> Iterator[tuple[int, int, int]]:
    """Node, indent and the number of levels skipped above it, depth first.

    Chains that only pass the cost on are cut to their ends, or one deep stack would use up the table.
    """
    tree, inclusive = paths.tree, paths.costs.inclusive
    assert inclusive is not None
    largest = np.zeros(len(tree) + 1, np.int64)
    np.maximum.at(largest, tree.parent, inclusive)
    passing = np.append(largest[:-1] >= _PASSED_ON * inclusive, False)
    inner = passing[:-1] & passing[tree.parent] & (inclusive == largest[tree.parent])
    hidden = inner & np.append(inner, False)[tree.parent]
    wide, parents, skipped = inclusive >= max(1, paths.total * NARROWEST), {}, Counter[int]()
    for node in heaviest(tree, inclusive, wide & ~hidden)[:_MOST_ROWS].tolist():
        parents[node] = int(tree.parent[node])
        while parents[node] != NONE and hidden[parents[node]]:
            parents[node], skipped[node] = int(tree.parent[parents[node]]), skipped[node] + 1
    return ((node, len(lines) // 2, skipped[node]) for node, lines in indented(parents).items())


def _tree(
    regions: Sequence[Region], marked: Flags, metric: Metric, paths: Paths, folded: bool
) -> list[blocks.Block]:
    costs, total, unit, rows, throttled = paths.costs, metric.figure(paths.total), metric.unit, [], False
    assert costs.inclusive is not None
    shown, nested = list(_tree_rows(paths)), (paths.tree.recursive != 0) & folded
    for node, indent, skipped in shown:
        region = int(paths.tree.region[node])
        inclusive, exclusive = (metric.figure(int(each[node])) for each in (costs.inclusive, costs.exclusive))
        mark = THROTTLED * bool(marked[region]) + NESTED * bool(nested[node])
        mark += f" (through {skipped:,} more)" * bool(skipped)
        throttled |= bool(marked[region])
        row = [blocks.function(regions[region], mark, min(indent, _DEEPEST_INDENT))]
        row += [figure(inclusive, unit, total), share(inclusive, total), figure(exclusive, unit)]
        rows.append(row if costs.calls is None else [*row, figure(int(costs.calls[node]))])
    titles = ["Path", "Inclusive", "Share", "Exclusive", *["Calls"] * (costs.calls is not None)]
    rest = blocks.left_out(len(rows), len(paths.tree), "other path", "profile --format tree")
    nesting = map(Note, nesting_note(any(nested[node] for node, _, _ in shown)))
    return [Table(titles, rows), *[THROTTLING] * throttled, *nesting, *rest]


def _flame(regions: Sequence[Region], metric: Metric, paths: Paths, folded: bool) -> list[blocks.Block]:
    tree, inclusive, boxes = paths.tree, paths.costs.inclusive, []
    assert inclusive is not None
    layout = flame_layout(
        paths.children,
        inclusive,
        paths.total,
        tree.region,
        lambda key: regions[key].name,
        (),
        _MOST_BOXES,
        _DEEPEST,
    )
    for node, _, depth, left, width in layout.boxes[1:]:
        name, colour = label(regions[int(tree.region[node])])
        detail = f"{format_value(metric.figure(int(inclusive[node])), metric.unit)}, {width:.1%}"
        mark = NESTED * bool(folded and tree.recursive[node])
        boxes.append(Box(left, width, depth - 1, colour, clipped(name) + mark, detail))
    found: list[blocks.Block] = [Chart(f"Flame graph of {clipped(metric.name)}", boxes)]
    found += map(Note, nesting_note(folded and any(tree.recursive[box.node] for box in layout.boxes[1:])))
    if layout.cut:
        found.append(Note(f"Cut to the widest {_MOST_BOXES} boxes and {_DEEPEST} levels. See timeloom view."))
    return found


def call_paths(trace: Trace, selections: Sequence[Selection]) -> tuple[Section, Section]:
    tree, flame = Section("paths", "Call paths"), Section("flame", "Flame graph")
    for selection in selections:
        metric = selection.chosen_metric(trace)
        if metric.has_stacks and (paths := paths_of(trace, selection)).total > 0:
            heading = Heading(clipped(metric.name), paths.costs.basis(metric))
            regions, throttled = selection.regions(trace), selection.throttled(trace)
            of_tree, recurs = selection.for_tree(), bool(paths.tree.recursive.any())
            folded = recurs and bool(of_tree.fold_recursion)
            tree.blocks += [heading, *_tree(regions, throttled, metric, paths.shown(of_tree), folded)]
            tree.blocks += [Note(FOLDED_RECURSION)] * folded
            if paths.costs.calls is not None and trace.paths_estimated.any():
                tree.blocks.append(Note(ESTIMATED_PATHS))
            folded = recurs and bool(selection.fold_recursion)
            flame.blocks += [heading, *_flame(regions, metric, paths.shown(selection), folded)]
            flame.blocks += [Note(FOLDED_RECURSION)] * folded
    if flame.blocks:
        flame.blocks.append(
            Note(
                "Callers are above callees, and a box is as wide as its inclusive cost. The order is by "
                f"name, not by time. Paths under {NARROWEST:.1%} of the total are left out."
            )
        )
    elif any(not selection.chosen_metric(trace).has_stacks for selection in selections):
        tree.absent = "This input has each function's totals and no stacks, so its call paths are unknown."
        flame.absent = "A flame graph needs stacks, and this input has none."
    else:
        tree.absent = flame.absent = NO_COST
    return tree, flame
