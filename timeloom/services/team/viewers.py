"""The viewers that are open, of which there are only so many."""

import asyncio
from collections.abc import Iterable
from concurrent.futures import Executor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from timeloom.formats.query.trace import Trace
from timeloom.services.team.folder import Folder, plain_stem
from timeloom.viewer.app.queries import Queries
from timeloom.viewer.app.server import Viewer
from timeloom.web.listening import Listener

MOST_REPEATS = 20  # Runs on one side of a comparison.


def repeats(numbers: Iterable[str]) -> tuple[int, ...]:
    """Each once: a run that agrees with itself would make any change look significant."""
    return tuple(dict.fromkeys(map(int, numbers)))


@dataclass(frozen=True)
class Shown:
    """The numbers of the runs in one viewer."""

    new: tuple[int, ...]
    base: tuple[int, ...] = ()

    @property
    def address(self) -> str:
        new, base = (",".join(map(str, side)) for side in (self.new, self.base))
        return f"/view/{new}/base/{base}/" if base else f"/view/{new}/"


class Viewers:
    def __init__(self, folder: Folder, listener: Listener, workers: Executor, most: int) -> None:
        self._folder, self._listener, self._workers, self._most = folder, listener, workers, most
        self._open: dict[Shown, tuple[Viewer, ExitStack]] = {}  # The one last asked for is last.
        self._opening = asyncio.Lock()

    def get(self, shown: Shown) -> Viewer | None:
        if shown not in self._open:
            return None
        self._open[shown] = self._open.pop(shown)
        return self._open[shown][0]

    def _trace(self, number: int) -> Trace:
        """The viewer calls a side of several runs by their folder, so they get one named for their labels."""
        path, labels = self._folder.trace_of(number), self._folder.catalogue.run(number).labels
        return Trace(
            path, name=Path(plain_stem(f"{labels['workload']}-{labels['version']}".strip("-")), path.name)
        )

    def _read(self, shown: Shown) -> tuple[Queries, ExitStack]:
        with ExitStack() as traces:
            new, base = (
                [traces.enter_context(self._trace(number)) for number in side]
                for side in (shown.new, shown.base)
            )
            return Queries(new[0], (), base, new[1:]), traces.pop_all()

    async def open(self, shown: Shown) -> None:
        async with self._opening:
            if shown in self._open:
                return
            queries, traces = await asyncio.wrap_future(self._workers.submit(self._read, shown))
            if len(self._open) >= self._most:  # The oldest of those that no tab shows, if there is one.
                await self._close(min(self._open, key=lambda each: self._open[each][0].watched))
            self._open[shown] = Viewer(queries, self._listener, cookie_path="/"), traces

    async def _close(self, shown: Shown) -> None:
        viewer, traces = self._open.pop(shown)
        with traces:
            await viewer.close()

    async def close(self) -> None:
        async with self._opening:
            for shown in list(self._open):
                await self._close(shown)
