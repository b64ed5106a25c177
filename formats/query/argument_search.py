"""Finding calls and marks by the values of their arguments."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from timeloom.formats.base.arrays import Flags, Ints, joined
from timeloom.formats.model import LEAVE, NONE
from timeloom.formats.query.arguments import as_text, block_arguments, parsed, string_runs
from timeloom.formats.query.occurrences import (
    CALLED,
    COLUMNS,
    CUT_SHORT,
    DEPTH,
    END,
    ENTERED,
    LEFT,
    START,
    STEP,
    TRACK,
    entered_calls,
    without_task_steps,
)
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import Strings

MOST_FOUND = 100_000


class Found(NamedTuple):
    calls: Ints  # A list of calls, by start, track and depth.
    complete: bool  # If not, the search stopped at MOST_FOUND.


def _holds(arguments: dict[str, Any], text: str, name: str | None, wanted: str) -> bool:
    for key, value in arguments.items():
        shown = as_text(value).casefold()
        if text in shown:
            return True
        if key.casefold() == name and (
            wanted == shown if isinstance(value, int | float) else wanted in shown
        ):
            return True
    return False


def _matching_strings(trace: Trace, text: str) -> Iterator[int]:
    name, equals, wanted = (part.strip() for part in text.partition("="))
    sign = wanted if equals else text  # A match has this in its JSON, unless that has escapes or nests.
    for first, texts in string_runs(trace):
        for index, string in enumerate(texts, first):
            may = sign in string.casefold() or "\\" in string or "[" in string or "{" in string[1:]
            if may and _holds(parsed(trace, string), text, name if equals else None, wanted):
                yield index


def _calls_of(trace: Trace, block: int, events: Flags) -> Ints:
    """Those that one of these events of the block enters or leaves."""
    index, chosen = trace.index, np.append(events, False)
    calls = entered_calls(trace, block, np.ones(len(trace.regions), np.bool_))
    frames, leaves = index.open_frames(block), index.events(block).code & LEAVE
    # A call that was open before the block ends where the depth first falls to its own.
    floor = np.minimum.accumulate(np.minimum(frames.size + np.cumsum(1 - 2 * leaves), frames.size)).clip(0)
    depths = floor[events & (np.diff(floor, prepend=frames.size) < 0)]
    entries, returns = index.frames[0].where(frames[depths]), index.frames[1].where(frames[depths])
    earlier = np.empty((COLUMNS, depths.size), np.int64)
    earlier[[START, END, DEPTH, CALLED]] = entries.start, returns.end, depths, entries.region
    earlier[CUT_SHORT], earlier[STEP] = returns.unfinished, returns.step * trace.knows_steps
    earlier[TRACK] = index.track[block]
    return without_task_steps(
        np.hstack([earlier, calls[:COLUMNS, chosen[calls[ENTERED]] | chosen[calls[LEFT]]]])
    )


def calls_with_argument(trace: Trace, text: str) -> Found:
    """Those with the text in a value, whatever its case. `NAME=TEXT` also looks into that argument alone,
    and takes a number whole. A task's call comes once, from its lane."""
    wanted = np.zeros(trace.store.size(Strings) + 1, np.bool_)  # The last stands for NONE.
    complete = True
    for count, string in enumerate(_matching_strings(trace, text.casefold())):
        if not (complete := count < MOST_FOUND):
            break
        wanted[string] = True
    index, found, count = trace.index, [], 0
    blocks = np.flatnonzero((index.tier == 0) & (index.nodes.arguments > 0) & wanted.any())
    for block in blocks[np.argsort(index.start[blocks], kind="stable")].tolist():
        if (events := wanted[block_arguments(trace, block)]).any():
            if count >= MOST_FOUND:
                complete = False
                break
            found.append(_calls_of(trace, block, events))
            count += found[-1].shape[1]
    calls = joined(found, COLUMNS)
    calls = calls[:, np.lexsort(calls[[DEPTH, TRACK, START]])]
    return Found(calls[:, np.diff(calls[[START, TRACK, DEPTH]], prepend=NONE).any(axis=0)], complete)
