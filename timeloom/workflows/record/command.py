"""Recording a command into a trace. Nothing here loads an array library before the program has ended."""

import math
from collections.abc import Callable
from contextlib import ExitStack

from timeloom.formats.base.names import some
from timeloom.formats.base.units import format_time
from timeloom.formats.model import Notice
from timeloom.formats.spool.folder import Spool
from timeloom.recorder.launch import Program, cpus_to_pin, original_environment
from timeloom.recorder.machine import tsc_is_usable
from timeloom.recorder.preload import why_not_loaded, with_probe
from timeloom.recorder.runtimes.switches import map_switches
from timeloom.recorder.signals import Relay
from timeloom.workflows.record.attach import attach
from timeloom.workflows.record.options import RecordOptions
from timeloom.workflows.record.recorder import Recorder
from timeloom.workflows.record.running import Recording, run_recorder

__all__ = ["RecordOptions", "Recording", "record"]

_NAMED_SURVIVORS = 5


class Launch(Recorder):
    """One run of the program, from its fork on."""

    def __init__(self, options: RecordOptions, relay: Relay | None = None) -> None:
        self._cpus = None if options.pin is None else cpus_to_pin(options.pin)
        super().__init__(options, options.instrument, relay)
        self.program: Program | None = None
        if self._cpus:
            self.facts.settings["pinned to CPUs"] = ",".join(map(str, sorted(self._cpus)))
        if not options.aslr:
            self.facts.settings["address randomisation"] = "off"

    def run(self, spool: Spool) -> int:
        options, use_tsc = self.options, tsc_is_usable()
        with self.relay, ExitStack() as parts:
            drain = parts.enter_context(self.new_drain(spool, use_tsc)) if options.instrument else None
            environment = original_environment()
            if self.samples:
                self.switches = map_switches(options.command, environment)
                environment |= self.switches
            if drain:
                wrappers = [*options.wrappers, *["patch"] * bool(self.planner)]
                environment = with_probe(environment, drain.address, wrappers)
            if options.c_calls:
                environment["TIMELOOM_C_CALLS"] = "1"
            if not (options.openmp and options.sample and not options.summarize):  # Only samples need stacks.
                environment["TIMELOOM_OPENMP"] = "regions" if options.openmp else "off"
            if options.locks or options.io:
                environment["TIMELOOM_WAITS"] = ",".join(["locks"] * options.locks + ["io"] * options.io)
            if options.io:
                text = "I/O and sleeps are logged, and counted, only if they took 50 µs or more."
                self.notices.append((Notice("blocking-only", text), 1))
            program = parts.enter_context(
                Program(options.command, environment, self.relay, options.aslr, self._cpus)
            )
            with self.recording(spool, drain, use_tsc, program.pid) as header:
                program.release()
                self.program, self.released = program, True
                self.follow(spool)
                self.helpers |= program.strangers
                program.strangers = self.helpers  # More may come.
                if options.duration and program.outlasts(options.duration / 1e9, options.wait_children):
                    text = f"The recording stopped after {format_time(options.duration)}; the program ran on."
                    self.notices.append((Notice("duration-reached", text), 1))
                else:
                    header.run.exit_status = program.wait()
                    if options.wait_children and not options.duration:
                        program.outlasts(math.inf, or_children=True)
                    self._note_survivors(program.survivors())
            if self.drained:
                if not self.drained.processes and (self.planner or not options.probes):
                    self.notices.append((why_not_loaded(options.command[0]), 1))
                silent = not self.drained.streams and not options.probes
                self.lacks_instrumentation = bool(self.drained.processes) and silent
            header.run.exit_status = status = program.wait()
            self.write_header(spool, header)
        return status

    def _note_survivors(self, survivors: dict[int, str]) -> None:
        if not survivors:
            return
        names = [f"{name} ({pid})" for pid, name in sorted(survivors.items())]
        text = f"The recording ended before these children did: {some(names, _NAMED_SURVIVORS)}."
        if not self.options.wait_children:
            text += " Pass --wait-children to record them to their end."
        self.notices.append((Notice("children-left", text, missing=True), len(survivors)))


def record(options: RecordOptions, say: Callable[[str], None] = lambda _: None) -> Recording:
    """Run a command, or attach where there is none, and write the trace. `say` hears of progress.

    While a command runs, this process passes signals on to it, and reaps any child of its own that ends.
    """
    if not options.command:
        limit = f"for {format_time(options.duration)}" if options.duration else "until it ends"
        limit = "" if options.all_cpus and not options.duration else f" {limit}"
        return attach(
            options, say, ready=lambda _: say(f"recording{limit}; Ctrl-C stops and keeps the trace")
        )
    options.check(options.instrument)
    return run_recorder(Launch(options), say)
