"""The arguments of calls and marks. Few events have any, so each block lists those that do."""

import json
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np

from timeloom.formats.base.arrays import Ints
from timeloom.formats.model import KIND_BITS, LEAVE, NONE
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import Arguments, Strings

_OBJECT = msgspec.json.Decoder(dict)
_RUN = 1 << 14  # Strings that are read together.


def block_arguments(trace: Trace, block: int) -> Ints:
    """For each event of the block, the row of its arguments among the strings, or NONE."""
    nodes = trace.index.nodes
    rows = trace.store.take(Arguments, [(int(nodes.first_argument[block]), int(nodes.arguments[block]))])
    strings = np.full(nodes.count[block], NONE)
    trace.store.check_range(rows.event, 0, strings.size, "argument's event")
    strings[rows.event] = rows.string
    return strings


def string_runs(trace: Trace) -> Iterator[tuple[int, list[str]]]:
    """All the strings, a run at a time, with the row of its first."""
    size = trace.store.size(Strings)
    for first in range(0, size, _RUN):
        yield first, trace.store.strings(np.arange(first, min(first + _RUN, size)))


def parsed(trace: Trace, text: str) -> dict[str, Any]:
    try:
        return _OBJECT.decode(text)
    except (msgspec.MsgspecError, RecursionError) as error:
        raise trace.store.damaged("an event's arguments are no JSON object") from error


def decoded(trace: Trace, string: int) -> dict[str, Any]:
    """The arguments by name. NONE stands for none."""
    return {} if string == NONE else parsed(trace, trace.store.string(string))


def as_text(value: object) -> str:
    """An argument's value as it is shown, and searched."""
    if isinstance(value, str) or type(value) is int:
        return str(value)
    return json.dumps(value, ensure_ascii=False)


def call_strings(trace: Trace, track: int, start: int, end: int, depth: int, region: int) -> list[int]:
    """Those of a call's enter and of its leave; or none. A mark is a call of no length, at depth 0."""
    index, strings = trace.index, list[int]()
    blocks = np.union1d(*(index.blocks(track, (time, time + 1)) for time in (start, end))).astype(np.int64)
    for block in blocks.tolist() if index.nodes.arguments[blocks].any() else ():
        events = index.events(block)
        leaves = events.code & LEAVE
        level = index.open_frames(block).size + np.cumsum(1 - 2 * leaves) - (1 - leaves) == depth
        own = np.flatnonzero(level)
        if strings:
            own = own[:1]
        else:  # At one depth, enters and leaves take turns.
            enters = (
                (events.time[own] == start) & (events.code[own] >> KIND_BITS == region) & (leaves[own] == 0)
            )
            enters &= np.append(events.time[own[1:]], end)[: own.size] == end
            own = own[np.cumsum(enters) > 0][:2]
        strings += block_arguments(trace, block)[own].tolist()
        if len(strings) == 2:
            break
    return strings


def call_arguments(trace: Trace, track: int, start: int, end: int, depth: int, region: int) -> dict[str, Any]:
    strings = call_strings(trace, track, start, end, depth, region)
    return {name: value for string in strings for name, value in decoded(trace, string).items()}
