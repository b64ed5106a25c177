"""Working through files on a Dask cluster. Dask itself does again what a lost worker had done."""

import logging
import os
import pkgutil
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, wait
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.version import __version__
from timeloom.workflows.many.inputs import ClusterError, Input, batches

_Result = TypeVar("_Result")

CONNECT_SECONDS = 10
WORKERLESS_SECONDS = 20  # Time for a nanny to start a worker again.
_QUEUED_SECONDS = 3600  # For workers that a cluster manager has to get from a batch system or a cloud.
_EXPECTED_THREADS = 16  # Of a cluster that has yet to grow.
_POLL_SECONDS = 0.05
_FAN_IN = 8
_VERSION = "timeloom:__version__"


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def _other_version(who: str, found: object, wanted: str) -> ClusterError:
    has = f"has timeloom {found}" if isinstance(found, str) else "cannot import timeloom"
    return ClusterError(f"{who} {has}, and this is timeloom {wanted}. Install the same version there.")


def _checked(work: Callable[[Sequence[Input]], _Result], version: str, inputs: Sequence[Input]) -> _Result:
    """A file that this worker alone cannot read must not pass for a damaged one."""
    who = f"a Dask worker on {socket.gethostname()}"
    if version != __version__:
        raise _other_version(who, __version__, version)
    for each in inputs:
        if not os.path.exists(each.place):
            problem = "cannot see"
        elif each.place.is_file() and each.place.stat().st_size != each.size:
            problem = "sees another file as"
        elif each.readable and not os.access(each.place, os.R_OK):
            problem = "may not read"
        else:
            continue
        raise ClusterError(
            f"{who} {problem} {each.place}. Keep the files where all workers can read them, under one path."
        )
    return work(inputs)


def _connected(dask: Any, address: str) -> Any:
    """Dask waits for ever on a port that accepts and stays silent, so another thread connects."""
    client, outcome = dask.Client.__new__(dask.Client), Future[None]()

    def connect() -> None:
        try:
            client.__init__(address, timeout=CONNECT_SECONDS, set_as_default=False)
            outcome.set_result(None)
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=connect, daemon=True).start()
    if not wait([outcome], CONNECT_SECONDS + 1).done or outcome.exception():
        client.status = "closed"  # Else its finaliser waits in vain, and prints a traceback.
        if not outcome.done():
            raise TimeoutError(f"nothing came in {CONNECT_SECONDS} s")
    outcome.result()
    return client


class Cluster:
    def __init__(self, address: str) -> None:
        try:
            import distributed
        except ImportError as error:
            raise ClusterError("--scheduler needs Dask. Install `timeloom[dask]`.") from error
        if not address.strip():  # Dask would start a cluster of its own.
            raise ClusterError("the scheduler's address is empty. Give one such as tcp://head:8786.")
        logging.getLogger("distributed").setLevel(logging.CRITICAL)  # What matters comes as an exception.
        self._dask: Any = distributed
        self._address = address
        try:
            self._client = _connected(distributed, address)
        except Exception as error:  # Whatever listens there may answer anything.
            raise ClusterError(
                f"no Dask scheduler answers at {address} ({_first_line(error)}). "
                "Check the address, which is like tcp://head:8786, and that `dask scheduler` runs there."
            ) from error
        self._staffed = time.monotonic()

    def close(self) -> None:
        with suppress(OSError):
            self._client.close(timeout=CONNECT_SECONDS)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except self._dask.KilledWorker as error:
            raise ClusterError(
                "several Dask workers died on the same files, perhaps for want of memory. "
                "Give them a higher --memory-limit."
            ) from error
        except TimeloomError:
            raise
        except Exception as error:
            if isinstance(error, CancelledError | OSError) or self._client.status != "running":
                raise ClusterError(
                    f"the work on the Dask cluster at {self._address} broke off "
                    f"({_first_line(error) or 'it was cancelled'}). "
                    "See the logs of its scheduler and workers, and try again."
                ) from error
            raise

    def _may_be_queued(self) -> bool:
        manager = self._client.get_metadata(["cluster-manager-info", "type"], "")
        return (
            bool(manager)
            and "LocalCluster" not in manager
            and time.monotonic() - self._staffed < _QUEUED_SECONDS
        )

    def _threads(self) -> int:
        threads: int = sum(self._client.nthreads().values())
        if threads:
            self._staffed = time.monotonic()
        elif time.monotonic() - self._staffed > WORKERLESS_SECONDS and not self._may_be_queued():
            raise ClusterError(
                f"the Dask scheduler at {self._address} has no workers. "
                f"Start some with `dask worker {self._address}`."
            )
        return threads

    def _check_versions(self) -> None:
        """With a function of the standard library, which also runs where timeloom is missing."""
        try:
            found = self._client.run_on_scheduler(pkgutil.resolve_name, _VERSION)
        except ImportError as error:  # It unpickles the tasks.
            raise _other_version(f"the Dask scheduler at {self._address}", error, __version__) from error
        versions = self._client.run(pkgutil.resolve_name, _VERSION, on_error="return")
        everyone = {f"the Dask worker at {address}": each for address, each in sorted(versions.items())}
        for who, version in (everyone | {f"the Dask scheduler at {self._address}": found}).items():
            if isinstance(version, str | ImportError) and version != __version__:  # Else it has just died.
                raise _other_version(who, version, __version__)

    def _submit(self, function: Callable[..., object], *arguments: object, priority: int = 0) -> Any:
        return self._client.submit(function, *arguments, key=f"timeloom-{uuid.uuid4()}", priority=priority)

    def _completed(self, futures: dict[Any, int]) -> Iterator[tuple[Any, int]]:
        """Takes each out as it ends. The scheduler can then free its result once that has been added."""
        while futures:
            if not (done := [future for future in futures if future.done()]):
                time.sleep(_POLL_SECONDS)
                if time.monotonic() - self._staffed > 1:
                    self._threads()
            for future in done:
                self._staffed = time.monotonic()
                if future.status in ("error", "cancelled"):
                    future.result()
                yield future, futures.pop(future)

    def _root(self, level: list[Any], combine: Callable[..., object]) -> Any:
        while len(level) > 1:
            groups = (level[first : first + _FAN_IN] for first in range(0, len(level), _FAN_IN))
            level = [self._submit(combine, *group, priority=1) for group in groups]
        return level[0]

    def _fetched(self, future: Any) -> Any:
        """A result can be lost with its worker after it was ready, and the last worker may be that one."""
        while True:
            with suppress(TimeoutError):
                return future.result(timeout=1)
            self._threads()

    def results(
        self,
        work: Callable[[Sequence[Input]], _Result],
        inputs: Sequence[Input],
        combine: Callable[..., _Result] | None,
        finished: Callable[[int], None],
    ) -> Iterator[_Result]:
        """With `combine`, a tree of tasks joins the results, and only its root comes here."""
        if not inputs:
            return
        with self._explained():
            self._staffed = time.monotonic()
            if not (threads := self._threads()):
                # An adaptive cluster starts workers only for tasks. This one needs no timeloom.
                self._fetched(self._submit(abs, 0))
            self._check_versions()
            tasks = batches(inputs, threads or _EXPECTED_THREADS)
            leaves = {self._submit(partial(_checked, work, __version__, b)): len(b) for b in tasks}
            root = self._root(list(leaves), combine) if combine else None
            for future, count in self._completed(leaves):
                finished(count)
                if root is None:
                    yield self._fetched(future)
            if root is not None:
                yield self._fetched(root)
