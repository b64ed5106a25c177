"""The values that each column may hold. Kernels check no bounds, so the reader checks all that it hands out.

A column that is not named here is a figure or a label, which nothing is indexed or sized by.
"""

import re
from functools import cache
from typing import NamedTuple

from timeloom.formats.base.arrays import FOREVER
from timeloom.formats.model import KIND_BITS, NONE, LinkKind, RegionKind, TrackKind, TransferKind
from timeloom.formats.store.schema import DRAWN_DEPTH, LINK_BLOCK, MOST_TIERS, RAW, layout

INSTANTS = "instants"  # In place of a table: one for each ns from 0 to the trace's duration.


class Limit(NamedTuple):
    """Values lie in [low, high). Where `of` names a table, `high` is for each of its rows."""

    low: int
    high: int
    of: str = ""


def _row(table: str, low: int = 0) -> Limit:
    return Limit(low, 1, table)


_TIME, _FLAG, _AMOUNT = _row(INSTANTS), Limit(0, 2), Limit(0, FOREVER)
_TIME_OR_NONE = Limit(NONE, FOREVER)

_BY_NAME = {
    **dict.fromkeys(("time", "start", "end", "latest", "delta", "span", "duration"), _TIME),
    **dict.fromkeys(("thread", "source", "target"), _row("threads")),
    **dict.fromkeys(("region", "callee"), _row("regions")),
    **dict.fromkeys(("unfinished", "recursive"), _FLAG),
    **dict.fromkeys(("depth", "below", "amount"), _AMOUNT),
    **dict.fromkeys(("waiting", "earliest"), Limit(-FOREVER, FOREVER)),  # A wait may predate the trace.
    "track": _row("tracks"),
    "path": _row("paths"),
    "stack": _row("stacks"),
    "transfer": _row("transfers"),
    "user": _row("regions", NONE),
    "caller": _row("regions", NONE),
    "location": _row("locations", NONE),
    "frame": _row("frames", NONE),
    "code": Limit(0, 1 << KIND_BITS, "regions"),
}

_LOOSE = {"region": _row("regions", NONE), **dict.fromkeys(("time", "arrival", "end"), _TIME_OR_NONE)}

_SECOND = 10**12  # In ps.
_SUMMED = {
    **dict.fromkeys(("exclusive", "inclusive", "longest"), _TIME),
    "calls": _AMOUNT,
    "callees": _AMOUNT,
}

# These take precedence over a column's name.
_BY_TABLE = {
    "call_costs": {"picoseconds": Limit(-_SECOND, _SECOND)},
    "regions": {"kind": Limit(0, len(RegionKind))},
    "tracks": {"kind": Limit(0, len(TrackKind))},
    "paths": {"parent": _row("paths", NONE)},
    "stacks": {"parent": _row("stacks", NONE)},
    "frames": {"parent": _row("frames", NONE)},
    "counts": {"calls": _AMOUNT},
    "transfers": {
        "kind": Limit(0, len(TransferKind)),
        **dict.fromkeys(("path", "source_path"), _row("paths", NONE)),
        **dict.fromkeys(("region", "source_region"), _row("regions", NONE)),
    },
    "links": {"kind": Limit(0, len(LinkKind)), "region": _row("regions", NONE)},
    "link_blocks": {"count": Limit(1, LINK_BLOCK + 1)},
    "loose/sends": _LOOSE,
    "loose/receives": _LOOSE,
    "loose/members": _LOOSE,
    "nodes": {
        "tier": Limit(0, MOST_TIERS),
        "shift": Limit(RAW, 63),
        "first": Limit(NONE, FOREVER),
        "count": _AMOUNT,
    },
    "extents": dict.fromkeys(layout("extents").numbers, _AMOUNT),
    "tiers/N/calls": {"depth": Limit(0, DRAWN_DEPTH)},
    "tiers/N/regions": _SUMMED,
    "tiers/N/paths": _SUMMED,
}


@cache
def limits(table: str) -> tuple[Limit | None, ...]:
    """For each of the table's columns of numbers."""
    own = _BY_TABLE.get(re.sub(r"\d+", "N", table), {})
    return tuple(own.get(column, _BY_NAME.get(column)) for column in layout(table).numbers)
