"""Handing all that was collected to the builder."""

from contextlib import closing

import numpy as np

from timeloom.formats.base.arrays import FOREVER, Ints
from timeloom.formats.base.errors import DamagedError
from timeloom.formats.foreign.chrome import lanes
from timeloom.formats.foreign.chrome.assembly import Assembly
from timeloom.formats.foreign.chrome.sorting import Cursor, Sorter
from timeloom.formats.foreign.perfetto.passes import Passes
from timeloom.formats.foreign.perfetto.rows import Rows
from timeloom.formats.foreign.reading.notices import INCOMPLETE
from timeloom.formats.foreign.reading.source import Source
from timeloom.formats.model import NONE, main_threads
from timeloom.formats.store.schema import Links


def _add_readings(rows: Rows, origin: int) -> None:
    builder, readings = rows.builder, Cursor(rows.series)
    mains = main_threads(builder.threads)
    for (thread, counter), number in rows.series_numbers.items():
        main = mains[builder.threads[rows.threads.defined[thread]].process]
        for batch in readings.until(number):
            builder.add_readings(
                main, builder.counter(counter), batch[:, 1] - origin, batch[:, 3].view(np.float64)
            )


def _add_states(rows: Rows, origin: int) -> None:
    """Of a thread's states at one time, the last counts."""
    states = Cursor(rows.states)
    for thread, index in rows.threads.defined.items():
        for batch in states.until(thread):
            _, times, _, kinds = batch[np.append(batch[1:, 1] != batch[:-1, 1], True)].T
            rows.builder.add_states(index, times - origin, kinds)


def _add_links(rows: Rows, origin: int) -> None:
    def shifted(times: Ints) -> Ints:
        return np.where(times == NONE, NONE, times - origin)

    for batch in rows.links.batches():
        links = Links(np.ascontiguousarray(batch.T))
        for threads in (links.source, links.target):
            threads[:] = list(map(rows.threads.defined.__getitem__, threads.tolist()))
        for times in (links.start, links.end, links.waiting, links.posted, links.completed):
            times[:] = shifted(times)
        rows.builder.add_links(links.changed(completed=links.completed.clip(NONE)))


def assemble(source: Source, rows: Rows, passes: Passes) -> None:
    builder, run = rows.builder, rows.builder.run
    origin = int(rows.threads.starts.min(initial=FOREVER))
    if origin == FOREVER:
        lost = " ".join(notice.sentence(count) for notice, count in builder.notices.items())
        raise DamagedError(f"{source.path} has no slices, counters, samples or thread states. {lost}".strip())
    if note := passes.note:
        origin = min(origin, note.origin)
        run.command, run.host, run.system, run.exit_status = (
            note.command,
            note.host,
            note.system,
            note.exit_status,
        )
        builder.note(INCOMPLETE, not note.complete)
    started = passes.clocks.wall_clock(origin)
    run.started = started if started and 0 < started < FOREVER else None
    rows.tracks.give_names()
    lanes.lay_out(rows, builder)
    assembly = Assembly(source, rows, origin, builder)
    rows.tracks.complete_processes()
    assembly.add_series()
    _add_readings(rows, origin)
    _add_states(rows, origin)
    _add_links(rows, origin)
    with closing(Sorter(5)) as unbound:
        assembly.add_flows(unbound)
        assembly.add_calls(passes.samples.feeder(), unbound)
