"""`timeloom convert`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from timeloom.commands.options import PATH, Part, filter_options, input_format_option, part_options
from timeloom.commands.printing import say, warn_all
from timeloom.commands.progress import importing, working
from timeloom.commands.traces import open_trace
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.units import format_size
from timeloom.formats.exporting import (
    export,
    format_for,
    output_file,
    refuse_binary,
    refuse_output,
    within_module,
)
from timeloom.formats.registry import HDF5, WRITERS

if TYPE_CHECKING:
    from collections.abc import Callable

    from timeloom.formats.query.selection import Selection
    from timeloom.formats.query.trace import Trace


def _open(files: tuple[Path, ...], job: str | None, keep: Path | None = None) -> "Trace":
    if files[1:] or (files and job is not None):
        from timeloom.formats.opening import open_merged

        return open_merged(files, importing, keep, job)
    if job is not None:
        raise TimeloomError("--job chooses among the jobs of a session folder. Name the folder.")
    return open_trace(files[0] if files else None, keep)


def _write_trace(
    opener: "Callable[[Path | None], Trace]",
    output: Path,
    force: bool,
    choose: "Callable[[Trace], Selection]",
    whole: bool,
) -> None:
    from timeloom.formats.foreign.own_trace import write
    from timeloom.formats.query.trace import Trace
    from timeloom.viewer.reports.summary import written

    with output_file(output, force) as temporary, working(f"writing {output.name}"):
        with opener(temporary if whole else None) as trace:
            selection = choose(trace)
            selection.chosen_metric(trace)  # Refuses one that the trace lacks.
            remarks: list[str] = []
            if not temporary.exists():  # Otherwise importing or merging has built it.
                remarks = write(trace, selection, temporary)
        result = Trace(temporary, name=output)
    with result:
        click.echo(written(result), err=True)
        warn_all([*result.warnings, *selection.warnings, *remarks])


@click.command()
@click.argument("files", nargs=-1, metavar="[FILE]...", type=PATH)
@input_format_option
@click.option(
    "-o",
    "--output",
    required=True,
    type=PATH,
    metavar="OUT",
    help="The file to write. A name that ends in .gz, .bz2, .xz or .zst is compressed.",
)
@click.option("--to", type=click.Choice(list(WRITERS)), help="The format of OUT. [default: from its name]")
@click.option("--force", is_flag=True, help="Replace OUT if it exists.")
@click.option("--metric", metavar="NAME", help="The metric to export. `timeloom info` lists them.")
@click.option("--module", metavar="NAME", help="Keep only this executable, library or Python package.")
@click.option(
    "--binary",
    type=PATH,
    metavar="FILE",
    help="For autofdo and bolt: the executable or library to write the profile of, wherever it ran.",
)
@click.option("--job", metavar="NAME", help="Of a session folder's jobs, this one and not the newest.")
@part_options
@filter_options
def command(
    files: tuple[Path, ...],
    output: Path,
    to: str | None,
    force: bool,
    metric: str | None,
    module: str | None,
    binary: Path | None,
    job: str | None,
    part: Part,
    filter_file: Path | None,
    exclude: tuple[str, ...],
    include: tuple[str, ...],
) -> None:
    """Write FILE in another format: all of it, or a window, some threads, or what a filter keeps.

    FILE may be of any format that timeloom reads, and `-` is stdin. Several files, or a session
    folder, are merged into one timeline.

    \b
    Examples:
      timeloom convert run.h5 -o part.json --from 2s --until 3s --exclude 'std::*'
      timeloom convert perf.data -o run.h5
      timeloom convert session/ -o all.h5
      timeloom convert run.h5 -o app.afdo --to autofdo
    """
    if output == Path("-"):
        raise TimeloomError("OUT cannot be stdout, as it appears whole or not at all. Name a file.")
    to = format_for(output, to)
    refuse_binary(to, binary)
    refuse_output(output, to, force)
    from timeloom.formats.filters import load_filter

    rules = load_filter(filter_file, exclude, include)

    def choose(trace: "Trace") -> "Selection":
        return within_module(trace, part.of(trace, metric, rules), module)

    if to == HDF5:
        whole = not rules and (metric, module, part) == (None, None, Part())
        _write_trace(partial(_open, files, job), output, force, choose, whole)
        return
    with _open(files, job) as trace, working(f"writing {output.name}"):
        selection = choose(trace)
        warnings = [
            *trace.warnings,
            *selection.warnings,
            *export(trace, selection, output, to, force, binary),
        ]
    size = f", {format_size(output.stat().st_size)}" if output.is_file() and to != "otf2" else ""
    say(f"wrote {output} ({to}{size})")
    warn_all(warnings)
