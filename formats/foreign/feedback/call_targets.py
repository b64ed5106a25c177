"""Which functions each call reaches, and how often.

The instruction names the target of a direct call. Stacks have each function's callers but not the addresses
of their calls, so a call through a pointer gets targets only where it is its caller's only busy one.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from timeloom.formats.foreign.feedback.bodies import Site
from timeloom.formats.foreign.feedback.samples import Sampled
from timeloom.formats.model import NONE, Region
from timeloom.formats.profiles.totals import totals
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import StackSums
from timeloom.formats.symbols.instructions import Branch

_Key = tuple[str, str]  # A function's name and file, which are the same in every copy of its module.
_Caller = tuple[_Key, ...]  # A function, and then those that are inlined at the call.


def _key(region: Region) -> _Key:
    return region.name, region.file


@dataclass
class _Function:
    name: str = ""
    entered: int = 0
    inlined: set[str] = field(default_factory=set)
    calls: set[_Key] = field(default_factory=set)
    jumps_to: set[_Key] = field(default_factory=set)


class CallTargets:
    def __init__(self, trace: Trace, sampled: Sampled) -> None:
        self._trace, self._sampled, self._module = trace, sampled, sampled.module
        self._functions = defaultdict[_Key, _Function](_Function)
        self._direct: dict[tuple[Site, int], int] = {}
        self._indirect = defaultdict[_Caller, dict[Site, int]](dict)

    def add_function(self, entry: int, name: str, entered: int, inlined: set[str]) -> None:
        function = self._functions[_key(self._module.function(entry))]
        function.name, function.entered = name, function.entered + entered
        function.inlined |= inlined

    def add_branch(self, address: int, branch: Branch, site: Site | None, count: int) -> None:
        """A call, or a jump that leaves its function."""
        if branch.target is not None:
            caller = self._functions[_key(self._module.function(address))]
            callee = _key(self._module.function(branch.target))
            (caller.calls if branch.kind == "call" else caller.jumps_to).add(callee)
            if site and count:
                self._direct[site, branch.target] = max(count, self._direct.get((site, branch.target), 0))
        elif site and count:
            sites = self._indirect[tuple(map(_key, self._module.frames_at(address)[0]))]
            sites[site] = max(count, sites.get(site, 0))

    def counts(self) -> Iterator[tuple[Site, str, int]]:
        for (site, target), count in self._direct.items():
            region = self._module.function(target)
            known = self._functions.get(_key(region), _Function())
            if name := known.name or region.symbol.removesuffix("@plt"):
                yield site, name, count
        for caller, shares in self._shares().items():
            ((site, count),) = self._indirect[caller].items()
            own, plain = self._functions[caller[0]], self._reached_directly(caller[0])
            callees = ((self._functions[key], share) for key, share in shares.items() if key not in plain)
            calls = {
                each.name: each.entered * share for each, share in callees if each.name not in own.inlined
            }
            scale = count / max(count, sum(calls.values()))
            yield from ((site, name, round(scale * estimate)) for name, estimate in calls.items())

    def _reached_directly(self, caller: _Key) -> set[_Key]:
        """A tail call puts a function right below its caller's caller."""
        found: set[_Key] = set()
        pending = set(self._functions[caller].calls)
        while pending:
            found.add(key := pending.pop())
            pending |= self._functions.get(key, _Function()).jumps_to - found
        return found

    def _shares(self) -> dict[_Caller, dict[_Key, float]]:
        """For each caller with one call through a pointer, its share of the samples of each callee."""
        by_innermost = defaultdict(list)
        for caller, sites in self._indirect.items():
            if len(sites) == 1:
                by_innermost[caller[-1]].append(caller)
        trace, selection = self._trace, self._sampled.selection
        sums = totals(trace, StackSums, selection.tracks(trace), *selection.window)
        tree, places = trace.stacks.part(sums.stack)
        if not by_innermost or not len(tree):
            return {}
        inclusive = tree.subtree_sums(np.bincount(places, sums.samples, len(tree)).astype(np.int64)[None])[0]
        keys = [_key(region) if region.module in self._sampled.paths else None for region in trace.regions]
        parents, regions = tree.parent.tolist(), tree.region.tolist()

        def ends_with(node: int, caller: _Caller) -> bool:
            for key in reversed(caller):
                if node == NONE or keys[regions[node]] != key:
                    return False
                node = parents[node]
            return True

        whole, parts = Counter[_Key](), defaultdict[_Caller, Counter[_Key]](Counter)
        for parent, region, samples in zip(parents, regions, inclusive.tolist(), strict=True):
            if (callee := keys[region]) and callee in self._functions and samples:
                whole[callee] += samples
                above = keys[regions[parent]] if parent != NONE else None
                for caller in by_innermost.get(above, ()) if above else ():
                    parts[caller][callee] += samples * ends_with(parent, caller)
        return {caller: {key: n / whole[key] for key, n in part.items()} for caller, part in parts.items()}
