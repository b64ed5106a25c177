"""A process that records itself. It loads the probe, and another process drains, samples and builds."""

import ctypes
import errno
import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from timeloom.formats.base.errors import RecordError, TimeloomError
from timeloom.recorder.preload import with_probe

_BUSY = "this process is being recorded already. Use timeloom.region, or run it without `timeloom record`."


def _parsed(line: bytes) -> Any:
    message = (
        json.loads(line) if line else {"error": "the recorder died. Run `timeloom recover` on its spool."}
    )
    if "error" in message:
        raise RecordError(message["error"])
    return message


class SelfRecording:
    """Between `start` and `stop`, this module calls no Python code but timeloom's, which is not logged."""

    def __init__(self, options: dict[str, Any]) -> None:
        self._pid = os.getpid()
        self._environment = with_probe(os.environ, "")
        # The path that children preload, so that a process under `record` finds the probe that it has.
        self._probe = ctypes.PyDLL(self._environment["LD_PRELOAD"].partition(":")[0], ctypes.RTLD_GLOBAL)
        self._attach, self._detach = self._probe.timeloom_probe_attach, self._probe.timeloom_probe_detach
        self._start_python, self._stop_python = (
            self._probe.timeloom_python_start,
            self._probe.timeloom_python_stop,
        )
        if self._attach(None) == errno.EBUSY:
            raise RecordError(_BUSY)
        self._replaced: dict[str, str | None] = {}
        self._recorder = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, json.dumps(options | {"pid": self._pid})],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            process_group=0,  # An interrupt is for the program, which then ends the recording in order.
        )

    def start(self) -> None:
        try:
            assert self._recorder.stdout
            address = _parsed(self._recorder.stdout.readline())["address"]
            if self._attach(address.encode()):
                raise RecordError("cannot share memory with the recorder. Run `timeloom doctor`.")
            for name, value in (self._environment | {"TIMELOOM_ARENA": address}).items():
                if os.environ.get(name) != value:
                    self._replaced[name] = os.environ.get(name)
                    os.environ[name] = value
            if self._start_python():
                self._detach()
                raise RecordError("cannot log this interpreter's calls. Use CPython's main interpreter.")
        except BaseException:
            self._end()
            raise

    def _end(self) -> bytes:
        for name, value in self._replaced.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        # A byte, because a forked child may hold the pipe open.
        with suppress(BrokenPipeError):
            assert self._recorder.stdin
            self._recorder.stdin.write(b"!")
        return self._recorder.communicate()[0]

    def stop(self) -> tuple[Path, list[str]] | None:
        """The trace and what it lacks. In a forked child nothing ends, and this returns None."""
        if os.getpid() != self._pid:
            return None
        self._stop_python()
        self._detach()
        message = _parsed(self._end())
        return Path(message["path"]), message["losses"]


def _tell(**message: object) -> None:
    with suppress(BrokenPipeError):  # The program has died, and its trace is built all the same.
        os.write(1, json.dumps(message).encode() + b"\n")


def _record(options: dict[str, Any]) -> None:
    from timeloom.workflows.record.attach import attach
    from timeloom.workflows.record.options import RecordOptions

    try:
        options["output"] = options["output"] and Path(options["output"])
        chosen = RecordOptions(**options, earlier_children=False)
        path = attach(chosen, log_calls=True, ready=lambda address: _tell(address=address), stop=0).path
        from timeloom.formats.query.trace import Trace

        with Trace(path) as trace:
            losses = [notice.sentence(count) for notice, count in trace.notices.items() if notice.missing]
        _tell(path=str(path.absolute()), losses=losses)
    except (TimeloomError, OSError) as error:
        _tell(error=str(error))


if __name__ == "__main__":
    _record(json.loads(sys.argv[1]))
