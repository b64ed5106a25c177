"""Finds the event or mark that each argument belongs to. recorder/native/probe/arguments.h has the notes."""

import numpy as np

from timeloom.formats.base.arrays import Ints, no_rows
from timeloom.formats.base.c_enums import enums
from timeloom.formats.build.builder import Builder
from timeloom.formats.model import KIND_BITS, LEAVE, NONE
from timeloom.formats.spool.argument_texts import json_objects, notes_needed
from timeloom.formats.spool.blocks import BadBlock

_KINDS = enums("probe/arguments.h", NOTES_OF_ARGUMENTS=0).enum("argument_note")
ARGUMENT, RESULT, OF_MARK, TASK_ARGUMENT, TASK_RESULT = map(int, _KINDS)

_VALUES = enums("probe/wrapping.h").MOST_NOTE_VALUES
_KNOWN = np.isin(np.arange(enums("probe/wrapping.h").NOTES_EACH), list(_KINDS))


def last_notes(kinds: Ints, values: Ints) -> Ints:
    """For each note, the last of its argument; or NONE if that lacks a part, as at the start of a stream."""
    if not _KNOWN[kinds & -2].all():
        raise BadBlock
    goes_on = np.append(False, (kinds[1:] == kinds[:-1] | 1) & (values[0, 1:] == values[0, :-1]))
    starts = np.flatnonzero(~goes_on[: kinds.size])
    needed, heads = np.zeros_like(starts), kinds[starts] & 1 == 0
    needed[heads] = notes_needed(values[1, starts[heads]])
    runs = np.diff(starts, append=kinds.size)
    lasts = np.where(heads & (needed <= runs), starts + needed - 1, NONE).repeat(runs)
    return np.where(np.arange(kinds.size) <= lasts, lasts, NONE)


def unfinished(kinds: Ints, values: Ints) -> int:
    """How many of the last notes are of an argument whose rest is yet to come."""
    heads = np.flatnonzero(kinds & 1 == 0)[-1:]
    there = kinds.size - heads
    return int(there[there < notes_needed(values[1, heads])].sum())


class Arguments:
    """Those of one thread. Notes come with their kinds, values, and how many events or marks precede each.

    Arguments that follow their call's enter at once go to that event. Any others wait for its leave.
    """

    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        # A note's values, and below them its kind and its call's depth.
        self._for_leaves = self._for_marks = no_rows(_VALUES + 2)

    @property
    def await_leaves(self) -> bool:
        return bool(self._for_leaves.size)

    def _strings(self, notes: Ints, owners: Ints, size: int) -> Ints | None:
        firsts = np.flatnonzero((notes[_VALUES] & 1 == 0) & (owners != NONE))
        if not firsts.size or not self._builder.timeline:
            return None
        firsts = firsts[np.argsort(owners[firsts], kind="stable")]
        owners, strings = owners[firsts], np.full(size, NONE)
        texts = json_objects(notes[:_VALUES], firsts, owners)
        strings[owners[np.diff(owners, prepend=NONE) > 0]] = self._builder.strings(texts)
        return strings

    def of_events(self, codes: Ints, depth: int, kinds: Ints, values: Ints, places: Ints) -> Ints | None:
        """Each event's string, as the builder takes them. `depth` is that before the first."""
        leaves = codes & LEAVE
        depths = depth + np.append(0, np.cumsum(1 - 2 * leaves))
        notes = np.hstack([self._for_leaves, np.vstack([values, kinds, depths[places]])])
        places = np.append(np.zeros(self._for_leaves.shape[1], np.int64), places)
        at_once = (notes[_VALUES] < RESULT) & (np.append(LEAVE, leaves)[places] == 0)
        owners = np.where(at_once, places - 1, NONE)
        if (later := np.flatnonzero(~at_once)).size and (ends := np.flatnonzero(leaves)).size:
            # By depth and then place, so that a call's leave is the first that follows its note.
            levels, keys = notes[-1, later], np.sort(depths[ends] * codes.size + ends)
            found = np.append(keys, NONE)[np.searchsorted(keys, levels * codes.size + places[later])]
            owners[later] = np.where(found // codes.size == levels, found % codes.size, NONE)
        self._for_leaves = notes[:, (owners == NONE) & (notes[-1] > 0)]
        return self._strings(notes, owners, codes.size)

    def of_marks(self, definitions: Ints, kinds: Ints, values: Ints, places: Ints) -> Ints | None:
        """The same for marks. One that was lost leaves its arguments to none of another name."""
        notes = np.hstack([self._for_marks, np.vstack([values, kinds, np.zeros_like(kinds)])])
        places = np.append(np.zeros(self._for_marks.shape[1], np.int64), places)
        self._for_marks = notes[:, places == definitions.size]
        theirs = np.append(definitions, NONE)[places] == notes[0] >> KIND_BITS
        return self._strings(notes, np.where(theirs, places, NONE), definitions.size)
