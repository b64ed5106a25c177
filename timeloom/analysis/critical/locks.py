"""The holds that a replay serves in turn: those of locks, and those of an event loop's thread."""

import numpy as np

from timeloom.analysis.critical.axis import Axis
from timeloom.analysis.critical.needs import Needs, Why
from timeloom.analysis.critical.tasks import Pieces
from timeloom.formats.model import NONE
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import Holds

_SAME_HOLD = 20_000  # In ns, from the end of a wait for a lock to the start of its hold.


class Locks:
    """Holds in the order of their starts, as keys. `ids` number the locks of all processes."""

    def __init__(self, trace: Trace, axis: Axis, holds: Holds, needs: Needs, loops: Pieces) -> None:
        starts, ends = axis.keys(holds.thread, holds.start), axis.keys(holds.thread, holds.end)
        ids, shared = trace.thread_processes[holds.thread] << 32 | holds.lock, holds.shared
        # A wait that a known hold ended is replayed as a wait for the lock, whoever has it then.
        waits = np.flatnonzero((needs.why == Why.LOCK) & needs.waited)
        self.replayed = waits[np.isin(axis.keys(needs.source[waits], needs.start[waits]), ends)]
        own = needs.where(self.replayed)
        asked, got = axis.keys(own.target, own.start), axis.keys(own.target, own.end)
        wanted, order = trace.thread_processes[own.target] << 32 | own.subject, np.argsort(starts)
        taken = np.append(order, NONE)[np.searchsorted(starts[order], asked)]
        known = (np.append(ids, NONE)[taken] == wanted) & (np.append(starts, 0)[taken] - got < _SAME_HOLD)
        starts[taken[known]] = asked[known]
        brief = np.minimum(np.maximum(got, asked + 1), axis.lasts[own.target])[~known]
        starts = np.concatenate([starts, asked[~known], loops.turns[1]])
        ends = np.concatenate([ends, brief, loops.turns[2]])
        ids = np.concatenate([ids, wanted[~known], NONE - loops.turns[0]])
        shared = np.append(shared, np.zeros(starts.size - shared.size, np.int64))
        kept = np.flatnonzero(starts < ends)
        kept = kept[np.unique(ends[kept], return_index=True)[1]]  # A node takes one lock and frees one.
        kept = kept[np.unique(starts[kept], return_index=True)[1]]
        self.starts, self.ends, self.shared = starts[kept], ends[kept], shared[kept] != 0
        self.ids = np.unique(ids[kept], return_inverse=True)[1]
