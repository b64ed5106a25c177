"""OpenMP programs that were not rebuilt, under libgomp and under LLVM's runtime."""

import os
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from probing import LOGGED, SUMMARIZED, Calls, built, draining
from support import PROGRAMS, require, run

from timeloom.formats.model import LinkKind
from timeloom.formats.profiles.profile import profile
from timeloom.formats.query.links import link_batches
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import Links
from timeloom.recorder.preload import with_probe

both = pytest.mark.parametrize("compiler", ["gcc", "clang"])
ENVIRONMENT = {"OMP_WAIT_POLICY": "passive"}


@dataclass
class Recorded:
    path: Path
    calls: Calls
    output: str
    links: Links

    def count(self, construct):
        return sum(n for name, n in self.calls.flat.items() if name.startswith(f"!$omp {construct} @"))

    def times(self, construct):
        """Inclusive time by thread."""
        with Trace(self.path) as trace:
            return [
                sum(
                    row.inclusive
                    for row in profile(trace, Selection("time", threads=(thread,))).rows
                    if row.name.startswith(f"!$omp {construct} @")
                )
                for thread in range(len(trace.threads))
            ]


@pytest.fixture
def record(tmp_path):
    def recorded(*command, policy=LOGGED, **variables):
        with draining(tmp_path, policy) as (spool, drain):
            environment = with_probe(ENVIRONMENT | variables, drain.address)
            output = run(*command, env=environment, timeout=120).stdout
        calls = built(spool)
        with Trace(spool.trace) as trace:
            return Recorded(spool.trace, calls, output, Links.joined(list(link_batches(trace, (0, 1 << 62)))))

    return recorded


@pytest.fixture
def constructs(build):
    def program(compiler, *flags):
        return build("omp_constructs.c", "-O2", "-fopenmp", "-D_GNU_SOURCE", *flags, compiler=compiler)

    return program


def parallel_at(file, text):
    lines = (PROGRAMS / file).read_text().splitlines()
    return f"!$omp parallel @{file}:{next(n for n, line in enumerate(lines, 1) if text in line)}"


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
@pytest.mark.alone
def test_thread_0_of_the_graph_is_overloaded(build, record, compiler):
    # It has several times the work of any other, and on one CPU all are slowed alike.
    one_cpu = require("taskset"), "-c", min(os.sched_getaffinity(0))
    found = record(*one_cpu, build("graph.cpp", "-O2", "-fopenmp", compiler=compiler), 12000)
    assert found.calls.flat[parallel_at("graph.cpp", "#pragma omp")] == 4
    work = np.subtract(found.times("parallel"), found.times("implicit barrier"))
    busiest = found.calls.threads[work.argmax()]
    assert busiest.tid == busiest.pid
    assert found.links.source.tolist() == [work.argmax()] * 3


@both
@pytest.mark.parametrize("policy", [LOGGED, SUMMARIZED], ids=["logged", "summarized"])
def test_each_member_logs_its_share_of_each_construct(constructs, record, compiler, policy):
    found = record(constructs(compiler), "sharing", policy=policy)
    assert found.output == run(constructs(compiler), "sharing", env=ENVIRONMENT).stdout
    assert found.calls.flat[parallel_at("omp_constructs.c", "/* sharing */")] == 3
    assert found.calls.flat[parallel_at("omp_constructs.c", "/* inner */")] == 4
    assert [found.count(name) for name in ("parallel", "barrier", "critical")] == [18, 3, 3]
    assert found.count("for") >= 6
    assert "OpenMP" not in found.calls.warnings
    assert len(found.links) == (0 if policy.summarize else 4 * 2 + 3 * 2 + 3)


@both
def test_instrumented_functions_nest_in_the_regions(constructs, record, compiler):
    found = record(constructs(compiler, "-finstrument-functions"), "sharing")
    callers = Counter()
    for path, count in found.calls.tree.items():
        if path.endswith("/add"):
            constructs_above = [name.split()[1] for name in path.split("/") if name.startswith("!$omp")]
            callers[tuple(constructs_above[:1])] += count
            assert not {"barrier", "implicit", "critical"} & set(constructs_above)
    assert callers == {(): 1, ("parallel",): 235}
    assert not found.calls.warnings


@both
def test_tasks_keep_their_arguments_and_reductions(constructs, record, compiler):
    found = record(constructs(compiler), "tasks")
    assert int(found.output) == 190 + 1225 + 45
    assert (found.count("task"), found.count("taskwait"), found.count("parallel")) == (35, 1, 6)
    assert not found.calls.warnings


@both
def test_a_task_that_a_barrier_runs_is_work(constructs, record, compiler):
    found = record(constructs(compiler), "stolen")
    (path,) = [path for path in found.calls.tree if "!$omp task" in path]
    assert [name.split()[1] for name in path.split("/")] == ["parallel", "task"]
    work = np.subtract(found.times("parallel"), found.times("implicit barrier"))
    task = found.times("task")
    assert work[np.argmax(task)] >= max(task) > 0


@both
def test_waits_are_blamed_on_the_last_to_arrive_and_end_with_the_region(constructs, record, compiler):
    found = record(constructs(compiler), "late")
    links = found.links.where(np.argsort(found.links.start))
    assert set(links.kind) == {LinkKind.COLLECTIVE}
    late = [int(tid) for tid in found.output.split()[:4]]
    assert [found.calls.threads[source].tid for source in links.source] == np.repeat(late, 2).tolist()
    assert (links.waiting <= links.start).all()
    assert (links.start <= links.end).all()
    # The program sleeps for 0.4 s between its two regions, and that is nobody's wait.
    assert links.waiting[4:].min() - links.end[:4].max() > 0.1e9


@both
def test_every_barrier_of_a_long_run_is_matched(constructs, record, compiler):
    found = record(constructs(compiler), "many")
    assert len(found.links) == 5001
    assert not found.calls.warnings


@both
def test_a_cancelled_region_ends(constructs, record, compiler):
    found = record(constructs(compiler), "cancel", OMP_CANCELLATION="true")
    assert (int(found.output), found.count("parallel")) == (60, 60)


@both
def test_a_program_may_fork_after_a_region_and_exit_in_one(constructs, record, compiler):
    found = record(constructs(compiler), "ending")
    assert (int(found.output), found.count("parallel")) == (2, 5)


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_exceptions_caught_in_a_region_leave_it_open(build, record, compiler):
    found = record(build("omp_throws.cpp", "-O1", "-fopenmp", "-finstrument-functions", compiler=compiler))
    assert (int(found.output), found.count("parallel"), found.count("task")) == (12, 2, 2)
    assert len(found.links) >= 2
    assert not [path for path in found.calls.tree if "fail()/!$omp" in path]


def test_the_entry_points_of_old_compilers_are_logged(constructs, record):
    found = record(constructs("gcc"), "old")
    assert (int(found.output), found.count("parallel"), len(found.links)) == (33, 3, 2)


def test_fortran_is_logged(build, record):
    found = record(build("omp_sum.f90", "-O2", "-fopenmp"))
    assert (int(found.output), found.calls.flat[parallel_at("omp_sum.f90", "!$omp")]) == (5050, 3)


def library_of(compiler, name):
    return Path(run(require(compiler), f"-print-file-name={name}").stdout.strip())


def test_code_from_gcc_on_llvms_runtime_is_logged_once(constructs, record):
    found = record(constructs("gcc"), "sharing", LD_PRELOAD="libomp.so.5")
    assert found.output == run(constructs("gcc"), "sharing", env=ENVIRONMENT).stdout
    assert found.count("parallel") == 18
    assert all("@omp_constructs.c:" in name for name in found.calls.flat)


def test_each_library_reaches_its_own_copy_of_libgomp(build, record, tmp_path):
    shared = build("omp_plugin.c", "-O2", "-fopenmp", "-shared", "-fPIC", "-DEARLY")
    for name, file in (("private.so", shared), ("libgomq.so.1", library_of("gcc", "libgomp.so.1"))):
        (tmp_path / name).write_bytes(file.read_bytes().replace(b"libgomp.so.1", b"libgomq.so.1"))
    script = (
        "import ctypes, sys; own = ctypes.CDLL('private.so');"
        "other = ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL);"
        "print(own['members'](), other['members'](), own['members']())"
    )
    found = record(sys.executable, "-c", script, shared, LD_LIBRARY_PATH=str(tmp_path))
    assert (found.output.split(), found.count("parallel")) == (["7"] * 3, 15)


@pytest.mark.parametrize("variable", ["OMP_TOOL_LIBRARIES", "LD_PRELOAD"])
def test_the_users_own_ompt_tool_comes_first(build, constructs, record, variable):
    tool = build("omp_plugin.c", "-shared", "-fPIC", "-DTOOL")
    found = record(constructs("clang"), "sharing", **{variable: str(tool)})
    assert "tool started" in found.output
    assert "OMPT tool of its own" in found.calls.warnings
    assert not found.count("parallel")


@both
@pytest.mark.parametrize("policy", [LOGGED, SUMMARIZED], ids=["logged", "summarized"])
def test_each_member_waits_in_the_closing_barrier_until_the_region_ends(constructs, record, compiler, policy):
    found = record(constructs(compiler), "late", policy=policy)
    assert found.count("implicit barrier") == found.count("parallel") == 6
    assert sorted(found.times("implicit barrier"))[1] > 0.29e9  # Two of the three wait for a sleeper, twice.
    assert np.ptp(found.times("parallel")) < 0.3e9  # The pause between the regions is in no thread's.
    assert not found.calls.warnings


def test_libgomp_is_asked_for_no_barrier_that_the_program_lacks(build, record):
    counter = build("omp_barrier_counter.c", "-shared", "-fPIC")
    graph = build("graph.cpp", "-O2", "-fopenmp")
    found = record("sh", "-c", 'LD_PRELOAD="$LD_PRELOAD:$1" exec "$0" 100', graph, counter)
    assert "barrier" not in found.output
    assert found.count("implicit barrier") == 4
