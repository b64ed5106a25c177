"""Names and stacks of programs in Go and in Rust, and of C that has only .debug_frame."""

import os
import platform
import re
import shutil

import pytest
from elf_damage import damaged_in, parts_of, replace_file
from fuzzing import cases
from sampling import sample
from support import PROGRAMS, ROOT, long, require, rows_by_name, run, timeloom_json

from timeloom.formats.symbols.elf import read_elf
from timeloom.formats.symbols.module import Module, demangle

STRIPPED, PIE = "-ldflags=-s", "-buildmode=pie"
OWN_FUNCTIONS = {"rust_names::count", "rust_names::sorter"}
TO_THE_LEAF = ["runtime.goexit", "runtime.main", "main.main", "main.middle", "main.leaf"]


def go_build(folder, source, flags="", **environment):
    program = folder / re.sub(r"\W", "", f"app{flags}")
    command = require("go"), "build", *flags.split(), "-o", program, PROGRAMS / source
    run(*command, cwd=folder, env=os.environ | {"GOTOOLCHAIN": "local"} | environment)
    return program


@pytest.mark.parametrize("flags", ["", STRIPPED, *long(PIE, f"{PIE} {STRIPPED}")])
def test_a_go_leaf_has_all_its_callers(tmp_path, flags):
    trace = sample(tmp_path, go_build(tmp_path, "go_leaf_caller.go", flags))
    assert trace.stacks("main.leaf") == [TO_THE_LEAF]
    assert trace.rows()["main.leaf"].file == str(PROGRAMS / "go_leaf_caller.go")


@pytest.mark.long
@pytest.mark.parametrize("flags", ["", STRIPPED, PIE, f"{PIE} {STRIPPED}"])
def test_go_that_calls_c_has_stacks_in_both_and_says_where_they_part(tmp_path, flags):
    trace = sample(tmp_path, go_build(tmp_path, "go_calls_c.go", flags, CGO_ENABLED="1", CC=require("gcc")))
    assert trace.stacks("main.leaf") == [TO_THE_LEAF]
    if STRIPPED not in flags:
        [stack] = trace.stacks("inner")
        assert stack[:2] == ["[truncated]", "runtime.asmcgocall"] and stack[-2:] == ["outer", "inner"]


def test_a_stripped_go_program_has_its_inlined_calls_and_goroutines(tmp_path):
    trace = sample(tmp_path, go_build(tmp_path, "go_inlined.go", STRIPPED))
    [stack] = trace.stacks("main.(*body).mix")
    assert stack[0] == "runtime.goexit"
    assert stack[-4:] == ["main.worker", "main.part", "main.cold", "main.(*body).mix"]


@pytest.mark.parametrize("machine", ["amd64", *long("arm64")])
def test_the_lines_of_a_stripped_go_program_are_those_of_its_own_tools(tmp_path, machine):
    program = go_build(tmp_path, "go_inlined.go", STRIPPED, GOARCH=machine)
    module = Module(str(program), elf := read_elf(program))
    text = next(section for section in elf.sections if section.name == ".text")
    places = [module.frames_at(address) for address in range(text.start, text.end, 52)]
    places = [(regions[0].name, location) for regions, location in places if location.line]
    asked = "\n".join(hex(location.address) for _, location in places)
    lines = run("go", "tool", "addr2line", program, input=asked).stdout.splitlines()
    assert len(places) > 3000
    assert [text for name, at in places for text in (name, f"{at.file}:{at.line}")] == lines


@pytest.mark.long
@pytest.mark.parametrize("machine, name", [("x86_64", "amd64"), ("aarch64", "arm64")])
def test_gos_own_table_unwinds_as_its_debug_frame_does(build, tmp_path, machine, name):
    program = go_build(tmp_path, "go_inlined.go", "-ldflags=-compressdwarf=false", GOARCH=name)
    sources = [ROOT / f"recorder/native/unwind/{part}.c" for part in ("go", "cfi", "image")]
    driver = build("go_rules.c", "-O2", "-static", *sources, compiler=f"{machine}-linux-gnu-gcc")
    emulator = [] if machine == platform.machine() else [require(f"qemu-{machine}")]
    agreed, differed = map(int, run(*emulator, driver, program).stdout.split())
    assert agreed > 50_000 and not differed


def test_every_address_of_a_damaged_go_program_gets_a_name(tmp_path):
    program = go_build(tmp_path, "go_inlined.go", STRIPPED)
    image, (offset, size, _) = program.read_bytes(), read_elf(program).segments[0]
    parts = parts_of(image, ".gopclntab", ".noptrdata", ".go.module")[3:]
    parts += [(at, min(length, 400)) for at, length in parts]
    outcomes = set()
    for case, chance in cases("go", 40):
        copy = replace_file(tmp_path / "damaged", damaged_in(image, parts, chance))
        module = Module(str(copy), read_elf(copy))
        frames = [module.frames_at_offset(at)[0] for at in range(offset, offset + size, size // 150)]
        outcomes.add(names := tuple(region.name for regions in frames for region in regions))
        assert all(names), case
    assert len(outcomes) > 1


@pytest.mark.parametrize(
    "symbol, name",
    [
        ("_ZN4core3ptr13drop_in_place17h0123456789abcdefE.llvm.42", "core::ptr::drop_in_place"),
        ("_ZN1a4main28_$u7b$$u7b$closure$u7d$$u7d$17h0123456789abcdefE", "a::main::{{closure}}"),
        (
            "_ZN35_$LT$$RF$a..B$u20$as$u20$c..Add$GT$3add17h0123456789abcdefE@plt",
            "<&a::B as c::Add>::add@plt",
        ),
        ("_ZN1a6$u1b$x17h0123456789abcdefE", "a::$u1b$x"),
        ("_RNvCs1234_1a4main.llvm.42", "a::main"),
        ("_ZN1a1bEv", "a::b()"),
    ],
)
def test_a_rust_name_reads_as_it_was_written(symbol, name):
    assert demangle(symbol) == name


@pytest.mark.parametrize("mangling", [(), ("-Csymbol-mangling-version=v0",)], ids=["default", "v0"])
def test_no_name_of_a_rust_program_is_half_demangled(tmp_path, mangling):
    run(require("rustc"), "-O", "-g", *mangling, PROGRAMS / "rust_names.rs", "-o", tmp_path / "app")
    trace = sample(tmp_path, tmp_path / "app")
    names = {*trace.rows(), *(demangle(symbol.name) for symbol in read_elf(tmp_path / "app").symbols)}
    assert rows_by_name(timeloom_json("profile", trace.path, "--top", "1")).keys() < OWN_FUNCTIONS
    assert [name for name in names if re.search(r"\$\w+\$|\w\.\.\w|^_ZN|^_R|::h[0-9a-f]{16}", name)] == []


@pytest.mark.parametrize(
    "compiler, flag, packing",
    [
        ("gcc", "-pie", "none"),
        ("gcc", "-no-pie", "zlib"),
        ("gcc", "-pie", "zlib-gnu"),
        ("gcc", "-pie", "zstd"),
        ("clang", "-gdwarf64", "none"),
    ],
)
def test_code_without_eh_frame_is_unwound_by_debug_frame(build, tmp_path, compiler, flag, packing):
    flags = "-O1", "-fno-inline", "-fomit-frame-pointer", "-fno-asynchronous-unwind-tables", flag
    program = shutil.copy(build("mini_debug_info.c", *flags, compiler=compiler), tmp_path)
    run(require("objcopy"), f"--compress-debug-sections={packing}", program)
    [stack] = sample(tmp_path, program).stacks("heavy")
    assert (stack[0], *stack[-2:]) == ("_start", "main", "heavy")
