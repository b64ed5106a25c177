"""What the path's time goes by: functions, or whole processes in a run of many programs."""

import difflib
import re
from fnmatch import fnmatchcase

import numpy as np

from timeloom.analysis.activity import is_own
from timeloom.analysis.calls.names import spellings
from timeloom.formats.base.arrays import Flags, Ints
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.model import PROBE, UNLOGGED, RegionKind, TrackKind
from timeloom.formats.profiles.waiting import waiting_regions
from timeloom.formats.query.trace import Trace

FIXED = (UNLOGGED.name, "[blocked]", "[not started]", "[unsampled]", PROBE.name)
OUTSIDE, BLOCKED, UNBORN, UNSAMPLED, OURS = range(len(FIXED))
# What a region is, as bits. One that is OWN, as the user's functions and MPI's are, keeps its time asleep.
CODE, OWN, WAIT = 1, 2, 4
GROUPINGS = ("function", "process")

_MANY_PROGRAMS = 3
_NO_ADVICE = re.compile(r"^(_start|main|<module>)$|\+0x")  # The whole program, or a function with no name.
_INSTALLED = re.compile(r"/(site|dist)-packages/|/lib(64)?/python3|^<")


def _traits(trace: Trace) -> Ints:
    waits = waiting_regions(trace)
    code = ~np.isin(trace.kinds, (RegionKind.LIBRARY, RegionKind.ARTIFICIAL)) & ~waits
    own = np.array([is_own(region) and not _INSTALLED.search(region.file) for region in trace.regions])
    in_mpi = np.array([region.name.startswith("MPI_") for region in trace.regions])
    traits: Ints = CODE * code + OWN * (own & code | in_mpi) + WAIT * waits
    return traits


class Names:
    """Functions that share a name are one. Arrays that are indexed by a name go by its place in `texts`."""

    def __init__(self, trace: Trace, by: str | None) -> None:
        if by not in (None, *GROUPINGS):
            raise TimeloomError(f"the path cannot go by {by!r}. Choose from: {', '.join(GROUPINGS)}.")
        self._trace, places = trace, {text: place for place, text in enumerate(FIXED)}
        self.of_region = np.array([places.setdefault(r.name, len(places)) for r in trace.regions], np.int64)
        self.traits = _traits(trace)  # For each region.
        self._functions = len(places)
        labels = [process.label or f"process {process.pid}" for process in trace.processes]
        self._labels = {text: place for place, text in enumerate(dict.fromkeys(labels), len(places))}
        self.texts = [*places, *self._labels]
        # For each thread, the name of its process.
        self.processes = np.array([self._labels[label] for label in labels], np.int64)[trace.thread_processes]
        ranks = np.array([process.rank is not None for process in trace.processes], np.bool_)
        programs = {tuple(each.command) or each.name for each in trace.processes if each.rank is None}
        many = by is None and len(programs) >= _MANY_PROGRAMS and TrackKind.STATES in trace.track_rows.kind
        # For each thread, whether its process stands for what it does outside logged calls; or always.
        self.by_process: Flags = (many & ~ranks | (by == "process"))[trace.thread_processes]
        self.only_processes = by == "process"
        self.logged: Flags = np.bincount(self.of_region[trace.logged], minlength=len(self.texts)) > 0
        named = np.array([not _NO_ADVICE.search(region.name) for region in trace.regions])
        whole = named & ((trace.kinds != RegionKind.INLINED) | trace.logged)
        # Whether it is worth naming for what its callees do.
        self.advisable: Flags = np.bincount(self.of_region, (self.traits & OWN) * whole, len(self.texts)) > 0

    def is_function(self, names: Ints | int) -> Flags:
        return np.asarray((len(FIXED) <= names) & (names < self._functions))

    def meant_by(self, word: str) -> list[int]:
        """A function in any of its spellings, or a process; and else all that fit it as a pattern."""
        spelled = list(zip(self.of_region.tolist(), map(spellings, self._trace.regions), strict=True))
        for level in range(3):
            found = sorted({name for name, words in spelled if word and word in words[level]})
            found = [name for name in found if self.logged[name]] or found
            if len(found) > 1:
                texts = "; ".join(self.texts[name] for name in found[:8])
                raise TimeloomError(f"{word!r} could mean several functions. Name one: {texts}.")
            if found or (word in self._labels and (found := [self._labels[word]])):
                return found
        for pairs in (list(self._labels.items()), [(words[1][0], name) for name, words in spelled]):
            if found := sorted({name for text, name in pairs if fnmatchcase(text, word)}):
                return found
        near = difflib.get_close_matches(word, {*(words[1][0] for _, words in spelled), *self._labels})
        remedy = f"Did you mean {' or '.join(near)}?" if near else "`timeloom profile` lists its functions."
        raise TimeloomError(f"{self._trace.path} has no function or process {word!r}. {remedy}")
