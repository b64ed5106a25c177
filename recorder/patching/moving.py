"""Chooses the instructions that move to a stub, so that a jump to the stub fits in their place.

A door is a moved instruction at whose old address the program may still arrive. It needs five bytes for its
jump, before the next door or the next instruction that stays. So the moved runs grow until each door has
them.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass

from timeloom.recorder.patching.exits import CONDITION, Instruction, Unprobeable
from timeloom.recorder.patching.functions import Function

JUMP_BYTES, SHORT_JUMP_BYTES = 5, 2
ENDS_FLOW = ("jmp", "ret", "ud2", "hlt")
# These tell the kernel or a handler where they are, or have no form that reaches far.
_STAYS = ("syscall", "sysenter", "int", "ud", "hlt", "endbr", "loop", "jrcxz", "jecxz", "xbegin")
_LONGEST_SHORT_CUTS = 128  # Instructions. Moved jumps are longer, and moved loops lose their alignment.


@dataclass
class Moved:
    """All are by address."""

    instructions: dict[int, Instruction]  # In order, with the padding that is overwritten.
    padding: set[int]
    doors: dict[int, int]  # Where each one's long jump is: at the door, or in the moved call before it.


def is_short(jump: Instruction) -> bool:
    return len(jump.code) < JUMP_BYTES


class _Chooser:
    def __init__(self, function: Function, padding: Iterable[Instruction], kept: Collection[int]) -> None:
        self._code = code = function.body.instructions | {each.address: each for each in padding}
        self._before = {each.end: each for each in code.values()}
        self._fixed = function.labels | {function.body.start, *kept}  # Doors, if they are moved at all.
        self._short_jumps: dict[int, list[int]] = defaultdict(list)
        for each in code.values():
            if each.operation == "call":
                self._fixed.add(each.end)
            elif each.target is not None and each.operation not in CONDITION:
                self._fixed.add(each.target)
            elif each.target is not None and is_short(each):
                self._short_jumps[each.target].append(each.address)
        self._targets = function.body.targets | self._fixed
        self.moved: set[int] = set()
        self.islands: dict[int, int] = {}  # The calls that hold a long jump, and the door that it is for.

    def is_padding(self, address: int) -> bool:
        while self._code[address].operation in ("nop", "int3") and address not in self._targets:
            if (before := self._before.get(address)) is None or before.operation in ENDS_FLOW:
                return before is not None
            address = before.address
        return False

    def _can_move(self, address: int, calls: bool = False) -> bool:
        if (each := self._code.get(address)) is None or "eip" in each.operand:
            return False
        if each.operation == "call":  # Its stub has pushed the return address by the time it jumps.
            return calls and "rsp" not in each.operand
        return not each.operation.startswith(_STAYS) or self.is_padding(address)

    def _feeders(self, address: int) -> list[int]:
        """The instructions that stay and lead there. A long jump is pointed at the stub instead."""
        before = self._before.get(address)
        falls = before and before.operation not in ENDS_FLOW and not self.is_padding(before.address)
        sources = [*self._short_jumps.get(address, ()), *([before.address] if before and falls else [])]
        return [source for source in sources if source not in self.moved]

    def is_door(self, address: int) -> bool:
        return address in self.moved and (address in self._fixed or bool(self._feeders(address)))

    def _limit(self, door: int) -> int:
        """Where its space ends, or far enough."""
        at = door
        while at in self.moved and at not in self.islands and at - door < JUMP_BYTES:
            at = self._code[at].end
            if self.is_door(at):
                break
        return at

    def _absorb(self, address: int, calls: bool = False) -> bool:
        """Move it and all that leads to it, so that it is no door."""
        wanted = {address, *self._feeders(address)} - self.moved
        if not wanted or address in self._fixed or not all(self._can_move(each, calls) for each in wanted):
            return False
        self.moved.update(wanted)
        return True

    def _widen(self, door: int, limit: int) -> bool:
        """One step, the cheapest first: moved jumps and calls slow the program."""
        if (
            limit in self._code
            and not self._feeders(limit)
            and self.is_padding(limit)
            and self._absorb(limit)
        ):
            return True
        for address in (door, limit):
            if all(self._code[each].end == address for each in self._feeders(address)) and self._absorb(
                address
            ):
                return True
        if self._absorb(door) or self._absorb(limit) or self._absorb(limit, calls=True):
            return True
        call = self._before.get(door)
        if (
            not call
            or call.operation != "call"
            or is_short(call)
            or not self._can_move(call.address, calls=True)
        ):
            return False
        self.moved.add(call.address)
        return limit - door >= SHORT_JUMP_BYTES and self.islands.setdefault(call.address, door) == door

    def _is_cramped(self, door: int) -> bool:
        needed = SHORT_JUMP_BYTES if door in self.islands.values() else JUMP_BYTES
        return self.is_door(door) and self._limit(door) - door < needed

    def settle(self, sites: Collection[int]) -> None:
        if not all(self._can_move(site, calls=True) for site in sites):
            raise Unprobeable("one of its first or last instructions cannot be moved")
        self.moved.update(sites)
        while cramped := sorted(filter(self._is_cramped, self.moved)):
            for door in cramped:
                before = len(self.moved), len(self.islands)
                if self._is_cramped(door) and not (
                    self._widen(door, self._limit(door)) and before != (len(self.moved), len(self.islands))
                ):
                    raise Unprobeable("there is no space for a jump at its entry or at an exit")

    def result(self) -> Moved:
        doors = {door: door for door in sorted(filter(self.is_door, self.moved))}
        doors |= {door: call for call, door in self.islands.items()}
        instructions = {address: self._code[address] for address in sorted(self.moved)}
        return Moved(instructions, set(filter(self.is_padding, self.moved)), doors)


def _reach(starts: Iterable[int], edges: Mapping[int, list[int]], avoided: Collection[int] = ()) -> set[int]:
    found, waiting = set[int](), list(starts)
    while waiting:
        if (address := waiting.pop()) not in found and address not in avoided:
            found.add(address)
            waiting += edges.get(address, ())
    return found


def _short_cuts(function: Function, entry: int) -> set[int]:
    """The ways from the entry to an exit that pass no call. In a stub, they need no jump back and forth."""
    code = function.body.instructions
    after, before = (defaultdict[int, list[int]](list) for _ in range(2))
    for address, each in code.items():
        following = () if each.operation in ENDS_FLOW else (each.end,)
        for target in filter(code.__contains__, (*following, each.target or 0)):
            after[address].append(target)
            before[target].append(address)
    staying = {address for address, each in code.items() if each.operation.startswith(("call", *_STAYS))}
    staying |= _reach(staying, after) & _reach(staying, before)  # To move these would add jumps.
    staying |= _reach(function.labels, after)  # A handler of faults may know such a place by its address.
    found = _reach([entry], after, staying) & _reach(function.exits, before, staying)
    return found if len(found) <= _LONGEST_SHORT_CUTS else set()


def choose_moved(
    function: Function, padding: Collection[Instruction], sites: Collection[int], entry: int | None
) -> Moved:
    """`sites` must move. `padding` follows the function's pieces. Raises Unprobeable if there is no way."""
    if entry is not None and (wanted := _short_cuts(function, entry)):
        with suppress(Unprobeable):
            chooser = _Chooser(function, padding, [entry])
            chooser.settle({*sites, *wanted})
            return chooser.result()
    chooser = _Chooser(function, padding, () if entry is None else (entry,))
    chooser.settle(sites)
    return chooser.result()
