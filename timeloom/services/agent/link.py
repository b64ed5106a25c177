"""An agent's link to the team server.

The agent calls, and the server holds the call until it has a question. So the node needs no open port, and
the server connects to no address that a client names. Answers go with the next call.
"""

import os
import pwd
import secrets
from contextlib import suppress
from typing import Any

from tenacity import RetryCallState, Retrying, retry_if_exception_type

from timeloom.services.agent.work import Agent
from timeloom.services.push.retries import failure, pause, retry_after
from timeloom.services.push.sending import Endpoint, PushError
from timeloom.web.errors import Refused

HOLD_SECONDS = 20
_LONGEST_PAUSE_SECONDS = 30


def identity(agent: Agent) -> dict[str, Any]:
    user = "all users" if agent.owner is None else str(agent.owner)
    with suppress(KeyError):
        user = user if agent.owner is None else pwd.getpwuid(agent.owner).pw_name
    return {"host": agent.labels.get("host", os.uname().nodename), "user": user, "longest": agent.longest}


def answer(agent: Agent, question: object) -> dict[str, Any]:
    """All that a server can have an agent do."""
    try:
        match question:
            case {"ask": "processes", "find": str(find)}:
                return agent.listing(find)
            case {"ask": "sample", "request": request}:
                return agent.ask(request).described()
            case {"ask": "state", "sample": str(name)}:
                return agent.sample(name).described()
        raise Refused(400, "the agent does not know this question. Run the same version on both sides.")
    except Refused as refusal:
        return {"refused": str(refusal), "status": refusal.status}


def stay_linked(agent: Agent, endpoint: Endpoint, schedule: str) -> None:
    """Until the agent closes, whatever becomes of the server."""
    route, about = f"/api/agents/{secrets.token_hex(8)}", identity(agent) | {"schedule": schedule}
    answers: dict[str, Any] = {}
    linked, problem = False, ""

    def call() -> dict[str, Any]:
        message = about | {"answers": answers, "hold": HOLD_SECONDS if linked else 0}
        questions = endpoint.post(route, message, 2 * HOLD_SECONDS).get("questions")
        if not isinstance(questions, dict):
            raise PushError(f"{endpoint} is not a team server. Give the URL that `timeloom serve` printed.")
        return questions

    def failed(state: RetryCallState) -> None:
        nonlocal linked, problem
        linked = False
        if problem != (problem := str(failure(state))):
            agent.say(f"warning: {problem} The agent keeps trying.")
        if not retry_after(state):
            answers.clear()  # They may be what the server refused.

    persistently = Retrying(
        retry=retry_if_exception_type(PushError),
        wait=lambda state: min(pause(state, _LONGEST_PAUSE_SECONDS), 10 * _LONGEST_PAUSE_SECONDS),
        before_sleep=failed,
        sleep=agent.closing.wait,  # type: ignore[arg-type]  # Its result is not used.
    )
    while not agent.closing.is_set():
        questions = persistently(lambda: {} if agent.closing.is_set() else call())
        if not linked and not agent.closing.is_set():
            agent.say(f"listed on {endpoint}/agents")
            agent.send_soon()
        linked, problem = True, ""
        answers = {name: answer(agent, question) for name, question in questions.items()}
