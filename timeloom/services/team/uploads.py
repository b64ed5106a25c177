"""`PUT /api/runs/SHA256`, and the refusal of any request before its body."""

import asyncio
import hashlib
import json
import re
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from tornado.iostream import StreamClosedError
from tornado.web import RequestHandler, stream_request_body

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.units import format_size
from timeloom.services.catalogue.schema import CatalogueError
from timeloom.services.team.state import Team

_MOST_LABELS, _LONGEST_LABEL = 50, 1000
_SILENCE = 120  # Seconds that an upload may stall.
_SPARE = 50 * 10**6  # Bytes of disk left for the catalogue.
_MOST_DRAINED = 64 * 2**20


@stream_request_body
class _Unread(RequestHandler):
    """A handler that sees a request before its body."""

    refused = False

    @property
    def length(self) -> int | None:
        text = self.request.headers.get("Content-Length", "")
        return int(text) if re.fullmatch("[0-9]{1,18}", text) else None

    def accept_body(self, size: int, seconds: float | None = None) -> None:
        connection: Any = self.request.connection
        connection.set_max_body_size(size)
        connection.set_body_timeout(seconds)

    def answer(self, status: int, sentence: str) -> None:
        wants_json = self.request.path.startswith("/api/")
        body = (json.dumps({"error": sentence}) if wants_json else sentence).encode() + b"\n"
        self.set_status(status)
        self.set_header("Content-Type", "application/json" if wants_json else "text/plain; charset=utf-8")
        self.set_header("Content-Length", len(body))
        self.write(body)

    def refuse(self, status: int, sentence: str) -> None:
        """Answer at once. Most clients send all before they listen, so a modest body is then let pass."""
        self.refused = True
        self.set_header("Connection", "close")
        self.answer(status, sentence)
        if 0 < (self.length or 0) <= _MOST_DRAINED and "Expect" not in self.request.headers:
            self.accept_body(_MOST_DRAINED, 10)
            self.flush().add_done_callback(lambda sent: sent.exception())
        else:
            self.finish()


class Refusal(_Unread):
    def initialize(self, status: int, sentence: str) -> None:
        self._answer = status, sentence

    def prepare(self) -> None:
        self.refuse(*self._answer)

    def data_received(self, chunk: bytes) -> None:
        """Dropped."""

    def get(self, *_: str) -> None:
        """`prepare` has answered."""

    head = post = put = patch = delete = options = get


def _labels(given: list[bytes]) -> dict[str, str]:
    if len(given) > _MOST_LABELS or any(len(each) > _LONGEST_LABEL for each in given):
        raise TimeloomError(f"too much in labels. Give at most {_MOST_LABELS}, of {_LONGEST_LABEL:,} bytes.")
    labels = {}
    for text in (each.decode(errors="backslashreplace") for each in given):
        name, equals, labels[name] = text.partition("=")
        if not name or not equals:
            raise TimeloomError(f"{text!r} is not a label. Write it as NAME=VALUE.")
    return labels


class Upload(_Unread):
    SUPPORTED_METHODS = ("PUT",)

    def initialize(self, team: Team) -> None:
        self._team = team
        self._hash = hashlib.sha256()
        self._part: Path | None = None  # While this upload holds a place among those under way.
        self._file: BinaryIO
        self._failure: OSError | None = None
        self._watch: asyncio.TimerHandle | None = None
        self._whole = False

    def _objection(self) -> tuple[int, str] | None:
        allowance, length = self._team.allowance, self.length
        limits = allowance.limits
        if not re.fullmatch("[0-9a-fA-F]{64}", self.path_args[0]):
            return 400, "the address does not end in a SHA-256. Give the trace's, in hexadecimal."
        if length is None:
            return 411, "the upload does not say how long it is. Send a Content-Length."
        if length > limits.upload_size:
            return 413, (
                f"the trace has {format_size(length)}, and the limit is {format_size(limits.upload_size)}. "
                "Cut it with `timeloom convert`, or raise the server's --max-upload."
            )
        if length + _SPARE > shutil.disk_usage(self._team.folder.path).free:
            return 507, "the server's disk is too full for this trace. Make room there, and push again."
        busy = allowance.under_way >= limits.uploads_at_once
        if seconds := 2 if busy else allowance.wait(str(self.request.remote_ip), time.monotonic()):
            self.set_header("Retry-After", seconds)
            return 429, f"too many uploads {'at once' if busy else 'a minute'}. Try again in {seconds} s."
        return None

    def prepare(self) -> None:
        try:
            self._labels = _labels(self.request.query_arguments.get("label", []))
            if objection := self._objection():
                return self.refuse(*objection)
            part = self._team.folder.new_part()
            self._file = part.open("xb")
        except TimeloomError as error:
            return self.refuse(400, str(error))
        except OSError as error:
            return self.refuse(*_cannot_store(error))
        self._part = part
        self._team.allowance.under_way += 1
        self.accept_body(self.length or 0)
        self._expect_more()

    def _expect_more(self, expected: bool = True) -> None:
        if self._watch:
            self._watch.cancel()
        if expected:
            connection: Any = self.request.connection
            self._watch = asyncio.get_running_loop().call_later(_SILENCE, connection.stream.close)

    def _write(self, chunk: bytes) -> None:
        self._hash.update(chunk)
        try:
            with suppress(ValueError):  # The client has gone, and the file is closed.
                self._file.write(chunk)
        except OSError as error:
            self._failure = error

    async def data_received(self, chunk: bytes) -> None:
        if self._part and not self._failure:
            self._expect_more()
            await asyncio.to_thread(self._write, chunk)

    def _keep(self, part: Path, digest: str) -> tuple[int, bool]:
        self._file.close()
        if self._failure:
            raise self._failure
        if self._hash.hexdigest() != digest.lower():
            raise TimeloomError("what arrived does not have the SHA-256 in the address. Push it again.")
        name = self.request.query_arguments.get("name", [b""])[-1].decode(errors="replace")
        return self._team.folder.keep(part, name, self._labels)

    async def put(self, digest: str) -> None:
        if self.refused or not self._part:
            return
        self._whole = True  # From here on it is kept even if the client goes.
        self._expect_more(False)
        try:
            run, new = await asyncio.wrap_future(self._team.checkers.submit(self._keep, self._part, digest))
            self.set_status(201 if new else 200)
            self.write({"id": run, "url": f"{self.request.protocol}://{self.request.host}/runs/{run}"})
        except CatalogueError as error:
            self.answer(503, str(error))
        except TimeloomError as error:
            self.answer(400, str(error))
        except OSError as error:
            self.answer(*_cannot_store(error))
        finally:
            self._release()
        with suppress(StreamClosedError):
            await self.finish()

    def _release(self) -> None:
        if part := self._part:
            self._part = None
            self._team.allowance.under_way -= 1
            self._expect_more(False)
            part.unlink(missing_ok=True)
            with suppress(OSError):
                self._file.close()

    def on_connection_close(self) -> None:
        super().on_connection_close()
        if not self._whole:
            self._release()


def _cannot_store(error: OSError) -> tuple[int, str]:
    return 507, f"the server cannot store the trace: {error.strerror}. Check its folder, and push again."
