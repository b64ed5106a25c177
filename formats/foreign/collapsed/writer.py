"""Collapsed stacks, for flame graph tools."""

import re
from functools import cache
from pathlib import Path

from timeloom.formats.foreign.writing.namesakes import origins
from timeloom.formats.foreign.writing.stacks import figure_text, losses, nothing_to_write, weighted_stacks
from timeloom.formats.model import UNKNOWN
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace

# What some reader takes for the end of a line.
_BREAKS = re.compile(r"[\0-\x1f\x7f\x85\u2028\u2029]")


def write(trace: Trace, selection: Selection, path: Path) -> list[str]:
    metric, changed, used = selection.chosen_metric(trace), set(), set()

    @cache
    def frame(index: int) -> str:
        region = trace.regions[index]
        name = re.sub("^# ", "#_", _BREAKS.sub(" ", region.name.replace(";", ":"))) or UNKNOWN.name
        used.add(region)
        if name != region.name:
            changed.add(region.name)
        return f"{name}_[k]" if region.module.startswith("[kernel") else name

    negative = 0
    with path.open("w", encoding="utf-8", errors="backslashreplace") as file:
        for regions, value in weighted_stacks(trace, selection):
            if value < 0:
                negative += 1
            else:
                file.write(f"{';'.join(map(frame, regions))} {figure_text(metric, value)}\n")
    if not used:
        raise nothing_to_write(trace, metric)

    threads = set(trace.track_rows.thread[selection.tracks(trace)].tolist())
    lacking = {
        f"the unit (figures are {metric.name} in {metric.unit})": metric.unit != "count",
        "the timeline": trace.has_timeline,
        "call counts": metric.form == "calls",
        f"threads ({len(threads):,} are summed)": len(threads) > 1,
        "modules and source files": any(region.module or region.file for region in used),
    }
    sentences = losses(trace, selection, negative, lacking)
    if alike := len(origins(list(used))):
        sentences.append(f"Functions that share a name cannot be told apart: {alike:,}.")
    if changed:
        sentences.append(f"Names whose semicolons or control characters were replaced: {len(changed):,}.")
    return sentences
