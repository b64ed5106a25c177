"""What all libraries of wrappers share: their regions, their notes, and their place in a sample's stack."""

import numpy as np
from probing import spooling
from support import run
from synthetic import add_events, add_samples

from timeloom.formats.base.libraries import library
from timeloom.formats.build.builder import Builder
from timeloom.formats.model import WRAPPER, Metric, RegionKind
from timeloom.formats.profiles.profile import profile
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.formats.spool.notes import Notes
from timeloom.formats.spool.reader import build_trace

COUNT = 200_000  # Enough to fill a ring several times, and to split notes between blocks.


class Listener:
    def __init__(self):
        self.heard = []

    def add(self, thread, kinds, times, values):
        self.heard.append(np.vstack([kinds, values]))


def test_notes_arrive_whole_and_in_order_among_calls_and_marks(build, tmp_path, monkeypatch):
    listener = Listener()
    monkeypatch.setattr(Notes, "_reader", lambda _, library: {32: listener}[library])
    program = build("notes.c", "-O1", "-g", "-D_GNU_SOURCE", "-Wl,--no-as-needed", str(library("probe")))
    with spooling(tmp_path) as (spool, environment):
        run(program, COUNT, env=environment)
    build_trace(spool, spool.trace)

    kinds, *values = np.hstack(listener.heard)
    index = np.arange(COUNT)
    assert np.array_equal(kinds, index % 3)
    for place, column in enumerate(values):
        assert np.array_equal(column, (~index if place % 2 else index) * (place < index % 9))
    with Trace(spool.trace) as trace:
        rows = {(*row.path, row.module): row.calls for row in profile(trace, by="path").rows}
        assert rows == {("round @notes.c:9", "Post"): 1, ("round @notes.c:9", "post_send", "Post"): COUNT}
        assert trace.complete


def woven(path, *stacks, instrumented=False):
    with Builder(path) as builder:
        builder.settle(0)
        thread, metric = builder.thread("host", 1, 1), builder.metric(Metric("cycles", "count", "sampled"))
        add_events(builder, thread, [(10, "MPI_Recv"), (20, None)], kind=RegionKind.LIBRARY)
        if instrumented:
            add_events(builder, thread, [(30, "own"), (40, None)])
        add_samples(builder, thread, metric, [(time, 1, frames) for time, frames in stacks])
    return Trace(path)


def test_a_wrapped_call_takes_the_place_of_its_wrappers_frame(tmp_path):
    stacks = [
        (5, ["main", WRAPPER, "malloc"]),
        (15, ["main", "exchange", WRAPPER, "PMPI_Recv", "poll"]),
        (16, ["main", WRAPPER]),
    ]
    with woven(tmp_path / "t.h5", *stacks) as trace:
        assert {row.path for row in profile(trace, Selection("cycles"), "path").rows if row.exclusive} == {
            ("main", "malloc"),
            ("main", "exchange", "MPI_Recv", "PMPI_Recv", "poll"),
            ("main", "MPI_Recv", "[timeloom]"),
        }


def test_wrapped_calls_alone_do_not_make_time_the_default_metric(tmp_path):
    with woven(tmp_path / "a.h5", (15, ["main"])) as trace:
        assert trace.default_metric.name == "cycles"
    with woven(tmp_path / "b.h5", (15, ["main"]), instrumented=True) as trace:
        assert trace.default_metric.name == "time"
