"""What Lua gains over plain -O2 from our profiles: on the work that they came from, and on other work."""

import re
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench.measure import PROGRAMS, ROOT, Bench, Result, medians
from bench.real_programs import build_lua

_TRAINED, _OTHER = PROGRAMS / "mixed.lua", ROOT / "bench" / "numbers.lua"
# BOLT 19 cannot move the labels of Lua's computed gotos in a position-independent executable.
_CLANG = "clang", "-fdebug-info-for-profiling", "-fno-pie", "-no-pie", "-Wl,-q"
_LAYOUT = "-reorder-blocks=ext-tsp", "-reorder-functions=cdsort", "-split-functions"
_TRAINING_TIMES, _TIMES, _ROUNDS = 20, 3, 21


def _work(script: Path, times: int) -> tuple[str, str]:
    return "-e", f"for _ = 1, {times} do dofile[[{script}]] end"


def _profile(bench: Bench, lua: Path, name: str) -> str:
    bench.record("-F", 10000, "--", lua, *_work(_TRAINED, _TRAINING_TIMES))
    bench.run("timeloom", "convert", "run.h5", "-o", name)
    return name


def _bolted(bench: Bench, lua: Path) -> tuple[Path, int]:
    """And the number of functions for which BOLT has a profile."""
    installed = sorted(Path("/usr/lib").glob("llvm-*/bin/llvm-bolt"))
    bolt = shutil.which("llvm-bolt") or (installed[-1] if installed else "llvm-bolt")
    profile, output = _profile(bench, lua, f"{lua.name}.fdata"), lua.with_suffix(".bolt")
    said = bench.run(bolt, lua, "-o", output, "-data", profile, *_LAYOUT).stdout
    found = re.search(r"(\d+) out of \d+ functions .* non-empty execution profile", said)
    assert found, said
    return output, int(found[1])


def measure(bench: Bench) -> Iterator[Result]:
    plain = build_lua(bench, "plain", *_CLANG)
    bolted, functions = _bolted(bench, plain)
    yield Result("Lua, functions for which BOLT has a profile", functions, "")
    use = f"-fprofile-sample-use={_profile(bench, plain, 'lua.afdo')}"
    guided = build_lua(bench, "guided", *_CLANG, use)
    builds = {"-O2": plain, "autofdo": guided, "bolt": bolted, "autofdo and bolt": _bolted(bench, guided)[0]}

    def seconds(lua: Path, script: Path) -> float:
        return bench.run(lua, *_work(script, _TIMES)).seconds

    for work, script in (("the work it was trained on", _TRAINED), ("other work", _OTHER)):
        outputs = {bench.run(lua, script).stdout for lua in builds.values()}
        yield Result(f"Lua, {work}, outputs that differ", len(outputs) - 1, "", at_most=0)
        times = medians(_ROUNDS, **{name: partial(seconds, lua, script) for name, lua in builds.items()})
        base = times.pop("-O2")
        for name, time in times.items():
            yield Result(f"Lua, {work}, {name} (speed-up {base / time - 1:+.1%})", time, "s", ("-O2", base))
