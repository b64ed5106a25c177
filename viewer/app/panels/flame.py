"""The flame graph: call paths merged over time, each as wide as its inclusive cost."""

from typing import Any

from timeloom.analysis.branches import paths_of
from timeloom.formats.model import NONE
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.viewer.app.panels.boxes import lay_out
from timeloom.viewer.app.panels.figures import Scale, function, require_stacks


def query(trace: Trace, selection: Selection, options: dict[str, Any]) -> dict[str, Any]:
    """Option: `focus`, the regions from a root down to the box that fills the width.

    A box names its parent by its place among the boxes. `left` and `width` are fractions.
    """
    require_stacks(trace, selection.chosen_metric(trace))
    paths = paths_of(trace, selection)
    tree, costs, scale = paths.tree, paths.costs, Scale.of(trace, selection, paths.costs)
    assert costs.inclusive is not None
    boxes: list[dict[str, Any]] = []

    def add(node: int, parent: int, left: float, width: float) -> int:
        place = {
            "parent": parent,
            "depth": tree.depth[node],
            "left": round(left, 6),
            "width": round(width, 6),
        }
        boxes.append(
            {**place, "region": int(tree.region[node]), **(scale.cell(costs, node, "inclusive") or {})}
        )
        return len(boxes) - 1

    focus, box = NONE, NONE
    for region in options.get("focus", []):
        nodes = paths.children(focus)
        nodes = nodes[(tree.region[nodes] == region) & (costs.inclusive[nodes] > 0)]
        if not nodes.size:  # Not in this window, so the nearest caller that is takes its place.
            break
        focus = int(nodes[0])
        box = add(focus, box, 0, 1)
    focused, whole = len(boxes), paths.total if focus == NONE else int(costs.inclusive[focus])

    notes = lay_out(
        paths.children, costs.inclusive, lambda n: trace.regions[tree.region[n]].name, focus, box, whole, add
    )
    return {
        "heading": scale.heading([]),
        "all": scale.amount(paths.total, scale.samples),
        "boxes": boxes,
        "focused": focused,
        "functions": {region: function(trace, region) for region in {box["region"] for box in boxes}},
        "notes": notes,
    }
