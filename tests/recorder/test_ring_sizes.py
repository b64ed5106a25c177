"""Which CPUs are sampled, and how much memory their rings lock."""

import os
import random
import re
import sys
from dataclasses import replace

import pytest
from sampling import plan_for, sample
from support import lacking, require, timeloom

from timeloom.recorder import doctor
from timeloom.recorder.machine import ranks_on_host
from timeloom.recorder.sampling import rings
from timeloom.recorder.sampling import sampler as sampler_module
from timeloom.recorder.sampling.rings import all_cpus, locked_bytes, ring_sizes
from timeloom.recorder.sampling.sampler import LARGEST_STACK, Sampler, buffer_sizes

MIB = 1 << 20
NODE = list(range(128))


@pytest.fixture
def two_cpus():
    if len(cpus := sorted(os.sched_getaffinity(0))) < 2:
        lacking("this needs two CPUs")
    return cpus[0], cpus[-1]


def burning_on(cpu):
    return require("taskset"), "-c", str(cpu), sys.executable, "-S", "-c", "sum(range(20_000_000))"


def test_sizes_are_powers_of_two_that_favour_home_and_end_at_the_least():
    for seed in range(300):
        chance = random.Random(seed)
        cpus = list(range(chance.choice([1, 2, 8, 128, 768])))
        home = set(chance.sample(cpus, chance.choice([1, len(cpus), chance.randint(1, len(cpus))])))
        choices = list(ring_sizes(chance.randint(MIB, 99 * MIB), cpus, home, chance.choice([1, 3, 128])))
        assert list(choices[0]) == cpus and set(choices[-1]) == home, seed
        assert locked_bytes(choices[-1]) == min(map(locked_bytes, choices)), seed
        for sizes in choices:
            assert all(size.bit_count() == 1 for size in sizes.values()), seed
            assert {sizes[cpu] for cpu in home} == {max(sizes.values())}, seed


@pytest.mark.parametrize("home", [{5}, set(NODE)], ids=["bound", "unbound"])
@pytest.mark.parametrize("limit", [None, 8 * MIB])
def test_a_recorder_for_each_of_128_ranks_samples_every_cpu_in_little_memory(monkeypatch, home, limit):
    monkeypatch.setattr(sampler_module, "lockable", lambda cpus, sharers: limit)
    buffers = next(buffer_sizes(replace(plan_for(), sharers=128), NODE, home))
    assert list(buffers) == NODE
    assert locked_bytes({cpu: buffer.ring for cpu, buffer in buffers.items()}) <= (limit or 17 * MIB)
    assert buffers[5].stack == LARGEST_STACK or len(home) > 1


@pytest.mark.parametrize(
    "environment, ranks",
    [
        ({}, 1),
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": "64", "SLURM_STEP_TASKS_PER_NODE": "1(x8)"}, 64),
        ({"MPI_LOCALNRANKS": "3"}, 3),
        ({"SLURM_STEP_TASKS_PER_NODE": "2(x300),128,7"}, 128),
        ({"LOCAL_WORLD_SIZE": "0"}, 1),
        ({"MPI_LOCALNRANKS": "many"}, 1),
    ],
)
def test_the_launcher_says_how_many_ranks_share_the_host(environment, ranks):
    assert ranks_on_host(environment) == ranks


def test_a_bound_rank_locks_little_on_other_cpus(two_cpus, tmp_path):
    plan_for()
    script = "while [ $PPID -gt 1 ] && ! grep perf_event /proc/$PPID/maps; do sleep 0.1; done"
    command = require("taskset"), "-c", two_cpus[0], sys.executable, "-m", "timeloom"
    environment = os.environ | {"OMPI_COMM_WORLD_LOCAL_SIZE": "1024"}
    maps = timeloom("record", "-o", tmp_path / "t.h5", "sh", "-c", script, command=command, env=environment)
    *others, own = sorted(int(b, 16) - int(a, 16) for a, b in re.findall(r"(?m)^(\w+)-(\w+)", maps.stdout))
    assert len(others) == len(all_cpus()) - 1 and max(others) <= 128 << 10 < own


class BoundSampler(Sampler):
    def _home(self):
        return {min(os.sched_getaffinity(0))}


def test_a_program_that_leaves_its_cpus_is_still_sampled(two_cpus, tmp_path):
    trace = sample(tmp_path, *burning_on(two_cpus[1]), sampler=BoundSampler)
    assert trace.samples > 50


def test_with_no_memory_for_other_cpus_the_time_spent_there_is_told(two_cpus, tmp_path, monkeypatch):
    monkeypatch.setattr(sampler_module, "lockable", lambda cpus, sharers: 64 << 10)
    samplers = []
    sample(
        tmp_path,
        *burning_on(two_cpus[1]),
        sampler=lambda *given: samplers.append(BoundSampler(*given)) or samplers[0],
    )
    (notice,) = samplers[0].notices
    assert notice.missing and int(re.search(r"leave out (\d+)%", notice.text)[1]) > 80


def test_a_list_of_cpus_that_is_not_the_kernels_is_not_believed(two_cpus, tmp_path, monkeypatch):
    real = all_cpus()
    (tmp_path / "cpu").symlink_to(rings.CPUS)  # The list then lies on another file system than its folder.
    monkeypatch.setattr(rings, "CPUS", tmp_path / "cpu")
    monkeypatch.setattr(rings, "listed_cpus", lambda path: [0])
    assert set(all_cpus()) >= set(real)
    assert sample(tmp_path, *burning_on(two_cpus[1])).samples > 50


@pytest.mark.parametrize("limit", [0, None])
def test_the_doctor_promises_no_stacks_where_nothing_can_be_locked(monkeypatch, limit):
    for module in (doctor, sampler_module):
        monkeypatch.setattr(module, "lockable", lambda *_: limit)
    assert doctor._stacks(plan_for()).available == (limit is None)
