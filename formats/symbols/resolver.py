"""Names the code of a recording, from the files on this machine that prove to be the ones that ran."""

import ctypes
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from timeloom.formats.base.names import some
from timeloom.formats.model import Notice, Region
from timeloom.formats.run import Run
from timeloom.formats.symbols.code_names import CodeNames
from timeloom.formats.symbols.copies import FROM_MEMORY, Copies, is_time
from timeloom.formats.symbols.elf import Elf, read_elf
from timeloom.formats.symbols.module import STUBS, Module

VDSO = "[vdso]"
REBUILT = "module-rebuilt"  # With a path, the name of a notice.
_DELETED = " (deleted)"
_KERNEL_BUILD_ID_DIGITS = 40  # perf's records hold no more, and old ones pad to this with zeros.


def _own_vdso() -> bytes:
    """Every 64-bit process on one kernel has the same."""
    try:
        for line in Path("/proc/self/maps").read_text(errors="replace").splitlines():
            if line.endswith(f" {VDSO}"):
                start, end = (int(text, 16) for text in line.split()[0].split("-"))
                return ctypes.string_at(start, end - start)
    except OSError:
        pass
    return b""


def same_build(one: str, other: str) -> bool:
    digits = _KERNEL_BUILD_ID_DIGITS
    return one[:digits].ljust(digits, "0") == other[:digits].ljust(digits, "0")


def _changed(file: Path | None) -> int:
    try:
        return file.stat().st_ctime_ns if file else 0
    except OSError:
        return 0


class Notes(Protocol):
    """Where build ids and problems go: a builder."""

    run: Run

    def note(self, notice: Notice, count: int = 1) -> None: ...


class Symbols:
    """`local` says that the recording was made here, and `copies` are those of its spool.

    With no `copies`, a local file that has no build id is trusted, which is right only while it runs.
    """

    def __init__(self, builder: Notes, local: bool = True, copies: Copies | None = None) -> None:
        self.notes = builder
        self._local, self._copies = local, copies
        self.imported: tuple[Path, int | None] | None = None  # A perf.data file, and the id of its clock.
        self.code_names: CodeNames | None = None  # Those of a spool's generated code.
        self.at_end: list[Callable[[], None]] = []  # For when all of a spool's samples are in.
        self.untouched: set[str] = set()  # Of an import: the paths that still hold the files that ran.
        self._modules: dict[tuple[str, str], Module] = {}
        self._by_file: dict[tuple[str, Path | None, int], Module] = {}

    def function(self, module_path: str, build_id_hex: str, address: int) -> Region:
        """The function at an address, which counts as in the module's own symbol table."""
        return self.module(module_path, build_id_hex).function(address)

    def module(self, path: str, build_id: str) -> Module:
        """`build_id` may be a time, as copies.py describes."""
        key = path, build_id[:_KERNEL_BUILD_ID_DIGITS]
        if (module := self._modules.get(key)) is None:
            deleted, path = path.endswith(_DELETED), path.removesuffix(_DELETED)
            if path.startswith(STUBS):
                module = Module(path, None)
            elif build_id and not is_time(build_id):
                module = self._described(path, self._with_build_id(path, build_id), build_id)
            else:
                module = self._without_build_id(path, build_id, deleted)
            self._modules[key] = module
        return module

    def _with_build_id(self, path: str, build_id: str) -> Elf | None:
        copies = self._copies.all_of(path) if self._copies else ()
        sources: list[Path | bytes] = [_own_vdso()] if path == VDSO else [Path(path), *copies]
        return next((e for e in map(read_elf, sources) if e and same_build(e.build_id, build_id)), None)

    def _without_build_id(self, path: str, time: str, deleted: bool) -> Module:
        trusted = self._local or path in self.untouched
        file = Path(path) if trusted and not deleted and path != VDSO else None
        if self._copies:
            file = self._copies.as_it_ran(path, time, deleted)
        key = path, file, _changed(file)
        if key not in self._by_file:
            elf = read_elf(file) if file else None
            if self._copies and file != self._copies.as_it_ran(path, time, deleted):  # It changed just now.
                return self._without_build_id(path, time, deleted)
            self._by_file[key] = self._described(path, elf, "")
        return self._by_file[key]

    def _described(self, path: str, elf: Elf | None, build_id: str) -> Module:
        module = Module(path, elf)
        if known := (elf.build_id if elf else build_id):
            if not same_build(self.notes.run.build_ids.get(path) or known, known):
                text = f"More than one build of {path} ran, so their addresses and lines do not agree."
                self.notes.note(Notice(f"{REBUILT}:{path}", text))
            self.notes.run.build_ids[path] = known
        if module.lines and not module.lines.readable:
            text = f"The debug information of {path} is unreadable: it has no lines or inlined frames."
            self.notes.note(Notice(f"debug-unreadable:{path}", text))
        if module.lines and module.lines.missing:
            text = (
                f"{path} lacks some lines and inlined frames, as these debug files are gone, damaged or from "
                f"another build: {some(module.lines.missing, 3)}."
            )
            self.notes.note(Notice(f"debug-incomplete:{path}", text))
        if elf and elf.path and elf.path.suffix == FROM_MEMORY:
            text = f"{path} was removed at once, so only the functions that it exports have names."
            self.notes.note(Notice(f"module-removed:{path}", text, missing=True))
        if not elf and path != VDSO:
            self.notes.note(self._unnamed(path))
        return module

    def _unnamed(self, path: str) -> Notice:
        if not self._local:
            text = (
                "Modules that are not on this machine as they were recorded show as module+offset: {count}."
            )
            return Notice("modules-absent", text)
        if path.endswith(".dll"):
            text = (
                "Precompiled code in .dll files shows as module+offset. With DOTNET_ReadyToRun=0, .NET"
                " compiles it as it runs, and names it."
            )
            return Notice("precompiled-dll", text)
        if read_elf(Path(path)):
            text = f"{path} has changed since it ran, so its functions show as module+offset."
            return Notice(f"module-changed:{path}", text, missing=True)
        text = f"{path} is gone or unreadable, so its functions show as module+offset."
        return Notice(f"module-missing:{path}", text, missing=True)
