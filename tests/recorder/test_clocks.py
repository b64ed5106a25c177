"""Time namespaces, and steps of the TSC. The steps are written into real spools."""

import random
import shutil

import numpy as np
import pytest
from sampling import plan_for
from spools import blocks_of, sealed
from support import TIMELOOM, lacking, rows_by_name, run, timeloom, timeloom_json

from timeloom.formats.profiles.profile import Selection, profile
from timeloom.formats.query.trace import Trace
from timeloom.formats.spool import blocks
from timeloom.formats.spool.blocks import Kind
from timeloom.formats.spool.clock import Clock
from timeloom.formats.spool.folder import Spool
from timeloom.formats.spool.reader import build_trace
from timeloom.workflows.record.command import Launch, RecordOptions

PHASES = "first", "second", "third"
MS = 1_000_000


@pytest.fixture(scope="module")
def phases(build):
    return build("phases.c", "-O1", "-finstrument-functions")


@pytest.mark.parametrize(("inside", "offset"), [("both", -10), ("both", 1000), ("program", 1000)])
@pytest.mark.parametrize("clock", ["tsc", "monotonic"])
def test_in_a_time_namespace_each_phase_has_its_samples(phases, tmp_path, monkeypatch, inside, offset, clock):
    monkeypatch.setenv("TIMELOOM_CLOCK", clock)
    plan_for()
    unshare = "unshare", "--time", "--fork", f"--monotonic={offset}"
    if run(*unshare, "true", status=None).returncode:
        lacking("a time namespace needs a privilege")
    outer, inner = (unshare, ()) if inside == "both" else ((), unshare)
    path = tmp_path / "run.h5"
    timeloom("record", "-e", "cpu-clock", "-o", path, "--", *inner, phases, 0.1, command=(*outer, TIMELOOM))
    sampled = rows_by_name(timeloom_json("profile", path, "--metric", "cpu-clock"))
    logged, info = rows_by_name(timeloom_json("profile", path)), timeloom_json("info", path)
    for name in PHASES:
        assert 70 * MS < sampled[name]["inclusive"] < logged[name]["inclusive"] + 10 * MS
    assert info["complete"] and logged["main"]["inclusive"] <= info["duration"] < 9000 * MS


class _Unfollowed(Launch):
    def follow(self, spool):
        """Only the spool is wanted."""


@pytest.fixture(scope="module", params=[False, True], ids=["logged", "summary"])
def spool(request, phases, tmp_path_factory):
    spool = Spool(tmp_path_factory.mktemp("steps"))
    options = RecordOptions([str(phases), "0.1"], sample=False, throttle=False, summarize=request.param)
    assert _Unfollowed(options).run(spool) == 0
    return spool


def unpacked(data, count):
    values, value, shift = [], 0, 0
    for byte in data:
        value, shift = value | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            values.append(value)
            value = shift = 0
    return values[:count]


def packed(values):
    data = bytearray()
    for value in values:
        while value >= 0x80:
            data.append(value & 0x7F | 0x80)
            value >>= 7
        data.append(value)
    return bytes(data)


class Step:
    """Rewrites blocks as if the TSC had stepped. If it `stands`, no thread's ticks ever fall."""

    def __init__(self, at, size, stands):
        self.at, self.size, self.stands = at, size, stands
        self.since = 0

    def moved(self, ticks):
        return ticks + self.size * (ticks > self.at)

    def of_thread(self, ticks):
        return max(self.moved(ticks), min(ticks, self.at)) if self.stands else self.moved(ticks)

    def events(self, body):
        stream, ticks, count = blocks.EVENTS.unpack_from(body)
        values = unpacked(body[blocks.EVENTS.size :], 2 * count)
        pieces = [(self.of_thread(ticks), [])]
        for code, delta in zip(values[::2], values[1::2], strict=True):
            delta, ticks = self.of_thread(ticks + delta) - self.of_thread(ticks), ticks + delta
            if delta < 0:
                pieces.append((self.moved(ticks), []))
            pieces[-1][1].extend([code, max(0, delta)])
        return [blocks.EVENTS.pack(stream, start, len(rest) // 2) + packed(rest) for start, rest in pieces]

    def tree(self, body):
        stream, start, end, since, current, new, rows = blocks.TREE.unpack_from(body)
        values = unpacked(body[blocks.TREE.size :], 2 * new + 3 * rows)
        if rows and self.since <= self.at < since and self.size > 0:
            values[max(range(2 * new + 2, len(values), 3), key=values.__getitem__)] += self.size
        self.since = since if rows else self.since
        times = self.moved(start), self.moved(end), self.of_thread(since)
        return [blocks.TREE.pack(stream, *times, current, new, rows) + packed(values)]

    def rewritten(self, kind, body):
        if kind in (Kind.EVENTS, Kind.TREE):
            return self.events(body) if kind == Kind.EVENTS else self.tree(body)
        words = np.frombuffer(body, np.int64).copy()
        if (place := {Kind.CLOCK: 0, Kind.BEGIN: 1, Kind.END: 1}.get(kind)) is not None:
            words[place] = self.moved(int(words[place]))
        return [words.tobytes()]


def figures(spool, path):
    build_trace(spool, path)
    with Trace(path) as trace:
        rows = profile(trace, Selection(metric="time")).rows
        return {row.name: (row.calls, row.inclusive) for row in rows if row.calls}, trace.complete


def stepped(spool, folder, runs, stands=False):
    """The step is halfway through, and `runs` times as long as the run."""
    original = blocks_of(spool.events.read_bytes())
    readings = [blocks.CLOCK.unpack(body)[0] for kind, body in original if kind == Kind.CLOCK]
    step = Step((readings[0] + readings[-1]) // 2, int(runs * (readings[-1] - readings[0])), stands)
    copy = Spool(shutil.copytree(spool.folder, folder / "copy.spool"))
    copy.events.write_bytes(
        sealed((kind, new) for kind, old in original for new in step.rewritten(kind, old))
    )
    return figures(copy, folder / "stepped.h5")


@pytest.mark.parametrize("runs", [10_000, 0.4, -0.4, -20])
def test_a_step_of_the_tsc_changes_no_figure(spool, tmp_path, runs):
    (right, _), (found, complete) = figures(spool, tmp_path / "right.h5"), stepped(spool, tmp_path, runs)
    assert complete and found.keys() == right.keys()
    for name, (calls, inclusive) in right.items():
        assert found[name] == (calls, pytest.approx(inclusive, rel=0.02)), name


def test_times_that_stood_still_after_a_step_back_are_said_to_be_missing(spool, tmp_path):
    (right, _), (found, complete) = figures(spool, tmp_path / "right.h5"), stepped(spool, tmp_path, -20, True)
    assert not complete and found["step"][0] == right["step"][0]


@pytest.mark.parametrize("seed", range(4))
def test_recent_ticks_have_their_time_through_many_steps_and_readings(seed):
    chance, clock, offset = random.Random(seed), Clock(), 1 << 55
    for reading in range(5000):
        time, before = reading * 5 * MS, offset
        if reading % 400 == 1 + seed * 20:  # With the first seed, even in the first interval.
            offset += chance.choice([1, -1 if reading > 1 else 1]) * chance.randrange(10**8, 10**13)
        clock.add(3 * time + offset, time)
        if reading > 5:
            for at, shift in (time - 4 * MS, before), (time - MS, offset):
                assert clock.time(3 * at + shift) == pytest.approx(at, abs=1000)
    assert clock.tick_ns == pytest.approx(1 / 3)
