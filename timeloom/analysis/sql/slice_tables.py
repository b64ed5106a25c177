"""The tables of slices. `slice` has marks and the calls that `calls` counts, and `partial_slice` the rest."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from timeloom.analysis.sql.definitions import thread_columns
from timeloom.analysis.sql.slices import CATEGORIES, blocks_at, described, whereabouts
from timeloom.analysis.sql.tables import Column, Fields, Lookup, Number, Scope, Table, Wanted, filled
from timeloom.formats.base.arrays import Flags, Ints
from timeloom.formats.model import NONE, SUSPENDED, Step, TrackKind
from timeloom.formats.profiles.totals import totals
from timeloom.formats.query import occurrences
from timeloom.formats.query.nests import Nest
from timeloom.formats.query.occurrences import (
    CALLED,
    ENTERED,
    INHERITED,
    START,
    STEP,
    block_matches,
    entered_calls,
    enters_under,
    matching_blocks,
    tracks_with,
    without_task_steps,
)
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import RegionSums

_THROTTLED = (
    "Calls that were only counted have no slices, so figures may be partial. The table profile counts them, "
    "and `record --include` or `--no-throttle` logs them. These functions were throttled"
)
_GENERATORS = "Each slice of a generator is one step, from a start or a resumption to the next yield"
_ONLY_SUSPENDED = "This copy does not mark steps, so only the calls that were suspended are slices, of"
_PARTIAL_PARENTS = (
    "Some callers are not in slice but in partial_slice, such as the steps of coroutines. "
    "slice_under(NAME) and ancestor_slice(ID) see those too. They are of"
)


@dataclass(frozen=True)
class _Piece:
    """Slices of one thread. `own` are the places of those to list; the others are only their ancestors."""

    thread: int
    fields: dict[str, Ints]
    own: Ints | slice
    parents: Ints | None = None

    def rows(self, places: Ints | slice) -> dict[str, Ints]:
        rows = {name: values[places] for name, values in self.fields.items()}
        return rows | {"thread": filled(rows["ts"].size, self.thread)}


def _with_parents(thread: int, fields: dict[str, Ints], own: Ints, parents: Ints) -> _Piece:
    return _Piece(thread, fields | {"parent": np.append(fields["id"], NONE)[parents]}, own, parents)


def _unmarked_steps(trace: Trace) -> Flags:
    """Where leaves do not tell, every call of a function that is on a lane of tasks may be a step."""
    tracks, sums = trace.totals(RegionSums)
    on_lanes = sums.region[trace.task_tracks[tracks] & (not trace.knows_steps)]
    return np.bincount(on_lanes, minlength=len(trace.regions)) > 0


class _Scan:
    """With `kin`, every slice comes with its ancestors. `under` are callers, of which one must be above."""

    def __init__(
        self,
        scope: Scope,
        wanted: Wanted,
        kin: bool = False,
        partial: bool = False,
        under: Flags | None = None,
    ) -> None:
        self._scope, self._trace, self._wanted, self._partial = scope, scope.trace, wanted, partial
        trace, self._kin = scope.trace, kin or "parent" in wanted.fields
        self._fields = {"ts", *wanted.fields, *(("id", "depth") if self._kin else ())}
        self._asked = occurrences.Wanted(
            wanted.flags("region", len(trace.regions)),
            wanted.range("ts", scope.selection.window),
            under,
            wanted.range("dur")[0] - 1,
        )
        self._no_calls = np.array([region.name == SUSPENDED.name for region in trace.regions])
        self._unmarked = _unmarked_steps(trace)

    def warn(self) -> None:
        scope, asked = self._scope, self._asked
        if (tracks := scope.tracks(TrackKind.COUNTS, self._wanted)).size and asked.window[0] < asked.window[
            1
        ]:
            counted = totals(self._trace, RegionSums, tracks, *asked.window).region
            named = asked.regions if asked.under is None else asked.regions | asked.under
            scope.warn_of(counted[named[counted]], _THROTTLED)
        scope.warn_of(np.flatnonzero(self._unmarked & asked.regions & ~self._no_calls), _ONLY_SUSPENDED)

    def _blocks(self, kind: TrackKind) -> Iterator[tuple[int, int]]:
        """With their threads. Summaries are worth reading only if they can rule a block out."""
        trace, tracks = self._trace, self._scope.tracks(kind, self._wanted)
        asked = self._asked if kind == TrackKind.REGIONS else replace(self._asked, under=None)
        every = self._partial or (asked.regions.all() and asked.under is None and asked.longer_than == NONE)
        for track in (tracks if every else tracks_with(trace, tracks, asked.regions)).tolist():
            blocks = (
                trace.index.blocks(track, asked.window) if every else matching_blocks(trace, track, asked)
            )
            for block in blocks:
                self._scope.proceed()
                yield int(trace.track_rows.thread[track]), block

    def _whole(self, thread: int, block: int, calls: Ints) -> Flags:
        """Which of the calls that the block enters are slices."""
        trace, regions = self._trace, self._asked.regions
        never = self._no_calls | self._unmarked & ~trace.task_lanes[thread]
        whole: Flags = ~never[calls[CALLED]] if never.any() else np.ones(calls.shape[1], np.bool_)
        if calls[INHERITED].any() or calls[STEP].any():
            listed = without_task_steps(block_matches(trace, block, occurrences.Wanted(regions)))
            whole &= np.isin(calls[ENTERED], listed[ENTERED])
            self._scope.warn_of(listed[CALLED, listed[STEP] == Step.OF_GENERATOR], _GENERATORS)
        return whole

    def _calls(self, thread: int, block: int) -> _Piece:
        trace, (start, end) = self._trace, self._asked.window
        kin = Nest(trace, block) if self._kin else None
        calls = kin.calls[:, kin.opened :] if kin else entered_calls(trace, block, self._asked.regions)
        own = self._whole(thread, block, calls) != self._partial
        if start > trace.index.start[block] or end <= trace.index.end[block]:
            own &= (start <= calls[START]) & (calls[START] < end)
        if self._asked.under is not None:
            own &= enters_under(trace, block, self._asked.under)[calls[ENTERED]]
        fields = described(trace, block, kin.calls if kin else calls, self._fields)
        if kin:
            return _with_parents(thread, fields, kin.opened + np.flatnonzero(own), kin.parents)
        return _Piece(thread, fields, slice(None) if own.all() else np.flatnonzero(own))

    def _marks(self, thread: int, block: int) -> Iterator[_Piece]:
        trace, under = self._trace, self._asked.under
        marks = block_matches(trace, block, replace(self._asked, under=None))
        if not (self._kin or "depth" in self._fields or under is not None):
            yield _Piece(thread, described(trace, block, marks, self._fields), slice(None))
            return
        names = {*self._fields, "id", "depth"}
        for home, places in blocks_at(trace, thread, marks[START]):
            own = described(trace, block, marks[:, places], names)
            if home == NONE:
                kept = np.arange(places.size if under is None else 0)
                yield _with_parents(thread, own, kept, np.full(places.size, NONE))
                continue
            kin = Nest(trace, home)
            above, parents = described(trace, home, kin.calls, names), kin.around(own["ts"], "right")
            own["depth"], kept = np.append(above["depth"] + 1, 0)[parents], np.arange(places.size)
            if under is not None:
                within = under[kin.calls[CALLED]]
                within[: kin.opened] = np.logical_or.accumulate(within[: kin.opened])
                within[kin.opened :] |= enters_under(trace, home, under)[kin.calls[ENTERED, kin.opened :]]
                kept = kept[np.append(within, False)[parents]]
            fields = {name: np.append(above[name], own[name]) for name in own}
            yield _with_parents(thread, fields, kin.parents.size + kept, np.append(kin.parents, parents))

    def __iter__(self) -> Iterator[_Piece]:
        if not self._partial:
            self.warn()
        for thread, block in self._blocks(TrackKind.REGIONS):
            yield self._calls(thread, block)
        if not self._partial and self._asked.longer_than == NONE:
            for thread, block in self._blocks(TrackKind.MARKS):
                yield from self._marks(thread, block)


def _around_id(trace: Trace, wanted: Wanted, number: tuple[int, int], below: bool = False) -> Wanted:
    """If the range has one id, only what may be that slice, or with `below` under it, need be read."""
    narrow = Wanted(set(wanted.fields), dict(wanted.allowed), dict(wanted.ranges))
    if number[1] == number[0] + 1 and trace.has_timeline:
        threads, (start, end), last = whereabouts(trace, number[0])
        narrow.allow("thread", np.append(threads, False))
        narrow.limit("ts", start, last + 1 if below else end)
    return narrow


def _warn_of_partial_parents(scope: Scope) -> None:
    tracks, sums = scope.trace.totals(RegionSums)
    regions = np.unique(sums.region[scope.trace.task_tracks[tracks]])
    scope.warn_of(
        regions[[scope.trace.regions[each].name != SUSPENDED.name for each in regions]], _PARTIAL_PARENTS
    )


def slices(
    scope: Scope, wanted: Wanted, partial: bool = False, under: Flags | None = None
) -> Iterator[Fields]:
    narrow = _around_id(scope.trace, wanted, wanted.range("id"))
    return (piece.rows(piece.own) for piece in _Scan(scope, narrow, partial=partial, under=under))


def _all_slices(scope: Scope, wanted: Wanted) -> Iterator[Fields]:
    if "parent" in wanted.fields:
        _warn_of_partial_parents(scope)
    return slices(scope, wanted)


def _slices_under(scope: Scope, wanted: Wanted) -> Iterator[Fields]:
    """For each name that is asked for, the slices below a call of it. `of` is one of its regions."""
    trace = scope.trace
    callers = np.flatnonzero(wanted.flags("of", len(trace.regions)) & trace.logged).tolist()
    for name, caller in {trace.regions[caller].name: caller for caller in callers}.items():
        for rows in slices(scope, wanted, under=np.array([each.name == name for each in trace.regions])):
            yield {**rows, "of": filled(rows["ts"].size, caller)}


def _pairs(pieces: _Scan) -> Iterator[tuple[_Piece, Ints, Ints]]:
    """The places of slices and of their ancestors, generation by generation."""
    for piece in pieces:
        assert piece.parents is not None and not isinstance(piece.own, slice)
        below = above = piece.own
        while (going := (above := piece.parents[above]) != NONE).any():
            below, above = below[going], above[going]
            yield piece, below, above


def _ancestors(scope: Scope, wanted: Wanted) -> Iterator[Fields]:
    """The conditions are on the ancestors, so but for the thread they say nothing of the slices below."""
    _Scan(scope, Wanted(allowed=wanted.allowed)).warn()
    theirs = Wanted(
        wanted.fields, {"thread": np.append(wanted.flags("thread", scope.trace.thread_count), False)}
    )
    theirs = _around_id(scope.trace, theirs, wanted.range("of"))
    for piece, below, above in _pairs(_Scan(replace(scope, _said={}), theirs, kin=True)):
        yield piece.rows(above) | {"of": piece.fields["id"][below]}


def _descendants(scope: Scope, wanted: Wanted) -> Iterator[Fields]:
    _warn_of_partial_parents(scope)
    narrow = _around_id(scope.trace, wanted, wanted.range("of"), below=True)
    for piece, below, above in _pairs(_Scan(scope, narrow, kin=True)):
        yield piece.rows(below) | {"of": piece.fields["id"][above]}


def argument_sets(scope: Scope) -> Ints:
    """Those of all slices, in order."""
    trace, found, size = scope.trace, [np.empty(0, np.int64)], 0
    having = np.zeros(trace.thread_count + 1, np.bool_)
    if trace.has_timeline:
        having[trace.track_rows.thread[trace.index.track[trace.index.nodes.arguments > 0]]] = True
    for partial_ones in (False, True):
        wanted = Wanted({"arguments"}, {"thread": having})
        for rows in slices(replace(scope, _said={}), wanted, partial_ones):
            found.append(np.unique(rows["arguments"]))
            if (size := size + found[-1].size) > 2 * found[0].size:
                found, size = [np.unique(np.concatenate(found))], 0
    return np.setdiff1d(np.concatenate(found), [NONE])


def slice_columns(trace: Trace) -> dict[str, Column]:
    return {
        "id": Number("id"),
        "ts": Number("ts"),
        "dur": Number("dur"),
        "track_id": Lookup("thread", "int", lambda: range(trace.thread_count)),
        "category": Lookup("category", "text", lambda: CATEGORIES),
        "name": Lookup("region", "text", lambda: (region.name for region in trace.regions)),
        "depth": Number("depth"),
        "parent_id": Number("parent", nullable=True),
        "arg_set_id": Number("arguments", nullable=True),
        "slice_id": Number("id"),
        "unfinished": Number("unfinished", "flag"),
    }


def slice_tables(scope: Scope) -> dict[str, Table]:
    """A table with a column `of` is for the table function of its name, which is given that value."""
    plain = slice_columns(scope.trace)
    wide = plain | thread_columns(scope.trace)
    of_id, of_name = {"of": Number("of")}, {"of": replace(plain["name"], field="of")}

    def size(times: int = 1) -> int:
        return times * scope.count(TrackKind.REGIONS, TrackKind.MARKS) // 2

    return {
        "slice": Table(plain, partial(_all_slices, scope), size),
        "thread_or_process_slice": Table(wide, partial(_all_slices, scope), size),
        "partial_slice": Table(wide, partial(slices, scope, partial=True), size),
        "slice_under": Table(wide | of_name, partial(_slices_under, scope), size),
        "ancestor_slice": Table(plain | of_id, partial(_ancestors, scope), partial(size, 8)),
        "descendant_slice": Table(plain | of_id, partial(_descendants, scope), partial(size, 8)),
    }
