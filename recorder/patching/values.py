"""Which values of a function can be read for certain, and where. docs/patching.md explains the rules."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from timeloom.formats.symbols.data_types import Kind, Type
from timeloom.formats.symbols.module import demangle
from timeloom.formats.symbols.signatures import CFA, How, Location, Parameter, Signature
from timeloom.recorder.patching.convention import (
    INTEGER_REGISTERS,
    RAX,
    RSP,
    ST0,
    VECTOR_REGISTERS,
    XMM0,
    Place,
    conventional_places,
)
from timeloom.recorder.patching.copies import Prologue, reads_result
from timeloom.recorder.patching.exits import Unprobeable
from timeloom.recorder.patching.pieces import Pieces

MODULE_BASE = -2  # Stands for a register that holds the address at which the module is loaded.
_UNSHOWN = Kind.COMPOSITE, Kind.VECTOR, Kind.UNKNOWN, Kind.VOID
_SAME_CONVENTION = re.compile(
    r"[^.]*(\.(lto_priv|localalias)(\.\d+)?)*"
)  # Other suffixes are those of clones.
_MOST_CALLERS = 16
_MOST_PARAMETERS = 32
_ARGUMENT_REGISTERS = *INTEGER_REGISTERS, *VECTOR_REGISTERS

# Each completes "--args leaves values out in FILE, where ".
_NO_SCALAR = "a value is no number, pointer or string"
_CHANGED = "the compiler may have removed or moved a value, and does not say where it is"
_TOO_MANY = f"a function has more than {_MOST_PARAMETERS} parameters"


class Value(NamedTuple):
    name: str
    type: Type
    place: Place


class Values(NamedTuple):
    arguments: tuple[Value, ...]
    result: Value | None


def _is_in_frame(parameter: Parameter) -> bool:
    """Whether its location is a slot that the prologue fills, or in the caller's stack."""
    where = parameter.location
    in_memory = where is not None and where.how in (How.IN_MEMORY, How.BEHIND_MEMORY)
    return in_memory and where is not None and where.register not in _ARGUMENT_REGISTERS


def _stated_place(parameter: Parameter, signature: Signature, prologue: Prologue) -> Place | None:
    """As DWARF has it."""
    if (where := parameter.location) is None:
        return None
    if where.register is not None and _is_in_frame(parameter):
        base, offset = where.register, where.number
        if signature.by_gcc and parameter.is_listed and base == RSP:
            base, offset = CFA, offset - 8
        place = prologue.source_of(base, offset)
        return place and place._replace(indirect=where.how == How.BEHIND_MEMORY)
    # LLVM does not tell a constant that was passed from one that the first statement assigns.
    if where.how in (How.CONSTANT, How.ADDRESS) and signature.by_gcc and parameter.type.size <= 8:
        return Place(MODULE_BASE if where.how == How.ADDRESS else None, where.number)
    if where.register not in _ARGUMENT_REGISTERS or "-fno-var-tracking" in signature.producer.split():
        return None
    if not (signature.by_gcc or parameter.is_listed) and where.register in prologue.changed:
        return None  # LLVM counts the moves that bring a parameter there as part of the prologue.
    if where.how == How.IN_REGISTER:
        return Place(where.register)
    return Place(where.register, 0, True) if where == Location(How.IN_MEMORY, where.register) else None


def _in_order(places: list[Place | None]) -> list[Place | None]:
    """No compiler reorders parameters, so any that seem out of order were assigned from others."""

    def clashes(earlier: Place | None, later: Place | None) -> bool:
        for order in (INTEGER_REGISTERS, VECTOR_REGISTERS):
            if earlier and later and earlier.register in order and later.register in order:
                return order.index(earlier.register) >= order.index(later.register)
        return bool(earlier and later and earlier.register == later.register == CFA and earlier >= later)

    return [
        None
        if any(clashes(p, place) for p in places[:at]) or any(clashes(place, p) for p in places[at + 1 :])
        else place
        for at, place in enumerate(places)
    ]


def _is_used(parameter: Parameter, place: Place, signature: Signature) -> bool:
    """LLVM lets callers pass anything for a parameter that is not used. Its location is then not its own."""
    if (where := parameter.location) is None:
        return False
    is_shared = sum(each.location == where for each in signature.parameters) > 1
    return where.register == place.register or (_is_in_frame(parameter) and not is_shared)


def _places(signature: Signature, prologue: Prologue, unchanged: bool) -> tuple[list[Place | None], bool]:
    """Also whether the function follows the convention."""
    stated = [_stated_place(each, signature, prologue) for each in signature.parameters]
    if not (signature.follows_c and unchanged):
        return _in_order(stated), False
    expected = conventional_places(signature)
    rows = list(zip(signature.parameters, expected, stated, strict=True))
    # gcc does not say if a function has another convention, but its locations then do.
    if (signature.by_gcc or not signature.is_optimised) and any(
        place
        and other
        and place[:2] != other[:2]
        and other.register is not None
        and each.type.kind not in _UNSHOWN
        for each, place, other in rows
    ):
        return _in_order(stated), False
    passes_all = signature.by_gcc or not signature.is_optimised
    return [
        (place if passes_all or place in prologue.read or _is_used(each, place, signature) else None)
        if place
        else other
        for (each, place, _), other in zip(rows, _in_order(stated), strict=True)
    ], True


def _lacks_parameters(name: str, signature: Signature) -> bool:
    """clang may leave a parameter of a C++ class out of DWARF if it is not used. The name still has it."""
    text, count = demangle(name).replace("(anonymous namespace)", ""), 1
    if signature.by_gcc or not name.startswith("_Z") or ")" not in text:
        return False
    text = text[: text.rindex(")")]
    while count:
        text, count = re.subn(r"<[^<>()]*>|\([^()]*\)", "", text)
    listed = [each for each in text.rpartition("(")[2].split(", ") if each not in ("", "...")]
    return len(listed) > sum(each.name not in ("this", "vtt") for each in signature.parameters)


def _is_callback(pieces: Pieces, start: int) -> bool:
    """Whether it is called only through pointers. Code at fixed addresses may load one for a plain call."""
    known = pieces.references
    is_taken = bool(known.pointers(start, start + 1)) if pieces.binary.is_fixed else known.is_taken(start)
    return is_taken and not known.is_called(start) and not pieces.arriving(start)


def _is_unchanged(pieces: Pieces, start: int, signature: Signature) -> bool:
    """Whether its parameters and its result must be those that DWARF lists."""
    symbols = [
        each for each in pieces.binary.symbols_at.get(start, ()) if _SAME_CONVENTION.fullmatch(each.name)
    ]
    if not symbols or _lacks_parameters(symbols[0].name, signature):
        return False
    is_global = signature.is_external and any(symbol.is_global for symbol in symbols)
    return signature.by_gcc or not signature.is_optimised or is_global or _is_callback(pieces, start)


def _result_is_read(pieces: Pieces, start: int, register: int) -> bool:
    """A compiler drops a result only if it has made sure that no caller reads it."""
    for call in pieces.references.callers(start)[:_MOST_CALLERS].tolist():
        with suppress(Unprobeable):
            code = pieces.code(piece) if (piece := pieces.frames.piece_at(call)) is not None else []
            at = next((at for at, each in enumerate(code) if each.address == call), None)
            if at is not None and reads_result(code[at + 1 :], register):
                return True
    return False


def _result_place(pieces: Pieces, start: int, result: Type, conventional: bool) -> Place | None:
    register = {Kind.FLOAT: XMM0, Kind.LONG_DOUBLE: ST0}.get(result.kind, RAX)
    is_there = conventional or (result.size <= 8 and _result_is_read(pieces, start, register))
    return Place(register) if is_there else None


def _holds(place: Place, wanted: Type) -> bool:
    """Whether the probe can read the whole of a value there."""
    if place.indirect or place.register == CFA or wanted.size <= 8:
        return place.register != MODULE_BASE or wanted.kind in (Kind.POINTER, Kind.STRING)
    return wanted.kind != Kind.LONG_DOUBLE and place.register in INTEGER_REGISTERS[:-1]


def _candidates(pieces: Pieces, start: int, signature: Signature) -> Iterator[tuple[str, Type, Place | None]]:
    prologue = Prologue(pieces.code(start))
    places, conventional = _places(signature, prologue, _is_unchanged(pieces, start, signature))
    for (name, passed, _, _), place in zip(signature.parameters, places, strict=True):
        promoted = passed.kind == Kind.FLOAT and passed.size == 4 and not signature.is_prototyped
        yield name, passed, place if place and not promoted and _holds(place, passed) else None
    if signature.result.kind != Kind.VOID:
        # Without optimisation, any language returns a number as C does.
        unoptimised = not signature.is_optimised and signature.result.size <= 8
        yield (
            "",
            signature.result,
            _result_place(pieces, start, signature.result, conventional or unoptimised),
        )


def values_of(pieces: Pieces, start: int, signature: Signature) -> tuple[Values, list[tuple[str, str]]]:
    """And for each that is left out, the reason and its name. A result has no name."""
    if len(signature.parameters) > _MOST_PARAMETERS:
        return Values((), None), [(_TOO_MANY, "all")]
    found, omitted = [], []
    for name, shown, place in _candidates(pieces, start, signature):
        if place and shown.kind not in _UNSHOWN:
            found.append(Value(name, shown, place))
        else:
            omitted.append((_NO_SCALAR if shown.kind in _UNSHOWN else _CHANGED, name or "the result"))
    result = next((value for value in found if not value.name), None)
    return Values(tuple(value for value in found if value.name), result), omitted
