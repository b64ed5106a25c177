"""Twenty uploads at once to one `timeloom serve`: none may be lost."""

import hashlib
import json
import subprocess
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np

from bench.measure import Bench, Result, memory
from timeloom.formats.build.builder import Builder
from timeloom.formats.model import ENTER, KIND_BITS, LEAVE, Region
from timeloom.services.push.sending import Endpoint, push

UPLOADS = 20
CALLS = 1_000_000


def _write(path: Path, seed: int) -> Path:
    chance = np.random.default_rng(seed)
    with Builder(path) as builder:
        regions = np.array([builder.region(Region(f"function{index}")) for index in range(200)])
        codes = np.full(2 * CALLS, LEAVE)
        codes[::2] = chance.choice(regions, CALLS) << KIND_BITS | ENTER
        times = np.cumsum(chance.integers(1, 5000, 2 * CALLS))
        builder.add_events(builder.thread(f"node{seed}", 1, 1), times, codes)
    return path


def _get(endpoint: Endpoint, route: str) -> bytes:
    with closing(HTTPConnection(urlsplit(endpoint.url).netloc)) as connection:
        connection.request("GET", route, headers={"Authorization": f"Bearer {endpoint.token}"})
        return connection.getresponse().read()


def measure(bench: Bench) -> Iterator[Result]:
    files = [_write(bench.folder / f"run{index}.h5", index) for index in range(UPLOADS)]
    with bench.start(
        "timeloom", "serve", "runs", stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as server:
        try:
            assert server.stdout
            endpoint, together = Endpoint.of(server.stdout.readline()), threading.Barrier(UPLOADS)

            def send(file: Path) -> str:
                together.wait()
                return push(file, endpoint, {}, patience=0)  # A retry would hide a loss.

            started, slowest, peak = time.perf_counter(), 0.0, 0
            with ThreadPoolExecutor(UPLOADS) as senders:
                sent = [senders.submit(send, file) for file in files]
                while not all(each.done() for each in sent):
                    asked = time.perf_counter()
                    _get(endpoint, "/")
                    slowest, peak = max(slowest, time.perf_counter() - asked), max(peak, memory(server.pid))
                    time.sleep(0.1)
            seconds = time.perf_counter() - started
            runs = json.loads(_get(endpoint, "/api/runs"))["runs"]
            back = {hashlib.sha256(_get(endpoint, f"/runs/{run['id']}/download")).digest() for run in runs}
        finally:
            server.terminate()
    lost = sum(
        each.exception() is not None or hashlib.sha256(file.read_bytes()).digest() not in back
        for each, file in zip(sent, files, strict=True)
    )
    megabytes = sum(file.stat().st_size for file in files) / 1e6
    yield Result(f"of {UPLOADS} uploads at once ({megabytes:.0f} MB), lost or changed", lost, "", at_most=0)
    yield Result("runs listed beyond those sent", max(0, len(runs) - UPLOADS), "", at_most=0)
    yield Result("until all are checked and stored", seconds, "s")
    yield Result("slowest list of runs meanwhile", slowest, "s")
    yield Result("the server's peak memory", peak / 1e6, "MB")
