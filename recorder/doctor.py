"""Finds out what this machine can measure, by trying it."""

import os
import platform
import shutil
from collections.abc import Iterator
from dataclasses import dataclass

from timeloom.formats.base.errors import RecordError, TimeloomError
from timeloom.formats.base.libraries import library
from timeloom.formats.base.units import format_size, format_time
from timeloom.formats.symbols.kernel import kernel_has_names
from timeloom.recorder.sampling import events, pfm
from timeloom.recorder.sampling.plan import NO_COUNTERS, Plan, fit, kernel_is_visible, plan_sampling
from timeloom.recorder.sampling.pmus import kernel_setting
from timeloom.recorder.sampling.rings import all_cpus, home_of, lockable, locked_bytes
from timeloom.recorder.sampling.sampler import LARGEST_STACK, buffer_sizes
from timeloom.recorder.uprobes.cost import probed_call_cost


@dataclass(frozen=True, slots=True)
class Finding:
    name: str
    available: bool
    detail: str
    remedy: str = ""


@dataclass(frozen=True, slots=True)
class Diagnosis:
    system: str
    findings: list[Finding]
    events: dict[str, list[str]]  # Those that opened, by kind.


def _instrumentation() -> Finding:
    try:
        library("probe")
    except RecordError as error:
        return Finding("instrumentation", False, "the probe is not installed", str(error))
    if compilers := [name for name in ("gcc", "g++", "gfortran", "clang", "clang++") if shutil.which(name)]:
        return Finding("instrumentation", True, f"with {', '.join(compilers)}")
    return Finding(
        "instrumentation", True, "of programs built elsewhere", "Install gcc or clang to build here."
    )


def _counters(plan: Plan) -> Finding:
    if NO_COUNTERS not in plan.notices:
        return Finding("hardware counters", True, "samples follow cycles")
    remedy = "Use bare metal, or a virtual machine whose host passes its PMU through (QEMU: -cpu host)."
    return Finding("hardware counters", False, "samples follow cpu-clock", remedy)


def _kernel(visible: bool) -> Finding:
    if visible:
        if kernel_has_names():
            return Finding("kernel time", True, "shown by function, below its caller")
        remedy = "For the kernel's function names, record as root with kernel.kptr_restrict at 1 or less."
        return Finding("kernel time", True, "shown as [kernel] below its caller", remedy)
    remedy = "Record as root, or run `sudo sysctl kernel.perf_event_paranoid=1`."
    return Finding("kernel time", False, "only user code is sampled", remedy)


def _groups() -> Finding:
    if plan_sampling(["cpu-clock,page-faults"], None, None).grouped:
        return Finding("event groups", True, "further events are read at each sample")
    return Finding("event groups", False, "each event triggers its own samples", "Use Linux 6.12 or later.")


def _stacks(plan: Plan) -> Finding:
    if not plan.unwinds:
        remedy = "Build with -fno-omit-frame-pointer."
        return Finding("whole stacks", False, f"only through frame pointers on {platform.machine()}", remedy)
    cpus = all_cpus()
    buffers, limit = next(buffer_sizes(plan, cpus, home_of([0]))), lockable(len(cpus))
    fits = limit is None or locked_bytes({cpu: buffer.ring for cpu, buffer in buffers.items()}) <= limit
    stack = max(buffer.stack for buffer in buffers.values()) if fits else 0
    remedy = (
        "Raise `ulimit -l` or kernel.perf_event_mlock_kb for deeper stacks." if stack < LARGEST_STACK else ""
    )
    return Finding(
        "whole stacks", fits, f"without frame pointers, to a depth of {format_size(stack)}", remedy
    )


def _python_stacks() -> Finding:
    """Yama's scope 1 lets a process read its descendants, and 2 asks for a privilege."""
    scope = kernel_setting("yama/ptrace_scope") or 0
    if not scope or (scope < 3 and os.geteuid() == 0):
        return Finding("Python stacks", True, "in samples of CPython 3.11 to 3.14")
    cause = f"kernel.yama.ptrace_scope is {scope}"
    remedy = "Record as root, or run `sudo sysctl kernel.yama.ptrace_scope=0`."
    if scope == 1:
        return Finding("Python stacks", True, f"only of programs that timeloom starts: {cause}", remedy)
    return Finding("Python stacks", False, cause, remedy if scope == 2 else "Restart with a lower scope.")


def _vendor_names() -> Finding:
    if pfm.libpfm():
        return Finding("vendor event names", True, "through libpfm4")
    return Finding("vendor event names", False, "libpfm4 is missing", "Install libpfm4, or use raw codes.")


def _uprobes() -> Finding:
    try:
        cost = probed_call_cost()
    except TimeloomError as error:
        return Finding("uprobes", False, "`record --probe` cannot take --pid or a static program", str(error))
    return Finding("uprobes", True, f"for --probe with --pid, at about {format_time(round(cost))} a call")


def _countable(names: list[str], kernel_visible: bool) -> Iterator[str]:
    for name in names:
        try:
            fit(events.parse_event(name), kernel_visible)
        except TimeloomError:
            continue
        yield name


def diagnose() -> Diagnosis:
    system = f"{platform.system()} {platform.release()} on {platform.machine()}, {os.cpu_count()} CPUs"
    findings = [_instrumentation()]
    try:
        plan = plan_sampling([], None, None)
    except TimeloomError as error:
        return Diagnosis(system, [*findings, Finding("sampling", False, "not possible here", str(error))], {})
    visible = kernel_is_visible()
    rate, paranoid = kernel_setting("perf_event_max_sample_rate"), kernel_setting("perf_event_paranoid")
    findings += [
        Finding("sampling", True, f"up to {rate} Hz; kernel.perf_event_paranoid is {paranoid}"),
        _counters(plan),
        _kernel(visible),
        _groups(),
        _stacks(plan),
        _python_stacks(),
        _vendor_names(),
        _uprobes(),
    ]
    kinds = {
        "hardware": events.hardware_names(),
        "cache": events.cache_names(),
        "software": events.software_names(),
        "pmu": events.pmu_names(),
    }
    return Diagnosis(
        system, findings, {kind: list(_countable(names, visible)) for kind, names in kinds.items()}
    )
