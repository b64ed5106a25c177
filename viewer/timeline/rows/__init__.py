"""The kinds of timeline row, in the order in which a thread shows them."""

from timeloom.viewer.timeline.rows.compact import CompactRows
from timeloom.viewer.timeline.rows.counters import CounterRows
from timeloom.viewer.timeline.rows.flame import FlameRows
from timeloom.viewer.timeline.rows.kind import RowKind
from timeloom.viewer.timeline.rows.marks import MarkRows
from timeloom.viewer.timeline.rows.rates import RateRows

ROW_KINDS: dict[str, type[RowKind]] = {
    "counter": CounterRows,
    "flame": FlameRows,
    "compact": CompactRows,
    "marks": MarkRows,
    "rate": RateRows,
}
