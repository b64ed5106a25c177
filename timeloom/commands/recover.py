"""`timeloom recover`."""

from pathlib import Path

import click

from timeloom.commands.options import FOLDER, PATH
from timeloom.commands.printing import say
from timeloom.commands.progress import working
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.outputs import refuse_existing
from timeloom.formats.spool.folder import SUFFIX
from timeloom.formats.spool.places import brought_out, spool_named, spools_in
from timeloom.workflows.record.recover import recover_session


@click.command("recover")
@click.argument("folder", type=FOLDER, metavar="SPOOL")
@click.option(
    "-o",
    "--output",
    type=PATH,
    metavar="FILE",
    help="The trace to write. [default: SPOOL without its .spool]",
)
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
def command(folder: Path, output: Path | None, force: bool) -> None:
    """Build the trace of an interrupted recording from its FILE.spool folder.

    Run it where the program's binaries still are, since names are read from them. The spool is left as it is.
    SPOOL may also be a folder, such as that of `record --session-dir`: each interrupted recording in it
    then gets its trace.

    \b
    Example:
      timeloom recover run.h5.spool
    """
    spool = spool_named(folder)
    if (
        folder.suffix != SUFFIX
        and not spool.header.exists()
        and (any(folder.glob("*.h5*")) or spools_in(folder))
    ):
        if output:
            raise TimeloomError("each rank's trace is written beside its spool. Drop -o, or name one spool.")
        with working(f"recovering the traces in {folder}"):
            recover_session(folder, force, say)
        return
    spool.read_header()
    if output is None and folder.suffix != SUFFIX:
        raise TimeloomError(f"{folder} is not named FILE{SUFFIX}. Name the trace to write with -o.")
    output = output or spool.output
    refuse_existing(output, force)

    from timeloom.formats.query.trace import Trace
    from timeloom.formats.spool.reader import build_trace
    from timeloom.viewer.reports.summary import closing_summary

    with spool.held(), working(f"building {output.name}"):
        build_trace(spool, output, force)
        spool.mark_recovered()
        spool = brought_out(spool)
    with Trace(output) as trace:
        click.echo(closing_summary(trace), err=True)
    say(f"{spool.folder} can now be deleted")
