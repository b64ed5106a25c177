"""`timeloom serve`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from timeloom.commands.listening import listening_options
from timeloom.commands.options import FOLDER, SIZE, Whole
from timeloom.commands.printing import say, warn_all
from timeloom.formats.base.units import format_size
from timeloom.services.team.limits import Limits

if TYPE_CHECKING:
    from timeloom.web.listening import Listening


async def _serve(folder: Path, listening: "Listening", limits: Limits) -> None:
    from timeloom.services.team.application import serving
    from timeloom.web.listening import stop_signal

    listener, stopped = listening.bind(), stop_signal()
    async with serving(folder, listener, limits):
        print(listener.url, flush=True)
        warn_all(listener.warnings)
        say("open this address in a browser, or pass it to `record --push`. Ctrl-C ends the server.")
        await stopped.wait()


@click.command("serve")
@click.argument("folder", metavar="DIR", type=FOLDER)
@listening_options
@click.option(
    "--max-upload", "upload_size", type=SIZE, default=Limits.upload_size, metavar="SIZE",
    help=f"Refuse a larger trace. [default: {format_size(Limits.upload_size)}]",
)  # fmt: skip
@click.option(
    "--upload-rate", "uploads_a_minute", type=Whole(1), default=Limits.uploads_a_minute, metavar="N",
    show_default=True, help="Take this many uploads a minute from one address.",
)  # fmt: skip
@click.option(
    "--uploads-at-once", type=Whole(1), default=Limits.uploads_at_once, metavar="N",
    show_default=True, help="Receive this many uploads at a time.",
)  # fmt: skip
@click.option(
    "--viewers", type=Whole(1), default=Limits.viewers, metavar="N", show_default=True,
    help="Keep this many viewers open when no tab shows them.",
)  # fmt: skip
def command(folder: Path, listening: "Listening", **limits: int) -> None:
    """Serve a team's runs: search, view and compare them, and take uploads.

    Runs are the .h5 files under DIR, which is created. The address, with its token, is the first line on
    stdout. Ctrl-C ends the server.

    \b
    Example:
      timeloom serve runs/ --port 8750 --token-file team.token
    """
    import asyncio

    asyncio.run(_serve(folder, listening, Limits(**limits)))
