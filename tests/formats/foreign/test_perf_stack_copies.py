"""`perf record --call-graph dwarf`. Every page fault is a sample, so none depends on timing."""

import platform
import shutil
from collections import Counter

import pytest
from elf_damage import IN_PLACE, replace_file
from fuzzing import cases, damaged
from sampling import plan_for
from support import require, run

from timeloom.formats.base.errors import RecordError, TimeloomError
from timeloom.formats.opening import open_any
from timeloom.formats.perf import unwinding
from timeloom.formats.profiles.profile import Selection, profile


def record(folder, *command, options=(), size=2048):
    plan_for()
    start = require("perf"), "record", "--no-bpf-event", "-N", "-m", "4M", "-c", "1", "-e", "page-faults:u"
    run(*start, "--call-graph", f"dwarf,{size}", *options, "-o", folder / "perf.data", *command)
    return folder / "perf.data"


def stacks(path):
    """How many samples each stack has, of those through `main`."""
    with open_any(path) as trace:
        rows = profile(trace, Selection(unfold=True), by="path").rows
    return Counter({row.path: row.exclusive_samples for row in rows if "main" in row.path}) + Counter()


def callers_of_touch(counts):
    """perf prefers other aliases in libc, and often stops there."""
    return Counter(path[-2] for path in counts.elements() if path[-1] == "touch")


def notices(path):
    with open_any(path) as trace:
        return " ".join(trace.warnings), trace.complete


@pytest.fixture(scope="module")
def program(build):
    return build("page_faults.c", "-O1", "-fno-inline", "-fomit-frame-pointer", "-Wl,-z,now")


@pytest.mark.parametrize("options", ["", "-z", "--raw-samples --sample-cpu", "--buildid-mmap"])
def test_the_stacks_are_whole_and_the_same_as_perfs(program, tmp_path, options):
    data = record(tmp_path, "sh", "-c", f"{program}; {program}", options=options.split())
    text = tmp_path / "perf.txt"
    text.write_text(run("perf", "script", "--no-inline", "-i", data).stdout)
    ours = stacks(data)
    assert ours.total() > 100 and {path[0] for path in ours} == {"_start"}
    assert callers_of_touch(ours) == callers_of_touch(stacks(text)) == {"main": 600}
    assert notices(data)[1]


def test_an_unchanged_file_needs_no_build_id(build, tmp_path):
    data = record(tmp_path, build("page_faults.c", "-O0", "-Wl,--build-id=none"))
    assert callers_of_touch(stacks(data)) == {"main": 300}


def test_a_copy_that_is_too_small_gives_truncated_stacks(program, tmp_path):
    assert {path[0] for path in stacks(record(tmp_path, program, size=64))} == {"[truncated]"}


def test_stacks_stop_at_a_module_that_has_been_rebuilt(build, program, tmp_path):
    data = record(tmp_path, shutil.copy(program, tmp_path))
    shutil.copy(build("page_faults.c", "-O0"), tmp_path)
    text, complete = notices(data)
    assert "Stacks that end at a module" in text and not complete and not stacks(data)


@pytest.mark.parametrize("reason", ["another processor", "no compiled parts"])
def test_stacks_that_cannot_be_unwound_are_said_to_need_perf_script(program, tmp_path, monkeypatch, reason):
    def absent(_):
        raise RecordError("no recorder")

    data, machine = record(tmp_path, program), platform.machine().encode()
    if reason == "another processor":
        data.write_bytes(data.read_bytes().replace(machine + b"\0", b"s390x".ljust(len(machine) + 1, b"\0")))
    else:
        monkeypatch.setattr(unwinding, "library", absent)
    text, complete = notices(data)
    assert "`perf script`" in text and not complete


def test_damaged_copies_give_a_trace_or_an_error(program, tmp_path):
    image, outcomes = record(tmp_path, program, size=256).read_bytes(), set()
    for case, chance in cases("stack copies", 25):
        data = image
        for _ in range(10):
            data = damaged(data, chance, IN_PLACE)
        try:
            outcomes.add(stacks(replace_file(tmp_path / "damaged.data", data)).total())
        except TimeloomError:
            outcomes.add(None)
        except Exception as error:
            raise AssertionError(case) from error
    assert len(outcomes) > 1
