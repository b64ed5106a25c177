import re

import pytest
from call_graphs import exported, flat, notices, random_selection, random_trace
from support import require, run

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.opening import open_any
from timeloom.formats.profiles.arcs import arcs
from timeloom.formats.profiles.profile import profile
from timeloom.formats.query.selection import Selection

SMALL = """\
version: 1
creator: callgrind-3.19.0
pid: 7
cmd: ./a.out 3
positions: instr line
events: Ir Dr
summary: 0

ob=(1) /bin/a.out
fl=(1) a.c
fn=(1) main
0x1000 10 5 1
fi=(2) a.h
+4 +20 7
jcnd=1/2 +8 *
* *
fe=(1)
+4 -19 5000000000 2
cob=(8)
cfi=(3) b.c
cfn=(2) work
calls=3 0x2000 40
* * 30 4

ob=(8)
fl=(3)
fn=(2)
0x2000 40 30 4

totals: 5000000042 7
"""

CYCLE = """\
events: Ticks
fi=a.py
fn=main
1 1
cfn=ping
calls=1 5
1 60
fi=b.py
fn=ping
5 20
cfn=pong
calls=2 9
5 70
fn=pong
9 30
cfn=ping
calls=1 5
9 30
cfn=leaf
calls=4 12
9 10
fn=leaf
12 10
cfn=leaf
calls=6 12
12 25
"""


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        (tmp_path / "profile").write_text(text, encoding)
        return tmp_path / "profile"

    return save


def places(path, by):
    with open_any(path) as trace:
        return {(r.name, r.file, r.line, r.address): r.exclusive for r in profile(trace, by=by).rows}


def annotated(path, *options):
    """The first event by function, and the total, as callgrind_annotate prints them."""
    done = run(
        require("callgrind_annotate"),
        "--threshold=100",
        "--auto=no",
        "--show-percs=no",
        *options,
        path,
        cwd=path.parent,
    )
    assert not done.stderr
    rows = re.findall(
        r"^ *([\d,]+)[ \d,.]* +(?:PROGRAM (TOTALS)|\S*?:(.*?)(?: \[[^[]*\])?$)", done.stdout, re.M
    )
    return {total or name: int(cost.replace(",", "")) for cost, total, name in rows}


def test_inlined_cost_stays_with_its_function_and_keeps_its_line(saved):
    path = saved(SMALL)
    assert flat(path) == {"main": (None, 5000000012, 5000000042), "work": (3, 30, 30)}
    assert flat(path, "Dr") == {"main": (None, 3, 7), "work": (3, 4, 4)}
    assert places(path, "address") == {
        ("main", "a.c", 10, 0x1000): 5,
        ("main", "a.h", 30, 0x1004): 7,
        ("main", "a.c", 11, 0x1008): 5000000000,
        ("work", "b.c", 40, 0x2000): 30,
    }
    assert notices(path) == {"undefined_names": 1}


def test_log_lines_utf16_and_crlf_change_nothing(saved):
    expected = flat(saved(SMALL))
    path = saved(f"==7== Callgrind\n12:00 started\n{SMALL}".replace("\n", "\r\n"), "utf-16")
    assert flat(path) == expected
    assert notices(path)["heading_lines"] == 2


def test_half_a_number_at_a_cut_is_not_read(saved):
    path = saved(SMALL[: SMALL.index("5000000000") + 4])
    assert flat(path)["main"][1] == 12
    assert "cut_short" in notices(path)


def test_a_lost_line_is_reported(saved):
    found = notices(saved(SMALL.replace("+4 +20 7", "+4 +20 seven")))
    assert (found["skipped_lines"], found["wrong_totals"]) == (1, 1)


def test_a_call_with_a_damaged_count_does_not_become_own_cost(saved):
    assert flat(saved(SMALL.replace("calls=3", "calls=?"))) == {
        "main": (None, 5000000012, 5000000042),
        "work": (None, 30, 30),
    }


def test_inclusive_cost_is_unknown_in_a_cycle_without_levels(saved):
    path = saved(CYCLE)
    assert flat(path) == {
        "main": (None, 1, 61),
        "ping": (2, 20, None),
        "pong": (2, 30, None),
        "leaf": (10, 10, 10),
    }
    assert notices(path) == {"call_cycles": 2}
    with open_any(path) as trace:
        found, names = arcs(trace, Selection()), [region.name for region in trace.regions]
    costs = {
        (names[a], names[b]): c for a, b, c in zip(found.caller, found.callee, found.inclusive, strict=True)
    }
    assert (costs["main", "ping"], costs["ping", "pong"], costs["leaf", "leaf"]) == (60, -1, 0)


def test_parts_add_up_by_thread_and_by_the_name_of_the_event(saved):
    parts = [(1, "A B", "(1) f", "1 2"), (2, "B A", "(1)", "10 20"), (1, "B", "(1)", "100")]
    path = saved("".join("pid: 9\nthread: {}\nevents: {}\nfn={}\n1 {}\n".format(*part) for part in parts))
    with open_any(path) as trace:
        assert {r.tid: r.exclusive for r in profile(trace, Selection("B"), "thread").rows} == {1: 102, 2: 10}
    assert flat(path, "A") == {"f": (None, 21, None)}


@pytest.mark.parametrize(("event", "calls"), [("Hits", 5), ("cpu(ms)", 0)])
def test_the_call_counts_of_sampling_profilers_are_unknown(saved, event, calls):
    path = saved(f"events: {event}\nfn=f\ncfn=g\ncalls={calls} 1\n1 5\nfl=g.c\nfn=g\n1 5\n")
    assert flat(path) == {"f": (None, 0, 5), "g": (None, 5, 5)}


def test_costs_beyond_64_bits_are_refused(saved):
    with pytest.raises(TimeloomError, match="64 bits"):
        flat(saved(f"events: A\nfn=f\n1 {2**62}\n2 {2**62}\n"))


def measured(build, folder, *options, tool="callgrind"):
    path = folder / "measured"
    run(
        require("valgrind"), f"--tool={tool}", f"--{tool}-out-file={path}", *options, build("mutual.c", "-O0")
    )
    return path


def test_fresh_callgrind_output_is_exact_inside_a_cycle(build, tmp_path):
    path = measured(build, tmp_path)
    rows, own, whole = flat(path), annotated(path), annotated(path, "--inclusive=yes")
    assert [rows[name][0] for name in ("main", "ping", "pong", "leaf")] == [1, 5, 6, 11]
    assert rows["ping"][1:] == (own["ping"] + own["ping'2"], whole["ping"])
    assert rows["pong"][2] == whole["pong"] < rows["main"][2] == whole["main"]
    with open_any(path) as trace:
        assert (profile(trace).total, trace.warnings) == (own["TOTALS"], [])

    options = "--separate-callers=2", "--dump-instr=yes", "--collect-jumps=yes", "--separate-threads=yes"
    parts = flat(measured(build, tmp_path, *options, "--dump-after=pong", "--combine-dumps=yes"))
    assert all(parts[name] == rows[name] for name in ("main", "ping", "pong", "leaf"))


def test_fresh_cachegrind_output_has_no_calls(build, tmp_path):
    path = measured(build, tmp_path, tool="cachegrind")
    calls, exclusive, inclusive = flat(path)["leaf"]
    assert (calls, inclusive) == (None, None) and exclusive > 11 * 50
    with open_any(path) as trace:
        assert profile(trace).total == int(re.search(r"^summary: (\d+)", path.read_text(), re.M)[1])
        assert trace.warnings == []


@pytest.mark.parametrize("seed", range(6))
def test_export_then_import_keeps_the_profile(tmp_path, seed):
    path = random_trace(tmp_path, seed)
    copy, _ = exported(path, "callgrind", random_selection(path, seed))
    assert flat(copy) == flat(path, selection=random_selection(path, seed))
    copy, losses = exported(path, "callgrind", selection := random_selection(path, seed, "cpu time"))
    assert flat(copy, "cpu time") == flat(path, selection=selection)
    assert "written as 1" in losses and not notices(copy)


@pytest.mark.parametrize("text", [SMALL, CYCLE, "events: A\nfn=f\n1 5\n"])
def test_an_imported_profile_keeps_its_lines_and_its_unknowns_through_an_export(saved, text):
    path = saved(text)
    copy, _ = exported(path, "callgrind")
    assert (flat(copy), places(copy, "line")) == (flat(path), places(path, "line"))


def test_callgrind_annotate_reads_an_export(tmp_path):
    path = random_trace(tmp_path, 1)
    copy, losses = exported(path, "callgrind", selection := random_selection(path, 1))
    rows, own, whole = flat(path, selection=selection), annotated(copy), annotated(copy, "--inclusive=yes")
    assert own["TOTALS"] == sum(row[1] for row in rows.values())
    assert {name: (own[name] + own.get(f"{name}'2", 0), whole[name]) for name in rows} == {
        name: row[1:] for name, row in rows.items()
    }
    assert "timeline" in losses and "2 threads" in losses


@pytest.mark.parametrize("costs", ["1 -5", "1 5\ncfn=g\ncalls=1 2\n1 -9"], ids=["own", "called"])
def test_a_negative_cost_is_kept_with_a_warning(saved, costs):
    path = saved(f"events: Bytes\nfn=f\n{costs}\n")
    assert min(flat(path)["f"][1:], key=lambda cost: cost or 0) < 0
    assert notices(path) == {"negative_values": 1}


@pytest.mark.parametrize(
    ("heading", "calls"),
    [
        ("creator: rbspy\nevents: Samples", 2),
        ("creator: stackprof\nevents: Instructions", 7),
        ("events: cpu(ms)", 0),
    ],
)
def test_a_sampler_gives_neither_calls_nor_exact_costs(tmp_path, heading, calls):
    (tmp_path / "out").write_text(f"{heading}\nfn=main\n1 3\ncfn=f\ncalls={calls} 1\n1 7\nfn=f\n1 7\n")
    with open_any(tmp_path / "out") as trace:
        found = profile(trace)
        assert (found.basis, [row.calls for row in found.rows]) == ("sampled", [None, None])
