"""The server's folder: its catalogue, the traces under it, and the uploads on their way in."""

import hashlib
import json
import os
import re
import secrets
import shlex
import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.locking import locked_by_another
from timeloom.services.catalogue.entries import Entry
from timeloom.services.catalogue.schema import CatalogueError
from timeloom.services.catalogue.store import Catalogue, Run, Which
from timeloom.services.team.verification import verified_entry

Stamp = tuple[int, int]  # A file's size, and when it last changed in any way.


def plain_stem(name: str) -> str:
    """What is kept of a name that a client gave: one harmless part of a path, without `.h5`."""
    last = re.split(r"[/\\]", name)[-1].removesuffix(".h5")
    return re.sub(r"[^A-Za-z0-9_.+-]+", "_", last).lstrip(".-")[:80] or "run"


def _stamp(path: Path) -> Stamp:
    status = path.stat()
    return status.st_size, status.st_ctime_ns


@lru_cache(4096)
def _hash(path: Path, stamp: Stamp) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _with_workload(entry: Entry, labels: Mapping[str, str]) -> dict[str, str]:
    words = shlex.split(str(entry.facts["command"]))
    return {"workload": words[0].rpartition("/")[2] if words else "", **labels}


class Folder:
    """Its methods wait for the disk, so they are for worker threads."""

    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self.unreadable: dict[Path, str] = {}  # Why each such file that was found is not listed.
        self._incoming, self._uploads = self.path / ".incoming", self.path / "uploads"
        self._seen: dict[Path, Stamp] = {}
        self._entering = threading.Lock()  # Or a search could enter an upload before its labels do.
        try:
            self._incoming.mkdir(parents=True, exist_ok=True)
            self._claim = os.open(self.path / ".lock", os.O_RDWR | os.O_CREAT, 0o666)
        except OSError as error:
            raise TimeloomError(
                f"cannot keep runs in {path}: {error.strerror}. Name another folder."
            ) from None
        if locked_by_another(self._claim):
            self.close()
            raise TimeloomError(f"another server has {path}. End it, or name another folder.")
        self.catalogue = Catalogue(self.path / "catalogue.sqlite")
        self._clear_leftovers()

    def close(self) -> None:
        os.close(self._claim)

    def _clear_leftovers(self) -> None:
        """A note whose trace is in place is of an upload that lacks only its entry in the catalogue."""
        for leftover in list(self._incoming.iterdir()):
            if leftover.suffix == ".note":
                with suppress(ValueError, TimeloomError):
                    name, labels = json.loads(leftover.read_text())
                    self.catalogue.add(self._uploads / name, labels)
            leftover.unlink()

    def new_part(self) -> Path:
        """A name to receive an upload under, on the same file system as its final one."""
        return self._incoming / f"{secrets.token_hex(12)}.part"

    def holds(self, run: Run) -> bool:
        """Whether the run's trace is still here. Its file may have been deleted, or replaced by another."""
        try:
            size, changed = stamp = _stamp(run.path)
            inside = run.path.resolve().is_relative_to(self.path) and run.path.is_file()
            return inside and size == run.size and (changed < run.added or _hash(run.path, stamp) == run.hash)
        except OSError:
            return False

    def trace_of(self, number: int) -> Path:
        run = self.catalogue.run(number)
        if not self.holds(run):
            raise TimeloomError(
                f"the trace of run {number} is not in the server's folder. Copy it there, or push it again."
            )
        return run.path

    def _runs_with(self, digest: str) -> list[Run]:
        return self.catalogue.runs(Which(hash=digest), None).runs

    def keep(self, part: Path, name: str, labels: Mapping[str, str]) -> tuple[int, bool]:
        """Check a whole upload and move it in. Gives the run's number, and whether the run is new."""
        stem = plain_stem(name)
        entry = verified_entry(part, f"{stem}.h5")
        digest, labels = str(entry.facts["hash"]), _with_workload(entry, labels)
        _sync(part)
        with self._entering:
            if same := next(filter(self.holds, self._runs_with(digest)), None):
                return self.catalogue.enter(entry, same.path, labels)
            self._uploads.mkdir(exist_ok=True)
            target, note = self._uploads / f"{stem}-{digest[:12]}.h5", part.with_suffix(".note")
            if os.path.lexists(target):
                target = self._uploads / f"{stem}-{digest}.h5"
            try:
                note.write_text(json.dumps([target.name, labels]))
                _sync(note)
                part.rename(target)
                _sync(self._uploads)
                return self.catalogue.enter(entry, target, labels)
            except (OSError, TimeloomError):
                target.unlink(missing_ok=True)
                raise
            finally:
                note.unlink(missing_ok=True)

    def _files(self) -> Iterator[Path]:
        for top, folders, names in os.walk(self.path):
            folders[:] = sorted(n for n in folders if not n.startswith(".") and not n.endswith(".spool"))
            for name in sorted(names):
                path = Path(top, name)
                if name.endswith(".h5") and not name.startswith(".") and path.is_file():
                    yield path

    def _adopt(self, path: Path, stamp: Stamp) -> None:
        name = str(path.relative_to(self.path))
        if path.is_symlink():
            raise TimeloomError(f"{name} is a symbolic link. Copy the trace itself.")
        if any(map(self.holds, self._runs_with(_hash(path, stamp)))):
            return
        entry = verified_entry(path, name)
        with self._entering:
            runs = self._runs_with(str(entry.facts["hash"]))
            if not any(map(self.holds, runs)):  # If there are runs, their file has moved here.
                for labels in [run.labels for run in runs] or [_with_workload(entry, {})]:
                    self.catalogue.enter(entry, path, labels)

    def search(self, stopping: threading.Event) -> None:
        """Enter the traces that were copied here. For one thread at a time."""
        entered = {} if self._seen else self.catalogue.files()
        seen: dict[Path, Stamp] = {}
        unreadable: dict[Path, str] = {}
        for path in self._files():
            if stopping.is_set():
                return
            try:
                size, changed = stamp = _stamp(path)
                known_size, added = entered.get(path, (None, 0))
                seen[path] = stamp
                if self._seen.get(path) == stamp:
                    if path in self.unreadable:
                        unreadable[path] = self.unreadable[path]
                elif size != known_size or changed >= added:
                    self._adopt(path, stamp)
            except (OSError, CatalogueError) as error:  # The fault may pass, so the file is tried again.
                seen.pop(path, None)
                unreadable[path] = f"cannot enter {path.relative_to(self.path)}: {error}"
            except TimeloomError as error:
                unreadable[path] = str(error)
        self._seen, self.unreadable = seen, unreadable
