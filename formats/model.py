"""The things a trace is made of. Importing this loads no array library."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import IntEnum
from functools import lru_cache
from typing import Literal, NamedTuple

from timeloom.formats.base.command_lines import subject

FORMAT_VERSION = 2

Basis = Literal["exact", "sampled", "estimated"]
BASES: tuple[Basis, ...] = ("exact", "sampled", "estimated")  # The surest first.

# What is known of a metric.
#   calls      each call path's calls and cost
#   samples    each stack's samples and their values
#   weights    each stack's value, but not how many samples made it
#   functions  each function's figures, and perhaps its callers, but no stacks
#   maxima     the same, where figures combine by maximum and not by sum
Form = Literal["calls", "samples", "weights", "functions", "maxima"]

# An event's code is `region << KIND_BITS | kind`. Odd kinds leave. A leave closes the innermost open call,
# so in place of a region it has a Step.
KIND_BITS = 2
KIND_MASK = (1 << KIND_BITS) - 1
ENTER = 0
LEAVE = 1
# Enters a call that is counted elsewhere: before a fork, as a throttled one, or in its first step.
INHERIT = 2
UNFINISHED = 3  # Closes a call that never returned.

# A throttled call that lasts 5 ms is logged after all, with a start that is right to within 1 ms.
SLOW_CALL = 4_000_000

NONE = -1  # No parent, no stack, no location; in a column of figures, unknown.


class Step(IntEnum):
    """What lies between an enter and its leave."""

    WHOLE_CALL = 0
    OF_TASK = 1  # A part of a call that was suspended. A lane of tasks has all of it.
    OF_GENERATOR = 2  # What a generator did to give one value.


class RegionKind(IntEnum):
    """Where a region comes from."""

    NATIVE = 0
    PYTHON = 1
    MANUAL = 2
    ARTIFICIAL = 3  # Stands for something that is not code, such as the lost part of a stack.
    LIBRARY = 4  # A wrapped call, or a construct such as a parallel region. Its module names the library.
    INLINED = 5  # A native function that has no code of its own.


class TrackKind(IntEnum):
    """What a thread's series holds."""

    REGIONS = 0
    SAMPLES = 1
    STATES = 2  # Stored like calls of the regions in STATE_REGIONS.
    MARKS = 3  # Stored like calls that take no time.
    COUNTER = 4  # Belongs to the whole process, and is kept with its main thread.
    COUNTS = 5  # Calls that were counted and not logged.
    FUNCTIONS = 6  # Totals with no stacks.
    TRANSFERS = 7  # Time that logged calls give up to counted ones and to the probe.
    OFF_CPU = 8  # The time in which logged calls were blocked or preempted.


METRIC_KINDS = (TrackKind.REGIONS, TrackKind.SAMPLES, TrackKind.COUNTS, TrackKind.FUNCTIONS)


class TransferKind(IntEnum):
    """What a part of a logged call's exclusive time really was."""

    COUNTED = 0  # That of a call below it which was only counted.
    PROBE = 1  # That of the hooks of calls that were not logged.
    STALL = 2  # Waiting for the recorder.
    OFF_CPU = 3  # Blocked in the call itself.
    INTERRUPTED = 4  # Preempted so briefly that it may have been in a counted call.
    PREEMPTED = 5  # For longer, and so in the call itself.


class Transfer(NamedTuple):
    """From a logged call, or NONE for the time outside all.

    `path` and `region` are those of the counted call. For an excluded one, they are its caller's.
    """

    kind: TransferKind
    source_path: int
    source_region: int
    path: int = NONE
    region: int = NONE


class LinkKind(IntEnum):
    """What joins two threads."""

    MESSAGE = 0
    FLOW = 1  # An arrow that another tool drew.
    COLLECTIVE = 2  # From the last to reach a barrier or collective, to one that waited for it.
    LOCK = 3  # From a lock's holder to one that waited for it.
    SIGNAL = 4  # From the thread that signalled a condition to one that it woke.
    BLOCKED = 5  # From a thread to itself, across a call of I/O or a sleep.
    READY = 6  # From the receiver of a message, as it becomes ready for it, to the sender that was waiting.


class Need(IntEnum):
    """What one thread needed of another before it could go on."""

    START = 0  # To be created, or to be handed its share of a parallel region or a task.
    END = 1  # That a thread, a process or a task had ended.
    DATA = 2  # Bytes in a pipe, its closing, or room in it.
    SIGNAL = 3  # A condition, a semaphore or the GIL.


class LaneKind(IntEnum):
    """What a lane holds."""

    ASYNC = 0  # Slices that belong to no thread's stack, such as tasks and requests.
    OVERLAP = 1  # Slices of a thread that overlap others without nesting in them.
    STREAM = 2  # The work of a GPU's stream or queue.


class State(IntEnum):
    """What the scheduler was doing with a thread."""

    RUNNING = 0
    BLOCKED = 1  # From going to sleep until running again, so with the wait for a CPU after waking.
    PREEMPTED = 2


@dataclass(frozen=True, slots=True)
class Region:
    """A function or a named stretch of code. Equal regions share one row of a profile."""

    name: str
    symbol: str = ""  # The linker's spelling; empty where there is none.
    module: str = ""  # The path of the executable or library.
    file: str = ""
    line: int = 0
    kind: RegionKind = RegionKind.NATIVE

    @property
    def in_system_header(self) -> bool:
        return _is_system_header(self.file)

    @property
    def is_parallel(self) -> bool:
        """Whether a call of it is one thread's share of an OpenMP team's work."""
        return self.name.startswith("!$omp parallel")

    @property
    def is_pause(self) -> bool:
        """Whether Python's runtime holds up a function for it."""
        return self.name.startswith(("garbage collection, ", "waiting for the GIL"))

    @property
    def in_openmp_runtime(self) -> bool:
        return bool(OPENMP_RUNTIME.match(self.module.rpartition("/")[2]))

    def folds_into(self, caller: "Region") -> bool:
        """Whether its cost counts to its caller. A user's lambda that a header inlines does not."""
        return self.in_system_header or (self.kind == RegionKind.INLINED and not caller.in_system_header)


OPENMP_RUNTIME = re.compile(r"lib(g|i)?omp5?[.-]")  # The start of its file's name.

# Parts of a source file's path. The last three find a compiler's own headers wherever it is installed.
SYSTEM_HEADERS = ("/usr/include/", "/usr/local/include/", "/include/c++/", "/lib/gcc/", "/lib64/gcc/")


@lru_cache(maxsize=1 << 14)
def _is_system_header(file: str) -> bool:
    return any(part in file for part in (*SYSTEM_HEADERS, "/rustc/", "/rust/deps/", "/usr/src/rustc-"))


TRUNCATED = Region("[truncated]", kind=RegionKind.ARTIFICIAL)
MORE_PATHS = Region("[more paths]", kind=RegionKind.ARTIFICIAL)
PROBE = Region("[timeloom]", kind=RegionKind.ARTIFICIAL)
UNKNOWN = Region("[unknown]", kind=RegionKind.ARTIFICIAL)
FILTERED = Region("[filtered]", kind=RegionKind.ARTIFICIAL)  # A dropped function that has no caller.
UNLOGGED = Region("[unlogged]", kind=RegionKind.ARTIFICIAL)  # A logging thread's time outside all its calls.
SUSPENDED = Region("[suspended]", kind=RegionKind.ARTIFICIAL)  # On a task's lane, while others run.
WRAPPER = Region("[wrapper]", kind=RegionKind.ARTIFICIAL)  # A frame of ours that weaving replaces or hides.

STATE_REGIONS = tuple(Region(state.name.lower(), kind=RegionKind.ARTIFICIAL) for state in State)

# Every trace's table of regions begins with these.
FIXED_REGIONS = (MORE_PATHS, TRUNCATED, PROBE, UNKNOWN, FILTERED)
MORE_PATHS_INDEX, TRUNCATED_INDEX, PROBE_INDEX, UNKNOWN_INDEX, FILTERED_INDEX = range(len(FIXED_REGIONS))


class Site(NamedTuple):
    """A line of a function."""

    region: Region
    file: str
    line: int


@dataclass(frozen=True, slots=True)
class Location:
    """The instruction at which a sample landed."""

    address: int  # As in the module's own symbol table, whatever its load address.
    file: str = ""
    line: int = 0
    user: Site | None = None  # For inlined code, or a system header's: the user's line that led to it.


@dataclass(slots=True, eq=False)
class Process:
    """One process. Others may have the same pid: later, or in another namespace. None means unknown."""

    host: str
    pid: int
    name: str = ""
    parent: "Process | None" = field(default=None, repr=False)  # If it is in the trace.
    ppid: int | None = None
    command: list[str] = field(default_factory=list)  # The last that it executed.
    rank: int | None = None
    start: int = NONE  # These two bound all that was seen of it.
    end: int = NONE
    exit_status: int | None = None  # As a shell gives it.

    @property
    def label(self) -> str:
        """Its name and what it works on, such as `cc1 lapi.c`."""
        script = self.command[1:2] and self.command[1].rpartition("/")[2] == self.name  # Run by its #! line.
        return f"{self.name} {subject(self.command[1:] if script else self.command)}".strip()


class Lane(NamedTuple):
    """Marks a Thread that is only a row for slices."""

    kind: LaneKind
    owner: int | None = None  # The thread that ran them, if it was one.


@dataclass(slots=True, eq=False)
class Thread:
    """A thread of a process, or a lane, which has no `tid`. Others may have the same `tid`."""

    process: Process
    tid: int | None
    name: str = ""
    start: int = NONE  # These two bound all that was seen of it.
    end: int = NONE
    lane: Lane | None = None

    @property
    def owner(self) -> int | None:
        """Of a lane, the thread that ran its slices."""
        return self.lane.owner if self.lane else None

    @property
    def host(self) -> str:
        return self.process.host

    @property
    def pid(self) -> int:
        return self.process.pid

    @property
    def rank(self) -> int | None:
        return self.process.rank


def main_threads(threads: Iterable[Thread]) -> dict[Process, int]:
    """For each process that has threads, the index of the one with its own id, or else of its first."""
    order = sorted(enumerate(threads), key=lambda each: (each[1].tid != each[1].pid, bool(each[1].lane)))
    return {thread.process: index for index, thread in reversed(order)}


def complete_processes(threads: list[Thread]) -> None:
    """A process lives as long as its threads, and if it has no name, it takes its main thread's."""
    for thread in threads:
        if (process := thread.process).start == NONE or NONE < thread.start < process.start:
            process.start = thread.start
        process.end = max(process.end, thread.end)
    for process, index in main_threads(threads).items():
        process.name = process.name or threads[index].name * (not threads[index].lane)


@dataclass(slots=True)
class Metric:
    """A quantity that profiles can be summed in."""

    name: str
    unit: str
    basis: Basis
    form: Form = "samples"
    scale: int = 1  # Stored figures are the true ones times this, so that fractions fit in integers.

    @property
    def has_stacks(self) -> bool:
        return self.form not in ("functions", "maxima")

    @property
    def follows_time(self) -> bool:
        """Whether it grows steadily while a thread runs, as a clock or the CPU's cycles do."""
        return self.unit == "ns" or bool(_CYCLES.fullmatch(self.name))

    @property
    def of_heap(self) -> bool:
        """Whether its samples are blocks of the heap."""
        return self.name in HEAP_METRICS and self.basis == "exact"

    @property
    def whole_run(self) -> bool:
        """Whether it has only totals, even in a trace with a timeline."""
        return self.of_heap or not self.has_stacks

    @property
    def counts(self) -> str:
        """What one of its samples is called."""
        return "block" if self.of_heap else "sample"

    def figure(self, stored: int) -> int | float:
        return stored if self.scale == 1 else stored / self.scale


TIME = "time"
CPU_TIME = "cpu-clock"
_CYCLES = re.compile(r"(\w+/)?(cpu-|ref-)?cycles([:/]\w*)?")
HEAP_METRICS = ("heap-allocated", "heap-live", "heap-peak")


def logged_time() -> Metric:
    return Metric(TIME, "ns", "exact", "calls")


def async_time() -> Metric:
    """The time of slices that belong to no thread's stack, and so do not count towards `time`."""
    return Metric("async time", "ns", "exact", "calls")


@dataclass(frozen=True, slots=True)
class Counter:
    """A quantity that is read now and then. A cumulative one only grows, and is shown as a rate."""

    name: str
    unit: str = ""
    cumulative: bool = False


# What the recorder reads of every process, in the order of a reading's values.
PROCESS_COUNTERS = (
    Counter("resident memory", "bytes"),
    Counter("page faults", "count", cumulative=True),
    Counter("bytes read", "bytes", cumulative=True),
    Counter("bytes written", "bytes", cumulative=True),
)
COLLECTIVE_BYTES = Counter("MPI collective bytes", "bytes", cumulative=True)


@dataclass(frozen=True, slots=True)
class Track:
    """One series of a thread, such as its calls, or its samples of one metric."""

    thread: int
    kind: TrackKind
    metric: int  # For a counter, its index among the counters. NONE for states and marks.
    count: int  # Events, samples or counted calls.
    depth: int  # The rows that its flame chart needs.


# By name, since stored traces have only that.
_ROUTINE = {
    "no-hardware-counters", "kernel-unseen", "kernel-unnamed", "events-apart", "rate-limited",
    "blocking-only", "stalled-us", "closed-late", "unfinished_calls", "capped_paths", "idle-rules",
    "patched", "not-patched", "python-stacks-few-unread", "precompiled-dll",
    "kernel_events", "other_packets", "extra_counters", "other_fields",
}  # fmt: skip


@dataclass(frozen=True, slots=True)
class Notice:
    """A kind of loss, repair or caveat. `text` is a sentence, in which `{count}` stands for how many."""

    name: str
    text: str
    missing: bool = False  # Whether it makes the trace incomplete.

    @property
    def routine(self) -> bool:
        """Whether it would change no conclusion, and so is for `info` alone."""
        return self.name in _ROUTINE

    def sentence(self, count: int) -> str:
        return self.text.replace("{count}", f"{count:,}")
