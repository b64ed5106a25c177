"""One workload's runs: those that an earlier attempt left are kept, and the rest are made."""

import hashlib
import json
import os
import re
import shlex
import signal
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.names import printable
from timeloom.formats.base.units import counted, format_time
from timeloom.formats.model import RegionKind
from timeloom.formats.query.trace import Trace
from timeloom.formats.spool.places import brought_out, spools_in
from timeloom.workflows.suite.collecting import collect
from timeloom.workflows.suite.folder import LOG, Results, State
from timeloom.workflows.suite.process import run_command
from timeloom.workflows.suite.tools import (
    command_line,
    command_text,
    command_words,
    environment_of,
    find_program,
)
from timeloom.workflows.suite.workloads import Workload

Say = Callable[[str], None]

_LAST_WORDS_BYTES = 1 << 16
_SUCCEEDED = "succeeded"  # Marks the outputs of a command that ended well, for those that reuse it.


class RunError(TimeloomError):
    def __init__(self, message: str, log: Path | None) -> None:
        super().__init__(message)
        self.log = log


def _stamp(path: Path) -> str | None:
    with suppress(OSError):
        if path.is_file():
            facts = path.stat()
            return f"{facts.st_size} {facts.st_mtime_ns}"
    return None


def _stamps(paths: Iterable[Path]) -> dict[str, str]:
    return {printable(str(path)): stamp for path in paths if (stamp := _stamp(path))}


def _definition(workload: Workload, labels: Mapping[str, str]) -> str:
    """A finished run holds whatever the number of repeats and the time limit are."""
    essence = replace(workload, where="", repeats=1, timeout=None, notes=(), labels={})
    text = json.dumps([vars(essence), dict(labels)], default=str, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()


def _named_files(workload: Workload, top: Path) -> dict[str, str]:
    """The program, and whatever else looks like a file among the words of the command and its options."""
    if workload.reuses:
        return {"": _stamp(Results(top, workload.reuses).outputs(1) / _SUCCEEDED) or ""}
    words = [*command_words(workload), *workload.options]
    with suppress(ValueError):
        words += shlex.split(command_text(workload))
    names = {*words, *(part for word in words for part in re.split(r"[\s=;&|<>()]+", word))}
    paths = {workload.folder / name for name in names}
    if words and (program := find_program(workload, words[0])):
        paths.add(Path(program))
    if workload.file:
        paths.add(workload.file)
    return _stamps(paths)


def _code_files(workload: Workload, results: Results, run: int, began: int) -> dict[str, str]:
    """The libraries and Python modules that a run was seen to use, and did not write itself."""
    if not workload.command or workload.reuses or not results.trace(run).is_file():
        return {}
    with Trace(results.trace(run)) as trace:
        names = {*trace.run.build_ids, *(region.module for region in trace.regions)}
        names |= {region.file for region in trace.regions if region.kind == RegionKind.PYTHON}
    stamps = _stamps(Path(name) for name in names if name.startswith("/") and name.isprintable())
    return {name: stamp for name, stamp in stamps.items() if int(stamp.split()[1]) < began}


def _ending(status: int) -> str:
    """A shell, and the recorder too, give 128 more than the signal that ended their command."""
    number = -status if status < 0 else status - 128
    if number not in list(signal.Signals):
        return f"ended with exit status {status}" if status > 0 else f"was ended by signal {number}"
    name = f"signal {number}, {signal.Signals(number).name} ({signal.strsignal(number)})"
    return (
        f"was ended by {name}" if status < 0 else f"ended with exit status {status}, which stands for {name}"
    )


def _rename_in_log(log: Path, old: str, new: str) -> None:
    """The profiler's last words name its files, and those must be found."""
    with suppress(OSError), log.open("r+b") as file:
        start = file.seek(max(0, file.seek(0, os.SEEK_END) - _LAST_WORDS_BYTES))
        if os.fsencode(old) in (text := file.read()):
            file.seek(start)
            file.write(text.replace(os.fsencode(old), os.fsencode(new)))
            file.truncate()


def _execute(workload: Workload, outputs: Path, say: Say) -> None:
    if not workload.folder.is_dir():
        raise TimeloomError(f"its folder {workload.folder} does not exist. Correct `folder`.")
    before = workload.file and _stamp(workload.file)
    # A command that outlived a killed suite still writes to the name that it has, so none is used twice.
    scratch = Path(tempfile.mkdtemp(prefix="running-", dir=outputs.parent))
    scratch.chmod(outputs.parent.stat().st_mode)
    words = command_line(workload, scratch)
    limit = workload.timeout / 1e9 if workload.timeout else None
    try:
        status = run_command(
            words,
            workload.folder,
            environment_of(workload),
            scratch / LOG,
            limit,
            lambda seconds: say(f"still running after {seconds / 60:.0f} min"),
        )
    except OSError as error:
        raise TimeloomError(f"cannot run {words[0]}: {error.strerror}. Correct `command`.") from error
    finally:
        for spool in spools_in(scratch):  # That of a recorder that was killed.
            brought_out(spool)
        scratch.rename(outputs)
        _rename_in_log(outputs / LOG, scratch.name, outputs.name)
    if status is None:
        raise TimeloomError(f"it was stopped at its time limit of {format_time(workload.timeout or 0)}.")
    if status:
        raise TimeloomError(f"the command {_ending(status)}.")
    if workload.file and _stamp(workload.file) in (None, before):
        raise TimeloomError(f"the command did not write {workload.file}. Correct `file` or `command`.")
    (outputs / _SUCCEEDED).touch()


def _run_once(workload: Workload, top: Path, run: int, say: Say) -> list[str]:
    outputs = Results(top, workload.reuses or workload.name).outputs(run)
    try:
        if workload.reuses:
            if not (outputs / _SUCCEEDED).exists():
                raise TimeloomError(f"it reuses the run of {workload.reuses}, which failed.")
        elif workload.command:
            _execute(workload, outputs, say)
        return collect(workload, outputs, Results(top, workload.name), run)
    except TimeloomError as error:
        which = f"run {run} of {workload.repeats}: " if workload.repeats > 1 else ""
        raise RunError(f"{which}{error}", outputs / LOG if os.path.exists(outputs / LOG) else None) from error


def _resumed(workload: Workload, top: Path, labels: Mapping[str, str], force: bool, say: Say) -> State:
    results = Results(top, workload.name)
    shown = {printable(key): printable(value) for key, value in labels.items()}
    state = State(_definition(workload, labels), printable(command_text(workload)), shown)
    earlier = None if force else results.state()
    if earlier and earlier.runs:
        if earlier.definition != state.definition:
            say("its definition or its labels have changed, so it starts afresh")
        elif not earlier.files.items() <= _named_files(workload, top).items():
            say("a file that it names has changed, so it starts afresh")
        elif earlier.code != _stamps(map(Path, earlier.code)):
            say("a library or module that it ran has changed, so it starts afresh")
        else:
            state.files, state.code = earlier.files, earlier.code
            for run, notes in enumerate(earlier.runs[: workload.repeats], 1):
                if workload.figures != "none" and not results.trace(run).is_file():
                    break
                state.runs.append(notes)
            say(f"keeping {counted(len(state.runs), 'run')} from before")
    results.path.mkdir(parents=True, exist_ok=True)
    return state


class Runs:
    """The first that fails ends them with a RunError."""

    def __init__(
        self, workload: Workload, top: Path, labels: Mapping[str, str], force: bool, say: Say
    ) -> None:
        self.workload, self._top, self._say = workload, top, say
        self.results, self.state = Results(top, workload.name), _resumed(workload, top, labels, force, say)

    def keep_only(self, count: int) -> None:
        del self.state.runs[count:]
        self.results.save(
            self.state
        )  # Before anything goes, so that the state never names a run that is gone.
        self.results.keep_only(len(self.state.runs))

    def make(self, run: int) -> None:
        """Unless it is there already, or is beyond the repeats."""
        workload, state = self.workload, self.state
        if len(state.runs) < run <= workload.repeats:
            if workload.reuses or not workload.command:
                self._say(
                    f"reading the run of {workload.reuses}" if workload.reuses else f"reading {workload.file}"
                )
            else:
                self._say(f"run {run} of {workload.repeats} ({workload.measure})")
            before, began = _named_files(workload, self._top), time.time_ns()
            state.runs.append([printable(note) for note in _run_once(workload, self._top, run, self._say)])
            # What changed during the run is its output, on which its result does not depend.
            state.files = dict(before.items() & _named_files(workload, self._top).items())
            state.code |= _code_files(workload, self.results, run, began)
        state.complete = len(state.runs) == workload.repeats
        self.results.save(state)


def take_turns(sides: Sequence[Runs], failed: Callable[[Runs, RunError], None]) -> None:
    """So that a drift in the machine's speed hits all alike. If one has to start afresh, all do."""
    unfinished = [len(side.state.runs) for side in sides if len(side.state.runs) < side.workload.repeats]
    going = list(sides)
    for side in sides:
        side.keep_only(min(unfinished, default=side.workload.repeats))
    for run in range(1, max(side.workload.repeats for side in sides) + 1):
        for side in list(going):
            try:
                side.make(run)
            except RunError as error:
                going.remove(side)
                failed(side, error)
