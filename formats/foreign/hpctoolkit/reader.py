"""HPCToolkit's experiment.xml: a tree of calling contexts, with values on its nodes."""

import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from timeloom.formats.base.errors import DamagedError, TimeloomError
from timeloom.formats.build.builder import Builder
from timeloom.formats.foreign.hpctoolkit.metrics import Column, unit_of
from timeloom.formats.foreign.hpctoolkit.threads import Floats, add_up_to, thread_files
from timeloom.formats.foreign.reading.figures import BAD_FIGURES, whole
from timeloom.formats.foreign.reading.notices import ROUNDED
from timeloom.formats.foreign.reading.regions import region_named
from timeloom.formats.foreign.reading.source import Source
from timeloom.formats.foreign.reading.stacks import StackTotals
from timeloom.formats.foreign.reading.tasks import Tasks
from timeloom.formats.foreign.reading.xml_stream import Element, elements, has_root
from timeloom.formats.model import NONE, UNKNOWN_INDEX, Location, Metric, Notice, RegionKind

STATISTICS = Notice(
    "hpctoolkit_statistics", "Means, deviations and extremes over threads do not add up, and were left out."
)
THREADS_SUMMED = Notice(
    "hpctoolkit_threads",
    "The .metric-db files do not add up to experiment.xml, so its sums over all threads are shown.",
)
UNNAMED = Notice(
    "unnamed_frames", "Frames whose procedure is not defined are shown as [unknown]: {count}.", missing=True
)
UNACCOUNTED = Notice(
    "hpctoolkit_total",
    "Metrics whose statements do not add up to the total that the file states: {count}.",
    missing=True,
)

_ROOT = "HPCToolkitExperiment"
_DATA = "SecCallPathProfileData"
_SCOPES = ("PF", "Pr", "L", "C", "S")
_PLACEHOLDERS = ("<program root>", "<thread root>", "<partial call paths>", "<no activity>")
_DATABASES = (b"HPCTOOLKITmeta", b"HPCTOOLKITprof", b"HPCTOOLKITctxt", b"HPCTOOLKITtrce", b"HPCPROF-tmsdb")
_PRECISION = 2e-5  # Of a difference between values that have six digits.


def recognises(source: Source) -> bool:
    return source.head.startswith(_DATABASES) or has_root(source, _ROOT)


def _sparse_database(source: Source) -> TimeloomError:
    return TimeloomError(
        f"{source.path} belongs to an HPCToolkit database that keeps its values in profile.db, which cannot "
        "be read. Make the database with an hpcprof that writes experiment.xml of version 2."
    )


@dataclass(frozen=True, slots=True)
class _Scope:
    frame: int  # The row of the nearest frame.
    file: str
    row: int  # NONE unless it is a frame or a statement.


class _Experiment:
    """A row is a frame or a statement. Loops, call sites and inlined code only repeat their values."""

    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.columns: dict[str, Column] = {}
        self.thread_columns: dict[Column, int] = {}
        self.values: dict[str, dict[int, float]] = defaultdict(dict)  # By column, then by row.
        self.totals: dict[str, float] = {}
        self.nodes: list[int] = []
        self.frames: list[int] = []  # A statement's frame. A frame is its own.
        self.locations: list[int] = []
        self.callers: dict[int, tuple[int, int]] = {}  # For a frame, its caller and its own region.
        self._names: dict[tuple[str, str], str] = {}
        self._regions: dict[tuple[str, str], int] = {}
        self._scopes = [_Scope(NONE, "", NONE)]

    def open(self, element: Element) -> None:
        tag = element.tag
        if tag == "M":
            self._value(element)
        elif tag in _SCOPES:
            self._scopes.append(self._scope(element, self._scopes[-1]))
        elif tag in ("LoadModule", "File", "Procedure"):
            self._names[tag, element.get("i")] = element.get("n")
        elif tag == "Metric":
            self.columns[element.get("i")] = Column.named(element.get("n"), element.get("t"))
        elif tag == "MetricDB":
            column = Column.named(element.get("n"), element.get("t"))
            self.thread_columns[column] = whole(element.get("db-id"), NONE)
        elif tag == "Header" and element.get("n"):
            self.builder.run.command = [element.get("n")]

    def close(self, element: Element) -> None:
        if element.tag in _SCOPES:
            self._scopes.pop()

    def _name(self, table: str, key: str) -> str:
        """Without tables, the attributes hold the names themselves."""
        return self._names.get((table, key), "" if key.isdecimal() else key)

    def _region(self, element: Element, file: str) -> int:
        name, module = self._name("Procedure", element.get("n")), self._name("LoadModule", element.get("lm"))
        if not name:
            self.builder.note(UNNAMED)
            return UNKNOWN_INDEX
        key = name, f"{module}\0{file}"
        if key not in self._regions:
            kind = RegionKind.ARTIFICIAL if name in _PLACEHOLDERS else RegionKind.NATIVE
            region = region_named(name, module, file, whole(element.get("l")), kind)
            self._regions[key] = self.builder.region(region)
        return self._regions[key]

    def _scope(self, element: Element, outer: _Scope) -> _Scope:
        file = self._name("File", element.get("f")) if "f" in element.attributes else outer.file
        if file.startswith(("<unknown file>", "~unknown-file~", "[")):
            file = ""
        if element.tag not in ("PF", "S"):
            return _Scope(outer.frame, file, NONE)
        row, frame, location = len(self.nodes), outer.frame, NONE
        if element.tag == "PF":
            frame, self.callers[row] = row, (outer.frame, self._region(element, file))
        elif frame == NONE:
            frame, self.callers[row] = row, (NONE, UNKNOWN_INDEX)
        elif line := whole(element.get("l")):
            location = self.builder.location(Location(0, file, line))
        self.nodes.append(whole(element.get("i")))
        self.frames.append(frame)
        self.locations.append(location)
        return _Scope(frame, file, row)

    def _value(self, element: Element) -> None:
        row, key = self._scopes[-1].row, element.get("n")
        if row == NONE and element.inside != _DATA:
            return
        try:
            value = float(element.get("v"))
        except ValueError:
            value = math.nan
        if key in self.columns and not self.columns[key].additive:
            self.values[key] = {}
        elif key not in self.columns or not 0 <= value < 1e30:
            self.builder.note(BAD_FIGURES)
        elif row == NONE:
            self.totals[key] = value
        else:
            self.values[key][row] = value

    def column_values(self, key: str) -> Floats:
        values = np.zeros(len(self.nodes))
        values[list(self.values[key])] = list(self.values[key].values())
        return values

    def chosen_columns(self) -> list[str]:
        """One for each metric and thread: exclusive if possible, and no sum beside its own parts."""
        chosen: dict[tuple[str, tuple[int, int] | None], str] = {}
        for key, column in self.columns.items():
            if column.additive and self.values.get(key):
                known = chosen.setdefault((column.name, column.thread), key)
                if self.columns[known].inclusive and not column.inclusive:
                    chosen[column.name, column.thread] = key
        split = {name for name, thread in chosen if thread}
        return [key for (name, thread), key in chosen.items() if thread or name not in split]


class _Feed:
    """Turns a column's values into the costs of stacks."""

    def __init__(self, experiment: _Experiment) -> None:
        self._builder, self._callers = experiment.builder, experiment.callers
        self._frames = np.array(experiment.frames, np.int64)
        self._locations = experiment.locations
        self._is_frame = self._frames == np.arange(self._frames.size)

    def own(self, values: Floats, column: Column) -> Floats:
        """The statements carry the cost. A frame keeps what its exclusive value has beyond theirs."""
        own = np.where(self._is_frame, 0, values)
        if not column.inclusive:
            rest = values - np.bincount(self._frames, own, values.size)
            own += np.where(self._is_frame & (rest > _PRECISION * values), rest, 0)
        return own

    def add(self, thread: int, column: Column, own: Floats) -> None:
        unit, factor = unit_of(column.name)
        metric = self._builder.metric(Metric(column.name, unit, "sampled", "weights"))
        self._builder.note(ROUNDED, int(np.count_nonzero(own % 1)) if factor == 1 else 0)
        totals = StackTotals(self._builder)
        for row in np.flatnonzero(own):
            stack, frame = [], int(self._frames[row])
            while frame != NONE:
                frame, region = self._callers[frame]
                stack.append(region)
            totals.add(thread, metric, stack[::-1], 1, round(float(own[row]) * factor), self._locations[row])
        totals.flush()


def _parsed(source: Source, builder: Builder) -> _Experiment:
    experiment, profiles = _Experiment(builder), 0
    version = ""
    for opening, element in elements(source, builder, _ROOT):
        if not opening:
            experiment.close(element)
            continue
        if element.tag == _ROOT:
            version = element.get("version")
        profiles += element.tag == "SecCallPathProfile"
        if element.tag == "SecFlatProfile" or profiles > 1:
            raise TimeloomError(
                f"{source.path} holds a flat section, or several profiles. "
                "Name the experiment.xml of one call path profile, as hpcprof writes it."
            )
        experiment.open(element)
    if whole(version.partition(".")[0]) > 2 and not experiment.values:
        raise _sparse_database(source)
    if not experiment.columns:
        raise DamagedError(
            f"{source.path} defines no metric. Measure with `hpcrun -e EVENT`, and run hpcprof."
        )
    builder.run.settings["HPCToolkit format"] = version
    return experiment


def read(source: Source, builder: Builder) -> None:
    if source.head.startswith(_DATABASES):
        raise _sparse_database(source)
    builder.drop_timeline()
    experiment = _parsed(source, builder)
    columns = experiment.columns
    builder.note(STATISTICS, any(not columns[key].additive for key in experiment.values))
    feed, files, nodes = _Feed(experiment), thread_files(source.path), np.array(experiment.nodes, np.int64)
    stated = {
        (c.name, c.thread): experiment.totals.get(key)
        for key, c in columns.items()
        if c.inclusive and c.additive
    }
    summed, tasks = False, Tasks(builder)
    for key in experiment.chosen_columns():
        column, values = columns[key], experiment.column_values(key)
        own, total = feed.own(values, column), stated.get((column.name, column.thread))
        builder.note(UNACCOUNTED, total is not None and not math.isclose(own.sum(), total, rel_tol=1e-4))
        position = experiment.thread_columns.get(column, NONE)
        if column.thread:
            rank, tid = column.thread
            feed.add(tasks.thread(tasks.process("", rank, rank), tid), column, own)
        elif files and add_up_to(files, position, nodes, values):
            for file in files:
                thread = tasks.thread(tasks.process(file.host, file.pid, file.rank), file.thread)
                part = file.values(position, nodes)
                if part is None:
                    raise DamagedError(f"{file.path} changed while it was read. Try again.")
                feed.add(thread, column, feed.own(part, column))
        else:
            summed = True
            thread = tasks.thread(tasks.process("", 0), 0)
            builder.threads[thread].name = "all threads"
            feed.add(thread, column, own)
    builder.note(THREADS_SUMMED, summed and bool(files))
    if not builder.metrics:
        name = next(iter(columns.values())).name
        builder.metric(Metric(name, unit_of(name)[0], "sampled", "weights"))
