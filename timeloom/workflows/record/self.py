"""A process that records itself. It loads the probe, and another process drains, samples and builds."""

import ctypes
import errno
import os
from contextlib import closing
from pathlib import Path
from typing import Any

from timeloom.formats.base.children import Child, ChildDiedError, Parent
from timeloom.formats.base.errors import RecordError, TimeloomError
from timeloom.recorder.preload import with_probe

_BUSY = "this process is being recorded already. Use timeloom.region, or run it without `timeloom record`."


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
        self._recorder = Child(_record, options | {"pid": self._pid})

    def _answer(self) -> Any:
        try:
            return self._recorder.receive()
        except ChildDiedError:
            raise RecordError("the recorder died. Run `timeloom recover` on its spool.") from None
        except (TimeloomError, OSError) as error:
            raise RecordError(str(error)) from None

    def start(self) -> None:
        try:
            address = self._answer()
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
            self._recorder.close()
            raise

    def _end(self) -> None:
        for name, value in self._replaced.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        self._recorder.stop()
        self._recorder.wait()  # If this is interrupted, it finishes the trace alone.

    def stop(self) -> tuple[Path, list[str]] | None:
        """The trace and what it lacks. In a forked child nothing ends, and this returns None."""
        if os.getpid() != self._pid:
            return None
        self._stop_python()
        self._detach()
        self._end()
        with closing(self._recorder):
            path, losses = self._answer()
        return path, losses


def _record(parent: Parent, options: dict[str, Any]) -> tuple[Path, list[str]]:
    """If the program dies, its trace is built all the same."""
    from timeloom.workflows.record.attach import attach
    from timeloom.workflows.record.options import RecordOptions

    def ready(address: str | None) -> None:
        parent.send(address)

    options["output"] = options["output"] and Path(options["output"])
    chosen = RecordOptions(**options, earlier_children=False)
    path = attach(chosen, log_calls=True, ready=ready, stop=parent.fileno()).path
    from timeloom.formats.query.trace import Trace

    with Trace(path) as trace:
        losses = [notice.sentence(count) for notice, count in trace.notices.items() if notice.missing]
    return path.absolute(), losses
