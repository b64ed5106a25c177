"""Finds the instructions at which an x86-64 function begins and ends.

A uretprobe would replace the return address, and the C++ unwinder aborts at an address that it does not know.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

import capstone

from timeloom.formats.spool.uprobe_file import ALWAYS, Exit, Site

_CONDITIONS = "jo jno jb jae je jne jbe ja js jns jp jnp jl jge jle jg"
_CONDITION = {name: number for number, name in enumerate(_CONDITIONS.split())} | {"jmp": ALWAYS}
_REGISTER = re.compile(r"r([abcd]x|[sd]i|bp)|(r[0-9]+)")
_JUMP_TABLE = re.compile(r"\[r\w+\*8 \+ 0x")
# Linux refuses the lock and segment prefixes, and can mistake a VEX or EVEX instruction for a branch.
_UNSAFE_BYTES = frozenset(b"\xf0\x26\x2e\x36\x3e\xc4\xc5\x62")
_UNSAFE = ("int", "hlt", "ud", "syscall")
# The end of glibc's longjmp: mov %r8,%rsp; mov %r9,%rbp; nop; jmp *%rdx.
_LONGJMP = re.compile(rb"\x4c\x89\xc4\x4c\x89\xcd\x90?(\xff\xe2)")
FLAGS = "flags"


class Unprobeable(Exception):
    """Its text completes `cannot probe NAME: `."""


class Point(NamedTuple):
    site: Site
    witness: str = FLAGS  # A register, as the kernel spells it.


class _Instruction(NamedTuple):
    address: int
    operation: str
    operand: str
    safe: bool

    @property
    def target(self) -> int | None:
        branches = self.operation.startswith(("j", "call", "loop"))
        return int(self.operand, 0) if branches and self.operand[:1].isdigit() else None


def _decode(start: int, code: bytes) -> list[_Instruction]:
    decoder, found, end = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64), [], start
    for address, size, words, operand in decoder.disasm_lite(code, start):
        operation = words.split()[-1]
        safe = code[address - start] not in _UNSAFE_BYTES and not operation.startswith(_UNSAFE)
        found.append(_Instruction(address, operation, operand, safe))
        end = address + size
    if end != start + len(code):
        raise Unprobeable("some of its instructions cannot be decoded")
    return found


class Body:
    """The code of the function at `start`. `parts` has it by address, with what the compiler split off."""

    def __init__(self, start: int, parts: Mapping[int, bytes]) -> None:
        self._start = start
        self._spans = {first: range(first, first + len(code)) for first, code in parts.items()}
        self._code = {first: _decode(first, code) for first, code in parts.items()}
        instructions = [each for part in self._code.values() for each in part]
        self.targets = {target for each in instructions if (target := each.target) is not None}
        # A breakpoint within an instruction, or in data, would change what the program does.
        if any(map(self._holds, self.targets - {each.address for each in instructions})):
            raise Unprobeable("it jumps into the middle of an instruction")

    def _holds(self, address: int) -> bool:
        return any(address in span for span in self._spans.values())

    def _entry(self) -> int:
        for each in self._code[self._start]:
            if each.address != self._start and each.address in self.targets:
                break
            if each.safe:
                return each.address
            if each.operation.startswith(("j", "ret", "call", "push", "pop")):
                break
        raise Unprobeable("the kernel cannot set a probe on its first instruction")

    def _exit(self, each: _Instruction, span: range) -> Point | None:
        if each.operation == "ret":
            return Point(Site(exit=Exit.RETURNS))
        if each.operation not in _CONDITION:
            if each.target == self._start and each.operation != "call":
                raise Unprobeable("a loop in it cannot be told from a call")
            return None
        if each.target == self._start:
            return Point(Site(exit=Exit.LOOPS, condition=_CONDITION[each.operation]))
        if each.target is not None:
            leaving = Point(Site(exit=Exit.JUMPS_OUT, condition=_CONDITION[each.operation]))
            return None if self._holds(each.target) else leaving
        if not each.safe or _JUMP_TABLE.search(each.operand):  # `notrack` marks a switch.
            return None
        if register := _REGISTER.fullmatch(each.operand):
            low, high = span.start + 1 - each.address, span.stop - each.address
            return Point(Site(exit=Exit.JUMPS_TO_WITNESS, low=low, high=high), register[1] or register[2])
        return Point(Site(exit=Exit.JUMPS_OUT))

    def points(self, function: int) -> dict[int, Point]:
        """By address. `function` is the number that the entry is to carry."""
        found = {}
        for first, part in self._code.items():
            for each in part:
                if point := self._exit(each, self._spans[first]):
                    if not each.safe:
                        raise Unprobeable("the kernel cannot set a probe on one of its exits")
                    found[each.address] = point
        found.setdefault(self._entry(), Point(Site())).site.enters = function
        return found


def longjmps(code: bytes) -> list[int]:
    """The offsets of the jumps that end a longjmp, by when the stack pointer is that of the setjmp."""
    return [match.start(1) for match in _LONGJMP.finditer(code)]
