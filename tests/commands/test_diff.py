"""Comparing files and folders of runs."""

import json
import pickle
import signal

import pytest
from support import require, run, timeloom
from synthetic import add_events, add_samples

import timeloom as api
from timeloom.analysis.diff.changes import compare
from timeloom.analysis.diff.matching import stable_name
from timeloom.analysis.diff.runs import measure
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.build.builder import Builder
from timeloom.formats.model import TRUNCATED, Metric, Region
from timeloom.formats.opening import open_any
from timeloom.formats.query.selection import Selection
from timeloom.viewer.reports.diff import diff_record, markdown, table
from timeloom.workflows.many.summing import runs_of
from timeloom.workflows.record.command import RecordOptions
from timeloom.workflows.record.repeat import record_repeated


def timed(path, calls, program="app", host="here", started=None, settings=None):
    """A trace in which main makes these calls, each a name and a duration."""
    events, now = [(0, "main")], 0
    for name, duration in calls:
        events += [(now, name), (now := now + duration, None)]
    path.parent.mkdir(exist_ok=True)
    with Builder(path) as builder:
        builder.run.host, builder.run.command, builder.run.started = host, [f"./{program}"], started
        builder.run.settings |= settings or {}
        add_events(builder, builder.thread(host, 1, 1), [*events, (now, None)], module=f"/opt/{program}")
    return path


def series(folder, first_start=0, step=1, **costs):
    for number, jitter in enumerate((0.99, 1, 1.01)):
        calls = [(name, round(cost * jitter)) for name, cost in costs.items()]
        timed(folder / f"{number}.h5", calls, started=1 + first_start + step * number)
    return folder


def text(path, content):
    path.write_text(content)
    return path


def counts(path, **costs):
    lines = "".join(f"fn={name}\n1 {cost}\n" for name, cost in costs.items())
    return text(path, f"# callgrind format\nevents: Ir\n{lines}")


def by_name(diff):
    return {row.name: row for row in diff.rows}


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("step.isra.0", "step.constprop.2.cold"),
        ("step(int) [clone .part.0] [clone .cold]", "step(int)"),
        ("fib'2", "fib"),
        ("libz.so+0x1a20", "libz.so+0x1b40"),
        ("!$omp parallel @sum.c:12", "!$omp parallel @sum.c:19"),
        ("main._omp_fn.1", "main [OpenMP @sum.c:12]"),
        ("__physics_MOD_solve", "physics::solve"),
        ("load (app.py:12)", "load (app.py:40)"),
        ("app::run::h0123456789abcdef", "app::run::hfedcba9876543210"),
    ],
)
def test_names_match_across_builds(one, other):
    assert stable_name(one) == stable_name(other)


@pytest.mark.parametrize("name", ["step(long)", "phase:2", "Box<0x10>::fill", "a.partial"])
def test_what_tells_functions_apart_is_kept(name):
    assert stable_name(name) == name


def test_one_timed_run_a_side_gives_changes_and_calls_but_no_verdict(tmp_path):
    base = timed(tmp_path / "a.h5", [("f.isra.0", 100), ("f", 100), ("old", 50)])
    new = timed(tmp_path / "b.h5", [("f", 300)] * 3 + [("fresh", 20)])
    diff = api.diff(base, new, fail_above=0.1)
    rows = by_name(diff)
    assert (diff.base_total, diff.new_total, diff.regressed) == (250, 920, False)
    assert diff.rows[0] is rows["f"]
    assert (rows["f"].change, rows["f"].relative, rows["f"].base_calls, rows["f"].new_calls) == (
        700,
        3.5,
        2,
        3,
    )
    assert (rows["old"].status, rows["old"].new_calls, rows["fresh"].status) == ("vanished", 0, "new")
    assert {row.significant for row in diff.rows} == {None}
    assert "noise is unknown" in diff.noise
    assert any("cannot fail" in warning and "f rose" in warning for warning in diff.warnings)
    assert next(table(diff)).startswith("Total time (exact): 250 ns to 920 ns")


def test_repeated_runs_fail_only_above_the_limit_whatever_the_rows(tmp_path):
    base = series(tmp_path / "base", f=30_000, g=30_000, h=40_000)
    new = series(tmp_path / "new", 10, f=45_000, g=15_000, h=40_000)
    diff = api.diff(base, new, fail_above=0.1)
    slower = by_name(diff)["f"]
    assert 0 < slower.low < slower.change == 15_000 < slower.high
    assert (diff.total.significant, by_name(diff)["h"].significant) == (False, False)
    assert diff.regressions == [slower]
    assert not api.diff(base, new, fail_above=0.2).regressed
    assert not api.diff(base, new).regressed
    assert api.diff(base, new, by="module", fail_above=0.1).regressed


def test_runs_taken_in_turns_expose_a_slowdown_of_everything(tmp_path):
    base = series(tmp_path / "base", 0, 2, f=10_000, g=10_000)
    in_turns, later = (series(tmp_path / str(start), start, 2, f=12_000, g=12_000) for start in (1, 100))
    assert api.diff(base, in_turns, fail_above=0.1).regressed
    doubtful = api.diff(base, later, fail_above=0.1)
    assert not doubtful.regressed
    assert "machine's speed" in doubtful.warnings[0]
    assert "above the limit but within the noise" in doubtful.warnings[1]


def test_counts_need_no_repeats(tmp_path):
    diff = api.diff(
        counts(tmp_path / "a", f=900, g=100), counts(tmp_path / "b", f=900, g=111), fail_above=0.01
    )
    assert [(row.name, row.significant) for row in diff.rows] == [("g", True), ("f", False)]
    assert (diff.method, diff.regressed) == ("exact", True)


def test_single_sampled_runs_are_judged_by_sampling_error_and_say_so(tmp_path):
    base = text(tmp_path / "a", "main;f 1000\nmain;g 1000\nmain;g;f 5\n")
    new = text(tmp_path / "b", "main;f 1500\nmain;g 1020\nmain;g;f 9\n")
    diff = api.diff(base, new, by="path", fail_above=0.1)
    assert [(row.path, row.significant) for row in diff.rows[:3]] == [
        (("main", "f"), True),
        (("main", "g"), False),
        (("main", "g", "f"), False),
    ]
    assert diff.rows[0].base_calls is None
    assert diff.regressed
    assert "sampling error alone" in diff.warnings[-1]


def stl_samples(path):
    step, find, sort = (Region(name, file="/usr/include/c++/12/list") for name in ("step", "find", "sort"))
    stacks = {
        1: ["main", "scan"],
        20: ["main", "scan", find, step],
        300: ["main", step],
        4000: ["main", sort, "less"],
        50000: [TRUNCATED, sort, step],
        600000: [sort],
    }
    with Builder(path) as builder:
        metric = builder.metric(Metric("cpu-clock", "ns", "sampled"))
        samples = [(value, value, stack) for value, stack in stacks.items()]
        add_samples(builder, builder.thread("here", 1, 1), metric, samples)
    return path


def test_samples_in_system_headers_count_with_their_callers_where_those_are_known(tmp_path):
    trace = stl_samples(tmp_path / "a.h5")
    diff = api.diff(trace, trace)
    costs = {row.name: row.new for row in diff.rows if row.new}
    assert costs == {"scan": 21, "main": 300, "less": 4000, "step": 50000, "sort": 600000}
    assert "find" not in by_name(diff)
    paths = {row.path: row.new for row in api.diff(trace, trace, by="path").rows}
    assert paths["main", "scan"] == 21
    paths = {row.path: row.new for row in api.diff(trace, trace, by="path", unfold=True).rows}
    assert paths["main", "scan", "find", "step"] == 20


def test_a_function_from_a_system_header_keeps_its_row_if_a_rule_renames_it(tmp_path):
    trace = stl_samples(tmp_path / "a.h5")
    rules = text(tmp_path / "rules.toml", '[[rename]]\nname = "walking"\nfunction = "step"\n')
    rows = by_name(api.diff(trace, trace, rules=rules))
    assert (rows["walking"].new, rows["scan"].new) == (50320, 1)


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_a_slow_scan_is_blamed_on_its_function_and_not_on_the_inlined_stl(build, tmp_path, compiler):
    program = build("graph.cpp", "-O2", compiler=compiler)
    for name, more in (("base.h5", ["fixed"]), ("new.h5", [])):
        timeloom("record", "-o", tmp_path / name, "--", program, 20000, *more)
    diff = api.diff(tmp_path / "base.h5", tmp_path / "new.h5")
    assert max(diff.rows, key=lambda row: row.new).name == "Graph::has_edge(int, int) const"
    assert not [row.name for row in diff.rows if "_List_const_iterator" in row.name]
    assert sum(row.new for row in diff.rows) == diff.new_total


def test_a_renamed_program_is_the_same_module(tmp_path):
    base, new = (timed(tmp_path / f"{n}.h5", [("f", n)], program=f"app-{n}") for n in (10, 30))
    assert [(row.name, row.change) for row in api.diff(base, new, by="module").rows] == [("app-30", 20)]


def test_rules_group_rows_into_components(tmp_path):
    rules = text(tmp_path / "rules.toml", '[[component]]\nname = "Solver"\nfunction = ["f", "g"]\n')
    base, new = (timed(tmp_path / f"{n}.h5", [("f", n), ("g", n), ("h", n)]) for n in (10, 30))
    assert by_name(api.diff(base, new, by="component", rules=rules))["Solver"].change == 40
    with pytest.raises(TimeloomError, match="--rules"):
        api.diff(base, new, by="component")


def test_unlike_conditions_are_named(tmp_path):
    base = timed(tmp_path / "a.h5", [("f", 1)], settings={"calls": "all logged"})
    new = timed(tmp_path / "b.h5", [("f", 1)], host="there", settings={"filter": "2 functions left out"})
    warnings = " ".join(api.diff(base, new).warnings)
    assert "hosts differ: here in the base, there in the new" in warnings
    assert "filters differ" in warnings
    assert "throttling differ" in warnings
    assert api.diff(base, base).warnings == []


def test_sides_with_no_metric_in_common_are_told_what_each_has(tmp_path):
    with pytest.raises(
        TimeloomError, match=r"no metric in common: \S+ has time \(ns\); \S+ has Ir \(count\)"
    ):
        api.diff(timed(tmp_path / "a.h5", [("f", 1)]), counts(tmp_path / "b", f=1))


def test_a_folder_is_its_runs_unless_it_is_an_archive(tmp_path):
    with pytest.raises(TimeloomError, match="holds no runs"):
        runs_of(tmp_path)
    profiles = [counts(tmp_path / f"callgrind.out.{pid}", f=1) for pid in (1, 2)]
    assert runs_of(tmp_path) == profiles
    (tmp_path / "traces.otf2").touch()
    assert runs_of(tmp_path) == [tmp_path]


def test_a_measured_run_survives_pickling(tmp_path):
    with open_any(timed(tmp_path / "a.h5", [("f", 7)])) as trace:
        measured = measure(trace, Selection())
    assert compare([pickle.loads(pickle.dumps(measured))], [measured]).base_total == 7


def test_names_stay_text_in_markdown(tmp_path):
    name = "<b>@team|`x`\n# [y](z)"
    base, new = (timed(tmp_path / f"{n}.h5", [(name, n)]) for n in (10, 30))
    diff = api.diff(base, new)
    assert any(line.startswith("| `` <b>@team\\|`x`\\n# [y](z) `` | 10 ns |") for line in markdown(diff))
    assert diff_record(diff)["rows"][0]["name"] == name


def test_the_command_exits_with_1_for_a_regression_and_2_for_a_bare_number(tmp_path):
    base, new = counts(tmp_path / "a", f=100), counts(tmp_path / "b", f=120)
    result = json.loads(
        timeloom("diff", base, new, "--fail-above", "10%", "--format", "json", status=1).stdout
    )
    assert (result["metric"], result["base_total"], result["new_total"]) == ("Ir", 100, 120)
    assert (result["regressed"], result["rows"][0]["change"]) == (True, 20)
    assert "10%" in timeloom("diff", base, new, "--fail-above", "10", status=2).stderr


def test_real_callgrind_blames_the_stage_that_does_more(build, tmp_path):
    valgrind = require("valgrind"), "--tool=callgrind"
    for name, more in (("base", ()), ("new", ("plan",))):
        run(*valgrind, f"--callgrind-out-file={tmp_path / name}", build("stages.c", "-O1"), 5, *more)
    diff = api.diff(tmp_path / "base", tmp_path / "new", fail_above=0.01)
    assert [row.name for row in diff.regressions] == ["[total]", "plan"]
    assert diff.rows[0].relative == pytest.approx(0.2, abs=0.001)


def test_repeat_fills_a_folder_that_diff_reads(build, tmp_path):
    folder, program = tmp_path / "runs", build("stages.c", "-O1", "-finstrument-functions")
    folder.mkdir()
    (folder / "run-07.h5").touch()
    timeloom("record", "--repeat", 2, "--force", "--no-sample", "-o", folder, "--", program, 3)
    assert [path.name for path in runs_of(folder)] == ["run-01.h5", "run-02.h5"]
    diff = api.diff(folder, folder, fail_above=0)
    assert (diff.base_runs, diff.regressed, by_name(diff)["plan"].new_calls) == (2, False, 3)
    with pytest.raises(TimeloomError, match="--force"):
        record_repeated(RecordOptions([str(program)], folder), 2, print)


@pytest.mark.parametrize(
    ("ending", "status"),
    [("exit 3", 3), ('trap "" TERM; kill $PPID', 128 + signal.SIGTERM)],
)
def test_a_failed_or_interrupted_run_ends_the_series_and_is_left_out(tmp_path, ending, status):
    script = f"if [ -e seen ]; then {ending}; fi; : > seen"
    arguments = "--repeat", 5, "--no-sample", "-o", "runs", "--", "sh", "-c", script
    assert "run 2 of 5" in timeloom("record", *arguments, cwd=tmp_path, status=status).stderr.splitlines()[-1]
    assert sorted(path.name for path in (tmp_path / "runs").iterdir()) == ["run-01.h5", "run-02.h5.failed"]
    assert runs_of(tmp_path / "runs") == [tmp_path / "runs" / "run-01.h5"]
