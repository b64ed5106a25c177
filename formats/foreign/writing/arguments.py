"""The arguments of events, for an export that wants them all."""

from functools import lru_cache
from typing import Any

import numpy as np

from timeloom.formats.model import NONE
from timeloom.formats.query.arguments import parsed
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import Strings

_RUN = 256  # Strings. Reading one alone costs as much.


class Arguments:
    """By their rows among the trace's strings."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._run = lru_cache(256)(self._read_run)

    def _read_run(self, run: int) -> list[str]:
        store = self._trace.store
        return store.strings(np.arange(run * _RUN, min((run + 1) * _RUN, store.size(Strings))))

    def text(self, row: int) -> str:
        """A JSON object."""
        return "{}" if row == NONE else self._run(row // _RUN)[row % _RUN]

    def decoded(self, row: int) -> dict[str, Any]:
        return parsed(self._trace, self.text(row))
