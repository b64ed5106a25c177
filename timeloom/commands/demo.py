"""`timeloom demo`."""

from pathlib import Path

import click

from timeloom.commands.options import PATH
from timeloom.commands.printing import print_lines, say, warn_all
from timeloom.formats.base.errors import RecordError
from timeloom.formats.base.libraries import compiled
from timeloom.workflows.record.command import RecordOptions, record

_HINT = (
    "three workers share this job, yet they lose time in `wait_for_palette`. In the timeline, find a long "
    "one, and see what another worker is doing just then."
)


@click.command()
@click.option("-o", "--output", type=PATH, metavar="FILE", help="The trace to write.")
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
@click.option("--no-view", is_flag=True, help="Stop after printing the profile.")
def command(output: Path | None, force: bool, no_view: bool) -> None:
    """Record a bundled program that has a flaw to find, print its profile and open the viewer.

    \b
    Example:
      timeloom demo
    """
    recording = record(RecordOptions([str(compiled("thumbnails"))], output, force), say)
    if recording.exit_status:
        raise RecordError(
            f"the demo's program failed with status {recording.exit_status}. Reinstall timeloom."
        )

    from timeloom.formats.query.trace import Trace
    from timeloom.viewer.reports.request import Request
    from timeloom.viewer.reports.summary import written
    from timeloom.viewer.reports.table import table

    with Trace(recording.path) as trace:
        click.echo(written(trace), err=True)
        print_lines(table(Request(trace, top=15), footer=False))
        warn_all(trace.warnings)
        say(_HINT)
        if not no_view:
            from timeloom.viewer.app.server import serve

            serve(trace)
