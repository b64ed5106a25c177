"""Links as flows. Those join two slices, and Perfetto points each from the one that began first.

So an end of a link goes to the call around it, unless there is none or the arrow would point backwards.
Then it gets an instant of its own.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator

import numpy as np

from timeloom.formats.base.arrays import FOREVER, Ints
from timeloom.formats.base.jit import kernel
from timeloom.formats.foreign.chrome.sorting import Cursor, Sorter
from timeloom.formats.foreign.perfetto.annotations import annotated
from timeloom.formats.foreign.perfetto.messages import INSTANT, serialized, utf8
from timeloom.formats.foreign.perfetto.notes import OF_LINK, links_note
from timeloom.formats.foreign.perfetto.packing import PacketSequence, Tails
from timeloom.formats.foreign.perfetto.tracks_out import thread_uuid
from timeloom.formats.model import LEAVE, NONE, LinkKind
from timeloom.formats.query.links import link_batches
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace

# The columns of an end. EARLIEST is the least start of a call that it may go to.
_THREAD, _TIME, _ID, _EARLIEST, _KIND, _REGION, _BYTES, _TAG = range(_WIDTH := 8)


@kernel
def _around(times: Ints, codes: Ints, first: int, ends: Ints, stack: Ints, depth: int, calls: Ints) -> int:
    """`stack` has each open call's start and the number of its enter. That goes to `calls`, or else NONE."""
    end = 0
    for event in range(times.size + 1):
        while end < len(ends) and (event == times.size or ends[end, _TIME] < times[event]):
            fits = depth > 0 and stack[depth - 1, 0] >= ends[end, _EARLIEST]
            calls[end] = stack[depth - 1, 1] if fits else NONE
            end += 1
        if event < times.size and codes[event] & LEAVE:
            depth -= 1
        elif event < times.size:
            stack[depth, 0], stack[depth, 1] = times[event], first + event
            depth += 1
    return depth


class Flows:
    """Threads are taken in the order of their indices."""

    def __init__(
        self, trace: Trace, selection: Selection, packets: PacketSequence, name: Callable[[Ints], None]
    ) -> None:
        """`name` interns regions."""
        self._trace, self._packets = trace, packets
        self._sorter = ends = Sorter(_WIDTH)
        self.backwards = count = 0
        self.threads: set[int] = set()
        for links in link_batches(trace, selection.window, selection.threads):
            name(links.region[links.region != NONE])
            own = links.changed(source=thread_uuid(links.source), target=thread_uuid(links.target))
            packets.add(own_links=links_note(own))
            self.backwards += int(np.count_nonzero(links.end < links.start))
            links = links.where((links.end >= links.start) & (links.kind != LinkKind.BLOCKED))
            ids, count = count + 1 + np.arange(len(links)), count + len(links)
            facts = links.kind, links.region, links.bytes, links.tag
            ends.add_columns(links.source, links.start, ids, NONE, *facts)
            ends.add_columns(links.target, links.end, ids, links.start, *facts)
            self.threads.update(np.union1d(links.source, links.target).tolist())
        self._ends = Cursor(ends)

    def close(self) -> None:
        self._sorter.close()

    def _add_instants(self, thread: int, ends: Ints) -> None:
        def fields(end: list[int]) -> bytes:
            kind = LinkKind(end[_KIND]).name.lower()
            name = kind if end[_REGION] == NONE else self._trace.regions[end[_REGION]].name
            known = {key: end[at] for key, at in (("bytes", _BYTES), ("tag", _TAG)) if end[at] != NONE}
            return serialized("TrackEvent", name=utf8(f"link: {name}"), flow_ids=[end[_ID]]) + annotated(
                known
            )

        shared = {"type": INSTANT, "track_uuid": thread_uuid(thread), "categories": [b"link"]}
        tails = Tails.of(list(map(fields, ends.tolist())), np.arange(len(ends)))
        self._packets.add_run("track_event", "TrackEvent", ends[:, _TIME], shared, {}, tails, OF_LINK)

    def of_calls(self, thread: int, batches: Iterator[tuple[Ints, Ints]]) -> dict[int, list[int]]:
        """Flows' ids, by the number of their call's enter among the times and codes. Writes the instants."""
        found: dict[int, list[int]] = defaultdict(list)
        stack, depth, first = np.empty((0, 2), np.int64), 0, 0
        for times, codes in batches:
            # The next batch may begin at the time at which this one ends.
            ends = np.concatenate([np.empty((0, _WIDTH), np.int64), *self._ends.until(thread, times[-1] - 1)])
            stack, calls = np.resize(stack, (depth + times.size, 2)), np.empty(len(ends), np.int64)
            depth = _around(np.array(times), np.array(codes), first, ends, stack, depth, calls)
            first += times.size
            for call, flow in np.array([calls, ends[:, _ID]]).T[calls != NONE].tolist():
                found[call].append(flow)
            self._add_instants(thread, ends[calls == NONE])
        for ends in self._ends.until(thread, FOREVER):
            self._add_instants(thread, ends)
        return found
