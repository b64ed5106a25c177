"""What a probed call costs here, measured on a function of this process's own C library."""

import ctypes
import os
import time
from functools import cache
from pathlib import Path

from timeloom.formats.base.errors import RecordError
from timeloom.formats.base.scratch import scratch_folder
from timeloom.formats.filters import Filter
from timeloom.formats.spool.uprobe_file import HIT_BYTES
from timeloom.recorder.patching.binaries import Program
from timeloom.recorder.sampling.targets import Process
from timeloom.recorder.uprobes.choice import choose
from timeloom.recorder.uprobes.definition import tracefs
from timeloom.recorder.uprobes.listener import Listener

_CALLS, _ROUNDS = 500, 9


def _each() -> float:
    function, rounds = ctypes.PyDLL(None).labs, []
    for _ in range(_ROUNDS):
        start = time.thread_time_ns()
        for _ in range(_CALLS):
            function(0)
        rounds.append((time.thread_time_ns() - start) / _CALLS)
    return sorted(rounds)[_ROUNDS // 2]


@cache
def probed_call_cost() -> float:
    """In ns. Raises a TimeloomError where uprobes do not work."""
    tracefs()
    try:
        choice = choose(["libc:labs"], Program(None, os.getpid()), Filter(), False)
        with scratch_folder() as folder:
            bare, output = _each(), Path(folder, "uprobes")
            with Listener(choice, Process(os.getpid()), output) as listener:
                listener.begin()
                probed = _each()
            if output.stat().st_size < 2 * _CALLS * _ROUNDS * HIT_BYTES:
                raise RecordError("uprobes can be set here, but do not fire. Use `timeloom instrument`.")
    except OSError as error:
        raise RecordError(f"cannot set a uprobe: {error.strerror}. Allow perf_event_open.") from None
    return max(0, probed - bare)
