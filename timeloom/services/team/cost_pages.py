"""The pages about several runs: a comparison, a history and a fleet's profile."""

import math
import re
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from timeloom.analysis.diff.changes import Diff, compare
from timeloom.analysis.diff.matching import comparable_metric
from timeloom.analysis.diff.runs import Measured
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.query.selection import Selection
from timeloom.services.catalogue.costs import FIGURES, ORDERS, History, Point
from timeloom.services.catalogue.store import Run
from timeloom.services.team.handler import RUN_NUMBER, PageHandler
from timeloom.services.team.viewers import MOST_REPEATS, Shown, repeats
from timeloom.viewer.reports.html.changes import changes
from timeloom.web.errors import Refused
from timeloom.workflows.diff import measure_run

_MOST_VERSIONS, _MOST_WORKLOADS, _MOST_FUNCTIONS = 60, 12, 200


class Compare(PageHandler):
    def _side(self, name: str) -> tuple[int, ...]:
        words = " ".join(self.get_query_arguments(name)).replace(",", " ").split()
        if len(words) > MOST_REPEATS or not all(re.fullmatch(RUN_NUMBER, word) for word in words):
            raise TimeloomError(f"the {name} side is not a list of runs. Give up to {MOST_REPEATS} numbers.")
        return repeats(words)

    def _diff(self, base: list[Run], new: list[Run], metric: str | None) -> Diff:
        opened = self.team.folder.opened
        with opened(base[0]) as first, opened(new[0]) as second:
            chosen = Selection(comparable_metric([first], [second], metric).name)

        def measured(run: Run) -> Measured:
            with opened(run) as trace:
                return measure_run(trace, chosen, "function", None)

        return compare(list(map(measured, base)), list(map(measured, new)))

    async def _compared(self, page: dict[str, Any]) -> None:
        """Fills in as much of the page as can be worked out."""
        asked = Shown(self._side("new"), self._side("base"))
        if not (asked.base and asked.new):
            return
        shown, runs = await self.team.runs_of(asked)
        base, new = runs[len(shown.new) :], runs[: len(shown.new)]
        shared = set.intersection(*({total.metric for total in run.totals} for run in runs))
        page.update(shown=shown, runs=base + new, metrics=sorted(shared))
        diff = await self.team.read(lambda: self._diff(base, new, self.given("metric") or None))
        page.update(section=changes(diff, ", ".join(map(str, shown.base)), []), metric=diff.metric)

    async def get(self) -> None:
        typed = {name: ", ".join(self.get_query_arguments(name)) for name in ("base", "new")}
        page: dict[str, Any] = {
            "typed": typed,
            "runs": [],
            "section": None,
            "metric": self.given("metric"),
            "metrics": [],
            "problem": "",
        }
        try:
            await self._compared(page)
        except TimeloomError as error:
            self.set_status(error.status if isinstance(error, Refused) else 400)
            page["problem"] = self.team.folder.without_path(error)
        self.show("team/compare.html", title="Compare", **page)


@dataclass(frozen=True)
class Plot:
    """One workload's last versions, on an axis that holds zero."""

    workload: str
    points: list[Point]
    left_out: int
    ticks: list[float]

    def x(self, index: int) -> str:
        return f"{10 + 88 * (index + 0.5) / len(self.points):.2f}%"

    def y(self, value: float) -> float:
        return round(200 - 185 * (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0]), 1)

    def comparison(self, index: int) -> dict[str, str]:
        """The query that compares a version's latest runs with those of the version before."""
        sides = zip(("base", "new"), self.points[index - 1 : index + 1], strict=True)
        return {name: ",".join(map(str, _comparable(point)[-MOST_REPEATS:])) for name, point in sides}


def _comparable(point: Point) -> list[int]:
    """Those that have a figure, such as jobs that have all their ranks, if there are any."""
    return [
        run for run, value in zip(point.runs, point.values, strict=True) if value is not None
    ] or point.runs


def _ticks(points: list[Point]) -> list[float]:
    values = [0, *(value for point in points for value in (point.low, point.high) if value is not None)]
    rough = max((max(values) - min(values)) / 5, 1)
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * each for each in (1, 2, 5, 10) if power * each >= rough)
    first = math.floor(min(values) / step)
    return [step * index for index in range(first, max(math.ceil(max(values) / step), first + 1) + 1)]


def plots(history: History) -> list[Plot]:
    found = []
    for workload, group in groupby(history.points, lambda point: point.workload):
        points = list(group)
        last = points[-_MOST_VERSIONS:]
        found.append(Plot(workload, last, len(points) - len(last), _ticks(last)))
    return found


class HistoryPage(PageHandler):
    async def get(self) -> None:
        catalogue, which, read = self.team.catalogue, await self.chosen(), self.team.read
        function, metric = self.given("function"), self.given("metric")
        figure, order = self.given("figure", FIGURES[0]), self.given("order", ORDERS[0])
        history, problem = None, ""
        try:
            history = await read(
                lambda: catalogue.history(function or None, which, metric or None, figure, order)
            )
        except TimeloomError as error:
            problem = self.team.folder.without_path(error)
        self.show(
            "team/history.html",
            title="History",
            form={"function": function, "metric": metric, "figure": figure, "order": order},
            choices={
                "metric": await read(lambda: catalogue.metrics(which)),
                "figure": FIGURES,
                "order": ORDERS,
            },
            names=await read(lambda: catalogue.functions("" if history else function, _MOST_FUNCTIONS)),
            history=history,
            plots=plots(history) if history else [],
            most_plots=_MOST_WORKLOADS,
            problem=problem,
        )


class Fleet(PageHandler):
    async def get(self) -> None:
        catalogue, which, metric = self.team.catalogue, await self.chosen(), self.given("metric")
        summed, problem = None, ""
        try:
            summed = await self.team.read(lambda: catalogue.profile(which, metric or None, _MOST_FUNCTIONS))
        except TimeloomError as error:
            problem = self.team.folder.without_path(error)
        metrics = await self.team.read(lambda: catalogue.metrics(which))
        self.show(
            "team/fleet.html", title="Fleet", summed=summed, metric=metric, metrics=metrics, problem=problem
        )
