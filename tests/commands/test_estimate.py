import json
import sys

import pytest
from support import PROGRAMS, long, require, rows_by_name, run, timeloom, timeloom_json

from timeloom.formats.build.builder import Builder
from timeloom.formats.filters import load_filter
from timeloom.formats.model import NONE, Region
from timeloom.formats.query.trace import Trace

HAS_EDGE, COUNT_TRIANGLES = "Graph::has_edge(int, int) const", "Graph::count_triangles() const"


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("programs")
    for compiler, source, flags in (("g++", "graph.cpp", ["-fopenmp"]), ("gcc", "fib.c", [])):
        timeloom(
            "instrument", require(compiler), "-O2", "-g", *flags, PROGRAMS / source, "-o", folder / source
        )
    return {
        "graph": [folder / "graph.cpp", 8000],
        "fib": [folder / "fib.c", 30],
        "calls": [sys.executable, "-I", "-S", "-B", PROGRAMS / "calls.py", 27, "serial"],
    }


def estimate(*arguments, **options):
    return json.loads(timeloom("estimate", "--format", "json", *arguments, **options).stdout)


def recorded(folder, *arguments):
    """The events and the size of a recording."""
    timeloom("record", "--force", "-o", folder / "run.h5", *arguments)
    with Trace(folder / "run.h5") as trace:
        return trace.events, trace.path.stat().st_size


def summary(path, calls, defined=0, processes=1, costs=None):
    """A file of totals. `calls` maps a path such as "main/f" to its calls and own ns in each process."""
    with Builder(path) as builder:
        builder.drop_timeline()
        builder.run.call_costs = costs or {}
        if not costs:
            builder.run.imported = "a test"
        for number in range(defined):
            builder.region(Region(f"unused {number}"))
        paths, regions = {"": NONE}, []
        for name in calls:
            parent, _, leaf = name.rpartition("/")
            regions.append(builder.region(Region(leaf)))
            paths[name] = builder.path(paths[parent], regions[-1])
        for pid in range(1, processes + 1):
            thread = builder.thread("here", pid, pid)
            builder.saw(thread, 0)
            builder.saw(thread, sum(time for _, time in calls.values()))
            builder.add_call_totals(
                thread, [paths[n] for n in calls], regions, *zip(*calls.values(), strict=True)
            )
    return path


SOLVER = {
    "main": (1, 10**9),
    "main/step": (1_000, 10**10),
    "main/step/get": (50_000_000, 10**9),
    "main/step/put": (5_000_000, 10**8),
    "main/step/operator[] (int*)": (1_000_000, 10**7),
    "main/step/kernel": (200_000, 10**10),
    "main/exchange": (1_000, 10**6),
    "main/exchange/MPI_Send": (1_000, 10**8),
}


def near(predicted, size):
    """How times compress depends on how steadily the machine runs. bench/ holds sizes to 25%."""
    return size / 2 < predicted["file_bytes"] < size * 2


@pytest.mark.parametrize("program", ["fib", *long("graph", "calls")])
@pytest.mark.parametrize("throttling", [[], ["--no-throttle"]], ids=["throttled", "everything"])
@pytest.mark.alone
def test_it_predicts_the_recording_that_follows(tmp_path, programs, program, throttling):
    predicted = estimate(*throttling, "--", *programs[program])
    events, size = recorded(tmp_path, *throttling, "--", *programs[program])
    assert predicted["events"] == (events if throttling else pytest.approx(events, rel=0.25))
    assert near(predicted, size)
    assert predicted["compression"] == "measured" and predicted["added_time"] > 0
    least, most = predicted["added_time_range"]
    assert least <= predicted["added_time"] <= most
    assert (predicted["events"] == predicted["everything"]["events"]) == bool(throttling)


@pytest.mark.alone
def test_it_previews_a_filter(tmp_path, programs):
    options = [
        "--no-throttle",
        "--exclude",
        "Graph::has_edge",
        "--exclude",
        "absent",
        "--",
        *programs["graph"],
    ]
    predicted = estimate(*options)
    events, size = recorded(tmp_path, *options)
    assert predicted["events"] == events
    assert near(predicted, size)
    assert [row["name"] for row in predicted["rows"] if row["filtered"]] == [HAS_EDGE]
    assert predicted["compiler_flags"] == ["-finstrument-functions-exclude-function-list=Graph::has_edge"]
    assert any("absent" in warning for warning in predicted["warnings"])


@pytest.mark.parametrize("throttling", [[], ["--no-throttle"]], ids=["throttled", "everything"])
@pytest.mark.alone
@pytest.mark.long
def test_a_filter_for_a_budget_keeps_to_it_and_keeps_the_outer_regions(tmp_path, programs, throttling):
    command, rules, budget = [*throttling, "--", *programs["graph"]], tmp_path / "graph.filter", 200_000
    predicted = estimate("--budget", budget, "--write-filter", rules, *command)
    assert predicted["without_proposal"]["file_bytes"] > budget and predicted["targets_met"]
    assert recorded(tmp_path, "--filter", rules, *command)[1] <= budget
    calls = {row["name"]: row["calls"] for row in timeloom_json("profile", tmp_path / "run.h5")["rows"]}
    assert calls["main"] == calls["Graph::generate()"] == calls[COUNT_TRIANGLES] == 1
    assert calls["Graph::triangles_at(int) const"] == 8000


def test_a_throttled_recording_predicts_itself_and_the_whole_trace(tmp_path, programs):
    events, size = recorded(tmp_path, "--", *programs["fib"])
    predicted = estimate(tmp_path / "run.h5")
    assert 200_000 < events < 300_000 and predicted["events"] == pytest.approx(events, rel=1e-3)
    assert predicted["file_bytes"] == pytest.approx(size, rel=0.1)
    assert predicted["everything"]["events"] == 2 * (2_692_537 + 1)
    assert rows_by_name(predicted)["fib"]["throttled"]


@pytest.mark.parametrize(
    ("visits", "defined", "otf2_bytes"),
    [(14_053_440, 400, 365_389_440), (40_000, 400, 1_040_000), (40_000, 10, 960_000), (10, 70_000, 280)],
)
def test_otf2_bytes_are_the_published_ones(tmp_path, visits, defined, otf2_bytes):
    predicted = estimate(summary(tmp_path / "run.h5", {"binvcrhs_": (visits, 10**9)}, defined))
    assert predicted["otf2_bytes"] == predicted["rows"][0]["otf2_bytes"] == otf2_bytes
    assert predicted["compression"] == "modelled" and "modelled" in predicted["warnings"][0]


def test_regions_have_the_types_of_scorep_score(tmp_path):
    others = ["!$omp barrier @a.c:3", "pthread_mutex_lock", "fwrite", "readme"]
    path = summary(tmp_path / "run.h5", SOLVER | {f"main/{name}": (1, 1) for name in others})
    types = {row["name"]: row["type"] for row in estimate(path)["rows"]}
    names = ["main", "step", "exchange", "MPI_Send", *others]
    assert [types[name] for name in names] == ["COM", "USR", "COM", "MPI", "OMP", "PTHREAD", "IO", "USR"]
    lines = [line.split() for line in timeloom("estimate", path).stdout.splitlines()]
    assert ["type", "bytes", "recorded", "visits", "time", "share", "time/visit", "region"] in lines
    assert any(line[:1] == line[-1:] == ["COM"] and "1,001" in line for line in lines)


@pytest.mark.parametrize(
    ("budget", "left_out"),
    [
        ("1GB", []),
        ("50MB", ["get"]),
        ("10MB", ["get", "put"]),
        ("2MB", ["get", "put", "operator[] (int*)"]),
        ("300kB", ["get", "put", "operator[] (int*)", "kernel"]),
    ],
)
def test_a_budget_costs_the_fewest_and_cheapest_functions(tmp_path, budget, left_out):
    options = ["--no-throttle", "--budget", budget, "--write-filter", tmp_path / "rules"]
    predicted = estimate(summary(tmp_path / "run.h5", SOLVER), *options)
    assert [row["name"] for row in predicted["rows"] if row["filtered"]] == left_out
    rules = load_filter(tmp_path / "rules")
    assert [row["name"] for row in predicted["rows"] if rules.excludes(Region(row["name"]))] == left_out


def test_a_budget_out_of_reach_is_said_to_be(tmp_path):
    predicted = estimate(summary(tmp_path / "run.h5", SOLVER), "--budget", "1kB")
    assert predicted["targets_met"] is False and "cannot be met" in predicted["warnings"][-1]
    kept = {row["name"] for row in predicted["rows"] if not row["filtered"]}
    assert kept >= {"main", "step", "MPI_Send"}


def test_an_overhead_target_counts_on_a_rebuild(tmp_path):
    path = summary(
        tmp_path / "run.h5", {"main": (1, 10**9), "main/f": (10**9, 10**9), "main/g": (10**4, 10**5)}
    )
    predicted = estimate(path, "--no-throttle", "--max-overhead", "10%")
    assert [row["name"] for row in predicted["rows"] if row["filtered"]] == ["f"]
    assert (
        predicted["added_time_rebuilt"] < predicted["duration"] / 10 < predicted["everything"]["added_time"]
    )


def test_a_written_filter_holds_the_users_own_rules(tmp_path):
    (tmp_path / "own").write_text("SCOREP_FILE_NAMES_BEGIN EXCLUDE */vendor/* SCOREP_FILE_NAMES_END")
    options = ["--filter", "own", "--exclude", "k*", "--include", "put", "--write-filter", "new"]
    timeloom("estimate", summary(tmp_path / "run.h5", SOLVER), *options, cwd=tmp_path)
    rules = load_filter(tmp_path / "new")
    assert [name for name in ("get", "put", "kernel", "step") if rules.excludes(Region(name))] == [
        "get",
        "kernel",
    ]
    assert rules.excludes(Region("step", file="/src/vendor/a.c"))


def test_a_recordings_own_cost_is_taken_out_of_times(tmp_path):
    calls = {"main": (1, 2_000_000), "main/f": (1_000, 1_200_000)}
    path = summary(tmp_path / "run.h5", calls, costs={"native": 1000})
    predicted = estimate(path, "--write-filter", tmp_path / "rules")
    rows = rows_by_name(predicted)
    assert (rows["main"]["exclusive"], rows["f"]["exclusive"]) == (1_499_500, 700_000)
    assert rows["f"]["filtered"] and predicted["duration"] == 1_499_500 + 700_000


def test_scale_projects_to_a_longer_run_and_to_more_ranks(tmp_path):
    path = summary(tmp_path / "run.h5", SOLVER, processes=2)
    base, longer, wider = (estimate(path, "--no-throttle", "--scale", s) for s in ("1", "10x", "64ranks"))
    assert (longer["events"], wider["events"]) == (10 * base["events"], 32 * base["events"])
    assert wider["file_bytes"] == pytest.approx(32 * base["file_bytes"], rel=0.01)
    assert base["process_otf2_bytes"] == wider["process_otf2_bytes"] == base["otf2_bytes"] // 2
    assert longer["process_otf2_bytes"] == 10 * base["process_otf2_bytes"]
    assert wider["added_time"] == base["added_time"]


def test_a_failing_program_is_said_to_have_failed(tmp_path, programs):
    done = timeloom("estimate", "--", "sh", "-c", f"{programs['fib'][0]} 10; exit 3", cwd=tmp_path)
    assert "failed with status 3" in done.stderr
    assert "fib(10)" in done.stderr and "fib(10)" not in done.stdout
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--", "true"], "no instrumented function"),
        (["--", "false"], "failed with status 1"),
        (["--"], "one file or one command"),
        (["./app", "10"], "follows --"),
        (["stacks", "--", "true"], "one file or one command"),
        (["stacks"], "no call counts"),
        (["--scale", "0", "stacks"], "not a scale"),
        (["--max-overhead", "10", "stacks"], "not a percentage"),
        (["--write-filter", "stacks", "--", "true"], "exists"),
    ],
)
def test_bad_usage_gets_one_sentence(tmp_path, words, message):
    (tmp_path / "stacks").write_text("main;f 3\n")
    lines = timeloom("estimate", *words, status=2, cwd=tmp_path).stderr.splitlines()
    assert len(lines) == 1 and message in lines[0]


def test_the_printed_flag_removes_the_hooks(tmp_path, programs):
    predicted = estimate("--write-filter", tmp_path / "rules", "--", *programs["fib"])
    hooks = ["-finstrument-functions", *predicted["compiler_flags"]]
    run(require("gcc"), "-O2", *hooks, PROGRAMS / "fib.c", "-o", tmp_path / "fib")
    assert recorded(tmp_path, "--", tmp_path / "fib", 20)[0] == 2


NESTED = """
#include <unistd.h>
volatile int sink;
void get(void) { sink++; }
void get_rarely(void) { sink++; }
void get_never(void) { sink++; }
void put(void) { sink++; }
void put_all(void) { for (int i = 0; i < 3000000; i++) put(); usleep(20000); /* Long calls stay. */ }
int main(int count, char **words) {
    for (int i = 0; i < 3000000; i++) get();
    count > 1 ? get_never() : get_rarely();
    put_all();
}
"""


def test_a_filter_takes_the_names_that_gcc_cannot_tell_apart_and_charges_for_those_that_must_stay(tmp_path):
    (tmp_path / "app.c").write_text(NESTED)
    compiler = require("gcc"), "-O2", "-g", tmp_path / "app.c", "-o", tmp_path / "app"
    timeloom("instrument", *compiler)
    predicted = estimate("--write-filter", tmp_path / "rules", "--", tmp_path / "app")
    assert {row["name"] for row in predicted["rows"] if row["filtered"]} == {"get", "get_rarely", "put"}
    assert 0.2 < predicted["added_time_rebuilt"] / predicted["added_time"] < 0.8
    assert "hooks stay in put:" in timeloom("instrument", "--filter", tmp_path / "rules", *compiler).stderr
    recorded(tmp_path, "--", tmp_path / "app")
    rows = timeloom_json("profile", tmp_path / "run.h5")["rows"]
    assert {row["name"] for row in rows if row["calls"]} == {"main", "put", "put_all"}
