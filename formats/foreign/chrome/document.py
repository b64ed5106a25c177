"""The events of a file, decoded a piece at a time, whatever surrounds them and however they are damaged."""

import json
import re
from collections.abc import Generator, Iterator
from contextlib import suppress
from typing import IO, Any, NamedTuple

import msgspec
import numpy as np
from msgspec import Raw

from timeloom.formats.base.arrays import Ints
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.text import encoding_of
from timeloom.formats.build.builder import Builder
from timeloom.formats.foreign.chrome import notices
from timeloom.formats.foreign.reading import json_scanning as scan
from timeloom.formats.foreign.reading.json_keys import KEY, OPENING
from timeloom.formats.foreign.reading.limits import check_depth
from timeloom.formats.foreign.reading.notices import CUT_SHORT, HEADING_LINES
from timeloom.formats.foreign.reading.regions import ORIGIN, Origin
from timeloom.formats.foreign.reading.source import Source

PIECE = 1 << 20
LARGEST_VALUE = 256_000_000  # Bytes of one event, or of a member beside `traceEvents` that is kept.

Label = str | int | float | None
_NULL = Raw(b"null")


class ScopedId(msgspec.Struct, gc=False):
    local: Label = None
    everywhere: Label = msgspec.field(default=None, name="global")


class _Unread(msgspec.Struct, gc=False):
    """Decoding into this only checks that the text is JSON."""


class Event(msgspec.Struct, gc=False):
    """Without its times, which are read from the text."""

    ph: str
    name: Label = None
    pid: Label = None
    tid: Label = None
    args: Raw = _NULL
    cat: Raw = _NULL
    id: Label = None
    id2: ScopedId | None = None
    scope: Label = None
    bp: Label = None
    bind_id: Label = None
    flow_in: bool | int | None = None
    flow_out: bool | int | None = None
    sf: Label = None
    stack: Raw = _NULL
    timeloom: Label = None  # What an export says of a call that the format has no word for.
    origin: Origin | None = msgspec.field(default=None, name=ORIGIN)


class Piece(NamedTuple):
    """`words` are the rare ones in its text. With none, one of `events` may stand for all of its kind."""

    events: list[Event]
    kinds: Ints  # For each event of the text, its place in `events`.
    times: Ints
    lengths: Ints
    words: set[bytes]
    text: bytes
    arguments: Ints  # For each event, where its `args` begin and end in `text`.


# The phases and keys that need more of an event than its kind and times.
_RARE_WORDS = (
    *(bytes([phase]) for phase in b"CMPbeSFstf"),
    *(b"bind_id", b"detail", b"avg ms", b"py-spy", b"CpuProfile", b"hermes", b"timeloom", ORIGIN.encode()),
)
_BACKSLASH = ord("\\")

_DECODER = msgspec.json.Decoder(Event)
_CHECKER = msgspec.json.Decoder(_Unread)
UNREADABLE = (msgspec.MsgspecError, ValueError, RecursionError)
_KEPT = {
    *("baseTimeNanoseconds", "beginningOfTime", "host_name", "metadata"),
    *("samples", "stackFrames", "timeloom", "viztracer_metadata"),
}
_UNREAD = {"systemTraceEvents", "powerTraceAsString"}

_BLANKS = re.compile(rb"[\s,]*")
_NEXT_OBJECT = re.compile(rb'[,\n}][ \t]*(?=\{\s*")')
_LOOKAHEAD = 1 << 16


def _as_utf8(text: bytes) -> bytes:
    return text if text.isascii() else text.decode(*encoding_of(b"{}")).encode()


def parsed(text: bytes | Raw) -> Any:
    """Any JSON value, or None."""
    try:
        return msgspec.json.decode(text)
    except UNREADABLE:
        return None


def mended(text: bytes) -> bytes:
    """Python writes NaN, and printf leaves tabs and Latin-1 in strings. Empty if it is beyond repair."""
    with suppress(*UNREADABLE):
        return msgspec.json.encode(json.loads(_as_utf8(text), strict=False))
    return b""


def _event(text: bytes) -> Event | None:
    with suppress(*UNREADABLE):
        return _DECODER.decode(text)
    with suppress(*UNREADABLE):
        return _DECODER.decode(mended(text))
    return None


def _one_of_each_kind(text: bytes, found: Ints) -> tuple[list[Event], Ints]:
    """Slices repeat a few names and threads, and making an object of each would take most of the time."""
    _CHECKER.decode_lines(text)
    _, firsts, kinds = np.unique(found[:, scan.KIND], return_index=True, return_inverse=True)
    order = np.argsort(firsts)  # Threads and regions are numbered as they occur.
    starts, ends = np.append(0, found[:, scan.END])[firsts[order]], found[firsts[order], scan.END]
    texts = (text[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True))
    return _DECODER.decode_lines(b"".join(texts)), np.argsort(order)[kinds]


class Document:
    """`members` has what stands beside `traceEvents`, once all the pieces have been taken."""

    def __init__(self, source: Source, stream: IO[bytes], builder: Builder) -> None:
        self._source, self._stream, self._builder = source, stream, builder
        self._text = bytearray()
        self._at = 0
        self._cut = False
        self._found = np.empty((PIECE // 16, scan.COLUMNS), np.int64)
        self._strings = np.zeros((256, scan.STRING_LENGTHS), np.bool_)
        self.members: dict[str, Any] = {}

    def _more(self) -> bool:
        """Read on, at least doubling what is held so that a long value is not scanned too often."""
        held = len(self._text) - self._at
        self._check_size(held)
        more = self._stream.read(max(PIECE, held))
        if more:
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)

    def _check_size(self, size: int) -> None:
        if size > LARGEST_VALUE:
            raise TimeloomError(
                f"{self._source.path} has a JSON value of over {LARGEST_VALUE:,} bytes, which is the limit."
            )

    def _rest(self) -> scan.Bytes:
        return np.frombuffer(self._text, np.uint8)[self._at :]

    def _peek(self) -> bytes:
        """The next byte that is neither blank nor a comma, with some text to follow; nothing at the end."""
        while True:
            blanks = _BLANKS.match(self._text, self._at)
            self._at = blanks.end() if blanks else self._at
            if len(self._text) - self._at >= _LOOKAHEAD or not self._more():
                return bytes(self._text[self._at : self._at + 1])

    def _at_event(self) -> bool:
        found = np.empty((1, scan.COLUMNS), np.int64)
        text = self._rest()[:_LOOKAHEAD]
        return bool(
            scan.find_objects(text, found, self._strings)[0] and _event(text[: found[0, scan.END]].tobytes())
        )

    def _skip_damage(self) -> bool:
        """Move to the next thing that is an event. Returns whether there is one."""
        self._builder.note(notices.UNREADABLE)
        while True:
            if found := _NEXT_OBJECT.search(self._text, self._at):
                self._at = found.end()
                if self._peek() and self._at_event():
                    return True
            else:
                self._at = max(self._at, len(self._text) - 1000)
                if not self._more():
                    self._at = len(self._text)
                    return False

    def _decode(self, count: int) -> Generator[Piece, None, bool]:
        """Returns False at an object that is not JSON, whose end cannot be trusted."""
        text = self._rest()[: self._found[count - 1, scan.END]].tobytes()
        words = {word for word in _RARE_WORDS if self._strings[word[0], len(word)] and b'"%b"' % word in text}
        plain = not words and not self._strings[_BACKSLASH, len(r"\u0043")]  # A phase could be escaped.
        found, kinds = self._found[:count], np.arange(count)
        events: list[Event] = []
        start = 0
        try:
            if plain:
                events, kinds = _one_of_each_kind(text, found)
            else:
                events = _DECODER.decode_lines(text)
            start = len(text)
        except UNREADABLE:
            rows = []
            for row, end in enumerate(found[:, scan.END].tolist()):
                if event := _event(text[start:end]):
                    events.append(event)
                    rows.append(row)
                elif parsed(text[start:end]) is None:
                    break
                elif text[start:end].strip() != b"{}":  # Some writers end with one, to be rid of a comma.
                    self._builder.note(notices.UNREADABLE)
                start = end
            found, kinds = found[rows], kinds[: len(rows)]
        self._at += start
        if events:
            times, lengths = (scan.nanoseconds(text, found[:, column]) for column in (scan.TS, scan.DUR))
            yield Piece(events, kinds, times, lengths, words, text, found[:, scan.ARGS :])
        return start == len(text)

    def _events(self) -> Generator[Piece, None, bool]:
        """Up to the closing bracket. Returns False if the file ends first."""
        most = len(self._found)
        while True:
            self._strings.fill(False)
            count, stop, where, depth = scan.find_objects(self._rest(), self._found[:most], self._strings)
            check_depth(self._source, depth)
            where += self._at
            intact = (yield from self._decode(count)) if count else True
            # After damage the search starts small, or each bad event would cost a whole piece.
            most = min(4 * most, len(self._found)) if intact else 4
            if intact and stop == scan.CLOSED:
                self._at = where + 1
                return True
            if not intact or stop == scan.BROKEN:
                if not (self._peek() and self._skip_damage()):
                    return False
            elif stop == scan.EXHAUSTED and not self._more():
                if self._peek():
                    self._builder.note(CUT_SHORT)
                    self._at = len(self._text)
                    self._cut = True
                return False

    def _value(self, key: str) -> bool:
        """Pass over a member's value, keeping it if it is wanted. Returns False if the file ends first."""
        state, kept, size = np.zeros(4, np.int64), [], 0
        while True:
            rest = self._rest()
            end = scan.find_value_end(rest, state)
            check_depth(self._source, int(state[3]))
            part = rest if end < 0 else rest[:end]
            size += part.size
            self._at += part.size
            if key in _KEPT:
                self._check_size(size)
                kept.append(part.tobytes())
            if end >= 0 or not self._more():
                break
        if key in _KEPT:
            self.members[key] = value = parsed(_as_utf8(b"".join(kept)))
            self._builder.note(
                notices.UNREADABLE, key == "samples" and value is None and size > len("null\r\n")
            )
        self._builder.note(notices.OTHER_DATA, key in _UNREAD and size > len("null\r\n"))
        return end >= 0

    def _object(self) -> Iterator[Piece]:
        """The members, from after the opening brace."""
        while (byte := self._peek()) != b"}":
            if not (key := KEY.match(self._text, self._at)):
                whole = bool(byte) and self._skip_damage() and (yield from self._events())
            elif key[1] == b"traceEvents" and self._text[key.end() : key.end() + 1] == b"[":
                self._at = key.end() + 1
                whole = yield from self._events()
            else:
                self._at = key.end()
                whole = self._value(key[1].decode("latin-1"))
            if not whole:
                self._builder.note(CUT_SHORT, not self._cut)
                return
        self._at += 1

    def pieces(self, bare: bool) -> Iterator[Piece]:
        """Of arrays, of objects with `traceEvents`, and of bare events, any number in a row.

        `bare` says that the first object is an event, which may be too long to be seen as one.
        """
        self._peek()
        if opening := OPENING.search(self._text):
            heading = self._text[: opening.start()].splitlines()
            if b"".join(heading).strip() != b"[":
                self._builder.note(HEADING_LINES, sum(bool(line.strip()) for line in heading))
            self._at = opening.start()
        while byte := self._peek():
            if byte == b"[":
                self._at += 1
                closed = yield from self._events()
                self._builder.note(notices.UNCLOSED, not closed and not self._cut)
            elif byte == b"{" and not (bare or self._at_event()):
                self._at += 1
                yield from self._object()
            elif byte == b"{" or self._skip_damage():
                closed = yield from self._events()
                self._at += closed and self._peek() == b"}"
            bare = False
