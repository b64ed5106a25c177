import gzip
import json
import random
import re
from collections import Counter
from itertools import pairwise

import pytest
from importing import exclusive_by_line, exclusive_by_path, notices
from support import require, run

from timeloom.analysis.calls.calls import calls
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.model import KIND_BITS, TrackKind
from timeloom.formats.profiles.profile import profile
from timeloom.formats.query.arguments import decoded
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.streams import batches, event_batches
from timeloom.formats.store.schema import Readings

MS = 10**6
WHOLE = (0, 2**62)
INSTANT, INTERVAL, START, END = range(4)
LAYOUTS = ["gecko", 41, 56, 60, 70]
META = {
    "interval": 2,
    "startTime": 1_700_000_000_000,
    "stackwalk": 1,
    "sampleUnits": {"time": "ms", "threadCPUDelta": "µs"},
    "markerSchema": [{"name": "Text", "data": [{"key": "name", "format": "unique-string"}]}],
}
# A function is its name, library, file and line.
MAIN, DRAW = ("main", "libapp.so", "", 0), ("draw", "", "https://a.test/b.js", 7)


def table(gecko, names, rows):
    if gecko:
        return {"schema": {name: place for place, name in enumerate(names.split())}, "data": rows}
    return {name: [row[place] for row in rows] for place, name in enumerate(names.split())} | {
        "length": len(rows)
    }


class Tables:
    def __init__(self, layout, libs):
        self.layout, self.libs, self.strings, self.functions, self.stacks = layout, libs, {}, {}, {}

    def string(self, text):
        return self.strings.setdefault(text, len(self.strings))

    def stack(self, functions, parent=None):
        for function in functions:
            frame = self.functions.setdefault(function, len(self.functions))
            parent = self.stacks.setdefault((parent, frame), len(self.stacks))
        return parent

    def written(self):
        if self.layout == "gecko":
            texts = [
                f"{name} (in {lib}) + 12" if lib else f"{name} ({file}:{line}:1)[3]" if file else name
                for name, lib, file, line in self.functions
            ]
            rows = [
                [self.string(text), f[3] + 1 if f[2] else None]
                for text, f in zip(texts, self.functions, strict=True)
            ]
            return {
                "frameTable": table(True, "location line", rows),
                "stackTable": table(True, "prefix frame", list(self.stacks)),
            }
        frames, functions, files = [], [], []
        for place, (name, lib, file, line) in enumerate(self.functions):
            lib = self.libs.setdefault(lib, len(self.libs)) if lib else -1
            frames.append([place, line + 1 if file else None, lib])
            files.append(self.string(file) if file else None)
            functions.append(
                [self.string(name), place, line or None, files[-1] if self.layout < 58 else place]
            )
        stacks = list(self.stacks)
        if self.layout >= 66:
            stacks = [
                (0 if parent is None else place - parent, frame)
                for place, (parent, frame) in enumerate(stacks)
            ]
        return {
            "frameTable": table(False, "func line" + " lib" * (self.layout >= 70), frames),
            "funcTable": table(
                False, f"name resource lineNumber {'fileName' if self.layout < 58 else 'source'}", functions
            ),
            "resourceTable": {} if self.layout >= 70 else {"lib": [row[2] for row in frames]},
            "stackTable": table(False, f"prefix{'Offset' * (self.layout >= 66)} frame", stacks),
            "sources": {"filename": files},
        }


def written(layout, *threads, **members):
    """A thread is samples (ms, functions, weight, CPU µs) and markers (name, start, end, phase, payload)."""
    gecko, libs, found = layout == "gecko", {}, []
    shared = Tables(layout, libs)
    for number, (samples, markers) in enumerate(threads):
        own = shared if not gecko and layout >= 60 else Tables(layout, libs)
        own.strings = shared.strings if not gecko and layout >= 56 else own.strings
        root = [("(root)", "", "", 0)] * gecko
        rows = [[time, own.stack(root + list(stack)), weight, cpu] for time, stack, weight, cpu in samples]
        if deltas := not gecko and layout >= 50:
            rows = [[row[0] - before[0], *row[1:]] for before, row in pairwise([[0], *rows])]
        marked = [
            [
                own.string(name),
                *times,
                data and data | ({"name": own.string(data["name"])} if "name" in data else {}),
            ]
            for name, *times, data in markers
        ]
        thread = {
            "name": f"worker {number}",
            "processName": "app",
            "pid": 40 if gecko else "40.1",
            "tid": 40 + number,
            "samples": table(gecko, f"time{'Deltas' * deltas} stack weight threadCPUDelta", rows),
            "markers": table(gecko, "name startTime endTime phase data", marked),
        }
        thread |= {} if own is shared else own.written()
        strings = {"stringTable" if gecko else "stringArray": list(own.strings)}
        found.append(thread | ({} if own.strings is shared.strings else strings))
    tables = (
        {} if gecko or layout < 56 else {"shared": shared.written() | {"stringArray": list(shared.strings)}}
    )
    meta = META | ({"version": 34} if gecko else {"preprocessedProfileVersion": layout})
    return {"meta": meta, "libs": [{"path": name} for name in libs], "threads": found, **tables, **members}


SAMPLES = [(10, [MAIN], 1, 500), (12, [MAIN, DRAW], 1, 2000), (14, [MAIN], 5, 0)]
MARKERS = [
    ("Paint", 11, 0, START, {"type": "Text", "name": "first", "cause": {"stack": 1}}),
    ("Style", 11.5, 12, INTERVAL, None),
    ("Paint", 0, 13, END, {"rects": 4}),
    ("Click", 12.5, 0, INSTANT, {"button": 1}),
    ("Load 1", 10, 11, INTERVAL, {"type": "Network", "id": 1, "status": "STATUS_START"}),
    ("Load 1", 11, 14, INTERVAL, {"type": "Network", "id": 1, "status": "STATUS_STOP"}),
]


def slices(trace):
    found = calls(trace, "*", slowest=None).slowest
    rows = ((c.start / MS, c.duration / MS, c.path, c.args, c.unfinished) for c in found)
    return sorted(rows, key=lambda row: row[:3])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_samples_and_markers(load, layout):
    trace = load(gzip.compress(json.dumps(written(layout, (SAMPLES, MARKERS))).encode()))
    assert (trace.default_metric.name, trace.samples, notices(trace)) == ("cpu-clock", 3, {})
    assert exclusive_by_path(trace) == {("main",): 500_000, ("main", "draw"): 2 * MS}
    assert exclusive_by_path(trace, "wall time") == {("main",): 12 * MS, ("main", "draw"): 2 * MS}
    assert {(r.name, r.module or "", r.file or "", r.line or 0) for r in profile(trace).rows} == {MAIN, DRAW}
    assert exclusive_by_line(trace) == {("draw", DRAW[2], 8): 2 * MS}
    assert slices(trace) == [
        (0, 4, ("Load 1",), {"type": "Network", "id": 1, "status": "STATUS_STOP"}, False),
        (1, 2, ("Paint",), {"type": "Text", "name": "first", "rects": 4}, False),
        (1.5, 0.5, ("Paint", "Style"), {}, False),
    ]
    (track,) = Selection().tracks(trace, TrackKind.MARKS).tolist()
    (marks,) = (batch for batch in event_batches(trace, track, WHOLE) if batch.times.size)
    mark = marks.times[0], trace.regions[marks.codes[0] >> KIND_BITS].name, decoded(trace, marks.arguments[0])
    assert mark == (2.5 * MS, "Click", {"button": 1})
    assert [(t.pid, t.tid, t.name, t.process.name) for t in trace.threads[:1]] == [
        (40, 40, "worker 0", "app")
    ]
    assert trace.run.started == (1_700_000_000_000 + 10) * MS


@pytest.mark.parametrize("layout", LAYOUTS)
def test_random_threads_keep_every_stacks_weight_and_every_markers_length(load, layout):
    chance, threads, weights, intervals = random.Random(layout), [], Counter(), []
    functions = [(name, f"lib{name}.so", "", 0) for name in "abc"] + [DRAW]
    for _ in range(3):
        stacks = [chance.choices(functions, k=chance.randint(1, 6)) for _ in range(80)]
        samples = [(time, stack, chance.randint(1, 4), 9) for time, stack in enumerate(stacks)]
        spans = [(chance.choice("xyz"), *sorted(chance.choices(range(80), k=2))) for _ in range(40)]
        threads.append((samples, [(*span, INTERVAL, None) for span in spans]))
        intervals += spans
        for _, stack, weight, _ in samples:
            weights[tuple(function[0] for function in stack)] += 2 * MS * weight
    trace = load(written(layout, *threads))
    assert exclusive_by_path(trace, "wall time") == weights
    assert sorted((path[-1], start, start + length) for start, length, path, *_ in slices(trace)) == sorted(
        intervals
    )


def test_a_marker_with_one_end_is_cut_at_the_edge_of_its_thread(load):
    trace = load(written("gecko", (SAMPLES, [("Early", 0, 11, END, None), ("Late", 13, 0, START, None)])))
    assert slices(trace) == [(0, 1, ("Early",), {}, False), (3, 1, ("Late",), {}, True)]
    assert notices(trace)["cut_markers"] == 2


def test_old_markers_have_their_phase_in_their_payload(load):
    old = written("gecko", (SAMPLES, []))
    rows = [
        [0, 10, {"interval": "start"}],
        [0, 12, {"interval": "end"}],
        [0, 14, {"startTime": 13, "endTime": 14}],
    ]
    old["threads"][0]["markers"] = table(True, "name time data", rows)
    assert [each[:2] for each in slices(load(old))] == [(0, 2), (3, 1)]


@pytest.mark.parametrize("as_text", [False, True])
def test_another_process_has_its_own_clock_and_counters(load, as_text):
    changes = table(True, "time count", [[10, 100], [12, -30]])
    child = written(
        "gecko", (SAMPLES, []), counters=[{"name": "malloc", "category": "Memory", "samples": changes}]
    )
    child["meta"] = child["meta"] | {"startTime": META["startTime"] + 1000}
    trace = load(written("gecko", (SAMPLES, []), processes=[json.dumps(child) if as_text else child]))
    assert [(thread.start / MS, thread.end / MS) for thread in trace.threads] == [(0, 4), (1000, 1004)]
    (track,) = Selection(threads=[1]).tracks(trace, TrackKind.COUNTER).tolist()
    (rows,) = batches(trace, Readings, track, WHOLE)
    assert (rows.reading.tolist(), trace.counters[0].unit, len(trace.processes)) == ([100, 70], "bytes", 2)


@pytest.mark.parametrize(
    ("kind", "metric", "each"), [("tracing-ms", "traced time", MS), ("bytes", "bytes", 1)]
)
def test_weights_may_be_times_or_bytes(load, kind, metric, each):
    weighted = written(60, (SAMPLES, []))
    weighted["threads"][0]["samples"]["weightType"] = kind
    assert exclusive_by_path(load(weighted), metric) == {("main",): 6 * each, ("main", "draw"): each}


@pytest.mark.parametrize("flag", ["-pie", "-no-pie"])
def test_addresses_are_named_from_the_file_with_the_same_build_id(load, tmp_path, flag):
    (tmp_path / "app.c").write_text("int work(void) { return 1; }\nint main(void) { return work(); }\n")
    run(require("gcc"), "-g", "-fPIE", flag, "-Wl,--build-id=0x1234abcd", "app.c", "-o", "app", cwd=tmp_path)
    symbols = run(require("nm"), tmp_path / "app").stdout
    offset = int(re.search(r"(\w+) T work", symbols)[1], 16) % 0x400000 + 1
    for build, name in ("1234abcd", "work"), ("ffff", f"app+{offset:#x}"):
        library = {"path": str(tmp_path / "app"), "codeId": build}
        raw = written("gecko", ([(0, [(f"{0x7F0000 + offset:#x}", "", "", 0)], 1, 5)], []))
        raw["libs"] = [library | {"start": 0x7F0100, "end": 0x900000, "offset": 0x100}]
        processed = written(70, ([(0, [(f"{offset:#x}", "app", "", 0)], 1, 5)], []), libs=[library])
        processed["shared"]["frameTable"]["address"] = [offset]
        assert exclusive_by_path(load(raw)) == exclusive_by_path(load(processed)) == {(name,): 5000}


def spoilt(**columns):
    whole = written(60, (SAMPLES, []))
    whole["shared"]["stackTable"] |= columns
    return whole


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (json.dumps(spoilt())[:-30], "is cut short"),
        (spoilt(prefix=[1, 0]), "100,000 levels deep"),
        (spoilt(frame=[{}, {}]), "column `frame`"),
        (written(60, ([], [])), "no samples and no markers"),
        (spoilt() | {"meta": {"version": 2}}, "too old"),
        (spoilt() | {"threads": [{}] * 100_001}, "100,000 processes, threads and counters"),
        ('{"meta":{"stackwalk":1},"threads":[' + "{}," * 2_000_000 + "{}]}", "JSON objects for its size"),
    ],
    ids=["cut", "circle", "type", "empty", "old", "threads", "dense"],
)
def test_a_profile_that_is_of_no_use_is_refused(load, content, cause):
    with pytest.raises(TimeloomError, match=cause):
        load(content)
