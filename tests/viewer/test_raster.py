"""The raster kernels against slow twins that decide each cell on its own."""

from itertools import groupby

import numpy as np
import pytest

from timeloom.formats.model import NONE
from timeloom.viewer.timeline.raster import (
    WIDE,
    Window,
    coverage,
    hang_samples,
    lift_runs,
    paint_calls,
    sample_spans,
)

LEVELS = 6
WINDOW = Window(2000, 8000, 150)


def random_calls(random, start=0, end=10_000, depth=0):
    edges = np.sort(random.integers(start, end + 1, 2 * random.integers(1, 4)))
    for begin, stop in edges.reshape(-1, 2):
        yield begin, stop, depth, random.integers(2)
        if depth < LEVELS and random.random() < 0.7:
            yield from random_calls(random, begin, stop, depth + 1)


def painted(random):
    start, end, depth, region = np.array(list(random_calls(random)), np.int64).T.copy()
    owner = np.full((LEVELS, WINDOW.width), NONE, np.int32)
    paint_calls(owner, *WINDOW.columns(start, end), depth, end - start)
    return owner, start, end, depth, region


@pytest.mark.parametrize("seed", range(20))
def test_a_cell_holds_the_longest_call_that_starts_in_it_or_covers_its_end(seed):
    owner, start, end, depth, _ = painted(np.random.default_rng(seed))
    for (level, x), found in np.ndenumerate(owner):
        begin, stop = 2000 + 40 * x, 2000 + 40 * (x + 1)
        here = [
            i for i in np.flatnonzero(depth == level) if begin <= start[i] < stop or start[i] < stop <= end[i]
        ]
        assert found == max(here, key=lambda i: end[i] - start[i], default=NONE)


def test_a_sample_hangs_only_under_the_call_that_it_was_taken_in():
    hung = 0
    for seed in range(30):
        random = np.random.default_rng(seed)
        owner, start, end, _, region = painted(random)
        wide = end - start >= WIDE * WINDOW.step
        parent = np.array([NONE, *(random.integers(max(0, node - 3), node) for node in range(1, 20))])
        named = random.integers(0, 2, 20)
        paths = [[0]]
        for node in range(1, 20):
            paths.append([*paths[parent[node]], node])
        time = np.sort(random.integers(0, 10_000, 60))
        stack = random.integers(0, 20, 60)
        below = np.array([random.integers(len(paths[node]) + 1) for node in stack])
        above = random.integers(0, LEVELS + 1, 60)
        left, right = WINDOW.columns(*sample_spans(time, 200, 1))

        expected = np.full_like(owner, NONE)
        for i, path in enumerate(paths[node] for node in stack):
            top, cut = above[i], len(path) - below[i]
            for x in range(left[i], right[i]) if top < LEVELS else ():
                call = owner[top - 1, x]
                under_its_region = call != NONE and cut > 0 and region[call] == named[path[cut - 1]]
                in_that_call = not wide[call] or start[call] <= time[i] <= end[call]
                free = owner[top, x] == expected[top, x] == NONE
                if free and (top == 0 or (under_its_region and in_that_call)):
                    for level, node in zip(range(top, LEVELS), path[cut:], strict=False):
                        expected[level, x] = node if owner[level, x] == NONE else NONE

        frames, anchors = np.full_like(owner, NONE), np.full(WINDOW.width, NONE)
        samples = (time, left, right, stack, above, below)
        hang_samples(frames, anchors, owner, (start, end, region), wide, samples, parent, named)
        assert frames.tolist() == expected.tolist()
        hung += (frames[1:] != NONE).sum()
    assert hung > 500


@pytest.mark.parametrize("seed", range(5))
def test_wide_runs_become_boxes_and_thin_ones_stay(seed):
    random = np.random.default_rng(seed)
    frames = random.choice(np.array([NONE, 4, 4, 4, 5], np.int32), (LEVELS, 200))
    anchors = np.repeat(random.integers(0, 3, 20), 10)
    boxes, rest = [], frames.copy()
    for level, line in enumerate(frames):
        for (node, _), run in groupby(range(200), lambda x, line=line: (line[x], anchors[x])):
            columns = list(run)
            if node != NONE and len(columns) >= WIDE:
                boxes.append([level, columns[0], columns[-1] + 1, node])
                rest[level, columns] = NONE
    assert lift_runs(frames, anchors).tolist() == boxes
    assert frames.tolist() == rest.tolist()


def test_samples_meet_their_neighbours_but_do_not_cover_a_pause():
    starts, ends = sample_spans(np.array([100, 200, 320, 1000]), 100, 1)
    assert list(zip(starts, ends, strict=True)) == [(50, 150), (150, 260), (260, 370), (950, 1050)]


def test_coverage_counts_the_spans_over_each_column():
    assert coverage(np.array([0, 1, 4, 5]), np.array([2, 3, 5, 5]), 5).tolist() == [1, 2, 1, 0, 1]


def test_a_nanosecond_keeps_its_column_after_a_year():
    year = 365 * 86_400 * 10**9
    left, right = Window(year, year + 10, 100).columns(
        np.array([0, year + 3]), np.array([2 * year, year + 4])
    )
    assert (left.tolist(), right.tolist()) == ([0, 30], [100, 40])
