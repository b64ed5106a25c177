"""Small files of each foreign format. All are our own, and the same on every run."""

import ctypes
import gzip
import json
import marshal
import runpy
import struct
from functools import cache

import otf2
import zstandard
from cmssw_jobs import SUMMARY, job
from perfetto_traces import ANDROID, LEGACY, SAMPLED, SDK, compressed
from support import ROOT
from synthetic import add_events, add_samples, random_events

from timeloom.formats.build.builder import Builder
from timeloom.formats.exporting import export
from timeloom.formats.model import Metric
from timeloom.formats.opening import open_any
from timeloom.formats.perf import abi
from timeloom.formats.perf.abi import Attributes, Field, Reading, Record, pack_record
from timeloom.formats.query.selection import Selection


@cache
def _examples(name):
    """The samples in a reader's own tests."""
    return runpy.run_path(str(ROOT / "tests" / "formats" / "foreign" / f"test_{name}.py"))


def _saved(folder, *contents):
    """Each in a folder of its own, since a seed is its file and all that lies beside it."""
    paths = []
    for content in contents:
        (home := folder / str(len(list(folder.iterdir())))).mkdir()
        paths.append(home / "seed")
        paths[-1].write_bytes(content.encode() if isinstance(content, str) else content)
    return paths


def _named(folder, test, *names):
    return _saved(folder, *(_examples(test)[name] for name in names))


def _exported(folder, format_name):
    names = ["main", "walk(int, char*)", "größe<'a>"]
    with Builder(folder / "trace.h5") as builder:
        add_events(builder, builder.thread("host", 1, 1), random_events(1, 12, names))
        samples = [(10, 7, names), (20, 5, names[:2]), (30, 9, names)]
        add_samples(
            builder, builder.thread("host", 1, 2), builder.metric(Metric("cpu", "ns", "sampled")), samples
        )
    with open_any(folder / "trace.h5") as trace:
        export(trace, Selection(), folder / "export", format_name)
    return _saved(folder, (folder / "export").read_bytes())


def _otf2(folder):
    with _examples("otf2")["making"](folder, 2) as made:
        define, world, (first, second) = made.define, made.comm(0, 1), made.ranks
        member = define.metric_member("cycles", metric_mode=otf2.MetricMode.ACCUMULATED_START)
        cycles = define.metric_class([member], occurrence=otf2.MetricOccurrence.SYNCHRONOUS_STRICT)
        context = define.calling_context(define.region("main"), None, None)
        timer = define.interrupt_generator(
            "timer", otf2.InterruptGeneratorMode.TIME, otf2.Base.DECIMAL, -6, 10
        )
        first.metric(0, cycles, [5])
        with made.call(0, "MPI_Send", 0, 30), made.call(1, "MPI_Recv", 5, 40):
            first.mpi_send(10, 1, world, 7, 8)
            second.mpi_recv(20, 0, world, 7, 8)
            first.metric(30, cycles, [90])
        for writer in made.ranks:
            writer.mpi_collective_begin(50)
            writer.mpi_collective_end(60, otf2.CollectiveOp.BCAST, world, 1, 0, 0)
            writer.calling_context_sample(70, context, 1, timer)
    return [folder / "made" / "traces.otf2"]


def _perf_data(folder):
    """A file, a pipe whose samples read a group of counters, and a compressed pipe."""

    def words(*numbers):
        return b"".join(struct.pack("<q", number) for number in numbers)

    def text(value):
        return struct.pack("<I8s", 8, value)

    fields = Field.IDENTIFIER | Field.IP | Field.TID | Field.TIME | Field.PERIOD | Field.CALLCHAIN
    plain = Attributes(type=1, sample_type=fields, sample_period=1000, sample_id_all=1).changed()
    grouped = plain.changed(sample_type=fields | Field.READ, read_format=Reading.GROUP | Reading.ID)
    task, user = 7 << 32 | 7, abi.MISC_USER

    def records(read):
        trailer = words(task, 50, 1)
        yield pack_record(Record.COMM, words(task) + b"app\0\0\0\0\0" + trailer, abi.MISC_COMM_EXEC)
        mapping = words(task, 0x1000, 0x4000, 0, 0, 0, 0, 5) + b"/no/such/app\0\0\0\0"
        yield pack_record(Record.MMAP2, mapping + trailer, user)
        yield pack_record(Record.FORK, struct.pack("<4iq", 8, 7, 8, 7, 50) + trailer)
        for step in range(1, 6):
            readings = words(2, 1000 * step, 1, 3 * step, 2) if read else b""
            chain = words(3, abi.CONTEXT_USER, 0x1100 + step % 2, 0x2000)
            head = words(1 if read else 1 + step % 2, 0x1100, task, 100 * step, 1000)
            yield pack_record(Record.SAMPLE, head + readings + chain, user)
        yield pack_record(Record.EXIT, struct.pack("<4iq", 7, 1, 7, 1, 900) + words(task, 900, 1))

    def pipe(attributes, body):
        events = (bytes(attributes.changed(config=2 * n)) + words(1 + n) for n in range(2))
        described = b"".join(pack_record(Record.ATTRIBUTES, event) for event in events)
        return abi.MAGIC + words(16) + described + body

    data, entry = b"".join(records(False)), ctypes.sizeof(Attributes) + 16
    entries = b"".join(bytes(plain.changed(config=2 * n)) + words(104 + 8 * n, 8) for n in range(2))
    start = 120 + len(entries)
    header = abi.MAGIC + words(
        104, entry, 120, len(entries), start, len(data), 0, 0, 1 << 3 | 1 << 11, 0, 0, 0
    )
    end = start + len(data) + 32
    features = words(end, 12, end + 12, 16) + text(b"node") + struct.pack("<I", 1) + text(b"perf")
    packed = zstandard.compress(data)
    return _saved(
        folder,
        header + words(1, 2) + entries + data + features,
        pipe(grouped, b"".join(records(True))),
        pipe(plain, pack_record(Record.COMPRESSED2, words(len(packed)) + packed)),
    )


def _pstats(folder):
    stats = _examples("pstats")["STATS"]
    return _saved(folder, marshal.dumps(stats, 1), marshal.dumps(stats, 2)) + _exported(folder, "pstats")


def _speedscope(folder):
    make = _examples("stacks")
    events = [("O", 0, 1), ("O", 1, 1.5), ("C", 1, 2), ("C", 0, 4)]
    frames = [{"name": "f", "file": "x.py", "line": line} for line in (3, 4)]
    texts = (
        make["speedscope"](
            make["evented"](unit, events, startValue=1, endValue=5),
            make["sampled"](unit, [[0], [0, 1], [1]], [1, 2.5, 4]),
            frames=frames,
        )
        for unit in ("none", "seconds")
    )
    return _saved(folder, *texts) + _exported(folder, "speedscope")


def _chrome(folder):
    event = _examples("chrome")["event"]
    events = [
        event("M", 0, "thread_name", args={"name": "main"}),
        event("X", 1.5, "outer", dur=20, bind_id=4, flow_out=True, args={"detail": "a.c"}),
        event("X", 2, "inner", dur=3, tid=2, bind_id=4, flow_in=True),
        *(event(phase, 3 + at, "job", id=1, cat="c") for at, phase in enumerate("BsbneftiE")),
        event("C", 9, "heap", args={"used": 5}),
        *(event("P", time, "sample", sf=2) for time in (10, 11)),
        *_examples("chrome")["V8"],
    ]
    frames = {"1": {"name": "main"}, "2": {"name": "leaf", "parent": "1"}}
    whole = {"traceEvents": events, "stackFrames": frames, "baseTimeNanoseconds": 5}
    whole["samples"] = [
        {"ts": "12", "tid": 1, "sf": 2, "weight": 3},
        {"ts": 13, "tid": 1, "stack": ["a", "b"]},
    ]
    return _saved(folder, json.dumps(whole), json.dumps(events[:4], indent=0)) + _exported(folder, "chrome")


def _firefox(folder):
    make = _examples("firefox")
    changes = {"time": [10, 12], "count": [100, -30]}
    counters = [{"name": "malloc", "category": "Memory", "samples": changes}]
    profiles = (
        make["written"](each, (make["SAMPLES"], make["MARKERS"]), counters=counters)
        for each in make["LAYOUTS"]
    )
    return _saved(folder, *map(json.dumps, profiles))


def _hpctoolkit(folder):
    alone, with_threads = _named(folder, "hpctoolkit", "EXPERIMENT", "EXPERIMENT")
    for rank, costs in enumerate([{2: 10, 4: 30, 5: 30}, {4: 60, 8: 60}]):
        _examples("hpctoolkit")["write_thread"](with_threads.parent, rank, costs)
    return [alone, with_threads]


def _memcheck(folder):
    make = _examples("memcheck")
    text = "107 (100 direct, 7 indirect) bytes in 1 blocks are definitely lost in loss record 1 of 2"
    leaks = make["leak"]("DefinitelyLost", 107, "f", text), make["leak"]("StillReachable", 9, "_Z1gv")
    return _saved(folder, make["log"]("<pid>7</pid>", make["FINISHED"], *leaks))


def _perfetto(folder):
    files = SDK, ANDROID, LEGACY, SAMPLED, compressed(SDK)
    return _saved(folder, *files) + _exported(folder, "perfetto")


def _pprof(folder):
    make = _examples("pprof")
    message = make["message"]
    plain = message(
        *((1, message((1, name), (2, name + 1))) for name in (1, 3)),
        *make["SAMPLES"],
        (3, message((1, 1), (2, 1 << 40), (3, 1 << 41), (4, 0x1000), (5, 9))),
        *(
            (4, message((1, 10 * n), (2, 1), (3, n << 40), (4, message((1, 4 + n), (2, 3)))))
            for n in (1, 2, 3)
        ),
        *((5, message((1, name), (2, name), (4, 8))) for name in (5, 6, 7)),
        *((6, text.encode()) for text in make["STRINGS"]),
        (7, 6),
    )
    (exported,) = _exported(folder, "pprof")
    exported.write_bytes(gzip.decompress(exported.read_bytes()))
    return [*_saved(folder, plain), exported]


def _gprof(folder):
    flat, graph = (_examples("gprof")[name] for name in ("FLAT", "GRAPH"))
    return _saved(folder, flat + graph, flat.replace("solve", "solve (a.c:3 @ 11a0)"))


def _timereport(folder):
    service = "TimeModule> 1 1 out Output 0.5\nTimeModule> 2 1 out Output 2.5e-05\n"
    return _named(folder, "cmssw", "NEW", "OLD") + _saved(
        folder, service, job(1, 2).text + SUMMARY.replace("Events:  20", "Events:  2")
    )


def _perf_script(folder):
    chain = _examples("perf_script")["CHAIN"]
    timed = "".join(f"app    12/13    [001] 5.00000{n}:        700 cycles:u: \n{chain}\n" for n in range(3))
    flat = "dd     7        700 cycles:            400570 add+0x1 (/bin/dd)\n  dd.c:40\n" * 3
    return _saved(folder, "# hostname : node\n" + timed, flat)


# For each reader, what writes its seeds into an empty folder and returns the files to open.
SEEDS = {
    "otf2": _otf2,
    "perf-data": _perf_data,
    "pstats": _pstats,
    "igprof": lambda folder: (
        _named(folder, "igprof", "MEMORY") + _saved(folder, _examples("igprof")["TICKS"].format(""))
    ),
    "speedscope": _speedscope,
    "cpuprofile": lambda folder: _saved(folder, json.dumps(_examples("cpuprofile")["SMALL"])),
    "firefox": _firefox,
    "chrome": _chrome,
    "ninja": lambda folder: _named(folder, "ninja_log", "SMALL"),
    "hpctoolkit": _hpctoolkit,
    "hpctoolkit-xml": lambda folder: (
        _named(folder, "hpctoolkit", "FLAT") + _exported(folder, "hpctoolkit-xml")
    ),
    "memcheck": _memcheck,
    "opreport-xml": lambda folder: _named(folder, "opreport", "XML"),
    "perfetto": _perfetto,
    "pprof": _pprof,
    "callgrind": lambda folder: (
        _named(folder, "callgrind", "SMALL", "CYCLE") + _exported(folder, "callgrind")
    ),
    "gprof": _gprof,
    "opreport": lambda folder: _named(folder, "opreport", "SYMBOLS", "GRAPH", "IMAGES"),
    "timereport": _timereport,
    "edm-size": lambda folder: _named(folder, "cmssw", "SIZES"),
    "perf-script": _perf_script,
    "austin": lambda folder: _named(folder, "austin", "WALL", "FULL"),
    "collapsed": lambda folder: _saved(
        folder, "main;a 12\nmain;_Z1fv;b_[k] 345\nmain;a 67\n", "main;a 1.5 25\nmain;b c 7 10.25\n"
    ),
}
