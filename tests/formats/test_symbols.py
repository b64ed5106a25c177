import re
import shutil
from pathlib import Path

import pytest
from support import PROGRAMS, require, run

from timeloom.formats.build.builder import Builder
from timeloom.formats.model import PROBE
from timeloom.formats.query.trace import Trace
from timeloom.formats.symbols import debug
from timeloom.formats.symbols.elf import read_elf
from timeloom.formats.symbols.module import Module, demangle
from timeloom.formats.symbols.resolver import Symbols


def addresses(program):
    """Each function's entries, by binutils."""
    found = {}
    for start, name in re.findall(r"^(\w+) [tTW] (.*)$", run(require("nm"), program).stdout, re.M):
        found.setdefault(name, []).append(int(start, 16))
    return found


def module_of(program):
    return Module(str(program), read_elf(program))


def every_frame(module):
    offset, size, _ = module.elf.segments[0]
    return [module.frames_at_offset(at) for at in range(offset, offset + size)]


def every_region(module):
    return {region for regions, _ in every_frame(module) for region in regions}


@pytest.mark.parametrize("linking", ["-pie", "-no-pie"])
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_a_function_has_its_name_file_and_line(build, compiler, linking):
    program = build("gprof_lie.c", "-O0", linking, compiler=compiler)
    region = module_of(program).function(addresses(program)["heavy"][0])
    assert (region.name, region.module) == ("heavy", str(program))
    assert Path(region.file).resolve() == PROGRAMS / "gprof_lie.c"
    assert "void heavy(" in Path(region.file).read_text().splitlines()[region.line - 1]


def test_lines_agree_with_addr2line(build):
    program = build("gprof_lie.c", "-O2", "-no-pie")
    locations = [location for _, location in every_frame(module_of(program)) if location.line]
    printed = run(require("addr2line"), "-e", program, *(hex(place.address) for place in locations)).stdout
    lines = [line.rpartition(":")[2].split()[0] for line in printed.splitlines()]
    pairs = [(place.line, int(line)) for place, line in zip(locations, lines, strict=True) if line != "?"]
    assert len(pairs) > 100
    assert all(ours == theirs for ours, theirs in pairs)


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_an_inlined_function_is_the_same_region_as_its_own_copy(build, compiler):
    program = build("inlined.cpp", "-O2", compiler=compiler)
    module, entries = module_of(program), addresses(program)
    inlined = {
        regions[1] for regions, _ in every_frame(module) if regions[1:] and "simulate" in regions[0].name
    }
    symbols = ["_ZN7physics4Body4stepEi", "_ZL3mixi", "_ZL3mixl", "_ZN12_GLOBAL__N_16hiddenEi"]
    assert inlined == {module.function(entries[symbol][0]) for symbol in symbols}


@pytest.mark.parametrize("debugging", ["-g", "-g0"])
def test_clones_join_their_function_and_namesakes_stay_apart(tmp_path, debugging):
    for name in "ab":
        (tmp_path / f"{name}.c").write_text(
            "#include <stdlib.h>\n"
            "__attribute__((noinline)) static int check(int x, int y) {\n"
            f"    if (rand() == x) abort();\n    return x * y + '{name}';\n}}\n"
            f"int (*{name}_copy)(int, int) = check;\n"
            f"int {name}(int x) {{ int t = 0; while (x--) t += check(7, 5); return t; }}\n"
        )
    run(require("gcc"), "-O3", debugging, "-shared", "-fPIC", "a.c", "b.c", "-o", "lib.so", cwd=tmp_path)
    module = module_of(tmp_path / "lib.so")
    copies = [
        at for name, starts in addresses(tmp_path / "lib.so").items() for at in starts if "check" in name
    ]
    assert len(copies) > 2
    regions = {module.function(at) for at in copies}
    assert sorted((region.name, Path(region.file).name) for region in regions) == [
        ("check", "a.c"),
        ("check", "b.c"),
    ]


def test_a_stripped_function_is_one_region_named_by_its_offset(build, tmp_path):
    program = build("gprof_lie.c", "-O2")
    run(require("strip"), program, "-o", tmp_path / "bare")
    module, start = module_of(tmp_path / "bare"), addresses(program)["work"][0]
    assert {module.function(start + into).name for into in range(20)} == {f"bare+{start:#x}"}


@pytest.mark.parametrize("way", ["debuglink", "debuglink alone", "build id"])
def test_a_separate_debug_file_is_found_and_a_stale_one_is_not(build, tmp_path, monkeypatch, way):
    flag = "-Wl,--build-id=none" if way == "debuglink alone" else "-Wl,--build-id"
    program, other = build("gprof_lie.c", "-O2", flag), build("gprof_lie.c", "-O0", flag)
    objcopy, split, links = require("objcopy"), tmp_path / "split.debug", []
    if way == "build id":
        build_id = read_elf(program).build_id
        split = tmp_path / ".build-id" / build_id[:2] / f"{build_id[2:]}.debug"
        split.parent.mkdir(parents=True)
        monkeypatch.setenv("TIMELOOM_DEBUG_DIRS", str(tmp_path))
    else:
        links = [f"--add-gnu-debuglink={split}"]
    run(objcopy, "--only-keep-debug", program, split)
    run(objcopy, "--strip-all", *links, program, tmp_path / "bare")
    start = addresses(program)["work"][0]
    found, whole = module_of(tmp_path / "bare").function(start), module_of(program).function(start)
    assert (found.name, found.file, found.line) == ("work", whole.file, whole.line)
    run(objcopy, "--only-keep-debug", other, split)
    assert module_of(tmp_path / "bare").function(start).name.startswith("bare+")


@pytest.mark.parametrize("flags", [(), ("-Wl,-z,now",), ("-fcf-protection", "-Wl,-z,ibtplt")])
def test_plt_stubs_are_named_and_those_of_the_hooks_are_the_probes(build, flags):
    program = build("gprof_lie.c", "-O2", "-finstrument-functions", *flags)
    listing = run(require("objdump"), "-d", program).stdout
    stubs = {name: int(at, 16) for at, name in re.findall(r"^(\w+) <(\w+@plt)>:", listing, re.M)}
    module = module_of(program)
    assert module.function(stubs["printf@plt"] + 1).name == "printf@plt"
    assert module.function(stubs["__cyg_profile_func_enter@plt"]) == PROBE


@pytest.mark.parametrize(
    "fate, words", [("rebuilt", "has changed"), ("removed", "is gone"), ("cut", "is gone")]
)
def test_a_file_that_is_not_the_one_that_ran_is_not_trusted(build, tmp_path, fate, words):
    program, path = build("gprof_lie.c", "-O2"), tmp_path / "app"
    if fate == "rebuilt":
        shutil.copy(build("gprof_lie.c", "-O0"), path)
    elif fate == "cut":
        path.write_bytes(program.read_bytes()[:3000])
    build_id, start = read_elf(program).build_id, addresses(program)["work"][0]
    with Builder(tmp_path / "trace.h5") as builder:
        assert Symbols(builder).function(str(path), build_id, start).name == f"app+{start:#x}"
    with Trace(tmp_path / "trace.h5") as trace:
        assert trace.run.build_ids == {str(path): build_id}
        assert any(f"{path} {words}" in warning for warning in trace.warnings)


def test_cached_lines_are_the_same_and_a_damaged_cache_is_made_again(build, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(debug, "_CACHE_ABOVE", 0)
    program = build("inlined.cpp", "-O2")
    fresh = every_region(module_of(program))
    (cached,) = tmp_path.rglob("*.symcache")
    whole = cached.read_bytes()
    assert every_region(module_of(program)) == fresh
    cached.write_bytes(whole[:100])
    assert every_region(module_of(program)) == fresh
    assert len(cached.read_bytes()) == len(whole)


@pytest.mark.parametrize(
    "symbol, name",
    [("_Z3fooi", "foo(int)"), ("_Z3fooi@plt", "foo(int)@plt"), ("_Zbroken", "_Zbroken"), ("f", "f")],
)
def test_a_symbol_is_demangled_or_left_alone(symbol, name):
    assert demangle(symbol) == name
