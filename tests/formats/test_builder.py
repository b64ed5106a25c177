import sys

import numpy as np
import pytest
from support import ROOT, run
from synthetic import add_events, add_samples, calls_at, plain_flat, plain_paths, random_events, write_trace

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.build.builder import Builder
from timeloom.formats.model import ENTER, INHERIT, KIND_BITS, LEAVE, Metric, Notice, Region
from timeloom.formats.profiles.profile import Selection, profile
from timeloom.formats.query.trace import Trace


def flat(trace, selection=None):
    return {row.name: (row.calls, row.exclusive, row.inclusive) for row in profile(trace, selection).rows}


def notices(trace):
    return {notice.name: count for notice, count in trace.notices.items()}


def test_recursion_counts_once_in_inclusive_time(tmp_path):
    events = [(0, "f"), (10, "g"), (20, "f"), (50, None), (70, None), (100, None)]
    with Trace(write_trace(tmp_path / "t.h5", events)) as trace:
        assert flat(trace) == {"f": (2, 70, 100), "g": (1, 30, 60)}
        assert (trace.events, trace.duration, trace.complete, trace.warnings) == (6, 100, True, [])


def test_calls_that_never_return_end_with_their_thread_and_are_marked(tmp_path):
    with Builder(tmp_path / "t.h5") as builder:
        thread = builder.thread("host", 1, 1)
        add_events(builder, thread, [(0, "main"), (5, "done"), (6, None), (10, "stuck")])
        builder.saw(thread, 40)
    with Trace(tmp_path / "t.h5") as trace:
        assert flat(trace) == {"main": (1, 9, 40), "done": (1, 1, 1), "stuck": (1, 30, 30)}
        assert calls_at(trace, 0, 5).unfinished.tolist() == [1, 0]
        assert (trace.events, notices(trace)) == (4, {"unfinished_calls": 2})


def test_an_inherited_call_has_time_but_is_not_counted_again(tmp_path):
    with Builder(tmp_path / "t.h5") as builder:
        main = builder.region(Region("main")) << KIND_BITS
        builder.add_events(builder.thread("host", 1, 1), [0, 10], [main | ENTER, LEAVE])
        builder.add_events(builder.thread("host", 2, 2), [5, 30], [main | INHERIT, LEAVE])
    with Trace(tmp_path / "t.h5") as trace:
        assert flat(trace) == {"main": (1, 35, 35)}


def test_stray_leaves_and_backward_clocks_are_repaired_and_counted(tmp_path):
    events = [(1, None), (10, "f"), (8, "g"), (20, None), (30, None), (31, None), (40, "f"), (45, None)]
    with Trace(write_trace(tmp_path / "t.h5", events)) as trace:
        assert flat(trace) == flat(trace, Selection(start=2)) == {"f": (2, 15, 25), "g": (1, 10, 10)}
        assert (trace.events, notices(trace)) == (6, {"unmatched_leaves": 2, "reordered": 1})


def test_a_loss_makes_the_trace_incomplete_and_is_said_first(tmp_path):
    with Builder(tmp_path / "t.h5") as builder:
        builder.note(Notice("caveat", "Mind this."))
        builder.note(Notice("lost", "{count} were lost.", missing=True), 1234)
    with Trace(tmp_path / "t.h5") as trace:
        assert not trace.complete
        assert profile(trace).warnings == ["1,234 were lost.", "Mind this."]


def test_the_size_of_batches_does_not_matter(tmp_path):
    events = random_events(1, 150_000)
    with Builder(tmp_path / "t.h5") as builder:
        thread = builder.thread("host", 1, 1)
        for first in range(0, len(events), 997):
            add_events(builder, thread, events[first : first + 997])
    with Trace(tmp_path / "t.h5") as trace:
        start = events[70_000][0]
        assert flat(trace, Selection(start=start)) == plain_flat(plain_paths(events, start))


def test_recursion_far_deeper_than_a_block_stays_exact(tmp_path):
    depth = 150_000
    events = [(time, "down") for time in range(depth)] + [(depth + time, None) for time in range(depth)]
    with Trace(write_trace(tmp_path / "t.h5", events)) as trace:
        assert flat(trace) == {"down": (depth, 2 * depth - 1, 2 * depth - 1)}
        assert flat(trace, Selection(start=100_000, end=200_000)) == {"down": (50_000, 100_000, 100_000)}
        assert sum(row.calls for row in profile(trace, by="path").rows) == depth


def test_many_busy_threads_are_written_in_short_blocks_and_stay_exact(tmp_path):
    with Builder(tmp_path / "t.h5") as builder:
        codes = np.tile([builder.region(Region("f")) << KIND_BITS, LEAVE], 10_000)
        for lap in range(2):
            for tid in range(150):
                builder.add_events(builder.thread("host", 1, tid), np.arange(20_000) + lap * 20_000, codes)
    with Trace(tmp_path / "t.h5") as trace:
        assert trace.index.count.min() < 40_000
        assert flat(trace) == {"f": (3_000_000,) * 3}
        assert flat(trace, Selection(start=10, end=30_000)) == {"f": (150 * 14_995,) * 3}


@pytest.mark.long
def test_twenty_million_events_of_random_recursion_profile_exactly_in_bounded_memory(tmp_path):
    done = run(sys.executable, ROOT / "tests" / "explosion.py", tmp_path / "t.h5", tmp_path / "answer.npy")
    assert int(done.stdout) < 500e6
    with Trace(tmp_path / "t.h5") as trace:
        assert trace.events == 20_000_000
        assert "capped_paths" in notices(trace) and trace.complete
        half = trace.duration // 2
        for expected, selection in zip(
            np.load(tmp_path / "answer.npy"), (None, Selection(end=half)), strict=True
        ):
            assert flat(trace, selection) == {f"f{n}": tuple(row) for n, row in enumerate(expected.tolist())}
            paths = profile(trace, selection, by="path", top=1)
            assert paths.total == expected[:, 1].sum()


def test_samples_wait_for_events_until_both_are_settled(tmp_path):
    events = random_events(2, 200_000, deepest=4)
    times = list(range(events[0][0] + 1, events[-1][0], (events[-1][0] - events[0][0]) // 9000))
    with Builder(tmp_path / "t.h5") as builder:
        thread, metric = builder.thread("host", 1, 1), builder.metric(Metric("cycles", "count", "sampled"))
        builder.settle(0)
        add_events(builder, thread, events)
        for first in range(0, len(times), 1000):
            builder.settle(times[first])
            add_samples(
                builder, thread, metric, [(time, 1, ["leaf"]) for time in times[first : first + 1000]]
            )
    expected, path, position = {}, (), 0
    for time in times:
        while events[position][0] <= time:
            path = (*path, events[position][1]) if events[position][1] else path[:-1]
            position += 1
        expected[*path, "leaf"] = expected.get((*path, "leaf"), 0) + 1
    with Trace(tmp_path / "t.h5") as trace:
        rows = profile(trace, Selection("cycles"), by="path").rows
        assert {row.path: row.exclusive for row in rows if row.exclusive} == expected
        assert not trace.notices


def test_a_failed_build_leaves_nothing_behind(tmp_path):
    with pytest.raises(ValueError, match="outside"), Builder(tmp_path / "t.h5") as builder:
        builder.add_events(builder.thread("host", 1, 1), [0], [999 << KIND_BITS])
    assert not list(tmp_path.iterdir())


def test_a_file_that_appears_during_the_build_is_not_replaced(tmp_path):
    with pytest.raises(TimeloomError, match="--force"), Builder(tmp_path / "t.h5"):
        (tmp_path / "t.h5").write_text("precious")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("t.h5", "precious")]


def test_running_out_of_room_is_an_error_that_names_the_trace(tmp_path):
    script = f"""
import pathlib, resource, synthetic
events = synthetic.random_events(1, 300_000)
synthetic.write_trace(pathlib.Path({str(tmp_path / "fits.h5")!r}), events)
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
try:
    synthetic.write_trace(pathlib.Path({str(tmp_path / "t.h5")!r}), events)
except OSError as error:
    print(error.filename, error.strerror)
"""
    done = run(sys.executable, "-c", script, cwd=ROOT / "tests")
    assert done.stdout == f"{tmp_path / 't.h5'} File too large\n"
    assert [path.name for path in tmp_path.iterdir()] == ["fits.h5"]
