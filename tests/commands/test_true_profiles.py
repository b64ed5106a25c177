"""Recordings with default settings, of programs whose right profile is known."""

import re
from itertools import pairwise
from timeit import timeit

import pytest
from pythons import python
from support import PROGRAMS, ROOT, long, rows_by_name, run, timeloom, timeloom_json

import timeloom as api
from timeloom.formats.query.trace import Trace

HOOKS = "-O2", "-finstrument-functions"
HAS_EDGE = "Graph::has_edge(int, int) const"
MS = 10**6


def recorded(folder, *arguments, name="run.h5"):
    """The trace, and what was printed."""
    return folder / name, timeloom("record", "--force", "-o", folder / name, *arguments)


def work(row):
    return row["exclusive"] - row["waiting"]


def findings(trace, *options):
    return timeloom("report", trace, "-o", trace.with_suffix(".html"), *options).stdout


@pytest.mark.alone
@pytest.mark.parametrize("options", ["", "--no-sample", "--max-size 2MB"])
@pytest.mark.parametrize("language", ["c", "3.13", *long("c with no debug information", "3.11")])
def test_a_tiny_hot_function_has_its_own_time(build, tmp_path, language, options):
    if native := language.startswith("c"):
        command = [build("hot_leaf.c", *HOOKS, "-g" if language == "c" else "-g0")]
    else:
        command = [python(language), "-I", "-S", PROGRAMS / "hot_leaf.py"]
    trace, done = recorded(tmp_path, *options.split(), "--", *command)
    driver, rare = (float(seconds) * 1e9 for seconds in re.findall(r"([\d.]+) s", done.stdout))
    profile = timeloom_json("profile", trace)
    rows, ours = rows_by_name(profile), profile["overhead"]
    # The program's clock cannot leave out what recording cost it, nor the driver's own loop.
    loop = 1e9 * timeit("call()", "def call(): pass", number=rows["hot"]["calls"]) * (not native)
    points = 0.1 if language == "3.11" else 0.05  # There a profile function slows that loop too.
    assert rows["hot"]["exclusive"] == pytest.approx(
        driver - ours - loop, abs=points * (driver + rare - ours)
    )
    assert rows["driver"]["inclusive"] + ours == pytest.approx(driver, rel=0.03)
    assert (profile["rows"][0]["name"], profile["rows"][-1]["name"]) == ("hot", "[timeloom]")
    assert (rows["hot"]["basis"], rows["driver"]["basis"]) == ("estimated", "estimated")
    assert re.search(r"\n +[\d.]+ m?s .* hot", done.stderr) and ("warning" in done.stderr) == (
        "MB" in options
    )

    paths = {tuple(row["path"][-2:]): row for row in timeloom_json("profile", trace, "--by", "path")["rows"]}
    assert paths["driver", "hot"]["exclusive"] == rows["hot"]["exclusive"]
    window = "--from", f"{round(driver * 0.4)}ns", "--until", f"{round(driver * 0.9)}ns"
    part = timeloom_json("profile", trace, *window)
    assert rows_by_name(part)["hot"]["exclusive"] > 0.8 * (part["total"] - part["overhead"])
    if not options:
        for files in ([trace], [trace, trace]):
            assert timeloom_json("profile", *files, "--metric", "cpu-clock")["rows"][0]["name"] == "hot"


def test_a_slow_call_of_a_throttled_function_is_listed_and_its_sleep_is_waiting(build, tmp_path):
    trace, _ = recorded(tmp_path, "--", build("rare_slow.c", *HOOKS))
    calls = timeloom_json("calls", trace, "put")
    assert calls["calls"] + calls["throttled_calls"] == 1_000_000 and calls["throttled_calls"] > 500_000
    assert 299 * MS < calls["slowest"][0]["duration"] < timeloom_json("info", trace)["duration"]
    assert "Every call of 5 ms or more is listed" in calls["warnings"][0]
    rows = rows_by_name(timeloom_json("profile", trace))
    assert rows["put"]["waiting"] > 298 * MS > 3 * rows["main"]["exclusive"]
    assert "slowest of its 1,000,000 calls took 3" in findings(trace)


@pytest.mark.alone
def test_preempted_time_is_no_work(build, tmp_path):
    """The recorder too waits its turn among 300 threads. At a low rate, its rings last that long."""
    trace, done = recorded(tmp_path, "-F", "19", "--", build("crowded_threads.c", *HOOKS, "-pthread"))
    rows = timeloom_json("imbalance", trace)["rows"]
    assert (rows[0]["name"], rows[0]["most"]["tid"]) == ("checksum", int(done.stdout))
    assert max(row["saving"] for row in rows if row["name"] in ("parse", "store")) < rows[0]["saving"] / 2


def test_a_leak_belongs_to_the_users_function_and_line(build, tmp_path):
    trace, _ = recorded(tmp_path, "--heap", "--", build("vector_leak.cpp", "-O2"))
    assert "2.00 MB, came from open_cache(int)" in findings(trace)
    first = timeloom_json("profile", trace, "--metric", "heap-live", "--by", "line")["rows"][0]
    assert (first["name"], first["exclusive"]) == ("open_cache(int)", 2_000_000)
    assert "resize" in (PROGRAMS / "vector_leak.cpp").read_text().splitlines()[first["line"] - 1]
    assert (
        "allocate" in timeloom_json("profile", trace, "--metric", "heap-live", "--unfold")["rows"][0]["name"]
    )


def test_an_inlined_helper_counts_to_its_caller_until_it_is_unfolded(build, tmp_path):
    trace, _ = recorded(tmp_path, "--", build("paper.c", "-O2"))
    for by in ("function", "path", "line"):
        assert "spin_us" not in rows_by_name(timeloom_json("profile", trace, "--by", by))
    assert "spin_us" not in findings(trace)
    assert rows_by_name(timeloom_json("profile", trace, "--unfold"))["spin_us"]["inclusive"] > 0


def test_the_probes_rings_are_not_the_programs_memory(build, tmp_path):
    program = build("false_growth.c", "-O1", "-finstrument-functions", "-pthread")
    alone = int(run(program).stdout.split()[1]) * 1024
    text = findings(recorded(tmp_path, "--", program)[0])
    assert "kept growing" not in text
    assert float(re.search(r"peaked at ([\d.]+) MB", text)[1]) * 1e6 < alone + 2e6


def test_samples_of_unequal_weight_do_not_differ_from_themselves(build, tmp_path):
    program = build("forked_faults.c", "-O2")
    traces = [recorded(tmp_path, "-e", "page-faults", "--", program, name=f"{n}.h5")[0] for n in range(3)]
    for base, new in pairwise(traces):
        assert [row.name for row in api.diff(base, new).rows if row.significant] == []
    assert [metric["name"] for metric in timeloom_json("info", traces[0])["metrics"]] == [
        "page-faults",
        "cpu-clock",
    ]


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    path = tmp_path_factory.mktemp("graph") / "graph"
    timeloom("instrument", "g++", "-O2", "-g", "-fopenmp", PROGRAMS / "graph.cpp", "-o", path)
    return path


@pytest.mark.alone
def test_a_comparison_blames_the_throttled_function_that_changed(graph, tmp_path):
    base, _ = recorded(tmp_path, "--", graph, 20000, "fixed", name="base.h5")
    new, _ = recorded(tmp_path, "--", graph, 20000)
    assert max(timeloom_json("profile", new)["rows"], key=work)["name"] == HAS_EDGE
    logged, _ = recorded(tmp_path, "--include", "Graph::has_edge", "--", graph, 20000, name="logged.h5")
    for slower in (new, logged):
        assert api.diff(base, slower).rows[0].name == HAS_EDGE
    text = findings(new, "--base", base)
    assert re.search(r"largest rises? (is|are) in Graph::has_edge", text)
    assert "Improvement" not in new.with_suffix(".html").read_text()


@pytest.mark.alone
@pytest.mark.long
def test_repeated_runs_fail_a_regression_in_a_throttled_function(graph, tmp_path):
    for name, more in (("base", ["fixed"]), ("new", [])):
        timeloom("record", "--repeat", 10, "-o", tmp_path / name, "--", graph, 20000, *more)
    done = timeloom("diff", tmp_path / "base", tmp_path / "new", "--fail-above", "10%", status=1)
    assert re.search("Regression: .*has_edge", done.stdout + done.stderr)


def test_waiting_for_a_filters_verdict_is_our_own_time(graph, tmp_path):
    """To match this pattern, the recorder must look up the exact line of each construct, which is slow."""
    trace, _ = recorded(
        tmp_path, "--exclude", "*@nowhere.c:1", "--exclude", "Graph::has_edge", "--", graph, 300
    )
    with Trace(trace) as opened:
        (stalled,) = (count * 1000 for notice, count in opened.notices.items() if notice.name == "stalled-us")
    rows = rows_by_name(timeloom_json("profile", trace))
    assert rows["[timeloom]"]["exclusive"] > 0.9 * stalled
    assert rows["Graph::count_triangles() const"]["exclusive"] < stalled / 2


def test_library_code_that_holds_the_time_is_shown_at_its_rank(build, tmp_path):
    program = build(ROOT / "docs" / "examples" / "words.c", *HOOKS)
    table = timeloom("profile", recorded(tmp_path, "--exclude", "matches", "--", program)[0]).stdout
    assert re.search(r"sampled +libc.so.6 +\w*strcmp\w* \(in find\)", table) and " - " not in table


def test_a_format_1_trace_does_not_call_throttled_rows_exact():
    path = ROOT / "tests" / "promises" / "stored" / "trace-1" / "tour.h5"
    rows = rows_by_name(timeloom_json("profile", path))
    assert (
        rows["tiny"]["throttled"] and (rows["tiny"]["basis"], rows["worker"]["basis"]) == ("estimated",) * 2
    )
    assert rows["spin"]["basis"] == "exact"
    assert "Slow calls may be missing" in timeloom_json("calls", path, "tiny")["warnings"][-1]


def test_sums_and_copies_keep_the_times_of_threads_that_logged_nothing(build, tmp_path):
    program = build("hot.c", *HOOKS, "-pthread")
    trace, _ = recorded(
        tmp_path, "--no-sample", "--max-size", "1MB", "--", program, "threads", 12, 2, 2_000_000
    )
    timeloom("convert", trace, "-o", tmp_path / "copy.h5")

    def figures(*files):
        rows = timeloom_json("profile", *files)["rows"]
        return {
            row["name"]: (row["calls"] / len(files), row["exclusive"] / len(files), row["basis"])
            for row in rows
        }

    assert figures(trace) == figures(tmp_path / "copy.h5") == figures(trace, trace)
