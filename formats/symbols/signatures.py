"""The parameters and results of a module's functions, and where DWARF says that each is at the entry."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from timeloom.formats.symbols.data_types import Type, Types
from timeloom.formats.symbols.debug import dwarf_source, whole_dwarf
from timeloom.formats.symbols.elf import Elf
from timeloom.formats.symbols.entries import Cursor, Dwarf, Entry, Tag
from timeloom.formats.symbols.sections import DAMAGED
from timeloom.formats.symbols.units import Attribute

CFA = -1  # Stands for a register that holds the caller's stack pointer.
_C = 0x01, 0x02, 0x0C, 0x1D, 0x2C
_CXX = 0x04, 0x19, 0x1A, 0x21, 0x2A, 0x2B
_NORMAL_CONVENTION, _GCC = 1, "GNU "
_DEREF, _CONST_FIXED, _CONSTU, _CONSTS, _LITERAL, _REGISTER, _BASED = 0x06, 0x08, 0x10, 0x11, 0x30, 0x50, 0x70
_REGX, _FBREG, _CALL_FRAME_CFA, _IMPLICIT_VALUE, _STACK_VALUE, _ADDRESS = 0x90, 0x91, 0x9C, 0x9E, 0x9F, 0x03


class How(Enum):
    IN_REGISTER = auto()
    IN_MEMORY = auto()  # At `number` bytes from the address in the register.
    BEHIND_MEMORY = auto()  # Its address is there.
    CONSTANT = auto()
    ADDRESS = auto()  # It is a constant address in the module.
    COMPUTED = auto()  # From the register, among other things.


class Location(NamedTuple):
    how: How
    register: int | None = None  # By DWARF's numbers.
    number: int = 0


class Parameter(NamedTuple):
    name: str
    type: Type
    location: Location | None
    is_listed: bool  # Otherwise the location is for the whole function, and may hold only after its prologue.


@dataclass(frozen=True)
class Signature:
    parameters: tuple[Parameter, ...]
    result: Type
    producer: str  # The compiler, and with gcc its options.
    follows_c: bool  # Whether it is C or C++, and claims no other calling convention.
    is_prototyped: bool
    is_external: bool
    is_optimised: bool  # Or may be.

    @property
    def by_gcc(self) -> bool:
        return self.producer.startswith(_GCC)


class NoSignatures(Exception):
    """Its text says why."""


def _constant(data: Cursor, operation: int) -> Location | None:
    if _LITERAL <= operation < _REGISTER:
        return Location(How.CONSTANT, number=operation - _LITERAL)
    if _CONST_FIXED <= operation < _CONSTU:
        order, signed = divmod(operation - _CONST_FIXED, 2)
        return Location(How.CONSTANT, number=data.fixed(1 << order, bool(signed)))
    if operation in (_CONSTU, _CONSTS):
        return Location(How.CONSTANT, number=data.leb128(operation == _CONSTS))
    return Location(How.ADDRESS, number=data.fixed(8)) if operation == _ADDRESS else None


def _location(expression: bytes, frame_base: bytes | None) -> Location | None:
    """None for all that is not of a simple form."""
    data = Cursor(expression)
    operation = data.fixed(1) if expression else 0
    if _REGISTER <= operation < _BASED or operation == _REGX:
        register = data.leb128() if operation == _REGX else operation - _REGISTER
        return Location(How.IN_REGISTER if data.at == len(expression) else How.COMPUTED, register)
    if _BASED <= operation < _REGX or operation == _FBREG:
        register = operation - _BASED
        if operation == _FBREG:
            if not frame_base or len(frame_base) > 1:
                return None
            register = CFA if frame_base[0] == _CALL_FRAME_CFA else frame_base[0] - _REGISTER
        offset, rest = data.leb128(signed=True), expression[data.at :]
        return Location(
            {b"": How.IN_MEMORY, bytes([_DEREF]): How.BEHIND_MEMORY}.get(rest, How.COMPUTED), register, offset
        )
    if operation == _IMPLICIT_VALUE:
        number = data.fixed(data.leb128())
        return Location(How.CONSTANT, number=number) if data.at == len(expression) else None
    constant = _constant(data, operation)
    return constant if expression[data.at :] == bytes([_STACK_VALUE]) else None


def _located(parameter: Entry, function: Entry, start: int) -> tuple[Location | None, bool]:
    if Attribute.CONST_VALUE in parameter.values:
        block = parameter.block(Attribute.CONST_VALUE)
        number = parameter.number(Attribute.CONST_VALUE) if block is None else int.from_bytes(block, "little")
        return Location(How.CONSTANT, number=number), False
    if Attribute.LOCATION not in parameter.values:
        return None, False
    frame_base = function.block(Attribute.FRAME_BASE)
    if (block := parameter.block(Attribute.LOCATION)) is not None:
        return _location(block, frame_base), False
    # If the first statement changes a parameter, gcc gives what was passed a range with no length.
    for item, (low, high, expression) in enumerate(parameter.listed(Attribute.LOCATION)):
        if low == start or low < start < high:
            is_assigned = low == start and parameter.view(item)
            return None if is_assigned else _location(expression, frame_base), True
    return None, True


def _origin(entry: Entry) -> Entry:
    return list(entry.lineage(Attribute.ABSTRACT_ORIGIN))[-1]


def _declared(function: Entry) -> Iterator[Entry]:
    for child in function.children(Tag.PARAMETER, Tag.PARAMETER_PACK):
        yield from child.children(Tag.PARAMETER) if child.tag == Tag.PARAMETER_PACK else [child]


def _parameters(function: Entry, start: int, types: Types, by_gcc: bool) -> Iterator[Parameter]:
    """In the source's order, which a copy of an inlined function need not keep."""
    own = {_origin(each).offset: each for each in _declared(function)}
    declared = {each.offset: each for each in _declared(_origin(function))}
    if not own.keys() <= declared.keys():  # gcc describes a pack of parameters anew.
        declared = own
    taken = set[str]()
    for offset, each in declared.items():
        name = each.owner(Attribute.NAME).text(Attribute.NAME)
        if by_gcc and offset not in own and name in ("__in_chrg", "__vtt_parm"):
            continue  # Only some variants of a constructor have these.
        name = name if name and name not in taken else f"{name or 'arg'}{len(taken) + 1}"
        taken.add(name)
        where = _located(own[offset], function, start) if offset in own else (None, False)
        yield Parameter(name, types.of(each), *where)


def _signature(function: Entry, start: int, types: Types) -> Signature | None:
    """None if its unit was compiled with line numbers alone."""

    def number(name: Attribute, default: int = 0) -> int:
        return function.owner(name).number(name, default)

    producer, language = function.root.text(Attribute.PRODUCER), function.root.number(Attribute.LANGUAGE)
    parameters = tuple(_parameters(function, start, types, producer.startswith(_GCC)))
    origin = _origin(function)
    typed = (
        parameters or Attribute.TYPE in function.owner(Attribute.TYPE).values or number(Attribute.PROTOTYPED)
    )
    if not (typed or origin.unit_has(Tag.BASE, Tag.PARAMETER, Tag.POINTER)):
        return None
    convention = number(Attribute.CALLING_CONVENTION, _NORMAL_CONVENTION)
    return Signature(
        parameters,
        types.of(function),
        producer,
        follows_c=language in (*_C, *_CXX) and convention == _NORMAL_CONVENTION,
        is_prototyped=language not in _C
        or origin.root.number(Attribute.LANGUAGE) in _CXX
        or bool(number(Attribute.PROTOTYPED)),
        is_external=bool(number(Attribute.EXTERNAL)),
        is_optimised=function.unit.version < 4
        or bool(number(Attribute.CALL_ALL_CALLS) or number(Attribute.GNU_ALL_CALL_SITES)),
    )


def read_signatures(
    elf: Elf, module: Path, starts: Collection[int]
) -> tuple[dict[int, list[Signature]], list[str]]:
    """By address, where a linker may have merged several functions; and the debug files that are missing.

    Raises NoSignatures.
    """
    if not (source := dwarf_source(elf, module.name)) or not source.has_dwarf or not source.path:
        raise NoSignatures("it has no debug information. Build it with -g, or install its debug symbols")
    try:
        image, missing = whole_dwarf(source, source.path, module)
        dwarf = Dwarf(image)
    except (OSError, *DAMAGED):
        raise NoSignatures("its debug information is damaged, or is 64-bit DWARF") from None
    found, types = defaultdict(list), Types()
    for function in dwarf.functions():
        with suppress(*DAMAGED):
            for start in filter(starts.__contains__, function.starts()):
                if signature := _signature(function, start, types):
                    found[start].append(signature)
    return dict(found), missing
