"""A run's calls as a basis for prediction: how many there were, of what type, and their own time."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from timeloom.analysis.advice import how_to_log_calls
from timeloom.formats.base.arrays import FOREVER, Flags, Ints
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.model import (
    NONE,
    PROBE_INDEX,
    TIME,
    Metric,
    Region,
    RegionKind,
    TrackKind,
    logged_time,
)
from timeloom.formats.profiles.costs import function_costs, path_costs
from timeloom.formats.profiles.sampled_time import cpu_samples
from timeloom.formats.profiles.totals import by_thread, totals
from timeloom.formats.query.selection import Selection, module_name
from timeloom.formats.query.trace import Trace
from timeloom.formats.query.trees import Tree
from timeloom.formats.store.schema import CountSums, RegionSums, StackSums

Reals = NDArray[np.float64]

_ENOUGH_SAMPLES = 30
TYPES = ("USR", "COM", "MPI", "OMP", "PTHREAD", "IO")
_BY_LIBRARY = {"MPI": "MPI", "OpenMP": "OMP", "pthread": "PTHREAD", "I/O": "IO"}
_BY_NAME = {
    "MPI": re.compile(r"P?MPI_[A-Z]|p?mpi_\w+_$"),
    "OMP": re.compile(r"!\$omp |GOMP_|__kmpc?_|omp_(init|destroy|set|unset|test)_(nest_)?lock$"),
    "PTHREAD": re.compile(r"pthread_"),
}
_IO = re.compile(
    r"(p?(read|write)v?|f?open|openat|creat|f?close|[lf]seeko?|f(data)?sync|fflush|fread|fwrite|f(get|put)[cs])"
    r"(64)?"
)


def _own_type(region: Region) -> str:
    if region.kind == RegionKind.LIBRARY and region.module in _BY_LIBRARY:
        return _BY_LIBRARY[region.module]
    if region.kind == RegionKind.PYTHON:
        return "USR"
    # A program's own function may be called `read` too.
    if _IO.fullmatch(region.name) and re.match(r"$|libc[.-]|libtimeloom", module_name(region.module)):
        return "IO"
    return next((name for name, pattern in _BY_NAME.items() if pattern.match(region.name)), "USR")


def region_types(regions: list[Region], tree: Tree) -> list[str]:
    """As scorep-score has them: COM is user code on a path that leads to any other type."""
    types = [_own_type(region) for region in regions]
    special = np.array([name != "USR" for name in types])
    leads = tree.subtree_sums(special[tree.region].astype(np.int64)[None])[0] > 0
    for region in set(tree.region[leads & ~special[tree.region]].tolist()):
        types[region] = "COM"
    return types


def _sources(trace: Trace) -> list[str]:
    """What logs each region, as the keys of `Run.call_costs` begin."""
    python = trace.kinds == RegionKind.PYTHON
    return list(np.select([trace.probed, trace.patched, python], ["uprobe", "patched", "python"], "native"))


def cost_of_each(sources: list[str], costs: Mapping[str, float], way: str) -> Reals:
    """The ns of one call of each region. `way` is a suffix of the keys of `Run.call_costs`."""
    known = {"uprobe excluded": 0, "patched excluded": 0, **costs}
    return np.array([known.get(source + way, known.get(source, 0)) for source in sources], float)


@dataclass(frozen=True)
class Visits:
    """Arrays without a comment have an entry for each region. Times are without the probe's share."""

    regions: list[Region]
    types: list[str]
    calls: Ints
    exclusive: Reals
    each: Reals  # The inclusive time of one call, with recursion counted once. Infinite if unknown.
    below: Reals  # How many calls of other functions one call leads to.
    by_thread: Ints  # Rows of thread, region and calls.
    process: Ints  # For each thread.
    duration: float  # Of the run, had nothing recorded it.
    parallelism: float  # How many threads ran at once, on average.
    defined: int  # The regions that another tool's trace would have to number.
    sources: list[str]
    timed: bool = True  # Otherwise only the calls are known, and the times are 0 or infinite.
    # The ns by which a native call costs this program more than the calibration's: least, likeliest and most.
    extra: tuple[float, float, float] = (0, 0, 0)
    filter_wait: float = 0  # How long the run waited for a filter's decisions, if it had one.
    samples_per_ns: float = 0  # In a thread that runs.
    paths: tuple[Tree, Ints] | None = None  # With each node's calls.
    longer_bits: Reals | float = 0  # By how much a call's duration outgrows those that were compressed.
    spent: Reals | None = None  # Rows of work and of waiting, with that of [unlogged].
    side_by_side: int = 1  # The most threads that log and were alive at once.

    @property
    def processes(self) -> int:
        return len(set(self.process[self.by_thread[0]].tolist()) or set(self.process.tolist()))

    def logged_by(self, *sources: str) -> Flags:
        return np.isin(self.sources, sources)

    @property
    def probed(self) -> Flags:
        return self.logged_by("uprobe")

    @property
    def hooked(self) -> Flags:
        """Whether native code in the process logs it: hooks, a patch, a wrapper or timeloom.h."""
        return self.logged_by("native", "patched") & ~self.of_kind(RegionKind.ARTIFICIAL)

    def of_kind(self, *kinds: RegionKind) -> Flags:
        return np.array([region.kind in kinds for region in self.regions])

    def busiest(self, per_call: Reals, owners: Ints | None = None) -> float:
        """The largest sum of a figure over one thread's calls, or over those of the threads of one owner."""
        threads, regions, calls = self.by_thread
        sums = np.bincount(threads if owners is None else owners[threads], calls * per_call[regions])
        return float(sums.max(initial=0))

    def wall_time(self, per_call: Reals) -> float:
        """By how much the run grows if each call takes this much longer. Parallel threads share the delay."""
        return max(self.busiest(per_call), float(self.calls @ per_call) / self.parallelism)


def _parallelism(trace: Trace, cpus: int) -> float:
    duration = max(1, trace.duration)
    if sampled := cpu_samples(trace, Selection()):
        ran = totals(trace, StackSums, sampled[0].tracks(trace), 0, FOREVER).value.sum() * sampled[1]
        return max(1, float(ran) / duration)
    start, end = trace.lifetimes
    return max(1, min(cpus, float((end - start).sum()) / duration))


def _no_visits(trace: Trace) -> Visits:
    size = len(trace.regions)
    calls, zeros, nobody = np.zeros(size, np.int64), np.zeros(size), np.zeros((3, 0), np.int64)
    return Visits(
        trace.regions, ["USR"] * size, calls, zeros, zeros, zeros, nobody, trace.thread_processes,
        duration=trace.duration, parallelism=1, defined=0, sources=_sources(trace),
    )  # fmt: skip


def _imported_visits(trace: Trace, metric: Metric) -> Visits:
    """From another tool's totals. Their times are those of a run under that tool, if it measured time."""
    selection, size, timed = Selection(metric.name), len(trace.regions), metric.unit == "ns"
    flat, calls, exclusive = function_costs(trace, selection), np.zeros(size, np.int64), np.zeros(size)
    assert flat.calls is not None
    calls[flat.keys] = flat.calls.clip(0)
    each = np.full(size, np.inf)
    if timed:
        exclusive[flat.keys] = flat.exclusive / metric.scale
        if flat.inclusive is not None:
            known = (flat.inclusive != NONE) & (flat.calls > 0)
            each[flat.keys[known]] = flat.inclusive[known] / metric.scale / flat.calls[known]
    found = []
    for thread in set(trace.track_rows.thread[selection.tracks(trace)].tolist()):
        own = function_costs(trace, replace(selection, threads=[thread]))
        if own.calls is not None:
            found.append(np.array([np.full(own.keys.size, thread), own.keys, own.calls])[:, own.calls > 0])
    return replace(
        _no_visits(trace),
        types=[_own_type(region) for region in trace.regions],
        calls=calls,
        exclusive=exclusive,
        each=each,
        by_thread=np.hstack(found),
        duration=float(exclusive.sum()),
        defined=int(np.count_nonzero(calls)),
        timed=timed,
    )


def has_heap(trace: Trace) -> bool:
    return any(metric.name.startswith("heap-") for metric in trace.metrics)


def _recorded_costs(trace: Trace, calls: Ints) -> Reals:
    """For each region, what recording added to its average call in this run, by the calibration."""
    costs = trace.run.call_costs if trace.is_recording else {}
    counted = totals(trace, CountSums, Selection().tracks(trace, TrackKind.COUNTS), 0, FOREVER)
    share = np.bincount(counted.region, counted.calls, calls.size) / np.maximum(calls, 1)
    logged, unlogged = (cost_of_each(_sources(trace), costs, way) for way in ("", " counted"))
    each: Reals = (1 - share) * logged + share * unlogged
    return each


def _sampled_in_probe(trace: Trace) -> float:
    """In ns. 0 if the samples are too few to say, or some are lost."""
    lost = any(notice.name.startswith("samples-") for notice in trace.notices)
    if lost or not (sampled := cpu_samples(trace, Selection())):
        return 0
    _, sums = by_thread(trace, StackSums, sampled[0])
    ours = trace.stacks.region[sums.stack] == PROBE_INDEX
    return float(sums.value[ours].sum() * sampled[1]) if sums.samples[ours].sum() >= _ENOUGH_SAMPLES else 0


def _with_real_costs(trace: Trace, visits: Visits, own_time: int) -> Visits:
    """Calibration's loop misses no cache and no branch, so the samples in the probe know this program better.

    They also hold some of what the hooks cost when nothing records: anything from none of that to all.
    """
    each, native = _recorded_costs(trace, visits.calls), visits.hooked
    stalled = sum(1000 * count for notice, count in trace.notices.items() if notice.name == "stalled-us")
    visits = replace(
        visits,
        filter_wait=stalled / visits.parallelism * trace.run.filtered_live,
        samples_per_ns=trace.samples / max(1, trace.duration) / visits.parallelism,
    )
    hooks = 0.0 if trace.run.patched else trace.run.call_costs.get("native hooks", 0.0)
    sampled = _sampled_in_probe(trace)
    others = visits.calls[visits.of_kind(RegionKind.PYTHON) | visits.probed].sum()
    if sampled and (calls := visits.calls[native].sum()) > others:
        most = (sampled - (visits.calls * native) @ each) / calls
        visits = replace(visits, extra=(min(0, most - hooks), most - hooks / 2, max(0, most)))
        each, own_time = (each + native * visits.extra[1]).clip(0), round(sampled)
    # Calibration can claim more time than the run had. The accounts cannot.
    claimed = max(1, float(visits.calls @ each))
    added = visits.wall_time(each * min(1, own_time / claimed)) + stalled / visits.parallelism
    return replace(visits, duration=max(0, trace.duration - added))


def _visits(trace: Trace, regions: Ints, calls: Ints) -> Ints:
    """Each step of a generator or a coroutine is one. One that is closed unstarted has a step and no call."""
    uncalled = np.bincount(regions, calls, len(trace.regions))[regions] == 0
    resumed: Ints = np.rint((calls + uncalled) * (trace.steps_per_call[regions] - 1)).astype(np.int64)
    return calls + resumed


def read_visits(trace: Trace, cpus: int) -> Visits:
    if has_heap(trace) and not trace.run.imported and logged_time() not in trace.metrics:
        return _no_visits(trace)
    if logged_time() not in trace.metrics:
        for metric in sorted(trace.metrics, key=lambda metric: metric.unit != "ns"):
            counts = function_costs(trace, Selection(metric.name)).calls
            if counts is not None and (counts > 0).any():
                return _imported_visits(trace, metric)
    selection, size = Selection(TIME), len(trace.regions)
    flat = function_costs(trace, selection) if logged_time() in trace.metrics else None
    if flat is None or flat.calls is None or flat.inclusive is None or not flat.calls.any():
        raise TimeloomError(f"{trace.path} has no call counts. {how_to_log_calls(trace)}")
    calls, exclusive, inclusive = np.zeros((3, size), np.int64)
    calls[flat.keys], exclusive[flat.keys], inclusive[flat.keys] = flat.calls, flat.exclusive, flat.inclusive
    tree, paths = path_costs(trace, selection)
    assert paths.calls is not None
    calls, path_calls = _visits(trace, np.arange(size), calls), _visits(trace, tree.region, paths.calls)
    within = np.bincount(tree.region, tree.subtree_sums(path_calls[None])[0] * (tree.recursive == 0), size)
    threads, sums = by_thread(trace, RegionSums, selection, TrackKind.REGIONS, TrackKind.COUNTS)
    threads_calls = _visits(trace, sums.region, sums.calls)
    starts, ends = np.sort(trace.lifetimes[:, np.unique(threads)])
    spent = np.zeros((2, size))
    spent[:, flat.keys] = flat.work, flat.exclusive - flat.work
    spent[:, PROBE_INDEX] = 0
    real = sum(region.kind != RegionKind.ARTIFICIAL for region in trace.regions)
    visits = replace(
        _no_visits(trace),
        types=region_types(trace.regions, tree),
        calls=calls,
        exclusive=1.0 * exclusive * (calls > 0),
        each=np.where(calls > 0, inclusive / np.maximum(calls, 1), np.inf),
        below=np.maximum(0, within - calls) / np.maximum(calls, 1),
        by_thread=np.array([threads, sums.region, threads_calls])[:, threads_calls > 0],
        spent=spent,
        side_by_side=int((np.arange(1, starts.size + 1) - np.searchsorted(ends, starts)).max(initial=1)),
        paths=(tree, path_calls),
        parallelism=_parallelism(trace, cpus),
        defined=real if trace.run.imported else int(np.count_nonzero(calls)),
    )
    return _with_real_costs(trace, visits, int(exclusive[PROBE_INDEX])) if trace.is_recording else visits
