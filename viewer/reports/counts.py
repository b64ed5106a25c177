"""A whole run's counts of events, laid out as `perf stat` does."""

from collections.abc import Iterator

from timeloom.analysis.ratios import RATE, Counted, with_ratios
from timeloom.formats.combine.sum_trace import SUMMED
from timeloom.formats.query.trace import Trace
from timeloom.viewer.reports.columns import Column, aligned, figures


def counts_of(trace: Trace) -> list[Counted]:
    """The runs in a sum did not share one stretch of time."""
    return with_ratios(trace.run.counts, None if SUMMED in trace.run.settings else trace.duration)


def _ratio(count: Counted) -> str:
    if count.ratio is None or count.ratio_name is None:
        return ""
    if count.ratio_name.startswith("of "):
        return f"{count.ratio:.2%}"
    return f"{count.ratio:,.0f}" if count.ratio_name == RATE else f"{count.ratio:.2f}"


def _remark(count: Counted) -> str:
    if count.value is None:
        return "never had a counter"
    scaled = f" (scaled from {count.coverage:.0%} of the time)" * (count.coverage < 1)
    return f"{count.ratio_name or ''}{scaled}".strip()


def count_lines(trace: Trace) -> Iterator[str]:
    if counts := counts_of(trace):
        yield from aligned(
            [
                Column("whole run", [figures([count.value], count.unit)[0] for count in counts]),
                Column("event", [count.name for count in counts], left=True),
                Column("", list(map(_ratio, counts))),
                Column("", list(map(_remark, counts)), left=True),
            ]
        )
