"""Where each instruction of a function came from, in the detail that a compiler needs to find it again.

Damage raises one of `DAMAGED`.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import NamedTuple

from timeloom.formats.symbols import line_table
from timeloom.formats.symbols.entries import Dwarf, Entry, Tag
from timeloom.formats.symbols.units import Attribute, Unit

_NAMES = Attribute.LINKAGE_NAME, Attribute.MIPS_LINKAGE_NAME, Attribute.NAME

Ranges = list[tuple[int, int]]
Row = tuple[int, int, int]  # An address, and the line and the discriminator from there on.


class Position(NamedTuple):
    """A place in a function. A line of 0 is unknown."""

    function: str  # Its linkage name.
    first_line: int
    line: int
    discriminator: int  # As it is stored.


def places_within(addresses: list[int], ranges: Ranges) -> Iterator[int]:
    """`addresses` are in order."""
    for start, end in ranges:
        yield from range(bisect_left(addresses, start), bisect_left(addresses, end))


def _identity(function: Entry) -> tuple[str, int]:
    name = next(filter(None, (function.owner(name).text(name) for name in _NAMES)), "")
    return name, function.owner(Attribute.DECL_LINE).number(Attribute.DECL_LINE)


def _start(sequence: line_table.Sequence) -> int:
    return int(sequence.addresses[0])


class Inlining:
    """`image` is an ELF file that has all of a module's DWARF."""

    def __init__(self, image: bytes) -> None:
        self._dwarf = Dwarf(image)
        self._sequences = lru_cache(maxsize=4)(self._read_sequences)
        self._origins: dict[tuple[int, int, int], tuple[str, int]] = {}
        self.has_discriminators = cache(self._has_discriminators)

    def functions_at(self, addresses: list[int]) -> Iterator[tuple[Entry, Ranges]]:
        """Each function that holds one of these, which are in order, with the stretches of its code.

        Of functions that the linker merged, only the first.
        """
        taken: set[int] = set()
        for function in self._dwarf.functions():
            # A linker leaves the code that it discards at address 0 or 1.
            ranges = sorted((start, end) for start, end in function.ranges() if 1 < start < end)
            if (held := set(places_within(addresses, ranges))) and taken.isdisjoint(held):
                taken |= held
                yield function, ranges

    def _read_sequences(self, unit: Unit) -> list[line_table.Sequence]:
        root = self._dwarf.root(unit)
        if Attribute.STMT_LIST not in root.values:
            return []
        table = self._dwarf.section("debug_line"), root.number(Attribute.STMT_LIST)
        return sorted(line_table.sequences(*table), key=_start)

    def _has_discriminators(self, unit: Unit) -> bool:
        return any(each.discriminators.any() for each in self._sequences(unit))

    def rows(self, function: Entry, start: int, end: int) -> list[Row]:
        """Those of the line table for a stretch of its code."""
        every = self._sequences(function.unit)
        if not (after := bisect_right(every, start, key=_start)):
            return []
        # Merged functions have a sequence each, which begins at or just after their own first line.
        rivals = every[bisect_left(every, _start(every[after - 1]), key=_start) : after]
        first_line = _identity(function)[1]
        sequence = min(rivals, key=lambda each: (each.lines[0] - first_line) % (1 << 32))
        if start >= int(sequence.addresses[-1]):
            return []
        first, last = sequence.addresses[:-1].searchsorted([start, end - 1], "right")
        return list(zip(*(column[max(first - 1, 0) : last].tolist() for column in sequence), strict=True))

    def _origin(self, call: Entry) -> tuple[str, int]:
        if (origin := call.values.get(Attribute.ABSTRACT_ORIGIN)) is None:
            return _identity(call)
        if (key := (call.unit.start, origin.form, origin.number)) not in self._origins:
            self._origins[key] = _identity(call)
        return self._origins[key]

    def stacks(self, function: Entry, rows: list[Row], addresses: list[int]) -> list[tuple[Position, ...]]:
        """For each address: the function, and then those that are inlined there. Both lists are in order."""
        outermost: tuple[tuple[Position, ...], tuple[str, int]] = (), _identity(function)
        owners, pending = [outermost] * len(addresses), [(function, outermost)]
        while pending:
            scope, owner = pending.pop()
            callers, caller = owner
            for inner in scope.children(Tag.INLINED, Tag.LEXICAL_BLOCK):
                if inner.tag == Tag.LEXICAL_BLOCK:
                    pending.append((inner, owner))
                    continue
                site = inner.number(Attribute.CALL_LINE), inner.number(Attribute.GNU_DISCRIMINATOR)
                inlined = (*callers, Position(*caller, *site)), self._origin(inner)
                for place in places_within(addresses, inner.ranges()):
                    owners[place] = inlined
                pending.append((inner, inlined))
        starts = [address for address, _, _ in rows]
        lines = [(0, 0), *(row[1:] for row in rows)]
        return [
            (*callers, Position(*innermost, *lines[bisect_right(starts, address)]))
            for address, (callers, innermost) in zip(addresses, owners, strict=True)
        ]
