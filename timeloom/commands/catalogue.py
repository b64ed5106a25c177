"""`timeloom catalogue`."""

from pathlib import Path

import click

from timeloom.commands.options import (
    PATH,
    Whole,
    format_option,
    input_format_option,
    most_rows,
    parse_labels,
    stacked,
    top_option,
)
from timeloom.commands.printing import print_lines, say, warn_all
from timeloom.commands.progress import working
from timeloom.formats.base.errors import TimeloomError

_catalogue_argument = click.argument("database", metavar="CATALOGUE", type=PATH)
_runs_argument = click.argument("runs", metavar="RUN...", nargs=-1, required=True, type=int)
_RUNS = 40
_label_options = stacked(  # What `_labels` takes.
    click.option("--workload", metavar="NAME", help="What was run."),
    click.option("--version", metavar="NAME", help="The release or commit that was run."),
    click.option("--host", metavar="NAME", help="The machine that it ran on."),
    click.option("--label", "pairs", multiple=True, metavar="KEY=VALUE", help="Any other label; repeatable."),
)


def _labels(pairs: tuple[str, ...], **main: str | None) -> dict[str, str]:
    return parse_labels([*(f"{name}={value}" for name, value in main.items() if value is not None), *pairs])


@click.group()
def command() -> None:
    """Keep runs in a SQLite file, and follow a function's cost across releases.

    \b
    Example:
      timeloom catalogue add runs.sqlite run.h5 --workload parse --version 1.4
      timeloom catalogue history runs.sqlite read_token
    """


@command.command()
@_catalogue_argument
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=PATH)
@input_format_option
@_label_options
def add(database: Path, files: tuple[Path, ...], pairs: tuple[str, ...], **main: str | None) -> None:
    """Add traces or folders of repeated runs, and print the runs' numbers.

    \b
    Example:
      timeloom catalogue add runs.sqlite run.h5 --workload parse --version 1.4 --label compiler=gcc
    """
    from timeloom.services.catalogue.store import Catalogue
    from timeloom.workflows.many.summing import runs_of

    labels, failed = _labels(pairs, **main), 0
    traces = [trace for file in files for trace in runs_of(file)]
    catalogue = Catalogue(database)
    for trace in traces:
        try:
            with working(f"adding {trace.name}"):
                run = catalogue.run(catalogue.add(trace, labels))
        except TimeloomError as error:
            if len(traces) == 1:
                raise
            say(str(error))
            failed += 1
            continue
        print_lines([str(run.id)])
        warn_all(f"{trace}: {warning}" for warning in run.warnings)
    if failed:
        raise TimeloomError(f"{failed:,} of {len(traces):,} traces were not added. Mend them and add again.")


@command.command("list")
@_catalogue_argument
@click.argument("words", metavar="[WORD]...", nargs=-1)
@_label_options
@top_option("newest runs", _RUNS)
@click.option("--skip", type=Whole(0), default=0, metavar="N", help="Leave out the N newest first.")
@format_option("csv", "json")
def list_runs(
    database: Path,
    words: tuple[str, ...],
    pairs: tuple[str, ...],
    top: int | None,
    skip: int,
    style: str,
    **main: str | None,
) -> None:
    """List the runs whose labels, path or command have every WORD.

    \b
    Example:
      timeloom catalogue list runs.sqlite --workload parse
    """
    from timeloom.services.catalogue.store import Catalogue, Which
    from timeloom.services.catalogue.text import runs_lines

    which = Which(_labels(pairs, **main), " ".join(words))
    page = Catalogue(database, create=False).runs(which, most_rows(top, style, _RUNS), skip)
    print_lines(runs_lines(page, style, skip))


@command.command()
@_catalogue_argument
@click.argument("function", required=False)
@_label_options
@click.option("--metric", metavar="NAME", help="The metric to follow. [default: that of most runs]")
@click.option(
    "--figure",
    type=click.Choice(["exclusive", "inclusive", "calls"]),
    default="exclusive",
    show_default=True,
    help="The figure to follow.",
)
@click.option(
    "--order",
    type=click.Choice(["natural", "time"]),
    default="natural",
    show_default=True,
    help="Versions by their names, or by their first runs.",
)
@format_option("csv", "json")
def history(
    database: Path,
    function: str | None,
    pairs: tuple[str, ...],
    metric: str | None,
    figure: str,
    order: str,
    style: str,
    **main: str | None,
) -> None:
    """Print FUNCTION's cost, or the total, in each version.

    \b
    Example:
      timeloom catalogue history runs.sqlite read_token --workload parse --format csv
    """
    from timeloom.services.catalogue.store import Catalogue, Which
    from timeloom.services.catalogue.text import history_lines

    catalogue = Catalogue(database, create=False)
    result = catalogue.history(function, Which(_labels(pairs, **main)), metric, figure, order)
    print_lines(history_lines(result, style))
    warn_all(result.warnings)


@command.command()
@_catalogue_argument
@_runs_argument
@_label_options
@click.option("--drop", "dropped", multiple=True, metavar="KEY", help="Take this label away; repeatable.")
def relabel(
    database: Path,
    runs: tuple[int, ...],
    pairs: tuple[str, ...],
    dropped: tuple[str, ...],
    **main: str | None,
) -> None:
    """Change the labels of runs. Those that are not named stay.

    \b
    Example:
      timeloom catalogue relabel runs.sqlite 17 18 --version 1.4.1
    """
    from timeloom.services.catalogue.store import Catalogue

    if not (labels := {**dict.fromkeys(dropped), **_labels(pairs, **main)}):
        raise TimeloomError("no label is named. Give one, as in --version 1.4.")
    Catalogue(database, create=False).relabel(runs, labels)


@command.command()
@_catalogue_argument
@_runs_argument
def remove(database: Path, runs: tuple[int, ...]) -> None:
    """Take runs out, by number. Their traces stay, and `restore` brings the runs back for 30 days.

    \b
    Example:
      timeloom catalogue remove runs.sqlite 17
    """
    from timeloom.services.catalogue.store import Catalogue

    Catalogue(database, create=False).remove(*runs)


@command.command()
@_catalogue_argument
@_runs_argument
def restore(database: Path, runs: tuple[int, ...]) -> None:
    """Bring back removed runs, with their numbers, labels and figures.

    \b
    Example:
      timeloom catalogue restore runs.sqlite 17
    """
    from timeloom.services.catalogue.store import Catalogue

    Catalogue(database, create=False).restore(*runs)
