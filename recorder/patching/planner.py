"""Answers the probe's question about each module of a run: with a plan, or that there is none."""

import hashlib
import os
import pickle
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from timeloom.formats import symbols as naming
from timeloom.formats.base.c_enums import enums
from timeloom.formats.base.caches import cache_folder, prune
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.libraries import library
from timeloom.formats.base.names import some
from timeloom.formats.base.outputs import whole_file
from timeloom.formats.filters import Filter
from timeloom.formats.model import Notice, Region
from timeloom.formats.symbols.debug import possible_debug_files
from timeloom.formats.symbols.debuginfod import no_downloads
from timeloom.formats.symbols.module import Module
from timeloom.recorder.patching.binaries import Binary, Program
from timeloom.recorder.patching.seccomp import trusted_filters
from timeloom.recorder.patching.wishes import Plan, Progress, Wish, no_progress
from timeloom.recorder.patching.words import Word, check_binary

_RUNTIME = re.compile(r"(lib(c|stdc\+\+|c\+\+abi)|ld)[.-]")  # These have landings, or load modules.
_LOADER = re.compile(r"ld[.-]")
_CACHE_BYTES = 500 << 20
_NAMED = 3
_INTERPRETER = Notice(
    "patched-python", "The interpreter's own functions are logged, and so Python's are not."
)


@cache
def _planners_digest() -> bytes:
    """A plan is good only for the code that made it, and for the probe that it was made for."""
    folders = Path(__file__).parent, Path(naming.__file__).parent
    files = *(file for folder in folders for file in sorted(folder.glob("*.py"))), library("probe")
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).digest()


def _version(path: str) -> object:
    """It differs once a file is rebuilt."""
    with suppress(OSError):
        status = os.stat(path)
        return status.st_ino, status.st_size, status.st_mtime_ns
    return None


def _cached_plan(binary: Binary, wish: Wish, progress: Progress) -> Plan:
    # A stripped copy has the same build id, and fewer names to go by.
    names = (
        len(binary.elf.symbols),
        binary.elf.has_dwarf,
        [file.stat().st_size for file in possible_debug_files(binary.elf)],
    )
    identity = binary.elf.build_id or hashlib.sha256(binary.data).hexdigest(), names
    asked = (
        wish.everything,
        wish.watches_seccomp,
        *map(sorted, (wish.functions, wish.excluded, wish.kept, wish.captured)),
    )
    key = hashlib.sha256(_planners_digest() + repr((identity, asked)).encode()).hexdigest()
    file = (folder := cache_folder("plans")) and folder / f"{key}.plan"
    with suppress(OSError, pickle.UnpicklingError, EOFError):
        if file and isinstance(plan := pickle.loads(file.read_bytes()), Plan):
            return plan
    from timeloom.recorder.patching.plan import make_plan

    done = [0.0]
    with progress(f"analysing {os.path.basename(binary.path)}, which later runs will reuse", lambda: done[0]):
        plan = make_plan(binary, wish, lambda share: done.__setitem__(0, share))
    if file and plan.is_final:
        with suppress(OSError, TimeloomError):
            with whole_file(file, force=True) as temporary:
                temporary.write_bytes(pickle.dumps(plan))
            prune(file, _CACHE_BYTES)
    return plan


class Planner:
    """The modules that can be found beforehand are analysed at once, so that a mistake shows before the run.

    `leftovers` has an error for each function that is named outright and cannot be patched.
    `captured` has the words of --args that may name native functions, each with what it means.
    """

    def __init__(
        self,
        words: Sequence[str],
        program: Program,
        rules: Filter,
        progress: Progress = no_progress,
        captured: Sequence[tuple[str, Word]] = (),
    ) -> None:
        self._captured = [(text, word, self._foreseen(word, program)) for text, word in captured]
        self._words, self._rules, self._progress = {word: Word.of(word) for word in words}, rules, progress
        self._executable = program.executable
        self._plans: dict[tuple[str, object], tuple[Plan, list[tuple[Notice, int]]]] = {}
        self._descriptors: list[int] = []
        self._unmet = {text for text, word in self._words.items() if word.library}
        self._next_cell = 1  # The first is the watch.
        self.leftovers: list[TimeloomError] = []
        self.patched: list[str] = []  # Modules.
        self.excluded = 0
        self._notices: list[tuple[Notice, int]] = []
        self._known = {text: self._foreseen(word, program) for text, word in self._words.items()}
        self._trusted_filters = trusted_filters() if captured else 0
        for path in dict.fromkeys(filter(None, (*self._known.values(), *(row[2] for row in self._captured)))):
            self._plan(path)
        for name, path in program.libraries.items():
            with suppress(TimeloomError):
                if _RUNTIME.match(name):
                    self._plan(path)

    @property
    def expected(self) -> list[str]:
        """The modules that are to be patched, as far as their paths are known before the run."""
        probed = (self._known[text] or str(word.library) for text, word in self._words.items())
        return list(dict.fromkeys((*probed, *(path for _, _, path in self._captured if path))))

    def _foreseen(self, word: Word, program: Program) -> str | None:
        """None for a library that only the run can find."""
        return program.executable if word.library is None else program.library(word.library)

    def _words_for(self, path: str) -> dict[str, Word]:
        return {t: word for t, word in self._words.items() if self._known[t] == path or word.names_file(path)}

    def captures_in(self, path: str) -> list[tuple[str, Word]]:
        return [
            (text, word) for text, word, known in self._captured if known == path or word.names_file(path)
        ]

    def _wish(self, binary: Binary) -> tuple[Wish, set[int], set[int]]:
        """Also the functions that are named outright, and those that a pattern other than `*` names."""
        words = self._words_for(binary.path)
        named, matched, captured = set[int](), set[int](), set[int]()
        for text, word in self.captures_in(binary.path):
            symbols, is_pattern = binary.find(word.pattern)
            captured.update(start for symbol in symbols for start in binary.with_parts(symbol))
            named |= {symbol.start for symbol in symbols if not is_pattern}
            if word.pattern != "*":
                matched |= {start for symbol in symbols for start in binary.with_parts(symbol)}
            if symbols:
                self._rules.captures(Region(text))  # Else the filter would warn that it matches nothing.
        if words or captured:
            check_binary(binary)
            if _LOADER.match(os.path.basename(binary.path)) or binary.has_text_relocations:
                raise TimeloomError(
                    f"{binary.path} cannot be patched, as the loader changes or runs its code. Use samples."
                )
        everything = any(word.pattern == "*" for word in words.values())
        for word in words.values():
            symbols, is_pattern = ([], True) if word.pattern == "*" else word.symbols(binary)
            matched.update(start for symbol in symbols for start in binary.with_parts(symbol))
            named |= {symbol.start for symbol in symbols if not is_pattern}
        judged = {*matched, *binary.elf.function_starts()} if everything else matched
        regions = {}
        if self._rules and (judged := judged - captured):
            with no_downloads():
                regions = dict(
                    zip(judged, map(Module(binary.path, binary.elf).function, judged), strict=True)
                )
        excluded = frozenset(start for start, region in regions.items() if self._rules.excludes(region))
        kept = frozenset(start for start, region in regions.items() if self._rules.insists_on(region))
        watches = binary.is_libc and bool(self._captured)
        wish = Wish(
            everything, frozenset(matched | captured), excluded, kept | captured, frozenset(captured), watches
        )
        return wish, named, matched

    def _remarks(self, binary: Binary, plan: Plan, matched: set[int]) -> Iterator[tuple[Notice, int]]:
        name, reasons = os.path.basename(binary.path), defaultdict(list)
        if plan.patched or plan.refused:
            total = len(plan.patched) + len(plan.refused)
            yield (
                Notice("patched", f"Functions of {name} that are patched: {{count}} of {total:,}."),
                len(plan.patched),
            )
        for start, reason in plan.refused.items():
            reasons[reason, start in matched and reason != binary.HOOKED].append(start)
        for (reason, asked), starts in reasons.items():
            names = ", ".join(binary.name_at(start) for start in starts[:_NAMED])
            text = f"Not patched in {name}, and so only sampled, where {reason}: {{count}}, such as {names}."
            yield Notice("not-probed" if asked else "not-patched", text, missing=asked), len(starts)
        for reason, values in plan.omitted.items():
            problem, _, remedy = reason.partition(". ")
            names = some(list(dict.fromkeys(values)), _NAMED)
            text = f"--args leaves values out in {name}, where {problem}: {names}."
            yield Notice("arguments-left-out", text + f" {remedy}." * bool(remedy)), 1
        if plan.patches_interpreter:
            yield _INTERPRETER, 1

    def _plan(self, path: str) -> tuple[Plan, list[tuple[Notice, int]]]:
        if (key := (path, _version(path))) not in self._plans:
            binary = Binary(path)
            wish, named, matched = self._wish(binary)
            plan = _cached_plan(binary, wish, self._progress)
            for start in sorted(named & plan.refused.keys()):
                if (reason := plan.refused[start]) != binary.HOOKED:
                    problem = f"cannot probe {binary.name_at(start)}: {reason}."
                    self.leftovers.append(TimeloomError(f"{problem} Probe its caller instead."))
            self.excluded += len(wish.excluded)
            self._plans[key] = plan, list(self._remarks(binary, plan, matched))
        return self._plans[key]

    def descriptor_for(self, path: str) -> int | None:
        """That of a module's plan, which stays open until `close`."""
        self._unmet -= set(words := self._words_for(path))
        met = bool(words or self.captures_in(path))
        if not met and not _RUNTIME.match(os.path.basename(path)):
            return None
        try:
            plan, remarks = self._plan(path)
            if self._next_cell + len(plan.patched) > enums("arena.h").MAX_CELLS:
                raise TimeloomError(
                    f"it takes the patched functions past their limit of {enums('arena.h').MAX_CELLS:,}."
                )
        except Exception as error:  # The program is waiting, and runs as well unpatched.
            self._notices += [(Notice("not-probed", f"{path} is not patched: {error}", True), 1)] * met
            return None
        self._notices += remarks
        self.patched += [path] * bool(plan.patched)
        if not plan.image:
            return None
        descriptor = self._share(plan.placed(path, self._next_cell, self._trusted_filters))
        self._next_cell += len(plan.patched)
        return descriptor

    def _share(self, image: bytes) -> int:
        """The name says which descriptor it is, so that the sampler can read it."""
        self._descriptors.append(descriptor := os.open(os.devnull, os.O_RDONLY))
        with open(os.memfd_create(f"timeloom-stubs-{descriptor}"), "wb") as file:
            file.write(image)
            os.dup2(file.fileno(), descriptor, inheritable=False)
        return descriptor

    def notices(self) -> list[tuple[Notice, int]]:
        text = "No library was loaded that --probe {} names, so it has no calls."
        return self._notices + [
            (Notice("library-unloaded", text.format(word)), 1) for word in sorted(self._unmet)
        ]

    def close(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.pop())
