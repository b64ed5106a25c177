"""Decodes an x86-64 function, and finds the instructions at which it ends.

Both patches and uprobes go there, since a swapped return address makes the C++ unwinder abort.
"""

import re
from collections.abc import Iterator, Mapping
from itertools import takewhile
from typing import NamedTuple

import capstone

from timeloom.formats.spool.uprobe_file import ALWAYS, Exit

_CONDITIONS = "jo jno jb jae je jne jbe ja js jns jp jnp jl jge jle jg"
CONDITION = {name: number for number, name in enumerate(_CONDITIONS.split())} | {"jmp": ALWAYS}
REGISTER = re.compile(r"r([abcd]x|[sd]i|bp)|(r[0-9]+)")
_JUMP_TABLE = re.compile(r"\[r\w+\*8 \+ 0x")
_BRANCHES = {*CONDITION, "call", "jrcxz", "jecxz", "loop", "loope", "loopne", "xbegin"}
# The end of glibc's longjmp: mov %r8,%rsp; mov %r9,%rbp; nop; jmp *%rdx.
_LONGJMP = re.compile(rb"\x4c\x89\xc4\x4c\x89\xcd\x90?(\xff\xe2)")
_EPILOGUE = re.compile(r"pop |leave|add rsp,")
_NOTRACK = 0x3E  # The prefix that marks the jump of a switch.
_DECODER = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)


class Unprobeable(Exception):
    """Its text completes `cannot probe NAME: `."""


class Instruction(NamedTuple):
    address: int
    code: bytes
    operation: str
    operand: str
    target: int | None  # Of a direct jump or call.

    @property
    def end(self) -> int:
        return self.address + len(self.code)


def decoded(start: int, code: bytes) -> Iterator[Instruction]:
    """Up to the first bytes that are no instruction."""
    for address, size, words, operand in _DECODER.disasm_lite(code, start):
        operation, at = words.rpartition(" ")[2], address - start
        target = int(operand, 0) if operation in _BRANCHES and operand[:1].isdigit() else None
        yield Instruction(address, code[at : at + size], operation, operand, target)


def decode(start: int, code: bytes) -> list[Instruction]:
    found = list(decoded(start, code))
    if not found or found[-1].end != start + len(code):
        raise Unprobeable("some of its instructions cannot be decoded")
    return found


class Body:
    """The function at `start`. `parts` has its code by address, with what the compiler split off."""

    def __init__(self, start: int, parts: Mapping[int, list[Instruction]]) -> None:
        self.start, self.parts = start, parts
        self._spans = [range(first, part[-1].end) for first, part in parts.items()]
        self.instructions = {each.address: each for _, part in sorted(parts.items()) for each in part}
        self.targets = {each.target for each in self.instructions.values() if each.target is not None}
        # A change within an instruction, or in data, would change what the program does.
        if any(map(self.holds, self.targets.difference(self.instructions))):
            raise Unprobeable("it jumps into the middle of an instruction")

    def holds(self, address: int) -> bool:
        return any(address in span for span in self._spans)

    def _follows_epilogue(self, jump: Instruction) -> bool:
        """Then a jump to the start is a tail call, since no compiler puts a prologue in a loop."""
        earlier = (each for each in reversed(self.instructions.values()) if each.address < jump.address)
        block = takewhile(lambda each: each.operation not in (*_BRANCHES, "ret"), earlier)
        return any(_EPILOGUE.match(f"{each.operation} {each.operand}") for each in block)

    def exit_at(self, each: Instruction) -> Exit | None:
        """JUMPS_TO_WITNESS where that depends on a register."""
        if each.operation == "ret":
            return Exit.RETURNS
        if each.operation not in CONDITION:
            if each.target is not None and each.operation != "call" and each.target == self.start:
                raise Unprobeable("a loop in it cannot be told from a call")
            return None
        if each.target is not None:
            if each.target == self.start:
                return Exit.JUMPS_OUT if self._follows_epilogue(each) else Exit.LOOPS
            return None if self.holds(each.target) else Exit.JUMPS_OUT
        if each.code[0] == _NOTRACK or _JUMP_TABLE.search(each.operand):
            return None
        return Exit.JUMPS_TO_WITNESS if REGISTER.fullmatch(each.operand) else Exit.JUMPS_OUT


def longjmps(code: bytes) -> list[int]:
    """The offsets of the jumps that end a longjmp, by when the stack pointer is that of the setjmp."""
    return [match.start(1) for match in _LONGJMP.finditer(code)]
