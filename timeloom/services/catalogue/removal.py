"""Removed runs. Each can be restored for a while, and its files are remembered for good."""

import sqlite3
import time
from dataclasses import dataclass

import msgspec

from timeloom.services.catalogue.figures import packed, read_figures, unpacked, write_figures
from timeloom.services.catalogue.runs import MAIN_LABELS, twin_of
from timeloom.services.catalogue.schema import Record, insert, records
from timeloom.web.errors import Refused

KEPT_DAYS = 30
_KEPT = KEPT_DAYS * 86_400 * 10**9
_TABLES = {"runs": "id", "labels": "run", "parts": "run"}  # With the column of a run's number.


@dataclass(frozen=True)
class Removed:
    id: int
    labels: dict[str, str]  # The main ones.
    until: int  # When it can no longer be restored, in ns since 1970.


def remove(database: sqlite3.Connection, run: int, erase: bool) -> None:
    rows = {
        table: records(database, f"SELECT * FROM {table} WHERE {key} = ?", run)
        for table, key in _TABLES.items()
    }
    kept = {"rows": msgspec.msgpack.encode(rows), "figures": packed(read_figures(database, run))}
    labels = {name: rows["runs"][0][name] for name in MAIN_LABELS}
    insert(database, "removed", {"run": run, "at": time.time_ns(), **labels, **kept})
    database.execute(
        "INSERT INTO removed_files SELECT run, hash, path, size, added, ? FROM files WHERE run = ?",
        (erase, run),
    )
    write_figures(database, run, [])
    database.execute("DELETE FROM runs WHERE id = ?", [run])


def restore(database: sqlite3.Connection, run: int) -> None:
    found = records(database, "SELECT * FROM removed WHERE run = ? AND at > ?", run, time.time_ns() - _KEPT)
    if not found:
        raise Refused(404, f"run {run} was not removed in the last {KEPT_DAYS} days. Add its trace again.")
    rows = msgspec.msgpack.decode(found[0]["rows"], type=dict[str, list[Record]])
    if twin := twin_of(database, "removed_files", run, found[0]):
        raise Refused(409, f"the trace of run {run} has been added again, as run {twin}. Use that.")
    for table in _TABLES:
        for row in rows[table]:
            insert(database, table, row)
    write_figures(database, run, unpacked(found[0]["figures"]))
    for table in ("removed", "removed_files"):
        database.execute(f"DELETE FROM {table} WHERE run = ?", [run])


def restorable(database: sqlite3.Connection) -> list[Removed]:
    """The last to be removed is first."""
    found = database.execute(
        "SELECT run, at, workload, version, host FROM removed WHERE at > ? ORDER BY at DESC, run DESC",
        [time.time_ns() - _KEPT],
    )
    return [Removed(run, dict(zip(MAIN_LABELS, main, strict=True)), at + _KEPT) for run, at, *main in found]


def has_expired(database: sqlite3.Connection) -> bool:
    due = """SELECT 1 FROM removed WHERE at <= ?
        UNION ALL SELECT 1 FROM removed_files WHERE erase AND run NOT IN (SELECT run FROM removed)"""
    return bool(database.execute(due, [time.time_ns() - _KEPT]).fetchone())


def expire(database: sqlite3.Connection) -> None:
    database.execute("DELETE FROM removed WHERE at <= ?", [time.time_ns() - _KEPT])


def take_unwanted(database: sqlite3.Connection) -> list[str | bytes]:
    """The files that were to go with runs that have now expired, unless another run has them."""
    due = "erase AND run NOT IN (SELECT run FROM removed)"
    found = database.execute(
        f"""SELECT path FROM removed_files WHERE {due} EXCEPT SELECT path FROM files
            EXCEPT SELECT path FROM removed_files JOIN removed USING (run)"""
    ).fetchall()
    database.execute(f"UPDATE removed_files SET erase = 0 WHERE {due}")
    return [path for (path,) in found]
