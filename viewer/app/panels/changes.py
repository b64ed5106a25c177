"""The comparison with a base: totals, the flame graph and the table of changes. It is of whole runs."""

from collections import Counter
from dataclasses import replace
from math import inf, isclose
from operator import attrgetter
from typing import Any

from timeloom.analysis.diff.changes import Change, Diff, mostly_waiting
from timeloom.analysis.diff.matching import comparable_metric
from timeloom.formats.base.names import short_name
from timeloom.formats.base.units import format_value
from timeloom.formats.query.packages import import_names
from timeloom.formats.query.selection import Selection
from timeloom.viewer.app.comparison import Comparison
from timeloom.viewer.app.panels.change_flame import flame
from timeloom.viewer.app.panels.figures import LONGEST_NAME
from timeloom.viewer.app.panels.panel import offers_kernel
from timeloom.viewer.reports.diff import interval, percent, signed, significance
from timeloom.viewer.timeline.labels import COLOURS, label

PAGE = 100
_COLUMNS = {
    "base": ("Base", "Exclusive cost in the base"),
    "new": ("New", "Exclusive cost in the new run"),
    "change": ("Change", "New less base"),
    "relative": ("%", "The change as a share of its own cost in the base"),
    "significant": ("Significant", "Whether the change is more than noise. Hover for its interval."),
    "new_calls": ("Calls", "Calls in the new run"),
    "calls_change": ("Δ calls", "New calls less base calls"),
}
_STATUSES = {"new": "Not seen in the base", "vanished": "Not seen in the new run"}
_WAITING = {"waiting": "Most of this change is in waiting, which may be the effect of another"}
_TAGS = {tag: (tag, hint) for tag, hint in (_STATUSES | _WAITING).items()}
_MEANS = "The graph shows plain means, which add up. The totals and the table leave out the extreme runs."


def _interval(row: Change, unit: str) -> str | None:
    return None if row.low == row.high else interval(row, unit)


def _cell(row: Change, key: str, unit: str) -> dict[str, Any] | None:
    """None where the figure is unknown."""
    if (value := getattr(row, key)) is None:
        return None
    if key == "significant":
        return {"value": int(value), "text": "yes" if value else "no", "hint": _interval(row, unit)}
    if key == "relative":
        return {"value": value, "text": percent(value)}
    write = signed if key.endswith("change") else format_value
    return {"value": value, "text": write(value, "count" if "calls" in key else unit)}


def _sorted(rows: list[Change], sort: str, ascending: bool) -> list[Change]:
    """Unknown figures come last, whichever way the others are sorted."""
    if sort == "name":
        return sorted(rows, key=lambda row: row.name.casefold(), reverse=not ascending)
    figure, sign = attrgetter(sort), 1 if ascending else -1
    return sorted(rows, key=lambda row: inf if figure(row) is None else sign * figure(row))


def _table(comparison: Comparison, diff: Diff, options: dict[str, Any]) -> dict[str, Any]:
    keys = [key for key in _COLUMNS if any(getattr(row, key) is not None for row in diff.rows)]
    wanted, status = str(options.get("filter", "")).strip().casefold(), options.get("status")
    rows = [row for row in diff.rows if wanted in row.name.casefold()]
    statuses = Counter(str(row.status) for row in rows)
    rows = [row for row in rows if status in (None, row.status)]
    sort, ascending = options.get("sort"), bool(options.get("ascending"))
    if sort in ("name", *keys):
        rows = _sorted(rows, sort, ascending)

    def line(row: Change) -> dict[str, Any]:
        region = comparison.regions.get(row.name) if diff.by == "function" else None
        return {
            "region": region,
            "label": short_name(row.name)[:LONGEST_NAME],
            "colour": COLOURS if region is None else label(comparison.trace.regions[region])[1],
            "hint": row.name[:LONGEST_NAME],
            "tag": _TAGS.get(row.status or "waiting" * mostly_waiting(row)),
            "change": row.change,
            "significant": row.significant,
            "cells": [_cell(row, key, diff.unit) for key in keys],
        }

    return {
        "columns": [{"key": key, "title": _COLUMNS[key][0], "hint": _COLUMNS[key][1]} for key in keys],
        "rows": [line(row) for row in rows[: int(options.get("limit", PAGE))]],
        "count": len(rows),
        "by": diff.by,
        "status": status,
        "statuses": {each: statuses[each] for each in _STATUSES},
        "sort": sort,
        "ascending": ascending,
    }


def _totals(comparison: Comparison, diff: Diff) -> dict[str, Any]:
    total, unit = diff.total, diff.unit
    return {
        "metric": {"title": diff.metric, "basis": diff.basis},
        "base": {"name": f"Base {comparison.base_name}", **(_cell(total, "base", unit) or {})},
        "new": {"name": f"New {comparison.new_name}", **(_cell(total, "new", unit) or {})},
        "change": total.change,
        "text": signed(total.change, unit),
        "relative": None if total.relative is None else percent(total.relative),
        "verdict": ": ".join(filter(None, [significance(diff), _interval(total, unit)])),
        "noise": diff.noise,
    }


def query(comparison: Comparison, question: dict[str, Any]) -> dict[str, Any]:
    """Options: `by`, `status`, `sort`, `ascending`, `filter`, `limit`, the folds, and the flame graph's."""
    metric = comparable_metric(comparison.base, comparison.new, question.get("metric") or None)
    options, summable = question.get("options", {}), metric.form != "maxima"
    selection = Selection(
        metric.name, unfold=bool(question.get("unfold")), fold_kernel=bool(options.get("fold_kernel"))
    )
    by = options.get("by")
    diff = comparison.diff(selection, by if summable and by in ("module", "package") else "function")
    graph = flame(comparison, replace(selection, fold_recursion=bool(options.get("fold_recursion"))), options)
    firsts = comparison.base[0], comparison.trace
    if "boxes" in graph and max(diff.base_runs, diff.new_runs) > 2:
        whole = graph["boxes"][0]
        if not (isclose(whole["base"], diff.base_total) and isclose(whole["new"], diff.new_total)):
            graph["notes"].append(_MEANS)
    return {
        "totals": _totals(comparison, diff),
        "warnings": diff.warnings,
        "flame": graph,
        "table": {
            **_table(comparison, diff, options),
            "summable": summable,
            "packages": any(any(import_names(run)) for run in firsts),
        },
        "kernel": any(offers_kernel(run, selection) for run in firsts),
    }
