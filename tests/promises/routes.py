"""The routes that programs can rely on today, found by asking real servers."""

import asyncio
import hashlib
import http.client
import json
import subprocess
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from promises.surface import RANKS, TRACES, keys
from support import TIMELOOM, lacking

from timeloom.formats.query.trace import Trace
from timeloom.services.team import application
from timeloom.services.team.limits import Limits
from timeloom.viewer.app.server import serving
from timeloom.web.listening import Listening


class Server:
    """`lines` are the promises that its answers have kept."""

    def __init__(self, verb, url):
        self.verb, self.url, self.lines = verb, urlsplit(url), []

    def ask(self, method, route, body=None, **values):
        headers = {"Authorization": f"Bearer {self.url.query.removeprefix('token=')}"}
        with closing(http.client.HTTPConnection(self.url.hostname, self.url.port, timeout=300)) as connection:
            address = route.format(**values)
            while True:
                connection.request(method, address, body, headers)
                response = connection.getresponse()
                content = response.read()
                if response.status == 429:
                    time.sleep(1)
                elif not (address := response.status // 100 == 3 and response.getheader("Location")):
                    break
        kind, name = (
            response.getheader("Content-Type", "").partition(";")[0],
            f"{self.verb}: {method} {route}",
        )
        answer = json.loads(content) if kind == "application/json" else None
        self.lines += [f"{name} gives {response.status} {kind}", *(f"{name} has {k}" for k in keys(answer))]
        return answer


@contextmanager
def _started(*command):
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.terminate()


def _ask_team(server):
    upload = "/api/runs/{sha256}?name=run.h5&label=version=1.4"
    bodies = [path.read_bytes() for path in (RANKS, TRACES / "python.h5", RANKS)]
    base, new, _ = (
        server.ask("PUT", upload, body, sha256=hashlib.sha256(body).hexdigest())["id"] for body in bodies
    )
    server.ask("PUT", upload, b"not a trace", sha256="0" * 64)
    assert [run["id"] for run in server.ask("GET", "/api/runs?q={q}&page=1", q="squares")["runs"]] == [new]
    pages = "/ /runs/{run} /runs/{run}/download /view/{run}/ /view/{run}/base/{base}/ /history /fleet /agents"
    for route in [*pages.split(), "/removed", "/share", "/compare?base={base}&new={run}"]:
        server.ask("GET", route, run=new, base=base)
    server.ask("PATCH", "/api/runs/{run}", json.dumps({"labels": {"version": "1.5"}}), run=new)
    for method, route in (("GET", ""), ("DELETE", ""), ("POST", "/restore")):
        server.ask(method, "/api/runs/{run}" + route, run=new)


def serve():
    async def visit(folder):
        async with application.serving(folder, listener := Listening().bind(), Limits()):
            await asyncio.to_thread(_ask_team, server := Server("serve", listener.url))
        return server.lines

    with tempfile.TemporaryDirectory() as folder:
        return asyncio.run(visit(Path(folder)))


def view():
    async def visit(trace):
        async with serving(trace) as url:
            await asyncio.to_thread((server := Server("view", url)).ask, "GET", "/")
        return server.lines

    with Trace(RANKS) as trace:
        return asyncio.run(visit(trace))


@contextmanager
def _agent():
    with (
        tempfile.TemporaryDirectory() as folder,
        _started(TIMELOOM, "agent", "--port", "0", "--folder", folder) as process,
    ):
        yield Server("agent", process.stdout.readline().decode().strip())


def agent():
    with _agent() as server, _started("cat") as target:
        server.ask("GET", "/")
        found = server.ask("GET", "/api/processes?find={text}", text=target.pid)["processes"]
        (started,) = [each["started"] for each in found if each["pid"] == target.pid]
        request = {"pid": target.pid, "started": started, "seconds": 0.1}
        server.ask("POST", "/api/samples", json.dumps(request | {"started": started + 1}))
        sample = server.ask("POST", "/api/samples", json.dumps(request))
        while (sample := server.ask("GET", "/api/samples/{id}", id=sample["id"]))["state"] == "sampling":
            time.sleep(0.2)
        if sample["state"] == "failed":
            lacking(sample["error"])
        server.ask("GET", "/api/samples/{id}/trace", id=sample["id"])
    return server.lines
