"""However a recording's beats and samples fall, its profiles add up and agree with each other."""

from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from fuzzing import cases
from synthetic import add_events, add_samples, plain_calls, random_events

from timeloom.analysis.calls.calls import percentile
from timeloom.formats.build.builder import Builder
from timeloom.formats.model import NONE, PROBE, Metric, Region, RegionKind, State, Transfer, TransferKind
from timeloom.formats.profiles.ledger import shared_out
from timeloom.formats.profiles.profile import Selection, profile, ranked
from timeloom.formats.query.trace import Trace

COSTS = {"native": 9, "native counted": 4, "native hooks": 2, "python": 30, "python counted": 20}


def open_at(events, time):
    return [
        name for start, end, _, name in sorted(plain_calls(events), key=lambda c: c[2]) if start <= time < end
    ]


def write_thread(builder, chance, tid, region):
    """Logged calls, and below them counted calls whose beats and samples are at odds."""
    thread, events = builder.thread("host", 1, tid), random_events(chance.random(), 80, deepest=4)
    add_events(builder, thread, events, **region)
    times, samples = sorted(chance.choices(range(events[0][0], events[-1][0]), k=30)), []
    for start, end in pairwise(times):
        names, counted = open_at(events, start), chance.choices("efxy", k=chance.randrange(1, 3))
        paths, regions = [NONE], [NONE]
        for name in names + counted:
            regions.append(builder.region(Region(name, **region)))
            paths.append(builder.path(paths[-1], regions[-1]))
        source, below = (paths[len(names)], regions[len(names)]), slice(len(names) + 1, None)
        calls = chance.choices(range(1, 20), k=len(counted))
        builder.add_counts(
            thread, (start, end), paths[below], regions[below], [source[1]] * len(calls), calls
        )
        moves = [Transfer(TransferKind.COUNTED, *source, paths[-1], regions[-1])]
        moves += [Transfer(kind, *source) for kind in (TransferKind.PROBE, TransferKind.STALL)]
        amounts = [chance.randrange(1 + (end - start) // share) for share in (1, 2, 9)]
        builder.add_transfers(thread, end, [end - start] * 3, list(map(builder.transfer, moves)), amounts)
        samples.append(
            (start, end - start + 1, names + chance.choice([[], ["libc"], [PROBE], counted]) or ["libc"])
        )
    add_samples(builder, thread, builder.metric(Metric("cpu-clock", "ns", "sampled")), samples, **region)
    builder.add_states(thread, times, [*chance.choices(list(State), k=len(times) - 1), NONE])


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    found, folder = [], tmp_path_factory.mktemp("accounts")
    for number, (label, chance) in enumerate(cases("accounts", 12)):
        with Builder(folder / f"{number}.h5") as builder:
            builder.settle(0)
            builder.run.call_costs = COSTS
            for tid in (1, 2):
                write_thread(builder, chance, tid, {"line": 1, "kind": RegionKind(number % 2)})
        found.append((label, chance, folder / f"{number}.h5"))
    return found


def selections(chance, trace, metric):
    yield Selection(metric)
    for _ in range(4):
        start, end = sorted(chance.sample(range(trace.duration), 2))
        yield Selection(metric, start=start, end=end, threads=chance.choice([None, [0], [1]]))


def test_time_adds_up_to_the_threads_lives_in_every_grouping(recordings):
    for label, chance, path in recordings:
        with Trace(path) as trace:
            for selection in selections(chance, trace, "time"):
                lives = trace.lifetimes[:, selection.threads or [0, 1]].clip(*selection.window)
                flat, paths = (profile(trace, selection, by) for by in ("function", "path"))
                totals = {
                    profile(trace, selection, by).total for by in ("function", "path", "module", "thread")
                }
                assert totals == {int(np.diff(lives, axis=0).sum())}, label
                assert all(
                    0 <= row.waiting <= row.exclusive <= row.inclusive for row in flat.rows + paths.rows
                ), label
                assert all(row.inclusive <= flat.total for row in flat.rows), label
                by_path = Counter()
                for row in paths.rows:
                    by_path[row.name] += row.exclusive
                assert +by_path == +Counter({row.name: row.exclusive for row in flat.rows}), label


def test_only_what_was_left_as_it_was_logged_is_called_exact(recordings):
    for label, _, path in recordings:
        with Trace(path) as trace:
            logged = {
                row.name: row.exclusive for row in profile(trace, Selection("time", as_logged=True)).rows
            }
            rows = profile(trace, Selection("time")).rows
            assert all(row.basis == "estimated" for row in rows if row.throttled), label
            for row in (row for row in rows if row.basis == "exact" and row.name in logged):
                assert row.exclusive <= logged[row.name], label
            parts = [line.part for line in ranked(trace, Selection("time")).lines]
            assert parts == sorted(parts), label


def test_handing_samples_to_throttled_functions_loses_none(recordings):
    for label, chance, path in recordings:
        with Trace(path) as trace:
            for selection in selections(chance, trace, "cpu-clock"):
                stored = profile(trace, Selection(**vars(selection) | {"as_logged": True}))
                for by in ("function", "path", "line"):
                    result = profile(trace, selection, by)
                    assert (result.total, result.total_samples) == (stored.total, stored.total_samples), label
                    assert all(row.exclusive >= 0 for row in result.rows), label
                paths = [row.path for row in profile(trace, selection, "path").rows]
                assert len(paths) == len(set(paths)), label


def test_shares_are_whole_and_in_proportion():
    for label, chance in cases("shares", 100):
        totals, groups = (
            np.array(chance.choices(range(1000), k=3)),
            np.array([0, 1, 2, *chance.choices(range(3), k=9)]),
        )
        weights = np.array([chance.random() for _ in groups])
        parts = shared_out(totals, groups, weights)
        assert np.bincount(groups, parts).tolist() == totals.tolist(), label
        assert (
            np.abs(parts - weights * (totals / np.bincount(groups, weights))[groups]).max() < groups.size
        ), label


def test_unseen_calls_weigh_as_copies_of_the_quick_ones():
    for label, chance in cases("percentiles", 200):
        quick, slow = (
            chance.choices(span, k=chance.randrange(1, 9)) for span in (range(50), range(10**7, 10**8))
        )
        copies, percent = chance.randrange(4), chance.randrange(1, 101)
        counts, every = (
            np.array(np.unique(quick + slow, return_counts=True)),
            sorted(quick * (1 + copies) + slow),
        )
        counts = np.vstack([counts, 0 * counts])
        assert (
            percentile(counts, percent, copies * len(quick)) == every[-(-len(every) * percent // 100) - 1]
        ), label
