"""Since when the target of an imported flow waited for it. The file does not say, but its slices do."""

import numpy as np

from timeloom.analysis.critical.calls import call_tracks
from timeloom.formats.base.arrays import Ints
from timeloom.formats.model import KIND_BITS, LEAVE, NONE
from timeloom.formats.profiles.waiting import waiting_regions
from timeloom.formats.query.nests import blocks_touching, grouped
from timeloom.formats.query.trace import Trace


def _within_block(trace: Trace, block: int, starts: Ints, ends: Ints) -> tuple[Ints, Ints]:
    events, opened = trace.index.events(block), trace.index.stack(block)
    # The block begins as if with an event. Before a track's first block, nothing was done.
    first = block == trace.index.tiers(int(trace.index.track[block]))[0][0]
    times = np.append(0 if first else trace.index.start[block], events.time)
    codes = np.append(opened[-1, 0] << KIND_BITS if opened.size else LEAVE, events.code)
    leaves = codes & LEAVE != 0
    latest = np.searchsorted(times, ends, "right") - 1
    last_leave = np.maximum.accumulate(np.where(leaves, np.arange(codes.size), 0))[latest]
    begun = np.maximum(last_leave + 1, np.searchsorted(times, starts))
    leads_to_slice = begun <= latest
    before = np.where(leads_to_slice, begun - 1, latest)
    arrivals = np.where(leads_to_slice, times[np.minimum(begun, latest)], ends)
    outside = len(opened) + np.cumsum(np.append(0, 1 - 2 * leaves[1:]))[before] <= 0
    in_wait = waiting_regions(trace)[(codes[before] >> KIND_BITS) * ~leaves[before]]
    idle = np.where(leaves[before], leads_to_slice | outside, in_wait)
    return np.where(idle, times[before], arrivals), arrivals


def flow_waits(trace: Trace, sources: Ints, targets: Ints, starts: Ints, ends: Ints) -> tuple[Ints, Ints]:
    """For each flow, since when its target had been idle, and when it went on.

    A flow that ends in a slice which began after the flow did is what that slice waited for, from the end of
    the slice before, or from the last flow that its thread started. One that ends in the midst of other work
    kept nobody waiting.
    """
    waiting, arrivals, tracks = ends.copy(), ends.copy(), call_tracks(trace)
    sent = dict(grouped(sources))
    for thread, own in grouped(targets):
        if tracks[thread] != NONE:
            for block, near in blocks_touching(trace, int(tracks[thread]), ends[own], ends[own]):
                rows = own[near]
                waiting[rows], arrivals[rows] = _within_block(trace, block, starts[rows], ends[rows])
        if thread in sent:
            times = np.append(0, np.sort(starts[sent[thread]]))
            latest = times[np.searchsorted(times, np.minimum(starts[own], arrivals[own]), "right") - 1]
            waiting[own] = np.maximum(waiting[own], latest)
    return waiting, arrivals
