"""Exact sums over any window: stored summaries for its inside, and a replay of the blocks at its edges."""

from collections.abc import Iterator
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import numpy as np

from timeloom.formats.base.arrays import Ints, count_summaries, joined, sum_by_key
from timeloom.formats.model import TrackKind
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import SUMMARIES, SUMS

if TYPE_CHECKING:
    from timeloom.formats.query.replay import PathTable

_path_tables: "WeakKeyDictionary[Trace, PathTable]" = WeakKeyDictionary()


def _replayed(trace: Trace, name: str, blocks: list[int], window: tuple[int, int]) -> Iterator[Ints]:
    from timeloom.formats.query.replay import PathTable, Replayer

    index = trace.index
    if name == "paths" and trace not in _path_tables:
        _path_tables[trace] = PathTable(trace.paths)
    replayer = Replayer(_path_tables[trace] if name == "paths" else None)
    for block in blocks:
        rows = index.events(block)
        times, codes = rows[:, : np.searchsorted(rows[0], window[1])]  # Later events change nothing.
        stack = index.stack(block)
        span = int(index.start[block]), int(index.end[block])
        replayed = replayer.replay(times, codes, stack, len(trace.regions), span, window)
        trace.store.check(not replayed.unmatched, "a call ends that never began")
        yield replayed.paths if name == "paths" else replayed.regions


def _sampled(trace: Trace, name: str, blocks: list[int], window: tuple[int, int]) -> Iterator[Ints]:
    for block in blocks:
        rows = trace.index.samples(block)
        first, last = np.searchsorted(rows[0], window)
        _, stacks, values, _, _, locations = rows[:, first:last]
        keys = [stacks] if name == "stacks" else [trace.stacks.region[stacks], locations]
        yield np.array([*keys, np.ones_like(values), values])


def part_within(rows: Ints, start: int, end: int) -> Ints:
    """Counts and amounts say only between which two times they fell, so this spreads them evenly."""
    ends, spans, figures = rows[0], rows[1], rows[-1]

    def before(time: int) -> Ints:
        share = np.clip(time - (ends - spans), 0, spans) / np.maximum(spans, 1)
        made: Ints = np.where(time > ends, figures, np.round(figures * share).astype(np.int64))
        return made

    return before(end) - before(start)


def _counted(trace: Trace, name: str, blocks: list[int], window: tuple[int, int]) -> Iterator[Ints]:
    for block in blocks:
        rows = trace.index.counts(block)
        yield count_summaries(rows[2], rows[3], rows[4], part_within(rows, *window))[name]


def _moved(trace: Trace, name: str, blocks: list[int], window: tuple[int, int]) -> Iterator[Ints]:
    for block in blocks:
        rows = trace.index.amounts(block)
        yield sum_by_key(np.array([rows[2], part_within(rows, *window)]))


_READERS = {
    TrackKind.SAMPLES: _sampled,
    TrackKind.COUNTS: _counted,
    TrackKind.TRANSFERS: _moved,
    TrackKind.OFF_CPU: _moved,
}


def totals_by_track(trace: Trace, name: str, tracks: Ints, start: int, end: int) -> Ints:
    """Rows of the summary `name` that add up to these tracks in [start, end), each led by its track."""
    threads = trace.track_rows[0, tracks]
    lives = trace.lifetimes[:, threads]
    whole = (start <= lives[0]) & (lives[1] < end) | (not trace.has_timeline)
    chosen = np.zeros(trace.track_rows.shape[1], np.bool_)
    chosen[tracks[whole]] = True
    stored = trace.totals(name)
    tables = [stored[:, chosen[stored[0]]]]

    cut = tracks[~whole & (lives[0] < end) & (start <= lives[1])].tolist()
    if cut:
        index = trace.index
        edges: dict[TrackKind, list[int]] = {}
        for track in cut:
            cover = index.cover(track, start, end, lambda n: (start <= index.start[n]) & (index.end[n] < end))
            for block in cover.blocks.tolist():
                edges.setdefault(trace.tracks[track].kind, []).append(block)
            tables.append(_led_by(track, index.summaries(name, cover.nodes)))
        for kind, blocks in edges.items():
            summed = _READERS.get(kind, _replayed)(trace, name, blocks, (start, end))
            tables += [_led_by(int(index.track[b]), rows) for b, rows in zip(blocks, summed, strict=True)]
    return joined(tables, 1 + len(SUMMARIES[name].numbers))


def _led_by(track: int, rows: Ints) -> Ints:
    return np.vstack([np.full(rows.shape[1], track), rows])


def totals(trace: Trace, name: str, tracks: Ints, start: int, end: int) -> Ints:
    """The summary `name` of these tracks in [start, end), without what was not there then."""
    keys, maxima = SUMS[name].keys, SUMS[name].maxima
    rows = sum_by_key(totals_by_track(trace, name, tracks, start, end)[1:], keys, maxima)
    return rows[:, rows[keys : len(rows) - maxima].any(axis=0)]
