"""How many bytes a program's events and samples take, measured on a trace of it."""

import math
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from timeloom.analysis.forecast.visits import Reals, has_heap
from timeloom.analysis.parallel.stretches import VIEWED_BLOCKS, Reading
from timeloom.formats.base.arrays import FOREVER, Flags, Ints
from timeloom.formats.base.scratch import scratch_folder
from timeloom.formats.model import (
    INHERIT,
    KIND_BITS,
    LEAVE,
    NONE,
    TIME,
    LinkKind,
    Region,
    RegionKind,
    TrackKind,
)
from timeloom.formats.profiles.totals import totals
from timeloom.formats.query.links import link_batches, link_block
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.formats.store import chunks, schema
from timeloom.formats.store.schema import EVENT_BLOCK, FANOUT, Events, RegionSums, tier_group
from timeloom.formats.store.table import Table

SIZE_DOUBT = 0.25  # By how much the files of identical runs may differ, as their timing does.
_MOST_CHUNKS = 256  # Of a longer trace, this many are looked at, evenly spread.
_MOST_REBUILT = 50_000_000  # Events. Rebuilding more would take longer than an estimate is worth.
_TICKS_PER_NS = 3  # The spool counts in the clock's own ticks.
_PARTS: dict[str, tuple[type[Table], ...]] = {
    "events": (Events, schema.Arguments),
    "index": (schema.DrawnCalls, RegionSums, schema.PathSums),
    "samples": (schema.Samples, schema.Picks, schema.StackSums, schema.PlaceSums),
    "readings": (schema.Readings, schema.Levels),
    "counts": (schema.Counts, schema.CountSums, schema.Amounts, schema.AmountSums),
    "links": (schema.Links, schema.Collectives, *schema.LOOSE, *schema.ORDERINGS),
}
# Typical figures, for a file that has no events to measure.
_TIMELINE_BYTES, _EVENT_BYTES, _SAMPLE_BYTES, _SPOOLED_EVENT_BYTES = 50_000, 1.3, 10, 2.5
_SPOOLED_SAMPLE_BYTES, _SPOOLED_FRAME_BYTES = 80, 8
_LINK_BYTES, _NOTE_BYTES = 8, 40  # For each wrapped call.


@dataclass(frozen=True)
class Density:
    """A trace's size is `fixed`, plus `per_event` for each event, plus so much for each ns that it lasts."""

    fixed: float
    per_event: Reals  # For each region, with the events' share of the index.
    sampled_per_ns: float  # Samples, thread states and counters.
    counted_per_ns: float
    spooled_per_event: float
    spooled_per_ns: float
    # For each wrapped call, logged or not: its links in the trace, and its wrapper's notes in the spool.
    linked_per_call: float = _LINK_BYTES
    noted_per_call: float = _NOTE_BYTES
    late: Reals | float = 0  # For each region, how many of its counted calls were logged after all.
    per_process: float = 0  # The part of `fixed` that each further process has too.
    links_per_call: tuple[float, float] = (1, 0)  # All of them, and those of MPI's collective operations.

    def linked(self, seen: int, ranks: float) -> float:
        """`linked_per_call` on so many ranks. All but one wait at a collective, and a link names two."""
        links, collective = self.links_per_call
        more = collective * ((1 - 1 / ranks) / (1 - 1 / seen) - 1) if seen > 1 else 0
        each = self.linked_per_call / links if links else 0
        return (links + more) * (each + 2 * max(0, math.log2(ranks / seen)) / 8) or self.linked_per_call


def _stored(trace: Trace) -> Counter[str]:
    """The bytes of each part that grows with the run."""
    sizes, tiers = Counter[str](), range(int(trace.index.tier.max(initial=0)) + 1)
    for part, tables in _PARTS.items():
        for table in tables:
            groups = [tier_group(tier, table) for tier in tiers] if table in schema.SUMMARIES else [""]
            sizes[part] += sum(trace.store.stored_bytes(table, group) for group in groups)
    return sizes


def _varint_bytes(values: Ints) -> float:
    return 1 + sum(float(np.mean(values >> bits > 0)) for bits in range(7, 42, 7))


def _event_bytes(trace: Trace, stored: int) -> tuple[Reals, float, Reals]:
    """For each region the bytes of an event in its chunks; those of one in a spool; and `Density.late`."""
    size = len(trace.regions)
    (weights, sums, late), spooled = np.zeros((3, size)), []
    firsts = range(0, stored, EVENT_BLOCK)
    for first in firsts[:: -(-len(firsts) // _MOST_CHUNKS)]:
        events = trace.store.take(Events, [(first, min(EVENT_BLOCK, stored - first))], cached=False)
        deltas, codes = events.time, events.code
        enters = codes[codes & LEAVE == 0]
        trace.store.check_range(enters >> KIND_BITS, 0, size, "region")
        calls = np.bincount(enters >> KIND_BITS, minlength=size)
        weights += calls
        late += np.bincount(enters >> KIND_BITS, enters & INHERIT > 0, size)
        sums += calls * sum(len(chunks.encode(column, codes.size)) for column in (deltas, codes)) / codes.size
        spooled.append((_varint_bytes(deltas * _TICKS_PER_NS) + _varint_bytes(codes), codes.size))
    rates = np.where(weights > 0, sums / np.maximum(weights, 1), sums.sum() / max(1, weights.sum()))
    each, seen = np.array(spooled).T
    return rates, float(np.average(each, weights=seen)), late * stored / seen.sum()


def _spooled_samples(trace: Trace) -> float:
    depth = trace.track_rows.depth[trace.track_rows.kind == TrackKind.SAMPLES].max(initial=0)
    return trace.samples * (_SPOOLED_SAMPLE_BYTES + _SPOOLED_FRAME_BYTES * float(depth))


def _noted_calls(trace: Trace) -> int:
    """The wrapped calls, logged or only counted, until any cap on disk ended their notes. At least 1."""
    end = FOREVER
    if not trace.complete:
        ends = (int(links.end.max(initial=0)) for links in link_batches(trace, (0, FOREVER)))
        end = max(ends, default=0) or FOREVER
    tracks = np.concatenate(
        [Selection().tracks(trace, kind) for kind in (TrackKind.REGIONS, TrackKind.COUNTS)]
    )
    rows = totals(trace, RegionSums, tracks, 0, end)
    wrapped = trace.kinds == RegionKind.LIBRARY
    return max(1, int(rows.calls[wrapped[rows.region]].sum()))


def _events_of(trace: Trace, regions: Flags) -> int:
    rows = totals(trace, RegionSums, Selection().tracks(trace, TrackKind.REGIONS), 0, FOREVER)
    return 2 * int(rows.calls[regions[rows.region]].sum())


def _with_notes(density: Density, trace: Trace, spooled: int) -> Density:
    """What the events do not explain of the `spooled` bytes of the trace's calls, the notes took."""
    hooked = _events_of(trace, ~trace.probed)
    notes = max(0, spooled - hooked * density.spooled_per_event)
    if has_heap(trace):  # Allocations are no calls, and they far outnumber the wrapped ones.
        per_ns = density.spooled_per_ns + notes / max(1, trace.duration)
        return replace(density, spooled_per_ns=per_ns, noted_per_call=0)
    return replace(density, noted_per_call=notes / _noted_calls(trace))


def _per_process(trace: Trace, fixed: float) -> float:
    """In a session, each rank has a file of its own. Else it only adds rows to some tables."""
    if trace.run.in_session or trace.run.clocks:
        return fixed
    tables = schema.Nodes, schema.Extents, schema.Tracks, schema.Frames, schema.Returns
    size = sum(trace.store.stored_bytes(table, "") for table in tables)
    size += sum(trace.store.stored_bytes(table, schema.totals_group(table)) for table in schema.TOTALLED)
    return size / max(1, len(trace.processes))


def _links_per_call(trace: Trace) -> tuple[float, float]:
    reading = Reading.of(trace, (0, FOREVER), VIEWED_BLOCKS)
    some = schema.Links.joined([link_block(trace, block) for block in reading.blocks.tolist()])
    collective = np.count_nonzero((some.kind == LinkKind.COLLECTIVE) & (some.communicator != NONE))
    links = trace.links / _noted_calls(trace)
    return links, links * float(collective) / max(1, len(some))


def _modelled_density(trace: Trace) -> Density:
    duration = max(1, trace.duration)
    return Density(
        fixed=_TIMELINE_BYTES + trace.store.bytes,
        per_event=np.full(len(trace.regions), _EVENT_BYTES),
        sampled_per_ns=_SAMPLE_BYTES * trace.samples / duration,
        counted_per_ns=0,
        spooled_per_event=_SPOOLED_EVENT_BYTES,
        spooled_per_ns=_spooled_samples(trace) / duration,
    )


def _measured_density(trace: Trace, regions: list[Region]) -> Density:
    """For these regions, from one of our own files."""
    sizes, tiered = _stored(trace), trace.index.tier.any()
    kinds, counts = trace.track_rows.kind, trace.track_rows.count
    stored = int(counts[np.isin(kinds, (TrackKind.REGIONS, TrackKind.STATES, TrackKind.MARKS))].sum())
    none = np.zeros(len(trace.regions))
    rates, spooled, late = _event_bytes(trace, stored) if stored else (none, 0, none)
    stored = max(1, stored)
    index = sizes["index"] / stored
    rates = rates + (index if tiered or stored < EVENT_BLOCK * FANOUT // 2 else index * FANOUT / (FANOUT - 1))
    typical = (sizes["events"] + sizes["index"]) / stored
    duration, known = max(1, trace.duration), {region: place for place, region in enumerate(trace.regions)}
    places = np.array([known.get(region, -1) for region in regions], np.int64)
    return Density(
        fixed=trace.store.bytes - sizes.total(),
        per_event=np.append(rates, typical)[places],
        sampled_per_ns=(sizes["samples"] + sizes["readings"] + typical * (stored - trace.events)) / duration,
        counted_per_ns=sizes["counts"] / duration,
        spooled_per_event=spooled,
        spooled_per_ns=_spooled_samples(trace) / duration,
        linked_per_call=sizes["links"] / _noted_calls(trace),
        late=np.append(late, 0)[places],
        per_process=_per_process(trace, trace.store.bytes - sizes.total()),
        links_per_call=_links_per_call(trace),
    )


def _filtered_density(whole: Density, trace: Trace, dropped: Flags) -> Density:
    """What remains is sparser and compresses less well, so the trace is rebuilt without these regions."""
    if not dropped.any() or trace.events > _MOST_REBUILT:
        return whole
    from timeloom.formats.build.builder import Builder
    from timeloom.formats.combine.copying import copy_trace

    with scratch_folder() as folder:
        with Builder(path := folder / "filtered.h5") as builder:
            copy_trace(trace, Selection(TIME, dropped=dropped), builder)
        with Trace(path) as rebuilt:
            if not rebuilt.events:
                return whole
            # A filter leaves a recording's samples alone, though it thins those of a copy.
            density = _measured_density(rebuilt, trace.regions)
            return replace(
                density,
                sampled_per_ns=whole.sampled_per_ns,
                spooled_per_ns=whole.spooled_per_ns,
                linked_per_call=whole.linked_per_call,
                noted_per_call=whole.noted_per_call,
                links_per_call=whole.links_per_call,
            )


class Densities:
    """Those of one trace under any filter. `spooled` is the bytes that its events took, if that is known."""

    def __init__(self, trace: Trace, spooled: int | None) -> None:
        ours = not trace.run.imported
        self.measured = ours and trace.has_timeline and bool(trace.events or has_heap(trace))
        self._trace, self._known = trace, dict[bytes, Density]()
        self._whole = _measured_density(trace, trace.regions) if self.measured else _modelled_density(trace)
        if self.measured and spooled is not None:
            self._whole = _with_notes(self._whole, trace, spooled)

    def without(self, dropped: Flags) -> Density:
        if self.measured and (key := dropped.tobytes()) not in self._known:
            self._known[key] = _filtered_density(self._whole, self._trace, dropped)
        return self._known.get(dropped.tobytes(), self._whole)
