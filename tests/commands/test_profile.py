import csv
import io
import os
import shutil
import sys

import pytest
from support import rows_by_name, run, timeloom, timeloom_json
from synthetic import add_events, add_samples, write_trace

from timeloom.formats.build.builder import Builder
from timeloom.formats.model import Location, Metric, Notice, Region

MS = 10**6
APP = {"module": "/opt/app", "file": "/src/app.c"}
COPY = Region("memcpy", module="/lib/libc.so.6")


@pytest.fixture(scope="module")
def paper(tmp_path_factory):
    """main calls foo and bar, and foo calls bar. A second process spends 50 ms in bar."""
    path = tmp_path_factory.mktemp("profile") / "paper.h5"
    steps = [
        (0, "main"),
        (50, "foo"),
        (100, "bar"),
        (300, None),
        (650, None),
        (700, "bar"),
        (900, None),
        (1000, None),
    ]
    samples = [
        (20, ["main"]),
        (150, ["main", "foo", "bar"]),
        (200, ["main", "foo", "bar", COPY]),
        (800, ["main", "bar"]),
    ]
    with Builder(path) as builder:
        builder.run.command, builder.run.exit_status = ["./app", "two words"], 3
        first, second = builder.thread("host", 10, 10), builder.thread("host", 20, 21)
        builder.threads[first].name = "app"
        add_events(builder, first, [(ms * MS, name) for ms, name in steps], **APP)
        add_events(builder, second, [(0, "bar"), (50 * MS, None)], **APP)
        places = [Location(0x10, "/src/app.c", 3), Location(0x20, "/src/app.c", 9), Location(2**63 + 5)]
        locations = [*map(builder.location, places), builder.location(Location(0x24, "/src/app.c", 9))]
        for name, value in (("cycles", 100), ("instructions", 250)):
            metric = builder.metric(Metric(name, "count", "sampled"))
            add_samples(
                builder, first, metric, [(ms * MS, value, stack) for ms, stack in samples], locations, **APP
            )
        builder.note(Notice("caveat", "Mind this."))
    return path


def squeezed(done):
    return [" ".join(line.split()) for line in done.stdout.splitlines()]


def test_json_has_the_promised_keys_and_null_for_the_unknown(paper):
    result = timeloom_json("profile", paper)
    rows = result.pop("rows")
    assert result == {
        "metric": "time", "unit": "ns", "basis": "exact", "total": 1050 * MS, "total_samples": None,
        "overhead": None, "warnings": ["Mind this."],
    }  # fmt: skip
    assert [row["name"] for row in rows] == ["bar", "foo", "main"]
    assert rows[0] == {
        "name": "bar", "symbol": None, "module": "/opt/app", "file": "/src/app.c", "line": None, "calls": 3,
        "exclusive": 450 * MS, "inclusive": 450 * MS, "exclusive_samples": None, "inclusive_samples": None,
        "throttled": False, "basis": "exact", "waiting": 0,
    }  # fmt: skip


@pytest.mark.parametrize(
    ("options", "keys", "expected"),
    [
        ("--by path --thread 10 --top 2", "path", [(["main", "foo"], 400 * MS), (["main"], 200 * MS)]),
        ("--by thread", "name pid tid", [("app", 10, 10, 1000 * MS), ("thread 21", 20, 21, 50 * MS)]),
        ("--by process --metric cycles", "host pid tid", [("host", 10, None, 400)]),
        ("--by module --metric cycles", "name inclusive", [("app", 400, 300), ("libc.so.6", 100, 100)]),
        ("--by module", "name calls inclusive", [("app", 5, 1050 * MS, 1050 * MS)]),
        ("--by line --top 1", "name line exclusive_samples", [("bar", 9, 2, 200)]),
        ("--by address --module libc", "name address", [("memcpy", 2**63 + 5, 100)]),
        (
            "--from 250ms --until 0.4s",
            "name calls",
            [("foo", 0, 100 * MS), ("bar", 0, 50 * MS), ("main", 0, 0)],
        ),
    ],
)
def test_every_grouping_gives_the_known_answer(paper, options, keys, expected):
    rows = timeloom_json("profile", paper, *options.split())["rows"]
    assert [(*(row[key] for key in keys.split()), row["exclusive"]) for row in rows] == expected


def test_the_table_shows_exact_and_sampled_figures_side_by_side(paper):
    done = timeloom("profile", paper)
    assert "time, exact" in done.stdout and "cycles, sampled" in done.stdout
    assert "450.0 ms 42.9% 450.0 ms 3 exact 200 50.0% 500 50.0% - app bar" in squeezed(done)
    assert [
        line
        for line in squeezed(done)
        if line.endswith("sampled 100 25.0% 250 25.0% - libc.so.6 memcpy (in bar)")
    ]
    assert done.stderr == "timeloom: warning: Mind this.\n"


def test_the_tree_nests_callees_heaviest_first(paper):
    lines = timeloom("profile", paper, "--format", "tree", "--thread", "10").stdout.splitlines()
    column = lines[2].index("function")
    assert [line[column:] for line in lines[3:]] == ["main", "├ foo", "│ └ bar", "└ bar"]
    assert lines[4].split()[:6] == ["600.0", "ms", "60.0%", "400.0", "ms", "1"]


def test_the_call_graph_gives_each_caller_the_time_that_it_caused(tmp_path):
    steps = [(0, "cheap"), (0, "work"), (100, None), (100, None), (100, "dear"), (100, "work"), (300, "work")]
    steps += [(400, None), (1000, None), (1000, None)]
    path = write_trace(tmp_path / "t.h5", [(ms * MS, name) for ms, name in steps])
    lines = squeezed(timeloom("profile", path, "--format", "gprof"))
    assert "100.00 1.00 1.00 3 333.33 333.33 work" in lines
    entry = lines.index("[1] 100.0 1.00 0.00 2+1 work [1]")
    assert lines[entry - 2 : entry] == ["0.10 0.00 1/2 cheap [3]", "0.90 0.00 1/2 dear [2]"]


def test_names_stay_text_in_a_spreadsheet_and_a_terminal(tmp_path):
    names = ["=cmd|' /C calc'!A0", 'a,"b"\nc', "\x1b[2Jwipe"]
    path = write_trace(
        tmp_path / "t.h5", [e for n, name in enumerate(names) for e in ((n, name), (n + 1, None))]
    )
    rows = list(csv.DictReader(io.StringIO(timeloom("profile", path, "--format", "csv").stdout)))
    assert {row["name"] for row in rows} == {"'" + names[0], *names[1:]}
    assert {(row["basis"], row["exclusive_samples"]) for row in rows} == {("exact", "")}
    assert set(rows_by_name(timeloom_json("profile", path))) == set(names)
    for style in ("table", "tree", "gprof"):
        assert "\x1b" not in timeloom("profile", path, "--format", style).stdout


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--metric cylces", "time, cycles, instructions"),
        ("--thread 7", "10, 21"),
        ("--module libm", "app, libc.so.6"),
        ("--from 5", "a number and a unit"),
        ("--from 2s", "ends at 1.000 s"),
        ("--from 2ms --until 1ms", "empty"),
        ("--by line --metric time", "sampled metric"),
        ("--by line --format tree", "--by line"),
    ],
)
def test_a_mistaken_option_is_told_what_would_work(paper, options, cause):
    done = timeloom("profile", paper, *options.split(), status=2)
    assert cause in done.stderr
    assert (done.stdout, done.stderr.count("\n")) == ("", 1)


def test_with_no_file_the_newest_trace_is_taken_and_named(paper, tmp_path):
    assert "no trace in this folder" in timeloom("profile", cwd=tmp_path, status=2).stderr
    os.utime(write_trace(tmp_path / "older.h5", [(0, "old"), (1, None)]), (1, 1))
    shutil.copy(paper, tmp_path / "newer")
    (tmp_path / "notes.h5").write_text("no trace")
    done = timeloom("profile", cwd=tmp_path)
    assert "reading newer" in done.stderr and "foo" in done.stdout


def test_a_trace_with_nothing_in_it_prints_in_every_format(tmp_path):
    path = write_trace(tmp_path / "t.h5")
    for style in ("table", "tree", "gprof"):
        assert "0 ns of time" in timeloom("profile", path, "--format", style).stdout
    assert timeloom_json("profile", path)["rows"] == timeloom_json("info", path)["threads"] == []


def test_info_says_what_was_recorded(paper):
    info = timeloom_json("info", paper)
    facts = [
        info[key] for key in ("format_version", "duration", "events", "samples", "complete", "exit_status")
    ]
    assert facts == [2, 1000 * MS, 10, 4, True, 3]
    assert info["metrics"][1] == {"name": "cycles", "unit": "count", "basis": "sampled"}
    assert (
        info["threads"][0].items()
        >= {"host": "host", "pid": 10, "tid": 10, "rank": None, "name": "app"}.items()
    )
    text = timeloom("info", paper).stdout
    assert "./app 'two words'" in text and "Mind this." in text


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [(["--help"], {"numpy", "h5py", "numba", "bokeh"}), (["profile", "paper.h5"], {"numba", "bokeh"})],
)
def test_quick_commands_load_no_slow_library(paper, arguments, unwanted):
    done = run(sys.executable, "-X", "importtime", "-m", "timeloom", *arguments, cwd=paper.parent)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in loaded and not loaded & unwanted


def test_a_mistyped_command_is_told_the_near_one():
    assert "Did you mean profile?" in timeloom("porfile", status=2).stderr
