"""The catalogue keeps each run once, and answers across runs."""

import csv
import hashlib
import json
import os
import shutil
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from click.testing import CliRunner
from support import TIMELOOM
from synthetic import add_samples, write_trace

from timeloom.commands.catalogue import command
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.build.builder import Builder
from timeloom.formats.model import Metric
from timeloom.services.catalogue import removal, schema
from timeloom.services.catalogue.costs import version_key
from timeloom.services.catalogue.store import Catalogue, Which


def timed(path, cost, name="work"):
    """main takes 10 ns of its own."""
    return write_trace(path, [(0, "main"), (10, name), (10 + cost, None), (10 + cost, None)])


def sampled(path, stacks, unit="count"):
    with Builder(path) as builder:
        metric = builder.metric(Metric("cycles", unit, "sampled"))
        rows = [(0, value, stack.split(";")) for stack, value in stacks.items()]
        add_samples(builder, builder.thread("h", 1, 1), metric, rows)
    return path


def sql(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        return database.execute(statement).fetchall()


@pytest.fixture
def catalogue(tmp_path):
    catalogue = Catalogue(tmp_path / "team ?#%" / "runs.sqlite")
    yield catalogue


@pytest.fixture(scope="module")
def releases(tmp_path_factory):
    folder = tmp_path_factory.mktemp("releases")
    catalogue = Catalogue(folder / "runs.sqlite")
    runs = [("1.10", 200), ("1.9", 100), ("1.9", 90), ("1.9", 140), ("2.0", 0)]
    for number, (version, cost) in enumerate(runs, 1):
        name = {"1.9": "ns::work(int)", "1.10": "ns::work(int) [clone .isra.0]", "2.0": "other"}[version]
        os.utime(path := timed(folder / f"{number}.h5", cost, name), ns=(number, number))
        catalogue.add(path, {"workload": "parse", "version": version, "host": "a", "odd": str(number % 2)})
    return catalogue


def test_a_function_is_followed_across_versions_in_spite_of_its_clones(releases):
    history = releases.history("work")
    assert (history.function, history.metric, history.unit) == ("ns::work(int)", "time", "ns")
    assert [(p.version, p.median, p.low, p.high, p.change) for p in history.points] == [
        ("1.9", 100, 90, 140, None),
        ("1.10", 200, 200, 200, 1),
        ("2.0", None, None, None, None),
    ]
    assert history.warnings == ["The figure is unknown in 1 run of 5."]
    assert releases.history("main", figure="inclusive").points[0].values == [110, 100, 150]
    in_time = [(p.version, p.median) for p in releases.history(order="time").points]
    assert in_time == [("1.10", 210), ("1.9", 110), ("2.0", 10)]


def test_versions_sort_as_people_number_them():
    versions = ["1.2", "v1.9", "1.10a1", "1.10-rc2", "1.10-rc10", "1.10", "1.10_patch1", "1.10.1", "9" * 5000]
    assert sorted(versions[4:] + versions[3::-1], key=version_key) == versions


def test_runs_are_chosen_and_paged_newest_first(releases):
    def ids(*which, **more):
        return [run.id for run in releases.runs(Which(*which, **more)).runs]

    page = releases.runs(limit=2, offset=1)
    assert ([run.id for run in page.runs], page.count) == ([4, 3], 5)
    assert ids({"version": "1.9", "odd": "0"}) == [4, 2]
    assert ids(search="PARSE 1.10") == [1]
    assert ids(until=4) == [3, 2, 1]
    assert ids(ids=[]) == ids(ids=[2**70]) == []


def test_a_profile_is_summed_over_any_runs(releases):
    result = releases.profile(Which(ids=[1, 2, 5]), top=2)
    assert (result.total, result.runs) == (330, 3)
    rows = [(r.name, r.exclusive, r.inclusive, r.calls, r.samples, r.runs) for r in result.rows]
    assert rows == [("ns::work(int)", 300, 300, 2, None, 2), ("main", 30, 330, 3, None, 3)]


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda c: c.run(99), "no run 99"),
        (lambda c: c.history("wor"), r"no function 'wor'.*ns::work\(int\)"),
        (lambda c: c.history("other", Which({"version": "1.9"})), "none of these runs"),
        (lambda c: c.history(metric="cycles"), "Theirs are: time"),
        (lambda c: c.history("main", figure="1; DROP TABLE runs"), "Choose from"),
        (lambda c: c.profile(Which({"workload": "none"})), "no run"),
        (lambda c: c.remove(1, 99), "no run 99"),
    ],
)
def test_a_question_with_no_answer_is_refused(releases, ask, message):
    with pytest.raises(TimeloomError, match=message):
        ask(releases)
    assert releases.runs().count == 5


def test_a_clone_under_its_original_counts_once_and_no_samples_is_zero(catalogue, tmp_path):
    catalogue.add(sampled(tmp_path / "1.h5", {"f": 1, "f;f.part.0": 10}), {"version": "1", "host": "a"})
    catalogue.add(sampled(tmp_path / "2.h5", {"g": 5}), {"version": "2", "host": "b"})
    catalogue.add(timed(tmp_path / "3.h5", 1), {"version": "3"})
    history = catalogue.history("f", figure="inclusive")
    assert [point.median for point in history.points] == [11, 0]
    assert "1 run of 3" in history.warnings[0] and "2 hosts" in history.warnings[1]


def test_units_are_never_mixed(catalogue, tmp_path):
    for unit in ("ns", "count"):
        catalogue.add(sampled(tmp_path / f"{unit}.h5", {"f": 1}, unit), {})
    with pytest.raises(TimeloomError, match="Choose runs of one kind"):
        catalogue.profile()


def test_a_sum_may_outgrow_64_bits(catalogue, tmp_path):
    path = sampled(tmp_path / "t.h5", {"f": 2**61})
    for host in "abcde":
        catalogue.add(path, {"host": host})
    assert catalogue.profile().rows[0].exclusive == catalogue.profile().total == 5 * 2**61


def test_the_same_content_is_one_run_unless_its_version_differs(catalogue, tmp_path):
    first = timed(tmp_path / "a.h5", 5)
    number = catalogue.add(first, {"version": "1"})
    assert catalogue.add(shutil.copy(first, tmp_path / "b.h5"), {"version": "1", "job": "7"}) == number
    run = catalogue.run(number)
    assert (run.path.name, run.labels["job"], catalogue.profile().total) == ("b.h5", "7", 15)
    assert run.hash == hashlib.sha256(first.read_bytes()).hexdigest()
    assert catalogue.add(first, {"version": "2"}) != number


def test_a_catalogue_moves_with_the_traces_under_it(catalogue, tmp_path):
    name = os.fsdecode(b"caf\xe9.h5")
    inside = catalogue.add(timed(tmp_path / "t.h5", 1).rename(catalogue.folder / name), {})
    outside = catalogue.add(timed(tmp_path / "out.h5", 2), {})
    moved = Catalogue(catalogue.folder.rename(tmp_path / "moved") / "runs.sqlite")
    assert (moved.run(inside).path, moved.run(outside).path) == (moved.folder / name, tmp_path / "out.h5")


def test_a_removed_run_leaves_nothing(catalogue, tmp_path):
    catalogue.add(timed(tmp_path / "a.h5", 1, "kept"), {})
    catalogue.remove(gone := catalogue.add(timed(tmp_path / "b.h5", 2, "gone"), {"job": "7"}))
    assert catalogue.functions("") == ["kept", "main"]
    assert sql(catalogue.path, "SELECT run FROM figures UNION SELECT run FROM labels") == [(1,)]
    assert catalogue.add(tmp_path / "b.h5", {}) > gone


def test_a_removed_run_comes_back_whole_but_not_for_ever(catalogue, tmp_path, monkeypatch):
    path = timed(tmp_path / "a.h5", 2)
    first, second = (catalogue.add(path, {"version": version, "cc": "gcc"}) for version in "12")
    before = catalogue.run(first), catalogue.profile(Which(ids=[first]))
    catalogue.remove(first, erase=True)
    catalogue.restore(first)
    assert (catalogue.run(first), catalogue.profile(Which(ids=[first]))) == before
    catalogue.remove(first, erase=True)
    catalogue.relabel([second], {"version": "1", "cc": None})
    with pytest.raises(TimeloomError, match=f"added again, as run {second}"):
        catalogue.restore(first)
    erased = []
    monkeypatch.setattr(removal, "_KEPT", 0)
    catalogue.release(erased.append)
    assert (erased, catalogue.restorable(), "cc" in catalogue.run(second).labels) == ([], [], False)
    catalogue.remove(second, erase=True)
    catalogue.release(erased.append)
    assert erased == [path]
    with pytest.raises(TimeloomError, match="was not removed in the last"):
        catalogue.restore(second)


def test_an_add_that_fails_at_its_last_step_leaves_nothing(catalogue, tmp_path):
    sql(catalogue.path, "CREATE TRIGGER full BEFORE INSERT ON labels BEGIN SELECT RAISE(FAIL, 'no'); END")
    with pytest.raises(TimeloomError):
        catalogue.add(timed(tmp_path / "a.h5", 1), {"job": "7"})
    assert (catalogue.runs().count, catalogue.functions("")) == (0, [])


def test_processes_and_threads_create_and_fill_one_catalogue_at_once(tmp_path):
    path, traces = tmp_path / "new.sqlite", [timed(tmp_path / f"{n}.h5", n) for n in range(1, 7)]
    words = [TIMELOOM, "catalogue", "add", path, *traces]
    others = [subprocess.Popen(words, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    with ThreadPoolExecutor(6) as pool:
        numbers = list(pool.map(lambda trace: Catalogue(path).add(trace, {}), traces * 2))
    assert numbers == [int(word) for other in others for word in other.communicate()[0].split()]
    assert (Catalogue(path).runs().count, Catalogue(path).profile().total) == (6, 60 + 21)


def test_names_stay_text_in_sql_and_csv(catalogue, tmp_path):
    odd = "=1'); DROP TABLE runs; --100%"
    catalogue.add(timed(tmp_path / "a.h5", 1, odd), {"version": odd, "a'b": "x_y"})
    catalogue.add(timed(tmp_path / "b.h5", 2, "a_b"), {"version": "xzy"})
    assert (catalogue.functions("%"), catalogue.functions("A_")) == ([odd], ["a_b"])
    assert catalogue.runs(Which(search="x_y")).count == catalogue.runs(Which({"a'b": "x_y"})).count == 1
    for words in (["history", str(catalogue.path), odd], ["list", str(catalogue.path)]):
        text = CliRunner().invoke(command, [*words, "--format", "csv"]).stdout
        assert {row["version"] for row in csv.DictReader(text.splitlines())} == {f"'{odd}", "xzy"}


def test_an_older_catalogue_is_migrated_and_a_newer_one_refused(catalogue, tmp_path, monkeypatch):
    catalogue.add(timed(tmp_path / "a.h5", 1), {})
    steps = schema.MIGRATIONS
    with monkeypatch.context() as later:
        later.setattr(schema, "MIGRATIONS", [*steps, ("ALTER TABLE runs ADD note DEFAULT 'x'",)])
        assert Catalogue(catalogue.path).runs().count == 1
    assert sql(catalogue.path, "SELECT note FROM runs") == [("x",)]
    with pytest.raises(TimeloomError, match=rf"runs.sqlite is a catalogue of version {len(steps) + 1}"):
        catalogue.runs()


def test_other_files_are_refused_and_left_alone(tmp_path):
    sql(tmp_path / "theirs.db", "CREATE TABLE runs (a)")
    for path in (tmp_path / "theirs.db", timed(tmp_path / "a.h5", 1)):
        before = path.read_bytes()
        with pytest.raises(TimeloomError, match="is not a catalogue"):
            Catalogue(path)
        assert path.read_bytes() == before
    with pytest.raises(TimeloomError, match="there is no catalogue"):
        Catalogue(tmp_path / "typo.sqlite", create=False)


def test_the_verb_adds_what_it_can_and_prints_a_history(tmp_path):
    def verb(*words):
        return CliRunner().invoke(command, [words[0], str(tmp_path / "c.sqlite"), *map(str, words[1:])])

    (tmp_path / "bad.h5").write_bytes(b"\x01\x02")
    done = verb("add", tmp_path / "bad.h5", timed(tmp_path / "1.h5", 100), "--version", "1")
    assert done.stdout == "1\n" and "1 of 2 traces were not added" in str(done.exception)
    verb("add", timed(tmp_path / "2.h5", 150), "--version", "2", "--label", "cc=gcc")
    assert "+50.0%" in verb("history", "work").stdout
    assert json.loads(verb("history", "--format", "json").stdout)["points"][1]["median"] == 160
    assert "cc=gcc" in verb("list", "gcc").stdout
    assert verb("remove", 1).exit_code == 0
    assert json.loads(verb("list", "--format", "json").stdout)["count"] == 1
    assert (
        verb("restore", 1).exit_code
        == verb("relabel", 1, 2, "--workload", "w", "--drop", "cc").exit_code
        == 0
    )
    assert [
        run["labels"]["workload"] for run in json.loads(verb("list", "--format", "json").stdout)["runs"]
    ] == ["w"] * 2
    assert "cc=gcc" not in verb("list").stdout
