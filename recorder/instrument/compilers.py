"""The flags that make a compiler call the probe."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Literal

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.names import some
from timeloom.formats.filters import Filter
from timeloom.formats.model import SYSTEM_HEADERS
from timeloom.recorder.instrument.clang_jobs import with_hooks
from timeloom.recorder.instrument.exclusions import exclusions, hooked_functions

Family = Literal["gcc", "clang"]

INCLUDE = Path(__file__).parents[1] / "include"  # Holds timeloom.h.

_LAUNCHERS = {"ccache", "sccache", "distcc", "icecc", "buildcache"}
_NO_LINK = {"-c", "-S", "-E", "-M", "-MM", "-r", "-Wl,-r", "-fsyntax-only"}
_NAMES: dict[Family, str] = {"clang": r"clang(\+\+)?", "gcc": r"gcc|g\+\+|gfortran"}
_SOURCE = re.compile(r".*\.(c|cc|cp|cpp|cxx|c\+\+|i|ii|m|mm|cu|hip|f|for|f\d\d)", re.IGNORECASE)
_C_SOURCE = re.compile(r".*\.(c|cc|cp|cpp|cxx|c\+\+)", re.IGNORECASE)


# gcc runs its assembler and linker through the wrapper too, and those need not wait for Python to start.
_COMPILER_ALONE = (
    'case ${1##*/} in cc1|cc1plus) exec "$0" -P -m timeloom.recorder.instrument.gcc_wrapper "$@";; esac; '
    'exec "$@"'
)


def _family_by_name(path: str) -> Family | None:
    for family, names in _NAMES.items():
        if re.fullmatch(rf"(.*-)?({names})(-[\d.]+)?", os.path.basename(path)):
            return family
    return None


def _family(compiler: str) -> Family:
    path = shutil.which(compiler)
    if not path:
        raise TimeloomError(f"cannot find the compiler {compiler}. Check its name and PATH.")
    if family := _family_by_name(os.path.realpath(path)) or _family_by_name(path):
        return family
    # A wrapper, such as mpicc, passes the question on to the compiler behind it.
    version = subprocess.run([path, "--version"], stdin=subprocess.DEVNULL, capture_output=True).stdout
    if re.search(rb"clang version|oneAPI DPC\+\+", version):
        return "clang"
    if b"Free Software Foundation" in version and not re.search(rb"GNU (?!Fortran|Toolchain)", version):
        return "gcc"
    raise TimeloomError(
        f"{compiler} is not gcc, gfortran or clang, nor a wrapper of one. Name one of those, or give your"
        " compiler its own -finstrument-functions."
    )


def _declared_system_headers(arguments: Sequence[str]) -> Iterator[str]:
    """The folders given with -isystem, but for those whose name would match the user's own files."""
    own = [os.getcwd() + "/", *(os.path.abspath(word) for word in arguments if _SOURCE.fullmatch(word))]
    for word, following in zip(arguments, [*arguments[1:], ""], strict=False):
        if word.startswith("-isystem"):
            folder = (word.removeprefix("-isystem") or following).rstrip("/") + "/"
            if os.path.isabs(folder) and not any(folder in path for path in own):
                yield folder.replace(",", r"\,")


def _compiles(arguments: Sequence[str]) -> bool:
    has_source = any(_SOURCE.fullmatch(word) or word.startswith(("@", "-x")) for word in arguments)
    return has_source and {"-E", "-M", "-MM", "-fsyntax-only"}.isdisjoint(arguments)


def _spare_hooks(arguments: Sequence[str]) -> list[str]:
    """For a link that must resolve every symbol, and has no C library to give it hooks."""
    given = set(arguments)
    if given.isdisjoint(("-nostdlib", "-nodefaultlibs", "-nolibc")) or given & _NO_LINK:
        return []
    strict = "-shared" not in given or any(re.search(r"\bdefs\b|no-undefined", word) for word in given)
    has_libc = any(re.fullmatch(r"-lc|.*/libc\.(a|so[.\d]*)", word) for word in given)
    return [str(INCLUDE / "timeloom_hooks.s")] if strict and not has_libc else []


def _filter_flags(
    family: Family, command: Sequence[str], rules: Filter, warn: Callable[[str], None]
) -> list[str]:
    """For a command that has the other flags already."""
    words, remedy = command[1:], "Pass the filter to `timeloom record` too."
    reads_stdin = any(word in ("-", "/dev/stdin") and last != "-o" for last, word in pairwise(command))
    if not _compiles(words):
        return []
    if family == "clang":
        warn(f"clang has no flag that leaves a function's hooks out, so they all stay. {remedy}")
        return []
    if reads_stdin:
        warn(f"a source on standard input cannot be read twice, so all its hooks stay. {remedy}")
        return []
    functions = hooked_functions(command)
    dropped = {function for function in functions if rules.excludes(function.region)}
    flags, left = exclusions(dropped, functions - dropped)
    if left:
        names = some(left, 3)
        warn(f"hooks stay in {names}: gcc could not leave them out without a function that is kept. {remedy}")
    return flags


def instrumented(
    command: Sequence[str],
    system_headers: bool = False,
    rules: Filter | None = None,
    warn: Callable[[str], None] = lambda _: None,
) -> list[str]:
    """A compiler's command line with the flags added. They come first, so that the user's own win.

    With `rules`, this runs the compiler once to learn which functions there are.
    """
    position = 0
    while os.path.basename(command[position]) in _LAUNCHERS and position + 1 < len(command):
        position += 1
    head, arguments = command[: position + 1], command[position + 1 :]
    family = _family(head[-1])
    flags = _spare_hooks(arguments)
    if any(map(_C_SOURCE.fullmatch, arguments)):
        flags += ["-idirafter", str(INCLUDE)]
    if family == "gcc":
        flags.append("-finstrument-functions")
        if not system_headers:
            excluded = ",".join([*SYSTEM_HEADERS, *_declared_system_headers(arguments)])
            flags.append(f"-finstrument-functions-exclude-file-list={excluded}")
    if rules:
        flags += _filter_flags(family, [head[-1], *flags, *arguments], rules, warn)
    if family == "clang":
        return with_hooks(head, [*flags, *arguments], system_headers, warn)
    if _compiles(arguments) and "," not in sys.executable:  # gcc splits at commas.
        flags += ["-wrapper", f"/bin/sh,-c,{_COMPILER_ALONE},{sys.executable}"]
    return [*head, *flags, *arguments]
