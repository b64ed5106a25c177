"""A catalogue's runs and histories as tables, CSV and JSON."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from datetime import UTC, datetime

from timeloom.formats.base.names import printable
from timeloom.formats.base.units import counted, format_value
from timeloom.formats.profiles.spreadsheet import csv_line
from timeloom.services.catalogue.costs import History, Point
from timeloom.services.catalogue.runs import MAIN_LABELS, Page, Run
from timeloom.viewer.reports.columns import UNKNOWN, Column, aligned, figures

_BAR = 20  # Characters.


def _moment(nanoseconds: int) -> str:
    return datetime.fromtimestamp(nanoseconds // 10**9, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _other_labels(run: Run) -> str:
    return " ".join(f"{name}={value}" for name, value in run.labels.items() if name not in MAIN_LABELS)


def ranks_held(run: Run, form: str = "{}") -> str:
    """As in `3 of 4 ranks`. Empty unless it is a job."""
    if run.ranks is None:
        return ""
    return form.format(f"{run.ranks:,} of " * bool(run.missing) + counted(run.ranks + run.missing, "rank"))


def _runs_table(page: Page, offset: int) -> Iterator[str]:
    runs = page.runs
    if runs:
        totals = [
            " ".join(f"{format_value(t.total, t.unit)} of {t.metric}" for t in run.totals[:1]) for run in runs
        ]
        columns = [
            Column("run", [str(run.id) for run in runs]),
            Column("started", [_moment(run.started) for run in runs], left=True),
            *(Column(name, [run.labels[name] or UNKNOWN for run in runs], left=True) for name in MAIN_LABELS),
            Column("total", totals, left=True),
            Column("labels", list(map(_other_labels, runs)), left=True),
            Column("trace", [f"{run.path}{ranks_held(run, ' ({})')}" for run in runs], left=True),
        ]
        yield from aligned([column for column in columns if any(column.cells)])
        if (more := page.count - offset - len(runs)) > 0:
            yield f"... and {counted(more, 'older run')}; --top 0 shows all"
    else:
        yield f"No runs after the first {page.count:,}." if page.count else "No runs."


def runs_lines(page: Page, style: str, offset: int = 0) -> Iterator[str]:
    if style == "table":
        yield from _runs_table(page, offset)
    elif style == "json":
        yield json.dumps(asdict(page) | {"warnings": []}, default=str)
    else:
        yield csv_line(["run", "started", *MAIN_LABELS, "labels", "path", "metric", "unit", "basis", "total"])
        for run in page.runs:
            labels = [run.labels[name] for name in MAIN_LABELS]
            head = [run.id, _moment(run.started), *labels, _other_labels(run), str(run.path)]
            for total in run.totals:
                yield csv_line([*head, total.metric, total.unit, total.basis, total.total])
            if not run.totals:
                yield csv_line([*head, None, None, None, None])


def _bars(points: list[Point]) -> list[str]:
    """From zero, and to one scale within a workload."""
    longest: dict[str, float] = {}
    for point in points:
        longest[point.workload] = max(longest.get(point.workload, 0), point.median or 0)
    return ["█" * round(_BAR * (point.median or 0) / (longest[point.workload] or 1)) for point in points]


def _history_table(history: History) -> Iterator[str]:
    points, unit = history.points, history.unit
    what = "calls" if history.figure == "calls" else f"{history.figure} {history.metric} ({history.basis})"
    yield printable(f"{what} of {history.function}" if history.function else what)
    yield ""
    columns = [
        Column("workload", [point.workload or UNKNOWN for point in points], left=True),
        Column("version", [point.version or UNKNOWN for point in points], left=True),
        Column("runs", figures(len(point.runs) for point in points)),
        Column("median", figures((point.median for point in points), unit)),
    ]
    if any(point.runs[1:] for point in points):
        columns.append(Column("low", figures((point.low for point in points), unit)))
        columns.append(Column("high", figures((point.high for point in points), unit)))
    changes = [UNKNOWN if point.change is None else f"{point.change:+.1%}" for point in points]
    yield from aligned([*columns, Column("change", changes), Column("", _bars(points), left=True)])


def history_lines(history: History, style: str) -> Iterator[str]:
    if style == "table":
        yield from _history_table(history)
    elif style == "json":
        yield json.dumps(asdict(history))
    else:
        own = ("workload", "version", "median", "low", "high", "change")
        common = ("function", "figure", "metric", "unit", "basis")
        yield csv_line([*own, "runs", *common])
        for point in history.points:
            cells = [getattr(point, name) for name in own]
            yield csv_line([*cells, len(point.runs), *(getattr(history, name) for name in common)])
