"""Serves one trace to browsers."""

import asyncio
import json
import os
import socket
import sys
import threading
import webbrowser
from collections.abc import AsyncIterator, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing
from functools import partial
from urllib.parse import urlsplit

from tornado.ioloop import IOLoop

from timeloom.analysis.sources import checked_roots
from timeloom.formats.base.text import shell_words
from timeloom.formats.query.trace import Trace
from timeloom.viewer.app.channel import respond
from timeloom.viewer.app.document import fill_document
from timeloom.viewer.app.queries import Queries
from timeloom.viewer.app.replaceable import Replaceable
from timeloom.viewer.app.routes import Routes
from timeloom.web.listening import LOOPBACK, Listener, Listening, stop_signal

_WORKERS = 4  # Enough that a slow profile does not hold up the timeline.

Roots = Iterable[str | os.PathLike[str]]  # The folders whose source files the viewer may show.


class Viewer:
    """One viewer's routes and threads, on the running event loop."""

    def __init__(self, served: Queries | Replaceable, listener: Listener) -> None:
        self._workers = ThreadPoolExecutor(_WORKERS, "timeloom-query")
        self._stopping = threading.Event()
        fill = partial(fill_document, served=served, workers=self._workers)
        self.routes = Routes(fill, listener)
        self.routes.initialize(IOLoop.current())
        self.routes.start()
        self._workers.submit(self._warm_kernels, served if isinstance(served, Queries) else served.latest)

    def _warm_kernels(self, queries: Queries) -> None:
        for channel, question in queries.warm_up_questions():
            if not self._stopping.is_set():
                respond(queries.channels[channel], json.dumps(question))

    @property
    def watched(self) -> bool:
        return bool(self.routes.sockets)

    async def close(self) -> None:
        """Waits for running queries, because the caller closes the trace next."""
        self._stopping.set()
        for each in list(self.routes.sockets):
            each.close()
        self.routes.stop()
        await asyncio.to_thread(self._workers.shutdown, cancel_futures=True)


@asynccontextmanager
async def serving(
    trace: Trace | Queries | Replaceable,
    listening: Listening | int = 0,
    source_roots: Roots = (),
    base: Sequence[Trace] = (),
) -> AsyncIterator[str]:
    """Serve on the running event loop until the block ends. Gives the address, with its token.

    `listening` may be just a port. `base` is as for `Queries`.
    """
    roots = checked_roots(source_roots)
    queries = Queries(trace, roots, base) if isinstance(trace, Trace) else trace
    listening = Listening(port=listening) if isinstance(listening, int) else listening
    with closing(listening.bind()) as listener:
        for warning in listener.warnings:
            print(f"timeloom: warning: {warning}", file=sys.stderr, flush=True)
        viewer = Viewer(queries, listener)
        http = listener.serve(viewer.routes)
        try:
            yield listener.url
        finally:
            http.stop()
            await viewer.close()


def _open_browser(url: str) -> None:
    # Without a display, webbrowser would start a text browser in this terminal.
    if any(os.environ.get(name) for name in ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")):
        threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()


def tunnel_advice(port: int) -> str | None:
    """On a machine reached through ssh or a batch job: the command that brings the viewer home."""
    connection = os.environ.get("SSH_CONNECTION", "").split()
    in_job = any(name in os.environ for name in ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID"))
    if len(connection) != 4 and not in_job:
        return None
    words = ["ssh", "-N", "-L", f"{port}:{LOOPBACK}:{port}"]
    if in_job:
        words += ["-J", os.environ.get("SLURM_SUBMIT_HOST") or os.environ.get("PBS_O_HOST") or "LOGIN-NODE"]
    elif connection[3] != "22":
        words += ["-p", connection[3]]
    user = next((os.environ[name] + "@" for name in ("USER", "LOGNAME") if os.environ.get(name)), "")
    return shell_words([*words, user + (socket.gethostname() if in_job else connection[2])])


async def _serve_until_signalled(server: AbstractAsyncContextManager[str], browser: bool) -> None:
    stop = stop_signal()
    async with server as url:
        print(url, flush=True)
        print(
            "timeloom: open this address in a browser. Ctrl-C ends the viewer.", file=sys.stderr, flush=True
        )
        address = urlsplit(url)
        if address.hostname == LOOPBACK and (advice := tunnel_advice(address.port or 0)):
            print(f"timeloom: from your own machine, first run: {advice}", file=sys.stderr, flush=True)
        if browser:
            _open_browser(url)
        await stop.wait()


def serve(
    trace: Trace | Replaceable,
    listening: Listening | int = 0,
    browser: bool = True,
    source_roots: Roots = (),
    base: Sequence[Trace] = (),
) -> None:
    """Print the viewer's address on stdout, and serve until Ctrl-C or SIGTERM. For the main thread."""
    asyncio.run(_serve_until_signalled(serving(trace, listening, source_roots, base), browser))
