"""Which hooks `instrument --filter` would remove. gcc matches substrings, so some names go only together."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from timeloom.analysis.forecast.estimate import Hooks
from timeloom.formats.base.arrays import Flags, Ints
from timeloom.formats.filters import Filter
from timeloom.formats.model import Region
from timeloom.formats.symbols.elf import read_elf
from timeloom.formats.symbols.module import Module, demangle
from timeloom.recorder.instrument.exclusions import Function, as_gcc_would_name, exclusions, spelled_by_gcc


class _Names:
    def __init__(self, regions: Iterable[Region]) -> None:
        plain = list(map(spelled_by_gcc, regions))
        self._text, self._ends = "\n".join(plain), np.cumsum([len(name) + 1 for name in plain])

    def holding(self, region: Region) -> Ints:
        """The places of the names that gcc would leave out along with this function."""
        found = re.finditer(re.escape(as_gcc_would_name(region).name), self._text)
        return np.unique(np.searchsorted(self._ends, [match.start() for match in found], "right"))


class Rebuild:
    """`hooked` says which of the regions ran with a compiler's hooks."""

    def __init__(self, regions: list[Region], hooked: Flags) -> None:
        self._regions, self._hooked = regions, hooked
        self._ran = np.flatnonzero(hooked)
        self._names = _Names(regions[index] for index in self._ran.tolist())

    def companions(self, region: int) -> Ints:
        """The functions that ran, and that must lose their hooks if this one is to."""
        return (
            self._ran[self._names.holding(self._regions[region])] if self._hooked[region] else self._ran[:0]
        )

    def _idle_companions(self, dropped: Flags) -> Iterator[Region]:
        """The same among those that did not run, which only the symbol tables know."""
        ran = [self._regions[index] for index in self._ran.tolist()]
        names, headers = {region.name for region in ran}, any(region.in_system_header for region in ran)
        gone = [self._regions[index] for index in np.flatnonzero(dropped & self._hooked).tolist()]
        for path in sorted({region.module for region in gone}):
            if not (elf := read_elf(Path(path))):
                continue
            module, known = Module(path, elf), _Names(Region(demangle(s.name), s.name) for s in elf.symbols)
            places = {at for region in gone if region.module == path for at in known.holding(region).tolist()}
            for region in dict.fromkeys(module.function(elf.symbols[at].start) for at in sorted(places)):
                if region.name not in names and (headers or not region.in_system_header):
                    yield region

    def hooks(self, dropped: Flags, proposed: Flags, rules: Filter) -> Hooks:
        """A function that did not run can keep another's hooks in place, so a proposal leaves it out too."""
        idle = [region for region in self._idle_companions(proposed) if not rules.insists_on(region)]
        idle_kept = [r for r in self._idle_companions(dropped) if r not in idle and not rules.excludes(r)]
        kept = [self._regions[index] for index in np.flatnonzero(self._hooked & ~dropped).tolist()]
        gone = [self._regions[index] for index in np.flatnonzero(self._hooked & dropped).tolist()]
        flags, unreachable = exclusions(
            list(map(as_gcc_would_name, gone)),
            [Function(region, spelled_by_gcc(region)) for region in (*kept, *idle_kept)],
        )
        stuck = set(unreachable)
        reached = np.array([region.name not in stuck for region in self._regions])
        return Hooks(flags, self._hooked & dropped & reached, unreachable, idle)
