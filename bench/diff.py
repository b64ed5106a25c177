"""How often `diff --fail-above` raises a false alarm, and how often it finds a planted slowdown.

Each trial records three sides in turns, as docs/diff.md advises: a base, the same again, and one with a stage
slowed by 20%. The targets are judged within trials, which share no runs. A base against the next trial's
sides then shows what happens to batches that were recorded one after the other.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bench.measure import PROGRAMS, Bench, Result
from timeloom.analysis.diff.changes import Diff
from timeloom.workflows.diff import diff_paths
from timeloom.workflows.record.command import RecordOptions
from timeloom.workflows.record.repeat import record_run

TRIALS = 20
RUNS = 10
ROUNDS = 600
STAGES = ("parse", "plan", "solve", "check")
LIMIT = 0.01  # The smallest of these is 15% of the total, so it adds 3%.
NODES = 20_000


@contextmanager
def _no_stdout() -> Iterator[None]:
    kept = os.dup(1)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 1)
        yield
    finally:
        os.dup2(kept, 1)
        os.close(kept)


def _in_turns(folder: Path, runs: int, sample: bool, **commands: tuple[object, ...]) -> Path:
    """A folder of runs for each command. Recorded in this process, as a start takes longer than a run."""
    for run in range(runs):
        for side, command in commands.items():
            output = folder / side / f"{run}.h5"
            output.parent.mkdir(parents=True, exist_ok=True)
            options = RecordOptions(list(map(str, command)), output, sample=sample, instrument=not sample)
            with _no_stdout():
                if status := record_run(options, lambda _: None).exit_status:
                    raise RuntimeError(f"{command} ended with {status}")
    return folder


def _blamed(diff: Diff) -> list[str]:
    return [row.name for row in diff.regressions if row is not diff.total]


def _trials(bench: Bench) -> Iterator[Result]:
    program = bench.build("stages", "timeloom", "instrument", "gcc", PROGRAMS / "stages.c")
    plain, stages = (program, ROUNDS), [STAGES[trial % len(STAGES)] for trial in range(TRIALS)]
    folders = [
        _in_turns(bench.folder / f"trial-{trial}", RUNS, False, base=plain, same=plain, slow=(*plain, stage))
        for trial, stage in enumerate(stages)
    ]
    for how, step, targets in (("in turns", 0, (1, 2)), ("in batches", 1, (None, None))):
        alarms = missed = 0
        pairs = list(zip(folders, folders[step:], stages[step:], strict=False))
        for first, second, stage in pairs:
            alarms += diff_paths(first / "base", second / "same", fail_above=LIMIT).regressed
            missed += _blamed(diff_paths(first / "base", second / "slow", fail_above=LIMIT)) != [stage]
        among = f"of {len(pairs)}"
        yield Result(f"{how}, a build against itself: false alarms, {among}", alarms, "", at_most=targets[0])
        yield Result(f"{how}, a 20% slowdown: missed or misplaced, {among}", missed, "", at_most=targets[1])


def _graph(bench: Bench) -> Result:
    command = bench.build("graph", "g++", PROGRAMS / "graph.cpp", "-fopenmp"), NODES
    folder = _in_turns(bench.folder / "graphs", 5, True, fixed=(*command, "fixed"), scanning=command)
    blamed = [*_blamed(diff_paths(folder / "fixed", folder / "scanning", fail_above=0.1)), "nothing"][0]
    return Result(
        f"graph against graph fixed blames {blamed}; wrong", "has_edge" not in blamed, "", at_most=0
    )


def measure(bench: Bench) -> Iterator[Result]:
    yield from _trials(bench)
    yield _graph(bench)
