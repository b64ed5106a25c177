"""All the ways into and out of a function. It is patched only if every one of them is known."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from timeloom.formats.spool.uprobe_file import Exit
from timeloom.recorder.patching.exits import REGISTER, Body, Instruction, Unprobeable
from timeloom.recorder.patching.pieces import Pieces, reads_flags

_RELATIVE = re.compile(r"\[rip(?: ([+-]) (\w+))?\]")
_NUMBER = re.compile(r"(?<=, )0x\w+$")
_LOOKBACK = 16  # Instructions before an indirect jump.
_SHARES = "it shares code with another function"


def relative_distance(each: Instruction) -> int | None:
    """Of a memory operand that counts from the end of its instruction."""
    found = _RELATIVE.search(each.operand) if "[rip" in each.operand else None
    return None if found is None else int(found[1] + found[2], 0) if found[1] else 0


def callee(each: Instruction) -> int | None:
    """The target of a call or a jump, or the slot that holds it."""
    distance = relative_distance(each) if each.operation in ("call", "jmp") else None
    return each.target if distance is None else each.end + distance


def _is_indirect_jump(each: Instruction) -> bool:
    return each.operation == "jmp" and each.target is None and "[rip" not in each.operand


@dataclass
class Function:
    body: Body
    labels: set[int]  # What is reached otherwise than by a direct jump or a return, and so must stay.
    exits: set[int]

    def calls(self, callees: set[int]) -> bool:
        return bool(callees) and not callees.isdisjoint(map(callee, self.body.instructions.values()))


def _loaded(pieces: Pieces, code: Iterable[Instruction]) -> Iterator[int]:
    for each in code:
        if each.operation == "lea" and (distance := relative_distance(each)) is not None:
            yield each.end + distance
        elif pieces.binary.is_fixed and each.operation == "mov" and (number := _NUMBER.search(each.operand)):
            yield int(number[0], 0)


def _table_targets(pieces: Pieces, parts: set[int], table: int, origin: int) -> Iterator[int]:
    """Nothing says how long a table of offsets is, so this reads on while the entries are possible."""
    frames, likely_end = pieces.frames, pieces.references.next_loaded(table)
    ends = {frames.ends[part] for part in parts}  # clang sends impossible cases there.
    while len(entry := pieces.binary.read(table, 4)) == 4:
        target = origin + int.from_bytes(entry, "little", signed=True)
        piece = frames.piece_at(target)
        if piece not in parts and target not in ends and (piece is None or pieces.is_function(piece)):
            return
        if piece in parts or (table < likely_end and target not in ends):
            yield target
        table += 4


def _switch_labels(pieces: Pieces, parts: set[int]) -> set[int]:
    """What tables of offsets hold, counted from the table or from a label; and such labels."""
    code = [each for part in parts for each in pieces.code(part)]
    if not any(map(_is_indirect_jump, code)):
        return set()
    loaded = set(_loaded(pieces, code))
    labels = {
        each for each in loaded if pieces.frames.piece_at(each) in parts and not pieces.is_function(each)
    }
    tables = [each for each in loaded if pieces.frames.piece_at(each) is None]
    found = {
        t
        for table in tables
        for origin in (table, *labels)
        for t in _table_targets(pieces, parts, table, origin)
    }
    if (
        labels
        and not found
        and not any(pieces.references.pointers(p + 1, pieces.frames.ends[p]) for p in parts)
    ):
        raise Unprobeable("it computes where it jumps")
    return found | labels


def _parts(pieces: Pieces, start: int) -> tuple[set[int], set[int], set[int]]:
    """The function's pieces, its landing pads, and the labels of its switches."""
    frames, parts, new, pads, labels = pieces.frames, set[int](), {start}, set[int](), set[int]()
    while new:
        parts |= new
        reached = set[int]()
        for part in new:
            pieces.code(part)
            pads |= frames.landing_pads(part)
            for jump in pieces.leaving(part) or ():
                target = jump.target or 0
                if jump.operation == "call":
                    continue
                if frames.piece_at(target) is not None and not (
                    target in frames.ends and pieces.is_function(target)
                ):
                    reached.add(target)
            reached.update(pieces.arriving(part, at_start=part != start))
        if not (found := {frames.piece_at(address) for address in reached | pads} - parts):
            labels = _switch_labels(pieces, parts)
            found = set(map(frames.piece_at, labels)) - parts
        if any(piece is None or pieces.is_function(piece) for piece in found):
            raise Unprobeable(_SHARES)
        new = {piece for piece in found if piece is not None}
    return parts, pads, labels


def _is_switch(code: list[Instruction], place: int, has_pointers: bool) -> bool:
    """For an indirect jump in code that has no frame, and has labels that it might go to."""
    jump = code[place]
    if not REGISTER.fullmatch(jump.operand):
        source = jump
    else:
        earlier = (each for each in code[max(0, place - _LOOKBACK) : place][::-1])
        source = next(
            (
                e
                for e in earlier
                if e.operand.partition(",")[0] == jump.operand and e.operation not in ("cmp", "test")
            ),
            jump,
        )
        if source.operation == "add":
            return True
        if source is jump or source.operation not in ("mov", "pop"):
            raise Unprobeable("one of its jumps may or may not leave it")
    if has_pointers and "[rip" not in source.operand:
        raise Unprobeable("one of its jumps may or may not leave it")
    return False


def _exits(pieces: Pieces, body: Body, switches: set[int], pointers: set[int]) -> Iterator[int]:
    frameless, labels = pieces.frames.frameless, switches | pointers
    for code in body.parts.values():
        for place, each in enumerate(code):
            if each.operation == "call":
                if each.target != body.start and body.holds(each.target or 0):
                    raise Unprobeable("it calls into itself")
                continue
            if each.operation.startswith(("retf", "iret", "ljmp", "lcall")):
                raise Unprobeable("it changes the code segment")
            kind = body.exit_at(each)
            if _is_indirect_jump(each) and not frameless(each.address):
                if not labels:
                    raise Unprobeable("it jumps to places that cannot be known")
            elif _is_indirect_jump(each):
                inside = set(filter(frameless, labels))
                if not inside or (kind is not None and not _is_switch(code, place, bool(inside & pointers))):
                    yield each.address
            elif kind in (Exit.RETURNS, Exit.JUMPS_OUT):
                if frameless(each.address):
                    yield each.address
                elif each.target != code[-1].end:  # clang sends there what cannot happen.
                    raise Unprobeable("it leaves with its frame still on the stack")
            elif each.target is not None and not body.holds(each.target):
                raise Unprobeable("a loop in it leaves it")


def function_at(pieces: Pieces, start: int, with_exits: bool = True) -> Function:
    """Raises Unprobeable, with the reason."""
    if start not in pieces.frames.ends:
        raise Unprobeable("it has no unwind table")
    if not pieces.is_function(start):
        raise Unprobeable("it is not called as a function is")
    parts, pads, switches = _parts(pieces, start)
    body = Body(start, {part: pieces.code(part) for part in parts})
    if reads_flags(body.parts[start], 0):
        raise Unprobeable("it takes or returns a value in the flags")
    for section in pieces.binary.restartable:
        if any(section.start <= each < section.end for each in _loaded(pieces, body.instructions.values())):
            raise Unprobeable("the kernel may restart a part of it")
    held = (
        pointer for part in parts for pointer in pieces.references.pointers(part, pieces.frames.ends[part])
    )
    pointers = set(held).intersection(body.instructions) - {start}
    switches.intersection_update(body.instructions)
    if start in switches:
        raise Unprobeable("a loop in it cannot be told from a call")
    if not pads.issubset(body.instructions):
        raise Unprobeable("it jumps into the middle of an instruction")
    exits = set(_exits(pieces, body, switches, pointers)) if with_exits else set()
    return Function(body, pads | switches | pointers, exits)
