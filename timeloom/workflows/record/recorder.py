"""What all recordings share: filling a spool, and building its trace. No array library loads before that."""

import errno
import importlib
import os
import shutil
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.masking import masked_command
from timeloom.formats.base.outputs import whole_file
from timeloom.formats.base.units import counted, format_size, format_time
from timeloom.formats.model import Notice
from timeloom.formats.run import Run
from timeloom.formats.spool.folder import Header, Spool
from timeloom.recorder.calibration import call_costs, python_of
from timeloom.recorder.commands import UNWRITTEN, CommandLog
from timeloom.recorder.drain import Drain, Drained, Policy
from timeloom.recorder.flight import Keeping
from timeloom.recorder.keeper import Keeper
from timeloom.recorder.launch import cpus_to_pin
from timeloom.recorder.machine import clock_offset, describe_system, proc_is_ours, ranks_on_host
from timeloom.recorder.runtimes.watcher import Watcher
from timeloom.recorder.sampling.attached import AttachedSampler
from timeloom.recorder.sampling.counts import plan_counts
from timeloom.recorder.sampling.plan import Plan, SamplingUnavailable, plan_sampling
from timeloom.recorder.sampling.sampler import Sampler
from timeloom.recorder.sampling.targets import AllCpus, Cgroup, Process, Target
from timeloom.recorder.signals import Relay
from timeloom.workflows.record.follower import Follower
from timeloom.workflows.record.keeping import Kept, return_to
from timeloom.workflows.record.options import RecordOptions
from timeloom.workflows.record.size_limit import left_over, share_out

if TYPE_CHECKING:
    from timeloom.recorder.patching.planner import Planner
    from timeloom.recorder.uprobes.choice import Choice
    from timeloom.recorder.uprobes.listener import Listener
    from timeloom.workflows.record.triggered import Triggered

_CODE_SHARE = 0.05  # Of the samples' space under --max-size, for the names of generated code.
_MOST_CODE_BYTES = 256 << 20  # Of those under --last, which never drops them.


def _target(options: RecordOptions) -> Target | None:
    if options.pid is not None:
        return Process(options.pid, options.earlier_children)
    if options.cgroup is not None:
        return Cgroup(options.cgroup)
    return AllCpus() if options.all_cpus else None


def _kept_for(target: Target | None) -> int | Callable[[], list[int]] | None:
    """Whose modules are copied. Those of a whole machine would be too many."""
    if isinstance(target, Cgroup):
        return target.processes
    return target.pid if isinstance(target, Process) else None if target else os.getpid()


def _call_setting(options: RecordOptions) -> str:
    return (
        "summarized" if options.summarize else "logged, with throttling" if options.throttle else "all logged"
    )


def _call_costs(options: RecordOptions, interpreter: str, patched: bool, keep: bool) -> dict[str, float]:
    """What a call in the trace's profile has cost."""
    costs = call_costs(interpreter, patched, keep=keep)
    if options.summarize:
        costs |= {key.split()[0]: cost for key, cost in costs.items() if key.endswith(" summarized")}
    return {key: cost for key, cost in costs.items() if key.partition(" ")[2] in ("", "counted", "hooks")}


def _uprobe_cost() -> dict[str, float]:
    from timeloom.recorder.uprobes.cost import probed_call_cost

    with suppress(TimeloomError):
        return {"uprobe": probed_call_cost()}
    return {}


class Recorder(ABC):
    """One recording, from its start until the spool is whole."""

    keeps_call_costs = True  # Whether a calibration is cached.

    def __init__(self, options: RecordOptions, logs_calls: bool, relay: Relay | None = None) -> None:
        self.relay = relay or Relay()
        self.options, self.logs_calls = options, logs_calls
        self.command = list(options.command)
        self.target = _target(options)  # None where the command alone is sampled.
        self.facts = Run(host=os.uname().nodename)
        self.notices: list[tuple[Notice, int]] = []
        self.follower: Follower | None = None
        self.triggered: Triggered | None = None
        self.say: Callable[[str], None] = lambda _: None
        self.drained: Drained | None = None
        self.released = False  # Whether there is a recording worth keeping.
        self.lacks_instrumentation = False
        self.advice = ""
        self._kept, self._folder = Kept(), os.path.realpath("/proc/self/cwd")
        self.helpers: set[int] = set()  # Our own children, which are not the program's.
        self.planner: Planner | None = None
        self._probes: Choice | None = None
        if options.probes or options.args or options.triggers:
            from timeloom.workflows.record.probes import choose_probes

            self.planner, self._probes = choose_probes(options, logs_calls)
            self.facts.patched = self.planner.expected if self.planner else []  # In case we are killed.
        self._plan: Plan | None = None
        if options.sample:
            with self._without_samples_if_forbidden():
                self._plan = plan_sampling(options.events, options.frequency, options.period)
                self._plan.counted = plan_counts(self._plan, bool(options.events))
                self._plan.sharers = ranks_on_host(os.environ)
                self._plan.python_stacks = options.python_stacks and not self._probes_python()
        if options.last and self._probes:
            raise TimeloomError("--last cannot keep the end of what uprobes log. Drop --last or --probe.")
        self._keeping = Keeping(options.last) if options.last else None
        self.limits = share_out(options.max_size, logs_calls, bool(self._plan), bool(self._probes))
        self.switches: dict[str, str] = {}  # What makes the program's runtimes name their code.
        self._code_limit = self.limits.samples and int(self.limits.samples * _CODE_SHARE)
        if self._plan:
            self._plan.spool_limit = self.limits.samples and self.limits.samples - (self._code_limit or 0)
            self._plan.for_summary, self._plan.keeping = options.summarize, self._keeping
        if options.last:
            self._code_limit = self._code_limit or _MOST_CODE_BYTES
        if options.last and logs_calls:  # Its traces may be written before the run ends, or after a kill.
            python = python_of(options.command[0]) if options.command else sys.executable
            self.facts.call_costs = _call_costs(options, python, bool(self.planner), self.keeps_call_costs)

    @property
    def samples(self) -> bool:
        return bool(self._plan)

    def _probes_python(self) -> bool:
        """Whether uprobes log the interpreter's own functions, whose frames the samples must then keep."""
        paths = (path for path, _, _ in (self._probes.functions if self._probes else ()))
        return any(os.path.basename(path).startswith(("python", "libpython")) for path in paths)

    def new_drain(self, spool: Spool, use_tsc: bool) -> Drain:
        options = self.options
        logs, limit = not options.summarize, options.most_events or self.limits.events
        throttle, patched = logs and options.throttle, bool(self.planner)
        shortest = min((each.threshold for each in options.parsed_triggers), default=0)
        policy = Policy(
            throttle,
            logs,
            options.summarize,
            bool(options.rules),
            limit,
            patched,
            self._keeping,
            shortest,
        )
        return Drain(spool.events, use_tsc, policy)

    @contextmanager
    def _judging(self, drain: Drain | None) -> Iterator[None]:
        if not drain or not (self.options.rules or self.planner):
            yield
            return
        from timeloom.recorder.judge import Judge  # A plain recording does not wait for its numpy.

        rules, program = self.options.rules, self.command[0] if self.options.command else None
        with Judge(drain, rules, program, self.planner) as judge:
            yield
        self.notices += judge.notices()
        if self.planner:
            self.notices += self.planner.notices()
            self.facts.patched = self.planner.patched
            judge.excluded += self.planner.excluded
        if rules:
            self.facts.filtered_live = True
        if any(rule.excludes for rule in rules.rules):
            self.facts.settings["filter"] = f"{counted(judge.excluded, 'function')} left out"

    def _listen(self, spool: Spool, pid: int, parts: ExitStack) -> "Listener | None":
        if not self._probes:
            return None
        self.notices += self._probes.notices
        if not self._probes.functions:
            return None
        from timeloom.recorder.uprobes.listener import Listener

        process = self.target if isinstance(self.target, Process) else pid
        listener = parts.enter_context(Listener(self._probes, process, spool.uprobes, self.limits.uprobes))
        self.helpers.add(listener.janitor)
        self.notices += listener.notices
        self.facts.probed = list(dict.fromkeys(self._probes.names))
        return listener

    @abstractmethod
    def run(self, spool: Spool) -> int:
        """Fill the spool, and return the exit status."""

    @contextmanager
    def _without_samples_if_forbidden(self) -> Iterator[None]:
        try:
            yield
        except SamplingUnavailable as error:
            if not (self.logs_calls or self._probes) or (self.target and self.options.command):
                raise
            self._plan = None
            text = f"Only calls were recorded, so samples are missing: {error}"
            self.notices.append((Notice("not-sampled", text, missing=True), 1))

    def _header(self, use_tsc: bool, origin: int) -> Header:
        run = self.facts
        run.command, run.system, run.logged = masked_command(self.command), describe_system(), self.logs_calls
        run.logs_locks, run.logs_io = self.options.locks, self.options.io
        run.cpus = len(cpus_to_pin(self.options.pin) if self.options.pin else os.sched_getaffinity(0))
        if self._plan:
            run.settings.update(self._plan.settings)
            run.sampled_apart = len(self._plan.events) > 1 and not self._plan.grouped
            run.clock_apart = self._plan.adds_clock and self._plan.grouped
            run.clock_derived = not any(event.is_clock for event in self._plan.events)
            self.notices += [(notice, 1) for notice in self._plan.notices]
            if not proc_is_ours():
                text = "Memory, faults and I/O are missing, as /proc is of another pid namespace."
                self.notices.append((Notice("no-process-counters", text, missing=True), 1))
        if isinstance(self.target, Process) and self.target.forbidden:
            text = "Children that belong to another user are missing, with theirs: {count}. Record as root."
            self.notices.append(
                (Notice("children-forbidden", text, missing=True), len(self.target.forbidden))
            )
        if self.logs_calls:
            run.settings["event clock"] = "TSC" if use_tsc else "CLOCK_MONOTONIC"
            run.settings["calls"] = _call_setting(self.options)
        if self.options.max_size:
            run.settings["size limit"] = format_size(self.options.max_size)
        if self.options.last:
            run.settings["kept"] = f"the last {format_time(self.options.last)}"
        if self.target:
            run.settings["attached to"] = self.target.name
        if self.options.duration:
            run.settings["duration limit"] = format_time(self.options.duration)
        run.started = time.time_ns() - (time.monotonic_ns() - origin)
        return Header(
            run,
            origin,
            self.logs_calls,
            bool(self._plan),
            self.notices,
            summarized=self.options.summarize,
            clock_offset=clock_offset(),
            last=self.options.last or 0,
        )

    @contextmanager
    def recording(self, spool: Spool, drain: Drain | None, use_tsc: bool, pid: int = 0) -> Iterator[Header]:
        """Samples and drains while it is open. With no target, `pid` is sampled from its next exec."""
        sampler: Sampler | None = None
        watcher: Watcher | None = None
        with self._judging(drain), ExitStack() as sampling:
            sampling.callback(lambda: self.triggered.stop_listening() if self.triggered else None)
            origin, listener = None, self._listen(spool, pid, sampling)
            if not self.options.max_size and (whom := _kept_for(self.target)):
                sampling.enter_context(Keeper(spool.folder, whom, self.helpers))
            if self._plan:  # It ends after the sampler and the commands, as it reads all of both.
                watcher = Watcher(spool, self._code_limit, self.switches, only_its=not self.target)
                sampling.enter_context(watcher)
            commands = sampling.enter_context(
                CommandLog(spool.commands, self.limits.commands, self.options.last or 0)
            )
            shared = drain.memory if drain else -1, commands.descriptor
            with self._without_samples_if_forbidden():
                if self._plan and self.target:
                    sampler = AttachedSampler(self._plan, self.target, spool.samples, *shared)
                    origin = sampler.began
                elif self._plan:
                    sampler = Sampler(self._plan, pid, spool.samples, *shared)
            if sampler:
                sampling.callback(sampler.stop)
            if drain:
                drain.start(commands.descriptor, followed=bool(sampler))
                sampling.callback(drain.stop)  # After a failure too, it must not outlive that descriptor.
            header = self._header(use_tsc, origin or time.monotonic_ns())
            header.probed, header.pid = bool(listener), pid
            if listener and self.target:
                listener.begin()
            spool.write_header(header)
            for path in reversed(spool.files):
                self._kept.add(path)
            if drain and self.options.triggers:
                from timeloom.workflows.record.triggered import Triggered

                self.triggered = Triggered(self.options, spool, header, drain, self.helpers, self.say)
            yield header
            self.drained = drain.stop() if drain else None
        return_to(self._folder)
        if sampler:
            header.run.counts = sampler.counts
            self.notices += [(notice, 1) for notice in sampler.notices]
        if watcher:
            self.notices += watcher.notices
        if commands.unwritten:
            self.notices.append((UNWRITTEN, commands.unwritten))
        if self.triggered and self.drained:
            self.notices += self.triggered.notices(self.drained.unsent)
        if self.drained and self.drained.error:
            too_small = self.options.last and self.drained.error == errno.EFBIG
            cause = "--max-size is too small for it" if too_small else os.strerror(self.drained.error)
            text = f"The spool could not be written ({cause}); {{count}} events were lost."
            self.notices.append((Notice("dropped-events", text, missing=True), self.drained.dropped_events))
        if self.drained and self.drained.streams:
            used = self.drained.interpreter, bool(header.run.patched)
            header.run.call_costs = _call_costs(self.options, *used, self.keeps_call_costs)
        if listener:
            header.run.call_costs |= _uprobe_cost()
        header.finished = True
        self.write_header(spool, header)

    def write_header(self, spool: Spool, header: Header) -> None:
        """Once all else is written. What the program has removed meanwhile is put back first."""
        return_to(self._folder)
        if self._kept.restore(folder_mode=0o700) and self.follower:
            self.follower.close()  # It may have taken a missing file for a whole one.
            self.follower = None
            spool.remove_builds()
        spool.write_header(header)

    def follow(self, spool: Spool) -> None:
        if self.options.last:
            return
        with suppress(OSError):
            self.follower = Follower(spool, self.limits.trace)
            self.helpers.add(self.follower.pid)

    def build(self, spool: Spool, output: Path, say: Callable[[str], None]) -> str:
        """Turn the spool into `output`, and return its summary."""
        with self.relay.interruptible():
            if self.triggered:
                self.triggered.finish()
            return _build(spool, self, output, say)

    def close(self) -> None:
        if self.triggered:
            self.triggered.close()
        self._kept.close()
        if self.planner:
            self.planner.close()
        if self.follower:
            self.follower.close()


def _load_numpy() -> None:
    """Without a spinning thread on each CPU. The next program to be recorded must not see the setting."""
    if (name := "OPENBLAS_NUM_THREADS") not in os.environ:
        os.environ[name] = "1"
        try:
            importlib.import_module("numpy")
        finally:
            del os.environ[name]


def _build(spool: Spool, recorder: Recorder, output: Path, say: Callable[[str], None]) -> str:
    follower, options = recorder.follower, recorder.options
    if follower:
        follower.hurry()
    # These load while the follower finishes.
    _load_numpy()
    from timeloom.formats.query.trace import Trace
    from timeloom.viewer.reports.summary import closing_summary

    if follower:
        follower.wait(say)
        follower.close()
    if not spool.trace.exists():
        from timeloom.formats.spool.reader import build_trace

        spool.remove_builds()
        with left_over(options.max_size, spool) as limit:
            build_trace(spool, spool.trace, limit=limit)
    output.parent.mkdir(parents=True, exist_ok=True)  # The program may have removed it.
    with whole_file(output, options.force) as temporary:
        shutil.move(spool.trace, temporary)
    with Trace(output) as trace:
        if recorder.lacks_instrumentation:
            from timeloom.analysis.advice import how_to_log_calls

            recorder.advice = how_to_log_calls(trace)
        return closing_summary(trace)
