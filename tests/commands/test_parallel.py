"""`imbalance`, `waits` and `messages` on made-up runs, held to the slow and obvious sums."""

import csv
import json
import random
from collections import Counter

import numpy as np
import pytest
from click.testing import CliRunner
from contention import link, write_links, write_ranks
from drawn import HOSTILE, MS
from synthetic import add_events, add_samples, plain_flat, plain_paths, random_events, write_trace

import timeloom
from timeloom.analysis.parallel import stretches
from timeloom.analysis.parallel.traffic import traffic
from timeloom.analysis.parallel.waits import waits, waits_and_threads
from timeloom.commands import cli
from timeloom.formats.build.builder import Builder
from timeloom.formats.model import NONE, LinkKind, Metric, Region, RegionKind
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import LINK_BLOCK, Links


def printed(*words):
    return CliRunner().invoke(cli.timeloom, list(map(str, words)), catch_exceptions=False).stdout


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    return write_ranks(tmp_path_factory.mktemp("parallel") / "ranks.h5")


def test_work_leaves_out_waiting_though_all_ranks_take_equally_long(ranks):
    with timeloom.open(ranks) as trace:
        result = trace.imbalance()
        assert (result.by, result.metric, result.basis) == ("rank", "time", "exact")
        assert {r.name: (r.min, r.mean, r.max, r.saving, r.most.rank) for r in result.rows} == {
            "main": (12 * MS, 27 * MS, 42 * MS, 15 * MS, 3),
            HOSTILE: (10 * MS, 25 * MS, 40 * MS, 15 * MS, 3),
        }
        shares = trace.imbalance(region="main", start="5ms", end="25ms").shares
        assert [(s.work / MS, s.waiting / MS) for s in shares] == [(5, 15), (15, 5), (20, 0), (20, 0)]
        sampled = trace.imbalance("cpu-clock", by="thread", threads=[100, 101])
        assert sampled.basis == "sampled"
        assert {r.name: r.saving for r in sampled.rows} == dict.fromkeys(["main", HOSTILE, "spin"], 5 * MS)
        with pytest.raises(timeloom.TimeloomError, match="Did you mean main"):
            trace.imbalance(region="mian")


def test_without_waits_work_is_inclusive_time_even_under_recursion(tmp_path):
    threads = [random_events(seed, 3000) for seed in range(3)]
    flats = [plain_flat(plain_paths(events, 5000, 90_000)) for events in threads]
    with timeloom.open(write_trace(tmp_path / "t.h5", *threads)) as trace:
        for name in "abcdef":
            shares = trace.imbalance(start=5000, end=90_000, region=name).shares
            assert [share.work for share in shares] == [flat[name][2] for flat in flats]
        with pytest.raises(timeloom.TimeloomError, match="Compare by thread"):
            trace.imbalance(by="rank")


def test_tasks_run_at_a_barrier_are_work_and_the_loss_of_a_link_is_not(tmp_path):
    with Builder(tmp_path / "t.h5") as builder:
        first, second = (builder.thread("host", 1, tid) for tid in (1, 2))
        barrier = [(10, "!$omp barrier @a.c:3"), (20, "!$omp task @a.c:2"), (50, None), (100, None)]
        add_events(builder, first, [(0, "step"), *barrier, (100, None)])
        add_events(builder, second, [(0, "step"), (0, "take"), (60, None), (100, None)])
        builder.add_links(
            Links.of_rows([link(LinkKind.LOCK, first, 25, second, 26, 5, builder.region(Region("take")))])
        )
    with timeloom.open(tmp_path / "t.h5") as trace:
        assert [(s.work, s.waiting) for s in trace.imbalance(region="step").shares] == [(40, 60), (80, 20)]


def test_the_last_rank_is_blamed_and_its_function_named(ranks):
    result = json.loads(printed("waits", ranks, "--format", "json"))
    assert [(k["kind"], k["lost"], k["waits"]) for k in result["kinds"]] == [("collective", 60 * MS, 3)]
    assert [cause["whom"]["rank"] for cause in result["causes"]] == [3]
    assert [
        (w["thread"]["rank"], w["within"], w["where"], w["doing"]["name"]) for w in result["longest"]
    ] == [(rank, "main", "MPI_Allreduce", HOSTILE) for rank in range(3)]
    assert "rank 3" in printed("waits", ranks).partition("for whom:")[2].splitlines()[2]


def test_samples_name_what_a_holder_did_where_only_libraries_were_logged(tmp_path):
    with Builder(tmp_path / "t.h5") as builder:
        holder, victim = (builder.thread("host", 1, tid) for tid in (1, 2))
        cpu, copy = (
            builder.metric(Metric("cpu-clock", "ns", "sampled")),
            Region("memcpy", module="/usr/lib/libc.so"),
        )
        add_samples(builder, holder, cpu, [(t, 10, ["main", "rehash", copy]) for t in range(5, 110, 10)])
        add_events(builder, victim, [(0, "lock"), (101, None)], module="pthread", kind=RegionKind.LIBRARY)
        builder.add_links(
            Links.of_rows(
                [link(LinkKind.LOCK, holder, stop, victim, stop, stop - 100) for stop in (100, 205)]
            )
        )
    with timeloom.open(tmp_path / "t.h5") as trace:
        busy, asleep = trace.waits().longest
    assert (busy.doing.name, busy.doing.basis) == ("rehash", "sampled")
    assert asleep.doing is None  # One sample in the whole wait.


def test_idle_waits_are_summed_but_listed_only_on_request(tmp_path):
    rows = [
        link(LinkKind.SIGNAL, 0, 9000, 1, 9001, 0),
        link(LinkKind.BLOCKED, 2, 5000, 2, 5000, 0),
        link(LinkKind.BLOCKED, 3, 70, 3, 70, 40, size=512),
        link(LinkKind.LOCK, 3, 20, 0, 21, 10),
        link(LinkKind.MESSAGE, 3, 100, 0, 300, 200),  # The sender was early.
    ]
    with timeloom.open(write_links(tmp_path / "t.h5", rows)) as trace:
        result = trace.waits()
        assert [(k.kind, k.lost, k.bytes) for k in result.kinds] == [
            ("io", 30, 512), ("lock", 10, None), ("condition", 9000, None), ("sleep", 5000, None),
        ]  # fmt: skip
        assert [wait.kind for wait in result.longest] == ["io", "lock"]
        assert [wait.lost for wait in trace.waits(kinds=["sleep"]).longest] == [5000]
        assert trace.waits(start=1000).listed == ["condition", "sleep"]
        with pytest.raises(timeloom.TimeloomError, match="no kind of wait"):
            trace.waits(kinds=["nap"])


def test_an_fsync_is_io_though_it_moves_no_bytes(tmp_path):
    with Builder(tmp_path / "t.h5") as builder:
        thread = builder.thread("host", 1, 1)
        calls = (10, builder.region(Region("fsync"))), (20, builder.region(Region("poll")))
        rows = [link(LinkKind.BLOCKED, thread, end, thread, end, end - 5, region) for end, region in calls]
        builder.add_links(Links.of_rows(rows))
    with timeloom.open(tmp_path / "t.h5") as trace:
        assert [(place.kind, place.where) for place in trace.waits().places] == [("io", "fsync")]


def test_overlapping_waits_count_each_instant_once_across_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(stretches, "_BATCH", 1)
    chance, rows, lost = random.Random(1), [], np.zeros((4, 500_000), np.bool_)
    for _ in range(3 * LINK_BLOCK):
        begin, target = chance.randrange(400_000), chance.randrange(4)
        stop = begin + (chance.randrange(100) if chance.random() < 0.999 else 50_000)
        rows.append(link(LinkKind.MESSAGE, (target + 1) % 4, stop, target, stop + 5, begin))
        lost[target, begin:stop] = True
    with Trace(write_links(tmp_path / "t.h5", rows)) as trace:
        assert waits(trace).kinds[0].lost == lost.sum()
        assert (
            waits(trace, Selection(None, 7000, 300_000, [1, 2])).kinds[0].lost
            == lost[1:3, 7000:300_000].sum()
        )


def test_an_estimate_says_so_and_keeps_a_rare_long_wait_at_its_own_weight(tmp_path):
    count = 30 * LINK_BLOCK
    rows = [link(LinkKind.MESSAGE, 0, 10 * n + 4, 1, 10 * n + 5, 10 * n, size=8) for n in range(count - 1)]
    rows.append(link(LinkKind.LOCK, 2, 700_000, 3, 700_000, 500_000))
    with Trace(write_links(tmp_path / "t.h5", rows)) as trace:
        result, _ = waits_and_threads(trace, Selection(), (), 10, most_blocks=6)
        sent = traffic(trace, most_blocks=6).result
    assert result.basis == sent.basis == "estimated"
    assert {k.kind: k.lost for k in result.kinds} == {"late-sender": 4 * (count - 1), "lock": 200_000}
    assert sent.bytes == 8 * (count - 1)


def test_hundreds_of_ranks_are_grouped_in_the_table_and_whole_in_csv(tmp_path):
    chance, sizes = random.Random(2), Counter()
    rows = [
        link(LinkKind.MESSAGE, chance.randrange(300), n, n % 300, n + 1, NONE, size=n) for n in range(5000)
    ]
    for row in rows[100:]:
        sizes[row[1], row[3]] += row[7]
    path = write_links(tmp_path / "t.h5", rows, 300)
    pairs = csv.DictReader(printed("messages", path, "--from", "100ns", "--format", "csv").splitlines())
    assert {(int(p["sender"]), int(p["receiver"])): int(p["bytes"]) for p in pairs} == sizes
    lines = printed("messages", path, "--counts").splitlines()
    assert lines[3].split()[-1] == "275-299"
    assert sum(int(cell) for line in lines[4:16] for cell in line.split()[1:]) == 5000


def test_processes_with_no_rank_are_named_by_pid_and_unknown_sizes_are_admitted(tmp_path):
    path = write_links(tmp_path / "t.h5", [link(LinkKind.MESSAGE, 3, 1, 1, 2, NONE)], ranks=False)
    result = json.loads(printed("messages", path, "--format", "json"))
    assert (result["by"], result["pairs"]) == (
        "pid",
        [{"sender": 103, "receiver": 101, "messages": 1, "bytes": 0}],
    )
    assert "size is unknown" in result["warnings"][0]


@pytest.mark.parametrize(
    ("verb", "remedy"), [("imbalance", "several threads"), ("waits", "--locks"), ("messages", "mpirun")]
)
def test_a_serial_profile_is_told_what_to_record(tmp_path, verb, remedy):
    path = write_trace(tmp_path / "t.h5", [(0, "main"), (9, None)])
    assert remedy in printed(verb, path)
    assert remedy in json.loads(printed(verb, path, "--format", "json"))["warnings"][0]


def test_imbalance_prints_one_region_for_each_rank(ranks):
    rows = csv.DictReader(printed("imbalance", ranks, "--region", HOSTILE, "--format", "csv").splitlines())
    assert [(int(row["rank"]), int(row["work"])) for row in rows] == [
        (r, 10 * (r + 1) * MS) for r in range(4)
    ]
    assert printed("imbalance", ranks, "--region", "main").splitlines()[-1].endswith("#" * 30)


def test_in_a_real_trace_the_rank_with_the_most_work_is_waited_for(corpus):
    with timeloom.open(corpus / "otf2" / "mpi-openmp-4x4" / "traces.otf2") as trace:
        assert trace.imbalance().rows[0].most.rank == trace.waits().causes[0].whom.rank == 1
        assert trace.messages().messages == 69
