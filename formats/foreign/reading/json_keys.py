"""The keys by which a JSON format is known, however much comes before them."""

import io
import re
from collections.abc import Iterator
from typing import IO
from weakref import WeakKeyDictionary

import numpy as np

from timeloom.formats.base.text import decoded
from timeloom.formats.foreign.reading.source import Source

# Where the JSON begins, below any lines of a log.
OPENING = re.compile(rb'^[ \t]*(?:\[(?:\s*\{\s*\}\s*,)*\s*\{|\{)\s*"', re.MULTILINE)
KEY = re.compile(rb'"((?:[^"\\]|\\.){0,1000})"\s*:\s*')
EVENT_KEYS = frozenset({"traceEvents", "ph"})  # Of a Chrome trace, and of one of its events.

_BETWEEN = re.compile(rb"[\s,[\]{}]*")
_MOST_OBJECTS = 1000
_PIECE = 1 << 20
_LOOKAHEAD = 1 << 13

_known: WeakKeyDictionary[Source, list[set[str]]] = WeakKeyDictionary()  # Each reader of JSON asks.


def _members(stream: IO[bytes]) -> Iterator[tuple[str, bool]]:
    """The keys of the outermost objects, each with whether it opens one. Raises EOFError at the end."""
    from timeloom.formats.foreign.reading.json_scanning import find_value_end  # numba takes long to import.

    text = bytearray(stream.read(_PIECE))
    at = opening.start() if (opening := OPENING.search(text)) else len(text)
    while True:
        if len(text) - at < _LOOKAHEAD:
            text, at = text[at:] + stream.read(_PIECE), 0
        between = _BETWEEN.match(text, at)
        assert between
        if not (key := KEY.match(text, between.end())):
            if len(text) - between.end() < _LOOKAHEAD:
                raise EOFError
            return
        yield key[1].decode("latin-1"), b"{" in between[0]
        at, state = key.end(), np.zeros(4, np.int64)
        while (end := find_value_end(np.frombuffer(text, np.uint8)[at:], state)) < 0:
            text, at = bytearray(stream.read(_PIECE)), 0
            if not text:
                raise EOFError
        at += end


def _gather(stream: IO[bytes]) -> tuple[list[set[str]], bool]:
    """And whether more text could have added to them."""
    objects: list[set[str]] = []
    try:
        for key, opens in _members(stream):
            if opens or not objects:
                objects.append(set())
            objects[-1].add(key)
            if key in EVENT_KEYS or len(objects) > _MOST_OBJECTS:
                break
    except EOFError:
        return objects, True
    return objects, False


def _outer_keys(source: Source) -> list[set[str]]:
    head = decoded(source.head).encode()
    if not OPENING.search(head):
        return []
    objects, open_ended = _gather(io.BytesIO(head))
    if open_ended and source.outlasts_head:
        with source.open_utf8() as stream:
            objects, _ = _gather(stream)
    return objects


def outer_keys(source: Source) -> list[set[str]]:
    """Those of the first objects that stand alone or in an outermost array, up to one of EVENT_KEYS."""
    if source not in _known:
        _known[source] = _outer_keys(source)
    return _known[source]
