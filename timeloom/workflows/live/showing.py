"""Shows a recording while it is made: its snapshots, and then its trace."""

import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from timeloom.formats.base.children import Child
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.text import shell_words
from timeloom.formats.store.layers import LayeredFile
from timeloom.workflows.live.builder import next_snapshot, start_builder
from timeloom.workflows.live.recording import Recording

if TYPE_CHECKING:
    from timeloom.formats.query.trace import Trace
    from timeloom.viewer.app.live import Live, Progress

_POLL_SECONDS = 0.2


class _Following:
    """Two threads keep `live` up to date: one waits for snapshots, and one watches the recorder."""

    def __init__(self, recording: Recording, builder: Child, base: int, source_roots: Sequence[Path]) -> None:
        from timeloom.viewer.app.live import Live  # This loads while the builder starts.

        self._recording, self._builder, self._base = recording, builder, base
        self._lock = threading.Lock()  # No snapshot may follow the finished trace.
        self._failure = self._ending = ""
        self._stopped = self._finished = False
        self.leaving = threading.Event()
        reached: int | None
        try:
            reached, first = self._next()
        except TimeloomError as error:
            if not recording.has_trace():
                raise TimeloomError(f"cannot follow {recording.spool.folder}: {error}") from None
            reached, first = None, self._final()  # The spool went from under the builder.
        self.live = Live(first, reached, source_roots, self._progress)

    def _next(self) -> "tuple[int, Trace]":
        from timeloom.formats.query.trace import Trace

        reached, layer = next_snapshot(self._builder)
        return reached, Trace(self._recording.output, file=LayeredFile(self._base, layer))

    def _final(self) -> "Trace":
        from timeloom.formats.query.trace import Trace

        return Trace(self._recording.output)

    def _progress(self) -> "Progress":
        from timeloom.viewer.app.live import Progress

        if self._finished:
            return Progress("finished")
        if problem := self._ending or self._failure:
            return Progress("stopped", problem=problem)
        return Progress("ending") if self._stopped else Progress("live", self._recording.now())

    def take_snapshots(self, warn: Callable[[str], None]) -> None:
        try:
            while True:
                reached, trace = self._next()
                with self._lock:
                    if self._finished:
                        return trace.close()
                    self.live.publish(trace, reached)
        except TimeloomError as error:
            if not (self.leaving.is_set() or self._recording.has_trace()):
                self._failure = (
                    f"The recording cannot be followed further: {error} "
                    "It goes on, and its trace will be shown when it ends."
                )
                warn(self._failure)

    def _problem(self) -> str:
        recording = self._recording
        if not recording.spool.folder.exists():
            return f"The recording has ended, but {recording.output} is not there."
        return (
            "The recorder ended without writing the trace. "
            f"Run `{recording.recover_command}` to build it from what was recorded."
        )

    def watch(self, say: Callable[[str], None], warn: Callable[[str], None]) -> None:
        recording = self._recording
        while not self.leaving.wait(_POLL_SECONDS):
            # In this order, because a recorder that ends well leaves its trace first.
            alive = not self._ending and recording.has_recorder()
            if recording.has_trace():
                break
            self._stopped = self._stopped or recording.has_stopped()
            if not alive and not self._ending:
                self._ending = self._problem()
                warn(self._ending)
        else:
            return
        try:
            with self._lock:
                trace = self._final()
                self.live.publish(trace, None)
                self._finished = True
            say(f"the recording has ended; showing {recording.output}")
            for warning in trace.warnings:
                warn(warning)
        except TimeloomError as error:
            self._ending = str(error)
            warn(self._ending)
        self._builder.kill()
        self._builder.wait()


@contextmanager
def following(
    recording: Recording,
    source_roots: Sequence[Path] = (),
    say: Callable[[str], None] = lambda _: None,
    warn: Callable[[str], None] = lambda _: None,
) -> "Iterator[Live]":
    """What the viewer serves in place of a trace."""
    if recording.header.last:
        command = shell_words(["timeloom", "snapshot", recording.output])
        raise TimeloomError(f"a recording with --last has no live view. Run `{command}`, and view its trace.")
    with ExitStack() as stack:
        # It has no name, so it goes with the viewer, however that ends.
        base = stack.enter_context(tempfile.TemporaryFile(prefix="timeloom-live-")).fileno()
        builder = stack.enter_context(closing(start_builder(recording.spool, base)))
        follower = _Following(recording, builder, base, source_roots)
        stack.callback(follower.live.close)
        taker = threading.Thread(target=follower.take_snapshots, args=(warn,), daemon=True)
        watcher = threading.Thread(target=follower.watch, args=(say, warn), daemon=True)
        taker.start()
        watcher.start()
        try:
            yield follower.live
        finally:
            follower.leaving.set()
            watcher.join()
            builder.kill()
            taker.join()
