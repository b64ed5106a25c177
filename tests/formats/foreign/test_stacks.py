"""Collapsed stacks and speedscope's JSON, read and written."""

import gzip
import json
import random

import pytest
from support import PROGRAMS
from synthetic import add_events, add_samples, random_events

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.build.builder import Builder
from timeloom.formats.exporting import export
from timeloom.formats.filters import load_filter
from timeloom.formats.model import Metric, Region
from timeloom.formats.opening import open_any
from timeloom.formats.profiles.profile import profile
from timeloom.formats.query.selection import Selection, select


@pytest.fixture
def opened(tmp_path):
    def open_text(text):
        (tmp_path / "file").write_bytes(text.encode() if isinstance(text, str) else text)
        return open_any(tmp_path / "file")

    return open_text


def paths(trace, selection=None, column="exclusive"):
    rows = profile(trace, selection or Selection(), by="path").rows
    return {";".join(row.path): getattr(row, column) for row in rows if getattr(row, column)}


def notices(trace):
    return {notice.name: count for notice, count in trace.notices.items()}


def speedscope(*profiles, frames=({"name": "a"}, {"name": "b"}, {"name": "c"}), **fields):
    return json.dumps({"shared": {"frames": frames}, "profiles": profiles, **fields})


def evented(unit, events, **fields):
    events = [{"type": kind, "frame": frame, "at": at} for kind, frame, at in events]
    return {"type": "evented", "unit": unit, **fields, "events": events}


def sampled(unit, samples, weights):
    return {"type": "sampled", "unit": unit, "weights": weights, "samples": samples}


def test_two_counts_on_every_line_are_two_metrics(opened):
    with opened("main;a 1 5\nmain;b c 7 0\nmain 2 3\n") as trace:
        assert paths(trace) == {"main;a": 5, "main": 3}
        assert paths(trace, Selection("samples before")) == {"main;a": 1, "main;b c": 7, "main": 2}
        assert notices(trace) == {"differential": 1}
    with opened("main;worker 1 5\nmain;b 7\n") as trace:
        assert paths(trace) == {"main;worker 1": 5, "main;b": 7}


def test_counts_keep_their_fractions_and_all_their_digits(opened):
    with opened("a;b 0.25\na;c 1.5e1\n") as trace:
        assert (paths(trace), notices(trace)) == ({"a;b": 0.25, "a;c": 15}, {})
    with opened(f"a;_Z1fv {2**60 + 1}\n") as trace:
        assert paths(trace) == {"a;f()": 2**60 + 1}


@pytest.mark.parametrize(
    ("text", "cause"),
    [(f"a;b {2**61}\n" * 4, "64 bits"), ("abc;" * 100_001 + "b 1\n", "levels deep")],
    ids=len,
)
def test_stacks_past_a_limit_are_refused(opened, text, cause):
    with pytest.raises(TimeloomError, match=cause):
        opened(text)


def test_events_are_repaired_and_each_repair_is_counted(opened):
    zero = 1_700_000_000_000_000_001
    events = [("C", 2, 0), ("O", 0, 0), ("C", 0, 9), ("O", 1, 2), ("O", 7, 10)]
    text = speedscope(evented("nanoseconds", [(k, f, zero + at) for k, f, at in events], endValue=zero + 15))
    with opened(f"a log line\n{text}\n".encode("utf-16")) as trace:
        assert (paths(trace), trace.duration) == ({"a": 2, "a;b": 7, "[unknown]": 5}, 15)
        names = (
            "heading_lines unmatched_closes unsorted_events overrun_calls undefined_frames unfinished_calls"
        )
        assert notices(trace) == dict.fromkeys(names.split(), 1)


def test_events_in_a_unit_that_is_not_time_give_totals(opened):
    events = [("O", 0, 1), ("O", 1, 1.5), ("C", 1, 2), ("O", 1, 2), ("C", 1, 4), ("C", 0, 4)]
    with opened(speedscope(evented("none", events), sampled("bytes", [[2]], [64]))) as trace:
        assert (trace.has_timeline, trace.duration) == (False, 0)
        assert (paths(trace), paths(trace, column="calls")) == ({"a": 0.5, "a;b": 2.5}, {"a": 1, "a;b": 2})
        assert paths(trace, Selection("bytes")) == {"c": 64}


def test_samples_and_events_are_not_added_up(opened):
    text = speedscope(
        sampled("seconds", [[0], [], [1]], [1, 1, 2]), evented("seconds", [("O", 2, 0), ("C", 2, 1)])
    )
    with opened(text) as trace:
        assert paths(trace) == {"c": 10**9}
        assert paths(trace, Selection("sampled time")) == {"a": 10**9, "b": 2 * 10**9}
        assert notices(trace) == {"empty_stacks": 1, "samples_end_to_end": 1}


def test_a_frame_for_each_line_is_one_function_with_lines(opened):
    frames = [{"name": "f", "file": file, "line": line} for file, line in (("x", 3), ("x", 4), ("y", 3))]
    with opened(speedscope(sampled("none", [[0], [1], [2]], [1, 2, 4]), frames=frames)) as trace:
        for by, expected in (("function", [("x", 3), ("y", 4)]), ("line", [("x", 1), ("x", 2), ("y", 4)])):
            assert (
                sorted((row.file, row.exclusive) for row in profile(trace, Selection(), by).rows) == expected
            )


def test_a_cut_file_gives_its_whole_samples(opened):
    text = speedscope(sampled("none", [[0], [0, 1], [0, 1, 2]], [1, 2, 4]))
    with opened(text[: text.rindex(", 2]")]) as trace:
        assert (paths(trace), trace.complete) == ({"a": 1, "a;b": 2}, False)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", ["out.folded", "out.speedscope.json.gz"])
def test_export_then_import_keeps_the_profile(tmp_path, seed, name):
    chance, names = random.Random(seed), ["a", "b", "f(int, char)", 'quote"\\', "naïve", "x 1"]
    with Builder(tmp_path / "t.h5") as builder:
        builder.settle(0)
        cycles = builder.metric(Metric("cycles", "count", "sampled"))
        for tid in (1, 2):
            thread = builder.thread("host", 1, tid)
            add_events(builder, thread, random_events(seed + tid, 400, names, 5))
            samples = [(t, chance.randint(1, 9), chance.choices(names, k=3)) for t in range(0, 40_000, 500)]
            add_samples(builder, thread, cycles, samples)
    with open_any(tmp_path / "t.h5") as trace:
        for metric in ("time", "cycles"):
            window = (5000, 30_000) if seed else (None, None)
            selection = select(trace, metric, *window, [], load_filter(exclude=["b"] * (seed == 2)))
            assert "alone" in export(trace, selection, tmp_path / name, force=True)[0]
            with open_any(tmp_path / name) as copy:
                assert paths(copy) == paths(trace, selection) and copy.complete
                if (metric, seed) == ("time", 0) and "speedscope" in name:
                    assert paths(copy, column="calls") == paths(trace, selection, "calls")


def test_a_profile_with_no_stacks_is_written_flat_and_says_so(tmp_path):
    with Builder(tmp_path / "t.h5") as builder:
        builder.drop_timeline()
        metric = builder.metric(Metric("size", "bytes", "exact", "functions", 1000))
        regions = [builder.region(Region(name)) for name in ("[u8; 4]\nx", "g", "freed")]
        builder.add_function_totals(builder.thread("", 0, 0), metric, regions, [1500, 2000, -1000])
    with open_any(tmp_path / "t.h5") as trace:
        for name in ("o.folded.gz", "o.speedscope.json"):
            said = " ".join(export(trace, Selection(), tmp_path / name))
            assert "no stacks" in said and "Negative figures were left out: 1." in said
    assert gzip.decompress((tmp_path / "o.folded.gz").read_bytes()) == b"[u8: 4] x 1.5\ng 2\n"
    written = json.loads((tmp_path / "o.speedscope.json").read_text())["profiles"][0]
    assert (written["unit"], written["weights"], written["endValue"]) == ("bytes", [1.5, 2], 3.5)


def test_a_count_that_may_be_cut_within_its_digits_gives_a_warning(opened):
    with opened("main;a 12\nmain;b 34") as trace:
        assert (paths(trace), notices(trace)) == ({"main;a": 12, "main;b": 34}, {"unended_line": 1})


def test_a_refusal_quotes_only_the_start_of_a_long_value(opened):
    with pytest.raises(TimeloomError, match="not valid speedscope JSON") as refusal:
        opened(speedscope(evented("none", [("O" * 50_000, 0, 0)])))
    assert len(str(refusal.value)) < 1000


@pytest.mark.parametrize("exporter", ["speedscope@1.20.0", "pyinstrument", "Microsoft.Diagnostics.Tracing"])
def test_events_that_may_be_drawn_from_samples_give_no_calls(opened, exporter):
    saved = json.loads((PROGRAMS / "sampled_then_saved.speedscope.json").read_text())
    with opened(json.dumps(saved | {"exporter": exporter})) as trace:
        found = profile(trace)
        assert (found.metric, found.basis, found.total_samples) == ("time", "sampled", None)
        assert paths(trace) == {"main": 10**7, "main;hot": 99 * 10**7} and not paths(trace, column="calls")
        assert paths(trace, Selection(None, 4 * 10**8, 6 * 10**8)) == {"main": 10**7, "main;hot": 19 * 10**7}
        assert trace.duration == 10**9


def test_a_saved_profile_in_another_unit_gives_weights(opened):
    events = [("O", 0, 1), ("O", 1, 1.5), ("C", 1, 2)]
    with opened(speedscope(evented("none", events, endValue=4), exporter="speedscope@1.20.0")) as trace:
        assert paths(trace) == {"a": 2.5, "a;b": 0.5} and not paths(trace, column="calls")


def test_speedscope_is_known_whatever_comes_first(opened):
    text = json.dumps({"name": "x" * 300_000} | json.loads(speedscope(sampled("none", [[0]], [3]))))
    with opened(text) as trace:
        assert paths(trace) == {"a": 3}


@pytest.mark.parametrize(("count", "samples"), [(5000, 5000), (10_101_010, None)])
def test_counts_as_large_as_periods_are_not_a_number_of_samples(opened, count, samples):
    with opened(f"main;a {count}\n") as trace:
        assert (profile(trace).total, profile(trace).total_samples) == (count, samples)


def test_what_comes_late_in_a_file_decides_on_fractions_and_on_two_counts(opened):
    with opened("main;worker 1 5\n" * 20_000 + "main;b 0.0004\n") as trace:
        assert (paths(trace), notices(trace)) == ({"main;worker 1": 100_000, "main;b": 0.0004}, {})
