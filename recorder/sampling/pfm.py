"""The vendors' own event names, through libpfm4 where the system has it."""

import ctypes
from functools import cache

from timeloom.formats.perf.abi import Attributes

_USER_AND_KERNEL = 0x8 | 0x1
_OS_PERF_EVENT = 1


class _Request(ctypes.Structure):
    _fields_ = (
        ("attributes", ctypes.c_void_p),
        ("full_name", ctypes.c_void_p),
        ("size", ctypes.c_size_t),
        ("index", ctypes.c_int),
        ("cpu", ctypes.c_int),
        ("flags", ctypes.c_int),
        ("padding", ctypes.c_int),
    )


@cache
def libpfm() -> ctypes.CDLL | None:
    try:
        library = ctypes.CDLL("libpfm.so.4")
    except OSError:
        return None
    return library if library.pfm_initialize() == 0 else None


def encode(name: str) -> Attributes | None:
    """None for a name that libpfm4 does not know on this CPU."""
    if (library := libpfm()) is None or not name.isascii():
        return None
    space = ctypes.create_string_buffer(512)  # The library's structure may be longer than ours.
    request = _Request(attributes=ctypes.addressof(space), size=ctypes.sizeof(_Request))
    if library.pfm_get_os_event_encoding(
        name.encode(), _USER_AND_KERNEL, _OS_PERF_EVENT, ctypes.byref(request)
    ):
        return None
    found = Attributes.from_buffer_copy(space)
    return Attributes(type=found.type, config=found.config, config1=found.config1, config2=found.config2)
