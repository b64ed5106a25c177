"""The time of each module in a log of CMSSW's cmsRun: its TimeReport, or the Timing service's lines."""

import os
import re
from collections import Counter, defaultdict
from decimal import Decimal

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.text import decoded, encoding_of
from timeloom.formats.build.builder import Builder
from timeloom.formats.foreign.reading.figures import figure, whole
from timeloom.formats.foreign.reading.notices import CUT_SHORT, SKIPPED_LINES, UNENDED
from timeloom.formats.foreign.reading.source import Source
from timeloom.formats.model import NONE, Basis, Metric, Notice, Region, RegionKind

AVERAGES = Notice(
    "timereport_averages",
    "Times are averages per event, printed to the microsecond, times the number of events: {count}.",
)
SEVERAL = Notice("timereport_jobs", "The log holds several reports, which were added up: {count}.")
PER_EVENT = Notice(
    "timereport_per_event", "A report does not say how many events ran, so its times are per event."
)

_REPORT = re.compile(r"(?:^|\s)(?:(?:Time|Trig)Report +(?:---|per event|Events total)|TimeModule> [0-9])")
_CMSRUN = re.compile(
    r"^(?:%MSG-[a-z] |Begin processing the [0-9]+\w\w record)|  Initiating request to open", re.M
)
_MARKER = re.compile(r"(?:^|\s)(TimeReport|TrigReport|TimeModule>|T---Report)\s")
_EVENTS = re.compile(r"Events total = ([0-9]+)")
_TITLE_WORDS = ("per", "CPU", "Visited")
_TAIL_BYTES = 1 << 20
_NS = 10**9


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


def recognises(source: Source) -> bool:
    """The report ends a log of any length, so the other lines of cmsRun count too."""
    head = decoded(source.head)
    if _REPORT.search(head) or (_CMSRUN.search(head) and "Branch Name |" not in head):
        return True
    tail = _tail(source)
    return ("Report " in tail or "TimeModule>" in tail) and bool(_REPORT.search(tail))


class _Log:
    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        # By metric and module. The order of the metrics is that of their first use.
        self.seconds: dict[str, dict[str, Decimal]] = defaultdict(lambda: defaultdict(Decimal))
        self.calls: dict[str, dict[str, int]] = defaultdict(dict)
        self.timed: dict[str, Decimal] = defaultdict(Decimal)  # From the Timing service.
        self.executions: Counter[str] = Counter()
        self.reports = self.all_events = 0
        self.section = ""  # The marker whose Module Summary is open.
        self._events = NONE
        self._executed: dict[str, int] = {}

    def take(self, marker: str, rest: str) -> None:
        words = rest.split()
        if marker == "TimeModule>":
            self._execution(words)
        elif marker == "T---Report":
            self.section, self._events, self._executed = "", NONE, {}
        elif rest.lstrip().startswith("---"):
            self.section = marker if re.search(r"- +Module +Summary", rest) else ""
            if self.section == "TimeReport":
                self.reports += 1
                self.all_events += max(0, self._events)
        elif marker == "TrigReport" and (total := _EVENTS.search(rest)):
            self._events, self._executed = whole(total[1], NONE), {}
        elif marker == self.section and words and words[0] not in _TITLE_WORDS:
            if marker == "TimeReport":
                self._times(words)
            elif len(words) == 6 and whole(words[1], NONE) != NONE:
                self._executed[words[5]] = whole(words[1])
            else:
                self.builder.note(SKIPPED_LINES)

    def _execution(self, words: list[str]) -> None:
        """Event, run, label, class and seconds."""
        seconds = figure(words[4]) if len(words) >= 5 and words[0].isdecimal() else None
        if seconds is not None:
            self.timed[words[2]] += seconds
            self.executions[words[2]] += 1
        elif not words or words[0].isdecimal():
            self.builder.note(SKIPPED_LINES)

    def _times(self, words: list[str]) -> None:
        """Per event, per execution and per visit: a real time each, or a CPU time and a real time."""
        *cells, label = words
        figures = [value for value in map(figure, cells[:2]) if value is not None]
        if len(cells) not in (3, 6) or len(figures) < 2 or figure(label) is not None:
            self.builder.note(SKIPPED_LINES)
            return
        times = (
            {"real time": figures[0]}
            if len(cells) == 3
            else {"real time": figures[1], "CPU time": figures[0]}
        )
        for name, seconds in times.items():
            metric = f"{name} per event" if self._events == NONE else name
            self.seconds[metric][label] += seconds if self._events == NONE else seconds * self._events
            before, executed = self.calls[metric].get(label, 0), self._executed.get(label, NONE)
            self.calls[metric][label] = NONE if NONE in (before, executed) else before + executed


def _add(
    builder: Builder, name: str, seconds: dict[str, Decimal], calls: dict[str, int], basis: Basis
) -> None:
    metric = builder.metric(Metric(name, "ns", basis, "functions"))
    regions = [builder.region(Region(label, kind=RegionKind.MANUAL)) for label in seconds]
    times, counts = [round(value * _NS) for value in seconds.values()], [calls[label] for label in seconds]
    known = any(count != NONE for count in counts)
    builder.add_function_totals(builder.thread("", 0, 0), metric, regions, times, counts if known else None)


def read(source: Source, builder: Builder) -> None:
    builder.drop_timeline()
    log = _Log(builder)
    for line in source.lines():
        # Batch systems put a prefix before each line.
        if ("Report" in line or "TimeModule>" in line) and (found := _MARKER.search(line)):
            log.take(found[1], line[found.end() :])
    if not log.seconds and not log.timed:
        raise TimeloomError(
            f"{source.path} is a log of cmsRun without the times of its modules. "
            "Let the job run to its end with `process.options.wantSummary = True`."
        )
    for name, seconds in log.seconds.items():
        _add(builder, name, seconds, log.calls[name], "exact" if name.endswith("per event") else "estimated")
    if log.timed:
        _add(builder, "Timing service" if log.seconds else "real time", log.timed, log.executions, "exact")
    builder.note(AVERAGES, log.all_events)
    builder.note(SEVERAL, log.reports if log.reports > 1 else 0)
    builder.note(PER_EVENT, any(name.endswith("per event") for name in log.seconds))
    cut = log.section == "TimeReport"
    builder.note(CUT_SHORT if cut else UNENDED, cut or source.unended)
