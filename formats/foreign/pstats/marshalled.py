"""The part of Python's marshal format that profiles use, from Python 2 or 3.

The `marshal` module itself trusts its input: it builds code objects, and damage can crash it.
"""

import struct
from collections.abc import Iterator

from timeloom.formats.base.text import encoding_of

_REMEMBERED = 0x80  # In a type byte: later values may refer to this one.
_DEEPEST = 6
_LONGEST_INTEGER = 8  # In digits of 15 bits.
_END = object()
_NOT_SHARED = object()


class Table:
    """A dictionary as pairs. Hashing a key that refers to itself many times over would never end."""

    def __init__(self, pairs: list[tuple[object, object]]) -> None:
        self.pairs = pairs


class Unmarshaller:
    """Raises EOFError where the data is cut short, and ValueError where it is damaged."""

    def __init__(self, data: bytes) -> None:
        self.offset = 0
        self._data = data
        self._remembered: list[object] = []
        self._interned: list[object] = []  # Python 2's own table, for strings alone.

    def entries(self) -> Iterator[tuple[object, object]]:
        """Those of the dictionary that begins here."""
        code = self._take(1)[0]
        if code & ~_REMEMBERED != ord("{"):
            raise ValueError
        if code & _REMEMBERED:
            self._remembered.append(_NOT_SHARED)
        return self._pairs(1)

    def _take(self, size: int) -> bytes:
        if size < 0:
            raise ValueError
        if self.offset + size > len(self._data):
            raise EOFError
        self.offset += size
        return self._data[self.offset - size : self.offset]

    def _integer(self, size: int = 4) -> int:
        return int.from_bytes(self._take(size), "little", signed=size > 1)

    def _pairs(self, depth: int) -> Iterator[tuple[object, object]]:
        while (key := self._value(depth)) is not _END:
            yield key, self._value(depth)

    def _value(self, depth: int) -> object:
        code, slot = self._take(1)[0], len(self._remembered)
        if depth > _DEEPEST:
            raise ValueError
        if code & _REMEMBERED:
            self._remembered.append(_NOT_SHARED)
        value = self._body(chr(code & ~_REMEMBERED), depth)
        # Sharing what holds a table would let a small file stand for a vast number of arcs.
        parts = value if isinstance(value, tuple) else (value,)
        if code & _REMEMBERED and not any(isinstance(part, Table) and part.pairs for part in parts):
            self._remembered[slot] = value
        return value

    def _body(self, kind: str, depth: int) -> object:
        if kind in "rR":
            table, index = self._remembered if kind == "r" else self._interned, self._integer()
            if not 0 <= index < len(table) or table[index] is _NOT_SHARED:
                raise ValueError
            return table[index]
        if kind in "iI":
            return self._integer(4 if kind == "i" else 8)
        if kind == "g":
            return struct.unpack("<d", self._take(8))[0]
        if kind == "f":
            return float(self._take(self._integer(1)))
        if kind in "zZaAust":
            return self._text(kind)
        if kind in "()[":
            return tuple([self._value(depth + 1) for _ in range(self._integer(1 if kind == ")" else 4))])
        if kind == "{":
            return Table(list(self._pairs(depth + 1)))
        if kind == "l" and abs(size := self._integer()) <= _LONGEST_INTEGER:
            magnitude = sum(self._integer(2) << 15 * digit for digit in range(abs(size)))
            return magnitude if size > 0 else -magnitude
        if kind in "0N":
            return _END if kind == "0" else None
        raise ValueError

    def _text(self, kind: str) -> str:
        text = self._take(self._integer(1 if kind in "zZ" else 4)).decode(*encoding_of(b""))
        if kind == "t":
            self._interned.append(text)
        return text
