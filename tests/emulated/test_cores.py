"""Several CPUs, with files of sysfs covered as a container or two types of core would have them."""

import pytest
from support import rows_by_name

pytestmark = pytest.mark.emulated

CPUS = 2
TURNS = 100_000_000
# Each CPU seems to have a unit of its own.
BIG_LITTLE = """
devices=/sys/bus/event_source/devices
mkdir /tmp/units
for cpu in 0 1; do
    unit=/tmp/units/type$cpu
    mkdir $unit; cp -r $devices/armv8*/type $devices/armv8*/events $devices/armv8*/format $unit
    echo $cpu > $unit/cpus
done
cp -r /tmp/units .units; rm -r /tmp/units
mount --bind .units $devices
"""


def test_two_types_of_core_both_count_cycles(guest):
    run = guest.record(f"{guest.program('known_loop.c')} {TURNS} 0 1", before=BIG_LITTLE, user="nobody")
    cycles, clock = (rows_by_name(run.profile("--metric", name))["spin"] for name in ("cycles", "cpu-clock"))
    assert cycles["basis"] == "sampled"
    assert cycles["exclusive"] >= 0.95 * 4 * TURNS
    assert clock["exclusive"] >= 0.95 * 4 * TURNS
    assert run.counts["instructions:u"]["value"] >= 4 * TURNS


@pytest.mark.parametrize("events", [1, 12])
def test_an_event_of_one_type_is_scaled_for_its_turns_alone(guest, events):
    names = [f"type1/cpu_cycles/{'u' * count}" for count in range(1, events + 1)]
    program = f"{guest.program('known_loop.c')} {TURNS} 0 1"
    run = guest.record(f"-F 499 -e {','.join(names)} {program}", before=BIG_LITTLE)
    profile, count = run.profile("--metric", names[-1]), run.counts[names[-1]]
    assert profile["basis"] == ("sampled" if events == 1 else "estimated")
    assert count["coverage"] == pytest.approx(min(1, 7 / events), abs=0.1)
    assert profile["total"] == pytest.approx(count["value"], rel=0.15)
    assert 0.95 * 2 * TURNS < count["value"] < 0.8 * run.counts["task-clock"]["value"]


def test_two_types_of_core_tell_of_threads_too_brief_for_a_sample(guest):
    script = f"for n in $(seq 40); do {guest.program('known_loop.c')} 1000000; done"
    run = guest.record(f"-c 500000000 sh -c '{script}'", before=BIG_LITTLE, user="nobody")
    assert "in threads too brief to get a sample" in run.summary


def test_a_container_that_renumbers_its_cpus_is_sampled(guest):
    covered = "echo 0 > .online; mount --bind .online /sys/devices/system/cpu/online"
    run = guest.record(f"{guest.program('known_loop.c')} {TURNS}", prefix="taskset -c 1", before=covered)
    assert rows_by_name(run.profile())["spin"]["exclusive"] >= 0.95 * 2 * TURNS
