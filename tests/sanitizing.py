"""The pytest plugin of .ci/sanitize: it gives the sanitizers' runtime to the programs that are recorded."""

import os
from pathlib import Path

from timeloom.formats.base.libraries import library
from timeloom.recorder import preload

# This process has it already, for the drain and the sampler. Compilers need none.
RUNTIME = os.environ.pop("LD_PRELOAD")
OPTIONS = {name: os.environ[name] for name in ("ASAN_OPTIONS", "UBSAN_OPTIONS")}

_with_probe = preload.with_probe


def _with_runtime(environment, *arguments):
    """After the wrappers, so that they stay in front of the functions that the runtime replaces."""
    changed = _with_probe(environment | OPTIONS, *arguments)
    return changed | {"LD_PRELOAD": f"{changed['LD_PRELOAD']}:{RUNTIME}"}


def pytest_configure():
    for part in ("probe", "drain"):
        assert b"__ubsan_handle" in library(part).read_bytes(), f"{library(part)} is not sanitized"
    assert Path(RUNTIME).name in Path("/proc/self/maps").read_text(), f"{RUNTIME} was not loaded"
    preload.with_probe = _with_runtime
