"""`timeloom view`."""

from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import click

from timeloom.commands.listening import listening_options
from timeloom.commands.options import FOLDER, PATH, trace_argument
from timeloom.commands.printing import say, warn, warn_all
from timeloom.commands.traces import open_trace
from timeloom.formats.base.errors import TimeloomError
from timeloom.workflows.live.recording import Recording, in_progress

if TYPE_CHECKING:
    from timeloom.web.listening import Listening


def _follow(
    recording: Recording, listening: "Listening", browser: bool, source_roots: tuple[Path, ...]
) -> None:
    from timeloom.analysis.sources import checked_roots
    from timeloom.workflows.live.showing import following

    say(f"following the recording of {recording.output}")
    with following(recording, checked_roots(source_roots), say, warn) as live:
        from timeloom.viewer.app.server import serve

        serve(live, listening, browser)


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
    If FILE is still being recorded, the page follows it.

    \b
    Examples:
      timeloom view run.h5
      timeloom view new.h5 --base old.h5
    """
    if base is None and (recording := in_progress(file)):
        return _follow(recording, listening, not no_browser, source_roots)
    repeats: list[Path] = []
    bases: list[Path] = []
    if base is not None:
        from timeloom.workflows.many.summing import runs_of

        if base == file == Path("-"):
            raise TimeloomError("only one side can come from stdin. Name a file for the other.")
        bases = runs_of(base)
        if file is not None:
            file, *repeats = runs_of(file)
    with ExitStack() as stack:
        trace, *others = [stack.enter_context(open_trace(path)) for path in (file, *repeats)]
        base_runs = [stack.enter_context(open_trace(path)) for path in bases]
        from timeloom.viewer.app.server import serve

        warn_all(trace.warnings)
        if others:
            say(f"comparing all {1 + len(others)} new runs; the timeline and the other panels show {file}")
        serve(trace, listening, not no_browser, source_roots, base_runs, others)
