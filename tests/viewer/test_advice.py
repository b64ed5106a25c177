import sys

import pytest
from support import in_process, long, require, run, timeloom

from timeloom.analysis.advice import how_to_log_calls
from timeloom.formats.opening import open_any

LOOP = "i=0; while [ $i -lt 30000 ]; do i=$((i+1)); done"
SOURCES = {
    "c": "int main(void) { for (volatile int i = 0; i < 100000000; i++); }",
    "rs": "fn main() {}",
    "go": "package main\nfunc main() { for i := 0; i < 100000000; i++ {} }",
    "java": "class Program { public static void main(String[] words) {} }",
}


def command_in(language, folder):
    source, program = folder / f"program.{language}", folder / "program"
    source.write_text(SOURCES.get(language, ""))
    compilers = {"c": ["gcc"], "rs": ["rustc"], "go": ["go", "build", "-ldflags=-s -w"]}
    if compiler := compilers.get(language):
        run(require(compiler[0]), *compiler[1:], "-o", program, source, cwd=folder)
        return ["sh", "-c", program] if language == "c" else [program]
    if language == "py":
        return ["--no-instrument", "--", "env", sys.executable, "-c", "sum(range(3000000))"]
    return (
        ["sh", "-c", LOOP] if language == "sh" else [require({"js": "node"}.get(language, language)), source]
    )


WORDS = {"c": "instrument`", "py": "Python", "sh": "shell", "js": "JavaScript"}
WORDS |= {"rs": "Rust", "go": "Go's", "java": "Java's"}


@pytest.mark.parametrize("language", ["c", "py", "sh", *long("js", "rs", "go", "java")])
def test_advice_fits_the_program_that_did_the_work(language, tmp_path):
    timeloom("record", "-o", tmp_path / "run.h5", *command_in(language, tmp_path))
    said = in_process("estimate", tmp_path / "run.h5", status=2).stderr
    assert WORDS[language] in said
    assert ("timeloom instrument" in said) == (language == "c")


def test_an_imported_file_is_not_told_to_rebuild(saved):
    with open_any(saved(b"main;work 3\n")) as trace:
        assert how_to_log_calls(trace).startswith("An imported file")
