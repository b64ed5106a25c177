"""The server's folder: its catalogue, the traces under it, and the uploads on their way in."""

import hashlib
import json
import os
import re
import secrets
import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.locking import locked_by_another
from timeloom.formats.base.names import some
from timeloom.formats.query.trace import Trace
from timeloom.services.catalogue.entries import read_entry
from timeloom.services.catalogue.runs import File
from timeloom.services.catalogue.schema import CatalogueError
from timeloom.services.catalogue.store import Catalogue, Run
from timeloom.services.team.timelines import Timelines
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
        self._timelines = Timelines(self.path / ".jobs")
        self._clear_leftovers()

    def close(self) -> None:
        os.close(self._claim)

    def _clear_leftovers(self) -> None:
        """A note whose trace is in place is of an upload that lacks only its entry in the catalogue."""
        for leftover in list(self._incoming.iterdir()):
            if leftover.suffix == ".note":
                with suppress(ValueError, TimeloomError):
                    name, labels = json.loads(leftover.read_text())
                    self.catalogue.enter(read_entry(self._uploads / name), self._uploads / name, labels)
            leftover.unlink()

    def new_part(self) -> Path:
        """A name to receive an upload under, on the same file system as its final one."""
        return self._incoming / f"{secrets.token_hex(12)}.part"

    def without_path(self, error: Exception) -> str:
        """Where the folder lies is not for clients to know."""
        return str(error).replace(f"{self.path}/", "")

    def _has(self, file: File) -> bool:
        """It may have been deleted, or replaced by another."""
        try:
            size, changed = stamp = _stamp(file.path)
            inside = file.path.resolve().is_relative_to(self.path) and file.path.is_file()
            return (
                inside
                and size == file.size
                and (changed < file.added or _hash(file.path, stamp) == file.hash)
            )
        except OSError:
            return False

    def files_of(self, run: Run) -> list[File]:
        """Those that its figures are of."""
        counted = [part.file for part in self.catalogue.parts(run.id) if part.counted]
        return counted or [File(run.id, run.hash, run.path, run.size, run.added)]

    def holds(self, run: Run) -> bool:
        return all(map(self._has, self.files_of(run)))

    def trace_of(self, run: Run) -> Path:
        files = self.files_of(run)
        if lost := [file.path.name for file in files if not self._has(file)]:
            raise TimeloomError(
                f"the trace of run {run.id} is not in the server's folder. "
                f"Copy {some(lost, 3)} there, or push it again."
            )
        return self._timelines.of(files) if files[1:] or run.missing else files[0].path

    def opened(self, run: Run) -> Trace:
        """Under a name that people know it by. A viewer calls a side of several runs by their folder."""
        labels = f"{run.labels['workload']} {run.labels['version']}".strip()[:100].replace(
            "/", "\N{DIVISION SLASH}"
        )
        name = Path(labels or "runs", f"{labels} (run {run.id})" if labels else f"run {run.id}")
        return Trace(self.trace_of(run), name=name)

    def keep(self, part: Path, name: str, labels: Mapping[str, str]) -> tuple[int, bool]:
        """Check a whole upload and move it in. Gives the run's number, and whether the run is new."""
        stem = plain_stem(name)
        entry = verified_entry(part, f"{stem}.h5")
        digest = entry.facts["hash"]
        _sync(part)
        with self._entering:
            copies = *self.catalogue.files(digest), *self.catalogue.files(digest, removed=True)
            if same := next(filter(self._has, copies), None):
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
                if copies:  # Their runs have lost it.
                    self.catalogue.moved(digest, target)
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

    def _adopt(self, path: Path, stamp: Stamp) -> bool:
        """Whether it is settled. A removed run's trace is left alone, but only until that run is restored."""
        name = str(path.relative_to(self.path))
        if path.is_symlink():
            raise TimeloomError(f"{name} is a symbolic link. Copy the trace itself.")
        digest = _hash(path, stamp)
        with self._entering:
            if copies := self.catalogue.files(digest):
                if not any(map(self._has, copies)):
                    self.catalogue.moved(digest, path)
                return True
            if self.catalogue.files(digest, removed=True):
                return False
        entry = verified_entry(path, name)
        with self._entering:
            self.catalogue.enter(entry, path, {})
        return True

    def _erase(self, path: Path) -> None:
        if path.parent == self._uploads:  # Any other was put here by someone who may want it.
            with suppress(OSError):
                path.unlink()

    def _tidy(self) -> None:
        with suppress(CatalogueError), self._entering:  # The pages say what is wrong with it.
            self.catalogue.release(self._erase)
            merged = self._timelines.runs()
            self._timelines.drop(merged - self.catalogue.present(merged))

    def search(self, stopping: threading.Event) -> None:
        """Enter the traces that were copied here. For one thread at a time."""
        self._tidy()
        entered = (
            {} if self._seen else {file.path: (file.size, file.added) for file in self.catalogue.files()}
        )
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
                elif (size != known_size or changed >= added) and not self._adopt(path, stamp):
                    del seen[path]
            except (OSError, CatalogueError) as error:  # The fault may pass, so the file is tried again.
                seen.pop(path, None)
                unreadable[path] = f"cannot enter {path.relative_to(self.path)}: {self.without_path(error)}"
            except TimeloomError as error:
                unreadable[path] = str(error)
        self._seen, self.unreadable = seen, unreadable
