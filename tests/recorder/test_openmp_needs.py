"""What OpenMP's threads needed of each other, beyond barriers."""

import pytest
from needing import needs_in
from support import run

from timeloom.formats.model import Need

both = pytest.mark.parametrize("compiler", ["gcc", "clang"])
PASSIVE = {"OMP_WAIT_POLICY": "passive"}
ASLEEP_NS = 19_000_000  # The least that a scene sleeps for.


@pytest.fixture
def scene(tmp_path, build, compiler):
    def needs(name):
        program = build("omp_needs.c", "-O2", "-fopenmp", compiler=compiler)
        rows = needs_in(tmp_path, program, "", name, options=["--no-sample"], env=PASSIVE)[1]
        assert len({id(row.source) for row in rows} | {id(row.target) for row in rows}) == 2
        # LLVM's runtime dismisses its worker and joins it.
        return rows[:-2] if compiler == "clang" else rows

    return needs


def from_first(row):
    return row.source.tid == row.source.pid


@both
def test_a_worker_is_idle_from_the_end_of_one_region_to_the_fork_of_the_next(scene):
    _, first, *later = rows = scene("regions")
    assert [(row.kind, from_first(row)) for row in rows] == [(Need.START, True)] * 4
    assert first.waiting == first.end
    for before, row in zip([first, *later], later, strict=False):
        assert before.end <= row.waiting < row.start - ASLEEP_NS


@pytest.mark.parametrize("compiler", ["clang"])
def test_a_worker_is_idle_until_its_runtime_dismisses_it(tmp_path, build, compiler):
    program = build("omp_needs.c", "-O2", "-fopenmp", compiler=compiler)
    *_, dismissed, joined = needs_in(tmp_path, program, "", "regions", env=PASSIVE)[1]
    assert (dismissed.kind, joined.kind) == (Need.START, Need.END)
    assert dismissed.waiting + ASLEEP_NS < dismissed.start <= joined.waiting


@both
@pytest.mark.parametrize("name", ["taskwait", "taskloop", "copied"])
def test_a_task_follows_its_creation_and_a_wait_follows_its_end(scene, name):
    *_, started, ended = scene(name)
    assert (started.kind, ended.kind) == (Need.START, Need.END)
    assert from_first(started) and ended.source is started.target and ended.target is started.source
    assert ended.start > started.end + ASLEEP_NS and started.start < ended.waiting


@both
def test_a_taskgroup_waits_for_a_grandchild_and_a_taskwait_does_not(scene):
    child, grandchild = (row for row in scene("taskgroup") if row.kind == Need.END)
    assert child.start + ASLEEP_NS < grandchild.start and child.end <= grandchild.waiting


@both
def test_a_reader_follows_the_writer_that_ran_on_another_thread(scene):
    rows = scene("depend")
    (read,) = (row for row in rows if row.kind == Need.END)
    written = [row for row in rows if row.kind == Need.START and row.end < read.start][-1]
    assert not from_first(read) and read.start > written.end + ASLEEP_NS


@both
@pytest.mark.alone
@pytest.mark.parametrize("name", ["critical", "named", "lock"])
def test_a_wait_for_a_lock_names_its_holder(scene, name):
    (row,) = (row for row in scene(name) if row.kind == Need.SIGNAL)
    assert not from_first(row) and row.waiting < row.start


@both
def test_tiny_tasks_get_no_more_rows_than_their_time_allows(scene):
    rows = scene("fine")
    for kind in Need.START, Need.END:
        prompt = [row.start for row in rows[2:] if row.kind == kind and row.start - row.waiting < 9_000]
        assert len(prompt) <= 1 + (rows[-1].end - rows[0].end) // 45_000


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_tasks_of_every_kind_compute_what_they_would_unrecorded(tmp_path, build, compiler):
    program = build("omp_task_kinds.cpp", "-O2", "-fopenmp", compiler=compiler)
    output, _ = needs_in(tmp_path, program, env=PASSIVE)
    assert output == run(program, env=PASSIVE).stdout
    assert output.split()[:3] == ["499500", "999", "600400"]
