"""Reading the source files that a trace names. A trace may be a stranger's, so its paths are not trusted."""

import operator
import os
import stat
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.text import shell_words
from timeloom.formats.base.units import format_size

LARGEST = 4_000_000
SUFFIXES = frozenset(
    {".c", ".h", ".cc", ".cpp", ".cxx", ".c++", ".hh", ".hpp", ".hxx", ".h++", ".inl", ".ipp", ".tcc", ".tpp"}
    | {".f", ".for", ".f77", ".f90", ".f95", ".f03", ".f08", ".cu", ".cuh", ".hip", ".cl", ".s", ".asm"}
    | {".py", ".pyx", ".pxd", ".pxi", ".rs", ".go", ".zig", ".d", ".jl", ".m", ".mm", ".swift"}
    | {".js", ".mjs", ".cjs", ".jsx", ".ts", ".mts", ".cts", ".tsx", ".java", ".kt", ".scala", ".cs", ".fs"}
    | {".lua", ".erl", ".ex", ".rb", ".php"}
)
_LONGEST_TAIL = 32
_DEMO = (Path(__file__).parents[1] / "recorder" / "native" / "demo").resolve()  # Ours, so it needs no root.


@dataclass(frozen=True)
class Source:
    path: Path
    lines: list[str]
    modified: int  # ns since 1970.
    by_tail: bool  # Whether only the end of its path is as the trace says.


def checked_roots(roots: Iterable[str | os.PathLike[str]]) -> tuple[Path, ...]:
    if isinstance(roots, str | os.PathLike):  # Its letters would be taken for folders, "/" among them.
        roots = [roots]
    found = tuple(Path(os.path.expanduser(root)) for root in roots)
    for root in found:
        if not os.path.isdir(root):
            raise TimeloomError(f"the source root {root} is not a folder. Name one that holds the sources.")
    return tuple(Path(os.path.realpath(root)) for root in found)


def _allowed(path: Path, roots: Sequence[Path]) -> Path | None:
    """Where the path leads, if that is a source file under a root."""
    try:
        real = Path(os.path.realpath(path, strict=True))
    except (OSError, ValueError):
        return None
    inside = any(real.is_relative_to(root) for root in roots)
    return real if inside and real.suffix.lower() in SUFFIXES and os.path.isfile(real) else None


def _by_tail(named: Path, roots: Sequence[Path]) -> set[Path]:
    """The files whose paths end most like `named`. A file's name alone is too little, unless it is all."""
    parts = [part for part in Path(os.path.normpath(named)).parts if part != ".."][-_LONGEST_TAIL:]
    parts = [part for part in parts if not part.startswith("/")]
    matches: dict[int, set[Path]] = {}
    for root in roots:
        for first in range(len(parts)):
            candidate = root.joinpath(*parts[first:])
            shared = sum(takewhile(bool, map(operator.eq, reversed(candidate.parts), reversed(parts))))
            if shared >= min(2, len(named.parts)) and (real := _allowed(candidate, roots)):
                matches.setdefault(shared, set()).add(real)
    return matches[max(matches)] if matches else set()


def _read(path: Path, by_tail: bool) -> Source:
    try:
        # The flags hold even if a link or a pipe has taken the file's place since it was checked.
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            status = os.fstat(file.fileno())
            data = file.read(LARGEST + 1) if stat.S_ISREG(status.st_mode) else b"\0"
    except OSError as error:
        raise TimeloomError(f"{path} cannot be read: {str(error.strerror).lower()}.") from None
    if len(data) > LARGEST:
        raise TimeloomError(f"{path} is over {format_size(LARGEST)}, so it is not shown.")
    if b"\0" in data:
        raise TimeloomError(f"{path} is not text, so it is not shown.")
    lines = [line.decode(errors="replace") for line in data.splitlines()]
    return Source(path, lines, status.st_mtime_ns, by_tail)


def read_source(name: str, roots: Sequence[Path]) -> Source:
    """`roots` are from `checked_roots`. A refusal does not tell whether a file outside them exists."""
    named = Path(name)
    if named.suffix.lower() not in SUFFIXES:
        raise TimeloomError(f"{name} does not have a source file's suffix, so it is not shown.")
    if named.parts[-4:-1] == _DEMO.parts[-3:] and (real := _allowed(_DEMO / named.name, [_DEMO])):
        return _read(real, by_tail=False)
    if roots and named.is_absolute() and (real := _allowed(named, roots)):
        return _read(real, by_tail=False)
    found = _by_tail(named, roots)
    if len(found) == 1:
        return _read(found.pop(), by_tail=True)
    if found:
        choices = " or ".join(sorted(map(str, found)))
        raise TimeloomError(f"{name} could be {choices}. Give --source-root for only one of them.")
    folder = shell_words([os.path.normpath(named.parent)]) if named.is_absolute() else "DIR"
    raise TimeloomError(
        f"The file is not under a source root. To show it, run timeloom view with --source-root {folder}, "
        "or pass source_roots to show()."
    )
