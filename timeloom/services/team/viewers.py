"""The viewers that are open, of which there are only so many."""

import asyncio
import time
from collections.abc import Iterable
from concurrent.futures import Executor
from contextlib import ExitStack, suppress
from dataclasses import dataclass

from timeloom.services.catalogue.schema import CatalogueError
from timeloom.services.catalogue.store import Run
from timeloom.services.team.folder import Folder
from timeloom.viewer.app.queries import Queries
from timeloom.viewer.app.server import Viewer
from timeloom.web.listening import Listener

_LOADING_SECONDS = 60  # In which a page that was asked for may not have connected yet.
_IN_USE = 8  # So many times the limit may be open, if tabs show them.
MOST_REPEATS = 20  # Runs on one side of a comparison.


def repeats(numbers: Iterable[str | int]) -> tuple[int, ...]:
    """Each once: a run that agrees with itself would make any change look significant."""
    return tuple(dict.fromkeys(map(int, numbers)))


@dataclass(frozen=True)
class Shown:
    """The numbers of the runs in one viewer."""

    new: tuple[int, ...]
    base: tuple[int, ...] = ()

    @property
    def _lists(self) -> list[str]:
        return [",".join(map(str, side)) for side in (self.new, self.base)]

    @property
    def address(self) -> str:
        new, base = self._lists
        return f"/view/{new}/base/{base}/" if base else f"/view/{new}/"

    @property
    def home(self) -> str:
        """The page about them."""
        new, base = self._lists
        return f"/compare?base={base}&new={new}" if base else f"/runs/{self.new[0]}"


@dataclass
class _Open:
    viewer: Viewer
    traces: ExitStack
    runs: list[Run]  # As they were when it was opened.
    asked: float = 0

    @property
    def in_use(self) -> bool:
        return self.viewer.watched or time.monotonic() < self.asked + _LOADING_SECONDS


class Viewers:
    def __init__(self, folder: Folder, listener: Listener, workers: Executor, most: int) -> None:
        self._folder, self._listener, self._workers, self._most = folder, listener, workers, most
        self._open: dict[Shown, _Open] = {}
        self._opening = asyncio.Lock()

    def get(self, shown: Shown) -> Viewer | None:
        return self._open[shown].viewer if shown in self._open else None

    def _read(self, shown: Shown, runs: list[Run]) -> tuple[Queries, ExitStack]:
        with ExitStack() as stack:
            traces = [stack.enter_context(self._folder.opened(run)) for run in runs]
            new, base = traces[: len(shown.new)], traces[len(shown.new) :]
            return Queries(new[0], (), base, new[1:], shown.home), stack.pop_all()

    async def open(self, shown: Shown, runs: list[Run]) -> Viewer:
        """`runs` are the new ones, then the base. If they have changed, as by a late rank, it opens anew."""
        if (found := self._open.get(shown)) is None or found.runs != runs:
            queries, traces = await asyncio.wrap_future(self._workers.submit(self._read, shown, runs))
            async with self._opening:
                if (found := self._open.get(shown)) and found.runs == runs:  # Another tab was quicker.
                    traces.close()
                else:
                    await self._close(shown)
                    found = self._open[shown] = _Open(
                        Viewer(queries, self._listener), traces, runs, time.monotonic()
                    )
                    await self._trim()
        found.asked = time.monotonic()
        return found.viewer

    async def _trim(self) -> None:
        for shown, each in sorted(self._open.items(), key=lambda item: (item[1].in_use, item[1].asked)):
            if len(self._open) > self._most * (_IN_USE if each.in_use else 1):
                await self._close(shown)

    async def close_stale(self) -> None:
        """Those of removed runs, and those beyond the limit that no tab shows any more."""
        async with self._opening:
            numbers = {run.id for each in self._open.values() for run in each.runs}
            with suppress(CatalogueError):
                present = await asyncio.wrap_future(
                    self._workers.submit(self._folder.catalogue.present, numbers)
                )
                for shown in [each for each in self._open if not present.issuperset(each.new + each.base)]:
                    await self._close(shown)
            await self._trim()

    async def _close(self, shown: Shown) -> None:
        if found := self._open.pop(shown, None):
            with found.traces:
                await found.viewer.close()

    async def close(self) -> None:
        async with self._opening:
            for shown in list(self._open):
                await self._close(shown)
