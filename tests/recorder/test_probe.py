import pytest
from probing import COMPILERS, COUNTED, LOGGED, SUMMARIZED, logged, spooling
from support import ROOT, require, run

from timeloom.formats.build.builder import NEVER_RETURNED
from timeloom.formats.profiles.profile import Selection, profile
from timeloom.formats.query.trace import Trace
from timeloom.formats.spool.reader import build_trace

FLAG = "-finstrument-functions"


@pytest.fixture(params=COMPILERS)
def compiled(request, build):
    compiler, level = request.param.split()

    def compile_source(source):
        cxx = {"gcc": "g++", "clang": "clang++"}[compiler]
        return build(source, level, FLAG, "-pthread", compiler=cxx if source.endswith(".cpp") else compiler)

    return compile_source


@pytest.fixture(params=[LOGGED, COUNTED, SUMMARIZED], ids=["logged", "counted", "summarized"])
def policy(request):
    return request.param


def plain(counts):
    return {name.replace("()", ""): count for name, count in counts.items()}


WORKERS = {"main": 1, "worker": 4, "worker/work": 4, "worker/work/leaf": 40}
FORKED = {"main": 1, "main/spawn": 1, "main/spawn/work": 1, "main/spawn/work/leaf": 10}
FORKED |= {"main/spawn/quit": 1, "main/leaf": 1}
REPLACED = {"main": 2, "main/work": 1, "main/work/leaf": 5}
FAMILY = {
    "threads": WORKERS,
    "thread-exit": {"main": 1, "quitter": 1, "destructor": 1, "destructor/leaf": 1},
    "fork": FORKED,
    "raw-fork": FORKED,
    "vfork": REPLACED | {"main/leaf": 1},
    "exec": REPLACED | {"main/replace": 2, "main/leaf": 1},
    "daemon": REPLACED | {"main/replace": 1, "worker": 1, "worker/work": 1, "worker/work/leaf": 10},
}


@pytest.mark.parametrize("mode", FAMILY)
def test_threads_and_children_have_exact_call_trees(compiled, tmp_path, mode, policy):
    calls, output = logged(tmp_path, compiled("family.c"), mode, policy=policy)
    assert calls.tree == FAMILY[mode]
    assert calls.complete if policy == COUNTED else not calls.warnings
    assert output == run(compiled("family.c"), mode).stdout


def test_an_exec_by_a_second_thread_leaves_only_the_first_unfinished(compiled, tmp_path):
    calls, _ = logged(tmp_path, compiled("family.c"), "thread-exec")
    assert calls.tree == REPLACED | {"replacer": 1, "replacer/replace": 1}
    assert calls.warnings == NEVER_RETURNED.sentence(1)


JUMPS = {
    "loop": {"main/jump": 10},
    "recursion": {f"main{'/unwind' * depth}": 1 for depth in (1, 2, 3, 4)} | {f"main{'/unwind' * 4}/jump": 1},
    "alloca": {"main/varying": 6, "main/varying/inlined": 6, "main/varying/inlined/leaf": 6},
    "signal-stack": {f"main/signalled{below}": 2 for below in ("", "/handler", "/handler/tick", "/leaf")},
}


@pytest.mark.parametrize("mode", JUMPS)
def test_nesting_survives_jumps_and_odd_frames(compiled, tmp_path, mode, policy):
    calls, _ = logged(tmp_path, compiled("jumps.c"), mode, policy=policy)
    assert calls.tree == {"main": 1, "main/after": 1} | JUMPS[mode]
    late = {"loop": "next event: 10.", "recursion": "next event: 3."}
    if policy != COUNTED:  # A counted call has no end to be late.
        assert calls.warnings.endswith(late[mode]) if mode in late else not calls.warnings


REACHED = {"main": 1, "main/step": 1000, "main/outer": 1, "main/outer/inner": 1}
EXITS = {
    "none": REACHED | {"main/outer/step": 1, "main/after": 1},
    "throw": REACHED | {"main/after": 1},
    "longjmp": REACHED | {"main/after": 1},
    "fork": REACHED | {"main": 2, "main/step": 2000, "main/outer/step": 1, "main/after": 3},
    "kill": REACHED,
    "segv": REACHED,
}


@pytest.mark.parametrize("mode", EXITS)
def test_every_way_out_gives_its_call_tree_and_changes_nothing(compiled, tmp_path, mode, policy):
    unrecorded = run(compiled("exits.cpp"), mode, status=None, cwd=tmp_path)
    calls, output = logged(
        tmp_path, compiled("exits.cpp"), mode, status=unrecorded.returncode, cwd=tmp_path, policy=policy
    )
    assert (plain(calls.tree), output) == (EXITS[mode], unrecorded.stdout)
    if policy != COUNTED or mode not in ("kill", "segv"):  # A counted call is unfinished only if it was slow.
        assert (NEVER_RETURNED.sentence(3) in calls.warnings) == (mode in ("kill", "segv"))
    assert calls.complete


@pytest.mark.parametrize("how", ["overflow", "_exit", "abort", "interrupt"])
def test_a_sudden_end_keeps_every_event_and_marks_the_open_calls(compiled, tmp_path, how):
    calls, output = logged(tmp_path, compiled("endings.c"), how)
    status, depth = map(int, output.split())
    assert status == int(run(compiled("endings.c"), how).stdout.split()[0]) != 0
    # The stack can run out between a call's hook and its own count.
    descents = calls.flat.pop("descend", 0)
    assert descents - depth in (0, 1) and (depth > 10_000) == (how == "overflow")
    assert calls.flat == {"die": 1, "step": 1000}
    assert NEVER_RETURNED.sentence(1 + descents) in calls.warnings


def test_handlers_that_interrupt_the_probe_lose_no_event(compiled, tmp_path, policy):
    calls, output = logged(tmp_path, compiled("jumps.c"), "signals", policy=policy)
    ticks, leaves = map(int, output.split())
    assert calls.flat == {"main": 1, "after": 1, "handler": ticks, "tick": ticks, "leaf": leaves}
    assert set(calls.tree) <= {"main", "main/after", "main/leaf"} | {
        f"{parent}/handler{below}"
        for parent in ("main", "main/leaf", "main/after")
        for below in ("", "/tick")
    }
    assert "longjmp" not in calls.warnings and calls.complete


def test_a_handler_that_jumps_out_of_the_probe_does_not_wedge_it(compiled, tmp_path, policy):
    calls, output = logged(tmp_path, compiled("jumps.c"), "signal-jumps", policy=policy)
    assert calls.flat["tick"] == calls.flat["jumping_handler"] == int(output.split()[0])
    assert calls.tree["main/after"] == 1
    assert "no open call" not in calls.warnings and calls.complete


def test_switching_stacks_is_flagged_and_still_counted(compiled, tmp_path):
    calls, _ = logged(tmp_path, compiled("jumps.c"), "coroutines")
    assert calls.flat == {"main": 1, "after": 1, "coroutine": 1, "leaf": 10, "yield": 20}
    assert "switch" in calls.warnings


def test_the_shadow_stack_grows_for_deep_recursion(build, tmp_path):
    with spooling(tmp_path) as (spool, environment):
        run(build("jumps.c", "-O2", FLAG), "deep", env=environment)
    build_trace(spool, spool.trace)
    with Trace(spool.trace) as trace:
        counts = {row.name: row.calls for row in profile(trace, Selection()).rows}
        assert counts == {"main": 1, "descend": 100_000, "after": 1}
        assert trace.tracks[0].depth == 100_001


def test_hooks_leave_errno_alone(build, tmp_path):
    calls, _ = logged(tmp_path, build("jumps.c", "-O2", FLAG), "errno")
    assert calls.flat["leaf"] == 1_000_000


def test_rings_are_reused_by_thousands_of_short_threads(build, tmp_path):
    calls, _ = logged(tmp_path, build("family.c", "-O2", FLAG, "-pthread"), "short-threads")
    assert calls.flat == {"main": 1, "worker": 2000, "work": 2000, "leaf": 20_000}
    assert sum(thread.name == "worker" for thread in calls.threads) == 2000


def test_rings_wrap_round_without_losing_events(build, tmp_path):
    calls, _ = logged(tmp_path, build("family.c", "-O2", FLAG, "-pthread"), "threads", 700_000)
    assert calls.tree == WORKERS | {"worker/work/leaf": 2_800_000}


def test_a_library_at_the_address_of_an_unloaded_one_has_its_own_names(build, tmp_path):
    first, second = (
        build("plugins.c", FLAG, "-shared", "-fPIC", f"-DPLUGIN={name}") for name in ("one", "two")
    )
    calls, output = logged(tmp_path, build("plugins.c", FLAG), *[first, second] * 4)
    assert calls.tree == {"main": 1, "main/one": 4, "main/two": 4}
    addresses = output.split()
    assert set(addresses[::2]) & set(addresses[1::2]), "no address was reused, so this shows nothing"


def test_without_a_tsc_events_are_timed_by_the_system_clock(build, tmp_path, monkeypatch):
    monkeypatch.setenv("TIMELOOM_CLOCK", "monotonic")
    calls, _ = logged(tmp_path, build("family.c", "-O2", FLAG, "-pthread"), "threads")
    assert calls.tree == WORKERS


def test_a_program_under_address_sanitizer_is_logged(build, tmp_path):
    calls, _ = logged(tmp_path, build("family.c", "-O1", FLAG, "-pthread", "-fsanitize=address"), "threads")
    assert calls.tree == WORKERS


@pytest.mark.parametrize("part", ["probe", "drain flight"])
def test_the_native_parts_compile_for_aarch64(tmp_path, part):
    sources = [file for folder in part.split() for file in (ROOT / "recorder/native" / folder).glob("*.c")]
    flags = ["-O2", "-std=gnu11", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-Wshadow", "-Werror", "-Wl,-z,defs"]
    run(require("aarch64-linux-gnu-gcc"), *flags, "-shared", "-fPIC", *sources, "-o", tmp_path / "part.so")
    assert (tmp_path / "part.so").read_bytes()[18:20] == b"\xb7\0"  # EM_AARCH64
