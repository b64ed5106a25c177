"""Builds a trace from a spool, while it is being written or afterwards."""

import math
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from timeloom.formats.base.arrays import FOREVER
from timeloom.formats.base.outputs import hidden_file, refuse_existing
from timeloom.formats.build.builder import Builder
from timeloom.formats.perf.feed import SampleFeed
from timeloom.formats.perf.generated import LateNames
from timeloom.formats.spool import code_log, notices
from timeloom.formats.spool.events import EventFeed
from timeloom.formats.spool.folder import Header, Spool
from timeloom.formats.spool.nesting import Nesting
from timeloom.formats.spool.premature import MidwayBuilder
from timeloom.formats.spool.processes import Processes
from timeloom.formats.spool.segments import Contents, Excerpt
from timeloom.formats.spool.uprobes import CUT_OFF, UprobeFeed
from timeloom.formats.symbols.copies import Copies
from timeloom.formats.symbols.resolver import Symbols

_LEAST_BYTES, _BYTES_A_THREAD = 1 << 16, 1 << 14
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.02, 0.32  # In seconds.
_LAG_WORTH_SAYING = 500_000_000  # In ns.
_IDLE_SHARE = 0.005  # Of a CPU, for reading less than that.


@dataclass(slots=True)
class Source:
    feed: EventFeed | SampleFeed | UprobeFeed
    settled: int = 0

    def catch_up(self, until: int) -> int:
        """Reads up to a time, or as far as has been written. Returns how far that is."""
        while self.settled < until and (reached := self.feed.advance()) is not None:
            self.settled = max(self.settled, reached)
        return self.settled


def merge(
    sources: list[Source],
    settles: list[Callable[[int], None]],
    wait_for_more: Callable[[], bool],
    midway: bool = False,
) -> None:
    """Always read the source that is behind, so that the builder never holds much of the other.

    `midway` says that the run goes on after what there is to read.
    """
    growing = True
    settled = -math.inf
    while sources:
        behind = min(sources, key=lambda source: source.settled)
        if behind.settled > settled:
            settled = behind.settled
            for settle in settles:
                settle(behind.settled)
        if (reached := behind.feed.advance()) is not None:
            behind.settled = max(behind.settled, reached)
        elif growing:
            growing = wait_for_more()
            for source in sources:
                if isinstance(source.feed, EventFeed):
                    source.feed.resume(growing)
        else:
            if midway:
                behind.feed.cut()
            behind.feed.finish()
            sources.remove(behind)


def open_sources(
    spool: Spool, header: Header, contents: Contents, builder: Builder, files: ExitStack
) -> tuple[list[Source], Nesting, Processes, Callable[[], None]]:
    """The feeds of a spool's files, which `files` closes. The function is for when all are at their end."""
    if summary := header.summarized:
        builder.drop_timeline()
    processes, sampled = (
        Processes(builder, header, contents.commands),
        header.sampled and bool(contents.samples),
    )
    symbols = Symbols(builder, copies=Copies(spool.folder, header.run.started))
    symbols.code_names = names = code_log.CodeLog(spool.code, header.origin)
    shared = builder, symbols, processes
    sources, nesting = [], Nesting(builder)
    if header.probed and spool.uprobes.exists():
        hits = files.enter_context(spool.uprobes.open("rb"))
        sources.append(Source(UprobeFeed(hits, nesting, *shared, header.kernel_origin, sampled)))
        processes.catch_up = sources[-1].catch_up
    elif header.probed:
        builder.note(CUT_OFF)
    if header.instrumented and contents.events:
        add_events = nesting.add_logged if header.probed else None
        sources.append(Source(EventFeed(contents.events, *shared, header.origin, summary, add_events)))
    elif header.instrumented:
        builder.note(notices.EVENTS_CUT_OFF)
    if sampled:
        sources.append(Source(SampleFeed(contents.samples, *shared, header.kernel_origin, summary)))
        processes.catch_up = sources[-1].catch_up
    elif header.sampled:
        builder.note(notices.SAMPLES_MISSING)

    def finish_names() -> None:
        names.read()
        builder.note(code_log.DAMAGED, not names.whole)
        for finish in symbols.at_end:
            finish()

    return sources, nesting, processes, finish_names


def settlers(
    header: Header, builder: Builder, nesting: Nesting, processes: Processes
) -> list[Callable[[int], None]]:
    """Who is told that all before a time has been read. Uprobes close a thread's calls only at the end."""
    return [nesting.settle, builder.settle, *([] if header.probed else [processes.retire])]


class Pace:
    """Lets a growing spool fill up between readings: each costs a little for every thread in it."""

    def __init__(self, spool: Spool, builder: Builder, wait_for_more: Callable[[float], bool]) -> None:
        self._files, self._builder, self._wait_for_more = (
            (spool.events, spool.samples, spool.uprobes),
            builder,
            wait_for_more,
        )
        self._read, self._worked = 0, time.process_time()

    def _size(self) -> int:
        return sum(path.stat().st_size for path in self._files if path.exists())

    def wait(self) -> bool:
        wanted = self._read + _LEAST_BYTES + _BYTES_A_THREAD * self._builder.open_threads
        due = time.monotonic() + (time.process_time() - self._worked) / _IDLE_SHARE
        pause = _SHORTEST_PAUSE
        while (growing := self._wait_for_more(pause)) and self._size() < wanted and time.monotonic() < due:
            pause = min(2 * pause, _LONGEST_PAUSE)
        self._read, self._worked = self._size(), time.process_time()
        return growing


def describe_run(builder: Builder, header: Header) -> None:
    by_mpi = builder.run
    run = replace(header.run, build_ids=builder.run.build_ids, python_stacks=builder.run.python_stacks)
    # In a world of one, the program did not join its launcher's job.
    if run.in_session and run.ranks is None and (by_mpi.ranks or 0) > 1 and run.rank in (None, by_mpi.rank):
        run.rank, run.ranks = by_mpi.rank, by_mpi.ranks
    builder.run = run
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
    wait_for_more: Callable[[float], bool] = lambda _: False,
    limit: int | None = None,
) -> None:
    """`wait_for_more` is called with seconds at the end of the data, until it says that the spool is whole.

    `limit` is the Builder's.
    """
    header = spool.read_header()
    with ExitStack() as files:
        contents = Contents.held(spool, header, files) if header.last else Contents.growing(spool)
        _Job(spool, header, contents, None, limit).build(output, force, wait_for_more)


def build_excerpt(
    spool: Spool, header: Header, contents: Contents, excerpt: Excerpt, output: Path, force: bool
) -> None:
    """The trace of a recording that goes on, from contents that are held."""
    _Job(spool, header, contents, excerpt, None).build(output, force, lambda _: False)


@dataclass(frozen=True, slots=True)
class _Job:
    spool: Spool
    header: Header
    contents: Contents
    excerpt: Excerpt | None
    limit: int | None

    def build(self, output: Path, force: bool, wait_for_more: Callable[[float], bool]) -> None:
        if not (last := self.header.last):
            return self._build_whole(output, force, wait_for_more)
        from timeloom.formats.spool.excerpts import cut_to_last

        refuse_existing(output, force)
        both = replace(self, limit=self.limit and self.limit // 2)
        with hidden_file(output) as whole:
            both._build_whole(whole, False, wait_for_more)
            cut_to_last(whole, output, force, both.limit, last, self.contents.since, self.excerpt)

    def _build_whole(self, output: Path, force: bool, wait_for_more: Callable[[float], bool]) -> None:
        try:
            self._read(output, force, wait_for_more)
        except LateNames:
            self._read(output, force, lambda _: False)

    def _read(self, output: Path, force: bool, wait_for_more: Callable[[float], bool]) -> None:
        spool, header, excerpt = self.spool, self.header, self.excerpt
        kind = MidwayBuilder if excerpt else Builder
        with kind(output, force=force, limit=self.limit) as builder, ExitStack() as files:
            sources, nesting, processes, finish_names = open_sources(
                spool, header, self.contents, builder, files
            )
            pace = Pace(spool, builder, wait_for_more)
            merge([*sources], settlers(header, builder, nesting, processes), pace.wait, bool(excerpt))
            finish_names()
            nesting.settle(FOREVER)

            header = header if excerpt else spool.read_header()  # The recorder has added how the run ended.
            processes.describe(header)
            describe_run(builder, header)
            if not excerpt:
                builder.note(notices.INTERRUPTED, not header.finished)
                return
            for notice in excerpt.notices:
                builder.note(notice)
            lag = excerpt.end - min((source.settled for source in sources), default=excerpt.end)
            builder.note(notices.lagging(lag), lag > _LAG_WORTH_SAYING and not header.summarized)
