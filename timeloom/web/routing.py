"""The check that every request of every server passes, and how a refusal is answered."""

import asyncio
import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from tornado.httputil import HTTPServerRequest
from tornado.iostream import StreamClosedError
from tornado.web import Application, RequestHandler, stream_request_body

from timeloom.formats.base.errors import TimeloomError
from timeloom.web.errors import Refused
from timeloom.web.listening import Listener

PAGE_POLICY = "frame-ancestors 'none'; form-action 'self'"
_DRAIN_SECONDS = 10


def body_length(request: HTTPServerRequest) -> int | None:
    text = request.headers.get("Content-Length", "")
    return int(text) if re.fullmatch("[0-9]{1,18}", text) else None


def wants_page(request: HTTPServerRequest) -> bool:
    return "text/html" in request.headers.get("Accept", "")


class GuardedApplication(Application):
    """The token is checked before routing, so that no route can lack the check."""

    listener: Listener
    verb: str  # The command that printed the token.
    json_under = "/api/"  # Errors at these addresses are JSON.
    most_drained = 0  # The bytes of a refused body that are let pass.

    def admits(self, request: HTTPServerRequest) -> bool:
        return not self.listener.access(request).read_only

    def sign_in_page(self, request: HTTPServerRequest) -> str | None:
        """What a browser is shown in place of a refusal, if this server has pages."""
        return None

    def refusal(self, request: HTTPServerRequest, admitted: bool) -> Refused | None:
        advice = f"Use the whole address that `timeloom {self.verb}` printed."
        return None if admitted else Refused(403, f"this server needs its token. {advice}")

    def find_admitted(self, request: HTTPServerRequest, **kwargs: Any) -> Any:
        """For a request whose token has been checked."""
        return super().find_handler(request, **kwargs)

    def find_handler(self, request: HTTPServerRequest, **kwargs: Any) -> Any:
        if refused := self.refusal(request, self.admits(request)):
            return self.get_handler_delegate(request, Refusal, {"refused": refused})
        return self.find_admitted(request, **kwargs)

    def log_request(self, handler: RequestHandler) -> None:
        """Log nothing: an address can hold the token."""


class Handler(RequestHandler):
    """A TimeloomError becomes the answer, with the status 400 unless it is `Refused`."""

    application: GuardedApplication

    def set_default_headers(self) -> None:
        self.set_header("X-Content-Type-Options", "nosniff")
        self.set_header("Cache-Control", "no-store")

    @property
    def wants_json(self) -> bool:
        return self.request.path.startswith(self.application.json_under)

    def write_refusal(self, refused: Refused) -> None:
        kind, text = "text/plain; charset=utf-8", str(refused)
        if self.wants_json:
            kind, text = "application/json", json.dumps({"error": text})
        elif (
            refused.status == 403
            and wants_page(self.request)
            and (page := self.application.sign_in_page(self.request))
        ):
            kind, text = "text/html; charset=utf-8", page
            self.set_header("Content-Security-Policy", PAGE_POLICY)
        body = text.encode(errors="replace") + b"\n"
        self.set_status(refused.status)
        if refused.retry_after:
            self.set_header("Retry-After", refused.retry_after)
        self.set_header("Content-Type", kind)
        self.set_header("Content-Length", len(body))
        self.write(body)

    async def send_trace(self, path: Path) -> None:
        with path.open("rb") as file, suppress(StreamClosedError):
            self.set_header("Content-Type", "application/x-hdf5")
            self.set_header("Content-Length", os.fstat(file.fileno()).st_size)
            while chunk := await asyncio.to_thread(file.read, 1 << 20):
                self.write(chunk)
                await self.flush()
            return
        self.detach().close()  # The client has gone, so the promised length cannot be kept.

    def log_exception(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if not isinstance(error, TimeloomError):
            super().log_exception(kind, error, traceback)

    def write_error(self, status_code: int, **details: Any) -> None:
        error = details.get("exc_info", [None, None])[1]
        if not isinstance(error, TimeloomError):
            error = Refused(status_code, f"{self._reason}.")
        self.write_refusal(error if isinstance(error, Refused) else Refused(400, str(error)))


@stream_request_body
class StreamingHandler(Handler):
    """It sees a request before its body."""

    def accept_body(self, size: int, seconds: float | None = None) -> None:
        connection: Any = self.request.connection
        connection.set_max_body_size(size)
        connection.set_body_timeout(seconds)

    def refuse(self, refused: Refused) -> None:
        """Answer at once. Most clients send all before they listen, so a modest body is then let pass."""
        self.set_header("Connection", "close")
        self.write_refusal(refused)
        most = self.application.most_drained
        if 0 < (body_length(self.request) or 0) <= most and "Expect" not in self.request.headers:
            self.accept_body(most, _DRAIN_SECONDS)
            self.flush().add_done_callback(lambda sent: sent.exception())
        else:
            self.finish()


class Refusal(StreamingHandler):
    def initialize(self, refused: Refused) -> None:
        self._refused = refused

    def prepare(self) -> None:
        self.refuse(self._refused)

    def data_received(self, chunk: bytes) -> None:
        """Dropped."""

    def get(self, *_: str) -> None:
        """`prepare` has answered."""

    head = post = put = patch = delete = options = get


def not_found(advice: str = "") -> tuple[str, type[Refusal], dict[str, Refused]]:
    """The last of a server's routes."""
    return ".*", Refusal, {"refused": Refused(404, f"there is no such page. {advice}".strip())}
