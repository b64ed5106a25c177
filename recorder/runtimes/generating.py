"""One recorded process that generates code, and the places where it names that."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from timeloom.formats.base.identity import Identity, identity
from timeloom.formats.base.processes import read_stat
from timeloom.formats.model import Notice
from timeloom.formats.symbols.code_names import refused
from timeloom.formats.symbols.perf_maps import Code, DumpFile, GrowingFile, MapFile, Untrusted, owned_file
from timeloom.recorder.runtimes.jit_objects import JitObjects
from timeloom.recorder.runtimes.switches import remove_if_ours

_SLACK_NS = 50_000_000  # Files and processes are dated by coarse clocks.
_SETTINGS = re.compile(rb"(?:^|\0)(NODE_OPTIONS|(?:DOTNET|COMPlus)_PerfMap\w+)=([^\0]*)")


class Generating:
    """`since` is when it first mapped such code. `began` is when the recording did, in ns since 1970.

    One that ended before we saw it is taken to have been our own user's.
    """

    def __init__(self, pid: int, since: int, began: int, objects: JitObjects | None) -> None:
        self.pid, self.since = pid, since
        self.refusals: set[Notice] = set()
        self.is_stale = True  # Whether it has mapped more since we read its mappings.
        self._objects = objects
        self._who = Identity(frozenset([os.geteuid()]), pid, -1, began)
        self._settings: dict[str, str] | None = None
        self._command: list[str] = []
        self._folder = ""
        self._its_own: dict[str, int] = {}  # Folders of a container, held open as they go with its end.
        self._looked = 0
        if objects:
            with suppress(OSError):
                self._meet()
        self._map = f"{self._map_folder()}/perf-{self._who.own_pid}.map"
        self._files: dict[str, GrowingFile] = {}
        self._add(self._map, MapFile())

    def _map_folder(self) -> str:
        return (self._settings or {}).get("DOTNET_PerfMapJitDumpPath", "/tmp")

    def _meet(self) -> None:
        who, proc = identity(self.pid), Path(f"/proc/{self.pid}")
        with suppress(PermissionError):
            found = _SETTINGS.findall((proc / "environ").read_bytes())
            self._settings = {os.fsdecode(name): os.fsdecode(value) for name, value in found}
            self._command = os.fsdecode((proc / "cmdline").read_bytes()).split("\0")
            self._folder = os.readlink(proc / "cwd")
        self._who = who

    def _add(self, path: str, reader: GrowingFile) -> None:
        self._files[path] = reader
        folder = os.path.dirname(path)
        theirs = f"/proc/{self.pid}/root{folder}"
        with suppress(OSError):
            if folder in self._its_own or not self.is_alive():
                return
            if not (os.path.exists(folder) and os.path.samefile(folder, theirs)):
                self._its_own[folder] = os.open(theirs, os.O_PATH | os.O_DIRECTORY)

    def add_dump(self, path: str) -> None:
        if path not in self._files:
            self._add(path, DumpFile())

    def is_alive(self) -> bool:
        with suppress(OSError):
            return (stat := read_stat(self.pid)).started == self._who.ticks and not stat.has_ended
        return False

    def new(self, now: int, alive: bool) -> Iterator[Code]:
        """Code with no time of its own came after the last look."""
        looked, self._looked = self._looked, now
        for code in self._new(alive):
            yield code._replace(time=looked) if code.time is None else code

    def _new(self, alive: bool) -> Iterator[Code]:
        if alive and self._objects:
            with suppress(OSError):
                if self.is_stale:
                    self.is_stale = False
                    self._who = self._who._replace(users=self._who.users | identity(self.pid).users)
                    self._objects.find_compilers(Path(f"/proc/{self.pid}/maps").read_bytes())
            yield from self._objects.new()
        for path, reader in self._files.items():
            folder = self._its_own.get(os.path.dirname(path))
            name = path if folder is None else os.path.basename(path)
            try:
                if self._is_recent(name, folder):
                    with owned_file(name, self._who.users, folder) as descriptor:
                        yield from reader.new(descriptor)
            except Untrusted as reason:
                self.refusals.add(refused(path, reason))
            except OSError:
                continue

    def _is_recent(self, name: str, folder: int | None = None) -> bool:
        """Otherwise an earlier process with this id has left it."""
        status = os.stat(name, dir_fd=folder, follow_symlinks=False)
        return status.st_mtime_ns >= self._who.started - _SLACK_NS

    @property
    def has_map(self) -> bool:
        return os.path.lexists(self._map)

    def release(self, tidy: bool) -> None:
        """For when it has ended. A container's folder is not held any longer, so that is tidied now."""
        if tidy and (folder := self._its_own.get(os.path.dirname(self._map))) is not None:
            self._remove(f"/proc/self/fd/{folder}", self._settings or {}, self._command)
            self._settings = {}
        while self._its_own:
            os.close(self._its_own.popitem()[1])
        self._files, self._objects = {}, None

    def tidy(self, switches: Mapping[str, str], command: Sequence[str] | None) -> None:
        """Removes the files that we caused. `switches` are what it had from us, in case we never saw it."""
        if self._settings is not None or command:
            settings = switches if self._settings is None else self._settings
            self._remove(os.path.dirname(self._map), settings, [*self._command, *(command or ())])

    def _remove(self, folder: str, settings: Mapping[str, str], command: Sequence[str]) -> None:
        path, pid = f"{folder}/{os.path.basename(self._map)}", self._who.own_pid
        with suppress(OSError):
            if self._is_recent(path) and remove_if_ours(path, self._who.users, settings, command):
                # An older .NET writes the first. The others come if a script has chosen a later node.
                wanted = any(word.startswith(("--prof", "--log")) for word in command)
                logs = [] if wanted else Path(self._folder).glob(f"isolate-0x*-{pid}-v8.log")
                for other in filter(os.path.lexists, [Path(folder, f"perfinfo-{pid}.map"), *logs]):
                    if self._is_recent(str(other)) and other.lstat().st_uid in self._who.users:
                        other.unlink()
