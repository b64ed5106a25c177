"""Annotated assembly, held to objdump's."""

import re
import shutil

import pytest
from sampling import plan_for
from support import PROGRAMS, printed, require, run, timeloom, timeloom_json

import timeloom as api
from timeloom.analysis.assembly import Listings
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.formats.symbols.elf import read_elf
from timeloom.formats.symbols.instructions import Code


def objdump(program, *options, tool="objdump"):
    lines = run(require(tool), "-d", "--no-show-raw-insn", *options, program).stdout
    return {int(at, 16): text for at, text in re.findall(r"(?m)^ +([0-9a-f]+):\t(.*)$", lines)}


def recorded(build, folder, *flags):
    plan_for()
    program = shutil.copy(build("awkward_stacks.c", "-O2", "-pthread", *flags), folder / "app")
    timeloom("record", "-o", folder / "run.h5", "--", program, "libc")
    return program, folder / "run.h5"


def listed(path, roots):
    with Trace(path) as trace:
        burn = [region.name for region in trace.regions].index("burn")
        return Listings(trace, Selection(), roots).of(burn).instructions


def test_rows_by_address_have_their_instructions(build, tmp_path):
    program, path = recorded(build, tmp_path)
    rows = timeloom_json("profile", path, "--by", "address", "--module", "app")["rows"]
    expected = objdump(program)
    assert rows and all(row["instruction"].startswith(expected[row["address"]].split()[0]) for row in rows)
    assert rows[0]["instruction"] in printed("profile", path, "--by", "address")
    with api.open(path) as trace:
        assert trace.profile(by="address", module="app").rows[0].instruction == rows[0]["instruction"]


def test_a_function_is_listed_whole_with_its_source_and_all_its_samples(build, tmp_path):
    program, path = recorded(build, tmp_path)
    text = printed("profile", path, "--format", "assembly", "--function", "burn")
    rows = re.findall(r"(?m)^(?:.*% +([\d,]+))? +0x([0-9a-f]+)      \w", text)
    assert [int(address, 16) for _, address in rows] == list(objdump(program, "--disassemble=burn"))
    (burn,) = [row for row in timeloom_json("profile", path)["rows"] if row["name"] == "burn"]
    assert sum(int(samples or 0) for samples, _ in rows) == burn["exclusive_samples"]
    assert "<clock_gettime@plt>" in text
    assert (PROGRAMS / "awkward_stacks.c").read_text().splitlines()[burn["line"]].strip() in text
    refused = timeloom("profile", path, "--format", "assembly", "--function", "absent", status=2)
    assert "no sample landed in a function 'absent'" in refused.stderr


def test_a_stripped_program_is_listed_by_its_unwind_tables(build, tmp_path):
    program, path = recorded(build, tmp_path, "-s")
    addresses = re.findall(
        r" 0x([0-9a-f]+)      \w", printed("profile", path, "--format", "assembly", "--top", "1")
    )
    assert len(addresses) > 10 and {int(address, 16) for address in addresses} <= set(objdump(program))


def test_only_the_build_that_ran_is_listed_wherever_it_lies(build, tmp_path):
    program, path = recorded(build, tmp_path)
    expected = listed(path, ())
    (tmp_path / "moved").mkdir()
    shutil.move(program, tmp_path / "moved")
    shutil.copy(build("awkward_stacks.c", "-O0", "-pthread"), program)
    with pytest.raises(TimeloomError, match="is not on this machine"):
        listed(path, ())
    assert not any(
        row["instruction"]
        for row in timeloom_json("profile", path, "--by", "address", "--module", "app")["rows"]
    )
    assert listed(path, [tmp_path / "moved"]) == expected


def test_a_file_with_no_build_id_must_be_untouched_and_under_a_root(build, tmp_path):
    program, path = recorded(build, tmp_path, "-Wl,--build-id=none")
    assert listed(path, [tmp_path])
    with pytest.raises(TimeloomError, match="has no build id"):
        listed(path, [PROGRAMS])
    program.touch()
    with pytest.raises(TimeloomError, match="has no build id"):
        listed(path, [tmp_path])


@pytest.mark.parametrize("prefix", ["", "aarch64-linux-gnu-"])
def test_instructions_begin_where_objdump_says(build, prefix):
    program = build("tangle.c", "-O3", compiler=f"{prefix}gcc")
    elf, expected = read_elf(program), objdump(program, tool=f"{prefix}objdump")
    code, functions = Code(str(program), elf), [symbol for symbol in elf.symbols if symbol.sized]
    assert functions
    for symbol in functions:
        found = [instruction.address for instruction in code.function_at(symbol.start)]
        assert found == [address for address in expected if symbol.start <= address < symbol.end], symbol
