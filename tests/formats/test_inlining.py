"""Inline stacks with first lines and discriminators, against LLVM's own reader."""

import json

import pytest
from elf_damage import damaged_in, parts_of, replace_file
from feedback import ELSEWHERE, FOLDER, FOR_PROFILING, PLANTED, ROUNDS, recorded
from fuzzing import cases
from support import in_process, long, require, run

from timeloom.formats.symbols.debug import whole_dwarf
from timeloom.formats.symbols.elf import read_elf
from timeloom.formats.symbols.inlining import Inlining

CLANG = f"clang++ {' '.join(FOR_PROFILING)}"


def every_stack(program):
    elf = read_elf(program)
    inlining = Inlining(whole_dwarf(elf, program, program)[0])
    for function, ranges in inlining.functions_at(sorted(symbol.start for symbol in elf.symbols)):
        rows = [row for extent in ranges for row in inlining.rows(function, *extent)]
        addresses = [address for extent in ranges for address in range(*extent)]
        yield from zip(addresses, inlining.stacks(function, rows, addresses), strict=True)


@pytest.mark.parametrize(
    "way",
    [
        CLANG,
        "g++ -O2 -gdwarf-4",
        *long(
            f"{CLANG} -gdwarf-3 -ffunction-sections -Wl,--gc-sections",
            f"{CLANG} -gsplit-dwarf",
            f"{CLANG} -flto",
            "g++ -O3 -gdwarf-5",
        ),
    ],
)
def test_every_byte_of_code_has_the_stack_that_llvm_symbolizer_gives(build, way):
    compiler, *flags = way.split()
    ours = dict(every_stack(program := build(FOLDER / "shapes.cpp", *flags, compiler=compiler)))
    asked = "\n".join(map(hex, ours))
    answers = run(
        require("llvm-symbolizer"), "--output-style=JSON", "--no-demangle", "-e", program, input=asked
    )
    assert max(map(len, ours.values())) > 5
    for (address, stack), answer in zip(ours.items(), answers.stdout.splitlines(), strict=True):
        keys = "FunctionName", "StartLine", "Line", "Discriminator"
        theirs = [tuple(frame[key] for key in keys) for frame in json.loads(answer)["Symbol"]][::-1]
        theirs[0] = (stack[0].function, *theirs[0][1:])  # It takes that one from the symbol table.
        assert list(stack) == theirs, hex(address)


def test_a_damaged_program_gives_a_profile_or_an_error(build, tmp_path):
    image = build(PLANTED, ELSEWHERE, *FOR_PROFILING, compiler="clang").read_bytes()
    (program := replace_file(tmp_path / "planted", image)).chmod(0o755)
    trace, parts = recorded(tmp_path, program, ROUNDS // 8), parts_of(image, ".debug_", ".symtab", ".text")
    statuses = set()
    for label, chance in cases("profiles for compilers", 40):
        replace_file(program, damaged_in(image, parts, chance))
        for name in ("p.afdo", "p.fdata"):
            done = in_process("convert", trace, "-o", tmp_path / name, "--force", status=None)
            assert done.returncode in (0, 2), (label, done.stderr)
            statuses.add(done.returncode)
    assert 0 in statuses
