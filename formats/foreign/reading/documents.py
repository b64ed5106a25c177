"""JSON files that must be held whole, as their parts refer to each other."""

import re
from typing import TypeVar

import msgspec

from timeloom.formats.base.errors import DamagedError, TimeloomError
from timeloom.formats.base.text import encoding_of
from timeloom.formats.build.builder import Builder
from timeloom.formats.foreign.reading.limits import LARGEST_DOCUMENT, check_count
from timeloom.formats.foreign.reading.notices import HEADING_LINES, SKIPPED_LINES
from timeloom.formats.foreign.reading.source import Source

_Document = TypeVar("_Document")

_PIECE = 1 << 24
_ALWAYS_ALLOWED = 1_000_000
_OPENING = re.compile(r'^[ \t]*\{\s*"', re.MULTILINE)
_TRAILING = re.compile(r"trailing characters \(byte (\d+)\)")
# JavaScript's strings may hold half of a surrogate pair. Whole pairs and escaped backslashes are passed over.
_SURROGATE = re.compile(rb"(?i)\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w|(\\ud[89a-f]\w\w)")


def _lines(text: str) -> int:
    return sum(bool(line.strip()) for line in text.splitlines())


def _text(source: Source, builder: Builder) -> bytes:
    """As valid UTF-8, from the opening brace on."""
    data = bytearray()
    with source.open() as stream:
        while piece := stream.read(_PIECE):
            data += piece
            if len(data) > LARGEST_DOCUMENT:
                raise TimeloomError(
                    f"{source.path} holds over {LARGEST_DOCUMENT:,} bytes of JSON, which is the limit for "
                    "its format. Profile for less time, or fewer threads."
                )
    # An empty object takes a hundred times its size in memory. No real profile has them so densely.
    for sign, least, what in (b"{", 16, "objects"), (b"[", 8, "arrays"):
        check_count(
            source, data.count(sign), _ALWAYS_ALLOWED + len(data) // least, f"JSON {what} for its size"
        )
    text = data.decode(*encoding_of(source.head))
    del data
    start = opening.start() if (opening := _OPENING.search(text)) else 0
    builder.note(HEADING_LINES, _lines(text[:start]))
    return text[start:].encode()


def load_document(source: Source, builder: Builder, layout: type[_Document], title: str) -> _Document:
    """`title` is what it should be, such as `a V8 profile`."""
    text, decoder = _text(source, builder), msgspec.json.Decoder(layout)
    try:
        try:
            return decoder.decode(text)
        except msgspec.ValidationError:
            raise
        except msgspec.DecodeError:
            text = _SURROGATE.sub(lambda found: rb"\ufffd" if found[1] else found[0], text)
        try:
            return decoder.decode(text)
        except msgspec.DecodeError as error:
            if not (trailing := _TRAILING.search(str(error))):
                raise
        end = text.rindex(b"}", 0, int(trailing[1]) - 1) + 1
        builder.note(SKIPPED_LINES, _lines(text[end:].decode()))
        return decoder.decode(text[:end])
    except msgspec.DecodeError as error:
        if "truncated" in str(error):
            raise DamagedError(
                f"{source.path} is cut short, and {title} is of no use in part. Copy it again."
            ) from error
        raise DamagedError(
            f"{source.path} is not valid as {title}: {str(error)[:200]}. Save it again."
        ) from error
