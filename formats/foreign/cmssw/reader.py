"""A log is read twice: for its totals and for what it holds, and then for its single events."""

import os
import re

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.text import decoded, encoding_of
from timeloom.formats.base.units import counted
from timeloom.formats.build.builder import Builder
from timeloom.formats.foreign.cmssw.lines import heading_of, marked_lines
from timeloom.formats.foreign.cmssw.memory import Memory, check_of
from timeloom.formats.foreign.cmssw.time_report import TimeReport
from timeloom.formats.foreign.cmssw.time_summary import TimeSummary
from timeloom.formats.foreign.cmssw.timeline import EVENT_LINE, MODULE_LINE, Timeline
from timeloom.formats.foreign.cmssw.totals import Totals
from timeloom.formats.foreign.reading.notices import CUT_SHORT, SKIPPED_LINES, UNENDED
from timeloom.formats.foreign.reading.source import Source
from timeloom.formats.model import NONE, Metric, Notice

SEVERAL = Notice("timereport_jobs", "The log holds several reports, which were added up: {count}.")
THINNED = Notice(
    "cmssw_thinned",
    "Events that ran and have no `TimeEvent>` line, as when MessageLogger has a limit: {count}.",
    missing=True,
)

_REPORT = re.compile(
    r"(?:^|\s)(?:(?:Time|Trig)Report +(?:---|per event|Events total)|Time(?:Module|Event)> [0-9]"
    r"|TimeReport> (?:Report activated|Time report complete in [0-9])|MemoryCheck: \w+ \S+ VSIZE [0-9]"
    r"|MemoryReport> (?:Peak \w+|EndJob: virtual) size [0-9]|ModuleMemoryReport> Each line)"
)
_CMSRUN = re.compile(
    r"^(?:%MSG-[a-z] |Begin processing the [0-9]+\w\w record)|  Initiating request to open", re.M
)
_THREADED = re.compile(r"setting # threads (?:[2-9]|1[0-9])|LumiSection [0-9]+ on stream [1-9]")
_HINTS = ("Report ", "Report>", "TimeModule>", "TimeEvent>", "MemoryCheck:")
_TAIL_BYTES = 1 << 20


def _tail(source: Source) -> str:
    """The end of the file as it is stored. That of a compressed one matches nothing."""
    if not source.path.is_file():
        return ""
    encoding, errors = encoding_of(source.head)
    with source.path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        if size <= len(source.head):
            return ""
        file.seek(max(0, size - _TAIL_BYTES) & ~3)
        return file.read().decode("latin-1" if encoding.startswith("utf-8") else encoding, errors)


def _has_report(text: str) -> bool:
    return any(hint in text for hint in _HINTS) and bool(_REPORT.search(text))


def recognises(source: Source) -> bool:
    """The report ends a log of any length, so the other lines of cmsRun count too."""
    head = decoded(source.head)
    if _has_report(head) or (_CMSRUN.search(head) and "Branch Name |" not in head):
        return True
    return _has_report(_tail(source))


class _Log:
    """What the first reading finds."""

    def __init__(self, builder: Builder, totals: Totals) -> None:
        self._builder = builder
        self.report, self.summary = TimeReport(builder, totals), TimeSummary(builder, totals)
        self.memory = Memory(builder, totals)
        self.modules = self.events = self.dated = self.threaded = False
        self.timing_lines = 0

    def take(self, marker: str, rest: str, heading: str) -> None:
        if marker == "TimeModule>":
            self.modules = self.modules or bool(MODULE_LINE.match(rest))
            self.timing_lines += 1
        elif not marker:
            self._follow(rest)
        elif marker == "TimeEvent>":
            self.events = self.events or bool(EVENT_LINE.match(rest))
            self.timing_lines += 1
        elif marker == "MemoryCheck:":
            if check := check_of(rest):
                self.memory.take_check(check)
                self.dated = self.dated or heading_of(heading).second is not None
            else:
                self._builder.note(SKIPPED_LINES)
        else:
            self.summary.lines_left, self.memory.in_summary = 0, marker == "ModuleMemoryReport>"
            if marker == "TimeReport>":
                self.summary.take(rest)
            elif marker == "MemoryReport>":
                self.memory.take_report(rest)
            elif not self.memory.in_summary:
                self.report.take(marker, rest)

    def _follow(self, line: str) -> None:
        if self.summary.lines_left:
            self.summary.follow(line)
        elif self.memory.in_summary:
            self.memory.follow(line)
        if "Begin processing the 1st record" in line:
            self.memory.begin_job()
        if not self.threaded and ("stream" in line or "threads" in line):
            self.threaded = bool(_THREADED.search(line))


def _calls_metric(builder: Builder, name: str, wanted: bool) -> int:
    return builder.metric(Metric(name, "ns", "exact", "calls")) if wanted else NONE


def _read_events(source: Source, timeline: Timeline) -> None:
    for marker, rest, heading in marked_lines(source):
        if marker == "TimeModule>":
            timeline.take_module(rest)
        elif marker == "TimeEvent>":
            timeline.take_event(rest)
        elif marker == "MemoryCheck:" and (check := check_of(rest)):
            timeline.take_check(check, heading_of(heading))
    timeline.finish()


def read(source: Source, builder: Builder) -> None:
    totals = Totals(source, builder)
    log = _Log(builder, totals)
    for line in marked_lines(source):
        log.take(*line)
    # The first metric is the default, so those that rank modules come first.
    log.report.add()
    modules = _calls_metric(builder, "Timing service" if log.report.seconds else "real time", log.modules)
    log.memory.add(log.threaded)
    events = _calls_metric(builder, "event time", log.events)
    log.summary.add()
    log.memory.add_peaks()
    if not builder.metrics:
        unread = f"{counted(log.timing_lines, 'line')} of the Timing service cannot be read. "
        raise TimeloomError(
            f"{source.path} is a log of cmsRun without times or memory figures. "
            f"{unread * bool(log.timing_lines)}Let the job run to its end with "
            "`process.options.wantSummary = True`, or with the service Timing or SimpleMemoryCheck."
        )
    if log.modules or log.events or log.dated:
        _read_events(source, timeline := Timeline(builder, totals, modules, events))
        ran = max(log.summary.all_events, log.report.all_events)
        builder.note(THINNED, max(0, ran - timeline.events) * log.events)
    else:
        builder.drop_timeline()
        builder.note(SKIPPED_LINES, log.timing_lines)
    jobs = max(log.report.jobs, log.summary.jobs, log.memory.jobs)
    builder.note(SEVERAL, jobs if jobs > 1 else 0)
    builder.note(CUT_SHORT if log.report.is_cut else UNENDED, log.report.is_cut or source.unended)
