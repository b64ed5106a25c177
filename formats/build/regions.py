"""The table of regions while a trace is built."""

import numpy as np

from timeloom.formats.base.arrays import Ints
from timeloom.formats.build import roles
from timeloom.formats.model import FIXED_REGIONS, WRAPPER, Region, RegionKind

# Compilers add suffixes to the first. A build that dispatches by tail calls has one of the second per opcode.
_EVALUATORS = ("_PyEval_EvalFrameDefault", "_TAIL_CALL_")
_OPENMP_BODY = "__kmp_invoke_microtask"  # Where LLVM's runtime calls a parallel region's code.


class RegionTable:
    """Gives equal regions one index, and knows each one's role in weaving."""

    def __init__(self) -> None:
        self.regions: list[Region] = []
        self._indices: dict[Region, int] = {}
        self._interpreters: set[str] = set()
        self._roles: roles.Roles = np.empty(0, np.int8)
        self._functions = np.empty(0, np.int64)
        self._python: dict[tuple[str, str, int], int] = {}
        for region in FIXED_REGIONS:
            self.index(region)

    def __len__(self) -> int:
        return len(self.regions)

    def index(self, region: Region) -> int:
        index = self._indices.setdefault(region, len(self.regions))
        if index == len(self.regions):
            self.regions.append(region)
            if region.name.startswith(_EVALUATORS[0]) and region.module not in self._interpreters:
                self._interpreters.add(region.module)
                self._roles = self._roles[:0]
        return index

    def _role(self, region: Region) -> int:
        if region.kind == RegionKind.PYTHON:
            return roles.INTERPRETED
        if region.kind == RegionKind.LIBRARY:
            return roles.WRAPPED
        if region == WRAPPER or region.name == _OPENMP_BODY:
            return roles.WRAPPER
        if region.kind == RegionKind.MANUAL:
            return roles.NAMED
        if region.in_openmp_runtime:
            return roles.RUNTIME
        if region.module in self._interpreters and region.module:
            return roles.EVALUATOR if region.name.startswith(_EVALUATORS) else roles.INTERPRETER
        return roles.NATIVE

    def all_roles(self) -> roles.Roles:
        if self._roles.size < len(self.regions):
            new = np.array([self._role(region) for region in self.regions[self._roles.size :]], np.int8)
            self._roles = np.concatenate([self._roles, new])
        return self._roles

    def functions(self) -> Ints:
        """For each region, the first that is the same function. A Python module can change its name."""
        if (known := self._functions.size) < len(self.regions):
            new = [
                self._python.setdefault((region.name, region.file, region.line), index)
                if region.kind == RegionKind.PYTHON
                else index
                for index, region in enumerate(self.regions[known:], known)
            ]
            self._functions = np.concatenate([self._functions, new])
        return self._functions
