"""Answers the probe during a run. It knows no names, so it asks about each new function and module."""

import os
import re
import shutil
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Self

from timeloom.formats.base.names import plain_name, some
from timeloom.formats.filters import Filter
from timeloom.formats.model import Notice, Region, RegionKind
from timeloom.formats.run import Run
from timeloom.formats.spool.definitions import Defined, Definition
from timeloom.formats.symbols.debuginfod import no_downloads
from timeloom.formats.symbols.elf import read_elf
from timeloom.formats.symbols.resolver import Symbols
from timeloom.recorder.drain import Drain, Treatment

if TYPE_CHECKING:
    from timeloom.recorder.patching.planner import Planner

_POLL_SECONDS = 0.02
_MAY_NAME_A_LINE = re.compile(r"(@|^\\?[!*?[]).*\d")


class _Unheard:
    """The trace is named anew when it is built, and its problems with names are noted then."""

    def __init__(self) -> None:
        self.run = Run()

    def note(self, notice: Notice, count: int = 1) -> None:
        pass


def unheard_symbols() -> Symbols:
    return Symbols(_Unheard())


class Judge:
    """A thread that answers the probe for as long as the `with` block lasts."""

    def __init__(self, drain: Drain, rules: Filter, program: str | None, planner: "Planner | None") -> None:
        self._drain, self._rules, self._planner = drain, rules, planner
        self._symbols = unheard_symbols()
        # The exact line of an OpenMP construct takes tenths of a second to find, and few patterns need it.
        self._quickly = not any(_MAY_NAME_A_LINE.search(rule.pattern) for rule in rules.rules)
        self._stopping = False
        self._failures = 0
        self._unread: dict[str, str] = {}  # The modules of functions that --args names, and has not patched.
        self._thread = threading.Thread(target=self._run, name="timeloom-judge", daemon=True)
        self.excluded = 0
        # Reading a large program's symbols takes long, and the program would wait for it.
        path = os.path.realpath(shutil.which(program) or program) if program else ""
        if rules and (elf := read_elf(Path(path))):
            with no_downloads():
                self._symbols.module(path, elf.build_id)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping = True
        self._thread.join()

    def _treatment(self, region: Region) -> int:
        if self._rules.excludes(region):
            self.excluded += 1
            return int(Treatment.EXCLUDE)
        if self._rules.captures(region):
            if region.kind == RegionKind.NATIVE and not (
                self._planner and self._planner.captures_in(region.module)
            ):
                self._unread[region.name] = region.module
            return int(Treatment.ARGUMENTS)
        return int(Treatment.KEEP if self._rules.insists_on(region) else Treatment.DEFAULT)

    @no_downloads()  # The program is waiting.
    def _verdict(self, asked: Definition) -> int:
        if asked.kind != Defined.MODULE:
            return self._treatment(asked.region(self._symbols, self._quickly))
        plan = self._planner.descriptor_for(asked.texts[0]) if self._planner else None
        return int(Treatment.DEFAULT if plan is None else Treatment.PATCH + plan)

    def _run(self) -> None:
        while not self._stopping:
            if asked := self._drain.next_definition(_POLL_SECONDS):
                try:
                    treatment = self._verdict(asked)
                except Exception:  # The program is waiting, so it gets an answer whatever went wrong.
                    self._failures += 1
                    treatment = Treatment.DEFAULT
                self._drain.judge(asked.id, treatment)

    def _unread_notices(self) -> Iterator[tuple[Notice, int]]:
        if self._unread:
            name, module = next(iter(self._unread.items()))
            text = (
                f"--args did not find these functions before the run, so they have no arguments:"
                f" {some(list(self._unread), 3)}. Unless they are always inlined, name their file, as in"
                f" --args '{module}:{plain_name(name)}'."
            )
            yield Notice("arguments-left-out", text), 1

    def notices(self) -> list[tuple[Notice, int]]:
        unjudged = Notice("unjudged", "Functions that could not be named were not filtered: {count}.")
        return [
            (unjudged, self._failures),
            *self._unread_notices(),
            *((Notice("idle-patterns", text), 1) for text in self._rules.warnings(typed=True)),
            # A rebuild with the same file leaves none of its functions to match.
            *((Notice("idle-rules", text), 1) for text in self._rules.warnings(typed=False)),
        ]
