"""loader_cases.py FOLDER: spoil traces and use them, in a process that may crash without harming the suite.

It prints a line of JSON before each case, and one for each finding.
"""

import hashlib
import json
import random
import resource
import shutil
import signal
import sys
import traceback
from dataclasses import asdict
from functools import partial
from pathlib import Path

import h5py
import numpy as np
from fuzzing import cases, damaged, flip_a_bit, overwrite_bytes, set_an_integer
from rewriting import rewrite
from small_blocks import add_waits, building, random_life, wanted
from synthetic import add_samples, random_events, write_trace

from timeloom.analysis.calls.calls import calls
from timeloom.analysis.critical.critical import critical_path
from timeloom.analysis.parallel.imbalance import imbalance
from timeloom.analysis.parallel.traffic import traffic
from timeloom.analysis.parallel.waits import waits
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.build.builder import Builder
from timeloom.formats.combine.sum_trace import as_trace
from timeloom.formats.combine.sums import Scope, sum_of
from timeloom.formats.exporting import export
from timeloom.formats.model import NONE, Counter, Location, Metric, Need, Notice, Region, TrackKind
from timeloom.formats.opening import open_any, open_merged
from timeloom.formats.profiles.profile import profile
from timeloom.formats.query.search import matching_pixels, next_match, stacks_with
from timeloom.formats.query.selection import Selection
from timeloom.formats.registry import WRITERS, load
from timeloom.formats.store.schema import Dependencies, Holds, Members, Receives, Sends, TaskSteps
from timeloom.viewer.reports.calls import calls_lines
from timeloom.viewer.reports.critical import critical_lines
from timeloom.viewer.reports.html.report import Options, report
from timeloom.viewer.reports.info import info_lines, info_record
from timeloom.viewer.reports.parallel import imbalance_lines, traffic_lines, waits_lines
from timeloom.viewer.timeline.overview import activity
from timeloom.viewer.timeline.raster import Window
from timeloom.viewer.timeline.rows import ROW_KINDS
from timeloom.viewer.timeline.rows.kind import Viewport

CPU_SECONDS = 120  # For one case, which may have to compile a kernel. A busy machine does not use them up.
MORE_MEMORY = 4 << 30


def write_timeline(path):
    chance = random.Random(1)
    lives = [random_life(chance, 640), random_life(chance, 40)]
    add_waits(chance, lives, 30)
    with building(path, lives, 64) as builder:
        builder.run.command, builder.run.host, builder.run.started = ["./app", "1"], "host", 10**18
        builder.run.call_costs = {"native": 20.0, "native counted": 5.0}
        builder.run.build_ids, builder.run.exit_status = {"/lib/m.so": "ab12"}, 0
        builder.note(Notice("lost", "Lost: {count}.", missing=True), 3)
        builder.add_readings(1, builder.counter(Counter("read", "B", True)), [1, 900, 2000], [0, 5, 9])
        caller, tiny = builder.region(Region("a", module="/lib/m.so")), builder.region(Region("tiny"))
        counted = builder.path(builder.path(NONE, caller), tiny)
        for start in range(0, 7000, 100):
            builder.add_counts(0, (start, start + 100), [counted], [tiny], [caller], [50])
        clock = builder.metric(Metric("cpu-clock", "ns", "sampled"))
        add_samples(
            builder, builder.thread("host", 10, 12), clock, [(t, 90, "ab") for t in range(0, 900, 90)]
        )
        builder.add_orderings(Dependencies.of_rows([[Need.END, 1, 90, 0, 120, 100]]))
        builder.add_orderings(Holds.of_rows([[0, 130, 150, 0, 0]]))
        builder.add_orderings(
            TaskSteps.of_rows([[0, 160, 170, NONE, NONE, 155, 0], [0, 190, 200, 1, 170, 180, NONE]])
        )
        builder.add_operations(Sends.of_rows([[7, 0, 5, 1, 0, 0, 100, NONE, caller, 8]]))
        builder.add_operations(Receives.of_rows([[7, 5, 0, 1, 0, 0, 300, 200, caller, 8]]))
        builder.add_operations(Members.of_rows([[7, 0, 6, 0, 0, 0, 400, 400, 500, caller]]))


def write_totals(path):
    with Builder(path) as builder:
        builder.drop_timeline()
        a, b, c = (builder.region(Region(name, module="/lib/m.so")) for name in "abc")
        place = builder.location(Location(16, "m.c", 3))
        sampled = builder.metric(Metric("cycles", "count", "sampled"))
        flat = builder.metric(Metric("misses", "count", "exact", "functions"))
        for thread in (builder.thread("host", 1, tid) for tid in (1, 2)):
            root = builder.path(NONE, a)
            paths = [root, builder.path(root, b), builder.path(root, a)]
            builder.add_call_totals(thread, paths, [a, b, a], [1, 4, 2], [10, 20, 30])
            builder.add_stack_totals(
                thread, sampled, ([a, b, a, c], [0, 2, 4]), [2, 3], [5, 7], [place, NONE]
            )
            builder.add_function_totals(thread, flat, [a, b, c], [1, 2, 3], [1, 4, 2], [6, 2, 3])
            builder.add_arcs(thread, flat, [NONE, a, a], [a, b, c], [1, 4, 2], inclusive=[6, 2, 3])
            builder.add_place_totals(thread, flat, [a], [place], [1])


def window(trace):
    return (trace.duration // 7, trace.duration // 2 + 1) if trace.has_timeline else (None, None)


def cut(trace, metric=None):
    """A window and a filter, so that blocks are replayed and trees are grafted."""
    return Selection(metric, *window(trace), dropped=wanted(trace, "b"))


def info(trace):
    return info_record(trace), list(info_lines(trace))[1:]  # The first line has the file's name and size.


def profiles(trace, by, whole):
    metrics = [m.name for m in trace.metrics if m.form != ("calls" if by == "line" else "functions")]
    chosen = [m.name for m in trace.metrics] if by in ("function", "thread") else metrics
    return [asdict(profile(trace, Selection(m) if whole else cut(trace, m), by)) for m in chosen]


def search(trace):
    regions, found = wanted(trace, ["c", "tick"]), []
    kinds = trace.track_rows.kind
    tracks = np.flatnonzero(np.isin(kinds, (TrackKind.REGIONS, TrackKind.SAMPLES, TrackKind.MARKS)))
    for track in tracks.tolist():
        keys = stacks_with(trace, regions) >= 0 if kinds[track] == TrackKind.SAMPLES else regions
        found.append(matching_pixels(trace, track, keys, 0, trace.duration + 1, 50))
    return found, [next_match(trace, tracks, regions, (3000, 0, 0), back) for back in (False, True)]


def rasters(trace, kind):
    if not trace.has_timeline:
        return None
    painter = ROW_KINDS[kind](trace)
    rows = (ROW_KINDS["flame"](trace) if kind == "compact" else painter).rows()
    windows = [Window(0, trace.duration + 1, 8), Window(*window(trace), 300)]
    return [
        painter.draw(Viewport(row.key, each, range(row.levels), None)) for row in rows for each in windows
    ]


def exported(trace, to, whole):
    folder = Path(sys.argv[1], "exported")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    path = folder / ("out.otf2" if to == "otf2" else "out")
    remarks = export(trace, Selection() if whole else cut(trace), path, to)
    if to == "hdf5":
        with open_any(path) as copy:
            return remarks, info_record(copy), profiles(copy, "function", True)
    return remarks, None if to == "otf2" else hashlib.sha256(
        path.read_bytes()
    ).hexdigest()  # It has a random id.


def merged(trace):
    with open_merged([trace.path, trace.path.with_name("other.h5")]) as both:
        return profiles(both, "function", True), USES["messages"](both)


def summed(trace):
    with as_trace(sum_of(trace, Scope()), trace.path) as total:
        return profiles(total, "function", True)


USES = {
    "info": info,
    **{f"profile by {by}": partial(profiles, by=by, whole=True) for by in ("function", "module", "thread")},
    **{f"window by {by}": partial(profiles, by=by, whole=False) for by in ("function", "path", "line")},
    "calls": lambda trace: list(calls_lines(calls(trace, "a", Selection(), 2))),
    "search": search,
    **{f"{kind} rows": partial(rasters, kind=kind) for kind in ROW_KINDS},
    "overview": lambda trace: activity(trace, 40) if trace.has_timeline else None,
    "critical path": lambda trace: list(critical_lines(critical_path(trace), 10, 10)),
    "waits": lambda trace: list(waits_lines(waits(trace, Selection(), (), 2), 10)),
    "messages": lambda trace: list(traffic_lines(traffic(trace), False, 10)),
    "imbalance": lambda trace: list(imbalance_lines(imbalance(trace, Selection(), None, None, 10))),
}
# Each case tries a few of these.
DEARER = {
    "merge": merged,
    "sum": summed,
    "report": lambda trace: [finding.text for finding in report(trace, Options("title"))[1]],
} | {
    f"export {'all' if whole else 'a cut'} to {to}": partial(exported, to=to, whole=whole)
    for to in WRITERS
    if not getattr(load(WRITERS[to]), "READS_BINARY", False)  # These traces come from no program.
    for whole in (True, False)
}


def say(**fields):
    print(json.dumps(fields), flush=True)


def answers(path, uses):
    """Of the uses that were not refused. Each is tried, as one's refusal says nothing of the next."""
    found, name = {}, "open"
    try:
        with open_any(path) as trace:
            for name, use in uses.items():
                try:
                    found[name] = json.dumps(use(trace), default=lambda array: array.tolist())
                except TimeloomError:
                    continue
                except Exception:
                    say(finding=f"{name}: {traceback.format_exc(limit=-3)}")
    except TimeloomError:
        pass
    except Exception:
        say(finding=f"{name}: {traceback.format_exc(limit=-3)}")
    return found


def begin(label):
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)  # Its signal ends the process, even within a kernel.
    say(case=label)


def some_uses(chance):
    return USES | {name: DEARER[name] for name in chance.sample(list(DEARER), 3)}


def main(folder):
    path, originals, expected = folder / "t.h5", [], []
    write_trace(folder / "other.h5", random_events(1, 20))
    for write in (write_timeline, write_totals):
        say(case=f"sound, {write.__name__}")
        write(path)
        originals.append(path.read_bytes())
        expected.append(answers(path, USES | DEARER))
        say(refused=sorted((USES | DEARER).keys() - expected[-1].keys()))
        path.unlink()
    held = int(Path("/proc/self/status").read_text().partition("VmData:")[2].split()[0]) << 10
    resource.setrlimit(
        resource.RLIMIT_DATA, (held + MORE_MEMORY, resource.getrlimit(resource.RLIMIT_DATA)[1])
    )

    for label, chance in cases("bytes", 20):
        begin(label)
        which, uses = chance.random() < 0.25, some_uses(chance)
        # Most damage that moves bytes is refused on opening, so most cases leave them in place.
        kinds = [[flip_a_bit, overwrite_bytes, set_an_integer]] * (chance.random() < 0.8)
        path.write_bytes(damaged(originals[which], chance, *kinds))
        for name, answer in (found := answers(path, uses)).items():
            if answer != expected[which].get(name):
                say(finding=f"{name}: the answer differs from that of the sound trace")
        say(answered=len(found), of=len(expected[which].keys() & uses.keys()))

    for label, chance in cases("values", 30):
        which, uses = chance.random() < 0.25, some_uses(chance)
        path.write_bytes(originals[which])
        with h5py.File(path, "r+") as file:
            changes = [rewrite(file, chance) for _ in range(chance.choice([1, 1, 1, 2, 3]))]
        begin(f"{label} ({'; '.join(changes)})")
        say(answered=len(answers(path, uses)), of=len(expected[which].keys() & uses.keys()))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
