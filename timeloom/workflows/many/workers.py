"""Where the work on many files is done: in this process, on local cores, or on a Dask cluster."""

import multiprocessing
import os
import shutil
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypeVar

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.scratch import keep_scratch_in, scratch_folder
from timeloom.formats.base.units import counted
from timeloom.formats.foreign.reading.source import STDIN
from timeloom.formats.readers import named_format

if TYPE_CHECKING:
    from timeloom.workflows.many.dask import Cluster

_Result = TypeVar("_Result")

# What is in force during the work. It is given a text, and a function that says what share is done.
Progress = Callable[[str, Callable[[], float]], AbstractContextManager[object]]

_TRIAL = 0.5  # Seconds of work in this process, from which the rest is estimated.
_WORTH_A_POOL = 2.0  # Seconds. Each process must import numpy and h5py first.
_SLOW_IMPORT = 20_000_000  # Bytes of foreign files that are worth a pool with no trial.
_LARGEST_BATCH = 32
_MOST_JOBS = 32  # Unless more are asked for.


class ClusterError(TimeloomError):
    """The fault lies with the workers, so no file may be left out for it."""


@dataclass(frozen=True)
class Input:
    """A file or a folder. Messages use `name`, and any process can open `place`."""

    index: int
    name: Path
    place: Path
    size: int | None  # None for what only this process can read, such as a pipe, and for what is missing.
    readable: bool = False
    format: str | None = field(default_factory=named_format)  # Goes with it to the process that reads it.

    @classmethod
    def of(cls, index: int, path: Path) -> Self:
        place = Path(os.path.realpath(path))
        if path == STDIN or not (os.path.isfile(place) or os.path.isdir(place)):
            return cls(index, path, path, None)
        place = place if path.parts[:2] in (("/", "dev"), ("/", "proc")) else path.absolute()
        return cls(
            index, path, place, place.stat().st_size if place.is_file() else 0, os.access(place, os.R_OK)
        )


def batches(inputs: Sequence[Input], workers: int) -> list[Sequence[Input]]:
    """Several for each worker, so that all finish at about the same time."""
    size = max(1, min(_LARGEST_BATCH, len(inputs) // (4 * workers)))
    return [inputs[first : first + size] for first in range(0, len(inputs), size)]


def _begin_worker(scratch: Path) -> None:
    def follow_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            shutil.rmtree(scratch, ignore_errors=True)
            os._exit(1)

    keep_scratch_in(scratch)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends it with no traceback.
    threading.Thread(target=follow_parent, daemon=True).start()


def _apply(function: Callable[[Input], _Result], inputs: Sequence[Input]) -> dict[int, _Result]:
    return {each.index: function(each) for each in inputs}


class Workers:
    """`jobs` is the number of local processes; None for as many as pay. They start when they are needed.

    More than one job needs a main module that can be imported, as `multiprocessing` does.
    """

    def __init__(
        self, scheduler: str | None = None, jobs: int | None = 1, progress: Progress | None = None
    ) -> None:
        self._scheduler, self._jobs, self._progress = scheduler, jobs, progress
        self._size = jobs or min(_MOST_JOBS, len(os.sched_getaffinity(0)))
        self._cleanup = ExitStack()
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
    def _pool(self) -> ProcessPoolExecutor:
        scratch = self._cleanup.enter_context(scratch_folder())
        # A fork would inherit HDF5's open files, and locks that other threads hold.
        pool = ProcessPoolExecutor(
            self._size, multiprocessing.get_context("spawn"), _begin_worker, (scratch,)
        )
        self._cleanup.callback(pool.shutdown, cancel_futures=True)
        return pool

    def _finished(self, count: int) -> None:
        self._done += count

    def _pool_pays(self, inputs: Sequence[Input]) -> bool:
        foreign = sum(each.size or 0 for each in inputs if each.name.suffix != ".h5")
        return self._jobs is not None or foreign > _SLOW_IMPORT

    def _pooled(
        self, work: Callable[[Sequence[Input]], _Result], inputs: Sequence[Input]
    ) -> Iterator[_Result]:
        """Few batches are under way at once, so few results wait in memory."""
        waiting, running = batches(inputs, self._size)[::-1], dict[Future[_Result], int]()
        try:
            while waiting or running:
                while waiting and len(running) < 2 * self._size:
                    batch = waiting.pop()
                    running[self._pool.submit(work, batch)] = len(batch)
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    self._finished(running.pop(future))
                    yield future.result()
        except BrokenProcessPool as error:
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
