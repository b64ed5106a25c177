"""The statistics of comparisons, on seeded synthetic runs."""

import numpy as np
import pytest

from timeloom.analysis.diff.noise import critical_value, run_intervals, sampling_intervals, typical

FIVE = np.array([30.0, 20, 25, 15, 10])
MANY = 100 / np.arange(1, 301)
TRIALS = 100


def with_total(parts):
    return np.concatenate([parts.sum(axis=0, keepdims=True), parts]).astype(float)


def side(chance, costs, runs=10, speed=0.0, own=0.02, drift=0.0, stalls=0.0):
    """Noise of each run's speed, of each function, of the whole side, and from stalls that add a half."""
    shape = len(costs), runs
    noise = chance.normal(0, drift) + chance.normal(0, speed, runs) + chance.normal(0, own, shape)
    return with_total(costs[:, None] * np.exp(noise) * np.where(chance.random(shape) < stalls, 1.5, 1))


def slowed(costs, row, factor=1.2):
    return np.where(np.arange(len(costs)) == row, costs * factor, costs)


def flagged(intervals):
    return np.flatnonzero((intervals.low > 0) | (intervals.high < 0)).tolist()


@pytest.mark.parametrize(
    ("risk", "freedom", "published"),
    [(0.05, 1, 12.706), (0.05, 2, 4.303), (0.01, 5, 4.032), (0.001, 10, 4.587), (0.05, None, 1.960)],
)
def test_critical_values_match_the_tables(risk, freedom, published):
    assert critical_value(risk, freedom) == pytest.approx(published, abs=0.001)


def test_one_wild_run_in_five_does_not_move_the_figure():
    assert typical(np.array([[10.0, 11, 900, 12, 9]])).tolist() == [11]


@pytest.mark.parametrize(
    ("costs", "alternated", "noise"),
    [
        (FIVE, True, {"runs": 3, "own": 0.1}),
        (FIVE, True, {"speed": 0.15, "stalls": 0.05}),
        (FIVE[:1], True, {"runs": 5, "speed": 0.15}),
        (MANY, True, {"runs": 5, "own": 0.2}),
        (FIVE, False, {"speed": 0.02, "drift": 0.06}),
    ],
)
def test_a_build_against_itself_seldom_has_any_significant_row(costs, alternated, noise):
    chance = np.random.default_rng(1)
    pairs = [(side(chance, costs, **noise), side(chance, costs, **noise)) for _ in range(TRIALS)]
    assert sum(bool(flagged(run_intervals(*pair, alternated=alternated))) for pair in pairs) <= 0.05 * TRIALS


@pytest.mark.parametrize(
    ("costs", "alternated", "noise"),
    [
        (FIVE, True, {"speed": 0.08, "stalls": 0.02}),
        (FIVE, False, {"runs": 5, "speed": 0.03, "drift": 0.02}),
        (MANY, True, {"speed": 0.05}),
    ],
)
def test_a_fifth_more_is_caught_and_blamed_on_that_function_alone(costs, alternated, noise):
    chance, right = np.random.default_rng(2), 0
    for trial in range(TRIALS):
        base, new = side(chance, costs, **noise), side(chance, slowed(costs, trial % 4), **noise)
        right += set(flagged(run_intervals(base, new, alternated=alternated))) - {0} == {1 + trial % 4}
    assert right >= 0.9 * TRIALS


def test_intervals_hold_the_true_change():
    chance, held = np.random.default_rng(3), 0
    truth = with_total(slowed(FIVE, 0, 1.5) - FIVE)
    for _ in range(TRIALS):
        base, new = side(chance, FIVE, speed=0.05), side(chance, slowed(FIVE, 0, 1.5), speed=0.05)
        intervals = run_intervals(base, new, alternated=True)
        held += ((intervals.low <= truth) & (truth <= intervals.high)).all()
    assert held >= 0.95 * TRIALS


def test_a_fifth_more_everywhere_is_drift_unless_turns_or_calls_rule_that_out():
    chance = np.random.default_rng(4)
    base, new = side(chance, FIVE), side(chance, FIVE * 1.2)
    assert flagged(run_intervals(base, new)) == []
    assert run_intervals(base, new).common == pytest.approx(0.2, abs=0.02)
    for evidence in ({"alternated": True}, {"recounted": {1, 2, 3}}, {"timed": False}):
        assert 0 in flagged(run_intervals(base, new, **evidence))


def test_twice_the_cost_everywhere_is_no_drift():
    chance = np.random.default_rng(5)
    assert flagged(run_intervals(side(chance, FIVE, 3), side(chance, FIVE * 2, 3))) == [0, 1, 2, 3, 4, 5]


def test_a_single_sample_in_every_run_is_not_significant():
    base, new = (with_total(np.array([[1000] * 3, [count] * 3])) for count in (0, 1))
    assert flagged(run_intervals(base, new, worth=1)) == []


def test_sampling_error_seldom_cries_wolf_and_finds_a_fifth_more():
    chance, alarms, found = np.random.default_rng(6), 0, 0
    counts = MANY * 20
    for _ in range(4 * TRIALS):
        base, same, slow = (with_total(chance.poisson(c)) for c in (counts, counts, slowed(counts, 0)))
        alarms += bool(flagged(sampling_intervals(base, same, (base + same).ravel())))
        found += 1 in flagged(sampling_intervals(base, slow, (base + slow).ravel()))
    assert alarms <= 0.05 * 4 * TRIALS
    assert found >= 0.95 * 4 * TRIALS
