"""`timeloom push`."""

from pathlib import Path

import click

from timeloom.commands.options import PATH, TIME
from timeloom.commands.printing import say
from timeloom.commands.push_options import label_option, labels_to_send
from timeloom.services.push.delivery import Delivery, traces_in
from timeloom.services.push.sending import PATIENCE_SECONDS, Endpoint


@click.command("push")
@click.argument("files", nargs=-1, required=True, type=PATH, metavar="FILE...")
@click.argument("url")
@label_option
@click.option("--token-file", type=PATH, metavar="FILE", help="Read the server's token from FILE.")
@click.option(
    "--ca-file", type=PATH, metavar="FILE", help="Trust only this PEM certificate, of a private CA."
)
@click.option(
    "--patience", type=TIME, default=f"{PATIENCE_SECONDS:g}s", show_default=True,
    help="Keep trying for this long after a failure.",
)  # fmt: skip
def command(
    files: tuple[Path, ...],
    url: str,
    labels: tuple[str, ...],
    token_file: Path | None,
    ca_file: Path | None,
    patience: int,
) -> int:
    """Upload traces, or folders of them, to a team server, and print the address of each run's page.

    URL is the one that `timeloom serve` printed. If it has no token, that comes from --token-file or
    $TIMELOOM_TOKEN. Sending a trace twice stores it once. The exit status is 1 if any did not arrive.

    \b
    Example:
      timeloom push run.h5 https://perf.example.org:8443 --token-file ~/.token --label version=1.4
    """
    delivery = Delivery(Endpoint.of(url, token_file, ca_file), labels_to_send(labels), patience / 1e9)
    return 0 if delivery.send(traces_in(files), click.echo, say) else 1
