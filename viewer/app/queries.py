"""All that a browser can ask about a trace. Each question stands alone, so tabs share no view."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from bokeh.document import Document

from timeloom.analysis.activity import shown_id, thread_label, who
from timeloom.analysis.findings import clipped
from timeloom.analysis.gains import may_branch
from timeloom.formats.base.text import shell_words
from timeloom.formats.model import TIME, Region
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.viewer.app import linking, search
from timeloom.viewer.app.channel import Answer, Query, Question, width_of
from timeloom.viewer.app.comparison import Comparison
from timeloom.viewer.app.critical import Paths
from timeloom.viewer.app.panels import PANELS, changes, gains
from timeloom.viewer.app.panels.panel import Panel
from timeloom.viewer.reports.processes import process_facts
from timeloom.viewer.timeline import extents
from timeloom.viewer.timeline.labels import label
from timeloom.viewer.timeline.layout import Work, process_rows
from timeloom.viewer.timeline.overview import activity
from timeloom.viewer.timeline.raster import Window
from timeloom.viewer.timeline.rows import ROW_KINDS
from timeloom.viewer.timeline.rows.kind import Viewport
from timeloom.viewer.timeline.tracks import ThreadTracks

OVERVIEW_WIDTH = 400
_HOVERED = 240  # Characters of a command. The outline holds that of every process.
_HEAP = "heap-peak"
_GAINS = f"panel.{gains.TAB['name']}"
_CHANGES = {"name": "changes", "title": "Changes", "view": "changes", "whole": "Whole runs"}


def _window(question: Question) -> Window:
    start = int(question["start"])
    return Window(start, max(int(question["end"]), start + 1), width_of(question))


def _viewport(question: Question, row: dict[str, Any]) -> Viewport:
    window = _window(question)
    first = max(int(row["first"]), 0)
    levels = range(first, max(int(row["last"]), first))
    return Viewport(int(row["key"]), window, levels, question.get("metric"), bool(question.get("by_kind")))


def metric_choices(trace: Trace) -> list[tuple[str, str]]:
    """Names and labels. In a recording's `time`, each row has a basis of its own."""
    mixed = TIME if trace.is_recording else None
    return [(m.name, m.name if m.name == mixed else f"{m.name} ({m.basis})") for m in trace.metrics]


class Queries:
    """`channels` holds one query for each channel of a tab.

    With the runs of a `base`, the viewer compares `trace` and its `repeats` with them.
    The caller keeps all of these open. `home` is the team server's page about them.
    A trace is `growing` if it is one edition of a recording in progress.
    """

    def __init__(
        self,
        trace: Trace,
        source_roots: Sequence[Path] = (),
        base: Sequence[Trace] = (),
        repeats: Sequence[Trace] = (),
        home: str | None = None,
        growing: bool = False,
    ) -> None:
        self.trace, self._home = trace, home
        self._comparison = Comparison(base, [trace, *repeats]) if base else None
        self._source_roots = tuple(source_roots)
        self.kinds = {name: kind(trace) for name, kind in ROW_KINDS.items()}
        self._work = Work(trace)
        self.processes = process_rows(trace, self.kinds, self._work.idle)
        self._tracks = ThreadTracks(trace)
        self._activity: Answer | None = None
        paths = Paths(trace, growing)
        self.channels: dict[str, Query] = {
            "outline": self.outline,
            "overview": self.overview,
            "timeline": self.timeline,
            "levels": self.levels,
            "peak": lambda question: extents.peak(self.kinds[question["kind"]], int(question["key"])),
            "pointer": self.pointer,
            "arrows": self.arrows,
            "arrows.end": partial(linking.call_at_end, self._tracks),
            "path": lambda question: paths.on_screen(_window(question), question),
            _GAINS: paths.panel,
            **{name: partial(query, trace) for name, query in search.QUERIES.items()},
            **{f"panel.{name}": partial(self.panel, panel) for name, panel in PANELS.items()},
        }
        if self._comparison:
            self.channels[f"panel.{_CHANGES['name']}"] = partial(changes.query, self._comparison)

    def for_tab(self, document: Document) -> "Queries":
        """Those that answer one tab. A trace that does not change needs none of its own."""
        return self

    @property
    def usual_metric(self) -> str:
        """The one that the page opens on."""
        if self._comparison:
            return self._comparison.usual_metric
        if _HEAP in (metric.name for metric in self.trace.metrics if metric.whole_run):
            return _HEAP  # What `--heap` was passed for.
        return self.trace.default_metric.name if self.trace.default_metric else ""

    def outline(self, question: Question) -> Answer:
        """What stays the same however the trace is looked at."""
        trace, command = self.trace, self.trace.run.command
        threads = (who(trace, index) for index in range(len(trace.threads)))
        runners = (
            each.owner if tasks else None for each, tasks in zip(trace.threads, trace.task_lanes, strict=True)
        )
        panels = [
            {"name": name, "title": each.title, "view": each.view}
            for name, each in PANELS.items()
            if each.suits(trace)
        ] + [gains.TAB] * may_branch(trace)
        cpu = dict(
            zip(
                trace.processes,
                np.bincount(trace.thread_processes, self._work.times, len(trace.processes)),
                strict=True,
            )
        )
        idle = self._work.idle.tolist()
        return {
            "name": trace.path.name,
            "home": self._home,
            "base": self._comparison.base_name if self._comparison else None,
            "command": shell_words(command),
            "short_command": shell_words([word.rpartition("/")[2] for word in command[:1]] + command[1:]),
            "duration": trace.duration,
            "has_timeline": trace.has_timeline,
            "events": trace.events,
            "samples": trace.samples,
            "links": trace.links,
            "complete": trace.complete,
            "warnings": list(trace.warnings),
            "threads": [
                (each.name, each.tid, each.rank, each.lane, thread_label(each), shown_id(each), runner)
                for each, runner in zip(threads, runners, strict=True)
            ],
            "processes": [
                {
                    "host": process.host,
                    "pid": process.pid,
                    "label": process.label,
                    "subject": process.label.removeprefix(process.name).strip() or process.name,
                    "colour": label(Region(process.name))[1],
                    "rank": process.rank,
                    "status": process.exit_status,
                    "facts": [(term, clipped(text, _HOVERED)) for term, text in process_facts(process)],
                    "rows": [
                        (
                            kind,
                            row.key,
                            row.thread,
                            row.levels,
                            row.usual,
                            row.title,
                            int(row.states),
                            int(row.asked),
                            int(idle[row.thread]),
                        )
                        for kind, row in rows
                    ],
                }
                for process, rows in self.processes.items()
            ],
            # Apart, as these change in every edition of a live trace.
            "lives": [(process.start, process.end, round(cpu[process])) for process in self.processes],
            "painters": {name: kind.painter for name, kind in self.kinds.items()},
            "panels": [_CHANGES, *panels] if self._comparison else panels,
        }

    def overview(self, question: Question) -> Answer:
        if self._activity is None:
            self._activity = {"activity": activity(self.trace, OVERVIEW_WIDTH)}
        return self._activity

    def timeline(self, question: Question) -> Answer:
        rows = question["rows"]
        return {"drawings": [self.kinds[row["kind"]].draw(_viewport(question, row)) for row in rows]}

    def levels(self, question: Question) -> Answer:
        start, kind, metric = int(question["start"]), self.kinds["flame"], question.get("metric")
        end = max(int(question["end"]), start + 1)
        return {
            "levels": [
                extents.flame_levels(kind, int(each), start, end, metric) for each in question["threads"]
            ]
        }

    def pointer(self, question: Question) -> Answer:
        row = question["row"]
        return self.kinds[row["kind"]].describe(_viewport(question, row), question["target"])

    def arrows(self, question: Question) -> Answer:
        return linking.arrows_on_screen(self._tracks, _window(question), question)

    def panel(self, panel: Panel, question: Question) -> Answer:
        threads = question.get("threads")
        selection = Selection(
            metric=question.get("metric"),
            start=question.get("start"),
            end=question.get("end"),
            threads=tuple(threads) if threads else None,
            unfold=bool(question.get("unfold")),
        )
        options = {**question.get("options", {}), "source_roots": self._source_roots}  # Never the browser's.
        metric = selection.chosen_metric(self.trace)
        if not (metric.whole_run if self.trace.has_timeline else metric.of_heap):
            return panel.query(self.trace, selection, options)
        if panel.of_time:
            metrics = self.trace.default_metric, *self.trace.metrics
            usual = next((each for each in metrics if each and not each.whole_run), metrics[0])
            return panel.query(self.trace, replace(selection, metric=usual.name if usual else None), options)
        return panel.query(self.trace, replace(selection, start=None, end=None), options) | {
            "whole_run": True
        }

    def warm_up_questions(self) -> list[tuple[str, Question]]:
        """Questions that run every kernel but the critical path's, so that no first zoom waits for one."""
        window = {"start": 1, "end": max(self.trace.duration // 2, 2), "width": 64}
        rows = [
            {"kind": kind, "key": row.key, "first": 0, "last": 2}
            for own in list(self.processes.values())[:4]
            for kind, row in own[:4]
        ]
        panels = [(name, window) for name in self.channels if name.startswith("panel.") and name != _GAINS]
        return [("timeline", {**window, "rows": rows}), ("overview", {}), *panels]
