"""What a trace says of its whole run. Importing this loads no array library."""

from collections.abc import Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class EventCount:
    """How often an event happened in a whole run. `coverage` is the share of the time for which it had a
    counter; below 1, `value` is scaled up from that."""

    value: int
    coverage: float = 1.0


@dataclass(slots=True)
class Run:
    """What was recorded, and where."""

    command: list[str] = field(default_factory=list)
    host: str = ""
    system: str = ""  # Kernel and CPU, for people to read.
    started: int | None = None  # The wall clock at time 0, in ns since 1970.
    exit_status: int | None = None
    build_ids: dict[str, str] = field(default_factory=dict)  # By module path, in hexadecimal.
    settings: dict[str, str] = field(default_factory=dict)  # How it was measured. Only people read these.
    # The ns that recording adds to a call, as recorder/calibration.py names them.
    call_costs: dict[str, float] = field(default_factory=dict)
    counts: dict[str, EventCount] = field(default_factory=dict)  # By event.

    imported: str = ""  # The format that it was read from.
    logged: bool = False  # Whether timeloom's probe logged its calls.
    probed: list[str] = field(default_factory=list)  # The functions that uprobes logged.
    patched: list[str] = field(default_factory=list)  # The modules whose functions were patched.
    filtered_live: bool = False  # Whether a filter was applied while it was recorded,
    filtered_later: bool = False  # or to a copy of the trace.
    sampled_apart: bool = False  # Whether each sampled event has samples of its own.
    clock_apart: bool = False  # Whether only a clock has.
    clock_derived: bool = False  # Whether the clock's samples are those of cycles over again.
    python_stacks: bool = False  # Whether samples of Python have its frames, apart from any logged calls.
    logs_locks: bool = False  # Whether it was recorded with --locks,
    logs_io: bool = False  # or with --io.
    cpus: int | None = None  # How many the program was free to run on, on each host.
    summed_timelines: int = 0  # Of a sum, how many of its terms had a timeline.

    in_session: bool = False  # Whether it is one of the traces in a --session-dir.
    job: str = ""  # Names the launch.
    rank: int | None = None  # These two are as the launcher gave them.
    ranks: int | None = None
    boot: str = ""  # The kernel's boot id. Traces that share it share a clock,
    origin: int | None = None  # on which this is their time 0.

    clocks: int | None = None  # Of a merged trace: how many clocks it had,
    clock_alignment: str = ""  # how they were aligned,
    clock_error: int | None = None  # and the ns by which they may differ,
    clock_remark: str = ""  # or else why that is unknown.

    def described(self) -> dict[str, str]:
        """The settings, and the facts above as people read them."""
        facts = {
            "session": "yes" * self.in_session,
            **{name: getattr(self, fact) for name, fact in FACT_NAMES.items()},
            "probed functions": "; ".join(self.probed),
            "patched modules": "; ".join(self.patched),
            "sampled events": "independent" if self.sampled_apart else _WITH_A_CLOCK * self.clock_apart,
            "clock error": self.clock_remark if self.clock_error is None else f"{self.clock_error} ns",
            "summed timelines": self.summed_timelines or None,
        }
        known = {name: str(value) for name, value in facts.items() if value not in (None, "")}
        return known | self.settings


def summed_counts(runs: Sequence[Run]) -> dict[str, EventCount]:
    """Of the events that all of them counted."""
    return {
        name: EventCount(sum(each.value for each in counts), min(each.coverage for each in counts))
        for name in runs[0].counts
        if len(counts := [run.counts[name] for run in runs if name in run.counts]) == len(runs)
    }


_WITH_A_CLOCK = "read together, and a clock"
# What people know a Run's plain facts as.
FACT_NAMES = {
    "imported from": "imported", "rank": "rank", "ranks": "ranks", "job": "job", "boot id": "boot",
    "monotonic origin": "origin", "clocks": "clocks", "clock alignment": "clock_alignment",
}  # fmt: skip
