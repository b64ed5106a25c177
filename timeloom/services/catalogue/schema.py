"""The catalogue's SQLite file: its tables, their version, and transactions on it."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from timeloom.formats.base.errors import DamagedError, TimeloomError

APPLICATION_ID = 0x746C6F6D  # "tlom"
_TIMEOUT = 300  # Seconds to wait for another's transaction.

# Step n takes a catalogue from version n to n + 1, and a new file takes them all. Append; never edit one.
MIGRATIONS: list[tuple[str, ...]] = [
    (
        """CREATE TABLE runs (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            hash TEXT NOT NULL, workload TEXT NOT NULL, version TEXT NOT NULL, host TEXT NOT NULL,
            path TEXT NOT NULL, size INTEGER NOT NULL, started INTEGER NOT NULL, added INTEGER NOT NULL,
            duration INTEGER, command TEXT NOT NULL, exit_status INTEGER, complete INTEGER NOT NULL,
            warnings TEXT NOT NULL,
            UNIQUE (hash, workload, version, host))""",
        "CREATE INDEX runs_by_time ON runs (started)",
        "CREATE INDEX runs_by_workload ON runs (workload, started)",
        "CREATE INDEX runs_by_version ON runs (version, started)",
        "CREATE INDEX runs_by_host ON runs (host, started)",
        """CREATE TABLE labels (
            run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE, name TEXT NOT NULL, value TEXT NOT NULL,
            PRIMARY KEY (run, name)) WITHOUT ROWID""",
        "CREATE INDEX labels_by_value ON labels (name, value)",
        """CREATE TABLE metrics (
            id INTEGER PRIMARY KEY, name TEXT NOT NULL, unit TEXT NOT NULL, maximum INTEGER NOT NULL,
            UNIQUE (name, unit, maximum))""",
        """CREATE TABLE totals (
            run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
            metric INTEGER NOT NULL REFERENCES metrics,
            basis TEXT NOT NULL, total NUMERIC NOT NULL, samples INTEGER, is_default INTEGER NOT NULL,
            PRIMARY KEY (run, metric)) WITHOUT ROWID""",
        "CREATE TABLE functions (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, runs INTEGER NOT NULL)",
        # Every query goes from runs to their figures, so the largest table needs no second index.
        """CREATE TABLE figures (
            run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
            metric INTEGER NOT NULL, function INTEGER NOT NULL,
            exclusive NUMERIC NOT NULL, inclusive NUMERIC, calls INTEGER, samples INTEGER,
            throttled INTEGER NOT NULL,
            PRIMARY KEY (run, metric, function)) WITHOUT ROWID""",
    ),
    (
        "ALTER TABLE runs ADD COLUMN attribution INTEGER NOT NULL DEFAULT 1",
        "ALTER TABLE runs ADD COLUMN job TEXT",
        "ALTER TABLE runs ADD COLUMN ranks INTEGER",
        "ALTER TABLE runs ADD COLUMN held INTEGER",
        "ALTER TABLE runs ADD COLUMN missing INTEGER NOT NULL DEFAULT 0",
        "CREATE INDEX runs_by_job ON runs (job, command) WHERE job NOT NULL",
        """CREATE TABLE parts (
            run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE, hash TEXT NOT NULL,
            rank INTEGER NOT NULL, merged INTEGER NOT NULL, counted INTEGER NOT NULL, former INTEGER,
            host TEXT NOT NULL, path TEXT NOT NULL, size INTEGER NOT NULL, started INTEGER NOT NULL,
            added INTEGER NOT NULL, duration INTEGER, command TEXT NOT NULL, exit_status INTEGER,
            complete INTEGER NOT NULL, warnings TEXT NOT NULL, attribution INTEGER NOT NULL,
            ranks TEXT NOT NULL, figures BLOB NOT NULL,
            UNIQUE (run, hash))""",
        "CREATE INDEX parts_by_hash ON parts (hash)",
        "CREATE INDEX parts_by_host ON parts (host)",
        "CREATE INDEX parts_by_former ON parts (former) WHERE former NOT NULL",
        """CREATE VIEW files AS SELECT id AS run, hash, path, size, added FROM runs WHERE job IS NULL
            UNION ALL SELECT run, hash, path, size, added FROM parts""",
        """CREATE TABLE removed (
            run INTEGER PRIMARY KEY, at INTEGER NOT NULL,
            workload TEXT NOT NULL, version TEXT NOT NULL, host TEXT NOT NULL,
            rows BLOB NOT NULL, figures BLOB NOT NULL)""",
        """CREATE TABLE removed_files (
            run INTEGER NOT NULL, hash TEXT NOT NULL, path TEXT NOT NULL, size INTEGER NOT NULL,
            added INTEGER NOT NULL, erase INTEGER NOT NULL,
            PRIMARY KEY (hash, run)) WITHOUT ROWID""",
    ),
]
# The rules by which a run's costs went to its functions. Under 1, callers kept the time of throttled calls
# and of the probe, a thread's time outside its calls was left out, and inlined functions kept their samples.
ATTRIBUTION = 2


Record = dict[str, Any]  # A row, by column.


class CatalogueError(TimeloomError):
    """The catalogue cannot be used, whatever is asked of it."""


class _DamagedCatalogueError(CatalogueError, DamagedError):
    pass


def storable(text: str) -> str:
    """With the bytes that were not UTF-8 spelled out, as SQLite takes no others."""
    return text.encode(errors="backslashreplace").decode()


def records(database: sqlite3.Connection, query: str, *parameters: object) -> list[Record]:
    found = database.execute(query, parameters)
    names = [name for name, *_ in found.description]
    return [dict(zip(names, row, strict=True)) for row in found]


def insert(database: sqlite3.Connection, table: str, row: Record) -> int:
    statement = f"INSERT INTO {table} ({', '.join(row)}) VALUES (:{', :'.join(row)})"
    return database.execute(statement, row).lastrowid or 0


def update(database: sqlite3.Connection, run: int, columns: Record) -> None:
    changes = ", ".join(f"{name} = :{name}" for name in columns)
    database.execute(f"UPDATE runs SET {changes} WHERE id = :id", columns | {"id": run})


def _not_a_catalogue(path: Path) -> TimeloomError:
    return CatalogueError(f"{path} is not a catalogue. Name one that `timeloom catalogue add` made.")


def _refusal(path: Path, error: sqlite3.Error) -> TimeloomError:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if code == sqlite3.SQLITE_NOTADB:
        return _not_a_catalogue(path)
    if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_ERROR):
        return _DamagedCatalogueError(
            f"the catalogue {path} is damaged ({error}). Add its traces to a new one."
        )
    remedy = {
        sqlite3.SQLITE_BUSY: "Try again when the program that holds it has finished",
        sqlite3.SQLITE_FULL: "Free some disk space",
    }.get(code, "Check the name, and the permissions of the file and its folder")
    return CatalogueError(f"cannot use the catalogue {path}: {error}. {remedy}.")


def _version(database: sqlite3.Connection, path: Path) -> int:
    (owner,), (version,) = (
        database.execute(f"PRAGMA {name}").fetchone() for name in ("application_id", "user_version")
    )
    blank = not (owner or version or database.execute("SELECT 1 FROM sqlite_master").fetchone())
    if owner != APPLICATION_ID and not blank:
        raise _not_a_catalogue(path)
    if version > len(MIGRATIONS):
        raise TimeloomError(
            f"{path} is a catalogue of version {version}, and this timeloom knows up to version "
            f"{len(MIGRATIONS)}. Upgrade timeloom."
        )
    return int(version)


@contextmanager
def transaction(path: Path, write: bool = False, create: bool = False) -> Iterator[sqlite3.Connection]:
    """Each has a connection of its own, so threads and forked processes share nothing but the file.

    The journal is the rollback one: a write-ahead log fails on network file systems, and is a second file.
    """
    address = f"{path.absolute().as_uri()}?mode={'rwc' if create else 'rw'}"
    try:
        with closing(sqlite3.connect(address, _TIMEOUT, isolation_level=None, uri=True)) as database:
            database.execute("PRAGMA foreign_keys = ON")
            # A reader that turned writer would fail at once where another writes, and not wait.
            database.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            _version(database, path)
            yield database
            database.execute("COMMIT")
    except sqlite3.Error as error:
        raise _refusal(path, error) from error


def prepare(path: Path, create: bool, convert: Callable[[sqlite3.Connection, int], None]) -> None:
    """Bring the file to the current version, all the way or not at all.

    `convert` is given the new tables and the earlier version, for what SQL cannot do.
    """
    if create:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise TimeloomError(f"cannot create {path}: {error.strerror}. Choose another place.") from error
    elif not path.exists():
        raise TimeloomError(f"there is no catalogue {path}. Start one with `timeloom catalogue add`.")
    with transaction(path, create=create) as database:
        version = _version(database, path)
    if version == len(MIGRATIONS):
        return
    if not version and not create:
        raise _not_a_catalogue(path)
    with transaction(path, write=True) as database:
        version = _version(database, path)  # Another process may have come first.
        for step in MIGRATIONS[version:]:
            for statement in step:
                database.execute(statement)
        convert(database, version)
        database.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        database.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")
