"""The samples of one executable or library, by address."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from timeloom.formats.base.arrays import Flags
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.names import some
from timeloom.formats.base.units import counted
from timeloom.formats.foreign.feedback import binaries
from timeloom.formats.model import NONE, Location, Metric, Region, RegionKind
from timeloom.formats.profiles.totals import totals
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import PlaceSums
from timeloom.formats.symbols.elf import Elf
from timeloom.formats.symbols.module import Module
from timeloom.formats.symbols.recorded import refuse_other_addresses
from timeloom.formats.symbols.resolver import REBUILT

_INSTRUCTIONS = re.compile(r"(\w+/)?instructions([:/]\w*)?")
_CODE = RegionKind.NATIVE, RegionKind.INLINED
_FEW_SAMPLES = 2000
_MOST_MISFITS, _MOST_UNUSED = 0.01, 0.05  # Shares of a module's samples.


class _Place(NamedTuple):
    leaf: Region
    location: Location
    samples: int
    value: int


@dataclass(frozen=True)
class Sampled:
    selection: Selection  # With its metric named.
    metric: Metric
    paths: set[str]  # Those under which it ran.
    file: Path
    elf: Elf
    module: Module
    counts: dict[int, float]  # By address, and in that order. A sample of the mean period counts 1.
    warnings: list[str]

    def left_out(self, used: float, code: str) -> list[str]:
        """A warning, unless nearly all samples were used."""
        share = 1 - used / sum(self.counts.values())
        text = f"{share:.0%} of the samples in {self.file.name} were left out, as they are in {code}."
        return [text] * (share > _MOST_UNUSED)


def follows_execution(metric: Metric) -> bool:
    return metric.follows_time or bool(_INSTRUCTIONS.fullmatch(metric.name))


def _metric(trace: Trace, selection: Selection) -> Metric:
    """By default the first of those that have the most samples, which is the event that triggered them."""
    sampled = [each for each in trace.metrics if each.form == "samples" and each.basis != "exact"]
    if not sampled:
        raise TimeloomError(
            f"{trace.path} has no samples, which alone say where in a function its time went. "
            "Record a longer run, without --no-sample."
        )
    if selection.metric is not None:
        if (chosen := selection.chosen_metric(trace)) not in sampled:
            names = some([each.name for each in sampled])
            raise TimeloomError(f"{chosen.name} has no samples of instructions. Choose one of: {names}.")
        return chosen

    def merit(metric: Metric) -> tuple[bool, int]:
        tracks = replace(selection, metric=metric.name).tracks(trace)
        return follows_execution(metric), int(trace.track_rows.count[tracks].sum())

    return max(sampled, key=merit)


def _places(trace: Trace, selection: Selection) -> list[_Place]:
    """A clock's samples weigh the same: a long period means that a tick came late, not that more code ran."""
    is_clock = selection.chosen_metric(trace).unit == "ns"
    rows = totals(trace, PlaceSums, selection.tracks(trace), *selection.window)
    rows = rows.where((rows.location != NONE) & (rows.samples > 0) & (rows.value > 0))
    return [
        _Place(trace.regions[region], trace.locations[location], samples, samples if is_clock else value)
        for region, location, samples, value in rows.matrix.T.tolist()
    ]


def _regions(trace: Trace, chosen: Flags | None) -> set[Region]:
    return set() if chosen is None else {trace.regions[index] for index in np.flatnonzero(chosen)}


def _is_noted(trace: Trace, paths: set[str], *kinds: str) -> bool:
    names = {*kinds, *(f"{kind}:{path}" for path in paths for kind in kinds)}
    return any(notice.name in names for notice in trace.notices)


def _misfits(module: Module, leaf: Region, location: Location) -> bool:
    """Whether the file has other code at an address than the trace says. Older traces note no rebuild."""
    regions, found = module.frames_at(location.address)
    if location.line or found.line:
        return bool(location.line and found.line and location.line != found.line)
    return bool(not leaf.file and leaf.symbol and regions[-1].symbol not in ("", leaf.symbol))


def _own_places(trace: Trace, places: list[_Place], paths: set[str], module: Module) -> list[_Place]:
    assert module.elf
    # A trace that was built without the file has offsets in it for addresses.
    absent = _is_noted(trace, paths, "module-changed", "module-missing", "modules-absent")
    found, wrong = [], 0
    for place in places:
        leaf, location = place.leaf, place.location
        if leaf.kind not in _CODE:
            # A manual region hides the function around it, so only the line can tell its module.
            own = module.frames_at(location.address)[1]
            found += [place] * bool(own.line and (own.file, own.line) == (location.file, location.line))
        elif leaf.module not in paths:
            continue
        elif absent and not leaf.symbol and leaf.name.endswith(f"+{location.address:#x}"):
            found.append(place._replace(location=Location(module.elf.address(location.address))))
        elif _misfits(module, leaf, location):
            wrong += place.samples
        else:
            found.append(place)
    if _is_noted(trace, paths, REBUILT) or wrong > _MOST_MISFITS * sum(place.samples for place in found):
        raise TimeloomError(
            f"some samples of {module.path} do not fit its code, so it was rebuilt during the run. "
            "Record one build alone."
        )
    return found


def _doubts(trace: Trace, metric: Metric, paths: set[str], name: str, samples: int) -> list[str]:
    found = []
    if paths & {*trace.run.patched, *(region.module for region in _regions(trace, trace.probed))}:
        found.append(f"Probes in {name} displaced samples near entries and exits. Record it without --probe.")
    elif any(region.module in paths and region.kind in _CODE for region in _regions(trace, trace.logged)):
        found.append(f"{name} is instrumented, which changes its code and its times. Record a plain build.")
    if not follows_execution(metric):
        found.append(f"{metric.name} does not say how often code ran. Use a clock, cycles or instructions.")
    if samples < _FEW_SAMPLES:
        found.append(
            f"{name} has only {counted(samples, 'sample')}, so code that ran will pass for cold. "
            "Record a longer run, or raise -F."
        )
    return found


def sampled_module(trace: Trace, selection: Selection, binary: Path | None) -> Sampled:
    """That of `binary`, or else the busiest that the selection keeps. Dropped functions have no samples."""
    refuse_other_addresses(trace)
    metric = _metric(trace, selection)
    selection = replace(selection, metric=metric.name)
    places, dropped = _places(trace, selection), _regions(trace, selection.dropped)
    if binary:
        (path, elf), warnings = binaries.named_file(trace, binary), list[str]()
    else:
        by_module = Counter[str]()
        for leaf, _, samples, _ in places:
            if leaf.kind in _CODE and leaf.module.startswith("/") and leaf not in dropped:
                by_module[leaf.module] += samples
        path, warnings = binaries.busiest_module(trace, by_module, bool(dropped))
        elf = binaries.file_that_ran(trace, path)
    assert elf.path
    is_python = any(section.name == ".PyRuntime" for section in elf.sections)
    if is_python and any(place.leaf.kind == RegionKind.PYTHON for place in places):
        raise TimeloomError(
            f"in {trace.path}, Python's functions stand in for the code of {elf.path.name}. Record with "
            "--no-instrument --no-python-stacks, or pass --module for an extension."
        )
    paths, module = binaries.paths_of_build(trace, elf.build_id) | {path}, Module(str(elf.path), elf)

    # Inlined code shares its basic blocks with the function around it, so only that one can be dropped.
    unwanted = {(region.name, region.file) for region in dropped if region.module in paths}
    values, samples = defaultdict[int, int](int), 0
    for place in _own_places(trace, places, paths, module):
        function = module.function(place.location.address)
        if (function.name, function.file) not in unwanted:
            values[place.location.address] += place.value
            samples += place.samples
    if not samples:
        raise binaries.no_samples(trace, path)
    period = sum(place.value for place in places) / sum(place.samples for place in places)
    counts = {address: values[address] / period for address in sorted(values)}
    warnings += _doubts(trace, metric, paths, elf.path.name, samples)
    return Sampled(selection, metric, paths, elf.path, elf, module, counts, warnings)
