"""Other people's test suites, which must give the same results recorded as not."""

import os
import re
import shutil
import subprocess
import sys
import tarfile
from collections.abc import Callable, Iterator
from pathlib import Path

from bench.measure import TIMELOOM, Bench, Result

AUTOMAKE = r"^(?:PASS|FAIL|SKIP|XFAIL|XPASS|ERROR): \S+"


def _compared(bench: Bench, what: str, prepare: Callable[[], Path], script: str, outcome: str) -> Result:
    """Runs the script in a folder that is made afresh for each side."""
    outcomes = []
    for recorder in ((), ("timeloom", "record", "--force", "-o", bench.folder / "run.h5", "--")):
        process = bench.start(
            *recorder, "sh", "-c", script, cwd=prepare(), stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
        found = re.findall(outcome, process.communicate()[0], re.MULTILINE)
        assert any(line.startswith("PASS") for line in found), f"{what} passed no test"
        outcomes.append({*found, f"status {process.returncode}"})
    plain, recorded = outcomes
    differing = "".join(f"\n    {line}" for line in sorted(plain ^ recorded))
    return Result(
        f"{what}: of {len(plain) - 1} results, those that differ{differing}",
        len(plain ^ recorded),
        "",
        None,
        0,
    )


def _fresh(bench: Bench, source: Path) -> Callable[[], Path]:
    def copy() -> Path:
        bench.remove("copy")
        return Path(shutil.copytree(source, bench.folder / "copy", symlinks=True))

    return copy


def measure(bench: Bench) -> Iterator[Result]:
    with tarfile.open(bench.source_package("jq", "1.8.0") / "deps" / "jq-1.7.1.tar.gz") as archive:
        archive.extractall(bench.folder, filter="data")
    jq = bench.folder / "jq-1.7.1"
    compiler = os.environ | {"CC": f"{TIMELOOM} instrument gcc"}
    bench.run(
        "sh",
        "-c",
        "./configure --with-oniguruma=builtin --disable-docs --disable-valgrind && make -j2",
        cwd=jq,
        env=compiler,
    )
    yield _compared(bench, "jq, built with `timeloom instrument`", lambda: jq, "make -k check", AUTOMAKE)

    sodium = _fresh(bench, bench.source_package("PyNaCl", "1.5.0") / "src" / "libsodium")
    script = "sh configure CFLAGS=-O0 --disable-shared && make -j2 && make -k -j2 check"
    yield _compared(bench, "libsodium, from configure on", sodium, script, AUTOMAKE)

    click = _fresh(bench, bench.source_package("click", "8.1.8"))
    script = f"PYTHONPATH=src '{sys.executable}' -m pytest -rA -W default -p no:cacheprovider tests"
    yield _compared(bench, "click", click, script, r"^(?:PASSED|FAILED|ERROR|XFAIL|XPASS) tests/\S+")
