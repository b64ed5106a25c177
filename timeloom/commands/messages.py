"""`timeloom messages`."""

from dataclasses import asdict
from pathlib import Path

import click

from timeloom.commands.options import Part, format_option, most_rows, part_options, top_option, trace_argument
from timeloom.commands.printing import as_json, print_result
from timeloom.commands.progress import working
from timeloom.commands.traces import open_trace

_ROWS = 10


@click.command()
@trace_argument
@click.option("--counts", is_flag=True, help="Fill the matrix with numbers of messages, not bytes.")
@top_option("busiest pairs", _ROWS)
@part_options
@format_option("csv", "json")
def command(file: Path | None, counts: bool, top: int | None, part: Part, style: str) -> None:
    """Print how many bytes each rank sent to each other.

    \b
    Example:
      timeloom record -- mpirun -np 4 ./app
      timeloom messages
    """
    from timeloom.analysis.parallel.traffic import absence, traffic
    from timeloom.viewer.reports.parallel import messages_csv, traffic_lines

    with open_trace(file) as trace, working("summing the messages"):
        found = traffic(trace, part.of(trace), most_rows(top, style, _ROWS))
        result = found.result
        nothing = None if result.messages else absence(trace)
    print_result(
        style,
        result.warnings,
        nothing,
        table=lambda: traffic_lines(found, counts),
        csv=lambda: messages_csv(result),
        json=lambda: as_json(asdict(result)),
    )
