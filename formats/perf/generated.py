"""Names the code that a runtime generated, which lies in no file."""

import re
from bisect import bisect_right
from collections import Counter
from functools import lru_cache
from operator import itemgetter

import numpy as np

from timeloom.formats.base.arrays import FOREVER, Ints
from timeloom.formats.model import WRAPPER, Location, Notice, Region, RegionKind
from timeloom.formats.perf.imported_code import ImportedCode
from timeloom.formats.perf.processes import ProcessEntry, latest
from timeloom.formats.perf.records import groups
from timeloom.formats.perf.spaces import ANONYMOUS, Space
from timeloom.formats.perf.tasks import Tasks
from timeloom.formats.symbols.code_names import EVER, CodeNames, CodeTable
from timeloom.formats.symbols.module import Frames, demangle
from timeloom.formats.symbols.perf_maps import Code
from timeloom.formats.symbols.resolver import Symbols
from timeloom.formats.symbols.runtime_names import GENERATED, generated_region, names_a_file, source_path

_FIRST_NUMBER = 1 << 61
_SHARE_WORTH_SAYING, _LEAST_WORTH_SAYING = 0.05, 10  # Of samples.

# By the name of a file that the runtime maps.
_REMEDIES = {
    r"libjvm\.so": "Start java with -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit"
    " -XX:+PreserveFramePointer. If it runs on, do `jcmd PID Compiler.perfmap` while you record.",
    r"(lib)?node(js)?(\.so.*)?": "Start node with --perf-basic-prof --interpreted-frames-native-stack.",
    r"libcoreclr\.so": "Start .NET with DOTNET_PerfMapEnabled=3 in its environment.",
    r"libllvmlite\.so": "numba's names are read from the running process, so use `timeloom record` as a user"
    " who may debug it.",
    r"beam\..*": "Start Erlang with +JPperf map.",
    r"libjulia.*": "Start julia with ENABLE_JITPROFILING=1 in its environment.",
}
_ANY_REMEDY = "Have its runtime write a map for perf, /tmp/perf-PID.map, or a jitdump file."
_IMPORT_REMEDY = " Keep the perf-PID.map that it writes in /tmp, or beside this file."

Ancestry = tuple[tuple[ProcessEntry, int], ...]  # Whose code a process has, each with up to what time.


class LateNames(Exception):
    """Code got its name after its samples were added, so the trace must be built again."""


@lru_cache(maxsize=1 << 14)
def _region(name: str) -> Region:
    return generated_region(name) or Region(demangle(name), module=GENERATED)


def _remedy(space: Space) -> str:
    names = {mapping.path.rpartition("/")[2] for mapping in space}
    fitting = (text for file, text in _REMEDIES.items() if any(re.fullmatch(file, name) for name in names))
    return next(fitting, _ANY_REMEDY)


class GeneratedCode:
    def __init__(self, symbols: Symbols, tasks: Tasks) -> None:
        self._symbols, self._tasks = symbols, tasks
        self.frames: dict[int, Frames] = {}  # By the numbers that `numbered` gives.
        self._numbers: dict[tuple[Code, int], int] = {}
        self._names: CodeNames | None = symbols.code_names
        if symbols.imported:
            self._names = ImportedCode(*symbols.imported, tasks, symbols.notes)
        self._missed: dict[tuple[Ancestry, int], int] = {}  # The last time at which an address had no name.
        self._samples = 0
        self._unnamed: Counter[str] = Counter()  # Samples, by remedy.
        self._said: set[str] = set()
        symbols.at_end.append(self._finish)

    def numbered(self, pids: Ints, times: Ints, addresses: Ints, spaces: list[Space], space_of: Ints) -> Ints:
        """The addresses, with a number from 2^61 on in place of each one in generated code that has a name.

        A sample's frames follow one another, from its leaf on.
        """
        leaves = np.append(True, (np.diff(times) != 0) | (np.diff(pids) != 0))[: len(pids)]
        self._samples += int(leaves.sum())
        rows = np.flatnonzero(np.array([space.has_anonymous for space in spaces], bool)[space_of])
        places = []
        for group in groups(space_of[rows], addresses[rows]):
            first = rows[group[0]]
            if (found := spaces[space_of[first]].find(int(addresses[first]))) and found.path == ANONYMOUS:
                places.append(rows[group])
        if not places:
            return addresses
        if self._names:
            self._names.catch_up({int(pids[own[0]]) for own in places}, int(times.max()))
        numbers, unnamed = addresses.copy(), Counter[int]()
        for own in places:
            numbers[own] = self._numbers_at(int(pids[own[0]]), int(addresses[own[0]]), times[own])
            unnamed[int(space_of[own[0]])] += int(leaves[own[numbers[own] < _FIRST_NUMBER]].sum())
        for space, count in (+unnamed).items():
            self._unnamed[_remedy(spaces[space])] += count
        if self._symbols.imported:  # A file's samples come in large batches, and nothing marks their end.
            self._note_unnamed()
        return numbers

    def _ancestry(self, pid: int, time: int) -> Ancestry:
        """Until it execs, a child has the code that its parent had at the fork."""
        found = [(entry := self._tasks.processes.process(pid, time), FOREVER)]
        while entry.parent and (forked := entry.start) is not None and not latest(entry.programs, time):
            entry, time = entry.parent, forked
            found.append((entry, time))
        return tuple(found)

    def _table(self, entry: ProcessEntry) -> CodeTable | None:
        tables = self._names.tables(entry.pid) if self._names else []
        start, end = EVER if entry.start is None else entry.start, FOREVER if entry.end is None else entry.end
        return next((each for each in tables if each.since == EVER or start <= each.since <= end), None)

    def _history(self, ancestry: Ancestry, address: int) -> list[tuple[int, Code]]:
        """What has been at an address, with rising times. A process's own code replaces its parent's."""
        history: list[tuple[int, Code]] = []
        for entry, until in reversed(ancestry):
            own = table.at(address) if (table := self._table(entry)) else []
            inherited = [(EVER, code) for _, code in history[-1:]]
            history = [each for each in own if each[0] <= until]
            history = inherited + history[bool(inherited) and len(history) > 1 and history[0][0] == EVER :]
        return history

    def _numbers_at(self, pid: int, address: int, times: Ints) -> Ints:
        ancestry = self._ancestry(pid, int(times[0]))
        history = self._history(ancestry, address)
        chosen = np.searchsorted(np.array([time for time, _ in history], np.int64), times, "right")
        numbers = np.full(len(times), address)
        for index in set(chosen.tolist()):
            if index:
                numbers[chosen == index] = self._number(history[index - 1][1], address)
            else:
                self._missed[ancestry, address] = int(times[chosen == 0].max())
        return numbers

    def _number(self, code: Code, address: int) -> int:
        key = code._replace(lines=()), address
        if key not in self._numbers:
            region, location = _region(code.name), Location(address)
            if region.kind == RegionKind.PYTHON and not self._symbols.imported:
                region = WRAPPER  # A recording has Python's own frames.
            if place := bisect_right(code.lines, address - code.start, key=itemgetter(0)):
                _, file, line = code.lines[place - 1]
                if names_a_file(code.name, file):
                    location = Location(address, source_path(file), line)
            self._numbers[key] = _FIRST_NUMBER + len(self.frames)
            self.frames[self._numbers[key]] = (region,), location
        return self._numbers[key]

    def _note_unnamed(self) -> None:
        least = max(_LEAST_WORTH_SAYING, _SHARE_WORTH_SAYING * self._samples)
        for remedy, count in self._unnamed.items():
            if count >= least and remedy not in self._said:
                self._said.add(remedy)
                text = f"Much of the time is in generated code that has no names, shown as {ANONYMOUS}. "
                kept = _IMPORT_REMEDY if self._symbols.imported and "numba" not in remedy else ""
                self._symbols.notes.note(Notice("generated-unnamed", text + remedy + kept))

    def _finish(self) -> None:
        for (ancestry, address), time in self._missed.items():
            if any(since <= time for since, _ in self._history(ancestry, address)):
                raise LateNames
        self._note_unnamed()
