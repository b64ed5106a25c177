"""Austin's samples. The lines are spelled as Austin 3.7 writes them."""

import pytest
from support import in_process, rows_by_name, timeloom_json

HEADING = "# austin: 3.7.0\n# interval: 10000\n# mode: {}\n\n"
PARSE, EMIT = "P1;T1;app.py:main:9;app.py:parse:2", "P1;T1;app.py:main:9;app.py:emit:5"
WALL = HEADING.format("wall") + f"{PARSE} 10000\n" * 10 + f"{EMIT} 10000\n" * 10
FULL = HEADING.format("full") + (
    "P7;T0:7;<frozen site>:main:3;C:\\a b.py:f:3;:GC: 5000,0,4096\n"
    "P7;T0:8;<frozen site>:main:4 6000,1,0\n"
    "P7;T0:7 100,0,-1024\n\n# duration: 11100\n"
)


@pytest.fixture
def ask(tmp_path):
    def ask(text, *words, verb="profile"):
        (tmp_path / "samples").write_text(text)
        return timeloom_json(verb, tmp_path / "samples", *words)

    return ask


def own(found):
    return {name: row["exclusive"] for name, row in rows_by_name(found).items() if row["exclusive"]}


def test_a_line_is_one_sample_and_its_figure_is_microseconds(ask):
    found = ask(WALL)
    assert (found["unit"], found["total"], found["total_samples"]) == ("ns", 200_000_000, 20)
    parse = rows_by_name(found)["parse"]
    assert (parse["file"], parse["exclusive_samples"], parse["calls"]) == ("app.py", 10, None)
    assert sorted(row["line"] for row in ask(WALL, "--by", "line")["rows"]) == [2, 5]


def test_one_sample_more_in_twenty_passes_the_gate(tmp_path):
    (tmp_path / "base").write_text(WALL)
    (tmp_path / "new").write_text(WALL.replace(EMIT, PARSE, 1))
    in_process("diff", tmp_path / "base", tmp_path / "new", "--fail-above", "3%", status=0)


def test_the_full_mode_has_times_memory_and_threads(ask):
    assert own(ask(FULL)) == {"GC": 5_000_000, "main": 6_000_000, "[unknown]": 100_000}
    assert own(ask(FULL, "--metric", "cpu time")) == {"GC": 5_000_000, "[unknown]": 100_000}
    assert own(ask(FULL, "--metric", "memory growth")) == {"GC": 4096}
    assert own(ask(FULL, "--metric", "memory release")) == {"[unknown]": 1024}
    assert sorted(row["tid"] for row in ask(FULL, "--by", "thread")["rows"]) == [7, 8]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (HEADING.format("cpu") + f"{PARSE} 9000\n", ("cpu time", "ns", 9_000_000, 1)),
        (HEADING.format("memory") + f"{PARSE} 9000\n", ("memory growth", "bytes", 9000, None)),
        (HEADING.format("wall") + f"{PARSE} 900000\n", ("time", "ns", 900_000_000, None)),
        (f"{PARSE} 9000\n", ("weight", "count", 9000, None)),
        ("P1;T7f3a;main (a.py);L9;parse (a.py);L2 9000\n", ("weight", "count", 9000, None)),
    ],
    ids=["cpu", "memory", "compressed", "no heading", "version 2"],
)
def test_the_unit_and_the_samples_are_claimed_only_where_the_file_knows_them(ask, text, expected):
    found = ask(text)
    assert (found["metric"], found["unit"], own(found)["parse"], found["total_samples"]) == expected


@pytest.mark.parametrize("line", ["P1;T1;:INVALID: 5", "# errors: 3/23", "P1;T1;app.py:ma"])
def test_what_austin_could_not_sample_makes_the_trace_incomplete(ask, line):
    assert ask(WALL, verb="info")["complete"] and not ask(f"{WALL}{line}\n", verb="info")["complete"]
