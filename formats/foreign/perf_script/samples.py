"""Holds the samples of `perf script` text until the end shows whether all have times, and which is first."""

import re
from array import array

import numpy as np

from timeloom.formats.base.errors import DamagedError
from timeloom.formats.build.builder import Builder
from timeloom.formats.foreign.perf_script.lines import Frame, Heading, Task
from timeloom.formats.foreign.reading.stacks import flattened
from timeloom.formats.model import (
    NONE,
    TRUNCATED_INDEX,
    UNKNOWN_INDEX,
    Location,
    Metric,
    Notice,
    Region,
    RegionKind,
)

NO_FRAMES = Notice("no_frames", "Samples that name no instruction show as [unknown]: {count}.")
SOME_UNTIMED = Notice("untimed_samples", "There is no timeline, because samples have no time: {count}.")

_CLOCK = re.compile(r"(cpu|task)-clock\b")
_COLUMNS = 6  # Thread, event, time, period, stack and location.
_BATCH = 10_000


class SampleTable:
    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._rows = array("q")
        self._events: dict[str, int] = {}
        self._tasks: dict[tuple[int, int] | str, int] = {}
        self._names: dict[int, str] = {}
        self._regions: dict[tuple[str, str], int] = {}
        self._stacks: dict[tuple[int, ...], int] = {}
        self._previous = (NONE, NONE, NONE)
        self._turns = self._simultaneous = 0

    def __len__(self) -> int:
        return len(self._rows) // _COLUMNS

    @property
    def read_together(self) -> bool:
        """perf prints a group's sample once for each event, so the event changes and the time does not."""
        return 0 < self._turns <= 2 * self._simultaneous

    def add(
        self, heading: Heading, frames: list[Frame], source: tuple[str, int], truncated: bool = False
    ) -> None:
        thread = self._task(heading.task)
        event = self._events.setdefault(heading.event or "samples", len(self._events))
        time = NONE if heading.time is None else heading.time
        if time >= 1 << 63:
            raise DamagedError("a sample's time lies centuries ahead. Run `perf script` again.")
        if self._previous[0] not in (NONE, event):
            self._turns += 1
            self._simultaneous += time != NONE and self._previous[1:] == (thread, time)
        self._previous = event, thread, time
        self._builder.note(NO_FRAMES, not frames and not truncated)
        regions = (TRUNCATED_INDEX, *self._stack(frames)) if truncated else self._stack(frames)
        stack = self._stacks.setdefault(regions or (UNKNOWN_INDEX,), len(self._stacks))
        location = self._builder.location(Location(frames[0].address, *source)) if frames else NONE
        period = NONE if heading.period is None else heading.period
        self._rows.extend((thread, event, time, period, stack, location))

    def _task(self, task: Task) -> int:
        """With no numbers, each command stands for a thread."""
        key = task.command if task.tid is None else (task.tid if task.pid is None else task.pid, task.tid)
        index = self._tasks.setdefault(key, len(self._tasks))
        self._names[index] = task.command
        return index

    def _stack(self, frames: list[Frame]) -> tuple[int, ...]:
        regions, known = [], self._regions
        outer_address, outer_module = NONE, ""
        for address, symbol, module in reversed(frames):
            if module is None or module == "inlined":  # It lies in the frame that has the same address.
                module = outer_module if address == outer_address else ""
            if (region := known.get((symbol, module))) is None:
                region = known[symbol, module] = self._region(symbol, module)
            regions.append(region)
            outer_address, outer_module = address, module
        return tuple(regions)

    def _region(self, symbol: str, module: str) -> int:
        from timeloom.formats.symbols.module import demangle

        module = "" if module in ("[unknown]", "unknown") else module.removesuffix(" (deleted)")
        if symbol in ("", "[unknown]"):
            return self._builder.region(Region("[unknown]", module=module, kind=RegionKind.ARTIFICIAL))
        return self._builder.region(Region(demangle(symbol), symbol, module))

    def _metric(self, event: str, without_period: int) -> int:
        text = f"Samples of {event} that have no period count as 1 each: {{count}}."
        self._builder.note(Notice(f"no_period:{event}", text), without_period)
        unit = "ns" if _CLOCK.match(event) and not without_period else "count"
        return self._builder.metric(Metric(event, unit, "sampled"))

    def _thread(self, key: tuple[int, int] | str, index: int) -> int:
        pid, tid = (0, index) if isinstance(key, str) else key
        thread = self._builder.thread(self._builder.run.host, pid, tid)
        self._builder.threads[thread].name = self._names[index]
        return thread

    def finish(self, parents: dict[int, int]) -> None:
        """`parents` are by pid."""
        from timeloom.formats.perf.records import groups

        builder, stacks = self._builder, list(self._stacks)
        tasks, events, times, periods, paths, places = (
            np.frombuffer(self._rows, np.int64).reshape(-1, _COLUMNS).T
        )
        if untimed := int(np.count_nonzero(times == NONE)):
            builder.drop_timeline()
            builder.note(SOME_UNTIMED, untimed if untimed < len(times) else 0)
        lacking = np.bincount(events[periods == NONE], minlength=len(self._events)).tolist()
        metrics = [self._metric(event, lacking[index]) for event, index in self._events.items()]
        threads = [self._thread(key, index) for key, index in self._tasks.items()]
        processes = {process.pid: process for process in builder.processes}
        for pid in processes.keys() & parents:
            processes[pid].ppid, processes[pid].parent = parents[pid], processes.get(parents[pid])
        values, origin = np.where(periods == NONE, 1, periods), times.min()
        starts = range(0, 0 if untimed else len(stacks), _BATCH)
        indices = np.array([i for at in starts for i in builder.stacks(*flattened(stacks[at : at + _BATCH]))])
        for group in groups(events, tasks):
            track = threads[tasks[group[0]]], metrics[events[group[0]]]
            group = group[np.argsort(times[group], kind="stable")]
            for rows in np.split(group, range(_BATCH, len(group), _BATCH)):
                if untimed:
                    frames = flattened([stacks[path] for path in paths[rows].tolist()])
                    builder.add_stack_totals(*track, frames, np.ones_like(rows), values[rows], places[rows])
                else:
                    columns = times[rows] - origin, values[rows], indices[paths[rows]], places[rows]
                    builder.add_samples(*track, *columns)
