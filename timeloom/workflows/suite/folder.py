"""The folder that a suite writes: its layout, and what it knows of the runs that are done."""

import hashlib
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.locking import locked_by_another
from timeloom.formats.base.outputs import whole_file

INDEX = "index.html"
CATALOGUE = "catalogue.sqlite"
LOG = "output.log"
_MARKER = ".timeloom-suite"
_WORKLOADS = "workloads"
_PLAIN_NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,63}")


class State(msgspec.Struct):
    definition: str  # A digest of all that decides what is run and measured.
    command: str
    labels: dict[str, str]
    files: dict[str, str] = {}  # The size and time of each file that the command names and does not write.
    code: dict[str, str] = {}  # The same for the libraries and modules that its runs used.
    runs: list[list[str]] = []  # The notes on each run that succeeded.
    complete: bool = False


def folder_name(workload: str) -> str:
    """Safe in a path and in a URL, and different for different names even where case is ignored."""
    if _PLAIN_NAME.fullmatch(workload):
        return workload
    readable = re.sub(r"[^A-Za-z0-9_]+", "-", workload)[:48].strip("-") or "workload"
    return f"{readable}.{hashlib.sha256(workload.encode(errors='surrogatepass')).hexdigest()[:10]}"


class Results:
    """One workload's part of a suite's folder. Runs count from 1."""

    def __init__(self, top: Path, workload: str) -> None:
        self.path = top / _WORKLOADS / folder_name(workload)
        self.traces = self.path / "traces"
        self.memory = self.path / "memory"
        self.report = self.path / "report.html"
        self._state = self.path / "state.json"

    def outputs(self, run: int) -> Path:
        """The log, and what the profiler wrote."""
        return self.path / f"run-{run:03}"

    def trace(self, run: int) -> Path:
        return self.traces / f"run-{run:03}.h5"

    def memory_trace(self, run: int) -> Path:
        return self.memory / f"run-{run:03}.h5"

    def state(self) -> State | None:
        try:
            return msgspec.json.decode(self._state.read_bytes(), type=State)
        except (OSError, ValueError, msgspec.DecodeError):
            return None

    def save(self, state: State) -> None:
        with whole_file(self._state, force=True) as temporary:
            temporary.write_bytes(msgspec.json.encode(state))

    def keep_only(self, runs: int) -> None:
        """Drop the report, later runs and all that is half-written."""
        kept = {self._state, self.traces, self.memory}
        for run in range(1, runs + 1):
            kept |= {self.outputs(run), self.trace(run), self.memory_trace(run)}
        self.traces.mkdir(parents=True, exist_ok=True)
        for path in [*self.path.iterdir(), *self.traces.iterdir(), *self.memory.glob("*")]:
            if path in kept:
                continue
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink()


def is_suite_folder(top: Path) -> bool:
    return (top / _MARKER).is_file()


@contextmanager
def claimed(top: Path) -> Iterator[None]:
    """Make `top` a suite's folder, in which no other suite runs meanwhile."""
    if top.exists() and not top.is_dir():
        raise TimeloomError(f"{top} is not a folder. Name a folder with -o.")
    for name in (INDEX, _WORKLOADS):
        if os.path.lexists(top / name) and not is_suite_folder(top):
            raise TimeloomError(f"{top / name} exists, and no suite wrote it. Choose another folder with -o.")
    top.mkdir(parents=True, exist_ok=True)
    with (top / _MARKER).open("a") as marker:
        if locked_by_another(marker.fileno()):
            raise TimeloomError(
                f"another suite is running in {top}. Wait for it, or choose another folder with -o."
            )
        yield
