"""The flat profile, in the order of `timeloom profile` unless a column is chosen."""

from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from timeloom.formats.base.arrays import Ints
from timeloom.formats.model import NONE
from timeloom.formats.profiles.costs import Costs, function_costs, is_logged
from timeloom.formats.profiles.profile import profile
from timeloom.formats.profiles.ranking import Part, Ranking, rank
from timeloom.formats.profiles.spreadsheet import csv_lines
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.viewer.app.panels.figures import Scale, companion, function
from timeloom.viewer.reports.request import SAMPLED_ROWS
from timeloom.viewer.timeline.labels import holding, label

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

    def column(self, field: str) -> Ints:
        """For each region, its figure, or NONE."""
        figures = getattr(self.costs, field)
        column: Ints = (
            np.full_like(self.place, NONE) if figures is None else np.append(figures, NONE)[self.place]
        )
        return column

    def cell(self, trace: Trace, region: int, field: str) -> dict[str, Any] | None:
        """No samples is a measured zero."""
        if (place := self.place[region]) != NONE:
            return self.scale.cell(self.costs, place, field, self.scale.estimated_calls(trace, False)[region])
        return self.scale.amount(0, 0) if self.scale.samples is not None and field != "calls" else None


def _group(trace: Trace, selection: Selection, first: bool) -> _Group:
    costs, place = function_costs(trace, selection), np.full(len(trace.regions), NONE)
    place[costs.keys] = np.arange(costs.keys.size)
    scale = Scale.of(trace, selection, costs)
    fields = scale.fields()
    timed = trace.is_recording and is_logged(scale.metric)
    if first and costs.waiting is not None and (timed or costs.waiting.any()):
        fields[:1] = "work", "waiting"
    return _Group(scale, costs, place, fields)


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


def _csv(trace: Trace, selections: list[Selection]) -> str:
    """The rows of `timeloom profile --format csv` for each metric, under one heading."""
    tables = (islice(csv_lines(profile(trace, each)), min(n, 1), None) for n, each in enumerate(selections))
    return "".join(f"{line}\r\n" for table in tables for line in table)


def _row(trace: Trace, groups: list[_Group], ranking: Ranking, at: int, parted: bool) -> dict[str, Any]:
    """For one line of the ranking."""
    region, chosen, part = int(ranking.key[at]), groups[0], Part(ranking.part[at])
    cells = [group.cell(trace, region, field) for group in groups for field in group.fields]
    row = {**function(trace, region), "cells": cells, "part": _TITLES.get(part) if parted else None}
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
    """Options: `sort` (a column's key, or "name"), `ascending`, `limit`, `filter` and `download`."""
    groups = [_group(trace, each, each is selection) for each in (selection, *_beside(trace, selection))]
    ranking = rank(trace, selection, groups[0].costs)
    groups[0] = replace(groups[0], scale=replace(groups[0].scale, total=ranking.whole))
    columns = {f"{g.scale.metric.name}.{field}": (g, field) for g in groups for field in g.fields}
    lines = np.arange(ranking.key.size)
    if wanted := str(options.get("filter", "")).strip().casefold():
        lines = lines[holding(trace.regions, ranking.key.tolist(), wanted)]

    sort, ascending, limit = options.get("sort"), bool(options.get("ascending")), options.get("limit")
    if sort == "name" or sort in columns:
        regions, firsts = np.unique(ranking.key[lines], return_index=True)
        line_of = np.zeros(len(trace.regions), np.int64)
        line_of[regions] = lines = lines[firsts]
        if sort == "name":
            order = sorted(regions.tolist(), key=_names(trace).__getitem__, reverse=not ascending)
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
        "rows": [_row(trace, groups, ranking, at, sort is None) for at in shown.tolist()],
        "count": lines.size,
        "sort": sort,
        "ascending": ascending,
    }
    if options.get("download"):
        selections = [selection, *filter(None, [companion(trace, selection)])]
        stem = trace.path.stem if trace.path.suffix[1:].isalnum() else trace.path.name
        answer["csv"] = {"name": f"{stem}-profile.csv", "text": _csv(trace, selections)}
    return answer
