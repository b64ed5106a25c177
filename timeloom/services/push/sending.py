"""Sending traces to a team server. Nothing here loads an array library."""

import hashlib
import json
import os
import re
import ssl
import stat
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO, Self
from urllib.parse import unquote, urlencode, urlsplit

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.masking import TOKEN_VARIABLE, remember
from timeloom.formats.base.names import printable
from timeloom.formats.base.text import shell_words
from timeloom.web import tokens

PATIENCE_SECONDS = 20.0
_CONNECT_SECONDS = 10.0
_SILENCE_SECONDS = 120.0  # The server reads a whole trace before it answers.
_CHUNK = 1 << 18
_LONGEST_ANSWER = 1 << 20
_PASSING = {408, 425, 429, 500, 502, 503, 504, 507}
_ABOUT_THE_FILE = {400, 413, 415, 422}
_VISIBLE = re.compile(r"[!-~]+")
_EXAMPLE = "Give the URL that `timeloom serve` printed, as in https://HOST:PORT/?token=TOKEN."


class PushError(TimeloomError):
    """A server did not take what it was sent."""

    exit_status = 1


class Unavailable(PushError):
    """The same request may succeed later, though not before `retry_after` seconds."""

    def __init__(self, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Rejected(PushError):
    """The fault is this file's, so others may still be sent."""


def _token(query: str, token_file: Path | None) -> str:
    in_url = [unquote(pair[6:]) for pair in query.split("&") if pair.startswith("token=")]
    if in_url:
        token = in_url[-1]
    elif token_file:
        try:
            token = tokens.read_token(token_file)
        except OSError as error:
            raise TimeloomError(f"cannot read the token file: {error.strerror}. Check its name.") from None
    else:
        token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if not token:
        raise TimeloomError(
            f"the server's token is missing. Give it in the URL, a token file or {TOKEN_VARIABLE}."
        )
    if not _VISIBLE.fullmatch(token):
        raise TimeloomError("the token is not one word of ASCII. Copy it again from the server's URL.")
    return token


@dataclass(frozen=True, slots=True)
class Endpoint:
    """A team server. Its `str` and `repr` have no token."""

    url: str  # With no query, and no slash at its end.
    token: str = field(repr=False)
    token_file: Path | None = None
    ca_file: Path | None = None
    tls: ssl.SSLContext | None = field(default=None, repr=False, compare=False)

    @classmethod
    def of(cls, url: str, token_file: Path | None = None, ca_file: Path | None = None) -> Self:
        """The token is the URL's, else the file's, else the environment's. No error quotes the URL."""
        try:
            parts = urlsplit(url.strip())
            valid = parts.scheme in ("http", "https") and parts.port != 0 and "@" not in parts.netloc
            valid = valid and bool((parts.hostname or "").encode("idna"))
        except ValueError:
            valid = False
        if not valid or not _VISIBLE.fullmatch(url.strip()) or "token=" in parts.netloc + parts.path:
            raise TimeloomError(f"the server's URL is malformed. {_EXAMPLE}")
        token = _token(parts.query, token_file)
        remember([token])
        if ca_file and parts.scheme == "http":
            raise TimeloomError("a CA file is of no use with an http:// URL. Use https://, or drop the file.")
        try:
            tls = ssl.create_default_context(cafile=ca_file) if parts.scheme == "https" else None
        except OSError:
            raise TimeloomError(f"cannot read a certificate from {ca_file}. Name a PEM file.") from None
        return cls(
            f"{parts.scheme}://{parts.netloc}{parts.path.rstrip('/')}", token, token_file, ca_file, tls
        )

    def __str__(self) -> str:
        return self.url

    def request(
        self, method: str, route: str, body: BinaryIO, kind: str, silence: float = _SILENCE_SECONDS
    ) -> dict[str, Any]:
        """One attempt, which gives the server's JSON. The token goes to this host alone, past any proxy."""
        parts = urlsplit(self.url)
        connection = (
            HTTPSConnection(parts.netloc, timeout=_CONNECT_SECONDS, blocksize=_CHUNK, context=self.tls)
            if self.tls
            else HTTPConnection(parts.netloc, timeout=_CONNECT_SECONDS, blocksize=_CHUNK)
        )
        headers = {
            "Authorization": f"Bearer {self.token}",
            "Content-Type": kind,
            "Content-Length": str(body.seek(0, os.SEEK_END)),
            "Expect": "100-continue",  # So a server that refuses hangs up, and does not take in the body.
        }
        body.seek(0)
        try:
            with closing(connection):
                connection.connect()
                connection.sock.settimeout(silence)
                # A refusal was sent before the hang-up, and Linux keeps what came before a reset.
                with suppress(BrokenPipeError, ConnectionResetError, ssl.SSLEOFError):
                    connection.request(method, parts.path + route, body, headers)
                with connection.getresponse() as response:
                    return self._answer(response)
        except ssl.SSLCertVerificationError as error:
            raise PushError(
                f"the certificate of {self} is not trusted ({error.verify_message.rstrip('.')}). "
                "For a private CA, name its certificate as the CA file or in SSL_CERT_FILE."
            ) from None
        except (OSError, HTTPException) as error:
            if isinstance(error, ssl.SSLError) and error.reason == "WRONG_VERSION_NUMBER":
                raise PushError(f"{self} does not speak TLS. {_EXAMPLE}") from None
            cause = (error.strerror or error) if isinstance(error, OSError) else "a broken answer"
            raise Unavailable(f"cannot reach {self}: {cause}. Check that the server runs.") from None

    def post(self, route: str, message: Mapping[str, Any], silence: float) -> dict[str, Any]:
        return self.request("POST", route, BytesIO(json.dumps(message).encode()), "application/json", silence)

    def _answer(self, response: HTTPResponse) -> dict[str, Any]:
        status, answer = response.status, None
        text = response.read(_LONGEST_ANSWER)
        if response.length and len(text) < _LONGEST_ANSWER:
            raise HTTPException
        with suppress(ValueError, RecursionError):
            answer = json.loads(text)
        if status in (200, 201) and isinstance(answer, dict):
            return answer
        if status in (401, 403):
            raise PushError(f"{self} refused the token. Use the one in the URL that the server printed.")
        if 300 <= status < 400:
            raise PushError(f"{self} answered with a redirect, which is not followed. Give the final URL.")
        said = answer.get("error") if isinstance(answer, dict) else None
        said = printable(tokens.hidden(said)[:400]).rstrip(".") if isinstance(said, str) else ""
        message = f"{self} answered {status}{said and ': '}{said}."
        if status in _PASSING:
            raise Unavailable(message, _retry_after(response.getheader("Retry-After", "")))
        if status in _ABOUT_THE_FILE:
            raise Rejected(message)
        raise PushError(f"{message} It may not be a team server. {_EXAMPLE}")


def _retry_after(header: str) -> float:
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", header.strip()):
        return float(header)
    with suppress(ValueError, OverflowError):
        return parsedate_to_datetime(header).timestamp() - time.time()
    return 0


def _upload(stream: BinaryIO, route: str, endpoint: Endpoint) -> str:
    page = endpoint.request("PUT", route, stream, "application/x-hdf5").get("url")
    if not isinstance(page, str):
        raise PushError(f"{endpoint} did not say where it stored the trace. {_EXAMPLE}")
    return printable(tokens.hidden(endpoint.url + page if page.startswith("/") else page))


def push(
    path: Path,
    endpoint: Endpoint,
    labels: Mapping[str, str],
    patience: float = PATIENCE_SECONDS,
    say: Callable[[str], None] = lambda _: None,
    sleep: Callable[[float], object] = time.sleep,
) -> str:
    """Upload a trace, and return the address of its page. Sending one twice stores it once.

    No attempt begins later than `patience` seconds after the first failure.
    """
    from timeloom.services.push.retries import retrying  # `record --push` starts the program without it.

    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise Rejected(f"{path} is not a regular file. Name a trace.")
        with path.open("rb") as stream:
            digest = hashlib.file_digest(stream, "sha256").hexdigest()
            query = [("name", printable(path.name)), *(("label", "=".join(pair)) for pair in labels.items())]
            route = f"/api/runs/{digest}?{urlencode(query)}"
            return retrying(Unavailable, patience, say, sleep)(_upload, stream, route, endpoint)
    except OSError as error:
        name = tokens.hidden(str(path))
        raise Rejected(f"cannot read {name}: {error.strerror}. Check its name.") from None


def how_to_send(paths: Sequence[Path], endpoint: Endpoint, labels: Mapping[str, str]) -> str:
    """A sentence with the command that sends these later. It has no token."""
    words = ["timeloom", "push", *(str(path.absolute()) for path in paths), endpoint.url]
    words += [f"--label={name}={value}" for name, value in labels.items()]
    words += [f"--token-file={endpoint.token_file.absolute()}"] if endpoint.token_file else []
    words += [f"--ca-file={endpoint.ca_file.absolute()}"] if endpoint.ca_file else []
    token = "" if endpoint.token_file else f", with the token in {TOKEN_VARIABLE}"
    return f"Send {'it' if len(paths) == 1 else 'them'} later with `{shell_words(words)}`{token}."
