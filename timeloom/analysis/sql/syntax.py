"""SQL text as nested words. It knows no grammar, and gives back any text as it came."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from timeloom.formats.base.errors import TimeloomError

_DEEPEST = 200
_WORD = re.compile(
    r"""(?P<space>(?:\s|--[^\n]*|/\*.*?(?:\*/|\Z))*+)
    (?P<text>
        '(?:[^']|'')*+'? | "(?:[^"]|"")*+"? | \$\$.*?\$\$
        | 0[xX][0-9a-fA-F]+ | (?:[0-9][0-9_]*+\.?[0-9]*+|\.[0-9]++)(?:[eE][+-]?[0-9]++)?
        | \$?\w++ | [<>=!]= | <> | :: | \|\| | . | \Z
    )""",
    re.VERBOSE | re.DOTALL,
)
_CLOSING = {"(": ")", "[": "]", "{": "}"}


@dataclass
class Word:
    """A token, or an opening bracket with all that it encloses."""

    text: str
    space: str = " "  # The white space and comments before it.
    inside: "list[Word] | None" = None
    closing: str = ""  # The closing bracket, with the space before it.

    def __str__(self) -> str:
        return self.space + self.text + spelled(self.inside or ()) + self.closing

    @property
    def key(self) -> str:
        """For comparing it with a keyword."""
        return self.text.lower()

    def _unquoted(self, quote: str) -> str | None:
        whole = len(self.text) > 1 and self.text[0] == quote and self.text.count(quote) % 2 == 0
        return self.text[1:-1].replace(quote * 2, quote) if whole else None

    @property
    def string(self) -> str | None:
        return self._unquoted("'")

    @property
    def quoted_name(self) -> str | None:
        return self._unquoted('"')

    @property
    def name(self) -> str | None:
        """In lower case, if it may be a name."""
        name = self.text if self.text.isidentifier() else self.quoted_name
        return None if name is None else name.lower()


def string(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def spelled(words: Iterable[Word]) -> str:
    return "".join(map(str, words))


def parsed(text: str) -> list[Word]:
    top = Word("", "", words := [])
    opened = [top]
    for found in _WORD.finditer(text):
        word = Word(found["text"], found["space"])
        if word.text == _CLOSING.get(opened[-1].text):
            opened.pop().closing = str(word)
            words = opened[-1].inside or []
        elif word.text:
            words.append(word)
            if word.text in _CLOSING:
                word.inside = words = []
                opened.append(word)
        if len(opened) > _DEEPEST:
            raise TimeloomError(f"the SQL nests more than {_DEEPEST} brackets. Name some parts with WITH.")
    return top.inside or []


def split(words: list[Word], separator: str = ",") -> list[list[Word]]:
    parts: list[list[Word]] = [[]]
    for word in words:
        if word.text == separator:
            parts.append([])
        else:
            parts[-1].append(word)
    return parts


def levels(words: list[Word]) -> Iterator[list[Word]]:
    """The words within each pair of brackets, inner ones first, and at last these."""
    for word in words:
        if word.inside is not None:
            yield from levels(word.inside)
    yield words


def key_at(words: list[Word], place: int) -> str:
    return words[place].key if 0 <= place < len(words) else ""


def find(words: list[Word], keys: Iterable[str], start: int = 0) -> int:
    """The place of the first of these keywords, or else the end."""
    places = (at for at in range(start, len(words)) if words[at].key in keys and key_at(words, at - 1) != ".")
    return next(places, len(words))


def column_at(words: list[Word], last: int) -> int | None:
    """Where the name begins that ends at this place, as `s.name` does."""
    if last < 0 or words[last].name is None:
        return None
    return column_at(words, last - 2) if key_at(words, last - 1) == "." else last
