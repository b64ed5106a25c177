"""Generated programs give the same output when they are patched, and the counts that they made themselves."""

import platform

import pytest
from fuzz.generated_programs import Generator
from fuzzing import cases
from probing import COUNTED, LOGGED, THROTTLED, patched
from support import require, run

from timeloom.formats.symbols.elf import read_elf
from timeloom.recorder.patching.binaries import Binary
from timeloom.recorder.patching.plan import make_plan
from timeloom.recorder.patching.wishes import Wish

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="--probe reads only x86-64 code")

FUNCTIONS = 40
OPTIONS = ["-fno-pie -no-pie", "-fno-omit-frame-pointer", "-fcf-protection", "-fno-plt", "-march=native"]
OPTIONS += ["-fstack-protector-all", "-falign-functions=1", "-fPIC"]


@pytest.mark.parametrize("level", ["-O0", "-O1", "-O2", "-O3", "-Os"])
@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_output_and_counts_do_not_change(tmp_path_factory, compiler, level):
    for label, chance in cases(f"{compiler} {level}", 2):
        folder = tmp_path_factory.mktemp("generated")
        source, program = folder / "generated.cpp", folder / "generated"
        source.write_text(Generator(chance, FUNCTIONS).source(rounds=200))
        flags = " ".join(option for option in OPTIONS if chance.random() < 0.25).split()
        run(require(compiler), "-w", level, *flags, source, "-o", program)
        starts = {each.name: each.start for each in read_elf(program).symbols}
        if stripped := chance.random() < 0.5:
            run("strip", program)
        plain = run(program).stdout
        calls, output = patched(folder, program, policy=chance.choice([LOGGED, COUNTED, THROTTLED]))
        assert output == plain, (label, flags)

        plan = make_plan(Binary(str(program)), Wish(everything=True))
        truth = {f"f{number}": int(count) for number, count in enumerate(plain.split()[1:])}
        seen = {name: count for name, count in truth.items() if starts[name] in plan.patched}
        spelled = {name: f"generated+{starts[name]:#x}" if stripped else name for name in truth}
        counted = {name: calls.flat[own] for name, own in spelled.items() if own in calls.flat}
        assert counted == {name: count for name, count in seen.items() if count}, (label, flags)
        assert len(seen) >= FUNCTIONS * 0.7, (label, flags, plan.refused)
