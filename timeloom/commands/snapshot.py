"""`timeloom snapshot`."""

from pathlib import Path

import click

from timeloom.commands.options import PATH
from timeloom.commands.progress import working
from timeloom.workflows.live.snapshot import take_snapshot


@click.command("snapshot")
@click.argument("file", required=False, type=PATH)
@click.option(
    "-o", "--output", type=PATH, metavar="OUT", help="The trace to write. [default: FILE with a number]"
)
@click.option("--force", is_flag=True, help="Replace OUT if it exists.")
def command(file: Path | None, output: Path | None, force: bool) -> None:
    """Write what the recording into FILE holds now, and let it go on.

    Under `record --last`, that is the last seconds. With no FILE, it is the newest recording in this folder.

    \b
    Example:
      timeloom snapshot service.h5 -o now.h5
    """
    with working("building the snapshot"):
        output = take_snapshot(file, output, force)

    from timeloom.formats.query.trace import Trace
    from timeloom.viewer.reports.summary import closing_summary

    with Trace(output) as trace:
        click.echo(closing_summary(trace), err=True)
