"""What a file holds, as sorted rows. The reader of Chrome JSON nests its slices and places them on lanes."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from timeloom.formats.base.arrays import Flags, Ints
from timeloom.formats.build.builder import Builder
from timeloom.formats.foreign.chrome import notices
from timeloom.formats.foreign.chrome.collecting import Collection
from timeloom.formats.foreign.chrome.nesting import ORDER_SHIFT, UNNAMED
from timeloom.formats.foreign.chrome.sorting import Sorter
from timeloom.formats.foreign.perfetto.messages import END, INSTANT
from timeloom.formats.foreign.perfetto.packing import ABSENT
from timeloom.formats.foreign.perfetto.tracks_in import Tracks
from timeloom.formats.foreign.reading.json_scanning import LATEST
from timeloom.formats.foreign.reading.regions import region_named
from timeloom.formats.model import INHERIT, KIND_BITS, NONE, UNKNOWN_INDEX, Counter
from timeloom.formats.store.schema import Links

# Beside the types of a TrackEvent.
WHOLE, SKIPPED = 10, 11


class Events(NamedTuple):
    """Columns. `orders` break ties, `lengths` are those of WHOLE ones, and `kinds` are an export's."""

    types: Ints
    threads: Ints
    groups: Ints
    times: Ints
    lengths: Ints
    orders: Ints
    regions: Ints
    kinds: Ints


def is_time(times: Ints) -> Flags:
    found: Flags = (times >= 0) & (times < LATEST)
    return found


class Rows(Collection):
    def __init__(self, builder: Builder) -> None:
        super().__init__(builder)
        self.builder, self.tracks = builder, Tracks(self.threads)
        self.series = Sorter(4)  # The number of a counter, time, order, the bits of the value.
        self.series_numbers: dict[tuple[int, Counter], int] = {}  # By a thread of its process.
        self.states = Sorter(4)  # Thread, time, order, State.
        self.cookies = Sorter(6)  # The async edges of atrace: group, time, order, type, thread, region.
        self.links = Sorter(len(Links.numbers))
        self.named = lru_cache(1 << 16)(self._named)
        self._order = 1

    def _named(self, name: str) -> int:
        return self.builder.region(region_named(name)) if name else UNNAMED

    def new_orders(self, count: int) -> Ints:
        self._order += count
        return np.arange(self._order - count, self._order)

    def timed(self, times: Ints, wanted: Flags | None = None) -> Flags:
        """Which of the wanted have a time. The others are counted."""
        good = is_time(times)
        wanted = np.ones_like(good) if wanted is None else wanted
        self.builder.note(notices.UNTIMED, int(np.count_nonzero(wanted & ~good)))
        return good & wanted

    def add_events(self, events: Events, arguments: dict[int, bytes]) -> None:
        """`arguments` are JSON objects, by row."""
        types, threads, groups, times, lengths, orders, regions, kinds = events
        kept = self.timed(np.where(is_time(times), times + lengths, NONE), types != SKIPPED)
        leaves = types == END
        regions = np.where((regions == UNNAMED) & ~leaves, UNKNOWN_INDEX, regions)
        tags = orders << ORDER_SHIFT | regions << KIND_BITS | leaves
        tags[(kinds == INHERIT | leaves) & (types <= END)] |= INHERIT  # With LEAVE, that is UNFINISHED.
        if given := [row for row in arguments if kept[row]]:
            texts = [arguments[row] for row in given]
            bounds = np.cumsum([0, *map(len, texts)])
            self.arguments.add(tags[given], b"".join(texts), np.column_stack([bounds[:-1], bounds[1:]]))
        edges, grouped = kept & (types <= END), groups != ABSENT
        for sorter, chosen in ((self.edges, edges & ~grouped), (self.marks, kept & (types == INSTANT))):
            sorter.add_columns(threads[chosen], times[chosen], tags[chosen])
        self.async_edges.add_columns(*(column[edges & grouped] for column in (groups, times, tags, threads)))
        if (whole := kept & (types == WHOLE)).any():
            self.slices.add_columns(threads[whole], times[whole], -(times + lengths)[whole], tags[whole])
            self.sliced.update(threads[whole].tolist())
        self.threads.saw(threads[kept], times[kept], (times + lengths)[kept])

    def add_readings(self, thread: int, counter: Counter, times: ArrayLike, values: ArrayLike) -> None:
        """Of the thread's process."""
        moments, bits = np.array(times, np.int64), np.array(values, np.float64).view(np.int64)
        if (kept := self.timed(moments)).any():
            number = self.series_numbers.setdefault((thread, counter), len(self.series_numbers))
            self.series.add_columns(number, moments[kept], self.new_orders(int(kept.sum())), bits[kept])
            self.threads.saw(
                np.array([thread]), moments[kept].min(keepdims=True), moments[kept].max(keepdims=True)
            )

    def add_states(self, threads: Ints, times: Ints, states: Ints, orders: Ints) -> None:
        kept = self.timed(times)
        self.states.add_columns(threads[kept], times[kept], orders[kept], states[kept])
        self.threads.saw(threads[kept], times[kept], times[kept])
