"""Names as people see them."""

import re
from collections.abc import Sequence
from functools import lru_cache

_OPERATOR = re.compile(r"\boperator\s*(?:\(\)|<=>|<<=?|>>=?|<=?|>=?|->\*?)")
_CLOSING = {"<": ">", "(": ")"}
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_FITS = 40
_LONGEST_NAME = 100

INLINED_SUFFIX = ".inlined"  # Of the symbol that `instrument` gives an inline function which has no address.


def _collapse_brackets(name: str) -> str:
    """Empty every outermost pair of brackets. An unbalanced name comes back as it is."""
    kept: list[str] = []
    expected: list[str] = []
    position = opened = 0
    while position < len(name):
        operator = _OPERATOR.match(name, position) if name[position] == "o" else None
        piece = operator[0] if operator else "->" if name.startswith("->", position) else name[position]
        if piece in _CLOSING:
            if not expected:
                opened = position
            expected.append(_CLOSING[piece])
        elif expected and piece == expected[-1]:
            expected.pop()
            if not expected:
                kept.append(name[opened] + ("…" if position > opened + 1 else "") + piece)
        elif not expected:
            kept.append(piece)
        position += len(piece)
    return name if expected else "".join(kept)


@lru_cache(maxsize=1 << 16)
def short_name(name: str) -> str:
    """A long C++ name without its template arguments and parameters. Other names stay as they are."""
    if len(name) <= _FITS or ("::" not in name and not name.endswith(")")) or name[0] in "<[":
        return name
    return _collapse_brackets(name.replace("(anonymous namespace)::", "").replace("::__cxx11::", "::"))


def display_name(name: str) -> str:
    name = short_name(name)
    return name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…"


def plain_name(name: str) -> str:
    """A C++ name without its parameters: `step` for `step(int)`."""
    name = name.replace("(anonymous namespace)::", "")
    end = name.rfind(")")
    depth = 0
    for position in range(end, 0, -1):
        depth += (name[position] == ")") - (name[position] == "(")
        if not depth:
            return name[:position]
    return name


def some(words: Sequence[object], most: int = 12, count: int | None = None, separator: str = ", ") -> str:
    """`a, b and 3 more`. `count` is for words that are only the first of so many."""
    more = (len(words) if count is None else count) - most
    return separator.join(map(str, words[:most])) + (f" and {more:,} more" if more > 0 else "")


def printable(text: str) -> str:
    """Text that cannot move a terminal's cursor or break a line."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def for_terminal(text: str) -> str:
    """As `printable`, but tabs and newlines stay."""
    return _CONTROL.sub(lambda control: printable(control[0]), text)


def spreadsheet_text(text: str) -> str:
    """Text that a spreadsheet does not take for a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) or text[:1] in ("\t", "\r") else text
