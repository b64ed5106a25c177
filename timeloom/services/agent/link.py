"""An agent's link to the team server.

The agent calls, and the server holds the call until it has a question. So the node needs no open port, and
the server connects to no address that a client names. Answers go with the next call.
"""

import os
import pwd
import random
import secrets
from contextlib import suppress
from typing import Any

from timeloom.services.agent.processes import Refused
from timeloom.services.agent.work import Agent
from timeloom.services.push.sending import Endpoint, PushError, Unavailable

HOLD_SECONDS = 20
_LONGEST_PAUSE_SECONDS = 30


def identity(agent: Agent) -> dict[str, Any]:
    user = "all users" if agent.owner is None else str(agent.owner)
    with suppress(KeyError):
        user = user if agent.owner is None else pwd.getpwuid(agent.owner).pw_name
    return {"host": os.uname().nodename, "user": user, "longest": agent.longest}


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
    linked, problem, pause = False, "", 0.25
    while not agent.closing.is_set():
        try:
            call = about | {"answers": answers, "hold": HOLD_SECONDS if linked else 0}
            questions = endpoint.post(route, call, 2 * HOLD_SECONDS).get("questions")
            if not isinstance(questions, dict):
                raise PushError(
                    f"{endpoint} is not a team server. Give the URL that `timeloom serve` printed."
                )
        except PushError as error:
            if problem != (problem := str(error)):
                agent.say(f"warning: {problem} The agent keeps trying.")
            least = error.retry_after if isinstance(error, Unavailable) else 0
            linked, pause = False, min(2 * pause, _LONGEST_PAUSE_SECONDS)
            if not least:
                answers = {}  # They may be what the server refused.
            agent.closing.wait(min(max(least, pause * random.uniform(0.5, 1)), 10 * _LONGEST_PAUSE_SECONDS))
            continue
        if not linked:
            agent.say(f"listed on {endpoint}/agents")
            agent.send_soon()
        linked, problem, pause = True, "", 0.25
        answers = {name: answer(agent, question) for name, question in questions.items()}
