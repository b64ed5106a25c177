"""The rows of a query, or a trace's slices, held whole for a program to use."""

import warnings
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa  # type: ignore[import-untyped]

from timeloom.analysis.calls.names import regions_named
from timeloom.analysis.sql.arguments import Arguments
from timeloom.analysis.sql.batches import array, batches, schema
from timeloom.analysis.sql.slice_tables import slice_tables, slices
from timeloom.analysis.sql.tables import Scope, Table, Wanted
from timeloom.formats.base.arrays import FOREVER, Flags
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.model import TrackKind
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import RegionSums

if TYPE_CHECKING:
    import pandas

    from timeloom.analysis.sql.engine import Parameters


@dataclass
class Rows:
    """`warnings` say, among other things, where figures are partial."""

    _table: Any = field(repr=False)
    columns: list[str]
    warnings: list[str]

    def __len__(self) -> int:
        return len(self._table)

    @cached_property
    def rows(self) -> list[dict[str, Any]]:
        """Each is a dict, by column."""
        rows: list[dict[str, Any]] = self._table.to_pylist()
        return rows

    def _warn(self) -> None:
        """A chain of calls would otherwise pass them by."""
        for text in self.warnings:
            warnings.warn(text, RuntimeWarning, stacklevel=3)

    def to_arrow(self) -> Any:
        """The rows as a `pyarrow.Table`."""
        self._warn()
        return self._table

    def to_pandas(self) -> "pandas.DataFrame":
        """The rows as a data frame, whose `attrs` hold the warnings."""
        try:
            import pandas
        except ImportError as error:
            raise TimeloomError("to_pandas needs pandas. Install `timeloom[pandas]`.") from error
        self._warn()
        # With a NULL among them, whole numbers would become floats and lose their last digits.
        frame: pandas.DataFrame = self._table.to_pandas(types_mapper={pa.int64(): pandas.Int64Dtype()}.get)
        frame.attrs["warnings"] = self.warnings
        return frame


def query_rows(trace: Trace, selection: Selection, text: str, parameters: "Parameters") -> Rows:
    from timeloom.analysis.sql.engine import running

    with running(trace, selection, text, parameters) as answer:
        table = pa.Table.from_batches(list(answer.batches), answer.schema)
    return Rows(table, table.column_names, answer.warnings)


def _with_arguments(scope: Scope, table: Any) -> Any:
    """A column for each argument that any of the slices has."""
    sets = table["arg_set_id"].fill_null(0).to_numpy()
    used, places = np.unique(sets, return_inverse=True)
    for key, (kind, values) in Arguments(scope).columns(used).items():
        table = table.append_column(key, array(values, kind).take(places))
    return table


def _named(trace: Trace, name: str) -> Flags:
    tracks, sums = trace.totals(RegionSums)
    marks = sums.region[trace.track_rows.kind[tracks] == TrackKind.MARKS].tolist()
    if any(trace.regions[region].name == name for region in marks):
        return np.array([region.name == name for region in trace.regions])
    return regions_named(trace, name)[1]


def slice_rows(
    trace: Trace, selection: Selection, name: str | None, under: str | None, longer_than: int | None
) -> Rows:
    """In the order of their starts. Names are as `calls` takes them, or those of marks."""
    if not trace.has_timeline:
        raise TimeloomError(f"{trace.path} holds totals, not single calls. Its profile has them.")
    scope, wanted = Scope(trace, selection), Wanted()
    if name is not None:
        wanted.allow("region", np.append(_named(trace, name), False))
    if longer_than is not None:
        wanted.limit("dur", longer_than + 1, FOREVER)
    callers = None if under is None else regions_named(trace, under)[1]
    wide = slice_tables(scope)["thread_or_process_slice"]
    names = [each for each in wide.columns if each not in ("slice_id", "is_main_thread")]
    chosen = Table(wide.columns, lambda asked: slices(scope, asked, under=callers), wide.size)
    table = pa.Table.from_batches(list(batches(chosen, names, wanted)), schema(chosen, names))
    plain = [(each.name, getattr(each.type, "value_type", each.type)) for each in table.schema]
    table = table.cast(pa.schema(plain)).sort_by([(key, "ascending") for key in ("ts", "track_id", "depth")])
    table = _with_arguments(scope, table)
    return Rows(table, table.column_names, trace.warnings + scope.warnings)
