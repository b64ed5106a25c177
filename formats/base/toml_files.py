"""TOML files that people write by hand. A mistake is refused with its line and its key."""

import difflib
import re
import tomllib
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any, TypeVar, cast, get_args, get_type_hints

import msgspec

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.text import read_text

Keys = tuple[str | int, ...]  # The way to an entry: names in tables, and positions in arrays.
_Top = TypeVar("_Top", bound="Table")

_KINDS = {
    "str": "text in quotes",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "array": "a list in [ ]",
    "object": "a table",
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


class Table(msgspec.Struct, forbid_unknown_fields=True):
    """The base of the classes that say what a file may hold."""


@dataclass(frozen=True)
class Places:
    """Where in a file each entry stands."""

    path: Path
    lines: dict[Keys, int]

    def line(self, keys: Keys) -> int:
        """Of an entry, or of the nearest table around it if it is missing."""
        while keys and keys not in self.lines:
            keys = keys[:-1]
        return self.lines.get(keys, 1)

    def error(self, keys: Keys, problem: str) -> TimeloomError:
        """`problem` goes on from the key, as in "must be positive"."""
        name = ".".join(key for key in keys if isinstance(key, str))
        subject = f"`{name}`" if name else "the file"
        return TimeloomError(f"{self.path}, line {self.line(keys)}: {subject} {problem.rstrip('.')}.")


def as_list(texts: str | list[str] | None) -> list[str]:
    return [texts] if isinstance(texts, str) else texts or []


def advice(word: str, known: Collection[str]) -> str:
    near = difflib.get_close_matches(word.lower(), list(known), 1)
    return f"Write `{near[0]}` if you meant that" if near else f"Choose from: {', '.join(known)}"


def _in_words(kinds: re.Match[str]) -> str:
    return " or ".join(_KINDS.get(kind, "a date or time") for kind in kinds[1].split(" | ") if kind != "null")


def _explained(error: msgspec.ValidationError, kind: Any) -> tuple[Keys, str]:
    """The entry that msgspec objects to, and its objection in TOML's words."""
    problem, place = re.findall(r"(?s)\A(.*?)(?: - at `\$([\w.\[\]]*)`)?\Z", str(error))[0]
    keys = tuple(int(key) if key.isdigit() else key for key in re.findall(r"\w+", place))
    field = problem.partition("`")[2][:-1]
    if problem.startswith("Object missing"):
        return (*keys, field), "is missing. Add it"
    if problem.startswith("Object contains"):
        for key in keys:
            kind = get_args(kind)[0] if isinstance(key, int) else get_type_hints(kind)[key]
        return (*keys, field), f"is not a known key. {advice(field, kind.__struct_fields__)}"
    if problem == "Expected `array`, got `object`" and len(keys) == 1:
        return keys, f"must be a list of tables. Begin each with [[{keys[0]}]]"
    return keys, re.sub("`(.*?)`", _in_words, problem).replace("Expected", "must be").replace("got", "not")


def _syntax_error(path: Path, text: str, error: tomllib.TOMLDecodeError) -> TimeloomError:
    problem, _, place = str(error).rpartition(" (at ")
    lines = text.rstrip("\n").split("\n")
    number = min(int(found[0]), len(lines)) if (found := re.search(r"\d+", place)) else len(lines)
    return TimeloomError(
        f"{path}, line {number}: this is not TOML ({problem[:1].lower()}{problem[1:]}). "
        f"Correct `{lines[number - 1].strip()[:60]}`."
    )


def read_toml(path: Path, kind: type[_Top]) -> tuple[_Top, Places]:
    """The file's top table, checked against `kind`."""
    text = read_text(path, 16, "TOML file")
    try:
        values, places = tomllib.loads(text), Places(path, _Lines(text).found)
        for keys in places.lines:
            value: Any = reduce(lambda table, key: table[key], keys, cast(Any, values))
            if isinstance(value, str) and "\0" in value:  # No argument, path or name can hold one.
                raise places.error(keys, "holds a NUL character. Remove it")
        return msgspec.convert(values, kind), places
    except msgspec.ValidationError as error:
        raise places.error(*_explained(error, kind)) from error
    except tomllib.TOMLDecodeError as error:
        raise _syntax_error(path, text, error) from error
    except RecursionError as error:
        raise TimeloomError(f"{path} nests too deeply to be read. Flatten its lists.") from error
    except ValueError as error:
        raise TimeloomError(f"{path} holds a number with too many digits. Shorten it.") from error
