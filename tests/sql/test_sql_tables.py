"""The tables against their twins, over traces of many small blocks."""

import random
from collections import defaultdict

import pytest
from manual import DOCS, command_lines, spans
from sql_twin import Twin, rows_of, unordered
from support import timeloom_json
from synthetic import plain_calls, random_events, write_trace

import timeloom
from timeloom.formats.query.index import Index

SLICE = "ts, dur, name, depth, track_id"
WHOLE_TABLES = [
    f"select {SLICE}, unfinished, arg_set_id is null, parent_id is null from slice",
    f"select {SLICE} from partial_slice",
    "select count(*), count(distinct id) from slice",
    "select c.ts, c.name, c.depth, p.ts, p.dur, p.name from slice c join slice p on c.parent_id = p.id",
    "select c.ts, p.ts, p.name from slice c join partial_slice p on c.parent_id = p.id",
    "select ts, extract_arg(arg_set_id, 'debug.n'), extract_arg(arg_set_id, 'url'),"
    " extract_arg(arg_set_id, 'result') from slice",
    "select ts, key, display_value from slice join args using (arg_set_id)",
    "select ts, key, display_value from partial_slice join args using (arg_set_id)",
    "select tid, slice.name, count(*), sum(dur) from slice join thread_track t on t.id = track_id"
    " join thread using (utid) group by 1, 2",
    "select ts, utid, value from perf_sample",
    "select ts, value, name, upid from counter join process_counter_track t on t.id = track_id",
    "select ts, dur, utid, state from thread_state",
    "select ts_out, ts_in, o.ts, o.depth, i.ts, i.depth from flow"
    " left join slice o on o.id = slice_out left join slice i on i.id = slice_in",
]


@pytest.fixture(scope="module", params=range(3))
def pair(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("twin") / "run.h5"
    twin = Twin(path, request.param, share=(0.3, 0.01, 1)[request.param])
    with timeloom.open(path) as trace:
        yield trace, twin


def check(trace, database, query):
    assert unordered(rows_of(trace.sql(query))) == unordered(database.execute(query)), query


def test_every_table_has_the_rows_of_its_twin(pair):
    trace, database = pair[0], pair[1].database()
    for query in WHOLE_TABLES:
        assert database.execute(query).fetchall() or "partial_slice join args" in query
        check(trace, database, query)


def random_condition(chance, values, depth=0):
    """`values` has for each column some constants, most of which occur in it."""
    if depth < 2 and chance.random() < 0.6:
        left, right = (random_condition(chance, values, depth + 1) for _ in range(2))
        return chance.choice(
            [f"{left} and {right}"] * 3 + [f"({left} or {right})", f"not ({left} and {right})"]
        )
    column = chance.choice(list(values))
    one, other = sorted(chance.choices(values[column], k=2))
    forms = [f"{sign} {one!r}" for sign in ("=", "!=", "<", "<=", ">", ">=")]
    forms += [f"between {one!r} and {other!r}", f"in ({one!r}, {other!r})", f"not in ({one!r}, {other!r})"]
    forms += ["is not null", f"glob '{one[0]}*'" if isinstance(one, str) else f"> {one}e0"]
    return f"{column} {chance.choice(forms)}"


def test_no_condition_loses_or_adds_a_row(pair):
    (trace, twin), chance = pair, random.Random(len(pair[1].slices))
    database, times = twin.database(), [each.ts for each in twin.slices]
    of_slices = {
        "ts": times, "dur": [each.dur for each in twin.slices], "name": ["a", "b", "bb", "d", "tick"],
        "depth": range(-1, 6), "tid": range(9, 13), "track_id": range(4),
    }  # fmt: skip
    tables = [(f"{SLICE} from thread_slice", of_slices)] * 4 + [
        ("ts, value from perf_sample", {"ts": times, "utid": range(3), "value": range(10)}),
        ("ts, value from counter", {"ts": times, "value": range(-3, 3)}),
        ("ts, dur, state from thread_state", {"ts": times, "utid": range(3), "state": ["R", "Running", "S"]}),
    ]
    for table, values in tables:
        parts = (f"select {n}, {table} where {random_condition(chance, values)}" for n in range(12))
        check(trace, database, " union all ".join(parts))


def test_ids_are_the_same_whatever_is_asked_for(pair):
    trace, chance = pair[0], random.Random(1)
    query = f"select id, parent_id, arg_set_id, {SLICE} from slice"
    rows = rows_of(trace.sql(query))
    for number, _, _, ts, _, name, _, utid in [*chance.sample(rows, 4), min(rows), max(rows)]:
        assert rows_of(trace.sql(f"{query} where id = {number}")) == [r for r in rows if r[0] == number]
        cut = trace.sql(f"{query} where name = ?", [name], start=ts, end=ts + 900, threads=10 + utid)
        assert rows_of(cut) == [r for r in rows if ts <= r[3] < ts + 900 and (r[5], r[7]) == (name, utid)]


def test_ancestors_and_descendants_are_those_of_the_stack(pair):
    trace, twin = pair
    pairs = [
        (s.ts, s.name, len(s.above), a.ts, a.dur, a.name) for s in twin.slices if s.whole for a in s.above
    ]
    columns = "s.ts, s.name, s.depth, a.ts, a.dur, a.name"
    up = trace.sql(f"select {columns} from slice s join ancestor_slice(id) a")
    down = trace.sql(
        f"select {columns} from (select id, ts, dur, name from slice union all"
        " select id, ts, dur, name from partial_slice) a join descendant_slice(a.id) s"
    )
    assert unordered(rows_of(up)) == unordered(rows_of(down)) == unordered(pairs)
    under = [(s.ts, s.name) for s in twin.slices if s.whole and any(a.name == "b" for a in s.above)]
    for query in (
        "select ts, name from slice_under('b')",
        "select ts, name from slice s where exists (select 1 from ancestor_slice(s.id) where name = 'b')",
    ):
        assert unordered(rows_of(trace.sql(query))) == unordered(under)


def test_the_kin_of_one_slice_are_found_from_its_id(pair):
    trace = pair[0]
    parents = dict(
        rows_of(
            trace.sql("select id, parent_id from slice union all select id, parent_id from partial_slice")
        )
    )
    listed = [number for (number,) in rows_of(trace.sql("select id from slice"))]

    def above(number):
        return [] if parents[number] is None else [parents[number], *above(parents[number])]

    for number in [*random.Random(2).sample(listed, 4), min(listed), max(listed)]:
        found = rows_of(trace.sql(
            f"select 1, id from ancestor_slice({number})"
            f" union all select 2, id from descendant_slice({number})"
        ))  # fmt: skip
        below = [(2, each) for each in listed if number in above(each)]
        assert sorted(found) == sorted([(1, each) for each in above(number)] + below)


def test_a_window_cuts_states_so_that_they_add_up_to_it(pair):
    (trace, twin), chance = pair, random.Random(3)
    for _ in range(4):
        start = chance.choice(list(twin.states()))[0] + chance.randrange(3)
        end = start + chance.choice([1, 50, 10**4])
        found = trace.sql("select ts, dur, utid, state from thread_state", start=start, end=end)
        assert unordered(rows_of(found)) == unordered(twin.states(start, end))


def test_a_sample_leads_to_its_stack_by_perfettos_tables(pair):
    query = """
        with recursive up(id, stack, ts, site, names) as (
            select id, stack, ts, callsite_id, '' from perf_sample
            union all
            select up.id, stack, ts, c.parent_id, ' > ' || f.name || names
            from up join stack_profile_callsite c on c.id = site join stack_profile_frame f on f.id = frame_id
        )
        select count(*), sum(' > ' || stack = names), (select sum(samples) from stack_total)
        from up where site is null"""
    assert rows_of(pair[0].sql(query)) == [(sum(len(life.samples) for life in pair[1].lives),) * 3]


def test_slices_are_the_calls_that_calls_counts(pair):
    trace, twin = pair
    found = trace.slices("a", under="b", longer_than=7)
    expected = [
        (each.ts, each.dur, 10 + each.utid, each.arguments.get("n"))
        for each in twin.slices
        if each.whole and each.name == "a" and each.dur > 7 and "b" in [above.name for above in each.above]
    ]
    rows = [(row["ts"], row["dur"], row["tid"], row.get("args.n")) for row in found.rows]
    assert unordered(rows) == unordered(expected) and rows == sorted(rows, key=lambda row: row[0])
    calls = trace.calls("a", under="b", longer_than=7, slowest=len(found))
    assert sorted((call.start, call.duration) for call in calls.slowest) == sorted(row[:2] for row in rows)
    assert len(trace.slices("a")) == trace.calls("a").calls
    assert len(trace.slices("tick")) == sum(each.name == "tick" for each in twin.slices)
    assert len(trace.slices()) == sum(each.whole for each in twin.slices)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Two threads of several full blocks. `rare` is called once, in the middle of the second."""
    threads = [[(time * 40, name) for time, name in random_events(n, 400_000, "fgh")] for n in range(2)]
    threads[1][200_000:200_000] = [(threads[1][200_000][0], "rare"), (threads[1][200_000][0], None)]
    return write_trace(tmp_path_factory.mktemp("large") / "run.h5", *threads), threads


def test_the_manuals_two_questions_equal_their_twins(large):
    path, threads = large
    lines = [words[2] for words in command_lines(DOCS / "sql.md") if words[0] == "query"]
    assert not any("\n" in line for line in lines)
    (p99,), (slow,) = ([line for line in lines if part in line] for part in ("p99", "dur > 5e6"))
    durations = defaultdict(list)
    for tid, events in enumerate(threads, 1):
        stack = []
        for time, name in events:
            if name:
                stack.append((name, time))
            elif (call := stack.pop())[0] == "f" and any(name == "g" for name, _ in stack):
                durations[tid].append(time - call[1])
    expected = {tid: sorted(own)[-(-len(own) * 99 // 100) - 1] for tid, own in durations.items()}
    assert {row["tid"]: row["p99"] for row in timeloom_json("query", path, p99)["rows"]} == expected
    over = [
        (start, end - start, name, tid)
        for tid, events in enumerate(threads, 1)
        for start, end, _, name in plain_calls(events)
        if end - start > 5_000_000
    ]
    rows = timeloom_json("query", path, slow)["rows"]
    assert over and sorted((r["ts"], r["dur"], r["name"], r["tid"]) for r in rows) == sorted(over)


@pytest.mark.parametrize(
    ("query", "most"),
    [
        ("from slice where name = 'rare'", 1),
        ("from slice where name glob 'ra*'", 1),
        ("from slice where name in ('rare', 'other') and dur >= 0", 1),
        ("from slice where ts between 1000 and 2e5", 2),
        ("from thread_slice where tid = 2 and ts < 200000", 1),
        ("from slice where dur > 1e15", 0),
        ("from slice_under('rare')", 1),
        ("from ancestor_slice(300000)", 1),
        ("from thread", 0),
    ],
)
def test_only_the_blocks_that_a_condition_allows_are_read(large, monkeypatch, query, most):
    read, events = set(), Index.events
    monkeypatch.setattr(Index, "events", lambda index, block: read.add(block) or events(index, block))
    with timeloom.open(large[0]) as trace:
        trace.sql(query)
        assert len(read) <= most + 2 * ("thread" not in query)  # A small last block has no summary.
        trace.sql("select count(*) from slice")
        assert len(read) == 14


def test_the_manual_lists_every_table_with_its_columns(pair):
    described = "select table_name, list(column_name) from information_schema.columns group by 1"
    named = set(spans(DOCS / "sql.md"))
    for table, columns in rows_of(pair[0].sql(described)):
        assert table.startswith("_") or table == "slices" or {table, *columns} <= named, table
