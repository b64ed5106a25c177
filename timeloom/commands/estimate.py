"""`timeloom estimate`."""

import re
import shutil
from contextlib import ExitStack, suppress
from pathlib import Path

import click

from timeloom.commands.options import (
    PATH,
    SHARE,
    SIZE,
    filter_options,
    format_option,
    input_format_option,
    top_option,
)
from timeloom.commands.printing import narrating, print_lines, warn_all
from timeloom.commands.progress import working
from timeloom.commands.traces import open_trace
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.outputs import refuse_existing, whole_file
from timeloom.formats.filters import load_filter

_NUMBER = r"\s*([0-9]{1,15}\.?[0-9]*|\.[0-9]+)\s*"
_COMMAND = "timeloom.command"


class _WithCommand(click.Command):
    """click forgets where `--` stood, and that is all that tells a command from a file."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if "--" in args:
            args, ctx.meta[_COMMAND] = args[: args.index("--")], args[args.index("--") + 1 :]
        return super().parse_args(ctx, args)


def _is_program(path: Path) -> bool:
    """Some file systems make every file executable, traces too."""
    if not (found := shutil.which(path.absolute() if path.exists() else path)) or not Path(found).is_file():
        return False
    with open(found, "rb") as file:
        return file.read(4).startswith((b"\x7fELF", b"#!"))


def _scale(texts: tuple[str, ...]) -> tuple[float, int | None]:
    length, ranks = 1.0, None
    for text in texts:
        if (match := re.fullmatch(r"\s*([0-9]{1,9})\s*ranks?", text)) and int(match[1]):
            ranks = int(match[1])
        elif (match := re.fullmatch(_NUMBER + "x?", text)) and float(match[1]):
            length *= float(match[1])
        else:
            raise TimeloomError(f"{text!r} is not a scale. Give --scale a factor such as 10, or 64ranks.")
    return length, ranks


def _size(text: str) -> float:
    with suppress(ValueError):
        if 1e-100 < (size := float(text)) < 1e100:
            return size
    raise TimeloomError(f"{text!r} is not a size. Give a number above 0, such as 4096 or 1e6.")


def _sizes(sizes: str | None, at: str | None, files: int) -> tuple[list[float], float]:
    if sizes is None or at is None or files < 2:
        raise TimeloomError(
            "--sizes and --at go together, with two or more files: a.h5 b.h5 --sizes 1,2 --at 64."
        )
    known = list(map(_size, sizes.split(",")))
    if len(known) != files:
        raise TimeloomError(f"--sizes has {len(known)} for {files} files. Give each file's, in their order.")
    if len(set(known)) < files:
        raise TimeloomError("two runs have one size, which says nothing of growth. Keep one of them.")
    return known, _size(at)


@click.command("estimate", cls=_WithCommand)
@input_format_option
@filter_options
@click.option("--no-throttle", "throttle", flag_value=False, default=True, help="Log even tiny, hot calls.")
@click.option("--locks", is_flag=True, help="Include waits for locks and conditions.")
@click.option("--io", is_flag=True, help="Include I/O and sleeps that block.")
@click.option("--heap", is_flag=True, help="Include the heap's allocations.")
@click.option(
    "--probe",
    "probes",
    multiple=True,
    metavar="SYMBOL",
    help="Include these functions of an unmodified binary, as `record` would; repeatable.",
)
@click.option("--budget", type=SIZE, help="Propose a filter that keeps the file under this size.")
@click.option(
    "--max-overhead",
    type=SHARE,
    metavar="PERCENT",
    help="Propose a filter that keeps the slowdown under this.",
)
@click.option(
    "--write-filter", type=PATH, metavar="FILE",
    help="Save the proposed filter. With no target, it leaves out the tiny, hot functions.",
)  # fmt: skip
@click.option("--force", is_flag=True, help="Replace that file if it exists.")
@click.option(
    "--scale", multiple=True, metavar="FACTOR|Nranks",
    help="Predict a run this many times as long, or one on N ranks; repeatable.",
)  # fmt: skip
@click.option(
    "--sizes", metavar="N,N...", help="The size of each FILE's run, in any unit: cells, ranks, rows."
)
@click.option("--at", metavar="N", help="With --sizes: predict a run of this size.")
@top_option("most visited regions", 20)
@format_option("json")
@click.argument("files", nargs=-1, type=PATH, metavar="[FILE... | -- COMMAND...]")
def command(
    files: tuple[Path, ...],
    filter_file: Path | None,
    exclude: tuple[str, ...],
    include: tuple[str, ...],
    throttle: bool,
    locks: bool,
    io: bool,
    heap: bool,
    probes: tuple[str, ...],
    budget: int | None,
    max_overhead: float | None,
    write_filter: Path | None,
    force: bool,
    scale: tuple[str, ...],
    sizes: str | None,
    at: str | None,
    top: int | None,
    style: str,
) -> None:
    """Predict the size and the slowdown of `timeloom record` with the same options, and propose a filter.

    A command is run once, and what it prints goes to standard error. FILE is any file with call counts.

    \b
    Examples:
      timeloom estimate -- ./app
      timeloom estimate --budget 50MB --write-filter app.filter -- ./app
      timeloom estimate run.h5 --scale 10 --scale 64ranks
      timeloom estimate small.h5 medium.h5 --sizes 1000,8000 --at 1e6
    """
    words = click.get_current_context().meta.get(_COMMAND)
    if words == [] or (files and words) or (files[1:] and sizes is None and at is None):
        raise TimeloomError(
            "name one file or one command, or several files with --sizes and --at. A command follows --, as "
            "in `timeloom estimate -- ./app`."
        )
    known, wanted = ([], None) if sizes is None and at is None else _sizes(sizes, at, len(files))
    if files and _is_program(files[0]):
        raise TimeloomError(f"{files[0]} is a program. To run it, put -- before it.")
    if not words and (locks or io or heap or probes):
        raise TimeloomError("--locks, --io, --heap and --probe need a command to run. Name one after --.")
    rules, factors = load_filter(filter_file, exclude, include), _scale(scale)
    if write_filter:
        refuse_existing(write_filter, force)

    from timeloom.analysis.forecast.estimate import Question
    from timeloom.analysis.forecast.forecast import Scale
    from timeloom.analysis.forecast.proposal import Targets
    from timeloom.viewer.reports.estimate import filter_lines, json_lines, table
    from timeloom.workflows.estimate.estimating import estimate_command, estimate_larger, estimate_trace
    from timeloom.workflows.record.options import RecordOptions

    question = Question(
        rules, throttle, Scale(*factors), Targets(budget, max_overhead), bool(write_filter), wanted
    )
    if words:
        options = RecordOptions(command=words, locks=locks, io=io, heap=heap, probes=probes, progress=working)
        with narrating() as narrate:
            result = estimate_command(options, question, narrate)
    elif known:
        with ExitStack() as stack:
            runs = {
                size: stack.enter_context(open_trace(file)) for size, file in zip(known, files, strict=True)
            }
            with working("estimating"):
                result = estimate_larger(runs, question)
    else:
        with open_trace(files[0] if files else None) as trace, working("estimating"):
            result = estimate_trace(trace, question)
    if write_filter:
        with whole_file(write_filter, force) as temporary:
            text = "".join(f"{line}\n" for line in filter_lines(result, rules))
            temporary.write_text(text, "utf-8", "surrogateescape")
    filter_file = write_filter or (None if result.proposed else filter_file)
    print_lines(json_lines(result, top) if style == "json" else table(result, top, filter_file))
    warn_all(result.warnings)
