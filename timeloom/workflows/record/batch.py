"""Recording one rank of a batch job into a folder that all ranks share. The job comes before the trace."""

import os
import re
import secrets
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from timeloom.formats.base.errors import RecordError, TimeloomError
from timeloom.formats.base.outputs import whole_file
from timeloom.formats.base.processes import boot_id
from timeloom.formats.base.text import shell_words
from timeloom.formats.spool.folder import SUFFIX, Header, Spool
from timeloom.recorder.launch import cannot_run, original_environment, refuse_after_stop, replace_process
from timeloom.recorder.machine import clock_offset
from timeloom.recorder.signals import Relay
from timeloom.workflows.record.command import Launch, Recording, RecordOptions
from timeloom.workflows.record.place import Place, digest, place_in
from timeloom.workflows.record.running import run_recorder
from timeloom.workflows.record.size_limit import left_over

_CANNOT_EXEC = (126, 127)
_WAIT_SECONDS = 20  # Less than the 30 that Slurm leaves between SIGTERM and SIGKILL.
_POLL_SECONDS = 0.1
_SPREAD_SECONDS = 0.2  # Slurm signals a step's processes one after another.


def _cause(error: BaseException) -> str:
    if isinstance(error, TimeloomError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    return f"{error!r}."


def _build_here(spool: Spool, output: Path, max_size: int | None, saves_kernels: bool) -> None:
    for descriptor in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    # Kernels are cached here if both the installation and the home folder are read-only.
    tempfile.tempdir = str(output.parent)
    from timeloom.formats.base.jit import never_save
    from timeloom.formats.spool.reader import build_trace
    from timeloom.formats.symbols.debug import never_save_lines

    never_save_lines()
    if not saves_kernels:
        never_save()
    with whole_file(output, force=True, scratch=spool.folder) as part, left_over(max_size, spool) as limit:
        build_trace(spool, part, limit=limit)


class _Rank(Launch):
    keeps_call_costs = False

    def __init__(self, options: RecordOptions, place: Place, relay: Relay) -> None:
        super().__init__(options, relay)
        self._place = place
        run = self.facts
        run.in_session, run.rank, run.ranks, run.job = (
            True,
            place.rank,
            place.ranks,
            place.launch or place.job,
        )
        run.boot = boot_id()

    def _header(self, use_tsc: bool, origin: int) -> Header:
        self.facts.origin = origin - clock_offset()
        return super()._header(use_tsc, origin)

    def follow(self, spool: Spool) -> None:
        """A builder beside every rank would take memory that the job was promised."""
        tempfile.tempdir = str(spool.folder)

    def build(self, spool: Spool, output: Path, say: Callable[[str], None]) -> str:
        """In a child, so that not even a crash or the OOM killer changes the job's exit status."""
        reading, writing = os.pipe()
        with open(reading, "rb") as complaint:
            with open(writing, "wb", buffering=0) as complain:
                if not (builder := os.fork()):
                    try:
                        _build_here(spool, output, self.options.max_size, not self._place.rank)
                        complain.write(b".")
                    except BaseException as error:
                        complain.write(os.fsencode(_cause(error)))
                    finally:
                        os._exit(0)
            answer = os.fsdecode(complaint.read())
        with suppress(ChildProcessError):
            os.waitpid(builder, 0)
        if answer != ".":
            raise RecordError(f"cannot write {output.name}: {answer or 'its builder was killed.'}")
        folder = shell_words([output.parent])
        return "" if self._place.rank else f"timeloom: traces are in {folder}; next, `timeloom info {folder}`"


def _launch_mark(place: Place) -> str:
    return digest(place.launch or secrets.token_hex(), 6)


def _new_name(place: Place) -> str:
    host = re.sub(r"[^A-Za-z0-9_.-]+", "_", os.uname().nodename).strip(".-") or "host"
    rank = "" if place.rank is None else f"-rank{place.rank}"
    return f"{host}{rank}-{_launch_mark(place)}{secrets.token_hex(5)}.h5"


def _wait_for_other_ranks(folder: Path, place: Place) -> None:
    """A launcher kills all ranks once one has failed, and the others may still be building their traces."""
    deadline = time.monotonic() + _WAIT_SECONDS
    with suppress(OSError):
        for spool in list(folder.glob(f"*-{_launch_mark(place)}{'?' * 10}.h5{SUFFIX}")):
            while spool.exists() and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)


def _run_unrecorded(command: Sequence[str], why: str, say: Callable[[str], None]) -> NoReturn:
    if why and place_in(os.environ).first_on_host:
        with suppress(OSError):
            say(f"running unrecorded on {os.uname().nodename}: {why}")
    try:
        replace_process(command, original_environment())
    except OSError as error:
        raise cannot_run(command[0], error.errno or 0) from None


def run_unless_among(fraction: float, command: Sequence[str], say: Callable[[str], None]) -> None:
    """Returns for that share of jobs. In the others, this process becomes the command."""
    if not 0 <= fraction <= 1:
        raise TimeloomError(f"--fraction {fraction:g} is no share of the jobs. Give one from 0 to 1.")
    if not command:
        raise TimeloomError("--fraction needs a command to run. Name one after `--`.")
    try:
        if not place_in(os.environ).is_among(fraction):
            _run_unrecorded(command, "", say)
    except RecordError as error:
        if error.exit_status in _CANNOT_EXEC:
            raise
        _run_unrecorded(command, str(error), say)


def _record(options: RecordOptions, folder: Path, place: Place, relay: Relay) -> Recording | str:
    """The recording, or why the program has not been started."""
    rank, temporary = None, tempfile.tempdir
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if not os.access(folder, os.W_OK | os.X_OK):
            return f"{folder} is read-only. Give --session-dir a folder that the job's user can write to."
        # The name is ours alone, so all that `force` can replace is what a hasty `recover` made of the spool.
        # Other hosts look for the spool in the shared folder.
        own = replace(options, output=folder / _new_name(place), force=True, hides_spool=False)
        rank = _Rank(own, place, relay)
        recording = run_recorder(rank, lambda _: None)
    except Exception as error:
        if rank and rank.program and rank.released:
            raise RecordError(_cause(error), rank.program.wait()) from None
        if isinstance(error, RecordError) and error.exit_status in _CANNOT_EXEC:
            raise
        return _cause(error)
    finally:
        tempfile.tempdir = temporary
    if recording.exit_status and place.launch and relay.stops():
        _wait_for_other_ranks(folder, place)
    return recording


def record_rank(options: RecordOptions, folder: Path, say: Callable[[str], None]) -> Recording:
    """Record the command into a new file of `folder`. Only rank 0 gets a summary.

    If recording cannot start, this process becomes the command. If it cannot finish, the error has the
    program's exit status.
    """
    if not options.command:
        raise TimeloomError("--session-dir needs a command to run. Name one after `--`.")
    if options.output:
        raise TimeloomError("--session-dir names each trace after its host and rank. Drop -o.")
    options.check(options.instrument)
    relay = Relay(_SPREAD_SECONDS)
    try:
        relay.__enter__()
    except OSError as error:
        _run_unrecorded(options.command, _cause(error), say)
    try:
        outcome = _record(options, folder.absolute(), place_in(os.environ), relay)
    finally:
        relay.__exit__()
    if isinstance(outcome, Recording):
        return outcome
    refuse_after_stop(relay)
    _run_unrecorded(options.command, outcome, say)
