"""What users stored with a release opens, whole, in every later one."""

import json
import re
import shutil
import sqlite3
from contextlib import closing

import h5py
import pytest
from promises.figures import (
    STORED,
    VERSIONS,
    catalogue_figures,
    observed,
    printed,
    printed_json,
    recovered,
    spool_figures,
    trace_figures,
    unpacked,
    within,
)

import timeloom
from timeloom.formats.model import LaneKind
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.reader import StoreReader
from timeloom.formats.store.schema import SUMMARIES, TABLES, TOTALLED, OfTrack, totals_group


def _each(kind):
    cases = [
        pytest.param(listing.with_name(name), expected, id=f"{listing.parent.name}/{name}")
        for listing in sorted(STORED.glob(f"{kind}-*/expected.json"))
        for name, expected in json.loads(listing.read_text()).items()
    ]
    return pytest.mark.parametrize(("path", "expected"), cases)


def _newest(kind):
    return STORED / f"{kind}-{VERSIONS[kind]}"


def _tables(file):
    names = []
    file.visit(names.append)
    return {name.rpartition("/")[0] for name in names if isinstance(file[name], h5py.Dataset)}


@pytest.mark.parametrize("kind", VERSIONS)
def test_every_version_has_its_stored_files(kind):
    for version in range(1, VERSIONS[kind] + 1):
        listing = STORED / f"{kind}-{version}" / "expected.json"
        assert listing.exists(), "Run `PYTHONPATH=tests python -m promises.make_stored`."
        assert {path.name for path in listing.parent.iterdir()} == {
            listing.name,
            *json.loads(listing.read_text()),
        }


def test_between_them_the_newest_traces_have_rows_in_every_table():
    filled = set()
    for path in _newest("trace").rglob("*.h5"):
        with h5py.File(path, locking=False) as file:
            assert file.attrs["format_version"] == VERSIONS["trace"]
            filled |= _tables(file)
    assert filled >= {
        *TABLES,
        *map(totals_group, TOTALLED),
        *(f"tiers/0/{each.group}" for each in SUMMARIES),
        "tiers/1/levels",
    }


@pytest.mark.parametrize("path", sorted(STORED.rglob("*.h5")), ids=lambda path: str(path.relative_to(STORED)))
def test_every_column_of_every_table_is_read_as_it_was_written(path):
    with h5py.File(path, locking=False) as file, closing(StoreReader(path)) as store:
        summaries = {each.group: each for each in (*SUMMARIES, *TOTALLED)}
        for group in _tables(file):
            kind, read = TABLES.get(group) or summaries[group.rpartition("/")[2]], {}
            for table in (kind, OfTrack) if group.startswith("totals/") else (kind,):
                numbers = zip(table.numbers, store.read(table, group).matrix, strict=True)
                read |= {column.stored: values.tobytes() for column, values in numbers}
            for column in kind.texts:
                read[column.stored] = b"".join(
                    text.encode() + b"\0" for text in store.columns(kind)[column.name]
                )
            for name, column in file[group].items():
                assert not isinstance(column, h5py.Dataset) or read[name] == column[:].tobytes(), (
                    group,
                    name,
                )


@_each("trace")
def test_a_trace_says_what_its_program_did_and_gives_the_figures_that_it_gave(path, expected):
    assert within(observed(path, expected["program"], trace_figures), expected) == expected


@pytest.mark.parametrize("version", range(1, VERSIONS["trace"] + 1))
def test_an_import_has_real_processes_and_lanes(version):
    with Trace(STORED / f"trace-{version}" / "requests.h5") as trace:
        assert [(p.pid, p.name, p.start, p.end) for p in trace.processes] == [
            (1, "front", 0, 120_000),
            (2, "back", 30_000, 40_000),
        ]
        lanes = [(t.process.name, t.tid, t.lane.kind, t.end - t.start) for t in trace.threads if t.lane]
        assert lanes == [("front", None, LaneKind.ASYNC, time) for time in (70_000, 100_000)]
        assert trace.run.imported and not trace.run.settings


@_each("spool")
def test_a_spool_recovers_without_its_binaries(path, expected, tmp_path):
    trace = recovered(unpacked(path, tmp_path))
    assert within(observed(trace, expected["program"], spool_figures), expected) == expected


@_each("catalogue")
def test_a_catalogue_keeps_its_runs_and_takes_more(path, expected, tmp_path):
    copy = tmp_path / path.name
    shutil.copyfile(path, copy)
    assert within({"figures": catalogue_figures(copy)}, expected) == expected
    added = printed("catalogue", "add", copy, _newest("trace") / "summary.h5", "--version", "next")
    assert int(added) == len(expected["figures"]["runs"]) + 1


def test_history_does_not_take_new_rules_for_a_change_in_the_program(tmp_path):
    catalogue = shutil.copyfile(STORED / "catalogue-1" / "runs.sqlite", tmp_path / "runs.sqlite")
    again = shutil.copyfile(STORED / "trace-1" / "tour.h5", tmp_path / "again.h5")
    with h5py.File(again, "r+") as file:
        file.attrs["started"] += 10**12
    printed("catalogue", "add", catalogue, again, "--workload", "tour", "--version", "2.0")
    history = printed_json("catalogue", "history", catalogue, "worker", "--metric", "time")
    *_, old, new = history["points"]
    assert old["change"] is not None and (new["version"], new["change"]) == ("2.0", None)
    assert "by other rules" in " ".join(history["warnings"])


def test_the_newest_catalogue_has_the_tables_that_a_new_one_gets(tmp_path):
    """A change to the tables needs a new step, or else users' catalogues would go without it."""
    printed("catalogue", "add", tmp_path / "new.sqlite", _newest("trace") / "arcs.h5")
    shutil.copyfile(_newest("catalogue") / "runs.sqlite", tmp_path / "old.sqlite")
    schemas = []
    for name in ("new.sqlite", "old.sqlite"):
        with closing(sqlite3.connect(tmp_path / name)) as database:
            statements = database.execute("SELECT sql FROM sqlite_master WHERE sql NOT NULL")
            schemas.append(sorted(sql.split() for (sql,) in statements))
    assert schemas[0] == schemas[1]


def _refused(path, kind):
    name, version = re.escape(str(path)), VERSIONS[kind] + 1
    return pytest.raises(timeloom.TimeloomError, match=rf"{name} .*version {version}\b.*Upgrade timeloom")


def _make_newer(trace):
    with h5py.File(trace, "r+") as file:
        file.attrs["format_version"] = VERSIONS["trace"] + 1


def test_a_newer_trace_is_refused_by_name(tmp_path):
    _make_newer(path := shutil.copyfile(_newest("trace") / "summary.h5", tmp_path / "new.h5"))
    with _refused(path, "trace"):
        timeloom.open(path)


def test_a_newer_session_is_refused_by_name(tmp_path):
    for path in (_newest("trace") / "session").iterdir():
        _make_newer(shutil.copyfile(path, tmp_path / path.name))
    with pytest.raises(timeloom.TimeloomError, match=f"version {VERSIONS['trace'] + 1}.*Upgrade timeloom"):
        timeloom.open(tmp_path)


def test_a_newer_spool_is_refused_by_name(tmp_path):
    spool = unpacked(_newest("spool") / "script.h5.spool.tar.xz", tmp_path)
    header = json.loads((spool / "run.json").read_text())
    (spool / "run.json").write_text(json.dumps(header | {"version": VERSIONS["spool"] + 1, "novelty": 1}))
    with _refused(spool, "spool"):
        recovered(spool)


@pytest.mark.parametrize(
    "words", [["list"], ["remove", 1], ["add", _newest("trace") / "arcs.h5"]], ids=lambda w: w[0]
)
def test_a_newer_catalogue_is_refused_by_name_and_left_as_it_is(tmp_path, words):
    path = shutil.copyfile(_newest("catalogue") / "runs.sqlite", tmp_path / "new.sqlite")
    with closing(sqlite3.connect(path)) as database:
        database.execute(f"PRAGMA user_version = {VERSIONS['catalogue'] + 1}")
    before = path.read_bytes()
    with _refused(path, "catalogue"):
        printed("catalogue", words[0], path, *words[1:])
    assert path.read_bytes() == before
