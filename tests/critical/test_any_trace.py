"""Whatever a trace holds, however little sense it makes, its path is whole and its replay ends."""

import random
from itertools import pairwise

import pytest
from small_blocks import NAMES, add_waits, building, random_life
from synthetic import plain_flat, plain_paths, random_events, write_trace

import timeloom
from timeloom.formats.model import NONE, Need
from timeloom.formats.store.schema import Collectives, Dependencies, Holds, Role, TaskSteps


def random_orderings(chance, threads, end):
    def times(count):
        return sorted(chance.randint(0, end) for _ in range(count))

    def thread():
        return chance.randrange(threads)

    needs, holds, steps, parts = [], [], [], []
    for _ in range(30):
        start, until = times(2)
        needs.append((chance.choice(list(Need)), thread(), start, thread(), until, chance.randint(0, until)))
        holds.append((thread(), *times(2), chance.randrange(3), chance.randrange(2)))
        suspended, ready, start, until = times(4)
        lane, waker = (chance.choice([NONE, thread()]) for _ in range(2))
        steps.append((thread(), start, until, lane, chance.choice([NONE, suspended]), ready, waker))
        parts.append((0, chance.randrange(8), chance.choice(list(Role)), thread(), *times(2)))
    return (
        Dependencies.of_rows(needs),
        Holds.of_rows(holds),
        TaskSteps.of_rows(steps),
        Collectives.of_rows(parts),
    )


@pytest.mark.parametrize("seed", range(25))
def test_steps_and_rows_add_up_to_the_duration(tmp_path, seed):
    chance = random.Random(seed)
    lives = [random_life(chance, chance.choice([40, 400])) for _ in range(chance.randint(1, 4))]
    add_waits(chance, lives, chance.choice([0, 10, 200]))
    end = min(life.end for life in lives)
    with building(tmp_path / "run.h5", lives, chance.choice([8, 64])) as builder:
        *orderings, parts = random_orderings(chance, len(lives), end)
        for rows in chance.sample(orderings, chance.randint(0, 3)):
            builder.add_orderings(rows)
        builder.add_operations(parts)
    window = chance.choice([{}, {"start": end // 3, "end": 2 * end // 3}])
    with timeloom.open(tmp_path / "run.h5") as trace:
        for what_if in (None, {chance.choice(NAMES): 1, "[dx]": 0.5}):
            result = trace.critical_path(what_if, **window)
            steps = list(result.steps)
            assert steps[0].start == result.start and sum(step.duration for step in steps) == result.duration
            assert all(one.start + one.duration == other.start for one, other in pairwise(steps))
            assert sum(row.on_path for row in result.rows) == result.duration
            assert all(row.on_path <= row.inclusive <= result.duration for row in result.rows)
            lengths = [gain.predicted for gain in result.gains] + [result.predicted or 0]
            assert 0 <= min(lengths) <= max(lengths) <= result.duration


@pytest.mark.parametrize("seed", range(3))
def test_the_path_of_one_thread_is_its_profile(tmp_path, seed):
    events = random_events(seed, 150_000)
    flat = plain_flat(plain_paths(events))
    with timeloom.open(write_trace(tmp_path / "run.h5", events)) as trace:
        result = trace.critical_path()
        rows = {row.name: (row.on_path, row.inclusive) for row in result.rows if row.name != "[unlogged]"}
        assert rows == {name: figures[1:] for name, figures in flat.items()}
        for gain in result.gains:
            assert gain.gain == pytest.approx(flat[gain.name][2] / 2, abs=1e-3 * result.duration)
    assert result.gains
