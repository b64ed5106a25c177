"""--args shows what a generated program says that it passed, or else nothing. Damaged DWARF is no error."""

import platform

import pytest
from fuzz.random_signatures import generate, printed_calls, single
from fuzzing import cases, damaged, flip_a_bit, overwrite_bytes, set_an_integer
from probing import captured
from support import long, require, run

from timeloom.formats.symbols.sections import Sections
from timeloom.recorder.patching.binaries import Binary
from timeloom.recorder.patching.plan import make_plan
from timeloom.recorder.patching.wishes import Wish

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="--args reads only x86-64 code")

BUILDS = [f"{compiler} {level}" for compiler in ("g++", "clang++") for level in ("-O0", "-O2")]
BUILDS += long(
    *(f"{compiler} {level}" for compiler in ("gcc", "clang") for level in ("-O0", "-O1", "-O3", "-Os"))
)
IN_PLACE = [flip_a_bit, overwrite_bytes, set_an_integer]
OPTIONS = ["-fno-pie -no-pie", "-fno-omit-frame-pointer", "-fcf-protection", "-march=native", "-gdwarf-4"]
OPTIONS += ["-fstack-protector-all", "-finstrument-functions", "-gsplit-dwarf", "-fno-plt"]


@pytest.mark.parametrize("command", BUILDS)
def test_no_value_is_wrong_and_most_are_shown(tmp_path_factory, command):
    compiler, level = command.split()
    for label, chance in cases(command, 1):
        folder, cxx = tmp_path_factory.mktemp("signatures"), compiler.endswith("++")
        generated = generate(chance, 60, cxx)
        (source := folder / ("generated.cpp" if cxx else "generated.c")).write_text(generated.source)
        flags = " ".join(option for option in OPTIONS if chance.random() < 0.2).split()
        run(require(compiler), "-g", "-w", level, *flags, *["-std=c++17"] * cxx, source, cwd=folder)
        found, _, output = captured(folder, folder / "a.out", args=["f[0-9]*"])
        shown = []
        for function, calls in printed_calls(output).items():
            for truth, call in zip(calls, found[function], strict=True):
                call = {n: (single(v),) if isinstance(truth[n], tuple) else v for n, v in call.items()}
                assert call.items() <= truth.items(), (label, flags, function)
                is_plain = level == "-O0" or (function in generated.external and level != "-O3")
                shown += [
                    n in call
                    for n in truth
                    if is_plain and (n == "return" or (function, n) in generated.used)
                ]
        assert sum(shown) >= len(shown) * (0.5 if "clang" in compiler else 0.98), (label, flags)


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_damaged_dwarf_still_gives_a_plan(build, tmp_path, compiler):
    program = build("captured.cpp", "-O2", "-std=c++17", compiler=compiler)
    sections, binary = Sections(program.read_bytes()), Binary(str(program))
    starts = frozenset(symbol.start for symbol in binary.find("Store::*")[0])
    wish = Wish(functions=starts, captured=starts)
    whole = make_plan(binary, wish)
    for label, chance in cases(compiler, 30):
        name = chance.choice(["debug_info"] * 3 + ["debug_abbrev", "debug_loclists", "debug_str"])
        data = sections[name]
        for _ in range(chance.choice([1, 20])):
            data = damaged(data, chance, IN_PLACE) if chance.random() < 0.9 else damaged(data, chance)
        (tmp_path / "damaged").write_bytes(sections.replaced({name: bytearray(data)}))
        assert make_plan(Binary(str(tmp_path / "damaged")), wish).patched == whole.patched != [], label
