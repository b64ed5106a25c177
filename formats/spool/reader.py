"""Builds a trace from a spool, while it is being written or afterwards."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from timeloom.formats.base.arrays import FOREVER
from timeloom.formats.build.builder import Builder
from timeloom.formats.perf.feed import SampleFeed
from timeloom.formats.spool import notices
from timeloom.formats.spool.events import EventFeed
from timeloom.formats.spool.folder import Header, Spool
from timeloom.formats.spool.nesting import Nesting
from timeloom.formats.spool.processes import Processes
from timeloom.formats.spool.uprobes import CUT_OFF, UprobeFeed
from timeloom.formats.symbols.copies import Copies
from timeloom.formats.symbols.resolver import Symbols


@dataclass(slots=True)
class Source:
    feed: EventFeed | SampleFeed | UprobeFeed
    settled: int = 0

    def catch_up(self, time: int) -> int:
        """Reads up to `time`, or as far as has been written. Returns how far that is."""
        while self.settled < time and (reached := self.feed.advance()) is not None:
            self.settled = max(self.settled, reached)
        return self.settled


def merge(
    sources: list[Source], settles: list[Callable[[int], None]], wait_for_more: Callable[[], bool]
) -> None:
    """Always read the source that is behind, so that the builder never holds much of the other."""
    growing = True
    settled = -math.inf
    while sources:
        behind = min(sources, key=lambda source: source.settled)
        if behind.settled > settled:
            settled = behind.settled
            for settle in settles:
                settle(behind.settled)
        if (time := behind.feed.advance()) is not None:
            behind.settled = max(behind.settled, time)
        elif growing:
            growing = wait_for_more()
            for source in sources:
                if isinstance(source.feed, EventFeed):
                    source.feed.growing = growing
        else:
            behind.feed.finish()
            sources.remove(behind)


def open_sources(
    spool: Spool, header: Header, builder: Builder, files: ExitStack
) -> tuple[list[Source], Nesting, Processes]:
    """The feeds of a spool's files, which `files` closes."""
    if summary := header.summarized:
        builder.drop_timeline()
    processes, sampled = Processes(builder, header.run.host), header.sampled and spool.samples.exists()
    shared = builder, Symbols(builder, copies=Copies(spool.folder, header.run.started)), processes
    sources, nesting = [], Nesting(builder)
    if header.probed and spool.uprobes.exists():
        hits = files.enter_context(spool.uprobes.open("rb"))
        sources.append(Source(UprobeFeed(hits, nesting, *shared, header.kernel_origin, sampled)))
        processes.catch_up = sources[-1].catch_up
    elif header.probed:
        builder.note(CUT_OFF)
    if header.instrumented and spool.events.exists():
        events = files.enter_context(spool.events.open("rb"))
        add_events = nesting.add_logged if header.probed else None
        sources.append(Source(EventFeed(events, *shared, header.origin, summary, add_events)))
    elif header.instrumented:
        builder.note(notices.EVENTS_CUT_OFF)
    if sampled:
        sources.append(Source(SampleFeed(spool.samples, *shared, header.kernel_origin, summary)))
        processes.catch_up = sources[-1].catch_up
    elif header.sampled:
        builder.note(notices.SAMPLES_MISSING)
    return sources, nesting, processes


def describe_run(builder: Builder, header: Header) -> None:
    builder.run = run = replace(header.run, build_ids=builder.run.build_ids)
    # What the launcher called the recorder holds for all processes, unless MPI has named other ranks.
    if {process.rank for process in builder.processes} <= {None, run.rank}:
        for process in builder.processes:
            process.rank = run.rank
    for notice, count in header.notices:
        builder.note(notice, count)


def build_trace(
    spool: Spool,
    output: Path,
    force: bool = False,
    wait_for_more: Callable[[], bool] = lambda: False,
    limit: int | None = None,
) -> None:
    """`wait_for_more` is called at the end of the data, until it says that the spool will grow no more.

    `limit` is the Builder's.
    """
    header = spool.read_header()
    with Builder(output, force=force, limit=limit) as builder, ExitStack() as files:
        sources, nesting, processes = open_sources(spool, header, builder, files)
        merge(sources, [nesting.settle, builder.settle], wait_for_more)
        nesting.settle(FOREVER)

        header = spool.read_header()  # The recorder has added how the run ended.
        processes.describe(spool.commands, header)
        describe_run(builder, header)
        if not header.finished:
            builder.note(notices.INTERRUPTED)
