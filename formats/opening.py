"""Opening a file of any supported format, which is known by its content."""

import shutil
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import cast

from timeloom.formats.base.errors import DamagedError, TimeloomError, UnknownFormatError
from timeloom.formats.base.scratch import scratch_folder
from timeloom.formats.combine.sessions import is_session, rank_in_name, trace_files
from timeloom.formats.foreign.reading.source import STDIN, Source
from timeloom.formats.foreign.reading.unreadable import anchor_of, refuse_by_signature, unknown
from timeloom.formats.query.trace import Trace
from timeloom.formats.registry import FORMATS, READERS, load, named_format
from timeloom.formats.spool.sessions import finish_killed_ranks
from timeloom.formats.store.schema import SIGNATURE

# What is in force while a file is imported, such as a progress bar.
Watcher = Callable[[Source], AbstractContextManager[object]]


def _format_of(source: Source) -> str:
    if source.head and (named := named_format()):
        return named
    refuse_by_signature(source)
    for name, reader in READERS.items():
        if source.head and load(reader).recognises(source):
            return name
    if source.ends_early():
        raise DamagedError(f"{source.path} is cut short before its format can be told. Copy it again.")
    raise unknown(source)


def _import(source: Source, target: Path) -> None:
    try:
        name = _format_of(source)
        reader, title = load(READERS[name]), FORMATS[name].title
        from timeloom.formats.build.builder import Builder

        with Builder(target) as builder:
            builder.run.imported = title
            reader.read(source, builder)
            if named_format() and builder.is_empty and not reader.recognises(source):
                raise UnknownFormatError(
                    f"{source.path} holds nothing that reads as {title}. Check --input-format."
                )
            for notice in source.notices():
                builder.note(notice)
    except RecursionError as error:
        raise TimeloomError(f"{source.path} nests too deeply to be read. Check what wrote it.") from error
    except MemoryError as error:
        raise TimeloomError(
            f"{source.path} needs more memory than there is. Read it on a larger machine, or cut it down."
        ) from error
    except OverflowError as error:
        raise DamagedError(
            f"{source.path} holds a figure or a sum that does not fit in 64 bits. Check what wrote it."
        ) from error


def _own_trace(source: Source) -> Trace:
    stored = source.local()
    try:
        return Trace(stored, name=source.path)
    except TimeloomError as error:
        raise type(error)(str(error).replace(str(stored), str(source.path))) from error


def _stage(path: Path, target: Path) -> Path:
    """A trace with the contents of `path` that can be opened again: itself, or else `target`."""
    if rank_in_name(path) is not None and path.suffix == ".h5" and path.is_file():
        return path  # Even if it is so damaged that its format cannot be told.
    with Source(_file_for(path)) as source:
        if not source.head.startswith(SIGNATURE):
            _import(source, target)
            return target
        return path if source.local() == path else Path(shutil.copyfile(source.local(), target))


def open_merged(
    paths: Sequence[Path], watch: Watcher = nullcontext, keep: Path | None = None, job: str | None = None
) -> Trace:
    """Files of any format, and session folders, as one trace. `job` picks one job among them."""
    from timeloom.formats.combine.merging import Merger

    if list(paths).count(STDIN) > 1:
        raise TimeloomError("only one input can come from stdin. Name files for the others.")
    merger = Merger(paths[0] if len(paths) == 1 else Path(f"the merger of {len(paths):,} inputs"), job)
    # It has all that a watcher looks at: `path` and `progress`.
    with scratch_folder() as folder, watch(cast(Source, merger)):
        for index, path in enumerate(paths):
            if path != STDIN and is_session(path):
                finish_killed_ranks(path)
                merger.add_session(path, alone=len(paths) == 1)
            elif path.name.endswith(".h5.spool") and rank_in_name(path) is not None:
                merger.add_spool(path)
            else:
                merger.add(path, _stage(path, folder / f"{index}.h5"))
        target = keep or folder / "merged.h5"
        merger.write(target)
        return Trace(target, name=merger.path)


def _file_for(path: Path) -> Path:
    """The file itself, or the one that stands for a folder that is not a session."""
    if path == STDIN or not path.is_dir():
        return path
    try:
        return anchor_of(path)
    except UnknownFormatError:
        runs = trace_files(path)
        if len(runs) > 1:
            raise TimeloomError(
                f"{path} holds {len(runs):,} separate runs, not the ranks of one job. Name one, such as "
                f"{runs[0]}; or put all on one timeline with `timeloom convert {path}/*.h5 -o all.h5`."
            ) from None
        if not runs:
            raise
        return runs[0]


def open_any(path: Path, watch: Watcher = nullcontext, keep: Path | None = None) -> Trace:
    """A foreign file or a session is built into the new file `keep`, or else into one that goes when closed.

    `path` may be a pipe, or `-` for stdin. A trace stays readable after its temporary name has gone.
    """
    if path != STDIN and is_session(path):
        return open_merged([path], watch, keep)
    with Source(_file_for(path)) as source:
        if source.head.startswith(SIGNATURE):
            return _own_trace(source)
        with scratch_folder() as folder, watch(source):
            target = keep or folder / "imported.h5"
            _import(source, target)
            return Trace(target, name=source.path)
