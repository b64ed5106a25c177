"""Turns the names that runtimes give their generated code into regions. All tiers of a function share one.

Importing this loads no array library.
"""

import re
from typing import NamedTuple
from urllib.parse import unquote

from timeloom.formats.model import Region, RegionKind

JAVASCRIPT, JAVA, GENERATED = "[JavaScript]", "[Java]", "[generated]"
PARALLEL_LOOP = "__numba_parfor_gufunc_"
LOOP_OF = "parallel:"  # Put before the symbol of a numba function, this names one of its parallel loops.

_V8 = re.compile(r"(?:JS|LazyCompile|Function|InterpretedFunction|Script|Eval):(?:[~^+*]'?)?(.*)", re.DOTALL)
# A function's name may hold spaces, and so may a path.
_V8_PLACE = re.compile(r"(.*?) ((?:/|[a-z]+:).*?|\S*?):(\d{1,9})(?::\d+)?", re.DOTALL)
_JAVA = re.compile(r"[\w.$\[\]]+ ([\w$./+]+\.[\w$<>]+\(.*\))")
_DOTNET = re.compile(r".*? \[([^\[\] ]+)\] (.+::.+\))(?:\[\w+\])?")
_PYTHON = re.compile(r"py::(.*?):(.*)")
_NUMBA = re.compile(r"(?:parallel:|cfunc\.|\.kernel\.\d+_|__g?ufunc__\.)*_ZN(?:7cpython)?(?=\d)")
_LENGTH, _NUMBA_SERIAL = re.compile(r"[0-9]{1,4}"), re.compile(r"B[0-9]{1,2}v([0-9]{1,18})")
# numba writes other bytes as `_` and two digits, but leaves `_` itself. So only the sure ones are undone.
_ESCAPED = re.compile(r"_3c(\w+?)_3e|(?:_[cd][0-9a-f]|_e[0-9a-f]_[89ab][0-9a-f])_[89ab][0-9a-f]")


class NumbaName(NamedTuple):
    module: str
    function: str
    serial: int  # Functions are numbered as their compilation begins.


def _unescaped(match: re.Match[str]) -> str:
    return f"<{match[1]}>" if match[1] else bytes.fromhex(match[0].replace("_", "")).decode(errors="replace")


def numba_name(symbol: str) -> NumbaName | None:
    """A wrapper has the name of the function that it calls."""
    if not (prefix := _NUMBA.match(symbol)):
        return None
    parts, at = [], prefix.end()
    while length := _LENGTH.match(symbol, at):
        at = length.end() + int(length[0])
        parts.append(_ESCAPED.sub(_unescaped, symbol[length.end() : at]))
    if len(parts) < 2 or not (serial := _NUMBA_SERIAL.match(symbol, at)):
        return None
    first = max(1, parts.index("<locals>") - 1) if "<locals>" in parts else len(parts) - 1
    return NumbaName(".".join(parts[:first]), ".".join(parts[first:]), int(serial[1]))


def is_javascript(name: str) -> bool:
    return bool(_V8.match(name))


def names_a_file(function: str, file: str) -> bool:
    """In a jitdump file, some versions of node write freed memory in place of the script's path."""
    return not is_javascript(function) or (file.isprintable() and file.startswith(("/", "file://", "node:")))


def source_path(file: str) -> str:
    return unquote(file.removeprefix("file://")) if file.startswith("file://") else file


def generated_region(name: str) -> Region | None:
    """None for a name that is no runtime's own, and may be a linker's symbol."""
    if v8 := _V8.match(name):
        place = _V8_PLACE.fullmatch(v8[1])
        function, file, line = place.groups() if place else (v8[1].strip(), "", "0")
        return Region(function or "(anonymous)", "", JAVASCRIPT, source_path(file), int(line))
    if numba := numba_name(name):
        return Region(numba.function + " [parallel]" * name.startswith(LOOP_OF), module=numba.module)
    if python := _PYTHON.fullmatch(name):
        return Region(python[1], module=python[2], file=python[2], kind=RegionKind.PYTHON)
    if java := _JAVA.fullmatch(name):
        return Region(java[1], module=JAVA)
    if dotnet := _DOTNET.fullmatch(name):
        return Region(dotnet[2], module=f"{dotnet[1]}.dll")
    return None
