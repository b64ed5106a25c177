import random
from pathlib import Path

import pytest
from support import rows_by_name, timeloom, timeloom_json
from synthetic import add_events, add_samples, plain_flat, plain_paths, random_events

import timeloom as api
from timeloom.analysis.calls.states import time_in_states
from timeloom.commands import convert
from timeloom.formats.base.compression import codec_of
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.build.builder import Builder
from timeloom.formats.combine.copying import copy_trace
from timeloom.formats.exporting import format_for
from timeloom.formats.filters import load_filter
from timeloom.formats.model import Counter, Location, Metric, Region, RegionKind, State, TrackKind
from timeloom.formats.profiles.profile import GROUPINGS, profile
from timeloom.formats.query.selection import select
from timeloom.formats.query.slices import call_slices, counter_levels
from timeloom.formats.query.trace import Trace

EVENTS = random_events(1, 150_000, "abcd", 6)
MIDDLE = EVENTS[40_000][0], EVENTS[140_000][0]


@pytest.fixture(scope="module")
def rich(tmp_path_factory):
    """A trace with a track of every kind. Its second thread runs Python."""
    path, chance = tmp_path_factory.mktemp("convert") / "t.h5", random.Random(2)
    times = sorted(chance.sample(range(EVENTS[0][0], EVENTS[-1][0]), 9000))
    with Builder(path) as builder:
        builder.settle(0)
        cycles = builder.metric(Metric("cycles", "count", "sampled"))
        for tid, kind in ((1, RegionKind.NATIVE), (2, RegionKind.PYTHON)):
            thread = builder.thread("host", 1, tid)
            add_events(builder, thread, EVENTS if tid == 1 else EVENTS[:90_000], kind=kind)
            samples = [(time, 3, chance.choice([["x"], ["x", "y"], ["y", "x"]])) for time in times]
            add_samples(
                builder,
                thread,
                cycles,
                samples,
                [builder.location(Location(t % 4, "f.c", t % 4)) for t in times],
            )
        builder.add_states(0, times, [chance.choice(list(State)) for _ in times])
        builder.add_marks(0, times, [builder.region(Region("tick", kind=RegionKind.MANUAL))] * len(times))
        builder.add_readings(0, builder.counter(Counter("queue")), times, [time / 2 for time in times])
    return path


def without(events, names):
    kept, stack = [], []
    for time, name in events:
        if name:
            stack.append(name if name not in names else None if stack else "[filtered]")
        if shown := stack[-1] if name else stack.pop():
            kept.append((time, shown if name else None))
    return kept


def test_a_dropped_functions_cost_goes_to_its_caller(rich):
    with Trace(rich) as trace:
        selection = select(trace, None, *MIDDLE, [1], load_filter(exclude=["[bc]"]))
        expected = plain_paths(without(EVENTS, "bc"), *MIDDLE)
        rows = profile(trace, selection, by="path").rows
        assert {r.path: (r.calls, r.exclusive) for r in rows if r.calls or r.exclusive} == expected
        assert {
            r.name: (r.calls, r.exclusive, r.inclusive) for r in profile(trace, selection).rows
        } == plain_flat(expected)


@pytest.mark.parametrize(("window", "exclude"), [((None, None), []), (MIDDLE, []), (MIDDLE, ["b", "y"])])
def test_a_copy_has_the_profiles_of_its_selection(rich, tmp_path, window, exclude):
    def figures(trace, selection, by):
        records = profile(trace, selection, by).records()  # A copy's times count from its own start.
        return sorted(
            str(record | {"start": 0, "end": 0})
            for record in records
            if record["exclusive"] or record["calls"]
        )

    with Trace(rich) as trace:
        with Builder(tmp_path / "copy.h5") as builder:
            copy_trace(trace, select(trace, None, *window, [], load_filter(exclude=exclude)), builder)
        with Trace(tmp_path / "copy.h5") as copy:
            for metric in ("time", "cycles"):
                old = select(trace, metric, *window, [], load_filter(exclude=exclude))
                for by in GROUPINGS.keys() - {"component", *(("line", "address") * (metric == "time"))}:
                    assert figures(copy, select(copy, metric, None, None, []), by) == figures(
                        trace, old, by
                    ), by


def test_a_cut_keeps_states_marks_and_counters_and_counts_from_its_own_start(rich, tmp_path):
    start, end = MIDDLE
    timeloom(
        "convert",
        rich,
        "-o",
        tmp_path / "cut.h5",
        "--from",
        f"{start}ns",
        "--until",
        f"{end}ns",
        "--thread",
        1,
    )

    def series(trace, zero):
        marks, counter = (
            [track.kind for track in trace.tracks].index(k) for k in (TrackKind.MARKS, TrackKind.COUNTER)
        )
        window = zero, zero + end - start
        levels = counter_levels(trace, counter, *window, 1)
        inside = (window[0] <= levels.time) & (levels.time < window[1])
        ticks = sorted(call_slices(trace, marks, *window, 1).start - zero)
        return time_in_states(trace, 0, *window), ticks, levels.last[inside].tolist()

    with Trace(rich) as trace, Trace(tmp_path / "cut.h5") as cut:
        assert (len(cut.threads), cut.duration, cut.warnings) == (1, end - start, [])
        assert series(cut, 0) == series(trace, start)


def test_an_existing_output_is_kept_and_an_idle_pattern_is_named(rich, tmp_path):
    (tmp_path / "out.h5").write_text("precious")
    assert "--force" in timeloom("convert", rich, "-o", tmp_path / "out.h5", status=2).stderr
    assert (tmp_path / "out.h5").read_text() == "precious"
    done = timeloom("convert", rich, "-o", tmp_path / "out.h5", "--force", "--exclude", "nonesuch")
    assert "match no function: nonesuch (--exclude)" in done.stderr
    assert "nonesuch" in timeloom_json("profile", rich, "--exclude", "nonesuch")["warnings"][-1]


def test_collapsed_stacks_are_known_by_content_however_they_were_saved(tmp_path):
    text = "Profile of run 7\n\nmain 1\nmain;a b;copy_[k] 2 \nmain;a b 4\nmain;a b\t8\nmain;cut o"
    (tmp_path / "stacks").write_bytes(text.replace("\n", "\r\n").encode("utf-16"))
    timeloom("convert", tmp_path / "stacks", "-o", tmp_path / "stacks.h5")
    for name in ("stacks", "stacks.h5"):
        result = timeloom_json("profile", tmp_path / name)
        rows = {
            n: (r["calls"], r["exclusive"], r["inclusive_samples"]) for n, r in rows_by_name(result).items()
        }
        assert rows == {"main": (None, 1, 15), "a b": (None, 12, 14), "copy": (None, 2, 2)}
        assert [warning[-2:] for warning in result["warnings"]] == ["1.", "1."]


def test_the_format_follows_the_name_of_the_output():
    names = {
        "a.H5.zst": "hdf5",
        "a.json.gz": "chrome",
        "a.speedscope.json": "speedscope",
        "a.pb.gz": "pprof",
        "callgrind.out.7": "callgrind",
    }
    assert {name: format_for(Path(name)) for name in names} == names
    assert format_for(Path("a.json"), "speedscope") == "speedscope"
    with pytest.raises(TimeloomError, match="Pass --to"):
        format_for(Path("a.txt"))


def test_a_module_keeps_the_cost_of_what_it_calls(tmp_path):
    options = "--module", "[kernel]", "--to", "collapsed", "-o", tmp_path / "out"
    timeloom("convert", "-", *options, input="main;read_[k];hook 3\nmain;read_[k] 4\nmain 1\n")
    assert sorted((tmp_path / "out").read_text().splitlines()) == ["[filtered] 1", "[filtered];read_[k] 7"]


@pytest.mark.parametrize("name", ["out.h5.gz", "out.h5.zst", "out.folded.xz", "out.folded.bz2"])
def test_an_output_is_compressed_if_its_name_says_so(tmp_path, name):
    (tmp_path / "in").write_text("main;a 3\n")
    convert.command.main([str(tmp_path / "in"), "-o", str(tmp_path / name)], standalone_mode=False)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", name]
    assert codec_of((tmp_path / name).read_bytes())
    with api.open(tmp_path / name) as trace:
        trace.export(tmp_path / "again.folded")
    assert (tmp_path / "again.folded").read_text() == "main;a 3\n"
