"""Exact sums over any window: stored summaries for its inside, and a replay of the blocks at its edges."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from timeloom.formats.base.arrays import Ints
from timeloom.formats.model import TrackKind
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.summaries import sample_sums, span_sums
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import Amounts, Counts, PathSums, Spans
from timeloom.formats.store.table import Table

if TYPE_CHECKING:
    from timeloom.formats.query.replay import PathTable

_Sums = TypeVar("_Sums", bound=Table)
_Spans = TypeVar("_Spans", bound=Spans)

_path_tables: "WeakKeyDictionary[Trace, PathTable]" = WeakKeyDictionary()


def _replayed(trace: Trace, paths: bool, blocks: list[int], window: tuple[int, int]) -> Iterator[list[Table]]:
    from timeloom.formats.query.replay import PathTable, Replayer

    index = trace.index
    if paths and trace not in _path_tables:
        _path_tables[trace] = PathTable(trace.paths)
    replayer = Replayer(_path_tables[trace] if paths else None)
    for block in blocks:
        events = index.events(block)
        events = events.where(slice(np.searchsorted(events.time, window[1])))  # Later ones change nothing.
        span = int(index.start[block]), int(index.end[block])
        replayed = replayer.replay(
            events.time, events.code, index.stack(block), len(trace.regions), span, window
        )
        trace.store.check(not replayed.unmatched, "a call ends that never began")
        yield [replayed.paths, replayed.regions]


def spans_within(trace: Trace, table: type[_Spans], block: int, window: tuple[int, int]) -> _Spans:
    """Counts and amounts say only between which two times they fell, so this spreads them evenly."""
    rows = trace.index.block(table, block)
    figures = rows.matrix[-1]

    def before(time: int) -> Ints:
        share = np.clip(time - (rows.time - rows.span), 0, rows.span) / np.maximum(rows.span, 1)
        made: Ints = np.where(time > rows.time, figures, np.round(figures * share).astype(np.int64))
        return made

    figures[:] = before(window[1]) - before(window[0])
    return rows


def _block_sums(
    trace: Trace, summary: type[Table], kind: TrackKind, blocks: list[int], window: tuple[int, int]
) -> Iterator[list[Table]]:
    """For each block, summaries of what it has in the window."""
    if kind == TrackKind.SAMPLES:
        for rows in map(trace.index.samples, blocks):
            yield sample_sums(rows.where(slice(*np.searchsorted(rows.time, window))), trace.stacks.region)
    elif kind in (TrackKind.COUNTS, TrackKind.TRANSFERS, TrackKind.OFF_CPU):
        for block in blocks:
            yield span_sums(
                spans_within(trace, Counts if kind == TrackKind.COUNTS else Amounts, block, window)
            )
    else:
        yield from _replayed(trace, summary is PathSums, blocks, window)


def totals_by_track(
    trace: Trace, summary: type[_Sums], tracks: Ints, start: int, end: int
) -> tuple[Ints, _Sums]:
    """Rows that add up to these tracks in [start, end), and before them each one's track."""
    lives = trace.lifetimes[:, trace.track_rows.thread[tracks]]
    whole = (start <= lives[0]) & (lives[1] < end) | (not trace.has_timeline)
    chosen = np.zeros(len(trace.track_rows), np.bool_)
    chosen[tracks[whole]] = True
    owners, stored = trace.totals(summary)
    parts: list[tuple[int, Table]] = []
    edges: dict[TrackKind, list[int]] = {}
    for track in tracks[~whole & (lives[0] < end) & (start <= lives[1])].tolist():
        index = trace.index
        cover = index.cover(track, start, end, partial(index.within, start, end))
        edges.setdefault(trace.tracks[track].kind, []).extend(cover.blocks.tolist())
        parts.append((track, index.summaries(summary, cover.nodes)))
    for kind, blocks in edges.items():
        for block, sums in zip(blocks, _block_sums(trace, summary, kind, blocks, (start, end)), strict=True):
            parts += [(int(index.track[block]), rows) for rows in sums if type(rows) is summary]
    return (
        np.concatenate([owners[chosen[owners]], *(np.full(len(rows), track) for track, rows in parts)]),
        summary.joined([stored.where(chosen[owners]), *(rows for _, rows in parts)]),
    )


def by_thread(
    trace: Trace, summary: type[_Sums], selection: Selection, *kinds: TrackKind
) -> tuple[Ints, _Sums]:
    """The same with each row's thread. With no `kinds`, the tracks are those of the selection's metric."""
    tracks = np.concatenate([selection.tracks(trace, kind) for kind in kinds or [None]])
    tracks = trace.apart_from_tasks(tracks) if kinds else tracks
    tracks, rows = totals_by_track(trace, summary, tracks, *selection.window)
    return trace.track_rows.thread[tracks], rows


def totals(trace: Trace, summary: type[_Sums], tracks: Ints, start: int, end: int) -> _Sums:
    """The summary of these tracks in [start, end), without what was not there then."""
    rows = totals_by_track(trace, summary, tracks, start, end)[1].summed()
    return rows.where(rows.filled)
