"""OTF2 archives, for Vampir, Scalasca's tools and otf2-print."""

import os
import re
import tempfile
from pathlib import Path

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.foreign.otf2 import library as otf2
from timeloom.formats.foreign.otf2.export import Export, metrics_to_write
from timeloom.formats.foreign.otf2.records import ArchiveWriter
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace

PUBLISHES = True

_ARCHIVE_FILE = re.compile(r"\d+\.(evt|def|snap)")
_COMPANIONS = ("", ".def", ".marker")  # Beside the anchor, by suffix.


def _refuse_to_replace(path: Path, force: bool) -> None:
    if path.suffix != ".otf2" or path.stem in (".", ".."):
        raise TimeloomError(f"OTF2's tools open only names that end in .otf2. Choose one, not {path}.")
    if not path.parent.is_dir():
        raise TimeloomError(f"cannot write {path}: the folder {path.parent} does not exist. Create it first.")
    if os.path.lexists(path) and not (force and path.is_file()):
        raise TimeloomError(f"{path} exists. Choose another name, or pass --force to replace an archive.")
    for suffix in _COMPANIONS:
        part = path.with_suffix(suffix)
        if not os.path.lexists(part):
            continue
        ours = path.is_file() and not part.is_symlink() and (part.is_file() if suffix else part.is_dir())
        if ours and not suffix:
            ours = all(_ARCHIVE_FILE.fullmatch(file.name) and file.is_file() for file in part.iterdir())
        if not ours:
            raise TimeloomError(
                f"{path} needs the name {part}, which holds something other than its archive. "
                "Choose another name."
            )


def _publish(scratch: Path, path: Path) -> None:
    """The anchor goes first and comes last, so that it never names a mixture of two archives."""
    parts = [*(path.with_suffix(suffix) for suffix in _COMPANIONS), path]
    moves = [(part, scratch / f"old{part.name}") for part in parts[::-1]]
    moves += [(scratch / "new" / f"archive{part.name.removeprefix(path.stem)}", part) for part in parts]
    done = []
    try:
        for source, target in moves:
            if os.path.lexists(source):
                source.rename(target)
                done.append((source, target))
    except BaseException:
        for source, target in reversed(done):
            target.rename(source)
        raise


def write(trace: Trace, selection: Selection, path: Path, force: bool = False) -> list[str]:
    otf2.require_package()
    if not trace.has_timeline or not metrics_to_write(trace, selection):
        raise TimeloomError(
            f"OTF2 needs a timeline, and {trace.path} has none for {selection.chosen_metric(trace).name}. "
            "Export it to speedscope, collapsed, pprof or callgrind."
        )
    try:
        _refuse_to_replace(path, force)
        with tempfile.TemporaryDirectory(
            prefix=f".{path.name[:48]}.", suffix=".part", dir=path.parent
        ) as name:
            with ArchiveWriter(Path(name, "new"), "archive") as archive:
                losses = Export(trace, selection, archive).run()
            _refuse_to_replace(path, force)
            _publish(Path(name), path)
    except (otf2.LibraryError, OSError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise TimeloomError(f"cannot write {path}: {reason}. Free space, or choose another folder.") from None
    return losses
