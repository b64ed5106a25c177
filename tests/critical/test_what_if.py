"""Predictions for made-up programs, against running them changed on the same made-up machine."""

import random

import pytest
from small_blocks import small_blocks
from toy_machine import MS, Machine, call, side_by_side

import timeloom

NAMES = ["a", "b", "c", "d"]
POLL = [("call", "poll_disk", [("sleep", 35 * MS)])]
TWO_PATHS = 10 * [
    call("prepare", 10),
    *side_by_side(POLL, POLL, POLL, [call("checksum", 30)], [call("decode", 40)]),
]


def random_work(chance, depth=0, locks=(0, 1)):
    """Locks are taken in the order of their numbers, so nothing deadlocks."""
    steps = []
    for _ in range(chance.randint(1, 3)):
        verb = chance.choice(["work", "sleep", *["call"] * 2 * (depth < 3), *["lock"] * bool(locks)])
        if verb == "call":
            steps.append((verb, chance.choice(NAMES), random_work(chance, depth + 1, locks)))
        elif verb == "lock":
            place = chance.randrange(len(locks))
            steps.append(("work", chance.randint(1, MS)))  # Threads that leave a barrier together would tie.
            steps.append((verb, locks[place], random_work(chance, depth + 1, locks[place + 1 :])))
        else:
            steps.append((verb, chance.randint(MS, 9 * MS)))
    return steps


def random_program(chance, locks):
    size = chance.randint(2, 4)
    threads = [[] for _ in range(size)]
    for _ in range(chance.randint(1, 6)):
        meeting = chance.choice(["barrier", "ring", None])
        for rank, steps in enumerate(threads):
            steps += random_work(chance, locks=locks)
            if meeting == "barrier":
                steps.append(("barrier", 0, size))
            elif meeting:
                steps += [("send", (rank + 1) % size), *random_work(chance, locks=locks), ("receive", rank)]
    return [*(call(name, 1) for name in NAMES), *side_by_side(*threads), *random_work(chance)]


def predicted(path, machine, what_if, **options):
    with timeloom.open(machine.write(path, **options)) as trace:
        return trace.critical_path(what_if)


@pytest.mark.parametrize("locks", [(), (0, 1)])
@pytest.mark.parametrize("seed", range(12))
def test_a_prediction_is_what_the_changed_program_takes(tmp_path, seed, locks):
    chance = random.Random(seed)
    program = random_program(chance, locks)
    what_if = {name: chance.choice([0.25, 0.5, 0.9]) for name in chance.sample(NAMES, chance.randint(1, 2))}
    machine = Machine(program)
    with small_blocks(chance.choice([8, 64])):
        result = predicted(tmp_path / "run.h5", machine, what_if)
    assert result.duration == machine.length == sum(row.on_path for row in result.rows)
    assert result.unexplained == 0 and result.basis == "estimated"
    assert result.predicted == pytest.approx(Machine(program, what_if).length, rel=1e-3)


def test_the_largest_function_is_not_worth_tuning(tmp_path):
    result = predicted(tmp_path / "run.h5", Machine(TWO_PATHS), None)
    rows = {row.name: (round(row.on_path / MS), round(row.total / MS)) for row in result.rows}
    del rows["[unlogged]"]
    assert rows == {"decode": (400, 400), "prepare": (100, 100), "poll_disk": (0, 1050), "checksum": (0, 300)}
    gains = {gain.name: round(gain.gain / MS) for gain in result.gains}
    assert gains == {"decode": 50, "prepare": 50, "poll_disk": 0, "checksum": 0}
    steps = [(step.name, step.tid) for step in result.steps if step.duration > MS]
    assert steps == [step for turn in range(10) for step in (("prepare", 1), ("decode", 6 + 5 * turn))]
    assert (result.basis, result.predicted, result.warnings) == ("exact", None, [])


@pytest.mark.parametrize("cores", [1, 2, 3])
def test_work_off_the_path_gains_where_cores_are_short(tmp_path, cores):
    program = side_by_side([call("long", 100)], [call("short", 60)], [call("other", 60)])
    result = predicted(tmp_path / "run.h5", Machine(program, cores=cores), {"short": 0.5})
    really = Machine(program, {"short": 0.5}, cores).length
    assert result.cores == cores and result.predicted == pytest.approx(really, rel=0.01)
    assert (result.duration - result.predicted > 10 * MS) == (cores < 3)


def test_a_program_that_keeps_to_fewer_cores_than_it_may_use_is_replayed_on_those(tmp_path):
    machine = Machine(side_by_side([call("one", 50)], [call("two", 50)]), cores=1)
    machine.cores = 8
    result = predicted(tmp_path / "run.h5", machine, {"one": 0.5})
    assert result.cores == 1 and result.predicted == pytest.approx(75 * MS, rel=0.01)


def test_a_lock_that_hardly_anyone_waited_for_comes_to_limit_the_gain(tmp_path):
    worker = 50 * [call("outside", 3), ("lock", 0, [call("inside", 2)])]
    result = predicted(tmp_path / "run.h5", Machine(side_by_side(worker, worker)), {"outside": 0.5})
    assert round(result.duration / MS) == 252 and round(result.predicted / MS) == 202


def test_a_thread_that_polls_until_it_is_told_to_stop_holds_nothing_up(tmp_path):
    program = [("spawn", "monitor", 50 * [("sleep", 2 * MS)]), call("solve", 99), ("join", "monitor")]
    result = predicted(tmp_path / "run.h5", Machine(program), {"solve": 0.5})
    assert result.rows[0].name == "solve" and result.predicted == pytest.approx(50.5 * MS, rel=0.01)


def test_waits_with_no_known_cause_are_owned_up_to_with_the_options_that_tell(tmp_path):
    producer, consumer = 20 * [call("produce", 5), ("send", 0)], 20 * [("receive", 0), call("consume", 2)]
    result = predicted(tmp_path / "run.h5", Machine(side_by_side(producer, consumer)), None, told=False)
    assert result.unexplained == pytest.approx(62 * MS, rel=0.01)
    assert "For 61% of the path" in result.warnings[0] and "Record with --locks --io" in result.warnings[0]


def test_a_prediction_that_rests_on_such_waits_says_how_far_off_it_could_be(tmp_path):
    result = predicted(tmp_path / "run.h5", Machine(TWO_PATHS), {"decode": 0.5}, told=False)
    assert round(result.predicted / MS) == 450 and "could gain 100.0 ms" in result.warnings[0]
    gains = predicted(tmp_path / "ranked.h5", Machine(TWO_PATHS), None, told=False).gains
    assert {gain.name: round(gain.at_most / MS) for gain in gains if gain.at_most} == {"decode": 100}


def test_of_two_threads_that_end_at_one_instant_neither_gains_alone(tmp_path):
    machine = Machine(side_by_side([call("left", 40)], [call("right", 40)]))
    assert [gain.gain for gain in predicted(tmp_path / "run.h5", machine, None).gains] == [0, 0]
