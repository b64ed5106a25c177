"""Each rank's or thread's time by kind, as `timeloom breakdown` gives it."""

from collections.abc import Sequence
from typing import Any

from timeloom.analysis.parallel.breakdown import absence, breakdown
from timeloom.formats.base.units import format_time
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.viewer.app.panels.figures import threads_by_name
from timeloom.viewer.reports.breakdown import efficiencies, extremes, remarks, scope

_BARS = 64


def suits(trace: Trace) -> bool:
    return trace.has_timeline and sum(not thread.lane for thread in trace.threads) > 1


def _bar(name: str, times: Sequence[int]) -> dict[str, Any]:
    return {"who": name, "times": [{"value": time, "text": format_time(time)} for time in times]}


def query(trace: Trace, selection: Selection, options: dict[str, Any]) -> dict[str, Any]:
    """Option: `by`."""
    result = breakdown(trace, selection, "thread" if options.get("by") == "thread" else None)
    answer = {"by": result.by, "ranked": any(row.rank is not None for row in result.rows)}
    if not result.rows:
        return {**answer, "empty": absence(trace)}
    rows, members = extremes(result.rows, _BARS), threads_by_name(trace, result.by)
    return {
        **answer,
        "basis": result.basis,
        "scope": scope(result),
        "remarks": list(remarks(result, len(rows))),
        "efficiencies": efficiencies(result),
        "total": _bar("all", result.totals),
        "bars": [_bar(row.name, row.times) | {"threads": members[row.name]} for row in rows],
    }
