"""The viewer inside a notebook: a server in a thread of the kernel, and a frame that shows it."""

import asyncio
import html
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from timeloom.formats.query.trace import Trace
from timeloom.viewer.app.server import serving
from timeloom.web.listening import token_path


class BackgroundViewer:
    """Serves until `stop`, on an event loop of its own, so that it answers while a cell is running."""

    def __init__(
        self, trace: Trace, port: int, source_roots: tuple[Path, ...] = (), base: Sequence[Trace] = ()
    ) -> None:
        self._base = base
        self.source_roots = source_roots
        started: Future[str] = Future()
        self._stopping: Future[None] = Future()
        self._thread = threading.Thread(
            target=asyncio.run, args=(self._serve(trace, port, started),), name="timeloom-viewer", daemon=True
        )
        self._thread.start()
        self._address = urlsplit(started.result())

    async def _serve(self, trace: Trace, port: int, started: "Future[str]") -> None:
        try:
            async with serving(trace, port, self.source_roots, self._base) as url:
                started.set_result(url)
                await asyncio.wrap_future(self._stopping)
        except Exception as error:
            if started.done():
                raise
            started.set_exception(error)

    def frame(self, height: int, proxy: str | None) -> str:
        """HTML for the cell. `proxy` is where the browser reaches the port, with `{port}` in it."""
        (token,) = parse_qs(self._address.query)["token"]
        root = (proxy or "http://127.0.0.1:{port}").replace("{port}", str(self._address.port))
        source = html.escape(root.rstrip("/") + token_path(token))
        return (
            f'<iframe src="{source}" title="timeloom" width="100%" height="{height:d}" frameborder="0">'
            f'</iframe><a href="{source}" target="_blank" rel="noreferrer">Open in a tab</a>'
        )

    def stop(self) -> None:
        self._stopping.set_result(None)
        self._thread.join()
