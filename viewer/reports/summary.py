"""What `record` says when it is done."""

from timeloom.formats.base.names import printable
from timeloom.formats.base.text import shell_words
from timeloom.formats.base.units import format_size, format_time
from timeloom.formats.query.trace import Trace
from timeloom.viewer.reports.counts import count_lines
from timeloom.viewer.reports.info import contents
from timeloom.viewer.reports.request import Request
from timeloom.viewer.reports.table import table

_TOP = 5


def written(trace: Trace) -> str:
    return printable(
        f"timeloom: wrote {trace.path} ({format_size(trace.store.bytes)}): "
        f"{contents(trace)}, over {format_time(trace.duration)}"
    )


def closing_summary(trace: Trace) -> str:
    """The file's size, its counts and top functions, anything lost, and the next command to type."""
    request = Request(trace, top=_TOP)
    top = list(table(request, footer=False))[2:]
    name = shell_words([trace.path])
    lines = [written(trace)]
    for part in filter(None, (list(count_lines(trace)), top)):
        lines += ["", *(f"  {line}" for line in part)]
    lines += [""] * (len(lines) > 1)
    lines += [f"timeloom: warning: {printable(text)}" for text in request.profile(top=1).warnings]
    if any(metric.whole_run for metric in trace.metrics):
        lines.append(f"timeloom: for the heap, `timeloom profile {name} --metric heap-peak`")
    return "\n".join([*lines, f"timeloom: next, `timeloom view {name}` or `timeloom profile {name}`"])
