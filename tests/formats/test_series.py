import random

import numpy as np

from timeloom.analysis.calls.states import time_in_states
from timeloom.formats.build.builder import Builder
from timeloom.formats.model import NONE, Counter, Region, RegionKind, State
from timeloom.formats.profiles.profile import profile
from timeloom.formats.query.slices import call_slices, counter_levels
from timeloom.formats.query.trace import Trace


def test_time_in_each_state_is_exact_for_any_window(tmp_path):
    chance = random.Random(1)
    states = [chance.choice(list(State)) for _ in range(100_000)]
    with Builder(tmp_path / "t.h5") as builder:
        thread = builder.thread("host", 1, 1)
        for first in range(0, len(states), 7000):
            batch = states[first : first + 7000]
            builder.add_states(thread, 10 * np.arange(first, first + len(batch)), batch)
        builder.saw(thread, 10 * len(states))
    with Trace(tmp_path / "t.h5") as trace:
        for first, last in [
            (0, len(states)),
            *(sorted(chance.sample(range(len(states)), 2)) for _ in range(5)),
        ]:
            expected = [10 * states[first:last].count(state) for state in State]
            assert time_in_states(trace, 0, 10 * first, 10 * last) == expected
        assert (trace.events, trace.warnings, profile(trace).rows) == (0, [], [])


def test_states_are_unknown_for_a_window_with_a_gap_in_them(tmp_path):
    with Builder(tmp_path / "t.h5") as builder:
        states = [State.RUNNING, NONE, State.BLOCKED, NONE]
        builder.add_states(builder.thread("host", 1, 1), [0, 100, 200, 300], states)
    with Trace(tmp_path / "t.h5") as trace:
        assert time_in_states(trace, 0, 210, 290) == [0, 80, 0]
        assert time_in_states(trace, 0, 50, 250) is None


def test_marks_keep_their_names_and_times(tmp_path):
    with Builder(tmp_path / "t.h5") as builder:
        names = [builder.region(Region(name, kind=RegionKind.MANUAL)) for name in ("saved", "loaded")]
        builder.add_marks(builder.thread("host", 1, 1), [5, 70], names)
    with Trace(tmp_path / "t.h5") as trace:
        marks = call_slices(trace, 0, 0, 100, 1)
        assert [(time, trace.regions[r].name) for time, r in zip(marks.start, marks.region, strict=True)] == [
            (5, "saved"),
            (70, "loaded"),
        ]


def test_a_counter_set_by_two_threads_is_in_order_and_keeps_its_peaks_at_any_zoom(tmp_path):
    values = np.random.default_rng(1).normal(size=80_000)
    times = 10 * np.arange(values.size)
    with Builder(tmp_path / "t.h5") as builder:
        thread, queue = builder.thread("host", 1, 1), builder.counter(Counter("queue"))
        for first in range(0, values.size, 5000):
            builder.settle(times[first])
            for half in (slice(first + 1, first + 5000, 2), slice(first, first + 5000, 2)):
                builder.add_readings(thread, queue, times[half], values[half])
        builder.add_readings(thread, queue, [times[-1]], [np.nan])
    with Trace(tmp_path / "t.h5") as trace:
        assert [notice.name for notice in trace.notices] == ["bad_readings"]
        close = counter_levels(trace, 0, 40_955, 41_000, 1)
        assert close.last.tolist() == values[4095:4101].tolist()
        far = counter_levels(trace, 0, 0, 10**6, 20_000)
        assert far.time.size < 60 and far.last.tolist() == values[far.time // 10].tolist()
        assert (far.low.min(), far.high.max()) == (values.min(), values.max())
        assert counter_levels(trace, 0, 10**7, 10**8, 1000).last.tolist() == [values[-1]]
