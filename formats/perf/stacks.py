"""Turns call chains of addresses into stacks of regions. Python runs once for each distinct address."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from timeloom.formats.build.builder import Builder
from timeloom.formats.model import NONE, TRUNCATED, UNKNOWN, Notice, Region, RegionKind
from timeloom.formats.perf import abi
from timeloom.formats.perf.generated import GeneratedCode
from timeloom.formats.perf.python_code import PythonCode, below_python
from timeloom.formats.perf.records import Ints, groups, spans
from timeloom.formats.perf.spaces import Space
from timeloom.formats.perf.tasks import Tasks
from timeloom.formats.profiles.folding import has_own_lines
from timeloom.formats.symbols.kernel import KERNEL_MODULE, KernelSymbols
from timeloom.formats.symbols.module import Frames, user_site
from timeloom.formats.symbols.resolver import VDSO, Symbols

KERNEL = Region("[kernel]", module=KERNEL_MODULE, kind=RegionKind.ARTIFICIAL)
KERNEL_UNNAMED = Notice(
    "kernel-unnamed",
    "The kernel's functions show as [kernel]: they have names only for root, and until the machine restarts.",
)

Flags = NDArray[np.bool_]


def _frames(words: Ints, lengths: Ints, context: int) -> tuple[Ints, Ints]:
    """For each frame of user code or of the kernel, its sample and an address inside its instruction."""
    sample = np.repeat(np.arange(len(lengths)), lengths)
    is_marker = (words < 0) & (words >= abi.CONTEXT_LOWEST)
    positions = np.arange(len(words))
    marker = np.maximum.accumulate(np.where(is_marker, positions, 0))
    kept = ~is_marker & (words[marker] == context) & (sample[marker] == sample)
    if context == abi.CONTEXT_USER:
        kept &= words > 0
    # A return address may already belong to the next line, or to the next function.
    return sample[kept], (words - (positions != marker + 1))[kept]


class Stacks:
    def __init__(self, builder: Builder, symbols: Symbols, tasks: Tasks) -> None:
        self.truncated = 0
        self.kernel: KernelSymbols | None = None
        self.python = PythonCode(builder)
        self._kernel_regions: dict[int, int] = {}
        self._builder = builder
        self._symbols = symbols
        self._tasks = tasks
        self._generated = GeneratedCode(symbols, tasks)
        self._known: dict[tuple[str, str, int], list[int]] = {}

    def resolve(
        self, pids: Ints, times: Ints, ips: Ints, in_kernel: Flags, words: Ints, lengths: Ints
    ) -> tuple[Ints, Ints]:
        """The builder's stack and location for each sample. `words` is their chains, joined."""
        sample, addresses = _frames(words, lengths, abi.CONTEXT_USER)
        cut = np.unique(np.repeat(np.arange(len(lengths)), lengths)[words == abi.CONTEXT_TRUNCATED])
        self.truncated += len(cut)
        self.python.count(words, lengths)
        bare = np.flatnonzero(~in_kernel & (np.bincount(sample, minlength=len(pids)) == 0))
        sample, addresses = np.concatenate((sample, bare)), np.concatenate((addresses, ips[bare]))

        spaces, space_of = self._spaces(pids, times)
        addresses = self._generated.numbered(pids[sample], times[sample], addresses, spaces, space_of[sample])
        distinct, address_of = np.unique(addresses, return_inverse=True)
        keys, frames = np.unique(space_of[sample] * len(distinct) + address_of, return_inverse=True)
        values = distinct.tolist()
        places = [(spaces[key // len(values)], values[key % len(values)]) for key in keys.tolist()]
        table = [self._regions(*place) for place in places]

        # Every sample's frames, leaf first: the kernel, the chain, and what stands for the rest.
        kernel, regions = self._kernel_frames(ips, in_kernel, words, lengths)
        regions, kernel_frames = np.unique(regions, return_inverse=True)
        frames = np.concatenate((len(table) + 1 + kernel_frames, frames, np.full(len(cut), len(table))))
        sample = np.concatenate((kernel, sample, cut))
        table += [[region] for region in (self._builder.region(TRUNCATED), *regions.tolist())]
        frames = frames[::-1][np.argsort(sample[::-1], kind="stable")]
        last = np.cumsum(np.bincount(sample, minlength=len(pids))) - 1

        return self._intern(table, frames, last), self._locations(places, len(table), frames, last)

    def _locations(self, places: list[tuple[Space, int]], count: int, frames: Ints, last: Ints) -> Ints:
        """For each sample. Of the `count` kinds of frame, the first are at `places`."""
        found = [self._frames(*place) for place in places] + [None] * (count - len(places))
        folded = np.array([each is not None and user_site(each) is None for each in found])
        first = np.append(0, last[:-1] + 1)
        users = np.maximum.accumulate(np.where(folded[frames], 0, np.arange(frames.size)))[last].clip(first)
        own = np.array([each is not None and has_own_lines(each[0][0]) for each in found])
        python = np.array([each is not None and each[0][0].kind == RegionKind.PYTHON for each in found])
        owners = np.maximum.accumulate(np.where(own[frames], np.arange(frames.size), 0))[last].clip(first)
        users = np.where((own & python)[frames[owners]], owners, users)
        pairs, pair_of = np.unique(frames[last] * count + frames[users], return_inverse=True)
        locations = []
        for leaf, user in ((found[pair // count], found[pair % count]) for pair in pairs.tolist()):
            location = leaf and (
                leaf[1] if user is leaf or not user else replace(leaf[1], user=user_site(user))
            )
            if user and user[0][0].kind == RegionKind.PYTHON and user[1].user:
                location = below_python(leaf and leaf[1], user[1].user)
            locations.append(self._builder.location(location) if location else NONE)
        return np.array(locations, np.int64)[pair_of]

    def _kernel_frames(self, ips: Ints, in_kernel: Flags, words: Ints, lengths: Ints) -> tuple[Ints, Ints]:
        """Each one's sample and region. A kernel without names has one frame."""
        sample = regions = np.empty(0, np.int64)
        if self.kernel and self.kernel.usable:
            sample, addresses = _frames(words, lengths, abi.CONTEXT_KERNEL)
            chainless = np.flatnonzero(in_kernel & (np.bincount(sample, minlength=len(lengths)) == 0))
            sample, addresses = np.append(sample, chainless), np.append(addresses, ips[chainless])
            distinct, inverse = np.unique(addresses, return_inverse=True)
            for address in distinct.tolist():
                if address not in self._kernel_regions:
                    self._kernel_regions[address] = self._builder.region(
                        self.kernel.function(address) or KERNEL
                    )
            regions = np.array([self._kernel_regions[a] for a in distinct.tolist()], np.int64)[inverse]
        elif self.kernel and in_kernel.any():
            self._builder.note(KERNEL_UNNAMED)
        if len(bare := np.flatnonzero(in_kernel & (np.bincount(sample, minlength=len(lengths)) == 0))):
            sample = np.append(sample, bare)
            regions = np.append(regions, np.full(len(bare), self._builder.region(KERNEL)))
        return sample, regions

    def _intern(self, table: list[list[int]], frames: Ints, last: Ints) -> Ints:
        """A frame stands for a function and those inlined into it."""
        sizes = np.array([len(row) for row in table], np.int64)
        flat = np.array([region for row in table for region in row], np.int64)
        regions = flat[spans((np.cumsum(sizes) - sizes)[frames], sizes[frames])]
        return self._builder.stacks(regions, np.concatenate(([0], np.cumsum(sizes[frames])[last])))

    def _spaces(self, pids: Ints, times: Ints) -> tuple[list[Space], Ints]:
        spaces: list[Space] = []
        space_of = np.empty(len(pids), np.int64)
        for rows in groups(pids):
            history = self._tasks.histories[int(pids[rows[0]])]
            space_of[rows] = len(spaces) + np.searchsorted(history.times, times[rows], side="right") - 1
            spaces += history.spaces
        return spaces, space_of

    def _regions(self, space: Space, address: int) -> list[int]:
        if fileless := self.python.frames(address) or self._generated.frames.get(address):
            return [self._builder.region(region) for region in fileless[0]]
        if (mapping := space.find(address)) is None:
            return [self._builder.region(UNKNOWN)]
        if not _has_symbols(mapping.path):
            return [
                self._builder.region(Region(mapping.path, module=mapping.path, kind=RegionKind.ARTIFICIAL))
            ]
        key = mapping.path, mapping.build_id, address - mapping.start + mapping.offset
        if (known := self._known.get(key)) is None:
            regions, _ = self._symbols.module(*key[:2]).frames_at_offset(key[2])
            known = self._known[key] = [self._builder.region(region) for region in regions]
        return known

    def _frames(self, space: Space, address: int) -> Frames | None:
        if fileless := self.python.frames(address) or self._generated.frames.get(address):
            return fileless
        if (mapping := space.find(address)) is None or not _has_symbols(mapping.path):
            return None
        module = self._symbols.module(mapping.path, mapping.build_id)
        return module.frames_at_offset(address - mapping.start + mapping.offset)


def _has_symbols(path: str) -> bool:
    return path == VDSO or not path.startswith("[")
