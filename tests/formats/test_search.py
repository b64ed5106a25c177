import random

import numpy as np
import pytest
from synthetic import add_events, add_samples, plain_calls, random_events

from timeloom.formats.build.builder import Builder
from timeloom.formats.model import Metric
from timeloom.formats.query.search import matching_pixels, next_match, stacks_with
from timeloom.formats.query.trace import Trace


@pytest.fixture(scope="module")
def haystack(tmp_path_factory):
    """Tracks 0 and 1 are calls, and track 2 is samples. Each has a few needles."""
    chance, threads = random.Random(1), [random_events(1, 700_000), random_events(2, 4000)]
    for events in threads:
        for place in chance.sample(
            [n for n in range(len(events) - 1) if events[n][1] and not events[n + 1][1]], 9
        ):
            events[place] = events[place][0], "needle"
    times = sorted(chance.sample(range(threads[0][-1][0]), 50_000))
    samples = [(time, 1, ["a", "needle", "b"] if chance.random() < 2e-4 else ["a", "b"]) for time in times]
    path = tmp_path_factory.mktemp("search") / "t.h5"
    with Builder(path) as builder:
        for tid, events in enumerate(threads):
            add_events(builder, builder.thread("host", 1, tid), events)
        add_samples(
            builder, builder.thread("host", 1, 9), builder.metric(Metric("c", "count", "sampled")), samples
        )
    spans = [plain_calls(events) for events in threads]
    spans.append([(time, time, 0, name) for time, _, stack in samples for name in stack])
    with Trace(path) as trace:
        yield trace, spans


@pytest.mark.parametrize("name", ["needle", "b"])
@pytest.mark.parametrize("track", [0, 1, 2])
def test_every_pixel_with_a_match_is_marked_and_no_pixel_far_from_one(haystack, name, track):
    trace, spans = haystack
    wanted = np.array([region.name == name for region in trace.regions])
    wanted = stacks_with(trace, wanted) >= 0 if track == 2 else wanted
    needle = next(start for start, _, _, called in spans[track] if called == "needle")
    for start, end, width in [
        (0, trace.duration, 5),
        (0, trace.duration, 900),
        (needle - 500, needle + 10**6, 300),
    ]:
        expected = np.zeros(width, bool)
        for first, last, _, called in spans[track]:
            if called == name and last >= start and first < end:
                low, high = (int(max(0, time - start) / ((end - start) / width)) for time in (first, last))
                expected[low : high + 1] = True
        marked = matching_pixels(trace, track, wanted, start, end, width)
        assert (marked >= expected).all() and (
            marked <= (np.convolve(expected, np.ones(5), "same") > 0)
        ).all()


@pytest.mark.parametrize("backwards", [False, True])
def test_stepping_visits_every_match_once_in_order(haystack, backwards):
    trace, spans = haystack
    wanted = np.array([region.name == "needle" for region in trace.regions])
    expected = sorted(
        (s, track, d) for track in range(3) for s, _, d, name in spans[track] if name == "needle"
    )
    visited, place = [], (2**60, 0, 0) if backwards else (-1, 0, 0)
    while match := next_match(trace, np.arange(3), wanted, place, backwards):
        visited.append(place := (match.start, match.track, match.depth))
    assert visited == expected[:: -1 if backwards else 1]
