"""SQLite's ways, which Perfetto has, against SQLite itself."""

import json
import random
import sqlite3
from contextlib import suppress

import pytest
from sql_twin import Twin, rows_of, unordered
from synthetic import add_events

import timeloom
from timeloom.analysis.sql.dialect import statements
from timeloom.analysis.sql.syntax import parsed, spelled
from timeloom.formats.build.builder import Builder
from timeloom.formats.model import KIND_BITS, LEAVE, NONE, Region

EXPRESSIONS = """
    7 / 2; -7 / 2; 7 / 2.0; 7 / 2e0; 1 / 0; 5 % 0; 5 * 1000 * 1000 * 1000; 0x10 + 1; 1 = 1e0; 3 > 2.5
    cast(2.7 as int); cast(-2.7 as integer); cast(9007199254740993 as int); cast('12' as int)
    cast(16777217 as real); cast(16777217 as float) / 2; max(1, 2); min(3, 1, 2)
    max(1, null); iif(1 > 2, 'a', 'b')
    1 is 1; 1 is not 2; null is 1; null is not null; total(2); 'a;b' || '--'; 'it''s'; 1 /* ; */ + 1
    'ABC' like 'a%'; 'abc' not like 'A_C'; 'a%' like 'a!%' escape '!'
    'abc' glob 'A*'; 'b' glob '[^a]'; '!' glob '[!a]'; 'b' glob '[!a]'; 'a\\b' glob 'a\\b'; 'é' glob '?'
    'a' not glob 'b*'; '[x]' glob '[[]x]'; 'a' = "a"; 'b' in ("a", "b")
"""
QUERIES = [
    "select ts, name from slice order by nullif(depth, 2), ts, name",
    "select arg_set_id is null from slice order by arg_set_id limit 1",
    "select arg_set_id is null from slice order by arg_set_id desc limit 1",
    "select count(*) from thread a join thread b",
    "select count(*) from thread a inner join thread b left join (select 1) c where a.tid < b.tid",
    "select count(*) from thread a join thread_track b, thread c",
    "select count(*) from (select utid from thread) natural join thread_track",
    "select tid, count(*) from thread_slice group by utid order by 1",
    "select count(*), s.tid from thread_slice s group by utid order by s.tid desc",
    "select s.tid as id, max(ts + dur * 1e-9) from thread_slice s group by s.utid order by 1",
    "select * from (select ts % 3, ts t, min(value) from counter group by 1) order by 1",
    'select count(*) from slice where name = "a" and "depth" = "track_id"',
    "select count(*) from slice where not name glob 'ti*' and name not glob 'a*'",
    "select count(*) from slice where dur between 1e1 and 7e2 or dur / 2e0 = 0.5",
    "select depth, sum(name = 'a'), sum(dur) / count(*) from slice group by depth order by depth",
]


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    path = tmp_path_factory.mktemp("dialect") / "run.h5"
    database = Twin(path, 5).database()
    with timeloom.open(path) as trace:
        yield trace, database


def test_expressions_have_the_values_that_sqlite_gives_them(both):
    expressions = [each for line in EXPRESSIONS.strip().splitlines() for each in line.strip().split("; ")]
    expressions = "\0".join(expressions).replace("/* \0*/", "/* ; */").split("\0")
    query = f"select {', '.join(expressions)}"
    (ours,), theirs = rows_of(both[0].sql(query)), sqlite3.connect(":memory:").execute(query).fetchone()
    assert dict(zip(expressions, ours, strict=True)) == dict(zip(expressions, theirs, strict=True))


@pytest.mark.parametrize("query", QUERIES)
def test_a_query_in_sqlites_style_gives_its_rows_in_its_order(both, query):
    ours, theirs = rows_of(both[0].sql(query)), both[1].execute(query).fetchall()
    assert [unordered([row]) for row in ours] == [unordered([row]) for row in theirs]


def test_columns_are_called_as_in_sqlite_but_never_twice(both):
    query = 'select count(*), max(dur) / 2, min(ts) as first, 1 "a b", sum(s.depth) d from slice s'
    assert both[0].sql(query).columns == [each[0] for each in both[1].execute(query).description]
    assert both[0].sql("select name, name, 1 as name_1 from thread").columns == ["name", "name_2", "name_1"]


def test_a_script_may_define_tables_as_in_perfetto(both):
    script = """
        INCLUDE PERFETTO MODULE time.conversion;
        CREATE PERFETTO TABLE long AS SELECT * FROM slice WHERE dur > time_from_us(1); -- kept
        CREATE PERFETTO VIEW longest AS SELECT max(dur) AS dur FROM long;
        SELECT dur, trace_end() - trace_start() = trace_dur() FROM longest;"""
    assert rows_of(both[0].sql(script)) == both[1].execute("select max(dur), 1 from slice").fetchall()


def test_any_text_survives_being_split_into_words_and_gives_rows_or_a_sentence(both):
    chance = random.Random(0)
    pieces = [
        *"()[]'\",;.* \n",
        "--",
        "/*",
        "*/",
        "$$",
        "é",
        "1e3",
        "0x",
        " a ",
        "'x*'",
        "max",
        "cast",
        " as ",
    ]
    pieces += [
        f" {word} "
        for word in [
            "select",
            "from",
            "join",
            "glob",
            "group",
            "by",
            "is",
            "not",
            "in",
            "int",
            "slice",
            "extract_arg",
        ]
    ]
    for number in range(3000):
        text = "select " + "".join(chance.choices(pieces, k=chance.randrange(12))) + "\n*/x"
        assert spelled(parsed(text)) == text
        statements(text.removesuffix("\n*/x"), (), lambda _: "f")
        if number % 200 == 0:
            with suppress(timeloom.TimeloomError):
                both[0].sql(text.removesuffix("\n*/x"))


def test_an_argument_has_the_type_of_its_values(tmp_path):
    given = [
        {
            "n": 1,
            "x": 1,
            "m": 1,
            "ok": True,
            "a": {"n": "deep", "l": [1.5, {"z": 2}]},
            "a.b/é": 3,
            "big": 2**63,
        },
        {"n": -2, "x": 0.5, "m": "two", "ok": False, "none": None},
    ]
    with Builder(tmp_path / "run.h5") as builder:
        first, second, result = builder.strings([*map(json.dumps, given), '{"n": 7}'])
        codes = [builder.region(Region("f")) << KIND_BITS, LEAVE] * 3
        thread = builder.thread("host", 1, 1)
        builder.add_events(thread, range(6), codes, None, [first, NONE, second, result, NONE, NONE])
    expected = {
        "debug.n": [1, 7], "args.x": [1.0, 0.5], "m": ["1", "two"], "ok": [1, 0], "a.n": ["deep", None],
        "debug.a.l[0]": [1.5, None], "a.l[1].z": [2, None], "a.b/é": [3, None], "big": [-(2**63), None],
        "none": [None, None], "absent": [None, None],
    }  # fmt: skip
    with timeloom.open(tmp_path / "run.h5") as trace:
        columns = ", ".join(f"extract_arg(arg_set_id, '{key}')" for key in expected)
        found = trace.sql(f"select {columns} from slice order by ts")
        assert repr(list(zip(*rows_of(found), strict=True))) == repr([(*v, None) for v in expected.values()])
        assert "No slice has an argument 'absent'" in found.warnings[-1]
        by_key = "select count(*) from args where display_value is not extract_arg(arg_set_id, key)"
        assert rows_of(trace.sql(by_key)) == [(0,)]
        frame = trace.slices().to_pandas()
    assert frame["args.n"].tolist()[:2] == [1, 7] and frame["args.a.l[1].z"].isna().tolist() == [0, 1, 1]


def test_a_name_is_only_ever_text(tmp_path):
    names = ["x'); drop view slice; --", "", "?", "$a", "é\n", *(f"f{n}" for n in range(3000))]
    with Builder(tmp_path / "run.h5") as builder:
        events = [event for n, name in enumerate(names) if name for event in ((n, name), (n + 1, None))]
        add_events(builder, builder.thread("host", 1, 1), events)
    with timeloom.open(tmp_path / "run.h5") as trace:
        assert rows_of(trace.sql("select name from slice order by ts")) == [(n,) for n in names if n]
        assert trace.sql("select ts from slice where name = ?", names[0]).rows == [{"ts": 0}]
        assert trace.sql("select ts from slice where name = $n", {"n": "é\n"}).rows == [{"ts": 4}]
        assert len(trace.slices(names[0])) == 1
