"""How a command ends on a signal: with no traceback, and with its temporary files removed.

This is loaded before all else, so it imports next to nothing.
"""

import atexit
import os
import signal
import sys
import time
from collections.abc import Callable
from typing import NoReturn

_INTERRUPTED = 128 + signal.SIGINT
_ECHO_SECONDS = 2  # `timeout`, a shell and a scheduler may each pass on the same signal.


def _die_of(number: int) -> None:
    signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    signal.raise_signal(number)


def run_to_end(main: Callable[[], int], any_stop: bool = True) -> NoReturn:
    """Exit with the status that `main` returns.

    With `any_stop`, SIGTERM and SIGHUP unwind the stack as Ctrl-C does, and the process then dies of them.
    """
    owner, status, heard, last = os.getpid(), _INTERRUPTED, 0, -float("inf")

    def interrupt(number: int, _: object) -> None:
        nonlocal heard, last
        if os.getpid() != owner:  # A fork must not remove its parent's files.
            _die_of(number)
        if time.monotonic() - last > _ECHO_SECONDS:
            heard, last = number, time.monotonic()
            raise KeyboardInterrupt

    try:
        atexit.register(lambda: _die_of(heard) if heard and status == _INTERRUPTED else None)
        for number in (signal.SIGTERM, signal.SIGHUP):
            if any_stop and signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, interrupt)
        status = main()
    except BaseException as error:
        # Importing, and calls from C, can turn an interruption into another error.
        cause: BaseException | None = error
        while cause and not isinstance(cause, KeyboardInterrupt):
            cause = cause.__context__
        if not (cause or heard):
            raise
    last = float("inf")
    signal.signal(signal.SIGINT, signal.SIG_IGN if status == _INTERRUPTED else signal.SIG_DFL)
    sys.exit(status)
