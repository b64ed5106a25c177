"""The loops over the bytes of a spool. recorder/native/drain/blocks.c does the reverse."""

import numpy as np
from numpy.typing import NDArray

from timeloom.formats.base.c_enums import enums
from timeloom.formats.base.jit import kernel
from timeloom.formats.model import KIND_BITS, LEAVE
from timeloom.formats.spool.folder import LONGEST_RUN

Integers = NDArray[np.int64]

# What `unpack` carries from one block of a stream to the next.
DEPTH = 0
TIME = 1
SAW_INSTANTS = 2

_C = enums("arena.h")
_NOTE_FLAG, _NOTE_KIND_BITS, _PIECE_BITS = _C.NOTE_FLAG, _C.NOTE_KIND_BITS, _C.NOTE_PIECE_BITS
INSTANT = _C.INSTANT  # The kind of the words that make up a mark, a counter's value or a note.


@kernel
def checksum(words: NDArray[np.uint64]) -> np.uint64:
    total = np.uint64(1)
    for index in range(len(words)):
        total = (total ^ words[index]) * np.uint64(0x9E3779B97F4A7C15)
        total = total << np.uint64(29) | total >> np.uint64(35)
    return total


@kernel
def unpack(
    data: NDArray[np.uint8],
    ticks: int,
    clock_ticks: Integers,
    clock_times: Integers,
    regions: Integers,
    state: Integers,
    times: Integers,
    codes: Integers,
) -> bool:
    """Fill `times` and `codes` from pairs of varints, and say whether they made sense.

    Times are interpolated between two or more readings of both clocks. `regions` maps the probe's
    definitions to the trace's regions, and is negative where there is none.
    """
    depth, time = state[DEPTH], state[TIME]
    size, position = len(data), 0
    last_segment = len(clock_ticks) - 2
    segment_start, segment_end, segment_time, slope = 0, -1, 0, 0.0
    for index in range(len(times)):
        if position + 2 > size:
            return False
        code, delta = int(data[np.uint64(position)]), int(data[np.uint64(position + 1)])
        if (code | delta) < 0x80:
            position += 2
        else:
            for _ in range(2):
                code, delta, shift, byte = delta, 0, 0, 0x80
                while byte >= 0x80:
                    if position == size or shift > 56:
                        return False
                    byte = int(data[np.uint64(position)])
                    delta |= (byte & 0x7F) << shift
                    shift += 7
                    position += 1

        ticks += delta
        if ticks > segment_end:
            segment, beyond = 0, last_segment + 1
            while beyond - segment > 1:
                middle = (segment + beyond) // 2
                segment, beyond = (middle, beyond) if clock_ticks[middle] <= ticks else (segment, middle)
            segment_start, segment_end = clock_ticks[segment], clock_ticks[segment + 1]
            segment_time = clock_times[segment]
            slope = (clock_times[segment + 1] - segment_time) / (segment_end - segment_start)
        time = max(time, segment_time + int((ticks - segment_start) * slope))

        # Enters and leaves alternate at random, so nothing here branches on which of the two it is.
        definition, kind = code >> KIND_BITS, code & ((1 << KIND_BITS) - 1)
        if kind == INSTANT:
            times[index], codes[index], state[SAW_INSTANTS] = time, code, 1
            continue
        leaves = kind & LEAVE
        if definition >= len(regions):
            return False
        step = np.int64(definition) & (3 * leaves)
        region = regions[np.uint64(definition)] & (leaves - 1) | step
        depth += 1 - 2 * leaves
        if (depth | region) < 0:
            return False
        times[index] = time
        codes[index] = region << KIND_BITS | kind
    state[DEPTH], state[TIME] = depth, time
    return True


@kernel
def unpack_blocks(
    data: NDArray[np.uint8], table: Integers, clock_ticks: Integers, clock_times: Integers, regions: Integers,
    state: Integers, times: Integers, codes: Integers,
) -> tuple[int, int]:  # fmt: skip
    """For rows of bytes, ticks and count. Returns how many blocks made sense, and their events.

    A bad block leaves `state` as it was.
    """
    start = done = np.int64(0)
    for block in range(len(table)):
        end, last, before = start + table[block, 0], done + table[block, 2], state.copy()
        packed, ticks = data[start:end], table[block, 1]
        good = unpack(
            packed, ticks, clock_ticks, clock_times, regions, state, times[done:last], codes[done:last]
        )
        if not good or state[TIME] >= LONGEST_RUN:  # Times never fall, so the last stands for all.
            state[:] = before
            return block, done  # type: ignore[return-value]
        start, done = end, last
    return len(table), done  # type: ignore[return-value]


@kernel
def find_blocks(words: NDArray[np.uint64], most_body: int, found: Integers) -> tuple[int, bool]:
    """Fills rows of kind, first byte and size of a body, and its first three words.

    Returns how many blocks are whole and sound, and whether a bad one follows them.
    """
    at = np.int64(0)
    count = 0
    while at + 2 <= words.size and count < len(found):
        kind, size = np.int64(words[at + 1] & np.uint64(0xFFFFFFFF)), np.int64(words[at + 1] >> np.uint64(32))
        if size % 8 or size > most_body:
            return count, True
        end = at + 2 + size // 8
        if end > words.size:
            break
        if checksum(words[at + 1 : end]) != words[at]:
            return count, True
        found[count, 0], found[count, 1], found[count, 2] = kind, 8 * (at + 2), size
        for word in range(min(3, int(size) // 8)):
            found[count, 3 + word] = np.int64(words[at + 2 + word])
        at = end
        count += 1
    return count, False


@kernel
def read_notes(
    words: Integers, heads: Integers, values: Integers, plain: NDArray[np.bool_]
) -> tuple[int, int]:
    """Fills a column of `values` for each of `heads`, and clears `plain` for the words of those notes.

    Returns how many are whole, or -1 if one runs into the next; and where the last of those ends.
    """
    end = 0
    for note in range(heads.size):
        at, sizes = heads[note] + 1, (words[heads[note]] & _NOTE_FLAG - 1) >> _NOTE_KIND_BITS
        length = 0
        for row in range(len(values)):
            length += sizes >> 2 * row & 3
        if heads[note] < end:
            return -1, end
        if heads[note] + (length + 2 & -2) > words.size:
            return (note if note + 1 == heads.size else -1), end
        end = heads[note] + (length + 2 & -2)
        plain[heads[note] : end] = False
        for row in range(len(values)):
            value = 0
            for piece in range(sizes >> 2 * row & 3):
                value |= words[at] << piece * _PIECE_BITS
                at += 1
            values[row, note] = value
    return heads.size, end
