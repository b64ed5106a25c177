"""The pages of the nodes' agents, and the route at which an agent waits for questions."""

import asyncio
import re
import resource
import secrets
import time
from contextlib import suppress
from typing import Annotated, Any, TypeVar

import msgspec

from timeloom.formats.base.errors import TimeloomError
from timeloom.services.agent.link import HOLD_SECONDS
from timeloom.services.agent.processes import Running
from timeloom.services.agent.work import SHORTEST_SECONDS
from timeloom.services.team.handler import PageHandler
from timeloom.services.team.state import Team
from timeloom.web.errors import Refused

_Answer = TypeVar("_Answer")
_Word = Annotated[str, msgspec.Meta(max_length=300)]

_NAME = "([0-9a-f]{16})"
_ANSWER_SECONDS = 30
_RECALL_SECONDS = 3  # With nothing to do, an agent calls again at once.
_GONE = "that agent is not connected. Check that it runs on its node, with this server's URL."


class _Call(msgspec.Struct):
    host: _Word
    user: _Word
    schedule: str
    longest: Annotated[float, msgspec.Meta(gt=0)]
    hold: Annotated[float, msgspec.Meta(ge=0)]
    answers: dict[str, dict[str, Any]]


class _Listing(msgspec.Struct):
    processes: list[Running]
    count: int


class _Sample(msgspec.Struct):
    id: Annotated[str, msgspec.Meta(pattern=rf"\A{_NAME}\Z")]
    state: str
    pid: int
    name: str
    seconds: float
    error: str
    url: str


class _Node:
    """One agent. Nothing of it is stored: after a restart of the server it calls again."""

    def __init__(self, name: str, about: _Call) -> None:
        self.name, self.about = name, about
        self.due = 0.0  # If it has not called again by then, it is gone.
        self.questions: dict[str, dict[str, Any]] = {}
        self.awaited: dict[str, asyncio.Future[dict[str, Any]]] = {}
        self.asked = asyncio.Event()

    def hear(self, answers: dict[str, dict[str, Any]]) -> None:
        for name, answer in answers.items():
            if (future := self.awaited.get(name)) and not future.done():
                future.set_result(answer)

    async def ask(self, question: dict[str, Any], kind: type[_Answer]) -> _Answer:
        name = secrets.token_hex(8)
        self.questions[name], self.awaited[name] = question, asyncio.get_running_loop().create_future()
        self.asked.set()
        try:
            answer = await asyncio.wait_for(self.awaited[name], _ANSWER_SECONDS)
            if "refused" in answer:
                status = answer.get("status")
                raise Refused(status if status in (400, 404, 409) else 503, str(answer["refused"]))
            return msgspec.convert(answer, kind)
        except TimeoutError:
            raise Refused(504, "the agent did not answer. Check its node, and try again.") from None
        except msgspec.ValidationError:
            raise Refused(502, "the agent's answer is unreadable. Run one version on both sides.") from None
        finally:
            del self.awaited[name]
            self.questions.pop(name, None)  # Nothing is sampled for a request that has been given up.


class _AgentHandler(PageHandler):
    problem_title = "The agent cannot do that"
    needs_full_token = True  # A list of processes is no run.

    def initialize(self, team: Team, nodes: dict[str, _Node]) -> None:  # type: ignore[override]
        super().initialize(team)
        self.nodes = nodes

    def connected(self) -> list[_Node]:
        for node in [node for node in self.nodes.values() if node.due < time.monotonic()]:
            del self.nodes[node.name]
        return sorted(self.nodes.values(), key=lambda node: (node.about.host, node.about.user))

    def node(self, name: str) -> _Node:
        if (node := self.nodes.get(name)) and node.due >= time.monotonic():
            return node
        raise Refused(404, _GONE)


class _Link(_AgentHandler):
    _waiting: _Node | None = None

    async def post(self, name: str) -> None:
        try:
            call = msgspec.json.decode(self.request.body, type=_Call)
        except (msgspec.DecodeError, RecursionError, UnicodeError):
            raise TimeloomError("that is not an agent's call. Run one version on both sides.") from None
        # Each agent holds a socket, and uploads and pages need some too.
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2
        if name not in self.nodes and len(self.connected()) >= most:
            raise Refused(503, f"the server has {most} agents already. Raise its `ulimit -n`.")
        node = self.nodes.setdefault(name, _Node(name, call))
        node.due = time.monotonic() + HOLD_SECONDS + _ANSWER_SECONDS
        node.hear(call.answers)
        call.answers.clear()
        if not node.questions:
            self._waiting = node
            node.asked.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(node.asked.wait(), min(call.hold, HOLD_SECONDS))
            self._waiting = None
        questions, node.questions = node.questions, {}
        node.due = min(node.due, time.monotonic() + (_ANSWER_SECONDS if questions else _RECALL_SECONDS))
        self.finish({"questions": questions})

    def on_connection_close(self) -> None:
        if node := self._waiting:
            node.due = 0
            node.hear({name: {"refused": _GONE, "status": 404} for name in node.awaited})
            node.asked.set()


class _Agents(_AgentHandler):
    def get(self) -> None:
        self.show("team/agents.html", title="Agents", nodes=self.connected())


class _Processes(_AgentHandler):
    async def get(self, name: str) -> None:
        node, find = self.node(name), self.given("find")[:200]
        listing = await node.ask({"ask": "processes", "find": find}, _Listing)
        title = f"Processes on {node.about.host}"
        self.show(
            "team/agent.html", title=title, node=node, listing=listing, find=find, shortest=SHORTEST_SECONDS
        )


class _Samples(_AgentHandler):
    async def post(self, name: str) -> None:
        try:
            pid, started = map(int, self.get_body_argument("process", "").split(":"))
            seconds = float(self.get_body_argument("seconds", ""))
        except ValueError:
            raise TimeloomError("that is no process and time. Choose them on the agent's page.") from None
        request = {"pid": pid, "started": started, "seconds": seconds}
        sample = await self.node(name).ask({"ask": "sample", "request": request}, _Sample)
        self.redirect(f"/agents/{name}/samples/{sample.id}", status=303)


class _Progress(_AgentHandler):
    async def get(self, name: str, sample_name: str) -> None:
        node = self.node(name)
        sample = await node.ask({"ask": "state", "sample": sample_name}, _Sample)
        if run := re.search(r"/runs/[0-9]+\Z", sample.url):  # Only the path, so that it leads to this server.
            return self.redirect(run[0], status=303)
        if sample.state not in ("failed", "stored"):
            self.set_header("Refresh", 5 if sample.error else 1)
        self.show("team/agent_sample.html", title=f"Sampling on {node.about.host}", node=node, sample=sample)


def routes(team: Team) -> list[Any]:
    shared = {"team": team, "nodes": {}}
    return [
        ("/agents", _Agents, shared),
        (f"/agents/{_NAME}", _Processes, shared),
        (f"/agents/{_NAME}/samples", _Samples, shared),
        (f"/agents/{_NAME}/samples/{_NAME}", _Progress, shared),
        (f"/api/agents/{_NAME}", _Link, shared),
    ]
