"""Assembles the stubs of a module's patches, and the changes to its own code.

Flags and the red zone are dead at an entry and at an exit. Every register is kept, since gcc lets a caller
rely on those that its callee does not touch.
"""

import struct
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

from timeloom.recorder.patching.exits import CONDITION, Instruction
from timeloom.recorder.patching.functions import relative_distance
from timeloom.recorder.patching.moving import ENDS_FLOW
from timeloom.recorder.patching.patches import Patch, SiteKind

if TYPE_CHECKING:
    from timeloom.recorder.patching.values import Value

_SAVE = bytes.fromhex("4c895c24f8")  # mov %r11, -8(%rsp)
_RESTORE = bytes.fromhex("4c8b5c24f8")  # mov -8(%rsp), %r11
_LOAD_CELLS = bytes.fromhex("644c8b1c25")  # mov %fs:N, %r11
_WATCH = bytes.fromhex("493b23")  # cmp (%r11), %rsp
_COUNT = bytes.fromhex("41ff8b")  # decl N(%r11)
_ADDRESS = bytes.fromhex("4c8d1d")  # lea N(%rip), %r11
_PUSH = bytes.fromhex("488d6424f8")  # lea -8(%rsp), %rsp
_CALL_THROUGH = bytes.fromhex("ff15")  # call *N(%rip)
_CALL_AHEAD = bytes.fromhex("e801000000cc")  # It keeps the CPU's prediction of returns in step.
_SET_RETURN = bytes.fromhex("4c891c24")  # mov %r11, (%rsp)
_JUMP, _SHORT_JUMP, _TRAP, _RETURN = b"\xe9", 0xEB, 0xCC, b"\xc3"
_CELL_BYTES, _ALIGNMENT = 8, 16


class Place(NamedTuple):
    """Where a 32-bit distance leads: `kind` is one of the names below, and `key` an address or a number."""

    kind: str
    key: int


MODULE, SITE, TRAMPOLINE = "module", "site", "trampoline"
_MOVED, _COUNTED, _TAIL, _SLOW, _BACK, _SILENT = "moved", "counted", "tail", "slow", "back", "silent"


class Site(NamedTuple):
    address: int
    cell: int
    kind: int
    values: "tuple[Value, ...] | None" = None  # With these, it goes through the plan's second trampoline.


def _jump_code(operation: str) -> bytes:
    return _JUMP if operation == "jmp" else bytes([0x0F, 0x80 + CONDITION[operation]])


def _distance_at(each: Instruction, distance: int) -> int:
    """Only an immediate operand can follow it."""
    places = (len(each.code) - 4 - after for after in (0, 1, 2, 4))
    wanted = struct.pack("<i", distance)
    return next(at for at in places if each.code[at : at + 4] == wanted and each.code[at - 1] & 0xC7 == 5)


class Stubs:
    """Offsets count from the start of `code`. `is_part_of` is as a Binary's."""

    def __init__(self, patches: Mapping[int, Patch], is_part_of: Callable[[int, int], bool]) -> None:
        self._patches, self._is_part_of = patches, is_part_of
        self.code = bytearray()
        self.labels: dict[Place, int] = {}
        self.distances: list[tuple[int, Place, int]] = []  # Where each is, its place, and the bytes after it.
        self.offsets: dict[str, list[int]] = defaultdict(list)  # Of the numbers that the probe completes.
        self.rows: list[tuple[int, int, int, bool]] = []
        self.sites: list[Site] = []
        self.entry_sites: dict[int, int] = {}  # By function.
        self._stands_for: list[int] = []  # By site, the address of its instruction.
        for patch in patches.values():
            self._add(patch)
        for number, address in enumerate(self._stands_for):  # Apart, so that they take no space in the cache.
            self._add_slow_path(number, address)

    def _row(self, address: int, depth: int = 0, ours: bool = True) -> None:
        self.rows.append((len(self.code), address, depth, ours))

    def _label(self, kind: str, key: int) -> None:
        self.labels[Place(kind, key)] = len(self.code)

    def _refer(self, before: bytes, place: Place, after: bytes = b"") -> None:
        self.distances.append((len(self.code) + len(before), place, len(after)))
        self.code += before + bytes(4) + after

    def _number(self, before: bytes, table: str, value: int) -> None:
        self.offsets[table].append(len(self.code) + len(before))
        self.code += before + struct.pack("<i", value)

    def _check(self, address: int, site: Site) -> None:
        number = len(self.sites)
        self.sites.append(site)
        self._stands_for.append(address)
        self._row(address)
        self.code += _SAVE
        if site.kind in (SiteKind.LOADER, SiteKind.SANDBOX):
            self._refer(_JUMP, Place(_SLOW, number))
        else:
            self._number(_LOAD_CELLS, "TO_THREAD", 0)
            self._refer(_WATCH + _jump_code("jae"), Place(_SLOW, number))
        if site.kind == SiteKind.ENTRY:
            self._number(_COUNT, "TO_CELLS", site.cell * _CELL_BYTES)
            self._refer(_jump_code("js"), Place(_SLOW, number))
        self._label(_BACK, number)
        self.code += _RESTORE

    def _add_slow_path(self, number: int, address: int) -> None:
        self._label(_SLOW, number)
        self._row(address)
        self._refer(_ADDRESS, Place(SITE, number), b"")
        self.code += _PUSH
        self._row(address, depth=8)
        site = self.sites[number]
        second = site.values is not None or site.kind == SiteKind.SANDBOX
        self._refer(_CALL_THROUGH, Place(TRAMPOLINE, 8 * second))
        self._row(address)
        self._refer(_JUMP, Place(_BACK, number))

    def _callee(self, patch: Patch, branch: Instruction) -> Place:
        """A call between the compiler's parts of one function is no call in the source."""
        target = branch.target or 0
        if branch.address in patch.silenced:
            return Place(_SILENT, patch.start)
        callee = self._patches.get(target)
        if callee is None or callee.entry is None:
            return Place(MODULE, target)
        return Place(_COUNTED if self._is_part_of(target, patch.start) else _MOVED, callee.entry)

    def destination(self, patch: Patch, branch: Instruction) -> Place:
        target = branch.target or 0
        if branch.address in patch.loops:
            return Place(_COUNTED, patch.entry or 0)
        if branch.operation == "call" or branch.address in patch.tail_jumps:
            callee = self._callee(patch, branch)
            return (
                callee
                if branch.operation == "call" or callee.kind == _COUNTED
                else Place(_TAIL, branch.address)
            )
        return Place(_MOVED if target in patch.moved.instructions else MODULE, target)

    def _copy(self, each: Instruction, code: bytes) -> None:
        if (distance := relative_distance(each)) is None:
            self.code += code
        else:
            at = _distance_at(each, distance)
            self._refer(code[:at], Place(MODULE, each.end + distance), code[at + 4 :])

    def _add_call(self, patch: Patch, call: Instruction) -> None:
        """The callee finds the return address that it always had."""
        self.code += _CALL_AHEAD
        self._row(call.address, depth=8)
        self.code += _SAVE
        self._refer(_ADDRESS, Place(MODULE, call.end))
        self.code += _SET_RETURN + _RESTORE
        if call.target is not None or call.address in patch.silenced:
            self._refer(_JUMP, self.destination(patch, call))
        else:
            at = call.code.index(0xFF) + 1
            self._copy(call, call.code[:at] + bytes([call.code[at] ^ 0x30]) + call.code[at + 1 :])

    def _add_tail(self, patch: Patch, jump: Instruction) -> None:
        self._label(_TAIL, jump.address)
        self._check(jump.address, Site(jump.address, 0, SiteKind.EXIT))
        self._refer(_JUMP, self._callee(patch, jump))

    def _add_moved(self, patch: Patch, each: Instruction) -> None:
        address = each.address
        self._label(_MOVED, address)
        if address == patch.entry:
            self.entry_sites[patch.start] = len(self.sites)
            arguments = patch.values.arguments if patch.values else None
            self._check(address, Site(patch.start, len(self.entry_sites) - 1, SiteKind.ENTRY, arguments))
            self._label(_COUNTED, address)
        if address in patch.checks:
            result = patch.values.result if patch.values and each.operation == "ret" else None
            self._check(address, Site(address, 0, patch.checks[address], (result,) if result else None))
        self._row(address, ours=False)
        if each.operation == "call":
            self._add_call(patch, each)
        elif each.target is None and address in patch.silenced:
            self.code += _RETURN
        elif each.target is None:
            self._copy(each, each.code)
        elif (place := self.destination(patch, each)).kind == _TAIL and each.operation == "jmp":
            self._add_tail(patch, each)
        else:
            self._refer(_jump_code(each.operation), place)
        if each.operation not in (*ENDS_FLOW, "call") and each.end not in patch.moved.instructions:
            self._row(each.end)
            self._refer(_JUMP, Place(MODULE, each.end))

    def _add(self, patch: Patch) -> None:
        moved = [
            each for each in patch.moved.instructions.values() if each.address not in patch.moved.padding
        ]
        for each in moved:
            if each.address == patch.entry and each is moved[0]:
                self.code += bytes([_TRAP]) * (-len(self.code) % _ALIGNMENT)
            self._add_moved(patch, each)
        if patch.silenced:  # A function that does nothing.
            self._label(_SILENT, patch.start)
            self._row(patch.start)
            self.code += _RETURN
        for jump in (*moved, *patch.branches):
            if (
                jump.address in patch.tail_jumps
                and (place := self.destination(patch, jump)).kind == _TAIL
                and place not in self.labels
            ):
                self._add_tail(patch, jump)

    def edits(self, patch: Patch) -> Iterator[tuple[int, bytes, Place | None]]:
        """Addresses in the module and their new bytes, which may be followed by the distance to a place.

        Later ones go over earlier ones.
        """
        for each in patch.moved.instructions.values():
            yield each.address, bytes([_TRAP]) * len(each.code), None
        for door, jump in patch.moved.doors.items():
            yield jump, _JUMP, Place(_MOVED, door)
            if jump != door:
                yield door, struct.pack("<Bb", _SHORT_JUMP, jump - door - 2), None
        for branch in patch.branches:
            if (place := self.destination(patch, branch)).kind != MODULE:
                yield branch.end - 4, b"", place
