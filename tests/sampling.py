"""Sampling a program in the tests' own process, without the rest of `timeloom record`."""

import os
import subprocess
import time
from contextlib import contextmanager
from dataclasses import dataclass

from support import lacking

from timeloom.formats.base.parts import Part
from timeloom.formats.build.builder import Builder
from timeloom.formats.perf.feed import SampleFeed
from timeloom.formats.perf.processes import ProcessTable
from timeloom.formats.profiles.profile import Selection, profile
from timeloom.formats.query.trace import Trace
from timeloom.formats.symbols.resolver import Symbols
from timeloom.recorder.sampling.plan import SamplingUnavailable, plan_sampling
from timeloom.recorder.sampling.sampler import Sampler


def plan_for(events="cpu-clock:u", frequency=None, period=None):
    try:
        return plan_sampling([events] if events else [], frequency, period)
    except SamplingUnavailable as error:
        lacking(str(error))


@contextmanager
def sampling(plan, output, *command, sampler=Sampler):
    """Yields the running process. Its shell says when it has started, and then waits to exec."""
    words = ["sh", "-c", 'echo; read go; exec "$@" >/dev/null', "sh", *map(os.fspath, command)]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        running = sampler(plan, process.pid, output)
        try:
            process.stdin.close()
            yield process
            assert process.wait() == 0
        finally:
            running.stop()


@dataclass
class Summary:
    """What the tests ask of a trace."""

    path: object

    def profile(self, metric=None, by="function"):
        with Trace(self.path) as trace:
            return profile(trace, Selection(metric, unfold=True), by=by)

    def rows(self, metric=None):
        return {row.name: row for row in self.profile(metric).rows}

    def stacks(self, leaf):
        """The distinct stacks, root first, of the samples that landed in a function."""
        rows = self.profile(by="path").rows
        return [list(row.path) for row in rows if row.exclusive_samples and row.path[-1] == leaf]

    def __getattr__(self, name):
        with Trace(self.path) as trace:
            return getattr(trace, name)


def decode(samples, origin=0):
    path = samples.with_suffix(".h5")
    with Builder(path, force=True) as builder:
        processes = ProcessTable(builder, "here")
        SampleFeed([Part(samples)], builder, Symbols(builder), processes, origin).finish()
        processes.finish()
    return Summary(path)


def sample(folder, *command, plan=None, sampler=Sampler):
    origin = time.monotonic_ns()
    with sampling(plan or plan_for(), folder / "samples", *command, sampler=sampler):
        pass
    return decode(folder / "samples", origin)
