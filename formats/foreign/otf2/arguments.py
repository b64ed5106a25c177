"""The arguments of calls as the attributes of enters and leaves, and back."""

import ctypes
import json
import struct
from contextlib import suppress
from functools import cache, lru_cache
from itertools import chain, islice

import msgspec

from timeloom.formats.foreign.otf2.conventions import ARGUMENT, JSON_ARGUMENT
from timeloom.formats.foreign.otf2.definitions import Definitions
from timeloom.formats.foreign.otf2.library import DOUBLE, INT64, STRING, UINT64, call, function, number
from timeloom.formats.foreign.otf2.records import ArchiveWriter
from timeloom.formats.foreign.writing.arguments import Arguments
from timeloom.formats.query.trace import Trace

MOST_ATTRIBUTES = 1023  # Of one record, in the library.


class Attributes:
    """`of` gives each attribute's reference, type and bits, end to end, for a row of the strings."""

    def __init__(self, trace: Trace, archive: ArchiveWriter) -> None:
        self.arguments, self._archive = Arguments(trace), archive
        self._attribute = cache(lambda *facts: archive.define("Attribute", "IIb", *facts))
        self.of = lru_cache(1 << 12)(self._of)
        self.too_many = False

    def _one(self, name: str, value: object) -> tuple[int, int, int]:
        description = ARGUMENT
        if type(value) is int and -(2**63) <= value < 2**64:
            kind, bits = INT64 if value < 2**63 else UINT64, value % 2**64
        elif isinstance(value, float):
            kind, (bits,) = DOUBLE, struct.unpack("Q", struct.pack("d", value))
        elif isinstance(value, str) and "\0" not in value:
            kind, bits = STRING, self._archive.string(value)
        else:
            kind, bits, description = STRING, self._archive.string(json.dumps(value)), JSON_ARGUMENT
        return self._attribute(name, description, kind), kind, bits

    def _of(self, row: int) -> tuple[int, ...]:
        named = self.arguments.decoded(row)
        self.too_many |= len(named) > MOST_ATTRIBUTES
        return tuple(chain.from_iterable(self._one(*each) for each in islice(named.items(), MOST_ATTRIBUTES)))


def _value(definitions: Definitions, kind: int, bits: int, is_json: bool) -> object:
    if kind != STRING:
        return number(kind, bits)
    text = definitions.text(bits % 2**32)
    with suppress(msgspec.DecodeError, RecursionError):
        return msgspec.json.decode(text) if is_json else text
    return text


def arguments_in(definitions: Definitions, attributes: int) -> str:
    """Those of a record, as a JSON object; or "" if it has none."""
    found, reference, kind, bits = {}, ctypes.c_uint32(), ctypes.c_uint8(), ctypes.c_uint64()
    for index in range(function("AttributeList_GetNumberOfElements", "p", "I")(attributes)):
        call("AttributeList_GetAttributeByIndex", "pIABL", attributes, index, reference, kind, bits)
        if reference.value in definitions.arguments:
            name, is_json = definitions.arguments[reference.value]
            found[name] = _value(definitions, kind.value, bits.value, is_json)
    return msgspec.json.encode(found).decode() if found else ""


def marked_arguments(text: str) -> tuple[str, str]:
    """The name and the JSON object in a marker that has arguments."""
    name, _, arguments = text.rpartition("\n")
    with suppress(msgspec.MsgspecError, RecursionError):
        msgspec.json.decode(arguments, type=dict)
        return name, arguments
    return text, ""
