"""What a user's template sees: plain data, documented in docs/report.md."""

from collections.abc import Sequence
from typing import Any

from timeloom.analysis.diff.changes import Diff
from timeloom.analysis.findings import Finding
from timeloom.formats.profiles.profile import profile
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.viewer.reports.diff import diff_record

_MOST_ROWS = 1000
_RUN = ("command", "host", "system", "started", "exit_status")


def context(
    trace: Trace, selection: Selection, title: str, findings: Sequence[Finding], diff: Diff | None
) -> dict[str, Any]:
    def rows(by: str) -> list[dict[str, Any]]:
        return list(profile(trace, selection, by, top=_MOST_ROWS).records())

    summable = selection.chosen_metric(trace).form != "maxima"
    run = {key: getattr(trace.run, key) for key in _RUN} | {"settings": trace.run.described()}
    run |= {"file": trace.path.name, "duration": trace.duration, "threads": len(trace.threads)}
    return {
        "title": title,
        "run": run | {"complete": trace.complete},
        "profile": profile(trace, selection, top=1).facts(),
        "functions": rows("function"),
        "modules": rows("module") if summable else [],
        "packages": rows("package") if summable else [],
        "components": rows("component") if summable and selection.components is not None else [],
        "findings": [{"topic": each.topic, "text": each.text, "basis": each.basis} for each in findings],
        "diff": diff_record(diff, _MOST_ROWS) if diff else None,
    }
