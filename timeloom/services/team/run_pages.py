"""The list of runs, and one run's page and file."""

import asyncio
import re
from dataclasses import asdict
from typing import Any

from timeloom.services.catalogue.store import Page, Run, Which
from timeloom.services.team.folder import plain_stem
from timeloom.services.team.handler import RUN_NUMBER, PageHandler

PAGE = 50
_TOP, _MOST_TWINS = 25, 5
_WAIT = 3  # Seconds that the list waits for copied files to be read.


def as_record(run: Run) -> dict[str, Any]:
    return asdict(run) | {"path": run.path.name}


class RunList(PageHandler):
    async def found(self) -> tuple[Page, bool]:
        """One page, and whether the folder is still being searched."""
        which, offset = await self.chosen(), (self.number("page", 1) - 1) * PAGE
        done, searching = await asyncio.wait([asyncio.wrap_future(self.team.search())], timeout=_WAIT)
        for search in done:
            search.result()
        return await self.team.read(lambda: self.team.catalogue.runs(which, PAGE, offset)), bool(searching)

    def _ticked(self, side: str) -> list[int]:
        return sorted(
            {int(text) for text in self.get_query_arguments(side) if re.fullmatch(RUN_NUMBER, text)}
        )

    async def get(self) -> None:
        found, searching = await self.found()
        self.show(
            "team/runs.html",
            title="Runs",
            found=found,
            page=self.number("page", 1),
            pages=-(-found.count // PAGE),
            searching=searching,
            ticked={side: self._ticked(side) for side in ("base", "new")},
            unreadable=list(self.team.folder.unreadable.values()),
        )


class RunRecords(RunList):
    async def get(self) -> None:
        found, searching = await self.found()
        self.finish({"count": found.count, "searching": searching, "runs": list(map(as_record, found.runs))})


class RunPage(PageHandler):
    def _about(self, run: Run) -> dict[str, Any]:
        catalogue, metric = self.team.catalogue, self.given("metric") or None
        earlier = Which({"workload": run.labels["workload"]}, until=run.started, whole=True)
        twins = sorted({file.run for file in catalogue.files(run.hash)} - {run.id})
        return {
            "summed": catalogue.profile(Which(ids=[run.id]), metric, _TOP) if run.totals else None,
            "held": self.team.folder.holds(run),
            "before": next(iter(catalogue.runs(earlier, 1).runs), None),
            "files": catalogue.parts(run.id),
            "twins": catalogue.runs(Which(ids=twins), _MOST_TWINS).runs,
        }

    async def get(self, number: str) -> None:
        run = await self.team.read(lambda: self.team.catalogue.run(int(number)))
        if run.id != int(number):
            return self.redirect(f"/runs/{run.id}")
        about = await self.team.read(lambda: self._about(run))
        self.show("team/run.html", title=f"Run {run.id}", run=run, metric=self.given("metric"), **about)


class Download(PageHandler):
    async def get(self, number: str) -> None:
        run = await self.team.read(lambda: self.team.catalogue.run(int(number)))
        path = await self.team.read(lambda: self.team.folder.trace_of(run))
        name = path.name if run.ranks is None else f"{run.labels['workload']}-job-{run.id}"
        self.set_header("Content-Disposition", f'attachment; filename="{plain_stem(name)}.h5"')
        await self.send_trace(path)
