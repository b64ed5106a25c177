"""The flame graph: call paths merged over time, each as wide as its inclusive cost."""

from typing import Any

from timeloom.analysis.branches import paths_of
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.viewer.app.panels.figures import Scale, function, require_stacks
from timeloom.viewer.flame_layout import CUT_NOTE, flame_layout


def query(trace: Trace, selection: Selection, options: dict[str, Any]) -> dict[str, Any]:
    """Option: `focus`, the regions from a root down to the box that fills the width."""
    require_stacks(trace, selection.chosen_metric(trace))
    paths = paths_of(trace, selection)
    tree, costs, scale = paths.tree, paths.costs, Scale.of(trace, selection, paths.costs)
    assert costs.inclusive is not None
    focus = options.get("focus", [])
    layout = flame_layout(
        paths.children, costs.inclusive, paths.total, tree.region, lambda key: trace.regions[key].name, focus
    )
    boxes: list[dict[str, Any]] = [box._asdict() | {"region": None} for box in layout.boxes]
    boxes[0] |= scale.amount(paths.total, scale.samples)
    for box in boxes[1:]:
        box["key"] = box["region"] = int(tree.region[box["node"]])
        box |= scale.cell(costs, box["node"], "inclusive") or {}
    return {
        "heading": scale.heading([]),
        "boxes": boxes,
        "focused": layout.focused,
        "functions": {region: function(trace, region) for region in {box["region"] for box in boxes[1:]}},
        "notes": [CUT_NOTE] * layout.cut,
    }
