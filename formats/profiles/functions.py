"""Profiles that come with no stacks: figures by function, and perhaps by caller."""

from collections import defaultdict
from typing import TypeVar

import numpy as np

from timeloom.formats.base.arrays import Flags, Ints, sum_by_key
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.model import FILTERED_INDEX, NONE, Metric
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import ArcSums, FunctionSums
from timeloom.formats.store.table import Table

_Sums = TypeVar("_Sums", bound=Table)


def no_stacks(trace: Trace, metric: Metric) -> TimeloomError:
    return TimeloomError(
        f"{trace.path} has no call stacks for {metric.name}, so its call paths are unknown. "
        "Its flat profile has what is known."
    )


def sum_known(table: Ints, keys: int = 1) -> Ints:
    """As `sum_by_key`, but a sum with a NONE among its terms is NONE."""
    sums = sum_by_key(np.vstack([table, table[keys:] == NONE]), keys)
    sums[keys : len(table)][sums[len(table) :] > 0] = NONE
    return sums[: len(table)]


def known(column: Ints) -> Ints | None:
    """The column, unless all of it is unknown."""
    return None if column.size and (column == NONE).all() else column


def known_sums(rows: _Sums, maxima: bool = False) -> _Sums:
    """One row for each key of a profile with no stacks."""
    if not maxima:
        return type(rows)(sum_known(rows.matrix, rows.keys))
    shifted = np.vstack([rows.matrix[0], rows.matrix[1:] - NONE])  # Its maxima begin at 0.
    merged = sum_by_key(shifted, maxima=len(shifted) - 1)
    merged[1:] += NONE
    return type(rows)(merged)


def stored_rows(trace: Trace, summary: type[_Sums], selection: Selection) -> _Sums:
    tracks, rows = trace.totals(summary)
    return rows.where(np.isin(tracks, selection.tracks(trace)))


def sole_keepers(arcs: ArcSums, dropped: Flags, keys: Ints) -> Ints:
    """For each region, the row that gets its cost: its own if it is kept, else that of its one kept caller.

    Dropped callers are looked through. With several kept callers or none, it is FILTERED_INDEX.
    """
    keepers = np.where(dropped, NONE, keys)
    orphans = dropped.copy()
    orphans[arcs.callee[arcs.callee != arcs.caller]] = False
    orphans[arcs.callee[(arcs.caller == NONE) & dropped[arcs.callee]]] = True
    keepers[orphans] = FILTERED_INDEX
    callees, arcs = defaultdict(list), arcs.where(dropped[arcs.callee] & (arcs.caller != NONE))
    for callee, caller in zip(arcs.callee.tolist(), arcs.caller.tolist(), strict=True):
        callees[caller].append(callee)
    pending = [caller for caller in callees if keepers[caller] != NONE]
    while pending:  # A keeper changes at most twice, so this ends in spite of cycles.
        caller = pending.pop()
        for callee in callees[caller]:
            if keepers[callee] not in (keepers[caller], FILTERED_INDEX):
                keepers[callee] = keepers[caller] if keepers[callee] == NONE else FILTERED_INDEX
                pending.append(callee)
    return np.where(keepers == NONE, FILTERED_INDEX, keepers)


def _folded(rows: FunctionSums, arcs: ArcSums, dropped: Flags, keys: Ints) -> FunctionSums:
    """Hand dropped functions' cost to their callers where the call graph says exactly who gets what."""
    keepers, arcs = sole_keepers(arcs, dropped, keys), known_sums(arcs)
    present = set(keys[rows.region].tolist()) - {FILTERED_INDEX}
    heirs, result, lost = np.append(keepers, FILTERED_INDEX), [], rows.where(dropped[rows.region])
    for region, exclusive, samples in np.array([lost.region, lost.exclusive, lost.samples]).T.tolist():
        parts = [(keepers[region], exclusive)]
        if keepers[region] == FILTERED_INDEX and samples == NONE:
            own = arcs.where(slice(*np.searchsorted(arcs.callee, [region, region + 1])))
            for shares in (own.exclusive, own.inclusive):  # They are the same if it calls nothing.
                if shares.size and NONE not in shares and shares.sum() == exclusive:
                    parts = list(zip(heirs[own.caller], shares, strict=True))
                    break
        for heir, cost in parts:
            result.append(
                (heir, cost, 0, samples) if heir in present else (FILTERED_INDEX, cost, NONE, samples)
            )
    heirs, costs, others, counts = np.array(result, np.int64).reshape(-1, 4).T
    return FunctionSums.of(region=heirs, exclusive=costs, inclusive=others, calls=others, samples=counts)


def share_rows(regions: Ints, inclusive: Ints, keys: Ints) -> None:
    """Rename in place. With no stacks, it is unknown how far the inclusive costs in a shared row overlap."""
    members = np.bincount(keys[np.unique(regions)], minlength=keys.size)
    regions[:] = keys[regions]
    inclusive[members[regions] > 1] = NONE


def function_rows(trace: Trace, selection: Selection) -> FunctionSums:
    rows, gains = stored_rows(trace, FunctionSums, selection), []
    maxima, dropped = selection.chosen_metric(trace).form == "maxima", selection.dropped
    keys = selection.row_keys(trace)
    if dropped is not None and selection.folds and not maxima:
        gains.append(_folded(known_sums(rows), stored_rows(trace, ArcSums, selection), dropped, keys))
        rows = rows.where(~dropped[rows.region])
    elif dropped is not None:  # Only stacks could say which callers a dropped function's cost belongs to.
        lost = dropped[rows.region]
        rows.region[lost], rows.inclusive[lost], rows.calls[lost] = FILTERED_INDEX, NONE, NONE
    share_rows(rows.region, rows.inclusive, keys)
    return known_sums(FunctionSums.joined([rows, *gains]), maxima)
