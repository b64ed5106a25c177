"""Predicting a large run from small ones."""

import json

import numpy as np
import pytest
from support import in_process, timeloom

from timeloom.analysis.forecast.growth import counts_at, factors_at
from timeloom.analysis.forecast.larger import larger
from timeloom.analysis.forecast.visits import read_visits
from timeloom.formats.query.trace import Trace


def estimate(*arguments):
    return json.loads(in_process("estimate", "--format", "json", *arguments).stdout)


@pytest.mark.parametrize(
    "law",
    [
        lambda n: 7,
        lambda n: 3 * n,
        lambda n: n * n,
        lambda n: 6 * n ** (2 / 3),
        lambda n: 2 * (n - 1),
        lambda n: n * (n - 1),
        lambda n: n * np.log2(n),
        lambda n: 5 * n + 12,
    ],
)
def test_two_sizes_give_the_usual_laws_exactly(law):
    sizes = np.array([16.0, 64.0])
    least, likely, most = counts_at(sizes, np.array([[law(n)] for n in sizes], float), 4096)[:, 0]
    assert likely == pytest.approx(law(4096)) and least <= likely <= most


@pytest.mark.parametrize("seed", range(20))
def test_a_third_size_finds_a_large_constant_and_two_give_a_range_that_holds_it(seed):
    chance = np.random.default_rng(seed)
    constant, each, power = chance.integers(1, 5000), chance.integers(1, 9), chance.integers(1, 3)
    sizes = np.array([10.0, 20, 40])
    counts, wanted = (constant + each * sizes**power)[:, None], constant + each * 640.0**power
    assert counts_at(sizes, counts, 640)[1, 0] == pytest.approx(wanted)
    if power == 1:
        least, _, most = counts_at(sizes[1:], counts[1:], 640)[:, 0]
        assert least <= wanted * 1.001 and wanted <= most * 1.001


def test_noise_in_short_runs_is_not_taken_for_a_steep_law():
    sizes = np.array([1.0, 2.0])
    assert factors_at(sizes, np.array([20e6, 50e6]), 32)[1] == 16
    assert factors_at(sizes, np.array([1e9, 8.2e9]), 32)[1] == 16**3


@pytest.fixture(scope="module")
def runs(build, tmp_path_factory):
    folder, program = tmp_path_factory.mktemp("sizes"), build("mesh.c", "-O2", "-finstrument-functions")
    for cells in (100, 400, 6400):
        timeloom("record", "-o", folder / f"{cells}.h5", "--", program, cells)
    return folder


def test_each_function_grows_in_its_own_way(runs):
    found = estimate(runs / "400.h5", runs / "100.h5", "--sizes", "400,100", "--at", 6400)
    calls = {row["name"]: row["calls"] for row in found["rows"]}
    assert calls == {"main": 1, "step": 10, "edge": 10 * 80, "cell": 10 * 6400, "flux": 10 * 6480}
    with Trace(runs / "6400.h5") as real:
        assert found["events_range"][0] <= found["events"] == real.events <= found["events_range"][1]
        assert found["file_bytes"] == pytest.approx(real.store.bytes, rel=0.3)


def test_a_stall_in_calls_that_multiply_does_not_lengthen_them_too(runs):
    with Trace(runs / "100.h5") as small, Trace(runs / "400.h5") as medium:
        seen = [read_visits(small, 2), read_visits(medium, 2)]
    flux = [region.name for region in seen[1].regions].index("flux")
    for run, stall in zip(seen, (1e5, 1e8), strict=True):
        run.spent[1, [region.name for region in run.regions].index("flux")] = stall
    grown = larger(seen, (100, 400), 4e6).likely
    assert grown.exclusive[flux] == pytest.approx(seen[1].spent[:, flux].sum() * 1e4, rel=0.06)


def test_the_filter_is_for_the_large_run(runs, tmp_path):
    small = runs / "100.h5", runs / "400.h5", "--sizes", "100,400", "--budget", "5MB"
    assert not any(row["filtered"] for row in estimate(*small, "--at", 800)["rows"])
    found = estimate(*small, "--at", "1e7", "--write-filter", tmp_path / "rules")
    assert "EXCLUDE flux" in (tmp_path / "rules").read_text() and found["without_proposal"]["events"] > 1e8


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "--sizes and --at"),
        (["--sizes", "1,2"], "go together"),
        (["--sizes", "1", "--at", "4"], "has 1 for 2 files"),
        (["--sizes", "2,2", "--at", "4"], "one size"),
        (["--sizes", "1,two", "--at", "4"], "not a size"),
        (["--sizes", "1,2", "--at", "nan"], "not a size"),
        (["--sizes", "1,2", "--at", "1e50"], "more calls than can be counted"),
    ],
)
def test_bad_sizes_get_one_sentence(runs, words, message):
    (line,) = in_process("estimate", runs / "100.h5", runs / "400.h5", *words, status=2).stderr.splitlines()
    assert message in line
