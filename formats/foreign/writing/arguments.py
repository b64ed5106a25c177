"""The arguments of events, for an export that wants them all."""

from functools import lru_cache
from typing import Any

import msgspec

from timeloom.formats.model import NONE
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import Strings

_RUN = 256  # Strings. Reading one alone costs as much.


class Arguments:
    """By their rows among the trace's strings."""

    def __init__(self, trace: Trace) -> None:
        self._store = trace.store
        self._run = lru_cache(256)(self._read_run)

    def _read_run(self, run: int) -> list[str]:
        store, first = self._store, run * _RUN
        count = min(_RUN, store.size(Strings) - first)
        ends = [0, *store.take(Strings, [(max(0, first - 1), count + bool(first))]).end.tolist()]
        found = store._texts(Strings.group, Strings.texts[0], (ends[-count - 1], ends[-1]))
        store.check(len(found) == count, "a string has the wrong length")
        return found

    def text(self, row: int) -> str:
        """A JSON object."""
        return "{}" if row == NONE else self._run(row // _RUN)[row % _RUN]

    def decoded(self, row: int) -> dict[str, Any]:
        try:
            return msgspec.json.decode(self.text(row), type=dict)
        except (msgspec.MsgspecError, RecursionError) as error:
            raise self._store.damaged("an event's arguments are no JSON object") from error
