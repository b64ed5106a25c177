"""`timeloom calls`."""

from dataclasses import replace
from pathlib import Path

import click

from timeloom.commands.options import (
    PATH,
    TIME,
    Part,
    Whole,
    format_option,
    input_format_option,
    part_options,
)
from timeloom.commands.printing import print_result
from timeloom.commands.progress import working
from timeloom.commands.traces import open_trace

_SLOWEST = 10


def _most_calls(slowest: int | None, every: bool, tree: bool, style: str) -> int | None:
    if every and slowest is not None:
        raise click.UsageError("--all lists every call, so it cannot go with --slowest.")
    if tree and style == "csv":
        raise click.UsageError("A tree does not fit in CSV. Drop --tree, or use --format json.")
    if slowest is not None:
        return slowest
    return None if every or style == "csv" else 1 if tree else _SLOWEST


@click.command()
@click.argument("words", nargs=-1, metavar="[FILE] NAME", shell_complete=PATH.shell_complete)
@click.option("--under", metavar="CALLER", help="Only calls anywhere below this function or pattern.")
@click.option("--longer-than", type=TIME, help="Only calls that last longer, as in 5ms.")
@click.option(
    "--slowest", type=Whole(0), metavar="N",
    help=f"List the N slowest calls. [default: {_SLOWEST}; 1 with --tree; all in CSV]",
)  # fmt: skip
@click.option("--all", "every", is_flag=True, help="List all the calls.")
@click.option("--tree", is_flag=True, help="Also print all that each listed call did.")
@click.option(
    "--wall-clock", is_flag=True, help="In the table, give starts as dates and times, to match a log."
)
@input_format_option
@part_options
@format_option("csv", "json")
def command(
    words: tuple[str, ...],
    under: str | None,
    longer_than: int | None,
    slowest: int | None,
    every: bool,
    tree: bool,
    wall_clock: bool,
    part: Part,
    style: str,
) -> None:
    """Print the duration percentiles of the function NAME, and what held up its slowest calls.

    NAME may be a pattern, as in 'db::*'.

    \b
    Examples:
      timeloom calls run.h5 handle_request --slowest 5
      timeloom calls run.h5 query --under handle_request --tree
      timeloom calls run.h5 '*' --longer-than 5ms --format csv
    """
    if len(words) not in (1, 2) or (len(words) == 1 and words[0].endswith(".h5")):
        raise click.UsageError("Name one function, as in `timeloom calls run.h5 main`.")
    most = _most_calls(slowest, every, tree, style)
    from timeloom.analysis.calls.calls import find_calls
    from timeloom.analysis.calls.explaining import Explained
    from timeloom.analysis.calls.listing import listed
    from timeloom.analysis.calls.trees import call_tree
    from timeloom.viewer.reports.calls import calls_csv, calls_json, calls_lines

    with open_trace(Path(words[0]) if len(words) == 2 else None) as trace:
        with working("finding the calls"):
            result, found = find_calls(trace, words[-1], part.of(trace), most, under, longer_than)
            calls = listed(trace, Explained(trace, found))
            trees = [call_tree(trace, call) for call in found.T] if tree else []
        print_result(
            style,
            result.warnings,
            table=lambda: calls_lines(replace(result, slowest=list(calls)), trees, wall_clock),
            csv=lambda: calls_csv(calls),
            json=lambda: calls_json(result, calls, trees),
        )
