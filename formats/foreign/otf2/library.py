"""The C library inside the `otf2` package.

Its functions are called directly. The package's own wrappers build several objects for each record, and
reject definitions that come twice and names that are not UTF-8.
"""

import ctypes
import importlib
import importlib.util
import struct
from collections.abc import Callable
from functools import cache
from typing import Any

from timeloom.formats.base.errors import TimeloomError

UNDEFINED = 2**32 - 1
OPENMP_PARADIGM, MPI_PARADIGM, PTHREAD_PARADIGM = 3, 4, 7
ARTIFICIAL_ROLE, BARRIER_ROLES = 31, (15, 16)
COMM_LOCATIONS, COMM_GROUP, COMM_SELF = 4, 5, 6
CPU_THREAD, STREAM_LOCATION, METRIC_LOCATION = 1, 2, 3
ASYNCHRONOUS = 2
UINT64, INT64, DOUBLE, STRING = 4, 8, 10, 11
INT64_PARAMETER = 1

# A signature has one of these letters for each parameter.
_TYPES: dict[str, Any] = {
    "b": ctypes.c_uint8,
    "i": ctypes.c_int32,
    "I": ctypes.c_uint32,
    "q": ctypes.c_int64,
    "Q": ctypes.c_uint64,
    "p": ctypes.c_void_p,
    "s": ctypes.c_char_p,
    "B": ctypes.POINTER(ctypes.c_uint8),
    "A": ctypes.POINTER(ctypes.c_uint32),
    "L": ctypes.POINTER(ctypes.c_uint64),
}


class LibraryError(Exception):
    """A function of the library failed."""


def require_package() -> None:
    if importlib.util.find_spec("_otf2") is None:
        raise TimeloomError("OTF2 needs the otf2 package. Install it with: pip install 'timeloom[otf2]'")


@cache
def _library() -> Any:
    return importlib.import_module("_otf2.Config").conf.lib


def has(name: str) -> bool:
    return hasattr(_library(), f"OTF2_{name}")


@cache
def function(name: str, signature: str, result: str = "i") -> Any:
    """Unchecked, and apart from the object whose types the package's own wrappers set."""
    return ctypes.CFUNCTYPE(_TYPES[result], *map(_TYPES.__getitem__, signature))((f"OTF2_{name}", _library()))


def describe(code: int) -> str:
    return str(function("Error_GetDescription", "i", "s")(code).decode())


def call(name: str, signature: str, *arguments: object) -> None:
    if code := function(name, signature)(*arguments):
        raise LibraryError(describe(code))


def handle(name: str, signature: str, *arguments: object) -> int:
    if found := function(name, signature, "p")(*arguments):
        return int(found)
    raise LibraryError(f"OTF2_{name} failed")


def callback(signature: str, receive: Callable[..., int]) -> Any:
    """The caller keeps it alive. Parameters beyond the signature are ignored, as C allows."""
    return ctypes.CFUNCTYPE(ctypes.c_int, *map(_TYPES.__getitem__, signature))(receive)


def number(kind: int, cell: int) -> float:
    """What the bits of a value of this type stand for."""
    if kind == DOUBLE:
        return float(struct.unpack("d", struct.pack("Q", cell))[0])
    return cell - 2**64 if kind == INT64 and cell >> 63 else cell
