"""A catalogue of runs in SQLite: their labels, totals and figures by function."""

import os
import sqlite3
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from timeloom.formats.base.errors import TimeloomError
from timeloom.services.catalogue import removal
from timeloom.services.catalogue.costs import History, Summed, function_names, history, summed
from timeloom.services.catalogue.figures import packed, write_figures
from timeloom.services.catalogue.jobs import add_part, job_for
from timeloom.services.catalogue.runs import (
    EVERY_RUN,
    MAIN_LABELS,
    File,
    Page,
    Part,
    Run,
    Which,
    bounded,
    file_of,
    page,
    parts,
    twin_of,
)
from timeloom.services.catalogue.schema import (
    ATTRIBUTION,
    Record,
    insert,
    prepare,
    records,
    storable,
    transaction,
    update,
)
from timeloom.web.errors import Refused

if TYPE_CHECKING:
    from timeloom.services.catalogue.entries import Entry

__all__ = ["Catalogue", "Page", "Run", "Which"]


class Entered(NamedTuple):
    run: int
    new: bool  # Whether the run did not have the trace.


def _checked(labels: Mapping[str, str]) -> None:
    for name, value in labels.items():
        if not name or "=" in name or not isinstance(value, str):
            raise TimeloomError(f"the label {name!r} needs a name with no `=`, and text as its value.")


def _enter_part(
    database: sqlite3.Connection, entry: "Entry", file: Record, main: Record, given: Record
) -> Entered:
    assert entry.share is not None
    part = (
        file | entry.share.columns | {"host": given.get("host", entry.host), "figures": packed(entry.figures)}
    )
    holders = records(
        database, "SELECT * FROM runs WHERE id IN (SELECT run FROM files WHERE hash = ?)", file["hash"]
    )
    same = [row["id"] for row in holders if all(row[n] == v for n, v in given.items() if n != "host")]
    run = same[0] if same else job_for(database, entry.share, part, given, not holders)
    run = run or insert(database, "runs", main | file)
    add_part(database, run, entry.share, part)
    return Entered(run, not same)


def _enter_whole(
    database: sqlite3.Connection, entry: "Entry", file: Record, main: Record, given: Record
) -> Entered:
    for row in records(
        database, "SELECT * FROM runs WHERE hash = ? AND job IS NULL ORDER BY id", file["hash"]
    ):
        if given.items() <= row.items():
            update(database, row["id"], {"path": file["path"], "attribution": ATTRIBUTION})
            if row["attribution"] < ATTRIBUTION:
                write_figures(database, row["id"], entry.figures)
            return Entered(row["id"], False)
    run = insert(database, "runs", main | file)
    write_figures(database, run, entry.figures)
    return Entered(run, True)


def _set_labels(database: sqlite3.Connection, run: int, labels: Mapping[str, str | None]) -> None:
    """Those that are not main ones."""
    for name, value in labels.items():
        database.execute("DELETE FROM labels WHERE run = ? AND name = ?", (run, storable(name)))
        if value is not None and name not in MAIN_LABELS:
            database.execute("INSERT INTO labels VALUES (?, ?, ?)", (run, storable(name), storable(value)))


class Catalogue:
    """Any number of threads and processes may use one at once. Each method is one transaction."""

    def __init__(self, path: Path | str, create: bool = True) -> None:
        self.path = Path(path).absolute()
        self.folder = self.path.resolve().parent
        prepare(self.path, create, self._convert)

    def _convert(self, database: sqlite3.Connection, version: int) -> None:
        if version == 1:
            from timeloom.services.catalogue.rank_runs import gather_jobs

            gather_jobs(database, self.folder)

    def _stored_path(self, trace: Path) -> str | bytes:
        """Relative where it lies under the catalogue's folder, so that the two can move together."""
        path = trace.resolve()
        text = str(path.relative_to(self.folder) if path.is_relative_to(self.folder) else path)
        return text if storable(text) == text else os.fsencode(text)

    def add(self, trace_path: Path | str, labels: Mapping[str, str]) -> int:
        """The run's number. `host` is the trace's own unless it is given.

        The same content with the same workload, version and host is the same run: it keeps its number, and
        takes the new path, any further labels and today's figures. Two versions can give the same file.
        The ranks of one job are one run.
        """
        from timeloom.services.catalogue.entries import read_entry

        _checked(labels)
        entry = read_entry(Path(trace_path))
        return self.enter(
            entry, Path(trace_path), {"workload": "", "version": "", "host": entry.host, **labels}
        ).run

    def enter(self, entry: "Entry", trace_path: Path, labels: Mapping[str, str]) -> Entered:
        """`add`, for a trace that has been read already.

        A main label that is left out fits any run that has the trace. A new run is named for its program.
        """
        given = {name: storable(labels[name]) for name in MAIN_LABELS if name in labels}
        main = {"workload": entry.program, "version": "", "host": entry.host} | given
        file = entry.facts | {"path": self._stored_path(trace_path), "added": time.time_ns()}
        enter = _enter_part if entry.share else _enter_whole
        with transaction(self.path, write=True) as database:
            entered = enter(database, entry, file | {"attribution": ATTRIBUTION}, main, given)
            _set_labels(database, entered.run, labels)
        return entered

    def moved(self, digest: str, path: Path) -> None:
        """The trace with this hash is now there."""
        stored = self._stored_path(path)
        with transaction(self.path, write=True) as database:
            for table in ("runs", "parts"):
                database.execute(f"UPDATE {table} SET path = ? WHERE hash = ?", (stored, digest))

    def _present(self, database: sqlite3.Connection, number: int, former: bool = False) -> int:
        """With `former`, the number that a rank once had stands for its job."""
        if database.execute("SELECT 1 FROM runs WHERE id = ?", [bounded(number)]).fetchone():
            return number
        if job := database.execute("SELECT run FROM parts WHERE former = ?", [bounded(number)]).fetchone():
            if former:
                return int(job[0])
            raise Refused(404, f"run {number} is now a part of the job that is run {job[0]}. Name that.")
        if database.execute("SELECT 1 FROM removed_files WHERE run = ?", [bounded(number)]).fetchone():
            advice = f"A run can be restored for {removal.KEPT_DAYS} days."
            raise Refused(404, f"the catalogue has no run {number}, as it was removed. {advice}")
        raise Refused(404, f"the catalogue has no run {number}. See `timeloom catalogue list` for its runs.")

    def relabel(self, runs: Sequence[int], labels: Mapping[str, str | None]) -> None:
        """All of them or none. None takes a label away, and those that are not named stay."""
        _checked({name: "" if value is None else value for name, value in labels.items()})
        main = {name: storable(labels[name] or "") for name in MAIN_LABELS if name in labels}
        with transaction(self.path, write=True) as database:
            for run in runs:
                (row,) = records(database, "SELECT * FROM runs WHERE id = ?", self._present(database, run))
                row |= main
                if twin := twin_of(database, "files", run, row):
                    raise Refused(
                        409, f"run {twin} has the same trace as run {run}, and these labels. Remove one."
                    )
                update(database, run, {name: row[name] for name in MAIN_LABELS})
                _set_labels(database, run, labels)

    def remove(self, *runs: int, erase: bool = False) -> None:
        """All of them or none. Their numbers are never given again.

        Their traces stay. With `erase`, they are offered to `release` once the runs cannot be restored.
        """
        with transaction(self.path, write=True) as database:
            removal.expire(database)
            for run in dict.fromkeys(runs):
                removal.remove(database, self._present(database, run), erase)

    def restore(self, *runs: int) -> None:
        """Undo `remove`, for all of them or none."""
        with transaction(self.path, write=True) as database:
            for run in dict.fromkeys(runs):
                removal.restore(database, bounded(run))

    def restorable(self) -> list[removal.Removed]:
        with transaction(self.path) as database:
            return removal.restorable(database)

    def release(self, erase: Callable[[Path], None]) -> None:
        """Forget the runs that were removed long enough ago, and have their files erased."""
        with transaction(self.path) as database:
            if not removal.has_expired(database):
                return
        with transaction(self.path, write=True) as database:
            removal.expire(database)
            for path in removal.take_unwanted(database):
                erase(self.folder / os.fsdecode(path))

    def runs(self, which: Which = EVERY_RUN, limit: int | None = 50, offset: int = 0) -> Page:
        """Newest first."""
        with transaction(self.path) as database:
            return page(database, self.folder, which, limit, offset)

    def run(self, number: int) -> Run:
        with transaction(self.path) as database:
            which = Which(ids=[self._present(database, number, former=True)])
            return page(database, self.folder, which, 1, 0).runs[0]

    def present(self, numbers: Iterable[int]) -> set[int]:
        """Those that are of runs."""
        condition, parameters = Which(ids=list(numbers)).condition()
        with transaction(self.path) as database:
            return {run for (run,) in database.execute(f"SELECT id FROM runs WHERE {condition}", parameters)}

    def parts(self, run: int) -> list[Part]:
        """The files of a job, by rank. Any other run has none."""
        with transaction(self.path) as database:
            return parts(database, self.folder, run)

    def files(self, digest: str | None = None, removed: bool = False) -> list[File]:
        """The runs' traces, or the removed runs': all, or those with this hash. The last added is last."""
        table, condition = "removed_files" if removed else "files", "hash = ?" if digest else "? IS NULL"
        with transaction(self.path) as database:
            query = f"SELECT run, hash, path, size, added FROM {table} WHERE {condition} ORDER BY added"
            return [file_of(self.folder, row) for row in database.execute(query, [digest])]

    def metrics(self, which: Which = EVERY_RUN) -> list[str]:
        """The names of those that any of the runs has."""
        condition, parameters = which.condition()
        with transaction(self.path) as database:
            found = database.execute(
                f"""SELECT DISTINCT name FROM runs CROSS JOIN totals ON run = runs.id
                    CROSS JOIN metrics ON metrics.id = metric WHERE {condition} ORDER BY name""",
                parameters,
            )
            return [name for (name,) in found]

    def functions(self, text: str, limit: int = 50) -> list[str]:
        """The names that contain this text, in either case, the likeliest first."""
        with transaction(self.path) as database:
            return function_names(database, text, max(0, limit))

    def history(
        self,
        function: str | None = None,
        which: Which = EVERY_RUN,
        metric: str | None = None,
        figure: str = "exclusive",
        order: str = "natural",
    ) -> History:
        """A function's cost, or the total, in each version of each workload. `order` may be "time"."""
        with transaction(self.path) as database:
            return history(database, which, function, metric, figure, order)

    def profile(self, which: Which = EVERY_RUN, metric: str | None = None, top: int | None = None) -> Summed:
        """The runs' figures summed by function, largest first."""
        with transaction(self.path) as database:
            return summed(database, which, metric, top)
