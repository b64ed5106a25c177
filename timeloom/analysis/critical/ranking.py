"""Which names are worth a replay each."""

import numpy as np

from timeloom.analysis.critical import tally
from timeloom.analysis.critical.names import Names
from timeloom.formats.base.arrays import Flags, Ints
from timeloom.formats.model import NONE
from timeloom.formats.query.trace import Trace

NOTABLE = 0.01  # Of the duration.

_DOERS, _CALLERS, _OFF_PATH = 6, 5, 3  # How many of each.
_NEARLY = 0.9


def _passes_on(trace: Trace, names: Names, inclusive: Ints, kept: Flags) -> Flags:
    """Whether a name's time is all that of one callee which is kept, and that callee's all is its own."""
    found = np.zeros(inclusive.size, np.bool_)
    for tree in (trace.paths, trace.stacks):
        called = tree.parent != NONE
        callers, callees = (names.of_region[tree.region[nodes]] for nodes in (tree.parent[called], called))
        times = inclusive[callers], inclusive[callees]
        same = (np.minimum(*times) > _NEARLY * np.maximum(*times)) & kept[callees] & (callers != callees)
        found[callers[same]] = True
    return found


def _largest(times: Ints, chosen: Flags, count: int) -> list[int]:
    places = np.flatnonzero(chosen)
    found: list[int] = places[np.argsort(-times[places], kind="stable")[:count]].tolist()
    return found


def candidates(trace: Trace, names: Names, table: Ints, duration: int) -> list[int]:
    """Those with most of the path, the user's functions that call them, and the largest that are off it."""
    on_path, inclusive, total = (
        table[: tally.INCLUSIVE].sum(axis=0),
        table[tally.INCLUSIVE],
        table[tally.TOTAL],
    )
    least, real = NOTABLE * duration, np.array([not text.startswith("[") for text in names.texts])
    doers = real & (on_path >= least) & (on_path >= (1 - _NEARLY) * inclusive)
    callers = real & names.advisable & ~doers & (inclusive >= least) & (inclusive < _NEARLY * duration)
    callers &= ~_passes_on(trace, names, inclusive, doers | callers)
    off_path = real & (inclusive < least) & (total >= least)
    return [
        *_largest(on_path, doers, _DOERS),
        *_largest(inclusive, callers, _CALLERS),
        *_largest(total, off_path, _OFF_PATH),
    ]
