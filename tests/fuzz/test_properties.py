"""Queries of random traces, against slow and obvious twins that know nothing of blocks or tiers."""

from collections import Counter
from itertools import groupby, pairwise

import numpy as np
import pytest
from fuzzing import cases
from small_blocks import NAMES, add_life, add_waits, building, random_life, small_blocks, wanted
from synthetic import calls_at, plain_flat

from timeloom.analysis.parallel.stretches import BEGIN, STOP, TARGET, Reading, lost_stretches
from timeloom.formats.base.arrays import FOREVER
from timeloom.formats.build.builder import Builder
from timeloom.formats.combine.copying import copy_trace
from timeloom.formats.model import (
    ENTER,
    INHERIT,
    KIND_BITS,
    KIND_MASK,
    LEAVE,
    NONE,
    UNFINISHED,
    LinkKind,
    Region,
    State,
    TrackKind,
)
from timeloom.formats.profiles.profile import Selection, profile
from timeloom.formats.profiles.totals import totals
from timeloom.formats.query.occurrences import END, START, block_calls, blocks_with, slowest_calls
from timeloom.formats.query.replay import PATH_DEPTH, RECURSIVE_PATHS, PathTable
from timeloom.formats.query.search import matching_pixels, next_match
from timeloom.formats.query.slices import call_slices, counter_levels, sample_picks
from timeloom.formats.query.streams import batches, event_batches
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import RegionSums, Samples, bucket_shift

MORE = "[more paths]"


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """Labels, files and what is in them. The first thread has up to three tiers."""
    found, folder = [], tmp_path_factory.mktemp("properties")
    for number, (label, chance) in enumerate(cases("trace", 6)):
        rows = chance.choice([8, 9, 16, 64])
        lives = [
            random_life(chance, chance.randrange(300, 900)),
            random_life(chance, chance.randrange(1, 60)),
        ]
        add_waits(chance, lives, 40)
        with building(folder / f"{number}.h5", lives, rows):
            found.append((label, folder / f"{number}.h5", lives))
    return found


@pytest.fixture
def traces(made, request):
    def each():
        for (label, path, lives), (_, chance) in zip(made, cases(request.node.name, len(made)), strict=False):
            print(label)  # The last one that pytest shows is the one that failed.
            with Trace(path) as trace:
                yield trace, lives, chance

    return each()


def moment(chance, life):
    """On an event, or next to one."""
    time = chance.choice(chance.choice([life.events, life.samples, life.readings]))[0]
    return max(0, time + chance.choice((-1, 0, 0, 1)))


def windows(chance, life, count=5):
    yield 0, FOREVER
    for _ in range(count):
        start = moment(chance, life)
        yield start, max(start + 1, chance.choice([moment(chance, life), start + chance.randrange(500)]))


def track_of(trace, kind):
    return int(Selection(threads=[0]).tracks(trace, kind)[0])


def names(trace, regions):
    return [trace.regions[region].name for region in regions]


def plain_paths(events, start=0, end=FOREVER):
    """Calls and exclusive time of each path. An inherited call is not counted."""
    calls, exclusive, path, before = Counter(), Counter(), (), 0
    for time, kind, name in events:
        if path:
            exclusive[path] += max(0, min(time, end) - max(before, start))
        path, before = (*path, name) if name else path[:-1], time
        calls[path] += kind == ENTER and start <= time < end
    return {path: (calls[path], exclusive[path]) for path in calls + exclusive}


def plain_calls(events, kinds=(ENTER, INHERIT)):
    """Start, end, depth, name and unfinished of each call."""
    calls, stack = [], []
    for time, kind, name in events:
        if name:
            stack.append((time, kind, name))
        else:
            start, entered, name = stack.pop()
            calls += [(start, time, len(stack), name, kind == UNFINISHED)] * (entered in kinds)
    return calls


def plain_filter(events, dropped):
    """A dropped call joins its caller, or with none it is [filtered]."""
    kept, stack = [], []
    for time, kind, name in events:
        if name:
            stack.append(name if name not in dropped else None if stack else "[filtered]")
        if stack[-1] if name else stack.pop():
            kept.append((time, kind, name and stack[-1]))
    return kept


def flat(trace, selection):
    rows = profile(trace, selection).rows
    return {r.name: (r.calls, r.exclusive, r.inclusive) for r in rows if r.calls or r.inclusive}


def by_path(trace, selection):
    rows = profile(trace, selection, by="path").rows
    return {row.path: (row.calls, row.exclusive) for row in rows if row.calls or row.exclusive}


def test_a_window_equals_a_plain_replay(traces):
    for trace, lives, chance in traces:
        for thread, life in enumerate(lives):
            for window in windows(chance, life):
                expected, selection = plain_paths(life.events, *window), Selection("time", *window, [thread])
                assert by_path(trace, selection) == expected
                assert flat(trace, selection) == plain_flat(expected)


@pytest.mark.parametrize("metric", ["time", "cycles"])
def test_adjacent_windows_add_up_and_exclusive_sums_to_the_total(traces, metric):
    def figures(trace, *window):
        result = profile(trace, Selection(metric, *window))
        assert result.total == sum(row.exclusive for row in result.rows)
        columns = "calls", "exclusive", "inclusive", "exclusive_samples", "inclusive_samples"
        return +Counter(
            {(r.name, column): getattr(r, column) or 0 for r in result.rows for column in columns}
        )

    for trace, lives, chance in traces:
        cuts = sorted({0, FOREVER, *(moment(chance, lives[0]) for _ in range(6))})
        assert sum((figures(trace, *window) for window in pairwise(cuts)), Counter()) == figures(trace)
        roots = [call[1] - call[0] for life in lives for call in plain_calls(life.events) if not call[2]]
        values = [value for life in lives for _, value, _ in life.samples]
        assert profile(trace, Selection(metric)).total == sum(roots if metric == "time" else values)


def test_a_filtered_window_equals_its_stream_of_events_and_its_copy(traces, tmp_path):
    for trace, lives, chance in traces:
        for number, window in enumerate(windows(chance, lives[0], 3)):
            dropped = chance.sample(NAMES, chance.randrange(3))
            expected = plain_paths(plain_filter(lives[0].events, dropped), *window)
            selection = Selection("time", *window, [0], wanted(trace, dropped))
            assert by_path(trace, selection) == expected
            assert flat(trace, selection) == plain_flat(expected)
            streamed = [
                (time, code & KIND_MASK, None if code & LEAVE else trace.regions[code >> KIND_BITS].name)
                for batch in event_batches(
                    trace, track_of(trace, TrackKind.REGIONS), window, selection.dropped
                )
                for time, code in zip(*map(np.ndarray.tolist, batch[:2]), strict=True)
            ]
            assert plain_paths(streamed) == expected
            if number == 1:
                with Builder(tmp_path / "cut.h5", force=True) as builder:
                    copy_trace(trace, selection, builder)
                with Trace(tmp_path / "cut.h5") as cut:
                    assert by_path(cut, Selection("time")) == expected


def fill_paths(builder, room):
    """Leave room for only so many more recursive paths. The limit is compiled into the kernel."""
    regions = np.array([builder.region(Region(f"filler {n}")) for n in range(500)])
    nodes = np.arange(RECURSIVE_PATHS - room - regions.size)
    pairs = np.array([regions[nodes // regions.size], regions[nodes % regions.size]]).T
    frames = np.append(regions, pairs)
    builder._shared.paths.intern(
        frames, np.append(np.arange(regions.size), np.arange(regions.size, frames.size + 1, 2))
    )


@pytest.mark.parametrize("limit", ["depth", "count"])
def test_capped_paths_keep_flat_profiles_exact_and_lose_no_time(tmp_path, limit):
    for label, chance in cases(f"capped {limit}", 1):
        life = random_life(chance, 400, deepest=12)
        if limit == "depth":
            life.events[:0] = [(0, ENTER, chance.choice(NAMES)) for _ in range(PATH_DEPTH - 3)]
            life.events += [(life.end, UNFINISHED, None)] * (PATH_DEPTH - 3)
        with small_blocks(16), Builder(tmp_path / "t.h5", force=True) as builder:
            if limit == "count":
                fill_paths(builder, chance.randrange(10))
            add_life(builder, 0, life)
        with Trace(tmp_path / "t.h5") as trace:
            apart = {path for path in by_path(trace, Selection("time")) if MORE not in path}
            assert "capped_paths" in {notice.name for notice in trace.notices}, label
            for window in windows(chance, life, 3):
                expected, selection = plain_paths(life.events, *window), Selection("time", *window)
                assert flat(trace, selection) == plain_flat(expected), label
                found = by_path(trace, selection)
                kept = {path: figures for path, figures in expected.items() if path in apart}
                assert {path: found[path] for path in found if MORE not in path} == kept, label
                # Each of the others is summed under the longest start of it that has a place for the rest.
                rest, heads = Counter(), sorted((p[:-1] for p in found if MORE in p), key=len, reverse=True)
                for path in expected.keys() - apart:
                    head = next(head for head in heads if path[:-1][: len(head)] == head)
                    rest.update({(*head, MORE): np.array(expected[path])})
                assert {p: tuple(rest[p]) for p in rest} == {p: found[p] for p in found if MORE in p}, label


def test_each_distinct_path_gets_one_index():
    for label, chance in cases("paths", 20):
        table, stacks = PathTable(), [chance.choices(range(4), k=chance.randrange(7)) for _ in range(300)]
        frames = np.array([region for stack in stacks for region in stack], np.int64)
        found = table.intern(frames, np.cumsum([0, *map(len, stacks)])).tolist()
        paths = {NONE: []}
        for node, (parent, region, depth, recursive) in enumerate(
            np.array(list(vars(table.tree()).values())).T.tolist()
        ):
            paths[node] = [*paths[parent], region]
            assert (depth, recursive) == (len(paths[parent]), region in paths[parent]), label
        assert [paths[node] for node in found] == stacks, label
        assert len(table) == len({tuple(s[: n + 1]) for s in stacks for n in range(len(s))}), label


def listed(trace, start, end, depth, region, unfinished):
    columns = start.tolist(), end.tolist(), depth.tolist(), names(trace, region), unfinished.tolist()
    return Counter(zip(*columns, strict=True))


def test_the_level_of_detail_has_every_wide_call_and_a_call_in_every_busy_bucket(traces):
    for trace, lives, chance in traces:
        track, calls = track_of(trace, TrackKind.REGIONS), plain_calls(lives[0].events)
        for start, end in windows(chance, lives[0], 12):
            width = int(20_000 ** chance.random())
            found = listed(trace, *call_slices(trace, track, start, end, width))
            touching = Counter(call for call in calls if call[1] >= start and call[0] < end)
            assert Counter({c: n for c, n in touching.items() if c[1] - c[0] >= width}) <= found <= touching
            shift = bucket_shift(width)  # The bucket of the window's start may be drawn by a call before it.
            busy = {(call[1] >> shift, call[2]) for call in touching if call[1] >> shift > start >> shift}
            assert busy <= {(call[1] >> shift, call[2]) for call in found}
            stack = listed(trace, *calls_at(trace, track, start))
            assert stack == Counter(call for call in calls if call[0] <= start < call[1])


def test_each_bucket_shows_its_first_sample_and_the_extremes_of_its_readings(traces):
    for trace, lives, chance in traces:
        for _ in range(12):
            shift = chance.randrange(16)
            start, last = sorted(moment(chance, lives[0]) >> shift << shift for _ in range(2))
            end = last + (1 << shift)

            def buckets(rows, start=start, end=end, shift=shift):
                inside = [row for row in rows if start <= row[0] < end]
                return [list(group) for _, group in groupby(inside, lambda row: row[0] >> shift)]

            picks = sample_picks(trace, track_of(trace, TrackKind.SAMPLES), start, end, 1 << shift)
            firsts = [bucket[0][:2] for bucket in buckets(lives[0].samples)]
            assert list(zip(picks.time, picks.value, strict=True)) == firsts

            readings = lives[0].readings
            levels = counter_levels(trace, track_of(trace, TrackKind.COUNTER), start, end, 1 << shift)
            before, after = (
                [r for r in readings if r[0] < start][-1:],
                [r for r in readings if r[0] >= end][:1],
            )
            groups = filter(None, [before, *buckets(readings), after])
            expected = [(*g[-1], min(v for _, v in g), max(v for _, v in g)) for g in groups]
            assert list(zip(levels.time, levels.last, levels.low, levels.high, strict=True)) == expected


def test_listed_calls_and_the_slowest_equal_those_of_a_plain_list(traces):
    for trace, lives, chance in traces:
        track, calls = track_of(trace, TrackKind.REGIONS), plain_calls(lives[0].events, [ENTER])
        for window in windows(chance, lives[0]):
            chosen, count = chance.sample(NAMES, chance.randint(1, 2)), chance.randint(1, 6)
            regions, found = wanted(trace, chosen), Counter()
            expected = [call for call in calls if call[3] in chosen and window[0] <= call[0] < window[1]]
            for block in blocks_with(trace, track, regions, window):
                found += listed(trace, *block_calls(trace, block, regions, window)[:5])
            assert found == Counter(expected)
            slowest = slowest_calls(trace, np.array([track]), regions, window, count)
            longest = sorted((end - start for start, end, *_ in expected), reverse=True)[:count]
            assert (slowest[END] - slowest[START]).tolist() == longest
            assert listed(trace, *slowest[:5]) <= found


def test_a_search_misses_no_call(traces):
    for trace, lives, chance in traces:
        track, name = track_of(trace, TrackKind.REGIONS), chance.choice(NAMES)
        calls = [call for call in plain_calls(lives[0].events, [ENTER]) if call[3] == name]
        places = sorted((start, track, depth) for start, _, depth, *_ in calls)
        for start, _ in windows(chance, lives[0]):
            pixel, width = 1 << chance.randrange(14), 32
            marked = matching_pixels(trace, track, wanted(trace, name), start, start + pixel * width, width)
            for x, left in enumerate(range(start, start + pixel * width, pixel)):
                assert marked[x] or not any(
                    first < left + pixel and last >= left for first, last, *_ in calls
                )
            here = start, track, chance.randrange(7)
            earlier, later = [p for p in places if p < here][-1:], [p for p in places if p > here][:1]
            for backwards, expected in [(True, earlier), (False, later)]:
                match = next_match(trace, np.array([track]), wanted(trace, name), here, backwards)
                assert ([(match.start, match.track, match.depth)] if match else []) == expected


def test_each_sample_is_woven_with_the_calls_open_at_its_time(traces):
    for trace, lives, _ in traces:
        rows = Samples.joined(
            list(batches(trace, Samples, track_of(trace, TrackKind.SAMPLES), (0, FOREVER)))
        ).matrix
        calls = sorted(plain_calls(lives[0].events), key=lambda call: call[2])
        for (time, value, frames), row in zip(lives[0].samples, rows.T.tolist(), strict=True):
            opened = [name for start, end, _, name, cut in calls if start <= time < end + cut]
            expected = []
            for name in opened:
                if name in frames:
                    expected, frames = (
                        expected + frames[: frames.index(name)],
                        frames[frames.index(name) + 1 :],
                    )
                expected.append(name)
            assert names(trace, trace.stacks.regions_of(row[1])) == expected + frames
            assert (row[0], *row[2:5]) == (time, value, len(opened), len(frames))


def test_the_time_in_each_state_and_the_marks_of_a_window_equal_plain_sums(traces):
    for trace, (life, _), chance in traces:
        for start, end in windows(chance, life):
            spent = Counter()
            for (since, state), (until, _) in pairwise([*life.states, (life.end, NONE)]):
                if state != NONE:
                    spent[State(state).name.lower()] += max(0, min(until, end) - max(since, start))
            marks = Counter(name for time, name in life.marks if start <= time < end)
            for kind, column, expected in [(TrackKind.STATES, 2, spent), (TrackKind.MARKS, 1, marks)]:
                rows = totals(trace, RegionSums, np.array([track_of(trace, kind)]), start, end).matrix
                assert Counter(dict(zip(names(trace, rows[0]), rows[column], strict=True))) == expected


def test_lost_stretches_cover_each_instant_of_waiting_once(traces):
    for trace, lives, chance in traces:
        for window in windows(chance, lives[1]):
            expected, found = np.zeros((2, len(lives), trace.duration + 1), np.int8)
            for kind, _, start, target, end, waiting, *_ in (row for life in lives for row in life.waits):
                if kind != LinkKind.FLOW and waiting != NONE:
                    expected[target, max(waiting, window[0]) : min(start, end, window[1])] = 1
            for rows in lost_stretches(trace, Reading.of(trace, window), window, None):
                for target, begin, stop in rows[[TARGET, BEGIN, STOP]].T.tolist():
                    found[target, begin:stop] += 1
            assert np.array_equal(found, expected)


def test_a_regrouped_tree_has_each_distinct_path_once():
    for label, chance in cases("regrouping", 50):
        table, stacks = PathTable(), [chance.choices(range(9), k=chance.randrange(1, 7)) for _ in range(60)]
        table.intern(np.concatenate(stacks), np.cumsum([0, *map(len, stacks)]))
        tree, expected, paths = table.tree(), {NONE: ()}, {NONE: ()}
        regions = [chance.randrange(NONE * (parent != NONE), 3) for parent in tree.parent.tolist()]
        for node, (parent, region) in enumerate(zip(tree.parent.tolist(), regions, strict=True)):
            expected[node] = expected[parent] + (region,) * (region != NONE)
        merged, places = tree.regrouped(np.array(regions))
        for node, (parent, region) in enumerate(
            zip(merged.parent.tolist(), merged.region.tolist(), strict=True)
        ):
            paths[node] = (*paths[parent], region)
            assert (merged.depth[node], merged.recursive[node]) == (
                len(paths[parent]),
                region in paths[parent],
            )
        assert [paths[place] for place in places.tolist()] == list(expected.values())[1:], label
        assert len(paths) == len(set(expected.values())), label
