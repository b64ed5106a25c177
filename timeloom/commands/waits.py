"""`timeloom waits`."""

from dataclasses import asdict, replace
from pathlib import Path

import click

from timeloom.commands.options import (
    Part,
    Whole,
    format_option,
    most_rows,
    part_options,
    top_option,
    trace_argument,
)
from timeloom.commands.printing import as_json, print_result
from timeloom.commands.progress import working
from timeloom.commands.traces import open_trace

_ROWS = 10
# As in the analysis, which is too slow to load for --help.
KINDS = ("lock", "late-sender", "late-receiver", "collective", "io", "condition", "sleep")


@click.command()
@trace_argument
@click.option("--kind", "kinds", type=click.Choice(KINDS), multiple=True, help="List only these; repeatable.")
@click.option(
    "--longest",
    type=Whole(0),
    default=10,
    show_default=True,
    metavar="N",
    help="Explain the N longest waits.",
)
@top_option("largest sums", _ROWS)
@part_options
@format_option("json")
def command(
    file: Path | None, kinds: tuple[str, ...], longest: int, top: int | None, part: Part, style: str
) -> None:
    """Print the time lost in waiting: where, for whom, and what that thread was doing meanwhile.

    \b
    Example:
      timeloom record --locks -- ./server
      timeloom waits --kind lock
    """
    from timeloom.analysis.parallel.waits import absence, waits
    from timeloom.viewer.reports.parallel import waits_lines

    top = most_rows(top, style, _ROWS)
    with open_trace(file) as trace, working("finding the waits"):
        result = waits(trace, part.of(trace), kinds, longest)
        nothing = None if result.kinds or result.mpi else absence(trace)
    print_result(
        style,
        result.warnings,
        nothing,
        table=lambda: waits_lines(result, top),
        json=lambda: as_json(asdict(replace(result, places=result.places[:top], causes=result.causes[:top]))),
    )
