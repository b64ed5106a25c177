"""Whole traces of a spool that is still growing.

One builder reads the spool once. For a snapshot the process forks, and the child ends the trace there, in a
layer over the file that the parent goes on writing. So the process must have no other thread.
"""

import os
import tempfile
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NoReturn

from timeloom.formats.base.arrays import FOREVER
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.model import KIND_BITS, LEAVE, NONE, Counter, Metric, Region, State
from timeloom.formats.spool.folder import Header, Spool
from timeloom.formats.spool.premature import MidwayBuilder
from timeloom.formats.spool.reader import describe_run, merge, open_sources, settlers
from timeloom.formats.spool.segments import Contents
from timeloom.formats.store.layers import Layer, LayeredFile
from timeloom.formats.store.writer import StoreWriter

_INTERVAL_SECONDS = 1.0

Publish = Callable[[int, Layer], None]  # Takes the time up to which the snapshot lacks nothing.


class _LiveBuilder(MidwayBuilder):
    def __init__(self, file: LayeredFile) -> None:
        name = Path(tempfile.gettempdir())
        super().__init__(name, store=StoreWriter(file, name))


def _load_kernels() -> None:
    """End a small trace. What only an end needs would otherwise be loaded anew for every snapshot."""
    with tempfile.TemporaryFile() as base, _LiveBuilder(LayeredFile(base.fileno())) as builder:
        thread, region = builder.thread("", 1, 1), builder.region(Region("main"))
        builder.settle(0)
        builder.add_events(thread, [0, 1, 2], [region << KIND_BITS] * 2 + [region << KIND_BITS | LEAVE])
        metric = builder.metric(Metric("cpu-clock", "ns", "sampled"))
        builder.add_samples(thread, metric, [1], [1], builder.stacks([region], [0, 1]), [NONE])
        builder.add_counts(thread, (0, 1), [builder.path(NONE, region)], [region], [NONE], [1])
        builder.add_states(thread, [0, 2], [State.RUNNING, NONE])
        builder.add_marks(thread, [1], [region])
        builder.add_readings(thread, builder.counter(Counter("memory", "bytes", False)), [1], [1])


class Snapshots:
    """Builds on `base`, the descriptor of an empty file. `publish` is called in a fork, one at a time."""

    def __init__(self, spool: Spool, header: Header, base: int, publish: Publish) -> None:
        self._publish, self._files = publish, ExitStack()
        self._file = LayeredFile(base)
        self._builder = _LiveBuilder(self._file)
        self._sources, self._nesting, processes, _ = open_sources(
            spool, header, Contents.growing(spool), self._builder, self._files
        )
        self._describe_processes = partial(processes.describe, header)
        self._settlers = settlers(header, self._builder, self._nesting, processes)
        describe_run(self._builder, header)
        self._child = 0
        self._forked = self._due = 0.0
        self._shown: list[int] | None = None

    def follow(self, wait_for_more: Callable[[], None]) -> None:
        """Until `wait_for_more`, which is called at the end of the data, raises."""

        def wait() -> bool:
            self._consider()
            wait_for_more()
            return True

        with self._files:
            _load_kernels()
            self._due = time.monotonic() + _INTERVAL_SECONDS / 4  # So that the first one has something in it.
            merge(self._sources, [*self._settlers, self._consider], wait)

    def _consider(self, _: int = 0) -> None:
        now = time.monotonic()
        if self._child:
            ended, status = os.waitpid(self._child, os.WNOHANG)
            if not ended:
                return
            if status:
                raise TimeloomError("a snapshot could not be made, perhaps for lack of memory.")
            # Where snapshots are costly, they take half of one core at most.
            self._child, self._due = 0, max(self._forked + _INTERVAL_SECONDS, 2 * now - self._forked)
        reached = [source.settled for source in self._sources]
        if now >= self._due and reached != self._shown:
            self._file.freeze()
            self._shown, self._forked, self._child = reached, now, os.fork()
            if not self._child:
                self._end_here(min(reached))

    def _end_here(self, settled: int) -> NoReturn:
        try:
            self._file.seal()
            layer = self._file.layer
            with self._builder:
                for source in self._sources:
                    source.feed.cut()
                    source.feed.finish()
                self._nesting.settle(FOREVER)
                self._describe_processes()
            self._publish(settled, layer)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
