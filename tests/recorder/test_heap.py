"""`record --heap`: the figures, their stacks, and programs that must run unharmed."""

import os
import platform
import re
import signal
import sys

import numpy as np
import pytest
from probing import draining
from support import missing, require, run, timeloom

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.exporting import export
from timeloom.formats.model import HEAP_METRICS, TrackKind
from timeloom.formats.opening import open_any
from timeloom.formats.profiles.profile import profile
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.formats.spool.libraries.heap_blocks import ALLOCATED, FREED, Blocks
from timeloom.formats.spool.reader import build_trace
from timeloom.formats.store.schema import Readings
from timeloom.recorder.preload import with_probe
from timeloom.workflows.record.options import RecordOptions

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86-64 code is unwound")

OPTIMISED = "-O2", "-fomit-frame-pointer", "-fno-builtin"
ALLOCATED_EVER, LIVE, PEAK = HEAP_METRICS


@pytest.fixture
def recorded(tmp_path):
    traces = []

    def record(*command, status=0, **variables):
        with draining(tmp_path) as (spool, drain):
            environment = with_probe(os.environ | variables, drain.address, ["heap"])
            record.output = run(*command, env=environment, status=status).stdout
        build_trace(spool, spool.trace)
        traces.append(Trace(spool.trace))
        return traces[-1]

    yield record
    for trace in traces:
        trace.close()


def by_caller(trace, metric):
    rows = profile(trace, Selection(metric)).rows
    return {row.name: (row.exclusive_samples, row.exclusive) for row in rows if row.exclusive_samples}


def total(trace, metric):
    return tuple(map(sum, zip(*by_caller(trace, metric).values(), strict=True)))


def paths(trace, metric):
    return {row.path[-1]: row.path for row in profile(trace, Selection(metric), "path").rows if row.exclusive}


def heap_notices(trace):
    """On a busy machine there are others, such as that the program waited for the recorder."""
    return [notice.name for notice in trace.notices if notice.name.startswith("heap")]


def levels(trace):
    (track,) = Selection().tracks(trace, TrackKind.COUNTER)
    blocks = trace.index.blocks(track, Selection().window)
    return np.concatenate([trace.index.block(Readings, block).reading for block in blocks])


def valgrind(folder, program, *options):
    """Blocks and bytes, in the order in which it prints them."""
    quiet = "--run-libc-freeres=no", "--run-cxx-freeres=no"
    said = run(require("valgrind"), *options, *quiet, program, cwd=folder).stderr.replace(",", "")
    return [(int(blocks), int(size)) for size, blocks in re.findall(r"(\d+) bytes in (\d+) blocks", said)]


@pytest.mark.parametrize("source", ["heap_family.c", "heap_new.cpp"])
def test_the_totals_equal_valgrinds(build, recorded, tmp_path, source):
    program = build(source, *OPTIMISED, "-DNOTHING_FAILS")
    trace = recorded(program)
    ever, peak, live = valgrind(tmp_path, program, "--tool=dhat")
    assert [total(trace, metric) for metric in HEAP_METRICS] == [ever, live, peak]
    assert (levels(trace).max(), levels(trace)[-1]) == (peak[1], live[1])
    assert trace.complete
    assert not heap_notices(trace)


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_a_leak_is_named_by_its_callers(build, recorded, compiler):
    trace = recorded(build("heap_family.c", *OPTIMISED, compiler=compiler))
    assert by_caller(trace, LIVE) == {"leak": (3, 3000), "grow": (1, 500), "before_main": (1, 11)}
    assert by_caller(trace, PEAK) == {"leak": (3, 3000), "spike": (1, 1 << 20), "before_main": (1, 11)}
    assert by_caller(trace, ALLOCATED_EVER)["family"] == (8, 601)
    path = {row.name: row.path for row in profile(trace, Selection(LIVE, unfold=True), "path").rows}[
        "inlined"
    ]
    assert (path[0], *path[-3:]) == ("_start", "main", "leak", "inlined")


def test_every_form_of_new_belongs_to_its_caller_and_can_still_throw(build, recorded):
    trace = recorded(build("heap_new.cpp", *OPTIMISED), "throw")
    assert by_caller(trace, ALLOCATED_EVER)["forms"] == (8, 4 + 100 + 8 + 200 + 4 * 128 + 777)
    assert by_caller(trace, LIVE)["forms"] == (1, 777)


@pytest.mark.parametrize(
    ("flag", "notice"),
    [
        ("-DOWN_MALLOC", "heap-own-malloc"),
        ("-DOWN_NEW", "heap-own-new"),
        ("-fsanitize=address", "heap-own-new"),
    ],
)
def test_a_program_with_its_own_allocator_runs_and_gets_a_notice(build, recorded, flag, notice):
    trace = recorded(build("heap_new.cpp", "-O1", flag), ASAN_OPTIONS="detect_leaks=0")
    assert heap_notices(trace) == [notice]


def test_a_preloaded_allocator_is_seen_through(build, recorded):
    found = run("gcc", "-print-file-name=libjemalloc.so.2").stdout.strip()
    library = found if os.path.isabs(found) else missing("jemalloc")
    trace = recorded(build("heap_lives.c", *OPTIMISED, "-pthread"), "threads", LD_PRELOAD=library)
    assert by_caller(trace, LIVE)["swap"] == (64, 64 * 24)


def test_threads_can_free_each_others_blocks(build, recorded):
    trace = recorded(build("heap_lives.c", *OPTIMISED, "-pthread"), "threads")
    assert by_caller(trace, ALLOCATED_EVER)["swap"] == (300_000, 300_000 * 24)
    assert by_caller(trace, LIVE)["swap"] == (64, 64 * 24)
    assert 64 <= by_caller(trace, PEAK)["swap"][0] <= 64 + 3
    assert not heap_notices(trace)


def test_what_libc_frees_as_a_thread_ends_leaves_no_ring_behind(build, recorded):
    recorded(build("heap_lives.c", *OPTIMISED, "-pthread"), "detached")
    offsets = [int(line.split()[2], 16) for line in recorded.output.splitlines() if "/memfd:" in line]
    assert 0 < offsets.count(0) <= 2  # The arena's head, and the whole.
    assert len(set(offsets) - {0}) <= 1  # The first thread's ring: twice, if it grows while this is read.


def test_a_fork_starts_empty_an_exec_frees_all_and_a_kill_loses_nothing(build, recorded):
    trace = recorded(build("heap_lives.c", *OPTIMISED, "-pthread"), "fork", status=-signal.SIGKILL)
    parent, child = {"in_parent": (1, 1000), "before_exec": (1, 50000)}, {"in_child": (1, 200)}
    assert by_caller(trace, ALLOCATED_EVER) == parent | child | {"after_exec": (1, 30)}
    assert by_caller(trace, LIVE) == child | {"after_exec": (1, 30)}
    assert by_caller(trace, PEAK) == parent | child


def test_plugins_that_load_at_one_address_keep_their_own_names(build, recorded):
    words = []
    for name in ("first", "other"):
        words += [build("heap_lives.c", *OPTIMISED, "-shared", "-fPIC", f"-DPLUGIN={name}"), name]
    live = by_caller(recorded(build("heap_lives.c", *OPTIMISED, "-pthread"), "plugins", *words), LIVE)
    assert live["first"] == live["other"] == (1, 64)


def test_stacks_pass_signal_and_realigned_frames_and_say_where_they_are_cut(build, recorded):
    found = paths(recorded(build("heap_lives.c", *OPTIMISED, "-pthread"), "stacks"), LIVE)
    assert found["handle"][0] == "_start"
    assert {"main", "realigned"} < set(found["handle"])
    assert found["in_child"][:2] == ("[truncated]", "descend")
    assert "main" not in found["coroutine"]


def test_python_runs_and_its_large_objects_are_seen(recorded):
    trace = recorded(sys.executable, "-S", "-c", "print(len(bytearray(50_000_000)))")
    assert recorded.output == "50000000\n"
    assert 50_000_000 < total(trace, PEAK)[1] < 70_000_000
    assert total(trace, LIVE)[1] < 10_000_000


def test_the_books_agree_with_a_plain_replay():
    random = np.random.default_rng(1)
    live, notes, levels, at_peak = {}, [], [], {}
    for address in (random.integers(1, 500, 5000) * 16).tolist():
        if live.pop(address, None):
            notes.append((FREED, 0, address, 0, 0))
        else:
            live[address] = int(random.integers(1, 99)), int(random.integers(7))
            notes.append((ALLOCATED, 0, address, *live[address]))
        levels.append(sum(size for size, _ in live.values()))
        if levels[-1] > sum(size for size, _ in at_peak.values()):
            at_peak = dict(live)
    blocks = Blocks()
    assert np.concatenate([*map(blocks.apply, np.split(np.array(notes).T, 100, axis=1))]).tolist() == levels
    for sums, expected in zip(blocks.sums(7)[1:], (live, at_peak), strict=True):
        sizes, sites = np.array(list(expected.values())).T
        assert sums.tolist() == [np.bincount(sites).tolist(), np.bincount(sites, sizes).tolist()]


def test_a_summary_cannot_hold_the_heap():
    with pytest.raises(TimeloomError, match="--summarize"):
        RecordOptions(["true"], heap=True, summarize=True).check(log_calls=True)


@pytest.fixture(scope="module")
def beside_calls(build, tmp_path_factory):
    path = tmp_path_factory.mktemp("heap") / "run.h5"
    program = build("heap_family.c", *OPTIMISED, "-finstrument-functions")
    said = timeloom("record", "--heap", "-o", path, "--", program).stderr
    with Trace(path) as trace:
        yield trace, said


def test_the_heap_is_pointed_to_but_is_neither_the_default_nor_samples(beside_calls):
    trace, said = beside_calls
    assert "--metric heap-peak" in said
    assert trace.default_metric.name == "time"
    assert total(trace, LIVE) == (5, 3511)
    assert trace.samples < 50_000


def test_a_window_of_the_heap_is_refused(beside_calls):
    with pytest.raises(TimeloomError, match="only for the whole run"):
        profile(beside_calls[0], Selection(LIVE, start=1))


@pytest.mark.parametrize("name", ["hdf5", "collapsed", "speedscope", "pprof", "callgrind"])
def test_the_heap_survives_conversion(beside_calls, tmp_path, name):
    export(beside_calls[0], Selection(LIVE), tmp_path / "out", name)
    with open_any(tmp_path / "out") as back:
        rows = profile(back, Selection(LIVE if name == "hdf5" else None)).rows
    figures = {row.name: row.exclusive for row in rows if row.exclusive}
    assert figures == {"inlined": 3000, "grow": 500, "before_main": 11}


@pytest.mark.parametrize("name", ["hdf5", "pprof", "callgrind"])
def test_a_converted_window_leaves_the_heap_out_and_says_so(beside_calls, tmp_path, name):
    losses = export(beside_calls[0], Selection(start=1), tmp_path / "out", name)
    with open_any(tmp_path / "out") as back:
        assert not [metric for metric in back.metrics if "heap" in metric.name]
        assert "heap" in " ".join([*losses, *back.warnings])


def test_the_heap_ends_with_a_notice_at_the_size_limit(build, tmp_path):
    program, path = build("heap_churn.c", *OPTIMISED, "-pthread"), tmp_path / "run.h5"
    timeloom("record", "--heap", "--no-sample", "--max-size", "8MB", "-o", path, "--", program, 2_000_000)
    with Trace(path) as trace:
        assert "heap-stopped" in heap_notices(trace)
        assert not trace.complete
