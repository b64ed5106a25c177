"""Finds the maps and jitdump files of the processes in a perf.data file."""

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from timeloom.formats.base.identity import identity
from timeloom.formats.perf.tasks import Tasks
from timeloom.formats.symbols.code_names import CodeTable, refused
from timeloom.formats.symbols.perf_maps import DumpFile, GrowingFile, MapFile, Untrusted, owned_file
from timeloom.formats.symbols.resolver import Notes


class ImportedCode:
    """The file does not say who owned a process. So its own owner and its reader are trusted."""

    def __init__(self, path: Path, clock: int | None, tasks: Tasks, notes: Notes) -> None:
        self._folder, self._tasks, self._notes = path.parent, tasks, notes
        self._origin = tasks.origin if clock == time.CLOCK_MONOTONIC else None
        status = path.stat()
        self._owners, self._written = {status.st_uid, os.geteuid()}, status.st_mtime_ns
        self._tables: dict[int, list[CodeTable]] = {}

    def tables(self, pid: int) -> list[CodeTable]:
        if pid not in self._tables:
            self._tables[pid] = [self._table(pid)]
        return self._tables[pid]

    def catch_up(self, pids: Iterable[int], until: int) -> None:
        """All was written before."""

    def _table(self, pid: int) -> CodeTable:
        here = self._notes.run.host in ("", os.uname().nodename)
        table, owners, root, own_pid = CodeTable(), self._owners, "", pid
        with suppress(OSError):
            if here and (live := identity(pid)).started <= self._written:
                os.stat(f"/proc/{pid}/root/")  # Another user's is closed to us.
                owners, root, own_pid = owners | live.users, f"/proc/{pid}/root", live.own_pid
        files: list[tuple[GrowingFile, list[str]]] = [
            (MapFile(), [f"/tmp/perf-{pid}.map", f"{root}/tmp/perf-{own_pid}.map"])
        ]
        if dump := self._tasks.jit_dumps.get(pid):
            files.append((DumpFile(), [dump, root + dump]))
        for reader, (plain, in_its_root) in files:
            beside = str(self._folder / os.path.basename(plain))
            for path in [beside, in_its_root] if here else [beside]:
                try:
                    with owned_file(path, owners) as descriptor:
                        table.add(reader.new(descriptor), self._origin)
                    break
                except Untrusted as reason:
                    self._notes.note(refused(path if path == beside else plain, reason))
                    break
                except (OSError, ValueError):
                    continue
        return table
