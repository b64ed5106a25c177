"""The values that a plan's sites log, as recorder/native/patch/plan.h lays them out."""

import struct
from collections.abc import Collection
from typing import TYPE_CHECKING

from timeloom.recorder.patching.wishes import PLAN

if TYPE_CHECKING:
    from timeloom.recorder.patching.values import Value

_VALUE, _ENUMERATOR = struct.Struct("<QIIIbBBB"), struct.Struct("<QII")
_KINDS = PLAN.enum("value_kind", "VALUE_")


class ValueTable:
    """Offsets count from its start, and 0 stands for none."""

    def __init__(self) -> None:
        self.data = bytearray(8)
        self._known: dict[bytes, int] = {}

    def _put(self, data: bytes) -> int:
        if data not in self._known:
            self._known[data] = len(self.data)
            self.data += data + bytes(-len(data) % 8)
        return self._known[data]

    def _text(self, text: str) -> int:
        return self._put(text.encode() + b"\0")

    def _row(self, value: "Value") -> bytes:
        shown, (register, number, indirect) = value.type, value.place
        names = b"".join(_ENUMERATOR.pack(bits, self._text(n), len(n.encode())) for bits, n in shown.names)
        return _VALUE.pack(
            number % (1 << 64),
            self._text(value.name),
            self._put(names),
            len(shown.names),
            PLAN.FROM_NOWHERE if register is None else register,
            _KINDS[shown.kind.name],
            shown.size,
            indirect,
        )

    def add(self, values: Collection["Value"]) -> int:
        """A list ends at a row that has no name."""
        return self._put(b"".join(map(self._row, values)) + bytes(_VALUE.size))
