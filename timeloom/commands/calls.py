"""`timeloom calls`."""

from dataclasses import asdict
from pathlib import Path

import click

from timeloom.commands.options import PATH, Part, Whole, format_option, input_format_option, part_options
from timeloom.commands.printing import as_json, print_result
from timeloom.commands.progress import working
from timeloom.commands.traces import open_trace


@click.command()
@click.argument("words", nargs=-1, metavar="[FILE] NAME", shell_complete=PATH.shell_complete)
@click.option(
    "--slowest",
    type=Whole(0),
    default=10,
    show_default=True,
    metavar="N",
    help="List the N slowest calls.",
)
@input_format_option
@part_options
@format_option("json")
def command(words: tuple[str, ...], slowest: int, part: Part, style: str) -> None:
    """Print the duration percentiles of the function NAME, and what held up its slowest calls.

    \b
    Example:
      timeloom calls run.h5 handle_request --slowest 5
    """
    if len(words) not in (1, 2) or (len(words) == 1 and words[0].endswith(".h5")):
        raise click.UsageError("Name one function, as in `timeloom calls run.h5 main`.")
    from timeloom.analysis.calls.calls import calls
    from timeloom.viewer.reports.calls import calls_lines

    with open_trace(Path(words[0]) if len(words) == 2 else None) as trace, working("finding the calls"):
        result = calls(trace, words[-1], part.of(trace), slowest)
    print_result(
        style, result.warnings, table=lambda: calls_lines(result), json=lambda: as_json(asdict(result))
    )
