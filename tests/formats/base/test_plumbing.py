"""The plumbing that all layers share: child processes, caches, locks and /proc."""

import os
import signal
import subprocess
import tempfile
from contextlib import closing

import pytest
from child_functions import echo, fail, sleep

from timeloom.formats.base.caches import cache_folder
from timeloom.formats.base.children import Child, ChildDiedError, same_imports
from timeloom.formats.base.errors import RecordError
from timeloom.formats.base.locking import locked_by_another
from timeloom.formats.base.processes import read_stat


def start(*call):
    return closing(Child(*call, env=same_imports()))


def test_a_child_answers_each_request_whatever_it_prints_and_returns_when_stopped():
    with start(echo, "last") as child:
        for value in (1, bytes(1_000_000)):
            assert child.send(value)
            assert child.receive() == value
        child.stop()
        assert (child.receive(), child.wait()) == ("last", 0)
        assert not child.send("too late")


def test_a_childs_error_keeps_its_kind_and_status():
    with (
        start(fail, RecordError("no luck", 127)) as child,
        pytest.raises(RecordError, match="luck") as caught,
    ):
        child.receive()
    assert caught.value.exit_status == 127


def test_a_killed_child_is_an_error_and_not_a_hang():
    with start(sleep) as child:
        assert os.getpgid(child.pid) == child.pid
        child.kill()
        with pytest.raises(ChildDiedError):
            child.receive()
        assert child.wait() == -signal.SIGKILL


def test_a_cache_that_others_could_write_is_not_used(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    own, spare = tmp_path / "timeloom/things", tmp_path / f"timeloom-things-{os.getuid()}"
    assert cache_folder("things", writing=False) is None and not list(tmp_path.iterdir())
    assert cache_folder("things") == own
    own.chmod(0o770)
    assert cache_folder("things") == spare
    spare.rmdir()
    spare.symlink_to(tmp_path)
    assert cache_folder("things") is None


def test_a_lock_lasts_until_its_file_is_closed(tmp_path):
    with (tmp_path / "lock").open("w") as second:
        with (tmp_path / "lock").open("w") as first:
            assert locked_by_another(first.fileno()) is False
            assert locked_by_another(second.fileno(), shared=True)
        assert locked_by_another(second.fileno()) is False


def test_a_name_with_brackets_and_spaces_shifts_no_field(tmp_path):
    (program := tmp_path / "a) Z 1 (b").symlink_to("/bin/sh")
    with subprocess.Popen([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        process.stdin.write(b"echo\n")
        process.stdout.readline()
        stat = read_stat(process.pid)
    assert (stat.name, stat.parent, stat.threads, stat.has_ended) == (b"a) Z 1 (b", os.getpid(), 1, False)
    assert len(stat.arguments) == len(bytes(program)) + 1
