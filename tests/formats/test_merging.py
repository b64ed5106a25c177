"""Merging sessions whose true times are known, and inputs of other kinds."""

import shutil

import h5py
import numpy as np
import pytest
from rings import EPOCH, LATENCY, STEP, true_times, write_rank
from tables import loose_ends

from timeloom.formats.base import spill
from timeloom.formats.base.arrays import FOREVER
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.build.builder import Builder
from timeloom.formats.combine import pairing
from timeloom.formats.combine.clocks import Clocks, align
from timeloom.formats.combine.sessions import is_session, jobs_of
from timeloom.formats.foreign.own_trace import write
from timeloom.formats.model import KIND_BITS, LEAVE, NONE, Counter, LinkKind, Metric, Notice, Region, State
from timeloom.formats.opening import open_any, open_merged
from timeloom.formats.query.links import link_batches
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.formats.run import Run
from timeloom.formats.store.schema import Links, RegionSums, StackSums
from timeloom.viewer.reports.info import info_lines, info_record


def links_of(trace, kind=LinkKind.MESSAGE):
    links = Links.joined(list(link_batches(trace, (0, FOREVER))))
    return links.where(links.kind == kind)


def ranks_of(trace):
    return sorted(thread.rank for thread in trace.threads)


def true_error(trace, times):
    """How far any sending is from its true time, given that of rank 0. A message's size tells its step."""
    messages = links_of(trace)
    rank = np.array([thread.rank for thread in trace.threads])[messages.source]
    errors = messages.start - times[0, rank, messages.bytes - 8]
    return np.abs(errors - errors[rank == 0][0]).max()


def ring(folder, ranks=3, steps=5, **options):
    times = true_times(ranks, steps)
    return [write_rank(folder, rank, times, **options) for rank in range(ranks)]


def test_files_of_one_boot_share_a_clock_whatever_the_wall_clock_did(tmp_path, monkeypatch):
    monkeypatch.setattr(pairing, "_PART", 50)
    monkeypatch.setattr(spill, "BATCH", 64)
    times = true_times(3, 40)
    for rank in range(3):
        write_rank(tmp_path, rank, times, wrong=rank * 10**9, note=(Notice("lost", "Lost: {count}."), 2))
    with open_any(tmp_path) as trace:
        assert (len(links_of(trace)), len(links_of(trace, LinkKind.COLLECTIVE))) == (120, 80)
        assert true_error(trace, times) == 0
        assert (trace.events, trace.run.started, trace.complete) == (480, EPOCH, True)
        assert trace.warnings == ["Lost: 6."]
        assert info_record(trace)["clocks"] == {
            "count": 1,
            "alignment": "one clock",
            "error": 0,
            "remark": None,
        }
        assert not any(vars(loose_ends(trace)).values())


@pytest.mark.parametrize(
    ("wrong", "drift", "how"),
    [
        (0, 0, "wall clock"),
        (-5 * 10**9, 0, "wall clock, then offset from messages"),
        (-EPOCH + 10**15, 0, "wall clock, then offset from messages"),
        (3_000_000, 200e-6, "wall clock, then offset and drift from messages"),
    ],
)
def test_wrong_clocks_are_corrected_to_within_the_stated_error(tmp_path, wrong, drift, how):
    times = true_times(3, 200, seed=1)
    write_rank(tmp_path, 0, times)
    write_rank(tmp_path, 1, times, "b", wrong, lambda t: t + (t * drift).astype(np.int64))
    write_rank(tmp_path, 2, times, "c", wrong // 3, lambda t: t - (t * drift / 2).astype(np.int64))
    with open_any(tmp_path) as trace:
        messages, clocks = links_of(trace), info_record(trace)["clocks"]
        assert len(messages) == 600
        assert (messages.end >= messages.start).all()
        assert (clocks["count"], clocks["alignment"], trace.warnings) == (3, how, [])
        assert true_error(trace, times) <= clocks["error"] <= 4 * LATENCY
        assert any(line.startswith("clock error") and "at most" in line for line in info_lines(trace))


def test_a_clock_that_jumps_does_the_least_harm_and_is_reported(tmp_path):
    times, jump = true_times(2, 90), 1_000_000
    write_rank(tmp_path, 0, times)
    write_rank(tmp_path, 1, times, "b", 10**9, lambda t: t + jump * (t > 45.5 * STEP))
    with open_any(tmp_path) as trace:
        messages, record = links_of(trace), info_record(trace)
        assert 0 < (messages.start - messages.end).max() < jump / 2
        assert {"inconsistent_clocks", "skewed_clocks"} <= set(record["notices"])
        assert record["clocks"]["error"] is None


def test_messages_in_one_direction_order_clocks_but_bound_no_error():
    rows = np.array([[0, 0], [5000, 9000], [1, 1], [1000, 7000]])
    alignment = align(Clocks(np.zeros(3, np.int64), np.zeros(3)), lambda _: [rows])
    assert 0 <= alignment.clocks.slack(rows).min() <= 1000
    assert (alignment.errors, alignment.clocks.offsets[2]) == ([0, None, None], 0)


def test_collectives_alone_align_hosts_though_a_rank_is_missing(tmp_path):
    times = true_times(4, 50)
    write_rank(tmp_path, 0, times)
    write_rank(tmp_path, 2, times, "b", 10**9)
    with open_any(tmp_path) as trace:
        ends = [thread.end for thread in trace.threads]
        assert abs(ends[0] - ends[1]) < STEP / 10
        assert info_record(trace)["clocks"]["error"] < STEP / 10
        assert (trace.complete, trace.warnings) == (False, ["Missing, with no trace: ranks 1, 3 of 4."])


def test_lost_ranks_are_named_and_the_rest_is_shown(tmp_path):
    files = ring(tmp_path, 7)
    files[1].unlink()
    files[2].write_bytes(files[2].read_bytes()[:3000])
    files[3].unlink()
    files[3].with_suffix(".h5.spool").mkdir()
    with h5py.File(files[4]) as file:  # This shows only when its events are read.
        chunk = file["events/code"].id.get_chunk_info(0)
    with files[4].open("r+b") as file:
        file.seek(chunk.byte_offset)
        file.write(b"\xff" * chunk.size)
    shutil.copy(files[5], tmp_path / "a-rank5-y.h5")
    with open_any(tmp_path) as trace:
        said = {notice.name: notice.text for notice in trace.notices}
        assert (ranks_of(trace), trace.complete, trace.events, len(links_of(trace))) == (
            [0, 5, 6],
            False,
            60,
            10,
        )
    assert "rank 1 of 7" in said.pop("missing_ranks")
    assert "rank 2 (a-rank2-x.h5), rank 4 (a-rank4-x.h5)" in said.pop("damaged_ranks")
    assert "rank 3 (a-rank3-x.h5.spool)" in said.pop("interrupted_ranks")
    assert "rank 5 (a-rank5-y.h5)" in said.pop("duplicated_ranks")
    assert not said


def test_a_session_with_nothing_readable_is_refused(tmp_path):
    (tmp_path / "a-rank0-x.h5.spool").mkdir()
    with pytest.raises(TimeloomError, match="timeloom recover"):
        open_any(tmp_path)
    (tmp_path / "a-rank1-x.h5").write_text("nonsense")
    with pytest.raises(TimeloomError, match="no trace that can be read"):
        open_any(tmp_path)


def test_ends_stay_loose_through_mergers_and_cuts_until_their_partners_come(tmp_path):
    times = true_times(3, 6)
    files = [write_rank(tmp_path, rank, times) for rank in range(3)]
    open_merged(files[:2], keep=tmp_path / "two.h5").close()
    with Trace(files[2]) as trace:
        write(trace, Selection(start=int(2.5 * STEP)), tmp_path / "cut.h5")
    with open_merged([tmp_path / "two.h5", files[2]]) as trace:
        assert (len(links_of(trace)), len(links_of(trace, LinkKind.COLLECTIVE)), trace.warnings) == (
            18,
            12,
            [],
        )
    with open_merged([tmp_path / "two.h5", tmp_path / "cut.h5"]) as trace:
        messages = links_of(trace)
        assert (len(messages), true_error(trace, times)) == (6 + 4 + 4, 0)
        assert (messages.end - messages.start < STEP / 2).all()


@pytest.mark.parametrize(
    ("first", "second", "names"), [("7", "8", ("7", "8")), ("", "", ("unnamed:1", "unnamed:2"))]
)
def test_jobs_that_share_a_folder_are_not_mixed(tmp_path, first, second, names):
    ring(tmp_path, 2, 3, job=first)
    ring(tmp_path, 2, 5, job=second, began=10**10, name="y")
    with open_any(tmp_path) as trace:
        assert (len(links_of(trace)), trace.complete) == (10, True)
        assert all(name in trace.warnings[0] for name in names)
    with open_merged([tmp_path], job=names[0]) as trace:
        assert (len(links_of(trace)), trace.warnings) == (6, [])
    with pytest.raises(TimeloomError, match=f"Its jobs are: {names[1]}"):
        open_merged([tmp_path], job="9")
    with open_merged(sorted(tmp_path.iterdir())) as trace:
        messages = links_of(trace)
        assert (len(messages), len({(thread.host, thread.pid) for thread in trace.threads})) == (16, 4)
        assert (messages.end - messages.start < STEP).all()
        assert {notice.name for notice in trace.notices} == {"several_jobs", "renamed_hosts"}


def test_launches_with_one_id_part_at_the_pause_and_a_lone_repeat_is_a_duplicate(tmp_path):
    def jobs(*members):
        runs = [Run(started=start, in_session=True, rank=rank) for rank, start in members]
        found = jobs_of({tmp_path / str(run.started): run for run in runs})
        return [([int(p.name) for p in job.runs], [int(p.name) for p in job.duplicates]) for job in found]

    assert jobs((1, 1), (2, 2), (0, 90), (1, 91), (2, 92)) == [([1, 2], []), ([90, 91, 92], [])]
    assert jobs((1, 1), (0, 90), (1, 91), (2, 92)) == [([90, 91, 92], [1])]


def separate_run(path, host="a"):
    with Builder(path) as builder:
        builder.run = Run(host=host, started=EPOCH)
        thread, main, tiny = (
            builder.thread(host, 1, 1),
            builder.region(Region("main")),
            builder.region(Region("tiny")),
        )
        builder.settle(0)
        builder.add_events(thread, [0, 100], [main << KIND_BITS, LEAVE])
        cycles = builder.metric(Metric("cycles", "", "sampled"))
        builder.add_samples(thread, cycles, [50], [7], builder.stacks([main], [0, 1]), [NONE])
        builder.add_counts(
            thread, (10, 90), [builder.path(builder.path(NONE, main), tiny)], [tiny], [main], [11]
        )
        builder.add_states(thread, [0, 60], [State.RUNNING, State.BLOCKED])
        builder.add_marks(thread, [30], [tiny])
        builder.add_readings(thread, builder.counter(Counter("rss")), [20, 40], [1.0, 2.0])
        heap = builder.metric(Metric("heap-peak", "bytes", "exact"))
        builder.add_stack_totals(thread, heap, ([main], [0, 1]), [1], [4096])
        builder.add_links(
            Links.of_rows([(LinkKind.BLOCKED, thread, 60, thread, 70, 60, main, NONE, NONE, NONE)])
        )
    return path


def test_every_kind_of_track_is_merged_and_equal_pids_stay_apart(tmp_path):
    files = [separate_run(tmp_path / "1.h5"), separate_run(tmp_path / "2.h5")]
    with Trace(files[0]) as one, open_merged(files) as both:
        assert [thread.host for thread in both.threads] == ["a", "a #2"]
        for thread in (0, 1):
            assert sorted((t.kind, t.count) for t in both.tracks if t.thread == thread) == sorted(
                (t.kind, t.count) for t in one.tracks
            )
        assert sorted(both.totals(StackSums)[1].value) == [7, 7, 4096, 4096]
        assert sorted(links_of(both, LinkKind.BLOCKED).source) == [0, 1]
        clocks = info_record(both)["clocks"]
        assert clocks["error"] is None
        assert clocks["remark"].startswith("unknown")


def test_a_folder_of_separate_runs_is_not_a_session(tmp_path):
    separate_run(tmp_path / "1.h5")
    separate_run(tmp_path / "2.h5")
    assert not is_session(tmp_path)
    with pytest.raises(TimeloomError, match="2 separate runs"):
        open_any(tmp_path)
    ring(tmp_path, 2)
    with open_any(tmp_path) as trace:
        assert ranks_of(trace) == [0, 1]
        assert trace.warnings == ["These are not of a session, and are left out: 1.h5, 2.h5."]


def test_other_formats_merge_too_and_totals_cost_the_timeline(tmp_path):
    (tmp_path / "a.folded").write_text("main;work 3\n")
    (tmp_path / "b.json").write_text('[{"ph": "X", "name": "main", "pid": 1, "tid": 1, "ts": 0, "dur": 5}]')
    files = [
        tmp_path / "a.folded",
        tmp_path / "b.json",
        separate_run(tmp_path / "c.h5"),
        tmp_path / "a.folded",
    ]
    with open_merged(files) as trace:
        assert (trace.has_timeline, len(trace.threads)) == (False, 4)
        assert sorted(trace.totals(StackSums)[1].value) == [3, 3, 7, 4096]
        assert trace.totals(RegionSums)[1].exclusive.sum() == 5000 + 100
        assert "timeline_dropped" in info_record(trace)["notices"]
    with pytest.raises(TimeloomError, match="cannot read"):
        open_merged([*files, tmp_path / "absent.h5"])
