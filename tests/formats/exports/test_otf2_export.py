import random
import re
import resource
from collections import Counter

import numpy as np
import pytest
from support import require, run
from synthetic import add_events, plain_calls, random_events, write_trace

from timeloom.formats import model
from timeloom.formats.base.arrays import FOREVER
from timeloom.formats.base.children import Child
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.build.builder import Builder
from timeloom.formats.exporting import export
from timeloom.formats.foreign.otf2 import records as otf2_records
from timeloom.formats.model import NONE, LinkKind, Region, TrackKind
from timeloom.formats.opening import open_any
from timeloom.formats.profiles.profile import profile
from timeloom.formats.query.links import link_batches
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.streams import event_batches
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import Links, Readings


def rows(trace, selection, *columns):
    return {row["name"]: [row[name] for name in columns] for row in profile(trace, selection).records()}


@pytest.fixture
def small(tmp_path):
    with Trace(write_trace(tmp_path / "small.h5", random_events(0, 20))) as trace:
        yield trace


@pytest.mark.parametrize("seed", range(2))
def test_export_then_import_keeps_the_profile_and_otf2_print_agrees(tmp_path, seed):
    threads = [random_events(seed * 2 + thread, 3000) for thread in range(2)]
    with Trace(write_trace(tmp_path / "in.h5", *threads)) as trace:
        assert export(trace, Selection(), tmp_path / "out.otf2") == []
        with open_any(tmp_path / "out.otf2") as back:
            columns = Selection(), "calls", "exclusive", "inclusive"
            assert rows(back, *columns) == rows(trace, *columns)
    printed = run(require("otf2-print"), "--warnings-as-errors", tmp_path / "out.otf2")
    spent, expected = Counter(), Counter()
    for kind, time, name in re.findall(r'^(ENTER|LEAVE) +\d+ +(\d+) +Region: "(\w)"', printed.stdout, re.M):
        spent[name] += int(time) if kind == "LEAVE" else -int(time)
    for start, end, _, name in plain_calls(threads[0]) + plain_calls(threads[1]):
        expected[name] += end - start
    assert (spent, printed.stderr) == (expected, "")


def test_a_window_a_thread_and_a_filter_keep_their_times(tmp_path):
    with Trace(write_trace(tmp_path / "in.h5", random_events(1, 500), random_events(2, 500))) as trace:
        dropped = np.array([region.name == "a" for region in trace.regions])
        selection = Selection(None, 10_000, 30_000, [1], dropped)
        losses = export(trace, selection, tmp_path / "out.otf2")
        assert any("before the window" in loss for loss in losses)
        with open_any(tmp_path / "out.otf2") as back:
            assert rows(back, Selection(), "exclusive") == rows(trace, selection, "exclusive")
            assert [thread.tid for thread in back.threads] == [2]


def test_ranks_counters_marks_and_overtaking_messages_come_back(tmp_path):
    chance, name = random.Random(3), 'odd "name"\nü'
    messages = []
    for start in range(300):
        ends = chance.randrange(2), start, chance.randrange(2), start + chance.randrange(40)
        messages.append((LinkKind.MESSAGE, *ends, NONE, NONE, start, chance.randrange(2), 3))
    with Builder(tmp_path / "in.h5") as builder:
        for rank in (1, 4):
            thread = builder.thread(f"host{rank}", 10, 10 + rank)
            builder.threads[thread].process.rank = rank
            add_events(builder, thread, [(0, name), (400, None)], module="/lib/a.so", file="a.c", line=3)
        builder.add_links(Links.of_rows([*messages, (LinkKind.FLOW, 0, 1, 1, 2, *[NONE] * 5)]))
        builder.add_readings(1, builder.counter(model.Counter("heap", "bytes")), [5, 9], [1.5, -2.0])
        builder.add_marks(1, [7], [builder.region(Region("checkpoint"))])
    with Trace(tmp_path / "in.h5") as trace:
        (loss,) = export(trace, Selection(), tmp_path / "out.otf2")
        assert loss.startswith("Flows") and loss.endswith(": 1.")

    printed = run(require("otf2-print"), "--warnings-as-errors", tmp_path / "out.otf2").stdout
    assert (
        len(re.findall("^MPI_SEND ", printed, re.M)) == len(re.findall("^MPI_I?RECV ", printed, re.M)) == 300
    )
    with open_any(tmp_path / "out.otf2") as back:
        assert [(t.host, t.rank, t.tid) for t in back.threads] == [("host1", 1, 11), ("host4", 4, 14)]
        assert Region(name, module="/lib/a.so", file="a.c", line=3) in back.regions
        found = Links.joined(list(link_batches(back, (0, FOREVER))))
        assert sorted(map(tuple, found.matrix[:10].T.tolist())) == sorted(messages)
        tracks = {track.kind: index for index, track in enumerate(back.tracks) if track.thread == 1}
        assert back.counters == [model.Counter("heap", "bytes")]
        (block,) = back.index.cover(tracks[TrackKind.COUNTER], 0, FOREVER, lambda nodes: nodes < 0).blocks
        times, values = back.index.block(Readings, block).matrix
        assert (times.tolist(), values.view(np.float64).tolist()) == ([5, 9], [1.5, -2.0])
        times, codes = np.hstack(
            [each[:2] for each in event_batches(back, tracks[TrackKind.MARKS], (0, FOREVER))]
        )
        assert (times[0], back.regions[codes[0] >> model.KIND_BITS].name) == (7, "checkpoint")
        assert back.warnings == []


def test_force_replaces_a_whole_archive_and_leaves_nothing_else(small, tmp_path):
    export(small, Selection(), tmp_path / "out.otf2")
    (tmp_path / "out" / "99.evt").touch()
    (tmp_path / "out.marker").touch()
    export(small, Selection(), tmp_path / "out.otf2", force=True)
    left = sorted(str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*"))
    assert left == ["out", "out.def", "out.otf2", "out/1.def", "out/1.evt", "small.h5"]


@pytest.mark.parametrize(
    "theirs", [["out.def"], ["out/0.evt"], ["out.otf2", "out/notes.txt"], ["out.otf2", "out"]]
)
def test_not_even_force_replaces_what_is_not_an_archive(small, tmp_path, theirs):
    for name in theirs:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("mine")
    with pytest.raises(TimeloomError, match="something other than its archive"):
        export(small, Selection(), tmp_path / "out.otf2", force=True)
    assert {(tmp_path / name).read_text() for name in theirs} == {"mine"}


@pytest.mark.parametrize("calls", [2000, 250_000])  # Past 4 MB of events the library takes another path.
def test_a_failed_write_is_one_sentence_and_leaves_no_files(tmp_path, calls, capfd, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # The limit would cut cached bytecode short.
    with Builder(tmp_path / "in.h5") as builder:
        codes = np.tile([builder.region(Region("a")) << model.KIND_BITS, model.LEAVE], calls)
        builder.add_events(builder.thread("host", 1, 1), np.arange(codes.size), codes)

    def start_limited(*arguments, **options):
        process = Child(*arguments, **options)
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (16384, 16384))
        return process

    monkeypatch.setattr(otf2_records, "Child", start_limited)
    with (
        Trace(tmp_path / "in.h5") as trace,
        pytest.raises(TimeloomError, match=r"cannot write .*(too large|too big)"),
    ):
        export(trace, Selection(), tmp_path / "out.otf2")
    assert [path.name for path in tmp_path.iterdir()] == ["in.h5"]
    assert "[OTF2]" not in capfd.readouterr().err


def test_a_profile_with_no_timeline_is_told_the_formats_that_can_hold_it(tmp_path):
    (tmp_path / "in.folded").write_text("main;work 3\n")
    with open_any(tmp_path / "in.folded") as trace, pytest.raises(TimeloomError, match="speedscope"):
        export(trace, Selection(), tmp_path / "out.otf2")
