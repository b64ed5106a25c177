"""The process in which the OTF2 library reads an archive.

On a damaged file the library may abort or crash, and it prints its errors. Here that harms nobody, and
decoding overlaps with building. The worker answers each request with any number of values and then None.
"""

import ctypes
import importlib
import os
import re
import resource
import sys
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from pathlib import Path
from subprocess import DEVNULL
from typing import Any

from timeloom.formats.base.children import Child, ChildDiedError, Parent, same_imports
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.foreign.otf2.definitions import SIGNATURES, Definitions
from timeloom.formats.foreign.otf2.events import HANDLERS, Batch, Decoder
from timeloom.formats.foreign.otf2.files import last_record
from timeloom.formats.foreign.otf2.library import LibraryError, call, callback, function, handle, has

_BATCH = 1 << 15  # Records.
_EVENT = "QQQpp"  # What every event begins with: location, ticks, position, user data and attributes.
_POSIX = 1
_SURVEYED = 1024  # Records of each location, where their kinds matter.


class Worker:
    """A worker that fails ends, and the next request starts another."""

    def __init__(self, anchor: Path) -> None:
        self._anchor = anchor
        self._child: Child | None = None

    def ask(self, *request: object) -> Iterator[Any]:
        """The answers of a method of _Archive. LibraryError may follow those that came in time."""
        self._child = self._child or Child(_serve, self._anchor, stderr=DEVNULL, env=same_imports())
        self._child.send(request)
        try:
            while (answer := self._child.receive()) is not None:
                yield answer
        except (LibraryError, ChildDiedError) as error:
            self.close()
            died = isinstance(error, ChildDiedError)
            raise LibraryError("the OTF2 library gave up on it" if died else str(error)) from None

    def close(self) -> None:
        if self._child:
            self._child.close()
            self._child = None


def _event_kinds() -> list[str]:
    names = dir(importlib.import_module("_otf2"))
    return [
        found[1] for name in names if (found := re.fullmatch(r"EvtReaderCallbacks_Set(\w+)Callback", name))
    ]


def _keep(rows: list[tuple[Any, ...]], _: int, *fields: Any) -> int:
    arrays = [isinstance(field, ctypes._Pointer) for field in fields]
    rows.append(tuple(field[: fields[at - 1]] if arrays[at] else field for at, field in enumerate(fields)))
    return 0


class _Archive:
    def __init__(self, anchor: Path) -> None:
        self._stem = anchor.with_suffix("")
        self._reader = reader = handle("Reader_Open", "s", os.fsencode(anchor))
        call("Reader_SetSerialCollectiveCallbacks", "p", reader)
        substrate, sizes = ctypes.c_uint8(), (ctypes.c_uint64(), ctypes.c_uint64())
        call("Reader_GetFileSubstrate", "pB", reader, substrate)
        if substrate.value != _POSIX:
            raise LibraryError("its events are not in plain files, and the otf2 package lacks SIONlib")
        call("Reader_GetChunkSize", "pLL", reader, *sizes)
        self._event_chunk, self._definition_chunk = (size.value for size in sizes)
        self._kept: list[object] = []
        self._mapped: set[int] = set()
        self._decoder: tuple[Decoder, int] | None = None
        self._failed = False
        sys.unraisablehook = self._fail  # Where an exception in a callback goes.

    def _fail(self, _: object) -> None:
        self._failed = True

    def _callbacks(self, family: str, receivers: dict[str, tuple[str, Callable[..., int]]]) -> int:
        callbacks = handle(f"{family}ReaderCallbacks_New", "")
        for kind, receiver in receivers.items():
            if has(setter := f"{family}ReaderCallbacks_Set{kind}Callback"):
                self._kept.append(callback(*receiver))
                call(setter, "pp", callbacks, self._kept[-1])
        return callbacks

    def _check_whole(self, path: Path) -> None:
        if not last_record(path, self._definition_chunk, events=False)[1]:
            raise LibraryError(f"{path.name} is cut short or damaged")

    def _read_all(self, family: str, what: str, signatures: dict[str, str]) -> dict[str, list[Any]]:
        records: dict[str, list[Any]] = {kind: [] for kind in signatures}
        receivers = {
            kind: ("p" + fields, partial(_keep, records[kind])) for kind, fields in signatures.items()
        }
        reader = handle(f"Reader_Get{family}Reader", "p", self._reader)
        callbacks = self._callbacks(family, dict(receivers))
        call(f"Reader_Register{family}Callbacks", "pppp", self._reader, reader, callbacks, None)
        call(f"Reader_ReadAll{what}", "ppL", self._reader, reader, ctypes.c_uint64())
        if self._failed:
            raise LibraryError("a record makes no sense")
        return records

    @cached_property
    def _definitions(self) -> Definitions:
        self._check_whole(Path(f"{self._stem}.def"))
        definitions = Definitions(self._read_all("GlobalDef", "GlobalDefinitions", SIGNATURES))
        for location in definitions.locations:
            call("Reader_SelectLocation", "pQ", self._reader, location)
        call("Reader_OpenDefFiles", "p", self._reader)
        call("Reader_OpenEvtFiles", "p", self._reader)
        return definitions

    def definitions(self) -> Iterator[Definitions]:
        yield self._definitions

    def markers(self) -> Iterator[dict[str, list[Any]]]:
        self._check_whole(Path(f"{self._stem}.marker"))
        yield self._read_all("Marker", "Markers", {"DefMarker": "Iss", "Marker": "QQIbQs"})

    def _read(self, location: int, callbacks: int, count: int) -> Iterator[None]:
        """Pauses after each batch."""
        reader = handle("Reader_GetEvtReader", "pQ", self._reader, location)
        own = self._stem / f"{location}.def"
        if location not in self._mapped and own.exists():
            # The library keeps the mappings and clock offsets in here, and applies them to the events.
            self._check_whole(own)
            local = handle("Reader_GetDefReader", "pQ", self._reader, location)
            call("Reader_ReadAllLocalDefinitions", "ppL", self._reader, local, ctypes.c_uint64())
            call("Reader_CloseDefReader", "pp", self._reader, local)
            self._mapped.add(location)
        call("Reader_RegisterEvtCallbacks", "pppp", self._reader, reader, callbacks, None)
        read = ctypes.c_uint64()
        for done in range(0, count, _BATCH):
            wanted = min(_BATCH, count - done)
            code = function("Reader_ReadLocalEvents", "ppQL")(self._reader, reader, wanted, read)
            yield
            if code or self._failed or read.value != wanted:
                raise LibraryError("a record makes no sense")
        call("Reader_CloseEvtReader", "pp", self._reader, reader)

    @cached_property
    def _peeking(self) -> tuple[dict[str, int], int]:
        seen: dict[str, int] = {}  # The ticks of the first record of each kind.

        def note(kind: str, _: int, ticks: int) -> int:
            seen.setdefault(kind, ticks)
            return 0

        return seen, self._callbacks("Evt", {kind: ("QQ", partial(note, kind)) for kind in _event_kinds()})

    def survey(self, location: int) -> Iterator[tuple[int, bool, dict[str, int]]]:
        """How many events a location has, whether its file is whole, and when each kind first comes."""
        assert location in self._definitions.locations
        count, whole = last_record(self._stem / f"{location}.evt", self._event_chunk, events=True)
        seen, callbacks = self._peeking
        seen.clear()
        if count:
            list(self._read(location, callbacks, min(count, _SURVEYED if self._definitions.samples else 1)))
        yield count, whole, seen

    def events(self, location: int, count: int, origin: int, unwound: bool) -> Iterator[Batch]:
        if not self._decoder:
            decoder = Decoder(self._definitions, origin, unwound)
            methods = {kind: HANDLERS.get(kind, ("other", "")) for kind in _event_kinds()}
            receivers = {
                kind: (_EVENT + rest, getattr(decoder, name)) for kind, (name, rest) in methods.items()
            }
            self._decoder = decoder, self._callbacks("Evt", receivers)
        decoder, callbacks = self._decoder
        decoder.restart()
        for _ in self._read(location, callbacks, count):
            yield decoder.take()
        decoder.finish()
        yield decoder.take()


def _serve(parent: Parent, anchor: Path) -> LibraryError:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    try:
        archive = _Archive(anchor)
        while True:
            name, *arguments = parent.receive()
            for answer in getattr(archive, name)(*arguments):
                if not parent.send(answer):
                    break
            parent.send(None)
    except OSError as error:
        return LibraryError(f"{error.filename}: {error.strerror}")
    except (LibraryError, TimeloomError) as error:
        return LibraryError(str(error))
