"""From the words of `--probe` to the instructions that get a probe."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.filters import Filter
from timeloom.formats.model import Notice
from timeloom.formats.spool.uprobe_file import Exit, Site
from timeloom.formats.symbols.elf import Symbol
from timeloom.formats.symbols.module import Module, demangle
from timeloom.recorder.patching.binaries import Binary, Program
from timeloom.recorder.patching.exits import Body, Unprobeable, decode, longjmps
from timeloom.recorder.patching.words import Word, check_binary
from timeloom.recorder.uprobes.points import Point, points

MOST_FUNCTIONS = 256
_RUNTIME = re.compile(r"lib(c|stdc\+\+|c\+\+abi)[.-]")
_HOOKED = Notice("probed-hooks", "Functions that log themselves through their hooks got no uprobe: {count}.")


@dataclass(slots=True)
class Choice:
    """`points` are by path and offset in that file."""

    functions: list[tuple[str, str, int]] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    points: dict[tuple[str, int], Point] = field(default_factory=dict)
    notices: list[tuple[Notice, int]] = field(default_factory=list)

    def add(self, binary: Binary, symbol: Symbol, name: str, hooks_log: bool) -> None:
        if (function := (binary.path, binary.elf.build_id, symbol.start)) in self.functions:
            return
        if symbol.indirect:
            raise Unprobeable(Binary.PICKS)
        if not symbol.sized and symbol.end == symbol.start + 1:
            raise Unprobeable("its symbol does not say where it ends")
        body = Body(symbol.start, {at: decode(at, code) for at, code in binary.parts(symbol).items()})
        if hooks_log and not binary.hooks.isdisjoint(body.targets):
            self.notices.append((_HOOKED, 1))
            return
        for address, point in points(body, len(self.functions)).items():
            shared = self.points.setdefault((binary.path, binary.offset(address)), point)
            shared.site.enters = max(shared.site.enters, point.site.enters)
        self.functions.append(function)
        self.names.append(name)

    def add_landings(self, binary: Binary) -> None:
        """Where an exception or a longjmp comes to rest."""
        catches = [binary.offset(s.start) for s in binary.elf.symbols if s.name == "__cxa_begin_catch"]
        start, size, _ = binary.elf.segments[0]
        for offset in catches + [start + at for at in longjmps(binary.data[start : start + size])]:
            self.points.setdefault((binary.path, offset), Point(Site())).site.exit = Exit.UNWINDS


def choose(words: Sequence[str], program: Program, rules: Filter, hooks_log: bool) -> Choice:
    """`hooks_log` says whether an instrumented function is logged anyway."""
    choice, binaries = Choice(), cache(Binary)
    for word in words:
        library = (parsed := Word.of(word)).library
        if not (path := program.library(library) if library else program.executable):
            raise TimeloomError(
                f"the program has no library {library!r}. Give --probe its path, as PATH:SYMBOL."
            )
        check_binary(binary := binaries(path))
        symbols, is_pattern = parsed.symbols(binary)
        module = Module(binary.path, binary.elf)
        for symbol in symbols:
            if rules.excludes(region := module.function(symbol.start)):
                continue
            try:
                choice.add(binary, symbol, region.name, hooks_log)
            except Unprobeable as cause:
                problem = f"{demangle(symbol.name)}: {cause}"
                if not is_pattern:
                    raise TimeloomError(f"cannot probe {problem}. Probe its caller instead.") from None
                skipped = Notice(f"not-probed:{symbol.name}", f"Not probed, {problem}.", missing=True)
                choice.notices.append((skipped, 1))
            if len(choice.functions) > MOST_FUNCTIONS:
                raise TimeloomError(
                    f"uprobes take at most {MOST_FUNCTIONS} functions, and {word!r} makes it more. Narrow"
                    " it, or rebuild with `timeloom instrument`."
                )
    if choice.functions:
        runtimes = [path for name, path in program.libraries.items() if _RUNTIME.match(name)]
        for path in {*runtimes, *(path for path, _, _ in choice.functions)}:
            choice.add_landings(binaries(path))
    return choice
