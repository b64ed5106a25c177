"""Writes a numbered trace around each call that `--trigger` names, while the recording goes on."""

import copy
import os
import queue
import shutil
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import NamedTuple

from timeloom.formats.base.children import Child, Parent
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.names import some
from timeloom.formats.base.outputs import hidden_file, whole_file
from timeloom.formats.base.units import format_time
from timeloom.formats.model import Notice
from timeloom.formats.spool.folder import Header, Spool
from timeloom.formats.spool.segments import Contents, Excerpt
from timeloom.recorder.drain import Drain
from timeloom.recorder.flight import UNLIMITED
from timeloom.recorder.triggers import SlowCall, SlowCalls
from timeloom.workflows.building import builder_environment
from timeloom.workflows.record.claiming import numbered
from timeloom.workflows.record.excerpts import contents_after
from timeloom.workflows.record.options import RecordOptions

_SHARE_AFTER, _MOST_AFTER_NS = 10, 1_000_000_000  # One part in so many of a trace lies after its call.
_MOST_WAITING = 8  # Each holds its part of the spool on the disk.
_NICENESS = 10

SKIPPED = Notice(
    "triggers-skipped",
    "Slow calls that got no trace, because of --max-triggers or --trigger-pause, or as earlier traces were"
    " still being written: {count}.",
)


class _Job(NamedTuple):
    told: str
    header: Header
    contents: Contents
    excerpt: Excerpt
    files: ExitStack


class Triggered:
    """One thread takes hold of each slow call's data before it is dropped, and another has it built.

    The pids of the builders are added to `helpers`.
    """

    def __init__(
        self, options: RecordOptions, spool: Spool, header: Header, drain: Drain, helpers: set[int],
        say: Callable[[str], None],
    ) -> None:  # fmt: skip
        self._options, self._spool, self._header = options, spool, copy.deepcopy(header)
        self._helpers, self._say = helpers, say
        self._calls = SlowCalls(drain, options.parsed_triggers, spool.events)
        self._jobs = queue.SimpleQueue[_Job | None]()
        self._ended, self._abandoned = threading.Event(), False
        self._child: Child | None = None
        self._skipped, self._end = 0, UNLIMITED
        self._listener = threading.Thread(target=self._listen, name="timeloom-triggers", daemon=True)
        self._builder = threading.Thread(target=self._build_all, name="timeloom-excerpts", daemon=True)
        self._listener.start()
        self._builder.start()

    def _listen(self) -> None:
        options, origin = self._options, self._header.origin
        after = min((options.last or 0) // _SHARE_AFTER, _MOST_AFTER_NS)
        taken = shown_until = resting_until = 0
        for call in self._calls:
            if call.end <= shown_until:
                continue
            busy = call.end < resting_until or self._jobs.qsize() >= _MOST_WAITING
            if (
                busy
                or taken == options.max_triggers
                or not self._take(call._replace(end=call.end - origin), after)
            ):
                self._skipped += 1
                continue
            taken, shown_until, resting_until = taken + 1, call.end + after, call.end + options.trigger_pause

    def _take(self, call: SlowCall, after: int) -> bool:
        with ExitStack() as files:
            ago = (time.monotonic_ns() - self._header.origin - call.end - after) / 1e9
            try:
                contents = contents_after(self._spool, self._header, ago, files, self._ended)
            except OSError:
                return False
            if contents.since >= call.end:
                return False
            start, told = call.end - call.duration, f"{call.name} took {format_time(call.duration)}"
            header, notices = copy.deepcopy(self._header), []
            header.run.settings["triggered"] = told
            if start < contents.since:
                text = (
                    f"The call that triggered this trace began before it: {told}. Raise --last to see it all."
                )
                notices.append(Notice("trigger-cut", text))
            excerpt = Excerpt(min(call.end + after, self._end), start - after, notices)
            self._jobs.put(_Job(told, header, contents, excerpt, files.pop_all()))
        return True

    def _build_all(self) -> None:
        while job := self._jobs.get():
            with job.files:
                if not self._abandoned:
                    self._build(job)

    def _build(self, job: _Job) -> None:
        output = numbered(self._spool.output, 1)
        try:
            child = self._child = Child(
                _build,
                self._spool,
                *job[1:4],
                output,
                pass_fds=job.contents.descriptors,
                env=builder_environment(),
            )
            self._helpers.add(child.pid)
            with closing(child):
                child.receive()
            outcome = f": wrote {output}"
        except (TimeloomError, OSError) as error:
            outcome = f", but {output} could not be written: {error}"
        if not self._abandoned:
            with suppress(OSError):  # A terminal that has gone must not stop later traces.
                self._say(job.told + outcome)

    def stop_listening(self) -> None:
        """Once the drain and the sampler have stopped."""
        self._end = time.monotonic_ns() - self._header.origin
        self._ended.set()
        self._listener.join()

    def notices(self, unsent: int) -> list[tuple[Notice, int]]:
        """`unsent` are the slow calls that the drain could not report."""
        found = [(SKIPPED, self._skipped + unsent)]
        if idle := self._calls.idle_patterns():
            text = f"These triggers match no function that was logged: {some(idle, 5)}."
            found.append((Notice("idle-triggers", text), 1))
        return found

    def finish(self) -> None:
        """Waits for the traces that are still due."""
        self._jobs.put(None)
        self._builder.join()

    def close(self) -> None:
        self._abandoned = True
        if self._child:
            self._child.kill()
        self.finish()


def _build(
    _: Parent, spool: Spool, header: Header, contents: Contents, excerpt: Excerpt, output: Path
) -> None:
    os.nice(_NICENESS)
    from timeloom.formats.base.jit import compile_quietly
    from timeloom.formats.spool.reader import build_excerpt

    compile_quietly()
    with hidden_file(output, spool.folder) as built:
        build_excerpt(spool, header, contents, excerpt, built, False)
        with whole_file(output) as temporary:
            shutil.move(built, temporary)
