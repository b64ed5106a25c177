"""What a catalogue keeps of one trace. It is all read before the catalogue is locked."""

import hashlib
import json
import os
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from timeloom.analysis.diff.matching import matched, stable_name
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.model import Metric
from timeloom.formats.opening import open_any
from timeloom.formats.profiles.profile import Profile, profile
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.services.catalogue.schema import storable


@dataclass(frozen=True)
class Entry:
    host: str
    facts: dict[str, str | int | None]  # By column of `runs`.
    profiles: list[tuple[Metric, Profile]]  # The default metric first.


def _files(path: Path) -> list[Path]:
    """An OTF2 archive or an HPCToolkit database is a folder."""
    if path.is_dir():
        return sorted(file for file in path.rglob("*") if file.is_file())
    if not path.is_file():
        problem = "is not a regular file" if path.exists() else "does not exist"
        raise TimeloomError(
            f"{path} {problem}. Name a saved trace, as a catalogue points to its runs' files."
        )
    return [path]


def _stamps(files: list[Path]) -> list[tuple[int, int]]:
    return [(status.st_size, status.st_mtime_ns) for status in map(Path.stat, files)]


def _hash(path: Path, files: list[Path]) -> str:
    listing = hashlib.sha256()
    for file in files:
        with file.open("rb") as stream:
            digest = hashlib.file_digest(stream, "sha256")
        if file == path:
            return digest.hexdigest()
        listing.update(digest.digest() + os.fsencode(file.relative_to(path)) + b"\0")
    return listing.hexdigest()


def _stored_name(name: str) -> str:
    return storable(stable_name(name))


def _profiles(trace: Trace) -> Iterator[tuple[Metric, Profile]]:
    """With each function under its stable name, so that a clone under its original counts once."""
    selection, _ = matched(trace, Selection(), _stored_name)
    for metric in sorted(trace.metrics, key=lambda metric: metric != trace.default_metric):
        result = profile(trace, replace(selection, metric=metric.name))
        for row in result.rows:
            row.name = _stored_name(row.name)
        yield metric, result


def read_entry(path: Path) -> Entry:
    try:
        stamps = _stamps(files := _files(path))
        with open_any(path) as trace:
            run, profiles = trace.run, list(_profiles(trace))
            facts: dict[str, str | int | None] = {
                "hash": _hash(path, files),
                "size": sum(size for size, _ in stamps),
                "started": run.started or max(written for _, written in stamps),
                "duration": trace.duration if trace.has_timeline else None,
                "command": storable(shlex.join(run.command)),
                "exit_status": run.exit_status,
                "complete": trace.complete,
                "warnings": json.dumps(trace.warnings),
            }
        if _stamps(files) != stamps:
            raise TimeloomError(f"{path} changed while it was read. Add it once it is whole.")
    except OSError as error:
        raise TimeloomError(f"cannot read {path}: {error.strerror}. Check the file.") from error
    return Entry(run.host, facts, profiles)
