"""`timeloom agent`."""

import os
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from timeloom.commands.listening import listening_options
from timeloom.commands.options import FOLDER, SIZE, TIME
from timeloom.commands.printing import warn_all
from timeloom.commands.push_options import push_options
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.names import printable

if TYPE_CHECKING:
    from timeloom.services.push.delivery import Delivery
    from timeloom.web.listening import Listening


def _log(text: str) -> None:
    """Unbuffered: Python aborts if a thread holds the lock of `sys.stderr` at exit."""
    with suppress(OSError):  # An agent outlives the terminal that started it.
        os.write(2, f"timeloom: {printable(text)}\n".encode())


@click.command("agent", context_settings={"allow_extra_args": True})
@listening_options
@push_options
@click.option("--sample", type=TIME, help="Sample for this long in each period.")
@click.option("--every", type=TIME, help="The schedule's period.")
@click.option(
    "--match", "patterns", multiple=True, metavar="PATTERN",
    help="The names of the processes that the schedule samples, as in 'solver*'; repeatable.",
)  # fmt: skip
@click.option(
    "--max-duration",
    "longest",
    type=TIME,
    default="5min",
    show_default=True,
    help="The longest sample that can be asked for.",
)
@click.option(
    "--folder", type=FOLDER, metavar="DIR",
    help="Where traces wait until they are pushed. [default: ~/.local/state/timeloom/agent-HOST]",
)  # fmt: skip
@click.option(
    "--keep", type=SIZE, default="1GB", show_default=True,
    help="The most that DIR holds. The oldest traces make way.",
)  # fmt: skip
@click.option("--any-user", is_flag=True, help="As root, list and sample the processes of all users.")
def command(
    listening: "Listening",
    delivery: "Delivery | None",
    sample: int | None,
    every: int | None,
    patterns: tuple[str, ...],
    longest: int,
    folder: Path | None,
    keep: int,
    any_user: bool,
) -> None:
    """Sample your processes on this node, on request or on a schedule. It never runs a command.

    With --push, the team server's Agents page lists your processes and can sample one. The agent's own
    address, with its token, is the first line on stdout. Ctrl-C or SIGTERM ends it.

    \b
    Example:
      timeloom agent --push URL --sample 2min --every 1h --match 'solver*'
    """
    from timeloom.formats.base.masking import remember
    from timeloom.services.agent.outbox import Outbox, default_folder
    from timeloom.services.agent.schedule import Schedule
    from timeloom.services.agent.server import serve
    from timeloom.services.agent.work import SHORTEST_SECONDS, Agent, owner_to_serve
    from timeloom.web import tokens
    from timeloom.web.listening import new_token

    if click.get_current_context().args:  # Click would quote them, and they may well hold a token.
        raise TimeloomError("an agent takes no arguments. Give a server's URL after --push.")
    schedule = None
    if sample is not None and every is not None and patterns:
        schedule = Schedule(sample / 1e9, every / 1e9, patterns)
    elif sample is not None or every is not None or patterns:
        raise TimeloomError("a schedule needs --sample, --every and --match. Give all three.")
    if longest / 1e9 < SHORTEST_SECONDS:
        raise TimeloomError("--max-duration leaves no time to sample. Give one such as 60s.")
    owner = owner_to_serve(any_user)
    endpoint, labels = (delivery.endpoint, delivery.labels) if delivery else (None, {})
    if (
        endpoint
        and endpoint.token == listening.token
        and not click.get_current_context().params["token_file"]
    ):
        # The variable holds the team's token, which must not be printed into this node's log.
        listening = replace(listening, token=new_token())
    remember([listening.token])
    tokens.clear_environment()
    with closing(listening.bind()) as listener:
        warn_all(listener.warnings)
        outbox = Outbox(folder or default_folder(), keep, _log)
        with closing(Agent(outbox, owner, longest / 1e9, endpoint, labels, _log)) as agent:
            serve(agent, listener, schedule, lambda: click.echo(listener.url))
