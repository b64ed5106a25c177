import pytest
from support import require, run

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.opening import open_any
from timeloom.formats.profiles.arcs import arcs
from timeloom.formats.profiles.profile import Selection, profile

FLAT = """\
Flat profile:

Each sample counts as 0.01 seconds.
  %   cumulative   self              self     total
 time   seconds   seconds    calls  ms/call  ms/call  name
 60.00      0.60     0.60       12    50.00    50.00  Grid::at(int, int (&) [3]) const
 30.00      0.90     0.30                             mcount
 10.00      1.00     0.10        2    50.00   350.00  solve

"""
GRAPH = """\
index % time    self  children    called     name
                                                 <spontaneous>
[1]     70.0    0.00    0.70                 main [1]
                0.10    0.60       2/2           solve [2]
-----------------------------------------------
                                   5             solve [2]
                0.10    0.60       2/2           main [1]
[2]     70.0    0.10    0.60       2+5       solve [2]
                0.60    0.00      12/12          Grid::at(int, int (&) [3]) const [3]
                                   5             solve [2]
-----------------------------------------------
                0.60    0.00      12/12          solve [2]
[3]     60.0    0.60    0.00      12         Grid::at(int, int (&) [3]) const [3]
-----------------------------------------------
"""
AT = "Grid::at(int, int (&) [3]) const"
MS = 1_000_000


def opened(folder, text):
    (folder / "report").write_text(text)
    return open_any(folder / "report")


def figures(trace):
    return {row.name: (row.calls, row.exclusive, row.inclusive) for row in profile(trace).rows}


def notices(trace):
    return {notice.name for notice in trace.notices}


@pytest.mark.parametrize("text", [FLAT + GRAPH, GRAPH + FLAT, (FLAT + GRAPH).replace("0.", "0,")])
def test_both_tables_give_the_printed_figures_and_say_that_inclusive_ones_are_estimates(tmp_path, text):
    with opened(tmp_path, text) as trace:
        assert figures(trace) == {
            AT: (12, 600 * MS, 600 * MS),
            "mcount": (None, 300 * MS, None),
            "solve": (7, 100 * MS, 700 * MS),
            "main": (None, 0, 700 * MS),
        }
        assert notices(trace) == {"gprof_inclusive"}


def test_a_flat_profile_alone_has_no_inclusive_times(tmp_path):
    with opened(tmp_path, FLAT) as trace:
        assert figures(trace)["solve"] == (2, 100 * MS, None)
        assert notices(trace) == {"gprof_flat_only"} and not trace.complete


def test_time_that_gprof_shares_out_among_callers_is_named_as_missing(tmp_path):
    entry = "[3]     60.0"
    second = GRAPH.replace(entry, f"                0.10    0.00       2/14          main [1]\n{entry}")
    with opened(tmp_path, FLAT + GRAPH) as one, opened(tmp_path, FLAT + second) as two:
        assert one.complete and not two.complete and "each caller" in two.warnings[0]


def test_namesakes_share_a_row_whose_inclusive_time_is_unknown(tmp_path):
    with opened(tmp_path, (FLAT + GRAPH).replace(AT, "solve")) as trace:
        assert figures(trace)["solve"] == (19, 700 * MS, None)


@pytest.mark.parametrize(
    ("text", "notice"),
    [
        (FLAT[: FLAT.index(" 10.00")], "gprof_partial"),
        (FLAT + GRAPH[: GRAPH.index("[2]     70")], "cut_short"),
        (FLAT.replace("0.30   ", "0.3?   "), "skipped_lines"),
    ],
)
def test_a_report_that_lacks_rows_is_incomplete(tmp_path, text, notice):
    with opened(tmp_path, text) as trace:
        assert figures(trace)[AT][1] == 600 * MS
        assert notice in notices(trace)
        assert not trace.complete


def test_a_histogram_of_other_things_is_not_taken_for_time(tmp_path):
    with opened(tmp_path, FLAT.replace("0.01 seconds", "1 misses")) as trace:
        result = profile(trace)
        assert (result.metric, result.unit, result.rows[0].exclusive) == ("misses", "count", 0.6)


def test_a_report_with_no_rows_names_the_flag_to_build_with(tmp_path):
    with pytest.raises(TimeloomError, match="-pg"):
        opened(tmp_path, FLAT[: FLAT.index(" 60.00")])


@pytest.mark.parametrize("options", ["", "-b", "-b -q", "-T", "-b -l", "-b -z --inline-file-names"])
def test_a_new_report_gives_the_calls_that_the_program_made(build, tmp_path, options):
    program = build("mutual_recursion.c", "-O0", "-pg")
    run(program, cwd=tmp_path)
    with opened(tmp_path, run(require("gprof"), *options.split(), program, cwd=tmp_path).stdout) as trace:
        rows = figures(trace)
        assert [rows[name][0] for name in ("leaf", "ping", "pong", "countdown")] == [18, 5, 4, 9]
        assert rows["ping"][2] is None
        assert not notices(trace) & {"skipped_lines", "cut_short", "more_reports"}
        found, names = arcs(trace, Selection()), [region.name for region in trace.regions]
        ends = zip(found.caller, found.callee, found.calls, strict=True)
        assert {(names[caller], names[callee]): calls for caller, callee, calls in ends} == {
            ("main", "ping"): 1,
            ("main", "countdown"): 2,
            ("countdown", "countdown"): 7,
            ("countdown", "leaf"): 9,
            ("ping", "pong"): 4,
            ("pong", "ping"): 4,
            ("ping", "leaf"): 5,
            ("pong", "leaf"): 4,
        }
        assert found.inclusive is None or (found.inclusive < 0).all()
