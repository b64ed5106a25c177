"""Follows values through the few instructions after an entry or a call."""

import re
from collections.abc import Iterable

from timeloom.formats.symbols.signatures import CFA
from timeloom.recorder.patching.convention import (
    INTEGER_REGISTERS,
    RAX,
    RBP,
    RSP,
    VECTOR_REGISTERS,
    Place,
)
from timeloom.recorder.patching.exits import Instruction

_NAMES = [f"r{x}x e{x}x {x}x {x}l {x}h" for x in "adcb"] + [
    f"r{x} e{x} {x} {x}l" for x in ("si", "di", "bp", "sp")
]
_NAMES += (
    [f"r{n} r{n}d r{n}w r{n}b" for n in range(8, 16)] + ["rip"] + [f"xmm{n} ymm{n} zmm{n}" for n in range(16)]
)
_REGISTERS = {name: number for number, names in enumerate(_NAMES) for name in names.split()}
_PRESERVED = 3, RBP, 12, 13, 14, 15
_SLOT = re.compile(r"\w+ ptr \[(r\w+)(?: ([+-]) (0x\w+|\d+))?\]")
_MOVES = re.compile(r"v?mov(zx|sx|sxd|s[sd]|[dq]|[au]p[sd]|dq[au]|abs)?")
# These change their first operand and no other register.
_PLAIN = re.compile(
    r"lea|add|sub|and|v?mov[lh]p[sd]|v?p?x?or(p[sd])?|s[ha][lr]|fstp|set\w+|cmov\w+|v?(cvt\w+|(add|sub|mul|div|u?comi)s[sd])"
)
_INERT = "endbr64", "nop", "test", "cmp", "fld", "push"
_MOST_AFTER_CALL = 24


def _is_callers(base: int, offset: int) -> bool:
    return base == CFA and offset >= 0


class Prologue:
    """Which of the values that a function was given its first instructions store where.

    Without optimisation, DWARF tells only of those copies.
    """

    def __init__(self, code: Iterable[Instruction]) -> None:
        self._held = {register: Place(register) for register in (*INTEGER_REGISTERS, *VECTOR_REGISTERS)}
        self._from_cfa = {RSP: -8}
        self._latest: dict[tuple[int, int], Place | None] = {}
        # What each slot first gets, by a register or CFA and an offset from it.
        self._stored: dict[tuple[int, int], Place | None] = {}
        self.changed: set[int] = set()  # Registers.
        self.read: set[Place] = set()
        self._has_reloaded = False
        before = ""
        for each in code:
            # A function with varying arguments jumps over the saving of vector registers.
            if before != "test al, al" and not self._follow(each):
                break
            before = f"{each.operation} {each.operand}"

    def _slots(self, operand: str) -> list[tuple[int, int]]:
        """Its spellings, the surest first."""
        if not (found := _SLOT.fullmatch(operand)):
            return []
        base, offset = _REGISTERS[found[1]], int(found[2] + found[3], 0) if found[2] else 0
        from_cfa = [(CFA, self._from_cfa[base] + offset)] if base in self._from_cfa else []
        return [*from_cfa, (base, offset)]

    def _read(self, operand: str) -> Place | None:
        if not (slots := self._slots(operand)):
            return self._held.get(_REGISTERS.get(operand, CFA))
        if slots[0] in self._latest or not _is_callers(*slots[0]):
            self._has_reloaded = True
            return self._latest.get(slots[0])
        self.read.add(place := Place(*slots[0]))
        return place

    def _write(self, operand: str, value: Place | None) -> None:
        # Microsoft's convention saves registers in the caller's stack. Other stores there are assignments.
        saves = value and value.register != CFA and not self._has_reloaded
        for slot in self._slots(operand):
            self._latest[slot] = value
            if saves or not _is_callers(*slot):
                self._stored.setdefault(slot, value)
        if (register := _REGISTERS.get(operand)) is not None:
            self._forget(register)
            if value:
                self._held[register] = value

    def _forget(self, register: int) -> None:
        self.changed.add(register)
        self._held.pop(register, None)
        self._from_cfa.pop(register, None)
        self._latest = {slot: value for slot, value in self._latest.items() if slot[0] != register}

    def _follow(self, each: Instruction) -> bool:
        target, *sources = each.operand.split(", ")
        depth = self._from_cfa.get(RSP)
        if each.operation == "push" or (each.operation, target) == ("sub", "rsp"):
            amount = "8" if each.operation == "push" else sources[0]
            self._forget(RSP)
            if depth is not None and amount[0].isdigit():
                self._from_cfa[RSP] = depth - int(amount, 0)
        elif each.operation == "call":
            for register in set(_REGISTERS.values()).difference(_PRESERVED, [RSP]):
                self._forget(register)
        elif _MOVES.fullmatch(each.operation) and len(sources) == 1:
            self._write(target, self._read(sources[0]))
            if each.operand == "rbp, rsp" and depth is not None:
                self._from_cfa[RBP] = depth
        elif each.operation == "and" and sources == ["1"] and target.endswith(("l", "b")):
            pass  # It makes a bool of a byte.
        elif _PLAIN.fullmatch(each.operation):
            self._write(target, None)
        else:
            return each.operation in _INERT
        return True

    def source_of(self, register: int, offset: int) -> Place | None:
        """What is in a slot of the frame once the prologue has run."""
        if register == RBP and RBP in self._from_cfa:
            register, offset = CFA, offset + self._from_cfa[RBP]
        return self._stored.get(
            (register, offset), Place(CFA, offset) if _is_callers(register, offset) else None
        )


def reads_result(following: list[Instruction], register: int) -> bool:
    """Whether the code after a call plainly uses what came back in RAX or XMM0."""
    for each in following[:_MOST_AFTER_CALL]:
        target, *sources = each.operand.split(", ")
        mentions = [register in map(_REGISTERS.get, re.findall(r"\w+", text)) for text in (target, *sources)]
        is_target = _REGISTERS.get(target) == register
        if each.operation == "cdqe" and register == RAX:
            return True
        if each.operation in ("test", "cmp") or "comis" in each.operation:
            if any(mentions):
                return True
        elif not (_MOVES.fullmatch(each.operation) or _PLAIN.fullmatch(each.operation)):
            if each.operation not in ("nop", "pop") or is_target:
                return False
        elif is_target and re.fullmatch(r"(add|sub|and|mul|div|s[ha][lr])(s[sd])?", each.operation):
            return sources != [target] or each.operation.startswith(("add", "mul"))
        elif is_target:
            return any(mentions[1:]) and (each.operation == "lea" or bool(_MOVES.fullmatch(each.operation)))
        elif any(mentions):
            return not each.operation.startswith(("vcvt", "vmovs")) or len(sources) == 1
    return False
