"""What the Timing service prints as a job ends."""

import re
from collections import defaultdict
from decimal import Decimal

from timeloom.formats.build.builder import Builder
from timeloom.formats.foreign.cmssw.totals import Totals
from timeloom.formats.foreign.reading.figures import FIGURE
from timeloom.formats.model import Metric, Notice

UNFINISHED_JOB = Notice(
    "cmssw_unfinished",
    "The Timing service began and never printed its summary, so the log lacks the end of a job.",
    missing=True,
)

_COMPLETE = re.compile(rf"Time report complete in ({FIGURE}) seconds")
_SECTION = re.compile(r"\b(Time|CPU|Processing) Summary:")
_NAME = r"(?:Min|Max|Avg|Total|EventSetup|Event Throughput|Number of Events)[-\w ]{0,20}"
_ROW = re.compile(rf"(?:^|\s)({_NAME}): +({FIGURE})(?: ev/s)?\s*$")
_LONGEST = 40  # Lines of a summary.
_METRICS = {"Time": "job time", "CPU": "job CPU time"}

_Rows = dict[str, Decimal]


def _parts(rows: _Rows) -> _Rows:
    """They add up to the job. Figures have six digits, so what remains of it can come out below zero."""
    job, loop, before = map(rows.get, ("Total job", "Total loop", "Total init"))
    if job is None:
        return {}
    if not loop:  # It is 0 if no run ended.
        return {"whole job": job}
    outside = max(Decimal(), job - loop)
    if before is None or before + loop > job * Decimal("1.0001"):
        return {"event loop": loop, "outside the loop": outside}
    return {"before the loop": before, "event loop": loop, "after the loop": max(Decimal(), outside - before)}


class TimeSummary:
    def __init__(self, builder: Builder, totals: Totals) -> None:
        self._builder, self._totals = builder, totals
        self.jobs = self.all_events = 0
        self.lines_left = 0  # In which more of the summary may come.
        self._begun = 0
        self._section = ""
        self._printed: dict[str, _Rows] = {}  # The latest job's, by section.
        self._seconds: dict[str, dict[int, Decimal]] = defaultdict(lambda: defaultdict(Decimal))

    def take(self, rest: str) -> None:
        """What follows `TimeReport>`."""
        if "Report activated" in rest:
            self._begun += 1
        elif found := _COMPLETE.search(rest):
            self._end_job()
            self.jobs, self.lines_left, self._section = self.jobs + 1, _LONGEST, "Time"
            self._printed = {"Time": {"Total job": Decimal(found[1])}}

    def follow(self, line: str) -> None:
        """A line with no marker. A row counts once, so that later output cannot overwrite it."""
        self.lines_left -= 1
        if found := _SECTION.search(line):
            self._section = found[1]
        elif found := _ROW.search(line):
            self._printed.setdefault(self._section, {}).setdefault(found[1], Decimal(found[2]))

    def _end_job(self) -> None:
        for section, name in _METRICS.items():
            for part, seconds in _parts(self._printed.get(section, {})).items():
                self._seconds[name][self._totals.region(part)] += seconds
        self.all_events += int(self._printed.get("Processing", {}).get("Number of Events", 0))

    def add(self) -> None:
        self._end_job()
        for name, seconds in self._seconds.items():
            self._totals.add(Metric(name, "ns", "exact", "functions"), seconds)
        self._builder.note(UNFINISHED_JOB, self._begun > self.jobs)
        for section, rows in self._printed.items() if self.jobs == 1 else ():
            for name, value in rows.items():
                unit = " a second" if "Throughput" in name else "" if "Number" in name else " s"
                self._builder.run.settings[f"{'CPU ' * (section == 'CPU')}{name.lower()}"] = f"{value}{unit}"
