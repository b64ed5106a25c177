"""The one way in which kernels are compiled: cached where possible, and announced when slow.

numba has no public way to load a kernel without importing its compiler, or to make its cache safe for two
writers or read-only. So pyproject.toml bounds its version, and test_jit.py names what is used.
"""

import hashlib
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
from numba.core import caching, event
from numba.core.runtime import rtsys

from timeloom.formats.base.caches import cache_folder

Function = TypeVar("Function", bound=Callable[..., Any])


class _Announcer(event.Listener):  # type: ignore[misc]
    """Says once why nothing seems to happen. numba fires no event for a cached kernel."""

    announce = True

    def on_start(self, _: object) -> None:
        if self.announce:
            self.announce = False
            print("timeloom: compiling kernels, which later runs will reuse", file=sys.stderr, flush=True)

    def on_end(self, _: object) -> None:
        pass


_announcer = _Announcer()
event.register("numba:compile", _announcer)


def compile_quietly() -> None:
    """For a process that shares its stderr with a running program."""
    _announcer.announce = False


class _Files(caching.IndexDataCacheFile):  # type: ignore[misc]
    """numba numbers a kernel's files as they come, so two writers can each index the other's code."""

    def save(self, key: object, data: object) -> None:
        name = self._data_name(int.from_bytes(hashlib.sha256(repr(key).encode()).digest()[:6]))
        self._save_data(name, data)
        self._save_index(self._load_index() | {key: name})


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    saves = True

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _Files(self.cache_path, self._impl.filename_base, stamp)

    def load_overload(self, signature: object, context: object) -> object:
        """numba would first import all that it can compile. Finished code needs only its runtime."""
        rtsys.initialize(context)
        return self._load_overload(signature, context)

    def save_overload(self, signature: object, data: object) -> None:
        if self.saves:
            with suppress(OSError):  # A full disk costs the next run its time, and nothing else.
                super().save_overload(signature, data)


def never_save() -> None:
    """Only read the cache, so that a job's ranks do not all write to one home folder."""
    _Cache.saves = False


def kernel(function: Function) -> Function:
    """Compile a function over arrays. It runs without the GIL and checks no bounds.

    numba notices changes to a kernel's own file only, so a kernel calls kernels of its own file alone.
    """
    compiled = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True)(function)
    try:
        compiled._cache = _Cache(function)
    except RuntimeError:  # Both the package and the home folder are read-only.
        if folder := cache_folder("kernels"):
            numba.config.CACHE_DIR = str(folder)
            compiled._cache = _Cache(function)
    return cast(Function, compiled)
