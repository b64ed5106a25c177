"""Every reader of a foreign format, on damaged files."""

import bz2
import gzip
import lzma
import math
import re
from contextlib import contextmanager
from functools import cache, partial

import pytest
import zstandard
from fuzz.seeds import SEEDS
from fuzzing import BINARY, TEXT, cases, damaged

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.foreign import gprof
from timeloom.formats.opening import open_any
from timeloom.formats.profiles.profile import profile
from timeloom.formats.query.selection import Selection
from timeloom.formats.registry import FORMATS, READERS, reading_as

# A RuntimeWarning is how numpy tells of a bad cast.
pytestmark = [pytest.mark.long, pytest.mark.filterwarnings("error::RuntimeWarning")]

COMPRESSORS = {
    "gzip": partial(gzip.compress, mtime=0),
    "bzip2": bz2.compress,
    "xz": partial(lzma.compress, preset=0),
    "zstd": lambda data: zstandard.ZstdCompressor(write_checksum=True).compress(data),
}
# A cut between two of their lines or records leaves a file that could be whole.
ENDLESS = {
    "igprof",
    "ninja",
    "callgrind",
    "gprof",
    "opreport",
    "timereport",
    "edm-size",
    "perf-script",
    "collapsed",
    "austin",
}

_FIGURE = re.compile(rb"(?<![\w.])\d[\d.]*")
_JSON_VALUE = re.compile(rb'(?<=[:\[,]) ?("[^"]*"|[-\d.]+|\[[^][]*\]|\{[^{}]*\})(?=[,\]}])')
_LARGE = [*(b"9" * digits for digits in (9, 12, 15, 18, 5000)), b"4" + b"0" * 18, b"9e18", b"-7"]
_ODD = [b"null", b"true", b"[]", b"{}", b'""', b'"1"', b'"\\ud800"', b'"\\u0000"', b"-3", b"0.5", b"1e308"]


def enlarge_figures(data, chance):
    """Several at once, so that each may fit where their sum does not."""
    large, share = chance.choice(_LARGE), chance.choice([0.05, 0.2, 0.5])
    data[:] = _FIGURE.sub(lambda found: large if chance.random() < share else found[0], data)


def repeat_a_line(data, chance):
    lines = data.splitlines(keepends=True)
    lines[chance.randrange(len(lines))] *= chance.choice([2, 12])
    data[:] = b"".join(lines)


def insert_a_character(data, chance):
    """Among them are digits and blanks that only some of Python's functions take for such."""
    place = chance.randrange(len(data))
    data[place:place] = chance.choice("²٣\x1c\x85\u2028\xa0\0\t\r\n -+_'\"\\(<[{").encode()


def change_a_type(data, chance):
    if values := list(_JSON_VALUE.finditer(bytes(data))):
        data[slice(*chance.choice(values).span(1))] = chance.choice(_ODD)


def kinds_for(data):
    if b"\0" in data or not data.decode(errors="replace").replace("\n", "").replace("\t", "").isprintable():
        return BINARY
    more = [enlarge_figures, enlarge_figures, repeat_a_line, insert_a_character]
    return TEXT + more + [change_a_type] * 4 * data.startswith((b"{", b"["))


@pytest.fixture(scope="module")
def seeds(tmp_path_factory):
    return cache(lambda reader: SEEDS[reader](tmp_path_factory.mktemp(reader)))


def files_of(seed):
    return sorted(path for path in seed.parent.rglob("*") if path.is_file())


@contextmanager
def replaced(path, data, label):
    original = path.read_bytes()
    path.write_bytes(data)
    try:
        yield
    except Exception as error:
        error.add_note(f"{label}, with {path.name} as {data[:3000]!r}")
        raise
    finally:
        path.write_bytes(original)


def checked_figures(trace, metric):
    signed = "negative_values" in {notice.name for notice in trace.notices}
    groupings = ["function", *["path"] * metric.has_stacks, *["thread"] * (metric.form != "maxima")]
    results = [profile(trace, Selection(metric.name), by) for by in groupings]
    for result in results:
        own = [row.exclusive for row in result.rows]
        total = max(own, default=0) if metric.form == "maxima" else sum(own)
        assert math.isclose(total, result.total, abs_tol=1e-6) and result.total == results[0].total
        for row in result.rows:
            counts = row.calls, row.exclusive_samples, row.inclusive_samples
            assert all(0 <= count < 2**63 for count in counts if count is not None), row
            costs = [cost for cost in (row.exclusive, row.inclusive) if cost is not None]
            assert all(math.isfinite(cost) and (signed or cost >= 0) for cost in costs), row
    return [(row.name, row.calls, row.exclusive, row.inclusive) for row in results[0].rows]


def outcome(path):
    """The figures and the notices of a file, checked for sense; or None if it is refused."""
    try:
        trace = open_any(path)
    except TimeloomError as error:
        assert str(error).endswith(".") and len(str(error)) < 2000
        return None
    with trace:
        assert trace.duration >= 0 and all(count > 0 for count in trace.notices.values())
        return {metric.name: checked_figures(trace, metric) for metric in trace.metrics}, trace.notices


def assert_right_or_flagged(found, whole):
    assert found is None or found[0] == whole[0] or found[1].items() - whole[1].items()


@pytest.mark.parametrize("reader", READERS)
def test_each_reader_has_seeds_that_it_reads_whole(seeds, reader):
    assert seeds(reader)
    for seed in seeds(reader):
        with open_any(seed) as trace:
            assert trace.run.imported == FORMATS[reader].title
            lacking = {notice for notice in trace.notices if notice.missing}
            assert lacking <= {gprof.FLAT_ONLY, gprof.SHARED_OUT} and profile(trace).total > 0


@pytest.mark.parametrize("reader", READERS)
def test_a_damaged_file_is_refused_or_gives_figures_that_make_sense(seeds, reader):
    for label, chance in cases(reader, 2 if reader == "otf2" else 14):  # OTF2 starts a process each time.
        seed = chance.choice(seeds(reader))
        path = chance.choice(files_of(seed))
        data = path.read_bytes()
        with replaced(path, damaged(data, chance, kinds_for(data)), label):
            outcome(seed)


@pytest.mark.parametrize("reader", READERS)
def test_a_file_that_is_cut_short_gives_the_same_figures_or_says_so(seeds, reader):
    whole = cache(outcome)
    for label, chance in cases(f"{reader} cut", 1 if reader == "otf2" else 4):
        seed = chance.choice(seeds(reader))
        path, expected = chance.choice(files_of(seed)), whole(seed)
        data = path.read_bytes()
        size = chance.randrange(len(data))
        if reader in ENDLESS:
            size = len(data[:size].rstrip(b"\n"))
        elif data.startswith(b"PERFILE2\x10"):  # A pipe has no end either, and its records are whole words.
            size |= 1
        elif reader == "perfetto":  # Nor have its packets, each of which begins so.
            size += data[size] == 0x0A
        with replaced(path, data[:size], label):
            assert_right_or_flagged(outcome(seed), expected)


@pytest.mark.parametrize("name", READERS)
def test_a_file_of_another_format_than_the_named_one_is_refused_or_makes_sense(seeds, name):
    for reader in READERS:
        expected = outcome(seed := seeds(reader)[0])
        with reading_as(name):
            found = outcome(seed)
        if reader == name:
            assert found == expected
        elif found:
            assert any(found[0].values()), f"a file of {reader} gave an empty profile"


@pytest.mark.parametrize("codec", COMPRESSORS)
def test_damage_to_compressed_data_never_changes_a_figure_unnoticed(seeds, codec):
    whole = cache(outcome)
    for label, chance in cases(codec, 8):
        seed = seeds(chance.choice(["collapsed", "chrome", "memcheck", "pprof", "perf-data"]))[0]
        expected, packed = whole(seed), COMPRESSORS[codec](seed.read_bytes())
        with replaced(seed, damaged(packed, chance), label):
            assert_right_or_flagged(outcome(seed), expected)
