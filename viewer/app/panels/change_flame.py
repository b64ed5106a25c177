"""The differential flame graph: call paths as wide as their cost on one side, and graded by their change."""

from typing import Any

from timeloom.analysis.diff.paired_paths import BASE, NEW
from timeloom.formats.base.names import short_name
from timeloom.formats.base.units import format_value
from timeloom.formats.model import NONE, Metric
from timeloom.viewer.app.comparison import Comparison
from timeloom.viewer.app.panels.boxes import lay_out
from timeloom.viewer.app.panels.figures import LONGEST_NAME
from timeloom.viewer.reports.diff import signed

# The relative changes at which each step of colour begins. A rise and the fall that undoes it look alike.
_RISES = 0.05, 0.25, 1.0
_FALLS = 0.05, 0.2, 0.5
_ONE_SIDED = 4
_LEGEND = [
    (-_ONE_SIDED, "vanished"),
    *reversed([(-step, f"{fall:.0%}") for step, fall in enumerate(_FALLS, 1)]),
    (0, "same"),
    *((step, f"{rise:.0%}") for step, rise in enumerate(_RISES, 1)),
    (_ONE_SIDED, "new"),
]


def relative(change: float, base: float) -> str | None:
    """None where there was nothing to grow from."""
    return None if not base else f"{change / abs(base):+,.1%}" if change else "0%"


def _step(base: float, new: float) -> int:
    if new > base:
        return sum(new - base >= rise * base for rise in _RISES)
    return -sum(base - new >= fall * base > 0 for fall in _FALLS)


def _line(title: str, base: float, new: float, unit: str) -> str:
    change = ", ".join(filter(None, [signed(new - base, unit), relative(new - base, base)]))
    return f"{title}: base {format_value(base, unit)} → new {format_value(new, unit)} ({change})"


def flame(comparison: Comparison, metric: Metric, options: dict[str, Any]) -> dict[str, Any]:
    """Options: `widths`, "new" or "base"; and `focus`, the keys from a root down to the widest box.

    The first box is the total. A box names its parent by its place among the boxes.
    """
    if flat := comparison.without_stacks(metric.name):
        return {
            "empty": f"{flat.path.name} has no call stacks for {metric.name}, so there is no flame graph."
        }
    paths = comparison.paths(metric.name, options["unfold"])
    side = BASE if options.get("widths") == "base" else NEW
    sizes, totals = paths.inclusive[side], paths.exclusive.sum(axis=1).tolist()
    boxes: list[dict[str, Any]] = []

    def add(node: int, parent: int, left: float, width: float) -> int:
        base, new = totals if node == NONE else paths.inclusive[:, node].tolist()
        lines, step = [_line("Inclusive", base, new, metric.unit)], _step(base, new)
        key, name = None, "all"
        if node != NONE:
            name = paths.names[key := int(paths.name[node])]
            own_base, own_new = paths.exclusive[:, node].tolist()
            lines.append(_line("Exclusive", own_base, own_new, metric.unit))
            if not paths.seen[:, node].all():
                step = _ONE_SIDED if paths.seen[NEW, node] else -_ONE_SIDED
        box = {"parent": parent, "depth": 0 if node == NONE else boxes[parent]["depth"] + 1, "key": key}
        box |= {"left": round(left, 6), "width": round(width, 6), "step": step, "base": base, "new": new}
        names = {"name": name[:LONGEST_NAME], "label": short_name(name)[:LONGEST_NAME], "lines": lines}
        boxes.append({**box, **names, "region": None if node == NONE else comparison.regions.get(name)})
        return len(boxes) - 1

    focus, box = NONE, add(NONE, NONE, 0, 1)
    for key in options.get("focus", []):
        nodes = paths.children(focus)
        nodes = nodes[(paths.name[nodes] == key) & (sizes[nodes] > 0)]
        if not nodes.size:  # Not on this side, so the nearest caller that is takes its place.
            break
        focus = int(nodes[0])
        box = add(focus, box, 0, 1)
    focused, whole = box, totals[side] if focus == NONE else float(sizes[focus])

    notes = lay_out(paths.children, sizes, lambda node: paths.names[paths.name[node]], focus, box, whole, add)
    lost = float(paths.exclusive[BASE, ~paths.seen[NEW]].sum())
    return {
        "boxes": boxes,
        "focused": focused,
        "widths": "base" if side == BASE else "new",
        "legend": _LEGEND,
        "vanished": format_value(lost, metric.unit) if lost else None,
        "notes": notes,
    }
