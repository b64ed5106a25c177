"""The statistics that cProfile, profile and yappi dump for Python's pstats module."""

import re
from dataclasses import replace

from timeloom.formats.base.errors import DamagedError
from timeloom.formats.build.builder import Builder
from timeloom.formats.foreign.pstats.marshalled import Table, Unmarshaller
from timeloom.formats.foreign.reading.notices import CUT_SHORT, INCOMPLETE, INCOMPLETE_NOTE, NEGATIVE
from timeloom.formats.foreign.reading.regions import FIXED_BY_NAME
from timeloom.formats.foreign.reading.source import Source
from timeloom.formats.foreign.writing.metric_notes import noted_metric
from timeloom.formats.model import NONE, TIME, Metric, Notice, Region, RegionKind

BAD_ENTRIES = Notice("bad_entries", "Entries that could not be read were left out: {count}.", missing=True)
DAMAGED = Notice(
    "damaged_tail", "The file is damaged. All that came before the damage was read.", missing=True
)
TRAILING = Notice(
    "trailing_bytes", "Bytes after the end of the profile were left out: {count}.", missing=True
)

NO_FILE = "~"  # Of a built-in function.
NOTES = b"\n# notes\n"  # Those of an export follow its statistics, where Python does not look.

# A dictionary that is empty, or whose first key is a tuple of three.
_START = re.compile(rb"[{\xfb](0\Z|[(\xa8]\x03\0\0\0|[)\xa9]\x03)")
_PROFILER = ("profile", 0, "profiler")  # What the `profile` module names as the caller of its roots.
_LONGEST = 2**62 / 1e9  # Seconds.

Figures = tuple[int, int, int]  # Calls, and exclusive and inclusive ns.


def recognises(source: Source) -> bool:
    return bool(_START.match(source.head))


def _region(key: object, builder: Builder) -> int:
    match key:
        case (str(file), int(line), str(name)) if abs(line) < 2**31:
            if key == _PROFILER:
                return NONE
            file = "" if file == NO_FILE else file
            if name in FIXED_BY_NAME and not file:
                return builder.region(FIXED_BY_NAME[name])
            return builder.region(Region(name, file=file, line=max(0, line), kind=RegionKind.PYTHON))
    raise ValueError


def _figures(calls: int, own: object, whole: object, scale: int) -> Figures:
    if not (isinstance(own, int | float) and isinstance(whole, int | float)):
        raise ValueError
    if not (NONE <= calls < 2**62 and abs(own) * scale < _LONGEST and abs(whole) * scale < _LONGEST):
        raise ValueError
    return calls, round(own * scale * 1e9), round(whole * scale * 1e9)  # pyinstrument's calls are -1.


def _arc(value: object, scale: int) -> Figures:
    match value:
        case int(calls):  # The `profile` module only counts.
            return _figures(calls, 0, 0, 1)[0], NONE, NONE
        case (int(first), int(second), own, whole):
            return _figures(max(first, second), own, whole, scale)
    raise ValueError


def _entry(
    key: object, value: object, scale: int, builder: Builder
) -> tuple[int, Figures, list[tuple[int, Figures]]]:
    match value:
        case (int(first), int(second), own, whole, Table(pairs=callers)):
            calls = max(first, second)  # All calls and primitive calls, which yappi swaps.
            arcs = [(_region(caller, builder), _arc(arc, scale)) for caller, arc in callers]
            return _region(key, builder), _figures(calls, own, whole, scale), arcs
    raise ValueError


def _noted(data: bytes, builder: Builder) -> tuple[bytes, Metric | None]:
    """The statistics, and the metric that an export notes after them."""
    statistics, _, text = data.rpartition(NOTES)
    notes = text.decode(errors="replace").split("\n") if statistics else [""]
    if not (note := noted_metric(notes[0], 1)):
        return data, None
    builder.note(INCOMPLETE, INCOMPLETE_NOTE in notes)
    metric = replace(note[0], form="functions") if note[0].has_stacks else note[0]
    return statistics, replace(metric, name=TIME) if metric.unit == "ns" else metric


def read(source: Source, builder: Builder) -> None:
    with source.open() as stream:
        data, noted = _noted(stream.read(), builder)
    metric = noted or Metric(TIME, "ns", "exact", "functions")
    builder.drop_timeline()
    functions: list[tuple[int, ...]] = []
    arcs: list[tuple[int, ...]] = []
    reader = Unmarshaller(data)
    try:
        for key, value in reader.entries():
            try:
                region, (calls, own, whole), callers = _entry(key, value, metric.scale, builder)
            except ValueError:
                builder.note(BAD_ENTRIES)
                continue
            if region != NONE:
                builder.note(NEGATIVE, min(own, whole) < 0)  # A calibration that is too large does this.
                # The format has no word for unknown, so exports write a zero that cannot be true.
                functions.append((region, own, calls, NONE if whole == 0 < own else whole))
                arcs += [(caller, region, *figures) for caller, figures in callers]
        builder.note(TRAILING, len(data) - reader.offset)
    except (EOFError, ValueError) as error:
        if not functions:
            raise DamagedError(
                f"{source.path} is damaged or cut short at byte {reader.offset:,}, before its first "
                "function. Dump the statistics again."
            ) from error
        builder.note(CUT_SHORT if isinstance(error, EOFError) else DAMAGED)

    counted = any(row[2] > 0 for row in functions)
    if functions and not (counted or noted):  # Only a sampler knows times and no calls.
        metric.basis = "sampled"
    thread, index = builder.thread("", 0, 0), builder.metric(metric)
    if functions:
        regions, exclusive, counts, inclusive = zip(*functions, strict=True)
        builder.add_function_totals(thread, index, regions, exclusive, counts if counted else None, inclusive)
    if arcs:
        sources, targets, counts, exclusive, inclusive = zip(*arcs, strict=True)
        builder.add_arcs(thread, index, sources, targets, counts if counted else None, exclusive, inclusive)
