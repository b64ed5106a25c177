"""Finds a module's DWARF, and turns it into a table of lines and inlined frames."""

import contextlib
import os
import re
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from timeloom.formats.base.caches import cache_folder, prune
from timeloom.formats.symbols.debuginfod import fetched
from timeloom.formats.symbols.elf import Elf, SourceFrame, Supplement, read_elf

_CACHE_ABOVE = 256 << 10  # A smaller file converts about as fast as it loads.
_CACHE_LIMIT = 1 << 30
_SYSTEM_ROOT = "/usr/lib/debug"
# In abbreviations: the tag of a skeleton unit and then the name of its .dwo file, or DWARF 4's id of one.
_SKELETON = re.compile(rb"\x4a[\0\1][^\0]{0,40}\x76[^\0]|\xb1\x42\x07")

_saving = True


def _roots() -> list[Path]:
    extra = os.environ.get("TIMELOOM_DEBUG_DIRS", "").split(os.pathsep)
    return [*(Path(folder) for folder in extra if folder), Path(_SYSTEM_ROOT)]


def _by_build_id(build_id: str) -> list[Path]:
    return [root / ".build-id" / build_id[:2] / f"{build_id[2:]}.debug" for root in _roots() if build_id]


def _candidates(elf: Elf) -> Iterator[Path]:
    yield from _by_build_id(elf.build_id)
    if elf.debug_link and elf.path:
        name, folder = Path(elf.debug_link[0]).name, elf.path.resolve().parent
        yield from (folder / name, folder / ".debug" / name)
        for root in _roots():
            yield from (root / folder.relative_to("/") / name, root / name)
    if cached := fetched(elf.build_id, "", downloading=False):
        yield cached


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


def _downloaded_debug_file(elf: Elf, name: str) -> Elf | None:
    path = fetched(elf.build_id, name, _saving) if elf.path else None
    return found if path and (found := read_elf(path)) and found.build_id == elf.build_id else None


def dwarf_source(elf: Elf, name: str) -> Elf | None:
    """The file itself if it has DWARF, or else its debug file. `name` is for messages."""
    return elf if elf.has_dwarf else separate_debug_file(elf) or _downloaded_debug_file(elf, name)


def _supplement_places(wanted: Supplement, user: Path) -> Iterator[Path]:
    yield user.resolve().parent / wanted.path
    yield from _by_build_id(wanted.identity)
    yield from (root / wanted.path.removeprefix(_SYSTEM_ROOT).lstrip("/") for root in _roots())
    if path := fetched(wanted.identity, Path(wanted.path).name, _saving):
        yield path


def _supplement(wanted: Supplement, user: Path) -> Path | None:
    for found in filter(None, map(read_elf, _supplement_places(wanted, user))):
        if found.build_id == wanted.identity or found.supplement == ("", wanted.identity):
            return found.path
    return None


def whole_dwarf(elf: Elf, path: Path, module: Path) -> tuple[bytes, list[str]]:
    """The file with all the DWARF that it keeps in others, and those of them that cannot be used."""
    # As bytes: a mapped file that is rewritten meanwhile would kill this process.
    data = path.read_bytes()
    if not (elf.supplement or elf.may_be_split):
        return data, []
    from timeloom.formats.symbols.sections import DAMAGED, Sections

    if elf.supplement:
        from timeloom.formats.symbols.dwz import joined

        with contextlib.suppress(OSError, *DAMAGED):
            if found := _supplement(elf.supplement, path):
                return joined(Sections(data), Sections(found.read_bytes())), []
        return data, [elf.supplement.path]
    skeletons = False
    with contextlib.suppress(*DAMAGED):
        own = Sections(data)
        if skeletons := bool(_SKELETON.search(own["debug_abbrev"])):
            from timeloom.formats.symbols.split import Joiner

            joiner = Joiner(own, list(dict.fromkeys([module, path])))
            return joiner.joined(), joiner.missing
    return data, ["its .dwo files"] * skeletons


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


def _load(elf: Elf, path: Path, module: Path) -> tuple[Any, list[str]]:
    from symbolic.debuginfo import Archive
    from symbolic.exceptions import SymbolicError
    from symbolic.symcache import SymCache

    size, build_id = path.stat().st_size, elf.build_id
    folder = cache_folder("symbols", _saving) if build_id and size > _CACHE_ABOVE else None
    joined = "-joined" if elf.supplement or elf.may_be_split else ""
    cached = folder / f"{build_id}-{size}{joined}.symcache" if folder else None
    if cached and cached.exists():
        with contextlib.suppress(SymbolicError, OSError):
            table = SymCache.open(str(cached))
            if table.is_latest_version:
                cached.touch()
                return table, []
    try:
        data, missing = whole_dwarf(elf, path, module)
        image = next(iter(Archive.from_bytes(data).iter_objects()))
        if build_id and image.code_id != build_id:
            return None, []
        table = image.make_symcache()
    except (SymbolicError, StopIteration):
        return None, []
    if cached and _saving and not missing:
        _store(table, cached)
    return table, missing


class Lines:
    """The source positions of one module's code. `elf` is the file that has its DWARF."""

    def __init__(self, elf: Elf, module: Path) -> None:
        self._table: Any = None
        self.missing: list[str] = []  # Other files with some of its DWARF, which are gone or do not fit.
        # symbolic allocates what a section claims, and aborts the process if it cannot.
        if elf.path and not elf.overstates_size:
            with contextlib.suppress(OSError):
                self._table, self.missing = _load(elf, elf.path, module)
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
