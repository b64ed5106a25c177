"""A module's plan, as recorder/native/patch/plan.h lays it out."""

import mmap
import struct
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import TYPE_CHECKING

from timeloom.recorder.patching.binaries import Binary
from timeloom.recorder.patching.exits import Unprobeable, longjmps
from timeloom.recorder.patching.frames import Frames
from timeloom.recorder.patching.functions import function_at
from timeloom.recorder.patching.patches import Patch, SiteKind, patch_for_calls, patch_for_site
from timeloom.recorder.patching.pieces import Pieces
from timeloom.recorder.patching.stubs import MODULE, SITE, TRAMPOLINE, Place, Stubs
from timeloom.recorder.patching.value_table import ValueTable
from timeloom.recorder.patching.wishes import HEADER, PLAN, Plan, Wish

if TYPE_CHECKING:
    from timeloom.recorder.patching.captures import Captures

_SITE, _RANGE, _ROW, _EDIT = map(struct.Struct, ("<IIIHH4xI", "<III", "<IIHH", "<II"))
_TABLES = PLAN.enum("table", "TABLE_")
_EVALUATOR = "_PyEval_EvalFrameDefault"
# The probe calls these where it cannot tell its own calls from the program's.
_PROBES_OWN = {"syscall", "__errno_location", "clock_gettime", "mmap", "munmap", "getrlimit", "pthread_once"}
_SETS_FILTERS = "prctl", "syscall"  # The functions of libc through which a program can turn seccomp on.


def _landings(pieces: Pieces, wish: Wish) -> Iterator[tuple[int, int]]:
    """Where an exception or a longjmp comes to rest, and where the loader announces a module."""
    kinds = {"__cxa_begin_catch": SiteKind.LANDING, "_dl_debug_state": SiteKind.LOADER}
    kinds |= dict.fromkeys(_SETS_FILTERS if wish.watches_seccomp else (), SiteKind.SANDBOX)
    yield from {
        symbol.start: kinds[symbol.name] for symbol in pieces.binary.symbols if symbol.name in kinds
    }.items()
    for section in pieces.binary.elf.sections:
        for at in longjmps(pieces.binary.bytes_of(section)) if section.executable else ():
            yield section.start + at, SiteKind.LANDING


def _patches(
    pieces: Pieces,
    wanted: Collection[int],
    wish: Wish,
    captures: "Captures | None",
    progress: Callable[[float], None],
) -> tuple[dict[int, Patch], dict[int, str]]:
    """By function; and the reasons for the others."""
    binary, patches, refused, taken = pieces.binary, {}, {}, set[int]()
    own = {symbol.start for symbol in binary.symbols if symbol.name in _PROBES_OWN and binary.is_libc}
    resolvers = {symbol.start for symbol in binary.symbols if symbol.indirect}
    for done, start in enumerate(sorted(wanted)):
        progress(done / len(wanted))
        try:
            if start in own or start in resolvers:
                raise Unprobeable("timeloom itself calls it" if start in own else Binary.PICKS)
            function = function_at(pieces, start)
            values, silenced = captures.of(function) if captures and start in wish.captured else (None, set())
            if not values and function.calls(binary.hooks):
                raise Unprobeable(Binary.HOOKED)
            if not taken.isdisjoint(function.body.parts):
                raise Unprobeable("it shares code with another function")
            patches[start] = patch_for_calls(pieces, function, silenced)
            patches[start].values = values
            taken.update(function.body.parts)
        except Unprobeable as cause:
            refused[start] = str(cause)
    for start in pieces.return_flags & patches.keys():
        del patches[start]
        refused[start] = "it takes or returns a value in the flags"
    for address, kind in _landings(pieces, wish):
        if (piece := pieces.frames.piece_at(address)) is not None and piece not in patches:
            try:
                patches[piece] = patch_for_site(pieces, function_at(pieces, piece, False), address, kind)
            except Unprobeable:
                continue
    return patches, refused


def _words(values: list[int]) -> bytes:
    return struct.pack(f"<{len(values)}I", *values)


class _Layout:
    """The header, the sites, the code and then the other tables. Each page of sites is written to."""

    def __init__(self, binary: Binary, stubs: Stubs) -> None:
        self._binary, self._stubs = binary, stubs
        self.sites = PLAN.PLAN_HEADER_BYTES
        self.code = -(-(self.sites + len(stubs.sites) * _SITE.size) // mmap.PAGESIZE) * mmap.PAGESIZE

    def offset(self, place: Place) -> int:
        """As if the plan lay at the module's address 0."""
        if place.kind in (MODULE, TRAMPOLINE):
            return place.key
        return (
            self.sites + place.key * _SITE.size
            if place.kind == SITE
            else self.code + self._stubs.labels[place]
        )

    def linked_code(self) -> tuple[bytes, list[int]]:
        """And the offsets of its distances to the module."""
        code, to_module = self._stubs.code, []
        for at, place, after in self._stubs.distances:
            struct.pack_into("<i", code, at, self.offset(place) - (self.code + at + 4 + after))
            to_module += [self.code + at] * (place.kind == MODULE)
        return bytes(code) + bytes(-len(code) % mmap.PAGESIZE), to_module

    def edits(self, patches: Collection[Patch]) -> tuple[list[tuple[int, int]], bytes, bytes, list[int]]:
        """Their addresses and sizes, their old and new bytes, and where those have distances to the plan."""
        spans, old, new, to_plan = [], bytearray(), bytearray(), []
        for patch in patches:
            for address, code, place in self._stubs.edits(patch):
                if place:
                    to_plan.append(len(new) + len(code))
                    code += struct.pack("<i", self.offset(place) - (address + len(code) + 4))
                spans.append((address, len(code)))
                old += self._binary.read(address, len(code))
                new += code
        return spans, bytes(old), bytes(new), to_plan


def _image(binary: Binary, patches: Mapping[int, Patch], kept: Collection[int]) -> bytes:
    stubs = Stubs(patches, binary.is_part_of)
    layout = _Layout(binary, stubs)
    code, to_module = layout.linked_code()
    spans, old, new, to_plan = layout.edits(patches.values())
    sites = {start: layout.offset(Place(SITE, number)) for start, number in stubs.entry_sites.items()}
    ranges = sorted((*span, site) for start, site in sites.items() for span in patches[start].spans)
    tables = {
        "CODE": (code, 1),
        "NEW": (new, 1),
        "OLD": (old, 1),
        "EDITS": (b"".join(_EDIT.pack(*span) for span in spans), _EDIT.size),
        "RANGES": (b"".join(_RANGE.pack(*each) for each in ranges), _RANGE.size),
        "ROWS": (b"".join(_ROW.pack(layout.code + at, *rest) for at, *rest in stubs.rows), _ROW.size),
        "TO_MODULE": (_words(to_module), 4),
        "TO_PLAN": (_words([layout.code + len(code) + at for at in to_plan]), 4),
        **{
            name: (_words([layout.code + at for at in stubs.offsets[name]]), 4)
            for name in ("TO_THREAD", "TO_CELLS")
        },
    }
    image, extents = bytearray(layout.code), {_TABLES.SITES: (layout.sites, len(stubs.sites))}
    values = ValueTable()
    for number, (address, cell, kind, read) in enumerate(stubs.sites):
        at = layout.offset(Place(SITE, number))
        _SITE.pack_into(image, at, at, address, cell, kind, address in kept, values.add(read or ()))
    tables["VALUES"] = bytes(values.data), 1
    for name, (data, size) in tables.items():
        extents[_TABLES[name]] = len(image), len(data) // size
        image += data + bytes(-len(data) % 8)
    evaluators = {symbol.start for symbol in binary.symbols if symbol.name == _EVALUATOR}
    traits = PLAN.PLAN_OF_LIBC * binary.is_libc | PLAN.PLAN_OF_INTERPRETER * bool(evaluators & sites.keys())
    if sum(site.kind == SiteKind.SANDBOX for site in stubs.sites) == len(_SETS_FILTERS):
        traits |= PLAN.PLAN_WATCHES_SECCOMP
    sections, (offset, _, address) = binary.elf.sections, binary.elf.segments[0]
    edited = min(first for first, _ in spans), max(first + size for first, size in spans)
    bounds = min(each.start for each in sections), max(each.end for each in sections), *edited
    numbers = (number for table in sorted(extents) for number in extents[table])
    HEADER.pack_into(image, 0, 0, 0, traits, *bounds, address - offset, len(image), *numbers, b"")
    return bytes(image)


def make_plan(binary: Binary, wish: Wish, progress: Callable[[float], None] = lambda _: None) -> Plan:
    with Frames(binary) as frames:
        pieces = Pieces(binary, frames)
        wanted = set(wish.functions)
        if wish.everything:
            wanted.update(filter(pieces.is_function, frames.starts))
        captures = None
        if wish.captured:
            from timeloom.recorder.patching.captures import Captures  # Only this loads numba.

            captures = Captures(pieces, wish.captured)
        patches, refused = _patches(pieces, wanted - wish.excluded, wish, captures, progress)
    patched = [start for start, patch in patches.items() if patch.entry is not None]
    image = _image(binary, patches, wish.kept) if patches else b""
    if not captures:
        return Plan(image, patched, refused, {}, True)
    return Plan(image, patched, refused, dict(captures.omitted), not captures.lacks_files)
