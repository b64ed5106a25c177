"""`record --args` on native functions: a call's cost beside `uftrace -a`, and the values of optimised Lua."""

from collections import Counter
from collections.abc import Iterator

from bench.calls import uftrace
from bench.measure import ROOT, Bench, Result, medians
from bench.real_programs import build_lua

_CALLS = 1_000_000
# Builds differ in their addresses, which Lua also makes numbers of, and in what follows a string's length.
_VALUES = """
select name, key, coalesce(real_value, int_value) as value, count(*) as n
from slice join args using (arg_set_id) where value between -1e9 and 1e9 group by all
"""
_LUA_WORK = "local t = {} for i = 1, 300 do t[i] = ('%d.5 x'):format(i * 7919 % 1009):gsub('%d', '<%0>') end"
_LUA_WORK += (
    " table.sort(t) pcall(error, 'thrown') print(#table.concat(t), 2^0.5, 7 // 2, load('return 1')())"
)


def _cost(bench: Bench, function: str, what: str) -> Result:
    command = bench.folder / "arguments", function, _CALLS
    loops = medians(
        5,
        plain=lambda: bench.run(*command).loop,
        ours=lambda: bench.record(f"--args={function}", "--", *command).loop,
        peer=lambda: uftrace(bench, "--auto-args", f"--patch={function}", *command).loop,
    )
    ours, peer = ((loops[side] - loops["plain"]) / _CALLS * 1e9 for side in ("ours", "peer"))
    return Result(f"added to a call with {what}", ours, "ns", ("uftrace -a", peer), 1)


def _lua_values(bench: Bench, compiler: str, level: str) -> Counter[tuple[str, str, object]]:
    """How often each function had each value under each name."""
    lua = build_lua(bench, "lua", "sh", "-c", f'{compiler} "$@" {level}', compiler)
    bench.record("--args=*", "--no-sample", "--", lua, "-e", _LUA_WORK)
    rows = bench.json("query", "run.h5", _VALUES)["rows"]
    return Counter({(row["name"], row["key"], row["value"]): row["n"] for row in rows})


def measure(bench: Bench) -> Iterator[Result]:
    bench.build("arguments", "gcc", ROOT / "bench" / "arguments.c", "-fpatchable-function-entry=5")
    yield _cost(bench, "numbers", "three numbers and a result")
    yield _cost(bench, "text", "a string, a number and a result")
    for compiler in ("gcc", "clang"):
        plain, optimised = (_lua_values(bench, compiler, level) for level in ("-O0", "-O2"))
        # Inlining takes calls away, and adds none.
        known = {function for function, _, _ in plain}  # Some small ones cannot be patched with -O0.
        others = sorted({key[:2] for key in optimised if key not in plain and key[0] in known})
        yield Result(f"Lua, values with {compiler} -O2", optimised.total(), "", ("-O0", plain.total()))
        yield Result(
            f"Lua, parameters with a value that -O0 lacks {others[:8] or ''}".strip(),
            len(others),
            "",
            at_most=0,
        )
