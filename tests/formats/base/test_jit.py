"""What formats/base/jit.py needs of numba's private names. Pass this before raising numba's bound."""

import inspect
import os
import sys
from operator import attrgetter

import numba
import pytest
from numba.core import caching
from numba.core.runtime import rtsys
from support import run

PROGRAM = """
import sys
from timeloom.formats.base import jit

@jit.kernel
def double(value):
    return 2 * value

if "read-only" in sys.argv:
    jit.never_save()
print(double(2), double(0.25), "numba.np.linalg" in sys.modules)
"""


def identity(value):
    return value


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("_load_overload", 2),
        ("load_overload", 2),
        ("save_overload", 2),
        ("_impl.locator.get_source_stamp", 0),
        ("_cache_file.save", 2),
        ("_cache_file._data_name", 1),
        ("_cache_file._save_data", 2),
        ("_cache_file._load_index", 0),
        ("_cache_file._save_index", 1),
    ],
)
def test_numbas_cache_has_the_methods_that_we_call_or_replace(name, parameters):
    method = attrgetter(name)(caching.FunctionCache(identity))
    assert len(inspect.signature(method).parameters) == parameters


def test_numba_has_the_attributes_that_we_read_or_replace():
    cache = numba.njit(cache=True)(identity)._cache
    assert isinstance(cache, caching.FunctionCache)
    assert isinstance(cache._cache_file, caching.IndexDataCacheFile)
    assert "identity" in cache._impl.filename_base
    assert len(inspect.signature(rtsys.initialize).parameters) == 1


def test_a_saved_kernel_is_loaded_without_the_compiler_and_a_read_only_run_saves_none(tmp_path):
    (program := tmp_path / "program.py").write_text(PROGRAM)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    run(sys.executable, program, "read-only", env=environment)
    assert not list(tmp_path.rglob("*.nbc"))
    first, second = (run(sys.executable, program, env=environment) for _ in range(2))
    assert (first.stdout, first.stderr.count("compiling kernels")) == ("4 0.5 True\n", 1)
    assert (second.stdout, second.stderr) == ("4 0.5 False\n", "")
    assert len(list(tmp_path.rglob("*.nbc"))) == 2
