"""`timeloom imbalance`."""

from dataclasses import asdict
from pathlib import Path

import click

from timeloom.commands.options import Part, format_option, most_rows, part_options, top_option, trace_argument
from timeloom.commands.printing import as_json, print_result
from timeloom.commands.progress import working
from timeloom.commands.traces import open_trace

_ROWS = 20


@click.command()
@trace_argument
@click.option(
    "--by",
    type=click.Choice(["thread", "rank"]),
    help="What to compare. [default: rank, if there are several]",
)
@click.option("--metric", metavar="NAME", help="What counts as work. [default: time, if work was logged]")
@click.option("--region", metavar="NAME", help="Show this region's work on each thread or rank.")
@top_option("regions with most to save", _ROWS)
@part_options
@format_option("csv", "json")
def command(
    file: Path | None,
    by: str | None,
    metric: str | None,
    region: str | None,
    top: int | None,
    part: Part,
    style: str,
) -> None:
    """Print how unevenly each region's work is spread, and what perfect balance would save.

    \b
    Example:
      timeloom imbalance run.h5 --region solve
    """
    from timeloom.analysis.parallel.imbalance import absence, imbalance
    from timeloom.viewer.reports.parallel import imbalance_csv, imbalance_lines

    with open_trace(file) as trace, working("comparing the work"):
        result = imbalance(trace, part.of(trace, metric), by, region, most_rows(top, style, _ROWS))
    print_result(
        style,
        result.warnings,
        None if result.rows else absence(result.by, result.metric),
        table=lambda: imbalance_lines(result),
        csv=lambda: imbalance_csv(result),
        json=lambda: as_json(asdict(result)),
    )
