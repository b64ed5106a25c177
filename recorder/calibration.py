"""What the probe adds to one call on this machine, measured by running small programs under it."""

import hashlib
import json
import os
import shutil
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from math import inf
from pathlib import Path
from statistics import median

from timeloom.formats.base.caches import cache_folder
from timeloom.formats.base.libraries import compiled, library
from timeloom.formats.base.outputs import whole_file
from timeloom.formats.base.scratch import scratch_folder
from timeloom.formats.filters import Filter
from timeloom.recorder.drain import Drain, Policy, Treatment
from timeloom.recorder.machine import tsc_is_usable
from timeloom.recorder.preload import with_probe

_PASSES = 3
_PATIENCE_SECONDS = 5
_POLL_SECONDS = 0.002
_WAYS = {
    "": Policy(throttle=False),
    " counted": Policy(throttle=True),
    " excluded": Policy(throttle=False, judged=True),
    " summarized": Policy(throttle=False, log=False, summarize=True),
}
# The twin of native/calibration/calls.c. It is throttled after 20 of its rounds.
_SCRIPT = """
from time import perf_counter_ns as now
def call(n):
    return n if n < 2 else call(n - 1) + call(n - 2)
rounds = []
for _ in range(28):
    start = now()
    call(17)
    rounds.append(now() - start)
functions = [eval(compile("lambda: 0", str(number), "eval")) for number in range(64)]
start = now()
for function in functions:
    function()
print(sorted(rounds[21:])[3] / 5167, (now() - start) / 64)
"""


def _figures(
    command: Sequence[str], environment: Mapping[str, str], judge: Drain | None = None
) -> list[float]:
    """What a program prints. `judge` is told to exclude every function."""
    quiet, deadline = subprocess.DEVNULL, time.monotonic() + _PATIENCE_SECONDS
    with subprocess.Popen(command, env=environment, stdin=quiet, stdout=subprocess.PIPE, stderr=quiet) as run:
        try:
            while judge and run.poll() is None and time.monotonic() < deadline:
                if asked := judge.next_definition(_POLL_SECONDS):
                    judge.judge(asked.id, Treatment.EXCLUDE)
            return [float(word) for word in run.communicate(timeout=_PATIENCE_SECONDS)[0].split()]
        finally:
            run.kill()


def _patching(drain: Drain, program: str, parts: ExitStack) -> None:
    from timeloom.recorder.judge import Judge
    from timeloom.recorder.patching.binaries import Program
    from timeloom.recorder.patching.planner import Planner

    planner = parts.enter_context(closing(Planner(["*"], Program(program, None), Filter())))
    parts.enter_context(Judge(drain, Filter(), None, planner))


def _recorded(command: Sequence[str], environment: Mapping[str, str], policy: Policy) -> list[float]:
    """The ns of one call and of a function's first, or infinity where that cannot be measured."""
    with (
        suppress(Exception),
        scratch_folder() as folder,
        Drain(Path(folder, "events"), tsc_is_usable(), policy) as drain,
        ExitStack() as parts,
    ):
        drain.start()
        if policy.patched:
            _patching(drain, command[0], parts)
        environment = with_probe(environment, drain.address, ["patch"] * policy.patched)
        took = _figures(command, environment, drain if policy.judged else None)
        # An interpreter that the probe does not support logs nothing, and says nothing about the cost.
        if drain.stop().streams or policy.judged:
            return took[:2]
    return [inf, inf]


def _measure(language: str, command: Sequence[str]) -> dict[str, float]:
    # This process may itself be recorded, and the program must not log to that recording.
    environment = {k: v for k, v in os.environ.items() if k != "LD_PRELOAD" and not k.startswith("TIMELOOM_")}
    unrecorded, recorded, ways = [], [], _WAYS
    if patched := language == "patched":  # An excluded function is not patched.
        ways = {way: replace(policy, patched=True) for way, policy in ways.items() if not policy.judged}
    # A shared machine changes its speed for longer than one process runs. A recording meets its slow
    # stretches too, so the best pass would say too little.
    for _ in range(_PASSES):
        unrecorded.append(_figures(command, environment))
        recorded.append([_recorded(command, environment, policy) for policy in ways.values()])
    bare, bare_first, *unhooked = map(median, zip(*unrecorded, strict=True))
    typical = {way: median(each[at][0] for each in recorded) for at, way in enumerate(ways)}
    costs = {language + way: took - bare for way, took in typical.items() if took < inf}
    if (first := median(each[0][1] for each in recorded)) < inf:
        costs[f"{language} first"] = first - bare_first
    costs |= {f"{language} hooks": bare - took for took in unhooked if not patched}
    return {name: round(max(0, cost), 3) for name, cost in costs.items()} if language in costs else {}


def _cache_file(program: Path, writing: bool) -> Path | None:
    """One for each installation, program and clock, so that old figures are replaced and do not pile up."""
    folder = cache_folder("call-costs", writing)
    key = repr((os.uname().nodename, library("probe"), program, tsc_is_usable()))
    return folder and folder / f"{hashlib.sha256(key.encode()).hexdigest()[:24]}.json"


def _cached(
    program: Path, fresh: bool, keep: bool, measure: Callable[[], dict[str, float]]
) -> dict[str, float]:
    file, stamp = None, ""
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        builds = [(s.st_mtime_ns, s.st_size) for s in map(os.stat, (library("probe"), program))]
        stamp = f"{Path('/proc/sys/kernel/random/boot_id').read_text().strip()} {builds}"
        file = _cache_file(program, keep)
        if file and not fresh:
            return {name: float(cost) for name, cost in json.loads(file.read_bytes())[stamp].items()}
    costs = measure()
    if file and costs and keep:
        with suppress(Exception), whole_file(file, force=True) as temporary:
            temporary.write_text(json.dumps({stamp: costs}))
    return costs


def call_costs(
    interpreter: str = "", patched: bool = False, fresh: bool = False, keep: bool = True
) -> dict[str, float]:
    """The ns that recording adds to one call, as far as they can be measured. This never raises or prints.

    The keys for a logged call are "native", "patched" if that is asked for and, given an executable named
    python3*, "python". Each also comes with " counted", " excluded", " summarized" and, for a function's
    first call, " first".
    "native hooks" is what the compiler's hooks cost when nothing records.

    The figures are kept until the next boot or build, unless `fresh` ones are wanted.
    Without `keep`, new figures are written nowhere.
    """
    costs: dict[str, float] = {}
    with suppress(Exception):
        program = compiled("calibration")
        costs |= _cached(program, fresh, keep, lambda: _measure("native", [str(program)]))
    with suppress(Exception):
        if patched:
            plain = compiled("calibration-plain")
            costs |= _cached(plain, fresh, keep, lambda: _measure("patched", [str(plain)]))
    with suppress(Exception):
        python = Path(shutil.which(interpreter) or "").resolve()
        if python.name.startswith("python3") and python.is_file():
            command = [str(python), "-I", "-S", "-c", _SCRIPT]
            costs |= _cached(python, fresh, keep, lambda: _measure("python", command))
    return costs


def python_of(program: str) -> str:
    """The interpreter that a command would be, or that its first line names, as `call_costs` takes it."""
    with suppress(OSError), open(shutil.which(program) or program, "rb") as file:
        if file.read(2) == b"#!":
            words = map(os.fsdecode, file.readline(4096).split())
            return next((word for word in words if os.path.basename(word).startswith("python")), "")
    return program
