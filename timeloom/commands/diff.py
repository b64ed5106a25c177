"""`timeloom diff`."""

from pathlib import Path

import click

from timeloom.commands.options import (
    PATH,
    SHARE,
    Folding,
    folding_options,
    format_option,
    input_format_option,
    rules_option,
    top_option,
    worker_options,
    workers,
)
from timeloom.commands.printing import print_lines, warn_all
from timeloom.commands.progress import importing, working


@click.command()
@click.argument("base", type=PATH)
@click.argument("new", type=PATH)
@input_format_option
@click.option("--metric", metavar="NAME", help="One that both sides have. [default: NEW's, if BASE has it]")
@click.option(
    "--by",
    type=click.Choice(["function", "path", "module", "package", "component"]),
    default="function",
    show_default=True,
    help="What one row stands for. Components come from --rules.",
)
@rules_option
@folding_options
@click.option(
    "--fail-above", type=SHARE, metavar="PERCENT",
    help="Exit with 1 if the total, or one function's exclusive cost, rises significantly by more than "
    "this share of the base total.",
)  # fmt: skip
@top_option("largest changes", 30)
@format_option("markdown", "json")
@worker_options
def command(
    base: Path,
    new: Path,
    metric: str | None,
    by: str,
    rules_file: Path | None,
    folding: Folding,
    fail_above: float | None,
    top: int | None,
    style: str,
    jobs: int | None,
    scheduler: str | None,
) -> int:
    """Say what changed from BASE to NEW, and whether it is more than noise.

    Each side is a file of any supported format, a folder of repeated runs, or a session folder.

    \b
    Example:
      timeloom record --repeat 10 -o base -- ./app-old
      timeloom record --repeat 10 -o new -- ./app
      timeloom diff base new --fail-above 10%
    """
    from timeloom.formats.query.selection import Selection
    from timeloom.viewer.reports import diff as reports
    from timeloom.workflows.diff import diff_paths

    selection = folding.of(Selection(metric))
    with workers(jobs, scheduler) as readers, working("comparing"):
        diff = diff_paths(base, new, selection, by, rules_file, fail_above, importing, readers)
    report = {"table": reports.table, "json": reports.json_lines, "markdown": reports.markdown}[style]
    print_lines(report(diff, top))
    warn_all(diff.warnings)
    return int(diff.regressed)
