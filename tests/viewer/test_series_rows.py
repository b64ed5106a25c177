"""What the server draws for states, counters and rates, against sums over the data that went in."""

import numpy as np
import pytest
from drawn import MS, add_calls, add_samples, named_thread

from timeloom.formats.build.builder import Builder
from timeloom.formats.model import NONE, Counter, Metric, Region, State
from timeloom.formats.query.trace import Trace
from timeloom.viewer.app.queries import Queries
from timeloom.viewer.timeline.raster import Window
from timeloom.viewer.timeline.rows.counters import CounterRows
from timeloom.viewer.timeline.rows.kind import Viewport
from timeloom.viewer.timeline.rows.rates import RateRows
from timeloom.viewer.timeline.rows.states import MIXED, StateStrips


def drawn(kind, window, row=0):
    return kind.draw(Viewport(kind.rows()[row].key, window, range(2), None))


@pytest.mark.parametrize("count", [3, 600, 4096, 40_000])
def test_one_reading_anywhere_keeps_a_counter_and_shows_at_any_zoom(tmp_path, count):
    places = {"first": 0, "middle": count // 2, "last": count - 1, "never": -1}
    with Builder(tmp_path / "t.h5") as builder:
        for name, place in places.items():
            values = 5.0 * (np.arange(count) == place)
            thread, counter = builder.thread("host", 1, 1), builder.counter(Counter(name))
            builder.add_readings(thread, counter, 100 * np.arange(count), values)
    with Trace(tmp_path / "t.h5") as trace:
        kind = CounterRows(trace)
        assert [row.title for row in kind.rows()] == ["first", "middle", "last"]
        for row in range(3):
            for width in (1, 7, 1000):
                assert np.nanmax(drawn(kind, Window(0, trace.duration, width), row)["high"]) == 5


def test_a_rate_adds_up_to_what_its_counter_grew(tmp_path):
    totals = 1e12 + np.cumsum(np.random.default_rng(1).integers(0, 100, 50_000))
    with Builder(tmp_path / "t.h5") as builder:
        counter = builder.counter(Counter("read", "bytes", cumulative=True))
        builder.add_readings(builder.thread("host", 1, 1), counter, 1000 * np.arange(totals.size), totals)
    with Trace(tmp_path / "t.h5") as trace:
        for first, last in [(0, totals.size - 1), (700, 705)]:
            window = Window(1000 * first, 1000 * last, 100)
            grown = drawn(CounterRows(trace), window)["values"].sum() * window.step / 1e9
            assert grown == pytest.approx(totals[last] - totals[first])


def test_a_sampled_rate_counts_every_sample_whether_it_reads_samples_or_sums(tmp_path):
    count = 600_000
    values = np.random.default_rng(1).integers(1, 100, count) * (1 + 9 * (np.arange(count) >= count // 2))
    with Builder(tmp_path / "t.h5") as builder:
        thread, metric = builder.thread("host", 1, 1), builder.metric(Metric("cycles", "count", "sampled"))
        stacks = builder.stacks([builder.region(Region("f"))], [0, 1]).repeat(count)
        builder.saw(thread, 0)
        builder.add_samples(thread, metric, 1000 * np.arange(1, count + 1), values, stacks, [NONE] * count)
    with Trace(tmp_path / "t.h5") as trace:
        for first, last in [(0, count), (4090, 4100), (4096, 4097), (250_000, 350_000)]:
            window = Window(1000 * first, 1000 * last, 10)
            events = drawn(RateRows(trace), window)["values"] * window.step / 1e9
            assert events.sum() == pytest.approx(values[first:last].sum())
            if last - first >= 10:
                assert events == pytest.approx(values[first:last].reshape(10, -1).sum(axis=1), rel=0.2)


def test_a_pixel_takes_a_state_only_if_that_lasted_for_half_of_it(tmp_path):
    chance = np.random.default_rng(1)
    lengths = np.where(chance.random(100_000) < 0.002, 20_000, chance.integers(1, 20, 100_000))
    states = np.cumsum(chance.integers(1, 3, lengths.size)) % len(State)
    with Builder(tmp_path / "t.h5") as builder:
        builder.add_states(builder.thread("host", 1, 1), [0, *np.cumsum(lengths)], [*states, NONE])
    truth = states.repeat(lengths)
    with Trace(tmp_path / "t.h5") as trace:
        for step in (3, 100, 4000):
            cells = StateStrips(trace).draw(0, Window(0, 500 * step, 500))["cells"].astype(int) - 1
            shares = (truth[: 500 * step].reshape(500, step) == cells[:, None]).mean(axis=1)
            assert (cells != MIXED).any() and (shares[cells != MIXED] >= 0.5).all()


def test_a_trace_with_no_timeline_has_no_rows(tmp_path):
    with Builder(tmp_path / "t.h5") as builder:
        builder.drop_timeline()
        thread = named_thread(builder, 1, 1, "app")
        add_calls(builder, thread, [("main", 0, MS, [])])
        add_samples(builder, thread, [(MS // 2, ["main"])])
    with Trace(tmp_path / "t.h5") as trace:
        queries = Queries(trace)
        assert queries.outline({})["processes"] == []
        assert not queries.overview({})["activity"].any()
