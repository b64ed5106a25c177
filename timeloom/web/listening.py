"""Where a server listens, and whom it answers."""

import asyncio
import base64
import errno
import hmac
import ipaddress
import re
import secrets
import signal
import socket
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote
from weakref import WeakKeyDictionary

from tornado.httpserver import HTTPServer
from tornado.httputil import HTTPServerConnectionDelegate, HTTPServerRequest
from tornado.netutil import bind_sockets
from tornado.web import RequestHandler

from timeloom.formats.base.errors import TimeloomError

LOOPBACK = "127.0.0.1"
READING = ("GET", "HEAD")  # The methods that change nothing.


def new_token() -> str:
    return secrets.token_urlsafe(24)


def token_path(token: str) -> str:
    """For a frame in another site's page, to which browsers send no cookies. All routes are under it too."""
    return f"/t/{token}/"


def is_own_origin(request: HTTPServerRequest, origin: str) -> bool:
    """Under whichever name a tunnel or a proxy gives this server."""
    hosts = request.host, request.headers.get("X-Forwarded-Host", "")
    return origin.partition("://")[2].lower() in {host.lower() for host in hosts if host}


def from_own_page(request: HTTPServerRequest) -> bool:
    """Whether the browser says that our own page asks."""
    if site := request.headers.get("Sec-Fetch-Site"):
        return site == "same-origin"
    return is_own_origin(request, request.headers.get("Origin", ""))


@dataclass(frozen=True)
class Listening:
    address: str = LOOPBACK
    port: int = 0  # 0 is any free one.
    token: str = field(default_factory=new_token, repr=False)
    certificate: Path | None = None
    key: Path | None = None  # None if the certificate's file holds it.

    def _tls(self) -> ssl.SSLContext | None:
        if self.certificate is None:
            if self.key is not None:
                raise TimeloomError("a key is of no use without its certificate. Pass --certificate too.")
            return None
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            context.load_cert_chain(self.certificate, self.key, password="")  # Or OpenSSL would prompt.
        except OSError as error:
            files = " and ".join(str(path) for path in (self.certificate, self.key) if path)
            cause = "no certificate with its key" if isinstance(error, ssl.SSLError) else error.strerror
            raise TimeloomError(
                f"cannot use {files} for TLS: {cause}. Pass --certificate and --key a pair of PEM files "
                "with no passphrase."
            ) from None
        return context

    def bind(self) -> "Listener":
        tls = self._tls()
        try:
            return Listener(self, bind_sockets(self.port, self.address), tls)
        except (OSError, UnicodeError) as error:
            if isinstance(error, socket.gaierror | UnicodeError) or error.errno == errno.EADDRNOTAVAIL:
                raise TimeloomError(
                    f"cannot listen on {self.address}: it is no address of this machine. "
                    "Choose one that is, or 0.0.0.0 for all."
                ) from None
            cause = "it is in use" if error.errno == errno.EADDRINUSE else str(error.strerror).lower()
            raise TimeloomError(
                f"cannot listen on port {self.port}: {cause}. "
                "Choose another, or pass --port 0 for any free one."
            ) from None


class Access(NamedTuple):
    """What a request has shown."""

    token: str  # The better of the server's two that it has, or else nothing.
    read_only: bool
    in_query: bool  # Whether its query had a token, right or wrong.


def exposure(address: str, tls: bool) -> str | None:
    """The warning that a socket bound to this numeric address deserves."""
    if tls or ipaddress.ip_address(address).is_loopback:
        return None
    return (
        f"listening on {address} without TLS, so the token and the traces cross the network in the clear. "
        "Pass --certificate and --key."
    )


class Listener:
    """Bound sockets, and the check of a request's token."""

    def __init__(self, asked: Listening, sockets: list[socket.socket], tls: ssl.SSLContext | None) -> None:
        self._sockets, self._tls, self._token = sockets, tls, asked.token
        # Derived, so that it lasts as long as the token does and tells nothing of it.
        self.read_only_token = base64.urlsafe_b64encode(
            hmac.digest(self._token.encode(), b"read-only", "sha256")[:24]
        ).decode()
        self._checked = WeakKeyDictionary[HTTPServerRequest, Access]()
        addresses = [each.getsockname()[0] for each in sockets]
        self.port: int = sockets[0].getsockname()[1]
        self.warnings = [text for each in addresses if (text := exposure(each, tls is not None))]
        host = socket.gethostname() if ipaddress.ip_address(addresses[0]).is_unspecified else asked.address
        host = f"[{host}]" if ":" in host else host
        self.root = f"{'https' if tls else 'http'}://{host}:{self.port}/"

    @property
    def url(self) -> str:
        """With the token."""
        return f"{self.root}?token={quote(self._token, safe='')}"

    def serve(self, application: HTTPServerConnectionDelegate, **options: Any) -> HTTPServer:
        """Start answering on the running event loop. The options are `HTTPServer`'s."""
        options = {"max_body_size": 2**20, "idle_connection_timeout": 120, **options}
        server = HTTPServer(application, ssl_options=self._tls, **options)
        server.add_sockets(self._sockets)
        return server

    def close(self) -> None:
        for each in self._sockets:
            each.close()

    def cookie_name(self, request: HTTPServerRequest) -> str:
        """Browsers share cookies between ports, so the name holds ours, and a tunnel's near end too."""
        seen = request.host.rpartition(":")[2]
        return f"timeloom-{self.port}-{seen if seen.isascii() and seen.isdigit() else ''}"

    def set_cookie(self, handler: RequestHandler, path: str = "") -> None:
        """With no path, the cookie is for the folder that the browser sees, whatever a proxy's prefix."""
        name, value = self.cookie_name(handler.request), quote(self.access(handler.request).token, safe="")
        secure = self._tls is not None
        handler.set_cookie(name, value, path=path, httponly=True, samesite="Lax", secure=secure)

    def access(self, request: HTTPServerRequest) -> Access:
        """By the token in its query, its path, a cookie or `Authorization: Bearer`.

        Ask first before routing. The token is taken out of the request's address, which Tornado would log
        with an error.
        """
        if request not in self._checked:
            in_query = "token" in request.query_arguments
            offered = [each.encode(errors="replace") for each in self._offered(request)]
            tokens = self._token, self.read_only_token
            best = next(
                (t for t in tokens if any(hmac.compare_digest(each, t.encode()) for each in offered)), ""
            )
            self._checked[request] = Access(best, best != self._token, in_query)
        return self._checked[request]

    def _offered(self, request: HTTPServerRequest) -> list[str]:
        offered = [each.decode(errors="replace").strip() for each in request.query_arguments.pop("token", [])]
        request.arguments.pop("token", None)
        if inside := re.fullmatch(token_path("([^/]+)") + "(.*)", request.path):
            offered.append(unquote(inside[1]))
            request.path = f"/{inside[2]}"
        kept = (part for part in request.query.split("&") if unquote(part.partition("=")[0]) != "token")
        request.query = "&".join(kept)
        request.uri = request.path + (f"?{request.query}" if request.query else "")
        scheme, _, credentials = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            offered.append(credentials.strip())
        # A browser adds the cookie to what other sites ask for too, even to those on another port.
        cookie = request.cookies.get(self.cookie_name(request))
        if cookie and (request.method in READING or from_own_page(request)):
            offered.append(unquote(cookie.value))
        return offered


def stop_signal() -> asyncio.Event:
    """Set by the first Ctrl-C, SIGTERM or SIGHUP. A second one ends the process at once."""
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    signals = [signal.SIGINT, signal.SIGTERM]
    signals += [signal.SIGHUP] * (signal.getsignal(signal.SIGHUP) != signal.SIG_IGN)  # As under nohup.

    def first() -> None:
        for each in signals:
            loop.remove_signal_handler(each)
            signal.signal(each, signal.SIG_DFL)
        stop.set()

    for each in signals:
        loop.add_signal_handler(each, first)
    return stop
