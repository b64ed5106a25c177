"""Reading back the MPI operations whose other ranks were not recorded in the same trace."""

from dataclasses import dataclass
from typing import Literal

from timeloom.formats.base.arrays import FOREVER, Ints
from timeloom.formats.combine.matching import Ends, Members, Role
from timeloom.formats.model import NONE
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import TABLES

Table = Literal["sends", "receives", "members"]
LOOSE_TABLES: tuple[Table, ...] = ("sends", "receives", "members")
COLUMNS = len(TABLES["loose/sends"].numbers)


@dataclass(frozen=True)
class LooseEnds:
    """Processes are ranks in the world. Communicators agree between the traces of a job, and no others."""

    sends: Ends
    receives: Ends
    members: Members


def named(table: Table, rows: Ints) -> Ends | Members:
    """Views of the columns."""
    return Members(*rows) if table == "members" else Ends(*rows)


def loose_rows(trace: Trace, table: Table) -> Ints:
    """Threads, regions and times are those of this trace."""
    store = trace.store
    rows = store.rows(f"loose/{table}")
    columns = named(table, rows)
    store.check_range(columns.thread, 0, len(trace.threads), "thread")
    store.check_range(columns.region, NONE, len(trace.regions), "region")
    for times in times_of(columns):
        store.check_range(times, NONE, FOREVER, "time")
    if isinstance(columns, Members):
        store.check_range(columns.role, 0, len(Role), "role in a collective")
    return rows


def times_of(rows: Ends | Members) -> tuple[Ints, ...]:
    """The columns that hold times of the trace, or NONE."""
    return (rows.time, rows.waiting) if isinstance(rows, Ends) else (rows.arrival, rows.waiting, rows.end)


def loose_ends(trace: Trace) -> LooseEnds:
    sends, receives, members = (loose_rows(trace, table) for table in LOOSE_TABLES)
    return LooseEnds(Ends(*sends), Ends(*receives), Members(*members))
