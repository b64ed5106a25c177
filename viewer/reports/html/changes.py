"""What got slower or bigger than in the base."""

from collections.abc import Sequence

from timeloom.analysis.diff.changes import Change, Diff
from timeloom.analysis.findings import caveats, clipped, regressions
from timeloom.formats.base.units import counted
from timeloom.formats.model import Region
from timeloom.viewer.reports.diff import direction, headline, interval, percent, signed, waiting_mark
from timeloom.viewer.reports.html import blocks
from timeloom.viewer.reports.html.blocks import UNKNOWN, Cell, Heading, Note, Section, Table, figure

MOST_ROWS = 20


def changed_rows(diff: Diff) -> list[Change]:
    """Significant ones first, so that they are the last to be left out. Those with no cost come last."""
    rows = (
        row for row in diff.rows if row.change or row.calls_change or (row.status and (row.base or row.new))
    )
    return sorted(rows, key=lambda row: (not row.significant, not row.change))


def _row(diff: Diff, row: Change, calls: bool) -> list[Cell]:
    unit, rose = diff.unit, row.change > 0
    tone = ("worse" if rose else "better") if row.significant else ""
    cells = [
        blocks.function(Region(row.name), waiting_mark(row)),
        figure(row.base, unit),
        figure(row.new, unit),
        Cell(signed(row.change, unit), f"number {tone}"),
        Cell(row.status or (UNKNOWN if row.relative is None else percent(row.relative)), f"number {tone}"),
    ]
    if diff.method in ("runs", "sampling"):
        cells.append(Cell(interval(row, unit), "number faint"))
        cells.append(Cell(direction(row) or "within noise", f"number {tone or 'faint'}"))
    return [*cells, figure(row.base_calls), figure(row.new_calls)] if calls else cells


def changes(diff: Diff, base: str, known: Sequence[str]) -> Section:
    """`known` are the run's own warnings, which the section on data quality gives."""
    own = [warning for warning in diff.warnings if warning not in known]
    changed = changed_rows(diff)
    rows = changed[:MOST_ROWS]
    calls = any(row.base_calls is not None or row.new_calls is not None for row in rows)
    titles = ["Function", "Base", "New", "Change", "Relative"]
    titles += ["Interval", "Verdict"] * (diff.method in ("runs", "sampling"))
    titles += ["Base calls", "New calls"] * calls
    runs = f"{counted(diff.base_runs, 'base run')} ({clipped(base)}), {counted(diff.new_runs, 'new run')}."
    content: list[blocks.Block] = [
        Note(clipped(headline(diff), 400), ""),
        Note(f"{runs} {diff.noise}"),
        *blocks.warnings(own, "diff"),
    ]
    if rows:
        content += [
            Heading(f"Exclusive {clipped(diff.metric)}", diff.basis),
            Table(titles, [_row(diff, row, calls) for row in rows]),
            *blocks.left_out(len(rows), len(changed), "other change", "diff"),
        ]
    return Section("changes", "Regressions", content, [*regressions(diff), *caveats("changes", own, "exact")])
