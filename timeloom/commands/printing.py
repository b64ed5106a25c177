"""Results go to stdout, and all else to stderr."""

import io
import json
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager

import click

from timeloom.commands.progress import cleared, working
from timeloom.formats.base.names import for_terminal, printable

_BUILDING = "building the trace"


def print_lines(lines: Iterable[str]) -> None:
    """Results. A character that the terminal would obey, or that its encoding lacks, is spelled out."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    if sys.stdout.isatty():
        lines = map(for_terminal, lines)
    sys.stdout.writelines(f"{line}\n" for line in lines)
    sys.stdout.flush()


def as_json(record: object) -> list[str]:
    return [json.dumps(record, indent=1)]


def print_result(
    style: str,
    warnings: list[str],
    nothing: str | None = None,
    **styles: Callable[[], Iterable[str]],
) -> None:
    """`nothing` says why a result is empty. It stands for the table, and a script finds it in `warnings`."""
    if nothing and style != "table":
        warnings.append(nothing)
    print_lines([nothing] if nothing and style == "table" else styles[style]())
    warn_all(warnings)


def say(text: str) -> None:
    with cleared():
        click.echo(f"timeloom: {printable(text)}", err=True)


def warn(text: str) -> None:
    say(f"warning: {text}")


def warn_all(texts: Iterable[str]) -> None:
    for text in dict.fromkeys(texts):
        warn(text)


@contextmanager
def narrating() -> Iterator[Callable[[str], None]]:
    """A `say` for a recording. The terminal is the program's until the trace is said to be building."""
    with ExitStack() as steps:

        def narrate(text: str) -> None:
            say(text)
            if text == _BUILDING:
                steps.enter_context(working("still building"))

        yield narrate
