"""`timeloom report`."""

from pathlib import Path

import click

from timeloom.commands.options import (
    PATH,
    Folding,
    folding_options,
    rules_option,
    trace_argument,
    worker_options,
    workers,
)
from timeloom.commands.printing import print_lines, say
from timeloom.commands.progress import importing, working
from timeloom.commands.traces import newest_trace
from timeloom.formats.base.units import format_size


@click.command()
@trace_argument
@click.option("-o", "--output", type=PATH, required=True, metavar="OUT.html", help="The page to write.")
@click.option("--base", type=PATH, metavar="BASE", help="Also show what changed since this file or folder.")
@click.option("--metric", metavar="NAME", help="Profile and compare by this. `timeloom info` lists them.")
@rules_option
@folding_options
@click.option("--template", type=PATH, metavar="FILE", help="Add the sections of this Jinja template.")
@click.option("--title", metavar="TEXT", help="The page's title, in place of the file's name.")
@click.option("--force", is_flag=True, help="Replace the page if it exists.")
@worker_options
def command(
    file: Path | None,
    output: Path,
    base: Path | None,
    metric: str | None,
    rules_file: Path | None,
    folding: Folding,
    template: Path | None,
    title: str | None,
    force: bool,
    jobs: int | None,
    scheduler: str | None,
) -> None:
    """Write one HTML page on FILE, or on the newest trace here, and print its main findings.

    The page works offline. FILE and BASE are each a file of any supported format, a folder of repeated
    runs, or a session folder.

    \b
    Examples:
      timeloom report run.h5 -o run.html
      timeloom report new/ --base old/ --rules team.toml -o release.html
    """
    from timeloom.formats.profiles.rules import load_rules
    from timeloom.formats.query.selection import Selection
    from timeloom.workflows.report import write_report

    file, selection = file or newest_trace(), folding.of(Selection(metric))
    rules = load_rules(rules_file) if rules_file else None
    with workers(jobs, scheduler) as readers, working(f"writing {output.name}"):
        findings = write_report(
            file, output, base, rules, template, title, force, selection, importing, readers, gains=True
        )
    print_lines(findings)
    say(f"wrote {output} ({format_size(output.stat().st_size)})")
