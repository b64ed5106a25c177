"""The page that sums up a suite and leads to its reports."""

import os
import re
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from timeloom.analysis.diff.changes import Change, Diff
from timeloom.formats.base.names import display_name, printable
from timeloom.formats.base.outputs import whole_file
from timeloom.formats.base.units import counted, format_value
from timeloom.viewer.reports.diff import signed
from timeloom.viewer.reports.html.page import render
from timeloom.workflows.suite.folder import INDEX
from timeloom.workflows.suite.options import SuiteOptions
from timeloom.workflows.suite.outcomes import Outcome
from timeloom.workflows.suite.tools import command_text

_TAIL_LINES, _TAIL_CHARACTERS, _SEARCHED_BYTES = 20, 4000, 1 << 16
_SUMMARY = re.compile(r"timeloom: (?:building the trace|the program has no instrumented|wrote )")
_CHANGES = 5
_RELEASES = 12


def _tail(log: Path) -> str:
    """Without the summary of a recording, which would crowd out the program's last words."""
    try:
        with log.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _SEARCHED_BYTES))
            text = file.read().decode(errors="replace")
    except OSError:
        return ""
    if "timeloom: wrote " in text:
        text = _SUMMARY.split(text, maxsplit=1)[0].strip() or text  # Unless it said nothing.
    lines = text[-_TAIL_CHARACTERS:].splitlines()
    return "\n".join(printable(line.expandtabs()) for line in lines[-_TAIL_LINES:])


def total_change(diff: Diff) -> str:
    total = diff.total
    return signed(total.change, diff.unit) if total.relative is None else f"{total.relative:+.1%}"


def _causes(diff: Diff) -> str:
    names = ("the total" if row is diff.total else display_name(row.name) for row in diff.regressions)
    return ", ".join(list(names)[:_CHANGES])


def _largest_changes(diff: Diff) -> list[Change]:
    """What is significant comes first, so that noise cannot crowd it out."""
    rows = sorted((r for r in diff.rows if r.change), key=lambda r: (not r.significant, -abs(r.change)))
    return rows[:_CHANGES]


def summary_lines(top: Path, outcomes: Sequence[Outcome]) -> Iterator[str]:
    for outcome in outcomes:
        line = f"{outcome.status:9}  {outcome.workload.name}"
        if outcome.problem:
            line += f": {outcome.problem}"
        elif outcome.total is not None:
            line += f": {outcome.metric} {format_value(outcome.total, outcome.unit)}"
            line += f" ({total_change(outcome.diff)})" if outcome.diff else ""
            line += f", in {_causes(outcome.diff)}" if outcome.diff and outcome.diff.regressed else ""
        yield printable(line)
    yield printable(f"Open {top / INDEX}")


def write_index(
    title: str, labels: Mapping[str, str], options: SuiteOptions, outcomes: Sequence[Outcome]
) -> None:
    top = options.output
    page = render(
        "suite.html",
        title=title,
        labels=labels,
        base=options.base,
        limit=options.fail_above,
        written=time.strftime("%Y-%m-%d %H:%M %Z"),
        outcomes=outcomes,
        counts=Counter(outcome.status for outcome in outcomes),
        most_releases=_RELEASES,
        link=lambda path: path.relative_to(top).as_posix(),
        tail=_tail,
        causes=_causes,
        display_name=display_name,
        signed=signed,
        counted=counted,
        command_text=command_text,
        total_change=total_change,
        largest_changes=_largest_changes,
    )
    with whole_file(top / INDEX, force=True) as temporary:
        temporary.write_text(page, "utf-8")
