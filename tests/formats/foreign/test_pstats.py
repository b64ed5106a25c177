import cProfile
import io
import marshal
import profile as pure_profile
import pstats
import struct

import pytest
from call_graphs import exported, flat, notices, random_selection, random_trace

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.opening import open_any
from timeloom.formats.profiles.arcs import arcs
from timeloom.formats.profiles.profile import profile
from timeloom.formats.query.selection import Selection

MAIN, WORK = ("a.py", 1, "main"), ("a.py", 9, "wörk")
STATS = {MAIN: (1, 1, 0.25, 1.0, {}), WORK: (2, 2**40, 0.75, 0.75, {MAIN: (3, 2, 0.75, 0.75)})}
ROWS = {"main": (1, 250_000_000, 10**9), "wörk": (2**40, 750_000_000, 750_000_000)}


def fib(n):
    return n if n < 2 else fib(n - 1) + fib(n - 2)


def both():
    return fib(8) + fib(1)


@pytest.fixture
def saved(tmp_path):
    def save(data):
        (tmp_path / "profile").write_bytes(data)
        return tmp_path / "profile"

    return save


@pytest.mark.parametrize("module", [cProfile, pure_profile])
def test_fresh_statistics_equal_those_that_pstats_loads(tmp_path, module):
    profiler, path = module.Profile(), tmp_path / "fresh"
    profiler.runcall(both)
    profiler.dump_stats(path)
    _, calls, own, whole, _ = next(v for k, v in pstats.Stats(str(path)).stats.items() if k[2] == "fib")
    assert flat(path)["fib"] == (68, round(own * 1e9), round(whole * 1e9)) and calls == 68
    with open_any(path) as trace:
        found, names = arcs(trace, Selection()), [region.name for region in trace.regions]
    counts = {
        (names[a], names[b]): n for a, b, n in zip(found.caller, found.callee, found.calls, strict=True)
    }
    assert (counts["both", "fib"], counts["fib", "fib"]) == (2, 66)
    assert (found.inclusive is None) == (module is pure_profile)


@pytest.mark.parametrize("version", range(marshal.version + 1))
def test_every_version_of_marshal_is_read(saved, version):
    assert flat(saved(marshal.dumps(STATS, version))) == ROWS


def test_recursive_calls_count_in_the_order_that_yappi_writes_too(saved):
    assert flat(saved(marshal.dumps({MAIN: (465, 1, 0.5, 0.5, {})})))["main"][0] == 465


def test_python_2_strings_and_their_references_are_read(saved):
    def number(kind, value):
        return kind + struct.pack("<i", value)

    figures = number(b"(", 5) + number(b"i", 1) + b"I" + struct.pack("<q", 4) + b"f\x030.5f\x011{0"
    first = number(b"(", 3) + number(b"t", 4) + b"a.py" + number(b"i", 1) + number(b"s", 4) + b"caf\xe9"
    second = number(b"(", 3) + number(b"R", 0) + number(b"i", 2) + number(b"R", 0)
    rows = flat(saved(b"{" + first + figures + second + figures + b"0"))
    assert rows == dict.fromkeys(["café", "a.py"], (4, 500_000_000, 10**9))


def test_a_cut_file_gives_the_functions_before_the_cut(saved):
    path = saved(marshal.dumps(STATS)[:-9])
    assert (flat(path), notices(path)) == ({"main": ROWS["main"]}, {"cut_short": 1})


def test_an_entry_that_is_not_a_number_is_counted(saved):
    path = saved(marshal.dumps(STATS | {("a.py", 5, "odd"): (1, 1, float("nan"), 0.0, {})}))
    assert (flat(path), notices(path)) == (ROWS, {"bad_entries": 1})


@pytest.mark.parametrize(
    "value",
    [marshal.dumps(fib.__code__), b")\x01" * 5000, b"(\xff\xff\xff\x7f", b"r\x09\0\0\0"],
    ids=["code", "nesting", "length", "reference"],
)
def test_what_no_profile_holds_is_refused(saved, value):
    with pytest.raises(TimeloomError, match="damaged or cut short"):
        flat(saved(b"{" + marshal.dumps(MAIN, 2) + value))


@pytest.mark.parametrize("seed", range(6))
def test_export_then_import_keeps_the_profile(tmp_path, seed):
    path = random_trace(tmp_path, seed)
    for metric in (None, "cpu time"):
        copy, losses = exported(path, "pstats", selection := random_selection(path, seed, metric))
        assert flat(copy) == flat(path, selection=selection)
        assert ("call counts" in losses, "Left out: cpu time" in losses) == (bool(metric), not metric)


@pytest.mark.parametrize("metric", ["time", "cpu time"])
def test_pstats_loads_and_prints_an_export(tmp_path, metric):
    path = random_trace(tmp_path, 0)
    stats = pstats.Stats(str(exported(path, "pstats", Selection(metric))[0]), stream=io.StringIO())
    stats.sort_stats("cumulative").print_stats().print_callers().print_callees()
    rows = flat(path, metric).values()
    assert stats.total_tt == pytest.approx(sum(row[1] for row in rows) / 1e9)
    assert stats.total_calls == sum(row[0] or 0 for row in rows)
    assert (0 < stats.prim_calls < stats.total_calls) == (metric == "time")
    assert "walk(int, char*)" in stats.stream.getvalue()


def test_unknown_figures_stay_unknown_through_an_export(saved):
    copy, losses = exported(saved(b"events: Ir\nfn=f\n1 5\n"), "pstats")
    assert flat(copy) == {"f": (None, 5, None)}
    assert "call counts" in losses and "inclusive" in losses


def test_a_negative_time_is_kept_with_a_warning(saved):
    path = saved(marshal.dumps({MAIN: (1, 1, -0.25, 1.0, {})}))
    assert (flat(path), notices(path)) == ({"main": (1, -250_000_000, 10**9)}, {"negative_values": 1})


def test_times_without_calls_are_sampled(tmp_path):
    main, leaf = ("a.py", 1, "main"), ("a.py", 5, "leaf")
    stats = {main: (-1, -1, 0.5, 2.0, {}), leaf: (-1, -1, 1.5, 1.5, {main: (-1, -1, 1.5, 1.5)})}
    (tmp_path / "pyinstrument").write_bytes(marshal.dumps(stats))
    with open_any(tmp_path / "pyinstrument") as trace:
        found = profile(trace)
        assert (found.basis, found.total, trace.complete) == ("sampled", 2 * 10**9, True)
        assert [row.calls for row in found.rows] == [None, None]
