"""The flat profile, in the order of `timeloom profile` unless a column is chosen."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from timeloom.formats.base.arrays import Flags, Ints
from timeloom.formats.model import NONE, PROBE_INDEX
from timeloom.formats.profiles.costs import Costs, is_logged
from timeloom.formats.profiles.groupings import GROUPINGS, Row, set_rows
from timeloom.formats.profiles.profile import profile
from timeloom.formats.profiles.ranking import Part, Ranking, rank
from timeloom.formats.profiles.spreadsheet import csv_lines
from timeloom.formats.query.packages import import_names
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.viewer.app.panels.figures import LONGEST_NAME, Scale, companion, function
from timeloom.viewer.reports.request import SAMPLED_ROWS
from timeloom.viewer.timeline.labels import COLOURS, holding, label

PAGE = 100  # Rows sent at first. They are sorted here, so they are the top of the whole profile.
_PAGE_OF_WORK = 16  # Where other parts follow, so that those are on the first screen too.
_TITLES = {Part.WAITING: "Waiting", Part.PROBE: "Overhead"}
_BLANK = {"text": ""}


@dataclass(frozen=True)
class _Group:
    """One metric's columns."""

    scale: Scale
    costs: Costs
    place: Ints  # For each region, its place in `costs`, or NONE.
    fields: list[str]
    rough: Flags  # For each region, whether its row's calls are an estimate.
    describe: Callable[[int], Row]

    def column(self, field: str) -> Ints:
        """For each region, its figure, or NONE."""
        figures = getattr(self.costs, field)
        column: Ints = (
            np.full_like(self.place, NONE) if figures is None else np.append(figures, NONE)[self.place]
        )
        return column

    def cell(self, region: int, field: str) -> dict[str, Any] | None:
        """No samples is a measured zero."""
        if (place := self.place[region]) != NONE:
            return self.scale.cell(self.costs, place, field, self.rough[region])
        return self.scale.amount(0, 0) if self.scale.samples is not None and field != "calls" else None


def _groupings(trace: Trace, selection: Selection) -> list[str]:
    """Those that say something of this trace."""
    modules = trace.remembered("has modules", None, lambda: any(region.module for region in trace.regions))
    sets = ["module"] * modules + ["package"] * any(import_names(trace))
    return ["function", *sets * (selection.chosen_metric(trace).form != "maxima")]


def _group(trace: Trace, selection: Selection, by: str, first: bool) -> _Group:
    """A module or a package is keyed by its first region, whatever the metric."""
    costs, describe, _ = GROUPINGS[by](trace, selection, np.ones(len(trace.regions), np.bool_))
    place = np.full(len(trace.regions), NONE)
    place[costs.keys] = np.arange(costs.keys.size)
    scale = Scale.of(trace, selection, costs)
    fields = scale.fields()
    timed = trace.is_recording and is_logged(scale.metric)
    if first and costs.waiting is not None and (timed or costs.waiting.any()):
        fields[:1] = "work", "waiting"
    rough = scale.estimated_calls(trace, False)
    if by != "function":
        names, rough = {describe(each).name for each in np.flatnonzero(rough).tolist()}, np.zeros_like(rough)
        rough[costs.keys] = [describe(key).name in names for key in costs.keys.tolist()]
    return _Group(scale, costs, place, fields, rough, describe)


def _beside(trace: Trace, selection: Selection) -> list[Selection]:
    """As in the command's table, a recording's `time` has drawn on CPU time, and lacks most sampled rows."""
    if (other := companion(trace, selection)) is None:
        return []
    metric = other.chosen_metric(trace)
    return [] if trace.is_recording and (is_logged(metric) or metric == trace.cpu_metric) else [other]


def _names(trace: Trace) -> list[str]:
    return trace.remembered(
        "casefolded names", None, lambda: [region.name.casefold() for region in trace.regions]
    )


def _sorted(regions: Ints, column: Ints, ascending: bool) -> Ints:
    """Unknown figures come last, whichever way the others are sorted."""
    values = column[regions]
    return regions[np.lexsort((values if ascending else -values, values == NONE))]


def _csv(trace: Trace, selections: list[Selection], by: str) -> str:
    """The rows of `timeloom profile --format csv` for each metric, under one heading."""
    tables = (
        islice(csv_lines(profile(trace, each, by)), min(n, 1), None) for n, each in enumerate(selections)
    )
    return "".join(f"{line}\r\n" for table in tables for line in table)


def _set(row: Row) -> dict[str, Any]:
    """A module or a package, in the shape of `function`. `opens` is what a click lists the functions of."""
    name = row.name[:LONGEST_NAME]
    hint = "\n".join(dict.fromkeys([name, row.module or name, "Click for its functions"]))
    return {
        "region": None,
        "key": row.module or name,
        "label": name,
        "colour": COLOURS,
        "hint": hint,
        "opens": row.name,
    }


def _row(
    trace: Trace, groups: list[_Group], by: str, ranking: Ranking, at: int, parted: bool
) -> dict[str, Any]:
    """For one line of the ranking."""
    region, chosen, part = int(ranking.key[at]), groups[0], Part(ranking.part[at])
    cells = [group.cell(region, field) for group in groups for field in group.fields]
    named = function(trace, region) if by == "function" else _set(chosen.describe(region))
    row = {**named, "cells": cells, "part": _TITLES.get(part) if parted else None}
    if ranking.sampled[at]:
        cells[: len(chosen.fields)] = [chosen.scale.amount(int(ranking.cost[at]), basis="sampled")] + [
            _BLANK
        ] * len(chosen.fields[1:])
        if (within := int(ranking.within[at])) != NONE:
            row["within"] = (
                f"in {label(trace.regions[within])[0][:120]}{'' if ranking.within_all[at] else ' and others'}"
            )
            row["hint"] += f"\n{SAMPLED_ROWS}"
    elif part == Part.WAITING and ranking.cost[at] != chosen.column("waiting")[region]:
        cells[1] = chosen.scale.amount(int(ranking.cost[at]))  # With the samples of what it calls.
    return row


def query(trace: Trace, selection: Selection, options: dict[str, Any]) -> dict[str, Any]:
    """Options: `by`; `inside`, the grouping and the name of the one row whose functions to list; `sort`
    (a column's key, or "name"), `ascending`, `limit`, `filter` and `download`."""
    groupings = _groupings(trace, selection)
    by = options["by"] if options.get("by") in groupings else "function"
    beside = [each for each in _beside(trace, selection) if by in _groupings(trace, each)]
    groups = [_group(trace, each, by, each is selection) for each in (selection, *beside)]
    costs, describe = groups[0].costs, groups[0].describe
    ranking = rank(trace, selection, costs, None if by == "function" else costs.keys == PROBE_INDEX)
    groups[0] = replace(groups[0], scale=replace(groups[0].scale, total=ranking.whole))
    columns = {f"{g.scale.metric.name}.{field}": (g, field) for g in groups for field in g.fields}
    lines = np.arange(ranking.key.size)
    if by == "function" and (inside := options.get("inside")):
        above = set_rows(trace, by_package=inside[0] == "package")
        lines = lines[[above(key).name == inside[1] for key in ranking.key.tolist()]]
    names = (
        _names(trace) if by == "function" else {k: describe(k).name.casefold() for k in ranking.key.tolist()}
    )
    if wanted := str(options.get("filter", "")).strip().casefold():
        keys = ranking.key[lines].tolist()
        lines = lines[
            holding(trace.regions, keys, wanted) if by == "function" else [wanted in names[k] for k in keys]
        ]

    sort, ascending, limit = options.get("sort"), bool(options.get("ascending")), options.get("limit")
    if sort == "name" or sort in columns:
        regions, firsts = np.unique(ranking.key[lines], return_index=True)
        line_of = np.zeros(len(trace.regions), np.int64)
        line_of[regions] = lines = lines[firsts]
        if sort == "name":
            order = sorted(regions.tolist(), key=names.__getitem__, reverse=not ascending)
        else:
            group, field = columns[sort]
            figures = group.column(field)
            if group is groups[0] and field == "work":
                figures[ranking.key[ranking.sampled]] = ranking.cost[ranking.sampled]
            order = _sorted(regions, figures, ascending).tolist()
        shown = line_of[order][: int(limit or PAGE)]
    else:
        sort, ascending, parted = None, False, (ranking.part[lines] != Part.WORK).any()
        shown = ranking.first(int(limit or (_PAGE_OF_WORK if parted else PAGE)), lines)

    answer = {
        "groups": [group.scale.heading(group.fields) for group in groups],
        "rows": [_row(trace, groups, by, ranking, at, sort is None) for at in shown.tolist()],
        "count": lines.size,
        "by": by,
        "groupings": groupings,
        "sort": sort,
        "ascending": ascending,
    }
    if options.get("download"):
        selections = [
            each
            for each in (selection, companion(trace, selection))
            if each and by in _groupings(trace, each)
        ]
        stem = trace.path.stem if trace.path.suffix[1:].isalnum() else trace.path.name
        answer["csv"] = {"name": f"{stem}-profile.csv", "text": _csv(trace, selections, by)}
    return answer
