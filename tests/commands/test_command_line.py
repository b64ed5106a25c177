"""What all commands have in common: help, spelling, completion, progress and plain output."""

import io
import json
import os
import re
import shlex
import sys
import threading
from collections import defaultdict

import click
import command_reference
import pytest
from click.testing import CliRunner
from command_reference import contexts, help_and_examples
from support import ROOT, TIMELOOM, require, run
from synthetic import add_events, add_samples, random_events, write_trace

from timeloom.analysis.parallel.waits import KINDS
from timeloom.commands import cli, printing, progress, waits
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.build.builder import Builder
from timeloom.formats.model import PROBE, Metric
from timeloom.recorder.sampling.plan import KERNEL_UNSEEN, NO_COUNTERS

COMMANDS = {context.command_path: context.command for context in contexts()}
OPTIONS = [
    (path, option)
    for path, command in COMMANDS.items()
    for option in command.params
    if isinstance(option, click.Option) and not option.hidden
]


def invoke(*words):
    return CliRunner().invoke(cli.timeloom, list(map(str, words)), "", catch_exceptions=False)


def parsed(words):
    """The path of the command that takes these words. Nothing is run."""
    context = None
    command, name = cli.timeloom, "timeloom"
    while isinstance(command, click.Group):
        context = click.Context(command, context, name)
        name, command, words = command.resolve_command(context, words)
    return command.make_context(name, words, context).command_path


@pytest.mark.parametrize("path", COMMANDS)
def test_every_help_has_an_example_that_parses(path):
    _, examples = help_and_examples(COMMANDS[path])
    shown = invoke(*path.split()[1:], "--help").stdout
    assert all(example in shown for example in examples)
    calls = [re.search(r'\btimeloom[ ;]([^"|)]*)', example)[1] for example in examples]
    assert any(called.startswith(path) for called in [parsed(shlex.split(call)) for call in calls])


def test_every_option_is_explained():
    assert [(path, option.opts) for path, option in OPTIONS if not option.help] == []


def test_a_flag_takes_the_same_kind_of_value_in_every_command():
    kinds = defaultdict(set)
    for path, option in OPTIONS:
        for flag in option.opts if path != "timeloom" else ():
            kinds[flag].add((tuple(option.opts), option.type.name, option.multiple))
    assert {flag: found for flag, found in kinds.items() if len(found) > 1} == {}


def test_the_kinds_of_wait_on_offer_are_those_that_are_analysed():
    assert waits.KINDS == KINDS


def test_a_fraction_may_be_a_percentage_like_other_shares():
    def fraction(text):
        return COMMANDS["timeloom record"].make_context("record", ["--fraction", text]).params["fraction"]

    assert fraction("5%") == fraction("0.05") == 0.05


def test_the_reference_is_current():
    page = command_reference.PAGE.read_text("utf-8")
    assert page == command_reference.current_page(), "Run `python tests/command_reference.py`."


def test_the_reference_names_every_variable_of_ours():
    sources = [
        path for top in ("timeloom", "recorder", "formats", "viewer") for path in (ROOT / top).rglob("*.py")
    ]
    names = {
        name for path in sources for name in re.findall(r'"(TIMELOOM_[A-Z_]+)"', path.read_text("utf-8"))
    }
    page = command_reference.PAGE.read_text("utf-8")
    assert "TIMELOOM_TOKEN" in names and {name for name in names if f"`{name}`" not in page} == set()


@pytest.mark.parametrize(
    ("line", "answer"),
    [
        ("pro", ["words", f"profile\t{cli.VERBS['profile']}"]),
        ("catalogue rem", ["words", "remove\tTake runs out, by number."]),
        ("profile --ru", ["words", "--rules\tGroup, rename and fold functions as this TOML file says."]),
        ("profile --format g", ["words", "gprof"]),
        ("waits --kind=la", ["words", "late-sender", "late-receiver"]),
        ("record -e cycles,instr", ["words", "cycles,instructions"]),
        ("porfile --", None),
        ("view ", ["file"]),
        ("calls ", ["file"]),
        ("record -o ", ["file"]),
        ("record --session-dir ", ["dir"]),
        ("record -o run.h5 ", ["program 1"]),
        ("record --user nobody -- ", ["program 1"]),
        ("record -- ./app -o ", ["program 3"]),
        ("record ./app -- -", ["program 3"]),
        ("instrument --filter f gcc -O", ["program 2"]),
        ("estimate ", ["file"]),
        ("estimate --heap -- ./app ", ["program 2"]),
    ],
)
def test_what_is_suggested_depends_on_the_place_in_the_line(line, answer):
    result = invoke("completion", "bash", "--suggest", "--", *line.split(" "))
    assert result.exit_code == 0 and (answer is None or result.stdout.splitlines() == answer)


def test_no_command_loads_an_array_library_to_complete():
    script = """if True:
        import sys
        from timeloom.commands import cli
        for verb in cli.VERBS:
            cli.timeloom.main(["completion", "zsh", "--suggest", "--", verb, "--h"], standalone_mode=False)
        print(*sys.modules, file=sys.stderr)
    """
    done = run(sys.executable, "-c", script)
    assert done.stdout.count("--help\t") == len(cli.VERBS)
    assert not {"numpy", "h5py", "numba", "bokeh"}.intersection(done.stderr.split())


# Types each line and Tab into a shell, on a terminal that zsh provides. Ctrl-T then prints the line.
_TYPIST = r"""
zmodload zsh/zpty
zpty shell $1
zpty -w shell "$2; echo REA''DY"
zpty -r shell text '*READY*'
for line in $argv[3,-1]; do
    zpty -wn shell $line$'\t\C-t'
    zpty -r shell text '*<<timeloom*>>*' && print -r -- ${${text##*<<}%%>>*}
done
zpty -d shell
"""
_SHELLS = {
    "bash": (
        "bash --norc",
        """source <(timeloom completion bash); show() { echo "<<$READLINE_LINE>>"; READLINE_LINE=; }; """
        r"""bind -x '"\C-t": show'""",
    ),
    "zsh": (
        "zsh -f",
        "autoload compinit; compinit -uD; source <(timeloom completion zsh); "
        'show() { echo "<<$BUFFER>>"; BUFFER=; }; zle -N show; bindkey ^T show',
    ),
}
_TYPED = {
    "timeloom profile --format=js": "timeloom profile --format=json",
    r"timeloom view my\ ": r"timeloom view my\ run.h5",
    "timeloom record --label a=b -- ./my-": "timeloom record --label a=b -- ./my-program",
}


@pytest.fixture
def at_home(tmp_path):
    (tmp_path / "my run.h5").touch()
    (tmp_path / "my-program").touch(0o755)
    path = f"{TIMELOOM.parent}:{os.environ['PATH']}"
    return {"cwd": tmp_path, "env": {"PATH": path, "HOME": str(tmp_path), "TERM": "xterm"}}


@pytest.mark.parametrize("shell", _SHELLS)
def test_the_tab_key_completes(shell, at_home):
    done = run(require("zsh"), "-fc", _TYPIST, "typist", *_SHELLS[shell], *_TYPED, **at_home)
    assert [line.strip() for line in done.stdout.splitlines()] == list(_TYPED.values())


def test_fish_completes(at_home):
    script = "timeloom completion fish | source; for line in $argv; complete --do-complete $line; end"
    done = run(require("fish"), "--no-config", "-c", script, *_TYPED, **at_home)
    words = [line.partition("\t")[0] for line in done.stdout.splitlines()]
    assert (words, done.stderr) == (["--format=json", "my run.h5", "./my-program"], "")


class Terminal(io.StringIO):
    def __init__(self):
        super().__init__()
        self.written = threading.Condition()

    def isatty(self):
        return True

    def write(self, text):
        with self.written:
            self.written.notify_all()
            return super().write(text)

    def wait_for(self, text):
        with self.written:
            assert self.written.wait_for(lambda: text in self.getvalue(), 300)

    def screen(self):
        lines = []
        for written in self.getvalue().split("\n"):
            line = ""
            for piece in written.split("\r"):
                line = piece + line[len(piece) :]
            lines.append(line.rstrip())
        return lines


def test_progress_shows_the_innermost_step_makes_way_for_messages_and_vanishes(monkeypatch):
    monkeypatch.setattr(progress, "PATIENCE", 0)
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    monkeypatch.setenv("COLUMNS", "60")
    with progress.working("writing"):
        with progress.working("reading " + "x" * 99, lambda: 0.25):
            terminal.wait_for("xx (25%, ")
            printing.say("hello")
        with printing.narrating() as narrate:
            narrate("building the trace")
            terminal.wait_for("still building")
    assert terminal.screen() == ["timeloom: hello", "timeloom: building the trace", ""]
    assert "\x1b" not in terminal.getvalue() and max(map(len, terminal.getvalue().splitlines())) < 60


@pytest.mark.parametrize("words", [["profile"], ["profile", "--format", "tree"], ["profile", "--by", "path"]])
def test_tables_are_plain_and_cut_no_name_to_fit(tmp_path, monkeypatch, words):
    monkeypatch.setenv("COLUMNS", "20")
    (tmp_path / "stacks").write_text(f"main;{'n' * 300} 5\n")
    result = invoke(*words, tmp_path / "stacks")
    assert "n" * 300 in result.stdout and not re.search("[\x1b\r]", result.output)


def test_report_takes_the_newest_trace_like_other_commands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_trace(tmp_path / "only.h5", random_events(1, 20))
    assert "reading only.h5" in invoke("report", "-o", "page.html").stderr
    assert "only.h5" in (tmp_path / "page.html").read_text("utf-8")


@pytest.fixture(scope="module")
def twins(tmp_path_factory):
    """Two functions named `run`, and one sample, in the probe, on a machine that hides much."""
    path = tmp_path_factory.mktemp("twins") / "twins.h5"
    with Builder(path) as builder:
        thread = builder.thread("host", 1, 1)
        add_events(builder, thread, [(0, "run"), (70, None)], file="/src/a.py", line=7)
        add_events(builder, builder.thread("host", 1, 2), [(0, "run"), (30, None)], file="/src/b.py", line=7)
        add_samples(builder, thread, builder.metric(Metric("cpu-clock", "ns", "sampled")), [(5, 9, [PROBE])])
        builder.note(NO_COUNTERS)
        builder.note(KERNEL_UNSEEN)
    return path


def test_the_limits_of_the_machine_are_for_info_alone(twins):
    assert invoke("profile", twins).stderr == invoke("profile", twins, "--metric", "cpu-clock").stderr == ""
    assert json.loads(invoke("profile", twins, "--format", "json").stdout)["warnings"] == []
    assert all(notice.text in invoke("info", twins).stdout for notice in (NO_COUNTERS, KERNEL_UNSEEN))


def test_namesakes_are_told_apart_and_the_probe_is_explained(twins):
    lines = invoke("profile", twins).stdout.splitlines()
    assert [line.split()[-1] for line in lines[-2:]] == ["(a.py:7)", "(b.py:7)"]
    legend = invoke("profile", twins, "--metric", "cpu-clock").stdout.splitlines()[-1]
    assert legend.startswith("[timeloom] is the cost of recording calls")


def test_a_profile_by_line_says_why_it_has_no_lines(twins):
    assert "built with -g" in invoke("profile", twins, "--by", "line").stdout


@pytest.mark.parametrize("program", ["sh", "/bin/sh"])
def test_estimate_asks_for_the_dashes_before_a_program(program):
    with pytest.raises(TimeloomError, match="put -- before it"):
        invoke("estimate", program)


def test_a_trace_that_is_still_a_spool_is_told_how_to_recover(tmp_path):
    (tmp_path / "run.h5.spool").mkdir()
    with pytest.raises(TimeloomError, match=r"timeloom recover .*run\.h5\.spool"):
        invoke("profile", tmp_path / "run.h5")
