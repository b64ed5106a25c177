"""Whole CPUs and permissions, where every process is the test's own."""

import pytest
from support import rows_by_name

pytestmark = pytest.mark.emulated

TURNS = 100_000_000
PERFMON = "setpriv --reuid=65534 --regid=65534 --clear-groups --inh-caps=+perfmon --ambient-caps=+perfmon"


def beside_a_rival(guest, **options):
    """The rival is there first, and spends its time in the kernel. It runs only once the program does."""
    program = f"{guest.program('known_loop.c')} {TURNS}"
    script = (
        "mkfifo go; (read word < go; exec dd if=/dev/urandom of=/dev/null bs=1M count=10) & "
        f"timeloom record --all-cpus -o run.h5 -- sh -c 'echo > go; exec {program}'"
        "; wait; rm go"
    )
    return guest.record("", prefix=f"{script}; exit;", **options)


@pytest.mark.short
def test_all_cpus_name_a_competing_process_and_the_kernels_functions(guest):
    run = beside_a_rival(guest)
    processes = {row["name"].split()[0]: row for row in run.profile("--by", "process")["rows"]}
    own = rows_by_name(run.profile("--thread", processes["known_loop"]["pid"]))
    # The interrupts add 2%, and 200 samples of so many short turns have a standard error of 1.5%.
    assert own["spin"]["exclusive"] == pytest.approx(2 * TURNS, rel=0.08)
    assert processes["dd"]["exclusive_samples"] > 20
    rival = rows_by_name(run.profile("--thread", processes["dd"]["pid"]))
    assert rival["vfs_read"]["module"] == "[kernel]"
    assert rival["vfs_read"]["inclusive"] > 0.8 * processes["dd"]["exclusive"]
    assert any("chacha" in name and row["exclusive"] for name, row in rival.items())
    assert run.counts["instructions"]["value"] >= 2 * TURNS + 0.9 * processes["dd"]["exclusive"]
    assert "task-clock" not in run.counts
    assert not any(thread["name"].startswith("timeloom-python") for thread in run.info["threads"])


def test_all_cpus_charge_the_reading_of_python_frames_to_its_own_thread(guest):
    program = f"{guest.program('known_loop.c')} {TURNS}"
    script = (
        "echo 'while True: pass' > busy.py; python3 busy.py & "
        f"timeloom record --all-cpus -o run.h5 -- {program}; kill $!"
    )
    run = guest.record("", prefix=f"{script}; exit;")
    threads = rows_by_name(run.profile("--by", "thread"))
    assert 0.01 < threads["timeloom-python"]["exclusive"] / run.counts["cycles"]["value"] < 0.05
    assert sum(row["exclusive"] for row in threads.values()) <= run.counts["cycles"]["value"]


def test_an_ordinary_user_gets_all_cpus_only_at_level_0(guest):
    refused = guest.run("timeloom record --all-cpus --duration 1s", user="nobody", status=125)
    assert "set kernel.perf_event_paranoid to 0" in (refused / "stderr").read_text()
    names = [
        row["name"]
        for row in beside_a_rival(guest, user="nobody", paranoid=0).profile("--by", "process")["rows"]
    ]
    assert {"dd", "known_loop"} <= {name.split()[0] for name in names}


@pytest.mark.parametrize("paranoid", [2, 3])
def test_cap_perfmon_gets_the_kernel_but_nothing_at_debians_level(guest, paranoid):
    run = guest.record(f"{guest.program('known_loop.c')} {TURNS // 10}", prefix=PERFMON, paranoid=paranoid)
    assert ("cycles" in run.counts) == (run.info["samples"] > 0) == (paranoid == 2)
    assert ("perf_event_paranoid is 3" in run.summary) == (paranoid == 3)
