"""Writing a selection of a trace in any supported format. Importing this loads no array library."""

import bz2
import gzip
import lzma
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.outputs import refuse_existing, whole_file
from timeloom.formats.model import RegionKind
from timeloom.formats.registry import FORMATS, WRITERS, load

if TYPE_CHECKING:
    from timeloom.formats.query.selection import Selection
    from timeloom.formats.query.trace import Trace


def _zstd(file: IO[bytes]) -> Any:
    import zstandard

    return zstandard.ZstdCompressor(write_checksum=True).stream_writer(file, closefd=False)


_COMPRESSORS: dict[str, Callable[[IO[bytes]], Any]] = {
    ".gz": lambda file: gzip.GzipFile("", "wb", 6, file, mtime=0),
    ".bz2": lambda file: bz2.BZ2File(file, "wb"),
    ".xz": partial(lzma.LZMAFile, mode="wb", preset=2),
    ".zst": _zstd,
}


def format_for(path: Path, format_name: str | None = None) -> str:
    """The format that was asked for, or else the one that the name implies."""
    if format_name is None:
        name = (path.stem if path.suffix.lower() in _COMPRESSORS else path.name).lower()
        patterns = {pattern: known for known in WRITERS for pattern in FORMATS[known].names.split()}
        fitting = [pattern for pattern in patterns if fnmatchcase(name, pattern)]
        if not fitting:
            endings = ", ".join(FORMATS[known].names.split()[0][1:] for known in WRITERS)
            raise TimeloomError(
                f"the name {path} implies no format. Pass --to, or end it in one of: {endings}."
            )
        return patterns[min(fitting, key=lambda pattern: pattern.endswith("*"))]  # An ending counts first.
    if format_name not in WRITERS:
        raise TimeloomError(f"there is no format {format_name!r}. Choose one of: {', '.join(WRITERS)}.")
    return format_name


def refuse_binary(format_name: str, binary: Path | None) -> None:
    if binary and not getattr(load(WRITERS[format_name]), "READS_BINARY", False):
        raise TimeloomError(f"{format_name} is written from the trace alone. Drop --binary.")


def refuse_output(path: Path, format_name: str, force: bool) -> None:
    """Fail before a long import if `path` could not be written after it."""
    if not getattr(load(WRITERS[format_name]), "PUBLISHES", False):
        refuse_existing(path, force)
    elif path.suffix.lower() in _COMPRESSORS:
        raise TimeloomError(
            f"{format_name} is several files, so it cannot be compressed. Drop {path.suffix}."
        )
    elif os.path.lexists(path) and not force:
        raise TimeloomError(f"{path} exists. Choose another name, or pass --force to replace it.")


@contextmanager
def output_file(path: Path, force: bool) -> Iterator[Path]:
    """As `whole_file`, and what is written is then compressed if the name of `path` says so."""
    with whole_file(path, force) as temporary:
        yield temporary
        if compressor := _COMPRESSORS.get(path.suffix.lower()):
            with temporary.open("rb") as plain:
                temporary.unlink()
                is_gzip = plain.peek(3).startswith(b"\x1f\x8b\x08")  # As pprof always is.
                source = gzip.GzipFile(fileobj=plain) if is_gzip else plain
                with temporary.open("wb") as file, compressor(file) as packed:
                    shutil.copyfileobj(source, packed, 1 << 20)


def within_module(trace: "Trace", selection: "Selection", module: str | None) -> "Selection":
    """With the functions of all other modules dropped, as a filter drops them."""
    if module is None:
        return selection
    from timeloom.formats.query.selection import regions_in_module

    dropped = ~regions_in_module(trace, module)
    dropped &= trace.kinds != RegionKind.ARTIFICIAL
    return replace(selection, dropped=dropped if selection.dropped is None else dropped | selection.dropped)


def export(
    trace: "Trace",
    selection: "Selection",
    path: Path,
    format_name: str | None = None,
    force: bool = False,
    binary: Path | None = None,
) -> list[str]:
    """Returns sentences on what the format could not carry. `binary` is a copy of the module that ran."""
    format_name = format_for(path, format_name)
    refuse_binary(format_name, binary)
    refuse_output(path, format_name, force)
    selection.chosen_metric(trace)  # Refuses one that the trace lacks.
    selection = replace(selection, unfold=True)  # Other tools have their own ways to fold.
    writer = load(WRITERS[format_name])
    if getattr(writer, "PUBLISHES", False):
        return list(writer.write(trace, selection, path, force))
    with output_file(path, force) as temporary:
        return list(writer.write(trace, selection, temporary, *[binary] * bool(binary)))
