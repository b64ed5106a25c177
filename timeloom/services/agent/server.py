"""An agent's own routes, for scripts. Each needs the token, and answers in JSON."""

import asyncio
import json
import signal
import threading
import time
from collections.abc import Callable
from http.client import responses
from types import TracebackType
from typing import Any

from tornado.httputil import HTTPMessageDelegate, HTTPServerRequest
from tornado.iostream import StreamClosedError
from tornado.web import Application, RequestHandler, stream_request_body

from timeloom.formats.base.units import format_time
from timeloom.services.agent.link import identity, stay_linked
from timeloom.services.agent.processes import Refused
from timeloom.services.agent.schedule import Schedule, follow
from timeloom.services.agent.work import Agent
from timeloom.web.listening import Listener

LARGEST_REQUEST = 4096
REQUESTS_A_SECOND, BURST = 10, 50
_CHUNK = 1 << 18


class _Allowance:
    def __init__(self) -> None:
        self._left, self._when = float(BURST), time.monotonic()

    def take(self) -> bool:
        now = time.monotonic()
        self._left, self._when = min(BURST, self._left + (now - self._when) * REQUESTS_A_SECOND), now
        allowed = self._left >= 1
        self._left -= allowed
        return allowed


class _Route(RequestHandler):
    @property
    def agent(self) -> Agent:
        agent: Agent = self.settings["agent"]
        return agent

    def set_default_headers(self) -> None:
        self.set_header("X-Content-Type-Options", "nosniff")
        self.set_header("Cache-Control", "no-store")

    def log_exception(
        self, typ: type[BaseException] | None, value: BaseException | None, tb: TracebackType | None
    ) -> None:
        if not isinstance(value, Refused):
            super().log_exception(typ, value, tb)

    def write_error(self, status_code: int, **kwargs: Any) -> None:
        error = kwargs.get("exc_info", (None, None))[1]
        if isinstance(error, Refused):
            self.set_status(error.status)
            if error.status == 429:
                self.set_header("Retry-After", 1)
            self.finish({"error": str(error)})
        else:
            self.finish({"error": f"{responses.get(status_code, 'Failed')}."})


@stream_request_body  # So that it answers before a body is read.
class _Refusal(_Route):
    def initialize(self, status: int, text: str) -> None:
        self._refusal = Refused(status, text)

    def prepare(self) -> None:
        raise self._refusal

    def data_received(self, chunk: bytes) -> None:
        pass


class _About(_Route):
    def get(self) -> None:
        self.finish(identity(self.agent) | {"kept": [trace.name for trace in self.agent.outbox.traces()]})


class _Processes(_Route):
    async def get(self) -> None:
        self.finish(await asyncio.to_thread(self.agent.listing, self.get_query_argument("find", "")))


class _Samples(_Route):
    def post(self) -> None:
        try:
            request = json.loads(self.request.body)
        except (ValueError, RecursionError):
            request = None
        self.set_status(202)
        self.finish(self.agent.ask(request).described())


class _Sample(_Route):
    def get(self, name: str) -> None:
        self.finish(self.agent.sample(name).described())


class _Trace(_Route):
    async def get(self, name: str) -> None:
        sample = self.agent.sample(name)
        try:
            with sample.trace.open("rb") as stream:
                self.set_header("Content-Type", "application/x-hdf5")
                while chunk := stream.read(_CHUNK):
                    self.write(chunk)
                    await self.flush()
        except FileNotFoundError:
            raise Refused(404, "the trace is not on this node. Look at the sample's state.") from None
        except StreamClosedError:
            pass


ROUTES: list[tuple[str, type[RequestHandler]]] = [
    ("/", _About),
    ("/api/processes", _Processes),
    ("/api/samples", _Samples),
    ("/api/samples/([0-9a-f]+)", _Sample),
    ("/api/samples/([0-9a-f]+)/trace", _Trace),
]


class _Gate(Application):
    """The checks come before routing, so that no route can lack them."""

    def __init__(self, agent: Agent, listener: Listener) -> None:
        super().__init__(
            list(ROUTES),
            agent=agent,
            default_handler_class=_Refusal,
            default_handler_args={"status": 404, "text": "there is no such route. Try /api/processes."},
            log_function=lambda _: None,
        )
        self._listener = listener
        self._allowances = {True: _Allowance(), False: _Allowance()}  # Strangers cannot use up the user's.

    def find_handler(self, request: HTTPServerRequest, **kwargs: Any) -> HTTPMessageDelegate:  # type: ignore[override]
        admitted = self._listener.admits(request)
        length = request.headers.get("Content-Length", "")
        if not self._allowances[admitted].take():
            status, text = 429, "there are too many requests. Wait a second."
        elif not admitted:
            status, text = 403, "the token is missing or wrong. Use the URL that `timeloom agent` printed."
        elif length.isdecimal() and (len(length) > 9 or int(length) > LARGEST_REQUEST):
            status, text = 413, f"the request is too large. Send at most {LARGEST_REQUEST} bytes."
        else:
            return super().find_handler(request, **kwargs)
        return self.get_handler_delegate(request, _Refusal, {"status": status, "text": text})


def _described(schedule: Schedule) -> str:
    times = format_time(schedule.seconds * 1e9), format_time(schedule.period * 1e9)
    return f"{' in every '.join(times)}: {', '.join(schedule.patterns)}"


async def _serve(
    agent: Agent, listener: Listener, schedule: Schedule | None, ready: Callable[[], None]
) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
    limits = {"max_body_size": LARGEST_REQUEST, "max_header_size": 4 * LARGEST_REQUEST, "body_timeout": 30}
    server = listener.serve(_Gate(agent, listener), **limits)
    ready()
    if agent.endpoint:
        link = (agent, agent.endpoint, _described(schedule) if schedule else "")
        threading.Thread(target=stay_linked, args=link, daemon=True).start()
    if schedule:
        threading.Thread(target=follow, args=(schedule, agent), daemon=True).start()
    await stop.wait()
    server.stop()
    await server.close_all_connections()


def serve(agent: Agent, listener: Listener, schedule: Schedule | None, ready: Callable[[], None]) -> None:
    """Answer requests, stay linked to the team server and follow the schedule, until a signal comes."""
    asyncio.run(_serve(agent, listener, schedule, ready))
