"""Copies into the spool the modules that may not be there, or not the same, when they are to be named."""

import os
import re
import shutil
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO, Self

from timeloom.formats.symbols.copies import FOLDER, FROM_MEMORY, copy_name
from timeloom.recorder.loaded_image import has_build_id, loaded_image

_PAUSE = 0.01  # Seconds.
_IDLE_PER_BUSY = 100  # So that it takes a hundredth of a CPU, however many processes there are.
_HEAD_START = 0.05  # Seconds of CPU beyond that, so that a short run is watched closely.
_REREAD = 1.0  # Seconds after which a process's mappings are read though their size is the same.
_MOST_BYTES, _MOST_OLD_BYTES = 2 << 30, 64 << 20
_INSTALLED = ("/usr/", "/lib/", "/lib64/", "/bin/", "/sbin/")
_CODE = re.compile(rb"^0*(\w+)-0*(\w+) ..x. \w+ \S+ (\d+) +(/.*?)( \(deleted\))?$", re.MULTILINE)
_CODE_SIZE = re.compile(rb"^(?:Name|VmExe|VmLib):.*", re.MULTILINE)


def _read(path: str) -> bytes:
    with suppress(OSError), open(path, "rb", buffering=0) as file:
        return file.read()
    return b""


def _family(pid: int, strangers: Collection[int]) -> Iterator[int]:
    due = [pid]
    while due:
        yield (pid := due.pop())
        with suppress(OSError):
            for tid in os.listdir(f"/proc/{pid}/task"):
                children = map(int, _read(f"/proc/{pid}/task/{tid}/children").split())
                due += [child for child in children if child not in strangers]


def _has_other_mounts(pid: int) -> bool:
    with suppress(OSError):
        return os.readlink(f"/proc/{pid}/ns/mnt") != os.readlink("/proc/self/ns/mnt")
    return False


def _is_another_file(theirs: str, ours: str) -> bool:
    return os.path.isfile(theirs) and not (os.path.exists(ours) and os.path.samefile(theirs, ours))


class Keeper:
    """A thread that watches processes for as long as the `with` block lasts.

    `whom` is a pid, which stands for its descendants too, or a function that lists them.

    It holds no file open, as that would keep the program from removing a folder on NFS, or from unmounting.
    """

    def __init__(
        self, spool: Path, whom: int | Callable[[], Iterable[int]], strangers: Collection[int] = ()
    ) -> None:
        self._folder = spool / FOLDER
        self._processes = partial(_family, whom, strangers) if isinstance(whom, int) else whom
        self._space, self._old_space = _MOST_BYTES, _MOST_OLD_BYTES
        self._began = time.time_ns()
        folders = "/tmp", "/var/tmp", "/dev/shm", os.environ.get("TMPDIR") or "/tmp"
        self._temporary = tuple(os.path.realpath(folder) + "/" for folder in folders)
        self._looked: dict[int, tuple[list[bytes], float]] = {}
        self._passed: set[tuple[str, int]] = set()
        self._kept: set[tuple[str, int]] = set()
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name="timeloom-keeper", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join()

    def _run(self) -> None:
        pause, busy, began = _PAUSE, -_HEAD_START, time.monotonic()
        while not self._stop.wait(pause):
            before = time.thread_time()
            busy += self.look() - before
            pause = min(_REREAD, max(_PAUSE, began + _IDLE_PER_BUSY * busy - time.monotonic()))

    def look(self) -> float:
        """Copy what is new. Returns the thread's CPU clock as it was before any copying."""
        now, looked, changed = time.monotonic(), {}, []
        for pid in self._processes():
            sizes = _CODE_SIZE.findall(_read(f"/proc/{pid}/status"))
            looked[pid] = self._looked.get(pid, ([], 0.0))
            if pid != os.getpid() and (looked[pid][0] != sizes or now - looked[pid][1] > _REREAD):
                looked[pid] = sizes, now
                changed.append(pid)
        self._looked, searched = looked, time.thread_time()
        for pid in changed:
            maps, contained = _read(f"/proc/{pid}/maps"), _has_other_mounts(pid)
            for start, end, inode, name, deleted in _CODE.findall(maps):
                path = os.fsdecode(name)
                with suppress(OSError):  # Without a copy, the trace says which module has no names.
                    if deleted:
                        self._keep_deleted(pid, path, int(inode), (b"%s-%s" % (start, end)).decode(), maps)
                    elif contained and _is_another_file(theirs := f"/proc/{pid}/root{path}", path):
                        self._keep_contained(theirs, path, int(inode))
                    elif not path.startswith(_INSTALLED):
                        self._keep(path, int(inode))
        return searched

    def _keep(self, path: str, inode: int) -> None:
        seen, status = time.time_ns(), os.stat(path)
        changed, size = status.st_ctime_ns, status.st_size
        if (path, changed) in self._passed or not os.path.isfile(path):
            return
        with open(path, "rb") as file:
            if changed < self._began and has_build_id(file):
                if not path.startswith(self._temporary) or size > self._old_space:
                    self._passed.add((path, changed))
                    return
                self._old_space -= size * ((path, inode) not in self._kept)
            if os.fstat(file.fileno()).st_ctime_ns == changed:
                self._copy(file, copy_name(path, changed), seen)
                self._kept.add((path, inode))

    def _keep_contained(self, theirs: str, path: str, inode: int) -> None:
        """Nothing but its process leads to a container's file."""
        seen = time.time_ns()
        with open(os.open(theirs, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            self._copy(file, copy_name(path, os.fstat(file.fileno()).st_ctime_ns), seen)
            self._kept.add((path, inode))

    def _keep_deleted(self, pid: int, path: str, inode: int, addresses: str, maps: bytes) -> None:
        """Only root may open the file. Others get what is in memory, which names exported functions."""
        if (path, inode) in self._kept:
            return
        self._kept.add((path, inode))
        try:
            with open(f"/proc/{pid}/map_files/{addresses}", "rb") as file:
                self._copy(file, copy_name(path, os.fstat(file.fileno()).st_mtime_ns), time.time_ns())
        except PermissionError:
            if image := loaded_image(pid, maps, inode, self._space):
                self._copy(image, copy_name(path, inode) + FROM_MEMORY, 0)

    def _copy(self, file: BinaryIO, name: str, seen: int) -> None:
        target, size = self._folder / name, file.seek(0, os.SEEK_END)
        file.seek(0)
        if not target.exists() and size <= self._space and file.read(4) == b"\x7fELF":
            self._folder.mkdir(mode=0o700, exist_ok=True)
            if size > shutil.disk_usage(self._folder).free // 4:
                return
            self._space -= size
            file.seek(0)
            part = self._folder / "part"
            with part.open("wb") as copy:
                shutil.copyfileobj(file, copy, 1 << 20)
            os.utime(part, ns=(seen, seen))
            part.rename(target)
        os.utime(target, ns=(seen, seen))
