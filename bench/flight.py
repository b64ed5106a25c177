"""A service that logs a million events a second under `record --last 5s`, with planted stalls."""

import statistics
import subprocess
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from bench.measure import PROGRAMS, ROOT, Bench, Result, medians, memory
from timeloom.formats.spool.places import spool_of

SECONDS, STALL_EVERY, STALL_MS, SETTLED_AFTER = 600, 30, 300, 10
EVENTS_A_REQUEST, EVENTS_A_SECOND = 10, 1_000_000
FLIGHT = "--no-throttle", "--last", "5s", "--trigger", "handle>200ms"


def _service(bench: Bench, *command: object) -> "tuple[subprocess.Popen[str], int]":
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    process = bench.start(*command, **pipes)
    assert process.stdout
    return process, int(process.stdout.readline())


def _ns_a_request(bench: Bench, seconds: float, *command: object) -> float:
    process, _ = _service(bench, *command)
    time.sleep(seconds)
    requests, ns = map(int, process.communicate()[0].split())
    return ns / requests


def _size(folder: Path) -> int:
    size = 0
    for path in folder.iterdir():
        with suppress(FileNotFoundError):
            size += path.stat().st_size
    return size


def measure(bench: Bench) -> Iterator[Result]:
    flags = "-finstrument-functions", "-pthread", f"-I{ROOT}/recorder/include"
    program = bench.build("requests", "gcc", PROGRAMS / "requests.c", *flags)
    record = "timeloom", "record", "--force", "-o", bench.folder / "run.h5"
    trial = 10_000
    took = _ns_a_request(bench, 2, *record, *FLIGHT, "--", program, trial)
    turns = int(trial * (1e9 * EVENTS_A_REQUEST / EVENTS_A_SECOND) / took * 0.9)
    for title, work in ("at a million events a second", turns), ("with no work between events", 0):
        sides = {"last": FLIGHT, "plain": FLIGHT[:1]}
        runs = {
            side: partial(_ns_a_request, bench, 4, *record, *sides[side], "--", program, work)
            for side in sides
        }
        ns = medians(5, **runs)
        yield Result(
            f"a request under --last, {title}", ns["last"], "ns", ("plain recording", ns["plain"]), 1.02
        )

    for old in bench.folder.glob("run-*.h5"):
        old.unlink()
    process, _ = _service(bench, *record, *FLIGHT, "--", program, turns)
    assert process.stdin and process.stdout
    spool, began = spool_of(bench.folder / "run.h5").folder, time.monotonic()
    looks, stalled = [], []
    while (now := time.monotonic() - began) < SECONDS:
        if now > STALL_EVERY * (len(stalled) + 0.5):
            print(STALL_MS, file=process.stdin, flush=True)
            stalled.append(int(process.stdout.readline().split()[0]))
        looks.append((now, _size(spool), memory(process.pid)))
        time.sleep(0.25)
    requests, ns = map(int, process.communicate()[0].split())
    yield Result("events a second", EVENTS_A_REQUEST * requests / ns * 1e9, "")
    for column, what in (1, "disk"), (2, "memory of the recorder and the service"):
        early, late = (
            [look[column] for look in looks if start <= look[0] < start + 2 * STALL_EVERY]
            for start in (SETTLED_AFTER, SECONDS - 2 * STALL_EVERY)
        )
        for name, of in ("median", statistics.median), ("peak", max):
            yield Result(f"{name} {what}, in the last minute", of(late), "bytes", ("first", of(early)), 1.15)
    traces = sorted(bench.folder.glob("run-*.h5"))
    found = [
        call["args"]["id"]
        for trace in traces
        for call in bench.json("calls", trace, "request", "--longer-than", "200ms")["slowest"]
    ]
    yield Result(f"traces for {len(stalled)} planted stalls", len(traces), "")
    yield Result(
        "stalls that are not in exactly one", sum(found.count(id) != 1 for id in stalled), "", at_most=0
    )
