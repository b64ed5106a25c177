"""One text, asked of us about a recording, and of Perfetto's own engine about its export."""

import pytest
from perfetto_engine import FAULTS, ask
from sampling import plan_for
from sql_twin import rows_of, unordered
from support import timeloom as command

import timeloom

QUERIES = {
    "top functions": """
        SELECT name, COUNT(*) AS n, SUM(dur) / 1e6 AS ms, AVG(dur) AS mean, MAX(dur) / 1000 AS us
        FROM slice GROUP BY name ORDER BY ms DESC""",
    "slow slices with their threads": """
        SELECT slice.ts, slice.dur, slice.name, depth, thread.name AS thread, tid, process.name AS process
        FROM slice JOIN thread_track ON slice.track_id = thread_track.id
        JOIN thread USING (utid) JOIN process USING (upid) WHERE dur > 5e6""",
    "thread_slice": """
        INCLUDE PERFETTO MODULE slices.with_context;
        SELECT thread_name, pid, name, CAST(AVG(dur) AS INT) AS mean, PERCENTILE(dur, 90) AS p90
        FROM thread_slice WHERE name GLOB 'p*[e]' OR name LIKE 'STOR%' GROUP BY utid, name""",
    "self time": """
        SELECT s.name, SUM(s.dur - IFNULL(c.dur, 0)) AS self FROM slice s
        LEFT JOIN (SELECT parent_id, SUM(dur) AS dur FROM slice GROUP BY parent_id) c ON c.parent_id = s.id
        GROUP BY s.name""",
    "the longest of each": "SELECT name, ts, MAX(dur) AS longest FROM slice WHERE dur > 0 GROUP BY name",
    "extract_arg": """
        SELECT EXTRACT_ARG(arg_set_id, 'debug.url') AS url,
            SUM(EXTRACT_ARG(arg_set_id, 'debug.bytes')) AS bytes
        FROM slice WHERE name = "request" AND EXTRACT_ARG(arg_set_id, 'debug.load') > 1.1 GROUP BY url""",
    "args": """
        SELECT ts, key, flat_key, int_value, string_value, real_value, value_type
        FROM slice JOIN args USING (arg_set_id) WHERE name = 'request' AND key GLOB 'debug.*'""",
    "ancestors": """
        SELECT s.ts, s.name, a.name AS root FROM slice s LEFT JOIN ancestor_slice(s.id) a ON a.depth = 0
        WHERE s.name IN ('compute', 'cache miss', 'main')""",
    "under": """
        SELECT COUNT(*) AS n, SUM(dur) AS total FROM slice s
        WHERE name = 'compute' AND EXISTS (SELECT 1 FROM ancestor_slice(s.id) WHERE name = 'store')""",
    "descendants of the slowest": """
        WITH slowest AS (SELECT id FROM slice WHERE name = 'request' ORDER BY dur DESC LIMIT 1)
        SELECT ts, dur, name, depth FROM descendant_slice((SELECT id FROM slowest))""",
    "gaps": """
        SELECT ts, ts - LAG(ts + dur) OVER (PARTITION BY track_id ORDER BY ts) AS gap
        FROM slice WHERE name = 'request'""",
    "counters": """
        SELECT t.name, COUNT(*) AS n, MIN(ts) AS first, MAX(value) AS most
        FROM counter c JOIN counter_track t ON c.track_id = t.id
        WHERE t.name != 'cpu-clock' GROUP BY t.name""",
    "a process's counter": """
        SELECT ts, value, pid FROM counter JOIN process_counter_track t ON track_id = t.id
        JOIN process USING (upid) WHERE t.name = 'served'""",
    "thread states": """
        SELECT thread.name, state, SUM(dur) AS total, COUNT(*) AS n
        FROM thread_state JOIN thread USING (utid) WHERE tid != 0 AND dur > 0 GROUP BY utid, state""",
    "samples by thread": """
        SELECT tid, COUNT(*) AS n, MIN(ts) AS first FROM perf_sample JOIN thread USING (utid) GROUP BY tid""",
    "hot frames": """
        SELECT f.name, m.name AS module, c.depth, COUNT(*) AS n FROM perf_sample s
        JOIN stack_profile_callsite c ON s.callsite_id = c.id JOIN stack_profile_frame f ON c.frame_id = f.id
        JOIN stack_profile_mapping m ON f.mapping = m.id WHERE m.name GLOB '/*.*' OR m.name GLOB '*/orders'
        GROUP BY 1, 2, 3""",
    "processes": "SELECT pid, name, cmdline FROM process WHERE pid != 0",
}
# Where a wait began before its cause, the export ends the arrow at an instant within the waiting call.
OF_LOCKS = {
    "flows": """
        INCLUDE PERFETTO MODULE slices.with_context;
        SELECT o.ts, o.name, o.tid, i.tid AS target FROM flow
        JOIN thread_slice o ON o.id = flow.slice_out JOIN thread_slice i ON i.id = flow.slice_in
        WHERE o.dur > 0""",
    "waits": "SELECT COUNT(*) AS n, SUM(dur) AS total FROM slice WHERE name = 'pthread_mutex_lock'",
}


@pytest.mark.parametrize(
    ("options", "queries"), [((), QUERIES), (("--locks",), OF_LOCKS)], ids=["plain", "locks"]
)
def test_ordinary_queries_give_the_same_rows_as_in_perfetto(build, tmp_path, options, queries):
    plan_for()
    program = build("orders.c", "-finstrument-functions", "-pthread", f"-I{timeloom.get_include()}")
    command("record", "-e", "cpu-clock", *options, "-o", "run.h5", "--", program, cwd=tmp_path)
    command("convert", "run.h5", "--to", "perfetto", "-o", "run.pftrace", cwd=tmp_path)
    faults, *answers = ask(tmp_path / "run.pftrace", FAULTS, *queries.values())
    assert not faults and all(answers)
    with timeloom.open(tmp_path / "run.h5") as trace:
        ours = {title: unordered(rows_of(trace.sql(query))) for title, query in queries.items()}
    assert ours == dict(zip(queries, map(unordered, answers), strict=True))
