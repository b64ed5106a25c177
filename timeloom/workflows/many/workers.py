"""Where the work on many files is done: in this process, on local cores, or on a Dask cluster."""

import os
import selectors
import shutil
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypeVar

from timeloom.formats.base.children import Child, ChildDiedError, Parent, same_imports
from timeloom.formats.base.scratch import keep_scratch_in, scratch_folder
from timeloom.formats.base.units import counted
from timeloom.workflows.many.inputs import ClusterError, Input, batches

if TYPE_CHECKING:
    from timeloom.workflows.many.dask import Cluster

_Result = TypeVar("_Result")

# What is in force during the work. It is given a text, and a function that says what share is done.
Progress = Callable[[str, Callable[[], float]], AbstractContextManager[object]]

_TRIAL = 0.5  # Seconds of work in this process, from which the rest is estimated.
_WORTH_A_POOL = 2.0  # Seconds. Each process must import numpy and h5py first.
_SLOW_IMPORT = 20_000_000  # Bytes of foreign files that are worth a pool with no trial.
_MOST_JOBS = 32  # Unless more are asked for.


def _serve(parent: Parent, scratch: Path) -> None:
    def follow_parent() -> None:
        parent.wait_until_gone()
        shutil.rmtree(scratch, ignore_errors=True)
        os._exit(1)

    keep_scratch_in(scratch)
    threading.Thread(target=follow_parent, daemon=True).start()
    while True:
        try:
            work, batch = parent.receive()
        except SystemExit:
            follow_parent()  # The thread may not have had its turn.
        parent.send(work(batch))


def _apply(function: Callable[[Input], _Result], inputs: Sequence[Input]) -> dict[int, _Result]:
    return {each.index: function(each) for each in inputs}


class Workers:
    """`jobs` is the number of local processes; None for as many as pay. They start when needed."""

    def __init__(
        self, scheduler: str | None = None, jobs: int | None = 1, progress: Progress | None = None
    ) -> None:
        self._scheduler, self._jobs, self._progress = scheduler, jobs, progress
        self._size = jobs or min(_MOST_JOBS, len(os.sched_getaffinity(0)))
        self._cleanup = ExitStack()
        self._idle: list[Child] = []
        self._done = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @cached_property
    def _cluster(self) -> "Cluster":
        from timeloom.workflows.many.dask import Cluster

        cluster = Cluster(self._scheduler or "")
        self._cleanup.callback(cluster.close)
        return cluster

    @cached_property
    def _scratch(self) -> Path:
        return self._cleanup.enter_context(scratch_folder())

    def _idle_child(self) -> Child:
        if not self._idle:
            self._idle.append(child := Child(_serve, self._scratch, env=same_imports()))
            self._cleanup.callback(child.close)
        return self._idle.pop()

    def _finished(self, count: int) -> None:
        self._done += count

    def _pool_pays(self, inputs: Sequence[Input]) -> bool:
        foreign = sum(each.size or 0 for each in inputs if each.name.suffix != ".h5")
        return self._jobs is not None or foreign > _SLOW_IMPORT

    def _pooled(
        self, work: Callable[[Sequence[Input]], _Result], inputs: Sequence[Input]
    ) -> Iterator[_Result]:
        """Each process has one batch at a time, so few results wait in memory."""
        waiting, busy = batches(inputs, self._size)[::-1], selectors.PollSelector()

        def hand_out() -> None:
            while waiting and len(busy.get_map()) < self._size:
                child, batch = self._idle_child(), waiting.pop()
                child.send((work, batch))
                busy.register(child, selectors.EVENT_READ, (child, len(batch)))

        hand_out()
        try:
            while busy.get_map():
                for key, _ in busy.select():
                    child, count = busy.unregister(key.fileobj).data
                    result = child.receive()
                    self._idle.append(child)
                    hand_out()
                    self._finished(count)
                    yield result
        except ChildDiedError as error:
            raise ClusterError(
                "a process that was reading files was killed, perhaps for want of memory. Try fewer --jobs."
            ) from error

    def _local(
        self, work: Callable[[Sequence[Input]], _Result], inputs: Sequence[Input]
    ) -> Iterator[_Result]:
        began, pays = time.monotonic(), self._pool_pays(inputs)
        for done, each in enumerate(inputs):
            spent, left = time.monotonic() - began, len(inputs) - done
            pays = pays or (spent > _TRIAL and spent * left > _WORTH_A_POOL * max(1, done))
            if pays and left > 1 and self._size > 1:
                yield from self._pooled(work, inputs[done:])
                return
            yield work([each])
            self._finished(1)

    def results(
        self,
        work: Callable[[Sequence[Input]], _Result],
        paths: Sequence[Path],
        combine: Callable[..., _Result] | None = None,
    ) -> Iterator[_Result]:
        """The results of batches of the files, in any order. A cluster first joins them with `combine`."""
        inputs = [Input.of(index, path) for index, path in enumerate(paths)]
        shared, self._done = [each for each in inputs if each.size is not None], 0
        text = f"reading {counted(len(inputs), 'file')}"
        progress = self._progress if inputs else None
        with progress(text, lambda: self._done / len(inputs)) if progress else nullcontext():
            yield from (work([each]) for each in inputs if each.size is None)
            if self._scheduler is None:
                yield from self._local(work, shared)
            else:
                yield from self._cluster.results(work, shared, combine, self._finished)

    def map(self, function: Callable[[Input], _Result], paths: Sequence[Path]) -> list[_Result]:
        """In the order of `paths`."""
        found: dict[int, _Result] = {}
        for results in self.results(partial(_apply, function), paths):
            found |= results
        return [found[index] for index in range(len(paths))]
