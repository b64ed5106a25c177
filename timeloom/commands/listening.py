"""The options of every verb that listens on a port."""

import functools
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from timeloom.commands.options import PATH, Whole, stacked
from timeloom.commands.printing import say
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.masking import TOKEN_VARIABLE
from timeloom.web.tokens import read_token

_SHORTEST, _LONGEST, _FEWEST_KINDS = 16, 512, 6

_options = stacked(
    click.option(
        "--port",
        type=Whole(0, 65535),
        default=0,
        metavar="N",
        help="Listen on this port. [default: 0, which picks a free one]",
    ),
    click.option(
        "--address",
        default="127.0.0.1",
        metavar="ADDRESS",
        help="Listen on this address, and not on 127.0.0.1. 0.0.0.0 is all of this machine's.",
    ),
    click.option(
        "--token-file",
        type=PATH,
        metavar="FILE",
        help="Take the token from FILE, which is made if it is missing. Without it the token is "
        f"${TOKEN_VARIABLE}, or else a new one.",
    ),
    click.option("--certificate", type=PATH, metavar="FILE", help="Use TLS, with this PEM certificate."),
    click.option("--key", type=PATH, metavar="FILE", help="The certificate's private key."),
)


def _checked(token: str, source: object) -> str:
    if not re.fullmatch(f"[!-~]{{1,{_LONGEST}}}", token):
        raise TimeloomError(
            f"{source} holds no token. Give it one word of up to {_LONGEST} ASCII characters, such as "
            "`openssl rand -hex 24` prints."
        )
    if len(token) < _SHORTEST or len(set(token)) < _FEWEST_KINDS or token in (2 * token)[1:-1]:
        raise TimeloomError(
            f"the token in {source} is too easy to guess. Give it at least {_SHORTEST} random characters, "
            "such as `openssl rand -hex 24` prints."
        )
    return token


def _from_file(path: Path, fresh: str) -> str:
    try:
        if not os.path.lexists(path):
            with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as made:
                print(fresh, file=made)
            say(f"wrote a new token to {path}")
        return _checked(read_token(path), path)
    except OSError as error:
        raise TimeloomError(f"cannot use the token file {path}: {error.strerror}. Name another.") from None


def listening_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give the command a `Listening`, as its argument `listening`."""

    @functools.wraps(command)
    def gathered(
        port: int,
        address: str,
        token_file: Path | None,
        certificate: Path | None,
        key: Path | None,
        **rest: Any,
    ) -> None:
        from timeloom.web.listening import Listening, new_token

        if not address:  # To the system that means every address, and it is more often an unset variable.
            raise TimeloomError("--address is empty. Name one, or 0.0.0.0 for all of this machine's.")
        if token_file is not None:
            token = _from_file(token_file, new_token())
        else:
            token = _checked(os.environ.get(TOKEN_VARIABLE, "").strip() or new_token(), TOKEN_VARIABLE)
        command(listening=Listening(address, port, token, certificate, key), **rest)

    return _options(gathered)
