"""Questions and answers over a Bokeh session. The browser's half is static/channel.js."""

import json
import logging
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from bokeh.document import Document
from bokeh.models import ColumnDataSource

from timeloom.formats.base.errors import TimeloomError

Question = dict[str, Any]
Answer = dict[str, Any]
Query = Callable[[Question], Answer]
Job = Callable[[], None]
Submit = Callable[[Job], object]

log = logging.getLogger(__name__)

_MAX_WIDTH = 16384


def width_of(question: Question) -> int:
    """In pixels. It sizes arrays, so it is bounded whatever the browser says."""
    return min(max(int(question["width"]), 1), _MAX_WIDTH)


def pack(answer: Answer) -> tuple[str, bytes]:
    """JSON, and one buffer for all the arrays in it: Bokeh sends two websocket frames for each buffer."""
    buffer = bytearray()

    def place(value: object) -> object:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray):
            raise TypeError(f"cannot send a {type(value).__name__}")
        buffer.extend(bytes(-len(buffer) % 8))  # A typed array must be aligned.
        offset = len(buffer)
        buffer.extend(value.tobytes())
        return {"$array": [value.dtype.name, offset, value.size]}

    return json.dumps(answer, default=place, separators=(",", ":"), allow_nan=False), bytes(buffer)


def respond(query: Query, question: str) -> tuple[str, bytes]:
    """Always an answer: the browser asks nothing more on a channel until it has one."""
    try:
        return pack(query(json.loads(question)))
    except TimeloomError as error:
        return pack({"error": str(error)})
    except Exception as error:
        log.exception("The viewer could not answer %s", question[:200])
        return pack({"error": f"The viewer failed ({type(error).__name__}); its terminal has the details."})


class SerialQueue:
    """Jobs that take turns in a pool, so that between them they hold one of its workers at most."""

    def __init__(self, submit: Submit) -> None:
        self._submit = submit
        self._jobs: deque[Job] = deque()  # The first is the one that runs.
        self._lock = threading.Lock()

    def submit(self, job: Job) -> None:
        with self._lock:
            self._jobs.append(job)
            if len(self._jobs) == 1:
                self._submit(self._work)

    def _work(self) -> None:
        try:
            self._jobs[0]()
        finally:
            with self._lock:
                self._jobs.popleft()
                if self._jobs:
                    self._submit(self._work)


def open_channel(document: Document, name: str, query: Query, submit: Submit) -> None:
    """Add a pair of data sources to a session. `submit` takes `query` off the event loop."""
    questions = ColumnDataSource({"serial": [0], "json": [""]}, name=f"{name}.question")
    answers = ColumnDataSource({"serial": [0], "json": [""], "arrays": [b""]}, name=f"{name}.answer")

    def work(serial: int, question: str) -> None:
        text, arrays = respond(query, question)

        def send() -> None:
            answers.data = {"serial": [serial], "json": [text], "arrays": [arrays]}

        document.add_next_tick_callback(send)  # The one method of a document that any thread may call.

    def receive(attr: str, old: Any, new: Any) -> None:
        with suppress(RuntimeError):  # The viewer is closing, and its workers take no more.
            submit(partial(work, new["serial"][0], new["json"][0]))

    questions.on_change("data", receive)
    document.add_root(questions)
    document.add_root(answers)
