"""`timeloom query` and its results in Python, as users meet them."""

import csv
import io
import json
import os
import pickle
import signal
import subprocess
import sys

import h5py
import pytest
from promises.surface import TOUR
from promises.test_api import ODD
from sql_twin import rows_of
from support import ROOT, TIMELOOM, in_process, printed, run
from support import timeloom as command
from synthetic import random_events, write_trace

import timeloom

STORED = sorted((ROOT / "tests" / "promises" / "stored").glob("trace-*/*.h5"))
ENDLESS = "select count(*) from slice a, slice b, slice c where a.ts + b.ts + c.ts < 0"
TASKS = """
import asyncio, timeloom
def chew(): return sum(range(99))
def numbers(): yield 1; yield 2
async def handler(i):
    with timeloom.region("request"):
        chew()
        await asyncio.sleep(0.03 if i == 3 else 0.001)
        chew()
async def main(): await asyncio.gather(*(handler(i) for i in range(20)))
asyncio.run(main())
chew(), list(numbers())
"""


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    return write_trace(tmp_path_factory.mktemp("many") / "run.h5", random_events(0, 140_000))


def asked(*words):
    return json.loads(printed("query", *words, "--format", "json"))


def test_each_format_keeps_text_as_text_and_null_as_null(tmp_path):
    path = write_trace(tmp_path / "run.h5", [(1, "=1+1"), (2, 'a,"b"\r\x1b'), (4, None), (9, None)])
    query = 'select name, -dur as "-d", nullif(depth, 0) as n, dur / 2.0 as half from slice order by ts'
    assert asked(path, query) == {
        "columns": ["name", "-d", "n", "half"],
        "rows": [
            {"name": "=1+1", "-d": -8, "n": None, "half": 4},
            {"name": 'a,"b"\r\x1b', "-d": -2, "n": 1, "half": 1},
        ],
        "warnings": [],
    }
    assert list(csv.reader(io.StringIO(printed("query", path, query, "--format", "csv"), newline=""))) == [
        ["name", "'-d", "n", "half"], ["'=1+1", "-8", "", "4.0"], ['a,"b"\r\x1b', "-2", "1", "1.0"],
    ]  # fmt: skip
    assert [line.split() for line in printed("query", path, query).splitlines()] == [
        ["name", "-d", "n", "half"], ["=1+1", "-8", "NULL", "4"], ['a,"b"\\r\\x1b', "-2", "1", "1"],
    ]  # fmt: skip
    assert asked(path, "select ts from slice where dur < 0") == {
        "columns": ["ts"],
        "rows": [],
        "warnings": [],
    }


@pytest.mark.parametrize("style", ["table", "csv", "json"])
def test_a_value_of_any_type_can_be_printed(style):
    query = (
        "select [1.5, null] l, {'a': 'nan'::double} s, date '2020-01-02' d, interval 3 day i, 'a'::blob b,"
        " 'inf'::double f, 1.1 x, sum(1) n, null z, true t, map([1], [2]) m"
    )
    text = printed("query", TOUR, query, "--format", style)
    assert "2020-01-02" in text and "1.1" in text
    if style == "json":
        (row,) = json.loads(text, parse_constant=pytest.fail)["rows"]
        assert (row["l"], row["f"], row["x"], row["n"], row["t"]) == ([1.5, None], None, 1.1, 1, True)


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("selec 1", 'syntax error at or near "selec"'),
        ("select nme from slice", 'column "nme" not found'),
        ("select * from slize", "slize, which is no table here. There are: ancestor_slice, args,"),
        ("select * from connection", "no table here"),
        ("select name::int from slice", "Could not convert"),
        ("select sum(9223372036854775807) from slice", "does not fit in 64 bits"),
        (" ; -- nothing", "there is no query"),
        ("select ?", "parameter"),
        ("select '\udcff'", "UTF-8"),
        ("select " + "(" * 999, "nests more than"),
    ],
)
def test_a_bad_query_gets_one_line_that_names_the_cause(query, cause):
    done = in_process("query", TOUR, query, "--format", "json", status=2)
    assert cause in done.stderr and done.stderr.count("\n") == 1 and not done.stdout


def test_damage_that_a_scan_finds_is_told_as_damage(tmp_path):
    path = write_trace(tmp_path / "run.h5", random_events(0, 100))
    with h5py.File(path, "r+") as file:
        file["events/code"][5] = 10**6
    said = in_process("query", path, "from slice", status=2).stderr
    assert said.startswith(f"timeloom: {path} is damaged") and "Traceback" not in said


def test_a_query_reaches_no_file_and_no_extension(tmp_path):
    (tmp_path / "mine.csv").write_text("a\n1\n")
    for query in (
        f"from read_csv('{tmp_path}/mine.csv')",
        f"copy slice to '{tmp_path}/out.csv'; select 1",
        f"install mine from '{tmp_path}'; select 1",
        "set autoinstall_known_extensions = true; select 1",
    ):
        assert any(word in in_process("query", TOUR, query, status=2).stderr for word in ("files", "locked"))
    assert os.listdir(tmp_path) == ["mine.csv"]
    names = "autoinstall_known_extensions", "autoload_known_extensions", "enable_external_access"
    (row,) = asked(TOUR, f"select {', '.join(f'current_setting({name!r})' for name in names)}")["rows"]
    assert list(row.values()) == [False] * 3


@pytest.mark.parametrize("query", [ENDLESS, "from slice a, slice b"], ids=["computing", "printing"])
def test_ctrl_c_stops_a_query_and_removes_its_folder_for_spills(many, tmp_path, query):
    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "cwd": tmp_path, "text": True}
    (scratch := tmp_path / "scratch").mkdir()
    words, environment = (
        [TIMELOOM, "query", many, query, "--format", "csv"],
        os.environ | {"TMPDIR": str(scratch)},
    )
    with subprocess.Popen(words, env=environment, **options) as process:
        try:
            while not os.listdir(scratch):
                with pytest.raises(subprocess.TimeoutExpired):
                    process.wait(0.05)
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(1.5)
            process.send_signal(signal.SIGINT)
            said = process.communicate(timeout=120)[1]
        finally:
            process.kill()
    assert process.returncode == 130 and "Traceback" not in said
    assert os.listdir(tmp_path) == ["scratch"] and not os.listdir(scratch)


def test_spills_go_to_the_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    (row,) = asked(TOUR, "select current_setting('temp_directory') as folder")["rows"]
    assert row["folder"].startswith(f"{tmp_path}/timeloom-")


def test_rows_are_printed_as_they_come(many):
    """All of them would take terabytes."""
    line = f"{TIMELOOM} query {many} - --format csv | head -n 100000 | wc -l"
    done = run("sh", "-c", line, input="select * from slice a, slice b")
    assert int(done.stdout) == 100_000 and "Traceback" not in done.stderr


def test_no_other_command_loads_duckdb_or_arrow():
    code = (
        "import sys, timeloom\nfrom timeloom.commands import cli\n"
        "for verb in cli.VERBS: cli.run([verb, '--help'])\n"
        "for words in ['profile'], ['info'], ['calls', 'fib']: cli.run([words[0], sys.argv[1], *words[1:]])\n"
        "timeloom.open(sys.argv[1]).calls('fib')\n"
        "assert not {'duckdb', 'pyarrow'} & set(sys.modules)\n"
        "assert cli.run(['query', sys.argv[1], 'select name, sum(dur) from slice group by 1']) == 0\n"
        "assert 'pandas' not in sys.modules"
    )
    run(sys.executable, "-c", code, TOUR)


def test_a_query_that_may_lack_throttled_calls_says_of_which_functions():
    def throttling(query, *options):
        return [text for text in asked(TOUR, query, *options)["warnings"] if "throttled" in text]

    assert throttling("select count(*) from slice")[0].endswith("These functions were throttled: tiny.")
    assert throttling("select count(*) from slice where name = 'tiny' and dur > 1e12")
    assert not throttling("select count(*) from slice where name = 'fib'") + throttling("from thread")
    assert not throttling("select count(*) from slice", "--until", "1ms")
    with timeloom.open(TOUR) as trace:
        calls = trace.calls("tiny")
        counts = "select count(*), (select calls from profile where name = 'tiny' and metric = 'time')"
        found = trace.sql(f"{counts} from slice where name = 'tiny'")
        assert rows_of(found) == [(calls.calls, calls.calls + calls.throttled_calls)]
        with pytest.warns(RuntimeWarning, match="throttled: tiny"):
            assert trace.slices("tiny").to_pandas().attrs["warnings"]


@pytest.fixture(scope="module")
def tasks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tasks")
    (folder / "app.py").write_text(TASKS)
    command("record", "--no-sample", "-o", "run.h5", "--", sys.executable, "app.py", cwd=folder)
    command("convert", "run.h5", "-o", "run.json", cwd=folder)
    return folder


@pytest.mark.parametrize("file", ["run.h5", "run.json"])
def test_a_coroutine_counts_once_as_in_calls_and_what_it_calls_is_under_it(tasks, file):
    with timeloom.open(tasks / file) as trace:
        for name in ("handler", "request", "chew"):
            calls = trace.calls(name, slowest=1)
            figures = "count(*), max(dur), quantile_disc(dur, 0.9), max(tid)"
            query = f"select {figures} from thread_slice where name = ?"
            assert rows_of(trace.sql(query, name)) == [
                (calls.calls, calls.max, calls.p90, calls.slowest[0].tid)
            ]
            assert len(trace.slices(name)) == calls.calls == (41 if name == "chew" else 20)
        assert len(trace.slices("chew", under="handler")) == 40
        assert len(trace.sql("select ts from slice_under('request') where name = 'chew'")) == 40
        for name, caller in ("handler", "Runner.run"), ("request", "handler"), ("chew", "<module>"):
            count = trace.calls(name, under=caller, slowest=0).calls
            assert len(trace.slices(name, under=caller)) == count > 0
            assert len(trace.sql("select ts from slice_under(?) where name = ?", [caller, name])) == count
        above = (
            "select 1 from slice s join ancestor_slice(s.id) a where s.name = 'chew' and a.name = 'handler'"
        )
        assert len(trace.sql(above)) == 40
        assert not trace.sql("select ts from slice where name = '[suspended]'").rows
        assert any("partial_slice" in text for text in trace.sql("select parent_id from slice").warnings)


def test_a_generators_slices_are_said_to_be_steps(tasks):
    with timeloom.open(tasks / "run.h5") as trace:
        steps = trace.slices("numbers")
        assert len(steps) == trace.calls("numbers").steps and steps.warnings[-1].endswith("yield: numbers.")


def check_every_table(trace):
    names = [name for (name,) in rows_of(trace.sql("show tables")) if not name.startswith("_")]
    whole = (f"select '{name}', count(hash(t)) from {name} t" for name in names)
    counts = dict(rows_of(trace.sql(" union all ".join(whole))))
    metrics = [metric["name"] for metric in trace.info()["metrics"]]
    totals = dict(rows_of(trace.sql("select metric, sum(exclusive) from profile group by 1")))
    assert (
        counts["thread_or_process_slice"]
        == counts["slice"]
        == counts["thread_slice"] + counts["process_slice"]
    )
    assert counts["profile"] and totals.keys() <= set(metrics)
    return counts


@pytest.mark.parametrize("path", STORED, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_every_table_can_be_read_from_stored_traces_of_each_version(path):
    with timeloom.open(path) as trace:
        if check_every_table(trace)["slice"]:
            query = "select name, count(*) from slice where category != 'mark' group by 1 order by 2, 1"
            for name, count in rows_of(trace.sql(query))[-3:]:
                calls = trace.calls(name, slowest=0)
                assert count == (calls.steps or calls.calls)
        else:
            assert "holds totals and no timeline" in trace.sql("from slice").warnings[-1]


@pytest.mark.parametrize("name", ["speedscope", "collapsed", "pprof", "callgrind", "perfetto"])
def test_another_tools_file_can_be_queried(tmp_path, name):
    with timeloom.open(TOUR) as trace:
        trace.export(tmp_path / "file", to=name)
    with timeloom.open(tmp_path / "file") as trace:
        check_every_table(trace)


def test_a_result_outlives_its_trace_and_keeps_whole_numbers_whole():
    with timeloom.open(TOUR) as trace:
        result = trace.sql(
            "select 9007199254740993 + nullif(depth, 0) as n, name from slice where name = 'round'"
        )
        assert not len(trace.slices("fib", longer_than="1h").to_pandas())
    assert isinstance(result, timeloom.Rows) and pickle.loads(pickle.dumps(result)) == result
    assert result.to_pandas()["n"].tolist() == result.to_arrow()["n"].to_pylist() == [9007199254740994] * 3


@pytest.mark.parametrize("method", ["sql", "slices"])
def test_any_argument_gives_rows_or_a_sentence(method):
    usual = {"query": "select ?", "parameters": 1} if method == "sql" else {"name": "round"}
    with timeloom.open(TOUR) as trace:
        function = getattr(trace, method)
        for name in ("query", "parameters") if method == "sql" else ("name", "under", "longer_than", "start"):
            for value in ODD:
                try:
                    assert function(**usual | {name: value}).columns
                except timeloom.TimeloomError as error:
                    assert str(error).endswith((".", "?")), (name, value)
