"""Launchers such as make and ninja, which go on as soon as any one of their jobs ends.

In a replay, a launcher's nth wait ends with the nth job to end, whichever that is. So its slots stay full.
"""

import numpy as np

from timeloom.analysis.critical.needs import Needs, Why
from timeloom.formats.base.arrays import Flags, Ints
from timeloom.formats.model import NONE
from timeloom.formats.query.trace import Trace

_PROMPTLY, _MOSTLY = 50_000_000, 0.9  # It collects so many of its jobs within so many ns of their end.


def launchers(trace: Trace, needs: Needs) -> tuple[Ints, Flags]:
    """The need by which each job's end reaches its launcher, and all of those launchers' needs of jobs."""
    apart = trace.thread_processes[needs.source] != trace.thread_processes[needs.target]
    rows = np.flatnonzero(apart & (needs.why == Why.END))
    rows = rows[np.lexsort((needs.waiting[rows], needs.source[rows], needs.start[rows], needs.target[rows]))]
    rows = rows[np.diff(needs.source[rows], prepend=NONE) != 0]
    ends, size = needs.where(rows), trace.thread_count
    overtakes = (np.diff(ends.target) == 0) & (np.diff(trace.lifetimes[0, ends.source]) < 0)
    prompt = np.bincount(ends.target, ends.end - ends.start < _PROMPTLY, size)
    launches = np.bincount(ends.target[1:], overtakes, size) > 0
    launches &= prompt >= _MOSTLY * np.bincount(ends.target, minlength=size)
    of_jobs = apart & launches[needs.target] & np.isin(needs.why, (Why.END, Why.PIPE, Why.GUESS))
    return rows[launches[ends.target]], of_jobs
