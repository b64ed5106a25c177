"""Questions about a file that may be replaced while it is shown. The browser's half is static/replaced.js."""

import copy
import threading
import time
from contextlib import ExitStack
from dataclasses import dataclass, field

from bokeh.document import Document

from timeloom.viewer.app.channel import Answer, Question
from timeloom.viewer.app.queries import Queries

_LINGER_SECONDS = 60  # In which a question may still be running, though its tab has gone.


@dataclass(eq=False)
class _Version:
    queries: Queries
    opened: ExitStack
    tabs: int = 0
    left: float = field(default_factory=time.monotonic)  # When it last lost a tab, or its place.


class Replaceable:
    """A tab keeps the run that it began with, and is told of a later one. A new tab gets the latest."""

    def __init__(self, queries: Queries, opened: ExitStack) -> None:
        self._versions, self._lock = [_Version(queries, opened)], threading.Lock()
        self._news, self._pending = "", False

    def announce(self, news: str) -> None:
        """All that is open is out of date."""
        with self._lock:
            self._news, self._pending = news, True

    def replace(self, queries: Queries, opened: ExitStack) -> None:
        with self._lock:
            self._versions[-1].left, self._pending = time.monotonic(), False
            self._versions.append(_Version(queries, opened))

    def _tell(self, shown: _Version, _: Question) -> Answer:
        with self._lock:
            stale = self._pending or shown is not self._versions[-1]
            return {"news": self._news if stale else None, "ready": not self._pending}

    def for_tab(self, document: Document) -> Queries:
        with self._lock:
            version = self._versions[-1]
            version.tabs += 1

        def leave(_: object) -> None:
            with self._lock:
                version.tabs, version.left = version.tabs - 1, time.monotonic()

        document.on_session_destroyed(leave)
        queries = copy.copy(version.queries.for_tab(document))
        queries.channels = queries.channels | {"file": lambda question: self._tell(version, question)}
        return queries

    @property
    def latest(self) -> Queries:
        return self._versions[-1].queries

    def close_unused(self) -> None:
        with self._lock:
            due = time.monotonic() - _LINGER_SECONDS
            unused = [each for each in self._versions[:-1] if not each.tabs and each.left < due]
            self._versions = [each for each in self._versions if each not in unused]
        for each in unused:
            each.opened.close()

    def close(self) -> None:
        for each in self._versions:
            each.opened.close()
