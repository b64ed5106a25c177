"""Tail latencies: how far the slowest calls stand above the usual ones."""

import math

from timeloom.analysis.calls.calls import costliest_callee
from timeloom.analysis.calls.listing import Call
from timeloom.analysis.calls.tails import FEWEST_CALLS, Tail, tails
from timeloom.analysis.findings import named, tail_latencies
from timeloom.formats.base.units import format_time
from timeloom.formats.query.trace import Trace
from timeloom.viewer.reports.html.blocks import Cell, Note, Section, Table, figure, function
from timeloom.viewer.reports.request import THROTTLED

_MOST_ROWS = 10


def _description(call: Call) -> str:
    inside = named(callee.name) if (callee := costliest_callee(call)) else "itself"
    states = (("blocked", call.blocked), ("preempted", call.preempted))
    remarks = [f"mostly {state}" for state, time in states if time and 2 * time > call.duration]
    remarks += ["never returned"] * call.unfinished
    return ", ".join([f"at {format_time(call.start)} in {inside}", *remarks])


def _row(trace: Trace, tail: Tail) -> list[Cell]:
    tallest, about = math.log1p(max(tail.histogram)), "≈ " * (tail.basis != "exact")
    return [
        function(trace.regions[tail.region], THROTTLED * bool(trace.throttled[tail.region])),
        figure(tail.calls),
        *(Cell(about + format_time(time), "number") for time in (tail.p50, tail.p90, tail.p99)),
        figure(tail.slowest.duration, "ns"),
        Cell("", bars=[math.log1p(count) / tallest for count in tail.histogram]),
        Cell(_description(tail.slowest), "faint"),
    ]


def latencies(trace: Trace) -> Section:
    section, found = Section("tails", "Tail latencies"), tails(trace, _MOST_ROWS)
    if not trace.has_timeline:
        section.absent = "This input holds totals and no single calls, so their durations are unknown."
    elif not trace.events:
        section.absent = "No calls were logged, and samples cannot tell one call from the next."
    elif not found:
        section.absent = f"No function has {FEWEST_CALLS} timed calls or more."
    else:
        titles = ["Function", "Calls", "p50", "p90", "p99", "Max", "Durations", "The slowest call"]
        notes = ["The functions whose longest call is furthest above their mean. Histograms are log-log."]
        if any(tail.basis != "exact" for tail in found):
            notes.append("≈ Estimated from calls across the run; timeloom calls gives the exact figure.")
        if any(trace.throttled[tail.region] for tail in found):
            notes.append(
                f"{THROTTLED.strip()} Throttled: these figures cover only the calls that were logged."
            )
        section.blocks = [Table(titles, [_row(trace, tail) for tail in found]), Note(" ".join(notes))]
        section.findings = list(tail_latencies(trace, found))
    return section
