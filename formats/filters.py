"""Which functions to leave out: Score-P's filter files, and quick patterns."""

import ctypes
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.names import plain_name, some
from timeloom.formats.base.text import read_text
from timeloom.formats.model import Region, RegionKind

Subject = Literal["file", "name", "symbol", "quick", "args"]

_TYPED: tuple[Subject, ...] = ("quick", "args")
_BLOCKS = ("SCOREP_FILE_NAMES", "SCOREP_REGION_NAMES")
_TOKEN = re.compile(r"#.*|(?:\\.|[^ \t#\\])+\\?|\\")
_LITERAL = re.compile(r"(?:\\.|[^*?\[\\])*")

# Score-P matches with the C library's fnmatch, and Python's has no backslash escapes.
_fnmatch = ctypes.CDLL(None).fnmatch


@dataclass(frozen=True)
class Rule:
    pattern: str
    excludes: bool
    subject: Subject
    origin: str  # For warnings.


def _spellings(region: Region, subject: Subject) -> set[str]:
    if subject == "file":
        return {region.file} - {""}
    if subject == "quick":
        return {region.name, plain_name(region.name), region.symbol or region.name}
    if subject == "args":
        names = _spellings(region, "quick")
        return names | {f"{region.module}:{name}" for name in names}
    symbol = region.symbol or region.name
    if subject == "symbol":
        return {symbol}
    # Score-P's filters for Fortran come in both spellings.
    return {region.name} if symbol.startswith(("_Z", "_R")) else {region.name, symbol}


class Filter:
    """Of the rules about files, and of those about names, the last match decides. Either can exclude.

    A quick pattern overrides both, and one of `--args` overrides all.
    """

    def __init__(self, rules: Sequence[Rule] = ()) -> None:
        self.rules = tuple(rules)
        self._matched: set[int] = set()
        self._literal: dict[tuple[Subject, str], list[int]] = {}
        self._wild: dict[Subject, list[tuple[int, bytes]]] = {rule.subject: [] for rule in rules}
        for index, rule in enumerate(rules):
            if _LITERAL.fullmatch(rule.pattern):
                unescaped = re.sub(r"\\(.)", r"\1", rule.pattern)
                self._literal.setdefault((rule.subject, unescaped), []).append(index)
            else:
                self._wild[rule.subject].append((index, rule.pattern.encode(errors="replace")))
                if rule.subject in _TYPED:  # A name pasted from a table, with its `*` and `[]`.
                    self._literal.setdefault((rule.subject, rule.pattern), []).append(index)

    def __bool__(self) -> bool:
        return bool(self.rules)

    def _last_match(self, region: Region, *subjects: Subject) -> Rule | None:
        found: list[int] = []
        for subject in self._wild.keys() & subjects:
            for text in _spellings(region, subject):
                encoded = text.encode(errors="replace")
                found += self._literal.get((subject, text), ())
                found += (
                    index for index, pattern in self._wild[subject] if not _fnmatch(pattern, encoded, 0)
                )
        self._matched.update(found)
        return self.rules[max(found)] if found else None

    def excludes(self, region: Region) -> bool:
        if region.kind == RegionKind.ARTIFICIAL:
            return False
        by_file, by_name = self._last_match(region, "file"), self._last_match(region, "name", "symbol")
        if quick := self._last_match(region, *_TYPED):
            return quick.excludes
        return any(rule and rule.excludes for rule in (by_file, by_name))

    def insists_on(self, region: Region) -> bool:
        """Whether `--include` or `--args` names it, which also exempts it from throttling."""
        quick = self._last_match(region, *_TYPED)
        return quick is not None and not quick.excludes

    def captures(self, region: Region) -> bool:
        """Whether `--args` names it."""
        return self._last_match(region, "args") is not None

    def capturing(self, patterns: Sequence[str]) -> "Filter":
        """These rules, with other patterns for `--args`."""
        others = [rule for rule in self.rules if rule.subject != "args"]
        return Filter(others + [Rule(pattern, False, "args", "--args") for pattern in patterns])

    def warnings(self, typed: bool | None = None) -> list[str]:
        """About the patterns that have matched no region so far: all, the quick ones, or the file's."""
        idle = [
            f"{rule.pattern} ({rule.origin})"
            for index, rule in enumerate(self.rules)
            if index not in self._matched and typed in (None, rule.subject in _TYPED)
        ]
        if not idle:
            return []
        return [f"These patterns match no function: {some(idle, 5)}."]


def _tokens(text: str, name: str) -> Iterator[tuple[str, str]]:
    """Each word, and where it stands."""
    for number, line in enumerate(text.split("\n"), 1):
        for token in _TOKEN.findall(line):
            if token.startswith("#"):
                break
            if (len(token) - len(token.rstrip("\\"))) % 2:
                raise TimeloomError(f"{name}, line {number}: a backslash ends the line. Remove it.")
            yield token, f"{name}, line {number}"


def parse_rules(text: str, name: str) -> list[Rule]:
    rules: list[Rule] = []
    block = action = ""
    mangled = False
    for token, origin in _tokens(text, name):
        stem, _, edge = token.rpartition("_")
        problem = ""
        if stem in _BLOCKS and edge == "BEGIN":
            problem = block and f"{token} comes before {block}_END. Close that block first"
            block, action = stem, ""
        elif stem in _BLOCKS and edge == "END":
            problem = "" if block == stem else f"{token} has no {stem}_BEGIN. Check the blocks' names"
            block = action = ""
        elif not block:
            problem = (
                f"{token[:60]!r} is outside any block. Begin with {_BLOCKS[1]}_BEGIN, or make it a # comment"
            )
        elif token in ("EXCLUDE", "INCLUDE"):
            action, mangled = token, False
        elif not action:
            problem = f"{token[:60]!r} follows neither EXCLUDE nor INCLUDE. Put one of them before it"
        elif token in ("MANGLED", "DEMANGLED"):
            problem = "" if block == _BLOCKS[1] else f"{token} applies to regions, not to files. Remove it"
            mangled = token == "MANGLED"
        else:
            subject: Subject = "file" if block == _BLOCKS[0] else "symbol" if mangled else "name"
            rules.append(Rule(token, action == "EXCLUDE", subject, origin))
        if problem:
            raise TimeloomError(f"{origin}: {problem}.")
    return rules


def load_filter(file: Path | None = None, exclude: Iterable[str] = (), include: Iterable[str] = ()) -> Filter:
    """The rules of `--filter`, then `--exclude`, then `--include`."""
    rules = parse_rules(read_text(file, 64, "filter"), str(file)) if file else []
    rules += [Rule(pattern, True, "quick", "--exclude") for pattern in exclude]
    return Filter(rules + [Rule(pattern, False, "quick", "--include") for pattern in include])


def escaped(name: str) -> str:
    """A pattern that matches this name alone."""
    pattern = re.sub(r"[\r\n]", "?", re.sub(r"[ \t\[\]*!?#\\]", r"\\\g<0>", name))
    keyword = name in ("EXCLUDE", "INCLUDE", "MANGLED", "DEMANGLED") or name.rpartition("_")[0] in _BLOCKS
    return f"[{name[0]}]{pattern[1:]}" if keyword else pattern
