"""Logging a program's calls from inside the test process, which spares each test the start of numba."""

import os
import threading
import time
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, replace
from types import SimpleNamespace

from logged_arguments import arguments_by_name
from support import long, run

from timeloom.formats.base.names import plain_name
from timeloom.formats.filters import Filter
from timeloom.formats.profiles.profile import Selection, profile
from timeloom.formats.query.trace import Trace
from timeloom.formats.run import Run
from timeloom.formats.spool.folder import Header, Spool
from timeloom.formats.spool.reader import build_trace
from timeloom.formats.symbols.resolver import Symbols
from timeloom.recorder.commands import CommandLog
from timeloom.recorder.drain import Drain, Policy, Treatment
from timeloom.recorder.judge import Judge
from timeloom.recorder.machine import tsc_is_usable
from timeloom.recorder.patching.binaries import Program
from timeloom.recorder.patching.planner import Planner
from timeloom.recorder.preload import with_probe
from timeloom.workflows.record.options import RecordOptions
from timeloom.workflows.record.probes import choose_probes

COMPILERS = ["gcc -O2", *long("gcc -O0", "clang -O0", "clang -O2")]

LOGGED = Policy()
THROTTLED = Policy(throttle=True)
COUNTED = Policy(log=False)  # As if every function were throttled from its first call.
SUMMARIZED = Policy(log=False, summarize=True)


@dataclass
class Calls:
    """A trace without its times."""

    tree: dict  # Counts by path, such as "main/foo".
    flat: dict
    warnings: str
    complete: bool
    threads: list
    events: int
    throttled: set


def calls_in(path):
    with Trace(path) as trace:
        timed = any(metric.name == "time" for metric in trace.metrics)
        paths = profile(trace, Selection(metric="time"), by="path").rows if timed else []
        functions = profile(trace, Selection(metric="time")).rows if timed else []
        return Calls(
            {"/".join(row.path): row.calls for row in paths if row.calls},
            {row.name: row.calls for row in functions if row.calls},
            " ".join(trace.remarks),
            trace.complete,
            list(trace.threads),
            trace.events,
            {row.name for row in functions if row.throttled},
        )


@contextmanager
def draining(folder, policy=LOGGED):
    spool = Spool(folder / "run.h5.spool")
    spool.folder.mkdir()
    summarized = policy.summarize
    origin = time.monotonic_ns()
    spool.write_header(Header(Run(host="here"), origin, True, False, finished=True, summarized=summarized))
    with CommandLog(spool.commands, None) as commands, Drain(spool.events, tsc_is_usable(), policy) as drain:
        drain.start(commands.descriptor)
        yield spool, drain


@contextmanager
def judging(drain, treatments):
    """Answers the probe from a table by name."""
    symbols, done = Symbols(SimpleNamespace(run=Run(), note=lambda *_: None)), threading.Event()

    def answer():
        while not done.is_set():
            if asked := drain.next_definition(0.02):
                region = asked.region(symbols)
                drain.judge(asked.id, treatments.get(region.name, Treatment.DEFAULT))

    thread = threading.Thread(target=answer)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


@contextmanager
def spooling(folder, policy=LOGGED, treatments=None, planner=None, rules=None):
    """Gives a spool, and the environment in which programs log to it."""
    policy = replace(policy, judged=bool(treatments or rules), patched=bool(planner))
    with (
        draining(folder, policy) as (spool, drain),
        judging(drain, treatments) if treatments else nullcontext(),
        Judge(drain, rules or Filter(), None, planner) if planner else nullcontext(),
    ):
        yield spool, with_probe(os.environ, drain.address, ["patch"] * bool(planner))


def built(spool):
    build_trace(spool, spool.trace, force=True)
    return calls_in(spool.trace)


def logged(folder, *command, policy=LOGGED, treatments=None, **options):
    """The calls of a command, and its output."""
    with spooling(folder, policy, treatments) as (spool, environment):
        output = run(*command, env=environment, **options).stdout
    return built(spool), output


def patched(folder, *command, words=("*",), policy=LOGGED, **options):
    """The same for a command that `--probe` patches."""
    planner = Planner(words, Program(str(command[0]), None), Filter())
    with closing(planner), spooling(folder, policy, planner=planner) as (spool, environment):
        output = run(*command, env=environment, **options).stdout
    return built(spool), output


def captured(folder, *command, args, probes=(), policy=THROTTLED, **options):
    """For a command under `--args`: each name's arguments call by call, the calls, and the output."""
    asked = RecordOptions(command=[str(word) for word in command], args=args, probes=probes)
    planner = choose_probes(asked, True).planner
    with closing(planner), spooling(folder, policy, None, planner, asked.rules) as (spool, environment):
        output = run(*command, env=environment, **options).stdout
    calls = built(spool)
    calls.warnings += " ".join(notice.sentence(count) for notice, count in planner.notices())
    by_name = {
        plain_name(name).partition("[abi:")[0]: each for name, each in arguments_by_name(spool.trace).items()
    }
    return by_name, calls, output
