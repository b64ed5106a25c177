import os
import random
import re
import shutil
import sys
from collections import Counter
from contextlib import contextmanager

import _otf2
import numpy as np
import otf2
import pytest
from support import require, run

from timeloom.analysis.counters import steps
from timeloom.formats.base.arrays import FOREVER
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.model import Lane, LaneKind, LinkKind, TrackKind
from timeloom.formats.opening import open_any
from timeloom.formats.profiles.profile import profile
from timeloom.formats.query.links import link_batches
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.streams import batches
from timeloom.formats.store.schema import Links, Readings


class Made:
    """An archive from the package's own writer, with a thread for each rank."""

    def __init__(self, writer, ranks):
        self.writer, self.define = writer, writer.definitions
        self.locations = []
        for rank in range(ranks):
            node = self.define.system_tree_node(f"host{rank}", class_name="node")
            process = self.define.location_group(f"rank {rank}", system_tree_parent=node)
            self.locations.append(self.define.location("main", group=process))
        self.ranks = [writer.event_writer_from_location(location) for location in self.locations]
        self._group("all", otf2.GroupType.COMM_LOCATIONS, range(ranks))

    def _group(self, name, kind, ranks):
        members = [self.locations[rank] for rank in ranks]
        return self.define.group(name, group_type=kind, paradigm=otf2.Paradigm.MPI, members=members)

    def comm(self, *ranks):
        return self.define.comm(str(ranks), self._group(str(ranks), otf2.GroupType.COMM_GROUP, ranks))

    @contextmanager
    def call(self, rank, name, start, end):
        self.ranks[rank].enter(start, self.define.region(name))
        yield self.ranks[rank]
        self.ranks[rank].leave(end, self.define.region(name))

    def calls(self, rank, count):
        for step in range(count):
            with self.call(rank, "step", 1000 * step, 1000 * step + 7):
                pass


@contextmanager
def making(folder, ranks=1, rate=10**9):
    with otf2.writer.open(str(folder / "made"), timer_resolution=rate, chunk_size_events=1 << 18) as writer:
        yield Made(writer, ranks)


def opened(folder):
    return open_any(folder / "made" / "traces.otf2")


def figures(trace, column="exclusive", **selection):
    return {row["name"]: row[column] for row in profile(trace, Selection(**selection)).records()}


def links(trace, kind=LinkKind.MESSAGE):
    found = Links.joined(list(link_batches(trace, (0, FOREVER))))
    found = found.where(found.kind == kind)
    return sorted(zip(found.source, found.start, found.target, found.waiting, found.end, strict=True))


def notices(trace):
    return {notice.name: count for notice, count in trace.notices.items()}


def test_a_fresh_eztrace_trace_has_the_calls_that_otf2_print_shows(build, tmp_path):
    ring = build("ring.c", "-O2", compiler="mpicc.openmpi")
    launch = require("mpirun.openmpi"), "--allow-run-as-root", "--oversubscribe", "-np", 2
    run(*launch, require("eztrace"), "-t", "openmpi", ring, 5, 10, cwd=tmp_path)
    (anchor,) = tmp_path.glob("*/*.otf2")
    printed = run(require("otf2-print"), anchor).stdout
    spent = Counter()
    for kind, time, name in re.findall(r'^(ENTER|LEAVE) +\d+ +(\d+) +Region: "(MPI_\w+)"', printed, re.M):
        spent[name] += int(time) if kind == "LEAVE" else -int(time)
    with open_any(anchor) as trace:
        assert [thread.rank for thread in trace.threads] == [0, 1]
        for name in ("MPI_Sendrecv", "MPI_Allreduce"):
            assert (figures(trace, "calls")[name], figures(trace)[name]) == (10, spent[name])
        assert trace.complete and "unmatched_collectives" not in notices(trace)


def test_huge_timestamps_at_an_odd_rate_keep_their_nanoseconds(tmp_path):
    rate, start = 2_095_197_216, 2**63 + 12345
    with making(tmp_path, rate=rate) as made, made.call(0, "work", start, start + 3 * rate + 21):
        pass
    with opened(tmp_path) as trace:
        assert figures(trace) == {"work": 3_000_000_010}
        assert (trace.threads[0].host, trace.duration) == ("host0", 3_000_000_010)


def test_a_locations_clock_offsets_and_mappings_apply(tmp_path):
    with making(tmp_path, 2) as made:
        with made.call(0, "first", 0, 1000), made.call(1, "first", 100, 200):
            second = made.define.region("second")
        local = made.ranks[1]._def_handle
        for time in (0, 1000):
            _otf2.DefWriter_WriteClockOffset(local, time, 500, 0.0)
        mapping = _otf2.IdMap_CreateFromUint64Array([second._ref], False)
        _otf2.DefWriter_WriteMappingTable(local, _otf2.MAPPING_REGION, mapping)
    with opened(tmp_path) as trace:
        assert figures(trace) == {"first": 1000, "second": 100}
        assert (trace.threads[1].start, trace.threads[1].end) == (600, 700)


def test_receives_match_in_the_order_of_posting_through_the_communicators_group(tmp_path):
    with making(tmp_path, 3) as made:
        pair = made.comm(2, 0)
        sender, receiver = made.ranks[0], made.ranks[2]
        sender.mpi_isend(0, 0, pair, 7, 8, 1)
        sender.mpi_request_cancelled(1, 1)
        sender.mpi_send(10, 0, pair, 7, 8)
        sender.mpi_isend(20, 0, pair, 7, 8, 1)
        sender.mpi_send(30, 0, pair, 99, 8)
        receiver.mpi_irecv_request(5, 1)
        with made.call(2, "MPI_Recv", 6, 41):
            receiver.mpi_recv(40, 1, pair, 7, 8)
        with made.call(2, "MPI_Wait", 50, 61):
            receiver.mpi_irecv(60, 1, pair, 7, 8, 1)
        made.calls(1, 1)
    with opened(tmp_path) as trace:
        assert links(trace) == [(0, 10, 2, 50, 60), (0, 20, 2, 6, 40)]
        assert notices(trace) == {"unmatched_sends": 1}


def test_collectives_link_whoever_was_waited_for(tmp_path):
    with making(tmp_path, 3) as made:
        world = made.comm(2, 1, 0)
        for rank, writer in enumerate(made.ranks):
            for start, operation in ((0, otf2.CollectiveOp.BARRIER), (100, otf2.CollectiveOp.BCAST)):
                writer.mpi_collective_begin(start + 10 * rank)
                writer.mpi_collective_end(start + 50, operation, world, 1, 0, 0)
    with opened(tmp_path) as trace:
        expected = [(1, 110, 0, 100, 150), (2, 20, 0, 0, 50), (2, 20, 1, 10, 50)]
        assert links(trace, LinkKind.COLLECTIVE) == expected


@pytest.mark.parametrize(("steps", "reading_first"), [((0, 0, 1, 50), True), ((1, 50), False)])
def test_counters_go_to_the_calls_in_which_they_grew(tmp_path, steps, reading_first):
    chance, expected = random.Random(1), Counter()
    with making(tmp_path) as made:
        options = {"metric_mode": otf2.MetricMode.ACCUMULATED_START, "value_type": otf2.Type.UINT64}
        member = made.define.metric_member("cycles", unit="#", **options)
        cycles = made.define.metric_class([member], occurrence=otf2.MetricOccurrence.SYNCHRONOUS_STRICT)
        writer, stack, time, total = made.ranks[0], [], 0, 2**60
        while time < 100_000 or stack:
            time += chance.choice(steps)
            total += (growth := chance.randrange(1000))
            if stack:
                expected[stack[-1]] += growth
            if reading_first:
                writer.metric(time, cycles, [total])
            if not stack or (len(stack) < 5 and chance.random() < 0.5):
                stack.append(chance.choice("abcd"))
                writer.enter(time, made.define.region(stack[-1]))
            else:
                writer.leave(time, made.define.region(stack.pop()))
            if not reading_first:
                writer.metric(time, cycles, [total])
    with opened(tmp_path) as trace:
        assert figures(trace, metric="cycles") == expected
        assert set(notices(trace)) == ({"spread_events"} if reading_first else set())


def test_samples_hang_under_the_calls_of_an_unwinding_trace(tmp_path):
    with making(tmp_path) as made:
        outer = made.define.calling_context(made.define.region("main"), None, None)
        inner = made.define.calling_context(made.define.region("leaf"), None, outer)
        mode = otf2.InterruptGeneratorMode.TIME
        timer = made.define.interrupt_generator("timer", mode, otf2.Base.DECIMAL, -6, 10)
        made.ranks[0].calling_context_enter(0, outer, 1)
        made.ranks[0].calling_context_sample(5, inner, 1, timer)
        made.ranks[0].calling_context_leave(9, outer)
    with opened(tmp_path) as trace:
        assert figures(trace, metric="timer", column="inclusive") == {"main": 10_000, "leaf": 10_000}
        assert figures(trace, metric="time") == {"main": 5, "leaf": 4}
        assert trace.default_metric.basis == "sampled"


def test_the_time_and_counters_between_wrapped_calls_go_to_the_sampled_frames(tmp_path):
    with making(tmp_path) as made:
        define, writer = made.define, made.ranks[0]
        main = define.calling_context(define.region("main"), None, None)
        solve = define.calling_context(define.region("solve"), None, main)
        mpi = define.calling_context(define.region("MPI_Barrier", paradigm=otf2.Paradigm.MPI), None, solve)
        timer = define.interrupt_generator(
            "timer", otf2.InterruptGeneratorMode.TIME, otf2.Base.DECIMAL, -9, 10
        )
        options = {"metric_mode": otf2.MetricMode.ACCUMULATED_START, "value_type": otf2.Type.UINT64}
        member = define.metric_member("cycles", unit="#", **options)
        cycles = define.metric_class([member], occurrence=otf2.MetricOccurrence.SYNCHRONOUS_STRICT)
        for time in range(0, 1001, 10):
            writer.metric(time, cycles, [3 * time])
            if time % 100 == 90:
                writer.calling_context_enter(time, mpi, 2)
            elif time % 100 or not time:
                writer.calling_context_sample(time, solve, 1, timer)
            else:
                writer.calling_context_leave(time, mpi)
        writer.program_end(1000, 3)
    with opened(tmp_path) as trace:
        assert figures(trace, metric="time") == {"main": 0, "solve": 900, "MPI_Barrier": 100}
        assert figures(trace, metric="cycles") == {"main": 0, "solve": 2700, "MPI_Barrier": 300}
        assert figures(trace, "calls", metric="time")["MPI_Barrier"] == 10
        assert (trace.run.exit_status, trace.warnings) == (3, [])


@pytest.mark.parametrize("name", ["hip-power-metrics", "mpi-ping-pong-papi"])
def test_every_counter_of_a_real_archive_has_the_readings_that_otf2_print_shows(corpus, name):
    (anchor,) = (corpus / "otf2" / name).rglob("*.otf2")
    clock = run(require("otf2-print"), "-G", anchor).stdout
    rate, offset = map(int, re.search(r"Ticks per Seconds?: (\d+), Global Offset: (\d+)", clock).groups())
    expected = Counter()
    for ticks, values in re.findall(r"(?m)^METRIC +\d+ +(\d+) (.*)", run("otf2-print", anchor).stdout):
        for counter, value in re.findall(r'\("([^"]+)" <\d+>; \w+; ([-\d.e+]+)\)', values):
            expected[counter, (int(ticks) - offset) * 10**9 // rate, float(value)] += 1
    with open_any(anchor) as trace:
        found = Counter(
            (trace.counters[trace.tracks[track].metric].name.partition(" (")[0], time, value)
            for track in Selection().tracks(trace, TrackKind.COUNTER).tolist()
            for rows in batches(trace, Readings, track, (0, FOREVER))
            for time, value in zip(rows.time.tolist(), rows.reading.tolist(), strict=True)
        )
        totals = {counter.name for counter in trace.counters if counter.cumulative}
    assert found == expected != {}
    assert totals == {name for name, *_ in expected if "energy" in name or "PAPI" in name}


def test_a_value_of_the_stretch_before_it_holds_during_that_stretch(tmp_path):
    with making(tmp_path) as made:
        member = made.define.metric_member("watts", metric_mode=otf2.MetricMode.ABSOLUTE_LAST, unit="W")
        watts = made.define.metric_class([member], occurrence=otf2.MetricOccurrence.ASYNCHRONOUS)
        for time, value in (0, 1.0), (100, 5.0), (200, 2.0):
            made.ranks[0].metric(time, watts, [value])
    with opened(tmp_path) as trace:
        assert steps(trace, 0, 10, 190, 9)[0].tolist()[::4] == [5, 2, 2]


def test_barriers_of_a_real_openmp_archive_blame_the_last_thread_of_their_team(corpus):
    with open_any(next((corpus / "otf2" / "mpi-openmp-4x4").rglob("*.otf2"))) as trace:
        found = Links.joined(list(link_batches(trace, (0, FOREVER))))
        found = found.where(np.array([trace.regions[each].name.startswith("!$omp") for each in found.region]))
        assert found and ((found.waiting < found.start) & (found.start <= found.end)).all()
        ranks = np.array([thread.rank for thread in trace.threads])
        assert (ranks[found.source] == ranks[found.target]).all()


def test_a_call_that_outlives_its_caller_ends_with_it(tmp_path):
    with making(tmp_path) as made:
        writer, region = made.ranks[0], made.define.region
        with made.call(0, "main", 0, 100):
            with made.call(0, "outer", 10, 30):
                writer.enter(20, region("inner"))
            writer.leave(40, region("inner"))
            writer.leave(50, region("never entered"))
    with opened(tmp_path) as trace:
        assert figures(trace) == {"main": 80, "outer": 10, "inner": 10}
        assert notices(trace) == {"overlapping_calls": 1, "stray_leaves": 1}


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """The events of the second rank fill more than one chunk."""
    folder = tmp_path_factory.mktemp("whole")
    with making(folder, 2) as made:
        made.calls(0, 10)
        made.calls(1, 13_000)
    return folder


@pytest.fixture
def copy(whole, tmp_path):
    return shutil.copytree(whole / "made", tmp_path / "made")


@pytest.mark.parametrize("size", [1000, 1 << 18, (1 << 18) + 500])
def test_a_cut_event_file_gives_what_came_before_and_nothing_else(copy, size, capfd):
    os.truncate(copy / "traces" / "1.evt", size)
    with opened(copy.parent) as trace:
        calls, spent = (figures(trace, column, threads=[1])["step"] for column in ("calls", "exclusive"))
        assert size // 22 - 4 <= calls <= size // 22 + 1  # A call takes 22 bytes.
        assert spent in (7 * calls, 7 * (calls - 1))
        assert notices(trace)["damaged_locations"] == 1 and not trace.complete
    assert "OTF2" not in capfd.readouterr().err


def test_a_missing_event_file_leaves_the_other_threads(copy):
    (copy / "traces" / "1.evt").unlink()
    with opened(copy.parent) as trace:
        assert figures(trace, "calls") == {"step": 10}
        assert notices(trace) == {"missing_locations": 1}


def test_noise_in_an_event_file_is_reported_and_spares_the_next_thread(copy, capfd):
    path = copy / "traces" / "0.evt"
    path.write_bytes(path.read_bytes()[:62] + random.Random(0).randbytes(4000))
    with opened(copy.parent) as trace:
        assert figures(trace, "calls", threads=[1]) == {"step": 13_000}
        assert not trace.complete
    assert "OTF2" not in capfd.readouterr().err


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda copy: os.truncate(copy / "traces.def", 100), "traces.def is cut short"),
        (lambda copy: os.truncate(copy / "traces.otf2", 9), "cannot read the OTF2 archive"),
        (lambda copy: (copy / "traces.def").unlink(), "only the anchor"),
        (lambda copy: shutil.rmtree(copy / "traces"), "no event file"),
    ],
)
def test_an_archive_that_cannot_be_read_is_refused(copy, harm, message):
    harm(copy)
    with pytest.raises(TimeloomError, match=message):
        opened(copy.parent)


def test_without_the_package_the_error_names_the_extra(whole, monkeypatch):
    monkeypatch.setitem(sys.modules, "_otf2", None)
    with pytest.raises(TimeloomError, match=r"timeloom\[otf2\]"):
        opened(whole)


def test_a_matching_probe_claims_its_message_and_a_plain_one_does_not(tmp_path):
    with making(tmp_path, 2) as made:
        world, (sender, receiver) = made.comm(0, 1), made.ranks
        for time in (0, 2, 3):
            sender.mpi_send(time, 1, world, 0, 8)
        for time, message in ((10, 2**64 - 1), (11, 5), (12, 6)):
            receiver.mpi_probe(time, 0, world, 0, message)
        receiver.mpi_recv(20, 0, world, 0, 8)
        receiver.mpi_imrecv_request(25, 6, 9)
        receiver.mpi_imrecv(30, 9, 8)
        receiver.mpi_mrecv(40, 5, 8)
    with opened(tmp_path) as trace:
        assert [(start, end) for _, start, _, _, end in links(trace)] == [(0, 40), (2, 30), (3, 20)]


def test_ranks_of_an_intercommunicator_are_those_of_the_other_group(tmp_path):
    with making(tmp_path, 3) as made:
        # The package's high-level writer cannot define one.
        between, groups = 99, (made.comm(0).group._ref, made.comm(2, 1).group._ref)
        definitions = _otf2.Archive_GetGlobalDefWriter(made.writer._handle)
        _otf2.GlobalDefWriter_WriteInterComm(definitions, between, 0, *groups, 0, _otf2.COMM_FLAG_NONE)
        made.calls(0, 1)
        made.calls(1, 1)
        _otf2.EvtWriter_MpiSend(made.ranks[0]._handle, None, 10, 1, between, 0, 8)
        _otf2.EvtWriter_MpiRecv(made.ranks[1]._handle, None, 15, 0, between, 0, 8)
    with opened(tmp_path) as trace:
        assert links(trace) == [(0, 10, 1, -1, 15)]


def test_a_non_blocking_collective_is_waited_for_from_the_start_of_the_wait(tmp_path):
    with making(tmp_path, 2) as made:
        world = made.comm(0, 1)
        for rank, (posted, wait) in enumerate([(0, 10), (30, 35)]):
            made.ranks[rank].non_blocking_collective_request(posted, 4)
            with made.call(rank, "MPI_Wait", wait, 41) as writer:
                writer.non_blocking_collective_complete(40, otf2.CollectiveOp.BARRIER, world, 0, 0, 0, 4)
    with opened(tmp_path) as trace:
        assert links(trace, LinkKind.COLLECTIVE) == [(1, 30, 0, 10, 40)]


def test_location_groups_are_processes_and_streams_are_lanes(tmp_path):
    with making(tmp_path, 2) as made:
        group = made.locations[1].group
        device = made.define.location_group(
            "GPU", otf2.LocationGroupType.ACCELERATOR, group.system_tree_parent, group
        )
        stream = made.define.location("stream 7", type=otf2.LocationType.ACCELERATOR_STREAM, group=device)
        made.ranks.append(made.writer.event_writer_from_location(stream))
        for rank in range(3):
            made.calls(rank, 1)
    with opened(tmp_path) as trace:
        assert [(t.process.name, t.name, t.tid, t.lane) for t in trace.threads] == [
            ("rank 0", "main", 0, None),
            ("rank 1", "main", 1, None),
            ("rank 1", "stream 7", None, Lane(LaneKind.STREAM)),
        ]
