import random
import re
import shutil

import h5py
import numpy as np
import pytest
from small_blocks import add_waits, building, random_life, wanted
from support import ROOT, require, run, timeloom
from synthetic import random_events, write_trace

from timeloom.formats.base.arrays import FOREVER
from timeloom.formats.base.errors import DamagedError, TimeloomError
from timeloom.formats.combine.sum_trace import as_trace
from timeloom.formats.combine.sums import Scope, sum_of
from timeloom.formats.model import TrackKind
from timeloom.formats.profiles.profile import Selection, profile
from timeloom.formats.query.links import link_batches
from timeloom.formats.query.occurrences import slowest_calls
from timeloom.formats.query.slices import call_slices, counter_levels
from timeloom.formats.query.streams import batches, event_batches
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import SUMMARIES, TABLES, ArcSums, FunctionSums, RegionSums, Samples

EVENTS = random_events(1, 140_000, ["main", "naïve", "日本"], 4)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    return write_trace(tmp_path_factory.mktemp("store") / "t.h5", EVENTS)


def answers(path):
    with Trace(path) as trace:
        return [
            profile(trace, Selection(start=start), by).rows
            for start in (0, 5000)
            for by in ("function", "path")
        ]


def test_the_documented_recipe_reads_every_event_with_h5py_alone(stored, monkeypatch):
    recipe = re.search(r"```python\n(.*?)```", (ROOT / "docs" / "format.md").read_text(), re.DOTALL)[1]
    monkeypatch.chdir(stored.parent)
    printed = []
    exec(recipe.replace("run.h5", stored.name), {"print": lambda *words: printed.append(words)})
    assert printed == [(1, time, name or "leave") for time, name in EVENTS]


def test_the_specification_names_every_table_and_column():
    lines = (ROOT / "docs" / "format.md").read_text().splitlines()
    for table, layout in [
        *TABLES.items(),
        *((f"tiers/N/{summary.group}", summary) for summary in SUMMARIES),
        *((f"totals/{summary.group}", summary) for summary in (FunctionSums, ArcSums)),
    ]:
        if table != "extents":
            (line,) = [line for line in lines if line.startswith(f"| `{table}` |")]
            assert all(f"`{column.stored}`" in line for column in layout.numbers + layout.texts), table


def test_stock_h5dump_reads_the_whole_file(stored):
    dump = run(require("h5dump"), "--noindex", "--width=0", stored)
    with h5py.File(stored) as file:
        assert ", ".join(map(str, file["events/code"][:50])) in dump.stdout
    assert not dump.stderr


@pytest.mark.parametrize("options", [["-f", "NONE"], ["-l", "CONTI"], ["-f", "GZIP=9"]])
def test_a_repacked_file_reads_the_same(stored, tmp_path, options):
    run(require("h5repack"), *options, stored, tmp_path / "repacked.h5")
    assert answers(tmp_path / "repacked.h5") == answers(stored)


def test_a_flipped_bit_is_refused_or_harmless(stored, tmp_path):
    whole, expected, refused = stored.read_bytes(), answers(stored), 0
    chance = random.Random(1)
    for attempt in range(120):
        data = bytearray(whole)
        data[chance.randrange(len(data))] ^= 1 << chance.randrange(8)
        (tmp_path / f"{attempt}.h5").write_bytes(data)
        try:
            assert answers(tmp_path / f"{attempt}.h5") == expected
        except TimeloomError:
            refused += 1
    assert refused > 20


@pytest.mark.parametrize(
    "column", ["events/code", "paths/parent", "nodes/first", "nodes/frame", "totals/paths/path"]
)
def test_an_index_out_of_range_never_reaches_a_kernel(stored, tmp_path, column):
    with h5py.File(shutil.copy(stored, tmp_path), "r+") as file:
        file[column][0] = 2**40
    with pytest.raises(DamagedError):
        answers(tmp_path / stored.name)


@pytest.fixture(scope="module")
def varied(tmp_path_factory):
    """It has every table of a timeline, and two tiers. Track 0 is calls, and track 1 samples."""
    chance, path = random.Random(1), tmp_path_factory.mktemp("store") / "varied.h5"
    lives = [random_life(chance, 400)]
    add_waits(chance, lives, 5)
    with building(path, lives, 16):
        return path


def read_everything(path):
    with Trace(path) as trace:
        for track, each in enumerate(trace.tracks):
            if each.kind == TrackKind.SAMPLES:
                list(batches(trace, Samples, track, (0, FOREVER)))
            elif each.kind == TrackKind.COUNTER:
                counter_levels(trace, track, 0, FOREVER, 1)
            elif each.kind != TrackKind.OFF_CPU:
                list(event_batches(trace, track, (0, FOREVER)))
                call_slices(trace, track, 0, FOREVER, 1)
                call_slices(trace, track, 0, FOREVER, 2**40)
        list(link_batches(trace, (0, FOREVER)))
        return trace.threads, trace.paths, trace.totals(RegionSums)


@pytest.mark.parametrize(
    ("column", "rows", "value", "cause"),
    [
        ("regions/kind", 0, 0, "regions are missing"),
        ("threads/end", 0, 2**40, "threads/end"),
        ("tracks/metric", 0, 1, "wrong metric"),
        ("tracks/count", 1, 1, "differ in size"),
        ("paths/parent", 0, 0, "no parent"),
        ("totals/regions/region", 0, -1, "totals/regions/region"),
        ("nodes/shift", 0, 64, "nodes/shift"),
        ("nodes/start", 1, 0, "out of order"),
        ("nodes/start", "the top node", 0, "span its children"),
        ("extents/calls_count", slice(None), 2**40, "are missing"),
        ("frames/parent", 0, 0, "no parent"),
        ("frames/path", 0, -1, "frames/path"),
        ("events/delta", slice(None), 100, "beyond its block"),
        ("events/code", -1, 0, "never ends"),
        ("samples/stack", 0, -1, "samples/stack"),
        ("samples/depth", 0, 500, "depth"),
        ("readings/reading", 0, np.nan, "not finite"),
        ("links/target", 0, 1, "links/target"),
        ("link_blocks/latest", 0, 0, "beyond its block"),
    ],
)
def test_tables_that_contradict_each_other_are_refused(varied, tmp_path, column, rows, value, cause):
    with h5py.File(shutil.copy(varied, tmp_path), "r+") as file:
        file[column][file["nodes/tier"][:].argmax() if rows == "the top node" else rows] = value
    with pytest.raises(DamagedError, match=cause):
        read_everything(tmp_path / varied.name)


@pytest.mark.parametrize("duration", [-1, 2**62, np.inf, 1.5, "5"])
def test_a_duration_that_is_no_time_is_refused(varied, tmp_path, duration):
    with h5py.File(shutil.copy(varied, tmp_path), "r+") as file:
        file.attrs["duration"] = duration
    with pytest.raises(DamagedError, match="duration"):
        Trace(tmp_path / varied.name)


@pytest.mark.parametrize("table", ["totals/regions", "totals/paths", "nodes", "events", "paths", "threads"])
def test_a_missing_table_does_not_pass_for_an_empty_one(stored, tmp_path, table):
    with h5py.File(shutil.copy(stored, tmp_path), "r+") as file:
        del file[table]
    with pytest.raises(DamagedError):
        answers(tmp_path / stored.name)


def test_a_summary_that_understates_the_longest_call_is_refused(varied, tmp_path):
    with h5py.File(shutil.copy(varied, tmp_path), "r+") as file:
        file["totals/regions/longest"][:] = 0
    with Trace(tmp_path / varied.name) as trace, pytest.raises(DamagedError, match="longest"):
        slowest_calls(trace, np.array([0]), wanted(trace, "a"), (0, FOREVER), 1)


def test_counts_whose_sum_passes_64_bits_are_refused(tmp_path):
    with h5py.File(write_trace(tmp_path / "t.h5", *[random_events(1, 10)] * 3), "r+") as file:
        file.attrs["timeline"] = 0
        file["tracks/count"][:] = 2**62
    with Trace(tmp_path / "t.h5") as trace, pytest.raises(TimeloomError, match="64 bits"):
        as_trace(sum_of(trace, Scope()), trace.path)


def test_a_link_to_another_file_is_not_followed(stored, tmp_path):
    with h5py.File(shutil.copy(stored, tmp_path), "r+") as file:
        del file["regions"]
        file["regions"] = h5py.ExternalLink(stored, "regions")
    with pytest.raises(DamagedError, match="link"):
        answers(tmp_path / stored.name)


def test_a_column_that_lies_in_another_file_is_not_read(stored, tmp_path):
    with h5py.File(shutil.copy(stored, tmp_path), "r+") as file:
        elsewhere = h5py.VirtualLayout(file["regions/line"].shape, "<i8")
        elsewhere[:] = h5py.VirtualSource(stored, "regions/line", elsewhere.shape)
        del file["regions/line"]
        file.create_virtual_dataset("regions/line", elsewhere)
    with pytest.raises(DamagedError, match="regions/line is not a column"):
        answers(tmp_path / stored.name)


def test_a_dataset_in_place_of_a_table_is_refused(stored, tmp_path):
    with h5py.File(shutil.copy(stored, tmp_path), "r+") as file:
        del file["regions"]
        file["regions"] = [1]
    with pytest.raises(DamagedError, match="regions is not a table"):
        answers(tmp_path / stored.name)


def newer(path):
    with h5py.File(path, "r+") as file:
        file.attrs["format_version"] = 99


def foreign(path):
    with h5py.File(path, "w") as file:
        file["weights"] = np.arange(3)


@pytest.mark.parametrize("verb", ["profile", "info"])
@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.unlink(), "No such file"),
        (lambda path: path.write_bytes(b""), "is empty"),
        (lambda path: path.write_text("Dear diary\n"), "not a trace"),
        (lambda path: path.write_bytes(path.read_bytes()[:-100]), "cut short"),
        (newer, "format version 99"),
        (foreign, "HDF5, but not a trace"),
    ],
)
def test_a_file_that_cannot_be_read_gets_one_line_and_status_2(stored, tmp_path, verb, spoil, cause):
    shutil.copy(stored, tmp_path / "t.h5")
    spoil(tmp_path / "t.h5")
    done = timeloom(verb, tmp_path / "t.h5", status=2)
    assert cause in done.stderr and "t.h5" in done.stderr
    assert (done.stdout, done.stderr.count("\n")) == ("", 1)
