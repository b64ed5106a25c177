"""The instructions on which samples landed, read from the modules that a trace names."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path

from timeloom.analysis.sources import read_source
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.model import NONE, RegionKind
from timeloom.formats.profiles.costs import function_costs
from timeloom.formats.profiles.folding import folded_places
from timeloom.formats.profiles.profile import Row
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.formats.symbols.elf import read_elf
from timeloom.formats.symbols.instructions import Code, Instruction
from timeloom.formats.symbols.module import user_site
from timeloom.formats.symbols.recorded import ANYWHERE, possible_files, refuse_other_addresses
from timeloom.formats.symbols.resolver import same_build

_WHOLE_UP_TO = 400  # Instructions. Of a longer function, only the hot ones and their neighbours are listed.
_HOT, _CONTEXT = 200, 8
_WIDEST = 400


@dataclass(frozen=True, slots=True)
class Annotated:
    """An instruction, with the source line that it came from and the cost that landed on it."""

    address: int
    text: str
    file: str
    line: int
    source: str | None  # That line's text.
    value: int
    samples: int
    after_gap: bool  # Whether code is left out before it.


@dataclass(frozen=True, slots=True)
class Listing:
    instructions: list[Annotated]
    notes: list[str]


@lru_cache(maxsize=16)
def _read(path: str, file: Path, build_id: str, changed: int) -> Code | None:
    elf = read_elf(file)
    return Code(path, elf) if elf and same_build(elf.build_id, build_id) else None


def _code(trace: Trace, path: str, roots: Sequence[Path]) -> Code:
    refuse_other_addresses(trace)
    build_id = trace.run.build_ids.get(path, "")
    for file, changed in possible_files(trace, path, roots):
        if code := _read(path, file, build_id, changed):
            return code
    if build_id:
        raise TimeloomError(f"The build of {path} that ran is not on this machine, or under a source root.")
    raise TimeloomError(
        f"{path} has no build id, so it must be under a source root, and unchanged on the host that recorded."
    )


def _module_of(trace: Trace, selection: Selection) -> Callable[[int], str]:
    """For a row's key. Empty for code that is not native, and where a rule has joined several modules'."""
    modules = defaultdict(set)
    for key, region in zip(selection.row_keys(trace).tolist(), trace.regions, strict=True):
        native = region.kind in (RegionKind.NATIVE, RegionKind.INLINED)
        modules[key].add(region.module if native and region.module.startswith("/") else "")
    return lambda key: min(modules[key]) if len(modules[key]) == 1 else ""


def add_instructions(trace: Trace, selection: Selection, rows: Iterable[Row]) -> None:
    """To the rows of a profile by address, where the code can be found."""
    module_of = _module_of(trace, selection)

    @cache
    def code_of(path: str) -> Code | None:
        try:
            return _code(trace, path, ANYWHERE) if path else None
        except TimeloomError:
            return None

    for row in sorted(rows, key=lambda row: row.address or 0):
        if row.address is not None and (code := code_of(module_of(row.region))):
            row.instruction = found.text if (found := code.at(row.address)) else None


def _landings(trace: Trace, selection: Selection) -> dict[int, list[tuple[int, int, int]]]:
    """For each row's key: address, value and samples."""
    whole, found = function_costs(trace, selection), defaultdict(list)
    places, locations = folded_places(trace, selection, whole.keys, whole.exclusive)
    places = places.where(places.location != NONE)
    columns = selection.row_keys(trace)[places.region], places.location, places.value, places.samples
    for key, location, value, samples in zip(*(column.tolist() for column in columns), strict=True):
        found[key].append((locations[location].address, value, samples))
    return found


def _shown(
    instructions: list[Instruction], costs: dict[int, tuple[int, int]], whole: bool
) -> list[Instruction]:
    if whole and len(instructions) <= _WHOLE_UP_TO:
        return instructions
    hot = set(sorted(costs, key=costs.__getitem__, reverse=True)[:_HOT])
    places = (at for at, instruction in enumerate(instructions) if instruction.address in hot)
    near = {at + step for at in places for step in range(-_CONTEXT, _CONTEXT + 1)}
    return [instruction for at, instruction in enumerate(instructions) if at in near]


class Listings:
    """The code of a selection's functions, for a sampled metric."""

    def __init__(self, trace: Trace, selection: Selection, roots: Sequence[Path]) -> None:
        self._trace, self._roots, self._unfold = trace, roots, selection.unfold
        self._module_of, self._landings = _module_of(trace, selection), _landings(trace, selection)

    def of(self, region: int) -> Listing:
        """Raises a TimeloomError that says why there is none."""
        trace, roots = self._trace, self._roots
        if not (path := self._module_of(region)):
            raise TimeloomError("This is not the machine code of one executable or library.")
        if not (landed := self._landings.get(region)):
            raise TimeloomError("No sample landed in this function itself here.")
        code, costs, every = _code(trace, path, roots), dict[int, tuple[int, int]](), set[Instruction]()
        for address, value, samples in landed:
            if instruction := code.at(address):
                before = costs.get(instruction.address, (0, 0))
                costs[instruction.address] = before[0] + value, before[1] + samples
                every.update(() if instruction in every else code.function_at(address))
        shown = _shown(sorted(every), costs, whole=trace.regions[region].kind != RegionKind.INLINED)
        notes = [f"Only the {_HOT} hottest instructions are sure to be shown."] * (len(shown) < len(every))
        if lost := sum(samples for *_, samples in landed) - sum(samples for _, samples in costs.values()):
            notes.append(f"Samples outside any function that the file describes: {lost:,}.")

        @cache
        def lines_of(file: str) -> list[str]:
            try:
                source = read_source(file, roots)
            except TimeloomError:
                return []
            if trace.run.started is not None and source.modified > trace.run.started:
                notes.append(f"{source.path.name} is newer than the recording, so its lines may have moved.")
            return source.lines

        annotated: list[Annotated] = []
        for previous, (address, _, text) in zip([None, *shown], shown, strict=False):
            frames = code.module.frames_at(address)
            place = (not self._unfold and user_site(frames)) or frames[1]
            lines = lines_of(place.file) if place.file else []
            source = lines[place.line - 1][:_WIDEST] if 0 < place.line <= len(lines) else None
            gap = previous is not None and previous.end != address
            annotated.append(
                Annotated(address, text, place.file, place.line, source, *costs.get(address, (0, 0)), gap)
            )
        return Listing(annotated, notes)
