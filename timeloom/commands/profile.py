"""`timeloom profile`."""

from collections.abc import Callable, Iterable
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from timeloom.commands.options import (
    PATH,
    Folding,
    Part,
    filter_options,
    folding_options,
    format_option,
    input_format_option,
    part_options,
    rules_option,
    top_option,
    worker_options,
    workers,
)
from timeloom.commands.printing import print_lines, say, warn_all
from timeloom.commands.progress import working
from timeloom.commands.traces import open_trace
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.model import HEAP_METRICS

if TYPE_CHECKING:
    from timeloom.formats.combine.sums import Scope
    from timeloom.formats.filters import Filter
    from timeloom.formats.query.selection import Selection
    from timeloom.formats.query.trace import Trace
    from timeloom.viewer.reports.request import Request


def _is_one_trace(files: tuple[Path, ...]) -> bool:
    if len(files) != 1 or not files[0].is_dir():
        return len(files) <= 1
    from timeloom.workflows.many.summing import is_session_folder, runs_of

    return runs_of(files[0]) == [files[0]] and not is_session_folder(files[0])


def _select_in_sum(trace: "Trace", scope: "Scope", metric: str | None, filters: "Filter") -> "Selection":
    """The sum holds only the scope's window and threads."""
    from timeloom.formats.combine.sum_trace import SUMMED, Windowed
    from timeloom.formats.query.selection import select

    say(f"summed {trace.run.settings[SUMMED]}")
    selection = select(trace, metric, None, None, (), filters)
    if not scope.start and (scope.end is None or scope.end > trace.duration):
        return selection
    return Windowed(metric, scope.start, scope.end, None, selection.dropped, selection.warnings)


def _assembly(request: "Request", function: str | None) -> list[str]:
    from timeloom.viewer.reports.assembly import assembly  # Only this needs a disassembler.

    return list(assembly(request, function))


@click.command()
@click.argument("files", nargs=-1, metavar="[FILE]...", type=PATH)
@input_format_option
@click.option("--metric", metavar="NAME", help="`time`, or a sampled event. `timeloom info` lists them.")
@click.option(
    "--by",
    type=click.Choice(
        ["function", "path", "line", "address", "module", "package", "component", "thread", "process"]
    ),
    default="function",
    show_default=True,
    help="What one row stands for.",
)
@click.option(
    "--sort",
    type=click.Choice(["work", "exclusive", "inclusive", "calls"]),
    default="work",
    show_default=True,
    help="What orders the rows. Work is exclusive cost without waiting.",
)
@folding_options
@part_options
@click.option("--module", metavar="NAME", help="Only this executable, library or Python package.")
@filter_options
@rules_option
@top_option("largest rows", 40)
@format_option("tree", "gprof", "assembly", "csv", "json")
@click.option("--function", metavar="NAME", help="With --format assembly, list this one and not the top 3.")
@worker_options
def command(
    files: tuple[Path, ...],
    metric: str | None,
    by: str,
    sort: str,
    folding: Folding,
    part: Part,
    module: str | None,
    filter_file: Path | None,
    exclude: tuple[str, ...],
    include: tuple[str, ...],
    rules_file: Path | None,
    top: int | None,
    style: str,
    function: str | None,
    jobs: int | None,
    scheduler: str | None,
) -> None:
    """Print a flat or call-path profile of FILE, or of the newest trace here.

    Several files, folders of runs and session folders are summed.

    \b
    Examples:
      timeloom profile run.h5
      timeloom profile run.h5 --from 200ms --until 1.5s --format tree
      timeloom profile run.h5 --format assembly --function decode
      timeloom profile run.h5 --by package --fold-kernel
      timeloom profile run.h5 --rules team.toml --by component
      timeloom profile jobs/*.h5 --scheduler tcp://head:8786
    """
    if style in ("tree", "gprof") and by not in ("function", "path"):
        raise click.UsageError(f"--format {style} shows functions, so it cannot go with --by {by}.")
    if style == "assembly" and by not in ("function", "address"):
        raise click.UsageError(f"--format assembly shows instructions, so it cannot go with --by {by}.")
    if function is not None and style != "assembly":
        raise click.UsageError("--function chooses what to disassemble. Add --format assembly.")
    if style in ("tree", "gprof", "assembly") and sort != "work":
        raise click.UsageError(f"--format {style} has an order of its own, so it cannot go with --sort.")
    from timeloom.formats.filters import load_filter
    from timeloom.formats.profiles.profile import GROUPS
    from timeloom.formats.profiles.rules import load_rules
    from timeloom.formats.profiles.spreadsheet import csv_lines
    from timeloom.viewer.reports import gprof, records, table, tree
    from timeloom.viewer.reports.request import Request

    filters = load_filter(filter_file, exclude, include)
    rules = load_rules(rules_file) if rules_file else None
    if not files and scheduler is not None:
        raise click.UsageError("--scheduler needs files to read. Name them, or their folder.")
    scope = None
    if scheduler is None and _is_one_trace(files):
        trace = open_trace(files[0] if files else None)
    else:
        from timeloom.workflows.many.summing import Scope, summed

        apart = by in ("thread", "process")
        scope = Scope(
            **asdict(part), threads=apart, callers=not apart or bool(filters or rules or folding.fold_kernel)
        )
        if scope.windowed and metric in HEAP_METRICS:
            raise TimeloomError(
                f"{metric} is known only for the whole run, not for a window. Ask for the whole."
            )
        with workers(jobs, scheduler) as readers:
            trace = summed(files, scope, workers=readers)
    with trace, working("summing the profile"):
        if scope is None:
            selection = part.of(trace, metric, filters)
        else:
            selection = _select_in_sum(trace, scope, metric, filters)
        selection = folding.of(selection)
        selection = rules.apply(trace, selection) if rules else selection
        request = Request(trace, selection, "function" if style == "gprof" else by, module, top, sort)
        reports: dict[str, Callable[[], Iterable[str]]] = {
            "table": lambda: list(table.table(request)),
            "tree": lambda: list(tree.tree(request)),
            "gprof": lambda: list(gprof.gprof(request)),
            "assembly": lambda: _assembly(request, function),
            "csv": lambda: csv_lines(request.profile(top=top)),
            "json": lambda: records.json_lines(request.profile(top=top)),
        }
        lines = reports[style]()
        summary = replace(request, by=by if by in GROUPS else "function", sort="work").profile(top=1)
    print_lines(lines)
    warn_all(summary.warnings)
