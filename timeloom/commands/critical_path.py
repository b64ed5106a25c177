"""`timeloom critical-path`."""

from pathlib import Path

import click

from timeloom.commands.options import (
    SHARE,
    Part,
    Whole,
    format_option,
    most_rows,
    part_options,
    top_option,
    trace_argument,
)
from timeloom.commands.printing import print_result
from timeloom.commands.progress import working
from timeloom.commands.traces import open_trace

_ROWS, _HALF = 10, "50%"


def _changes(words: tuple[str, ...]) -> tuple[dict[str, float], float]:
    """The shares by name, and the share to rank by. `operator==` is a name, and it is halved."""
    changes: dict[str, float] = {}
    for word in words:
        name, _, share = word.rpartition("=")
        if not share.endswith("%") and not (name and share[:1].isdigit()):
            name, share = word, _HALF
        if name in changes:
            raise click.UsageError(f"--what-if is given twice for {name or 'the ranking'}. Drop one.")
        changes[name] = SHARE.convert(share, None, None)
    if "" in changes and len(changes) > 1:
        raise click.UsageError("--what-if with no name ranks the functions, so it cannot go with names.")
    return changes, changes.pop("", SHARE.convert(_HALF, None, None))


@click.command()
@trace_argument
@click.option(
    "--what-if", "words", multiple=True, is_flag=False, flag_value=_HALF, metavar="NAME=50%",
    help="Predict the length if NAME took so much less time; repeatable. With no name, rank the functions.",
)  # fmt: skip
@click.option("--call", metavar="NAME", help="The path of this function's slowest call, and not of the run.")
@click.option(
    "--by", type=click.Choice(["function", "process"]),
    help="What to name the time by. [default: process in a run of many programs, such as a build]",
)  # fmt: skip
@click.option(
    "--steps", type=Whole(0), default=10, show_default=True, metavar="N",
    help="In a table, the N longest steps; 0 for all.",
)  # fmt: skip
@top_option("names with most of the path", _ROWS)
@part_options
@format_option("json")
def command(
    file: Path | None,
    words: tuple[str, ...],
    call: str | None,
    by: str | None,
    steps: int,
    top: int | None,
    part: Part,
    style: str,
) -> None:
    """Print what the run had to wait for, and what making each function faster would gain.

    \b
    Examples:
      timeloom record --locks --io -- ./app
      timeloom critical-path
      timeloom critical-path run.h5 --what-if decode=50%
      timeloom critical-path run.h5 --call handle_request
    """
    if file is None and words and Path(words[-1]).suffix == ".h5":  # As in `--what-if run.h5`.
        file, words = Path(words[-1]), words[:-1]
    what_if, faster = _changes(words)
    from timeloom.analysis.critical.critical import critical_path
    from timeloom.viewer.reports.critical import critical_json, critical_lines

    top = most_rows(top, style, _ROWS)
    with open_trace(file) as trace, working("following the path"):
        result = critical_path(trace, part.of(trace), what_if, call, by, faster)
    print_result(
        style,
        result.warnings,
        table=lambda: critical_lines(result, top, steps),
        json=lambda: critical_json(result, top),
    )
