"""A critical path, for people and for scripts."""

import json
import textwrap
from collections.abc import Iterator
from dataclasses import asdict, fields

import numpy as np

from timeloom.analysis.critical.critical import ASSUMPTIONS
from timeloom.analysis.critical.results import CriticalPath, Step
from timeloom.formats.base.names import printable, short_name
from timeloom.formats.base.units import counted, format_time
from timeloom.viewer.reports.columns import Column, aligned, figures, shares
from timeloom.viewer.reports.request import left_out

_WIDTH = 100
_WORTH_A_LINE = 0.001  # Of the duration.


def _row_lines(result: CriticalPath, top: int | None) -> Iterator[str]:
    least = _WORTH_A_LINE * result.duration * (top is not None)
    ranked = {gain.name for gain in result.gains}
    rows = [r for r in result.rows if r.on_path >= least or r.total >= 10 * least or r.name in ranked][:top]
    columns = [
        Column("on path", figures((row.on_path for row in rows), "ns")),
        Column("share", shares((row.on_path for row in rows), result.duration)),
    ]
    for key in ("blocked", "preempted"):
        if any(getattr(row, key) > 10 * least for row in rows):
            columns.append(Column(key, figures((getattr(row, key) for row in rows), "ns")))
    columns.append(Column("inclusive", figures((row.inclusive for row in rows), "ns")))
    columns.append(Column("all threads", figures((row.total for row in rows), "ns")))
    if len({row.basis for row in rows}) > 1:
        columns.append(Column("basis", [row.basis for row in rows], left=True))
    yield from aligned([*columns, Column("name", [short_name(row.name) for row in rows], left=True)])
    yield from left_out(len(rows), len(result.rows))


def _step_lines(result: CriticalPath, most: int) -> Iterator[str]:
    count = len(result.steps)
    longest = np.sort(np.argsort(-result.steps.rows[1], kind="stable")[: most or None])
    steps = [result.steps[place] for place in longest.tolist()]
    yield f"the {len(steps)} longest of its {count:,} steps:" if len(steps) < count else "its steps:"
    yield from aligned(
        [
            Column("start", figures((step.start for step in steps), "ns")),
            Column("duration", figures((step.duration for step in steps), "ns")),
            Column("after", [step.after or "" for step in steps], left=True),
            Column("thread", [step.thread for step in steps], left=True),
            Column("mostly in", [short_name(step.name) for step in steps], left=True),
        ]
    )


def _percent(share: float) -> str:
    return f"{100 * share:g}%"


def _what_if_lines(result: CriticalPath) -> Iterator[str]:
    cores = f"estimated, on {counted(result.cores, 'core')}" if result.cores else "estimated"
    if result.predicted is not None:
        changes = " and ".join(f"{name} took {_percent(cut)} less" for name, cut in result.what_if.items())
        gain = result.duration - result.predicted
        yield printable(
            f"if {changes} time: {format_time(result.predicted)}, a gain of {format_time(gain)} or"
            f" {shares([gain], result.duration)[0]} ({cores})"
        )
    else:
        doubted = any(gain.at_most for gain in result.gains)
        yield f"if one of these took {_percent(result.gains[0].faster)} less time ({cores}):"
        yield from aligned(
            [
                Column("gain", figures((gain.gain for gain in result.gains), "ns")),
                Column("share", shares((gain.gain for gain in result.gains), result.duration)),
                *[Column("or up to", figures((gain.at_most for gain in result.gains), "ns"))] * doubted,
                Column("then", figures((gain.predicted for gain in result.gains), "ns")),
                Column("name", [short_name(gain.name) for gain in result.gains], left=True),
            ]
        )
    yield from textwrap.wrap(ASSUMPTIONS, _WIDTH)


def critical_lines(result: CriticalPath, top: int | None, steps: int) -> Iterator[str]:
    subject = f"the slowest call of {short_name(result.call)}" if result.call else "the run"
    threads = counted(np.unique(result.steps.rows[2]).size, "thread")
    yield printable(f"critical path of {subject}: {format_time(result.duration)}, through {threads}")
    for part in (_row_lines(result, top), _step_lines(result, steps)):
        yield ""
        yield from part
    if result.predicted is not None or result.gains:
        yield ""
        yield from _what_if_lines(result)


def critical_json(result: CriticalPath, top: int | None) -> Iterator[str]:
    """With each step on a line of its own, so that a million of them need no second copy."""
    facts = {each.name: getattr(result, each.name) for each in fields(result) if each.name != "steps"}
    facts |= {"rows": list(map(asdict, result.rows[:top])), "gains": list(map(asdict, result.gains))}
    yield json.dumps(facts, indent=1)[:-2] + ',\n "steps": ['
    tails: dict[tuple[object, ...], str] = {}
    for number, step in enumerate(result.steps, 1 - len(result.steps)):
        if (tail := tails.get(rest := step[2:])) is None:
            tail = tails[rest] = json.dumps(dict(zip(Step._fields[2:], rest, strict=True)))[1:]
        yield f'  {{"start": {step[0]}, "duration": {step[1]}, {tail}{"," if number else ""}'
    yield " ]\n}"
