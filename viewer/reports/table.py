"""A profile as a table for people, with the trace's other metrics beside the chosen one."""

from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import replace
from itertools import islice

from timeloom.analysis.ratios import IPC, pairs, samples_carry
from timeloom.formats.base.names import printable, short_name
from timeloom.formats.base.units import counted
from timeloom.formats.model import HEAP_METRICS, PROBE, TIME, Region, async_time
from timeloom.formats.profiles.costs import is_logged
from timeloom.formats.profiles.folding import foldable
from timeloom.formats.profiles.kernel import kernel_regions
from timeloom.formats.profiles.profile import GROUPS, Line, Profile, Row
from timeloom.formats.profiles.ranking import Part
from timeloom.formats.query.selection import module_name
from timeloom.viewer.reports.columns import UNKNOWN, Column, aligned, figures, shares
from timeloom.viewer.reports.request import (
    FOLDED_RECURSION,
    SAMPLED_ROWS,
    THROTTLED,
    Request,
    left_out,
    line_columns,
    place_of,
    throttling_note,
)

_DEFAULT_ROWS = 40
_MOST_METRICS = 4  # Side by side.
_FOLDED = "Inlined functions and system headers count to their callers. --unfold gives them rows."


def _others(request: Request, chosen: Profile) -> list[Profile]:
    """Paths of calls and paths of samples are different things, so they do not go side by side.

    Nor does a metric that has nothing to say of many rows, or that `time` has already drawn on.
    """
    trace = request.trace
    if request.by == "path":
        return []
    metrics = [m for m in trace.metrics if m.name != chosen.metric and m.form != "maxima"]
    metrics = [metric for metric in metrics if metric.of_heap == (chosen.metric in HEAP_METRICS)]
    metrics = [metric for metric in metrics if not metric.whole_run or request.selection.is_whole(trace)]
    if trace.is_recording and chosen.metric == TIME:
        metrics = [metric for metric in metrics if metric not in (trace.cpu_metric, async_time())]
    elif trace.is_recording or request.by in ("line", "address"):
        metrics = [metric for metric in metrics if not is_logged(metric)]
    others = (other for metric in metrics if (other := request.profile(metric.name)).rows)
    if trace.run.imported:
        keys = {row.key for row in chosen.rows}
        others = (other for other in others if any(row.key in keys for row in other.rows))
    return list(islice(others, _MOST_METRICS - 1))


def _chosen_columns(result: Profile, lines: list[Line], whole: float, title: str) -> list[Column]:
    rows, costs = [line.row for line in lines], [line.cost for line in lines]
    columns = [Column(title, figures(costs, result.unit)), Column("share", shares(costs, whole))]
    for name, (values, unit) in line_columns(result, lines).items():
        texts = zip(values, figures(values, unit), strict=True)
        columns.append(Column(name, ["" if value is None else text for value, text in texts]))
    if len({row.basis for row in rows} | {result.basis}) > 1:
        columns.append(Column("basis", [row.basis for row in rows], left=True))
    return columns


def _other_columns(result: Profile, rows: list[Row]) -> list[Column]:
    """No samples is a measured zero; no logged calls means that the function is not logged."""
    absent = None if result.basis == "exact" else 0
    by_key = {row.key: row.exclusive for row in result.rows}
    values = [by_key.get(row.key, absent) for row in rows]
    columns = [
        Column("exclusive", figures(values, result.unit)),
        Column("share", shares(values, result.total)),
    ]
    return [replace(column, group=f"{result.metric}, {result.basis}") for column in columns]


def _instructions_per_cycle(profiles: list[Profile], rows: list[Row], apart: bool) -> Iterator[Column]:
    """Only for rows whose samples can carry it."""
    found = {result.metric: {row.key: row for row in result.rows} for result in profiles}

    def cell(instructions: Row | None, cycles: Row | None) -> str:
        if not (instructions and cycles and cycles.exclusive):
            return UNKNOWN
        samples = instructions.exclusive_samples or 0, cycles.exclusive_samples or 0
        known = instructions.basis == cycles.basis == "exact" or samples_carry(*samples, apart)
        return f"{instructions.exclusive / cycles.exclusive:.2f}" if known else UNKNOWN

    for part, whole, meaning in pairs(found):
        if meaning == IPC:
            yield Column("IPC", [cell(found[part].get(row.key), found[whole].get(row.key)) for row in rows])


def _place(row: Row | Region) -> str:
    return f"{module_name(row.file)}:{row.line or '?'}" if row.file else UNKNOWN


def told_apart(functions: Sequence[Row] | Sequence[Region], keys: Sequence[int | None]) -> list[str]:
    """Their names. Those of different keys that would look alike have their source lines too."""
    names = [short_name(function.name) for function in functions]
    alike = Counter(name for name, _ in set(zip(names, keys, strict=True)))
    return [
        f"{name} ({_place(functions[index])})" if alike[name] > 1 and functions[index].file else name
        for index, name in enumerate(names)
    ]


def _function_names(lines: list[Line]) -> list[str]:
    rows = [line.row for line in lines]
    names = told_apart(rows, [row.region for row in rows])
    return [
        name + THROTTLED * line.row.throttled + place_of(line)
        for name, line in zip(names, lines, strict=True)
    ]


def _legend(by: str, lines: list[Line]) -> Iterator[str]:
    rows = [line.row for line in lines]
    yield from throttling_note(any(row.throttled for row in rows))
    if any(line.within for line in lines):
        yield SAMPLED_ROWS
    if any(row.name == PROBE.name for row in rows):
        yield f"{PROBE.name} is the cost of recording calls. For a filter, see `timeloom estimate`."
    if by == "address":
        yield "--format assembly lists whole functions, with their source."
    if by == "line" and not any(row.file for row in rows):
        yield "No line is known here. Lines need native code built with -g; Python's are not sampled."


def _folding_notes(request: Request, lines: list[Line]) -> Iterator[str]:
    trace, selection = request.trace, request.selection
    if request.by in ("function", "path") and foldable(trace, selection).any():
        yield _FOLDED
    if request.by == "path" and selection.fold_recursion:
        yield f"{FOLDED_RECURSION} Their own cost ends a path."
    if selection.fold_kernel and (kernel := set(kernel_regions(trace).tolist())):
        if request.by in ("line", "address"):
            yield "The kernel's cost is in its caller's row that has no line."
        if any(line.row.region in kernel for line in lines):
            yield "The kernel's functions keep the samples that have no user frame."


def _naming_columns(by: str, lines: list[Line]) -> list[Column]:
    rows = [line.row for line in lines]
    if by == "path":
        return [
            Column(
                "path",
                [" > ".join(map(short_name, r.path or ())) + THROTTLED * r.throttled for r in rows],
                left=True,
            )
        ]
    if by in (*GROUPS, "thread", "process"):
        known = [key for key in ("rank", "pid", "tid") if any(getattr(row, key) is not None for row in rows)]
        ids = [
            Column(key, [UNKNOWN if (n := getattr(r, key)) is None else str(n) for r in rows])
            for key in known
        ]
        hosts = [row.host or UNKNOWN for row in rows]
        if len(set(hosts)) > 1:
            ids.insert(0, Column("host", hosts, left=True))
        return [*ids, Column(by, [row.name for row in rows], left=True)]
    columns = []
    if by == "address":
        columns.append(Column("address", [UNKNOWN if r.address is None else f"{r.address:#x}" for r in rows]))
    if any(row.instruction for row in rows):
        columns.append(Column("instruction", [row.instruction or UNKNOWN for row in rows], left=True))
    if by in ("line", "address"):
        columns.append(Column("line", [_place(row) for row in rows], left=True))
    modules = [module_name(row.module or "") for row in rows]
    if len(set(modules) - {""}) > 1:
        columns.append(Column("module", modules, left=True))
    return [*columns, Column("function", _function_names(lines), left=True)]


def _with_titles(columns: list[Column], lines: list[Line], title: Callable[[Part], str]) -> list[Column]:
    """The first column changes its meaning with each part, so each later part begins with its own title."""
    starts = [at for at in range(1, len(lines)) if lines[at].part != lines[at - 1].part]

    def cells(column: Column) -> list[str]:
        found = list(column.cells)
        for at in reversed(starts):
            found[at:at] = ["", title(lines[at].part) * (column is columns[0])]
        return found

    return [replace(column, cells=cells(column)) for column in columns]


def _rows(
    request: Request, chosen: Profile, lines: list[Line], whole: float, title: Callable[[Part], str]
) -> Generator[str, None, list[Profile]]:
    """Returns the profiles that it shows."""
    others, rows = _others(request, chosen), [line.row for line in lines]
    columns = _chosen_columns(chosen, lines, whole, title(lines[0].part))
    if others:
        columns = [replace(column, group=f"{chosen.metric}, {chosen.basis}") for column in columns]
        columns += [column for other in others for column in _other_columns(other, rows)]
        columns += _instructions_per_cycle([chosen, *others], rows, request.trace.run.sampled_apart)
    yield from aligned(_with_titles([*columns, *_naming_columns(request.by, lines)], lines, title))
    return [chosen, *others]


def table(request: Request, footer: bool = True) -> Iterator[str]:
    top = request.most_rows(_DEFAULT_ROWS)
    if request.sort == "work":
        found = request.ranked(top)
        chosen, lines = found.profile, found.lines
        count, whole, title = found.ranking.key.size, found.whole, found.title
        yield printable(request.heading(chosen, found.ranking))
    else:
        chosen = request.profile(top=top)
        lines = [Line(Part.WORK, row, row.exclusive) for row in chosen.rows]
        count, whole, title = chosen.row_count, chosen.total, lambda part: "exclusive"
        yield printable(request.heading(chosen))
    if not lines:
        return
    yield ""
    shown = {result.metric for result in (yield from _rows(request, chosen, lines, whole, title))}
    if not footer:
        return
    yield from left_out(len(lines), count)
    if len(shown) == _MOST_METRICS and (
        rest := [m.name for m in request.trace.metrics if m.name not in shown]
    ):
        yield printable(f"... and {counted(len(rest), 'more metric')} for --metric: {', '.join(rest)}")
    if legend := [*_legend(request.by, lines), *_folding_notes(request, lines), *request.unseen_waiting()]:
        yield from ("", *legend)
