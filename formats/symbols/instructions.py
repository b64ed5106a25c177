"""A module's machine code, as objdump would list it."""

import re
from bisect import bisect_right
from functools import lru_cache
from typing import Literal, NamedTuple

import capstone

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.names import short_name
from timeloom.formats.symbols.elf import Elf
from timeloom.formats.symbols.module import Module

_PROCESSORS = {
    "EM_X86_64": (capstone.CS_ARCH_X86, capstone.CS_MODE_64),
    "EM_386": (capstone.CS_ARCH_X86, capstone.CS_MODE_32),
    "EM_AARCH64": (capstone.CS_ARCH_ARM64, capstone.CS_MODE_ARM),
}
_LONGEST_FUNCTION = 4 << 20
_LEAVES = re.compile(r"(notrack |bnd )?(call.?|jmp.?|j[a-z]{1,3}|bl?r?|b\...|[ct]bn?z)")
_BRANCH = re.compile(rf"{_LEAVES.pattern} +(.*)")
_CALLS, _JUMPS = re.compile(r"call|bl"), re.compile(r"jmp.?|br?")
_RETURNS = re.compile(r"(repz? |bnd )?(ret|ud2|udf|brk|hlt)")
_TARGET = re.compile(r"#?(0x[0-9a-f]+)$")
UNDECODED = "(not decoded)"


class Instruction(NamedTuple):
    address: int
    end: int
    text: str


class Branch(NamedTuple):
    """An instruction after which another than the next may run."""

    kind: Literal["call", "jump", "conditional", "return"]
    target: int | None  # None unless the instruction itself says.


def branch_of(instruction: Instruction) -> Branch | None:
    if _RETURNS.match(instruction.text):
        return Branch("return", None)
    if not (found := _BRANCH.match(instruction.text)):
        return None
    operands = found[3].partition(" <")[0]
    direct = not operands.startswith("*") and _TARGET.search(operands)
    target = int(direct[1], 16) if direct else None
    if _CALLS.match(found[2]):
        return Branch("call", target)
    return Branch("jump" if _JUMPS.fullmatch(found[2]) else "conditional", target)


class Code:
    """`elf` has been read from a file."""

    def __init__(self, path: str, elf: Elf, module: Module | None = None) -> None:
        if elf.machine not in _PROCESSORS:
            raise TimeloomError(f"The code of {path} is for a processor that cannot be disassembled.")
        self.module, self._elf = module or Module(path, elf), elf
        self._processor = _PROCESSORS[elf.machine]
        self._decoded = lru_cache(256)(self._decode)

    def function_at(self, address: int) -> list[Instruction]:
        """The stretch of code that holds an address: a function, or a part that was split from one."""
        return self._decoded(self.module.extent(address))

    def at(self, address: int) -> Instruction | None:
        """The address may lie within it, as that of a call is known only from its return."""
        instructions = self.function_at(address)
        place = bisect_right(instructions, address, key=lambda instruction: instruction.address) - 1
        return instructions[place] if place >= 0 and address < instructions[place].end else None

    def within(self, extent: range) -> list[Instruction]:
        """Of a stretch that begins with an instruction."""
        return self._decoded(extent)

    def _bytes(self, extent: range) -> bytes:
        assert self._elf.path
        for offset, size, address in self._elf.segments:
            if 0 <= (inside := extent.start - address) < size:
                with self._elf.path.open("rb") as stream:
                    stream.seek(offset + inside)
                    return stream.read(min(extent.stop - extent.start, size - inside, _LONGEST_FUNCTION))
        return b""

    def _decode(self, extent: range) -> list[Instruction]:
        decoder, code = capstone.Cs(*self._processor), self._bytes(extent)
        if varying := self._processor[0] == capstone.CS_ARCH_X86:
            decoder.syntax = capstone.CS_OPT_SYNTAX_ATT
        decoder.skipdata = not varying  # Where lengths vary, all that follows an unknown one is in doubt.
        found = [
            Instruction(address, address + size, self._text(mnemonic, operands, extent))
            for address, size, mnemonic, operands in decoder.disasm_lite(code, extent.start)
        ]
        reached, end = found[-1].end if found else extent.start, extent.start + len(code)
        return found + [Instruction(reached, end, UNDECODED)] * (reached < end)

    def _text(self, mnemonic: str, operands: str, extent: range) -> str:
        text = f"{mnemonic:7} {operands}".rstrip()
        direct = _LEAVES.fullmatch(mnemonic) and not operands.startswith("*") and _TARGET.search(operands)
        if direct and (target := int(direct[1], 16)) not in extent:
            return f"{text} <{short_name(self.module.function(target).name)}>"
        return text
