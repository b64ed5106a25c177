"""TOML files that people write by hand. A mistake is refused with its line and its key."""

import difflib
import re
import tomllib
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.text import read_text

Keys = tuple[str | int, ...]  # The way to an entry: names in tables, and positions in arrays.
_Value = TypeVar("_Value")

_KINDS: dict[type, str] = {
    str: "text in quotes",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    list: "a list in [ ]",
    dict: "a table",
}
_TOKEN = re.compile(
    r'''\#[^\n]* | """(?:\\.|[^\\])*?"{3,5} | \'\'\'.*?'{3,5} | "(?:\\.|[^"\\])*" | '[^']*'
    | \d{4}-\d\d-\d\d[ ]\d\d:[^\s\]},\#]+ | [\[\]{}=,\n] | [^\s\[\]{}=,\#"']+''',
    re.VERBOSE | re.DOTALL,
)


class _Lines:
    """The line of each entry of a valid document, which tomllib does not keep."""

    def __init__(self, text: str) -> None:
        self.found: dict[Keys, int] = {}
        self._line = 1
        self._tokens = self._scan(text)
        table: Keys = ()
        lengths: Counter[Keys] = Counter()
        for token in self._tokens:
            if token == "[":
                table = self._header(lengths)
            elif token not in ("\n", "]"):
                self._entry(table, token)

    def _scan(self, text: str) -> Iterator[str]:
        for match in _TOKEN.finditer(text):
            if not match[0].startswith("#"):
                yield match[0]
            self._line += match[0].count("\n")

    def _names(self, spelling: str, end: str) -> list[str]:
        while (token := next(self._tokens)) != end:
            spelling += token
        names, inner = [], tomllib.loads(f"{spelling} = 0")
        while inner:
            ((name, inner),) = inner.items()
            names.append(name)
        return names

    def _note(self, keys: Keys) -> Keys:
        for length in range(1, len(keys) + 1):
            self.found.setdefault(keys[:length], self._line)
        return keys

    def _header(self, lengths: Counter[Keys]) -> Keys:
        first = next(self._tokens)
        names = self._names("" if first == "[" else first, "]")
        keys: Keys = ()
        for number, name in enumerate(names, 1):
            keys += (name,)
            lengths[keys] += first == "[" and number == len(names)
            keys += (lengths[keys] - 1,) if lengths[keys] else ()
        return self._note(keys)

    def _entry(self, table: Keys, first: str) -> None:
        keys = (*table, *self._names(first, "="))
        self._value(keys, next(self._tokens))

    def _value(self, keys: Keys, first: str) -> None:
        self._note(keys)
        if first not in ("[", "{"):
            return
        position = 0
        while (token := next(self._tokens)) not in ("]", "}"):
            if token == ",":
                position += 1
            elif token == "\n":
                continue
            elif first == "[":
                self._value((*keys, position), token)
            else:
                self._entry(keys, token)


def _is(value: object, kind: type) -> bool:
    return type(value) is kind or (kind is float and type(value) is int)


@dataclass(frozen=True)
class Table:
    """A table of a file. Its methods return an entry once it is checked; `values` has them all as read."""

    values: dict[str, Any]
    path: Path
    keys: Keys
    lines: dict[Keys, int]

    def __contains__(self, key: str) -> bool:
        return key in self.values

    def line(self, *keys: str | int) -> int:
        """Of an entry, or of the nearest table around it if it is missing."""
        way = (*self.keys, *keys)
        while way and way not in self.lines:
            way = way[:-1]
        return self.lines.get(way, 1)

    def error(self, key: str | None, problem: str, position: int | None = None) -> TimeloomError:
        """`problem` goes on from the key, as in "must be positive". With no key it is about the table."""
        keys: Keys = () if key is None else (key,) if position is None else (key, position)
        name = ".".join(part for part in (*self.keys, *keys) if isinstance(part, str))
        subject = f"`{name}`" if name else "the file"
        return TimeloomError(f"{self.path}, line {self.line(*keys)}: {subject} {problem.rstrip('.')}.")

    def only(self, *known: str) -> None:
        """Refuse any other key."""
        for key in self.values:
            if key not in known:
                raise self.error(key, f"is not a known key. {_advice(key, known)}")

    def get(self, key: str, kind: type[_Value]) -> _Value | None:
        """`kind` is str, int, float, bool, list or dict. A whole number passes for a float."""
        value: _Value | None = self.values.get(key)
        if value is not None and not _is(value, kind):
            raise self.error(key, f"must be {_KINDS[kind]}, not {_KINDS.get(type(value), 'a date or time')}")
        return value

    def require(self, key: str, kind: type[_Value]) -> _Value:
        value = self.get(key, kind)
        if value is None:
            raise self.error(key, f"is missing. Add it, as {_KINDS[kind]}")
        return value

    def choice(self, key: str, choices: Collection[str]) -> str | None:
        value = self.get(key, str)
        if value is not None and value not in choices:
            raise self.error(key, f"cannot be {value!r}. {_advice(value, choices)}")
        return value

    def texts(self, key: str) -> list[str]:
        """One text or a list of them; none if the key is missing."""
        value = self.values.get(key, [])
        texts = value if isinstance(value, list) else [value]
        for position, text in enumerate(texts):
            if not isinstance(text, str):
                raise self.error(key, "must be text in quotes, or a list of such texts", position)
        return texts

    def table(self, key: str) -> "Table":
        """Empty if the key is missing."""
        return Table(self.get(key, dict) or {}, self.path, (*self.keys, key), self.lines)

    def tables(self, key: str) -> list["Table"]:
        """An array of tables; none if the key is missing."""
        found = self.values.get(key, [])
        if not isinstance(found, list) or not all(isinstance(each, dict) for each in found):
            raise self.error(key, f"must be a list of tables. Begin each with [[{key}]]")
        return [Table(each, self.path, (*self.keys, key, n), self.lines) for n, each in enumerate(found)]


def _advice(word: str, known: Collection[str]) -> str:
    near = difflib.get_close_matches(word.lower(), list(known), 1)
    return f"Write `{near[0]}` if you meant that" if near else f"Choose from: {', '.join(known)}"


def _syntax_error(path: Path, text: str, error: tomllib.TOMLDecodeError) -> TimeloomError:
    problem, _, place = str(error).rpartition(" (at ")
    lines = text.rstrip("\n").split("\n")
    number = min(int(found[0]), len(lines)) if (found := re.search(r"\d+", place)) else len(lines)
    return TimeloomError(
        f"{path}, line {number}: this is not TOML ({problem[:1].lower()}{problem[1:]}). "
        f"Correct `{lines[number - 1].strip()[:60]}`."
    )


def read_toml(path: Path) -> Table:
    """The file's top table."""
    text = read_text(path, 16, "TOML file")
    try:
        return Table(tomllib.loads(text), path, (), _Lines(text).found)
    except tomllib.TOMLDecodeError as error:
        raise _syntax_error(path, text, error) from error
    except RecursionError as error:
        raise TimeloomError(f"{path} nests too deeply to be read. Flatten its lists.") from error
    except ValueError as error:
        raise TimeloomError(f"{path} holds a number with too many digits. Shorten it.") from error
