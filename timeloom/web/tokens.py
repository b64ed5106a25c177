"""Servers' tokens: reading them, and keeping them out of messages and recorded programs."""

import os
from pathlib import Path

from timeloom.formats.base.masking import (
    HIDDEN,
    TOKEN_VARIABLE,
    UNMISTAKABLE,
    URL_TOKEN,
    known_tokens,
    remember,
    without_tokens,
)


def read_token(path: Path) -> str:
    with path.open(encoding="utf-8-sig", errors="replace") as stream:
        return stream.read(4096).strip()


def hidden(text: str) -> str:
    """Without the tokens that this process knows, nor the token of any URL."""
    return without_tokens(URL_TOKEN.sub(HIDDEN, text), known_tokens())


def clear_environment() -> None:
    """Take the known tokens from what children inherit.

    Launchers copy our command line into variables of their own, such as OMPI_ARGV and SUDO_COMMAND.
    """
    remember([os.environ.pop(TOKEN_VARIABLE, "").strip()])
    for name, value in list(os.environ.items()):
        if len(value) >= UNMISTAKABLE and (cleared := without_tokens(value, known_tokens())) != value:
            os.environ[name] = cleared
