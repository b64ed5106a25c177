import os
import shlex
import subprocess
import time

import pytest
from probing import calls_in
from support import TIMELOOM, timeloom

from timeloom.commands import recover
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.spool.places import spool_of, spools_in

CALLS = 1_000_000  # Several times what a ring holds.


@pytest.fixture
def paused(build, tmp_path):
    """A recorder whose program has made half of its calls, and waits for a line of input."""
    program = build("family.c", "-O2", "-finstrument-functions", "-pthread")
    command = [TIMELOOM, "record", "--no-throttle", "-o", "run.h5", "--", program, "pause", str(CALLS)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=tmp_path, **pipes) as recorder:
        assert recorder.stdout.readline() == "ready\n"
        yield recorder


def test_a_program_outlives_its_killed_recorder_and_the_spool_gives_a_trace(paused, tmp_path):
    spool, events = tmp_path / "run.h5.spool", spool_of(tmp_path / "run.h5").events
    for _ in range(2):  # An idle drain writes once a pass, so by then it has emptied the ring.
        size = events.stat().st_size
        while events.stat().st_size < size + 80:
            time.sleep(0.02)
    paused.kill()
    paused.wait()
    assert paused.communicate("\n", timeout=60)[0] == "done\n"
    assert not (tmp_path / "run.h5").exists()

    assert "recorder died" in timeloom("recover", spool).stderr

    calls = calls_in(tmp_path / "run.h5")
    assert (calls.tree, calls.complete) == ({"main": 1, "main/work": 1, "main/work/leaf": CALLS}, False)
    before = (tmp_path / "run.h5").read_bytes()
    assert "--force" in timeloom("recover", spool, status=2).stderr
    assert (tmp_path / "run.h5").read_bytes() == before


def test_force_drops_an_interrupted_recording_only_once_it_is_recovered(paused, tmp_path):
    paused.kill()
    paused.communicate("\n", timeout=60)
    said = timeloom("record", "--force", "-o", "run.h5", "true", cwd=tmp_path).stderr
    timeloom(*shlex.split(said.split("`")[1])[1:], cwd=tmp_path)
    assert calls_in(tmp_path / "run-interrupted-1.h5").flat["main"] == 1
    timeloom("record", "--force", "-o", "run-interrupted-1.h5", "true", cwd=tmp_path)
    assert sorted(os.listdir(tmp_path)) == ["run-interrupted-1.h5", "run.h5"] and not spools_in(tmp_path)


def test_a_spool_in_use_is_left_alone(paused, tmp_path):
    assert "in use" in timeloom("recover", "run.h5.spool", status=2, cwd=tmp_path).stderr
    assert "in use" in timeloom("record", "--force", "-o", "run.h5", "true", status=2, cwd=tmp_path).stderr
    assert "timeloom recover" in timeloom("record", "-o", "run.h5", "true", status=2, cwd=tmp_path).stderr
    paused.communicate("\n")
    assert calls_in(tmp_path / "run.h5").flat["leaf"] == 2 * CALLS


@pytest.mark.parametrize(("name", "message"), [("absent.spool", "does not exist"), (".", "is not a spool")])
def test_what_is_no_spool_gets_one_sentence(tmp_path, name, message):
    lines = timeloom("recover", name, status=2, cwd=tmp_path).stderr.splitlines()
    assert len(lines) == 1 and message in lines[0]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("left", [[], ["events", ".run.json.part"]])
def test_a_recorder_that_died_before_its_header_has_left_nothing_to_recover(tmp_path, left):
    (spool := tmp_path / "run.h5.spool").mkdir()
    for name in left:
        (spool / name).touch()
    with pytest.raises(TimeloomError, match=r"nothing to recover.*Delete it"):
        recover.command.main([str(spool)], standalone_mode=False)
