"""The arena that probes log to, and the thread that drains it (native/drain)."""

import ctypes
import os
import secrets
import threading
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from timeloom.formats.base.c_enums import enums
from timeloom.formats.base.errors import RecordError
from timeloom.formats.base.libraries import library
from timeloom.formats.spool.definitions import Defined, Definition, definition_parser
from timeloom.recorder.flight import UNLIMITED, Keeping

_C = enums("arena.h")
# EXCLUDE is neither logged nor counted, and KEEP is never throttled.
Treatment = _C.enum("treatment", "TREATMENT_")

_LONGEST_WAIT_MS = 20  # For a definition, since `stop` must wait until that is over.


@dataclass(frozen=True, slots=True)
class Policy:
    """What the probe does with calls. Those that it does not log, it counts."""

    throttle: bool = False
    log: bool = True
    summarize: bool = False  # Without `log`: time every call by its path, exactly.
    judged: bool = False  # Each new function waits for `Drain.judge`.
    spool_limit: int | None = None  # The most bytes that the drain writes.
    patched: bool = False  # Each new module waits for `Drain.judge`.
    keeping: Keeping | None = None  # For a flight recorder.
    shortest_trigger: int = 0  # In ns. With one, slow calls can be read from `Drain.slow_calls`.


@dataclass(frozen=True, slots=True)
class Drained:
    """How a drain fared."""

    processes: int  # The programs that loaded the probe.
    streams: int  # The threads that logged or counted.
    dropped_events: int
    error: int  # The errno with which writing stopped, or 0.
    capped: bool = False  # Whether logging was stopped before the end.
    throttled: int = 0  # Functions.
    logged: int = 0  # Events.
    interpreter: str = ""  # sys.executable of the first Python that logged.
    unsent: int = 0  # Slow calls that found no space in their pipe.


class _Result(ctypes.Structure):
    _fields_ = (("figures", ctypes.c_uint64 * 8), ("interpreter", ctypes.c_char * _C.PATH_BYTES))


_EVERYTHING_LOGGED = Policy()


class Drain:
    """Its `address` is known at once, so that the program can be forked before there is a second thread."""

    def __init__(self, output: Path, use_tsc: bool, policy: Policy = _EVERYTHING_LOGGED) -> None:
        self._use_tsc, self.policy, self._output = use_tsc, policy, output
        self._while_running = ExitStack()
        self._handle: ctypes.c_void_p | None = None
        self._in_use = threading.Lock()  # Keeps the handle from being freed under another thread.
        self._parse = definition_parser()
        self._native = ctypes.CDLL(str(library("drain")), use_errno=True)
        self._native.drain_start.restype = ctypes.c_void_p
        name = f"timeloom-{secrets.token_hex(8)}"
        with ExitStack() as files:
            self.memory = os.memfd_create(name)
            files.callback(os.close, self.memory)
            self._file = files.enter_context(output.open("xb", buffering=0))
            self._files = files.pop_all()
        # /proc may belong to another pid namespace than ours, so ask it who we are.
        self.address = f"/proc/{os.readlink('/proc/self')}/fd/{self.memory} {name}"

    def start(self, commands: int = -1, followed: bool = False) -> None:
        """`commands` is the descriptor of a CommandLog. `followed` says that a sampler sees every thread."""
        policy = self.policy
        flags = policy.throttle * _C.POLICY_THROTTLE | policy.log * _C.POLICY_LOG
        flags |= policy.summarize * _C.POLICY_SUMMARIZE | policy.judged * _C.POLICY_FILTER
        flags |= policy.patched * _C.POLICY_PATCH | followed * _C.POLICY_FOLLOWED
        limit = UNLIMITED if policy.spool_limit is None else min(max(0, policy.spool_limit), UNLIMITED)
        kept, pipe = policy.keeping and policy.keeping.native(self._output, limit, self._while_running), -1
        if policy.shortest_trigger:
            self.slow_calls, pipe = os.pipe()
            os.set_blocking(pipe, False)
            self._files.callback(os.close, self.slow_calls)
            self._while_running.callback(os.close, pipe)
        handle = self._native.drain_start(
            self.memory, self._file.fileno(), commands, self._use_tsc, flags,
            ctypes.c_uint64(UNLIMITED if kept else limit), kept,
            pipe, ctypes.c_uint64(policy.shortest_trigger),
        )  # fmt: skip
        if not handle:
            raise RecordError(
                f"cannot share memory with the program: {os.strerror(ctypes.get_errno())}."
                " Raise `ulimit -f` and `ulimit -v`, or pass --no-instrument."
            )
        self._handle = ctypes.c_void_p(handle)

    def next_definition(self, timeout: float) -> Definition | None:
        """The next one that needs a verdict, or None after `timeout` seconds. For one thread to call."""
        deadline = time.monotonic() + timeout
        buffer = ctypes.create_string_buffer(2 * _C.PATH_BYTES)
        while True:
            wait = max(0, min(_LONGEST_WAIT_MS, round((deadline - time.monotonic()) * 1000)))
            with self._in_use:
                handle = self._handle
                size = handle and self._native.drain_next_definition(handle, buffer, len(buffer), wait)
            if size:
                definition = self._parse(buffer[:size])  # type: ignore[arg-type]
                if self.policy.patched if definition.kind == Defined.MODULE else self.policy.judged:
                    return definition
            elif not wait:
                return None
            if not handle:
                time.sleep(wait / 1000)

    def judge(self, id: int, treatment: int) -> None:
        with self._in_use:
            if self._handle:
                self._native.drain_set_treatment(self._handle, id, treatment)

    def set_threshold(self, id: int, ns: int) -> None:
        """From now on, the calls of this definition that take longer are all reported, and no others."""
        with self._in_use:
            if self._handle:
                self._native.drain_set_threshold(self._handle, id, ctypes.c_uint64(ns))

    def stop(self) -> Drained:
        """Drain the rest. Threads that still run stop logging."""
        result = _Result()
        handle, self._handle = self._handle, None
        if handle:
            with self._in_use:
                self._native.drain_stop(handle, ctypes.byref(result))
        self._while_running.close()
        processes, streams, dropped, error, capped, throttled, logged, unsent = result.figures
        interpreter = os.fsdecode(result.interpreter)
        return Drained(
            processes, streams, dropped, error, bool(capped), throttled, logged, interpreter, unsent
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._files.close()
