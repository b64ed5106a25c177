"""Where results are kept from one run to the next."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def _places(name: str) -> Iterator[Path]:
    for home in (os.environ.get("XDG_CACHE_HOME", ""), os.path.expanduser("~/.cache")):
        if os.path.isabs(home):
            yield Path(home, "timeloom", name)
            break
    with suppress(OSError):
        yield Path(tempfile.gettempdir(), f"timeloom-{name}-{os.getuid()}")


def cache_folder(name: str, writing: bool = True) -> Path | None:
    """In the user's cache, or else in TMPDIR. What is cached is trusted, so nobody else may write there."""
    for folder in _places(name):
        with suppress(OSError):
            if writing:
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            status = folder.lstat()
            ours = status.st_uid == os.geteuid() and not status.st_mode & 0o022
            if ours and (not writing or os.access(folder, os.W_OK)):
                return folder
    return None


def prune(newest: Path, most_bytes: int) -> None:
    """Remove the oldest files of its kind beside it, beyond so many bytes."""
    kept = 0
    for entry in sorted(newest.parent.glob(f"*{newest.suffix}"), key=lambda entry: -entry.stat().st_mtime):
        kept += entry.stat().st_size
        if kept > most_bytes and entry != newest:
            entry.unlink()
