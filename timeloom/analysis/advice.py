"""How to get single calls logged, which depends on what the recorded program is written in."""

import mmap
import os
import re
import socket
from collections import Counter
from pathlib import PurePosixPath

import numpy as np

from timeloom.formats.model import NONE, Region, RegionKind
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import StackSums

_ADVICE = {
    "native": "`timeloom record --probe '*' -- COMMAND` logs them with no rebuild, on x86-64. Or build the"
    " program with `timeloom instrument`.",
    "python": "`timeloom record -- COMMAND` logs Python's calls with CPython 3.11 or later, unless it is "
    "given --no-instrument. Add --c-calls for functions written in C.",
    "rust": "`timeloom record --probe '*' -- COMMAND` logs Rust's calls, on x86-64.",
    "go": "Go's calls cannot be logged. `timeloom profile` shows its samples.",
    "node": "JavaScript's calls cannot be logged. `timeloom profile` shows its samples.",
    "java": "Java's calls cannot be logged. `timeloom profile` shows its samples.",
    "shell": "A shell's functions cannot be logged. Record the program that does the work.",
    "script": "This interpreter's calls cannot be logged. `timeloom profile` shows its samples.",
}
_FILE_NAMES = {
    "python": r"(lib)?(python|pypy)[\d.]*[a-z]?(-c)?(\.so.*)?",
    "rust": r"cargo",
    "go": r"go",
    "node": r"node(js)?|libnode\.so.*|deno|bun|np[mx]",
    "java": r"java|libj(vm|li)\.so",
    "shell": r"(ba|da|a|z|k|mk|c|tc|fi)?sh|busybox",
    "script": r"(lib)?(ruby|perl|php|lua|luajit|julia|R|Rscript)[-\d.]*(\.so.*)?|dotnet|beam\.smp|[gm]?awk",
}
_SOURCES = {".go": "go", ".rs": "rust"}
_MARKS = {b"\xff Go buildinf:": "go", b"/rustc/": "rust"}
_INSTALLED = ("/usr/bin/", "/usr/sbin/", "/bin/", "/sbin/")


def _by_file_name(path: str) -> str | None:
    name = PurePosixPath(path).name
    return next((language for language, names in _FILE_NAMES.items() if re.fullmatch(names, name)), None)


def _by_content(trace: Trace, path: str) -> str | None:
    """For a program that is stripped, or too brief for a sample, and is still where it ran."""
    if trace.run.host != socket.gethostname() or not os.path.isfile(path):
        return None
    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
            if data[:2] == b"#!":
                return next(filter(None, map(_by_file_name, os.fsdecode(data.readline()[2:]).split())), None)
            return next((language for mark, language in _MARKS.items() if data.find(mark) >= 0), None)
    except (OSError, ValueError):
        return None


def _of_module(trace: Trace, path: str, regions: list[Region]) -> str | None:
    """None for what any program may use: libraries, the kernel and installed tools."""
    if language := _by_file_name(path):
        return language
    if not path.startswith("/") or re.search(r"\.so(\.|$)|\.map$", path):
        return None
    suffixes = {os.path.splitext(region.file)[1] for region in regions}
    language = next((_SOURCES[suffix] for suffix in _SOURCES if suffix in suffixes), None)
    return language or _by_content(trace, path) or (None if path.startswith(_INSTALLED) else "native")


def _most_sampled(trace: Trace) -> str | None:
    """A stack is in the language of its outermost frame that has one."""
    modules: dict[str, list[Region]] = {}
    for region in trace.regions:
        modules.setdefault(region.module, []).append(region)
    of_module = {path: _of_module(trace, path, regions) for path, regions in modules.items()}
    of_region = ["python" if r.kind == RegionKind.PYTHON else of_module[r.module] for r in trace.regions]
    of_stack: list[str | None] = []
    for parent, index in zip(trace.stacks.parent.tolist(), trace.stacks.region.tolist(), strict=True):
        of_stack.append((parent != NONE and of_stack[parent]) or of_region[index])
    _, sums = trace.totals(StackSums)
    weights = Counter[str]()
    for language, count in zip(of_stack, np.bincount(sums.stack, sums.samples).tolist(), strict=False):
        if language and count:
            weights[language] += count
    return max(weights, key=weights.__getitem__, default=None)


def language_of(trace: Trace) -> str:
    """A key of `_ADVICE`, for the program that did most of the work."""
    if language := _most_sampled(trace):
        return language
    if any(region.kind == RegionKind.PYTHON for region in trace.regions):
        return "python"
    for program in trace.run.command[:1]:
        language = _by_file_name(program) or _by_content(trace, program)
    names = (_by_file_name(thread.name) for thread in trace.threads)
    return language or next(filter(None, names), "native")


def how_to_log_calls(trace: Trace) -> str:
    """Whole sentences, to follow one which says that calls are missing."""
    if trace.run.imported:
        return "An imported file holds only what its own tool wrote. `timeloom profile` shows that."
    return _ADVICE[language_of(trace)]


def how_to_get_lines(trace: Trace) -> str:
    """A sentence, or nothing where no build of the user's would give source lines."""
    compiled = not trace.run.imported and language_of(trace) in ("native", "rust")
    return "Build it with -g." if compiled else ""
