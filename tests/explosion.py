"""explosion.py TRACE ANSWER: build a trace of random recursion, and print the peak memory in bytes.

ANSWER gets each function's calls, exclusive and inclusive time, whole and for the first half, summed
without paths or blocks.
"""

import sys
from pathlib import Path

import numba
import numpy as np

from timeloom.formats.build.builder import Builder
from timeloom.formats.model import KIND_BITS, LEAVE, Region

EVENTS, BATCH, FUNCTIONS, STEP = 20_000_000, 100_000, 8, 7


@numba.njit
def walk(first, stack, sums):
    """The next batch: a function's number for an enter, -1 for a leave. `stack[0]` is the depth."""
    batch = np.empty(BATCH, np.int64)
    for event in range(first, first + BATCH):
        depth = stack[0]
        enter = depth < EVENTS - event and (depth == 0 or np.random.random() < (0.6 if depth < 30 else 0.4))
        stack[0] = depth = depth + (1 if enter else -1)
        if enter:
            stack[depth] = np.random.randint(FUNCTIONS)
        batch[event - first] = stack[depth] if enter else -1
        for side, end in enumerate((EVENTS * STEP, (EVENTS - 1) * STEP // 2)):
            spent = min(STEP, max(0, end - event * STEP))
            if depth and spent:
                sums[side, stack[depth], 0] += enter
                sums[side, stack[depth], 1] += spent
                for function in range(FUNCTIONS):
                    sums[side, function, 2] += spent * (function in stack[1 : depth + 1])
    return batch


stack, sums = np.zeros(1000, np.int64), np.zeros((2, FUNCTIONS, 3), np.int64)
numba.njit(lambda: np.random.seed(1))()
with Builder(Path(sys.argv[1])) as builder:
    codes = np.array([*(builder.region(Region(f"f{n}")) << KIND_BITS for n in range(FUNCTIONS)), LEAVE])
    for first in range(0, EVENTS, BATCH):
        times = np.arange(first, first + BATCH) * STEP
        builder.add_events(builder.thread("host", 1, 1), times, codes[walk(first, stack, sums)])
np.save(sys.argv[2], sums)
print(int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024)
