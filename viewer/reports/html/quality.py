"""What was measured, how, and what was lost."""

from collections.abc import Sequence

from timeloom.analysis.findings import caveats, clipped, lost_data
from timeloom.formats.query.trace import Trace
from timeloom.viewer.reports.html import blocks
from timeloom.viewer.reports.html.blocks import Facts, Note, Section
from timeloom.viewer.reports.info import contents
from timeloom.viewer.reports.processes import exit_status

_MOST_SETTINGS = 20


def quality(trace: Trace, warnings: Sequence[str]) -> Section:
    run = trace.run
    facts = [
        ("file", trace.path.name),
        ("holds", contents(trace)),
        ("metrics", ", ".join(f"{metric.name} ({metric.basis})" for metric in trace.metrics)),
        ("counters", ", ".join(counter.name for counter in trace.counters)),
        ("system", run.system),
        ("exit status", exit_status(run.exit_status)),
        *list(run.described().items())[:_MOST_SETTINGS],
    ]
    verdict = "No data is known to be missing." if trace.complete else "Data is missing from this trace."
    content: list[blocks.Block] = [
        Note(verdict, "" if trace.complete else "error"),
        *blocks.warnings([*trace.warnings, *warnings], "info"),
        Facts([(clipped(name, 48), clipped(value, 400)) for name, value in facts if value]),
        *blocks.left_out(_MOST_SETTINGS, len(run.described()), "other setting", "info"),
    ]
    own = [warning for warning in warnings if warning not in trace.warnings]
    return Section("quality", "Data quality", content, [*lost_data(trace), *caveats("quality", own, "exact")])
