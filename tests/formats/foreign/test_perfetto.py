import gzip
import random
import zlib
from collections import Counter as Tally

import contents
import pytest
import zstandard
from perfetto_engine import FAULTS, ask
from perfetto_traces import ANDROID, LEGACY, SAMPLED, SDK, THREAD, Trace, built, compressed, event
from support import require, run
from synthetic import random_events

from timeloom.formats.base import compression
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.foreign.perfetto import scanning
from timeloom.formats.model import Counter, Location, Metric, TrackKind
from timeloom.formats.opening import open_any

SLICE = built(THREAD, event(5, "SLICE_BEGIN", 1, 'name: "f"'), event(9, "SLICE_END", 1))


@pytest.fixture
def read(tmp_path):
    traces = []

    def opened(data):
        (tmp_path / "file").write_bytes(data)
        traces.append(open_any(tmp_path / "file"))
        return traces[-1]

    yield opened
    for trace in traces:
        trace.close()


def listed(trace, kind=TrackKind.REGIONS):
    return [
        (trace.threads[thread].tid or trace.threads[thread].name, start, end, region.name, arguments)
        for thread, start, end, _, region, arguments, _ in contents.slices(trace, kind)
    ]


def notices(trace):
    return {notice.name: count for notice, count in trace.notices.items()}


def zstd_packets(data):
    return Trace(packet=[{"zstd_compressed_packets": zstandard.compress(data)}]).SerializeToString()


@pytest.mark.parametrize("packed", [bytes, compressed, zstd_packets, gzip.compress])
def test_the_sdks_clocks_defaults_and_interned_data_are_followed(read, packed):
    trace = read(packed(SDK))
    arguments = {"url": "/a", "deep": {"list": [-1, 0.5]}, "at": "0xff", "ok": True}
    assert listed(trace) == [(11, 0, 7000, "handle", arguments), ("queue", 17000, 27000, "reply", {})]
    assert listed(trace, TrackKind.MARKS) == [(11, 37000, 37000, "done", {})]
    sent = Counter("sent", "bytes")
    assert contents.readings(trace) == [(3000, 10, sent, 2048), (4000, 10, sent, 5120)]
    assert sorted((link[2], link[4]) for link in contents.links(trace)) == [(0, 17000), (17000, 37000)]
    assert [(process.name, process.command) for process in trace.processes] == [("server", ["./server"])]
    assert (trace.run.started, notices(trace)) == (17 * 10**17 + 3000, {})


def test_androids_switches_are_states_and_its_prints_are_slices(read):
    trace = read(ANDROID)
    assert listed(trace) == [(21, 5, 30, "draw", {}), ("async 1", 10, 50, "load", {})]
    assert listed(trace, TrackKind.MARKS) == [(21, 15, 15, "tick", {})]
    assert sorted(row[:4] for row in listed(trace, TrackKind.STATES) if row[1] < row[2]) == [
        (21, 0, 20, "running"),
        (21, 20, 25, "preempted"),
        (21, 25, 40, "running"),
        (21, 40, 60, "blocked"),
        (22, 40, 60, "running"),
    ]
    assert [row[2:] for row in contents.readings(trace)] == [
        (Counter("resident memory", "bytes"), 4096),
        (Counter("depth"), 3),
    ]
    assert {thread.tid: thread.name for thread in trace.threads if thread.tid} == {
        20: "app",
        21: "render",
        22: "loader",
    }
    assert [(p.pid, p.name, p.ppid, p.command) for p in trace.processes] == [
        (20, "app", 1, ["/system/bin/app", "-v"])
    ]
    assert notices(trace) == {"kernel_events": 1, "other_packets": 1} and trace.complete


def test_samples_get_their_weights_and_the_symbols_that_follow_them(read):
    trace = read(SAMPLED)
    rows = sorted(contents.samples(trace), key=lambda row: row[1])
    clock, counted = Metric("cpu-clock", "ns", "sampled"), Metric("samples", "count", "sampled")
    assert [(*row[1:4], [region.name for region in row[4]], row[5]) for row in rows] == [
        (0, clock, 10**7, ["main", "work()"], Location(32)),
        (1000, clock, 10**7, ["main", "outer", "inner"], Location(48, "a.c", 7)),
        (3000, counted, 1, ["main", "work()"], Location(32)),
        (5000, counted, 1, ["main", "work()"], Location(32)),
    ]
    assert {region.module for row in contents.samples(trace) for region in row[4]} == {"/bin/app"}


def test_legacy_events_are_read_as_in_chrome_json(read):
    trace = read(LEGACY)
    assert listed(trace) == [
        (11, 0, 6000, "outer", {}),
        (11, 1000, 3000, "whole", {}),
        (12, 7000, 8000, "far", {}),
        ("async 1", 4000, 9000, "request", {"j": [1]}),
    ]
    assert contents.readings(trace) == [(5000, 10, Counter("level"), 6)]
    assert [link[1:5] for link in contents.links(trace)] == [(0, 1000, 1, 7000)]


def test_named_tracks_get_lanes_of_their_own_and_many_namesakes_share_lanes(read):
    names = ["gpu", "gpu", *["request"] * 100]
    packets = ['track_descriptor { uuid: 1000 name: "device" }']
    for uuid, name in enumerate(names, 1):
        packets.append(f'track_descriptor {{ uuid: {uuid} parent_uuid: 1000 name: "{name}" }}')
        packets += [
            event(10 * uuid, "SLICE_BEGIN", uuid, 'name: "f"'),
            event(10 * uuid + 15, "SLICE_END", uuid),
        ]
    trace = read(built(*packets))
    assert Tally(row[0] for row in listed(trace)) == {"gpu": 1, "gpu #2": 1, "async 1": 50, "async 2": 50}
    assert [process.name for process in trace.processes] == ["device"]


def test_packets_whose_state_was_lost_are_left_out_until_it_is_cleared(read):
    def mark(time, more=""):
        return f"sequence_flags: 2 {event(time, 'INSTANT', 1, 'name_iid: 1')} {more}"

    def cleared(name):
        return f'sequence_flags: 1 interned_data {{ event_names {{ iid: 1 name: "{name}" }} }}'

    lost = mark(3, "previous_packet_dropped: 1")
    trace = read(built(THREAD, mark(1), cleared("a"), mark(2), lost, mark(4), cleared("b"), mark(5)))
    assert [row[1:4] for row in listed(trace, TrackKind.MARKS)] == [(0, 0, "a"), (3, 3, "b")]
    assert notices(trace) == {"stateless_packets": 3, "dropped_packets": 1} and not trace.complete


def random_file(seed):
    """Sequences with clocks and names of their own, shuffled together, and cleared now and then."""
    chance, streams = random.Random(seed), []
    for uuid in range(1, 7):
        place = {"thread": {"pid": 5, "tid": 5 + uuid}} if uuid % 2 else {"name": f"track {uuid}"}
        packets, before, ids = [{"track_descriptor": {"uuid": uuid, **place}}], None, {}
        for time, name in random_events(10 * seed + uuid, 400):
            if before is None or chance.random() < 0.03:
                clocks = [
                    {"clock_id": 6, "timestamp": time},
                    {"clock_id": 64, "timestamp": 7, "is_incremental": True},
                ]
                defaults = {"timestamp_clock_id": 64, "track_event_defaults": {"track_uuid": uuid}}
                packets.append(
                    {
                        "sequence_flags": 1,
                        "trace_packet_defaults": defaults,
                        "clock_snapshot": {"clocks": clocks},
                    }
                )
                before, ids = time, {}
            fields = {"type": "TYPE_SLICE_BEGIN" if name else "TYPE_SLICE_END"}
            packets.append({"timestamp": time - before, "sequence_flags": 2, "track_event": fields})
            if name and name not in ids:
                ids[name] = len(ids) + 1
                packets[-1]["interned_data"] = {"event_names": [{"iid": ids[name], "name": name}]}
            if name:
                fields["name_iid"] = ids[name]
                fields["debug_annotations"] = [{"name": "n", "int_value": chance.randrange(-9, 2**40)}]
            before = time
        streams.append([built({**packet, "trusted_packet_sequence_id": uuid}) for packet in packets][::-1])
    pieces = []
    while streams := [stream for stream in streams if stream]:
        stream = chance.choice(streams)
        piece = b"".join(stream.pop() for _ in range(min(len(stream), chance.randrange(1, 40))))
        pieces.append(compressed(piece) if chance.random() < 0.3 else piece)
    return b"".join(pieces)


@pytest.mark.parametrize("seed", range(2))
def test_random_sequences_give_the_slices_that_perfettos_engine_finds(read, tmp_path, monkeypatch, seed):
    monkeypatch.setattr(scanning, "_PIECE", 1000 + 50_000 * seed)
    trace = read(random_file(seed))
    faults, expected = ask(
        tmp_path / "file",
        FAULTS,
        "select ts - (select min(ts) from slice) as start, dur, depth, name, "
        "extract_arg(arg_set_id, 'debug.n') as n from slice",
    )
    found = [(a, b - a, depth, r.name, given["n"]) for _, a, b, depth, r, given, _ in contents.slices(trace)]
    assert (sorted(found), faults, notices(trace)) == (sorted(expected), [], {}) and len(found) == 1200


@pytest.mark.parametrize(
    ("tail", "notice"),
    [
        (SLICE[:5], "cut_short"),
        (b"\n", "cut_short"),
        (SLICE[:1] + b"\2\x5a\x09", "unreadable_packets"),
        (built({"compressed_packets": b"nonsense"}), "unreadable_packets"),
        (built(THREAD) + b"\xff" + SLICE, "broken_file"),
    ],
)
def test_what_comes_before_a_cut_or_damage_is_read_with_a_notice(read, tail, notice):
    trace = read(SLICE + tail)
    assert (listed(trace), notices(trace), trace.complete) == ([(11, 0, 4, "f", {})], {notice: 1}, False)


def test_a_huge_packet_is_refused_by_its_header(read):
    with pytest.raises(TimeloomError, match="packet of over 268,435,456 bytes"):
        read(SLICE * 2 + b"\n\x80\x80\x80\x80\x04" + bytes(100))


@pytest.mark.parametrize("outer", [bytes, gzip.compress])
def test_packets_that_expand_too_far_are_refused_before_they_are_read(read, monkeypatch, outer):
    monkeypatch.setattr(compression, "ALWAYS_ALLOWED", 20_000_000)
    monkeypatch.setattr(compression, "GREATEST_RATIO", 200)
    scanned, scan = [], scanning._scan
    monkeypatch.setattr(scanning, "_scan", lambda *given: scanned.append(found := scan(*given)) or found)
    bomb = built({"compressed_packets": zlib.compress(b"\n\2\x40\1" * 2_000_000)})
    with pytest.raises(TimeloomError, match="packets that expand to over"):
        read(outer(bomb * 5))
    assert sum(count for count, *_ in scanned) < 1_100_000


@pytest.mark.parametrize(
    "text", ["\n\nmain;a 1\nmain;b 2\n", "\n" * 40 + "main;a 1\n", "\n main;a 1\n" * 30_000]
)
def test_text_that_begins_with_an_empty_line_is_not_taken_for_packets(read, text):
    assert read(text.encode()).run.imported == "collapsed stacks"


@pytest.mark.long
def test_a_trace_that_chromium_writes_has_the_slices_and_flows_that_the_engine_finds(tmp_path):
    path = tmp_path / "chromium.pftrace"
    tracing = ["--trace-startup=*", "--trace-startup-format=proto", "--trace-startup-duration=0"]
    apart = (
        "--disable-background-networking",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        f"--user-data-dir={tmp_path}/own",
    )
    run(
        require("chromium"),
        "--headless",
        "--no-sandbox",
        *apart,
        *tracing,
        f"--trace-startup-file={path}",
        "--dump-dom",
        "about:blank",
    )
    slices, [(flows,)] = ask(
        path, "select name, dur from slice where name is not null", "select count(*) as n from flow"
    )
    with open_any(path) as trace:
        found = contents.slices(trace) + contents.slices(trace, TrackKind.MARKS)
        ours = Tally(
            (region.name, -1 if unfinished else end - start)
            for _, start, end, _, region, _, unfinished in found
        )
        # The two differ in how they repair the few slices and flows that lack an end.
        assert (Tally(slices) - ours).total() <= len(slices) // 1000 and len(slices) > 10_000
        assert (len(found), trace.links) == pytest.approx((len(slices), flows), rel=0.001)
