"""What a recording is asked to do."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.outputs import refuse_existing
from timeloom.formats.base.units import format_size
from timeloom.formats.filters import Filter
from timeloom.recorder.flight import Trigger
from timeloom.recorder.patching.wishes import Progress, no_progress
from timeloom.workflows.record.size_limit import SMALLEST

MOST_TRIGGERS, TRIGGER_PAUSE = 100, 1_000_000_000
_SHORTEST_LAST = 1_000_000
_SURELY_LOGGED = 5_000_000  # A throttled call that takes so many ns is logged all the same.


@dataclass(frozen=True, slots=True)
class RecordOptions:
    """What `timeloom record` takes."""

    command: Sequence[str] = ()
    output: Path | None = None  # By default a new name in the current folder.
    force: bool = False
    hides_spool: bool = True  # Whether the spool leaves the trace's folder if the program works there.
    sample: bool = True
    events: Sequence[str] = ()
    frequency: int | None = None
    period: int | None = None
    instrument: bool = True
    throttle: bool = True  # Whether tiny, hot calls are only counted.
    rules: Filter = field(default_factory=Filter)
    summarize: bool = False
    # The bytes of spool after which calls are only counted, with no other cap.
    most_events: int | None = None
    max_size: int | None = None  # In bytes.
    last: int | None = None  # The ns at the end of the run that are kept.
    triggers: Sequence[str] = ()  # As in handle>50ms.
    max_triggers: int = MOST_TRIGGERS
    trigger_pause: int = TRIGGER_PAUSE
    wait_children: bool = False
    c_calls: bool = False  # Whether Python's calls into C functions are logged too.
    python_stacks: bool = True  # If not, samples show an interpreter as the native program that it is.
    openmp: bool = True  # Whether its constructs are logged.
    locks: bool = False  # Whether contended waits for locks and conditions are logged.
    io: bool = False  # Whether I/O and sleeps that block are logged.
    heap: bool = False
    probes: Sequence[str] = ()  # Functions to log in binaries that have no hooks.
    args: Sequence[str] = ()  # Functions whose arguments and results are logged. They join `rules`.
    pid: int | None = None
    earlier_children: bool = True  # Whether those that `pid` has already are sampled too.
    cgroup: Path | None = None
    all_cpus: bool = False
    duration: int | None = None  # In ns.
    aslr: bool = True
    pin: str | None = None  # CPUs, as in 0-2,5.
    progress: Progress = field(default=no_progress, compare=False)

    def __post_init__(self) -> None:
        kept = [each.rule for each in self.parsed_triggers if self.rules or each.threshold < _SURELY_LOGGED]
        if new := [rule for rule in kept if rule not in self.rules.rules]:
            object.__setattr__(self, "rules", Filter([*self.rules.rules, *new]))
        if self.args:
            object.__setattr__(self, "rules", self.rules.capturing(self.args))

    @property
    def parsed_triggers(self) -> list[Trigger]:
        return list(map(Trigger.parse, self.triggers))

    @property
    def wrappers(self) -> list[str]:
        """The libraries of wrappers to preload beside the probe."""
        return [*["waits"] * (self.locks or self.io), *["heap"] * self.heap]

    def check(self, log_calls: bool) -> None:
        """Raises for options that contradict each other. `log_calls` says whether any can be logged."""
        targets = (self.pid is not None) + (self.cgroup is not None) + self.all_cpus
        if not self.command and not targets:
            raise TimeloomError("there is no command to record. Name one, as in `timeloom record -- ./app`.")
        if targets > 1:
            raise TimeloomError("--pid, --cgroup and --all-cpus each say what to sample. Give only one.")
        if self.command and self.pid is not None:
            raise TimeloomError("--pid samples a process that already runs. Drop it, or drop the command.")
        for_commands = {
            "--no-openmp": not self.openmp,
            "--no-aslr": not self.aslr,
            "--pin": self.pin is not None,
            "--wait-children": self.wait_children,
            "--c-calls": self.c_calls and not log_calls,
        }
        for option, given in {"--locks": self.locks, "--io": self.io, "--heap": self.heap}.items():
            for_commands[option] = given
            if given and self.command and not log_calls:
                raise TimeloomError(f"{option} needs the probe, which --no-instrument turns off. Drop one.")
        if self.args and not log_calls:
            cause = (
                "--no-instrument turns off"
                if self.command
                else "only a command that timeloom starts can load"
            )
            raise TimeloomError(f"--args needs the probe, which {cause}. Drop --args.")
        if self.args and self.summarize:
            raise TimeloomError(
                "--args is for single calls, which --summarize does not keep. Drop one of them."
            )
        if self.heap and self.summarize:
            raise TimeloomError("--heap logs each allocation, which --summarize turns off. Drop one of them.")
        for option, given in for_commands.items():
            if given and not self.command:
                raise TimeloomError(f"{option} applies only to a command that timeloom starts. Drop it.")
        if self.probes and (self.cgroup is not None or self.all_cpus):
            raise TimeloomError("--probe is for one program, not for --cgroup or --all-cpus. Use --pid.")
        if not self.sample and not self.probes and targets and (self.command or not log_calls):
            raise TimeloomError("--pid, --cgroup and --all-cpus only take samples. Drop --no-sample.")
        if not self.sample and not log_calls and not self.probes:
            raise TimeloomError(
                "--no-sample with --no-instrument leaves nothing to record. Drop one of them."
            )
        if not self.sample and (self.events or self.frequency or self.period):
            raise TimeloomError(
                "-e, -F and -c set up sampling, which --no-sample turns off. Drop one or the other."
            )
        self._check_last(log_calls)
        if self.duration is not None and self.duration <= 0:
            raise TimeloomError("--duration leaves no time to record. Give one such as 10s.")
        if self.rules and not log_calls and not self.probes:
            raise TimeloomError(
                "a filter applies to logged calls, and this recording has only samples. "
                "Pass the filter to `timeloom profile`."
            )
        if self.max_size is not None and self.max_size < SMALLEST:
            raise TimeloomError(
                f"--max-size is too small for a trace. Give at least {format_size(SMALLEST)}."
            )
        if self.output:
            refuse_existing(self.output, self.force)

    def _check_last(self, log_calls: bool) -> None:
        if self.last is None:
            if self.triggers:
                raise TimeloomError("--trigger needs to know how much to keep. Add --last, as in --last 10s.")
            return
        if self.last < _SHORTEST_LAST:
            raise TimeloomError("--last leaves too little time for a trace. Give one such as 10s.")
        for option, given in {"--summarize": self.summarize, "--heap": self.heap}.items():
            if given:
                raise TimeloomError(f"{option} sums the whole run, and --last keeps only its end. Drop one.")
        if self.triggers and not log_calls:
            raise TimeloomError("--trigger times logged calls, and this recording has only samples. Drop it.")
