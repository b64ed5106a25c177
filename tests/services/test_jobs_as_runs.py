"""A job is one run of a catalogue, in whatever order its files come."""

import random
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest
from team import write_job

from timeloom.formats.base.command_lines import program_of
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.opening import open_merged
from timeloom.services.catalogue import schema
from timeloom.services.catalogue.entries import read_entry
from timeloom.services.catalogue.store import Catalogue, Which


def merged(paths, target):
    open_merged(paths, keep=target).close()
    return target


def steps(catalogue):
    return [(point.version, point.values) for point in catalogue.history("step").points]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Each with its ranks."""
    folder = tmp_path_factory.mktemp("job")
    ranks = write_job(folder, [1, 20, 300, 4000])
    found = {path: {rank} for rank, path in enumerate(ranks)}
    found |= {merged(ranks, folder / "all.h5"): {0, 1, 2, 3}, merged(ranks[1:3], folder / "some.h5"): {1, 2}}
    return [(path, read_entry(path), held) for path, held in found.items()]


@pytest.mark.parametrize("seed", range(12))
def test_each_rank_counts_once_whatever_arrives(files, tmp_path, seed):
    catalogue, held = Catalogue(tmp_path / "runs.sqlite"), set()
    for path, entry, ranks in random.Random(seed).choices(files, k=8):
        assert catalogue.enter(entry, path, {"version": "1"}).run == 1
        held |= ranks
        run, cost = catalogue.run(1), sum([1, 20, 300, 4000][rank] for rank in held)
        assert (run.ranks, run.missing, run.complete) == (len(held), 4 - len(held), len(held) == 4)
        assert (run.totals[0].total, len(run.warnings) > 0 or run.complete) == (cost + 10 * len(held), True)
        assert sum("Missing" in text for text in run.warnings) == (len(held) < 4)
        assert {row.name: row.calls for row in catalogue.profile().rows} == dict.fromkeys(
            ("main", "step"), len(held)
        )
        assert steps(catalogue) == [("1", [cost if len(held) == 4 else None])]


def test_launches_with_one_name_stay_apart_and_a_late_rank_follows_a_relabelling(tmp_path):
    catalogue = Catalogue(tmp_path / "runs.sqlite")
    first, second = (write_job(tmp_path, [cost] * 3, started=10**18 + cost * 10**7) for cost in (100, 200))
    assert [catalogue.add(path, {"version": "x"}) for path in (first[0], second[0], second[1], first[2])] == [
        1,
        2,
        2,
        1,
    ]
    catalogue.relabel([1, 2], {"version": "1"})
    assert [catalogue.add(path, {"version": "x"}) for path in (second[2], first[1])] == [2, 1]
    assert steps(catalogue) == [("1", [300, 600])]
    assert catalogue.runs(Which({"host": "node2"})).count == 2
    catalogue.remove(1)
    catalogue.restore(1)
    assert [part.ranks for part in catalogue.parts(1)] == [[0], [1], [2]]


@pytest.mark.parametrize("kept", [True, False])
def test_the_ranks_in_a_catalogue_of_version_1_become_jobs(tmp_path, kept):
    donor = Catalogue(tmp_path / "donor.sqlite")
    for version, costs in enumerate(([10, 20, 30], [1, 2, 3], [5, 5, 5])):
        paths = write_job(tmp_path, costs, f"job{version}", 10**18 + version * 10**9)
        paths += [merged(paths, tmp_path / f"all{version}.h5")] * kept
        for path in paths:
            path = path.rename(path.with_name(f"{path.stem}-0123456789ab.h5"))
            donor.enter(
                replace(read_entry(path), share=None), path, {"version": str(min(version, 1)), "cc": "gcc"}
            )
            if not kept:
                path.unlink()
    with closing(sqlite3.connect(tmp_path / "runs.sqlite", isolation_level=None)) as old:
        old.executescript(f"{';'.join(schema.MIGRATIONS[0])}; PRAGMA user_version = 1")
        old.execute(f"PRAGMA application_id = {schema.APPLICATION_ID}")
        old.execute("ATTACH ? AS donor", [str(donor.path)])
        for table in ("runs", "labels", "metrics", "totals", "functions", "figures"):
            columns = ", ".join(row[1] for row in old.execute(f"PRAGMA main.table_info({table})"))
            old.execute(f"INSERT INTO {table} SELECT {columns} FROM donor.{table}")
    catalogue = Catalogue(tmp_path / "runs.sqlite")
    assert steps(catalogue) == [("0", [60]), ("1", [6, 15])]
    assert (catalogue.run(3).id, catalogue.run(3).ranks, catalogue.run(3).labels["cc"]) == (1, 3, "gcc")
    with pytest.raises(TimeloomError, match="part of the job that is run 1"):
        catalogue.remove(3)


@pytest.mark.parametrize(
    ("command", "ran", "program"),
    [
        ("./app -x in.py", "", "app"),
        ("mpirun -np 4 --mca btl self --oversubscribe ./ring data", "mpirun ring", "ring"),
        ("srun -N2 -p debug --mpi=pmix /opt/lmp -in melt", "srun", "lmp"),
        ("mpiexec -n 2 python3.12 -X dev -u src/train.py --lr 1", "", "train.py"),
        ("env A=1 taskset -c 0-3 timeout 5s python -m http.server", "", "http.server"),
        ("uv run pytest -q", "", "pytest"),
        ("java -Xmx1g -cp lib -jar target/shop.jar", "", "shop.jar"),
        ("sh -c cd_build;./solve_x", "", "solve"),
        ("python -c pass", "", "python"),
        ("mpirun --version", "", "mpirun"),
    ],
)
def test_the_default_workload_is_the_program_or_script(command, ran, program):
    assert program_of([word.replace("_", " ") for word in command.split()], ran.split()) == program
