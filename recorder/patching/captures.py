"""What --args reads in one module."""

from collections import defaultdict
from collections.abc import Collection
from functools import cached_property
from pathlib import Path

from timeloom.formats.base.names import plain_name
from timeloom.formats.symbols.module import Module
from timeloom.formats.symbols.signatures import NoSignatures, read_signatures
from timeloom.recorder.patching.exits import Unprobeable
from timeloom.recorder.patching.functions import Function
from timeloom.recorder.patching.own_hooks import own_hooks
from timeloom.recorder.patching.pieces import Pieces
from timeloom.recorder.patching.values import Values, values_of


class Captures:
    """`omitted` names the values that are not logged, by the reason. A second sentence is the remedy."""

    def __init__(self, pieces: Pieces, starts: Collection[int]) -> None:
        self._pieces, self._binary = pieces, pieces.binary
        self.omitted: dict[str, list[str]] = defaultdict(list)
        self.lacks_files = False  # Whether another run may find more of the DWARF.
        self._unknown = "a function has no types in the debug information. Compile it with -g"
        try:
            self._signatures, missing = read_signatures(self._binary.elf, Path(self._binary.path), starts)
        except NoSignatures as cause:
            self._signatures, missing, self._unknown = {}, [], str(cause)
        if missing:
            self.lacks_files, self._unknown = True, f"the debug information lacks {missing[0]}"

    @cached_property
    def _module(self) -> Module:
        return Module(self._binary.path, self._binary.elf)

    def _omit(self, reason: str, start: int, name: str = "") -> None:
        self.omitted[reason].append(f"{name} of " * bool(name) + plain_name(self._binary.name_at(start)))

    def _values(self, start: int) -> Values | None:
        if ".part" in self._binary.names.get(start, ""):
            self._omit("a call enters a part that the compiler split off a function", start)
        elif start not in self._signatures:
            self._omit(self._unknown, start)
        else:
            (values, omitted), *others = (values_of(self._pieces, start, s) for s in self._signatures[start])
            if all(values == other for other, _ in others):
                for reason, name in omitted:
                    self._omit(reason, start, name)
                return values if values.arguments or values.result else None
            self._omit("functions with different parameters share their code", start)
        return None

    def of(self, function: Function) -> tuple[Values | None, set[int]]:
        """Its values, and the calls of hooks that its stubs replace. None leaves it to its hooks."""
        start = function.body.start
        if not (values := self._values(start)) or not function.calls(self._binary.hooks):
            return values, set()
        try:
            return values, own_hooks(
                self._binary, function, lambda at: len(self._module.frames_at(at)[0]) > 1
            )
        except Unprobeable as cause:
            self._omit(str(cause), start)
            return None, set()
