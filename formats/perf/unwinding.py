"""Unwinds the stacks that `perf record --call-graph dwarf` copied, with the recorder's own unwinder."""

import ctypes
import os
import weakref

import numpy as np
from numpy.typing import NDArray

from timeloom.formats.base.errors import RecordError
from timeloom.formats.base.libraries import library
from timeloom.formats.perf.layout import Layout
from timeloom.formats.perf.records import Ints, Records, groups, spans
from timeloom.formats.perf.spaces import ANONYMOUS, Mapping, Space
from timeloom.formats.perf.tasks import Tasks
from timeloom.formats.symbols.copies import is_time

_EVERYTHING = Mapping(0, 1 << 64, 0, "")
_SPARE_WORDS = 16  # In a chain, for the markers and for frames that take no stack.


class Unwinder:
    """A file with no build id is used only if it is `unchanged`, and so known to be the one that ran."""

    def __init__(self, native: ctypes.CDLL, handle: int, tasks: Tasks, unchanged: set[str]) -> None:
        self.stopped = 0  # Stacks that end at a module which is not here.
        self._native, self._handle, self._tasks = native, ctypes.c_void_p(handle), tasks
        self._unchanged = unchanged
        self._modules: dict[tuple[str, str], int] = {}
        weakref.finalize(self, native.unwinder_close, self._handle)

    @staticmethod
    def if_installed(tasks: Tasks, unchanged: set[str]) -> "Unwinder | None":
        try:
            native = ctypes.CDLL(str(library("sampler")))
        except (RecordError, OSError):
            return None
        native.unwinder_open.restype = native.unwinder_module.restype = ctypes.c_void_p
        return Unwinder(native, handle, tasks, unchanged) if (handle := native.unwinder_open()) else None

    def chains(
        self,
        layout: Layout,
        samples: Records,
        pids: Ints,
        times: Ints,
        ips: Ints,
        in_kernel: NDArray[np.bool_],
    ) -> tuple[Ints, Ints]:
        """The samples' whole chains, joined, and the length of each."""
        _, chains, kernel_lengths = layout.variable_parts(samples)
        registers, stacks, sizes = layout.stack_copies(samples, chains, kernel_lengths)
        rooms = kernel_lengths + sizes // 8 + _SPARE_WORDS
        # As struct saved_sample, in recorder/native/unwind/saved.c.
        saved = np.column_stack((ips, in_kernel, chains, kernel_lengths, registers, stacks, sizes, rooms))
        words, (starts, lengths) = np.empty(rooms.sum(), np.int64), np.empty((2, len(samples)), np.int64)
        data, at = np.frombuffer(samples.data, np.uint8), 0
        for own in groups(pids):
            history = self._tasks.histories[int(pids[own[0]])]
            eras = np.searchsorted(history.times, times[own], side="right") - 1
            for era in groups(eras):
                rows = own[era]
                self._map(history.spaces[eras[era[0]]])
                found = np.empty(len(rows), np.int64)
                self.stopped += self._native.unwinder_run(
                    self._handle,
                    data.ctypes,
                    ctypes.c_uint64(layout.attributes.sample_regs_user),
                    np.ascontiguousarray(saved[rows]).ctypes,
                    ctypes.c_size_t(len(rows)),
                    words[at:].ctypes,
                    found.ctypes,
                )
                starts[rows], lengths[rows] = at + np.cumsum(rooms[rows]) - rooms[rows], found
                at += int(rooms[rows].sum())
        return words[spans(starts, lengths)], lengths

    def _map(self, space: Space) -> None:
        mappings = (each for each in space.overlapping(_EVERYTHING) if each.end < _EVERYTHING.end)
        rows = [(each.start, each.end, each.offset % (1 << 64), self._module(each)) for each in mappings]
        self._native.unwinder_map(self._handle, np.array(rows, np.uint64).ctypes, ctypes.c_size_t(len(rows)))

    def _module(self, mapping: Mapping) -> int:
        if mapping.path == ANONYMOUS:
            return 0
        key = path, build_id = mapping.path, "" if is_time(mapping.build_id) else mapping.build_id
        if key not in self._modules:
            trusted = build_id or path in self._unchanged
            raw = bytes.fromhex(build_id)
            self._modules[key] = self._native.unwinder_module(
                self._handle, os.fsencode(path) if trusted else None, raw, ctypes.c_size_t(len(raw))
            )
        return self._modules[key]
