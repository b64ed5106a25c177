"""The call tree, top-down or bottom-up. Only the rows that are open are sent."""

from dataclasses import replace
from hashlib import blake2b
from typing import Any

from timeloom.analysis.branches import Callees, Callers, paths_of
from timeloom.formats.model import Region
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.viewer.app.panels.figures import Scale, function, largest, nested, require_stacks

PAGE = 25  # Children shown at first.
MOST_ROWS = 3000
_HOT = 0.4  # A child with this share of its parent continues the hot path.
_HOT_LEVELS = 24

Branch = Callees | Callers


def _key(parent: str, region: Region) -> str:
    """A row's name. It follows from the path alone, so it is the same in every window and snapshot."""
    return blake2b(f"{parent}/{region!r}".encode(), digest_size=8).hexdigest()


def query(trace: Trace, selection: Selection, options: dict[str, Any]) -> dict[str, Any]:
    """Options: `inverted`; `fold_recursion`; `open`, the number of children to show by row's key, with ""
    above the roots; and `unfold`, the key of a row to open along with the hot path below it."""
    require_stacks(trace, selection.chosen_metric(trace))
    selection = replace(selection, fold_recursion=options.get("fold_recursion")).for_tree()
    paths, folded = paths_of(trace, selection), bool(selection.fold_recursion)
    scale, inverted = Scale.of(trace, selection, paths.costs), bool(options.get("inverted"))
    fields = scale.fields("exclusive" if inverted else "inclusive")
    opened, unfold = dict(options.get("open", {})), options.get("unfold", "")
    pending: list[tuple[dict[str, Any], Branch | None, int]] = []

    def expand(branch: Branch, above: dict[str, Any], heat: int) -> None:
        """`heat` is how many more levels of the hot path to open."""
        costs, key, depth = branch.below(), above["key"], above["depth"] + 1
        limit = min(int(opened.get(key) or PAGE), MOST_ROWS)
        order, rough = largest(costs, fields[0]), scale.estimated_calls(trace, bool(key) or not inverted)
        if order.size > limit:
            pending.append(
                ({"more": order.size - limit, "key": key, "depth": depth, "limit": limit}, None, 0)
            )
        for rank, place in reversed(list(enumerate(order[:limit].tolist()))):
            region = int(costs.keys[place])
            called = above["called"] if inverted and key else region
            cells = [scale.cell(costs, place, field, rough[called]) for field in fields]
            name = _key(key, trace.regions[region])
            row = {**function(trace, region), "key": name, "depth": depth, "cells": cells}
            value = getattr(costs, fields[0])[place]
            hot = rank == 0 and (not key or value >= _HOT * above["cells"][0]["value"] > 0)
            below = branch.step(region)
            if folded and isinstance(below, Callees) and below.paths.tree.recursive[below.node]:
                row = nested(row)
            pending.append(({**row, "called": called}, below, max(heat - 1, 0) * hot))

    ends = paths.costs.keys
    top = Callers(paths, ends, ends, () if folded else None) if inverted else Callees(paths.shown(selection))
    expand(top, {"key": "", "depth": -1}, _HOT_LEVELS * (unfold == ""))
    rows: list[dict[str, Any]] = []
    while pending and len(rows) < MOST_ROWS:
        row, branch, heat = pending.pop()
        rows.append(row)
        if branch is not None and not branch.is_leaf:
            heat = _HOT_LEVELS if row["key"] == unfold else heat
            row["open"] = bool(heat) or row["key"] in opened
            if row["open"]:
                expand(branch, row, heat)
    notes = []
    if pending:
        notes.append(f"Only the first {MOST_ROWS:,} rows are shown. Close some to see the rest.")
    return {"groups": [scale.heading(fields)], "rows": rows, "notes": notes}
