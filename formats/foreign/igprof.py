"""IgProf's dumps: a header, then one line for each node of a call tree, parents first."""

import re
from decimal import Decimal
from pathlib import PurePosixPath

from timeloom.formats.base.errors import DamagedError
from timeloom.formats.build.builder import Builder
from timeloom.formats.foreign.reading.limits import check_depth
from timeloom.formats.foreign.reading.notices import CUT_SHORT, HEADING_LINES, SKIPPED_LINES, UNENDED
from timeloom.formats.foreign.reading.source import Source
from timeloom.formats.foreign.reading.stacks import StackTotals
from timeloom.formats.model import UNKNOWN_INDEX, Metric, Notice, Region

NAMELESS = Notice(
    "undefined_frames", "Frames whose line or definition is missing show as [unknown]: {count}.", missing=True
)
NO_COUNTER = Notice(
    "undefined_counters", "Figures of counters that are never named were left out: {count}.", missing=True
)
MORE_DUMPS = Notice("more_dumps", "Dumps that follow the first are added to it, each as a thread: {count}.")

_HEADER = re.compile(r"P=\((HEX )?ID=([0-9a-f]{1,8}) N=\((.*)\) T=([0-9]{1,6}(?:[.,][0-9]{1,12})?)\)")
_NUMBER = "[0-9a-f]{1,20}"
_DEPTH = re.compile(f"C({_NUMBER}) ")
# Paths and symbols may hold parentheses, so each ends only where the next field fits.
_FRAME = re.compile(
    rf"C({_NUMBER}) FN({_NUMBER})"
    rf"(?:=\(F({_NUMBER})(?>(?:=\((.*?)\))?\+(-?{_NUMBER}) N=\()(.*?)\)\))?\+-?{_NUMBER}"
)
_COUNTER = re.compile(rf" V({_NUMBER})(?:=\(([^()]+)\))?:\(({_NUMBER}),({_NUMBER}),{_NUMBER}\)")
_LEAKS = re.compile(rf"(?:;LK=\((?:0x{_NUMBER}|\(nil\)),{_NUMBER}\))*+")
_TICKS = "PERF_TICKS"


def recognises(source: Source) -> bool:
    return any(_HEADER.fullmatch(line.strip()) for line in source.first_lines[:200])


class _Maxima:
    """A counter such as MEM_MAX, by function."""

    def __init__(self) -> None:
        self.own: dict[int, int] = {}
        self.below: dict[int, int] = {}

    def add(self, stack: list[int], value: int) -> None:
        self.own[stack[-1]] = max(value, self.own.get(stack[-1], 0))
        below = self.below
        for region in stack:
            if below.get(region, -1) < value:
                below[region] = value


class _Dump:
    def __init__(self, source: Source, builder: Builder, header: re.Match[str]) -> None:
        self._source, self._builder = source, builder
        self._base = 16 if header[1] else 10
        self._tick = round(Decimal(header[4].replace(",", ".")) * 10**9)
        pid = int(header[2], self._base if header[2].isdigit() else 16)
        self._thread = builder.thread("", pid, pid + len(builder.threads))
        builder.threads[self._thread].name = PurePosixPath(header[3]).name
        builder.run.command = builder.run.command or [header[3]]
        self._files: dict[str, str] = {}
        self._functions: dict[str, int] = {}
        self._counters: dict[str, int] = {}
        self._stack: list[int] = []
        self._totals = StackTotals(builder)
        self._maxima: dict[int, _Maxima] = {}
        self._ticks: int | None = None

    def take(self, line: str) -> bool:
        """Whether the whole line could be read."""
        try:
            if frame := _FRAME.match(line):
                self._enter(int(frame[1], self._base), self._region(frame))
                return self._count(line, frame.end())
            if depth := _DEPTH.match(line):  # Its children must not go to the node before it.
                self._enter(int(depth[1], self._base), UNKNOWN_INDEX)
        except ValueError:  # Hexadecimal digits in a decimal dump.
            pass
        return False

    def _enter(self, depth: int, region: int) -> None:
        check_depth(self._source, depth)
        stack = self._stack
        del stack[max(depth - 1, 0) :]
        if (gap := depth - 1 - len(stack)) > 0:
            self._builder.note(NAMELESS, gap)
            stack += [UNKNOWN_INDEX] * gap
        stack.append(region)

    def _region(self, frame: re.Match[str]) -> int:
        _, function, file, path, offset, symbol = frame.groups()
        if symbol is not None:
            from timeloom.formats.symbols.module import demangle

            if path is not None:
                self._files[file] = path
            module = self._files.get(file, "")
            name = demangle(symbol)
            if symbol.startswith("@?") and module:
                name = f"{PurePosixPath(module).name}+{int(offset, self._base):#x}"
            self._functions[function] = self._builder.region(Region(name, symbol, module))
        elif function not in self._functions:
            self._builder.note(NAMELESS)
        return self._functions.get(function, UNKNOWN_INDEX)

    def _count(self, line: str, at: int) -> bool:
        while counter := _COUNTER.match(line, at):
            number, name, events, value = counter.groups()
            if name:
                self._counters[number] = self._metric(name)
            if number in self._counters:
                self._add(self._counters[number], int(events, self._base), int(value, self._base))
            else:
                self._builder.note(NO_COUNTER)
            leaks = _LEAKS.match(line, counter.end())
            at = leaks.end() if leaks else counter.end()
        return at == len(line)

    def _metric(self, name: str) -> int:
        unit = "bytes" if name.startswith("MEM_") else "count"
        if name == _TICKS:
            self._ticks = self._builder.metric(Metric(name, "ns" if self._tick else unit, "sampled"))
            return self._ticks
        if name.endswith("_MAX"):
            metric = self._builder.metric(Metric(name, unit, "exact", "maxima"))
            self._maxima.setdefault(metric, _Maxima())
            return metric
        return self._builder.metric(Metric(name, unit, "sampled" if name.startswith("NRG_") else "exact"))

    def _add(self, metric: int, events: int, value: int) -> None:
        if metric in self._maxima:
            self._maxima[metric].add(self._stack, value)
        elif events or value:
            if metric == self._ticks:
                events, value = value, value * (self._tick or 1)
            self._totals.add(self._thread, metric, self._stack.copy(), events, value)

    def finish(self) -> None:
        self._totals.flush()
        for metric, maxima in self._maxima.items():
            own = [maxima.own.get(region, 0) for region in maxima.below]
            below = list(maxima.below.values())
            self._builder.add_function_totals(self._thread, metric, list(maxima.below), own, inclusive=below)


def read(source: Source, builder: Builder) -> None:
    builder.drop_timeline()
    dump = None
    unread = False  # The last line, which is a cut if no other follows.
    for line in filter(None, map(str.strip, source.lines())):
        builder.note(SKIPPED_LINES, unread)
        unread = False
        if line[0] == "P" and (header := _HEADER.fullmatch(line)):
            if dump:
                dump.finish()
                builder.note(MORE_DUMPS)
            dump = _Dump(source, builder, header)
        elif dump:
            unread = not dump.take(line)
        else:
            builder.note(HEADING_LINES)
    builder.note(CUT_SHORT if unread else UNENDED, unread or source.unended)
    if not dump or not builder.metrics:
        raise DamagedError(f"{source.path} is an IgProf dump with no counts in it. Profile a longer run.")
    dump.finish()
