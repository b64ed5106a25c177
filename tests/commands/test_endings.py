"""Closed streams, full disks, signals and terminals."""

import json
import os
import pty
import resource
import signal
import subprocess
import sys
import time

import pytest
from support import TIMELOOM, run, timeloom


@pytest.fixture
def stacks(tmp_path):
    calls = [{"name": f"red\x1b[31m{n}", "ph": "X", "ts": 2 * n, "dur": 1, "pid": 1} for n in range(2000)]
    (tmp_path / "a.json").write_text(json.dumps(calls))
    return tmp_path / "a.json"


@pytest.mark.parametrize("redirection", [">&-", "<&- >&- 2>&-", "2>/dev/full"])
def test_record_gives_the_programs_status_whatever_its_streams_are(tmp_path, redirection):
    program = "test ! -e /proc/self/fd/1 && exit 3" if ">&-" in redirection else "exit 3"
    script = f'"$0" record -o run.h5 -- sh -c "{program}" {redirection}'
    assert "Traceback" not in run("sh", "-c", script, TIMELOOM, status=3, cwd=tmp_path).stderr
    assert (tmp_path / "run.h5").exists()


@pytest.mark.parametrize(("redirection", "cause"), [(">&-", "closed"), (">/dev/full", "No space")])
@pytest.mark.parametrize("words", ["--help", "completion bash"])
def test_results_that_cannot_be_written_get_one_sentence(words, redirection, cause):
    (line,) = run("sh", "-c", f'"$0" {words} {redirection}', TIMELOOM, status=2).stderr.splitlines()
    assert "standard output" in line and cause in line


@pytest.mark.parametrize("module", ["click", "timeloom.formats.base.endings", "timeloom.commands.options"])
def test_an_interruption_while_loading_shows_no_traceback(module):
    script = f"""
import signal, sys
sys.addaudithook(lambda event, what: event == "import" and what[0] == {module!r} and signal.raise_signal(2))
from timeloom.__main__ import main
main()
"""
    assert not run(sys.executable, "-c", script, "info", status=130).stderr.strip()


@pytest.mark.parametrize("words", ["convert -o x.json", "convert -o x.folded.gz", "report -o x.html"])
def test_a_failed_write_names_the_file_and_the_cause(tmp_path, stacks, words):
    timeloom("convert", stacks, "-o", tmp_path / "a.h5")
    words = words.split()

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    said = timeloom(*words, "a.h5", status=2, cwd=tmp_path, preexec_fn=limit).stderr
    assert f"cannot write {words[-1]}: File too large" in said
    assert sorted(os.listdir(tmp_path)) == ["a.h5", "a.json"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_no_temporary_file(tmp_path, number):
    command, environment = [TIMELOOM, "convert", "-", "-o", "x.h5"], os.environ | {"TMPDIR": str(tmp_path)}
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=tmp_path, env=environment, **pipes) as process:
        process.stdin.write(b"main;work 1\n")
        process.stdin.flush()
        while not os.listdir(tmp_path) and process.poll() is None:
            time.sleep(0.01)
        time.sleep(0.05)  # Making a folder and arranging for its removal are two steps.
        process.send_signal(number)
        assert process.wait() == -number and not process.stderr.read().strip()
    assert not os.listdir(tmp_path)


def test_names_cannot_steer_a_terminal_but_reach_a_pipe_whole(stacks):
    words = "profile", stacks, "--format", "csv", "--top", "3"
    screen, terminal = pty.openpty()
    run(TIMELOOM, *words, capture_output=False, stdout=terminal)
    shown = os.read(screen, 1 << 16)
    os.close(screen), os.close(terminal)
    assert b"\x1b" not in shown and rb"red\x1b[31m" in shown
    assert "red\x1b[31m" in timeloom(*words).stdout


def test_a_recorder_dies_of_a_sigterm_that_comes_outside_its_recording():
    script = (
        "import signal; from timeloom.formats.base.endings import run_to_end\n"
        "from timeloom.recorder.signals import outlive_signals\n"
        "run_to_end(lambda: outlive_signals() or signal.raise_signal(signal.SIGTERM))"
    )
    run(sys.executable, "-c", script, status=-signal.SIGTERM)
