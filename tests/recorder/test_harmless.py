"""A recorded program runs as it would have, however little space it leaves and whatever its libc is."""

import os
import resource
import signal
import subprocess
import sys
import time

import pytest
from elftools.elf.elffile import ELFFile
from probing import LOGGED, SUMMARIZED, built, logged, spooling
from support import TIMELOOM, rows_by_name, run, timeloom, timeloom_json

from timeloom.formats.base.libraries import library

HOOKS = "-finstrument-functions"
PRELOADED = ["probe", "waits", "heap"]


def most_stack(program, environment):
    """The most bytes that small_stack.c can take."""
    fits, fails = 0, 16384
    while fails - fits > 64:
        tried = (fits + fails) // 2
        crashed = run(program, tried, env=environment, status=None).returncode
        fits, fails = (fits, tried) if crashed else (tried, fails)
    return fits


@pytest.mark.parametrize(
    ("flags", "options"), [((), ()), ((HOOKS,), ()), ((), ("--heap", "--locks", "--io"))]
)
def test_a_small_stack_is_left_to_the_program(tmp_path, build, flags, options):
    program, trace = build("small_stack.c", "-O1", *flags), tmp_path / "run.h5"
    space = most_stack(program, os.environ) - 512
    assert space > 8000
    assert timeloom("record", "-o", trace, *options, "--", program, space).stdout == "ok\n"
    if flags:
        assert rows_by_name(timeloom_json("profile", trace))["grab"]["calls"] == 1
    if options:
        assert (
            rows_by_name(timeloom_json("profile", trace, "--metric", "heap-live"))["grab"]["exclusive"] == 10
        )


def test_what_is_preloaded_needs_only_libc_and_little_of_each_stack():
    thread_local = 0
    for part in PRELOADED:
        with library(part).open("rb") as file:
            elf = ELFFile(file)
            thread_local += sum(segment["p_memsz"] for segment in elf.iter_segments("PT_TLS"))
            needed = {tag.needed for tag in elf.get_section_by_name(".dynamic").iter_tags("DT_NEEDED")}
        assert {name for name in needed if not name.startswith("ld-linux")} <= {
            "libc.so.6",
            "libtimeloom-probe.so",
        }
    assert thread_local <= 384


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("in_library", [False, True])
def test_code_that_the_loader_runs_is_counted(tmp_path, build, compiler, in_library):
    flags = "-O1", "-fno-inline", HOOKS
    if in_library:
        flags += (
            "-DUSER",
            build("ifunc_resolver.c", *flags, "-DLIBRARY", "-shared", "-fPIC", compiler=compiler),
        )
    calls, output = logged(tmp_path, build("ifunc_resolver.c", *flags, compiler=compiler))
    assert output == "2\n"
    assert calls.flat == dict.fromkeys(["main", "step", "add_one", "choose", "before_libc"], 1)
    assert calls.complete


@pytest.mark.parametrize("preloaded", [False, True])
def test_the_probe_does_not_use_the_programs_libc_functions(tmp_path, build, preloaded):
    flags = "-fno-builtin", "-w", HOOKS
    with spooling(tmp_path) as (spool, environment):
        if preloaded:
            environment["LD_PRELOAD"] += f":{build('own_libc.c', *flags, '-DSHIM', '-shared', '-fPIC')}"
        program = build("own_libc.c", *flags, "-DUSER" if preloaded else "-rdynamic")
        assert run(program, env=environment).stdout == "same\n"
    calls = built(spool)
    assert (calls.tree, calls.warnings) == ({"main": 1, "main/check": 1001}, "")


def limited_to(size):
    return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_AS, (size, size))}


@pytest.mark.parametrize(
    ("threads", "each", "space", "policy"),
    [
        (2000, 0, 8 << 30, LOGGED),
        (1500, 1200, 600 << 20, LOGGED),
        (300, 50, 600 << 20, SUMMARIZED),
        pytest.param(10_000, 100, resource.RLIM_INFINITY, LOGGED, marks=pytest.mark.long),
    ],
)
def test_many_threads_start_and_lose_nothing(tmp_path, build, threads, each, space, policy):
    program = build("live_threads.c", "-O1", HOOKS, "-pthread")
    calls, _ = logged(tmp_path, program, threads, each, policy=policy, **limited_to(space))
    assert (calls.flat["body"], calls.flat.get("work", 0)) == (threads, threads * each)
    assert calls.complete


def test_a_program_with_hardly_any_address_space_keeps_it(tmp_path, build):
    calls, _ = logged(
        tmp_path, build("live_threads.c", "-O1", HOOKS, "-pthread"), 100, **limited_to(20 << 20)
    )
    assert not calls.complete
    assert "lack of memory" in calls.warnings


def test_locking_all_memory_does_not_lock_a_long_view(tmp_path):
    script = "import ctypes, resource\nctypes.CDLL(None).mlockall(3)\n"
    script += "import threading\ndef work():\n    for _ in range(100): (lambda: 0)()\n"
    script += "threading.stack_size(1 << 16)\nbarrier = threading.Barrier(101)\n"
    script += "for _ in range(100): threading.Thread(target=lambda: (work(), barrier.wait())).start()\n"
    script += "barrier.wait()\nprint(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)"
    calls, peak = logged(tmp_path, "sh", "-c", '"$@"; :', "sh", sys.executable, "-c", script)
    assert calls.flat["work"] == 100
    assert int(peak) << 10 < 100 * (4 << 20)


@pytest.mark.parametrize(
    "options", [["--no-throttle"], ["--exclude", "nothing"], ["--no-throttle", "--heap"]]
)
def test_the_program_goes_on_and_counts_while_the_recorder_is_stopped(tmp_path, build, options):
    program, trace, many = build("stops_recorder.c", "-O1", HOOKS), tmp_path / "run.h5", 1_000_000
    command = [
        TIMELOOM,
        "record",
        "-o",
        trace,
        *options,
        "--",
        program,
        str(many),
        *["heap"] * ("--heap" in options),
    ]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as recorder:
        assert recorder.stdout.read(1) == b"!"
        recorder.send_signal(signal.SIGSTOP)
        try:
            os.waitpid(recorder.pid, os.WUNTRACED)
            recorder.stdin.write(b"!")
            assert run("timeout", 60, "head", "-c1", stdin=recorder.stdout).stdout == "!"
        finally:
            recorder.send_signal(signal.SIGCONT)
        time.sleep(0.3)
        recorder.stdin.write(b"!")
    assert recorder.returncode == 0
    rows = rows_by_name(timeloom_json("profile", trace, "--metric", "time"))
    assert (rows["tick"]["calls"], rows["first_seen_late"]["calls"]) == (many + 2000, 2)
    info = timeloom("info", trace).stdout
    assert "stopped or stuck" in info
    assert "size limit" not in info
    assert not timeloom_json("info", trace)["complete"]


def test_an_error_handler_may_throw_through_an_mpi_call(tmp_path, build):
    program = build("mpi_throws.cpp", compiler="mpicxx.mpich")
    calls, _ = logged(tmp_path, program)
    assert calls.tree == {"MPI_Init": 1, "MPI_Send": 2, "MPI_Barrier": 2, "MPI_Finalize": 1}
