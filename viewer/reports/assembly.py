"""Functions' machine code for a terminal, each instruction with its cost and under its source line."""

from collections.abc import Iterator
from dataclasses import replace

from timeloom.analysis.assembly import Annotated, Listings
from timeloom.analysis.calls.names import spellings
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.names import printable, short_name
from timeloom.formats.base.units import format_value
from timeloom.formats.model import Metric
from timeloom.formats.profiles.profile import with_samples
from timeloom.formats.query.selection import module_name
from timeloom.formats.symbols.recorded import ANYWHERE
from timeloom.viewer.reports.columns import Column, aligned
from timeloom.viewer.reports.request import Request

_DEFAULT_FUNCTIONS = 3


def _table(instructions: list[Annotated], metric: Metric, whole: float) -> Iterator[str]:
    rows: list[tuple[str, ...]] = []
    place = "", 0
    for each in instructions:
        if each.after_gap:
            rows.append(("", "", "", "", "..."))
        if each.line and (each.after_gap or (each.file, each.line) != place):
            place, source = (each.file, each.line), (each.source or "").expandtabs(4).strip()
            rows.append(("", "", "", "", f"{module_name(each.file)}:{each.line}  {source}"))
        cost = metric.figure(each.value)
        figures = format_value(cost, metric.unit), f"{cost / (whole or 1):.1%}", f"{each.samples:,}"
        rows.append((*(figures if each.samples else ("", "", "")), f"{each.address:#x}", f"    {each.text}"))
    titles = "exclusive", "share", f"{metric.counts}s", "address", "code"
    yield from aligned(
        [Column(title, [row[at] for row in rows], left=title == "code") for at, title in enumerate(titles)]
    )


def assembly(request: Request, function: str | None = None) -> Iterator[str]:
    """Of the functions with this name, or else of the costliest. A share is of the function's own cost."""
    trace = request.trace
    selection = with_samples(trace, request.parted_selection(), "address")
    request = replace(request, selection=selection, by="function", sort="exclusive")
    result = request.profile()
    rows, regions = [row for row in result.rows if row.exclusive], selection.regions(trace)
    if function is not None:
        rows = [row for row in rows if any(function in words for words in spellings(regions[row.region]))]
    if function is not None and not rows:
        raise TimeloomError(f"no sample landed in a function {function!r}. `timeloom profile` lists them.")
    yield printable(request.heading(result))
    listings = Listings(trace, selection, ANYWHERE)
    for row in rows[: request.most_rows(_DEFAULT_FUNCTIONS)]:
        where = f" in {module_name(row.module)}" if row.module else ""
        cost = f"{format_value(row.exclusive, result.unit)}, {row.exclusive / result.total:.1%}"
        yield from ("", printable(f"{short_name(row.name)}{where}: {cost}"))
        try:
            found = listings.of(row.region)
        except TimeloomError as error:
            yield printable(str(error))
            continue
        yield from ("", *_table(found.instructions, selection.chosen_metric(trace), row.exclusive))
        yield from map(printable, found.notes)
