"""`record --io`: who supplied the bytes that were read from a pipe, and who made room for those written."""

import sys
from itertools import pairwise

import pytest
from needing import needs_in
from support import require
from waiting import links_in

from timeloom.formats.model import Need


def data_in(path, *command, options=()):
    output, rows = needs_in(path, *command, options=["--io", *options], cwd=path)
    return output, [row for row in rows if row.kind == Need.DATA]


@pytest.fixture
def scene(tmp_path, build):
    return lambda name, *options: data_in(tmp_path, build("piped.c", "-w"), "", name, options=options)[1]


def is_first(thread):
    return thread.tid == thread.pid and not thread.process.parent


@pytest.mark.parametrize("name", ["lines", "fifo", "sockets", "thread"])
def test_stdio_reads_follow_the_writes_of_printf_and_then_the_close(scene, tmp_path, name):
    *reads, closed = rows = scene(name)
    assert all(is_first(row.target) and not is_first(row.source) for row in rows)
    assert all(later.start - earlier.start > 19e6 for earlier, later in pairwise(reads))
    assert reads[-1].start - reads[-1].source.start > 399e6 and closed.start > reads[-1].start
    # The note of a read within a call takes nothing from that call.
    blocked = [link for link in links_in(tmp_path / "run.h5") if link.region == "fgets"]
    for read in (read for read in reads if read.start - read.waiting > 1e6):
        assert any(link.waiting <= read.waiting and read.end <= link.end for link in blocked)


@pytest.mark.parametrize("options", [[], ["--no-sample"]], ids=["sampled", "logged"])
def test_each_late_read_finds_its_own_write_though_the_writer_is_long_gone(scene, options):
    rows = scene("bytes", *options)
    assert len(rows) == 6 and len({id(row.source) for row in rows}) == 1
    assert all(later.start - earlier.start > 1.9e6 for earlier, later in pairwise(rows))
    assert rows[0].source.start < rows[0].start and rows[0].source.end + 700e6 < rows[0].waiting


def test_a_write_to_a_full_pipe_follows_the_read_that_made_room(scene):
    rooms = [row for row in scene("pages") if is_first(row.source)]
    assert 1 <= len(rooms) <= 3 and rooms[-1].start - rooms[-1].target.start > 85e6


def test_a_fast_pipe_gets_no_more_rows_than_its_time_allows(scene):
    rows = scene("flood")
    prompt = [row for row in rows if is_first(row.target) and row.start - row.waiting < 9_000]
    assert rows and len(prompt) <= 2 + (rows[-1].end - rows[0].start) // 45_000


def test_a_shells_pipeline_is_followed_from_stage_to_stage(tmp_path):
    script = f"seq 300000 | {require('gzip')} | gzip -d | sort -rn | sed -n 1p"
    output, rows = data_in(tmp_path, "sh", "-c", script)
    assert output == "300000\n"
    stages = ["seq 300000", "gzip", "gzip -d", "sort -rn", "sed -n 1p"]

    def stage(thread):
        return " ".join(thread.process.command).rpartition("/")[2]

    pairs = {(stage(row.source), stage(row.target)) for row in rows if row.source.process.parent}
    assert set(pairwise(stages)) <= pairs and ("gzip", "seq 300000") in pairs


PYTHON = """
import multiprocessing, os, subprocess, time

def echo(end):
    end.send(end.recv() * 2)

near, far = multiprocessing.Pipe()
child = multiprocessing.get_context("fork").Process(target=echo, args=[far])
child.start()
near.send(21)
print(near.recv(), child.pid, os.getpid())
child.join()
with subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as cat:
    print(len(cat.communicate(b"x" * 10**6)[0]), cat.pid)
"""


def test_pythons_children_are_followed_both_ways(tmp_path):
    output, rows = data_in(tmp_path, sys.executable, "-c", PYTHON)
    answer, child, parent, size, cat = map(int, output.split())
    assert (answer, size) == (42, 10**6)
    pairs = {(row.source.pid, row.target.pid) for row in rows}
    assert pairs == {(parent, child), (child, parent), (parent, cat), (cat, parent)}


def test_what_popen_reads_is_followed(tmp_path, build):
    output, rows = data_in(tmp_path, build("collected.c"))
    (_, boss, _), *_, (_, popened, _), _ = map(str.split, output.splitlines())
    assert [(row.source.pid, row.target.tid) for row in rows] == [(int(popened), int(boss))]
