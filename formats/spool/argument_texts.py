"""From the notes that recorder/native/probe/arguments.h describes to JSON objects."""

import re
from typing import cast

import msgspec
import numpy as np
from numpy.typing import NDArray

from timeloom.formats.base.arrays import Ints
from timeloom.formats.base.c_enums import enums
from timeloom.formats.base.jit import kernel
from timeloom.formats.base.masking import masked_objects
from timeloom.formats.spool.blocks import BadBlock

_C = enums("probe/arguments.h", NOTES_OF_ARGUMENTS=0)
_NONE, _BOOL, _SIGNED, _UNSIGNED, _DOUBLE, _POINTER, _TEXT, _FLOAT = map(int, _C.enum("argument_type"))
_CUT, _NAME_SHIFT, _TEXT_SHIFT = _C.ARGUMENT_CUT, _C.NAME_LENGTH_SHIFT, _C.TEXT_LENGTH_SHIFT
_A_VALUE, _FIRST_BYTES, _LATER_BYTES = _C.BYTES_A_VALUE, _C.FIRST_NOTE_BYTES, _C.LATER_NOTE_BYTES
_MOST_BESIDE_BYTES = 40  # Of an argument's JSON: quotes, commas and a number.

_whole = cast(type[int], np.int64)  # A kernel is compiled anew for each literal that it is given.
_Bytes = NDArray[np.uint8]
_WORDS = np.frombuffer('null false true "0x … 0123456789abcdef'.encode(), np.uint8).copy()
_NULL, _FALSE, _TRUE, _HEXADECIMAL, _ELLIPSIS, _DIGITS = 0, 5, 11, 16, 20, 24  # Where each begins.
_SPACE, _QUOTE, _COMMA, _MINUS, _COLON, _BACKSLASH, _LETTER_U, _OPEN, _CLOSE, _NEWLINE = b' ",-:\\u{}\n'
_NOT_UTF8 = re.compile("[\udc80-\udcff]")


def _lengths(headers: Ints) -> tuple[Ints, Ints]:
    return headers % (1 << _TEXT_SHIFT) >> _NAME_SHIFT, headers >> _TEXT_SHIFT


def notes_needed(headers: Ints) -> Ints:
    """For the second values of first notes, how many notes each argument has."""
    names, texts = _lengths(headers)
    if ((texts < 0) | (texts > _C.LONGEST_ARGUMENT_TEXT)).any():
        raise BadBlock
    needed: Ints = 1 - (_FIRST_BYTES - names - texts) // _LATER_BYTES
    return needed


@kernel
def _put_word(out: _Bytes, at: int, words: _Bytes, start: int) -> int:
    """Up to the next space."""
    while words[start] != _SPACE:
        out[at] = words[start]
        at, start = at + 1, start + 1
    return at


@kernel
def _put_number(out: _Bytes, at: int, number: np.uint64, base: np.uint64, words: _Bytes) -> int:
    end, rest = at + 1, number // base
    while rest:
        end, rest = end + 1, rest // base
    for place in range(end - 1, at - 1, -1):
        out[place] = words[_DIGITS + _whole(number % base)]
        number //= base
    return end


@kernel
def _put_text(out: _Bytes, at: int, notes: Ints, first: int, start: int, end: int, words: _Bytes) -> int:
    """These of an argument's bytes, after an opening quote."""
    out[at] = _QUOTE
    at += 1
    value, skipped = divmod(start + _LATER_BYTES - _FIRST_BYTES, _A_VALUE)
    column, row = first + value // (len(notes) - 1), 1 + value % (len(notes) - 1)
    left, rest = -skipped, 0
    for _ in range(end - start):
        if left <= 0:
            rest, left = notes[row, column] >> -8 * left, left + _A_VALUE
            column, row = (column + 1, 1) if row + 1 == len(notes) else (column, row + 1)
        byte, rest, left = rest & 0xFF, rest >> 8, left - 1
        if byte < _SPACE:
            out[at], out[at + 1] = _BACKSLASH, _LETTER_U
            for digit in range(4):
                out[at + 5 - digit] = words[_DIGITS + (byte >> 4 * digit & 15)]
            at += 6
            continue
        if byte in (_QUOTE, _BACKSLASH):
            out[at] = _BACKSLASH
            at += 1
        out[at] = byte
        at += 1
    return at


@kernel
def _write_lines(notes: Ints, firsts: Ints, owners: Ints, floats: _Bytes, words: _Bytes, out: _Bytes) -> int:
    """An object for each run of one owner. `floats` has their texts in order, each before a space."""
    at = next_float = _whole(0)
    for index in range(firsts.size):
        first = firsts[index]
        header, number = notes[1, first], notes[2, first]
        kind, named = header % _CUT, header % (1 << _TEXT_SHIFT) >> _NAME_SHIFT
        out[at] = _COMMA if index and owners[index - 1] == owners[index] else _OPEN
        at = _put_text(out, at + 1, notes, first, _whole(0), named, words)
        out[at], out[at + 1] = _QUOTE, _COLON
        at += 2
        if kind in (_NONE, _BOOL):
            at = _put_word(out, at, words, _whole(_NULL if kind == _NONE else _TRUE if number else _FALSE))
        elif kind in (_SIGNED, _UNSIGNED):
            if kind == _SIGNED and number < 0:
                out[at] = _MINUS
                at, number = at + 1, ~number + 1
            at = _put_number(out, at, np.uint64(number), np.uint64(10), words)
        elif kind in (_DOUBLE, _FLOAT):
            end = _put_word(out, at, floats, next_float)
            at, next_float = end, next_float + end - at + 1
        else:
            if kind == _POINTER:
                at = _put_word(out, at, words, _whole(_HEXADECIMAL))
                at = _put_number(out, at, np.uint64(number), np.uint64(16), words)
            else:
                at = _put_text(out, at, notes, first, named, named + (header >> _TEXT_SHIFT), words)
            if header & _CUT:
                at = _put_word(out, at, words, _whole(_ELLIPSIS))
            out[at] = _QUOTE
            at += 1
        if index + 1 == firsts.size or owners[index + 1] != owners[index]:
            out[at], out[at + 1] = _CLOSE, _NEWLINE
            at += 2
    return at


def _float_texts(kinds: Ints, numbers: Ints) -> _Bytes:
    """JSON has no number for NaN and the infinities, so they are strings."""
    chosen = (kinds == _DOUBLE) | (kinds == _FLOAT)
    floats, short = numbers[chosen].view(np.float64), kinds[chosen] == _FLOAT
    if short.any():  # By way of their shortest digits, or 0.1 would be 0.10000000149011612.
        with np.errstate(invalid="ignore"):
            floats[short] = numbers[kinds == _FLOAT].astype(np.uint32).view(np.float32).astype(str)
    values = floats.tolist()
    for index in np.flatnonzero(~np.isfinite(floats)).tolist():
        values[index] = str(values[index])
    return np.frombuffer(bytearray(msgspec.json.encode(values)[1:-1].replace(b",", b" ") + b" "), np.uint8)


def json_objects(notes: Ints, firsts: Ints, owners: Ints) -> list[str]:
    """One for each run of equal `owners`, with secrets masked.

    `notes` has eight rows of values. `firsts` are the columns at which whole arguments begin.
    """
    headers = notes[1, firsts]
    names, texts = _lengths(headers)
    out = np.empty(6 * int(names.sum() + texts.sum()) + _MOST_BESIDE_BYTES * firsts.size, np.uint8)
    floats = _float_texts(headers % _CUT, notes[2, firsts])
    data = out[: _write_lines(np.ascontiguousarray(notes), firsts, owners, floats, _WORDS, out)].tobytes()
    try:
        lines = data.decode()
    except UnicodeDecodeError:
        lines = data.decode(errors="surrogateescape")
        lines = _NOT_UTF8.sub(lambda found: rf"\\x{ord(found[0]) & 0xFF:02x}", lines)
    return masked_objects(lines)
