"""A catalogue of runs in SQLite: their labels, totals and figures by function."""

import os
import sqlite3
import time
from collections.abc import Mapping
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING

from timeloom.formats.base.errors import TimeloomError
from timeloom.services.catalogue.costs import History, Summed, function_names, history, summed
from timeloom.services.catalogue.runs import EVERY_RUN, MAIN_LABELS, Page, Run, Which, bounded, page
from timeloom.services.catalogue.schema import ATTRIBUTION, prepare, storable, transaction
from timeloom.web.errors import Refused

if TYPE_CHECKING:
    from timeloom.services.catalogue.entries import Entry

__all__ = ["Catalogue", "Page", "Run", "Which"]


def _insert_figures(database: sqlite3.Connection, run: int, entry: "Entry") -> None:
    names = dict.fromkeys(row.name for _, result in entry.profiles for row in result.rows)
    database.executemany(
        "INSERT INTO functions (name, runs) VALUES (?, 1) ON CONFLICT (name) DO UPDATE SET runs = runs + 1",
        ((name,) for name in names),
    )
    for position, (metric, result) in enumerate(entry.profiles):
        kind = storable(metric.name), storable(metric.unit), metric.form == "maxima"
        database.execute("INSERT OR IGNORE INTO metrics (name, unit, maximum) VALUES (?, ?, ?)", kind)
        (number,) = database.execute(
            "SELECT id FROM metrics WHERE (name, unit, maximum) = (?, ?, ?)", kind
        ).fetchone()
        database.execute(
            "INSERT INTO totals VALUES (?, ?, ?, ?, ?, ?)",
            (run, number, metric.basis, result.total, result.total_samples, position == 0),
        )
        logged = metric.form == "calls"  # Throttling takes nothing from the samples.
        figures = attrgetter("exclusive", "inclusive", "calls", "exclusive_samples")
        database.executemany(
            "INSERT INTO figures SELECT ?, ?, id, ?, ?, ?, ?, ? FROM functions WHERE name = ?",
            ((run, number, *figures(row), row.throttled and logged, row.name) for row in result.rows),
        )


def _delete_figures(database: sqlite3.Connection, run: int) -> None:
    own = "id IN (SELECT function FROM figures WHERE run = ?)"
    database.execute(f"UPDATE functions SET runs = runs - 1 WHERE {own}", [run])
    database.execute(f"DELETE FROM functions WHERE runs = 0 AND {own}", [run])
    for table in ("figures", "totals"):
        database.execute(f"DELETE FROM {table} WHERE run = ?", [run])


class Catalogue:
    """Any number of threads and processes may use one at once. Each method is one transaction."""

    def __init__(self, path: Path | str, create: bool = True) -> None:
        self.path = Path(path).absolute()
        self.folder = self.path.resolve().parent
        prepare(self.path, create)

    def _stored_path(self, trace: Path) -> str | bytes:
        """Relative where it lies under the catalogue's folder, so that the two can move together."""
        path = trace.resolve()
        text = str(path.relative_to(self.folder) if path.is_relative_to(self.folder) else path)
        return text if storable(text) == text else os.fsencode(text)

    def add(self, trace_path: Path | str, labels: Mapping[str, str]) -> int:
        """The run's number. `host` is the trace's own unless it is given.

        The same content with the same workload, version and host is the same run: it keeps its number, and
        takes the new path, any further labels and today's figures. Two versions can give the same file.
        """
        from timeloom.services.catalogue.entries import read_entry

        for name, value in labels.items():
            if not name or "=" in name or not isinstance(value, str):
                raise TimeloomError(f"the label {name!r} needs a name with no `=`, and text as its value.")
        return self.enter(read_entry(Path(trace_path)), Path(trace_path), labels)[0]

    def enter(self, entry: "Entry", trace_path: Path, labels: Mapping[str, str]) -> tuple[int, bool]:
        """`add`, for a trace that has been read already. Also says whether the run is new."""
        given = {"workload": "", "version": "", "host": entry.host, **labels}
        others = {storable(name): storable(value) for name, value in given.items()}
        row = {name: others.pop(name) for name in MAIN_LABELS} | entry.facts
        values = {
            **row,
            "path": self._stored_path(trace_path),
            "added": time.time_ns(),
            "attribution": ATTRIBUTION,
        }
        with transaction(self.path, write=True) as database:
            known = database.execute(
                """SELECT id, attribution FROM runs
                    WHERE (hash, workload, version, host) = (:hash, :workload, :version, :host)""",
                values,
            ).fetchone()
            if known:
                run = int(known[0])
                database.execute("UPDATE runs SET path = ? WHERE id = ?", (values["path"], run))
                if known[1] < ATTRIBUTION:
                    _delete_figures(database, run)
                    _insert_figures(database, run, entry)
                    database.execute("UPDATE runs SET attribution = ? WHERE id = ?", (ATTRIBUTION, run))
            else:
                insert = f"INSERT INTO runs ({', '.join(values)}) VALUES (:{', :'.join(values)})"
                run = database.execute(insert, values).lastrowid or 0
                _insert_figures(database, run, entry)
            database.executemany(
                "INSERT OR REPLACE INTO labels VALUES (?, ?, ?)", ((run, *label) for label in others.items())
            )
        return run, not known

    def _missing(self, run: int) -> TimeloomError:
        return Refused(404, f"the catalogue has no run {run}. See `timeloom catalogue list` for its runs.")

    def remove(self, *runs: int) -> None:
        """All of them or none. Their traces stay, and their numbers are never given again."""
        with transaction(self.path, write=True) as database:
            for run in dict.fromkeys(runs):
                _delete_figures(database, bounded(run))
                if not database.execute("DELETE FROM runs WHERE id = ?", [bounded(run)]).rowcount:
                    raise self._missing(run)

    def runs(self, which: Which = EVERY_RUN, limit: int | None = 50, offset: int = 0) -> Page:
        """Newest first."""
        with transaction(self.path) as database:
            return page(database, self.folder, which, limit, offset)

    def run(self, number: int) -> Run:
        found = self.runs(Which(ids=[number])).runs
        if not found:
            raise self._missing(number)
        return found[0]

    def files(self) -> dict[Path, tuple[int, int]]:
        """The size of each trace, and when its latest run was added."""
        with transaction(self.path) as database:
            found = database.execute("SELECT path, size, added FROM runs ORDER BY added")
            return {self.folder / os.fsdecode(path): (size, added) for path, size, added in found}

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
