"""What to make faster in a parallel run. One whose work is on a single thread does not get the section."""

from collections.abc import Iterator

import numpy as np

from timeloom.analysis import findings
from timeloom.analysis.findings import Finding, clipped
from timeloom.analysis.gains import Ranking, may_branch, ranking, regions_by_name, wait_records
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.units import counted, format_time
from timeloom.formats.model import METRIC_KINDS, TrackKind
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.viewer.reports.html import blocks
from timeloom.viewer.reports.html.blocks import Heading, Note, Section, Table, figure, share, text
from timeloom.viewer.timeline.layout import Work
from timeloom.viewer.timeline.rows.flame import IDLE_SHARE

MOST_EVENTS, MOST_WAITS = 200_000_000, 10_000_000  # Beyond either, the path would hold up the report.

_TITLES = ["Name", "Gain", "Share", "Then", "On the path", "Its own", "Its own, on all threads"]


def is_parallel(trace: Trace) -> bool:
    """Whether it has tasks, several threads that log calls, or notable work beside the busiest thread's."""
    if not may_branch(trace):
        return False
    tracks, times = trace.track_rows, Work(trace).times
    kinds = [TrackKind.REGIONS] if times.any() else METRIC_KINDS
    working = np.unique(tracks.thread[np.isin(tracks.kind, kinds) & (tracks.count > 0)])
    return bool(trace.task_lanes.any() or working.size > 1 or times.sum() > (1 + IDLE_SHARE) * times.max())


def _table(trace: Trace, ranked: Ranking) -> Table:
    regions = regions_by_name(trace)
    return Table(
        _TITLES,
        [
            [
                blocks.function(trace.regions[regions[row.name]]) if row.name in regions else text(row.name),
                figure(gain.gain, "ns", ranked.gains[0][0].gain),
                share(gain.gain, ranked.duration),
                *(figure(time, "ns") for time in (gain.predicted, row.inclusive, row.on_path, row.total)),
            ]
            for gain, row in ranked.gains
        ],
    )


def worth_fixing(trace: Trace) -> Iterator[Section]:
    if not is_parallel(trace) or not (waits := wait_records(trace)):
        return
    if trace.events + trace.samples > MOST_EVENTS or waits > MOST_WAITS:
        why = "This trace is too large to follow its path for a report. Run timeloom critical-path on it."
        yield Section("critical", "Critical path", absent=why)
        return
    from timeloom.analysis.critical.critical import ASSUMPTIONS, HALVED, Analysis
    from timeloom.analysis.critical.scope import scope_of

    try:
        scope = scope_of(trace, Selection())
    except TimeloomError as error:
        yield Section("critical", "Critical path", absent=clipped(str(error), 400))
        return
    ranked = ranking(trace, Analysis(trace, scope), HALVED)
    cores = f", on {counted(ranked.cores, 'core')}" if ranked.cores else ""
    content = blocks.warnings(ranked.cautions, "critical-path")
    if ranked.gains:
        content += [
            Heading(f"If one of these took half the time{cores}", "estimated"),
            _table(trace, ranked),
            Note(ASSUMPTIONS),
        ]
    lengths = f"{format_time(ranked.duration)} long, of which {format_time(ranked.unexplained)}"
    content.append(Note(f"The path is {lengths} is unexplained. See timeloom critical-path for its steps."))
    hopeless = trace.run.imported and ranked.mostly_unknown  # There is no advice, and no option to name.
    found = [] if hopeless else list(findings.worth_fixing(ranked))
    if ranked.gains and not ranked.mostly_unknown:  # Findings are also printed, without their sections.
        found.append(Finding("Assumptions", "critical", [ASSUMPTIONS], "estimated"))
    yield Section("critical", "Critical path", content, found)
