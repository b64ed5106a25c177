"""Chooses the links that the timeline draws as arrows, and those that belong to a call."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from timeloom.formats.base.arrays import Flags, Ints
from timeloom.formats.model import NONE, LinkKind
from timeloom.formats.query.links import link_block, link_blocks
from timeloom.formats.query.slices import Slices
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import Links
from timeloom.viewer.timeline.raster import Window

READ_BLOCKS = 32  # No question reads more, whatever its window.
_PIXELS_EACH = 6  # A timeline has space for one arrow in so many pixels of its width.
_PIXELS_APART = 24  # Once they are thinned, the arrows into one row are about so far apart or more.


@dataclass(frozen=True)
class Chosen:
    """Some of `total` links, the costliest first. Unless all were read, `total` is an estimate."""

    links: Links
    total: int
    all_read: bool


def lost(links: Links) -> Ints:
    """How long each target waited for its source, or NONE where that is unknown."""
    waited = np.maximum(np.minimum(links.start, links.end) - links.waiting, 0)
    return np.where(links.waiting == NONE, NONE, waited)


def _read(trace: Trace, window: tuple[int, int], wanted: Callable[[Links], Flags]) -> Chosen:
    blocks = read = np.array(link_blocks(trace, window), np.int64)
    sizes, earliest, latest = trace.link_index.count, trace.link_index.earliest, trace.link_index.latest
    if blocks.size > READ_BLOCKS:
        # One from each stretch of the window: the one that spans most time, as a long wait makes it do.
        stretches = np.array_split(blocks[np.argsort(latest[blocks], kind="stable")], READ_BLOCKS)
        read = np.array([some[(latest[some] - earliest[some]).argmax()] for some in stretches])
    batches = [link_block(trace, block) for block in read.tolist()]
    links = Links.joined([batch.where(wanted(batch)) for batch in batches])
    links = links.where(np.lexsort((links.end, -links.bytes, -lost(links))))
    if read.size == blocks.size:
        return Chosen(links, len(links), True)
    inside = np.minimum(latest, window[1]) - np.maximum(earliest, window[0]) + 1
    expected = sizes * (inside / (latest - earliest + 1))
    return Chosen(links, round(len(links) * expected[blocks].sum() / expected[read].sum()), False)


def _thinned(links: Links, row: Ints, window: Window) -> Links:
    """The first in each cell of a grid of rows and times. The grid is fixed in time, so a pan keeps them."""
    most = max(window.width // _PIXELS_EACH, 1)
    if len(links) <= most:
        return links
    shift = int(_PIXELS_APART * window.step).bit_length()
    times = links.end.clip(window.start, window.end)
    kept = np.arange(len(links))
    while True:
        cells = ((times[kept] >> shift) - (window.start >> shift)) * (int(row.max()) + 2) + row[kept] + 1
        kept = kept[np.sort(np.unique(cells, return_index=True)[1])]
        if kept.size <= most or 1 << shift > window.end - window.start:
            return links.where(kept[:most])
        shift += 1


def arrows(trace: Trace, window: Window, rows: Mapping[int, int]) -> Chosen:
    """The links that cross the window and have an end on screen.

    `rows` gives each thread on screen the number of its row. The threads under a folded heading share one,
    and what passes between them has no arrow.
    """
    row = np.full(len(trace.threads), NONE)
    row[list(rows)] = list(rows.values())

    def wanted(links: Links) -> Flags:
        source, target = row[links.source], row[links.target]
        seen = (source != target) | ((links.source == links.target) & (source != NONE))
        crossing = (np.minimum(links.start, links.end) <= window.end) & (links.latest >= window.start)
        unheld = (links.kind == LinkKind.LOCK) & (links.source == links.target)
        drawn: Flags = seen & crossing & (links.kind != LinkKind.BLOCKED) & ~unheld
        return drawn

    found = _read(trace, (window.start, window.end + 1), wanted)
    source, target = row[found.links.source], row[found.links.target]
    links = _thinned(found.links, np.where(target == NONE, source, target), window)
    return Chosen(links, found.total, found.all_read)


def links_of_call(trace: Trace, thread: int, start: int, end: int, most: int) -> Chosen:
    """The links that leave or reach a thread during a call, and so those of its callees too."""

    def wanted(links: Links) -> Flags:
        # Where two calls meet, a message leaves from the later one and arrives in the earlier one.
        loose = np.isin(links.kind, (LinkKind.FLOW, LinkKind.LOCK)) | (start == end)
        leaves = (links.source == thread) & (links.start >= start) & (links.start < end + loose)
        arrives = (links.target == thread) & (links.end > start - loose) & (links.end <= end)
        during: Flags = arrives | (leaves & (links.kind != LinkKind.BLOCKED))
        return during

    found = _read(trace, (start, end + 1), wanted)
    return Chosen(found.links.where(np.arange(min(len(found.links), most))), found.total, found.all_read)


def innermost(calls: Slices, times: Ints, arriving: Flags) -> Ints:
    """For each time, the deepest call open then, or NONE. Of two that meet, an arrival takes the earlier."""
    if not calls.start.size:
        return np.full(times.size, NONE)
    time = times[:, None]
    within = np.where(arriving[:, None], calls.start < time, time < calls.end)
    rank = ((calls.start <= time) & (time <= calls.end)) * (2 * calls.depth + within + 1)
    return np.where(rank.any(axis=1), rank.argmax(axis=1), NONE)
