"""What the public API returns.

The analyses' own results hold indices, arrays and methods that must stay free to change. These hold only what
is promised, under the names that the JSON output has.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, is_dataclass
from functools import cache
from types import UnionType
from typing import TYPE_CHECKING, Any, TypeVar, cast, get_args, get_origin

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


@dataclass(slots=True)
class Child:
    """The callee that took the most of a call's time."""

    name: str
    inclusive: int
    basis: str


@dataclass(slots=True)
class Call:
    """One call. The three states are None where the trace does not know them."""

    start: int
    duration: int
    host: str
    pid: int
    tid: int
    running: int | None
    blocked: int | None
    preempted: int | None
    unfinished: bool
    exclusive: int
    child: Child | None


@dataclass(slots=True)
class Calls:
    """One function's logged calls. A percentile is the duration of a real call."""

    name: str
    basis: str
    calls: int
    throttled_calls: int
    p50: int | None
    p90: int | None
    p99: int | None
    max: int | None
    warnings: list[str]
    slowest: list[Call]


@dataclass(slots=True)
class Thread:
    """A thread or, with no `tid`, a whole process."""

    name: str
    host: str
    pid: int
    tid: int | None
    rank: int | None


@dataclass(slots=True)
class Spread:
    """One region's work across threads or ranks. `saving` is the maximum less the mean."""

    name: str
    members: int
    min: float
    mean: float
    max: float
    saving: float
    most: Thread


@dataclass(slots=True)
class Share:
    """One thread's or rank's part in a region."""

    who: Thread
    work: float
    waiting: float


@dataclass(slots=True)
class Imbalance:
    """How unevenly work is spread. `shares` are those of the region that was asked for."""

    metric: str
    unit: str
    basis: str
    by: str
    row_count: int
    warnings: list[str]
    rows: list[Spread] = field(repr=False)
    shares: list[Share] = field(repr=False)


@dataclass(slots=True)
class Loss:
    """A sum of waits. `where` and `whom` are None where it is not split by them."""

    kind: str
    lost: int
    waits: int
    bytes: int | None
    where: str | None
    whom: Thread | None


@dataclass(slots=True)
class Activity:
    """What an awaited thread mostly did."""

    name: str
    path: list[str]
    basis: str


@dataclass(slots=True)
class Wait:
    """One wait of `thread` for `whom`."""

    kind: str
    start: int
    lost: int
    thread: Thread
    where: str | None
    within: str | None
    bytes: int | None
    whom: Thread | None
    doing: Activity | None
    state: str | None


@dataclass(slots=True)
class Waits:
    """The time lost in waiting. `kinds` has every kind, and the other lists cover those in `listed`."""

    basis: str
    kinds: list[Loss]
    listed: list[str]
    warnings: list[str]
    places: list[Loss] = field(repr=False)
    causes: list[Loss] = field(repr=False)
    longest: list[Wait] = field(repr=False)


@dataclass(slots=True)
class Pair:
    """All that one rank or process sent to another."""

    sender: int
    receiver: int
    messages: int
    bytes: int


@dataclass(slots=True)
class Messages:
    """Who sent how much to whom. `by` says whether the ids are ranks or pids."""

    basis: str
    by: str
    messages: int
    bytes: int
    warnings: list[str]
    ids: list[int] = field(repr=False)
    pairs: list[Pair] = field(repr=False)


@dataclass(slots=True)
class Change:
    """An exclusive cost on both sides. `change` is new minus base, and `low` and `high` bound it."""

    name: str
    base: float
    new: float
    change: float
    relative: float | None
    significant: bool | None
    low: float | None
    high: float | None
    base_calls: float | None
    new_calls: float | None
    calls_change: float | None
    waiting_change: float
    status: str | None
    path: tuple[str, ...] | None


@dataclass(slots=True)
class Diff:
    """What changed between two sides, the largest change in work first."""

    metric: str
    unit: str
    basis: str
    by: str
    base_total: float
    new_total: float
    regressed: bool
    regressions: list[Change]
    fail_above: float | None
    base_runs: int
    new_runs: int
    method: str
    noise: str
    warnings: list[str]
    total: Change = field(repr=False)
    rows: list[Change] = field(repr=False)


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
