"""The list of runs, and one run's page and file."""

import asyncio
from dataclasses import asdict

from timeloom.services.catalogue.store import Page, Run, Which
from timeloom.services.team.folder import plain_stem
from timeloom.services.team.handler import PageHandler, chosen_by

PAGE = 50
_TOP = 25
_WAIT = 3  # Seconds that the list waits for copied files to be read.


class RunList(PageHandler):
    async def found(self) -> tuple[Page, bool]:
        """One page, and whether the folder is still being searched."""
        which, offset = chosen_by(self.given("q")), (self.number("page", 1) - 1) * PAGE
        done, searching = await asyncio.wait([asyncio.wrap_future(self.team.search())], timeout=_WAIT)
        for search in done:
            search.result()
        return await self.team.read(lambda: self.team.catalogue.runs(which, PAGE, offset)), bool(searching)

    async def get(self) -> None:
        found, searching = await self.found()
        self.show(
            "team/runs.html",
            title="Runs",
            found=found,
            page=self.number("page", 1),
            pages=-(-found.count // PAGE),
            searching=searching,
            unreadable=list(self.team.folder.unreadable.values()),
        )


class RunRecords(RunList):
    async def get(self) -> None:
        found, searching = await self.found()
        runs = [asdict(run) | {"path": run.path.name} for run in found.runs]
        self.finish({"count": found.count, "searching": searching, "runs": runs})


class RunPage(PageHandler):
    def _neighbour(self, run: Run) -> Run | None:
        """The run of the same workload before this one."""
        earlier = Which({"workload": run.labels["workload"]}, until=run.started)
        return next(iter(self.team.catalogue.runs(earlier, 1).runs), None)

    async def get(self, number: str) -> None:
        catalogue, read, metric = self.team.catalogue, self.team.read, self.given("metric") or None
        run = await read(lambda: catalogue.run(int(number)))
        summed = (
            await read(lambda: catalogue.profile(Which(ids=[run.id]), metric, _TOP)) if run.totals else None
        )
        self.show(
            "team/run.html",
            title=f"Run {run.id}",
            run=run,
            summed=summed,
            held=await read(lambda: self.team.folder.holds(run)),
            before=await read(lambda: self._neighbour(run)),
        )


class Download(PageHandler):
    async def get(self, number: str) -> None:
        path = await self.team.read(lambda: self.team.folder.trace_of(int(number)))
        self.set_header("Content-Disposition", f'attachment; filename="{plain_stem(path.name)}.h5"')
        await self.send_trace(path)
