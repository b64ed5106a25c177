"""What the public API returns.

The analyses' own results hold indices, arrays and methods that must stay free to change. These hold only what
is promised, under the names that the JSON output has.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, is_dataclass
from functools import cache
from types import UnionType
from typing import TYPE_CHECKING, Any, TypeVar, cast, get_args, get_origin

from timeloom.analysis.calls.calls import Calls as Calls
from timeloom.analysis.diff.changes import Diff as Diff
from timeloom.analysis.parallel.imbalance import Imbalance as Imbalance
from timeloom.analysis.parallel.traffic import Messages as Messages
from timeloom.analysis.parallel.waits import Waits as Waits
from timeloom.formats.base.errors import TimeloomError

if TYPE_CHECKING:
    import pandas

_Result = TypeVar("_Result")

_WHOLE = ("line", "calls", "exclusive_samples", "inclusive_samples", "pid", "tid", "rank")


@dataclass(slots=True)
class Row:
    """One row of a profile. None means unknown, or that the field does not apply to the grouping."""

    name: str
    symbol: str | None
    module: str | None
    file: str | None
    line: int | None
    calls: int | None
    exclusive: float
    inclusive: float | None
    exclusive_samples: int | None
    inclusive_samples: int | None
    throttled: bool
    basis: str
    waiting: float | None
    path: tuple[str, ...] | None
    address: int | None
    host: str | None
    pid: int | None
    tid: int | None
    rank: int | None


@dataclass(slots=True)
class Profile:
    """Costs, the most work first. `total` is the sum of `exclusive`, also over rows that `top` left out."""

    metric: str
    unit: str
    basis: str
    total: float
    total_samples: int | None
    overhead: int | None
    warnings: list[str]
    rows: list[Row] = field(repr=False)  # There may be millions, and a notebook prints what a cell returns.
    _columns: tuple[str, ...] = field(repr=False)

    def records(self) -> list[dict[str, Any]]:
        """The rows as dicts, with the keys that apply to the grouping."""
        return [{column: getattr(row, column) for column in self._columns} for row in self.rows]

    def to_pandas(self) -> "pandas.DataFrame":
        """The rows as a data frame, whose `attrs` hold the profile's other attributes."""
        try:
            import pandas
        except ImportError as error:
            raise TimeloomError("to_pandas needs pandas. Install `timeloom[pandas]`.") from error
        frame = pandas.DataFrame(self.records(), columns=list(self._columns), dtype=object)
        cost = "Float64" if isinstance(self.total, float) else "Int64"
        types = dict.fromkeys(_WHOLE, "Int64") | {"address": "UInt64", "throttled": "bool"}
        types |= dict.fromkeys(("exclusive", "inclusive", "waiting"), cost)
        frame = frame.astype({column: types[column] for column in self._columns if column in types})
        frame.attrs = {each.name: getattr(self, each.name) for each in fields(self) if each.repr}
        return frame


@cache
def _copier(kind: Any) -> Callable[[Any], Any] | None:
    """What makes a value of this type out of an analysis's own. None where that will do as it is."""
    if is_dataclass(kind):
        parts = [(each.name, _copier(cast(Any, each.type))) for each in fields(kind)]
        make = cast(Callable[..., Any], kind)
        return lambda source: make(*[_part(source, name, copy) for name, copy in parts])
    if get_origin(kind) in (list, UnionType) and (inner := _copier(get_args(kind)[0])):
        if get_origin(kind) is list:
            return lambda values: [inner(value) for value in values]
        return lambda value: None if value is None else inner(value)
    return None


def _part(source: object, name: str, copy: Callable[[Any], Any] | None) -> Any:
    return copy(getattr(source, name)) if copy else getattr(source, name)


def published(kind: type[_Result], source: object, **given: object) -> _Result:
    """A `kind` whose fields are those `given`, and otherwise `source`'s of the same name."""
    wanted = [each for each in fields(cast(Any, kind)) if each.name not in given]
    copied = {each.name: _part(source, each.name, _copier(cast(Any, each.type))) for each in wanted}
    return kind(**given, **copied)
