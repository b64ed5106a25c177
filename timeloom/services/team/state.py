"""What the server's handlers share."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from timeloom.services.catalogue.store import Run
from timeloom.services.team.folder import Folder
from timeloom.services.team.limits import Limits
from timeloom.services.team.viewers import Shown, Viewers, repeats
from timeloom.web.listening import Listener
from timeloom.web.rates import RateLimit

_Result = TypeVar("_Result")


class Team:
    """Pages, checks of uploads and the search for files each have threads, so that none holds up another."""

    def __init__(self, folder: Path, listener: Listener, limits: Limits) -> None:
        self.folder, self.listener = Folder(folder), listener
        self.catalogue = self.folder.catalogue
        self.limits, self.upload_rate = limits, RateLimit(limits.uploads_a_minute, 60)
        self.uploads_under_way = 0
        self.checkers = ThreadPoolExecutor(2, "timeloom-check")
        self._readers = ThreadPoolExecutor(4, "timeloom-page")
        self._searcher = ThreadPoolExecutor(1, "timeloom-search")
        self.viewers = Viewers(self.folder, listener, self._readers, limits.viewers)
        self._stopping = threading.Event()
        self._search: Future[None] = self._searcher.submit(self.folder.search, self._stopping)

    async def read(self, work: Callable[[], _Result]) -> _Result:
        """Off the event loop."""
        return await asyncio.wrap_future(self._readers.submit(work))

    async def runs_of(self, asked: Shown) -> tuple[Shown, list[Run]]:
        """Their present numbers, since a rank's former one stands for its job, and the runs in that order."""
        found = await self.read(
            lambda: {number: self.catalogue.run(number) for number in asked.new + asked.base}
        )
        shown = Shown(*(repeats(found[number].id for number in side) for side in (asked.new, asked.base)))
        runs = {run.id: run for run in found.values()}
        return shown, [runs[number] for number in shown.new + shown.base]

    def search(self) -> "Future[None]":
        """The search for copied files that is under way, or else a new one."""
        if self._search.done():
            self._search = self._searcher.submit(self.folder.search, self._stopping)
        return self._search

    async def close(self) -> None:
        self._stopping.set()
        await self.viewers.close()
        for workers in (self.checkers, self._readers, self._searcher):
            await asyncio.to_thread(workers.shutdown, cancel_futures=True)
        self.folder.close()
