"""What a catalogue keeps of one trace. It is all read before the catalogue is locked."""

import hashlib
import json
import os
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from timeloom.analysis.diff.matching import matched, stable_name
from timeloom.formats.base.command_lines import program_of
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.combine.sessions import MISSING_RANKS
from timeloom.formats.opening import open_any
from timeloom.formats.profiles.profile import profile
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.services.catalogue.figures import Figures, Row
from timeloom.services.catalogue.jobs import Share
from timeloom.services.catalogue.schema import Record, storable


@dataclass(frozen=True)
class Entry:
    host: str
    program: str  # What ran, without its launcher or interpreter.
    facts: Record  # By column of `runs`.
    figures: list[Figures]
    share: Share | None  # Of a job.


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


def _figures(trace: Trace) -> Iterator[Figures]:
    """With each function under its stable name, so that a clone under its original counts once."""
    selection, _ = matched(trace, Selection(), _stored_name)
    for metric in sorted(trace.metrics, key=lambda metric: metric != trace.default_metric):
        result = profile(trace, replace(selection, metric=metric.name))
        logged = metric.form == "calls"  # Throttling takes nothing from the samples.
        rows = [
            Row(
                _stored_name(r.name),
                r.exclusive,
                r.inclusive,
                r.calls,
                r.exclusive_samples,
                int(r.throttled and logged),
            )
            for r in result.rows
        ]
        kind = storable(metric.name), storable(metric.unit), int(metric.form == "maxima")
        yield Figures(*kind, metric.basis, result.total, result.total_samples, rows)


def share_of(trace: Trace) -> Share | None:
    """For one rank's trace of a session, or a merger of those of one job."""
    run = trace.run
    if run.ranks == 1 or any(notice.name == "several_jobs" for notice in trace.notices):
        return None
    if run.in_session and run.rank is not None:
        return Share(storable(run.job), run.ranks, [run.rank], False)
    ranks = sorted({process.rank for process in trace.processes if process.rank is not None})
    return Share(storable(run.job), run.ranks, ranks, True) if run.job and run.clocks and ranks else None


def own_warnings(trace: Trace) -> list[str]:
    """Of a job's part, whose missing ranks may be in other parts."""
    absent = {
        notice.sentence(count) for notice, count in trace.notices.items() if notice.name == MISSING_RANKS
    }
    return [text for text in trace.warnings if text not in absent]


def read_entry(path: Path) -> Entry:
    try:
        stamps = _stamps(files := _files(path))
        with open_any(path) as trace:
            run, figures, share = trace.run, list(_figures(trace)), share_of(trace)
            losses = {notice.name for notice in trace.notices if notice.missing}
            facts = {
                "hash": _hash(path, files),
                "size": sum(size for size, _ in stamps),
                "started": run.started or max(written for _, written in stamps),
                "duration": trace.duration if trace.has_timeline else None,
                "command": storable(shlex.join(run.command)),
                "exit_status": run.exit_status,
                "complete": not (losses - {MISSING_RANKS} if share else losses),
                "warnings": json.dumps(own_warnings(trace) if share else trace.warnings),
            }
            program = program_of(run.command, [process.name for process in trace.processes])
        if _stamps(files) != stamps:
            raise TimeloomError(f"{path} changed while it was read. Add it once it is whole.")
    except OSError as error:
        raise TimeloomError(f"cannot read {path}: {error.strerror}. Check the file.") from error
    return Entry(storable(run.host), storable(program), facts, figures, share)
