import pytest
from support import rows_by_name, timeloom, timeloom_json
from synthetic import add_events, add_samples

from timeloom.formats.build.builder import Builder
from timeloom.formats.model import NONE, Metric, Region, Transfer, TransferKind
from timeloom.formats.profiles.profile import Selection, profile
from timeloom.formats.query.trace import Trace

MS = 10**6


@pytest.fixture(scope="module")
def throttled(tmp_path_factory):
    """Two calls of tiny are logged. Then it is counted, 10 times in each of 40,000 spans of 25 µs.

    Of each span, it takes 15 µs and its hooks take 5.
    """
    path = tmp_path_factory.mktemp("counts") / "t.h5"
    with Builder(path) as builder:
        builder.run.logged = True
        thread = builder.thread("host", 1, 1)
        events = [(0, "main"), (0, "loop"), (10, "tiny"), (40, None), (50, "tiny"), (80, None)]
        add_events(builder, thread, [*events, (1000 * MS, None), (1200 * MS, None)])
        main, loop, tiny = (builder.region(Region(name)) for name in ("main", "loop", "tiny"))
        path_of_tiny = builder.path(path_of_loop := builder.path(builder.path(NONE, main), loop), tiny)
        moves = [
            builder.transfer(Transfer(TransferKind.COUNTED, path_of_loop, loop, path_of_tiny, tiny)),
            builder.transfer(Transfer(TransferKind.PROBE, path_of_loop, loop)),
        ]
        for start in range(0, 1000 * MS, 25_000):
            builder.add_counts(thread, (start, start + 25_000), [path_of_tiny], [tiny], [loop], [10])
            builder.add_transfers(thread, start + 25_000, [25_000] * 2, moves, [15_000, 5_000])
    return path


def figures(*arguments):
    rows = timeloom_json("profile", *arguments)["rows"]
    return [(row["name"], row["calls"], row["exclusive"], row["inclusive"], row["basis"]) for row in rows]


@pytest.mark.parametrize("by", ["function", "path"])
def test_a_throttled_function_has_its_exact_count_and_its_own_time(throttled, by):
    assert figures(throttled, "--by", by) == [
        ("tiny", 400_002, 600 * MS + 60, 600 * MS + 60, "estimated"),
        ("main", 1, 200 * MS, 1000 * MS, "estimated"),
        ("loop", 1, 200 * MS - 60, 800 * MS, "estimated"),
        ("[timeloom]", 0, 200 * MS, 200 * MS, "estimated"),
    ]
    result = timeloom_json("profile", throttled, "--by", by)
    assert (result["total"], result["overhead"], result["warnings"]) == (1200 * MS, 200 * MS, [])
    assert timeloom_json("info", throttled)["events"] == 8


@pytest.mark.parametrize(("order", "first"), [("work", "tiny"), ("inclusive", "main"), ("calls", "tiny")])
def test_rows_can_be_sorted(throttled, order, first):
    assert figures(throttled, "--sort", order)[0][0] == first
    assert first in timeloom("profile", throttled, "--sort", order).stdout.splitlines()[3]


@pytest.mark.parametrize("style", ["table", "tree", "gprof"])
def test_every_table_marks_it_and_calls_its_time_an_estimate(throttled, style):
    text = timeloom("profile", throttled, "--format", style).stdout
    assert "tiny †" in text and "the time of most is estimated" in text and "exact" not in text


def test_a_window_gets_its_share_of_the_counts_and_of_the_time(throttled):
    with Trace(throttled) as trace:
        for start, end, calls in [(100 * MS, 900 * MS + 10_000, 320_004), (MS + 5000, MS + 10_000, 2)]:
            tiny = profile(trace, Selection(start=start, end=end)).rows[0]
            assert (tiny.name, tiny.calls, tiny.basis) == ("tiny", calls, "estimated")
            assert tiny.exclusive == (end - start) * 3 // 5


def test_calls_says_what_its_percentiles_cover(throttled):
    result = timeloom_json("calls", throttled, "tiny")
    assert (result["calls"], result["throttled_calls"]) == (2, 400_000)
    assert "2 of its 400,002 calls were logged" in result["warnings"][0]


def test_counts_and_times_survive_a_cut_and_a_filter_of_their_caller(throttled, tmp_path):
    timeloom("convert", throttled, "-o", tmp_path / "cut.h5", "--from", "500ms", "--exclude", "loop")
    rows = timeloom_json("profile", tmp_path / "cut.h5", "--by", "path")["rows"]
    assert {tuple(row["path"]): (row["calls"], row["exclusive"]) for row in rows} == {
        ("main", "tiny"): (200_000, 300 * MS),
        ("main",): (0, 300 * MS),
        ("[timeloom]",): (0, 100 * MS),
    }


@pytest.mark.parametrize(("sampled", "share"), [(True, 0.9), (False, 0.1)])
def test_counted_calls_with_no_times_go_by_their_samples_or_else_by_the_logged_ones(tmp_path, sampled, share):
    """Format 1 has such calls."""
    with Builder(tmp_path / "t.h5") as builder:
        builder.settle(0)
        builder.run.logged = True
        thread = builder.thread("host", 1, 1)
        add_events(builder, thread, [(0, "loop"), (0, "tiny"), (100, None), (1000 * MS, None)])
        loop, tiny = (builder.region(Region(name)) for name in ("loop", "tiny"))
        path = builder.path(builder.path(NONE, loop), tiny)
        builder.add_counts(thread, (0, 1000 * MS), [path], [tiny], [loop], [1_000_000])
        if sampled:
            samples = [(ms * MS + 500, MS, ["loop", "tiny"] if ms % 10 else ["loop"]) for ms in range(1000)]
            add_samples(builder, thread, builder.metric(Metric("cpu-clock", "ns", "sampled")), samples)
    rows = rows_by_name(timeloom_json("profile", tmp_path / "t.h5"))
    assert rows["tiny"]["exclusive"] == pytest.approx(share * 1000 * MS, rel=0.1)
    assert rows["tiny"]["basis"] == rows["loop"]["basis"] == "estimated"


@pytest.fixture(scope="module")
def summary(tmp_path_factory):
    path = tmp_path_factory.mktemp("summary") / "t.h5"
    with Builder(path) as builder:
        builder.drop_timeline()
        thread, paths, regions = builder.thread("host", 1, 1), [NONE], []
        for name in ("main", "f", "g", "f"):
            regions.append(builder.region(Region(name)))
            paths.append(builder.path(paths[-1], regions[-1]))
        builder.add_call_totals(thread, paths[1:], regions, [1, 2, 3, 4], [1, 10, 100, 1000])
        cycles = builder.metric(Metric("cycles", "count", "sampled"))
        add_samples(builder, thread, cycles, [(time, 1, ["main", "f"]) for time in range(100_000)])
    return path


def test_a_summary_gives_profiles_from_a_small_file(summary, tmp_path):
    def flat(*arguments):
        rows = rows_by_name(timeloom_json("profile", *arguments))
        return {name: (row["calls"], row["exclusive"], row["inclusive"]) for name, row in rows.items()}

    assert flat(summary) == {"main": (1, 1, 1111), "f": (6, 1010, 1110), "g": (3, 100, 1100)}
    assert timeloom_json("profile", summary, "--metric", "cycles")["total_samples"] == 100_000
    assert summary.stat().st_size < 60_000
    timeloom("convert", summary, "-o", tmp_path / "less.h5", "--exclude", "g")
    assert (
        flat(tmp_path / "less.h5")
        == flat(summary, "--exclude", "g")
        == {"main": (1, 1, 1111), "f": (6, 1110, 1110)}
    )
    assert flat(tmp_path / "less.h5", "--metric", "cycles") == flat(summary, "--metric", "cycles")


@pytest.mark.parametrize("words", [("profile", "--from", "1ns"), ("calls", "f")])
def test_a_summary_refuses_what_needs_a_timeline(summary, words):
    assert "holds totals" in timeloom(words[0], summary, *words[1:], status=2).stderr


def test_a_slow_call_names_the_throttled_callee_that_took_its_time(throttled):
    (call,) = timeloom_json("calls", throttled, "loop")["slowest"]
    assert call["child"] == {"name": "tiny", "inclusive": 600 * MS + 60, "basis": "estimated"}
    assert (call["duration"], call["exclusive"]) == (1000 * MS, 200 * MS - 60)
