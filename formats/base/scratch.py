"""Temporary folders that can go while files in them are still open or mapped."""

import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_home: Path | None = None


def keep_scratch_in(folder: Path) -> None:
    """For a worker, so that its parent can remove what it leaves when it is killed."""
    global _home
    _home = folder


def unlink_from_outside(file: Path, folder: Path) -> None:
    """NFS and FUSE keep a removed file under a hidden name, in its folder, until it is closed.

    So it is first moved beside `folder`, which can then go. It goes itself even if this process is killed.
    """
    with suppress(OSError):
        if file.is_dir() and not file.is_symlink():
            return
        if not file.is_symlink() and file.stat().st_nlink == 1:
            file.chmod(0o600)  # Its folder no longer keeps others out.
        file.rename(folder.with_name(f".timeloom-{secrets.token_hex(8)}")).unlink()


def _empty(folder: Path) -> None:
    for parent, _, names in os.walk(folder):
        for name in names:
            unlink_from_outside(Path(parent, name), folder)


@contextmanager
def scratch_folder(within: Path | None = None) -> Iterator[Path]:
    """A private folder in TMPDIR, or a hidden one in `within`. What is open in it stays readable."""
    prefix = ".timeloom-" if within else "timeloom-"
    with tempfile.TemporaryDirectory(prefix=prefix, dir=within or _home, ignore_cleanup_errors=True) as name:
        try:
            yield Path(name)
        finally:
            _empty(Path(name))
