"""`PUT /api/runs/SHA256`."""

import asyncio
import hashlib
import re
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from tornado.iostream import StreamClosedError

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.units import format_size
from timeloom.services.catalogue.schema import CatalogueError
from timeloom.services.team.labels import parsed_labels
from timeloom.services.team.state import Team
from timeloom.web.errors import Refused
from timeloom.web.routing import StreamingHandler, body_length

_SILENCE = 120  # Seconds that an upload may stall.
_SPARE = 50 * 10**6  # Bytes of disk left for the catalogue.


class Upload(StreamingHandler):
    SUPPORTED_METHODS = ("PUT",)

    def initialize(self, team: Team) -> None:
        self._team = team
        self._hash = hashlib.sha256()
        self._part: Path | None = None  # While this upload holds a place among those under way.
        self._file: BinaryIO
        self._failure: OSError | None = None
        self._watch: asyncio.TimerHandle | None = None
        self._whole = False

    def _admitted_length(self) -> int:
        team, limits, length = self._team, self._team.limits, body_length(self.request)
        if not re.fullmatch("[0-9a-fA-F]{64}", self.path_args[0]):
            raise Refused(400, "the address does not end in a SHA-256. Give the trace's, in hexadecimal.")
        if length is None:
            raise Refused(411, "the upload does not say how long it is. Send a Content-Length.")
        if length > limits.upload_size:
            raise Refused(
                413,
                f"the trace has {format_size(length)}, and the limit is {format_size(limits.upload_size)}. "
                "Cut it with `timeloom convert`, or raise the server's --max-upload.",
            )
        if length + _SPARE > shutil.disk_usage(team.folder.path).free:
            raise Refused(
                507, "the server's disk is too full for this trace. Free some of it, and push again."
            )
        busy = team.uploads_under_way >= limits.uploads_at_once
        if seconds := 2 if busy else team.upload_rate.wait(self.request.remote_ip, time.monotonic()):
            problem = f"too many uploads {'at once' if busy else 'a minute'}. Try again in {seconds} s."
            raise Refused(429, problem, seconds)
        return length

    def prepare(self) -> None:
        try:
            given = self.request.query_arguments.get("label", [])
            self._labels = parsed_labels(each.decode(errors="backslashreplace") for each in given)
            length = self._admitted_length()
            part = self._team.folder.new_part()
            self._file = part.open("xb")
        except (TimeloomError, OSError) as error:
            return self.refuse(self._as_refusal(error))
        self._part = part
        self._team.uploads_under_way += 1
        self.accept_body(length)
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
        if not self._part:
            return
        self._whole = True  # From here on it is kept even if the client goes.
        self._expect_more(False)
        try:
            run, new = await asyncio.wrap_future(self._team.checkers.submit(self._keep, self._part, digest))
            self.set_status(201 if new else 200)
            self.write({"id": run, "url": f"{self.request.protocol}://{self.request.host}/runs/{run}"})
        except (TimeloomError, OSError) as error:
            self.write_refusal(self._as_refusal(error))
        finally:
            self._release()
        with suppress(StreamClosedError):
            await self.finish()

    def _release(self) -> None:
        if part := self._part:
            self._part = None
            self._team.uploads_under_way -= 1
            self._expect_more(False)
            part.unlink(missing_ok=True)
            with suppress(OSError):
                self._file.close()

    def on_connection_close(self) -> None:
        super().on_connection_close()
        if not self._whole:
            self._release()

    def _as_refusal(self, error: TimeloomError | OSError) -> Refused:
        if isinstance(error, Refused):
            return error
        if isinstance(error, OSError):
            problem = (
                f"the server cannot store the trace: {error.strerror}. Check its folder, and push again."
            )
            return Refused(507, problem)
        return Refused(
            503 if isinstance(error, CatalogueError) else 400, self._team.folder.without_path(error)
        )
