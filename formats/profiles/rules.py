"""A team's rules file: which functions make up a component, share a name, or count as their callers.

Once rules are applied, name a region by `selection.regions(trace)[index]`, and not by `trace.regions`.
"""

import fnmatch
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from timeloom.formats.base.arrays import Flags
from timeloom.formats.base.names import plain_name
from timeloom.formats.base.toml_files import Keys, Places, Table, as_list, read_toml
from timeloom.formats.model import FIXED_REGIONS, Region, RegionKind
from timeloom.formats.query.selection import Renaming, Selection, module_name
from timeloom.formats.query.trace import Trace

OTHER = "[other]"  # The component of the functions that no rule claims.

_CLONE = re.compile(r"(?: \[clone [^\]]*\]|\.(?:isra|constprop|part|cold|lto_priv|llvm)(?:\.\d+)*)+$")
_MOST_WARNINGS = 5


def _function_spellings(region: Region) -> Iterable[str]:
    name = _CLONE.sub("", region.name)
    return region.name, name, plain_name(name), region.symbol


def _file_spellings(region: Region) -> Iterable[str]:
    """With its tails, because where the sources were checked out differs from build to build."""
    parts = region.file.split("/")
    return ("/".join(parts[first:]) for first in range(len(parts)))


def _module_spellings(region: Region) -> Iterable[str]:
    parts = module_name(region.module).split(".")
    return region.module, *(".".join(parts[: last + 1]) for last in range(len(parts)))


_SUBJECTS: dict[str, Callable[[Region], Iterable[str]]] = {
    "function": _function_spellings,
    "file": _file_spellings,
    "module": _module_spellings,
}


@dataclass(frozen=True)
class Pattern:
    subject: str
    text: str
    line: int


@dataclass(frozen=True)
class Rule:
    """It fits a function if, for each subject that it has patterns for, one of them matches."""

    kind: str
    name: str  # Empty for a fold.
    patterns: tuple[Pattern, ...]
    line: int


class _Judge:
    """Matches rules against the regions of one trace, and notes those that are of no use."""

    def __init__(self, regions: Sequence[Region]) -> None:
        self._regions = regions
        self._spellings: dict[str, dict[str, list[int]]] = {}
        self.complaints: list[tuple[int, str]] = []

    def _spelled(self, subject: str) -> dict[str, list[int]]:
        if subject not in self._spellings:
            found = self._spellings[subject] = defaultdict(list)
            for index, region in enumerate(self._regions):
                if region.kind != RegionKind.ARTIFICIAL or region.module:
                    for spelling in set(_SUBJECTS[subject](region)) - {""}:
                        found[spelling].append(index)
        return self._spellings[subject]

    def also_call(self, index: int, name: str) -> None:
        self._spelled("function").setdefault(name, []).append(index)

    def _matches(self, pattern: Pattern) -> list[int]:
        spelled = self._spelled(pattern.subject)
        texts = [pattern.text]  # A name pasted from a table matches itself, with its `*` and `[]`.
        if re.search(r"[*?\[]", pattern.text):
            texts += filter(re.compile(fnmatch.translate(pattern.text)).match, spelled)
        return [index for text in texts for index in spelled.get(text, ())]

    def _fits(self, rule: Rule) -> Flags:
        hits = {pattern.subject: np.zeros(len(self._regions), np.bool_) for pattern in rule.patterns}
        idle = []
        for pattern in rule.patterns:
            hits[pattern.subject][matches := self._matches(pattern)] = True
            if not matches:
                idle.append((pattern.line, f"the {pattern.subject} pattern {pattern.text!r} matches nothing"))
        fits: Flags = np.logical_and.reduce(list(hits.values()))
        if not idle and not fits.any():
            idle.append((rule.line, f"no function fits all the keys of this {rule.kind} rule"))
        self.complaints += idle
        return fits

    def first_fits(self, rules: Iterable[Rule]) -> dict[int, str]:
        """For each region that any rule fits, the name in the first that does."""
        names: dict[int, str] = {}
        for rule in rules:
            fits = np.flatnonzero(self._fits(rule)).tolist()
            free = [index for index in fits if index not in names]
            if fits and not free and rule.name:
                self.complaints.append((rule.line, f"earlier rules take all the functions of {rule.name!r}"))
            names.update(dict.fromkeys(free, rule.name))
        return names


def _joint(name: str, members: list[Region]) -> Region:
    """What the functions that share a row have in common."""
    module, file, place = (
        len(set(values)) == 1
        for values in zip(*((r.module, r.file, (r.file, r.line)) for r in members), strict=True)
    )
    first = members[0]
    return Region(name, "", first.module * module, first.file * file, first.line * place, first.kind)


def _renaming(regions: Sequence[Region], names: dict[int, str], dropped: Flags) -> Renaming:
    """A function that already has one of the new names joins that row."""
    members: dict[str, list[int]] = {name: [] for name in names.values()}
    for index in range(len(FIXED_REGIONS), len(regions)):
        if not dropped[index] and (name := names.get(index, regions[index].name)) in members:
            members[name].append(index)
    renamed, rows = list(regions), np.arange(len(regions))
    for name, indices in members.items():
        if indices:
            rows[indices], joint = indices[0], _joint(name, [regions[index] for index in indices])
            for index in indices:
                renamed[index] = joint
    return Renaming(renamed, rows)


@dataclass(frozen=True)
class Rules:
    path: Path
    rules: tuple[Rule, ...]

    def _of(self, kind: str) -> list[Rule]:
        return [rule for rule in self.rules if rule.kind == kind]

    @property
    def has_components(self) -> bool:
        return bool(self._of("component"))

    def apply(self, trace: Trace, selection: Selection | None = None) -> Selection:
        """The selection with these rules in force, and with warnings of those that match nothing."""
        selection, judge = selection or Selection(), _Judge(trace.regions)
        dropped = np.zeros(len(trace.regions), np.bool_)
        dropped[folded := list(judge.first_fits(self._of("fold")))] = True
        if selection.dropped is not None:
            dropped |= selection.dropped
        if folded:
            selection = replace(selection, dropped=dropped, folds=True)
        if names := judge.first_fits(self._of("rename")):
            selection = replace(selection, dropped=dropped, renaming=_renaming(trace.regions, names, dropped))
        if self.has_components:
            for index, name in names.items():
                judge.also_call(index, name)
            claimed = judge.first_fits(self._of("component"))
            others = (claimed.get(index, OTHER) for index in range(len(FIXED_REGIONS), len(trace.regions)))
            selection = replace(selection, components=[*(region.name for region in FIXED_REGIONS), *others])
        warnings = [f"{self.path}, line {line}: {text}." for line, text in sorted(judge.complaints)]
        if (more := len(warnings) - _MOST_WARNINGS) > 1:
            warnings[_MOST_WARNINGS:] = [f"{self.path}: {more:,} more rules or patterns match nothing."]
        return replace(selection, warnings=(*selection.warnings, *warnings))


class _Patterns(Table):
    function: str | list[str] | None = None
    file: str | list[str] | None = None
    module: str | list[str] | None = None


class _Named(_Patterns, kw_only=True):
    name: str


class _File(Table):
    component: list[_Named] = []
    rename: list[_Named] = []
    fold: list[_Patterns] = []


def _rule(table: _Patterns, at: Keys, places: Places) -> Rule:
    name = table.name if isinstance(table, _Named) else ""
    if isinstance(table, _Named) and not name.strip():
        raise places.error((*at, "name"), "is empty. Give the name to show")
    if name == OTHER or any(name == region.name for region in FIXED_REGIONS):
        raise places.error((*at, "name"), f"cannot be {name!r}, which has its own meaning. Choose another")
    patterns = []
    for subject in _SUBJECTS:
        texts = as_list(given := getattr(table, subject))
        if given is not None and not (texts and all(texts)):
            raise places.error((*at, subject), "is empty or has an empty pattern. Fill it in, or remove it")
        patterns += [Pattern(subject, text, places.line((*at, subject, n))) for n, text in enumerate(texts)]
    if not patterns:
        raise places.error(at, "does not say which functions it means. Add `function`, `file` or `module`")
    return Rule(str(at[0]), name, tuple(patterns), places.line(at))


def load_rules(path: Path) -> Rules:
    top, places = read_toml(path, _File)
    rules = tuple(
        _rule(table, (kind, position), places)
        for kind in top.__struct_fields__
        for position, table in enumerate(getattr(top, kind))
    )
    if not rules:
        raise places.error((), "has no rules. Add a [[component]], a [[rename]] or a [[fold]]")
    return Rules(path, rules)
