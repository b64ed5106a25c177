import gzip
import re
import struct

import pytest
from call_graphs import exported, flat, notices, random_selection, random_trace
from support import require, run

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.opening import open_any
from timeloom.formats.profiles.profile import profile
from timeloom.formats.query.selection import Selection

STRINGS = ["", "samples", "count", "cpu", "microseconds", "main", "outer", "_Z5inneri", "a.c", "/lib/x.so"]
STRINGS += ["thread", "worker"]


def varint(number):
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def message(*fields):
    """Encoded here, unpacked, so that the reader's table of fields is checked and not trusted."""
    return b"".join(
        varint(n << 3) + varint(v) if isinstance(v, int) else varint(n << 3 | 2) + varint(len(v)) + v
        for n, v in fields
    )


def sample(locations, values, *more):
    return 2, message(*((1, location) for location in locations), *((2, value) for value in values), *more)


SAMPLES = [sample([20, 10], [2, 30]), sample([30, 10], [1, 5], (3, message((1, 10), (2, 11))))]


@pytest.fixture
def saved(tmp_path):
    def save(*fields, strings=()):
        inlined = (4, message((1, 7), (2, 33))), (4, message((1, 6), (2, 12)))
        data = message(
            (1, message((1, 1), (2, 2))),
            (1, message((1, 3), (2, 4))),
            *((6, text.encode()) for text in [*STRINGS, *strings]),
            (3, message((1, 1), (2, 0x7F0000000000), (3, 0x7F0000100000), (4, 0x1000), (5, 9), (7, 1))),
            *((5, message((1, name), (2, name), (4, 8))) for name in (5, 6, 7)),
            (4, message((1, 10), (4, message((1, 5), (2, 3))))),
            (4, message((1, 20), *inlined)),
            (4, message((1, 30), (2, 1), (3, 0x7F0000000040))),
            *fields,
        )
        (tmp_path / "profile").write_bytes(data)
        return tmp_path / "profile"

    return save


def by(path, grouping, metric=None):
    with open_any(path) as trace:
        return profile(trace, Selection(metric), grouping)


def test_inlined_frames_bare_addresses_and_threads_are_kept(saved):
    path = saved(*SAMPLES)
    assert flat(path) == {
        "main": (None, 0, 35000),
        "outer": (None, 0, 30000),
        "inner(int)": (None, 30000, 30000),
        "0x1040": (None, 5000, 5000),
    }
    lines = by(path, "line")
    assert (lines.metric, lines.unit, lines.total_samples, lines.rows[0].line) == ("cpu", "ns", 3, 33)
    assert {row.name: row.exclusive for row in by(path, "thread").rows}["worker"] == 5000
    assert notices(path) == {"unnamed_locations": 1}


def test_the_named_default_wins_over_the_last_type(saved):
    assert by(saved(*SAMPLES, (14, 1)), "function").metric == "samples"


def test_a_difference_keeps_its_signs_and_has_no_count_of_samples(saved):
    path = saved(sample([20, 10], [-2, -30]), sample([10], [1, 5]))
    assert flat(path)["main"] == (None, 5000, -25000)
    assert by(path, "function").total_samples is None
    assert notices(path) == {"negative_values": 1}


def test_drop_frames_hands_cost_to_the_caller(saved):
    path = saved(SAMPLES[0], (7, len(STRINGS)), strings=[r"(__)?malloc|operator new(\[\])?|out.*"])
    assert (flat(path), notices(path)) == ({"main": (None, 30000, 30000)}, {"dropped_frames": 1})


@pytest.mark.parametrize("pattern", ["(.*)*x", ".*.*.*x", "o?" * 30, "(outer"])
def test_a_pattern_that_could_backtrack_for_long_is_not_applied(saved, pattern):
    path = saved(SAMPLES[0], (7, len(STRINGS)), strings=[pattern])
    assert "outer" in flat(path) and notices(path) == {"kept_frames": 1}


def test_odd_samples_are_counted(saved):
    path = saved(sample([99, 10], [1, 1]), sample([], [1, 2]), sample([10], [1]))
    assert flat(path)["[unknown]"] == (None, 3000, 3000)
    assert notices(path) == {"dangling_references": 1, "bad_samples": 1}


def test_a_cut_file_gives_the_samples_before_the_cut(saved):
    path = saved(*SAMPLES)
    path.write_bytes(path.read_bytes()[:-3])
    assert flat(path)["main"][2] == 30000 and "cut_short" in notices(path)


@pytest.mark.parametrize(
    "data",
    [
        b"heap profile:    1:   8 [     1:    8] @ heapprofile\n     1: 8 [ 1: 8] @ 0x4001\n",
        struct.pack("<5Q", 0, 3, 0, 10000, 0),
        struct.pack(">5I", 0, 3, 0, 10000, 0),
    ],
)
def test_an_older_format_is_told_the_command_that_converts_it(tmp_path, data):
    (tmp_path / "old").write_bytes(data)
    with pytest.raises(TimeloomError, match="go tool pprof -proto"):
        flat(tmp_path / "old")


@pytest.mark.parametrize("seed", range(6))
def test_export_then_import_keeps_every_metric(tmp_path, seed):
    path = random_trace(tmp_path, seed)
    copy, _ = exported(path, "pprof", random_selection(path, seed))
    for metric in (None, "cpu time"):
        assert flat(copy, metric) == flat(path, selection=random_selection(path, seed, metric))


def test_an_export_keeps_threads_paths_and_counts_of_samples(tmp_path):
    path = random_trace(tmp_path, 0)
    copy, _ = exported(path, "pprof")
    for grouping, metric in [("thread", "time"), ("path", "cpu time")]:
        before, after = (sorted(map(str, by(p, grouping, metric).records())) for p in (path, copy))
        assert before == after


def test_a_profile_with_no_stacks_gains_no_inclusive_figures(tmp_path):
    (tmp_path / "flat").write_text("events: A\nfn=f\n1 5\n")
    copy, losses = exported(tmp_path / "flat", "pprof")
    assert flat(copy) == {"f": (None, 5, None)} and "one frame" in losses


def test_go_reads_an_export_and_what_it_writes_is_read_back(tmp_path):
    path = random_trace(tmp_path, 0)
    copy, _ = exported(path, "pprof")
    assert gzip.decompress(copy.read_bytes())
    pprof = require("go"), "tool", "pprof", "-symbolize=none"
    top = run(*pprof, "-top", "-unit=ns", "-nodefraction=0", copy).stdout
    rows = re.findall(r"^ *(\d+)(?:ns)? +\S+% +\S+% +(\d+)(?:ns)? +\S+% +(.*)$", top, re.M)
    assert {name: (int(own), int(whole)) for own, whole, name in rows} == {
        name: row[1:] for name, row in flat(path).items()
    }
    run(*pprof, "-proto", "-output", tmp_path / "again", copy)
    assert flat(tmp_path / "again") == flat(path)
