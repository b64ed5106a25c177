import json
import random

import numpy as np
import pytest
from synthetic import add_events, add_samples, random_events, write_trace

from timeloom.formats.base.arrays import FOREVER
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.build.builder import Builder
from timeloom.formats.exporting import export
from timeloom.formats.model import (
    KIND_BITS,
    LEAVE,
    NONE,
    Counter,
    Lane,
    LaneKind,
    LinkKind,
    Metric,
    Region,
    async_time,
)
from timeloom.formats.opening import open_any
from timeloom.formats.profiles.profile import profile
from timeloom.formats.query.links import link_batches
from timeloom.formats.query.selection import Selection
from timeloom.formats.store.schema import Links

CLOCK = Metric("cpu-clock", "ns", "sampled")


def figures(trace, selection):
    rows = profile(trace, selection, by="path").rows
    return {r.path: (r.calls, r.exclusive, r.exclusive_samples) for r in rows if r.calls or r.exclusive}


def exported(path, selection=None):
    with open_any(path) as trace:
        losses = export(trace, selection or Selection(), path.with_suffix(".json"))
    return json.loads(path.with_suffix(".json").read_text())["traceEvents"], " ".join(losses)


@pytest.mark.parametrize("seed", range(6))
def test_export_then_import_keeps_the_profile_of_a_selection(tmp_path, seed):
    chance = random.Random(seed)
    names = ["a", 'quote"\\', "new\nline", "é😀", "],{", "timeloom"]
    with Builder(tmp_path / "t.h5") as builder:
        for tid in range(3):
            thread = builder.thread("host", 1, tid)
            builder.settle(0)
            add_events(builder, thread, random_events(10 * seed + tid, 600, names)[: 600 - 7 * tid])
            times = sorted(chance.sample(range(60_000), 80))
            samples = [(t, chance.randrange(1, 900), chance.choices("xyz", k=3)) for t in times]
            add_samples(builder, thread, builder.metric(CLOCK), samples)
    with open_any(tmp_path / "t.h5") as trace:
        dropped = np.array([region.name in "ay" for region in trace.regions])
        cut = {"start": 9000, "end": 30_000, "threads": [0, 2], "dropped": dropped} if seed % 2 else {}
        export(trace, Selection(**cut), tmp_path / "t.json")
        with open_any(tmp_path / "t.json") as back:
            for metric in ("time", CLOCK.name):
                assert figures(back, Selection(metric)) == figures(trace, Selection(metric, **cut)) != {}


def test_samples_are_drawn_as_slices_that_do_not_come_back_as_time(tmp_path):
    with Builder(tmp_path / "t.h5") as builder:
        thread = builder.thread("", 1, 1)
        builder.saw(thread, 0)
        stacks = [(1000, "ab"), (2000, "ab"), (3000, "a"), (9000, "a")]
        add_samples(builder, thread, builder.metric(CLOCK), [(time, 1000, stack) for time, stack in stacks])
    events, losses = exported(tmp_path / "t.h5")
    drawn = [(e["ph"], e.get("name"), e["ts"]) for e in events if e["ph"] in "BE"]
    assert drawn == [
        ("B", "a", 0),
        ("B", "b", 0),
        ("E", None, 2),
        ("E", None, 3),
        ("B", "a", 8),
        ("E", None, 9),
    ]
    assert "estimates" in losses
    with open_any(tmp_path / "t.json") as back:
        assert (back.metrics, len(back.threads), back.warnings) == ([CLOCK], 1, [])


def test_names_marks_counters_links_and_lanes_come_back(tmp_path):
    with Builder(tmp_path / "t.h5") as builder:
        builder.run.command, builder.run.started = ["solve", "two words"], 17 * 10**17 + 1
        one, other = builder.thread("a", 5, 5), builder.thread("b", 5, 5)
        lane = builder.new_thread(builder.process("a", 5), None, Lane(LaneKind.ASYNC))
        builder.threads[lane].name = "async 1"
        builder.threads[one].name, builder.threads[one].process.rank, builder.threads[other].name = (
            "main",
            0,
            "peer",
        )
        add_events(builder, one, [(10, "send"), (90, None)], module="/bin/solve")
        wait = builder.region(Region("wait")) << KIND_BITS
        builder.add_events(lane, [5, 70], [wait, LEAVE], builder.metric(async_time()))
        builder.add_marks(one, [20], [builder.region(Region("ready"))])
        builder.add_readings(one, builder.counter(Counter("heap", "bytes")), [30], [1.5])
        builder.add_states(one, [0], [0])
        builder.add_links(Links.of_rows([(LinkKind.MESSAGE, one, 40, other, 60, 50, NONE, 8, NONE, NONE)]))
    events, losses = exported(tmp_path / "t.h5")
    by_phase = {event["ph"]: event for event in events}
    assert (by_phase["i"]["name"], by_phase["i"]["ts"]) == ("ready", 0.02)
    assert (by_phase["C"]["args"], by_phase["s"]["args"]) == ({"value": 1.5}, {"bytes": 8})
    assert {"name": "main, rank 0, a"} in [e["args"] for e in events if e["name"] == "process_name"]
    assert all(word in losses for word in ("states", "units", "modules", "waits", "hosts"))
    with open_any(tmp_path / "t.json") as back:
        assert [thread.name for thread in back.threads] == ["main", "peer", "async 1"]
        assert (back.run.command, back.run.started) == (["solve", "two words"], 17 * 10**17 + 1)
        assert [profile(back, Selection(metric)).total for metric in ("time", "async time")] == [80, 65]
        assert back.counters == [Counter("heap")]
        (links,) = link_batches(back, (0, FOREVER))
        assert links.matrix[1:5, 0].tolist() == [0, 40, 1, 60]


def test_a_trace_of_plain_calls_loses_nothing(tmp_path):
    events, losses = exported(write_trace(tmp_path / "t.h5", [(1, "f"), (1234567, None)]))
    assert ([(e["ph"], e["ts"]) for e in events], losses) == ([("B", 0.001), ("E", 1234.567)], "")


def test_totals_with_no_timeline_are_refused_with_formats_that_can_hold_them(tmp_path):
    (tmp_path / "t.folded").write_text("a;b 3\n")
    with pytest.raises(TimeloomError, match=r"no timeline.*speedscope"):
        exported(tmp_path / "t.folded")
