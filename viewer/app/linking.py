"""Questions about links: the arrows on screen, those of a call, and the call at an arrow's end."""

import numpy as np

from timeloom.formats.base.arrays import Ints
from timeloom.formats.model import NONE, LinkKind, TrackKind
from timeloom.formats.query.slices import sample_picks
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import Links
from timeloom.viewer.app.channel import Answer, Question
from timeloom.viewer.timeline.arrows import Chosen, arrows, innermost, links_of_call, lost
from timeloom.viewer.timeline.picking import named_slice, tracks_of
from timeloom.viewer.timeline.raster import Window
from timeloom.viewer.timeline.tracks import ThreadTracks

LISTED = 30  # Links in the details of a call.


def _told(trace: Trace, chosen: Chosen, **more: Ints) -> Answer:
    """Each link as a record, in which what is unknown is None."""
    columns = {column.name: getattr(chosen.links, column.name) for column in Links.numbers}
    columns |= {"lost": lost(chosen.links), **more}
    links = []
    for row in np.array(list(columns.values())).T.tolist():
        link = {name: None if value == NONE else value for name, value in zip(columns, row, strict=True)}
        region = link.pop("region")
        links.append(link | {"name": None if region is None else trace.regions[region].name})
    return {"links": links, "total": chosen.total, "all_read": chosen.all_read}


def _levels(tracks: ThreadTracks, window: Window, links: Links, threads: set[int]) -> Ints:
    """The levels of the calls that links leave and reach; NONE outside all calls, and on other threads."""
    owners, times = np.append(links.source, links.target), np.append(links.start, links.end)
    arriving = np.arange(times.size) >= len(links)
    levels = np.full(times.size, NONE)
    for thread in threads.intersection(owners.tolist()):
        if (calls := tracks.calls(thread, window)) is not None:
            own = owners == thread
            found = innermost(calls, times[own].clip(window.start, window.end - 1), arriving[own])
            levels[own] = np.append(calls.depth, NONE)[found]
    return levels.reshape(2, -1)


def arrows_on_screen(tracks: ThreadTracks, window: Window, question: Question) -> Answer:
    """`rows` lists the threads of each row on screen, and `tall` the threads whose levels are shown."""
    rows = {int(thread): row for row, threads in enumerate(question["rows"]) for thread in threads}
    chosen = arrows(tracks.trace, window, rows)
    leaves, reaches = _levels(tracks, window, chosen.links, set(question["tall"]))
    # A wait is a call, even where it is too thin to have been read.
    reaches = np.where(chosen.links.waiting == NONE, reaches, np.maximum(reaches, 0))
    return _told(tracks.trace, chosen, source_level=leaves, target_level=reaches)


def call_links(trace: Trace, thread: int, start: int, end: int) -> Answer:
    return _told(trace, links_of_call(trace, thread, start, end, LISTED))


def _sampled_at(tracks: ThreadTracks, thread: int, start: int, end: int, metric: str | None) -> Answer | None:
    """The innermost frame of the stack that was sampled most often in a stretch."""
    trace = tracks.trace
    for track in tracks_of(trace, thread, TrackKind.SAMPLES, metric)[:1]:
        picks = sample_picks(trace, track, max(start, 0), end + 1, max((end - start) >> 8, 1))
        if len(picks := picks.where(picks.below > 0)):
            row = np.flatnonzero(picks.stack == np.bincount(picks.stack).argmax())[-1]
            time, level = int(picks.time[row]), int(picks.depth[row] + picks.below[row]) - 1
            return named_slice(thread, level, int(trace.stacks.region[picks.stack[row]]), time, time, True)
    return None


def call_at_end(tracks: ThreadTracks, question: Question) -> Answer:
    """The innermost call at one end of a link; or else what the thread's samples say of the time `since`."""
    thread, time = int(question["thread"]), int(question["time"])
    if (calls := tracks.calls(thread, Window(time - 1, time + 1, 2))) is not None:
        # A flow may point at the very start of a slice.
        arriving = bool(question["arriving"]) and question["kind"] != LinkKind.FLOW
        if (row := int(innermost(calls, np.array([time]), np.array([arriving]))[0])) != NONE:
            start, end, depth, region = (int(column[row]) for column in calls[:4])
            return {"call": named_slice(thread, depth, region, start, end, False)}
    return {
        "call": _sampled_at(tracks, thread, int(question.get("since", time)), time, question.get("metric"))
    }
