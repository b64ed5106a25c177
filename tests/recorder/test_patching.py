"""Calls of programs that are patched in memory: their trees, and that they run as they always did."""

import platform
import shutil

import pytest
from probing import COMPILERS, COUNTED, LOGGED, SUMMARIZED, THROTTLED, patched
from support import run

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="--probe reads only x86-64 code")


@pytest.fixture(params=COMPILERS)
def compiled(request, build):
    """With every call left as a call, so that each compiler gives the same tree."""
    compiler, level = request.param.split()
    # Without padding, -O0 leaves a function of two bare calls no space for its jumps.
    flags = level, "-pthread", "-fno-optimize-sibling-calls", "-falign-functions=32"

    def compile_source(source):
        cxx = {"gcc": "g++", "clang": "clang++"}[compiler]
        return build(source, *flags, compiler=cxx if source.endswith(".cpp") else compiler)

    return compile_source


@pytest.fixture(params=[LOGGED, COUNTED, SUMMARIZED], ids=["logged", "counted", "summarized"])
def policy(request):
    return request.param


def check(calls, tree, policy):
    """The paths of counted calls are estimates."""
    flat = {}
    for path, count in tree.items():
        flat[name] = flat.get(name := path.rpartition("/")[2], 0) + count
    assert calls.flat == flat
    assert policy == COUNTED or calls.tree == tree


def named(tree):
    return sorted({name.removesuffix("()") for path in tree for name in path.split("/")})


SHAPES = {"tail": 1, "through": 1, "leaf": 103, "count_down": 1, "maybe": 2, "maybe/nothing": 1}
SHAPES |= {"/".join(["descend"] * depth): 1 for depth in range(1, 5)} | {"branch": 6, "branch/descend": 6}
SHAPES |= {"count_again": 3}


@pytest.mark.parametrize("flags", ["", "-no-pie -fno-pie", "-fcf-protection", "-rdynamic -s"])
def test_tail_calls_loops_switches_and_recursion_are_exact(build, tmp_path, flags, policy):
    program = build("probed.c", "-O2", *flags.split())
    check(patched(tmp_path, program, "shapes", words=named(SHAPES), policy=policy)[0], SHAPES, policy)


def test_threads_and_children_of_a_stripped_program_are_followed(build, tmp_path, policy):
    program = shutil.copy(build("probed.c", "-O2", "-rdynamic", "-s"), tmp_path / "two words")
    calls, _ = patched(tmp_path, program, "family", words=["work", "leaf", "libc:fork"], policy=policy)
    check(calls, {"work": 28, "work/leaf": 2800, "fork": 8}, policy)


WORKERS = {"main": 1, "worker": 4, "worker/work": 4, "worker/work/leaf": 40}
FORKED = {"main": 1, "main/spawn": 1, "main/spawn/work": 1, "main/spawn/work/leaf": 10, "main/leaf": 1}
REPLACED = {"main": 2, "main/work": 1, "main/work/leaf": 5, "main/leaf": 1}
FAMILY = {
    "threads": WORKERS,
    "thread-exit": {"main": 1, "quitter": 1, "destructor": 1, "destructor/leaf": 1},
    "fork": FORKED,
    "raw-fork": FORKED,
    "vfork": REPLACED,
    "exec": REPLACED | {"main/replace": 2},
}


@pytest.mark.parametrize("mode", FAMILY)
def test_threads_and_children_have_exact_call_trees(compiled, tmp_path, mode, policy):
    calls, output = patched(tmp_path, compiled("family.c"), mode, words=named(FAMILY[mode]), policy=policy)
    check(calls, FAMILY[mode], policy)
    assert calls.complete and output == run(compiled("family.c"), mode).stdout


def test_thousands_of_short_threads_keep_their_counts(build, tmp_path):
    program = build("family.c", "-O2", "-pthread", "-fno-optimize-sibling-calls")
    calls, _ = patched(tmp_path, program, "short-threads", words=named(WORKERS), policy=COUNTED)
    assert calls.flat == {"main": 1, "worker": 2000, "work": 2000, "leaf": 20_000}


JUMPS = {
    "loop": {"main/jump": 10},
    "recursion": {f"main{'/unwind' * depth}": 1 for depth in (1, 2, 3, 4)} | {f"main{'/unwind' * 4}/jump": 1},
    "alloca": {"main/varying": 6, "main/varying/leaf": 6},
    "signal-stack": {f"main/signalled{below}": 2 for below in ("", "/handler", "/handler/tick", "/leaf")},
}


@pytest.mark.parametrize("mode", JUMPS)
def test_nesting_survives_jumps_and_odd_frames(compiled, tmp_path, mode, policy):
    tree = {"main": 1, "main/after": 1} | JUMPS[mode]
    calls, _ = patched(tmp_path, compiled("jumps.c"), mode, words=named(tree), policy=policy)
    check(calls, tree, policy)
    assert calls.complete and "end late" not in calls.warnings


@pytest.mark.parametrize("mode", ["throw", "longjmp", "kill", "segv"])
def test_every_way_out_gives_its_call_tree_and_changes_nothing(compiled, tmp_path, mode, policy):
    program, words = compiled("exits.cpp"), ["main", "step", "outer", "inner", "after"]
    plain = run(program, mode, status=None, cwd=tmp_path)
    options = {"status": plain.returncode, "cwd": tmp_path}
    calls, output = patched(tmp_path, program, mode, words=words, policy=policy, **options)
    tree = {"main": 1, "main/step()": 1000, "main/outer()": 1, "main/outer()/inner()": 1}
    check(calls, tree | ({} if plain.returncode else {"main/after()": 1}), policy)
    assert output == plain.stdout and "end late" not in calls.warnings


def test_a_throttled_function_may_throw(compiled, tmp_path):
    words = ["main", "outer", "tiny", "rare"]
    calls, _ = patched(tmp_path, compiled("hot_throws.cpp"), words=words, policy=THROTTLED)
    assert calls.flat == {"main": 1, "outer": 500_000, "tiny": 500_000, "rare": 1}
    assert calls.tree["main/rare"] == 1 and calls.throttled == {"outer", "tiny"}


def test_handlers_that_interrupt_a_stub_lose_no_call(compiled, tmp_path, policy):
    words = ["handler", "tick", "leaf"]
    calls, output = patched(tmp_path, compiled("jumps.c"), "signals", words=words, policy=policy)
    ticks, leaves = map(int, output.split())
    assert calls.flat == {"handler": ticks, "tick": ticks, "leaf": leaves} and calls.complete


def test_a_handler_may_jump_out_of_a_stub(compiled, tmp_path, policy):
    calls, output = patched(tmp_path, compiled("jumps.c"), "signal-jumps", policy=policy)
    assert calls.flat["tick"] == calls.flat["jumping_handler"] == int(output.split()[0])
    assert calls.flat["after"] == 1 and calls.complete


def test_switching_stacks_is_still_counted(compiled, tmp_path, policy):
    words = ["coroutine", "leaf", "yield"]
    calls, _ = patched(tmp_path, compiled("jumps.c"), "coroutines", words=words, policy=policy)
    assert calls.flat == {"coroutine": 1, "leaf": 10, "yield": 20}


@pytest.mark.parametrize("mode", ["deep", "errno"])
def test_deep_recursion_and_errno_are_unharmed(compiled, tmp_path, mode):
    calls, _ = patched(tmp_path, compiled("jumps.c"), mode, words=["descend", "leaf"], policy=THROTTLED)
    assert calls.flat == {"deep": {"descend": 100_000}, "errno": {"leaf": 1_000_000}}[mode]


@pytest.mark.parametrize("mode", ["backtrace", "cancel"])
@pytest.mark.parametrize("flags", [(), ("-static-libgcc",)], ids=["shared", "static"])
def test_the_programs_own_unwinder_finds_its_way_out_of_a_stub(build, tmp_path, mode, flags, policy):
    program = build("interrupted.cpp", "-O2", "-pthread", *flags)
    calls, output = patched(tmp_path, program, mode, policy=policy)
    wrong, leaves = map(int, output.split())
    assert wrong == 0
    # A thread may be cancelled between a call's start and its count.
    assert 0 <= calls.flat["leaf"] - leaves <= 300 * (mode == "cancel")


def test_backtrace_sees_the_same_addresses(build, tmp_path):
    program = build("stack_dump.c", "-O2", "-no-pie")

    def own(output):
        return [address for address in output.partition("\n")[0].split() if int(address, 16) < 1 << 32]

    calls, output = patched(tmp_path, program, words=["*", "libc:*"], cwd=tmp_path)
    assert own(output) == own(run(program, cwd=tmp_path).stdout) and len(own(output)) >= 4
    assert calls.flat["dump"] == calls.flat["backtrace"] == 1


def test_libraries_are_patched_as_they_are_loaded_and_loaded_again(build, tmp_path, policy):
    first, second = (
        shutil.copy(build("plugins.c", "-shared", "-fPIC", f"-DPLUGIN={name}"), tmp_path / f"lib{name}.so")
        for name in ("one", "two")
    )
    words = ["main", "libone:one", "libtwo:t*"]
    calls, _ = patched(tmp_path, build("plugins.c"), *[first, second] * 4, words=words, policy=policy)
    check(calls, {"main": 1, "main/one": 4, "main/two": 4}, policy)


def test_patched_calls_nest_with_those_of_hooks_and_none_is_logged_twice(build, tmp_path):
    flags = "-O1", "-finstrument-functions", "-finstrument-functions-exclude-function-list=work"
    calls, _ = patched(tmp_path, build("probed.c", *flags), words=["work", "leaf"])
    assert calls.tree == {"main": 1, "main/work": 1, "main/work/leaf": 100}


def test_a_program_under_address_sanitizer_is_patched(build, tmp_path):
    program = build("family.c", "-O2", "-pthread", "-fsanitize=address")
    assert patched(tmp_path, program, "threads", words=named(WORKERS))[0].tree == WORKERS


@pytest.mark.parametrize("mode", ["threads", "fork", "exec", "thread-exit"])
def test_all_of_libc_may_be_patched(build, tmp_path, mode, policy):
    program = build("family.c", "-O2", "-pthread", "-fno-optimize-sibling-calls")
    calls, output = patched(tmp_path, program, mode, words=["*", "libc:*"], policy=policy)
    assert output == run(program, mode).stdout
    assert calls.flat["leaf"] == sum(count for path, count in FAMILY[mode].items() if path.endswith("leaf"))
