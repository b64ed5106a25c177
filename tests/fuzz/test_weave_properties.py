"""Weaving random stacks of every role, against a twin that works on lists."""

import numpy as np
from fuzzing import cases

from timeloom.formats.build.roles import (
    EVALUATOR,
    INTERPRETED,
    INTERPRETER,
    NAMED,
    NATIVE,
    WRAPPED,
    WRAPPER,
)
from timeloom.formats.build.weave import weave
from timeloom.formats.model import (
    FIXED_REGIONS,
    KIND_BITS,
    LEAVE,
    MORE_PATHS_INDEX,
    PROBE_INDEX,
    TRUNCATED_INDEX,
    UNKNOWN_INDEX,
)
from timeloom.formats.query.replay import PATH_DEPTH, PathTable

OTHERS = [NATIVE, NATIVE, NATIVE, NAMED, INTERPRETED, INTERPRETED, WRAPPED, INTERPRETER, EVALUATOR, WRAPPER]
ROLES = [NATIVE] * len(FIXED_REGIONS) + OTHERS
REGIONS = range(len(FIXED_REGIONS), len(ROLES))
LOGGED = [region for region in REGIONS if ROLES[region] in (NATIVE, NAMED, INTERPRETED, WRAPPED)]


def places_of(region, frames):
    stand_ins = [region, ROLES.index(WRAPPER)] if ROLES[region] == WRAPPED else [region]
    return [place for place, frame in enumerate(frames) if frame in stand_ins]


def below_python(frames, truncated):
    for role in [EVALUATOR] if truncated else [EVALUATOR, INTERPRETER]:
        if places := [place for place, frame in enumerate(frames) if ROLES[frame] == role]:
            return frames[places[-1] + 1 :]
    return frames


def shown(frames, opened):
    under_python = any(ROLES[region] == INTERPRETED for region in opened)
    hidden = (WRAPPER, INTERPRETER, EVALUATOR) if under_python else (WRAPPER,)
    return [frame for frame in frames if ROLES[frame] not in hidden]


def innermost_code(opened):
    return next((region for region in reversed(opened) if ROLES[region] != NAMED), None)


def in_python(opened):
    return (region := innermost_code(opened)) is not None and ROLES[region] == INTERPRETED


def plain_weave(opened, frames):
    """The part down to the innermost open region, and the part below it."""
    if PROBE_INDEX in frames:
        frames = frames[: frames.index(PROBE_INDEX) + 1]
    elif frames and ROLES[frames[-1]] == WRAPPER:
        frames = [*frames, PROBE_INDEX]
    truncated, above = frames[:1] == [TRUNCATED_INDEX], []
    if truncated or len(opened) > PATH_DEPTH:  # Only the innermost call can be found among the frames.
        deep = len(opened) > PATH_DEPTH + 1
        above = [*opened[:PATH_DEPTH], MORE_PATHS_INDEX, opened[-1]] if deep else list(opened)
        code = innermost_code(opened)
        if code is not None and (places := places_of(code, frames)):
            frames = frames[places[-1] + 1 :]
    else:
        for level, region in enumerate(opened):
            if places := places_of(region, frames):
                between, frames = frames[: places[0]], frames[places[0] + 1 :]
                between = below_python(between, False) if in_python(opened[:level]) else between
                above += shown(between, opened[: level + 1])
            above.append(region)
    below = shown(below_python(frames, truncated) if in_python(opened) else frames, opened)
    return above, below if above or below else [UNKNOWN_INDEX]


def random_frames(chance):
    frames = chance.choices([*REGIONS, *REGIONS, PROBE_INDEX], k=chance.randrange(9))
    return [TRUNCATED_INDEX] * (chance.random() < 0.2) + frames


def test_a_woven_stack_equals_that_of_a_plain_walk():
    for label, chance in cases("weave", 150):
        first = chance.choices(LOGGED, k=chance.choice([0, 0, 1, 2, 3, 5, PATH_DEPTH - 1, PATH_DEPTH + 2]))
        events = sorted(
            ((chance.randrange(20), chance.choice([None, chance.choice(LOGGED)])) for _ in range(12)),
            key=lambda event: event[0],
        )
        times, stacks = sorted(chance.choices(range(21), k=10)), [random_frames(chance) for _ in range(10)]
        table, frames = PathTable(), np.array([frame for stack in stacks for frame in stack], np.int64)
        nodes = table.intern(frames, np.cumsum([0, *map(len, stacks)]))
        codes = [LEAVE if region is None else region << KIND_BITS for _, region in events]
        logged = np.array([time for time, _ in events]), np.array(codes)
        woven, offsets, depths, belows = weave(
            logged, np.array(first, np.int64), np.array(times), nodes, table, np.array(ROLES, np.int8)
        )
        for sample, (time, stack) in enumerate(zip(times, stacks, strict=True)):
            opened = first
            for region in (region for when, region in events if when <= time):
                opened = opened[:-1] if region is None else [*opened, region]
            above, below = plain_weave(opened, stack)
            assert woven[offsets[sample] : offsets[sample + 1]].tolist() == above + below, label
            assert (depths[sample], belows[sample]) == (len(opened), len(below)), label
