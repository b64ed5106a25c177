"""Which stack stands for each stretch of work, where samples are all that tells."""

from dataclasses import dataclass

import numpy as np

from timeloom.analysis.critical.axis import Spans, blocks_on, track_of_each_thread
from timeloom.analysis.critical.graph import Graph, Kind, Nodes
from timeloom.formats.base.arrays import Flags, Ints, joined
from timeloom.formats.model import NONE, TrackKind
from timeloom.formats.query.trace import Trace


@dataclass(frozen=True)
class Sampled:
    """A segment begins with its stack in `stacks`, or NONE. One of `later` follows at each of `keys`."""

    stacks: Nodes
    keys: Ints  # The last is past the axis.
    later: Ints


def _samples(trace: Trace, graph: Graph) -> Ints:
    """Rows of key and stack, in order. Without states, a sample could be taken to stand for a sleep."""
    metrics = [index for index, metric in enumerate(trace.metrics) if metric is trace.cpu_metric]
    axis, found = graph.axis, []
    tracks = track_of_each_thread(trace, TrackKind.SAMPLES, metrics)[graph.scheduled]
    for thread, block in blocks_on(trace, axis, tracks):
        rows = trace.index.samples(block)
        rows = rows.where((rows.time >= axis.starts[thread]) & (rows.time < axis.ends[thread]))
        found.append(np.array([rows.time + axis.shifts[thread], rows.stack]))
    return joined(found, 2)


def sampled(trace: Trace, graph: Graph, on_path: Flags) -> Sampled:
    """A segment that is too short to have a sample takes the nearest of its thread's like segments.

    Those on the path are alike, and so are those under a lock. Else a critical section that is briefer than
    the sampling period would get the names of the work around it.
    """
    keys, found = _samples(trace, graph)
    segments = np.searchsorted(graph.keys, keys, "right") - 1
    ran = graph.kinds[segments] == Kind.RUNNING
    keys, found, segments = keys[ran], found[ran], segments[ran]
    stacks = np.full(graph.keys.size, NONE, np.int32)
    classes = on_path + 2 * graph.within(Spans.union(graph.locks.starts, graph.locks.ends)).astype(np.int8)
    for each in np.unique(classes[segments]).tolist():
        own, like = (
            classes[segments] == each,
            np.flatnonzero((classes == each) & (graph.kinds <= Kind.WAKING)),
        )
        at, near = graph.keys[like], keys[own]
        after = np.searchsorted(near, at).clip(None, near.size - 1)
        threads, near_threads = graph.axis.threads(at), graph.axis.threads(near)
        before = (after - 1).clip(0)
        takes_after = (near_threads[before] != threads) | (near[after] - at < at - near[before])
        chosen = np.where(takes_after & (near_threads[after] == threads), after, before)
        stacks[like] = np.where(near_threads[chosen] == threads, found[own][chosen], NONE)
    first = np.append(True, segments[1:] != segments[:-1])[: segments.size]
    stacks[segments[first]] = found[first]
    changes = np.flatnonzero(~first & (found != np.roll(found, 1)))
    middles = (keys[changes - 1] + keys[changes] + 1) // 2
    return Sampled(stacks, np.append(middles, graph.keys[-1] + 1), found[changes])
