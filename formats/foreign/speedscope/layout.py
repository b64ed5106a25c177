"""The layout of a speedscope file, and getting what there is out of one that is cut short."""

import re
from typing import Annotated, Literal

import msgspec

from timeloom.formats.base.errors import DamagedError
from timeloom.formats.base.text import decoded
from timeloom.formats.build.builder import Builder
from timeloom.formats.foreign.reading.limits import check_depth
from timeloom.formats.foreign.reading.notices import CUT_SHORT, HEADING_LINES, SKIPPED_LINES
from timeloom.formats.foreign.reading.regions import ORIGIN, Origin
from timeloom.formats.foreign.reading.source import Source

_Figure = int | Annotated[float, msgspec.Meta(ge=-1e30, le=1e30)]  # Integers stay exact.

_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+"?|[][{},]', re.DOTALL)
# How many brackets are open around a profile's events, samples and weights, and around the file's frames.
_ITEM_DEPTH, _FRAME_DEPTH = 4, 3


class Frame(msgspec.Struct, gc=False):
    """A function, or one line of it."""

    name: str | None = None
    file: str | None = None
    line: int | None = None
    origin: Origin | None = msgspec.field(default=None, name=ORIGIN)


class Event(msgspec.Struct, gc=False):
    """A frame opens or closes."""

    type: Literal["O", "C"]
    at: _Figure
    frame: int
    timeloom: str | None = None  # What an export says of a call that the format has no word for.


class Profile(msgspec.Struct):
    """Only a cut can take the type or the unit away."""

    type: Literal["evented", "sampled"] | None = None
    unit: str = ""
    name: str | None = None
    start: _Figure | None = msgspec.field(default=None, name="startValue")
    end: _Figure | None = msgspec.field(default=None, name="endValue")
    events: list[Event] = []
    samples: list[list[int]] = []
    weights: list[_Figure] = []

    @property
    def is_evented(self) -> bool:
        return self.type == "evented"


class _Shared(msgspec.Struct):
    frames: list[Frame] = []


class File(msgspec.Struct):
    """All of it."""

    shared: _Shared | None = None
    profiles: list[Profile] = []
    name: str | None = None
    exporter: str | None = None
    complete: bool = msgspec.field(default=True, name="timeloom_complete")

    @property
    def frames(self) -> list[Frame]:
        return self.shared.frames if self.shared else []


def _mended(source: Source, text: str) -> tuple[str, str | None]:
    """The document and what follows it; or if it never ends, its whole items closed off, and None."""
    closers: list[str] = []
    cut, closing = 0, ""
    for token in _TOKEN.finditer(text):
        sign = token[0]
        if sign in ("[", "{"):
            closers.append("]" if sign == "[" else "}")
            check_depth(source, len(closers))
        elif sign in ("]", "}"):
            closers.pop()
            if not closers:
                return text[: token.end()], text[token.end() :]
        if sign in (",", "]", "}") and len(closers) <= (_ITEM_DEPTH if closers[-1] == "]" else _FRAME_DEPTH):
            cut, closing = token.start() if sign == "," else token.end(), "".join(reversed(closers))
    return text[:cut] + closing, None


def load(source: Source, builder: Builder) -> File:
    with source.open() as stream:
        text = decoded(stream.read())
    start = re.search(r'^[ \t]*\{\s*"', text, re.MULTILINE)
    if not start:
        raise DamagedError(f"{source.path} is not speedscope JSON, as it holds no object. Check the file.")
    builder.note(HEADING_LINES, sum(bool(line.strip()) for line in text[: start.start()].split("\n")))
    text = text[start.start() :]
    rest: str | None = ""
    try:
        try:
            file = msgspec.json.decode(text, type=File)
        except msgspec.ValidationError:
            raise
        except msgspec.DecodeError:
            text, rest = _mended(source, text)
            file = msgspec.json.decode(text, type=File)
    except msgspec.DecodeError as error:
        raise DamagedError(
            f"{source.path} is not valid speedscope JSON: {str(error)[:200]}. Export it again."
        ) from error

    if rest is None:
        builder.note(CUT_SHORT)
        file.profiles = [profile for profile in file.profiles if profile.type and profile.unit]
        if not file.frames or not any(p.events or p.weights for p in file.profiles):
            raise DamagedError(f"{source.path} is cut short before its names or its figures. Copy it again.")
    else:
        builder.note(SKIPPED_LINES, sum(bool(line.strip()) for line in rest.split("\n")))
    for number, profile in enumerate(file.profiles, 1):
        if not (profile.type and profile.unit) or (profile.samples if profile.is_evented else profile.events):
            raise DamagedError(
                f"profile {number} of {source.path} lacks a unit, or a type that fits it. Export it again."
            )
    return file
