"""Finds a module's DWARF, and turns it into a table of lines and inlined frames."""

import contextlib
import os
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from timeloom.formats.base.caches import cache_folder, prune
from timeloom.formats.symbols.elf import Elf, read_elf

_CACHE_ABOVE = 256 << 10  # A smaller file converts about as fast as it loads.
_CACHE_LIMIT = 1 << 30

_saving = True


class SourceFrame(NamedTuple):
    """A function, and the line at which it is."""

    symbol: str
    file: str
    line: int


def _roots() -> list[Path]:
    extra = os.environ.get("TIMELOOM_DEBUG_DIRS", "").split(os.pathsep)
    return [*(Path(folder) for folder in extra if folder), Path("/usr/lib/debug")]


def _candidates(elf: Elf) -> Iterator[Path]:
    if elf.build_id:
        for root in _roots():
            yield root / ".build-id" / elf.build_id[:2] / f"{elf.build_id[2:]}.debug"
    if elf.debug_link and elf.path:
        name, folder = Path(elf.debug_link[0]).name, elf.path.resolve().parent
        yield from (folder / name, folder / ".debug" / name)
        for root in _roots():
            yield from (root / folder.relative_to("/") / name, root / name)


def possible_debug_files(elf: Elf) -> list[Path]:
    """Those that exist, without reading them."""
    return [path for path in _candidates(elf) if path != elf.path and os.path.isfile(path)]


def _checksum(path: Path) -> int | None:
    try:
        return zlib.crc32(path.read_bytes())
    except OSError:
        return None


def separate_debug_file(elf: Elf) -> Elf | None:
    """The debug file that was split from this very build, looked for where gdb looks."""
    for path in possible_debug_files(elf):
        found = read_elf(path)
        if found is None or found.build_id != elf.build_id:
            continue
        if elf.build_id or (elf.debug_link and _checksum(path) == elf.debug_link[1]):
            return found
    return None


def never_save_lines() -> None:
    """Only read the cache, for a process that must leave nothing behind."""
    global _saving
    _saving = False


def _store(table: Any, path: Path) -> None:
    with contextlib.suppress(OSError):
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            with (temporary := Path(folder, "table")).open("wb") as stream:
                table.dump_into(stream)
                stream.flush()
                os.fsync(stream.fileno())
            temporary.replace(path)
        prune(path, _CACHE_LIMIT)


def _load(path: Path, build_id: str) -> Any:
    from symbolic.debuginfo import Archive
    from symbolic.exceptions import SymbolicError
    from symbolic.symcache import SymCache

    size = path.stat().st_size
    folder = cache_folder("symbols", _saving) if build_id and size > _CACHE_ABOVE else None
    cached = folder / f"{build_id}-{size}.symcache" if folder else None
    if cached and cached.exists():
        with contextlib.suppress(SymbolicError, OSError):
            table = SymCache.open(str(cached))
            if table.is_latest_version:
                cached.touch()
                return table
    try:
        # From bytes: a mapped file that is rewritten meanwhile would kill this process.
        data = path.read_bytes()
        image = next(iter(Archive.from_bytes(data).iter_objects()))
        if build_id and image.code_id != build_id:
            return None
        table = image.make_symcache()
    except (SymbolicError, StopIteration):
        return None
    if cached and _saving:
        _store(table, cached)
    return table


class Lines:
    """The source positions of one module's code."""

    def __init__(self, elf: Elf) -> None:
        try:
            # symbolic allocates what a section claims, and aborts the process if it cannot.
            self._table = _load(elf.path, elf.build_id) if elf.path and not elf.overstates_size else None
        except OSError:
            self._table = None
        # symbolic counts from the first segment's address, and resolves any other address wrongly in silence.
        self._base = min((address for _, _, address in elf.segments), default=0)
        self.readable = self._table is not None

    def at(self, address: int) -> list[SourceFrame]:
        """The function at an address, then those inlined into it. Empty where DWARF does not cover it."""
        if self._table is None or not 0 <= address - self._base < 1 << 32:
            return []
        return [
            SourceFrame(found.symbol or "", os.path.normpath(found.full_path), found.line)
            for found in reversed(self._table.lookup(address - self._base))
            if found.full_path
        ]
