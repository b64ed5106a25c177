"""The runs of a catalogue, and choosing among them."""

import json
import os
import sqlite3
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from timeloom.services.catalogue.schema import storable

MAIN_LABELS = ("workload", "version", "host")  # Every run has them, if only as empty text.

Parameters = dict[str, str | int]


def bounded(number: int) -> int:
    """Within the integers that SQLite takes."""
    return max(-(2**63), min(number, 2**63 - 1))


@dataclass(frozen=True)
class Which:
    """The runs that meet all that is given. Times are in ns since 1970."""

    labels: Mapping[str, str] = field(default_factory=dict)  # Each must be equal.
    search: str = ""  # Each word must occur in a label's value, the path or the command.
    ids: Sequence[int] | None = None
    until: int | None = None
    whole: bool = False  # Whether jobs that lack ranks are left out.

    def condition(self) -> tuple[str, Parameters]:
        """SQL about the table `runs`. All that a user gave is among the parameters."""
        terms: list[str] = []
        parameters: Parameters = {}

        def given(value: str | int) -> str:
            name = f"given{len(parameters)}"
            parameters[name] = storable(value) if isinstance(value, str) else bounded(value)
            return f":{name}"

        for name, value in self.labels.items():
            if name == "host":
                host = given(value)
                terms.append(
                    f"(runs.host = {host} OR runs.id IN (SELECT run FROM parts WHERE host = {host}))"
                )
            elif name in MAIN_LABELS:
                terms.append(f"runs.{name} = {given(value)}")
            else:
                equal = f"name = {given(name)} AND value = {given(value)}"
                terms.append(f"runs.id IN (SELECT run FROM labels WHERE {equal})")
        if words := self.search.split():
            # `instr` has no wildcards, so `%` and `_` are text.
            text = " || ' ' || ".join(f"runs.{column}" for column in (*MAIN_LABELS, "path", "command"))
            others = "coalesce((SELECT group_concat(value, ' ') FROM labels WHERE run = runs.id), '')"
            terms.append(
                f"NOT EXISTS (SELECT 1 FROM json_each({given(json.dumps(list(map(storable, words))))}) word "
                f"WHERE NOT instr(lower({text} || ' ' || {others}), lower(word.value)))"
            )
        if self.ids is not None:
            terms.append(f"runs.id IN (SELECT value FROM json_each({given(json.dumps(list(self.ids)))}))")
        if self.until is not None:
            terms.append(f"runs.started < {given(self.until)}")
        if self.whole:
            terms.append("NOT runs.missing")
        return " AND ".join(terms) or "1", parameters


EVERY_RUN = Which()


@dataclass(frozen=True)
class Total:
    metric: str
    unit: str
    basis: str
    total: float
    samples: int | None


@dataclass(frozen=True)
class Run:
    id: int
    labels: dict[str, str]
    path: Path
    hash: str  # SHA-256, in hexadecimal.
    size: int
    started: int  # In ns since 1970. Where the trace does not say, when its file was written.
    added: int
    duration: int | None
    command: str
    exit_status: int | None
    complete: bool
    warnings: list[str]
    totals: list[Total]  # The default metric first.
    ranks: int | None  # Of a job, how many its figures hold.
    missing: int  # The ranks that they are known to lack.


@dataclass(frozen=True)
class File:
    """A trace that a run points to."""

    run: int
    hash: str
    path: Path
    size: int
    added: int


@dataclass(frozen=True)
class Part:
    """One file of a job."""

    file: File
    ranks: list[int]
    merged: bool
    counted: bool  # Whether the job's figures hold its own. They do not where other files have its ranks.
    host: str
    duration: int | None
    exit_status: int | None


@dataclass(frozen=True)
class Page:
    runs: list[Run]
    count: int  # On all pages.


def _run(database: sqlite3.Connection, folder: Path, number: int) -> Run:
    workload, version, host, path, *facts, complete, warnings, held, missing = database.execute(
        """SELECT workload, version, host, path, hash, size, started, added, duration, command, exit_status,
            complete, warnings, held, missing FROM runs WHERE id = ?""",
        (number,),
    ).fetchone()
    labels = dict(zip(MAIN_LABELS, (workload, version, host), strict=True))
    labels.update(database.execute("SELECT name, value FROM labels WHERE run = ? ORDER BY name", (number,)))
    totals = database.execute(
        """SELECT name, unit, basis, total, samples FROM totals JOIN metrics ON metrics.id = metric
            WHERE run = ? ORDER BY is_default DESC, name""",
        (number,),
    )
    facts += bool(complete), json.loads(warnings), [Total(*row) for row in totals], held, missing
    return Run(number, labels, folder / os.fsdecode(path), *facts)


def page(database: sqlite3.Connection, folder: Path, which: Which, limit: int | None, offset: int) -> Page:
    condition, parameters = which.condition()
    (count,) = database.execute(f"SELECT count(*) FROM runs WHERE {condition}", parameters).fetchone()
    found = database.execute(
        f"SELECT id FROM runs WHERE {condition} ORDER BY started DESC, id DESC LIMIT :limit OFFSET :offset",
        parameters | {"limit": -1 if limit is None else bounded(max(0, limit)), "offset": bounded(offset)},
    ).fetchall()
    return Page([_run(database, folder, number) for (number,) in found], count)


def file_of(folder: Path, row: Sequence[Any]) -> File:
    """From the columns of the view `files`."""
    return File(row[0], row[1], folder / os.fsdecode(row[2]), row[3], row[4])


def parts(database: sqlite3.Connection, folder: Path, run: int) -> list[Part]:
    found = database.execute(
        """SELECT ranks, merged, counted, host, duration, exit_status, run, hash, path, size, added
            FROM parts WHERE run = ? ORDER BY merged, rank""",
        [run],
    )
    return [
        Part(file_of(folder, row[6:]), json.loads(row[0]), bool(row[1]), bool(row[2]), *row[3:6])
        for row in found
    ]


def twin_of(database: sqlite3.Connection, files: str, run: int, labels: Mapping[str, str]) -> int | None:
    """Another run with these main labels, and with a trace that the table `files` has for this one."""
    found = database.execute(
        f"""SELECT id FROM runs WHERE id != ?1 AND workload = ?2 AND version = ?3
            AND (job NOT NULL OR host = ?4)
            AND id IN (SELECT run FROM files WHERE hash IN (SELECT hash FROM {files} WHERE run = ?1))""",
        (run, *(labels[name] for name in MAIN_LABELS)),
    ).fetchone()
    return int(found[0]) if found else None
