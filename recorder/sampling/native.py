"""The typed face of libtimeloom-sampler.so. A failure is an OSError."""

import ctypes
import os
from collections.abc import Sequence
from functools import cache
from itertools import chain

from timeloom.formats.base.libraries import library
from timeloom.formats.perf.abi import SAMPLER, Attributes
from timeloom.recorder.machine import clock_offset

EVENT_LIMIT = SAMPLER.EVENT_LIMIT

# A descriptor, the number of its event, and the flags of a counts.Timer.
Watch = tuple[int, int, bool, bool, bool]


@cache
def _library() -> ctypes.CDLL:
    loaded = ctypes.CDLL(str(library("sampler")), use_errno=True)
    pointer, size, number = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    loaded.timeloom_open_event.argtypes = (pointer, number, number, number, number)
    loaded.timeloom_sampler_registers.restype = ctypes.c_uint64
    loaded.timeloom_sampler_map.argtypes = (number, ctypes.c_uint64, pointer, size, number, number)
    loaded.timeloom_sampler_map.restype = pointer
    loaded.timeloom_sampler_read_python.argtypes = (pointer, pointer, size)
    loaded.timeloom_sampler_start.argtypes = (
        pointer,
        pointer,
        size,
        pointer,
        size,
        pointer,
        size,
        ctypes.c_uint64,
        ctypes.c_uint64,
        ctypes.c_int64,
        pointer,
    )
    loaded.timeloom_sampler_stop.argtypes = (pointer, pointer)
    loaded.timeloom_sampler_stop.restype = None
    return loaded


def _failure() -> OSError:
    return OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def sampled_registers() -> int:
    """Those that unwinding needs, as a mask. 0 on an architecture whose stacks cannot be unwound."""
    return int(_library().timeloom_sampler_registers())


def open_event(attributes: Attributes, pid: int, cpu: int, leader: int = -1, flags: int = 0) -> int:
    fd: int = _library().timeloom_open_event(ctypes.byref(attributes.changed()), pid, cpu, leader, flags)
    if fd < 0:
        raise _failure()
    return fd


class Drain:
    """The mapped rings, and the thread that empties them."""

    def __init__(
        self, output: int, sample_type: int, rings: Sequence[tuple[int, int, int]], arena: int, commands: int
    ) -> None:
        """`rings` has each one's descriptor, size and CPU."""
        ring_array = (ctypes.c_int32 * (3 * len(rings)))(*chain(*rings))
        self._handle = _library().timeloom_sampler_map(
            output, sample_type, ring_array, len(rings), arena, commands
        )
        if not self._handle:
            raise _failure()

    def read_python(self, triggers: Sequence[tuple[int, int, int, int]]) -> None:
        """Call it before `start`, with a `struct trigger` for each event that triggers samples."""
        array = (ctypes.c_int64 * (4 * len(triggers)))(*chain(*triggers))
        if error := _library().timeloom_sampler_read_python(self._handle, array, len(triggers)):
            raise OSError(error, os.strerror(error))

    def start(
        self,
        space: int,
        switch_space: int,
        watches: Sequence[Watch],
        sources: Sequence[tuple[int, int]] = (),
        snapshot: bytes = b"",
        keeping: object = None,
    ) -> None:
        """`sources` pairs an event's id with a slot, as in native/sampler/copies.h. Space is in bytes."""
        watch_array = (ctypes.c_int32 * (5 * len(watches)))(*chain(*watches))
        source_array = (ctypes.c_uint64 * (2 * len(sources)))(*chain(*sources))
        records = (ctypes.c_uint64 * (len(snapshot) // 8)).from_buffer_copy(snapshot)
        if error := _library().timeloom_sampler_start(
            self._handle,
            watch_array,
            len(watches),
            source_array,
            len(sources),
            records,
            len(snapshot),
            space,
            switch_space,
            clock_offset(),
            keeping,
        ):
            raise OSError(error, os.strerror(error))

    def stop(self) -> tuple[int, int]:
        """Returns how many samples and switches could not be written. Call it once."""
        unwritten = (ctypes.c_uint64 * 2)()
        _library().timeloom_sampler_stop(self._handle, unwritten)
        return unwritten[0], unwritten[1]
