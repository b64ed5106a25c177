"""What is to be done to one function."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING

from timeloom.formats.base.c_enums import enums
from timeloom.recorder.patching.exits import CONDITION, Instruction, Unprobeable
from timeloom.recorder.patching.functions import Function
from timeloom.recorder.patching.moving import Moved, choose_moved, is_short
from timeloom.recorder.patching.pieces import Pieces

if TYPE_CHECKING:
    from timeloom.recorder.patching.values import Values

SiteKind = enums("patch/plan.h").enum("site_kind", "SITE_")


@dataclass
class Patch:
    """It keeps only the instructions that change, so that a large file's patches fit in memory."""

    start: int
    spans: list[tuple[int, int]]
    entry: int | None  # The instruction before which a call is counted.
    checks: dict[int, int]  # Those before which the probe may be called, and the SiteKind.
    tail_jumps: set[int]
    loops: set[int]  # Jumps back to the entry, which are no new calls.
    moved: Moved
    branches: list[Instruction]  # Those that stay, and may get another target.
    silenced: Collection[int]  # Calls of hooks that are to do nothing.
    values: "Values | None" = None  # For --args.


def _patch(
    pieces: Pieces,
    function: Function,
    entry: int | None,
    checks: dict[int, int],
    silenced: Collection[int] = (),
) -> Patch:
    body = function.body
    direct = [each for each in body.instructions.values() if each.target is not None]
    jumps = [each for each in direct if each.operation != "call"]
    tail_jumps = {each.address for each in jumps if each.address in function.exits}
    loops = {each.address for each in jumps if entry is not None and each.target in (body.start, entry)}
    loops -= tail_jumps
    if entry in function.labels or any(body.instructions[each].operation not in CONDITION for each in loops):
        raise Unprobeable("a loop in it cannot be told from a call")
    sites = {*checks, *(each for each in tail_jumps | loops if is_short(body.instructions[each]))}
    sites |= {each for each in silenced if body.instructions[each].target is None}
    padding = [each for part in body.parts for each in pieces.padding(part)]
    moved = choose_moved(function, padding, sites if entry is None else {entry, *sites}, entry)
    branches = [
        each
        for each in direct
        if each.address not in moved.instructions and not is_short(each) and each.operation != "xbegin"
        if each.target in moved.instructions
        or each.target in pieces.frames.ends
        or each.address in tail_jumps
        or each.address in silenced
    ]
    spans = [(first, part[-1].end) for first, part in body.parts.items()]
    return Patch(body.start, spans, entry, checks, tail_jumps, loops, moved, branches, silenced)


def _first(function: Function) -> int:
    """An indirect call must land on the endbr64, so that stays."""
    first, *others = function.body.parts[function.body.start]
    return first.end if first.operation == "endbr64" and others else first.address


def patch_for_calls(pieces: Pieces, function: Function, silenced: Collection[int]) -> Patch:
    code = function.body.instructions
    checks = {each: SiteKind.EXIT for each in function.exits if code[each].target is None}
    return _patch(pieces, function, _first(function), checks, silenced)


def patch_for_site(pieces: Pieces, function: Function, address: int, kind: int) -> Patch:
    """The function's own calls are not counted."""
    return _patch(
        pieces, function, None, {_first(function) if address == function.body.start else address: kind}
    )
