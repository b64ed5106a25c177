"""The loops that turn the hits of uprobes into calls, and nest those with the probe's."""

import numpy as np

from timeloom.formats.base.arrays import Ints
from timeloom.formats.base.jit import kernel
from timeloom.formats.model import ENTER, INHERIT, KIND_BITS, LEAVE, UNFINISHED
from timeloom.formats.spool.uprobe_file import ALWAYS, Exit

TIME, TASK, SITE, STACK, WITNESS, ADDRESS = range(6)  # The columns of a hit.
ENDED = -1  # In place of a site: the thread has ended, or begun another program.
DEPTH, LOOPING, CALLS, UNSEEN_ENDS, UNFINISHED_CALLS = range(5)  # What `pair` keeps for a thread.


@kernel
def record_starts(words: Ints) -> Ints:
    """Where each of the kernel's records begins, as far as they make sense, and last where that ends."""
    starts, count, at = np.empty(words.size + 1, np.int64), 0, 0
    while at < words.size:
        size = (words[at] >> 48 & 0xFFFF) // 8
        if size < 3 or at + size > words.size:
            break
        starts[count] = at
        count += 1
        at += size
    starts[count] = at
    return starts[: count + 1]


@kernel
def _taken(condition: int, flags: int) -> bool:
    carry, parity, zero = flags & 1, flags >> 2 & 1, flags >> 6 & 1
    sign, overflow = flags >> 7 & 1, flags >> 11 & 1
    less = sign ^ overflow
    holds = (overflow, carry, zero, carry | zero, sign, parity, less, less | zero)
    return condition == ALWAYS or holds[condition >> 1 & 7] != condition & 1


@kernel
def pair(hits: Ints, sites: Ints, opened: Ints, state: Ints, events: Ints) -> int:
    """Fill `events` with times and codes from one thread's hits, and say how many there are.

    A call is known by the stack pointer at its entry, which `opened` holds. It is the same at its exit.
    `sites` has rows of region, exit, condition, low and high.
    """
    depth, count = state[DEPTH], 0
    for hit in hits:
        stack, site = hit[STACK], sites[max(0, hit[SITE])]
        ended, enters, way = hit[SITE] == ENDED, site[0] >= 0, site[1]
        if ended or (enters and state[LOOPING] == stack):
            enters, state[LOOPING] = False, 0
        unwinds = way == Exit.UNWINDS
        while depth and (ended or opened[depth - 1] < stack + (enters or unwinds)):
            events[0, count], events[1, count] = hit[TIME], UNFINISHED if ended else LEAVE
            state[UNFINISHED_CALLS if ended else UNSEEN_ENDS] += ended or not unwinds
            depth, count = depth - 1, count + 1
        if enters:
            events[0, count], events[1, count] = hit[TIME], site[0] << KIND_BITS | ENTER
            opened[depth] = stack
            state[CALLS] += 1
            depth, count = depth + 1, count + 1
        if ended or way == Exit.STAYS or unwinds or not _taken(site[2], hit[WITNESS]):
            continue
        within = way == Exit.JUMPS_TO_WITNESS and site[3] <= hit[WITNESS] - hit[ADDRESS] < site[4]
        if way == Exit.LOOPS:
            state[LOOPING] = stack
        elif depth and opened[depth - 1] == stack and not within:
            events[0, count], events[1, count] = hit[TIME], LEAVE
            depth, count = depth - 1, count + 1
    state[DEPTH] = depth
    return count


@kernel
def nest(events: Ints, opened: Ints, depth: int) -> tuple[Ints, Ints, Ints, int]:
    """Events have a time, a code and a source, and each source's nest. `opened` has codes and sources.

    A call that ends below an open call of the other source cuts that one in two, and it is counted once.
    Beside times and codes, this returns which of the events each is, or -1 for those of a cut.
    """
    times, codes, causes = [np.int64(0)][:0], [np.int64(0)][:0], [np.int64(0)][:0]
    for index in range(events.shape[1]):
        time, code, source = events[0, index], events[1, index], events[2, index]
        if not code & LEAVE:
            opened[0, depth], opened[1, depth] = code, source
            depth += 1
            times.append(time)
            codes.append(code)
            causes.append(np.int64(index))
            continue
        level = depth - 1
        while level >= 0 and opened[1, level] != source:
            level -= 1
        if level < 0:
            continue
        for above in range(depth - 1, level - 1, -1):
            times.append(time)
            codes.append(code if above == level else np.int64(LEAVE))
            causes.append(np.int64(index if above == level else -1))
        depth -= 1
        for above in range(level, depth):
            opened[0, above], opened[1, above] = opened[0, above + 1], opened[1, above + 1]
            times.append(time)
            codes.append(opened[0, above] >> KIND_BITS << KIND_BITS | INHERIT)
            causes.append(np.int64(-1))
    return np.array(times), np.array(codes), np.array(causes), depth
