"""The functions of one executable or library.

A function has one Region however it was met: by its entry address, in a compiler's clone or cold part, in
its version for some CPU, or inlined. That Region is made from its out-of-line copy where there is one.
"""

import re
from bisect import bisect_right
from collections import defaultdict
from functools import cached_property
from pathlib import Path, PurePosixPath

import pycxxfilt

from timeloom.formats.base import fortran
from timeloom.formats.base.names import INLINED_SUFFIX, plain_name
from timeloom.formats.model import NONE, PROBE, WRAPPER, Location, Region, RegionKind, Site
from timeloom.formats.symbols.debug import Lines, dwarf_source
from timeloom.formats.symbols.elf import RESOLVER, Elf, SourceFrame, Symbol
from timeloom.formats.symbols.go import read_go_table
from timeloom.formats.symbols.openings import Openings
from timeloom.formats.symbols.rust import legacy_name

Frames = tuple[tuple[Region, ...], Location]

STUBS = "/memfd:timeloom-stubs-"  # As in recorder/native/patch/plan.h.
_PROBE_LIBRARIES = "libtimeloom-probe.so", "libtimeloom-patch.so"
_WRAPPER_LIBRARY = re.compile(r"libtimeloom-(mpi|openmp|waits|heap)\.so")
_HOOKS = ("__cyg_profile_func_enter@plt", "__cyg_profile_func_exit@plt")
_CLONE = re.compile(
    r"(\.(cold|part|isra|constprop|lto_priv|localalias|llvm|__uniq|specialized|inlined)(\.\d+)*)+$"
)
# The body of an OpenMP construct, as GCC, LLVM and flang name it: its function if given, and its number.
_OUTLINED = re.compile(r"(.*?)\.(?:_omp_fn|omp_outlined|omp_task_entry|\.omp_par)(?:\.?_debug__)?\.*(\d*)")
_SEARCHED_BYTES = 1 << 18  # Of code, for the function that an outlined body belongs to.


def demangle(symbol: str) -> str:
    name, at, suffix = symbol.partition("@")
    if not symbol.startswith(("_Z", "_R")):
        return (fortran.scoped_name(name) or name) + at + suffix
    try:
        name = name.partition(".llvm.")[0] if name.startswith("_R") else name
        return (legacy_name(name) or pycxxfilt.demangle(name) or name) + at + suffix
    except ValueError:
        return symbol


def _preference(symbol: Symbol) -> tuple[bool, bool, bool, bool, int, int, str]:
    """Of several names for one address, the one that a programmer would have typed comes first."""
    name = symbol.name
    underscores = len(name) - len(name.lstrip("_"))
    # An indirect function's address is that of its resolver, which may have a name of its own.
    picks = not name.endswith(RESOLVER), symbol.indirect
    return *picks, not symbol.exported, "." in name, underscores, len(name), name


def _innermost_kept(regions: tuple[Region, ...]) -> int:
    """The place of the last that does not fold into its caller, or NONE."""
    kept = (at for at in range(len(regions) - 1, 0, -1) if not regions[at].folds_into(regions[at - 1]))
    return next(kept, NONE if regions[0].in_system_header else 0)


def user_site(frames: Frames) -> Site | None:
    """The line at which the user's function is, or None if all these frames fold into their caller."""
    regions, location = frames
    if _innermost_kept(regions) == len(regions) - 1:
        return Site(regions[-1], location.file, location.line)
    return location.user


class Module:
    """With no `elf`, addresses are offsets in the file and nothing has a name."""

    def __init__(self, path: str, elf: Elf | None) -> None:
        self.path = path
        self.elf = elf
        self._file_name = PurePosixPath(path).name
        self._ours = WRAPPER if _WRAPPER_LIBRARY.fullmatch(self._file_name) else None
        self._ours = PROBE if self._file_name in _PROBE_LIBRARIES or path.startswith(STUBS) else self._ours
        debug = None
        if elf and not elf.has_dwarf and not self._ours:
            debug = dwarf_source(elf, self._file_name)
        self._all = (elf.symbols + elf.stubs if elf else []) + (debug.symbols if debug else [])
        self._go = read_go_table(elf) if elf else None
        if self._go:  # Its names are those of Go's own tools, and the same with or without stripping.
            named = {symbol.start for symbol in self._go.symbols}
            self._all = [symbol for symbol in self._all if symbol.start not in named] + self._go.symbols
        self._by_start: dict[int, Symbol] = {}
        for symbol in self._all:
            rival = self._by_start.setdefault(symbol.start, symbol)
            if rival is not symbol and _preference(symbol) < _preference(rival):
                self._by_start[symbol.start] = symbol._replace(end=max(symbol.end, rival.end))
        pickers = (s.name for s in self._all if s.name.endswith((RESOLVER, ".ifunc")))
        self._versioned = {name.partition(".")[0] for name in pickers}
        self._starts = sorted(self._by_start)
        source = debug or elf
        self.lines = Lines(source, Path(path)) if source and source.has_dwarf and not self._ours else None
        self._openings = Openings(source.path) if source and source.path and self.lines else None
        self._regions: dict[int, Region] = {}
        self._inlined_regions: dict[SourceFrame, Region] = {}
        self._only_inlined: dict[tuple[str, str], Region] = {}
        self._frames: dict[int, Frames] = {}
        self._bodies: dict[tuple[str, str], Region] = {}
        self._owners: dict[int, dict[tuple[str, int], str]] = {}  # By function: whose code each line is.

    def function(self, address: int) -> Region:
        """The function whose own code holds an address, whatever is inlined there."""
        if self._ours:
            return WRAPPER if self.elf and address in self.elf.wrappers else self._ours
        if symbol := self._symbol_at(address):
            return self._region(symbol)
        index = bisect_right(self._unnamed_starts, address) - 1
        start = self._unnamed_starts[index] if index >= 0 else address
        return Region(f"{self._file_name}+{start:#x}", module=self.path)

    def extent(self, address: int) -> range:
        """The addresses of the symbol that holds this one, or else of its entry in the unwind tables."""
        if symbol := self._symbol_at(address):
            index = bisect_right(self._starts, address)
            following = self._starts[index : index + 1] if not symbol.sized else ()
            return range(symbol.start, min([symbol.end, *following]))
        index = bisect_right(self._unnamed_starts, address)
        for section in self.elf.sections if self.elf and index else ():
            if section.start <= (start := self._unnamed_starts[index - 1]) <= address < section.end:
                return range(start, min([section.end, *self._unnamed_starts[index : index + 1]]))
        return range(0)

    def frames_at_offset(self, offset: int) -> Frames:
        """The functions at a position in the file, outermost first, and the innermost's source line."""
        if (known := self._frames.get(offset)) is None:
            known = self._frames[offset] = self.frames_at(self.elf.address(offset) if self.elf else offset)
        return known

    def frames_at(self, address: int) -> Frames:
        """The same for an address as the symbol table counts them."""
        source = self._source(address)
        if not source:
            return (self.function(address),), Location(address)
        named = [
            source[0],
            *(f for f in source[1:] if f.symbol not in ("", "?") and not _OUTLINED.match(f.symbol)),
        ]
        regions = self.function(address), *map(self._inlined, named[1:])
        user = _innermost_kept(regions)
        if (
            user == len(regions) - 1 > 0 and regions[user].kind == RegionKind.NATIVE
        ):  # It has a copy elsewhere.
            user = _innermost_kept(regions[:-1])
        site = (
            None
            if user in (NONE, len(regions) - 1)
            else Site(regions[user], named[user].file, named[user].line)
        )
        return regions, Location(address, source[-1].file, source[-1].line, site)

    def source_place(self, address: int, quickly: bool = False) -> tuple[str, str, int]:
        """A short name for an address, and its file and line. With no lines, its function names it.

        `quickly` may give the line of a function's first statement in place of its opening one.
        """
        if (source := self._source(address)) and source[-1].line:
            file, line = source[-1].file, source[-1].line
            if address in self._by_start and quickly:
                file, line = source[0].file, source[0].line
            elif self._openings and address in self._by_start and (opening := self._openings.at(address)):
                name, line = opening
                file = str(PurePosixPath(source[0].file).with_name(name or "?"))
            return f"{PurePosixPath(file).name}:{line}", file, line
        return self.function(address).name, "", 0

    def _symbol_at(self, address: int) -> Symbol | None:
        index = bisect_right(self._starts, address) - 1
        symbol = self._by_start[self._starts[index]] if index >= 0 else None
        return symbol if symbol and address < symbol.end else None

    def _original(self, symbol: str) -> str:
        if "." not in symbol or (self._go and symbol in self._go.names):
            return symbol
        name = symbol.partition(".")[0]
        is_version = name in self._versioned and RESOLVER not in symbol and not symbol.endswith("@plt")
        return name if is_version else _CLONE.sub("", symbol)

    def _source(self, address: int) -> list[SourceFrame]:
        return (self._go and self._go.at(address)) or (self.lines.at(address) if self.lines else [])

    @cached_property
    def _unnamed_starts(self) -> list[int]:
        return self.elf.function_starts() if self.elf else []

    @cached_property
    def _by_name(self) -> dict[str, list[Symbol]]:
        """Clones and aliases too. Names are demangled, as one constructor has several spellings."""
        index: dict[str, list[Symbol]] = defaultdict(list)
        for symbol in self._all:
            if not (symbol.indirect and self._original(symbol.name) in self._versioned):
                index[demangle(self._original(symbol.name))].append(symbol)
        return dict(index)

    def _region(self, symbol: Symbol) -> Region:
        if symbol.name in _HOOKS:
            return PROBE
        if (region := self._regions.get(symbol.start)) is None:
            home = self._by_start[self._home(symbol).start]
            name, source = self._original(home.name), self._source(home.start)
            file, line = (source[0].file, source[0].line) if source else (home.unit, 0)
            if home.name.endswith(("@plt", INLINED_SUFFIX)):
                file, line = "", 0
            region = Region(self._name(name, file, home.start), name, self.path, file, line)
            if outlined := _OUTLINED.fullmatch(name):
                region = self._body(region, home.start, *outlined.groups())
            self._regions[symbol.start] = region
        return region

    @cached_property
    def _has_fortran(self) -> bool:
        return fortran.is_in(symbol.name for symbol in self._all)

    def _name(self, symbol: str, file: str, address: int) -> str:
        """Only a procedure's language says that the underscore at its end is the compiler's."""
        if symbol in fortran.MAIN:
            return (self._openings and self._openings.program_at(address)) or symbol
        if fortran.SOURCE.match(file) or (not file and symbol.endswith("_") and self._has_fortran):
            return fortran.procedure_name(symbol)
        return demangle(symbol)

    def _body(self, region: Region, address: int, owner: str, number: str) -> Region:
        """Named after its function and line. LLVM makes two functions of a body, which get one region."""
        place, file, line = self.source_place(address) if region.line else (number or "0", region.file, 0)
        if not (owner := owner or self._owner_of(address, file, line)):
            return region
        starts = [symbol.start for symbol in self._by_name.get(demangle(owner), ())]
        name = plain_name(self._name(self._original(owner), file, starts[0] if starts else address))
        name = f"{name} [OpenMP {'@' * bool(line)}{place}]"
        return self._bodies.setdefault((name, file), Region(name, region.symbol, self.path, file, line))

    def _owner_of(self, body: int, file: str, line: int) -> str:
        """The function that has code from the body's first line. It is emitted shortly before the body."""
        for start in reversed(self._starts[: bisect_right(self._starts, body)]) if line else ():
            if body - start > _SEARCHED_BYTES:
                break
            if start not in self._owners:
                frames = (self._source(address)[-1:] for address in self.extent(start)[::4])
                self._owners[start] = {(f.file, f.line): f.symbol for last in frames for f in last}
            owner = self._owners[start].get((file, line), "")
            if owner and not owner.startswith("."):
                return owner
            if (
                _OUTLINED.match(owner)
                and start != body
                and (outer := self._region(self._by_start[start])).line < line
            ):
                return self._owner_of(start, outer.file, outer.line)
        return ""

    def _home(self, symbol: Symbol) -> Symbol:
        """The function that a clone was made from, or failing that the first of its clones."""
        original = self._original(symbol.name)
        if (called := original.removesuffix("@plt")) != original and called in self._versioned:
            # The stub's address is the one that gcc gives to the hooks of every version.
            versions = self._by_name.get(demangle(called), [])
            version = min(versions, key=lambda s: (s.unit != symbol.unit, s.start), default=None)
            return self._home(version) if version else symbol
        family = self._by_name.get(demangle(original), []) if original != symbol.name else []
        if not (family := [s for s in family if self._original(s.name) == original]):
            return symbol
        if symbol.name.endswith(INLINED_SUFFIX):
            defined = [s for s in family if s.name == original and not s.unit]
            return (defined or [s for s in family if s.name == symbol.name])[0]
        if source := self._source(symbol.start):
            # Link-time optimisation and equal file names both make `unit` ambiguous.
            same_file = [s for s in family if [f.file for f in self._source(s.start)[:1]] == [source[0].file]]
            family = same_file if len(same_file) > 1 or ".cold" not in symbol.name else family
        family = [s for s in family if s.unit == symbol.unit or (not s.unit and s.name == original)]
        return min(
            family, key=lambda s: (s.name != original, ".cold" in s.name, not s.unit, s.start), default=symbol
        )

    def _inlined(self, frame: SourceFrame) -> Region:
        if (region := self._inlined_regions.get(frame)) is None:
            region = self._inlined_regions[frame] = self._find_inlined(frame)
        return region

    def _find_inlined(self, frame: SourceFrame) -> Region:
        symbol = self._original(frame.symbol)
        name = demangle(symbol)
        copies = [self._region(self._by_start[s.start]) for s in self._by_name.get(name, ())]
        unique = name != symbol and not symbol.startswith("_ZL") and "(anonymous namespace)" not in name
        if name == symbol:
            copies += self._mangled_copies(name)
        stand_ins = [region for region in copies if not region.file]
        copies = [region for region in copies if unique or region.file == frame.file]
        if not copies and any(s.name.endswith(INLINED_SUFFIX) for s in self._by_name.get(name, ())):
            copies = stand_ins
        if copies:
            # Of overloads, the last that begins before this line.
            return min(copies, key=lambda region: (region.line > frame.line, abs(frame.line - region.line)))
        region = Region(
            self._name(symbol, frame.file, 0), symbol, self.path, frame.file, kind=RegionKind.INLINED
        )
        return self._only_inlined.setdefault((name, "" if unique else frame.file), region)

    @cached_property
    def _by_identifier(self) -> dict[str, list[Symbol]]:
        """C++ functions with internal linkage, by their bare name."""
        index: dict[str, list[Symbol]] = defaultdict(list)
        for name, symbols in self._by_name.items():
            if symbols[0].unit and name.endswith((")", " const")):
                bare = name.replace("(anonymous namespace)", "").replace("operator()", "operator_call")
                count = 1
                while count:
                    bare, count = re.subn(r"<[^<>]*>|\([^()]*\)| const$", "", bare)
                index[re.split(r"[: ]", bare)[-1].replace("operator_call", "operator()")] += symbols
        return dict(index)

    def _mangled_copies(self, name: str) -> list[Region]:
        """gcc's DWARF gives a C++ function with internal linkage no more than its bare name."""
        symbols = self._by_identifier.get(name.partition("<")[0], ())
        copies = [self._region(self._by_start[symbol.start]) for symbol in symbols]
        return [
            region for region in copies if name.replace(" ", "") in region.name.replace(" ", "")
        ] or copies
