"""Migrating a catalogue of version 1, in which each rank of a job was a run of its own."""

import json
import os
import re
import sqlite3
from contextlib import suppress
from pathlib import Path

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.combine.sessions import rank_in_name
from timeloom.formats.query.trace import Trace
from timeloom.services.catalogue.entries import own_warnings, share_of
from timeloom.services.catalogue.figures import packed, read_figures, write_figures
from timeloom.services.catalogue.jobs import FILE_FACTS, SLACK, Share, add_part, job_for
from timeloom.services.catalogue.schema import Record, records

_UPLOADED = re.compile(r"-[0-9a-f]{12}(?=\.h5$)")  # What the server adds to a file's name.


def _share(database: sqlite3.Connection, folder: Path, run: Record) -> Share | None:
    """Where the trace has gone, its name may still tell its rank."""
    path = folder / os.fsdecode(run["path"])
    rank = rank_in_name(Path(_UPLOADED.sub("", path.name)))
    rank = rank_in_name(path) if rank is None else rank
    neighbour = "SELECT 1 FROM runs WHERE started BETWEEN ? AND ? AND command = ? AND id != ?"
    near = run["started"] - SLACK, run["started"] + SLACK, run["command"], run["id"]
    if rank is not None or database.execute(neighbour, near).fetchone():
        with suppress(TimeloomError), Trace(path) as trace:
            if trace.run.started == run["started"]:
                if share := share_of(trace):
                    run["warnings"] = json.dumps(own_warnings(trace))
                return share
    return None if rank is None else Share("", None, [rank], False)


def gather_jobs(database: sqlite3.Connection, folder: Path) -> None:
    """A job takes the lowest number among its runs. Its parts keep their figures and their former numbers."""
    runs = records(database, "SELECT * FROM runs ORDER BY id")
    for run, share in [(run, _share(database, folder, run)) for run in runs]:
        if share is None:
            continue
        part = {name: run[name] for name in (*FILE_FACTS, "host")} | share.columns
        part |= {"former": run["id"], "figures": packed(read_figures(database, run["id"]))}
        job = job_for(database, share, part, {name: run[name] for name in ("workload", "version")}, False)
        if job is not None:
            database.execute("UPDATE OR IGNORE labels SET run = ? WHERE run = ?", (job, run["id"]))
            write_figures(database, run["id"], [])
            database.execute("DELETE FROM runs WHERE id = ?", [run["id"]])
        add_part(database, job or run["id"], share, part)
