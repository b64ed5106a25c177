"""The process that takes one sample, so that its memory and its failures are not the agent's."""

from dataclasses import dataclass
from pathlib import Path

from timeloom.formats.base.children import Parent
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.masking import remember
from timeloom.services.agent.processes import checked
from timeloom.web.errors import Refused


@dataclass(frozen=True, slots=True)
class Task:
    pid: int
    started: int
    owner: int | None
    seconds: float
    output: Path
    max_size: int
    tokens: list[str]  # To hide, should the process have one on its command line.


def sample(task: Task, stop: int | None) -> None:
    from timeloom.workflows.record.attach import attach
    from timeloom.workflows.record.options import RecordOptions

    def check(_: str | None) -> None:
        """Events stay with the process that they were opened on, so only a check after that is final."""
        try:
            checked(task.pid, task.started, task.owner)
        except Refused as refusal:
            raise SystemExit(str(refusal)) from None  # A TimeloomError would advise `recover`.

    remember(task.tokens)
    check(None)
    duration = round(task.seconds * 1e9)
    options = RecordOptions(
        output=task.output,
        hides_spool=False,
        pid=task.pid,
        earlier_children=False,
        duration=duration,
        max_size=task.max_size,
    )
    attach(options, ready=check, stop=stop)


def run(parent: Parent, task: Task) -> None:
    try:
        sample(task, parent.fileno())
    except (TimeloomError, SystemExit) as error:
        # The agent removes the spool.
        raise TimeloomError(str(error).partition(" The recording is kept")[0]) from None
