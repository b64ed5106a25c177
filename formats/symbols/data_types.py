"""What DWARF says of a type, as far as that decides how a value is passed and shown."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

from timeloom.formats.symbols.entries import Cursor, Entry, Tag
from timeloom.formats.symbols.sections import DAMAGED
from timeloom.formats.symbols.units import Attribute

MOST_IN_REGISTERS = 16  # Bytes. The fields of a larger type do not matter.
_ALIASES = Tag.TYPEDEF, Tag.CONST, Tag.VOLATILE, Tag.RESTRICT, Tag.ATOMIC
_REFERENCES = Tag.REFERENCE, Tag.RVALUE_REFERENCE
_BY_REFERENCE, _DEFAULTED_IN_CLASS, _PLUS_CONSTANT = 4, 1, 0x23
_COMPLEX = 3


class Kind(Enum):
    VOID = auto()
    SIGNED = auto()
    UNSIGNED = auto()
    BOOL = auto()
    CHAR = auto()
    POINTER = auto()
    STRING = auto()
    FLOAT = auto()
    LONG_DOUBLE = auto()
    VECTOR = auto()  # Also a floating-point number of 16 or 128 bits.
    COMPOSITE = auto()
    UNKNOWN = auto()


_ENCODINGS = {2: Kind.BOOL, 4: Kind.FLOAT, 5: Kind.SIGNED, 6: Kind.SIGNED}
_ENCODINGS |= dict.fromkeys((7, 8, 0x10), Kind.UNSIGNED)


class Field(NamedTuple):
    """A scalar within a composite type. Bit fields are given byte by byte."""

    offset: int
    kind: Kind
    size: int


@dataclass(frozen=True)
class Type:
    kind: Kind
    size: int = 0
    alignment: int = 1
    names: tuple[tuple[int, str], ...] = ()  # An enumeration's, by their bits.
    fields: tuple[Field, ...] = ()
    by_reference: bool = False  # Whether it is a C++ class that cannot be copied bit by bit.


UNKNOWN, POINTER = Type(Kind.UNKNOWN), Type(Kind.POINTER, 8, 8)


def _bare(entry: Entry | None) -> Entry | None:
    """Without typedefs and qualifiers. None is void."""
    lineage = entry.lineage(Attribute.SIGNATURE, Attribute.TYPE) if entry else ()
    return next((e for e in lineage if e.tag not in _ALIASES and Attribute.SIGNATURE not in e.values), None)


def _fields(part: Type, offset: int) -> Iterator[Field]:
    inner = part.fields if part.kind == Kind.COMPOSITE else (Field(0, part.kind, part.size),)
    return (field._replace(offset=offset + field.offset) for field in inner)


def _repeated(element: Type, count: int) -> Type:
    size = element.size * count
    offsets = range(0, size, element.size) if 0 < size <= MOST_IN_REGISTERS else ()
    fields = tuple(field for offset in offsets for field in _fields(element, offset))
    return Type(Kind.COMPOSITE, size, element.alignment, (), fields, element.by_reference)


def _floating(name: str, size: int) -> Type:
    if size == 16 and ("long double" in name or "80" in name or "64x" in name or "kind=10" in name):
        return Type(Kind.LONG_DOUBLE, size, size)
    return Type(Kind.FLOAT if size in (4, 8) else Kind.VECTOR, size, size)


def _base(entry: Entry) -> Type:
    name, size = entry.text(Attribute.NAME), entry.number(Attribute.BYTE_SIZE)
    encoding = entry.number(Attribute.ENCODING)
    if encoding == _COMPLEX and (size in (8, 16) or "long double" in name):
        half = _floating(name, size // 2)
        return Type(Kind.COMPOSITE, size, half.size, (), (*_fields(half, 0), *_fields(half, half.size)))
    if name == "()":  # Rust's.
        return Type(Kind.VOID)
    if size not in (1, 2, 4, 8, 16) or encoding not in _ENCODINGS or "Int(" in name or "_BitInt" in name:
        return UNKNOWN
    kind = Kind.CHAR if name in ("char", "char8_t") and size == 1 else _ENCODINGS[encoding]
    return _floating(name, size) if kind == Kind.FLOAT else Type(kind, size, size)


def _is_special(method: Entry, owner: Entry) -> bool:
    """Whether its first parameter is a reference to its own class."""
    given = [p for p in method.children(Tag.PARAMETER) if not p.number(Attribute.ARTIFICIAL)]
    first = _bare(given[0].target(Attribute.TYPE)) if given else None
    referred = _bare(first.target(Attribute.TYPE)) if first and first.tag in _REFERENCES else None
    return referred is not None and referred.offset == owner.offset


def _has_own_copying(entry: Entry) -> bool:
    """gcc does not say whether a class is trivial for calls, so this follows the C++ ABI's rule."""
    name, usable = entry.text(Attribute.NAME).partition("<")[0], []
    for method in entry.children(Tag.SUBPROGRAM):
        called = method.text(Attribute.NAME)
        copies = called == name and _is_special(method, entry)
        deleted = method.number(Attribute.DELETED)
        trivial = (
            method.number(Attribute.ARTIFICIAL) or method.number(Attribute.DEFAULTED) == _DEFAULTED_IN_CLASS
        )
        if method.number(Attribute.VIRTUALITY) or (
            (copies or called[:1] == "~") and not (trivial or deleted)
        ):
            return True
        usable += [not deleted] * copies
    return bool(usable) and not any(usable)


def _offset_of(member: Entry) -> int:
    if (block := member.block(Attribute.DATA_MEMBER_LOCATION)) is None:
        return member.number(Attribute.DATA_MEMBER_LOCATION)
    if block[0] != _PLUS_CONSTANT:
        raise ValueError("a member has no fixed place")
    return Cursor(block, 1).leb128()


def _bit_field(member: Entry, declared: Type) -> Iterator[Field]:
    size = member.number(Attribute.BIT_SIZE)
    first = member.number(Attribute.DATA_BIT_OFFSET)
    if Attribute.BIT_OFFSET in member.values:  # The old form counts from the unit's highest bit.
        above = member.number(Attribute.BIT_OFFSET)
        above -= (above >> 63) << 64 if above > 0 else 0
        first = 8 * (_offset_of(member) + member.number(Attribute.BYTE_SIZE, declared.size)) - above - size
    last = min((first + size - 1) // 8, MOST_IN_REGISTERS)
    return (Field(offset, Kind.UNSIGNED, 1) for offset in range(max(first // 8, 0), last + 1))


class Types:
    """Those of one file."""

    def __init__(self) -> None:
        self._known: dict[int, Type] = {}

    def of(self, entry: Entry) -> Type:
        """That of a parameter, a member or a function's result."""
        try:
            if (bare := _bare(entry.owner(Attribute.TYPE).target(Attribute.TYPE))) is None:
                return Type(Kind.VOID)
            if bare.offset not in self._known:
                self._known[bare.offset] = UNKNOWN  # In damaged DWARF, a type may hold itself.
                self._known[bare.offset] = self._read(bare)
            return self._known[bare.offset]
        except (*DAMAGED, RecursionError):
            return UNKNOWN

    def _read(self, entry: Entry) -> Type:
        match entry.tag:
            case Tag.BASE:
                return _base(entry)
            case Tag.POINTER | Tag.REFERENCE | Tag.RVALUE_REFERENCE | Tag.UNSPECIFIED:
                target = _bare(entry.target(Attribute.TYPE)) if entry.tag == Tag.POINTER else None
                is_text = target is not None and target.tag == Tag.BASE and _base(target).kind == Kind.CHAR
                return replace(POINTER, kind=Kind.STRING) if is_text else POINTER
            case Tag.POINTER_TO_MEMBER:
                target = _bare(entry.target(Attribute.TYPE))
                return _repeated(POINTER, 2 if target and target.tag == Tag.SUBROUTINE else 1)
            case Tag.ENUMERATION:
                return self._enumeration(entry)
            case Tag.ARRAY:
                return self._array(entry)
            case Tag.STRUCTURE | Tag.CLASS | Tag.UNION if not entry.number(Attribute.DECLARATION):
                return self._composite(entry)
        return UNKNOWN

    def _enumeration(self, entry: Entry) -> Type:
        items = [
            (e.number(Attribute.CONST_VALUE), e.text(Attribute.NAME)) for e in entry.children(Tag.ENUMERATOR)
        ]
        stored = self.of(entry)
        size = entry.number(Attribute.BYTE_SIZE, stored.size)
        signed = stored.kind in (Kind.SIGNED, Kind.CHAR) or any(value < 0 for value, _ in items)
        if size not in (1, 2, 4, 8):
            return UNKNOWN
        names = {value % (1 << 8 * size): name for value, name in reversed(items)}
        return Type(Kind.SIGNED if signed else Kind.UNSIGNED, size, size, tuple(sorted(names.items())))

    def _array(self, entry: Entry) -> Type:
        element, count = self.of(entry), 1
        for extent in entry.children(Tag.SUBRANGE):
            count *= extent.number(Attribute.COUNT, extent.number(Attribute.UPPER_BOUND, -1) + 1)
        if element.kind == Kind.UNKNOWN or count <= 0:  # Compilers disagree on a flexible array.
            return UNKNOWN
        if entry.number(Attribute.GNU_VECTOR):
            return Type(Kind.VECTOR, 16, 16) if element.size * count == 16 else UNKNOWN
        return _repeated(element, count)

    def _composite(self, entry: Entry) -> Type:
        size, stated = entry.number(Attribute.BYTE_SIZE), entry.number(Attribute.CALLING_CONVENTION)
        members = [
            m for m in entry.children(Tag.MEMBER, Tag.INHERITANCE) if not m.number(Attribute.DECLARATION)
        ]
        parts = list(map(self.of, members))
        if stated == _BY_REFERENCE or (
            not stated
            and (
                any(part.by_reference for part in parts)
                or any(member.number(Attribute.VIRTUALITY) for member in members)
                or _has_own_copying(entry)
            )
        ):
            return Type(Kind.COMPOSITE, size, by_reference=True)
        if any(part.kind in (Kind.UNKNOWN, Kind.VOID) or part.by_reference for part in parts):
            return UNKNOWN
        fields: list[Field] = []
        for member, part in zip(members, parts, strict=True) if size <= MOST_IN_REGISTERS else ():
            is_bits = Attribute.BIT_SIZE in member.values
            fields += _bit_field(member, part) if is_bits else _fields(part, _offset_of(member))
        asked = (each.number(Attribute.ALIGNMENT) for each in (entry, *members))
        alignment = max(1, *asked, *(part.alignment for part in parts))
        return Type(Kind.COMPOSITE, size, alignment, (), tuple(dict.fromkeys(fields)))
