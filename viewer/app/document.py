"""The Bokeh document of one tab: its channels, the overview strip and the metric chooser."""

from concurrent.futures import Executor
from typing import Any

from bokeh.document import Document
from bokeh.models import (
    ColumnDataSource,
    FixedTicker,
    LinearAxis,
    Plot,
    Range1d,
    VArea,
)
from bokeh.models.widgets.inputs import Select

from timeloom.formats.query.trace import Trace
from timeloom.viewer.app.channel import SerialQueue, open_channel
from timeloom.viewer.app.queries import Queries, metric_choices
from timeloom.viewer.app.replaceable import Replaceable
from timeloom.viewer.app.search import SERIAL_CHANNELS

_GREY = "#7d8694"  # It reads well on both the light and the dark page, which shows through the plot.

_SELECT_STYLE = """
.bk-input, .bk-input:focus {
  background-color: var(--surface); color: var(--text); border: 1px solid var(--line); border-radius: 6px;
  box-shadow: none; font: var(--font); min-height: 26px; height: 26px; padding-left: 8px;
}
select.bk-input:not([multiple]):not([size]) { appearance: auto; background-image: none; padding-right: 4px; }
.bk-input:focus-visible { border-color: var(--accent); }
"""


def _overview(duration: int) -> Plot:
    """static/overview.js fills in the curve and the ticks, and lays the window over it."""
    source = ColumnDataSource({"time": [], "activity": []}, name="activity", syncable=False)
    plot = Plot(
        name="overview",
        x_range=Range1d(start=0, end=duration, bounds="auto"),
        y_range=Range1d(start=0, end=1.1),
        sizing_mode="stretch_both",
        min_border=0,
        min_border_left=2,  # Bokeh does not fully clear the first column of a transparent plot.
        min_border_top=20,  # Space for the ticks, which come later.
        toolbar_location=None,
        background_fill_color=None,
        border_fill_color=None,
        outline_line_color=None,
    )
    plot.add_glyph(source, VArea(x="time", y1=0, y2="activity", fill_color=_GREY, fill_alpha=0.4))
    axis = LinearAxis(
        name="overview.axis",
        syncable=False,
        axis_line_color=None,
        major_tick_line_color=_GREY,
        major_tick_in=0,
        major_tick_out=3,
        major_label_standoff=2,
        major_label_text_color=_GREY,
        major_label_text_font="system-ui",
        major_label_text_font_size="10px",
    )
    axis.update(ticker=FixedTicker(ticks=[], syncable=False))
    plot.add_layout(axis, "above")
    return plot


def _metric_chooser(trace: Trace, usual: str) -> Select:
    options: list[str | tuple[Any, str]] = [*metric_choices(trace)]
    return Select(
        name="metric",
        value=usual,
        options=options,
        visible=bool(trace.metrics),
        margin=0,
        stylesheets=[_SELECT_STYLE],
    )


def fill_document(document: Document, served: Queries | Replaceable, workers: Executor) -> None:
    """Each visible root is shown in the page's element that has its name as id."""
    queries = served.for_tab(document)
    # Bokeh drops a document soon after its connection, so the page offers a reload, which keeps the view.
    document.config.update(reconnect_session=False, notify_connection_status=False, notifications=None)
    queues = {
        name: queue for names in SERIAL_CHANNELS for queue in [SerialQueue(workers.submit)] for name in names
    }
    with document.models.freeze():  # Else Bokeh walks all the models again for each root.
        document.add_root(_overview(max(queries.trace.duration, 1)))
        document.add_root(_metric_chooser(queries.trace, queries.usual_metric))
        for name, query in queries.channels.items():
            open_channel(document, name, query, queues.get(name, workers).submit)
