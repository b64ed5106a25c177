"""What both of opreport's formats come to: samples by function, by address and by arc."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from timeloom.formats.build.builder import Builder
from timeloom.formats.foreign.reading.regions import region_named
from timeloom.formats.model import NONE, Metric, Notice

DETAILS_LEFT_OUT = Notice(
    "opreport_details",
    "Symbols whose addresses have more samples than they do were given no addresses: {count}.",
)


@dataclass(frozen=True)
class Event:
    name: str
    period: int = 1  # The events that one sample stands for.
    mask: str = ""


TIMER = Event("timer")


def told_apart(events: Sequence[Event]) -> list[Event]:
    """An event that was counted with several unit masks is named with each: `l2_rqsts:0x3f`."""
    uses = Counter(event.name for event in set(events))
    return [Event(f"{e.name}:{e.mask or e.period}", e.period) if uses[e.name] > 1 else e for e in events]


def function(builder: Builder, symbol: str, image: str, file: str = "", line: int = 0) -> int:
    return builder.region(region_named(symbol, image, file, line))


@dataclass
class Totals:
    """The samples of one event in one thread."""

    places: dict[tuple[int, int], int] = field(default_factory=lambda: defaultdict(int))
    # A report gives most arcs twice, once from each end. The key's last part tells equal ends apart.
    arcs: dict[tuple[int, int, object], int] = field(default_factory=dict)

    def add(
        self, builder: Builder, region: int, samples: int, details: Sequence[tuple[int, int]] = ()
    ) -> None:
        """`details` are locations, and their shares of the samples."""
        if sum(share for _, share in details) > samples:
            builder.note(DETAILS_LEFT_OUT)
            details = ()
        for location, share in details:
            self.places[region, location] += share
            samples -= share
        if samples or not details:
            self.places[region, NONE] += samples

    def write(self, builder: Builder, thread: int, event: Event) -> None:
        metric = define(builder, event)
        if self.places:
            regions, locations = zip(*self.places, strict=True)
            samples = list(self.places.values())
            values = [count * event.period for count in samples]
            builder.add_function_totals(thread, metric, regions, values, samples=samples)
            if any(location != NONE for location in locations):
                builder.add_place_totals(thread, metric, regions, locations, values, samples)
        if self.arcs:
            callers, callees, _ = zip(*self.arcs, strict=True)
            values = [count * event.period for count in self.arcs.values()]
            builder.add_arcs(thread, metric, callers, callees, inclusive=values)


def define(builder: Builder, event: Event) -> int:
    if event.period > 1:
        builder.run.settings[f"{event.name} per sample"] = str(event.period)
    return builder.metric(Metric(event.name, "count", "sampled", "functions"))
