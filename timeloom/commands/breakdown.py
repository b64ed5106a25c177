"""`timeloom breakdown`."""

from dataclasses import asdict
from pathlib import Path

import click

from timeloom.commands.options import Part, format_option, most_rows, part_options, top_option, trace_argument
from timeloom.commands.printing import as_json, print_result
from timeloom.commands.progress import working
from timeloom.commands.traces import open_trace

_ROWS = 32


@click.command()
@trace_argument
@click.option("--by", type=click.Choice(["thread", "rank"]), help="What a row is. [default: rank, if any]")
@top_option("rows with the most and the least computation", _ROWS)
@part_options
@format_option("csv", "json")
def command(file: Path | None, by: str | None, top: int | None, part: Part, style: str) -> None:
    """Print each rank's or thread's time by kind, and the job's load balance and efficiency.

    The kinds are computation, MPI, waiting in OpenMP, locks, I/O and idle time.

    \b
    Example:
      timeloom record -o job.h5 -- mpirun -np 4 ./app
      timeloom breakdown job.h5
    """
    from timeloom.analysis.parallel.breakdown import absence, breakdown
    from timeloom.viewer.reports.breakdown import breakdown_csv, breakdown_lines, extremes

    top = most_rows(top, style, _ROWS)
    with open_trace(file) as trace, working("summing the time"):
        result = breakdown(trace, part.of(trace), by)
        nothing = None if result.rows else absence(trace)
    print_result(
        style,
        result.warnings,
        nothing,
        table=lambda: breakdown_lines(result, top),
        csv=lambda: breakdown_csv(extremes(result.rows, top)),
        json=lambda: as_json(asdict(result) | {"rows": list(map(asdict, extremes(result.rows, top)))}),
    )
