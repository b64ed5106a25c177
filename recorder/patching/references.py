"""Everything in a file that may refer to its code, found without decoding it.

Any bytes that look like a jump count as one. So nothing is missed, and only a candidate's source is decoded.
"""

import numpy as np

from timeloom.formats.base.arrays import Ints
from timeloom.recorder.patching.binaries import Binary

_CALL, _JUMP, _LEA = 0xE8, 0xE9, 0x8D
_RELOCATION_WORDS = 3  # The last is the address.


def _between(values: Ints, start: int, end: int) -> slice:
    return slice(*values.searchsorted((start, end)))


class References:
    def __init__(self, binary: Binary, starts: list[int]) -> None:
        """`starts` are those of the pieces of code."""
        jumps, calls, loaded, pointers = ([np.empty((2, 0), np.int64)] for _ in range(4))
        # Position-independent code has a relocation for each pointer, which is packed only with .relr.dyn.
        in_place = binary.is_fixed or any(each.name == ".relr.dyn" for each in binary.elf.sections)
        for section in binary.elf.sections:
            data = binary.bytes_of(section)
            if section.executable and len(data) > 4:
                code = np.frombuffer(data, np.uint8)
                words = np.ndarray(len(data) - 3, "<i4", data, strides=(1,))
                ahead = code[:-4]  # The byte before each word.
                before, rex = np.roll(ahead, 1), np.roll(ahead, 2)
                for found, matches in (
                    (jumps, (ahead == _JUMP) | (before == 0x0F) & (ahead & 0xF0 == 0x80)),
                    (calls, ahead == _CALL),
                    (loaded, (rex & 0xF8 == 0x48) & (before == _LEA) & (ahead & 0xC7 == 5)),
                ):
                    at = np.flatnonzero(matches)
                    found.append(np.array([section.start + at + 5 + words[at + 1], section.start + at]))
                if binary.is_fixed and starts:
                    near = words[(words >= starts[0]) & (words <= starts[-1])]
                    loaded.append(np.tile(near[np.isin(near, starts)].astype(np.int64), (2, 1)))
            elif section.name.startswith(".rela") or (in_place and (binary.is_fixed or section.writable)):
                skipped = -section.start % 8
                values = np.frombuffer(data, "<i8", max(0, len(data) - skipped) // 8, min(skipped, len(data)))
                values = (
                    values[_RELOCATION_WORDS - 1 :: _RELOCATION_WORDS]
                    if section.name.startswith(".rela")
                    else values
                )
                pointers.append(np.tile(values, (2, 1)))
        self._jumps, self._calls, self._loaded, self._pointers = (
            (rows := np.hstack(each))[:, np.argsort(rows[0])].copy("C")
            for each in (jumps, calls, loaded, pointers)
        )

    def sources(self, start: int, end: int) -> list[int]:
        """Where the jumps to [start, end) seem to be, and the calls of all but its start."""
        jumps, calls = _between(self._jumps[0], start, end), _between(self._calls[0], start + 1, end)
        sources: list[int] = self._jumps[1, jumps].tolist() + self._calls[1, calls].tolist()
        return sources

    def inner_sources(self, start: int, end: int) -> list[int]:
        """The same without the jumps to its start."""
        sources: list[int] = [
            source
            for rows in (self._jumps, self._calls)
            for source in rows[1, _between(rows[0], start + 1, end)].tolist()
        ]
        return sources

    def pointers(self, start: int, end: int) -> list[int]:
        """The addresses in [start, end) that data holds."""
        found: list[int] = self._pointers[0, _between(self._pointers[0], start, end)].tolist()
        return found

    def callers(self, address: int) -> Ints:
        """Where the calls of an address seem to be."""
        return self._calls[1, _between(self._calls[0], address, address + 1)]

    def is_called(self, address: int) -> bool:
        return bool(self.callers(address).size)

    def is_taken(self, address: int) -> bool:
        loaded = self._loaded[0, _between(self._loaded[0], address, address + 1)]
        return bool(loaded.size or self.pointers(address, address + 1))

    def next_loaded(self, address: int) -> int:
        """The next address that code loads, at which a table is likely to end."""
        following = self._loaded[0, _between(self._loaded[0], address + 1, 2**62)]
        return int(following[0]) if following.size else 2**62
