"""Kernels over JSON text: where values end, and exact times. Decoding and validating are left to msgspec."""

import numpy as np
from numpy.typing import NDArray

from timeloom.formats.base.arrays import Flags, Ints
from timeloom.formats.base.jit import kernel

Bytes = NDArray[np.uint8]

# Why `find_objects` stopped.
EXHAUSTED, FULL, CLOSED, BROKEN = range(4)

# In place of a time. Real ones lie strictly between EARLIEST and LATEST, so they can be added and subtracted.
ABSENT, INVALID = -(2**62), -(2**62) + 1
EARLIEST, LATEST = -(10**18), 35 * 10**17

STRING_LENGTHS = 32

# Of an event: where it ends, where `ts` and `dur` begin (or 0), a hash of `ph`, `name`, `pid` and `tid`, and
# where `args` begins and ends (or 0, unless it is an object with something in it).
END, TS, DUR, KIND, ARGS, ARGS_END = range(COLUMNS := 6)
_ARGS = int.from_bytes(b"args")
_TS, _DUR, _PH, _NAME, _PID, _TID = map(int.from_bytes, (b"ts", b"dur", b"ph", b"name", b"pid", b"tid"))

_QUOTE, _ESCAPE, _COMMA, _COLON, _NEWLINE, _SPACE = b'"\\,:\n '
_OPEN_OBJECT, _CLOSE_OBJECT, _OPEN_ARRAY, _CLOSE_ARRAY = b"{}[]"
_ZERO, _NINE, _POINT, _PLUS, _MINUS, _SMALL_E, _LARGE_E, _SMALL_N = b"09.+-eEn"
_TRACKED = 62  # Levels whose kind fits into the bits of an integer.


@kernel
def _mixed(digest: int, text: Bytes, first: int, last: int) -> int:
    for at in range(first, last):
        digest = (digest ^ digest >> 29 ^ text[np.uint64(at)]) * 0x2545F4914F6CDD1D
    return digest


@kernel
def find_objects(text: Bytes, found: Ints, strings: Flags) -> tuple[int, int, int, int]:
    """Fill a row of `found` for each of a series of objects, and blank the commas between them.

    `strings` is set at the first byte and the length, modulo STRING_LENGTHS, of each string.
    Returns their number, why and where the search stopped, and the greatest depth. A lost quote or bracket
    is noticed where the text stops making sense, or it would swallow all the events that follow.
    """
    count = depth = deepest = arrays = at = key = value = ts = dur = kind = 0
    previous, size = _COMMA, text.size
    found[0, ARGS] = found[0, ARGS_END] = 0
    while at < size:
        byte = np.int64(text[np.uint64(at)])
        if byte <= _SPACE:
            at += 1
            continue
        if depth == 1 and previous == _COLON:
            value = at
        elif depth == 1 and (byte == _COMMA or byte == _CLOSE_OBJECT):  # noqa: SIM109
            ts, dur = value if key == _TS else ts, value if key == _DUR else dur
            if key == _PH or key == _NAME or key == _PID or key == _TID:  # noqa: SIM109
                kind = _mixed(kind + key, text, value, at)
            elif key == _ARGS and text[value] == _OPEN_OBJECT and text[value + 1] != _CLOSE_OBJECT:
                found[count, ARGS], found[count, ARGS_END] = value, at
            key = 0
        if not depth and byte != _OPEN_OBJECT:
            if byte != _COMMA:
                return count, CLOSED if byte == _CLOSE_ARRAY else BROKEN, at, deepest
            text[at] = _NEWLINE
        elif byte == _QUOTE:
            if previous != _COLON and previous != _COMMA and previous | 32 != _OPEN_OBJECT:
                return count, BROKEN, at, deepest
            first = at = at + 1
            while at < size and text[np.uint64(at)] != _QUOTE:
                if text[np.uint64(at)] == _ESCAPE:
                    at += 1
                at += 1
            if at < size:
                if depth == 1 and previous != _COLON and at - first <= 4:
                    for letter in range(first, at):
                        key = key << 8 | text[np.uint64(letter)]
                strings[text[np.uint64(first)], np.uint64((at - first) & (STRING_LENGTHS - 1))] = True
        elif byte | 32 == _OPEN_OBJECT:  # The two kinds of bracket differ in this bit.
            if 0 < depth <= _TRACKED and previous != _COLON and not arrays >> (depth - 1) & 1:
                return count, BROKEN, at, deepest
            if depth < _TRACKED:
                arrays = arrays & ~(1 << depth) | int(byte == _OPEN_ARRAY) << depth
            depth += 1
            deepest = max(deepest, depth)
        elif byte | 32 == _CLOSE_OBJECT:
            depth -= 1
            if not depth:
                found[count, END], found[count, TS], found[count, DUR] = at + 1, ts, dur
                found[count, KIND] = kind
                key = ts = dur = kind = 0
                count += 1
                if count == len(found):
                    return count, FULL, at + 1, deepest
                found[count, ARGS] = found[count, ARGS_END] = 0
        previous = int(byte)
        at += 1
    return count, EXHAUSTED, size, deepest


@kernel
def find_value_end(text: Bytes, state: Ints) -> int:
    """Where a member's value ends, or -1. `state` carries on: depth, in a string, escaped, greatest depth."""
    for at in range(text.size):
        byte = text[at]
        if state[2]:
            state[2] = 0
        elif byte == _QUOTE:
            state[1] ^= 1
        elif state[1]:
            state[2] = byte == _ESCAPE
        elif byte | 32 == _OPEN_OBJECT:
            state[0] += 1
            state[3] = max(state[3], state[0])
        elif not state[0] and (byte == _COMMA or byte | 32 == _CLOSE_OBJECT):
            return at
        elif byte | 32 == _CLOSE_OBJECT:
            state[0] -= 1
    return -1


@kernel
def _digits_end(text: Bytes, at: int) -> int:
    while _ZERO <= text[at] <= _NINE:
        at += 1
    return at


@kernel
def _fill_nanoseconds(text: Bytes, places: Ints, times: Ints) -> None:
    for row in range(times.size):
        at = places[row]
        if not at or text[at] == _SMALL_N:
            times[row] = ABSENT
            continue
        at += text[at] == _QUOTE
        sign = -1 if text[at] == _MINUS else 1
        first = at + (sign < 0)
        point = last = _digits_end(text, first)
        if text[point] == _POINT:
            last = _digits_end(text, point + 1)
        at, whole = last, point - first + 3  # How many of the digits make up whole ns.
        if text[at] == _SMALL_E or text[at] == _LARGE_E:
            direction = -1 if text[at + 1] == _MINUS else 1
            at += 2 if text[at + 1] == _MINUS or text[at + 1] == _PLUS else 1
            exponent = 0
            while _ZERO <= text[at] <= _NINE:
                exponent = min(10 * exponent + text[at] - _ZERO, 400)
                at += 1
            whole += direction * exponent
        quoted = text[places[row]] == _QUOTE
        valid, value = point > first and (not quoted or text[at] == _QUOTE), 0
        for place in range(whole + 1):
            index = first + place + (first + place >= point)
            digit = text[index] - _ZERO if index < last else 0
            if place == whole:
                value += digit >= 5
            elif value < LATEST // 10:
                value = 10 * value + digit
            else:
                valid = False
        value *= sign
        times[row] = value if valid and EARLIEST < value < LATEST else INVALID


def nanoseconds(text: bytes, places: Ints) -> Ints:
    """From the microseconds at these places in valid objects. A double cannot hold the ns since 1970."""
    times = np.empty(places.size, np.int64)
    _fill_nanoseconds(np.frombuffer(text, np.uint8), np.ascontiguousarray(places), times)
    return times
