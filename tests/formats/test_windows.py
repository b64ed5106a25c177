import random
from collections import Counter
from itertools import pairwise

import pytest
from small_blocks import small_blocks
from synthetic import add_samples, calls_at, plain_calls, plain_flat, plain_paths, random_events, write_trace

from timeloom.formats.build.builder import Builder
from timeloom.formats.model import Counter as Level
from timeloom.formats.model import Metric
from timeloom.formats.profiles.profile import Selection, profile
from timeloom.formats.query.slices import call_slices, counter_levels, sample_picks
from timeloom.formats.query.trace import Trace


@pytest.fixture(scope="module")
def logged(tmp_path_factory):
    """One thread with two tiers of nodes, and one with a single small block."""
    threads = [random_events(1, 700_000, "abc", 7), random_events(2, 3_000, "cde", 7)]
    with Trace(write_trace(tmp_path_factory.mktemp("logged") / "t.h5", *threads)) as trace:
        yield trace, threads


def windows(seed, times, count):
    """Windows of every size, many of which begin or end exactly on an event."""
    chance = random.Random(seed)
    yield 0, times[-1] + 1
    yield times[0] + 1, times[-1]
    for _ in range(count):
        first = chance.choice([chance.randrange(len(times)), min(len(times) - 1, 65535), 4095 % len(times)])
        last = min(len(times) - 1, first + int(len(times) ** chance.random()))
        yield times[first] - chance.choice((0, 3)), times[last] + chance.choice((0, 1, 3))


def flat(result):
    return {row.name: (row.calls, row.exclusive, row.inclusive) for row in result.rows}


@pytest.mark.parametrize("thread", [0, 1])
def test_any_window_equals_the_plain_sum(logged, thread):
    trace, threads = logged
    for start, end in windows(thread, [time for time, _ in threads[thread]], 6):
        expected = plain_paths(threads[thread], start, end)
        selection = Selection(start=start, end=end, threads=[thread])
        assert flat(profile(trace, selection)) == plain_flat(expected)
        rows = profile(trace, selection, by="path").rows
        assert {r.path: (r.calls, r.exclusive) for r in rows if r.calls or r.exclusive} == expected


def test_adjacent_windows_add_up_to_the_whole(logged):
    trace, _ = logged
    cuts = [0, *sorted(random.Random(3).sample(range(trace.duration), 9)), trace.duration + 1]
    sums = Counter()
    for start, end in pairwise(cuts):
        for name, figures in flat(profile(trace, Selection(start=start, end=end))).items():
            sums.update({(name, column): figure for column, figure in enumerate(figures)})
    whole = flat(profile(trace))
    assert sums == {(name, column): whole[name][column] for name in whole for column in range(3)}


def test_the_level_of_detail_keeps_every_wide_call_and_hides_no_thin_stretch(logged):
    trace, threads = logged
    calls = plain_calls(threads[0])
    for start, end in windows(4, [time for time, _ in threads[0]], 8):
        for pixels in (20, 900):
            width = max(1, (end - start) // pixels)
            slices = call_slices(trace, 0, start, end, width)
            names = [trace.regions[region].name for region in slices.region]
            found = set(zip(*(column.tolist() for column in slices[:3]), names, strict=True))
            touching = {call for call in calls if call[1] >= start and call[0] < end}
            assert {call for call in touching if call[1] - call[0] >= width} <= found <= touching
            drawn = {(depth, stop // width + near) for _, stop, depth, _ in found for near in (-1, 0, 1)}
            assert all(
                (depth, stop // width) in drawn for _, stop, depth, _ in touching if stop > start + width
            )
            assert len(found) < 7 * 16 * pixels + 2000


def test_the_stack_at_a_time_has_the_true_ends_of_its_calls(logged):
    trace, threads = logged
    calls = plain_calls(threads[0])
    for time, _ in [threads[0][65535], threads[0][65536], *random.Random(5).sample(threads[0], 6)]:
        stack = calls_at(trace, 0, time)
        expected = sorted((depth, start, end) for start, end, depth, _ in calls if start <= time < end)
        assert list(zip(stack.depth, stack.start, stack.end, strict=True)) == expected


def test_sampled_windows_and_picks_agree_with_the_samples(tmp_path):
    chance = random.Random(6)
    times = sorted(chance.randrange(10**9) for _ in range(40_000))
    samples = [
        (t, chance.randrange(1, 9), tuple(chance.choices("abcd", k=chance.randint(1, 5)))) for t in times
    ]
    with Builder(tmp_path / "t.h5") as builder:
        cycles = builder.metric(Metric("cycles", "count", "sampled"))
        add_samples(builder, builder.thread("host", 1, 1), cycles, samples)
    with Trace(tmp_path / "t.h5") as trace:
        for start, end in windows(7, times, 12):
            inside = [sample for sample in samples if start <= sample[0] < end]
            expected = {}
            for _, value, stack in inside:
                for name in set(stack):
                    leaf = name == stack[-1]
                    before = expected.get(name, (0, 0, 0, 0))
                    expected[name] = tuple(map(sum, zip(before, (value * leaf, value, leaf, 1), strict=True)))
            result = profile(trace, Selection(start=start, end=end))
            figures = {
                r.name: (r.exclusive, r.inclusive, r.exclusive_samples, r.inclusive_samples)
                for r in result.rows
            }
            assert figures == expected
            assert result.total_samples == len(inside)
            assert profile(trace, Selection(start=start, end=end), by="line").total == result.total

            width = max(1, (end - start) // 50)
            picks = sample_picks(trace, 0, start, end, width)
            assert set(picks.time.tolist()) <= {time for time, *_ in inside}
            near = {time // width + step for time in picks.time.tolist() for step in (0, 1)}
            assert all(time // width in near for time, *_ in inside if time > start + width)


def test_a_call_that_outlasts_the_window_and_ends_in_the_same_node_is_listed_once(tmp_path):
    events = [(0, "outer"), *((time, "inner" if time % 2 else None) for time in range(1, 63)), (63, None)]
    with small_blocks(8), Trace(write_trace(tmp_path / "t.h5", events)) as trace:
        assert calls_at(trace, 0, 9).depth.tolist() == [0, 1]


def test_of_readings_at_one_time_the_last_holds_though_a_node_lies_between(tmp_path):
    times = [*range(0, 8000, 1000), *[7000] * 8]
    with small_blocks(8), Builder(tmp_path / "t.h5") as builder:
        builder.add_readings(builder.thread("host", 1, 1), builder.counter(Level("x")), times, range(16))
    with Trace(tmp_path / "t.h5") as trace:
        assert counter_levels(trace, 0, 0, 8000, 1).last[-1] == 15
