"""Running timeloom and real tools from tests."""

import io
import json
import os
import shutil
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import pytest

from timeloom.commands import cli

ROOT = Path(__file__).resolve().parent.parent
PROGRAMS = ROOT / "tests" / "programs"
TIMELOOM = Path(sys.executable).with_name("timeloom")
READING_VERBS = {
    "critical-path",
    "profile",
    "calls",
    "info",
    "breakdown",
    "imbalance",
    "waits",
    "messages",
    "query",
}
OPEN_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
}


def missing(what):
    """Skip for want of something that CI installs."""
    if os.environ.get("CI") == "true":
        pytest.fail(f"{what} is not installed, and CI must install it")
    pytest.skip(f"{what} is not installed")


def require(program):
    return shutil.which(program) or missing(program)


def lacking(reason):
    """Skip for want of hardware counters or a privilege, which not even CI can install."""
    pytest.skip(reason)


def long(*values):
    """Parameters that only `make test-long` runs."""
    return [pytest.param(value, marks=pytest.mark.long) for value in values]


def run(*command, status=0, **options):
    """Run to the end and check the exit status, unless that is None."""
    options = {"capture_output": True, "text": True, "timeout": 600} | options
    done = subprocess.run([str(word) for word in command], **options)
    assert status is None or done.returncode == status, (done.returncode, done.stdout, done.stderr)
    return done


def in_process(*arguments, status=0):
    """A command, without the time that a new process takes to load its libraries."""
    words = list(map(str, arguments))
    with redirect_stdout(io.StringIO()) as stdout, redirect_stderr(io.StringIO()) as stderr:
        returned = cli.run(words)
    assert status in (None, returned), (returned, stdout.getvalue(), stderr.getvalue())
    return subprocess.CompletedProcess(words, returned, stdout.getvalue(), stderr.getvalue())


def printed(*arguments):
    return in_process(*arguments).stdout


def timeloom(*arguments, command=(TIMELOOM,), **options):
    """The installed command. One that only reads, with no option for its process, runs in this one."""
    if command == (TIMELOOM,) and READING_VERBS.intersection(arguments[:1]) and set(options) <= {"status"}:
        return in_process(*arguments, **options)
    done = run(*command, *arguments, **options)
    assert not (isinstance(done.stderr, str) and 'timeloom/commands/cli.py", line' in done.stderr), (
        done.stderr
    )
    return done


def timeloom_json(*arguments, **options):
    return json.loads(timeloom(*arguments, "--format", "json", **options).stdout)


def rows_by_name(profile):
    return {row["name"]: row for row in profile["rows"]}
