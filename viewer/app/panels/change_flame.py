"""The differential flame graph: call paths as wide as their cost on one side, and graded by their change."""

from typing import Any

from timeloom.analysis.diff.paired_paths import BASE, NEW
from timeloom.formats.base.names import short_name
from timeloom.formats.base.units import format_value
from timeloom.formats.model import NONE
from timeloom.formats.query.selection import Selection
from timeloom.viewer.app.comparison import Comparison
from timeloom.viewer.app.panels.figures import LONGEST_NAME
from timeloom.viewer.flame_layout import CUT_NOTE, FlameBox, flame_layout
from timeloom.viewer.reports.diff import percent, signed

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


def _step(base: float, new: float) -> int:
    if new > base:
        return sum(new - base >= rise * base for rise in _RISES)
    return -sum(base - new >= fall * base > 0 for fall in _FALLS)


def _line(title: str, base: float, new: float, unit: str) -> str:
    change = signed(new - base, unit) + (f", {percent((new - base) / abs(base))}" if base else "")
    return f"{title}: base {format_value(base, unit)} → new {format_value(new, unit)} ({change})"


def flame(comparison: Comparison, selection: Selection, options: dict[str, Any]) -> dict[str, Any]:
    """Options: `widths`, "new" or "base"; and `focus`, the keys from a root down to the widest box."""
    metric = selection.chosen_metric(comparison.trace)
    if flat := comparison.without_stacks(selection):
        return {
            "empty": f"{flat.path.name} has no call stacks for {metric.name}, so there is no flame graph."
        }
    paths = comparison.paths(selection)
    side, totals = BASE if options.get("widths") == "base" else NEW, paths.exclusive.sum(axis=1).tolist()

    def described(box: FlameBox) -> dict[str, Any]:
        base, new = totals if (node := box.node) == NONE else paths.inclusive[:, node].tolist()
        lines, step = [_line("Inclusive", base, new, metric.unit)], _step(base, new)
        key, name = None, "all"
        if node != NONE:
            name = paths.names[key := int(paths.name[node])]
            own_base, own_new = paths.exclusive[:, node].tolist()
            lines.append(_line("Exclusive", own_base, own_new, metric.unit))
            if not paths.seen[:, node].all():
                step = _ONE_SIDED if paths.seen[NEW, node] else -_ONE_SIDED
        names = {"name": name[:LONGEST_NAME], "label": short_name(name)[:LONGEST_NAME], "lines": lines}
        region = None if node == NONE else comparison.regions.get(name)
        return box._asdict() | names | {"key": key, "step": step, "base": base, "new": new, "region": region}

    sizes, focus = paths.inclusive[side], options.get("focus", [])
    layout = flame_layout(paths.children, sizes, totals[side], paths.name, paths.names.__getitem__, focus)
    lost = float(paths.exclusive[BASE, ~paths.seen[NEW]].sum())
    return {
        "boxes": list(map(described, layout.boxes)),
        "focused": layout.focused,
        "widths": "base" if side == BASE else "new",
        "legend": _LEGEND,
        "vanished": format_value(lost, metric.unit) if lost else None,
        "notes": [CUT_NOTE] * layout.cut,
    }
