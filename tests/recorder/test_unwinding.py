import os
import platform
import shutil
import struct

import pytest
from elftools.elf.elffile import ELFFile
from sampling import plan_for, sample
from support import ROOT, run

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="tests/emulated has AArch64's")

FLAGS = ("-O2", "-fomit-frame-pointer", "-pthread")


@pytest.fixture
def program(build):
    return build("awkward_stacks.c", *FLAGS)


def in_order(stack, names):
    return [name for name in stack if name in names] == names


@pytest.mark.parametrize("linking", ["-pie", "-no-pie", "-static"])
@pytest.mark.parametrize(
    "kind, callers",
    [
        ("libc", ["_start", "main", "through_libc", "compare"]),
        ("signal", ["_start", "main", "through_signal", "raise", "handler"]),
        ("child", ["_start", "main", "in_child"]),
        ("realigned", ["_start", "main", "realigned"]),
        ("thread", ["worker"]),
    ],
)
def test_stacks_are_whole_without_frame_pointers(build, tmp_path, linking, kind, callers):
    stacks = sample(tmp_path, build("awkward_stacks.c", *FLAGS, linking), kind).stacks("burn")
    assert len(stacks) == 1
    assert in_order(stacks[0], callers), stacks
    assert "[truncated]" not in stacks[0]


def test_stacks_pass_through_the_vdso_and_plt_stubs(program, tmp_path):
    trace = sample(tmp_path, program, "vdso")
    rows = [row for row in trace.profile(by="path").rows if row.exclusive_samples]
    inside = [row for row in rows if row.module == "[vdso]" or row.name == "time@plt"]
    assert any(row.module == "[vdso]" for row in inside)
    assert all(in_order(row.path, ["_start", "main", "in_vdso"]) for row in inside)


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_cpp_stacks_have_demangled_and_inlined_frames(build, tmp_path, compiler):
    trace = sample(tmp_path, build("inlined.cpp", "-O2", compiler=compiler))
    for leaf in ["physics::Body::step(int)", "mix(int)", "mix(long)", "(anonymous namespace)::hidden(int)"]:
        stacks = trace.stacks(leaf)
        assert stacks, (leaf, list(trace.rows()))
        for stack in stacks:
            assert in_order(stack, ["_start", "main", "simulate(int)"])
            assert stack[-2] == "simulate(int)"
            assert any("sort" in name for name in stack)


def test_each_level_of_a_recursion_appears(program, tmp_path):
    (stack,) = sample(tmp_path, program, "recursion", "30").stacks("burn")
    assert stack.count("recurse") == 31
    assert stack[0] == "_start"


def test_a_stack_deeper_than_its_copy_is_marked_and_counted(program, tmp_path):
    trace = sample(tmp_path, program, "recursion", "2000")
    (stack,) = trace.stacks("burn")
    assert stack[:2] == ["[truncated]", "recurse"]
    count = trace.rows()["[truncated]"].inclusive_samples
    assert any(f"[truncated]: {count}." in warning for warning in trace.warnings)


def test_a_library_loaded_where_another_was_is_told_apart(build, program, tmp_path):
    plugins = [
        build("sampled_plugin.c", "-O2", "-shared", "-fPIC", f"-DNAME={name}", f"-DSIZE={size}")
        for name, size in [("first", 24), ("second", 88)]
    ]
    stacks = sample(tmp_path, program, "plugins", *plugins).stacks("burn")
    assert sorted(stack[-5:-1] for stack in stacks) == [
        ["main", "in_plugins", "run", "first"],
        ["main", "in_plugins", "run", "second"],
    ]


def test_programs_that_a_shell_starts_are_unwound(program, tmp_path):
    script = '"$0" libc & "$0" signal; wait; exec "$0" realigned'
    stacks = sample(tmp_path, "sh", "-c", script, program).stacks("burn")
    assert sorted((stack[0], stack[-2]) for stack in stacks) == [
        ("_start", "compare"),
        ("_start", "handler"),
        ("_start", "realigned"),
    ]


def test_code_without_unwind_tables_is_followed_by_its_frame_pointers(build, tmp_path):
    program = build("awkward_stacks.c", "-O0", "-fno-asynchronous-unwind-tables", "-pthread")
    stacks = sample(tmp_path, program, "recursion", "3").stacks("burn")
    assert any(stack[0] == "_start" and stack[-6:-1] == ["main", *["recurse"] * 4] for stack in stacks)


@pytest.mark.parametrize("filler", [b"\xff", b"\x0f\x7f", struct.pack("<I", 20)])
def test_damaged_unwind_tables_cut_stacks_short_and_nothing_worse(program, tmp_path, filler):
    data = bytearray(program.read_bytes())
    with program.open("rb") as stream:
        section = ELFFile(stream).get_section_by_name(".eh_frame")
    start, size = section["sh_offset"], section["sh_size"]
    data[start : start + size] = (filler * size)[:size]
    (damaged := tmp_path / "damaged").write_bytes(data)
    damaged.chmod(0o755)
    stacks = sample(tmp_path, damaged, "realigned").stacks("burn")
    assert stacks
    assert all(stack[0] == "[truncated]" for stack in stacks)


@pytest.mark.parametrize("frames", ["-fomit-frame-pointer", "-fno-omit-frame-pointer"])
def test_a_precise_instruction_has_its_own_callers_and_not_the_interrupts(build, frames):
    program = build(
        "skid.c", "-O2", frames, "-D_GNU_SOURCE", *sorted(ROOT.glob("recorder/native/unwind/*.c"))
    )
    plain, late, early = (
        list(map(int, run(program, registers).stdout.split())) for registers in ("plain", "late", "early")
    )
    assert plain[2] > 0 and plain[0] < 0.7 * sum(plain)
    assert late[2] == 0 and late[0] > 0.99 * sum(late)
    assert early[2] < 0.005 * sum(early) and early[0] > 0.9 * sum(early)


def test_a_precise_event_has_whole_stacks(program, tmp_path):
    """The clock takes the modifier and has no skid, so this tries all but the grafting."""
    (stack,) = sample(tmp_path, program, "libc", plan=plan_for("cpu-clock:upp")).stacks("burn")
    assert in_order(stack, ["_start", "main", "through_libc", "compare"]) and stack.count("burn") == 1


def test_a_program_whose_name_is_not_utf8_has_its_symbols(program, tmp_path):
    copy = shutil.copy(program, tmp_path / os.fsdecode(b"caf\xe9 au lait"))
    (stack,) = sample(tmp_path, copy, "realigned").stacks("burn")
    assert stack[-3:] == ["main", "realigned", "burn"]
