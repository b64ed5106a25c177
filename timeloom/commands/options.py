"""Arguments and options that several commands share."""

import functools
import re
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.shell_completion import CompletionItem

from timeloom.commands.progress import working
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.units import parse_moment, parse_size, parse_time
from timeloom.formats.registry import READERS, reading_as

if TYPE_CHECKING:
    from timeloom.formats.filters import Filter
    from timeloom.formats.query.selection import Selection
    from timeloom.formats.query.trace import Trace
    from timeloom.workflows.many.workers import Workers


_Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


class _Quantity(click.ParamType):  # type: ignore[type-arg]
    def __init__(self, name: str, parse: Callable[[str], float]) -> None:
        self.name, self._parse = name, parse

    def convert(self, value: str | float, param: click.Parameter | None, ctx: click.Context | None) -> float:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except TimeloomError as error:
            self.fail(str(error), param, ctx)


def _parse_share(text: str) -> float:
    """`10%` as 0.1. A bare number is refused: 0.1 could mean 10% or 0.1%."""
    match = re.fullmatch(r"\s*([0-9]{1,9}\.?[0-9]*|\.[0-9]+)\s*(%?)\s*", text)
    if not match or (not match[2] and float(match[1])):
        raise TimeloomError(f"{text!r} is not a percentage. Write it as in 10% or 2.5%.")
    return float(match[1]) / 100


class Whole(click.ParamType):  # type: ignore[type-arg]
    """A whole number within bounds, which --help does not spell out as `[x>=0]`."""

    name = "integer"

    def __init__(self, least: int, most: int | None = None) -> None:
        self._range = click.IntRange(least, most)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        return int(self._range.convert(click.INT.convert(value, param, ctx), param, ctx))


class _Folder(click.Path):
    """Only completion differs: each command has its own words for a file in a folder's place."""

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        return [CompletionItem(incomplete, "dir")]


class _Program(click.ParamType):  # type: ignore[type-arg]
    name = "program"

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        return [CompletionItem(incomplete, "program")]


SHARE = _Quantity("percent", _parse_share)
TIME = _Quantity("time", parse_time)
_MOMENT = _Quantity("time", parse_moment)
SIZE = _Quantity("size", parse_size)
PATH = click.Path(path_type=Path, readable=False)
FOLDER = _Folder(path_type=Path, readable=False)
PROGRAM = _Program()


def stacked(*options: _Decorator) -> _Decorator:
    """One decorator for several options, which --help lists in this order."""
    return lambda command: functools.reduce(lambda inner, option: option(inner), reversed(options), command)


def parse_labels(pairs: Iterable[str]) -> dict[str, str]:
    labels: dict[str, str] = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not name or not equals:
            raise TimeloomError(f"the label {pair!r} is not KEY=VALUE. Write it as in version=1.4.")
        if labels.setdefault(name, value) != value:
            raise TimeloomError(f"the label {name} is given two values. Drop one.")
    return labels


def _read_as(ctx: click.Context, _: click.Parameter, name: str | None) -> None:
    if name and not ctx.resilient_parsing:
        ctx.find_root().with_resource(reading_as(name))  # A verb's own context stays open after bad usage.


input_format_option = click.option(
    "--input-format", type=click.Choice(list(READERS)), metavar="NAME", expose_value=False, callback=_read_as,
    help="Read other tools' files as this format, such as chrome or collapsed. [default: by their content]",
)  # fmt: skip


trace_argument = stacked(click.argument("file", required=False, type=PATH), input_format_option)
rules_option = click.option(
    "--rules", "rules_file", type=PATH, metavar="FILE",
    help="Group, rename and fold functions as this TOML file says.",
)  # fmt: skip
_folding_options = stacked(
    click.option(
        "--unfold", is_flag=True,
        help="Give inlined functions and those of system headers rows of their own.",
    ),
    click.option(
        "--fold-kernel", is_flag=True, help="Count the kernel's samples to the function that entered it."
    ),
    click.option(
        "--fold-recursion/--no-fold-recursion", default=None,
        help="Leave a function's inner calls out of call paths. [default: only in a call tree]",
    ),
)  # fmt: skip


@dataclass(frozen=True)
class Folding:
    """Which frames count to their callers."""

    unfold: bool
    fold_kernel: bool
    fold_recursion: bool | None

    def of(self, selection: "Selection") -> "Selection":
        return replace(selection, **asdict(self))


def _gathered(name: str, kind: type[Any], options: _Decorator) -> _Decorator:
    """The options, as the one parameter `name`. The dataclass `kind` has a field for each."""

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(command)
        def gathered(**given: Any) -> Any:
            value = kind(*(given.pop(each.name) for each in fields(kind)))
            return command(**{name: value}, **given)

        return options(gathered)

    return decorate


folding_options = _gathered("folding", Folding, _folding_options)


def format_option(*others: str) -> _Decorator:
    """Adds the parameter `style`, which is `table` or one of the others."""
    return click.option(
        "--format", "style", type=click.Choice(["table", *others]), default="table", show_default=True,
        help="How to print the result.",
    )  # fmt: skip


def top_option(rows: str, in_table: int) -> _Decorator:
    """Adds the parameter `top`. `most_rows` gives its meaning."""
    text = f"The N {rows}; 0 for all. [default: {in_table} in a table, else all]"
    return click.option("--top", type=Whole(0), metavar="N", help=text)


def most_rows(top: int | None, style: str, in_table: int) -> int | None:
    return in_table if top is None and style == "table" else top or None


_window_options = stacked(
    click.option(
        "--from", "start", type=_MOMENT, help="Start of the window, as in 200ms, or -1s from the end."
    ),
    click.option("--until", "end", type=_MOMENT, help="End of the window, as in 1.5s."),
    click.option(
        "--thread", "tids", type=int, multiple=True, metavar="TID", help="Only this thread; repeatable."
    ),
    click.option(
        "--rank", "ranks", type=Whole(0), multiple=True, metavar="N", help="Only this MPI rank; repeatable."
    ),
)


@dataclass(frozen=True)
class Part:
    """The window and the threads that were asked for."""

    start: int | None = None
    end: int | None = None
    tids: tuple[int, ...] = ()
    ranks: tuple[int, ...] = ()

    def of(self, trace: "Trace", metric: str | None = None, rules: "Filter | None" = None) -> "Selection":
        from timeloom.formats.query.selection import select

        return select(trace, metric, self.start, self.end, self.tids, rules, ranks=self.ranks)


part_options = _gathered("part", Part, _window_options)
filter_options = stacked(  # What `load_filter` takes.
    click.option(
        "--filter", "filter_file", type=PATH, metavar="FILE",
        help="Leave out what this Score-P filter file excludes.",
    ),
    click.option(
        "--exclude", multiple=True, metavar="PATTERN",
        help="Leave these functions out, as in 'std::*'; repeatable.",
    ),
    click.option(
        "--include", multiple=True, metavar="PATTERN",
        help="Keep these functions, whatever else says; repeatable.",
    ),
)  # fmt: skip
worker_options = stacked(  # What `workers` takes.
    click.option(
        "-j", "--jobs", type=Whole(1, 1024), metavar="N",
        help="Read the files in N local processes. [default: one a core, where that pays]",
    ),
    click.option("--scheduler", metavar="ADDRESS", help="Read the files on this Dask cluster."),
)  # fmt: skip


def workers(jobs: int | None, scheduler: str | None) -> "Workers":
    from timeloom.workflows.many.workers import Workers

    if jobs and scheduler is not None:
        raise click.UsageError("--jobs counts local processes, so it cannot go with --scheduler.")
    return Workers(scheduler, jobs, working)
