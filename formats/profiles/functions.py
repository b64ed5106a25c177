"""Profiles that come with no stacks: figures by function, and perhaps by caller."""

from collections import defaultdict

import numpy as np

from timeloom.formats.base.arrays import Flags, Ints, no_rows, sum_by_key
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.model import FILTERED_INDEX, NONE, Metric
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace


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


def stored_rows(trace: Trace, name: str, selection: Selection) -> Ints:
    rows = trace.totals(name)
    rows = rows[1:, np.isin(rows[0], selection.tracks(trace))]
    return rows


def _filtered(rows: Ints, dropped: Flags) -> Ints:
    """Only stacks could say which callers a dropped function's cost belongs to."""
    lost = dropped[rows[0]]
    rows[0, lost] = FILTERED_INDEX
    rows[2:4, lost] = NONE
    return rows


def stored_arcs(trace: Trace, selection: Selection) -> Ints:
    """Rows of callee, caller, exclusive, inclusive and calls."""
    rows = stored_rows(trace, "arcs", selection)
    return rows


def sole_keepers(arcs: Ints, dropped: Flags, keys: Ints) -> Ints:
    """For each region, the row that gets its cost: its own if it is kept, else that of its one kept caller.

    Dropped callers are looked through. With several kept callers or none, it is FILTERED_INDEX.
    """
    keepers = np.where(dropped, NONE, keys)
    orphans = dropped.copy()
    orphans[arcs[0, arcs[0] != arcs[1]]] = False
    orphans[arcs[0, (arcs[1] == NONE) & dropped[arcs[0]]]] = True
    keepers[orphans] = FILTERED_INDEX
    callees = defaultdict(list)
    for callee, caller in arcs[:2, dropped[arcs[0]] & (arcs[1] != NONE)].T.tolist():
        callees[caller].append(callee)
    pending = [caller for caller in callees if keepers[caller] != NONE]
    while pending:  # A keeper changes at most twice, so this ends in spite of cycles.
        caller = pending.pop()
        for callee in callees[caller]:
            if keepers[callee] not in (keepers[caller], FILTERED_INDEX):
                keepers[callee] = keepers[caller] if keepers[callee] == NONE else FILTERED_INDEX
                pending.append(callee)
    return np.where(keepers == NONE, FILTERED_INDEX, keepers)


def _folded(rows: Ints, arcs: Ints, dropped: Flags, keys: Ints) -> Ints:
    """Hand dropped functions' cost to their callers where the call graph says exactly who gets what."""
    keepers, arcs = sole_keepers(arcs, dropped, keys), sum_known(arcs, keys=2)
    present = set(keys[rows[0]].tolist()) - {FILTERED_INDEX}
    heirs, result = np.append(keepers, FILTERED_INDEX), []
    for region, exclusive, _, _, samples in rows[:, dropped[rows[0]]].T.tolist():
        parts = [(keepers[region], exclusive)]
        if keepers[region] == FILTERED_INDEX and samples == NONE:
            _, callers, *figures = arcs[:4, slice(*np.searchsorted(arcs[0], [region, region + 1]))]
            for shares in figures:  # A function that calls nothing has the same inclusive and exclusive cost.
                if shares.size and NONE not in shares and shares.sum() == exclusive:
                    parts = list(zip(heirs[callers], shares, strict=True))
                    break
        result += [
            (heir, cost, 0, 0, samples) if heir in present else (FILTERED_INDEX, cost, NONE, NONE, samples)
            for heir, cost in parts
        ]
    return np.array(result, np.int64).reshape(-1, 5).T


def _renamed(rows: Ints, keys: Ints) -> Ints:
    """With no stacks, it is unknown how far the inclusive costs of functions that share a row overlap."""
    members = np.bincount(keys[np.unique(rows[0])], minlength=keys.size)
    rows[0] = keys[rows[0]]
    rows[2, members[rows[0]] > 1] = NONE
    return rows


def function_rows(trace: Trace, selection: Selection) -> Ints:
    """Rows of region, exclusive, inclusive, calls and samples, with NONE for what is unknown."""
    rows = stored_rows(trace, "functions", selection)
    maxima, dropped = selection.chosen_metric(trace).form == "maxima", selection.dropped
    keys, gains = selection.row_keys(trace), no_rows(5)
    if dropped is not None and selection.folds and not maxima:
        gains = _folded(sum_known(rows), stored_arcs(trace, selection), dropped, keys)
        rows = rows[:, ~dropped[rows[0]]]
    elif dropped is not None:
        rows = _filtered(rows, dropped)
    rows = np.hstack([_renamed(rows, keys), gains])
    if maxima:
        rows = sum_by_key(np.vstack([rows[0], rows[1:] - NONE]), maxima=4)  # Its maxima begin at 0.
        rows[1:] += NONE
        return rows
    return sum_known(rows)
