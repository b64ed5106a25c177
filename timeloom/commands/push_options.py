"""The options of every verb that takes --push."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import click

from timeloom.commands.options import PATH, TIME, parse_labels, stacked
from timeloom.formats.base.errors import TimeloomError
from timeloom.web.tokens import clear_environment, hidden

_Result = TypeVar("_Result")


label_option = click.option(
    "--label", "labels", multiple=True, metavar="KEY=VALUE",
    help="A label for the run on the server, such as version=1.4; repeatable.",
)  # fmt: skip

patience_option = click.option(
    "--push-patience", type=TIME, help="Keep trying to push for this long after a failure. [default: 20s]"
)

_options = stacked(
    click.option("--push", metavar="URL", help="Upload to the team server that printed this URL."),
    label_option,
    click.option(
        "--push-token-file", type=PATH, metavar="FILE",
        help="The server's token, if URL has none. Without either, it is $TIMELOOM_TOKEN.",
    ),
    click.option("--push-ca-file", type=PATH, metavar="FILE", help="Trust only this CA's PEM certificate."),
)  # fmt: skip


def labels_to_send(pairs: Sequence[str]) -> dict[str, str]:
    if not all(map(str.isprintable, pairs)):
        raise TimeloomError("a label is not plain text. Write it as in version=1.4.")
    return parse_labels(map(hidden, pairs))


def push_options(command: Callable[..., _Result]) -> Callable[..., _Result]:
    """Give the command a `Delivery` or None, as its argument `delivery`.

    The token leaves this process's environment first, so no program that the command starts inherits it.
    """

    @functools.wraps(command)
    def gathered(
        push: str | None,
        labels: tuple[str, ...],
        push_token_file: Path | None,
        push_ca_file: Path | None,
        push_patience: int | None = None,
        **rest: Any,
    ) -> _Result:
        if push is None:
            if labels or push_token_file or push_ca_file or push_patience is not None:
                raise TimeloomError("--label and the --push-* options are for an upload. Add --push URL.")
            return command(delivery=None, **rest)
        from timeloom.services.push.delivery import Delivery
        from timeloom.services.push.sending import PATIENCE_SECONDS, Endpoint

        endpoint = Endpoint.of(push, push_token_file, push_ca_file)
        clear_environment()
        patience = PATIENCE_SECONDS if push_patience is None else push_patience / 1e9
        return command(delivery=Delivery(endpoint, labels_to_send(labels), patience), **rest)

    return _options(gathered)
