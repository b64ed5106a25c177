"""One function's source lines, with the samples that landed on each."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from timeloom.analysis.advice import how_to_get_lines
from timeloom.analysis.sources import read_source
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.units import counted
from timeloom.formats.model import NONE, Location, RegionKind
from timeloom.formats.profiles.costs import function_costs, is_logged
from timeloom.formats.profiles.python_lines import placed_costs
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import PlaceSums
from timeloom.viewer.app.panels.assembly import instructions
from timeloom.viewer.app.panels.figures import Scale, companion, largest, showing, subject

_FILES = 8  # Inlined code brings other files into a function.
_HOT_LINES = 100
_CONTEXT = 4
_OPENING = 20  # Lines shown from the function's first.
_WIDEST = 400

Lines = dict[int, tuple[int, int]]  # The value and the samples, by line.


def _file(
    trace: Trace, name: str, lines: Lines, first: int, scale: Scale, roots: Sequence[Path]
) -> dict[str, Any]:
    hot = sorted(lines, key=lines.__getitem__, reverse=True)[:_HOT_LINES]
    notes = [f"Only the {_HOT_LINES} hottest lines are sure to be shown."] * (len(hot) < len(lines))
    numbers, text, counts = set(hot), [], scale.samples is not None
    try:
        source = read_source(name, roots)
    except TimeloomError as error:
        notes.append(str(error))
    else:
        text = source.lines
        near = {line + step for line in hot for step in range(-_CONTEXT, _CONTEXT + 1)}
        opening = range(first - 1, first + _OPENING) if first else ()
        numbers |= {line for line in near.union(opening) if 1 <= line <= len(text)}
        if source.by_tail:
            notes.append(f"This is {source.path}, whose path ends like the recorded one.")
        if trace.run.started is not None and source.modified > trace.run.started:
            notes.append("The file is newer than the recording, so its lines may have moved.")
        elif max([first, *hot]) > len(text):
            notes.append("The file is shorter than the recorded one, so its lines may have moved.")
    rows = [
        {
            "line": line,
            "text": text[line - 1][:_WIDEST] if line <= len(text) else None,
            "samples": lines[line][1] if line in lines and counts else None,
            "cell": scale.amount(lines[line][0], lines[line][1] if counts else None)
            if line in lines
            else None,
        }
        for line in sorted(numbers)
    ]
    return {"name": name, "first": first, "rows": rows, "notes": notes}


def suits(trace: Trace) -> bool:
    """Whether it names any source file, or has the addresses of instructions."""
    return any(region.file and region.line for region in trace.regions) or bool(trace.locations)


def query(trace: Trace, selection: Selection, options: dict[str, Any]) -> dict[str, Any]:
    """Options: `region` and `assembly`. `source_roots` comes from the server."""
    selection = showing(trace, selection, options)
    if is_logged(selection.chosen_metric(trace)):
        selection = companion(trace, selection) or selection
    costs, sampled = function_costs(trace, selection), not is_logged(selection.chosen_metric(trace))
    scale, ranked = Scale.of(trace, selection, costs), costs.keys[largest(costs, "work")][:1000]
    # A system library's source is seldom at hand, and its debug information names it by a relative path.
    remote = [not trace.regions[each].file.startswith("/") for each in ranked.tolist()]
    region, answer = subject(trace, options, ranked[np.argsort(remote, kind="stable")])
    if region is None:
        return answer
    if options.get("assembly"):
        return answer | instructions(trace, selection, region, scale, options["source_roots"])

    own, files = trace.regions[region], dict[str, Lines]()
    places, locations = PlaceSums.joined([]), list[Location]()
    if sampled:
        costs, places, locations = placed_costs(trace, selection, own.kind == RegionKind.PYTHON)
    if own.file:
        files[own.file] = {}
    counts = costs.exclusive_samples
    samples = 0 if counts is None else int(counts[costs.keys == region].sum())
    placed = inlined = 0
    for owner, location, count, value in np.array(
        [places.region, places.location, places.samples, places.value]
    ).T.tolist():
        place = None if location == NONE else locations[location]
        site = (
            place
            if owner == region
            else place.user
            if place and place.user and place.user.region == own
            else None
        )
        if site and site.file and site.line > 0:
            lines = files.setdefault(site.file, {})
            before = lines.get(site.line, (0, 0))
            lines[site.line] = before[0] + value, before[1] + count
            placed, inlined = placed + count * (owner == region), inlined + count * (owner != region)
    if not files:
        return {
            **answer,
            "empty": f"The trace names no source file for this function. {how_to_get_lines(trace)}".strip(),
        }

    notes = []
    if not sampled:
        notes.append("This trace has no samples, and only samples know their line.")
    elif counts is None:
        if not any(files.values()):
            notes.append("This profile does not say on which lines the cost fell.")
    elif inlined:
        notes.append(
            f"Calling lines have {counted(inlined, scale.metric.counts)} of inlined functions "
            "that have rows of their own."
        )
    elif not samples and scale.metric.of_heap:
        notes.append("None of these blocks was allocated by this function itself.")
    elif not samples:
        notes.append(
            "No sample landed in this function itself here. Its callees' samples are on their lines."
        )
    elif placed < samples:
        notes.append(
            f"The line is not known for {counted(samples - placed, scale.metric.counts)} of {samples:,}."
        )
    names = sorted(files, key=lambda name: (name != own.file, -sum(v for v, _ in files[name].values())))
    if len(names) > _FILES:
        notes.append(f"Only the hottest {_FILES} of {len(names):,} files are shown.")
    roots = options["source_roots"]
    shown = [_file(trace, n, files[n], own.line * (n == own.file), scale, roots) for n in names[:_FILES]]
    return {**answer, "heading": scale.heading([]), "files": shown, "notes": notes}
