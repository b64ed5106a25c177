"""What an export notes for timeloom's own reader, in fields that Perfetto passes over."""

from contextlib import suppress
from typing import Annotated, Any, TypeVar

import msgspec
import numpy as np

from timeloom.formats.foreign.perfetto.messages import text_of
from timeloom.formats.foreign.reading.json_scanning import EARLIEST, LATEST
from timeloom.formats.model import LinkKind, Location, Region, RegionKind
from timeloom.formats.store.schema import Links

OF_LINK = 4  # In the own field of an event's packet, where others have their kind: a flow's instant.

# Exports that exist have these columns, whatever a trace's links gain.
LINK_COLUMNS = (
    "kind", "source", "start", "target", "end", "waiting", "region", "bytes", "tag", "communicator", "posted",
    "completed",
)  # fmt: skip

_Noted = TypeVar("_Noted")
_Small = Annotated[int, msgspec.Meta(ge=-(2**31), lt=2**31)]


class RunNote(msgspec.Struct):
    """`tasks` is as in Chrome JSON."""

    origin: Annotated[int, msgspec.Meta(ge=0, lt=LATEST)]
    complete: bool
    metrics: dict[str, Any]
    tasks: Any
    command: list[str]
    host: str
    system: str
    exit_status: _Small | None


def noted(note: bytes, kind: type[_Noted]) -> _Noted | None:
    """None unless it is one."""
    with suppress(msgspec.MsgspecError, UnicodeDecodeError, RecursionError):
        return None if b"\\u0000" in note.replace(b"\\\\", b"") else msgspec.json.decode(note, type=kind)
    return None


def region_note(region: Region) -> bytes | None:
    """None where its name says all."""
    facts = region.symbol, region.module, region.file, region.line, region.kind
    return msgspec.json.encode(facts) if any(facts) else None


def noted_region(entry: Any) -> Region | None:
    """Of an interned name."""
    facts = noted(entry.own, tuple[str, str, str, _Small, RegionKind]) if entry.own else None
    return facts and Region(text_of(entry.text), *facts)


def noted_location(note: bytes) -> Location | None:
    place = noted(note, Location) if note else None
    lines = [place.line, *((place.user.line, place.user.region.line) if place.user else ())] if place else []
    return (
        place if place and 0 <= place.address < 2**64 and all(0 <= line < 2**31 for line in lines) else None
    )


def links_note(links: Links) -> bytes:
    return np.array([getattr(links, column) for column in LINK_COLUMNS], "<i8").tobytes()


def noted_links(note: bytes) -> Links | None:
    if len(note) % (8 * len(LINK_COLUMNS)):
        return None
    columns = np.frombuffer(note, "<i8").reshape(len(LINK_COLUMNS), -1)
    links = Links.of(**dict(zip(LINK_COLUMNS, columns.copy(), strict=True)))
    bounds = (
        (links.kind, 0, len(LinkKind)),
        (np.append(links.start, links.end), 0, LATEST),
        (np.array([links.waiting, links.posted, links.completed]), EARLIEST, LATEST),
    )
    return links if all(((low <= values) & (values < high)).all() for values, low, high in bounds) else None
