"""The rows of a log's profiles, and figures that it gives only for the whole job."""

from collections.abc import Mapping
from decimal import Decimal

from timeloom.formats.build.builder import Builder
from timeloom.formats.foreign.reading.limits import check_count
from timeloom.formats.foreign.reading.source import Source
from timeloom.formats.model import NONE, UNKNOWN, Metric, Region, RegionKind

MOST_MODULES = 100_000
NS, MEGABYTE = 10**9, 2**20


class Totals:
    """A module's label has no blank, so a name with one cannot be taken for a module."""

    def __init__(self, source: Source, builder: Builder) -> None:
        self._source, self._builder = source, builder
        self._regions = {UNKNOWN.name: builder.region(UNKNOWN)}
        self.thread = builder.thread("", 0, 0)

    def region(self, name: str) -> int:
        if (index := self._regions.get(name)) is None:
            check_count(self._source, len(self._regions), MOST_MODULES, "modules")
            index = self._regions[name] = self._builder.region(Region(name, kind=RegionKind.MANUAL))
        return index

    def add(
        self, metric: Metric, figures: Mapping[int, Decimal], calls: Mapping[int, int] | None = None
    ) -> None:
        """By region, in seconds or megabytes. With no figures there is no such metric."""
        if not figures:
            return
        unit = NS if metric.unit == "ns" else MEGABYTE
        values = [round(value * unit) for value in figures.values()]
        counts = [calls[region] for region in figures] if calls and set(calls.values()) != {NONE} else None
        self._builder.add_function_totals(
            self.thread, self._builder.metric(metric), list(figures), values, counts
        )
