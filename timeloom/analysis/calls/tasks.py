"""A call on a lane of tasks: when it ran, and what its thread did for it then."""

import numpy as np

from timeloom.formats.base.arrays import Ints, joined
from timeloom.formats.model import KIND_BITS, LEAVE, NONE, STATE_REGIONS, SUSPENDED, TrackKind
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.streams import event_batches
from timeloom.formats.query.trace import Trace


def _stretches(trace: Trace, track: int, start: int, end: int) -> Ints:
    """Rows of start, end, open calls and the region that was entered at the start, or NONE."""
    times, codes = joined([np.array(batch[:2]) for batch in event_batches(trace, track, (start, end))], 2)
    depths = np.cumsum(1 - 2 * (codes & LEAVE))
    rows = np.array(
        [times[:-1], times[1:], depths[:-1], np.where(codes & LEAVE, NONE, codes >> KIND_BITS)[:-1]]
    )
    return rows[:, rows[0] < rows[1]]


def running_stretches(trace: Trace, track: int, start: int, end: int) -> Ints:
    """Rows of start, end and open calls, for the parts of a window in which the lane was not suspended."""
    rows = _stretches(trace, track, start, end)
    suspended = [index for index in np.unique(rows[3]).tolist() if trace.regions[index] == SUSPENDED]
    found: Ints = rows[:3, ~np.isin(rows[3], suspended) | (rows[3] == NONE)]
    return found


def states_within(trace: Trace, thread: int, starts: Ints, ends: Ints) -> list[int]:
    """For each State, the thread's time in it during these stretches, which are in order."""
    spent = [0] * len(STATE_REGIONS)
    for track in Selection(threads=[thread]).tracks(trace, TrackKind.STATES).tolist() if starts.size else ():
        since, until, _, regions = _stretches(trace, track, int(starts[0]), int(ends[-1]))
        lengths = ends - starts
        last = np.searchsorted(starts, [since, until], "right") - 1
        covered = (np.cumsum(lengths) - lengths)[last] + np.minimum(
            [since, until] - starts[last], lengths[last]
        )
        for region in np.unique(regions[regions != NONE]).tolist():
            spent[STATE_REGIONS.index(trace.regions[region])] = int(
                np.diff(covered, axis=0)[0, regions == region].sum()
            )
    return spent
