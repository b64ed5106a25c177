"""`timeloom query`."""

import sys
from contextlib import ExitStack
from itertools import chain, islice
from pathlib import Path

import click

from timeloom.commands.options import PATH, Part, format_option, input_format_option, part_options
from timeloom.commands.printing import print_lines, warn_all
from timeloom.commands.progress import working
from timeloom.commands.traces import open_trace


@click.command()
@click.argument("words", nargs=-1, metavar="[FILE] SQL", shell_complete=PATH.shell_complete)
@input_format_option
@part_options
@format_option("csv", "json")
def command(words: tuple[str, ...], part: Part, style: str) -> None:
    """Run SQL over a trace's slices, samples, threads and more, under Perfetto's names.

    Times are ns. 'show tables' lists the tables, and 'describe slice' a table's columns. With - for SQL, the
    query is read from standard input.

    \b
    Example:
      timeloom query run.h5 'select ts, dur, name from slice order by dur desc limit 10'
    """
    if len(words) not in (1, 2) or (len(words) == 1 and words[0].endswith(".h5")):
        raise click.UsageError(
            "Give one query, in quotes, as in `timeloom query run.h5 'from slice limit 5'`."
        )
    if words == ("-", "-"):
        raise click.UsageError("Standard input cannot be both the trace and the query.")
    text = sys.stdin.buffer.read().decode(errors="replace") if words[-1] == "-" else words[-1]
    from timeloom.analysis.sql.engine import running
    from timeloom.viewer.reports import query

    write = {"table": query.table_lines, "csv": query.csv_lines, "json": query.json_lines}[style]
    with open_trace(Path(words[0]) if len(words) == 2 else None) as trace, ExitStack() as stack:
        with working("running the query"):
            answer = stack.enter_context(running(trace, part.of(trace), text))
            lines = write(answer)
            first = list(islice(lines, 2))  # A query that fails before its first row prints nothing.
        print_lines(chain(first, lines))
    warn_all(answer.warnings)
