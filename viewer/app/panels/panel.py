"""What every panel beside the timeline provides."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace


@dataclass(frozen=True, slots=True)
class Panel:
    """`query` gets the window, metric and threads on screen, and the options that its view has set."""

    title: str
    view: str  # The module in static/views that shows the query's answer.
    query: Callable[[Trace, Selection, dict[str, Any]], dict[str, Any]]
    suits: Callable[[Trace], bool] = lambda _: True  # Whether the trace gets its tab.
    of_time: bool = False  # Whether it is about time, whichever metric is chosen.
