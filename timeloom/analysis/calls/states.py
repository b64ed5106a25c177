"""A thread's time in each of the scheduler's states, within one window or within many."""

import numpy as np

from timeloom.formats.base.arrays import Ints
from timeloom.formats.model import STATE_REGIONS, TrackKind
from timeloom.formats.profiles.totals import totals
from timeloom.formats.query.nests import Nest, blocks_touching, grouped
from timeloom.formats.query.occurrences import CALLED, END, START
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import RegionSums

COVERED = 0.99  # States that cover less of a window would mislead.


def time_in_states(trace: Trace, thread: int, start: int, end: int) -> list[int] | None:
    """For each State. None unless the states cover the window."""
    rows = totals(trace, RegionSums, Selection(threads=[thread]).tracks(trace, TrackKind.STATES), start, end)
    spent = {
        trace.regions[region]: time
        for region, time in zip(rows.region.tolist(), rows.exclusive.tolist(), strict=True)
    }
    times = [spent.get(region, 0) for region in STATE_REGIONS]
    return times if spent and sum(times) >= COVERED * (end - start) else None


def _time_before(starts: Ints, ends: Ints, times: Ints) -> Ints:
    """For each time, how much of these stretches, which are in order, lies before it."""
    begun = np.searchsorted(starts, times, "right")
    found: Ints = np.append(0, np.cumsum(ends - starts))[begun] - (np.append(0, ends)[begun] - times).clip(0)
    return found


def states_within(trace: Trace, thread: int, windows: Ints) -> Ints:
    """For each State, the thread's time in it within each of the windows, which are starts and ends."""
    spent = np.zeros((len(STATE_REGIONS), windows.shape[1]), np.int64)
    for track in Selection(threads=[thread]).tracks(trace, TrackKind.STATES).tolist():
        for block, near in blocks_touching(trace, track, *windows):
            states = Nest(trace, block).calls
            edges = windows[:, near].clip(trace.index.start[block], trace.index.end[block])
            for region, chosen in grouped(states[CALLED]):
                trace.store.check(trace.regions[region] in STATE_REGIONS, "a thread is in no known state")
                before = _time_before(states[START, chosen], states[END, chosen], edges)
                spent[STATE_REGIONS.index(trace.regions[region]), near] += before[1] - before[0]
    return spent
