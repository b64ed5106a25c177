"""Matching flow events into links between threads."""

from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter

from timeloom.formats.build.builder import Builder
from timeloom.formats.foreign.chrome import notices
from timeloom.formats.foreign.chrome.document import Event
from timeloom.formats.foreign.chrome.sorting import Sorter

# In the order in which they are taken at one time. An arrival, unlike a finish, leaves the flow open.
START, STEP, ARRIVAL, FINISH, FINISH_AT_NEXT_SLICE = range(5)


def role(event: Event) -> int:
    if event.ph == "f":
        return FINISH if event.bp == "e" else FINISH_AT_NEXT_SLICE
    return START if event.ph == "s" else STEP


def matched(flows: Sorter, builder: Builder) -> Iterator[tuple[int, ...]]:
    """Rows of target, end, source, start, region, and whether the link goes on to the target's next slice.

    Flows of several names may share an id, so an event continues that of its own name if one is open.
    """
    loose = 0
    for _, events in groupby(flows.rows(), itemgetter(0)):
        opened: dict[int, tuple[int, int, bool]] = {}  # By region: thread, time, and whether it has a link.
        for _, time, part, region, thread in events:
            if part == START or not opened:
                loose += part > STEP or (region in opened and not opened[region][2])
                if part <= STEP:
                    opened.pop(region, None)
                    opened[region] = thread, time, False
                continue
            name = region if region in opened else next(reversed(opened))
            source, start, _ = opened.pop(name)
            yield thread, time, source, start, name, part == FINISH_AT_NEXT_SLICE
            if part <= ARRIVAL:
                opened[name] = (thread, time, True) if part == STEP else (source, start, True)
        loose += sum(not linked for _, _, linked in opened.values())
    builder.note(notices.LOOSE_FLOWS, loose)
