"""Perfetto's SQL, which is SQLite's, in DuckDB's terms.

Each rule rewrites the words of one pair of brackets. Only the query's own text goes into the result.
"""

import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from decimal import Decimal
from itertools import pairwise

from timeloom.analysis.sql.syntax import (
    Word,
    column_at,
    find,
    key_at,
    levels,
    parsed,
    spelled,
    split,
    string,
)

SETTINGS = {"integer_division": True, "error_on_division_by_zero": False, "default_null_order": "sqlite"}

_UNITS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9}
# Those with an underscore are for the rules below.
MACROS = {
    "iif": "(test, yes, no) AS CASE WHEN test THEN yes ELSE no END",
    "total": "(x) AS coalesce(sum(x), 0)::DOUBLE",
    "percentile": "(x, percent) AS quantile_cont(x::DOUBLE, percent / 100.0)",
    "_max": "(a, b) AS CASE WHEN a >= b THEN a WHEN a < b THEN b END",
    "_min": "(a, b) AS CASE WHEN a <= b THEN a WHEN a > b THEN b END",
    "_whole": "(x) AS CASE WHEN typeof(x) LIKE '%INT%' THEN x::BIGINT ELSE trunc(x::DOUBLE)::BIGINT END",
    **{f"time_to_{unit}": f"(ns) AS ns / {size}" for unit, size in _UNITS.items()},
    **{f"time_from_{unit}": f"(x) AS x * {size}::BIGINT" for unit, size in _UNITS.items()},
}

_COMPARISONS = {"=", "==", "!=", "<>", "<", "<=", ">", ">="}
_COMPOUNDS = {"union", "intersect", "except"}
_AFTER_GROUPS = {"having", "window", "qualify", "order", "limit", *_COMPOUNDS}
_AFTER_FROM = {"where", "group", *_AFTER_GROUPS}
_JOINS = {"join", "left", "right", "full", "inner", "cross", "natural", "asof", "semi", "anti", "positional"}
_BEFORE_CONDITION = {"", "where", "on", "and", "or", "not"}
_AFTER_CONDITION = {"", "and", "or", *_AFTER_FROM, *_JOINS}
_FLOAT = re.compile(r"[0-9]{1,15}(\.[0-9]{0,15})?(e\+?[0-9]{1,2})?")
_EXACT_FLOATS = 2**53

# For a key, or None where that is not a constant: the function that extracts it, or None if nothing has it.
Extractor = Callable[[str | None], str | None]


@dataclass(frozen=True)
class Statement:
    sql: str
    selected: list[list[Word]]  # What its result's columns are, as they were typed.

    def titles(self, given: list[str]) -> list[str]:
        """A column with no name is called by its text, where DuckDB would describe the translation."""
        if len(given) != len(self.selected):
            return given
        return [
            title if title.isidentifier() or item[-1].text == "*" or _is_alias(item, title) else _typed(item)
            for title, item in zip(given, self.selected, strict=True)
        ]


def _is_alias(item: list[Word], title: str) -> bool:
    return title.lower() == item[-1].name or title == item[-1].string


def _typed(item: list[Word]) -> str:
    return spelled(item).removeprefix(item[0].space)


def _ends_named(item: list[Word]) -> bool:
    return key_at(item, len(item) - 2) == "as"


def _select_list(words: list[Word], select: int) -> tuple[int, int]:
    first = select + 1 + (key_at(words, select + 1) in ("distinct", "all"))
    return first, find(words, {"from", *_AFTER_FROM}, first)


def _values(words: list[Word]) -> Iterator[Word]:
    """The words that stand where a string is usual."""
    for at, word in enumerate(words):
        before = key_at(words, at - 1)
        if word.text == "(" and before in ("in", "extract_arg"):
            items = split(word.inside or [])[before == "extract_arg" :]
            yield from (item[0] for item in items if len(item) == 1)
        elif before in {*_COMPARISONS, "glob", "like"} and key_at(words, at + 1) not in (".", "("):
            yield word


def _quoted_strings(words: list[Word], known: Collection[str]) -> None:
    """In SQLite, "text" is a string where it can be no column."""
    values = {id(word): word for level in levels(words) for word in _values(level) if word.quoted_name}
    names = {word.name for level in levels(words) for word in level if id(word) not in values}
    for word in values.values():
        if word.name not in names and word.name not in known:
            word.text = string(word.quoted_name or "")


def _numbers(words: list[Word]) -> None:
    for at, word in enumerate(words):
        before, after = key_at(words, at - 1), key_at(words, at + 1)
        if re.fullmatch("0x[0-9a-f]{1,16}", word.key):
            word.text = str(int(word.text, 16))
        if word.text.isdecimal() and after == "*" and len(word.text) < 11:  # Else the product has 32 bits.
            word.text += "::BIGINT"
        elif _FLOAT.fullmatch(word.key) and after in _AFTER_CONDITION:
            # In `dur > 5e6`, DuckDB would compare doubles, and so keep the condition from the table.
            between = before == "between" or (before, key_at(words, at - 3)) == ("and", "between")
            number = Decimal(word.text)
            if (between or before in _COMPARISONS) and number < _EXACT_FLOATS and number == int(number):
                word.text = str(int(number))


def _operators(words: list[Word]) -> None:
    for at, word in enumerate(words):
        if word.key == "like":
            word.text = "ILIKE"
        elif word.key == "is":
            negated = key_at(words, at + 1) == "not"
            if key_at(words, at + 1 + negated) not in ("null", "true", "false", "distinct", "unknown"):
                words[at + negated].text = "DISTINCT FROM" if negated else "IS NOT DISTINCT FROM"


def _globs(words: list[Word]) -> None:
    """A pattern's fixed start is also given as a range, by which a table can choose its blocks."""
    for at in reversed(range(len(words) - 1)):
        if words[at].key != "glob" or (pattern := words[at + 1].string) is None:
            continue
        pieces = re.findall(r"\[\^?\]?[^\]]*\]|.", pattern.replace("\\", "\\\\"), re.DOTALL)
        words[at + 1].text = string("".join(re.sub(r"^\[\^", "[!", p.replace("[!", "[\\!")) for p in pieces))
        start, first = re.split(r"[^ -}]|[*?\[]", pattern)[0], column_at(words, at - 1)
        alone = key_at(words, at + 2) in _AFTER_CONDITION and key_at(words, at - 1) != "not"
        if start and alone and first is not None and key_at(words, first - 1) in _BEFORE_CONDITION:
            column, beyond = _typed(words[first:at]), start[:-1] + chr(ord(start[-1]) + 1)
            within = parsed(f" AND {column} >= {string(start)} AND {column} < {string(beyond)}")
            words[first : at + 2] = [Word("(", " ", words[first : at + 2] + within, ")")]


def _joins(words: list[Word]) -> None:
    """SQLite needs no ON, and Perfetto's table functions are joined with none."""
    for at in reversed(range(len(words))):
        kinds = {key_at(words, at - 1), key_at(words, at - 2), key_at(words, at - 3)}
        if words[at].key == "join" and not (
            key_at(words, at - 1) in ("cross", "positional") or "natural" in kinds
        ):
            end = find(words, {"on", "using", ",", *_JOINS, *_AFTER_FROM}, at + 1)
            if key_at(words, end) not in ("on", "using"):
                words[end:end] = parsed(" ON true")
                words[end + 1].text += " "


def _calls(words: list[Word]) -> Iterator[tuple[Word, Word, list[Word]]]:
    """Each name with its brackets, and what is in them."""
    for name, brackets in pairwise(words):
        if brackets.text == "(" and brackets.inside:
            yield name, brackets, brackets.inside


def _functions(words: list[Word]) -> None:
    for name, brackets, inside in _calls(words):
        kind = key_at(inside, len(inside) - 1) if name.key == "cast" and _ends_named(inside) else ""
        if kind in ("int", "integer", "long", "bigint"):
            name.text, brackets.inside = "_whole", inside[:-2]
        elif kind in ("real", "float"):
            inside[-1].text = "DOUBLE"
        elif name.key in ("max", "min") and len(items := split(inside)) > 1:
            name.text, nested = f"_{name.key}", spelled(items[0])
            for item in items[1:-1]:
                nested = f"{name.text}({nested},{spelled(item)})"
            brackets.inside = parsed(f"{nested},{spelled(items[-1])}")


def _arguments(words: list[Word], extractor: Extractor) -> None:
    """A column has one type here, so each key gets the function for that of its values."""
    for name, brackets, inside in _calls(words):
        if name.key == "extract_arg" and len(items := split(inside)) == 2:
            function = extractor(items[1][0].string if len(items[1]) == 1 else None)
            name.text, brackets.inside = (function, inside) if function else ("", [Word("NULL", "")])


def _plain_column(item: list[Word]) -> tuple[list[Word], Word] | None:
    """The column and the word that names it, if that is all that the item is."""
    for length in (len(item), len(item) - 1, len(item) - 2 * _ends_named(item)):
        if column_at(item, length - 1) == 0 and item[-1].name and item[0].key not in ("null", "not"):
            return item[:length], item[-1]
    return None


def _is_grouped(column: list[Word], title: Word, number: int, groups: list[list[Word]]) -> bool:
    own = [word.name for word in column]
    return any(
        [word.name for word in group] in (own, own[-1:], [title.name])
        or (own == [group[-1].name] and column_at(group, len(group) - 1) == 0)
        or _typed(group) == str(number)
        for group in groups
    )


def _order_by_place(terms: list[list[Word]], column: list[Word], number: int) -> None:
    for term in terms:
        named = [word for word in term if word.key not in ("asc", "desc")]
        if len(named) > 1 and [word.key for word in named] == [word.key for word in column]:
            for word in named:
                word.text = str(number) if word is named[0] else ""


def _bare_columns(words: list[Word]) -> None:
    """A column that is not grouped by comes from any row, or from that of the one min() or max()."""
    for select in reversed([at for at, word in enumerate(words) if word.key == "select"]):
        first, end = _select_list(words, select)
        group = find(words, {"group", *_COMPOUNDS}, end)
        if key_at(words, group) != "group":
            continue
        groups = split(words[group + 2 : find(words, _AFTER_GROUPS, group)])
        items = split(words[first:end])
        if any(item[-1:] and item[-1].text == "*" for item in items):
            continue
        if not all(groups) or any(each[0].key in ("all", "rollup", "cube", "grouping") for each in groups):
            continue
        calls = (call for level in levels(words[first:end]) for call in _calls(level))
        extremes = {(name.key, spelled(inside)) for name, _, inside in calls if name.key in ("min", "max")}
        function, by = "first", ""
        if len(extremes) == 1 and find(words[first:end], {"over"}) == end - first:
            function, by = next((f"arg_{kind}_null", f", {value}") for kind, value in extremes)
        order = find(words, {"order", *_COMPOUNDS}, group)
        terms = (
            split(words[order + 2 : find(words, {"limit"}, order)]) if key_at(words, order) == "order" else []
        )
        for number, item in enumerate(items, 1):
            if item and (plain := _plain_column(item)) and not _is_grouped(*plain, number, groups):
                _order_by_place(terms, plain[0], number)
                item[:] = parsed(f" {function}({spelled(plain[0])}{by}) AS {plain[1].text}")
        words[first:end] = [word for item in items for word in (Word(",", ""), *item)][1:]


def _translated(words: list[Word], known: Collection[str], extractor: Extractor) -> Statement:
    first, end = _select_list(words, find(words, {"select"}))
    selected = [item for item in split(parsed(spelled(words[first:end]))) if item]
    if words[0].key == "create" and (at := find(words[:4], {"perfetto"})) < len(words[:4]):
        del words[at]
    _quoted_strings(words, known)
    for level in levels(words):
        _arguments(level, extractor)
        for rule in (_numbers, _operators, _globs, _joins, _functions, _bare_columns):
            rule(level)
    return Statement(spelled(words), selected if words[0].key in ("select", "with") else [])


def statements(text: str, columns: Collection[str], extractor: Extractor) -> list[Statement]:
    """`columns` are the names of all the tables' columns. What a module would define is there already."""
    whole = parsed(text)
    defined = {word.name for level in levels(whole) for word in level if word.text.isidentifier()}
    return [
        _translated(words, {*columns, *filter(None, defined)}, extractor)
        for words in split(whole, ";")
        if words and [word.key for word in words[:3]] != ["include", "perfetto", "module"]
    ]
