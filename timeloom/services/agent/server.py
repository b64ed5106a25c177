"""An agent's own routes, for scripts. Each needs the token, and answers in JSON."""

import asyncio
import json
import threading
import time
from collections.abc import Callable

from tornado.httputil import HTTPServerRequest
from tornado.web import RequestHandler

from timeloom.formats.base.units import format_time
from timeloom.services.agent.link import identity, stay_linked
from timeloom.services.agent.schedule import Schedule, follow
from timeloom.services.agent.work import Agent
from timeloom.web.errors import Refused
from timeloom.web.listening import Listener, stop_signal
from timeloom.web.rates import RateLimit
from timeloom.web.routing import GuardedApplication, Handler, body_length, not_found

LARGEST_REQUEST = 4096
REQUESTS_A_SECOND, BURST = 10, 50


class _Route(Handler):
    @property
    def agent(self) -> Agent:
        agent: Agent = self.settings["agent"]
        return agent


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
        try:
            await self.send_trace(self.agent.sample(name).trace)
        except FileNotFoundError:
            raise Refused(404, "the trace is not on this node. Look at the sample's state.") from None


ROUTES: list[tuple[str, type[RequestHandler]]] = [
    ("/", _About),
    ("/api/processes", _Processes),
    ("/api/samples", _Samples),
    ("/api/samples/([0-9a-f]+)", _Sample),
    ("/api/samples/([0-9a-f]+)/trace", _Trace),
]


class _Application(GuardedApplication):
    verb = "agent"
    json_under = ""

    def __init__(self, agent: Agent, listener: Listener) -> None:
        super().__init__([*ROUTES, not_found("Try /api/processes.")], agent=agent)
        self.listener, self._rate = listener, RateLimit(BURST, BURST / REQUESTS_A_SECOND)

    def refusal(self, request: HTTPServerRequest, admitted: bool) -> Refused | None:
        # All strangers count as one client, so they cannot use up the user's share.
        if seconds := self._rate.wait(admitted, time.monotonic()):
            return Refused(429, "there are too many requests. Wait a second.", seconds)
        if admitted and (body_length(request) or 0) > LARGEST_REQUEST:
            return Refused(413, f"the request is too large. Send at most {LARGEST_REQUEST} bytes.")
        return super().refusal(request, admitted)


def _described(schedule: Schedule) -> str:
    times = format_time(schedule.seconds * 1e9), format_time(schedule.period * 1e9)
    return f"{' in every '.join(times)}: {', '.join(schedule.patterns)}"


async def _serve(
    agent: Agent, listener: Listener, schedule: Schedule | None, ready: Callable[[], None]
) -> None:
    stop = stop_signal()
    limits = {"max_body_size": LARGEST_REQUEST, "max_header_size": 4 * LARGEST_REQUEST, "body_timeout": 30}
    server = listener.serve(_Application(agent, listener), **limits)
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
