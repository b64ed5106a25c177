import random

import numpy as np
import pytest
from small_blocks import NAMES, small_blocks, wanted
from synthetic import add_events, random_events, write_trace

from timeloom.formats.base.arrays import joined
from timeloom.formats.build.builder import Builder
from timeloom.formats.model import KIND_BITS, LEAVE, Lane, LaneKind, Region, TrackKind, async_time
from timeloom.formats.query import occurrences
from timeloom.formats.query.occurrences import CALLED, END, MATCH_COLUMNS, START, Wanted
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace


def calls_with_paths(events):
    stack = []
    for time, name in events:
        if name:
            stack.append((time, name))
        else:
            path = [name for _, name in stack]
            yield stack.pop()[0], time, path


def found(trace, asked):
    tracks = Selection().tracks(trace, TrackKind.REGIONS)
    calls = joined(list(occurrences.matches(trace, tracks, asked)), MATCH_COLUMNS)
    return sorted((s, e, trace.regions[r].name) for s, e, r in calls[[START, END, CALLED]].T.tolist())


@pytest.mark.parametrize("seed", range(6))
def test_calls_under_a_caller_and_over_a_duration_equal_those_of_a_plain_list(tmp_path, seed):
    chance = random.Random(seed)
    events = random_events(seed, 6000, names=[*NAMES * 30, "rare"], deepest=9)
    with small_blocks(chance.choice([16, 100, 600])):
        write_trace(tmp_path / "t.h5", events)
    with Trace(tmp_path / "t.h5") as trace:
        for _ in range(12):
            names, under = (set(chance.sample([*NAMES, "rare"], chance.randint(1, 2))) for _ in range(2))
            under = chance.choice([None, under, {"rare"}])
            window = chance.choice([(0, 2**62), tuple(sorted(chance.sample(range(events[-1][0]), 2)))])
            least = chance.choice([-1, 0, 700, 5000, 20000])
            expected = sorted(
                (start, end, path[-1])
                for start, end, path in calls_with_paths(events)
                if path[-1] in names and window[0] <= start < window[1] and end - start > least
                if not under or under.intersection(path[:-1])
            )
            asked = Wanted(wanted(trace, names), window, under and wanted(trace, under), least)
            assert found(trace, asked) == expected
            slowest = occurrences.slowest_matches(trace, np.array([0]), asked, 5)
            durations = sorted((end - start for start, end, _ in expected), reverse=True)
            assert (slowest[END] - slowest[START]).tolist() == durations[:5]


def test_blocks_that_cannot_hold_a_long_call_or_the_caller_are_not_read(tmp_path):
    events = [(0, "main")]
    for number in range(1, 229_000):
        time = 10 * number + 1000 * (number > 100_000)
        events += [(time, "f"), (time + (900 if number == 100_000 else 5), None)]
    events[1:3] = [(1, "g"), *events[1:3], (16, None)]
    with Trace(write_trace(tmp_path / "t.h5", [*events, (10**7, None)])) as trace:
        f, g = wanted(trace, ["f"]), wanted(trace, ["g"])
        assert len(list(occurrences.matching_blocks(trace, 0, Wanted(f)))) == 7
        for asked, start in (Wanted(f, longer_than=5), 10**6), (Wanted(f, under=g), 10):
            assert len(list(occurrences.matching_blocks(trace, 0, asked))) == 1
            assert [call[0] for call in found(trace, asked)] == [start]


def test_a_task_is_under_what_its_thread_was_in_as_it_began(tmp_path):
    with Builder(tmp_path / "t.h5") as builder:
        thread = builder.thread("host", 1, 1)
        add_events(
            builder, thread, [(0, "warm"), (20, None), (30, "serve"), (90, None), (95, "job"), (96, None)]
        )
        lane = builder.new_thread(builder.threads[thread].process, None, Lane(LaneKind.ASYNC, thread))
        tasks = [
            (10, "job"),
            (35, "io"),
            (38, None),
            (40, None),
            (50, "job"),
            (91, "io"),
            (92, None),
            (93, None),
        ]
        codes = [builder.region(Region(name)) << KIND_BITS if name else LEAVE for _, name in tasks]
        builder.add_events(lane, [time for time, _ in tasks], codes, builder.metric(async_time()))
    with Trace(tmp_path / "t.h5") as trace:

        def starts(name, under):
            return [
                call[0] for call in found(trace, Wanted(wanted(trace, [name]), under=wanted(trace, [under])))
            ]

        assert (starts("job", "warm"), starts("job", "serve"), starts("job", "job")) == ([10], [50], [])
        assert (starts("io", "warm"), starts("io", "serve"), starts("io", "job")) == ([35], [91], [35, 91])
