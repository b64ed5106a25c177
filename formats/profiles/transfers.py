"""What logged calls' exclusive time holds that is not their own work, as the trace records or implies it."""

from typing import NamedTuple

import numpy as np

from timeloom.formats.arrays import Ints
from timeloom.formats.model import NONE, PROBE_INDEX, UNLOGGED, RegionKind, TrackKind, TransferKind
from timeloom.formats.profiles.ledger import Ledger, Reals, ratio
from timeloom.formats.profiles.sampled_time import cpu_samples, logged_callers
from timeloom.formats.selection import Selection
from timeloom.formats.totals import totals_by_track
from timeloom.formats.trace import Trace

_ENOUGH_SAMPLES = 100


class Transfers(NamedTuple):
    """A Transfer's columns, with its thread and its time."""

    thread: Ints
    kind: Ints
    source_path: Ints
    source_region: Ints
    path: Ints
    region: Ints
    time: Ints


def by_thread(trace: Trace, name: str, selection: Selection, *kinds: TrackKind) -> Ints:
    """Rows of a summary, each led by its thread. With no `kinds`, those of the selection's metric."""
    tracks = np.concatenate([selection.tracks(trace, kind) for kind in kinds or [None]])
    rows = totals_by_track(trace, name, tracks, *selection.window)
    return np.vstack([trace.track_rows[0, rows[0]], rows[1:]])


def recorded_transfers(trace: Trace, selection: Selection) -> Transfers:
    threads, transfers, times = by_thread(trace, "moved", selection, TrackKind.TRANSFERS, TrackKind.OFF_CPU)
    return Transfers(threads, *trace.transfers[:, transfers], times)  # type: ignore[call-arg]


def times_counted_calls(trace: Trace) -> bool:
    """Format 1 does not, and nor does a run whose counted calls were over before the first beat."""
    return bool(np.isin(trace.transfers[0], (TransferKind.COUNTED, TransferKind.PROBE)).any())


class CallCosts(NamedTuple):
    """What recording costs beyond its transfers. Beats see a native hook, but not the way into it and out."""

    logged: Reals  # For each region, the ns of a logged call.
    counted: Reals  # The same for a counted one.
    excluded: float  # For each ns of a transfer for the hooks of an excluded function.
    overlap: float  # The share of the transfers for hooks that was really the program's.


def sampled_probe_time(trace: Trace) -> tuple[float, int] | None:
    """The CPU time that samples found in the probe, and their number. None if the run's are few, or lost."""
    lost = any(notice.name.startswith("samples-") for notice in trace.notices)
    if lost or not (sampled := cpu_samples(trace, Selection())):
        return None
    _, stacks, samples, values = by_thread(trace, "stacks", sampled[0])
    ours = trace.stacks.region[stacks] == PROBE_INDEX
    found = float(values[ours].sum() * sampled[1]), int(samples[ours].sum())
    return found if samples.sum() >= _ENOUGH_SAMPLES else None


def _call_costs(trace: Trace) -> CallCosts:
    """Samples know this program better than calibration does, so where there are some they set the sum."""
    known, kinds = trace.run.call_costs, np.array([region.kind for region in trace.regions])
    native, python, hooks = (
        kinds == RegionKind.NATIVE,
        kinds == RegionKind.PYTHON,
        known.get("native hooks", 0.0),
    )
    logged = np.where(python, known.get("python", 0), known.get("native", 0) + hooks * native)
    logged = np.where(trace.probed, known.get("uprobe", 0), logged)
    counted = np.where(python, known.get("python counted", 0), known.get("native counted", 0.0) * ~native)
    moves = recorded_transfers(trace, Selection())
    seen = moves.time * (moves.kind == TransferKind.PROBE)
    if not seen.any() or (sampled := sampled_probe_time(trace)) is None:
        return CallCosts(logged, counted + hooks * native, hooks / (known.get("native counted") or np.inf), 0)
    _, regions, calls = by_thread(trace, "regions", Selection(), TrackKind.REGIONS)[:3]
    beyond = max(0, sampled[0] - calls @ (logged * native)[regions]) / seen.sum() - 1
    _, regions, _, calls = by_thread(trace, "unlogged", Selection(), TrackKind.COUNTS)
    each = max(0, beyond) * seen[moves.region == NONE].sum() / max(1, calls[native[regions]].sum())
    return CallCosts(logged, counted + each * native, max(0, beyond), max(0, -beyond))


def call_costs(trace: Trace) -> CallCosts:
    return trace.remembered("call costs", None, lambda: _call_costs(trace))


def implied_transfers(trace: Trace, selection: Selection, costs: CallCosts) -> Transfers:
    """For counted calls that were not timed: by the samples, or else as if they were like the logged ones."""
    threads, regions, callers, calls = by_thread(trace, "unlogged", selection, TrackKind.COUNTS)
    _, logged, logged_calls, exclusive, _, callees, _ = by_thread(
        trace, "regions", Selection(), TrackKind.REGIONS
    )
    own = (exclusive - (logged_calls + callees) * costs.logged[logged] / 2).clip(0)
    each = ratio(*(np.bincount(logged, column, len(trace.regions)) for column in (own, logged_calls)))
    times = calls * (each + costs.counted / 2)[regions]
    native = np.array(
        [trace.regions[region].kind == RegionKind.NATIVE for region in regions.tolist()], np.bool_
    )
    hooks = calls * native * trace.run.call_costs.get("native counted", 0.0)
    if sampled := cpu_samples(trace, selection):
        in_function, in_probe = _sampled(
            trace, selection, *sampled, costs, np.array([threads, regions, calls * native])
        )
        times, hooks = np.where(native, in_function, times), in_probe
    kinds, nowhere = (
        np.repeat([TransferKind.COUNTED, TransferKind.PROBE], calls.size),
        np.full(2 * calls.size, NONE),
    )
    times = np.rint(np.append(times, hooks)).astype(np.int64)
    return Transfers(
        np.tile(threads, 2),
        kinds,
        nowhere,
        np.tile(callers, 2),
        nowhere,
        np.append(regions, 0 * regions + NONE),
        times,
    )


def _sampled(
    trace: Trace, selection: Selection, samples: Selection, ns: float, costs: CallCosts, counted: Ints
) -> tuple[Reals, Reals]:
    """For rows of thread, region and counted calls: their time by the samples, and the probe's."""
    threads, stacks, _, values = by_thread(trace, "stacks", samples)
    tree, nodes = trace.stacks.part(stacks)
    owners = np.where(tree.region == PROBE_INDEX, PROBE_INDEX, logged_callers(trace, tree))[nodes]
    logged = by_thread(trace, "regions", selection, TrackKind.REGIONS)
    probe = (logged[2] + logged[5]) * costs.logged[logged[1]] / 2
    found = []
    for keys, seen, explained in (
        (counted[1], np.array([threads, owners]), (logged[:2], (logged[3] - probe).clip(0))),
        (
            0 * counted[1] + PROBE_INDEX,
            np.array([threads, owners]),
            (np.array([logged[0], 0 * logged[1] + PROBE_INDEX]), probe),
        ),
    ):
        pairs = np.array([counted[0], keys])
        ledger = Ledger(pairs)
        rest = (
            ledger.sums(seen[:, owners != NONE], values[owners != NONE] * ns) - ledger.sums(*explained)
        ).clip(0)
        found.append(counted[2] * ratio(rest, ledger.sums(pairs, counted[2]))[ledger.lines(pairs)])
    return found[0], found[1]


def transfers(trace: Trace, selection: Selection, costs: CallCosts) -> Transfers:
    """With [unlogged] as the region for the time outside all calls."""
    found = recorded_transfers(trace, selection)
    if trace.counted_calls and not times_counted_calls(trace):
        found = Transfers(*np.hstack([found, implied_transfers(trace, selection, costs)]))
    outside = trace.regions.index(UNLOGGED)
    return found._replace(source_region=np.where(found.source_region == NONE, outside, found.source_region))
