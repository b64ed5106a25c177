"""Finding interpreters, and reading what they logged."""

import os
import shutil
from collections import Counter
from functools import cache
from pathlib import Path

from probing import logged
from support import ROOT, long, missing, run

from timeloom.formats.model import RegionKind
from timeloom.formats.profiles.profile import Selection, profile
from timeloom.formats.query.trace import Trace

VERSIONS = ["3.11", "3.12", "3.13", "3.14", "3.13t", "3.14t"]  # With t, a free-threaded build.
EACH_VERSION = ["3.11", "3.13", *long("3.12", "3.14t")]  # The probe hooks into these alike.
TRACE = "run.h5.spool/trace.h5"  # Where `logged` leaves it, in its folder.
WITH_TIMELOOM = ("env", f"PYTHONPATH={ROOT}")


@cache
def find_python(version):
    candidates = [
        ROOT / "build" / "pythons" / version / "bin" / f"python{version}",
        *Path.home().glob(f".pyenv/versions/{version}.*/bin/python{version}"),
        shutil.which(f"python{version}"),
    ]
    for candidate in candidates:
        # pyenv puts a script on PATH for every version, which fails unless that version is chosen.
        if candidate and os.access(candidate, os.X_OK) and not run(candidate, "-V", status=None).returncode:
            return Path(candidate)
    return None


def python(version):
    return find_python(version) or missing(f"Python {version}")


def own_tree(path, *others):
    """Counts by path, without the library's functions, which differ between versions."""
    with Trace(path) as trace:
        regions = [trace.regions[index] for index in range(len(trace.regions))]
        kept = {r.name for r in regions if r.module == "__main__" or r.kind == RegionKind.MANUAL}
        kept = {name for name in kept if not name.endswith(">")} | set(others)
        tree = Counter()
        for row in profile(trace, Selection(metric="time"), by="path").rows:
            if row.path[-1] in kept and row.calls:
                tree["/".join(name.split(">.")[-1] for name in row.path if name in kept)] += row.calls
        return dict(tree)


def logged_unchanged(folder, *command, **options):
    """The calls of a command, whose output and exit status must be those of an unrecorded run."""
    plain = run(*command, status=None, **options)
    calls, output = logged(folder, *command, status=plain.returncode, **options)
    assert output == plain.stdout
    return calls, output
