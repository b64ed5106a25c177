"""A trace's processes, for people and for scripts."""

import signal
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from timeloom.formats.base.text import shell_words
from timeloom.formats.base.units import format_time
from timeloom.formats.model import NONE, Process
from timeloom.viewer.reports.columns import UNKNOWN, Column, aligned, figures, indented

_MOST_ROWS = 20


def exit_status(status: int | None) -> str:
    if status is not None and status - 128 in signal.valid_signals():
        return f"{status} ({signal.strsignal(status - 128)})"
    return "" if status is None else str(status)


def _known(time: int) -> int | None:
    return None if time == NONE else time


def process_records(processes: Sequence[Process]) -> list[dict[str, Any]]:
    """`parent` is a place in the list, as several processes may have the `ppid` as their pid."""
    places: dict[Process | None, int] = {process: place for place, process in enumerate(processes)}
    keys = "host", "pid", "ppid", "name", "label", "command", "rank", "exit_status"
    return [
        {key: getattr(each, key) for key in keys}
        | {"parent": places.get(each.parent), "start": _known(each.start), "end": _known(each.end)}
        for each in processes
    ]


def process_facts(process: Process) -> list[tuple[str, str]]:
    """Terms and texts, for what is known."""
    parent, ppid = process.parent, "" if process.ppid is None else f"pid {process.ppid}"
    facts = {
        "Command": shell_words(process.command),
        "Parent": f"{parent.label} (pid {parent.pid})".strip() if parent else ppid,
        "Started": format_time(process.start) * (process.start != NONE),
        "Ended": format_time(process.end) * (process.end != NONE),
        "Exit status": exit_status(process.exit_status),
    }
    return [(term, text) for term, text in facts.items() if text]


def place_columns(shown: Sequence[Process], every: Sequence[Process]) -> Iterator[Column]:
    """The host and the rank, where they tell processes apart, and the pid."""
    if len({process.host for process in every}) > 1:
        yield Column("host", [process.host for process in shown], left=True)
    if any(process.rank is not None for process in shown):
        yield Column("rank", ["" if process.rank is None else str(process.rank) for process in shown])
    yield Column("pid", [str(process.pid) for process in shown])


def _lineage(process: Process | None) -> Iterator[Process]:
    while process:
        yield process
        process = process.parent


def _notable(processes: Sequence[Process]) -> set[Process]:
    """The longest, each with its ancestors. A few that failed come first, however brief they were."""
    longest = sorted(processes, key=lambda process: process.start - process.end)
    failed, chosen = [process for process in longest if process.exit_status], set[Process]()
    for process in (*failed[:3], *longest):
        if len(more := chosen.union(islice(_lineage(process), _MOST_ROWS + 1))) <= _MOST_ROWS:
            chosen = more
    return chosen


def process_tree(processes: Sequence[Process]) -> Iterator[str]:
    notable = _notable(processes)
    chosen = sorted((each for each in processes if each in notable), key=lambda process: process.start)
    lines = indented({n: chosen.index(each.parent) if each.parent else NONE for n, each in enumerate(chosen)})
    shown = [chosen[place] for place in lines]
    columns = [*place_columns(shown, processes)]
    if any(process.end > process.start for process in shown):
        columns.append(Column("from", figures((_known(process.start) for process in shown), "ns")))
        columns.append(Column("lasted", figures((process.end - process.start for process in shown), "ns")))
    if any(process.exit_status is not None for process in shown):
        columns.append(Column("exit", figures(process.exit_status for process in shown)))
    labels = [lead + (chosen[place].label or UNKNOWN) for place, lead in lines.items()]
    yield from aligned([*columns, Column("process", labels, left=True)])
    if rest := len(processes) - len(shown):
        failed = sum(bool(each.exit_status) for each in processes if each not in notable)
        others = f"{rest:,} more" + f", of which {failed:,} failed" * bool(failed)
        yield f"... and {others}; --format json lists all"
