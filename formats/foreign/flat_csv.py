"""The flat profile of every metric, as `profile --format csv` prints that of one."""

from dataclasses import replace
from itertools import islice
from pathlib import Path

from timeloom.formats.profiles.profile import profile
from timeloom.formats.profiles.spreadsheet import csv_lines
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace


def write(trace: Trace, selection: Selection, path: Path) -> list[str]:
    first, remarks = selection.chosen_metric(trace), []
    others = [metric for metric in trace.metrics if metric != first and selection.metric is None]
    with path.open("w", encoding="utf-8", errors="backslashreplace") as file:
        for metric in (first, *others):
            if metric is not first and metric.whole_run and not selection.is_whole(trace):
                remarks.append(f"{metric.name} is known only for the whole run, so it was left out.")
                continue
            name = metric.name if metric in trace.metrics else None
            lines = csv_lines(profile(trace, replace(selection, metric=name, unfold=False)))
            file.writelines(f"{line}\n" for line in islice(lines, metric is not first, None))
    return remarks
