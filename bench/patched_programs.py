"""Other people's programs and some work for each, for bench/patching.py."""

import os
import shutil
import sysconfig
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from bench.measure import PROGRAMS, ROOT, Bench, Missing
from bench.real_programs import build_lua
from timeloom.recorder.patching.binaries import Program as Installed

_SQL = """
CREATE TABLE sales (id INTEGER PRIMARY KEY, shop, item, price);
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 400000)
INSERT INTO sales SELECT i, i * 7919 % 1000, 'item ' || (i * 104729 % 50021), i % 997 / 7.0 FROM n;
CREATE INDEX by_item ON sales (item);
SELECT shop, count(DISTINCT item), round(sum(price)) FROM sales GROUP BY shop ORDER BY 3 DESC LIMIT 5;
SELECT count(*) FROM sales a JOIN sales b USING (item) WHERE a.shop < 100 AND b.item LIKE '%7%';
DROP TABLE sales;
"""
_PYTHON = """
import ast, json, re, sys
text = open("text").read()
for _ in range(int(sys.argv[1])):
    print(len(re.findall(r"\\w+\\(", text)), len(json.loads(json.dumps(sorted(set(text.split()))))))
    print(sum(len(ast.dump(ast.parse(open(path).read()))) for path in sys.argv[2:]))
"""
_REDIS = """
rm -f socket
"$@" redis-server --port 0 --unixsocket socket --save '' --enable-debug-command yes >/dev/null &
until [ -S socket ]; do kill -0 $! || exit; sleep 0.01; done
for _ in $(seq $TIMES); do cat commands; done | redis-cli -s socket --pipe
redis-cli -s socket debug digest
redis-cli -s socket shutdown
wait
"""


@dataclass(frozen=True)
class Program:
    """`script` runs it behind the words in "$@", with its work $TIMES over. `modules` get patched."""

    name: str
    script: str
    modules: Sequence[str]
    repeatable: bool = True  # Whether its calls are the same in every run.


def _modules(command: str, *libraries: str) -> list[str]:
    if not shutil.which(command):
        raise Missing(f"{command} is not installed")
    program = Installed(command, None)
    return [program.executable, *(program.library(name) or name for name in libraries)]


def _redis_commands() -> Iterator[str]:
    for n in range(250_000):
        key = n * 7919 % 20_011
        yield f"SET key:{key} value-{n}\r\nZADD scores {n * 31 % 1009} member:{key}\r\n"
        yield f"HINCRBY hash:{key % 500} field:{n % 40} 1\r\nLPUSH list:{key % 100} {n}\r\n"


def programs(bench: Bench) -> Iterator[Program]:
    library = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    files = {"text": "".join(file.read_text() for file in library), "work.sql": _SQL, "work.py": _PYTHON}
    for name, text in (files | {"commands": "".join(_redis_commands())}).items():
        (bench.folder / name).write_text(text)
    yield Program("redis-server", _REDIS, _modules("redis-server"), repeatable=False)
    sql, text = (f'for _ in $(seq $TIMES); do cat {name}; done | "$@"' for name in ("work.sql", "text"))
    yield Program("sqlite3", f"{sql} sqlite3 :memory:", _modules("sqlite3", "libsqlite3"))
    yield Program("zstd", f"{text} zstd -18 --single-thread --no-asyncio | cksum", _modules("zstd"))
    yield Program("xz", f"{text} xz -6 -T1 | cksum", _modules("xz", "liblzma"))
    python = f'"$@" /usr/bin/python3.11 work.py $TIMES {" ".join(map(os.fspath, library[:80]))}'
    yield Program("python3.11", python, _modules("/usr/bin/python3.11"), repeatable=False)
    lua = build_lua(bench, "lua", "gcc")
    yield Program(
        "Lua", f'"$@" ./lua -e "for _ = 1, $TIMES do dofile[[{PROGRAMS}/mixed.lua]] end"', [str(lua)]
    )
    if not Path("/usr/include/nlohmann").is_dir():
        raise Missing("nlohmann-json3-dev is not installed")
    thrower = bench.build("json_errors", "g++", ROOT / "bench" / "json_errors.cpp")
    yield Program("nlohmann's JSON", '"$@" ./json_errors $((5000 * TIMES))', [str(thrower)])
