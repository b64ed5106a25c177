"""Which part of a trace a question is about."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches

import numpy as np

from timeloom.formats.base.arrays import FOREVER, Flags, Ints
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.names import some
from timeloom.formats.base.units import format_time
from timeloom.formats.filters import Filter
from timeloom.formats.model import METRIC_KINDS, Metric, Region, TrackKind, logged_time
from timeloom.formats.query.packages import import_names, packages
from timeloom.formats.query.trace import Trace


def module_name(path: str) -> str:
    return path if path == "I/O" else path.rpartition("/")[2]  # That library of wrappers is not a file.


@dataclass(frozen=True)
class Renaming:
    """Regions under new names. Those that share a name share a row, which is keyed by one of them."""

    regions: Sequence[Region]
    rows: Ints  # For each region, the key of its row.


@dataclass(frozen=True)
class Selection:
    """A metric, a window [start, end) in ns, and indices of threads. None means the default, or all."""

    metric: str | None = None
    start: int | None = None
    end: int | None = None
    threads: Sequence[int] | None = None
    dropped: Flags | None = None  # For each region, whether its cost goes to its caller.
    warnings: tuple[str, ...] = ()
    renaming: Renaming | None = None
    components: Sequence[str] | None = None  # For each region.
    folds: bool = False  # Whether, with no stacks, the call graph may say who gets a dropped function's cost.
    unfold: bool = False  # Whether inlined functions and those of system headers keep their own samples.
    as_logged: bool = False  # Whether calls keep all the time between their timestamps, as on the timeline.
    fold_kernel: bool = False  # Whether the kernel's samples count to the user's function that entered it.
    fold_recursion: bool | None = None  # Of paths that are shown. With None, only a call tree is folded.

    def for_tree(self) -> "Selection":
        return replace(self, fold_recursion=self.fold_recursion is not False)

    def regions(self, trace: Trace) -> Sequence[Region]:
        """The trace's regions, under the names that they are shown by."""
        return trace.regions if self.renaming is None else self.renaming.regions

    def row_keys(self, trace: Trace) -> Ints:
        """For each region, the region that keys its row."""
        return np.arange(len(trace.regions)) if self.renaming is None else self.renaming.rows

    def throttled(self, trace: Trace) -> Flags:
        """For each region that keys a row, whether any function in that row is throttled."""
        if self.renaming is None:
            return trace.throttled
        return np.bincount(self.renaming.rows[trace.throttled], minlength=len(trace.regions)) > 0

    def parted(self, wanted: Flags) -> "Selection":
        """With no row shared between a region that is wanted and one that is not."""
        if self.renaming is None or wanted.all():
            return self
        _, firsts, places = np.unique(2 * self.renaming.rows + wanted, return_index=True, return_inverse=True)
        return replace(self, renaming=Renaming(self.renaming.regions, firsts[places]))

    @property
    def window(self) -> tuple[int, int]:
        start = 0 if self.start is None else min(max(0, int(self.start)), FOREVER)
        return start, FOREVER if self.end is None else min(max(start, int(self.end)), FOREVER)

    def is_whole(self, trace: Trace) -> bool:
        start, end = self.window
        return not trace.has_timeline or (start == 0 and end > trace.duration)

    def chosen_metric(self, trace: Trace) -> Metric:
        if self.metric is None:
            return trace.default_metric or logged_time()
        for metric in trace.metrics:
            if metric.name == self.metric:
                return metric
        names = some([metric.name for metric in trace.metrics]) or "none"
        raise TimeloomError(f"{trace.path} has no metric {self.metric!r}. Its metrics are: {names}.")

    def tracks(self, trace: Trace, kind: TrackKind | None = None) -> Ints:
        """The tracks of the chosen threads: those of a kind, or else those that hold the metric."""
        thread, kinds, metric = trace.track_rows.thread, trace.track_rows.kind, trace.track_rows.metric
        if kind is None:
            chosen = self.chosen_metric(trace)
            name = chosen.name
            if chosen.whole_run and not self.is_whole(trace):
                raise TimeloomError(
                    f"{name} is known only for the whole run, not for a window. Ask for the whole."
                )
            indices = [index for index, known in enumerate(trace.metrics) if known.name == name]
            wanted = np.isin(kinds, METRIC_KINDS) & np.isin(metric, indices)
        else:
            wanted = kinds == kind
        if self.threads is not None:
            wanted &= np.isin(thread, np.array(self.threads, np.int64))
        return np.flatnonzero(wanted)


def threads_numbered(trace: Trace, tids: Sequence[int], ranks: Sequence[int] = ()) -> list[int]:
    """Those of the ranks that have one of the ids, and their overlapping slices. Empty means any."""
    own = {index for index, thread in enumerate(trace.threads) if not tids or thread.tid in tids}
    found = (n for n, thread in enumerate(trace.threads) if n in own or thread.owner in own)
    return [index for index in found if not ranks or trace.threads[index].rank in ranks]


def select(
    trace: Trace,
    metric: str | None,
    start: int | None,
    end: int | None,
    tids: Sequence[int],
    rules: Filter | None = None,
    unfold: bool = False,
    ranks: Sequence[int] = (),
) -> Selection:
    """What a user asked for. A mistake is refused, as an empty table would hide it.

    A negative time counts from the trace's end.
    """
    known = sorted({thread.tid for thread in trace.threads if thread.tid is not None})
    for tid in set(tids).difference(known):
        raise TimeloomError(f"{trace.path} has no thread {tid}. Its threads are: {some(known) or 'none'}.")
    known = sorted({thread.rank for thread in trace.threads if thread.rank is not None})
    for rank in set(ranks).difference(known):
        others = f"Its ranks are: {some(known)}." if known else "It has no MPI ranks at all."
        raise TimeloomError(f"{trace.path} has no rank {rank}. {others}")
    threads = threads_numbered(trace, tids, ranks) if tids or ranks else []
    if tids and not threads:
        raise TimeloomError("none of those threads belongs to those ranks. Drop the threads or the ranks.")
    if (start is not None or end is not None) and not trace.has_timeline:
        raise TimeloomError(
            f"{trace.path} holds totals and no timeline, so it has no windows. Ask for the whole."
        )
    start, end = (time + trace.duration if time and time < 0 else time for time in (start, end))
    dropped = np.array([rules.excludes(region) for region in trace.regions]) if rules else None
    selection = Selection(
        metric, start, end, threads or None, dropped, tuple(rules.warnings() if rules else ()), unfold=unfold
    )
    start, end = selection.window
    if start == end:
        raise TimeloomError(f"the window is empty. It must end after its start, {format_time(start)}.")
    if start > trace.duration:
        raise TimeloomError(
            f"the window starts at {format_time(start)}, but the trace ends at "
            f"{format_time(trace.duration)}. Times count from the start of the trace."
        )
    return selection


def regions_in_module(trace: Trace, name: str) -> Flags:
    """A module is named by its path, its file name, or that name up to a dot (`libc` for `libc.so.6`).

    A Python package has all that is below it, with its extensions and the libraries that it brings.
    """
    modules = {region.module for region in trace.regions if region.module}
    found = {path for path in modules if name in (path, module_name(path))}
    found = found or {path for path in modules if module_name(path).startswith(f"{name}.")}
    below = {each for each in set(import_names(trace)) if each and f"{each}.".startswith(f"{name}.")}
    if not found and not below:
        known = {own or module_name(r.module) for r, own in zip(trace.regions, packages(trace), strict=True)}
        close = get_close_matches(
            name, {*known, *import_names(trace)} - {""}
        )  # Python programs have hundreds.
        names = some([*close, *sorted(known.difference(close, [""]))]) or "none"
        raise TimeloomError(f"{trace.path} has no module {name!r}. Its modules are: {names}.")
    regions = zip(trace.regions, import_names(trace), strict=True)
    return np.array([region.module in found or imported in below for region, imported in regions])
