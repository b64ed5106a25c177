"""`python -m bench [SUITE...]` prints each figure beside its target. docs/performance.md has the methods."""

import importlib
import sys
import tempfile
from pathlib import Path

from bench.measure import Bench, Missing
from timeloom.recorder.machine import describe_system

SUITES = [
    "calls",
    "listing",
    "sql",
    "startup",
    "starts",
    "long_runs",
    "flight",
    "sampling",
    "real_programs",
    "compilers",
    "patching",
    "native_arguments",
    "python",
    "accuracy",
    "estimate",
    "viewer",
    "live",
    "imports",
    "otf2_import",
    "mpi",
    "locks",
    "needs",
    "critical_path",
    "what_if",
    "heap",
    "diff",
    "sessions",
    "uploads",
    "own_suites",
]


def main() -> int:
    chosen = sys.argv[1:] or SUITES
    if unknown := set(chosen) - set(SUITES):
        sys.exit(f"bench: there is no suite {unknown.pop()!r}. Choose from: {', '.join(SUITES)}.")
    print(describe_system())
    misses = []
    for name in chosen:
        print(f"\n{name}", flush=True)
        with tempfile.TemporaryDirectory(prefix="timeloom-bench-") as folder:
            try:
                for result in importlib.import_module(f"bench.{name}").measure(Bench(Path(folder))):
                    print(f"  {result}", flush=True)
                    misses += [] if result.met else [f"{name}: {result}"]
            except Missing as error:
                print(f"  not run: {error}")
                misses.append(f"{name}: not run")
    print("\nMissed:" if misses else "\nEvery target is met.", *misses, sep="\n  ")
    return bool(misses)


if __name__ == "__main__":
    sys.exit(main())
