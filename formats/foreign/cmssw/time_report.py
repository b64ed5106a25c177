"""The tables that `wantSummary` prints: each module's average time, and how often it ran."""

import re
from collections import defaultdict
from decimal import Decimal

from timeloom.formats.build.builder import Builder
from timeloom.formats.foreign.cmssw.totals import Totals
from timeloom.formats.foreign.reading.figures import figure, whole
from timeloom.formats.foreign.reading.notices import SKIPPED_LINES
from timeloom.formats.model import NONE, Basis, Metric, Notice

AVERAGES = Notice(
    "timereport_averages",
    "Times are averages per event, printed to the microsecond, times the number of events: {count}.",
)
PER_EVENT = Notice(
    "timereport_per_event", "A report does not say how many events ran, so its times are per event."
)

_EVENTS = re.compile(r"Events total = ([0-9]+)")
_TITLE_WORDS = ("per", "CPU", "Visited")


class TimeReport:
    def __init__(self, builder: Builder, totals: Totals) -> None:
        self._builder, self._totals = builder, totals
        # By metric and module. The order of the metrics is that of their first use.
        self.seconds: dict[str, dict[int, Decimal]] = defaultdict(lambda: defaultdict(Decimal))
        self._calls: dict[str, dict[int, int]] = defaultdict(dict)
        self.jobs = self.all_events = 0
        self._section = ""  # The marker whose Module Summary is open.
        self._events = NONE
        self._executed: dict[int, int] = {}

    @property
    def is_cut(self) -> bool:
        return self._section == "TimeReport"

    def take(self, marker: str, rest: str) -> None:
        words = rest.split()
        if marker == "T---Report":
            self._section, self._events, self._executed = "", NONE, {}
        elif rest.lstrip().startswith("---"):
            self._section = marker if re.search(r"- +Module +Summary", rest) else ""
            if self._section == "TimeReport":
                self.jobs += 1
                self.all_events += max(0, self._events)
        elif marker == "TrigReport" and (total := _EVENTS.search(rest)):
            self._events, self._executed = whole(total[1], NONE), {}
        elif marker == self._section and words and words[0] not in _TITLE_WORDS:
            if marker == "TimeReport":
                self._times(words)
            elif len(words) == 6 and whole(words[1], NONE) != NONE:
                self._executed[self._totals.region(words[5])] = whole(words[1])
            else:
                self._builder.note(SKIPPED_LINES)

    def _times(self, words: list[str]) -> None:
        """Per event, per execution and per visit: a real time each, or a CPU time and a real time."""
        *cells, label = words
        figures = [value for value in map(figure, cells[:2]) if value is not None]
        if len(cells) not in (3, 6) or len(figures) < 2 or figure(label) is not None:
            self._builder.note(SKIPPED_LINES)
            return
        times = (
            {"real time": figures[0]}
            if len(cells) == 3
            else {"real time": figures[1], "CPU time": figures[0]}
        )
        module = self._totals.region(label)
        for name, seconds in times.items():
            metric = f"{name} per event" if self._events == NONE else name
            self.seconds[metric][module] += seconds if self._events == NONE else seconds * self._events
            before, executed = self._calls[metric].get(module, 0), self._executed.get(module, NONE)
            self._calls[metric][module] = NONE if NONE in (before, executed) else before + executed

    def add(self) -> None:
        for name, seconds in self.seconds.items():
            basis: Basis = "exact" if name.endswith("per event") else "estimated"
            self._totals.add(Metric(name, "ns", basis, "functions"), seconds, self._calls[name])
        self._builder.note(AVERAGES, self.all_events)
        self._builder.note(PER_EVENT, any(name.endswith("per event") for name in self.seconds))
