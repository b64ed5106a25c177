"""What the words of --probe and --args name."""

import difflib
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.symbols.debug import possible_debug_files
from timeloom.formats.symbols.elf import Symbol
from timeloom.recorder.patching.binaries import Binary, Program, library_pattern

_IN_LIBRARY = re.compile(r"([^:\[(<]+):(?!:)(.*)", re.DOTALL)
# Runtimes that copy a stack to another address, so that no call can be known by its place there.
_MOVES_STACKS = {"__morestack": "has split stacks", "caml_try_realloc_stack": "is an OCaml 5 program"}
_INTERPRETER = re.compile(r"python[\d.]*[a-z]*(-dbg)?")
# A pattern means their functions only if it names the library.
_SYSTEM_LIBRARY = re.compile(
    r"ld[.-]|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|c\+\+(abi)?|gfortran|python[\w.]*)[.-]"
)


class Word(NamedTuple):
    library: str | None  # None for the executable.
    pattern: str

    @classmethod
    def of(cls, text: str) -> "Word":
        qualified = _IN_LIBRARY.fullmatch(text)
        return cls(qualified[1], qualified[2]) if qualified else cls(None, text)

    def names_file(self, path: str) -> bool:
        """A name stands for a file of that name wherever it lies, as a program may bring its own copy."""
        if self.library is None or "/" in self.library:
            return self.library is not None and os.path.realpath(self.library) == path
        return bool(library_pattern(self.library).fullmatch(os.path.basename(path)))

    def symbols(self, binary: Binary) -> tuple[list[Symbol], bool]:
        """As `Binary.find`. It is an error if there are none."""
        symbols, is_pattern = binary.find(self.pattern)
        if symbols:
            return symbols, is_pattern
        if near := difflib.get_close_matches(self.pattern, binary.spellings):
            remedy = f"Did you mean {' or '.join(near)}?"
        else:
            remedy = "It may be inlined or stripped: `nm -C` and `nm -CD` list the names."
        if not self.library and any(stub.name == f"{self.pattern}@plt" for stub in binary.elf.stubs):
            remedy = f"It calls one in a library: pass --probe LIBRARY:{self.pattern}."
        raise TimeloomError(f"{binary.path} has no function {self.pattern!r}. {remedy}")


def _homes(pattern: str, program: Program, binary_at: Callable[[str], Binary]) -> Iterator[str]:
    """The executable if it has such a function, or else its libraries that have one and debug information."""
    if _INTERPRETER.fullmatch(os.path.basename(program.executable)):
        return
    with suppress(TimeloomError):  # A script has no functions.
        if binary_at(program.executable).find(pattern)[0]:
            yield program.executable
            return
        for path in (path for name, path in program.libraries.items() if not _SYSTEM_LIBRARY.match(name)):
            binary = binary_at(path)
            if (binary.elf.has_dwarf or possible_debug_files(binary.elf)) and binary.find(pattern)[0]:
                yield path


def captured_words(texts: Sequence[str], program: Program) -> list[tuple[str, Word]]:
    """The native functions that the words of --args may mean. Any word may also mean Python's."""
    found, binary_at = [], cache(Binary)
    for text in texts:
        if (word := Word.of(text)).library:
            found.append((text, word))
        else:
            found += [(text, Word(path, text)) for path in _homes(text, program, binary_at)]
    return found


def check_binary(binary: Binary) -> None:
    if not binary.is_x86_64:
        raise TimeloomError(
            f"--probe reads only x86-64 code, and {binary.path} has none."
            " Use samples, or `timeloom instrument`."
        )
    moves = (_MOVES_STACKS[each.name] for each in binary.symbols if each.name in _MOVES_STACKS)
    if cause := "is a Go program" if binary.is_go else next(moves, ""):
        raise TimeloomError(
            f"{binary.path} {cause}, whose calls move between threads and stacks, so --probe cannot time"
            " them. Use samples."
        )
