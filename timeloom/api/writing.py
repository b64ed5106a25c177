"""The public way to record from inside a program or a notebook."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from timeloom.api import arguments


def get_include() -> str:
    """The folder that holds timeloom.h."""
    return str(Path(__file__).parents[1] / "recorder" / "include")


class recording:
    """Record this process, with its threads and the children that it starts, during a `with` block.

    The options are those of `timeloom record`. Afterwards `path` names the trace.
    """

    path: Path | None

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        force: bool = False,
        sample: bool = True,
        events: str | Sequence[str] = (),
        frequency: int | None = None,
        args: str | Sequence[str] = (),
        last: str | int | None = None,
        trigger: str | Sequence[str] = (),
    ) -> None:
        self.path = arguments.optional(arguments.path, "path", path)
        self._options = {
            "output": self.path and os.fspath(self.path),
            "force": force,
            "sample": sample,
            "events": arguments.several(arguments.text, "events", events),
            "frequency": arguments.optional(arguments.whole, "frequency", frequency),
            "args": arguments.several(arguments.text, "args", args),
            "last": arguments.optional(arguments.nanoseconds, "last", last),
            "triggers": arguments.several(arguments.text, "trigger", trigger),
        }

    def __enter__(self) -> Self:
        from timeloom.workflows.record.self import SelfRecording

        self._running = SelfRecording(self._options)
        self._running.start()
        return self

    def __exit__(self, *_: object) -> None:
        if result := self._running.stop():
            self.path, losses = result
            for loss in losses:
                warnings.warn(f"{self.path}: {loss}", RuntimeWarning, stacklevel=2)
