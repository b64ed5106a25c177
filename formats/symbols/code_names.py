"""Which generated function lay at an address at a time. Importing this loads no array library."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Protocol

from timeloom.formats.model import Notice
from timeloom.formats.symbols.perf_maps import Code, Untrusted
from timeloom.formats.symbols.runtime_names import is_javascript

EVER = -(1 << 62)
_SMALLEST_BITS, _STEP_BITS = 9, 3


def refused(path: str, reason: Untrusted) -> Notice:
    text = f"{path} {reason}, so it was not read, and that process's generated code has no names."
    return Notice("perf-map-refused", text)


class CodeTable:
    """The code of one process. Times are those of the trace."""

    def __init__(self, since: int = EVER) -> None:
        self.since = since
        self._count = 0
        # Code is in the one or two stretches of its own order of size that it touches.
        self._stretches: defaultdict[int, dict[int, list[tuple[int, int, Code]]]] = defaultdict(dict)

    def add(self, codes: Iterable[Code], origin: int | None) -> None:
        """`origin` is time 0 on the clock of the codes' times, or None if those are of no use."""
        for code in codes:
            bits = max(_SMALLEST_BITS, -(-code.size.bit_length() // _STEP_BITS) * _STEP_BITS)
            entry = EVER if origin is None or code.time is None else code.time - origin, self._count, code
            for stretch in {code.start >> bits, (code.start + code.size - 1) >> bits}:
                self._stretches[bits].setdefault(stretch, []).append(entry)
            self._count += 1

    def at(self, address: int) -> list[tuple[int, Code]]:
        """All that has been there, in order, each with the time from which it holds.

        Some runtimes name code long after it ran, so the first holds from the start. V8 does not.
        """
        near = (entry for bits, each in self._stretches.items() for entry in each.get(address >> bits, ()))
        entries = sorted(entry for entry in near if 0 <= address - entry[2].start < entry[2].size)
        found = [(time, code) for time, _, code in entries]
        if found and not is_javascript(found[0][1].name):
            found.insert(0, (EVER, found[0][1]))
        return found


class CodeNames(Protocol):
    """Where a recording's names of generated code come from."""

    def tables(self, pid: int) -> list[CodeTable]:
        """Those of the processes that have had this id, in order."""

    def catch_up(self, pids: Iterable[int], until: int) -> None:
        """Takes in what was known of these processes at this time."""
