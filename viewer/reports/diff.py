"""A comparison as a table, as JSON, and as Markdown for a pull request."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields
from typing import Any

from timeloom.analysis.diff.changes import TOTAL, Change, Diff, mostly_waiting
from timeloom.formats.base.names import printable, short_name, some
from timeloom.formats.base.units import counted, format_value
from timeloom.viewer.reports.columns import UNKNOWN, Column, aligned, figures

_ROWS = 30
_NAMED = 5
_PATH_NAMES = 6
_FIELDS = [each.name for each in fields(Change)]


def signed(value: float, unit: str) -> str:
    return ("+" if value > 0 else "-" if value < 0 else "") + format_value(abs(value), unit)


def percent(share: float | None) -> str:
    if share and share >= 1000:  # From next to nothing.
        return "over 1,000×"
    return UNKNOWN if share is None else f"{share:+,.1%}" if share else "0%"


def interval(row: Change, unit: str) -> str:
    if row.low is None or row.high is None:
        return UNKNOWN
    return f"{signed(row.low, unit)} to {signed(row.high, unit)}"


def _label(row: Change) -> str:
    names = [short_name(name) for name in row.path or (row.name,)]
    return " > ".join(names if len(names) <= _PATH_NAMES else ["…", *names[-_PATH_NAMES:]])


def waiting_mark(row: Change) -> str:
    return " (waiting)" * mostly_waiting(row)


def direction(row: Change) -> str:
    return ("rose" if row.change > 0 else "fell") if row.significant else ""


def significance(diff: Diff) -> str:
    """Of the total's change."""
    if diff.method == "exact" and not diff.total.change:
        return "unchanged"
    return {True: "significant", False: "within the noise", None: "noise unknown"}[diff.total.significant]


def headline(diff: Diff) -> str:
    """What happened to the total."""
    total, unit = diff.total, diff.unit
    change = signed(total.change, unit) + ("" if total.relative is None else f", {percent(total.relative)}")
    judged = significance(diff) + f" ({interval(total, unit)})" * (diff.method in ("runs", "sampling"))
    both = f"{format_value(total.base, unit)} to {format_value(total.new, unit)}"
    return f"Total {diff.metric} ({diff.basis}): {both} ({change}), {judged}."


def _verdict(diff: Diff, name: Callable[[str], str] = str) -> str | None:
    """`name` makes a function's name fit the format."""
    if diff.fail_above is None:
        return None
    limit = f"{100 * diff.fail_above:g}% of the base total"
    if diff.method == "unknown":
        return f"Not judged against {limit}: the noise is unknown."
    if not diff.regressed:
        return f"Passed: nothing rose significantly by more than {limit}."
    named = [
        f"{'the total' if row.name == TOTAL else name(_label(row))} ({signed(row.change, diff.unit)})"
        for row in diff.regressions[:_NAMED]
    ]
    return (
        f"Regression: {some(named, _NAMED, len(diff.regressions))} rose significantly by more than {limit}."
    )


def _runs(diff: Diff) -> str:
    return f"{counted(diff.base_runs, 'base run')}, {counted(diff.new_runs, 'new run')}. {diff.noise}"


def _shown(diff: Diff, top: int | None) -> tuple[list[Change], str | None]:
    """Rows that changed, and a sentence on the rest. Significant ones are the last to be left out."""
    changed = [row for row in diff.rows if row.change or row.calls_change]
    ranked = sorted(range(len(changed)), key=lambda index: not changed[index].significant)
    rows = [changed[index] for index in sorted(ranked[: _ROWS if top is None else top or None])]
    rest = []
    if len(rows) < len(changed):
        rest.append(f"Not shown: {counted(len(changed) - len(rows), 'more row')}; --top 0 shows all.")
    if len(changed) < len(diff.rows):
        rest.append(f"Unchanged: {counted(len(diff.rows) - len(changed), 'row')}.")
    return rows, " ".join(rest) or None


def _columns(diff: Diff, rows: Sequence[Change]) -> list[Column]:
    """The last holds the names."""
    unit, group = diff.unit, "exclusive"
    columns = [
        Column("base", figures((row.base for row in rows), unit), group),
        Column("new", figures((row.new for row in rows), unit), group),
        Column("change", [signed(row.change, unit) for row in rows], group),
        Column("%", [row.status or percent(row.relative) for row in rows], group),
    ]
    if diff.method in ("runs", "sampling"):
        columns.append(Column("interval", [interval(row, unit) for row in rows], group))
        columns.append(Column("significant", [direction(row) for row in rows], group))
    if any(row.base_calls is not None or row.new_calls is not None for row in rows):
        changes = [(row.calls_change, row.base_calls) for row in rows]
        columns += [
            Column("base", figures(row.base_calls for row in rows), "calls"),
            Column("new", figures(row.new_calls for row in rows), "calls"),
            Column("change", [UNKNOWN if c is None else signed(c, "count") for c, _ in changes], "calls"),
            Column(
                "%", [percent(c / base if base and c is not None else None) for c, base in changes], "calls"
            ),
        ]
    return [*columns, Column(diff.by, [_label(row) + waiting_mark(row) for row in rows], left=True)]


def table(diff: Diff, top: int | None = None) -> Iterator[str]:
    """`top` is a number of rows, or 0 for all."""
    yield from map(printable, filter(None, (headline(diff), _runs(diff), _verdict(diff))))
    rows, rest = _shown(diff, top)
    if rows:
        yield ""
        yield from aligned(_columns(diff, rows))
    if rest:
        yield from ("", rest)


def _code(name: str) -> str:
    """A code span, in which nothing is a link, a mention or HTML. Its fence outdoes any in the name."""
    name = printable(name)
    fence = "`" * (1 + max(map(len, re.findall("`+", name)), default=0))
    return f"{fence} {name} {fence}" if "`" in name or name != name.strip() or not name else f"`{name}`"


def _cell(name: str) -> str:
    """A table is split at its bars before code spans are read. A backslash must not undo a bar's escape."""
    return _code(name.replace("\\|", "\\ |")).replace("|", "\\|")


def markdown(diff: Diff, top: int | None = None) -> Iterator[str]:
    """Whatever comes from a trace is in a code span."""
    yield "### " + headline(diff).replace(f"Total {diff.metric}", f"Total {_code(diff.metric)}", 1)
    if verdict := _verdict(diff, _code):
        yield from ("", verdict)
    yield from ("", _runs(diff))
    rows, rest = _shown(diff, top)
    if rows:
        *numbers, names = _columns(diff, rows)
        titles = [f"calls {each.title}" if each.group == "calls" else each.title for each in numbers]
        yield from ("", f"| {' | '.join([names.title, *titles])} |", "|---|" + "--:|" * len(numbers))
        for name, *cells in zip(names.cells, *(column.cells for column in numbers), strict=True):
            yield f"| {' | '.join([_cell(name), *cells])} |"
    if rest:
        yield from ("", rest)
    if diff.warnings:
        yield from ("", "Warnings:", "")
        yield from (f"- {_code(warning)}" for warning in diff.warnings)


def _row_record(row: Change) -> dict[str, Any]:
    return {name: getattr(row, name) for name in _FIELDS if name != "path" or row.path}


def diff_record(diff: Diff, top: int | None = None) -> dict[str, Any]:
    """What scripts see."""
    return {each.name: getattr(diff, each.name) for each in fields(diff)} | {
        "total": _row_record(diff.total),
        "regressions": [row.name for row in diff.regressions],
        "rows": [_row_record(row) for row in diff.rows[: top or None]],
    }


def json_lines(diff: Diff, top: int | None = None) -> Iterator[str]:
    yield json.dumps(diff_record(diff, top))
