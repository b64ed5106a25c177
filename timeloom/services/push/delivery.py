"""Sending several traces, and saying what became of each."""

import signal
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from timeloom.formats.base.errors import TimeloomError
from timeloom.services.push.sending import Endpoint, PushError, Rejected, how_to_send, push
from timeloom.web.tokens import hidden


def traces_in(paths: Sequence[Path]) -> list[Path]:
    """Files as they are, and the traces in folders."""
    found = []
    for path in paths:
        name = hidden(str(path))
        if path.is_dir():
            if not (inside := sorted(path.glob("[!.]*.h5"))):
                raise TimeloomError(f"there is no trace in {name}. Name a file, or a folder of .h5 files.")
            found += inside
        elif path.is_file():
            found.append(path)
        else:
            problem = "is not a regular file" if path.exists() else "does not exist"
            raise TimeloomError(f"{name} {problem}. Name the traces first, and the URL last.")
    return found


@contextmanager
def _interruptible() -> Iterator[None]:
    with ExitStack() as undo:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGHUP):
                if signal.getsignal(number) == signal.SIG_DFL:
                    undo.callback(signal.signal, number, signal.signal(number, signal.default_int_handler))
        yield


@dataclass(frozen=True, slots=True)
class Delivery:
    endpoint: Endpoint
    labels: Mapping[str, str]
    patience: float

    def send(self, paths: Sequence[Path], stored: Callable[[str], None], say: Callable[[str], None]) -> bool:
        """Whether all arrived. `stored` gets each page. A fault that is not one file's stops the rest."""
        unsent, rejected = list(paths), False
        try:
            while unsent:
                try:
                    page = push(unsent[0], self.endpoint, self.labels, self.patience, say)
                except Rejected as error:
                    rejected = True
                    say(f"the push of {unsent[0].name} failed: {error}")
                    say(f"the file is kept. {how_to_send(unsent[:1], self.endpoint, self.labels)}")
                    del unsent[0]
                else:
                    del unsent[0]
                    stored(page)
        except PushError as error:
            say(f"the push failed: {error}")
        finally:
            if unsent:
                kept = "the trace is kept" if len(unsent) == 1 else f"{len(unsent)} traces are kept"
                say(f"{kept}. {how_to_send(unsent, self.endpoint, self.labels)}")
        return not unsent and not rejected

    def after_recording(self, output: Path, announce: bool, say: Callable[[str], None]) -> None:
        """Send a trace or a folder of runs. No failure and no signal to stop changes the exit status."""

        def tell(text: str) -> None:
            with suppress(OSError):
                say(text)

        with suppress(KeyboardInterrupt), _interruptible():
            paths = sorted(output.glob("[!.]*.h5")) if output.is_dir() else [output]
            self.send(paths, lambda page: tell(f"pushed: {page}") if announce else None, tell)
