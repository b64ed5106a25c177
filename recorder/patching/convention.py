"""Where the System V convention for x86-64 puts each parameter."""

from collections.abc import Iterator
from typing import NamedTuple

from timeloom.formats.symbols.data_types import MOST_IN_REGISTERS, Field, Kind, Type
from timeloom.formats.symbols.signatures import CFA, Signature

# By DWARF's numbers.
RAX, RBP, RSP, XMM0, ST0 = 0, 6, 7, 17, 33
INTEGER_REGISTERS = 5, 4, 1, 2, 8, 9
VECTOR_REGISTERS = tuple(range(XMM0, XMM0 + 8))
_WORD = 8


class Place(NamedTuple):
    """A register, or with CFA an offset in the caller's stack. With no register, the number is the value."""

    register: int | None
    number: int = 0
    indirect: bool = False  # Whether the value's address is there.


class _Unsure(Exception):
    """Compilers disagree, or DWARF does not say enough."""


def _words(passed: Type) -> list[bool] | None:
    """For each register that it needs, whether that is an integer one. None if it goes in memory."""
    if passed.kind in (Kind.UNKNOWN, Kind.VOID):
        raise _Unsure
    if passed.by_reference:
        return [True]
    if passed.kind == Kind.VECTOR:
        return [False]
    fields = passed.fields if passed.kind == Kind.COMPOSITE else (Field(0, passed.kind, passed.size),)
    if passed.size > MOST_IN_REGISTERS or [field.kind for field in fields] == [Kind.LONG_DOUBLE]:
        return None
    if any(field.kind in (Kind.VECTOR, Kind.LONG_DOUBLE) for field in fields):
        raise _Unsure
    if any(field.offset % field.size for field in fields):
        return None
    if not fields and passed.size <= 1:
        return []
    words = []
    for start in range(0, passed.size, _WORD):
        if not (kinds := {f.kind for f in fields if f.offset < start + _WORD and start < f.offset + f.size}):
            raise _Unsure
        words.append(kinds != {Kind.FLOAT})
    return words


def _has_hidden_pointer(result: Type) -> bool:
    """Whether the caller passes the address of the result first."""
    if result.kind not in (Kind.COMPOSITE, Kind.UNKNOWN):
        return False
    if result.by_reference:
        return True
    if result.size == 32 and result.alignment == 16 and result.fields:  # A complex long double.
        return False
    return _words(result) is None and [field.kind for field in result.fields] != [Kind.LONG_DOUBLE]


def _places(signature: Signature) -> Iterator[Place | None]:
    free = {True: list(INTEGER_REGISTERS), False: list(VECTOR_REGISTERS)}
    if _has_hidden_pointer(signature.result):
        free[True].pop(0)
    offset: int | None = 0
    for _, passed, _, _ in signature.parameters:
        words = _words(passed)
        if words is not None and all(words.count(kind) <= len(left) for kind, left in free.items()):
            taken = [free[kind].pop(0) for kind in words]
            yield Place(taken[0]) if taken else None
            continue
        if passed.kind in (Kind.SIGNED, Kind.UNSIGNED) and passed.size > _WORD and not signature.by_gcc:
            raise _Unsure  # Before LLVM 18, it is split or aligned in a way of its own.
        size, alignment = (_WORD, _WORD) if passed.by_reference else (passed.size, passed.alignment)
        if offset is not None and offset % alignment:
            # DWARF does not tell whether a struct is packed, which would spare the padding.
            offset = None if passed.kind == Kind.COMPOSITE else offset + -offset % alignment
        yield None if offset is None else Place(CFA, offset)
        offset = None if offset is None else offset + size + -size % _WORD


def conventional_places(signature: Signature) -> list[Place | None]:
    """Of the first word of each parameter. None where that cannot be told."""
    places: list[Place | None] = []
    try:
        for place in _places(signature):
            places.append(place)
    except _Unsure:
        places += [None] * (len(signature.parameters) - len(places))
    return places
