"""What the viewer's server answers."""

import logging
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, quote

from bokeh.document import Document
from bokeh.server.tornado import BokehTornado
from bokeh.server.views.static_handler import StaticHandler
from bokeh.server.views.ws import WSHandler
from bokeh.util.token import generate_jwt_token, generate_session_id
from tornado.escape import xhtml_escape
from tornado.httputil import HTTPServerRequest
from tornado.web import RequestHandler, StaticFileHandler

from timeloom.web.listening import Access, Listener, is_own_origin
from timeloom.web.routing import GuardedApplication, not_found

STATIC = Path(__file__).with_name("static")

logging.getLogger("bokeh.server.views.ws").setLevel(logging.ERROR)  # It warns of each answer to a closed tab.

# A second line of defence: even if a name did become markup, it could run nothing and reach nobody.
_POLICY = "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; base-uri 'none'"


def sign_in_page(request: HTTPServerRequest, access: Access, advice: str) -> str:
    """Its form asks for the same address again, with a token."""
    from timeloom.viewer.reports.html.page import render

    title = "This needs the full token" if access.token else "This server needs its token"
    query = parse_qsl(request.query, errors="replace")
    return render(
        "sign_in.html", title=title, advice=advice, wrong=access.in_query and not access.token, query=query
    )


class _Page(RequestHandler):
    application: "Routes"

    def get(self) -> None:
        self.application.listener.set_cookie(self)
        self.application.write_page(self)


class _Asset(StaticFileHandler):
    def set_extra_headers(self, path: str) -> None:
        self.set_header("Cache-Control", "no-cache")  # Another version may have had this port before.

    def get_content_type(self) -> str:
        # Browsers refuse a module of any other type, and the system's table of types may be wrong.
        script = str(self.absolute_path).endswith(".js")
        return "text/javascript; charset=utf-8" if script else super().get_content_type()


class _BokehAsset(StaticHandler):
    def set_extra_headers(self, path: str) -> None:
        self.set_header("Cache-Control", "no-cache")


class _Socket(WSHandler):
    application: "Routes"

    def check_origin(self, origin: str) -> bool:
        return is_own_origin(self.request, origin)

    def open(self) -> None:
        # A Bokeh message is several small frames, which Nagle's algorithm would hold back for 40 ms.
        self.set_nodelay(True)
        super().open()
        self.application.sockets.add(self)

    def on_message(self, fragment: str | bytes) -> Any:
        # A browser goes on sending until it hears of a close. Tornado logs a task that the exit then cancels.
        return super().on_message(fragment) if self.ws_connection else None

    def on_close(self) -> None:
        self.application.sockets.discard(self)
        super().on_close()


class Routes(GuardedApplication, BokehTornado):
    """A Bokeh application that answers only those who have its token."""

    verb = "view"

    def __init__(self, fill_document: Callable[[Document], None], listener: Listener) -> None:
        super().__init__(
            fill_document,
            sign_sessions=True,
            secret_key=secrets.token_bytes(32),
            include_headers=[],
            include_cookies=[],
            unused_session_lifetime_milliseconds=60_000,
        )
        self.listener = listener
        self.sockets: set[_Socket] = set()
        session = {"application_context": self.applications["/"], "bokeh_websocket_path": "/ws"}
        # These hide all of Bokeh's own routes, among them autoload.js, which serves any origin.
        self.add_handlers(
            ".*",
            [
                ("/", _Page),
                ("/ws", _Socket, session),
                ("/app/(.*)", _Asset, {"path": str(STATIC)}),
                ("/bokeh/(.*)", _BokehAsset),
                not_found(),
            ],
        )

    def write_page(self, handler: RequestHandler) -> None:
        """Our own, because Bokeh's names its scripts by absolute paths, which a proxy's prefix breaks."""
        handler.set_header("Content-Security-Policy", _POLICY)
        handler.set_header("Referrer-Policy", "no-referrer")
        handler.set_header("Cache-Control", "no-store")
        session = generate_jwt_token(generate_session_id(self.secret_key, True), self.secret_key, True)
        page = (STATIC / "index.html").read_text(encoding="utf-8")
        # Inline, because browsers fetch a linked icon again whenever the address changes.
        icon = "data:image/svg+xml," + quote((STATIC / "icon.svg").read_bytes())
        handler.write(page.replace("{{icon}}", icon).replace("{{session}}", xhtml_escape(session)))

    def sign_in_page(self, request: HTTPServerRequest) -> str:
        advice = "It follows token= in the address that timeloom view printed."
        return sign_in_page(request, self.listener.access(request), advice)
