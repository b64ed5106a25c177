"""A trace knows who started each thread and process, and who collected it."""

import sys
from collections import Counter

import pytest
from needing import needs_in
from support import lacking, long, require, run, timeloom_json

from timeloom.formats.model import Need
from timeloom.formats.query.trace import Trace

HOOKS = "-finstrument-functions"
WAYS = pytest.mark.parametrize("options", [[], ["--no-sample"]], ids=["sampled", "logged"])


def told(output):
    return [(kind, int(tid), early == "1") for kind, tid, early in map(str.split, output.splitlines())]


def check_collected(output, rows):
    (_, boss, _), *others = told(output)
    # --locks adds the program's semaphore.
    rows = [row for row in rows if row.kind != Need.SIGNAL or row.source.pid != row.target.pid]
    pairs = Counter((row.kind, row.source.tid, row.target.tid) for row in rows)
    main = rows[0].source.pid
    expected = Counter([(Need.START, main, boss), (Need.END, boss, main)])
    for kind, tid, _ in others:
        expected[Need.START, boss, tid] += 1
        expected[Need.END, tid, boss] += kind != "detached"
        expected[Need.SIGNAL, tid, boss] += kind == "spawned"
    assert len(others) == 16 and pairs == +expected
    ends = {row.source.tid: row for row in rows if row.kind == Need.END}
    assert all(ends[tid].start < ends[tid].waiting for kind, tid, early in others if early and tid in ends)
    for row in rows:
        if row.kind == Need.START:
            assert row.start == row.waiting == row.end == row.target.start


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ([], []),
        ([], ["--no-sample"]),
        ([HOOKS], ["--locks"]),
        ([HOOKS], ["--no-sample"]),
        pytest.param(["-fsanitize=address"], [], marks=pytest.mark.long),
    ],
)
def test_every_way_to_start_and_collect_a_thread_or_process_is_known(tmp_path, build, flags, options):
    environment = {"PATH": "/nowhere:/usr/bin:/bin", "ASAN_OPTIONS": "detect_leaks=0"}
    check_collected(*needs_in(tmp_path, build("collected.c", *flags), options=options, env=environment))


def test_starts_and_joins_are_no_logged_calls(tmp_path, build):
    needs_in(tmp_path, build("collected.c"))
    assert "time" not in [metric["name"] for metric in timeloom_json("info", tmp_path / "run.h5")["metrics"]]


def test_the_kernel_alone_tells_who_started_what(tmp_path, build):
    output, rows = needs_in(tmp_path, build("collected.c"), options=["--no-instrument"])
    (_, boss, _), *others = told(output)
    assert {row.kind for row in rows} == {Need.START}
    assert [row.target.tid for row in rows if row.source.tid == boss] == [tid for _, tid, _ in others]


@WAYS
def test_what_ended_long_ago_is_still_known_and_a_process_ends_in_the_thread_that_exits(
    tmp_path, build, options
):
    output, rows = needs_in(tmp_path, build("collected.c"), "late", options=options)
    (_, boss, _), (_, tid, _), (_, pid, _) = told(output)
    joined, reaped = (row for row in rows if row.kind == Need.END and row.target.tid == boss)
    assert joined.source.tid == tid and reaped.source.tid != reaped.source.pid == pid
    assert joined.waiting - joined.start > 800e6 and reaped.start < reaped.waiting


@WAYS
def test_ids_of_another_namespace_are_translated(tmp_path, build, options):
    command = require("unshare"), "--pid", "--fork"
    if run(*command, "true", status=None).returncode:
        lacking("pid namespaces need root")
    _, rows = needs_in(tmp_path, *command, build("collected.c"), options=options)
    ((boss, started),) = Counter(id(row.source) for row in rows if row.kind == Need.START).most_common(1)
    assert started == 16
    assert len({row.source.tid for row in rows if row.kind == Need.END and id(row.target) == boss}) == 15


PYTHON = """
import multiprocessing, subprocess, threading
for kind in threading.Thread, multiprocessing.Process:
    each = kind(target=int)
    each.start()
    each.join()
subprocess.run("true")
"""


@WAYS
@pytest.mark.parametrize("builder", ["make", *long("ninja", "python")])
def test_real_programs_start_and_reap_each_of_their_children_once(tmp_path, builder, options):
    (tmp_path / "a.c").write_text("int a;")
    (tmp_path / "b.c").write_text("int b;")
    rules = "rule cc\n command = gcc -c $in && true\nbuild a.o: cc a.c\nbuild b.o: cc b.c\n"
    (tmp_path / "build.ninja").write_text(rules)
    if builder == "python":
        command = [sys.executable, "-c", PYTHON]
    else:
        command = [require(builder), "-j2", "a.o", "b.o"]
    _, rows = needs_in(tmp_path, *command, options=options, cwd=tmp_path)
    with Trace(tmp_path / "run.h5") as trace:
        families = sorted((each.parent.pid, each.pid) for each in trace.processes if each.parent)
    across = [row for row in rows if row.source.pid != row.target.pid]
    assert len(families) >= 2
    assert sorted((row.source.pid, row.target.pid) for row in across if row.kind == Need.START) == families
    assert sorted((row.target.pid, row.source.pid) for row in across if row.kind == Need.END) == families
