"""All that a trace holds, as plain lists to compare."""

import numpy as np

from timeloom.formats.base.arrays import FOREVER
from timeloom.formats.model import KIND_BITS, KIND_MASK, LEAVE, NONE, UNFINISHED, TrackKind
from timeloom.formats.query.arguments import decoded
from timeloom.formats.query.links import link_batches
from timeloom.formats.query.streams import batches, event_batches
from timeloom.formats.store.schema import Readings, Samples

WHOLE = 0, FOREVER


def _tracks(trace, kind):
    return [(index, track) for index, track in enumerate(trace.tracks) if track.kind == kind]


def slices(trace, kind=TrackKind.REGIONS):
    """(thread, start, end, depth, region, arguments, unfinished) of calls, marks or states."""
    found = []
    for index, track in _tracks(trace, kind):
        stack = []
        for batch in event_batches(trace, index, WHOLE):
            strings = [NONE] * batch.times.size if batch.arguments is None else batch.arguments.tolist()
            for time, code, string in zip(batch.times.tolist(), batch.codes.tolist(), strings, strict=True):
                if not code & LEAVE:
                    stack.append((time, decoded(trace, string)))
                    continue
                start, arguments = stack.pop()
                facts = trace.regions[code >> KIND_BITS], arguments | decoded(trace, string)
                found.append((track.thread, start, time, len(stack), *facts, code & KIND_MASK == UNFINISHED))
    return sorted(found, key=lambda row: row[:4])


def readings(trace):
    """(time, pid, counter, value)."""
    found = [
        (time, trace.threads[track.thread].pid, trace.counters[track.metric], value)
        for index, track in _tracks(trace, TrackKind.COUNTER)
        for rows in batches(trace, Readings, index, WHOLE)
        for time, value in zip(rows.time.tolist(), rows.reading.tolist(), strict=True)
    ]
    return sorted(found, key=lambda row: (*row[:2], row[2].name))


def samples(trace):
    """(thread, time, metric, value, regions, location)."""
    found = [
        (
            *(track.thread, time, trace.metrics[track.metric], value),
            [trace.regions[region] for region in trace.stacks.regions_of(stack)],
            None if place == NONE else trace.locations[place],
        )
        for index, track in _tracks(trace, TrackKind.SAMPLES)
        for rows in batches(trace, Samples, index, WHOLE)
        for time, value, stack, place in np.array(
            [rows.time, rows.value, rows.stack, rows.location]
        ).T.tolist()
    ]
    return sorted(found, key=lambda row: (*row[:2], row[2].name))


def links(trace):
    """Their rows, with the name of each one's region."""
    rows = [row for links in link_batches(trace, WHOLE) for row in links.matrix.T.tolist()]
    return sorted((*row[:6], "" if row[6] == NONE else trace.regions[row[6]].name, *row[7:]) for row in rows)
