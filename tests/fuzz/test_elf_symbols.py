"""Damaged executables and debug files, as formats/symbols meets them when a recording is named."""

import shutil

import pytest
from elf_damage import damaged_in, parts_of, replace_file
from fuzzing import cases
from support import require, run

from timeloom.formats.build.builder import Builder
from timeloom.formats.query.trace import Trace
from timeloom.formats.symbols.elf import read_elf
from timeloom.formats.symbols.resolver import Symbols

TABLES = ".sym", ".dyn", ".str", ".shstr", ".rela", ".plt", ".note", ".eh_frame_hdr", ".gnu_debuglink"


def named(builder, path, intact, chance):
    """Asks all that a recording can ask, and keeps the answers in a trace. Gives the functions' names."""
    module = Symbols(builder).module(str(path), "")
    offset, size, _ = intact.segments[0]
    for at in range(offset + chance.randrange(16), offset + size, 1 + size // 100):
        regions, location = module.frames_at_offset(at)
        builder.location(location)
        for region in regions:
            builder.region(region)
    module.source_place(chance.choice(intact.symbols).start)
    functions = [module.function(symbol.start) for symbol in intact.symbols]
    for region in functions:
        builder.region(region)
    return [region.name for region in functions]


def fuzz(folder, name, count, program, target, prefixes):
    """`target` is the file to damage, and `program` the one to name."""
    intact, image = read_elf(target), target.read_bytes()
    intact.segments = read_elf(program).segments
    parts, outcomes = parts_of(image, *prefixes), set()
    with Builder(folder / "t.h5") as builder:
        for case, chance in cases(name, count):
            replace_file(target, damaged_in(image, parts, chance))
            try:
                names = named(builder, program, intact, chance)
            except Exception as error:
                raise AssertionError(case) from error
            assert all(names), case
            outcomes.add(tuple(names))
    assert len(outcomes) > 1, "no damage reached the reader"
    with Trace(folder / "t.h5") as trace:
        assert {name for names in outcomes for name in names} <= {region.name for region in trace.regions}


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


@pytest.mark.parametrize("prefixes", [TABLES, (".debug",)], ids=["tables", "dwarf"])
@pytest.mark.parametrize(
    "source, flag, count",
    [("awkward_stacks.c", "-gdwarf-5", 50), ("awkward_stacks.c", "-gz", 20), ("exits.cpp", "-gdwarf-4", 30)],
)
def test_every_address_of_a_damaged_program_gets_a_name(build, tmp_path, source, flag, count, prefixes):
    program = shutil.copy(build(source, "-O2", "-pthread", flag), tmp_path / "program")
    fuzz(tmp_path, f"{source} {flag} {prefixes[0]}", count, program, program, prefixes)


def test_every_address_gets_a_name_beside_a_damaged_debug_file(build, tmp_path):
    whole = build("awkward_stacks.c", "-O2", "-pthread", "-gdwarf-5")
    program, debug = tmp_path / "program", tmp_path / "program.debug"
    run(require("objcopy"), "--only-keep-debug", whole, debug)
    run("objcopy", "--strip-all", f"--add-gnu-debuglink={debug}", whole, program)
    fuzz(tmp_path, "debug file", 40, program, debug, (".sym", ".str", ".note", ".debug"))


@pytest.mark.parametrize(
    "flag, section, byte", [("-gz", ".debug_info", 14), ("-gz=zlib-gnu", ".zdebug_info", 5)]
)
def test_a_section_that_claims_to_unpack_to_petabytes_costs_only_the_lines(
    build, tmp_path, flag, section, byte
):
    image = bytearray(build("awkward_stacks.c", "-O2", "-pthread", flag).read_bytes())
    start, _ = parts_of(image, section)[-1]
    image[start + byte] = 0x7F
    program = replace_file(tmp_path / "program", image)
    with Builder(tmp_path / "t.h5") as builder:
        module = Symbols(builder).module(str(program), "")
    main = next(symbol for symbol in module.elf.symbols if symbol.name == "main")
    assert (module.function(main.start).name, module.function(main.start).line) == ("main", 0)
    with Trace(tmp_path / "t.h5") as trace:
        assert "debug information" in " ".join(trace.warnings)
