"""The README's and the tutorial's commands, run in their order."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import urllib.request

import pytest
from manual import DOCS, README, blocks, transcript
from sampling import plan_for
from support import TIMELOOM, printed, require, run

TUTORIAL = DOCS / "tutorial.md"


def view(words, environment):
    """Fetches the viewer's page, presses Ctrl-C, and gives what was said on stderr."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(words, env=environment, **pipes) as viewer:
        try:
            url = viewer.stdout.readline().strip()
            assert url.startswith("http://127.0.0.1:")
            direct = urllib.request.ProxyHandler({})
            with urllib.request.build_opener(direct, urllib.request.HTTPCookieProcessor).open(url) as page:
                assert b"<canvas" in page.read()
        finally:
            viewer.send_signal(signal.SIGINT)
            _, said = viewer.communicate()
    assert viewer.returncode == 0, said
    return said


@pytest.fixture
def shell(tmp_path, monkeypatch):
    """Runs a line in a folder that holds words.c, and gives its output."""
    require("gcc")
    plan_for()
    shutil.copy(DOCS / "examples" / "words.c", tmp_path)
    monkeypatch.chdir(tmp_path)
    environment = os.environ | {"PATH": f"{TIMELOOM.parent}:{os.environ['PATH']}"}
    for display in ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER"):
        environment.pop(display, None)

    def typed(command):
        words = shlex.split(command)
        if words[:2] == ["timeloom", "view"]:
            return view(words, environment)
        if words[0] == "timeloom" and words[1] in ("profile", "calls", "diff"):
            return printed(*words[1:])
        return run("sh", "-c", command, env=environment).stdout

    return typed


def calls_shown(output, columns):
    """For each row of a table, the whole numbers that stand without a unit, which are counts of calls."""
    bare = re.sub(r"\S+ (ns|µs|ms|s)\b", "", output.partition("† Throttled")[0])
    rows = re.findall(r"(?m)^(.*\d.*)[ ├└]([a-z_]+)(?: †)?$", bare)
    counts = {name: re.findall(r"(?<=[ ≈])[\d,]+(?= )", figures)[:columns] for figures, name in rows}
    return {name: [int(each.replace(",", "")) for each in found] for name, found in counts.items() if found}


def heading(output, last_column):
    return next(line.split() for line in output.splitlines() if line.endswith(f"  {last_column}"))


def test_the_readmes_two_commands_record_a_program_and_show_it(shell, tmp_path):
    shell("gcc -O2 words.c -o app")
    record, show = blocks(README, "sh")[0].splitlines()
    assert shell(record) == "50000 words, 24275 distinct\n"
    (trace,) = tmp_path.glob("*.h5")
    assert trace.name in shell(show)


def test_the_tutorial_finds_and_mends_the_slowness_with_the_counts_that_it_shows(shell):
    shown = dict(transcript(TUTORIAL))
    got = {command: shell(command) for command, _ in transcript(TUTORIAL)}

    first = "timeloom record -o sampled.h5 -- ./words"
    assert shown[first].startswith(got[first])
    assert got["timeloom record --probe '*' --repeat 5 -o after -- ./words"] == 5 * got[first]
    sampled = json.loads(printed("profile", "sampled.h5", "--unfold", "--format", "json"))
    assert sampled["basis"] == "sampled"
    assert "find" in {row["name"] for row in sampled["rows"]}

    tree = "timeloom profile slow.h5 --format tree"
    exact = json.loads(printed("profile", "slow.h5", "--format", "json"))
    assert calls_shown(shown[tree], 1) == {
        row["name"]: [row["calls"]] for row in exact["rows"] if row["calls"]
    }
    assert heading(shown[tree], "function") == heading(got[tree], "function")

    calls = "timeloom calls slow.h5 count_page --slowest 3"
    assert shown[calls].splitlines()[0] == got[calls].splitlines()[0]

    diff = "timeloom diff before after"
    changes = json.loads(printed("diff", "before", "after", "--format", "json"))
    assert calls_shown(shown[diff], 2) == {
        row["name"]: [row["base_calls"], row["new_calls"]] for row in changes["rows"] if row["new_calls"]
    }
    assert heading(shown[diff], "function") == heading(got[diff], "function")
