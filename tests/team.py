"""A real `timeloom serve` for tests."""

import hashlib
import http.client
import json
import subprocess
import time
from urllib.parse import urlencode, urlsplit

from browser import Viewer
from support import TIMELOOM
from synthetic import add_events, write_trace

from timeloom.formats.build.builder import Builder


def write_run(path, parse=3000, name="parse"):
    """`main` takes 1 µs itself, and calls one function."""
    return write_trace(path, [(0, "main"), (500, name), (500 + parse, None), (1000 + parse, None)])


def write_job(folder, costs, job="job", started=10**18, command=("./ring",)):
    """A trace for each rank, on a host of its own, as `record --session-dir` leaves them."""
    folder.mkdir(exist_ok=True)
    paths = [folder / f"node{rank}-rank{rank}-{started}.h5" for rank in range(len(costs))]
    for rank, cost in enumerate(costs):
        with Builder(paths[rank]) as builder:
            run = builder.run
            run.in_session, run.job, run.rank, run.ranks = True, job, rank, len(costs)
            run.host, run.started, run.command = f"node{rank}", started + rank, list(command)
            builder.process(run.host, 7).rank = rank
            add_events(
                builder, builder.thread(run.host, 7, 7), [(0, "main"), (10, "step"), *[(10 + cost, None)] * 2]
            )
    return paths


def eventually(condition):
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def route_of(body, name="run.h5", **labels):
    query = urlencode([("name", name), *(("label", "=".join(pair)) for pair in labels.items())])
    return f"/api/runs/{hashlib.sha256(body).hexdigest()}?{query}"


class Server(Viewer):
    def __init__(self, folder, *arguments, tls=None, **options):
        command = [TIMELOOM, "serve", folder, *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        self.process = subprocess.Popen(command, **pipes, **options)
        self.url = self.process.stdout.readline().strip()
        assert self.url, self.process.communicate()
        self.folder, self.tls, self.port = folder, tls, urlsplit(self.url).port
        self.root, _, self.token = self.url.partition("/?token=")
        self.bearer = {"Authorization": f"Bearer {self.token}"}
        self.stdout = self.stderr = None

    def connect(self):
        if self.tls:
            return http.client.HTTPSConnection("127.0.0.1", self.port, timeout=120, context=self.tls)
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)

    def ask(self, route, method="GET", body=None, headers=None):
        connection = self.connect()
        connection.request(method, route, body, self.bearer if headers is None else headers)
        response = connection.getresponse()
        response.body = response.read()
        response.text = response.body.decode(errors="replace")
        connection.close()
        return response

    def put(self, body, name="run.h5", **labels):
        response = self.ask(route_of(body, name, **labels), "PUT", body)
        return response.status, json.loads(response.body)

    def begin(self, route, length):
        """An upload of which only the headers have been sent."""
        connection = self.connect()
        connection.request("PUT", route, headers=self.bearer | {"Content-Length": str(length)})
        return connection

    def runs(self, q="", **more):
        def listed():
            found = json.loads(self.ask(f"/api/runs?{urlencode({'q': q, **more})}").body)
            return not found["searching"] and found

        return eventually(listed)["runs"]

    def files(self):
        own = ("catalogue.sqlite", "catalogue.sqlite-journal", ".lock")
        return sorted(path for path in self.folder.rglob("*") if path.is_file() and path.name not in own)
