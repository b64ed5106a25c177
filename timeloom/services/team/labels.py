"""Labels as clients give them, and as a search names them."""

import re
import shlex
from collections.abc import Callable, Iterable, Mapping
from itertools import takewhile
from typing import TypeVar

from timeloom.formats.base.errors import TimeloomError
from timeloom.services.catalogue.store import Which

_Labels = TypeVar("_Labels", bound=Mapping[str, str | None])

_MOST_LABELS, _LONGEST_LABEL = 50, 1000
_MOST_WORDS = 8  # In a value that is not quoted.
_LABEL = re.compile(r"(\w[^=]*)=(.*)", re.DOTALL)


def within_limits(labels: _Labels) -> _Labels:
    sizes = [len(f"{name}={value or ''}".encode(errors="replace")) for name, value in labels.items()]
    if len(sizes) > _MOST_LABELS or max(sizes, default=0) > _LONGEST_LABEL:
        raise TimeloomError(f"too much in labels. Give at most {_MOST_LABELS}, of {_LONGEST_LABEL:,} bytes.")
    return labels


def parsed_labels(texts: Iterable[str]) -> dict[str, str]:
    labels = {}
    for text in texts:
        name, equals, labels[name] = text.partition("=")
        if not name or not equals:
            raise TimeloomError(f"{text[:100]!r} is not a label. Write it as NAME=VALUE.")
    return within_limits(labels)


def label_search(name: str, value: str) -> str:
    return f"{shlex.quote(name)}={shlex.quote(value)}"


def chosen_by(search: str, is_in_use: Callable[[str, str], bool]) -> Which:
    """`NAME=VALUE` is a label that must be equal, and any other word must occur.

    The words after a label belong to its value if a run has that value, as in `compiler=gcc 12`.
    """
    try:
        words = shlex.split(search)
    except ValueError:  # A quote is left open.
        words = search.split()
    if sum(bool(_LABEL.fullmatch(word)) for word in words) > _MOST_LABELS:
        raise TimeloomError(f"the search has too many labels. Give at most {_MOST_LABELS}.")
    labels, rest, at = {}, [], 0
    while at < len(words):
        found, at = _LABEL.fullmatch(words[at]), at + 1
        if not found:
            rest.append(words[at - 1])
            continue
        more = list(takewhile(lambda word: not _LABEL.fullmatch(word), words[at : at + _MOST_WORDS]))
        while more and not is_in_use(found[1], " ".join([found[2], *more])):
            more.pop()
        labels[found[1]], at = " ".join([found[2], *more]), at + len(more)
    return Which(labels, " ".join(rest))
