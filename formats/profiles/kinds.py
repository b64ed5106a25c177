"""What a thread's time was spent on: its own work, or one of the kinds of waiting."""

import re
from enum import IntEnum

import numpy as np

from timeloom.formats.base.arrays import Ints
from timeloom.formats.model import NONE, Region
from timeloom.formats.profiles.waiting import waits_in
from timeloom.formats.query.trace import Trace
from timeloom.formats.query.trees import Tree


class TimeKind(IntEnum):
    COMPUTE = 0
    MPI = 1
    OPENMP = 2
    LOCKS = 3
    IO = 4
    IDLE = 5


# The first that matches the name of a region that waits.
_PATTERNS = (
    (TimeKind.IO, re.compile(r"P?MPI_File_")),
    (TimeKind.MPI, re.compile(r"P?MPI_")),
    (
        TimeKind.LOCKS,
        re.compile(r"(pthread_(mutex|rwlock)|mtx|omp_set)_\w*lock|pthread_barrier|waiting for the GIL"),
    ),
    (TimeKind.OPENMP, re.compile(r"!\$omp|GOMP_barrier|gomp_team_barrier|__kmpc_barrier")),
    (TimeKind.IDLE, re.compile(r"\w*(sleep|poll|select|accept)")),
)


def kind_of_wait(region: Region) -> TimeKind:
    """The rest, such as conditions and the loop of an OpenMP worker that has no work, is idleness."""
    usual = TimeKind.IO if region.module == "I/O" else TimeKind.IDLE
    return next((kind for kind, pattern in _PATTERNS if pattern.match(region.name)), usual)


def waits_and_kinds(trace: Trace, tree: Tree) -> tuple[Ints, Ints]:
    """For each node and then for NONE: the region of the wait that it is part of, or NONE; and its kind."""
    waits = np.append(tree.region, NONE)[np.append(waits_in(trace, tree), NONE)]
    regions, places = np.unique(waits, return_inverse=True)
    kinds = [
        TimeKind.COMPUTE if each == NONE else kind_of_wait(trace.regions[each]) for each in regions.tolist()
    ]
    return waits, np.array(kinds, np.int64)[places]
