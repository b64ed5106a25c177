"""The manual's other examples. Each command line is parsed, and those that only read are run on one trace."""

import asyncio
import itertools
import json
import shutil
import sys
from pathlib import Path

import click
import pytest
from manual import DOCS, PAGES, blocks, command_lines, name_of
from sampling import plan_for
from support import printed, require, run
from support import timeloom as run_timeloom

import timeloom
from timeloom.commands import cli
from timeloom.commands.record import ONLY_PARSING
from timeloom.commands.suite import check_record_options
from timeloom.formats.filters import parse_rules
from timeloom.formats.profiles.rules import load_rules
from timeloom.workflows.suite.reading import read_suite

# It has the functions that the examples name, and works for long enough to be sampled.
PROGRAM = """
#include <stdlib.h>
#include <time.h>
void *kept;
void read_token(void) { kept = malloc(100); }
void solve(void) {
    for (clock_t end = clock() + CLOCKS_PER_SEC / 100; clock() < end;)
        for (volatile int i = 0; i < 9999; i++) {}
}
void handle_request(void) { read_token(); solve(); }
int main(void) { for (int i = 0; i < 5; i++) handle_request(); }
"""
READING = {
    "profile",
    "calls",
    "query",
    "info",
    "critical-path",
    "breakdown",
    "imbalance",
    "waits",
    "messages",
    "convert",
    "diff",
    "report",
}
TRACES = ["run.h5", "old.h5", "new.h5", "graph.h5"]
FOLDERS = ["base", "new", "old", "repeats", "fleet"]


def pages_with(*languages):
    return pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, *languages)], ids=name_of)


@pytest.fixture(scope="module")
def provided(tmp_path_factory):
    """A folder with the files that the examples name."""
    plan_for()
    folder = tmp_path_factory.mktemp("examples")
    (folder / "app.c").write_text(PROGRAM)
    run(require("gcc"), "-g", "-finstrument-functions", "app.c", "-o", "app", cwd=folder)
    run_timeloom("record", "--heap", "-e", "cpu-clock", "-o", "run.h5", "--", "./app", cwd=folder)
    for name in TRACES[1:] + [f"{name}/run-0{number}.h5" for name in FOLDERS for number in (1, 2)]:
        (folder / name).parent.mkdir(exist_ok=True)
        shutil.copy(folder / "run.h5", folder / name)
    (folder / "team.toml").write_text(blocks(DOCS / "rules.md", "toml")[0])
    (folder / "team.html").write_text(blocks(DOCS / "report.md", "jinja")[0])
    (folder / "app.filter").write_text(blocks(DOCS / "filters.md", "filter")[0])
    return folder


@pytest.fixture
def folder(provided, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(provided, tmp_path / "here"))


def parsed(words):
    """The parameters as the real command understands them. Nothing is run."""
    context = cli.timeloom.make_context("timeloom", words[:1])
    command, rest = cli.timeloom, words
    while isinstance(command, click.Group):
        name, command, rest = command.resolve_command(context, rest)
    return command.make_context(name, list(rest), parent=context, obj=ONLY_PARSING).params


def can_run(words, parameters):
    """Whether it only reads, in this process, and all that it reads is here."""
    named = [value for name, value in parameters.items() if name != "output"]
    values = itertools.chain.from_iterable(each if isinstance(each, tuple) else [each] for each in named)
    inputs = [Path(each) for each in values if isinstance(each, Path) or str(each).endswith(".h5")]
    elsewhere = {"--scheduler", "--jobs", "-j", "--job"} & set(words)
    return words[0] in READING and not elsewhere and all(path.exists() for path in inputs)


def fitted(words):
    """With this trace's thread, window and sampled event in place of those that the example made up."""
    with timeloom.open("run.h5") as trace:
        tid = trace.profile(by="thread").rows[0].tid
    own = {"--thread": str(tid), "--from": "0", "--until": "1h"}
    events = dict.fromkeys(["cycles", "instructions", "cache-misses"], "cpu-clock")
    pairs = itertools.pairwise(["", *words])
    return [
        own.get(option) or (events.get(word, word) if option == "--metric" else word)
        for option, word in pairs
    ]


@pytest.mark.parametrize("page", [page for page in PAGES if any(command_lines(page))], ids=name_of)
def test_every_command_line_parses_and_those_that_only_read_run(page, folder):
    for words in command_lines(page):
        parameters = parsed(words)
        if can_run(words, parameters):
            output = parameters.get("output")
            shown = printed(*fitted(words), *["--force"] * bool(output))
            assert output.exists() if output else shown, words


def test_the_examples_of_profiles_are_run_and_not_only_parsed(folder):
    lines = list(command_lines(DOCS / "profile.md"))
    assert len(lines) >= 5
    assert all(can_run(words, parsed(words)) for words in lines)


def test_the_catalogues_examples_run_in_their_order(folder):
    *lines, history, relabelling, removal, restoring = command_lines(DOCS / "catalogue.md")

    def versions():
        return [point["version"] for point in json.loads(printed(*history, "--format", "json"))["points"]]

    for words in lines:
        printed(*words)
    assert versions() == ["1.4", "1.5"]
    printed(*removal[:-1], "1")
    assert versions() == ["1.5"]
    for words in (restoring, relabelling):
        printed(*("1" if word == "17" else word for word in words))
    assert versions() == ["1.5", "1.5.1"]


@pages_with("python")
def test_the_python_examples_run(page, folder):
    async def load(job):
        return job

    names = {"load": load, "queue": []}
    for block in blocks(page, "python"):
        code = compile(block, page, "exec")
        if ".recording(" in block:  # The probe would stay in this process.
            Path("run.h5").unlink()
            run(sys.executable, "-c", block)
            names["timeloom"] = timeloom
        elif ".show(" not in block:  # It would serve until Ctrl-C.
            exec(code, names)
    if "handle" in names:
        asyncio.run(names["handle"]("job"))


@pages_with("toml")
def test_the_rules_and_suites_load(page, tmp_path):
    file = tmp_path / "example.toml"
    for block in blocks(page, "toml"):
        file.write_text(block)
        if "[[workload]]" in block:
            assert len(read_suite(file, check_record_options).workloads) == block.count("[[workload]]")
        else:
            assert load_rules(file)


def test_the_candle_list_loads(tmp_path):
    (block,) = blocks(DOCS / "suite.md", "text")
    (tmp_path / "candles").write_text(block)
    assert [each.name for each in read_suite(tmp_path / "candles").workloads] == ["step1_total", "step1_live"]


@pages_with("filter")
def test_the_filters_load(page):
    assert all(parse_rules(block, page.name) for block in blocks(page, "filter"))


@pages_with("c")
def test_the_c_examples_compile_without_a_warning(page):
    declarations = "struct queue { int length; }; void assemble(struct queue *);\n"
    flags = ["-Wall", "-Wextra", "-Werror", "-fsyntax-only", f"-I{timeloom.get_include()}"]
    for block in blocks(page, "c"):
        run(require("gcc"), *flags, "-xc", "-", input=declarations + block)
