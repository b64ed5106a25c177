"""Time by kind, waiting and imbalance. A run that has neither links nor several threads gets none of them."""

from collections.abc import Iterator, Sequence
from itertools import accumulate

from timeloom.analysis import findings
from timeloom.analysis.findings import clipped, named
from timeloom.analysis.parallel.breakdown import breakdown
from timeloom.analysis.parallel.imbalance import Workload, usual_metric
from timeloom.analysis.parallel.stretches import VIEWED_BLOCKS
from timeloom.analysis.parallel.waits import waits_and_threads
from timeloom.formats.base.units import format_time
from timeloom.formats.profiles.waiting import openmp_workers
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.viewer.reports.breakdown import TITLES, efficiencies, extremes, remarks, scope
from timeloom.viewer.reports.html import blocks
from timeloom.viewer.reports.html.blocks import (
    Box,
    Cell,
    Chart,
    Facts,
    Heading,
    Note,
    Section,
    Table,
    Timeline,
    figure,
    text,
)
from timeloom.viewer.reports.parallel import awaited_activity, wait_location
from timeloom.viewer.timeline.labels import FIRST_KIND

_MOST_ROWS = 8
_LONGEST = 5
_BARS = 16


def _bar(name: str, times: Sequence[int], widest: int) -> tuple[str, str, Chart]:
    lefts = accumulate(times, initial=0)
    boxes = [
        Box(
            left / widest,
            time / widest,
            0,
            FIRST_KIND + kind,
            f"{title} {time / sum(times):.0%}",
            format_time(time),
        )
        for kind, (title, time, left) in enumerate(zip(TITLES, times, lefts, strict=False))
        if time
    ]
    return clipped(name), "", Chart(f"The time of {clipped(name)} by kind", boxes)


def time_by_kind(trace: Trace) -> Iterator[Section]:
    """Only for ranks and OpenMP's teams: other threads may have no work to share."""
    ranks = {process.rank for process in trace.processes} - {None}
    if not trace.has_timeline or not (len(ranks) > 1 or openmp_workers(trace).any()):
        return
    result = breakdown(trace)
    if rows := extremes(result.rows, _BARS):
        totals, widest = result.totals, max(sum(row.times) for row in rows)
        content: list[blocks.Block] = [
            Heading(f"Time by {result.by}, over {scope(result)}", result.basis),
            Timeline([], [_bar("all", totals, sum(totals)), *(_bar(r.name, r.times, widest) for r in rows)]),
            *map(Note, remarks(result, len(rows))),
            Facts(
                [
                    (name.capitalize(), f"{value:.1%}: {meaning}")
                    for name, value, meaning in efficiencies(result)
                ]
            ),
        ]
        yield Section("breakdown", "Breakdown", content, list(findings.efficiency(result)))


def waiting(trace: Trace) -> Iterator[Section]:
    result, _ = waits_and_threads(trace, Selection(), (), _LONGEST, VIEWED_BLOCKS)
    if not result.kinds:
        return
    total = sum(loss.lost for loss in result.places)
    places = [
        [
            text(loss.where and named(loss.where)),
            text(loss.kind),
            figure(loss.lost, "ns", total),
            figure(loss.waits),
        ]
        for loss in result.places[:_MOST_ROWS]
    ]
    longest = [
        [
            *map(text, (str(wait.thread), wait_location(wait), str(wait.whom or ""), awaited_activity(wait))),
            *(figure(time, "ns") for time in (wait.lost, wait.start)),
        ]
        for wait in result.longest
    ]
    content: list[blocks.Block] = [
        Heading("Time lost, summed over threads", result.basis),
        Table(["Where", "Kind", "Lost", "Waits"], places),
        *blocks.left_out(len(places), len(result.places), "other place", "waits"),
        Heading("The longest waits"),
        Table(["Thread", "In", "Waited for", "Which was in", "Lost", "Start"], longest),
    ]
    if calls := result.mpi[:_LONGEST]:
        rows = [[text(c.where), figure(c.time, "ns"), figure(c.unexplained, "ns")] for c in calls]
        content += [Heading("MPI time that no wait explains"), Table(["Call", "Time", "Unexplained"], rows)]
    if idle := [loss.kind for loss in result.kinds if loss.kind not in result.listed]:
        content.append(Note(f"Idle waits are left out: {', '.join(idle)}. See timeloom waits --kind."))
    yield Section("waits", "Waiting", content, list(findings.waiting(trace, result)))


def uneven(trace: Trace, metric: str | None) -> Iterator[Section]:
    selection = Selection(metric or usual_metric(trace))
    if len(trace.threads) < 2 or selection.chosen_metric(trace).form == "maxima":
        return
    workload = Workload(trace, selection, None, VIEWED_BLOCKS)
    result = workload.result(_MOST_ROWS)
    rows: list[list[Cell]] = [
        [
            blocks.function(trace.regions[region]),
            text(str(row.most)),
            figure(row.members),
            *(figure(value, result.unit) for value in (row.min, row.mean, row.max)),
            figure(row.saving, result.unit, result.rows[0].saving),
        ]
        for region, row in zip(workload.regions(), result.rows, strict=False)
    ]
    if rows:
        content: list[blocks.Block] = [
            Heading(f"Work by {result.by}, in {clipped(result.metric)}", result.basis),
            Table(["Region", "Most on", f"{result.by.capitalize()}s", "Min", "Mean", "Max", "Saving"], rows),
            Note(
                "Work leaves out known waiting. The saving is what an even split would take off the maximum."
            ),
            *blocks.left_out(len(rows), result.row_count, "other region", "imbalance"),
        ]
        found = findings.uneven_work(trace, result, workload.busiest(workload.regions()[0]))
        yield Section("imbalance", "Imbalance", content, list(found))
