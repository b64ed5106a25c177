"""Notices that the files on show have been replaced, or that a new recording is about to replace one."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from timeloom.formats.base.errors import TimeloomError
from timeloom.workflows.live.recording import Recording, file_identity, in_progress

if TYPE_CHECKING:
    from timeloom.viewer.app.queries import Queries
    from timeloom.viewer.app.replaceable import Replaceable

_POLL_SECONDS = 0.25

# Opens the files, or else follows the recording. What it opens goes on the stack.
Opener = Callable[[Recording | None, ExitStack], "Queries"]


@dataclass
class _Watcher:
    """`files` are what is shown. A recording is looked for only where there is one file."""

    files: Sequence[Path]
    opener: Opener
    recording: Recording | None
    say: Callable[[str], None]

    def __post_init__(self) -> None:
        self._known = self._seen = self._identities()

    def _identities(self) -> list[object]:
        return [file_identity(path) if path.is_file() else None for path in self.files]

    def open(self) -> "tuple[Queries, ExitStack]":
        with ExitStack() as stack:
            return self.opener(self.recording, stack), stack.pop_all()

    def _new_recording(self) -> Recording | None:
        with suppress(TimeloomError, OSError):
            found = None if self.files[1:] else in_progress(self.files[0])
            if found and not (self.recording and self.recording.started == found.started):
                return found
        return None

    def _change(self) -> str:
        """What has happened since the files were opened, if anything."""
        if found := self._new_recording():
            self.recording = found
            return f"{self.files[0].name} is being recorded anew"
        before, self._seen = self._seen, self._identities()
        if self.recording:
            if self.recording.has_trace():  # Which the live view has gone on to by itself.
                self.recording, self._known = None, self._identities()
            return ""
        states = zip(self.files, self._known, self._seen, strict=True)
        changed = [path.name for path, known, seen in states if seen not in (None, known)]
        if not changed or self._seen != before:  # It may still be being written.
            return ""
        self._known = self._seen
        return f"{changed[0]} has been replaced"

    def watch(self, shown: "Replaceable", leaving: threading.Event) -> None:
        while True:
            if change := self._change():
                shown.announce(f"{change}.")
                try:
                    shown.replace(*self.open())
                    self.say(f"{change}; the viewer now has the new run")
                except TimeloomError as error:
                    shown.announce(f"{change}, and cannot be shown: {error}")
                    self.say(f"{change}, and cannot be shown: {error}")
            shown.close_unused()
            if leaving.wait(_POLL_SECONDS):
                return


@contextmanager
def watching(
    files: Sequence[Path], recording: Recording | None, opener: Opener, say: Callable[[str], None]
) -> "Iterator[Replaceable]":
    """What the viewer serves in place of a trace. `recording` is the one that is under way, if any."""
    watcher, leaving = _Watcher(files, opener, recording, say), threading.Event()
    first = watcher.open()
    from timeloom.viewer.app.replaceable import Replaceable

    with closing(Replaceable(*first)) as shown:
        thread = threading.Thread(target=watcher.watch, args=(shown, leaving), daemon=True)
        thread.start()
        try:
            yield shown
        finally:
            leaving.set()
            thread.join()
