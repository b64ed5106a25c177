"""TMPDIR on a file system that, like NFS, hides an open file in its folder when it is removed."""

import gzip
import os
import sys
import tempfile

import pytest
from support import PROGRAMS, in_process, lacking, require, run, timeloom
from synthetic import random_events, write_trace
from team import eventually

from timeloom.formats.opening import open_any
from timeloom.formats.profiles.profile import profile


@pytest.fixture
def tmpdir_contents(tmp_path, monkeypatch):
    under, mounted = tmp_path / "under", tmp_path / "mounted"
    under.mkdir()
    mounted.mkdir()
    if (done := run(require("bindfs"), "--no-allow-other", under, mounted, status=None)).returncode:
        lacking(f"FUSE cannot mount here: {done.stderr.strip()}")
    monkeypatch.setattr(tempfile, "tempdir", str(mounted))
    monkeypatch.setenv("TMPDIR", str(mounted))
    try:
        yield lambda: os.listdir(under)
        eventually(lambda: not os.listdir(under))  # The kernel tells FUSE of a close after it has returned.
    finally:
        run(require("fusermount"), "-uz", mounted)


def test_an_import_is_private_and_readable_until_it_is_closed(tmp_path, tmpdir_contents):
    (tmp_path / "stacks").write_text("main;a 3\n")
    with open_any(tmp_path / "stacks") as trace:
        (hidden,) = tmpdir_contents()
        assert (tmp_path / "under" / hidden).stat().st_mode & 0o777 == 0o600
        assert profile(trace).total == 3


@pytest.mark.usefixtures("tmpdir_contents")
def test_sums_merges_and_compressed_traces_leave_nothing_behind(tmp_path):
    files = [write_trace(tmp_path / f"{n}.h5", random_events(n, 100)) for n in (1, 2)]
    (packed := tmp_path / "t.h5.gz").write_bytes(gzip.compress(files[0].read_bytes()))
    assert "100 events" in in_process("info", packed).stdout
    assert "summed 3 files" in in_process("profile", *files, packed, "--jobs", "2").stderr
    for output in ("all.json", "mounted/all.h5"):
        in_process("convert", files[1], packed, "-o", tmp_path / output)
    assert "200 events" in in_process("info", tmp_path / output).stdout
    (tmp_path / output).unlink()


@pytest.mark.long
@pytest.mark.usefixtures("tmpdir_contents")
def test_an_estimate_leaves_nothing_behind():
    done = timeloom("estimate", "--exclude", "sum", "--", sys.executable, PROGRAMS / "namesakes.py")
    assert "<lambda>" in done.stdout
