import json
import random
import sys
from collections import Counter
from decimal import Decimal

import numpy as np
import pytest
from importing import exclusive_by_line, exclusive_by_path, notices
from support import PROGRAMS, require, run
from synthetic import plain_calls, plain_paths, random_events

from timeloom.formats.base.arrays import FOREVER
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.exporting import export
from timeloom.formats.foreign.chrome import document, nesting, sorting
from timeloom.formats.foreign.reading.json_scanning import ABSENT, INVALID, nanoseconds
from timeloom.formats.model import KIND_BITS, LEAVE, Lane, LaneKind, TrackKind
from timeloom.formats.opening import open_any
from timeloom.formats.profiles.profile import profile
from timeloom.formats.query.arguments import decoded
from timeloom.formats.query.links import link_batches
from timeloom.formats.query.selection import Selection, select
from timeloom.formats.query.streams import batches, event_batches
from timeloom.formats.store.schema import Readings

WHOLE = (0, FOREVER)


def event(ph, ts, name=None, **more):
    return {"ph": ph, "ts": ts, "pid": 1, "tid": 1} | ({"name": name} if name else {}) | more


def whole(name, ts, dur, **more):
    return event("X", ts, name, dur=dur, **more)


def flat(trace, metric=None):
    """Calls, and exclusive and inclusive microseconds."""
    rows = profile(trace, Selection(metric)).rows
    return {row.name: (row.calls, row.exclusive / 1000, row.inclusive / 1000) for row in rows}


def paths(trace):
    rows = profile(trace, by="path").rows
    return {row.path: (row.calls, row.exclusive) for row in rows if row.calls or row.exclusive}


def marks(trace):
    return sorted(
        (time / 1000, trace.regions[code >> KIND_BITS].name)
        for track in Selection().tracks(trace, TrackKind.MARKS).tolist()
        for times, codes, *_ in event_batches(trace, track, WHOLE)
        for time, code in zip(times.tolist(), codes.tolist(), strict=True)
        if not code & LEAVE
    )


def links(trace):
    return sorted(
        (trace.threads[source].tid, start / 1000, trace.threads[target].tid, end / 1000)
        for batch in link_batches(trace, WHOLE)
        for _, source, start, target, end, *_ in batch.matrix.T.tolist()
    )


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(document, "PIECE", 1000)
    monkeypatch.setattr(document, "_LOOKAHEAD", 500)
    monkeypatch.setattr(sorting, "RUN", 100)
    monkeypatch.setattr(sorting, "_FEWEST", 8)
    monkeypatch.setattr(nesting, "_BATCH", 5)


def read_times(values):
    text = b"".join(b":" + value + b"}" for value in values)
    return nanoseconds(text, 1 + np.cumsum([0, *(len(value) + 2 for value in values[:-1])])).tolist()


def test_times_are_read_to_the_nanosecond():
    texts = [
        "0",
        "-1.5",
        "1695835542481129.123",
        "1.695835542481129123e15",
        "12E-3",
        "0.0006",
        "7e+2",
        "1e-99",
    ]
    wanted = [round(Decimal(text) * 1000) for text in texts]
    assert read_times([text.encode() for text in texts]) == wanted
    others = [b'"12.5"', b"null", b"1e99", b"9" * 19, b'"1 s"', b"{}", b"true", b'""']
    assert read_times(others) == [12500, ABSENT, *[INVALID] * 6]


@pytest.mark.parametrize("count", [0, 50, 3000])
def test_rows_are_sorted_through_a_file(small_pieces, count):
    rows, sorter = np.random.default_rng(count).integers(-5, 5, (count, 3)), sorting.Sorter(3)
    for part in np.array_split(rows, 70):
        sorter.add(part)
    assert list(sorter.rows()) == list(sorter.rows()) == sorted(rows.tolist())
    sorter.close()


@pytest.mark.parametrize("seed", range(3))
def test_shuffled_slices_and_edges_nest_as_they_ran(load, small_pieces, seed):
    chance = random.Random(seed)
    events = [(time + place, name) for place, (time, name) in enumerate(random_events(seed, 1500))]
    written = []
    for start, end, _, name in plain_calls(events):
        if chance.random() < 0.5:
            written.append(whole(name, start / 1000, (end - start) / 1000, args={"x": ']}",{\\'}))
        else:
            written += [event("B", start / 1000, name), event("E", end / 1000)]
    chance.shuffle(written)
    trace = load({"traceEvents": written})
    assert (paths(trace), notices(trace)) == (plain_paths(events), {})


@pytest.mark.parametrize("children_first", [False, True])
def test_equal_slices_nest_in_the_order_that_the_writer_keeps(load, children_first):
    slices = [whole("main", 0, 9), whole("outer", 1, 5), whole("inner", 1, 5)]
    assert paths(load(slices[::-1] if children_first else slices))["main", "outer", "inner"] == (1, 5000)


def calls(trace, kind=TrackKind.REGIONS):
    """Name, start and end in microseconds, and arguments."""
    found, stack = [], []
    for track in Selection().tracks(trace, kind).tolist():
        for times, codes, strings, _ in event_batches(trace, track, WHOLE):
            for place, (time, code) in enumerate(zip(times.tolist(), codes.tolist(), strict=True)):
                arguments = {} if strings is None else decoded(trace, int(strings[place]))
                if code & LEAVE:
                    start, first = stack.pop()
                    found.append(
                        (trace.regions[code >> KIND_BITS].name, start, time / 1000, first | arguments)
                    )
                else:
                    stack.append((time / 1000, arguments))
    return sorted(found, key=lambda call: call[:3])


def test_a_slice_that_outlasts_its_parent_goes_whole_onto_a_lane_of_its_thread(load):
    trace = load(
        [whole("a", 0, 10), whole("b", 6, 10), whole("c", 8, 4), whole("d", 9, 5), whole("e", 20, 1)]
    )
    assert flat(trace) == {"a": (1, 10, 10), "b": (1, 6, 10), "c": (1, 4, 4), "d": (1, 5, 5), "e": (1, 1, 1)}
    lane = Lane(LaneKind.OVERLAP, 0)
    assert [(t.tid, t.lane) for t in trace.threads] == [(1, None), (None, lane), (None, lane)]
    assert profile(trace, select(trace, None, None, None, [1])).total == 26_000
    assert notices(trace) == {"overlapping_slices": 2}


def test_many_overlaps_take_as_few_lanes_as_fit_and_lose_nothing(load, small_pieces):
    trace = load([whole("request", start, 40) for start in range(500)])
    assert flat(trace) == {"request": (500, 20_000, 20_000)}
    assert len(trace.threads) == 40 and trace.complete


def test_processes_lanes_and_arguments_are_kept():
    with open_any(PROGRAMS / "overlapping_lanes.json") as trace:
        assert calls(trace) == [
            ("GET", 0, 70, {"url": "/a"}),
            ("GET", 20, 120, {"url": "/b"}),
            ("parse", 30, 40, {"size": 12}),
        ]
        assert [process.name for process in trace.processes] == ["front", "back"]
        lane = "front", None, Lane(LaneKind.ASYNC)
        found = [(thread.process.name, thread.tid, thread.lane) for thread in trace.threads]
        assert found == [("front", 1, None), ("back", 2, None), lane, lane]


@pytest.mark.parametrize("seed", range(4))
def test_arguments_stay_with_their_slices_however_those_are_written(load, small_pieces, tmp_path, seed):
    chance, events, expected = random.Random(seed), [], []
    times = chance.sample(range(1, 1000), 120)
    for number, (start, end) in enumerate(map(sorted, zip(times[:60], times[60:], strict=True))):
        first = chance.choice([{}, {"n": number, "deep": {"é": [number, None, '}"']}}])
        name, last = f"f{number}", chance.choice([{}, {"result": -number}])
        if phases := chance.choice(["BE", "be", ""] if seed else ["BE"]):
            events.append(event(phases[0], start, name, id=number % 7, args=first))
            events.append(event(phases[1], end, name, id=number % 7, args=last))
        else:
            events.append(whole(name, start, end - start, args=first | last))
        expected.append((name, start, end, first | last))
    chance.shuffle(events)
    trace = load([*events, event("i", 0, "start", args={"k": [1.5]})])
    for name in ("copy.json", "copy.h5"):
        export(trace, Selection(), tmp_path / name)
        export(trace, Selection(None, 300_000, 600_000), tmp_path / f"part.{name}")
        with open_any(tmp_path / name) as copy, open_any(tmp_path / f"part.{name}") as part:
            assert calls(copy) == calls(trace) == sorted(expected)
            assert calls(copy, TrackKind.MARKS) == [("start", 0, 0, {"k": [1.5]})]
            inside = {name: given for name, start, end, given in expected if start < 600 and end >= 300}
            assert {name: given for name, _, _, given in calls(part)} == inside


def test_arguments_that_are_not_strict_json_are_mended_or_counted(load):
    values = [b'{"x":NaN}', b'{"x":"\xe9"}', b'{"x":1e999}', b'"stripped"', b'{"x":%b}' % (b"9" * 5000)]
    events = (b'{"ph":"X","name":"f","ts":%d,"dur":1,"args":%b}' % each for each in enumerate(values))
    trace = load(b"[%b]" % b",".join(events))
    assert [call[3] for call in calls(trace)] == [{"x": None}, {"x": "é"}, {"x": None}, {}, {}]
    assert notices(trace) == {"unreadable_arguments": 1}


def test_slices_with_no_end_last_as_long_as_what_is_around_them(load):
    trace = load([event("B", 0, "open"), whole("parent", 1, 5), event("X", 2, "cut"), event("i", 20, "last")])
    assert flat(trace) == {"open": (1, 15, 20), "parent": (1, 1, 5), "cut": (1, 4, 4)}
    assert notices(trace) == {"unfinished_slices": 2}


@pytest.mark.parametrize(
    ("edges", "expected", "notice"),
    [
        ("E0 B1a E4", {"a": (1, 3, 3)}, "unmatched_ends"),
        ("B0a E2z E4a", {"a": (1, 4, 4)}, "unmatched_ends"),
        ("B0a B1b E2z E4a", {"a": (1, 3, 4), "b": (1, 1, 1)}, "renamed_ends"),
        ("B0a B5b E5a E9b", {"a": (1, 5, 5), "b": (1, 4, 4)}, "swapped_ends"),
        ("B0a B1b E4a B5c E6c", {"a": (1, 1, 4), "b": (1, 3, 3), "c": (1, 1, 1)}, "unfinished_slices"),
        ("B0a B1b E4a E6b", {"a": (1, 4, 4), "b": (1, 5, 5)}, "overlapping_slices"),
        ("B0a B5b E7b", {"a": (1, 5, 7), "b": (1, 2, 2)}, "unfinished_slices"),
    ],
)
def test_edges_that_do_not_pair_are_repaired_and_counted(load, edges, expected, notice):
    trace = load([event(word[0], int(word[1]), word[2:]) for word in edges.split()])
    assert (flat(trace), notices(trace)) == (expected, {notice: 1})


def test_epoch_times_and_ids_that_are_text_are_kept(load):
    trace = load(
        '[{"ph":"X","name":"a","pid":"Spans","tid":"stream 7","ts":1695835542481129.001,"dur":0.003},'
        '{"ph":"X","name":"_Z4stepi","pid":"7","tid":7.0,"ts":1695835542481129.002,"dur":0.001},'
        '{"ph":"M","name":"thread_name","pid":7,"tid":"7","args":{"name":"worker"}}]'
    )
    assert trace.run.started == 1695835542481129001
    assert [(t.name, t.start, t.end) for t in trace.threads] == [("stream 7", 0, 3), ("worker", 1, 2)]
    assert set(flat(trace)) == {"a", "step(int)"}


def test_async_slices_go_on_as_few_lanes_as_fit_and_are_not_time(load):
    spans = [("get", 1, 0, 10), ("dns", 1, 1, 3), ("get", 2, 5, 12), ("get", 3, 10, 14)]
    events = [whole("work", 0, 1), event("S", 20, "old", id=1), event("F", 22, "old", id=1, tid=2)]
    for name, label, start, end in spans:
        events += [event("b", start, name, id=label, cat="net"), event("e", end, name, id=label, cat="net")]
    trace = load([*events, event("e", 2, "get", id=1, cat="other")])
    assert flat(trace) == {"work": (1, 1, 1)}
    assert flat(trace, "async time") == {"get": (3, 19, 21), "dns": (1, 2, 2), "old": (1, 2, 2)}
    assert [thread.name for thread in trace.threads if thread.name] == ["async 1", "async 2"]
    assert notices(trace) == {"unmatched_ends": 1}


def test_local_ids_are_matched_within_their_process(load):
    edges = [("b", 0, 1), ("b", 1, 2), ("e", 2, 1), ("e", 9, 2)]
    trace = load([event(ph, ts, f"p{pid}", pid=pid, id2={"local": "0x1"}) for ph, ts, pid in edges])
    assert flat(trace, "async time") == {"p1": (1, 2, 2), "p2": (1, 8, 8)}


def test_instants_and_counters_are_kept(load):
    trace = load(
        [
            event("C", 5, "heap", args={"used": 2.5, "free": "7", "state": "full"}),
            event("C", 0, "heap", args={"used": 1}, tid=2),
            event("C", 1, "queue", args={"value": 3}, id="0x1"),
            event("I", 3, "here"),
            {"ph": "i", "ts": 4, "name": "everywhere", "s": "g"},
        ]
    )
    readings = {}
    for index in Selection().tracks(trace, TrackKind.COUNTER).tolist():
        times, values = next(batches(trace, Readings, index, WHOLE)).matrix
        name = trace.counters[trace.tracks[index].metric].name
        readings[name] = list(zip(times, values.view(np.float64), strict=True))
    assert readings == {
        "heap used": [(0, 1), (5000, 2.5)],
        "heap free": [(5000, 7)],
        "queue[0x1]": [(1000, 3)],
    }
    assert (marks(trace), notices(trace)) == ([(3, "here"), (4, "everywhere")], {"unreadable_readings": 1})


def test_flows_become_links(load):
    trace = load(
        [
            whole("next", 30, 5, tid=3),
            event("f", 20, "task", id=1, tid=3),
            event("t", 10, "task", id=1, tid=2),
            event("s", 0, "task", id=1),
            event("s", 1, "launch", id=1, cat="gpu"),
            event("f", 2, "launch", id=1, cat="gpu", tid=3, bp="e"),
            event("f", 3, "task", id=9),
            whole("post", 40, 1, bind_id="0x5", flow_out=True),
            whole("run", 50, 1, bind_id="0x5", flow_in=True, tid=2),
        ]
    )
    assert links(trace) == [(1, 0, 2, 10), (1, 1, 3, 2), (1, 40, 2, 50), (2, 10, 3, 30)]
    assert notices(trace) == {"unmatched_flows": 1}


def test_samples_take_their_stacks_from_the_table_of_frames(load):
    frames = {"1": {"name": "main"}, "2": {"name": "leaf", "parent": 1}}
    events = [event("P", ts, "cpu", sf=frame) for ts, frame in enumerate([2, "2", 1, 9])]
    trace = load({"stackFrames": frames, "traceEvents": events})
    found = {row.path: row.exclusive for row in profile(trace, by="path").rows}
    assert found == {("main", "leaf"): 2, ("main",): 1, ("[unknown]",): 1}


A, B, C = (json.dumps(whole(name, 10 * place, 1, args={"k": [{"z": 1}]})) for place, name in enumerate("abc"))


@pytest.mark.parametrize(
    "text",
    [
        f"[{A},{B},{C},\n",
        f"[{A},{B},{C},{{}}]",
        f"{A}\n{B}\r\n{C}\n",
        f"[{A}][{B},{C}]",
        f'{{"traceEvents":[{A}]}}\n{{"traceEvents":[{B},{C}]}}',
        f'{{"x":{{"traceEvents":"]\\"["}},"y":"{"y" * 5000}","traceEvents":[{A},{B},{C}],"z":[1]}}',
        f"[INFO] tracing\n[{A},{B},{C}]",
        f"[{A},{B.replace('1}]', 'NaN}]')},{C}]",
        "[" + ",".join([A, B, C, '{"ph":"\\u004d","name":"thread_name"}']) + "]",
        f"[{A},{B},{C}]".encode("utf-16"),
        f"[{A},{B},{C}]".encode("utf-8-sig"),
        f"[{A},{B},{C}]".replace("z", "é").encode("latin-1"),
    ],
    ids=range(12),
)
def test_every_way_of_wrapping_the_events_is_read(load, small_pieces, text):
    trace = load(text)
    assert flat(trace) == dict.fromkeys("abc", (1, 1, 1)) and trace.complete


def test_keys_within_arguments_are_not_the_events_own(load):
    inner = {"ts": 50, "dur": 70, "name": "other", "tid": 9}
    trace = load([whole("ts", 0, 1, args=inner, tts=5), whole("dur", 2, 3, args=inner, tdur=9)])
    assert (flat(trace), trace.duration) == ({"ts": (1, 1, 1), "dur": (1, 3, 3)}, 5000)


def test_a_name_in_latin_1_is_read(load):
    assert set(flat(load(f"[{A}]".replace('"a"', '"é"').encode("latin-1")))) == {"é"}


@pytest.mark.parametrize("separator", [",", ",\n"])
def test_an_event_that_lost_any_one_character_spares_its_neighbours(load, separator):
    damaged = [B[:place] + B[place + 1 :] for place in range(len(B))]
    events = separator.join(text for broken in damaged for text in (broken, A))
    trace = load(f'{{"traceEvents":[{C},{events}],"host_name":"kept"}}')
    assert flat(trace)["a"][0] == len(damaged)
    assert trace.run.host == "kept" and not trace.complete


@pytest.mark.parametrize("tail", ["", ",", f",{C[:30]}", "]", '],"other":{"a'])
def test_a_cut_off_tail_gives_what_came_before(load, tail):
    trace = load(f'{{"traceEvents":[{A},{B}{tail}')
    assert (set(flat(trace)), notices(trace), trace.complete) == ({"a", "b"}, {"cut_short": 1}, False)


def test_events_that_cannot_be_used_are_counted(load):
    trace = load(
        [
            whole("a", 0, 1),
            whole("b", "x", 1),
            whole("c", 0, 1e30),
            whole("d", 2, -3),
            event("O", 1),
            {"ph": 1},
        ]
    )
    assert flat(trace) == {"a": (1, 1, 1), "d": (1, 0, 0)}
    assert notices(trace) == {
        "untimed_events": 2,
        "negative_slices": 1,
        "other_events": 1,
        "unreadable_events": 1,
    }


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ('{"traceEvents":[]}', "no trace events"),
        (f'[{A},{{"ph":"X","args":{"[" * 200_000}', "levels deep"),
        (json.dumps([event("B", 0, "f")] * 100_001), "levels deep"),
        (
            json.dumps({"traceEvents": [event("P", 0, sf=1)], "stackFrames": {"1": {"parent": 1}}}),
            "levels deep",
        ),
    ],
    ids=["empty", "deep JSON", "deep slices", "frames in a circle"],
)
def test_what_cannot_be_a_trace_is_refused(load, text, reason):
    with pytest.raises(TimeloomError, match=reason):
        load(text)


def test_clang_gives_phases_with_their_details_and_counts_no_time_twice(tmp_path):
    (tmp_path / "a.cpp").write_text("template <int N> int twice() { return 2 * N; }\nint x = twice<3>();\n")
    run(require("clang"), "-c", "-ftime-trace", "-ftime-trace-granularity=0", "a.cpp", cwd=tmp_path)
    slices = [e for e in json.loads((tmp_path / "a.json").read_text())["traceEvents"] if e["ph"] == "X"]
    slices = [e for e in slices if not e["name"].startswith("Total ")]
    with open_any(tmp_path / "a.json") as trace:
        found = flat(trace)
        assert {name: calls for name, (calls, _, _) in found.items()} == Counter(e["name"] for e in slices)
        assert found["ExecuteCompiler"][2] == sum(e["dur"] for e in slices if e["name"] == "ExecuteCompiler")
        assert "InstantiateFunction: twice<3>" in [name for _, name in marks(trace)]
        assert profile(trace).total / 1000 == found["ExecuteCompiler"][2] and len(trace.threads) == 1


def test_slices_that_clang_left_out_are_named_as_missing(load):
    def total(count):
        return whole("Total Parse", 0, 9, tid=2, args={"count": count, "avg ms": 0})

    slices = [whole("Parse", 0, 5), whole("Total recall", 5, 2)]
    assert flat(trace := load([*slices, total(1)])) == {"Parse": (1, 5, 5), "Total recall": (1, 2, 2)}
    assert not notices(trace)
    assert notices(trace := load([*slices, total(40)])) == {"short_slices": 39} and not trace.complete


def test_py_spy_gives_times_and_no_calls(load):
    edges = [("B", 0, "a.py"), ("B", 10, "b.py"), ("E", 40, "b.py"), ("E", 50, "a.py")]
    trace = load([event(ph, ts, "<module>", cat="py-spy", args={"filename": file}) for ph, ts, file in edges])
    found = profile(trace)
    assert (found.metric, found.basis, found.total_samples) == ("time", "sampled", None)
    assert [(r.file, r.calls, r.exclusive) for r in found.rows] == [
        ("b.py", None, 30_000),
        ("a.py", None, 20_000),
    ]


def v8_chunk(ts, nodes, samples, deltas):
    nodes = [{"id": id, "parent": id - 1, "callFrame": {"functionName": name}} for id, name in nodes]
    data = {"cpuProfile": {"nodes": nodes, "samples": samples}, "timeDeltas": deltas}
    return event("P", ts, "ProfileChunk", tid=9, id="0x1", args={"data": data})


V8 = [
    v8_chunk(90, [(3, "")], [3, 2, 3], [10, -2, 12]),
    v8_chunk(50, [(1, "(root)"), (2, "main")], [2], [5]),
    event("P", 1, "Profile", id="0x1", args={"data": {"startTime": 0}}),
]


def test_the_chunks_of_a_v8_profile_are_samples_of_the_thread_that_began_it(load):
    trace = load(V8)
    found = profile(trace, by="path")
    rows = {row.path: (row.exclusive_samples, row.exclusive) for row in found.rows}
    assert rows == {("main",): (2, 5000), ("main", "(anonymous)"): (2, 20_000)}
    assert (found.metric, [thread.tid for thread in trace.threads]) == ("JavaScript time", [1])
    assert trace.complete and not load([*V8[:2], whole("a", 0, 1)]).complete


def test_a_named_end_closes_its_own_slice():
    with open_any(PROGRAMS / "unmatched_enter.json") as trace:
        assert paths(trace) == {
            ("main",): (1, 930_000),
            ("main", "step"): (2, 12_000),
            ("main", "step", "lost"): (1, 8000),
            ("main", "tail"): (1, 50_000),
        }
        assert notices(trace) == {"unfinished_slices": 1}


@pytest.mark.parametrize("seed", range(5))
def test_slices_keep_their_lengths_whichever_ends_are_lost_or_cross(load, small_pieces, seed):
    chance, events, lengths = random.Random(seed), [], {}
    times = chance.sample(range(1, 1000), 40)
    for number, (start, end) in enumerate(map(sorted, zip(times[:20], times[20:], strict=True))):
        events.append(event("B", start, name := f"f{number}"))
        if chance.random() < 0.7:
            events.append(event("E", end, name))
            lengths[name] = end - start
    found = flat(load([event("B", 0, "main"), *events, event("E", 1000, "main")]))
    assert {name: found[name][2] for name in lengths} == lengths and found["main"][2] == 1000
    assert {calls for calls, _, _ in found.values()} == {1}


LONG = "AAAA," * 300_000


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        lambda e: json.dumps({"metadata": {"sourceMaps": [{"mappings": LONG}]}, "traceEvents": [e]}),
        lambda e: json.dumps({"shared": {"frames": []}, "profiles": [LONG], "traceEvents": [e]}),
        lambda e: json.dumps(dict.fromkeys(map(str, range(30_000)), 0) | {"traceEvents": [e]}),
        lambda e: json.dumps([{}, {"args": {"text": LONG}} | e]),
        lambda e: json.dumps({"args": {"text": LONG}} | e),
    ],
)
def test_events_are_found_whatever_comes_before_them(load, text, encoding):
    trace = load(text(whole("main", 0, 5)).encode(encoding))
    assert (flat(trace), notices(trace)) == ({"main": (1, 5, 5)}, {})


def test_viztracer_gives_each_call(tmp_path):
    (tmp_path / "a.py").write_text(
        "def fib(n):\n    return n if n < 2 else fib(n - 1) + fib(n - 2)\nfib(10)\n"
    )
    run(sys.executable, "-m", "viztracer", "--quiet", "-o", "a.json", "a.py", cwd=tmp_path)
    slices = [e for e in json.loads((tmp_path / "a.json").read_text())["traceEvents"] if e["ph"] == "X"]
    with open_any(tmp_path / "a.json") as trace:
        ((name, (calls, _, inclusive)),) = (item for item in flat(trace).items() if item[0].startswith("fib"))
        assert calls == 177 and "MainThread" in [thread.name for thread in trace.threads]
        assert inclusive == pytest.approx(max(e["dur"] for e in slices if e["name"] == name), abs=0.2)


def test_uftrace_gives_each_call(tmp_path):
    (tmp_path / "a.c").write_text(
        "int f(int n) { return n ? f(n - 1) : 0; }\nint main(void) { return f(4); }\n"
    )
    run(require("gcc"), "-pg", "a.c", cwd=tmp_path)
    run(require("uftrace"), "record", "--no-event", "./a.out", cwd=tmp_path)
    text = run("uftrace", "dump", "--chrome", cwd=tmp_path).stdout
    (tmp_path / "a.json").write_text(text)
    begin, end = (
        e["ts"] for e in json.loads(text, parse_float=Decimal)["traceEvents"] if e["name"] == "main"
    )
    with open_any(tmp_path / "a.json") as trace:
        assert paths(trace)["main", *"fffff"][0] == 1
        assert flat(trace)["main"][2] == float(end - begin)
        assert trace.run.command[-1] == "./a.out"


def test_a_negative_weight_is_kept_with_a_warning(load):
    sample = event("P", 1, "growth", sf=1, timeloom="sample", args={"weight": -3})
    trace = load({"traceEvents": [sample], "stackFrames": {"1": {"name": "f"}}})
    assert profile(trace).total == -3
    assert [notice.name for notice in trace.notices] == ["negative_values"]


def test_a_chunk_gives_its_samples_their_lines(load):
    chunk = v8_chunk(50, [(1, "(root)"), (2, "main")], [2, 2, 2], [5, 7, 1])
    chunk["args"]["data"]["lines"] = [3, 4, 0]
    chunk["args"]["data"]["cpuProfile"]["nodes"][1]["callFrame"] |= {"url": "a.js", "lineNumber": 0}
    assert exclusive_by_line(load([V8[2], chunk])) == {("main", "a.js", 3): 5000, ("main", "a.js", 4): 7000}


def test_a_whole_v8_profile_in_an_instant_is_read_as_samples(load):
    nodes = [{"id": 1, "callFrame": {"functionName": "(root)"}, "children": [2]}]
    nodes.append({"id": 2, "callFrame": {"functionName": "main"}})
    data = {"cpuProfile": {"nodes": nodes, "startTime": 10, "samples": [2, 2], "timeDeltas": [3, 4]}}
    trace = load([event("I", 50, "CpuProfile", args={"data": data})])
    assert (exclusive_by_path(trace), marks(trace), notices(trace)) == ({("main",): 7000}, [], {})


def test_samples_beside_the_events_are_read_with_their_weights_and_threads(load):
    """As Hermes writes them, with numbers in quotes and an empty slice for each thread."""
    events = [event("M", 0, "process_name", pid=7, args={"name": "hermes"})]
    events.append(whole("js", "5", 0, cat="js", pid=7, tid="2"))
    samples = [
        {"ts": "10", "pid": 7, "tid": "2", "name": "", "weight": "3", "sf": 2.0},
        {"ts": 11.5, "tid": 2, "sf": "1"},
        {"ts": 12, "tid": 2, "name": "cycles", "weight": 900, "stack": ["0x10", "0x20"]},
        {"tid": 2, "sf": 1},
    ]
    frames = {"1": {"name": "main"}, "2": {"name": "leaf", "parent": 1}}
    trace = load({"traceEvents": events, "samples": samples, "stackFrames": frames})
    assert exclusive_by_path(trace) == {("main", "leaf"): 3, ("main",): 1}
    assert exclusive_by_path(trace, "cycles samples") == {("0x10", "0x20"): 900}
    assert ([(t.pid, t.tid) for t in trace.threads], notices(trace)) == ([(7, 2)], {"unreadable_events": 1})


def test_a_sample_may_bring_its_own_stack(load):
    trace = load(
        [event("P", ts, "cpu", stack=stack) for ts, stack in enumerate([["a", "b"], ["a"], ["a", "b"]])]
    )
    assert exclusive_by_path(trace) == {("a", "b"): 2, ("a",): 1}
