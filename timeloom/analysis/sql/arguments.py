"""The arguments of slices: the table `args`, and what stands behind `extract_arg`."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from timeloom.analysis.sql.slice_tables import argument_sets
from timeloom.analysis.sql.slices import strings_of_set
from timeloom.analysis.sql.tables import Column, Fields, Number, Objects, Scope, Table, Type, Wanted
from timeloom.formats.base.arrays import Ints
from timeloom.formats.model import NONE
from timeloom.formats.query.arguments import as_text, parsed, string_runs
from timeloom.formats.store.schema import Strings

_PREFIX = "debug."  # As Perfetto calls the arguments of our export.
_RUN = 4096  # Sets of arguments in a batch.
_PLACES = re.compile(r"\[[0-9]+\]")


def _leaves(arguments: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """With keys such as `debug.request.headers[0]`."""
    pending = [(_PREFIX + name, value) for name, value in reversed(arguments.items())]
    while pending:
        key, value = pending.pop()
        if isinstance(value, dict) and value:
            pending += [(f"{key}.{name}", each) for name, each in reversed(value.items())]
        elif isinstance(value, list) and value:
            pending += [(f"{key}[{place}]", value[place]) for place in reversed(range(len(value)))]
        else:
            yield key, json.dumps(value) if isinstance(value, dict | list) else value


def _value_type(value: object) -> str:
    match value:
        case None:
            return "null"
        case bool():
            return "bool"
        case int() if -(2**63) <= value < 2**64:
            return "int" if value < 2**63 else "uint"
        case float():
            return "real"
    return "string"


_TYPES: dict[str, Type] = {"bool": "int", "int": "int", "uint": "int", "real": "real", "string": "text"}


def _types(values: Iterable[Any]) -> set[Type]:
    return {_TYPES[_value_type(value)] for value in values if value is not None}


def _widest(kinds: set[Type]) -> Type | None:
    order: tuple[Type, ...] = "text", "real", "int"
    return next(filter(kinds.__contains__, order), None)


def _as(kind: Type, value: Any) -> Any:
    """An unsigned number keeps its bits, as in Perfetto."""
    if value is None or isinstance(value, str):
        return value
    if kind == "text":
        return as_text(value)
    return float(value) if kind == "real" else (int(value) + 2**63) % 2**64 - 2**63


def _spellings(key: str) -> list[str]:
    """Perfetto calls those of Chrome's JSON `args.NAME`."""
    return [key, _PREFIX + key, *([_PREFIX + key.removeprefix("args.")] if key.startswith("args.") else [])]


class Arguments:
    def __init__(self, scope: Scope) -> None:
        self._scope, self._trace, self._store = scope, scope.trace, scope.trace.store

    def _runs(self) -> Iterator[list[str]]:
        for _, texts in string_runs(self._trace):
            self._scope.proceed()
            yield texts

    def of_sets(self, sets: Ints) -> list[dict[str, Any]]:
        """For each, its arguments by name. A number that is no set's id has none."""
        strings, size = strings_of_set(self._trace, sets), self._store.size(Strings)
        strings[:, (sets < 0) | (strings[1] >= size)] = NONE
        rows = np.unique(strings[strings != NONE])
        texts = zip(rows.tolist(), self._store.strings(rows), strict=True)
        found = {NONE: dict[str, Any]()} | {row: parsed(self._trace, text) for row, text in texts}
        return [
            found[enter] if leave == NONE else found[enter] | found[leave]
            for enter, leave in strings.T.tolist()
        ]

    def _seeming_types(self, key: str) -> set[Type] | None:
        """Those of all values with the key's last name, found with no decoding. None if that cannot tell."""
        if not re.fullmatch(r"\w+", name := key.rpartition(".")[2], re.ASCII):
            return None
        value = re.compile(rf'{name}"\s*:\s*(-?[0-9]{{19}}|-?[0-9]+[.eE]|[^-0-9\s]|)')
        starts = {start for run in self._runs() for start in value.findall("".join(run))}
        if any(start[-1:].isdigit() or start in ("{", "[") for start in starts):
            return None
        return {"text" if s == '"' else "int" if s in ("", "t", "f") else "real" for s in starts if s != "n"}

    def type_of(self, key: str) -> Type | None:
        """The narrowest that holds all values of the key in the trace. None if there are none."""
        kinds = self._seeming_types(key)
        if kinds is None or len(kinds) > 1:
            values = (self._value(parsed(self._trace, text), key) for run in self._runs() for text in run)
            kinds = _types(values)
        if not kinds:
            self._scope.warn(f"No slice has an argument {key!r}. The table args has their keys.")
        return _widest(kinds)

    @staticmethod
    def _value(arguments: dict[str, Any], key: str) -> Any:
        name = key.removeprefix(_PREFIX)
        if isinstance(value := arguments.get(name), str | int | float):
            return value
        leaves = dict(_leaves(arguments))
        return next((leaves[each] for each in _spellings(key) if each in leaves), None)

    def extracted(self, sets: Ints, keys: list[str | None], kind: Type) -> list[Any]:
        pairs = zip(self.of_sets(sets), keys, strict=True)
        return [_as(kind, self._value(each, key)) if each and key else None for each, key in pairs]

    def columns(self, sets: Ints) -> dict[str, tuple[Type, list[Any]]]:
        """For each key of these sets, as `args.NAME`, its type and each set's value."""
        leaves, found = [dict(_leaves(each)) for each in self.of_sets(sets)], {}
        for key in dict.fromkeys(key for each in leaves for key in each):
            kind = _widest(_types(values := [each.get(key) for each in leaves])) or "text"
            found[f"args.{key.removeprefix(_PREFIX)}"] = kind, [_as(kind, value) for value in values]
        return found

    def _scan(self, wanted: Wanted) -> Iterator[Fields]:
        sets, (low, high) = argument_sets(self._scope), wanted.range("set", (0, 2**63 - 1))
        sets = sets[(low <= sets) & (sets < high)]
        for first in range(0, sets.size, _RUN):
            part = sets[first : first + _RUN]
            leaves = [list(_leaves(each)) for each in self.of_sets(part)]
            keys, values = ([leaf[place] for each in leaves for leaf in each] for place in (0, 1))
            types = list(map(_value_type, values))
            fields = {"key": keys, "value_type": types}
            if "flat_key" in wanted.fields:
                fields["flat_key"] = [_PLACES.sub("", key) for key in keys]
            if "display_value" in wanted.fields:
                fields["display_value"] = [_as("text", value) for value in values]
            for kind in wanted.fields.intersection(_TYPES.values()):
                typed = zip(values, map(_TYPES.get, types), strict=True)
                fields[kind] = [_as(own, value) if own and own == kind else None for value, own in typed]
            rows = {name: np.array(column, object) for name, column in fields.items()}
            yield rows | {"set": part.repeat(list(map(len, leaves)))}

    def table(self) -> Table:
        columns: dict[str, Column] = {
            "arg_set_id": Number("set"),
            "flat_key": Objects("flat_key", "text"),
            "key": Objects("key", "text"),
            "int_value": Objects("int", "int"),
            "string_value": Objects("text", "text"),
            "real_value": Objects("real", "real"),
            "value_type": Objects("value_type", "text"),
            "display_value": Objects("display_value", "text"),
        }
        return Table(columns, self._scan, lambda: self._store.size(Strings))
