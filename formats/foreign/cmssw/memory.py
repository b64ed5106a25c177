"""What the SimpleMemoryCheck service prints. Its figures are the whole process's, in units of 2^20 bytes."""

import re
from collections import defaultdict
from decimal import Decimal
from typing import NamedTuple

from timeloom.formats.build.builder import Builder
from timeloom.formats.foreign.cmssw.totals import Totals
from timeloom.formats.foreign.reading.figures import FIGURE
from timeloom.formats.foreign.reading.notices import NEGATIVE, SKIPPED_LINES
from timeloom.formats.model import UNKNOWN, Metric, Notice

SHARED = Notice(
    "cmssw_shared_memory",
    "The job had several threads, so a module's memory figures include what others took meanwhile.",
)
SHRANK = Notice(NEGATIVE.name, "Modules that gave memory back have a negative VSIZE change: {count}.")

SIZES = ("RSS", "VSIZE")

_SIGNED = f"-?{FIGURE}"
_CHECK = re.compile(rf"({FIGURE})\s+({_SIGNED})\s+RSS\s+({FIGURE})\s+({_SIGNED})(?!\S)")
_PEAK = re.compile(rf"Peak (virtual|rss) size ({FIGURE}) Mbytes")
_END = re.compile(rf"EndJob: virtual size ({FIGURE}) Mbytes, RSS ({FIGURE}) Mbytes")
_MODULE = re.compile(
    rf"([0-9]{{1,18}})(?: avg = ({_SIGNED}))? max = ({FIGURE}) run: [0-9]+ (?:lumi: [0-9]+ )?event: [0-9]+"
    rf"(?: early total: ({FIGURE}) max: ({FIGURE}))?\s*"
)
_OF_MODULES = ("module", "ctor", "beginJob")
_KINDS = (*_OF_MODULES, "pre-ctor", "event", "sampling", "earlyTermination")
_PRECISION = Decimal("2e-5")  # Of a difference of two figures that have six digits.


class Check(NamedTuple):
    """One `MemoryCheck:` line. Its pairs are in the order of SIZES."""

    module: str  # Empty if it is of none.
    sizes: tuple[Decimal, Decimal]
    rises: tuple[Decimal, Decimal]  # Over what the service holds to be the greatest so far.


def is_check(rest: str) -> bool:
    """Whether what follows `MemoryCheck:` is meant as a reading, and is not a heading or a remark."""
    return rest.lstrip().partition(" ")[0] in _KINDS


def check_of(rest: str) -> Check | None:
    who, _, figures = rest.partition(" VSIZE ")
    if not (found := _CHECK.match(figures.lstrip())) or ":" not in who:
        return None
    kind, label = who.split(maxsplit=1)[0], who.rpartition(":")[2].strip()
    vsize, vsize_rise, rss, rss_rise = map(Decimal, found.groups())
    return Check(label if kind in _OF_MODULES else "", (rss, vsize), (rss_rise, vsize_rise))


def _is_another_job(bases: list[Decimal], last: Check) -> bool:
    """Within a job, the service lowers one of its greatest sizes only as it raises the other."""
    rows = list(zip(bases, last.sizes, last.rises, strict=True))
    fell = any(base < size * (1 - _PRECISION) for base, size, _ in rows)
    return fell and not any(base > max(size, size - rise) * (1 + _PRECISION) for base, size, rise in rows)


class Memory:
    def __init__(self, builder: Builder, totals: Totals) -> None:
        self._builder, self._totals = builder, totals
        self.jobs = 0
        self.in_summary = False
        self._last: Check | None = None  # Of this job's modules.
        self._marks: list[Decimal] = []  # The greatest sizes of this job so far.
        self._peaks: dict[str, Decimal] = {}
        self._growth: dict[str, dict[int, Decimal]] = {size: defaultdict(Decimal) for size in SIZES}
        self._changes: dict[int, Decimal] = defaultdict(Decimal)
        self._early: dict[int, Decimal] = defaultdict(Decimal)
        self._largest: dict[int, Decimal] = defaultdict(Decimal)
        self._facts: dict[str, str] = {}

    def _saw(self, name: str, size: Decimal) -> None:
        if size > self._peaks.get(name, 0):
            self._peaks[name] = size

    def take_check(self, check: Check) -> None:
        """A module's growth is by how much it raised the job's greatest size.

        The printed rises do not add up to that. Until 2023 a new greatest RSS lowered the service's greatest
        VSIZE and the reverse, so the same rise came again. Since then a size below its greatest gives a
        negative figure on line after line.
        """
        for name, size in zip(SIZES, check.sizes, strict=True):
            self._saw(name, size)
        if not check.module:
            return
        bases = [size - rise for size, rise in zip(check.sizes, check.rises, strict=True)]
        if self._last is None or _is_another_job(bases, self._last):
            self._marks = bases.copy()
        self._last, module = check, self._totals.region(check.module)
        for place, name in enumerate(SIZES):
            size, base, mark = check.sizes[place], bases[place], self._marks[place]
            rise = check.rises[place] if base >= mark * (1 - _PRECISION) else size - mark
            self._growth[name][module] += max(rise, Decimal())
            if base > mark * (1 + _PRECISION):  # A line is missing, or a reading was of no module.
                self._growth[name][self._totals.region(UNKNOWN.name)] += base - mark
            self._marks[place] = max(mark, base, size)

    def begin_job(self) -> None:
        self._last = None

    def take_report(self, rest: str) -> None:
        """What follows `MemoryReport>`. Its key events are not read, as none need have the greatest RSS."""
        self.begin_job()
        if found := _PEAK.search(rest):
            self.jobs += found[1] == "virtual"
            self._saw(name := "VSIZE" if found[1] == "virtual" else "RSS", Decimal(found[2]))
            self._facts[f"peak {name} after an event"] = f"{found[2]} MiB"
        elif found := _END.search(rest):
            self._facts |= {"VSIZE at the end": f"{found[1]} MiB", "RSS at the end": f"{found[2]} MiB"}

    def follow(self, line: str) -> None:
        """A line after `ModuleMemoryReport>`."""
        before, _, rest = line.partition(": n = ")
        if not (words := before.split()) or " max = " not in rest:
            return
        if not (found := _MODULE.fullmatch(rest)):
            self._builder.note(SKIPPED_LINES)
            return
        module = self._totals.region(words[-1])
        runs, average, largest, early, largest_early = (Decimal(each or 0) for each in found.groups())
        self._changes[module] += runs * average
        self._largest[module] = max(self._largest[module], largest, largest_early)
        if early:
            self._early[module] += early

    def add(self, threaded: bool) -> None:
        """The figures of modules."""
        sums = {f"{name} growth": figures for name, figures in self._growth.items()}
        sums |= {"VSIZE change": self._changes, "early VSIZE change": self._early}
        for name, figures in sums.items():
            self._totals.add(Metric(name, "bytes", "estimated", "functions"), figures)
        self._totals.add(Metric("largest VSIZE change", "bytes", "estimated", "maxima"), self._largest)
        self._builder.note(SHRANK, sum(change < 0 for change in self._changes.values()))
        self._builder.note(SHARED, threaded and any(sums.values()))

    def add_peaks(self) -> None:
        for name in filter(self._peaks.__contains__, SIZES):
            peak = {self._totals.region("whole job"): self._peaks[name]}
            self._totals.add(Metric(f"peak {name}", "bytes", "estimated", "maxima"), peak)
        if self.jobs == 1:
            self._builder.run.settings |= self._facts
