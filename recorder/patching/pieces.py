"""Which pieces of a file's code are functions, and which jump into which. Only what matters is decoded."""

import re
from bisect import bisect_left, bisect_right
from contextlib import suppress
from functools import cache, lru_cache
from itertools import takewhile

from timeloom.recorder.patching.binaries import Binary
from timeloom.recorder.patching.exits import Instruction, Unprobeable, decode, decoded
from timeloom.recorder.patching.frames import Frames
from timeloom.recorder.patching.references import References

_SHORT_REACH = 130
_MOST_PADDING = 16
_ALIGNMENT = 16  # Of a function that is optimised for speed. A cold part has none.
_KEEPS_FLAGS = re.compile(r"v?mov|lea$|push$|pop$|nop|endbr")
_READS_FLAGS = re.compile(r"j(?!mp)|set|cmov|adc|adox|sbb|rc[lr]|pushf|lahf")


def reads_flags(code: list[Instruction], first: int) -> bool:
    """Whether the instructions from there on use flags that they did not set."""
    while first < len(code) and _KEEPS_FLAGS.match(code[first].operation):
        first += 1
    return first < len(code) and bool(_READS_FLAGS.match(code[first].operation))


class Pieces:
    def __init__(self, binary: Binary, frames: Frames) -> None:
        self.binary, self.frames = binary, frames
        self.references = References(binary, frames.starts)
        self.return_flags: set[int] = set()  # Functions whose callers read their flags, as far as seen.
        self._labels = sorted(
            {*self.binary.names, *frames.starts, *(each.end for each in binary.elf.sections)}
        )
        self._leaving: dict[int, list[Instruction] | None] = {}
        self.code = lru_cache(maxsize=256)(self._code)
        self.is_function = cache(self._is_function)

    def _code(self, piece: int) -> list[Instruction]:
        self._leaving[piece] = None
        end = self.frames.ends[piece]
        code = decode(piece, self.binary.read(piece, end - piece))
        leaving = self._leaving[piece] = []
        for place, each in enumerate(code):
            if each.target is not None and not piece <= each.target < end:
                if each.operation != "call" or each.target not in self.frames.ends:
                    leaving.append(each)
                elif reads_flags(code, place + 1):
                    self.return_flags.add(each.target)
        return code

    def leaving(self, piece: int) -> list[Instruction] | None:
        """Its jumps to other code, and its calls of what starts no piece. None if it cannot be decoded."""
        if piece not in self._leaving:
            with suppress(Unprobeable):
                self.code(piece)
        return self._leaving[piece]

    def arriving(self, piece: int, at_start: bool = True) -> list[int]:
        """Where other code jumps or calls into it. Calls of its start do not count."""
        starts, end, found = self.frames.starts, self.frames.ends[piece], []
        sources = (self.references.sources if at_start else self.references.inner_sources)(piece, end)
        near = starts[
            max(0, bisect_right(starts, piece - _SHORT_REACH) - 1) : bisect_left(starts, end + _SHORT_REACH)
        ]
        others = set(near)
        for source in sources:
            if (other := self.frames.piece_at(source)) is None or self.leaving(other) is None:
                found += [source] * (other != piece)  # Nothing can rule it out.
            else:
                others.add(other)
        first = piece + (not at_start)
        jumps = (jump for other in others - {piece} for jump in self.leaving(other) or ())
        return found + [jump.address for jump in jumps if first <= (jump.target or 0) < end]

    def _is_function(self, piece: int) -> bool:
        """Or else a part of one. Where a stripped file leaves doubt, it is safer to take it for a part."""
        if not self.frames.frameless(piece):
            return False
        if piece in self.binary.names or self.references.is_called(piece):
            return ".cold" not in self.binary.names.get(piece, "")
        if (leaving := self.leaving(piece)) is None:
            return self.references.is_taken(piece)
        returns_to_parent = any(
            self.frames.piece_at(jump.target or 0) not in (None, jump.target)
            and self._is_called(self.frames.piece_at(jump.target or 0) or 0)
            for jump in leaving
        )
        shares_red_zone = piece % _ALIGNMENT and any("[rsp - " in each.operand for each in self.code(piece))
        if returns_to_parent or shares_red_zone:
            return False
        callers = {self.frames.piece_at(source) for source in self.arriving(piece)}
        if self.references.is_taken(piece) or len(callers) > 1:
            return True
        jumps = [jump for caller in callers if caller is not None for jump in self.leaving(caller) or ()]
        kinds = {jump.operation for jump in jumps if jump.target == piece}
        return (
            kinds == {"jmp"}
            and not piece % _ALIGNMENT
            and not any("[rsp - " in each.operand for each in self.code(piece))
        )

    def _is_called(self, piece: int) -> bool:
        return self.frames.frameless(piece) and (
            piece in self.binary.names or self.references.is_called(piece) or self.references.is_taken(piece)
        )

    def padding(self, piece: int) -> list[Instruction]:
        """The no-ops between it and what follows."""
        end = self.frames.ends[piece]
        size = min(_MOST_PADDING, self._labels[bisect_left(self._labels, end)] - end)
        following = decoded(end, self.binary.read(end, size)) if size else ()
        return list(takewhile(lambda each: each.operation in ("nop", "int3"), following))
