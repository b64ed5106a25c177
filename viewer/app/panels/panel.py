"""What every panel beside the timeline provides."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from timeloom.formats.profiles.kernel import kernel_regions
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace

Query = Callable[[Trace, Selection, dict[str, Any]], dict[str, Any]]


@dataclass(frozen=True, slots=True)
class Panel:
    """`query` gets the window, metric and threads on screen, and the options that its view has set."""

    title: str
    view: str  # The module in static/views that shows the query's answer.
    query: Query
    suits: Callable[[Trace], bool] = lambda _: True  # Whether the trace gets its tab.
    of_time: bool = False  # Whether it is about time, whichever metric is chosen.


def offers_kernel(trace: Trace, selection: Selection) -> bool:
    """Whether folding the kernel can change the figures."""
    return selection.chosen_metric(trace).form in ("samples", "weights") and bool(kernel_regions(trace).size)


def folding_kernel(query: Query) -> Query:
    """Gives a query the option `fold_kernel`. Its answer's `kernel` says whether to show that switch."""

    def answer(trace: Trace, selection: Selection, options: dict[str, Any]) -> dict[str, Any]:
        selection = replace(selection, fold_kernel=bool(options.get("fold_kernel")))
        return query(trace, selection, options) | {"kernel": offers_kernel(trace, selection)}

    return answer
