"""What logged calls' exclusive time holds that is not their own work, as the trace records or implies it."""

from typing import NamedTuple

import numpy as np

from timeloom.formats.base.arrays import Ints
from timeloom.formats.model import NONE, RegionKind, TrackKind, TransferKind
from timeloom.formats.profiles.ledger import Reals, ratio
from timeloom.formats.profiles.totals import by_thread
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import AmountSums, CountSums, RegionSums


class Transfers(NamedTuple):
    """A Transfer's columns, with its thread and its time."""

    thread: Ints
    kind: Ints
    source_path: Ints
    source_region: Ints
    path: Ints
    region: Ints
    time: Ints


def recorded_transfers(trace: Trace, selection: Selection) -> Transfers:
    threads, sums = by_thread(trace, AmountSums, selection, TrackKind.TRANSFERS, TrackKind.OFF_CPU)
    return Transfers(threads, *trace.transfers.where(sums.transfer).matrix, sums.amount)  # type: ignore[call-arg]


def times_counted_calls(trace: Trace) -> bool:
    """Format 1 does not, and nor does a run whose counted calls were over before the first tick."""
    return bool(np.isin(trace.transfers.kind, (TransferKind.COUNTED, TransferKind.PROBE)).any())


class CallCosts(NamedTuple):
    """What recording costs beyond its transfers. Ticks see a native hook, but not the way into it and out."""

    logged: Reals  # For each region, the ns of a logged call.
    counted: Reals  # The same for a counted one.
    excluded: float  # For each ns of a transfer for the hooks of an excluded function.


def _call_costs(trace: Trace) -> CallCosts:
    known, kinds = trace.run.call_costs, trace.kinds
    native, python = kinds == RegionKind.NATIVE, kinds == RegionKind.PYTHON
    hooks, counting = known.get("native hooks", 0.0), known.get("native counted", 0.0)
    logged = np.where(python, known.get("python", 0), known.get("native", 0) + hooks * native)
    counted = np.where(python, known.get("python counted", 0), np.where(native, hooks, counting))
    logged = np.select(
        [trace.probed, trace.patched], [known.get("uprobe", 0), known.get("patched", 0)], logged
    )
    counted = np.where(trace.patched, known.get("patched counted", 0), counted)
    steps = trace.steps_per_call
    return CallCosts(logged * steps, counted * steps, hooks / (counting or np.inf))


def call_costs(trace: Trace) -> CallCosts:
    return trace.remembered("call costs", None, lambda: _call_costs(trace))


def _implied_transfers(trace: Trace, selection: Selection) -> Transfers:
    """For counted calls that were not timed: as if they were like the logged ones."""
    costs = call_costs(trace)
    threads, counted = by_thread(trace, CountSums, selection, TrackKind.COUNTS)
    regions, callers, calls = counted.region, counted.caller, counted.calls
    _, logged = by_thread(trace, RegionSums, Selection(), TrackKind.REGIONS)
    own = (logged.exclusive - (logged.calls + logged.callees) * costs.logged[logged.region] / 2).clip(0)
    own, taken = (np.bincount(logged.region, column, len(trace.regions)) for column in (own, logged.calls))
    moves = recorded_transfers(trace, Selection())
    stalls = (moves.kind == TransferKind.STALL) & (moves.source_region != NONE)
    each = ratio(
        (own - np.bincount(moves.source_region[stalls], moves.time[stalls], own.size)).clip(0), taken
    )
    native = (trace.kinds[regions] == RegionKind.NATIVE) & ~trace.patched[regions]
    hooks = calls * native * trace.run.call_costs.get("native counted", 0.0)
    times = np.rint(np.append(calls * (each + costs.counted / 2)[regions], hooks)).astype(np.int64)
    kinds = np.repeat([TransferKind.COUNTED, TransferKind.PROBE], calls.size)
    nowhere, targets = np.full(2 * calls.size, NONE), np.append(regions, np.full(calls.size, NONE))
    return Transfers(np.tile(threads, 2), kinds, nowhere, np.tile(callers, 2), nowhere, targets, times)


def transfers(trace: Trace, selection: Selection, outside: int) -> Transfers:
    """With `outside` as the region for the time outside all calls."""
    found = recorded_transfers(trace, selection)
    if trace.counted_calls and not times_counted_calls(trace):
        found = Transfers(*np.hstack([found, _implied_transfers(trace, selection)]))
    return found._replace(source_region=np.where(found.source_region == NONE, outside, found.source_region))
