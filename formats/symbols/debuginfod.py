"""Fetches debug files from the servers in DEBUGINFOD_URLS, into the cache that gdb and perf also use."""

import os
import re
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import IO

from timeloom.formats.base.names import printable
from timeloom.formats.symbols.elf import read_elf

_TIMEOUT_SECONDS, _MISS_SECONDS = 90, 600  # As elfutils has them.
_PIECE = 100 << 10  # A server must send this much within the timeout.

_allowed = ContextVar("allowed", default=True)
_dead: set[str] = set()


@contextmanager
def no_downloads() -> Iterator[None]:
    """This thread reads only the cache meanwhile."""
    token = _allowed.set(False)
    try:
        yield
    finally:
        _allowed.reset(token)


def _setting(name: str, default: int) -> int:
    text = os.environ.get(f"DEBUGINFOD_{name}", "")
    return int(text) if re.fullmatch(r"-?[0-9]{1,18}", text) else default


def _servers() -> list[str]:
    words = os.environ.get("DEBUGINFOD_URLS", "").split()
    urls = (word if "://" in word else f"http://{word}" for word in words if not word.startswith("ima:"))
    return [url.rstrip("/").removesuffix("/buildid") for url in urls]


def _cache() -> Path:
    if chosen := os.environ.get("DEBUGINFOD_CACHE_PATH"):
        return Path(chosen)
    if os.path.isdir(old := os.path.expanduser("~/.debuginfod_client_cache")):
        return Path(old)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "debuginfod_client")


def _say(server: str, text: str) -> None:
    if sys.stderr and (sys.stderr.isatty() or "DEBUGINFOD_PROGRESS" in os.environ):
        host = server.partition("://")[2].rpartition("@")[2]
        print(printable(f"timeloom: debuginfod at {host}: {text}"), file=sys.stderr)


def _copy(server: str, build_id: str, name: str, out: IO[bytes]) -> bool:
    """Whether all of it came within the limits."""
    from urllib.request import urlopen

    timeout, most_bytes, most_seconds = (
        max(_setting(*each), 0) or None
        for each in (("TIMEOUT", _TIMEOUT_SECONDS), ("MAXSIZE", 0), ("MAXTIME", 0))
    )
    began = progressed = time.monotonic()
    with urlopen(f"{server}/buildid/{build_id}/debuginfo", timeout=timeout) as answer:
        promised = int(answer.headers.get("Content-Length", 0))
        if most_bytes and promised > most_bytes:
            return False
        _say(server, f"downloading the debug file of {name}")
        while piece := answer.read1(_PIECE):
            now, before = time.monotonic(), out.tell()
            out.write(piece)
            if out.tell() // _PIECE > before // _PIECE:
                progressed = now
            if timeout and now - progressed > timeout:
                raise TimeoutError
            if (most_bytes and out.tell() > most_bytes) or (most_seconds and now - began > most_seconds):
                return False
    return out.tell() >= promised


def _download(build_id: str, name: str, path: Path) -> None:
    from http.client import HTTPException
    from urllib.error import HTTPError, URLError

    denials = 0
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    for server in [server for server in _servers() if server not in _dead]:
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            try:
                with (temporary := Path(folder, path.name)).open("wb") as out:
                    whole = _copy(server, build_id, name, out)
            except HTTPError as error:
                error.close()
                denials += error.code == 404
                continue
            except (URLError, HTTPException, TimeoutError, ConnectionError, ValueError) as error:
                reason = error.reason if isinstance(error, URLError) else error
                if isinstance(
                    reason, FileNotFoundError
                ):  # A file: URL names a folder that stands for a server.
                    denials += 1
                else:
                    _dead.add(server)
                    _say(server, f"not asked again, after this error: {reason}")
                continue
            if whole and (elf := read_elf(temporary)) and elf.build_id == build_id:
                temporary.replace(path)
                return
    if denials == len(_servers()):
        path.touch()  # To elfutils too, an empty file says that no server had it at that time.


def fetched(build_id: str, name: str, downloading: bool) -> Path | None:
    """The debug file of a build. `name` is what to call it. A server that fails is not asked again."""
    if not build_id or not _servers():
        return None
    path = _cache() / build_id / "debuginfo"
    with suppress(OSError):
        status = path.stat() if path.exists() else None
        settled = status and (status.st_size or time.time() - status.st_mtime < _MISS_SECONDS)
        if not settled and downloading and _allowed.get():
            _download(build_id, name, path)
        if path.stat().st_size:
            return path
    return None
