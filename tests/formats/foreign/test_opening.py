import gzip
import io
import sys
import tarfile
import threading
from pathlib import Path

import pytest
from support import in_process, timeloom, timeloom_json
from synthetic import random_events, write_trace

from timeloom.api import reading
from timeloom.commands import progress
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.foreign.collapsed import reader as collapsed
from timeloom.formats.foreign.reading.unreadable import anchor_of
from timeloom.formats.opening import open_any


def tar_of(name):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w", format=tarfile.USTAR_FORMAT) as archive:
        archive.addfile(tarfile.TarInfo(name))
    return data.getvalue()


REFUSED = {
    "`gprof PROGRAM '.*my file' > gprof.txt`": b"gmon\1\0\0\0" + bytes(60),
    "has no slices": b"\n\4\x40\1\x50\1" * 30,
    "SCOREP_ENABLE_TRACING": tar_of("anchor.xml"),
    "an archive": gzip.compress(tar_of("run.h5")),
    "timeloom record": b"\x7fELF\2\1\1" + bytes(9) + b"\3\0",
    "is empty": gzip.compress(b""),
    "cut short": gzip.compress(b"main;a 1\n")[:12],
    "one of: .*speedscope.*collapsed": b"Dear diary\n",
    "my file is damaged": gzip.compress(b"\x89HDF\r\n\x1a\n" + bytes(100)),
}


@pytest.mark.parametrize("advice", REFUSED)
def test_a_file_that_is_not_read_is_told_what_to_do(tmp_path, advice):
    (tmp_path / "my file").write_bytes(REFUSED[advice])
    with pytest.raises(TimeloomError, match=advice):
        open_any(tmp_path / "my file")


def test_an_endless_stream_of_nothing_is_refused():
    with pytest.raises(TimeloomError, match="not a trace"):
        open_any(Path("/dev/zero"))


def test_a_folder_stands_for_its_anchor_or_is_told_what_to_do(tmp_path):
    for name, advice in (("notes", "is a folder"), ("task.txt", "uftrace dump -d .* --chrome")):
        (tmp_path / name).touch()
        with pytest.raises(TimeloomError, match=advice):
            open_any(tmp_path)
    for name in ("experiment.xml", "a.otf2"):
        (tmp_path / name).touch()
        assert anchor_of(tmp_path) == tmp_path / name
    (tmp_path / "b.otf2").touch()
    with pytest.raises(TimeloomError, match="several traces"):
        open_any(tmp_path)


@pytest.mark.parametrize("error", [RecursionError, MemoryError, OverflowError])
def test_a_reader_that_runs_out_of_something_ends_in_a_refusal(tmp_path, monkeypatch, error):
    def read(*_):
        raise error

    monkeypatch.setattr(collapsed, "read", read)
    (tmp_path / "stacks").write_text("a;b 1\n")
    with pytest.raises(TimeloomError, match=r"stacks (nests|needs|holds)"):
        open_any(tmp_path / "stacks", keep=tmp_path / "kept.h5")
    assert [path.name for path in tmp_path.iterdir()] == ["stacks"]


def test_a_compressed_trace_is_read_from_stdin(tmp_path):
    trace = write_trace(tmp_path / "t.h5", random_events(1, 100))
    done = timeloom("info", "-", input=gzip.compress(trace.read_bytes()), text=False)
    assert b"/dev/stdin" in done.stdout and b"100 events" in done.stdout


def test_progress_is_drawn_on_a_terminal_and_nowhere_else(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(progress, "PATIENCE", 0)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "100")
    asked = threading.Event()
    monkeypatch.setattr(sys, "stderr", Terminal())
    with progress.working("reading [red]", lambda: asked.set() or 0.5):
        assert asked.wait(300)
    assert "reading [red]" in sys.stderr.getvalue() and "50%" in sys.stderr.getvalue()
    monkeypatch.setattr(sys, "stderr", io.StringIO())
    threads = threading.active_count()
    with progress.working("reading"):
        assert threading.active_count() <= threads
    assert not sys.stderr.getvalue()


@pytest.fixture
def unclear(tmp_path):
    """Collapsed stacks that could be any list."""
    (tmp_path / "list").write_text("read the file 3\nwrite the file 4\n")
    return tmp_path / "list"


def test_a_file_that_is_not_recognised_is_read_as_the_format_that_is_named(unclear, tmp_path):
    assert "--input-format" in in_process("profile", unclear, status=2).stderr
    own, named = write_trace(tmp_path / "t.h5", random_events(1, 10)), ("--input-format", "collapsed")
    assert timeloom_json("profile", unclear, *named)["total"] == 7
    assert timeloom_json("profile", unclear, unclear, unclear, "--jobs", "2", *named)["total"] == 21
    assert timeloom_json("diff", unclear, unclear, *named)["new_total"] == 7
    assert timeloom_json("info", own, *named)["events"] == 10
    for words in (
        ["info", unclear],
        ["convert", unclear, "-o", tmp_path / "o.h5"],
        ["catalogue", "add", tmp_path / "runs.sqlite", unclear],
    ):
        in_process(*words, *named)
    in_process("profile", unclear, *named, "--top", "many", status=2)
    in_process("profile", unclear, status=2)


@pytest.mark.parametrize("verb", ["calls", "imbalance", "messages", "report", "view", "waits"])
def test_the_other_readers_take_the_name_of_a_format_too(verb):
    assert "--input-format" in in_process(verb, "--help").stdout


def test_the_python_api_takes_the_name_of_a_format(unclear):
    with reading.open(unclear, input_format="collapsed") as trace:
        assert trace.profile().total == 7
    assert reading.diff(unclear, unclear, input_format="collapsed").new_total == 7
    for name, cause in (("folded", "Choose one of: .*collapsed"), ("speedscope", "not speedscope JSON")):
        with pytest.raises(TimeloomError, match=cause):
            reading.open(unclear, input_format=name)
