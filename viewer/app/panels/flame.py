"""The flame graph: call paths merged over time, each as wide as its inclusive cost."""

from dataclasses import replace
from typing import Any

from timeloom.analysis.branches import paths_of
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.viewer.app.panels.figures import Scale, function, nested, require_stacks
from timeloom.viewer.flame_layout import CUT_NOTE, flame_layout


def query(trace: Trace, selection: Selection, options: dict[str, Any]) -> dict[str, Any]:
    """Options: `fold_recursion`; and `focus`, the regions from a root down to the widest box."""
    require_stacks(trace, selection.chosen_metric(trace))
    selection = replace(selection, fold_recursion=bool(options.get("fold_recursion")))
    paths = paths_of(trace, selection).shown(selection)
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
        if selection.fold_recursion and tree.recursive[box["node"]]:
            box |= nested(box)
    return {
        "heading": scale.heading([]),
        "boxes": boxes,
        "focused": layout.focused,
        "functions": {region: function(trace, region) for region in {box["region"] for box in boxes[1:]}},
        "notes": [CUT_NOTE] * layout.cut,
    }
