"""Each thread's wall-clock time, split by kind. docs/parallel.md gives the rules."""

from dataclasses import replace

import numpy as np

from timeloom.formats.base.arrays import Flags, Ints, sum_by_key
from timeloom.formats.model import NONE, TIME, Basis, State, TrackKind, TransferKind
from timeloom.formats.profiles.accounts import NEGLIGIBLE
from timeloom.formats.profiles.kinds import TimeKind, waits_and_kinds
from timeloom.formats.profiles.ledger import ratio
from timeloom.formats.profiles.sampled_time import cpu_samples, time_in_state
from timeloom.formats.profiles.totals import by_thread
from timeloom.formats.profiles.transfers import recorded_transfers
from timeloom.formats.profiles.waiting import openmp_workers
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.formats.store.schema import PathSums, StackSums

_OUTSIDE = len(TimeKind)  # Until it is settled: the kind of the time outside all logged calls.


class Logged:
    """Rows of logged time. A counted call's is added where it belongs, and taken from its logged caller."""

    def __init__(self, trace: Trace, selection: Selection) -> None:
        timed = any(metric.name == TIME and metric.form == "calls" for metric in trace.metrics)
        selection = replace(selection, metric=TIME) if timed else replace(selection, threads=[])
        threads, sums = by_thread(trace, PathSums, selection)
        moves = recorded_transfers(trace, selection)
        counted, blocked = moves.kind == TransferKind.COUNTED, moves.kind == TransferKind.OFF_CPU
        # Rows of thread, path, time, and 0 for a logged call, 1 for a counted one or 2 for being blocked.
        self.threads, paths, self.times, self.source = np.hstack(
            [
                [threads, sums.path, sums.exclusive, 0 * threads],
                np.array([moves.thread, moves.path, moves.time, counted])[:, counted],
                np.array([moves.thread, moves.source_path, -moves.time, counted])[:, counted],
                np.array([moves.thread, moves.source_path, moves.time, 2 * blocked])[:, blocked],
            ]
        )
        placed = paths != NONE
        tree, paths[placed] = trace.paths.part(paths[placed])
        waits, kinds = waits_and_kinds(trace, tree)
        self.waits, self.kinds = waits[paths], np.where(placed, kinds[paths], _OUTSIDE)

    def by_kind(self, trace: Trace, source: int) -> Ints:
        table, own = np.zeros((_OUTSIDE + 1, trace.thread_count), np.int64), self.source == source
        np.add.at(table, (self.kinds[own], self.threads[own]), self.times[own])
        return table

    def in_mpi(self) -> Ints:
        """Rows of an MPI call's region and its time."""
        own = (self.kinds == TimeKind.MPI) & (self.source < 2)
        return sum_by_key(np.array([self.waits, self.times])[:, own])


def _sampled(trace: Trace, selection: Selection) -> Ints:
    """The CPU time of each kind and thread."""
    table = np.zeros((len(TimeKind), trace.thread_count))
    if found := cpu_samples(trace, selection):
        threads, sums = by_thread(trace, StackSums, found[0])
        tree, nodes = trace.stacks.part(sums.stack)
        np.add.at(table, (waits_and_kinds(trace, tree)[1][nodes], threads), sums.value * found[1])
    return np.rint(table).astype(np.int64)


def _having(trace: Trace, kind: TrackKind) -> Flags:
    return np.bincount(trace.track_rows.thread[trace.track_rows.kind == kind], None, trace.thread_count) > 0


def time_by_kind(trace: Trace, selection: Selection) -> tuple[Ints, Basis]:
    """A row for each TimeKind, and a column for each thread. A column adds up to its thread's life."""
    life = np.diff(trace.lifetimes.clip(*selection.window), axis=0)[0]
    if selection.threads is not None:
        life *= np.isin(np.arange(life.size), selection.threads)
    logged = Logged(trace, selection)
    table, counted, blocked = (logged.by_kind(trace, source) for source in range(3))
    logs = _having(trace, TrackKind.REGIONS) & np.isin(np.arange(life.size), logged.threads)
    life = np.maximum(life, table.sum(axis=0))
    table = (table + counted).clip(0)
    table[_OUTSIDE] = 0
    if (over := table.sum(axis=0) > life).any():  # Beats can claim too much.
        table[:, over] = table[:, over] * ratio(life, table.sum(axis=0))[over]
    table[_OUTSIDE] = life - table.sum(axis=0)

    asleep = time_in_state(trace, selection, State.BLOCKED)
    if trace.store.version == 1:  # It does not say where a thread was blocked, so waits are taken first.
        blocked[TimeKind.IDLE] = np.minimum(asleep, table[TimeKind.MPI : _OUTSIDE].sum(axis=0))
        blocked[TimeKind.COMPUTE] = (asleep - blocked[TimeKind.IDLE] - table[_OUTSIDE]).clip(0)
    blocked[_OUTSIDE] = np.where(openmp_workers(trace), life, asleep - blocked[:_OUTSIDE].sum(axis=0))
    for kind in (TimeKind.COMPUTE, _OUTSIDE):
        idle = blocked[kind].clip(0, table[kind])
        table[kind] -= idle
        table[TimeKind.IDLE] += idle
    table[TimeKind.COMPUTE] += table[_OUTSIDE]
    table, basis = table[:_OUTSIDE], _basis(np.abs(counted[TimeKind.MPI : _OUTSIDE]), life, "estimated")

    # Where no call was logged, samples say how the thread ran; and with no states, for how long.
    sampled = ~logs & _having(trace, TrackKind.SAMPLES) & ~openmp_workers(trace)
    if sampled.any():
        samples, before = _sampled(trace, replace(selection, metric=None))[:, sampled], table.copy()
        total, known = samples.sum(axis=0), _having(trace, TrackKind.STATES)[sampled]
        ran = np.where(known, table[TimeKind.COMPUTE, sampled], total)
        table[:, sampled] = samples * ratio(ran, total)
        table[TimeKind.COMPUTE, sampled] += ran - table[:, sampled].sum(axis=0)
        table[TimeKind.IDLE, sampled] += (life[sampled] - ran).clip(0)
        basis = _basis(np.abs(table - before), life, "sampled", basis)
    return table, basis


def _basis(doubtful: Ints, life: Ints, basis: Basis, otherwise: Basis = "exact") -> Basis:
    return basis if doubtful.sum() > NEGLIGIBLE * life.sum() else otherwise
