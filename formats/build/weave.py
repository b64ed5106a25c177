"""Weaving a sample's unwound stack together with the regions that were open, so each call appears once."""

import numpy as np

from timeloom.formats.base.arrays import Ints
from timeloom.formats.base.jit import kernel
from timeloom.formats.build.roles import (
    EVALUATOR,
    INTERPRETED,
    INTERPRETER,
    NAMED,
    RUNTIME,
    WRAPPED,
    WRAPPER,
    Roles,
)
from timeloom.formats.model import (
    KIND_BITS,
    LEAVE,
    MORE_PATHS_INDEX,
    NONE,
    PROBE_INDEX,
    TRUNCATED_INDEX,
    UNKNOWN_INDEX,
)
from timeloom.formats.query.replay import PATH_DEPTH, PathTable, Small


@kernel
def _copy(frames: Ints, first: int, last: int, roles: Roles, hide: bool, woven: Ints, at: int) -> int:
    for frame in range(first, last):
        if roles[frames[frame]] < (INTERPRETER if hide else WRAPPER):
            woven[at] = frames[frame]
            at += 1
    return at


@kernel
def _below_python(frames: Ints, first: int, last: int, roles: Roles) -> int:
    """Where, in frames[first:last], the calls of the innermost Python function begin."""
    for frame in range(last - 1, first - 1, -1):
        if roles[frames[frame]] == EVALUATOR:
            return frame + 1
    # In a stripped interpreter, the parts that the compiler split off the evaluator have no name.
    if last > 0 and frames[0] != TRUNCATED_INDEX:
        for frame in range(last - 1, first - 1, -1):
            if roles[frames[frame]] == INTERPRETER:
                return frame + 1
    return first


@kernel
def _without_runtime(frames: Ints, count: int, roles: Roles) -> int:
    """Drop the RUNTIME frames that lead to a WRAPPER, and return how many frames are left."""
    kept = np.int64(0)
    for frame in range(count):
        while kept and roles[frames[frame]] == WRAPPER and roles[frames[kept - 1]] == RUNTIME:
            kept -= 1
        frames[kept] = frames[frame]
        kept += 1
    return kept  # type: ignore[return-value]


@kernel
def _stands_for(frame: int, region: int, roles: Roles, functions: Ints) -> bool:
    return bool(
        functions[frame] == functions[region] or (roles[region] == WRAPPED and roles[frame] == WRAPPER)
    )


@kernel
def _weave_one(
    opened: Ints, frames: Ints, roles: Roles, functions: Ints, woven: Ints, at: int
) -> tuple[int, int]:
    """Append one woven stack at `at`. Returns where the innermost region ends, and where the stack does."""
    truncated = frames.size > 0 and frames[0] == TRUNCATED_INDEX
    from_root = not truncated and opened.size <= PATH_DEPTH
    hide = False
    innermost = NONE
    position = np.int64(0)
    for level in range(opened.size):
        region = opened[level]
        in_python = innermost != NONE and roles[innermost] == INTERPRETED
        if roles[region] != NAMED:
            innermost = region
        if level >= PATH_DEPTH and level < opened.size - 1:
            if level == PATH_DEPTH:
                woven[at] = MORE_PATHS_INDEX
                at += 1
            continue
        hide |= roles[region] == INTERPRETED
        # Only a stack that was woven before has frames for manual regions. Matching them leaves it as it is.
        if from_root:
            for frame in range(position, frames.size):
                if _stands_for(frames[frame], region, roles, functions):
                    if in_python:
                        position = _below_python(frames, position, frame, roles)  # type: ignore[arg-type, assignment]
                    at = _copy(frames, position, frame, roles, hide, woven, at)  # type: ignore[arg-type]
                    position = frame + 1  # type: ignore[assignment]
                    break
        woven[at] = region
        at += 1

    if innermost != NONE and not from_root:
        for frame in range(position, frames.size):
            if _stands_for(frames[frame], innermost, roles, functions):
                position = frame + 1  # type: ignore[assignment]
    if innermost != NONE and roles[innermost] == INTERPRETED:
        position = _below_python(frames, position, frames.size, roles)  # type: ignore[arg-type, assignment]
    return at, _copy(frames, position, frames.size, roles, hide, woven, at)  # type: ignore[arg-type]


@kernel
def _weave(
    event_times: Ints, codes: Ints, opened: Ints, depth: int, times: Ints, stacks: Ints,
    parents: Small, regions: Small, depths: Small, roles: Roles, functions: Ints,
    frames: Ints, woven: Ints, out: Ints,
) -> None:  # fmt: skip
    event = 0
    at = np.int64(0)
    for sample in range(times.size):
        while event < codes.size and event_times[event] <= times[sample]:
            opened[depth] = codes[event] >> KIND_BITS  # For a leave this lands above the top, unread.
            depth = max(0, depth + 1 - 2 * (codes[event] & LEAVE))
            event += 1
        node = stacks[sample]
        count = depths[node] + 1
        while node != NONE:
            frames[depths[node]] = regions[node]
            if regions[node] == PROBE_INDEX:
                count = depths[node] + 1
            node = parents[node]
        count = _without_runtime(frames, count, roles)
        if count and roles[frames[count - 1]] == WRAPPER:
            frames[count] = PROBE_INDEX
            count += 1
        first = at
        hung, at = _weave_one(opened[:depth], frames[:count], roles, functions, woven, at)  # type: ignore[arg-type, assignment]
        if at == first:
            woven[at] = UNKNOWN_INDEX
            at += 1
        out[0, sample + 1], out[1, sample + 1], out[2, sample + 1] = at, depth, at - hung


def weave(
    events: tuple[Ints, ...],
    opened: Ints,
    times: Ints,
    stacks: Ints,
    unwound: PathTable,
    roles: Roles,
    functions: Ints | None = None,
) -> tuple[Ints, Ints, Ints, Ints]:
    """Weave samples with `events`, which begin with the regions `opened` open.

    `functions` is equal for regions that are one function. By default each is its own.

    Returns the woven stacks as regions and offsets, and for each sample how many regions were open and how
    many of its frames hang below the innermost.
    """
    event_times, codes = events
    parents, regions, depths = unwound.columns()
    stack = np.empty(opened.size + codes.size + 1, np.int64)
    stack[: opened.size] = opened
    lengths = depths[stacks].astype(np.int64) + 2  # A sample in a wrapper gains a frame.
    frames = np.empty(lengths.max(), np.int64)
    woven = np.empty(lengths.sum() + times.size * min(stack.size, PATH_DEPTH + 2), np.int64)
    out = np.zeros((3, times.size + 1), np.int64)
    _weave(
        event_times,
        codes,
        stack,
        opened.size,
        times,
        stacks,
        parents,
        regions,
        depths,
        roles,
        np.arange(roles.size) if functions is None else functions,
        frames,
        woven,
        out,
    )
    return woven, out[0], out[1, 1:], out[2, 1:]
