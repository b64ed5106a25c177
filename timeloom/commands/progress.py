"""Signs of life during long work: one line on a terminal, which vanishes when the work ends.

It is drawn with carriage returns and spaces alone, so it suits any terminal and NO_COLOR.
"""

import os
import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import TYPE_CHECKING

from timeloom.formats.base.names import printable

if TYPE_CHECKING:
    from timeloom.formats.foreign.reading.source import Source

PATIENCE = 1.5  # Seconds before anything is shown.
_REDRAW_SECONDS = 0.25

_lock = threading.Lock()
_steps: list[tuple[str, Callable[[], float | None]]] = []  # Outermost first. The innermost is shown.
_shown = 0  # The length of the line on the terminal.


def _show(line: str) -> None:
    """The cursor goes back to the left, so that what a library prints starts there."""
    global _shown
    if line or _shown:
        with suppress(OSError):  # The terminal has gone.
            sys.stderr.write(f"{line.ljust(_shown)}\r")
            sys.stderr.flush()
    _shown = len(line)


def _is_in_background() -> bool:
    try:
        return os.tcgetpgrp(sys.stderr.fileno()) != os.getpgrp()
    except OSError:
        return False


def _draw(done: threading.Event) -> None:
    began, pause = time.monotonic(), PATIENCE
    while not done.wait(pause):
        pause = _REDRAW_SECONDS
        with _lock:
            if not _steps or _is_in_background():
                continue
            text, share = _steps[-1]
            # It stops short of the end, as there is more to do once all has been read.
            percent = f"{min(part, 0.99):.0%}, " if (part := share()) else ""
            figures = f" ({percent}{time.monotonic() - began:.0f} s)"
            # A wrapped line would stay on the screen.
            width = max(0, shutil.get_terminal_size().columns - len(figures) - 1)
            _show(f"timeloom: {printable(text)}"[:width] + figures)


@contextmanager
def cleared() -> Iterator[None]:
    """For printing a message while work goes on."""
    with _lock:
        _show("")
        yield


@contextmanager
def working(text: str, share: Callable[[], float | None] = lambda: None) -> Iterator[None]:
    """`share` says how much is done, from 0 to 1, where that is known. Steps may be nested."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield
        return
    step, done = (text, share), threading.Event()
    drawing = None if _steps else threading.Thread(target=_draw, args=(done,), daemon=True)
    _steps.append(step)
    try:
        if drawing:
            drawing.start()
        yield
    finally:
        done.set()
        with cleared():
            _steps.remove(step)


def importing(source: "Source") -> AbstractContextManager[None]:
    return working(f"reading {source.path.name}", source.progress)
