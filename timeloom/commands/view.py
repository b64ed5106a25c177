"""`timeloom view`."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from timeloom.commands.listening import listening_options
from timeloom.commands.options import FOLDER, PATH, trace_argument
from timeloom.commands.printing import say, warn, warn_all
from timeloom.commands.traces import newest_trace, open_trace
from timeloom.formats.base.errors import TimeloomError
from timeloom.workflows.live.recording import Recording, in_progress

if TYPE_CHECKING:
    from timeloom.viewer.app.queries import Queries
    from timeloom.web.listening import Listening


def _queries(
    new: Sequence[Path],
    base: Sequence[Path],
    roots: tuple[Path, ...],
    recording: Recording | None,
    stack: ExitStack,
) -> "Queries":
    if recording:
        from timeloom.workflows.live.showing import following

        say(f"following the recording of {recording.output}")
        return stack.enter_context(following(recording, roots, say, warn))
    (trace, *others), base_runs = (
        [stack.enter_context(open_trace(path)) for path in side] for side in (new, base)
    )
    from timeloom.viewer.app.queries import Queries

    warn_all(trace.warnings)
    if others:
        say(f"comparing all {len(new)} new runs; the timeline and the other panels show {new[0]}")
    return Queries(trace, roots, base_runs, others)


@click.command("view")
@trace_argument
@click.option(
    "--base",
    type=PATH,
    metavar="BASE",
    help="Compare FILE with this. Each may then be a folder of repeated runs.",
)
@listening_options
@click.option("--no-browser", is_flag=True, help="Only print the address.")
@click.option(
    "--source-root",
    "source_roots",
    type=FOLDER,
    multiple=True,
    metavar="DIR",
    help="Let the source panel show source files under DIR; repeatable. [default: none]",
)
def command(
    file: Path | None,
    base: Path | None,
    listening: "Listening",
    no_browser: bool,
    source_roots: tuple[Path, ...],
) -> None:
    """Show a trace's timeline and profile in the browser.

    The address, with its token, is the first line on stdout. Ctrl-C ends the viewer.
    If FILE is still being recorded, the page follows it. If it is replaced, the page says so.

    \b
    Examples:
      timeloom view run.h5
      timeloom view new.h5 --base old.h5
    """
    from timeloom.analysis.sources import checked_roots
    from timeloom.workflows.live.watching import watching

    recording = in_progress(file) if base is None else None
    new, bases = [recording.output if recording else file or newest_trace()], []
    if base is not None:
        from timeloom.workflows.many.summing import runs_of

        if base == file == Path("-"):
            raise TimeloomError("only one side can come from stdin. Name a file for the other.")
        new, bases = runs_of(new[0]), runs_of(base)
    opener = partial(_queries, new, bases, checked_roots(source_roots))
    with watching([*new, *bases], recording, opener, say) as shown:
        from timeloom.viewer.app.server import serve

        serve(shown, listening, not no_browser)
