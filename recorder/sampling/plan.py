"""Decides what to sample, by trying the events on this process before the program starts."""

import errno
import fcntl
import os
import struct
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from itertools import product

from timeloom.formats.base.errors import RecordError, TimeloomError
from timeloom.formats.model import Notice
from timeloom.formats.perf.abi import Attributes, EventType, Field, Reading
from timeloom.formats.symbols.kernel import kernel_has_names
from timeloom.recorder.flight import Keeping
from timeloom.recorder.sampling import native
from timeloom.recorder.sampling.events import Event, Variant, parse_event, split_events
from timeloom.recorder.sampling.pmus import kernel_setting
from timeloom.recorder.sampling.rings import all_cpus

DEFAULT_FREQUENCY = 997  # A prime, so that samples do not keep step with the program's own timers.
_SHORTEST_CLOCK_PERIOD = 10_000  # The kernel's floor, in ns. It would still report the period asked for.
_KERNEL_ONLY = (3, 4, 11)  # Software events that happen inside the scheduler.
_FORBIDDEN = (errno.EACCES, errno.EPERM)
ENABLE = 0x2400

# native/sampler/stream.c relies on this layout.
_ALWAYS = Field.IDENTIFIER | Field.IP | Field.TID | Field.TIME | Field.STREAM_ID
_TIMES = Reading.TIME_ENABLED | Reading.TIME_RUNNING

NO_COUNTERS = Notice(
    "no-hardware-counters",
    "This machine offers no hardware counters, so samples follow cpu-clock, not cycles.",
)
KERNEL_UNSEEN = Notice(
    "kernel-unseen",
    "Samples leave out time in the kernel. To see it, record as root or set kernel.perf_event_paranoid to 1.",
)
FRAME_POINTERS = Notice(
    "frame-pointers", "Sampled stacks follow frame pointers, so they skip the callers of code that has none."
)


class SamplingUnavailable(RecordError):
    """The system allows no sampling. Instrumentation can go on without it."""


@dataclass(slots=True)
class Plan:
    """The first event triggers samples. If `grouped`, the rest are read then; if not, each samples alone."""

    events: list[Event]
    frequency: int
    period: int | None = None  # Of the first event, in place of `frequency`.
    grouped: bool = False
    adds_clock: bool = False  # Whether the last event was not asked for, and samples alone to give CPU time.
    unwinds: bool = False
    kernel_stacks: bool = False  # Whether samples hold the kernel's own frames.
    python_stacks: bool = True  # Whether samples of an interpreter get Python's frames.
    build_ids: bool = True  # Whether the kernel can put them in its mmap records.
    spool_limit: int | None = None  # In bytes. Samples beyond it are dropped and counted.
    keeping: Keeping | None = None  # For a flight recorder, which drops the oldest samples at the limit.
    for_summary: bool = False
    counted: list[Event] = field(default_factory=list)  # Over the whole run, and not sampled.
    sharers: int = 1  # How many recorders the host has, if each rank has its own.
    notices: list[Notice] = field(default_factory=list)
    settings: dict[str, str] = field(default_factory=dict)

    @property
    def needs_switches(self) -> bool:
        """A summary has no thread states. Cycles become CPU time through switches, though."""
        return not self.for_summary or self.events[0].variants[0].attributes.is_cycles

    def _is_added(self, index: int) -> bool:
        return self.adds_clock and index == len(self.events) - 1

    def triggers(self, index: int) -> bool:
        return not (index and self.grouped) or self._is_added(index)

    def interval(self, index: int) -> int:
        """The ns between the samples of an event that triggers them, or 0 if it does not measure time."""
        attributes = self.attributes(index, self.events[index].variants[0].attributes)
        if attributes.freq and (attributes.is_clock or attributes.is_cycles):
            return 10**9 // int(attributes.sample_period)
        return int(attributes.sample_period) if attributes.is_clock else 0

    def attributes(
        self, index: int, base: Attributes, stack_size: int = 8192, tracks: bool = True
    ) -> Attributes:
        """All that the kernel is told about `events[index]`, given its variant for one CPU.

        If it `tracks`, the first event also reports switches, tasks and mappings.
        """
        fields = _ALWAYS | (Field.REGS_USER | Field.STACK_USER if self.unwinds else Field.CALLCHAIN)
        # Only the kernel's own chain tells where a precise event's interrupt came. See unwind/precise.h.
        precise = any(v.attributes.precise_ip for event in self.events for v in event.variants)
        fields |= Field.CALLCHAIN if self.kernel_stacks or precise else 0
        # With a fixed period, asking for it in samples makes a software event sample at every count.
        fields |= (0 if self.period else Field.PERIOD) | (Field.READ if self.grouped else 0)
        attributes = base.changed(
            inherit=1,
            sample_type=fields,
            read_format=_TIMES | (Reading.GROUP | Reading.ID if self.grouped else 0),
            sample_id_all=1,
            use_clockid=1,
            clockid=time.CLOCK_MONOTONIC,
            exclude_callchain_kernel=not self.kernel_stacks,
            exclude_callchain_user=self.unwinds and not base.precise_ip,
            sample_regs_user=native.sampled_registers() if self.unwinds else 0,
            sample_stack_user=stack_size if self.unwinds else 0,
        )
        if not self.triggers(index):
            return attributes.changed(precise_ip=0, pinned=0, exclusive=0)
        rate = self.period or self.frequency
        if self._is_added(index):
            rate = 10**9 // DEFAULT_FREQUENCY if self.period else min(rate, DEFAULT_FREQUENCY)
        attributes = attributes.changed(
            disabled=1, enable_on_exec=1, freq=not self.period, sample_period=rate
        )
        if index or not tracks:
            return attributes
        return attributes.changed(
            mmap=1,
            mmap2=1,
            comm=1,
            comm_exec=1,
            task=1,
            context_switch=self.needs_switches,
            build_id=self.build_ids,
        )


def unavailable(error: OSError) -> SamplingUnavailable:
    paranoid = kernel_setting("perf_event_paranoid")
    if error.errno in _FORBIDDEN and paranoid is not None and paranoid > 2:
        cause = f"kernel.perf_event_paranoid is {paranoid}. Run `sudo sysctl kernel.perf_event_paranoid=2`"
    elif error.errno in _FORBIDDEN or (error.errno == errno.ENOSYS and paranoid is not None):
        cause = (
            f"a security policy forbids perf_event_open, although kernel.perf_event_paranoid is {paranoid}. "
            "In a container, add `--cap-add PERFMON` or allow the call in its seccomp profile"
        )
    elif error.errno == errno.ENOSYS:
        cause = "this kernel has no perf events. Use one that is built with CONFIG_PERF_EVENTS"
    elif error.errno in (errno.EMFILE, errno.ENFILE):
        cause = "each event needs an open file for each CPU, and there are too many. Raise `ulimit -n`"
    else:
        cause = f"the kernel refused to open an event ({error.strerror}). See `timeloom doctor`"
    return SamplingUnavailable(f"cannot sample: {cause}, or pass --no-sample.")


@contextmanager
def _opened(group: Sequence[Attributes], cpu: int) -> Iterator[int]:
    with ExitStack() as stack:
        fds: list[int] = []
        for attributes in group:
            fds.append(native.open_event(attributes, 0, cpu, fds[0] if fds else -1))
            stack.callback(os.close, fds[-1])
        yield fds[0]


def _refusal(group: Sequence[Attributes], cpu: int) -> OSError | None:
    try:
        with _opened(group, cpu):
            return None
    except OSError as error:
        return error


def _a_cpu(variant: Variant) -> int:
    return min(variant.cpus or os.sched_getaffinity(0))


def kernel_is_visible() -> bool:
    """Raises SamplingUnavailable where not even user code is."""
    if error := _refusal([parse_event("cpu-clock:u").variants[0].attributes], -1):
        raise unavailable(error)
    return _refusal([parse_event("cpu-clock").variants[0].attributes], -1) is None


def _alternatives(event: Event, base: Attributes, kernel_visible: bool) -> Iterator[Attributes]:
    """What was asked for, then the same without what was only implied."""
    if not kernel_visible and "k" not in event.modifiers:
        base = base.changed(exclude_kernel=1, exclude_hv=1)
    # Before Linux 6.6, an ARM event cannot name its type of core. The CPU that it is opened on decides.
    configs = [base.config]
    if base.type in (EventType.HARDWARE, EventType.CACHE) and base.config >> 32:
        configs.append(base.config & 0xFFFFFFFF)
    precisions = range(3, -1, -1) if "P" in event.modifiers else [base.precise_ip]
    for config, precision in product(configs, precisions):
        yield base.changed(config=config, precise_ip=precision)
        if base.exclude_guest and "H" not in event.modifiers:
            yield base.changed(config=config, precise_ip=precision, exclude_guest=0)


def fit(event: Event, kernel_visible: bool, plan: Plan | None = None) -> Event:
    """The event as this machine accepts it: to trigger the samples of `plan`, or with none, to be read."""
    variants, error = [], None
    for variant in event.variants:
        for base in _alternatives(event, variant.attributes, kernel_visible):
            attributes = plan.attributes(0, base) if plan else base.changed(disabled=1, precise_ip=0)
            if (error := _refusal([attributes], _a_cpu(variant))) is None:
                variants.append(Variant(base, variant.cpus))
                break
    if variants or error is None:
        return replace(event, variants=tuple(variants))
    if error.errno in _FORBIDDEN:
        remedy = "Record as root, set kernel.perf_event_paranoid to 1, or leave the kernel out with :u."
        raise TimeloomError(f"there is no permission for the event {event.name}. {remedy}")
    if error.errno in (errno.ENOENT, errno.ENODEV):
        raise TimeloomError(f"this machine cannot count {event.name}. `timeloom doctor` lists its events.")
    if error.errno in (errno.EINVAL, errno.EOPNOTSUPP):
        action = "trigger samples with" if plan else "count"
        remedy = "Try fewer p modifiers." if "p" in event.modifiers else "`timeloom doctor` lists its events."
        raise TimeloomError(f"this machine cannot {action} {event.name}. {remedy}")
    raise unavailable(error)


def fit_together(events: Sequence[Event], patience: float = 0) -> bool:
    """Whether the counters hold all of these at once, within so many seconds.

    A group that opens may still never run, as when the NMI watchdog holds a counter. That can be tried only
    on the type of core that we run on, so with several types the first event stands in for the watchdog.
    """
    hybrid = len(events[0].variants) > 1
    for variant in events[0].variants:
        cpu = _a_cpu(variant)
        bases = [base for event in (*events, *events[:hybrid]) if (base := event.on(cpu))]
        alone = {"precise_ip": 0, "pinned": 0, "exclusive": 0, "read_format": _TIMES}
        group = [base.changed(disabled=not (at or hybrid), **alone) for at, base in enumerate(bases)]
        try:
            with _opened(group, cpu if hybrid else -1) as leader:
                fcntl.ioctl(leader, ENABLE)
                deadline = time.monotonic() + patience
                while not (hybrid or struct.unpack("3Q", os.read(leader, 24))[2]):
                    if time.monotonic() > deadline:
                        return False
        except (OSError, struct.error):
            return False
    return True


def can_group(plan: Plan) -> bool:
    """Whether the kernel reads a group in child threads too, and the counters hold all of it at once."""
    grouped = replace(plan, grouped=True)
    for variant in plan.events[0].variants:
        bases = [event.on(_a_cpu(variant)) for event in plan.events]
        group = [grouped.attributes(i, base) for i, base in enumerate(bases) if base]
        if _refusal(group, _a_cpu(variant)):
            return False
    return fit_together(plan.events, patience=0.05)


def _rate(frequency: int | None, period: int | None) -> tuple[int, list[Notice]]:
    if frequency is not None and period is not None:
        raise TimeloomError("-F and -c both set the sampling rate. Give only one.")
    if any(number is not None and not 0 < number < 1 << 63 for number in (frequency, period)):
        raise TimeloomError("the sampling rate is out of range. Give -F or -c a positive number.")
    wanted = frequency or DEFAULT_FREQUENCY
    allowed = min(wanted, kernel_setting("perf_event_max_sample_rate") or wanted)
    text = (
        f"Samples were taken at {allowed} Hz, not {wanted}: kernel.perf_event_max_sample_rate is the limit."
    )
    return allowed, [Notice("rate-limited", text)] if allowed < wanted and not period else []


def _caveats(plan: Plan, kernel_visible: bool) -> Iterator[Notice]:
    if not kernel_visible and any("u" not in event.modifiers for event in plan.events):
        yield KERNEL_UNSEEN
    if not plan.unwinds:
        yield FRAME_POINTERS
    cpus = all_cpus()
    for event in plan.events:
        base = event.variants[0].attributes
        if event.is_software and base.config in _KERNEL_ONLY and base.exclude_kernel:
            text = f"{event.name} happen in the kernel, which is left out, so none are counted."
            yield Notice(f"kernel-only:{event.name}", text)
        if blind := sum(event.on(cpu) is None for cpu in cpus):
            text = f"{event.name} is not counted on {blind} of the {len(cpus)} CPUs, whose cores lack it."
            yield Notice(f"some-cores:{event.name}", text)
    if len(plan.events) > 1 and not plan.grouped:
        yield Notice(
            "events-apart",
            "Each event triggered its own samples: reading them together needs Linux 6.12, "
            "and a free counter for each.",
        )


def _add_clock(plan: Plan, kernel_visible: bool) -> None:
    """Every recording gets CPU time. For samples of cycles, formats/perf/cpu_time.py derives it."""
    bases = [event.variants[0].attributes for event in plan.events]
    derived = bases[0].is_cycles and all(map(plan.events[0].on, all_cpus()))
    if not (derived or any(base.is_clock for base in bases)) and len(bases) < native.EVENT_LIMIT:
        name = "cpu-clock:u" if all("u" in event.modifiers for event in plan.events) else "cpu-clock"
        plan.events.append(fit(parse_event(name), kernel_visible))
        plan.adds_clock = True


def plan_sampling(events: Sequence[str], frequency: int | None, period: int | None) -> Plan:
    """`events` are the lists typed after -e; with none, the best that the machine has."""
    wanted = [parse_event(name) for name in split_events(events)]
    if len(wanted) > native.EVENT_LIMIT:
        raise TimeloomError(f"there are too many events. Give at most {native.EVENT_LIMIT}.")
    rate, notices = _rate(frequency, period)
    kernel_visible = kernel_is_visible()
    unwinds = bool(native.sampled_registers()) and os.environ.get("TIMELOOM_STACKS") != "frame-pointers"
    plan = Plan([], rate, period, unwinds=unwinds, notices=notices)
    clock = parse_event("cpu-clock")
    plan.build_ids = not _refusal([clock.variants[0].attributes.changed(exclude_kernel=1, build_id=1)], -1)

    try:
        plan.events.append(fit(wanted[0] if wanted else parse_event("cycles"), kernel_visible, plan))
    except TimeloomError:
        if wanted:
            raise
        plan.events.append(fit(clock, kernel_visible, plan))
        plan.notices.append(NO_COUNTERS)
    first = plan.events[0]
    if period and period < _SHORTEST_CLOCK_PERIOD and first.is_clock:
        raise TimeloomError(f"-c counts ns of {first.name}. Give at least {_SHORTEST_CLOCK_PERIOD}.")

    plan.events += [fit(event, kernel_visible) for event in wanted[1:]]
    # On a core that lacks the first event, no sample would read the others.
    led = all(first.on(cpu) or not any(event.on(cpu) for event in plan.events) for cpu in all_cpus())
    plan.grouped = len(wanted) > 1 and led and can_group(plan)
    if len(wanted) > 1 and not plan.grouped:
        if period:
            raise TimeloomError(
                "this machine cannot read these events together, and one period does not suit them all. "
                "Use -F in place of -c."
            )
        plan.events[1:] = [fit(event, kernel_visible, plan) for event in wanted[1:]]

    in_kernel = any(not event.variants[0].attributes.exclude_kernel for event in plan.events)
    plan.kernel_stacks = in_kernel and kernel_has_names()
    plan.notices += _caveats(plan, kernel_visible)
    names = ", ".join(event.name for event in plan.events)
    _add_clock(plan, kernel_visible)
    plan.settings = {
        "events": names,
        "sampling": f"every {period} of {first.name}" if period else f"{rate} Hz",
        "stacks": "unwind tables" if plan.unwinds else "frame pointers",
    }
    return plan
