"""The instructions of a function that get a uprobe."""

from typing import NamedTuple

from timeloom.formats.spool.uprobe_file import Exit, Site
from timeloom.recorder.patching.exits import CONDITION, REGISTER, Body, Instruction, Unprobeable

# Linux refuses the lock and segment prefixes, and can mistake a VEX or EVEX instruction for a branch.
_UNSAFE_BYTES = frozenset(b"\xf0\x26\x2e\x36\x3e\xc4\xc5\x62")
_UNSAFE = ("int", "hlt", "ud", "syscall")
FLAGS = "flags"


class Point(NamedTuple):
    site: Site
    witness: str = FLAGS  # A register, as the kernel spells it.


def _is_safe(each: Instruction) -> bool:
    return each.code[0] not in _UNSAFE_BYTES and not each.operation.startswith(_UNSAFE)


def _entry(body: Body) -> int:
    for each in body.parts[body.start]:
        if each.address != body.start and each.address in body.targets:
            break
        if _is_safe(each):
            return each.address
        if each.operation.startswith(("j", "ret", "call", "push", "pop")):
            break
    raise Unprobeable("the kernel cannot set a probe on its first instruction")


def _exit(each: Instruction, kind: Exit, part: list[Instruction]) -> Point:
    if not _is_safe(each):
        raise Unprobeable("the kernel cannot set a probe on one of its exits")
    if register := REGISTER.fullmatch(each.operand):
        low, high = part[0].address + 1 - each.address, part[-1].end - each.address
        return Point(Site(exit=kind, low=low, high=high), register[1] or register[2])
    return Point(Site(exit=kind, condition=CONDITION.get(each.operation, CONDITION["jmp"])))


def points(body: Body, function: int) -> dict[int, Point]:
    """By address. `function` is the number that the entry is to carry."""
    found = {
        each.address: _exit(each, kind, part)
        for part in body.parts.values()
        for each in part
        if (kind := body.exit_at(each)) is not None
    }
    found.setdefault(_entry(body), Point(Site())).site.enters = function
    return found
