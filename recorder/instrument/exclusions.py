"""Telling gcc which functions to leave without hooks.

gcc drops every function whose name or file merely contains a text that it is given. The name is its own
spelling, with scopes and template arguments and without parameters. So a text is safe only if it is part of
no function that must stay.
"""

import os
import re
import subprocess
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from timeloom.formats.base import fortran
from timeloom.formats.base.names import plain_name
from timeloom.formats.model import Region

HEADING = re.compile(r";; Function (.*) \(\*?(\S+), funcdef_no=")
_PLACE = re.compile(r"\s*\[([^\]]*?):\d+:\d+[^\]]*\] ")
_MOST_BYTES = 100_000  # gcc puts all its options in one environment variable, which holds 128 KiB.


@dataclass(frozen=True)
class Function:
    """A region, and gcc's spelling of its name and of its file."""

    region: Region
    name: str
    file: str = ""


def _function(name: str, symbol: str, file: str) -> Function:
    import pycxxfilt

    shown = symbol
    if fortran.SOURCE.match(file) or fortran.scoped_name(symbol) or symbol in (*fortran.MAIN, f"{name}_"):
        shown = name if symbol in fortran.MAIN else fortran.procedure_name(symbol)
    with suppress(ValueError):
        shown = (symbol.startswith("_Z") and pycxxfilt.demangle(symbol)) or shown
    return Function(Region(shown, symbol, file=file and os.path.abspath(file)), name, file)


def hooked_functions(command: Sequence[str]) -> set[Function]:
    """Run gcc, and list what it gives hooks. The dump comes before inlining, so no function is missing.

    Its messages and its failure are ignored, because the run that follows repeats them.
    """
    bodies: list[tuple[re.Match[str], set[str]]] = []
    heading, files, quiet = None, set[str](), subprocess.DEVNULL
    listing = [*command, "-fdump-tree-cfg-lineno=stderr"]
    with subprocess.Popen(listing, stdin=quiet, stdout=quiet, stderr=subprocess.PIPE) as compiler:
        for line in map(os.fsdecode, compiler.stderr or ()):
            if line.startswith(";; Function "):
                heading, files = HEADING.match(line), set()
            elif heading and "cyg_profile_func_enter (" in line:
                bodies.append((heading, files))
            elif place := _PLACE.match(line):
                files.add(place[1])
    # Only statements have a place, so a function's file is known where they all agree.
    return {_function(found[1], found[2], min(paths) if len(paths) == 1 else "") for found, paths in bodies}


def spelled_by_gcc(region: Region) -> str:
    """Without parameters, or the module of a Fortran procedure."""
    return (fortran.scoped_name(region.symbol) or "").rpartition("::")[2] or plain_name(region.name)


def as_gcc_would_name(region: Region) -> Function:
    """A recorded function. gcc spells template arguments in its own way, so the name ends before them."""
    name = spelled_by_gcc(region)
    if "operator" not in (stem := re.split(r"[<\[]|::\{|::'|::\$", name)[0]):
        name = stem.rpartition(" ")[2]
    return Function(region, name)


def listed(kind: str, texts: Iterable[str]) -> list[str]:
    joined = ",".join(text.replace(",", r"\,") for text in texts)
    return [f"-finstrument-functions-exclude-{kind}-list={joined}"] if joined else []


def exclusions(dropped: Collection[Function], kept: Collection[Function]) -> tuple[list[str], list[str]]:
    """Flags that touch none of `kept`, and the names of those of `dropped` that they cannot reach."""
    kept_names = "\n".join(function.name for function in kept)
    kept_files = "\n".join({function.file for function in kept})
    files: set[str] = set()
    if all(function.file for function in kept):
        files = {f.file for f in dropped if f.file and f.file not in kept_files}
    names: set[str] = set()
    left: set[str] = set()
    space = _MOST_BYTES - sum(map(len, files))
    for function in sorted(dropped, key=lambda function: (len(function.name), function.name)):
        if function.file in files:
            continue
        # A template's name covers all its instances, and keeps the list short.
        stem = "".join(function.name.partition("<")[:2])
        safe = next((text for text in (stem, function.name) if text not in kept_names), None)
        if safe and safe not in names and len(safe) < space:
            names.add(safe)
            space -= len(safe) + safe.count(",") + 1
        if safe not in names:
            left.add(function.region.name)
    return listed("file", sorted(files)) + listed("function", sorted(names)), sorted(left)
