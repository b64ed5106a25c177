"""Writing the records of an OTF2 archive.

The library crashes after a failed write, as on a full disk, so it runs in a process of its own. That takes
requests until None, and at the first error sends the reason and ends.
"""

import ctypes
import itertools
import os
from collections import Counter
from collections.abc import Iterable
from contextlib import closing
from enum import IntEnum
from functools import partial
from pathlib import Path
from subprocess import DEVNULL
from typing import Any, Self

from timeloom.formats.base.children import Child, ChildDiedError, Parent, same_imports
from timeloom.formats.foreign.otf2.conventions import MARK_WITH_ARGUMENTS, WAIT_FIELDS
from timeloom.formats.foreign.otf2.library import (
    DOUBLE,
    LibraryError,
    call,
    callback,
    describe,
    function,
    handle,
)


class Kind(IntEnum):
    """Of a record, with its name in the library and its fields. An array follows its length."""

    record: str
    fields: str

    def __new__(cls, record: str, fields: str) -> Self:
        kind = int.__new__(cls, number := len(cls.__members__))
        kind._value_, kind.record, kind.fields = number, record, fields
        return kind

    ENTER = "Enter", "I"  # This and the next equal the lowest bit of an event's code.
    LEAVE = "Leave", "I"  # After the region, both may have attributes: a reference, a type and bits for each.
    SEND = "MpiSend", "IIIQ"
    ISEND = "MpiIsend", "IIIQQ"
    ISEND_COMPLETE = "MpiIsendComplete", "Q"
    RECEIVE = "MpiRecv", "IIIQ"
    POST = "MpiIrecvRequest", "Q"
    IRECV = "MpiIrecv", "IIIQQ"
    COLLECTIVE_BEGIN = "MpiCollectiveBegin", ""
    COLLECTIVE_END = "MpiCollectiveEnd", "bIIQQ"
    ICOLLECTIVE = "NonBlockingCollectiveRequest", "Q"
    ICOLLECTIVE_COMPLETE = "NonBlockingCollectiveComplete", "bIIQQQ"
    FORK = "ThreadFork", "bI"
    JOIN = "ThreadJoin", "b"
    TEAM_BEGIN = "ThreadTeamBegin", "I"
    TEAM_END = "ThreadTeamEnd", "I"
    THREAD_BEGIN = "ThreadBegin", "Iq"
    THREAD_END = "ThreadEnd", "Iq"
    PROGRAM_END = "ProgramEnd", "q"
    SAMPLE = "CallingContextSample", "III"
    # These take other fields than the library's.
    WEIGHED = "CallingContextSample", "III"  # Then the weight.
    WAIT = "ParameterInt", "Iq"  # The link's kind, and its attributes.
    READING = "Metric", "IbBL"  # The metric, and the bits of a float.
    PROGRAM_BEGIN = "ProgramBegin", "IIA"  # The strings of the command.


Record = tuple[int, ...]  # A time, a Kind, and its fields.

_ARRAYS = {"A": ctypes.c_uint32, "L": ctypes.c_uint64}
_EVENT_CHUNK, _DEFINITION_CHUNK = 1 << 20, 1 << 22
_LONGEST_TEXT = _DEFINITION_CHUNK // 8  # Characters. A record must fit in one chunk.
_WRITE, _POSIX, _UNCOMPRESSED, _FLUSH = 0, 1, 1, 1
_LOCATION_SCOPE = 1
_BATCH = 1 << 12  # Records.


def _encode(text: str) -> bytes:
    return text[:_LONGEST_TEXT].replace("\0", "\\0").encode(errors="backslashreplace")


class ArchiveWriter:
    """Writes `folder`/`name`.otf2 and its companions. The `with` block raises LibraryError if that fails."""

    def __init__(self, folder: Path, name: str) -> None:
        self._strings: dict[str, int] = {}
        self._references: Counter[str] = Counter()
        self._child = Child(_serve, folder, name, stderr=DEVNULL, env=same_imports())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        with closing(self._child):
            if not error:
                self._finish()

    def _finish(self) -> None:
        self._child.stop()
        try:
            self._child.receive()
        except ChildDiedError:
            raise LibraryError("the OTF2 library failed") from None

    def _request(self, *request: object) -> None:
        if not self._child.send(request, flush=False):
            self._finish()

    def write(self, kind: str, signature: str, *fields: object) -> None:
        """A definition. Text among its fields is defined first."""
        values = [self.string(field) if isinstance(field, str) else field for field in fields]
        self._request("definition", kind, signature, values)

    def define(self, kind: str, signature: str, *fields: object) -> int:
        """A definition with the next reference of its kind."""
        family = "Metric" if kind in ("MetricClass", "MetricInstance") else kind
        reference = self._references[family]
        self._references[family] += 1
        self.write(kind, "I" + signature, reference, *fields)
        return reference

    @property
    def next_metric(self) -> int:
        return self._references["Metric"]

    def string(self, text: str) -> int:
        if text not in self._strings:
            self._strings[text] = self.define("String", "s", _encode(text))
        return self._strings[text]

    def events(self, location: int, records: Iterable[Record]) -> int:
        """All of a location's records, in time order. Returns how many there were."""
        rest, count = iter(records), 0
        while batch := list(itertools.islice(rest, _BATCH)):
            self._request("events", location, batch)
            count += len(batch)
        self._request("end_location", location)
        return count

    def mark(self, location: int, time: int, name: str, arguments: str | None) -> None:
        text = f"{name}\n{arguments}" if arguments else name
        self._request("mark", location, time, bool(arguments), _encode(text))


def _on_error(parent: Parent, _user: int, _file: bytes, _line: int, _function: bytes, code: int) -> int:
    """The library reports some failed writes here alone. Codes below 0 are warnings."""
    if code > 0:
        parent.send(LibraryError(describe(code)))
        os._exit(1)
    return code


class _Archive:
    def __init__(self, parent: Parent, folder: Path, name: str) -> None:
        self._callbacks = callback("psQsi", partial(_on_error, parent)), callback("", lambda: _FLUSH)
        self._flushing = (ctypes.c_void_p * 2)(ctypes.cast(self._callbacks[1], ctypes.c_void_p), None)
        function("Error_RegisterCallback", "pp", "p")(self._callbacks[0], None)
        options = _WRITE, _EVENT_CHUNK, _DEFINITION_CHUNK, _POSIX, _UNCOMPRESSED
        self._archive = archive = handle(
            "Archive_Open", "ssbQQbb", os.fsencode(folder), name.encode(), *options
        )
        call("Archive_SetFlushCallbacks", "ppp", archive, self._flushing, None)
        call("Archive_SetSerialCollectiveCallbacks", "p", archive)
        call("Archive_SetCreator", "ps", archive, b"timeloom")
        call("Archive_OpenEvtFiles", "p", archive)
        call("Archive_OpenDefFiles", "p", archive)
        self._definitions = handle("Archive_GetGlobalDefWriter", "p", archive)
        self._attributes = handle("AttributeList_New", "")  # Writing a record empties it.
        self._marks: int | None = None

    def definition(self, kind: str, signature: str, fields: list[Any]) -> None:
        values = [
            (_ARRAYS[letter] * len(field))(*field) if letter in _ARRAYS else field
            for letter, field in zip(signature, fields, strict=True)
        ]
        call(f"GlobalDefWriter_Write{kind}", "p" + signature, self._definitions, *values)

    def events(self, location: int, records: list[Record]) -> None:
        writer = handle("Archive_GetEvtWriter", "pQ", self._archive, location)
        writes = [function(f"EvtWriter_{kind.record}", "ppQ" + kind.fields) for kind in Kind]
        counts, leave, plain = [len(kind.fields) for kind in Kind], int(Kind.LEAVE), int(Kind.WEIGHED)
        for time, kind, *fields in records:
            if kind <= leave and len(fields) > 1:
                for at in range(1, len(fields), 3):
                    call("AttributeList_AddAttribute", "pIbQ", self._attributes, *fields[at : at + 3])
                code = writes[kind](writer, self._attributes, time, fields[0])
            elif kind < plain:
                code = writes[kind](writer, None, time, *fields[: counts[kind]])
            else:
                code = writes[kind](writer, self._attributes, time, *self._special(kind, fields))
            if code:
                raise LibraryError(describe(code))

    def _special(self, kind: int, fields: list[int]) -> tuple[object, ...]:
        """Sets the attributes, and returns the library's fields."""
        if kind == Kind.READING:
            return fields[0], 1, ctypes.c_uint8(DOUBLE), ctypes.c_uint64(fields[1])
        if kind == Kind.PROGRAM_BEGIN:
            return fields[0], len(fields) - 1, (ctypes.c_uint32 * len(fields))(*fields[1:])
        attributes = enumerate(fields[1:]) if kind == Kind.WAIT else [(len(WAIT_FIELDS), fields[3])]
        for attribute, value in attributes:
            call("AttributeList_AddInt64", "pIq", self._attributes, attribute, value)
        return (0, fields[0]) if kind == Kind.WAIT else tuple(fields[:3])

    def end_location(self, location: int) -> None:
        """Readers expect both of a location's files, even if they are empty."""
        for kind in ("Evt", "Def"):
            writer = handle(f"Archive_Get{kind}Writer", "pQ", self._archive, location)
            call(f"Archive_Close{kind}Writer", "pp", self._archive, writer)

    def mark(self, location: int, time: int, kind: int, text: bytes) -> None:
        if self._marks is None:
            self._marks = handle("Archive_GetMarkerWriter", "p", self._archive)
            for reference, category in enumerate((b"mark", MARK_WITH_ARGUMENTS)):
                call("MarkerWriter_WriteDefMarker", "pIssb", self._marks, reference, b"timeloom", category, 0)
        call(
            "MarkerWriter_WriteMarker", "pQQIbQs", self._marks, time, 0, kind, _LOCATION_SCOPE, location, text
        )

    def close(self) -> None:
        for name in ("Archive_CloseEvtFiles", "Archive_CloseDefFiles", "Archive_Close"):
            call(name, "p", self._archive)


def _serve(parent: Parent, folder: Path, name: str) -> LibraryError | None:
    try:
        archive = _Archive(parent, folder, name)
        while request := parent.receive():
            getattr(archive, request[0])(*request[1:])
        archive.close()
    except LibraryError as error:
        return error
    return None
