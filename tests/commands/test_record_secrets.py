"""Nothing that timeloom stores or writes has a secret of the command line."""

import json
import subprocess

from support import TIMELOOM, printed, timeloom

from timeloom.formats.query.trace import Trace
from timeloom.formats.spool.places import spool_of

WORDS = ["--password=fake-pw-2", "postgres://u:fake-pw-3@db/x", "--max-tokens", "5"]
MASKED = ["--password=HIDDEN", "postgres://u:HIDDEN@db/x", "--max-tokens", "5"]


def leaks(folder):
    return [path for path in folder.rglob("*") if path.is_file() and b"fake-pw" in path.read_bytes()]


def test_the_program_gets_its_secrets_and_no_file_does(tmp_path):
    trace, script = tmp_path / "s.h5", "echo $DB_PASSWORD $0; read go"
    command = [TIMELOOM, "record", "-o", trace, "env", "DB_PASSWORD=fake-pw-1", "sh", "-c", script, *WORDS]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as recorder:
        assert recorder.stdout.readline() == "fake-pw-1 --password=fake-pw-2\n"
        header = spool_of(trace).header.read_text()
        recorder.communicate("\n")
    assert "HIDDEN" in header and "fake-pw" not in header
    with Trace(trace) as opened:
        assert opened.run.command == ["env", "DB_PASSWORD=HIDDEN", "sh", "-c", script, *MASKED]
    printed("report", trace, "-o", tmp_path / "s.html")
    printed("convert", trace, "-o", tmp_path / "s.json")
    printed("catalogue", "add", tmp_path / "runs.sqlite", trace, "--workload", "w", "--version", "1")
    assert not leaks(tmp_path)


def test_an_imported_command_is_masked(tmp_path):
    events = [{"ph": "X", "name": "main", "pid": 1, "tid": 1, "ts": 0, "dur": 5}]
    document = {"traceEvents": events, "metadata": {"command_line": " ".join(["app", *WORDS])}}
    (tmp_path / "in.json").write_text(json.dumps(document))
    printed("convert", tmp_path / "in.json", "-o", tmp_path / "out.h5")
    with Trace(tmp_path / "out.h5") as trace:
        assert trace.run.command == ["app", *MASKED] and "fake-pw" not in repr(trace.run)


def test_a_suites_folder_has_no_secret_and_its_log_names_files_that_exist(tmp_path):
    (tmp_path / "s.toml").write_text(f'[[workload]]\nname = "w"\ncommand = "/bin/true {" ".join(WORDS)}"\n')
    timeloom("suite", tmp_path / "s.toml", "-o", tmp_path / "out", status=None)
    assert not leaks(tmp_path / "out")
    log = (tmp_path / "out" / "workloads" / "w" / "run-001" / "output.log").read_text()
    assert "run-001" in log and "running-" not in log
