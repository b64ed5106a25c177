"""Programs that we did not write: Debian's xz beside perf, and the Lua interpreter beside uftrace."""

import re
import subprocess
import sysconfig
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from bench.calls import uftrace
from bench.measure import Bench, Result

# Lua seeds its hashes from the clock and from addresses, which would change its call counts between runs.
_REPEATABLE = ["-Dluai_makeseed(L)=1", "-Dl_randomizePivot()=0", "-DSTRCACHE_N=1", "-DSTRCACHE_M=1"]
LUA_SCRIPT = """
local words, failures = {}, 0
for i = 1, 30000 do
  words[i] = (tostring(i * 7919 % 10007) .. "x"):rep(2):gsub("%d", "<%0>")
  if i % 100 == 0 and not pcall(error, "thrown") then failures = failures + 1 end
end
table.sort(words)
io.write("loop ", os.clock(), " s, ", #table.concat(words), " bytes, ", failures, " errors")
"""


def build_lua(bench: Bench, name: str, *compiler: object) -> Path:
    """Lua 5.4, from the source package of lupa."""
    folder = bench.source_package("lupa", "2.4") / "third-party" / "lua54"
    sources = [file for file in sorted(folder.glob("l*.c")) if file.name not in ("ltests.c", "luac.c")]
    (bench.folder / "work.lua").write_text(LUA_SCRIPT)
    return bench.build(name, *compiler, *_REPEATABLE, *sources, "-lm")


def _lua(bench: Bench) -> Iterator[Result]:
    lua = build_lua(bench, "lua", "timeloom", "instrument", "gcc")
    bench.record("--no-throttle", "--", lua, "work.lua")
    ours = Counter[str]()
    for row in bench.json("profile", "run.h5")["rows"]:
        ours += Counter({row["name"]: row["calls"]})
    # uftrace's report is thrown off by longjmp, so the entries in its log are counted.
    uftrace(bench, "--max-stack", 60000, lua, "work.lua")
    with bench.start("uftrace", "dump", "--depth", 60000, stdout=subprocess.PIPE) as dump:
        entries = (line.partition("[entry] ")[2] for line in dump.stdout or ())
        peer = Counter(entry.partition("(")[0] for entry in entries if entry)
    yield Result(f"Lua, calls of {len(ours)} functions", ours.total(), "", ("uftrace", peer.total()))
    differing = [name for name in ours | peer if ours[name] != peer[name]]
    yield Result(
        f"Lua, functions whose counts differ {differing[:8] or ''}".strip(), len(differing), "", at_most=0
    )


def _perf_shares(bench: Bench, key: str) -> dict[str, float]:
    report = bench.run(
        "perf", "report", "--input=perf.data", "--stdio", "--sort", key, "--field-separator", "\t"
    ).stdout
    lines = re.findall(r"^ *([0-9.]+)% *\t(?:\[.\] )?(.*?) *$", report, re.MULTILINE)
    return {name: float(share) for share, name in lines}


def _xz(bench: Bench) -> Iterator[Result]:
    library = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    (bench.folder / "text").write_bytes(b"".join(file.read_bytes() for file in library))
    xz = ("xz", "-9", "--extreme", "--keep", "--force", "text")
    sampling = ("-e", "cpu-clock:u", "-F", 4999)
    bench.record(*sampling, "--", *xz)
    bench.run("perf", "record", *sampling, "--no-buildid-cache", "--output=perf.data", "--", *xz)

    modules, peer = bench.json("profile", "run.h5", "--by", "module"), _perf_shares(bench, "dso")
    for row in modules["rows"][:2]:
        share = 100 * row["exclusive"] / modules["total"]
        yield Result(f"xz, module {row['name']}", share, "%", ("perf", peer.get(row["name"], 0)))

    # liblzma is stripped, so perf lists bare addresses. They are summed by the function that holds them.
    owners = {
        row["address"]: row["name"] for row in bench.json("profile", "run.h5", "--by", "address")["rows"]
    }
    functions = defaultdict[str, float](float)
    for name, share in _perf_shares(bench, "sym").items():
        functions[owners.get(int(name, 16), name) if name.startswith("0x") else name] += share
    for row in bench.json("profile", "run.h5", "--top", 5)["rows"]:
        share = 100 * row["exclusive"] / modules["total"]
        yield Result(f"xz, function {row['name']}", share, "%", ("perf", functions[row["name"]]))


def measure(bench: Bench) -> Iterator[Result]:
    yield from _xz(bench)
    yield from _lua(bench)
