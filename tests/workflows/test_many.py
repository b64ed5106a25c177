"""Profiles of many files: exact, and the same wherever and in whatever order they are summed."""

import json
import random
import shutil
from collections import Counter
from dataclasses import replace
from operator import attrgetter

import pytest
from click.testing import CliRunner
from synthetic import add_events, add_samples, plain_flat, plain_paths, random_events

from timeloom.commands import diff as diff_command
from timeloom.commands import profile as command
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.build.builder import Builder
from timeloom.formats.model import NONE, Location, Metric, Notice, Region
from timeloom.formats.opening import open_any
from timeloom.formats.profiles.profile import Selection, profile
from timeloom.workflows import report
from timeloom.workflows.diff import diff_paths
from timeloom.workflows.many.summing import Scope, summed
from timeloom.workflows.many.workers import Workers

CLOCK = Metric("cpu-clock", "ns", "sampled")
LOST = Notice("lost", "Samples were lost: {count}.", missing=True)
RANKS = 4


def events_of(rank):
    return random_events(rank, 600, names="abcdef"[rank % 2 :], deepest=6)


def write_ranks(builder, ranks):
    builder.run.call_costs = {"native": 2.0, "native counted": 1.0}
    builder.settle(0)
    for rank in ranks:
        thread, chance = builder.thread("host", 100 + rank, 100 + rank), random.Random(rank)
        builder.threads[thread].process.rank = rank
        add_events(builder, thread, events_of(rank), module="/bin/app")
        hot, caller = (builder.region(Region(name, module="/bin/app")) for name in ("hot", "b"))
        path = builder.path(builder.path(NONE, caller), hot)
        builder.add_counts(thread, (0, 1000), [path], [hot], [caller], [1000 + rank])
        builder.note(LOST, 2)
        sampled = builder.thread("host", 100 + rank, 200 + rank)
        builder.threads[sampled].process.rank = rank
        frames = [Region(name, module=f"/lib/lib{name}.so") for name in "xyz"]
        samples = [(time, 10, chance.choices(frames, k=4)) for time in range(0, 30_000, 500)]
        places = [builder.location(Location(n, "x.c", n // 2)) for n in chance.choices(range(2, 8), k=60)]
        add_samples(builder, sampled, builder.metric(CLOCK), samples, places)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A file for each rank in runs/, and all of them in one.h5."""
    folder = tmp_path_factory.mktemp("many")
    (folder / "runs").mkdir()
    for rank in range(RANKS):
        with Builder(folder / "runs" / f"{rank}.h5") as builder:
            write_ranks(builder, [rank])
    with Builder(folder / "one.h5") as builder:
        write_ranks(builder, range(RANKS))
    (folder / "rules.toml").write_text(
        '[[component]]\nname = "core"\nfunction = ["a", "b", "x"]\n'
        '[[rename]]\nname = "cd"\nfunction = ["c", "d"]\n[[fold]]\nfunction = "e"\n'
    )
    return folder


def printed(*arguments, verb=command):
    result = CliRunner().invoke(verb.command, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def figures(*arguments):
    found = json.loads(printed(*arguments, "--format", "json"))
    for row in found["rows"]:
        if "path" in arguments:  # A sum has one basis for all of a function's paths.
            del row["basis"]
        if "process" in arguments:  # Nor have its traces one clock.
            del row["start"], row["end"]
    return found | {"rows": sorted(found["rows"], key=json.dumps), "warnings": sorted(found["warnings"])}


def write_session(folder, ranks, size, failing=None, job=7):
    folder.mkdir(exist_ok=True)
    for rank in ranks:
        with Builder(folder / f"host-rank{rank}-{job}.h5") as builder:
            write_ranks(builder, [rank])
            builder.run.host, builder.run.started = "host", 10**18 + job
            builder.run.exit_status = 9 if rank == failing else 0
            builder.run = replace(builder.run, in_session=True, rank=rank, ranks=size, job=str(job))
    return folder


def test_a_sum_has_the_figures_that_the_events_give_under_recursion(tmp_path):
    expected = {}
    for rank in range(RANKS):
        with Builder(tmp_path / f"{rank}.h5") as builder:
            write_ranks(builder, [rank])
            builder.run.call_costs = {}
        for name, row in plain_flat(plain_paths(events_of(rank))).items():
            expected[name] = tuple(map(sum, zip(row, expected.get(name, (0, 0, 0)), strict=True)))
    found = figures(tmp_path)
    rows = {row["name"]: (row["calls"], row["exclusive"], row["inclusive"]) for row in found["rows"]}
    assert rows == expected | {"hot": (4006, 0, 0)}
    assert "Samples were lost: 8." in found["warnings"]


@pytest.mark.parametrize(
    "options",
    [
        "--by path",
        "--by line",
        "--by address --module libx",
        "--by module --metric cpu-clock",
        "--by thread",
        "--by process --metric cpu-clock --module liby",
        "--by thread --exclude c --module app",
        "--by component --rules rules.toml",
        "--rules rules.toml --exclude a",
        "--from 500ns --until 20us",
        "--from 5us --by path --include x --exclude * --metric cpu-clock",
        "--thread 101 --thread 103",
    ],
)
def test_a_sum_is_the_profile_of_one_trace_that_holds_it_all(folder, monkeypatch, options):
    monkeypatch.chdir(folder)
    found = figures("runs", *options.split())
    assert found["rows"] and found == figures("one.h5", *options.split())


def test_the_order_of_the_files_and_a_pool_of_processes_change_nothing(folder):
    files = sorted((folder / "runs").iterdir())
    for style in ("table", "tree", "gprof"):
        options = "--format", style, "--top", "0"
        assert printed(*files, *options) == printed(*files[::-1], *options)
    options = "--by", "path", "--format", "json"
    assert printed(*files, *options, "--jobs", "2") == printed(*files, *options, "--jobs", "1")


def test_a_window_is_named_and_a_mistaken_one_is_refused(folder):
    assert "from 500 ns until 20.00 µs" in printed(folder / "runs", "--from", "500ns", "--until", "20us")
    for scope, words in (
        (Scope(start=10**12), "the longest trace ends at"),
        (Scope(start=5, end=5), "the window is empty"),
        (Scope(tids=(101, 9)), "none of the files has a thread 9"),
    ):
        with pytest.raises(TimeloomError, match=words):
            summed([folder / "runs"], scope)


def test_an_unreadable_file_is_named_and_the_rest_is_shown(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cut.h5").write_bytes((folder / "one.h5").read_bytes()[:3000])
    found = figures(folder / "runs", "cut.h5", "absent.h5")
    assert found["rows"] == figures(folder / "runs")["rows"]
    named = [warning for warning in found["warnings"] if warning.startswith("Left out: ")]
    assert len(named) == 2 and "absent.h5" in named[0] and named[1].startswith("Left out: cut.h5 is damaged")
    with pytest.raises(TimeloomError, match="none of the 2 files can be read"):
        summed([tmp_path / "cut.h5", tmp_path / "absent.h5"])


def write_flat(path, metric, exclusive, module="", build="", **columns):
    with Builder(path) as builder:
        builder.drop_timeline()
        builder.run.build_ids = {module: build} if build else {}
        region = builder.region(Region("f", module=module))
        builder.add_function_totals(
            builder.thread("", 0, 0), builder.metric(metric), [region], [exclusive], **columns
        )
    return path


def test_unlike_metrics_stay_apart_and_say_so(tmp_path):
    files = [
        write_flat(tmp_path / f"{number}.h5", Metric("cost", unit, "exact", "functions", scale), value)
        for number, (unit, scale, value) in enumerate([("bytes", 1, 7), ("ns", 1, 5), ("ns", 10, 25)])
    ]
    with summed(files) as trace:
        totals = {metric.name: profile(trace, Selection(metric.name)).total for metric in trace.metrics}
        assert totals == {"cost": 7.5, "cost (bytes, exact, functions)": 7}
        assert Counter(notice.name for notice in trace.notices) == {"unlike_metrics": 1, "partial_metrics": 1}


def test_unknowns_stay_unknown_and_maxima_are_not_added(tmp_path):
    cost, peak = Metric("cost", "ns", "exact", "functions"), Metric("peak", "bytes", "exact", "maxima")
    files = [
        write_flat(tmp_path / "1.h5", cost, 5, calls=[2], inclusive=[9], samples=[1]),
        write_flat(tmp_path / "2.h5", cost, 6, calls=[3]),
        write_flat(tmp_path / "3.h5", peak, 40),
        write_flat(tmp_path / "4.h5", peak, 30),
    ]
    with summed(files) as trace:
        (row,) = profile(trace, Selection("cost")).rows
        assert (row.exclusive, row.calls, row.inclusive, row.exclusive_samples) == (11, 5, None, None)
        assert profile(trace, Selection("peak")).total == 40


def test_a_sum_beyond_64_bits_is_refused(tmp_path):
    file = write_flat(tmp_path / "1.h5", Metric("cost", "ns", "exact", "functions"), 2**61)
    with pytest.raises(TimeloomError, match="does not fit in 64 bits"):
        summed([file] * 5)


def test_copies_of_one_build_share_their_rows_wherever_they_lay(tmp_path):
    cost = Metric("cost", "ns", "exact", "functions")
    builds = [("/job1/app", "aa"), ("/job2/app", "aa"), ("/job3/app", "bb")]
    with summed([write_flat(tmp_path / f"{n}.h5", cost, 5, *b) for n, b in enumerate(builds)]) as trace:
        assert [(r.module, r.exclusive) for r in profile(trace).rows] == [("/job1/app", 10), ("/job3/app", 5)]


def test_foreign_files_are_summed_too(tmp_path):
    (tmp_path / "1.folded").write_text("main;f;f 3\nmain 1\n")
    (tmp_path / "2.folded").write_text("main;g;f 4\n")
    rows = {row["name"]: (row["exclusive"], row["inclusive"]) for row in figures(tmp_path)["rows"]}
    assert rows == {"main": (1, 8), "f": (7, 7), "g": (0, 4)}


def test_a_session_names_its_missing_ranks_and_counts_a_copied_one_once(tmp_path):
    session = write_session(tmp_path / "job", [0, 2], 3)
    before = figures(session)
    assert any("rank 1 of 3" in warning for warning in before["warnings"])
    shutil.copy(session / "host-rank2-7.h5", session / "host-rank2-y.h5")
    after = figures(session)
    assert after["rows"] == before["rows"] and any("Duplicated" in each for each in after["warnings"])


def test_a_trace_that_is_not_of_the_session_in_whose_folder_it_lies_is_left_out(folder, tmp_path):
    session = write_session(tmp_path / "job", [0], 1)
    before = figures(session)
    merger = shutil.copy(folder / "runs" / "0.h5", session / "all.h5")
    after = figures(session)
    assert after["rows"] == before["rows"]
    assert "These are not of a session, and are left out: all.h5." in after["warnings"]
    assert figures(session, merger)["total"] == 2 * before["total"]


def test_a_sum_and_a_diff_name_the_programs_that_failed(tmp_path):
    (runs := tmp_path / "runs").mkdir()
    good = write_session(runs / "first", [0], 1)
    bad = write_session(runs / "second", [0, 1], 2, failing=1)
    sentence = "Ended with a status other than 0: rank 1 (host-rank1-7.h5) with 9."
    assert sentence in figures(bad)["warnings"]
    assert sentence in figures(*bad.iterdir())["warnings"]
    assert f"{bad}: the program ended with status 9." in diff_paths(good, runs).warnings


def test_results_come_in_the_order_of_the_files(folder):
    files = sorted((folder / "runs").iterdir(), reverse=True)
    with Workers(jobs=2) as workers:
        assert workers.map(attrgetter("name"), files) == files
    with Workers(jobs=1) as workers, open_any(files[0]) as first, summed(files[:1], workers=workers) as total:
        assert (total.events, total.samples) == (first.events, first.samples)


def test_a_session_on_a_side_of_a_diff_is_one_run(folder, tmp_path):
    diff = diff_paths(write_session(tmp_path / "job", range(RANKS), RANKS), folder / "one.h5")
    assert (diff.base_runs, diff.new_runs) == (1, 1)
    assert diff.base_total == diff.new_total > 0 and not any(row.change for row in diff.rows)


def test_a_diff_takes_a_session_s_newest_job_and_a_profile_sums_them_all(folder, tmp_path):
    session = write_session(write_session(tmp_path / "job", [0], 1), [0], 1, job=8)
    diff = diff_paths(folder / "runs" / "0.h5", session)
    assert diff.base_total == diff.new_total > 0
    assert any("only the newest, 8." in warning for warning in diff.warnings)
    assert figures(session)["total"] - figures(session)["overhead"] == 2 * diff.new_total


def test_a_diff_leaves_out_a_damaged_repeat_and_is_the_same_in_a_pool(folder, tmp_path):
    runs = shutil.copytree(folder / "runs", tmp_path / "runs")
    for name in ("0.h5", "2.h5"):
        (runs / name).write_bytes(b"")
    arguments = folder / "runs", runs, "--format", "json"
    text = printed(*arguments, "--jobs", "1", verb=diff_command)
    assert text.count("Left out: ") == 2 and diff_paths(folder / "runs", runs).new_runs == 2
    assert printed(*arguments, "--jobs", "2", verb=diff_command) == text


def test_a_report_keeps_a_small_session_s_timeline_and_sums_a_large_one(tmp_path, monkeypatch):
    session, page = write_session(tmp_path / "job", [0, 1], 2), tmp_path / "job.html"
    report.write_report(session, page)
    assert "no timeline" not in page.read_text()
    monkeypatch.setattr(report, "MERGED_FILES", 1)
    report.write_report(session, page, force=True)
    assert "too large to merge" in page.read_text() and "no timeline to draw" in page.read_text()


def test_a_report_names_a_damaged_repeat(folder, tmp_path):
    runs = shutil.copytree(folder / "runs", tmp_path / "runs")
    (runs / "1.h5").write_bytes(b"")
    findings = report.write_report(runs, tmp_path / "out.html", base=folder / "runs")
    page = (tmp_path / "out.html").read_text()
    assert any("1.h5" in each for each in findings) and "Left out: " in page and "median of 3 runs" in page
