"""Which of the slow calls that the drain reports are those of `--trigger`."""

import os
import select
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from timeloom.formats.filters import Filter
from timeloom.formats.spool.definitions import Defined, DefinitionFile
from timeloom.formats.symbols.debuginfod import no_downloads
from timeloom.recorder.drain import Drain
from timeloom.recorder.flight import UNLIMITED, Trigger
from timeloom.recorder.judge import unheard_symbols

_SLOW_CALL = struct.Struct("=qqq")  # As in native/drain/following.h.
_CALLS_A_READ = 256


class SlowCall(NamedTuple):
    name: str
    end: int  # On the recorder's clock.
    duration: int


class SlowCalls:
    """The drain knows no names. So it reports any function's call that is slow enough for some trigger, and
    is then told that function's threshold. `definitions` is the spool's `events`."""

    def __init__(self, drain: Drain, triggers: Sequence[Trigger], definitions: Path) -> None:
        self._drain, self._definitions = drain, DefinitionFile(definitions)
        self._triggers = [(trigger, Filter([trigger.rule])) for trigger in triggers]
        self._known: dict[int, tuple[str, int]] = {}  # The name and the threshold, by definition.
        self._matched: set[Trigger] = set()
        self._symbols = unheard_symbols()

    @no_downloads()  # The call's data is ageing.
    def _judge(self, number: int) -> tuple[str, int]:
        definition = self._definitions.get(number)
        if not definition or definition.kind in (Defined.MODULE, Defined.UNSEEN):
            return "", UNLIMITED
        region = definition.region(self._symbols, quickly=True)
        matched = {trigger for trigger, rules in self._triggers if rules.insists_on(region)}
        self._matched |= matched
        return region.name, min((trigger.threshold for trigger in matched), default=UNLIMITED)

    def __iter__(self) -> Iterator[SlowCall]:
        """Until the drain has stopped. A call's data is kept while it is named, and then while it is used."""
        assert self._drain.policy.keeping
        pipe = select.poll()
        pipe.register(self._drain.slow_calls, select.POLLIN)
        while pipe.poll():
            with self._drain.policy.keeping.pinned():
                while pipe.poll(0):
                    if not (data := os.read(self._drain.slow_calls, _CALLS_A_READ * _SLOW_CALL.size)):
                        return
                    yield from self._wanted(data)

    def _wanted(self, data: bytes) -> Iterator[SlowCall]:
        for number, end, duration in _SLOW_CALL.iter_unpack(data):
            if number not in self._known:
                self._known[number] = self._judge(number)
                self._drain.set_threshold(number, self._known[number][1])
            name, threshold = self._known[number]
            if duration > threshold:
                yield SlowCall(name, end, duration)

    def idle_patterns(self) -> list[str]:
        """Afterwards: those that match no function which ran."""
        for number in self._definitions.numbers():
            if all(trigger in self._matched for trigger, _ in self._triggers):
                break
            self._judge(number)
        return [trigger.pattern for trigger, _ in self._triggers if trigger not in self._matched]
