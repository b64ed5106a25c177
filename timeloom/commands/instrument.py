"""`timeloom instrument`."""

import errno
from pathlib import Path

import click

from timeloom.commands.options import PROGRAM, filter_options
from timeloom.commands.printing import warn
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.filters import load_filter
from timeloom.recorder.instrument.compilers import instrumented
from timeloom.recorder.launch import cannot_run, original_environment, replace_process


@click.command("instrument", context_settings={"allow_interspersed_args": False})
@click.option(
    "--system-headers", is_flag=True, help="Instrument every function, the STL's and inlined ones too."
)
@filter_options
@click.argument("words", nargs=-1, type=PROGRAM, metavar="COMPILER [ARG]...")
def command(
    words: tuple[str, ...],
    system_headers: bool,
    filter_file: Path | None,
    exclude: tuple[str, ...],
    include: tuple[str, ...],
) -> None:
    """Run a compiler with the flags that make a program log its calls under `timeloom record`.

    \b
    Examples:
      timeloom instrument gcc -O2 -g app.c -o app
      timeloom instrument --filter app.filter g++ -O2 -g app.cpp -o app
      make CC="timeloom instrument gcc" CXX="timeloom instrument g++"
      cmake -DCMAKE_CXX_COMPILER_LAUNCHER="timeloom;instrument" ..
    """
    if not words:
        raise TimeloomError("there is no compiler to run. Name one, as in `timeloom instrument gcc app.c`.")
    rules = load_filter(filter_file, exclude, include)
    try:
        replace_process(instrumented(words, system_headers, rules, warn), original_environment())
    except OSError as error:
        raise TimeloomError(str(cannot_run(words[0], error.errno or errno.EINVAL))) from None
